// A fault spoils CUDA for its whole process, and a wrong barrier hangs for good. So rows are worked on in a child
// process, which is timed out and started again without the kernel that was running.
#pragma once
#include <functional>

#include "terminal.hpp"
#include "tune/trials.hpp"

namespace ws::cli {

struct Supervised {
  std::vector<std::string> names;  ///< of the rows

  /// Runs in the child, and gives what works on each row there. The parent must not have started CUDA.
  std::function<std::function<Json(size_t row)>(Observer&)> start;
  /// How long a kernel of this row may run.
  std::function<double(size_t row)> kernel_seconds;

  /// Runs in the parent, once for each row, in order. A row that threw has `status`, `message` and, for an
  /// InputError, `bad_input`.
  std::function<void(size_t row, const Json& result)> finished;
};

/// Rethrows what `start` threw. Returns the seconds that each compile took.
std::vector<double> supervise(const Supervised& work);

}  // namespace ws::cli
