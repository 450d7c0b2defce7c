// Pooling of small windows in NCHW. A thread takes a strip of neighbouring outputs in one channel, so that it loads and
// stores vectors along w.
#pragma once
#include "load/row.cuh"
#include "pool/totals.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::pool {

template <Config C>
class StripKernel {
 public:
  using Real = RealOf<C.input>;
  using Args = Arguments<Real>;

  WS_DEVICE explicit StripKernel(const Args& args) : args_(args) {}

  WS_DEVICE void run() {
    const int index = ptx::block_index() * kThreads + ptx::thread_index();
    locate(index);
    follow_previous_kernel();
    if (index >= args_.count) return;
    Acc columns[kSpan];
    pool_columns(columns);
    WS_UNROLL
    for (int first = 0; first < kStrip.pixels; first += kStrip.stored)
      if (output_[2] + first < args_.axes[2].outputs.value) store(columns, first);
  }

 private:
  using Window = Totals<C, 1>;
  using Acc = typename Window::Acc;
  static constexpr Strip kStrip = C.strip;
  static constexpr int kRows = C.window[0] * C.window[1],
                       kSpan = span_of(kStrip.pixels, C.window[2], kStrip.stride, kStrip.dilation);

  WS_DEVICE void locate(int index) {
    output_[2] = args_.strips.pop(index) * kStrip.pixels;
    output_[1] = args_.axes[1].outputs.pop(index);
    output_[0] = args_.axes[0].outputs.pop(index);
    const int channel = args_.channels.pop(index);
    x_ += index * args_.x_strides[0] + channel * args_.x_strides[4];
    y_ += index * args_.y_strides[0] + channel * args_.y_strides[4];
    WS_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      x_ += corner(args_.axes[axis], output_[axis]) * args_.x_strides[1 + axis];
      y_ += output_[axis] * args_.y_strides[1 + axis];
    }
  }

  WS_DEVICE bool is_inside(int axis, int tap) const {
    const PoolAxis& a = args_.axes[axis];
    return u32(corner(a, output_[axis])) + u32(tap) * a.dilation.value < u32(a.limit);
  }

  /// Along d and h, which windows that overlap then share.
  WS_DEVICE void pool_columns(Acc (&columns)[kSpan]) const {
    const PoolAxis& w = args_.axes[2];
    const int left = corner(w, output_[2]);
    InputRow<C.input, kSpan, kStrip.row> rows[kRows];  // loaded together, so that their latencies overlap
    bool inside[kRows];
    WS_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const int t = i / C.window[1], r = i % C.window[1];
      inside[i] = is_inside(0, t) && is_inside(1, r);
      const Address from = x_ + t * u64(args_.tap_strides[0]) + r * u64(args_.tap_strides[1]);
      rows[i].load(from + kStrip.row.lead * args_.x_strides[3], args_.x_strides[3], left + kStrip.row.lead, w.limit,
                   inside[i]);
    }
    WS_UNROLL
    for (int x = 0; x < kSpan; ++x) {
      columns[x] = Window::empty();
      WS_UNROLL
      for (int i = 0; i < kRows; ++i)
        if (!C.maximum || inside[i]) columns[x] = Window::combine(columns[x], rows[i].template at<Acc>(x));
      if (C.maximum && u32(left) + x >= u32(w.limit)) columns[x] = Window::empty();
    }
  }

  WS_DEVICE void store(const Acc (&columns)[kSpan], int first) const {
    Real v[kStrip.stored] = {};
    WS_UNROLL
    for (int i = 0; i < kStrip.stored; ++i) {
      const int left = (first + i) * kStrip.stride;
      Acc total = columns[left];
      WS_UNROLL
      for (int s = 1; s < C.window[2]; ++s) total = Window::combine(total, columns[left + s * kStrip.dilation]);
      v[i] = Finish<C>(args_, {output_[0], output_[1], output_[2] + first + i})(total);
    }
    store_run<C.out>(y_ + first * args_.y_strides[3], v);
  }

  const Args& args_;
  Address x_ = args_.x, y_ = args_.y;
  int output_[3] = {};
};

}  // namespace ws::pool
