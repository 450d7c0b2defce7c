// The configuration and arguments of the pooling kernel.
#pragma once
#include "abi/windows.hpp"

namespace ws::pool {

/// Neighbouring outputs of one channel, which a thread takes where pixels are neighbours in memory.
struct Strip {
  int pixels = 1;
  int stride = 1, dilation = 1;  ///< along w
  int stored = 1;                ///< outputs in one store
  RowForm row;
};

struct Config {
  Type input = Type::f16, out = Type::f16;
  bool maximum = true;
  bool zero_border = false;
  bool channels_last = true;
  bool wide = false;   ///< there are 2^31 outputs or more
  bool even = false;   ///< no window leaves the image, and its cells are evenly spaced, as in global pooling
  int vector = 1;      ///< channels that a thread takes
  int run = 1;         ///< neighbouring cells that come in one access, where channels do not
  int sharers = 1;     ///< threads that split one window
  int window[3] = {};  ///< compiled in when small; else 0
  bool wide_accumulators = false;  ///< a window of integers could overflow s32
  bool is_last = true;             ///< a pass before the last stores its sums or maxima as they are
  Strip strip;
};

constexpr int kThreads = 256, kWarps = kThreads / 32;

/// Up to 32 sharers are lanes of one warp. More are some lanes of each of the block's warps.
WS_INLINE constexpr int sharing_warps(const Config& c) { return c.sharers > 32 ? kWarps : 1; }
WS_INLINE constexpr int owners_in_warp(const Config& c) { return 32 * sharing_warps(c) / c.sharers; }

/// Room for each sharing warp's accumulators, which have up to 8 bytes.
WS_INLINE constexpr int shared_bytes(const Config& c) {
  return c.sharers > 32 ? kWarps * owners_in_warp(c) * c.vector * 8 : 0;
}

struct PoolAxis {
  Divisor outputs, window, dilation;
  int stride = 1, origin = 0;
  int limit = 1;       ///< the end of the image
  int padded_end = 1;  ///< the end of its padding
};

template <class Real>
struct Arguments {
  Address x = 0, y = 0;
  i64 x_strides[5] = {}, y_strides[5] = {};  ///< bytes; n, d, h, w, c
  i64 tap_strides[3] = {};
  i64 count = 0;
  Divisor channels;  ///< in vectors
  Divisor strips;    ///< in a row of outputs
  PoolAxis axes[3];
  PoolAxis whole[3];  ///< of the problem, which this pass may be a part of
  int cells = 0;      ///< in a window, counted in runs
  i64 cell_stride = 0;
  Divisor blocks_per_slice;
  int cells_per_slice = 0;
  i64 slice_stride = 0;  ///< in y
  Real alpha = 1;
};

}  // namespace ws::pool
