// Verifies and times kernels for one case, in cutlass_profiler's way.
#pragma once
#include "cases.hpp"
#include "measure/reference.hpp"
#include "measure/timing.hpp"
#include "tune/trials.hpp"

namespace ws::cli::profiler {

class Bench {
 public:
  Bench(Device& device, const Case& problem_case, const Options& options, Observer& observer);

  void run(const Executable& executable) const;
  /// Each verifier's label, and its disposition of the last run.
  std::vector<std::pair<std::string, std::string>> verify();
  double runtime_ms(const Executable& executable, bool dependent);

 private:
  void fill(const OperandSet& set, u64 seed) const;
  /// The results that a verifier accepts, of which one must be met. None if it cannot run the problem.
  const std::vector<Edges>& expected_by(Verifier verifier);
  std::vector<Edges> peer_results(Verifier verifier);
  bool is_close(const Edges& edges) const;

  Device& device_;
  const Problem problem_;
  const Options& options_;
  Observer& observer_;
  const i64 bytes_;
  const Distribution distribution_;
  const std::unique_ptr<Queue> queue_;
  const DataKernels kernels_;
  const Operand out_;
  std::vector<OperandSet> sets_;  ///< the first is verified
  std::map<Verifier, std::vector<Edges>> expected_;
};

/// cutlass_profiler's test of one element.
bool within_epsilon(double a, double b, const Options& options);

}  // namespace ws::cli::profiler
