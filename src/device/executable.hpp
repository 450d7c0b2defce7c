#pragma once
#include "device/device.hpp"

namespace ws {

/// A recipe whose kernels are loaded. Immutable, so any threads may run it at once.
class Executable {
 public:
  Executable(Device& device, const Problem& problem, Recipe recipe);

  size_t workspace_bytes() const { return recipe_.workspace_bytes; }
  size_t prepared_bytes() const { return recipe_.prepared_bytes; }
  double rounding_variance() const {
    return recipe_.passes.empty() ? 0 : recipe_.passes[recipe_.main_pass].rounding_variance;
  }
  bool has_kernels_and_workspace_of(const Recipe& other) const;

  /// Launches, and neither allocates nor waits. The caller has checked the addresses.
  /// With an address for kPrepared, it leaves out the constant passes and reads their results there.
  void run(const Addresses& addresses, Stream stream, bool dependent = true) const;
  /// Launches only those, from the weights into the prepared buffer.
  void prepare(Address weights, Address prepared, Stream stream) const;
  const Recipe& recipe() const { return recipe_; }

 private:
  struct Span {
    Slot slot;
    size_t bytes;
    bool is_written;
  };

  void launch(size_t index, const Addresses& addresses, std::span<const Region> regions, Stream stream,
              bool dependent) const;

  Device* device_;
  Recipe recipe_;
  std::vector<std::shared_ptr<const Kernel>> kernels_;
  std::vector<Span> spans_;
};

}  // namespace ws
