// Depthwise convolution where channels do not come in vectors: in NCHW, or an odd count of them. A thread takes a patch
// of one channel, and holds its filter in registers. Where pixels are neighbours in memory, vectors run along w.
// It also sums over groups of a few channels, as the gradient of a layer with several filters to a channel does.
#pragma once
#include "abi/planes.hpp"
#include "epilogue/scatter.cuh"
#include "load/row.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::planes {

template <Config C>
class Kernel {
 public:
  using Args = Arguments<RealOf<C.input>>;

  WS_DEVICE explicit Kernel(const Args& args) : args_(args), windows_(args.windows) {}

  WS_DEVICE void run() {
    const int index = ptx::block_index() * kThreads + ptx::thread_index();
    image_ = index;
    if constexpr (C.channels_last) channel_ = args_.channels.pop(image_);
    x_ = windows_.axes[2].pieces.pop(image_) * C.patch_w;
    y_ = windows_.axes[1].pieces.pop(image_) * C.patch_h;
    z_ = windows_.axes[0].pieces.pop(image_);
    if constexpr (!C.channels_last) channel_ = args_.channels.pop(image_);
    follow_previous_kernel();
    if (index >= args_.count) return;
    Accumulators acc = {};
    WS_NO_UNROLL
    for (int plane = 0; plane < windows_.axes[0].window.value * C.depth; ++plane)
      add_plane(acc, u32(plane) / C.depth, u32(plane) % C.depth);
    finish(acc);
  }

 private:
  using Acc = AccumulatorOf<C.input>;
  using Accumulators = Acc[C.patch_h][C.patch_w];
  using Row = InputRow<C.input, span_of(C.patch_w, C.window_w, C.stride_w, C.dilation_w), C.row>;
  static constexpr int kRows = span_of(C.patch_h, C.window_h, C.stride_h, C.dilation_h), kRun = C.result.vector;

  /// `term` is one of the group's channels.
  WS_DEVICE void add_plane(Accumulators& acc, int t, int term) const {
    int group = channel_;
    const int own = args_.filters.pop(group);
    const SlidingAxis &d = windows_.axes[0], &h = windows_.axes[1], &w = windows_.axes[2];
    const int z = z_ * d.stride + t * d.dilation + d.origin, top = y_ * C.stride_h + h.origin;
    const int x = x_ * C.stride_w + w.origin + C.row.lead;
    const Address corner = windows_.x + image_ * windows_.image_stride +
                           (group * C.depth + term) * windows_.x_channel_stride + z * d.x_stride + top * h.x_stride +
                           x * w.x_stride;
    Row rows[kRows];  // loaded together, so that their latencies overlap
    WS_UNROLL
    for (int i = 0; i < kRows; ++i)
      if (is_read(i))
        rows[i].load(corner + i * h.x_stride, w.x_stride, x, w.size,
                     u32(z) < u32(d.size) && u32(top) + i < u32(h.size));

    const Address filter = windows_.w + group * windows_.group_stride + own * windows_.filter_stride +
                           term * windows_.w_channel_stride + t * d.w_stride;
    Acc weights[C.window_h][C.window_w];
    WS_UNROLL
    for (int i = 0; i < C.window_h * C.window_w; ++i) {
      const int r = i / C.window_w, s = i % C.window_w;
      weights[r][s] = widen<C.input, Acc>(ptx::load_global<Bits<C.input>>(filter + r * h.w_stride + s * w.w_stride));
    }
    // Row by row, so that each input is widened once and then let go.
    WS_UNROLL
    for (int i = 0; i < kRows * C.window_h; ++i) {
      const int row = i / C.window_h, r = i % C.window_h;
      if (output_of(row, r) >= 0) add_row(acc[output_of(row, r)], rows[row], weights[r]);
    }
  }

  /// The patch's row that reads this row of inputs through tap `r`, or -1.
  WS_DEVICE static constexpr int output_of(int row, int r) {
    const int top = row - r * C.dilation_h;
    return top >= 0 && top % C.stride_h == 0 && top / C.stride_h < C.patch_h ? top / C.stride_h : -1;
  }
  WS_DEVICE static constexpr bool is_read(int row) {
    bool found = false;
    WS_UNROLL
    for (int r = 0; r < C.window_h; ++r) found = found || output_of(row, r) >= 0;
    return found;
  }

  WS_DEVICE static void add_row(Acc (&acc)[C.patch_w], const Row& row, const Acc (&weights)[C.window_w]) {
    WS_UNROLL
    for (int s = 0; s < C.window_w; ++s) {
      WS_UNROLL
      for (int x = 0; x < C.patch_w; ++x)
        acc[x] += weights[s] * row.template at<Acc>(x * C.stride_w + s * C.dilation_w);
    }
  }

  WS_DEVICE void finish(const Accumulators& acc) const {
    WS_UNROLL
    for (int x = 0; x < C.patch_w; x += kRun) {
      if (x_ + x >= args_.result.columns) break;
      const Scatter<C.input, C.result> scatter(args_.result, 0, x_ + x);
      WS_UNROLL
      for (int y = 0; y < C.patch_h; ++y) {
        Acc run[kRun];
        WS_UNROLL
        for (int i = 0; i < kRun; ++i) run[i] = acc[y][x + i];
        if (y_ + y < windows_.axes[1].outputs) scatter.finish_at({image_, channel_, z_, y_ + y}, run);
      }
    }
  }

  const Args& args_;
  const Windows& windows_;
  int image_ = 0, channel_ = 0, z_ = 0, y_ = 0, x_ = 0;
};

}  // namespace ws::planes
