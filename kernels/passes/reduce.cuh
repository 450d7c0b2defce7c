// Finishes split-K, for any family: adds the slices in a fixed order, then applies the epilogue.
#pragma once
#include "abi/reduce.hpp"
#include "epilogue/scatter.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::reduce {

template <Config C>
class Kernel {
 public:
  using Args = Arguments<RealOf<C.input>>;

  WS_DEVICE explicit Kernel(const Args& args) : args_(args) {}

  WS_DEVICE void run() const {
    // Sharers are far apart in the warp, so that neighbouring lanes still read neighbouring sums.
    const int lane = ptx::thread_index() % 32, sharers = args_.sharers.value, owners = args_.sharers.quotient(32);
    const int share = lane * sharers / 32;
    int batch = (ptx::block_index() * (kThreads / 32) + ptx::thread_index() / 32) * owners + (lane & (owners - 1));
    const int slices = batch < args_.count ? args_.slices : 0;
    int run = args_.together.pop(batch);
    const int row = args_.rows.pop(batch);
    run += args_.apart.pop(batch) * args_.together.value;
    const int column = run * kRun;
    const Address first = sums_of(batch, row) + column * sizeof(Partial);
    follow_previous_kernel();

    Acc acc[kRun] = {};
    WS_NO_UNROLL
    for (int slice = share; slice < slices; slice += kAtOnce * sharers) {
      Partial parts[kAtOnce][kRun] = {};  // loaded together, so that their latencies overlap
      WS_UNROLL
      for (int i = 0; i < kAtOnce; ++i)
        if (slice + i * sharers < slices)
          load_run<accumulator_type(C.input)>(parts[i], first + (slice + i * sharers) * args_.slice_stride);
      WS_UNROLL
      for (int i = 0; i < kAtOnce * kRun; ++i) acc[i % kRun] += parts[i / kRun][i % kRun];
    }
    WS_NO_UNROLL
    for (int distance = owners; distance < 32; distance *= 2) {
      WS_UNROLL
      for (Acc& sum : acc) sum += from_lane(sum, lane ^ distance);
    }
    if (share > 0 || slices == 0) return;
    if constexpr (C.result.along_rows) {
      WS_UNROLL
      for (int i = 0; i < kRun; ++i)
        if (column + i < args_.result.columns)
          Scatter<C.input, C.result>(args_.result, batch, column + i).finish(row, {acc[i]});
    } else {
      Scatter<C.input, C.result>(args_.result, batch, column).finish(row, acc);
    }
  }

 private:
  using Acc = AccumulatorOf<C.input, C.result.wide>;
  using Partial = AccumulatorOf<C.input>;
  static constexpr int kRun = C.run, kAtOnce = 8;

  WS_DEVICE Address sums_of(int batch, int row) const {
    const int member = args_.bundle.pop(batch);
    int coords[4];
    args_.result.rows.template decompose<C.flat_sums>(row, coords);
    return args_.sums.address + batch * args_.sums.batch + member * args_.diagonal + dot(coords, args_.sums.rows);
  }

  const Args& args_;
};

}  // namespace ws::reduce
