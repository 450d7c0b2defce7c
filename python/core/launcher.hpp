#pragma once
#include "arrays.hpp"

namespace warpsmith::python {

/// A plan, with its operands in the order in which Python passes them.
class Launcher {
 public:
  /// `roles` are operands' names, or first, second and result. There is a launch for each list of `offsets`, which
  /// are added to the pointers: so batch axes that no one stride can walk need no copy. `whole` then has the arrays
  /// that those launches cover together. The role prepared=KEY is a prepared buffer, which another key leaves unread.
  Launcher(Plan plan, const std::vector<std::string>& roles, std::vector<Pointers> offsets, const Arrays& whole);

  const Plan& plan() const { return plan_; }
  /// The same, planned with other options.
  Launcher replanned(const Options& options) const;

  void launch(const Pointers& pointers, Stream stream, ws::Address workspace) const;
  /// For the host's memory: copies in, runs, and copies out.
  void launch_from_host(const Pointers& pointers) const;
  /// Until the stream has done its work. Unlike a framework's wait, it is safe beside another thread's graph capture.
  void wait(Stream stream) const;

 private:
  /// A plan checks each launch by itself, and only in the device's memory.
  void refuse_overlap(const Pointers& pointers) const;

  Plan plan_;
  std::vector<ws::Operand> operands_;  ///< each over all launches
  std::vector<Pointers> offsets_;
};

}  // namespace warpsmith::python
