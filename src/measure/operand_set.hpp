// Test data on a device.
#pragma once
#include "abi/measure.hpp"
#include "device/device.hpp"
#include "problem/operands.hpp"

namespace ws {

using measure::Distribution;

enum class Data {
  integers,  ///< small enough that f32 sums them exactly in any order
  normal,    ///< with weights scaled so that results are near 1
};

/// Memory for some operands, each between guard bands and exactly as aligned as the problem promises.
/// It all starts poisoned.
class OperandSet {
 public:
  static constexpr size_t kGuardBytes = 4096;

  OperandSet(Device& device, Queue& queue, std::vector<Operand> operands, int align);

  const std::vector<Operand>& operands() const { return operands_; }
  const Addresses& addresses() const { return addresses_; }
  Region region() const { return buffer_.region(); }

  /// Its memory, and that of any `other`, as the operands of another problem. It is only for reading.
  OperandSet as(std::vector<Operand> operands, const Addresses& addresses, const OperandSet* other = nullptr) const;
  /// All that its operands lie in.
  std::vector<Region> regions() const;

  void poison(Queue& queue) const;

 private:
  std::vector<Operand> operands_;
  Buffer buffer_, other_;
  Addresses addresses_{};
};

/// Runs the kernels that fill and compare.
class DataKernels {
 public:
  DataKernels(Device& device, Queue& queue);
  static std::vector<KernelSource> sources();

  /// Fills every operand that is not an output.
  void fill(const OperandSet& set, const Problem& problem, Data data, u64 seed) const;
  void fill(const OperandSet& set, const Operand& operand, const Distribution& distribution, u64 seed) const;

  struct Mismatches {
    i64 count = 0, first = 0;  ///< `first` counts elements from the operand's address, so a guard band's are outside
  };
  /// Compares an output and its guard bands with the edges that a reference gave.
  Mismatches compare(const Operand& operand, const OperandSet& got, const OperandSet& low,
                     const OperandSet& high) const;

 private:
  void launch(const OperandSet& set, measure::FillArguments args) const;

  Device& device_;
  Queue& queue_;
  std::shared_ptr<const Kernel> fill_, compare_;
  Buffer tallies_;
};

/// The mean square of the floating-point values that `fill` gives an operand.
double mean_square(const Problem& problem, const Operand& operand, Data data);

/// That of the first values of a packed operand, as they are.
double mean_square(Queue& queue, const OperandSet& set, Slot slot);

/// A grid for one of kernels/measure/, which loop over their items.
Grid measuring_grid(const Device& device, i64 items);

std::vector<Operand> outputs_of(const Problem& problem);
std::vector<Operand> inputs_of(const Problem& problem);

}  // namespace ws
