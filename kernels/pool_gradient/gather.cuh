// Pooling's gradient. A thread takes a patch of pixels and some channels, and adds up, in a fixed order, what
// the windows over them hand back.
#pragma once
#include "epilogue/scatter.cuh"
#include "pool_gradient/argmax.cuh"

namespace ws::pool_gradient {

template <Config C>
class Kernel {
 public:
  using Real = RealOf<C.input>;
  using Args = Arguments<Real>;

  WS_DEVICE explicit Kernel(const Args& args)
      : pooling_(args.pooling), result_(args.result), patch_(own_place<C>(pooling_.items)) {}

  WS_DEVICE void run() {
    const Cover covers[3] = {cover(0), cover(1), cover(2)};
    follow_previous_kernel();
    if (own_item<C>() >= pooling_.items.count) return;
    for_each_point<C.patches, C.shapes[0].overlaps(), C.shapes[1].overlaps(), C.shapes[2].overlaps()>(
        covers[0].windows, covers[1].windows, covers[2].windows, [&](int t, int r, int s) {
          add_window(covers, {t, r, s});
        });
    WS_UNROLL
    for (int pixel = 0; pixel < kPixels; ++pixel) store(covers, pixel);
  }

 private:
  static constexpr int kDepth = C.patches ? C.shapes[0].stride.value : 1;
  static constexpr int kHeight = C.patches ? C.shapes[1].stride.value : 1;
  static constexpr int kWidth = C.patches ? C.shapes[2].stride.value : 1;
  static constexpr int kRuns = C.runs, kVector = C.vector, kChannels = C.channels();
  static constexpr int kPixels = kDepth * kHeight * kWidth, kNoTap = -1;

  /// The windows over a patch along one axis. Only `start` and `last` differ between patches that are a stride long.
  struct Cover {
    int start = 0;  ///< the patch's first pixel, which may lie in the padding
    int windows = 1, last = 0;
    int offset = 0;  ///< of that pixel within the last window
  };

  WS_DEVICE static int within_patch(int pixel, int axis) {
    if (axis == 0) return pixel / (kHeight * kWidth);
    return axis == 1 ? pixel / kWidth % kHeight : pixel % kWidth;
  }

  WS_DEVICE Cover cover(int axis) const {
    if (!has_axis<C>(axis)) return {};
    const Axis& a = pooling_.axes[axis];
    const Shape shape = shape_of<C>(pooling_, axis);
    if constexpr (C.patches) {
      const int last = patch_.at[axis] + shape.stride.quotient(a.before);
      return {last * shape.stride.value - a.before, shape.overlaps(), last, 0};
    } else {
      const int padded = patch_.at[axis] + a.before, last = smaller(shape.stride.quotient(padded), a.outputs - 1);
      const int offset = padded - last * shape.stride.value, room = shape.extent() - offset;
      return {patch_.at[axis], room < 0 ? 0 : smaller(shape.stride.quotient(room), last) + 1, last, offset};
    }
  }

  /// Through which a window meets a pixel of the patch. `back` counts windows from the last.
  WS_DEVICE int tap_of(const Cover (&covers)[3], const int (&back)[3], int pixel) const {
    int number = 0;
    bool meets = true;
    WS_UNROLL
    for (int axis = 3 - C.rank; axis < 3; ++axis) {
      const Shape shape = shape_of<C>(pooling_, axis);
      int tap = covers[axis].offset + back[axis] * shape.stride.value + within_patch(pixel, axis);
      const int between = shape.dilation.pop(tap);
      meets = meets && between == 0 && tap < shape.window;
      number = number * shape.window + tap;
    }
    return meets ? number : kNoTap;
  }

  WS_DEVICE void add_window(const Cover (&covers)[3], const int (&back)[3]) {
    if (!C.patches && tap_of(covers, back, 0) == kNoTap) return;
    // In place of a window that is not there, it loads the nearest, so that no load waits behind a branch.
    Place<C> window = patch_;
    bool exists = true;
    WS_UNROLL
    for (int axis = 3 - C.rank; axis < 3; ++axis) {
      const int at = covers[axis].last - back[axis];
      window.at[axis] = C.patches ? smaller(larger(at, 0), pooling_.axes[axis].outputs - 1) : at;
      exists = exists && window.at[axis] == at;
    }
    Real dy[kRuns][kVector];
    WS_UNROLL
    for (int run = 0; run < kRuns; ++run) load_run<C.input>(dy[run], window.in(pooling_.dy, run));
    int argmax[kChannels] = {};
    if constexpr (C.maximum && C.searches) find_argmax<C>(pooling_, window, argmax);
    else if constexpr (C.maximum) load_run<C.argmax>(argmax, window.in(pooling_.argmax));
    const Real share = C.maximum ? 1 : share_of(window);

    WS_UNROLL
    for (int pixel = 0; pixel < kPixels; ++pixel) {
      const int tap = tap_of(covers, back, pixel);
      WS_UNROLL
      for (int i = 0; i < kChannels; ++i)
        if (tap != kNoTap && exists && (!C.maximum || argmax[i] == tap))
          acc_[pixel][i] += share * dy[i / kVector][i % kVector];
    }
  }

  /// Of each cell in a window's mean.
  WS_DEVICE Real share_of(const Place<C>& window) const {
    int cells = 1;
    WS_UNROLL
    for (int axis = 3 - C.rank; axis < 3; ++axis) cells *= Taps<C>(pooling_, window, axis).count();
    const auto divisor = Real(larger(cells, 1));
    if constexpr (is_half(C.input)) return ptx::reciprocal_fast(divisor);
    else return 1 / divisor;
  }

  WS_DEVICE void store(const Cover (&covers)[3], int pixel) const {
    u32 row = 0;
    bool exists = true, is_cropped = false;
    WS_UNROLL
    for (int axis = 3 - C.rank; axis < 3; ++axis) {
      const Axis& a = pooling_.axes[axis];
      const int position = covers[axis].start + within_patch(pixel, axis);
      exists = exists && u32(position) < u32(a.size);
      is_cropped = is_cropped || position >= a.limit;
      row = row * a.size + position;
    }
    if (!exists) return;
    WS_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      Real acc[kVector];
      WS_UNROLL
      for (int i = 0; i < kVector; ++i) acc[i] = C.crops && is_cropped ? 0 : acc_[pixel][run * kVector + i];
      Scatter<C.input, C.result>(result_, patch_.image, patch_.channel_of(run)).finish(int(row), acc);
    }
  }

  const Pooling& pooling_;
  const Result<Real>& result_;
  Place<C> patch_;
  Real acc_[kPixels][kChannels] = {};
};

}  // namespace ws::pool_gradient
