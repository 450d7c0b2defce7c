// Depthwise convolution. A thread slides the window over a run of pixels, so each input that it loads serves several.
#pragma once
#include "epilogue/scatter.cuh"
#include "load/run.cuh"
#include "ptx/sync.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::depthwise {

template <Config C>
class Kernel {
 public:
  using Args = Arguments<RealOf<C.input>>;

  WS_DEVICE explicit Kernel(const Args& args) : args_(args) {}

  WS_DEVICE void run() const {
    int block = ptx::block_index(), run = ptx::thread_index();
    const int first_lane = args_.blocks_across.pop(block) * args_.lanes.value, lane = args_.lanes.pop(run);
    follow_previous_kernel();
    stage_filters(first_lane * kVector);
    if (run >= args_.runs_per_block || (first_lane + lane) * kVector >= args_.result.columns) return;
    WS_NO_UNROLL
    for (run += block * args_.runs_per_block; run < args_.runs; run += args_.runs_at_once)
      compute(run, lane, (first_lane + lane) * kVector);
  }

 private:
  using Acc = AccumulatorOf<C.input, C.result.wide>;
  static constexpr int kVector = C.vector, kPart = smaller(kVector, 16 / int(sizeof(Acc))), kParts = kVector / kPart;

  /// Lanes are innermost, so that their 16-byte reads fall in different banks.
  WS_DEVICE u32 weight_at(int tap, int part, int lane) const {
    return ptx::shared_base() + ((tap * kParts + part) * args_.lanes.value + lane) * kPart * int(sizeof(Acc));
  }

  WS_DEVICE int rows() const {
    const RunWindows& windows = args_.windows;
    if constexpr (C.rows > 0) return C.rows;
    return windows.axes[0].window.value * windows.axes[1].window.value * (C.in_parts ? windows.parts.value : 1);
  }

  /// A filter's taps are neighbours in memory, and the threads want channels to be.
  WS_DEVICE void stage_filters(int first_channel) const {
    const SlidingAxis &d = args_.windows.axes[0], &h = args_.windows.axes[1], &w = args_.windows.axes[2];
    const int count = rows() * C.window * smaller(args_.lanes.value * kVector, args_.result.columns - first_channel);
    WS_UNROLL_BY(4)
    for (int i = ptx::thread_index(); i < count; i += kThreads) {
      int rest = i / C.window;
      const int s = i % C.window + pop_part<C>(args_.windows, rest);
      const int r = h.window.pop(rest), t = d.window.pop(rest), channel = rest;
      if (s >= width_of<C>(args_.windows)) continue;
      const auto bits =
          ptx::load_global<Bits<C.input>>(args_.windows.w + (first_channel + channel) * args_.windows.group_stride +
                                          t * d.w_stride + r * h.w_stride + s * w.w_stride);
      const u32 to = weight_at(i - channel * rows() * C.window, channel % kVector / kPart, channel / kVector);
      ptx::store_shared(to + channel % kPart * int(sizeof(Acc)), widen<C.input, Acc>(bits));
    }
    ptx::sync_block();
  }

  using Inputs = typename Run<C>::Row;
  using Accumulators = Acc[C.pixels][kVector];

  WS_DEVICE void compute(int index, int lane, int channel) const {
    const Run<C> run(args_.windows, index, channel);
    constexpr int kAtOnce = rows_at_once(C);
    Accumulators acc = {};
    WS_NO_UNROLL
    for (int first = 0; first < rows(); first += kAtOnce) {
      Inputs inputs[kAtOnce] = {};
      bool counts[kAtOnce];
      WS_UNROLL
      for (int i = 0; i < kAtOnce; ++i) counts[i] = run.load(inputs[i], first + i);
      WS_UNROLL
      for (int i = 0; i < kAtOnce; ++i)
        if (counts[i]) add_row(acc, inputs[i], first + i, lane);
    }
    const Scatter<C.input, C.result> scatter(args_.result, 0, channel);
    WS_UNROLL
    for (int i = 0; i < C.pixels; ++i) {
      if (run.has(i)) scatter.finish(run.line * args_.windows.axes[2].outputs + run.first_pixel + i, acc[i]);
    }
  }

  WS_DEVICE void add_row(Accumulators& acc, const Inputs& inputs, int row, int lane) const {
    int whole_row = row;
    const int taps = width_of<C>(args_.windows) - pop_part<C>(args_.windows, whole_row);
    WS_UNROLL
    for (int part = 0; part < kParts; ++part) {
      WS_UNROLL
      for (int s = 0; s < C.window; ++s) {
        if (s >= taps) break;  // a zero weight would not do for an infinite input
        const auto weights = ptx::load_shared<Pack<Acc, kPart>>(weight_at(row * C.window + s, part, lane));
        WS_UNROLL
        for (int i = 0; i < C.pixels * kPart; ++i) {
          const int pixel = i / kPart, channel = part * kPart + i % kPart;
          const int input = pixel * C.stride + s * C.dilation;
          if (is_stored(C, input)) acc[pixel][channel] += weights.v[i % kPart] * Run<C>::value(inputs[input], channel);
        }
      }
    }
  }

  const Args& args_;
};

}  // namespace ws::depthwise
