// Depthwise convolution. A thread slides the window over a run of pixels, so each input that it loads serves several.
#pragma once
#include "abi/depthwise.hpp"
#include "epilogue/scatter.cuh"
#include "ptx/sync.cuh"

namespace ws::depthwise {

template <Config C>
class Kernel {
 public:
  using Args = Arguments<RealOf<C.input>>;

  WS_DEVICE explicit Kernel(const Args& args) : args_(args) {}

  WS_DEVICE void run() {
    const Axis &d = args_.axes[0], &h = args_.axes[1], &w = args_.axes[2];
    int block = ptx::block_index(), run = ptx::thread_index();
    const int first_lane = args_.blocks_across.pop(block) * args_.lanes.value, lane = args_.lanes.pop(run);
    const bool has_work = run < args_.runs_per_block && block * args_.runs_per_block + run < args_.runs;
    int line = block * args_.runs_per_block + run;
    const int first_pixel = w.outputs.pop(line) * C.pixels, channel = (first_lane + lane) * kVector;
    int image = line;
    const int y = h.outputs.pop(image) * h.stride + h.origin, z = d.outputs.pop(image) * d.stride + d.origin;
    const int x = first_pixel * C.stride + w.origin;

    ptx::wait_for_previous_kernel();
    ptx::let_next_kernel_start();
    stage_filters(first_lane * kVector);
    if (!has_work) return;
    const Address corner = args_.x + image * args_.image_stride + channel * args_.x_channel_stride + x * w.x_stride;
    WS_NO_UNROLL
    for (int row = 0; row < d.window.value * h.window.value; ++row) {
      int t = row;
      const int at_y = y + h.window.pop(t) * h.dilation, at_z = z + t * d.dilation;
      add_row(corner + at_z * d.x_stride + at_y * h.x_stride, u32(at_y) < u32(h.size) && u32(at_z) < u32(d.size), x,
              row, lane);
    }
    WS_UNROLL
    for (int i = 0; i < C.pixels; ++i) {
      if (first_pixel + i < args_.width)
        Scatter<C.input, C.result>(args_.result, 0, line * args_.width + first_pixel + i, channel).finish(sums_[i]);
    }
  }

 private:
  using Sum = SumOf<C.input>;
  static constexpr int kVector = C.result.vector, kPart = smaller(kVector, 16 / int(sizeof(Sum))),
                       kParts = kVector / kPart;
  static constexpr int kSpan = (C.pixels - 1) * C.stride + (C.window - 1) * C.dilation + 1;

  /// Lanes are innermost, so that their 16-byte reads fall in different banks.
  WS_DEVICE u32 weight_at(int tap, int part, int lane) const {
    return ptx::shared_base() + ((tap * kParts + part) * args_.lanes.value + lane) * kPart * int(sizeof(Sum));
  }

  /// A filter's taps are neighbours in memory, and the threads want channels to be.
  WS_DEVICE void stage_filters(int first_channel) const {
    const Axis &d = args_.axes[0], &h = args_.axes[1], &w = args_.axes[2];
    const int count = d.window.value * h.window.value * C.window * args_.lanes.value * kVector;
    WS_UNROLL_BY(4)
    for (int i = ptx::thread_index(); i < count; i += kThreads) {
      int rest = i / C.window;
      const int s = i % C.window, r = h.window.pop(rest), t = d.window.pop(rest), channel = rest;
      const auto bits = ptx::load_global<Bits<C.input>>(args_.w + (first_channel + channel) * args_.w_channel_stride +
                                                        t * d.w_stride + r * h.w_stride + s * w.w_stride);
      const u32 to = weight_at((t * h.window.value + r) * C.window + s, channel % kVector / kPart, channel / kVector);
      ptx::store_shared(to + channel % kPart * int(sizeof(Sum)), widen<C.input, Sum>(bits));
    }
    ptx::sync_block();
  }

  WS_DEVICE void add_row(Address from, bool inside, int x, int row, int lane) {
    Pack<Bits<C.input>, kVector> bits[kSpan] = {};
    WS_UNROLL
    for (int i = 0; i < kSpan; ++i) {
      if (inside && u32(x + i) < u32(args_.axes[2].size))
        bits[i] = ptx::load_global<Pack<Bits<C.input>, kVector>>(from + i * args_.axes[2].x_stride);
    }
    WS_UNROLL
    for (int part = 0; part < kParts; ++part) {
      WS_UNROLL
      for (int s = 0; s < C.window; ++s) {
        const auto weights = ptx::load_shared<Pack<Sum, kPart>>(weight_at(row * C.window + s, part, lane));
        WS_UNROLL
        for (int i = 0; i < C.pixels * kPart; ++i) {
          const int pixel = i / kPart, channel = part * kPart + i % kPart;
          sums_[pixel][channel] +=
              weights.v[i % kPart] * widen<C.input, Sum>(bits[pixel * C.stride + s * C.dilation].v[channel]);
        }
      }
    }
  }

  const Args& args_;
  Sum sums_[C.pixels][kVector] = {};
};

}  // namespace ws::depthwise
