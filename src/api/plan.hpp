// A chosen and loaded kernel, with the checks that stand between it and a caller's pointers.
#pragma once
#include <map>
#include <mutex>

#include "device/executable.hpp"
#include "plan/search.hpp"
#include "problem/operands.hpp"

namespace ws {

/// Names what a recipe's constant passes make of the weights: recipes with one key can read each other's prepared
/// buffers. 0 if it has none.
u64 prepared_key(const Recipe& recipe);

class Plan {
 public:
  /// The request's target is what the device had available, less `spare` multiprocessors that runs leave free.
  Plan(std::shared_ptr<Device> device, const Request& request, const Candidate& candidate, int spare = 0);

  Device& device() const { return *device_; }
  const Problem& problem() const { return request_.problem; }
  const std::vector<Operand>& operands() const { return operands_; }
  const std::string& kernel() const { return kernel_; }
  const Executable& executable() const { return executable_; }
  /// The same kernels, with grids for the multiprocessors that the stream has.
  const Executable& executable(Stream stream) const;

  /// Puts a caller's pointer in the slot of the operand with that name.
  void place(Addresses& addresses, std::string_view name, const void* data) const;

  /// Throws InputError for an operand that is missing or misaligned, or that overlaps an output.
  void check(const Addresses& addresses, size_t workspace_bytes) const;

  const Operand& prepared() const { return prepared_; }
  u64 prepared_key() const { return prepared_key_; }
  /// Runs the constant passes into the caller's memory. Throws InputError if that, or the weights, will not do.
  void prepare(Address weights, Address memory, size_t bytes, Stream stream) const;
  /// Has a run read a prepared buffer, unless that was made for another kernel.
  void place_prepared(Addresses& addresses, Address memory, u64 key) const {
    addresses[kPrepared] = key == prepared_key_ && key != 0 ? memory : 0;
  }

 private:
  /// By the count of multiprocessors. Empty where the plan's own kernels cannot be fitted to it.
  struct Refitted {
    std::mutex mutex;
    std::map<int, std::optional<Executable>> executables;
  };

  void check_address(const Operand& operand, Address address) const;
  std::optional<Executable> refit(Stream stream) const;

  std::shared_ptr<Device> device_;
  Request request_;
  int spare_;
  std::vector<Operand> operands_;
  Operand workspace_, prepared_;
  std::string kernel_;
  Executable executable_;
  u64 prepared_key_;
  std::shared_ptr<Refitted> refitted_ = std::make_shared<Refitted>();
};

}  // namespace ws
