#pragma once
#include "warpsmith/plan.hpp"

namespace warpsmith {

enum class Effort {
  first,  ///< the best-ranked candidate that is right
  quick,  ///< the best-ranked few
  full,   ///< all
};

struct TuneResult {
  std::string kernel;
  double us = 0;
  int candidates = 0;                 ///< that were tried; 0 if the database already had the answer
  std::vector<std::string> failures;  ///< a line for each that was wrong or could not run
};

/// Checks and times candidates on buffers of its own, and stores the winner for later plans and calls.
/// It needs a GPU, and stops with DeviceFault if a candidate faults.
WARPSMITH_API TuneResult tune(const Problem& problem, Effort effort = Effort::quick, const Options& options = {});

struct ProfileOptions {
  int warmup = 10;
  int iterations = 100;
  /// The caller's tensors, which must be ready to use. If empty, random data is rotated past the L2 cache.
  std::vector<Argument> operands{};
};

struct ProfileResult {
  double us = 0;  ///< the mean of the iterations
  double tflops = 0;
  double gbps = 0;
};

/// Runs the plan `warmup` + `iterations` times on a stream of its own, and waits. It needs a GPU.
WARPSMITH_API ProfileResult profile(const Plan& plan, const ProfileOptions& options = {});

}  // namespace warpsmith
