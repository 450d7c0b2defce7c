// Finishes a sum that any family has split: adds the slices in a fixed order, then applies the epilogue.
#pragma once
#include "abi/reduce.hpp"
#include "epilogue/scatter.cuh"

namespace ws::reduce {

template <Config C>
class Kernel {
 public:
  using Args = Arguments<RealOf<C.input>>;

  WS_DEVICE explicit Kernel(const Args& args) : args_(args) {}

  WS_DEVICE void run() const {
    int row = ptx::block_index() * kThreads + ptx::thread_index();
    ptx::wait_for_previous_kernel();
    ptx::let_next_kernel_start();
    if (row >= args_.count) return;
    const int column = args_.runs.pop(row) * kRun;
    const Address first = args_.partials + row * args_.pitch + column * sizeof(Sum);
    Sum sums[kRun] = {};
    WS_NO_UNROLL
    for (int slice = 0; slice < args_.slices; slice += kAtOnce) {
      Sum parts[kAtOnce][kRun] = {};  // loaded together, so that their latencies overlap
      WS_UNROLL
      for (int i = 0; i < kAtOnce; ++i)
        if (slice + i < args_.slices) load_run<sum_type(C.input)>(parts[i], first + (slice + i) * args_.slice_stride);
      WS_UNROLL
      for (int i = 0; i < kAtOnce * kRun; ++i) sums[i % kRun] += parts[i / kRun][i % kRun];
    }
    int batch = row;
    row = args_.rows.pop(batch);
    Scatter<C.input, C.result>(args_.result, batch, row, column).finish(sums);
  }

 private:
  using Sum = SumOf<C.input>;
  static constexpr int kRun = C.result.vector, kAtOnce = 8;

  const Args& args_;
};

}  // namespace ws::reduce
