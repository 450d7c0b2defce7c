#pragma once
#include "api/public/internals.hpp"

namespace warpsmith::python {

using Pointers = std::vector<ws::Address>;

/// A plan, with its operands in the order in which Python passes them.
class Launcher {
 public:
  /// `roles` are operands' names, or first, second and result. There is a launch for each list of `offsets`, which
  /// are added to the pointers: so batch axes that no one stride can walk need no copy.
  Launcher(Plan plan, const std::vector<std::string>& roles, std::vector<Pointers> offsets);

  const Plan& plan() const { return plan_; }
  /// The same, planned with other options.
  Launcher replanned(const Options& options) const;

  void launch(const Pointers& pointers, Stream stream, ws::Address workspace) const;
  /// For the host's memory, of which each operand takes `sizes` bytes: copies in, runs, and copies out.
  void launch_from_host(const Pointers& pointers, const std::vector<size_t>& sizes) const;

 private:
  Plan plan_;
  std::vector<ws::Slot> slots_;
  std::vector<Pointers> offsets_;
};

}  // namespace warpsmith::python
