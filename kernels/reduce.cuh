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
    int batch = ptx::block_index() * kThreads + ptx::thread_index();
    ptx::wait_for_previous_kernel();
    ptx::let_next_kernel_start();
    if (batch >= args_.count) return;
    // Neighbouring threads take neighbours in the result. Along its rows, each still reads a whole sector of sums.
    int row = C.result.along_rows ? args_.rows.pop(batch) : 0;
    const int column = args_.runs.pop(batch) * kRun;
    if (!C.result.along_rows) row = args_.rows.pop(batch);
    const Address first = args_.partials + (i64(batch) * args_.rows.value + row) * args_.pitch + column * sizeof(Sum);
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
    if constexpr (C.result.along_rows) {
      WS_UNROLL
      for (int i = 0; i < kRun; ++i)
        if (column + i < args_.result.columns)
          Scatter<C.input, C.result>(args_.result, batch, row, column + i).finish({sums[i]});
    } else {
      Scatter<C.input, C.result>(args_.result, batch, row, column).finish(sums);
    }
  }

 private:
  using Sum = SumOf<C.input>;
  static constexpr int kRun = run_of(C.result), kAtOnce = C.result.along_rows ? 4 : 8;

  const Args& args_;
};

}  // namespace ws::reduce
