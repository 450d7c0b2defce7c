// A GPU model, as much as planning needs to know of it.
#pragma once
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "problem/problem.hpp"

namespace ws {

struct Target {
  std::string name;  ///< as the driver gives it; bundles and the tuning database are keyed by this
  int sm = 0;        ///< compute capability, as in 90
  int multiprocessors = 0;
  int shared_per_block = 0;  ///< bytes; a multiprocessor has 1 KiB more, which the driver keeps for each block
  i64 l2_bytes = 0;
  double clock_ghz = 0, memory_gbps = 0;  ///< the maker's peaks
  int withheld = 0;  ///< the GPU's other multiprocessors, which a green context or the caller keeps from this work
  /// Of the multiprocessors, those that clusters of four can occupy. A cluster lies within a GPC, and GPCs differ in
  /// size from chip to chip; 120 of an H100's 132 is the low end. A device asks its driver.
  double quad_share = 10.0 / 11;

  /// The name that tuning stores its records under, so that a part of a GPU does not decide for the whole.
  std::string record_name() const;

  /// NVRTC's name for it.
  std::string architecture() const;
  /// The architectures whose cubins it runs, its own first.
  std::vector<std::string> runnable_architectures() const;

  int threads_per_multiprocessor() const;
  /// How many such blocks a multiprocessor has registers for, which may be none. Each of its quarters has 512 a lane.
  static int register_room(int threads, int registers);
  /// How many such blocks fit on a multiprocessor at once.
  int resident_blocks(int threads, int registers, int shared_bytes) const;
  /// How many clusters of so many blocks run at once, if `resident` blocks fit on a multiprocessor.
  int active_clusters(int blocks, int resident) const;
  /// How many such clusters a persistent kernel launches, for so many units of work.
  int persistent_clusters(int blocks, int resident, int units) const;
  /// The most shared memory that a block may take for so many to fit.
  int shared_bytes_each(int blocks) const;

  /// Multiply-adds that a multiprocessor does per clock, on tensor cores or without; 0 if it has none for the type.
  double tensor_rate(Type type) const;
  double scalar_rate(Type type) const;

  /// What long runs reach: power holds arithmetic to about 75% of the peak, and memory gives about 90%.
  double sustained_ghz() const { return 0.75 * clock_ghz; }
  double sustained_gbps() const { return 0.9 * memory_gbps; }

  double sustained_tflops(Type type) const;

  /// The least time in which the problem's arithmetic can be done and its bytes moved, at those rates.
  double roofline_us(const Problem& problem) const { return std::max(arithmetic_us(problem), memory_us(problem)); }
  double arithmetic_us(const Problem& problem) const {
    return 1e-6 * problem.flops() / sustained_tflops(problem.dtype);
  }
  double memory_us(const Problem& problem) const;
};

/// A model (h100, a100, ...) or an architecture (sm_89), which stands for a common card of it.
Target parse_target(std::string_view text);

/// The model that the driver calls `name`, if it is one of those.
std::optional<Target> known_model(std::string_view name);

/// A common card of that architecture, or else of the nearest.
Target nearest_model(int sm);

}  // namespace ws
