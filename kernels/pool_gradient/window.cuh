// Where a thread of pooling's gradient works, and which cells a window has.
#pragma once
#include "abi/pool_gradient.hpp"
#include "element.cuh"

namespace ws::pool_gradient {

template <Config C>
WS_DEVICE constexpr bool has_axis(int axis) {
  return axis >= 3 - C.rank;
}

template <Config C>
WS_DEVICE Shape shape_of(const Pooling& pooling, int axis) {
  constexpr Shape kShapes[3] = {C.shapes[0], C.shapes[1], C.shapes[2]};
  return C.fixed || !has_axis<C>(axis) ? kShapes[axis] : pooling.axes[axis].shape;
}

/// A pixel, a patch or a window, and the first of a thread's channels.
template <Config C>
struct Place {
  int image = 0, channel = 0, spacing = 0;
  int at[3] = {};

  WS_DEVICE int channel_of(int run) const { return channel + run * spacing; }

  WS_DEVICE Address in(const Image& tensor, int run = 0) const {
    const auto step = [&](int axis, u32 coordinate) {
      return coordinate * Either<C.far, u64, u32>(tensor.strides[axis]);
    };
    return tensor.address +
           (step(0, image) + step(4, channel_of(run)) + step(1, at[0]) + step(2, at[1]) + step(3, at[2]));
  }
};

/// Calls `visit` with each point of a box. A box whose extents are compiled in is unrolled.
template <bool Fixed, int Depth, int Height, int Width, class Visit>
WS_DEVICE void for_each_point(int depth, int height, int width, const Visit& visit) {
  if constexpr (Fixed) {
    WS_UNROLL
    for (int i = 0; i < Depth * Height * Width; ++i) visit(i / (Height * Width), i / Width % Height, i % Width);
  } else {
    WS_NO_UNROLL
    for (int t = 0; t < depth; ++t) {
      WS_NO_UNROLL
      for (int r = 0; r < height; ++r)
        for (int s = 0; s < width; ++s) visit(t, r, s);
    }
  }
}

template <Config C>
WS_DEVICE i64 own_item() {
  return i64(ptx::block_index()) * (kThreads / C.sharers) + u32(ptx::thread_index()) / C.sharers;
}

template <Config C>
WS_DEVICE Place<C> own_place(const Items& items) {
  auto index = Either<C.wide, i64, int>(smaller(own_item<C>(), items.count - 1));
  Place<C> place{.spacing = items.channels.value * C.vector};
  if (C.channels_last) place.channel = items.channels.pop(index) * C.vector;
  WS_UNROLL
  for (int i = 0; i < C.rank; ++i) place.at[2 - i] = items.extents[2 - i].pop(index);
  if (!C.channels_last) place.channel = items.channels.pop(index) * C.vector;
  place.image = int(index);
  return place;
}

/// One window along one axis. The taps from `first` up to `end` count.
template <Config C>
struct Taps {
  Shape shape;
  int corner = 0, first = 0, end = 1;

  WS_DEVICE Taps(const Pooling& pooling, const Place<C>& window, int axis) : shape(shape_of<C>(pooling, axis)) {
    if (!has_axis<C>(axis)) return;
    const Axis& a = pooling.axes[axis];
    corner = window.at[axis] * shape.stride.value - a.before;
    first = C.zero_border ? 0 : before(0);
    end = before(C.zero_border ? a.padded_end : a.limit);
  }

  WS_DEVICE int position(int tap) const { return corner + tap * shape.dilation.value; }
  WS_DEVICE int count() const { return larger(end - first, 0); }

 private:
  WS_DEVICE int before(int position) const {
    return smaller(shape.dilation.quotient(larger(position - corner, 0) + (shape.dilation.value - 1)), shape.window);
  }
};

}  // namespace ws::pool_gradient
