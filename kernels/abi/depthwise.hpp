// The configuration and arguments of the depthwise convolution kernel.
#pragma once
#include "abi/views.hpp"

namespace ws::depthwise {

struct Config {
  Type input = Type::f16;
  int pixels = 1;                            ///< neighbouring outputs along w that a thread takes
  int window = 1, stride = 1, dilation = 1;  ///< along w
  int rows = 0;                              ///< of a small window, which is compiled in; else 0
  ResultForm result;                         ///< its vector is the channels that a thread takes
};

constexpr int kThreads = 128;

struct Axis {
  Divisor outputs;  ///< along w, runs of `pixels`
  Divisor window;
  int size = 1, stride = 1, dilation = 1, origin = 0;
  i64 x_stride = 0, w_stride = 0;  ///< bytes
};

/// A block keeps the filters of `lanes` vectors of channels, and takes as many runs of pixels at a time as its
/// threads allow.
template <class Real>
struct Arguments {
  Address x = 0, w = 0;
  i64 image_stride = 0, x_channel_stride = 0, w_channel_stride = 0;
  Divisor lanes, blocks_across;
  int runs_per_block = 0, runs = 0, runs_at_once = 0, width = 0;
  Axis axes[3];
  Result<Real> result;
};

}  // namespace ws::depthwise
