#pragma once
#include <cstdint>
#include <initializer_list>
#include <span>

#include "warpsmith/problem.hpp"

namespace warpsmith {

/// A cudaStream_t or CUstream. Null is the default stream.
using Stream = void*;

/// The GPU of the calling thread's CUDA context, or else the first.
constexpr int kCurrentGpu = -1;
/// Runs the same kernels on the CPU. Its pointers are the host's, and a call is done when it returns.
constexpr int kEmulator = -2;

struct Options {
  int device = kCurrentGpu;  ///< a GPU's number, kCurrentGpu or kEmulator
  std::string target{};      ///< the GPU that the emulator stands for: "h100" if empty
  std::string kernel{};      ///< a kernel's name; the fields that it leaves out are free
  std::size_t max_workspace = SIZE_MAX;
  /// How many of the GPU's multiprocessors to plan without, for work on other streams such as communication.
  int spare_multiprocessors = 0;
  /// Adds invariant=1 to the problem: a row's bits, or an image's, then depend on no other, nor on their count.
  bool batch_invariant = false;
};

/// An operand's name, and its first element on the device. Outputs are written through this pointer.
struct Argument {
  std::string_view name;
  const void* data = nullptr;
};

/// Device memory aligned to 16 bytes, which may hold anything. Runs that may overlap need one each.
struct Workspace {
  void* data = nullptr;
  std::size_t bytes = 0;
};

/// What `Plan::prepare` made of some weights. It may be stored, and its memory copied or moved.
struct Prepared {
  const void* data = nullptr;
  std::uint64_t key = 0;  ///< names its form, and not the weights
};

/// A problem with its kernel chosen and loaded. Immutable and cheap to copy; it owns no device memory.
class WARPSMITH_API Plan {
 public:
  /// Takes the tuning database's choice, else the cost model's. It may compile, and never times anything.
  explicit Plan(const Problem& problem, const Options& options = {});

  const Problem& problem() const;
  /// The kernel's full name, which as Options::kernel selects it again.
  const std::string& kernel() const;
  /// The same in CUTLASS's style, which also selects it in `warpsmith profile --kernels`. Pooling has none.
  std::string cutlass_name() const;
  std::size_t workspace_bytes() const;
  /// Its GPU's number, or kEmulator.
  int device() const;

  /// Some kernels transform the filter on every run. For constant weights, `prepare` does that once, on `stream` and
  /// into `prepared_bytes()` of the caller's memory. That is 0 for other kernels, and `prepare` then does nothing.
  std::size_t prepared_bytes() const;
  Prepared prepare(const void* w, Workspace memory, Stream stream = nullptr) const;

  /// Launches on `stream`. It neither allocates device memory nor synchronises, so a CUDA graph can capture it.
  /// The result may be exactly `c`, `residual` or `gate`; any other overlap with an output is refused.
  /// `prepared` must be of the `w` that is given. It is ignored if it was made for a kernel that needs another form.
  void run(std::span<const Argument> operands, Stream stream = nullptr, Workspace workspace = {},
           Prepared prepared = {}) const;
  void run(std::initializer_list<Argument> operands, Stream stream = nullptr, Workspace workspace = {},
           Prepared prepared = {}) const {
    run(std::span(operands.begin(), operands.size()), stream, workspace, prepared);
  }

 private:
  friend struct Internals;
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace warpsmith
