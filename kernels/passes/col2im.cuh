// Finishes a convolution whose pixels were each multiplied by every tap: a thread adds, in a fixed order,
// the sums that land on its output, and then applies the epilogue.
#pragma once
#include "abi/col2im.hpp"
#include "epilogue/scatter.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::col2im {

/// The sums that land on one position along an axis.
struct Landing {
  int count;
  i64 first, step;

  WS_DEVICE Landing(const Col2imAxis& axis, int position) : step(axis.stride.value * axis.tap_step - axis.source_step) {
    int source = position + axis.before;
    const int tap = axis.stride.pop(source);
    // Each stride further into the window is one position back in y.
    const int skipped = larger(source - (axis.sources - 1), 0);
    const int taps = tap < axis.window ? axis.stride.quotient(axis.window - 1 - tap) + 1 : 0;
    count = smaller(taps, source + 1) - skipped;
    first = source * axis.source_step + tap * axis.tap_step + skipped * step;
  }
};

template <Config C>
class Kernel {
 public:
  using Args = Arguments<RealOf<C.input>>;

  WS_DEVICE explicit Kernel(const Args& args) : args_(args) {}

  WS_DEVICE void run() const {
    int row = ptx::block_index() * kThreads + ptx::thread_index(), channel = row;
    const bool exists = row < args_.count;
    // Neighbouring threads take neighbours in the result.
    if constexpr (C.result.along_rows) row = args_.pixels.pop(channel);
    else channel = args_.channels.pop(row);
    int image = row;
    const Landing w(args_.axes[2], args_.axes[2].size.pop(image));
    const Landing h(args_.axes[1], args_.axes[1].size.pop(image));
    const Landing d(args_.axes[0], args_.axes[0].size.pop(image));
    const Address first =
        args_.sums + image * args_.image_step + channel * args_.channel_step + d.first + h.first + w.first;
    follow_previous_kernel();
    if (!exists) return;
    Acc total = 0;
    WS_NO_UNROLL
    for (int t = 0; t < d.count; ++t) {
      WS_NO_UNROLL
      for (int r = 0; r < h.count; r += 2) {
        WS_NO_UNROLL
        for (int s = 0; s < w.count; s += 2) {
          Acc parts[4] = {};  // loaded together, so that their latencies overlap
          WS_UNROLL
          for (int i = 0; i < 4; ++i)
            if (r + i / 2 < h.count && s + i % 2 < w.count)
              parts[i] = ptx::load_global<Partial>(first + t * d.step + (r + i / 2) * h.step + (s + i % 2) * w.step);
          total += (parts[0] + parts[1]) + (parts[2] + parts[3]);
        }
      }
    }
    Scatter<C.input, C.result>(args_.result, 0, channel).finish(row, {total});
  }

 private:
  using Acc = AccumulatorOf<C.input, C.result.wide>;
  using Partial = AccumulatorOf<C.input>;

  const Args& args_;
};

}  // namespace ws::col2im
