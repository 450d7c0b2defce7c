// A convolution's geometry, for the kernels that slide the window themselves. Strides are in bytes.
#pragma once
#include "abi/basics.hpp"

namespace ws {

struct SlidingAxis {
  Divisor pieces;  ///< that the outputs along it are cut into
  Divisor window;
  int outputs = 1, size = 1, stride = 1, dilation = 1, origin = 0;
  i64 x_stride = 0, w_stride = 0;
};

struct Windows {
  Address x = 0, w = 0;
  i64 image_stride = 0, x_channel_stride = 0;
  i64 group_stride = 0, filter_stride = 0, w_channel_stride = 0;
  SlidingAxis axes[3];  ///< d, h, w
};

/// How a thread loads neighbouring pixels of one channel.
struct RowForm {
  int vector = 1;  ///< pixels in one load
  int lead = 0;    ///< pixels before the first aligned vector

  /// For rows that start at `origin`, and then every `step` pixels.
  WS_INLINE static constexpr RowForm of(int widest, i64 step, i64 origin) {
    const int vector = int(smaller<i64>(widest, step & -step));
    return {vector, int(-origin & (vector - 1))};
  }
};

/// The pixels that so many neighbouring outputs read along an axis.
template <class T>
WS_INLINE constexpr T span_of(T outputs, T window, T stride, T dilation) {
  return (outputs - 1) * stride + (window - 1) * dilation + 1;
}

}  // namespace ws
