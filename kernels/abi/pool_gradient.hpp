// The configuration and arguments of pooling's gradient, and of the pass that finds each window's argmax for it.
#pragma once
#include "abi/views.hpp"

namespace ws::pool_gradient {

/// A window along one axis.
struct Shape {
  int window = 1;
  Divisor stride, dilation;

  /// How far its last tap is from its first.
  WS_INLINE constexpr int extent() const { return (window - 1) * dilation.value; }
  /// The windows over the pixels of one stride.
  WS_INLINE constexpr int overlaps() const { return stride.quotient(extent()) + 1; }
};

struct Config {
  Type input = Type::f16;
  bool maximum = true;
  bool zero_border = false;
  bool crops = false;         ///< some padding is negative
  bool channels_last = true;  ///< neighbouring threads take neighbouring channels
  bool wide = false;          ///< there are 2^31 threads or more
  bool far = false;           ///< dy, x or the argmax spans 4 GiB or more
  int rank = 2;
  int vector = 1;          ///< channels in one access
  int runs = 1;            ///< such vectors that a thread takes, which share its indexing
  Type argmax = Type::u8;  ///< of a tap's number
  bool fixed = false;      ///< `shapes` are compiled in
  Shape shapes[3];
  int sharers = 1;        ///< threads that search one window, in the pass that finds the maxima: 1, a warp or a block
  bool patches = false;   ///< a thread takes a stride of pixels along each axis, since those share their windows
  bool searches = false;  ///< no pass has found the maxima
  ResultForm result;

  WS_INLINE constexpr int channels() const { return vector * runs; }
};

constexpr int kThreads = 256;

/// Room for each warp's maxima, which with their taps have up to 16 bytes.
WS_INLINE constexpr int shared_bytes(const Config& c) { return c.sharers > 32 ? kThreads / 32 * c.channels() * 16 : 0; }

struct Axis {
  Shape shape;
  int size = 1, outputs = 1, before = 0;
  int limit = 1;       ///< the end of the image, less what negative padding crops
  int padded_end = 1;  ///< the end of its padding
};

struct Image {
  Address address = 0;
  i64 strides[5] = {};  ///< bytes; n, d, h, w, c
};

/// What the threads are dealt out over: windows, pixels or patches, each with some channels.
struct Items {
  i64 count = 0;
  Divisor channels;  ///< the vectors from one of a thread's runs to the next
  Divisor extents[3];
};

struct Pooling {
  Items items;
  Axis axes[3];  ///< d, h, w
  Image x, dy;
  Image argmax;  ///< a thread's channels lie together, at the place of its first
};

template <class Real>
struct Arguments {
  Pooling pooling;
  Result<Real> result;
};

}  // namespace ws::pool_gradient
