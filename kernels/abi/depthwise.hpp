// The configuration and arguments of the depthwise convolution kernel.
#pragma once
#include "abi/views.hpp"
#include "abi/windows.hpp"

namespace ws::depthwise {

struct Config {
  Type input = Type::f16;
  int pixels = 1;                            ///< neighbouring outputs along w that a thread takes
  int window = 1, stride = 1, dilation = 1;  ///< along w
  int rows = 0;                              ///< of a small window, which is compiled in; else 0
  ResultForm result;                         ///< its vector is the channels that a thread takes
};

constexpr int kThreads = 128;

/// A block keeps the filters of `lanes` vectors of channels, and takes as many runs of pixels at a time as its
/// threads allow.
template <class Real>
struct Arguments {
  Windows windows;  ///< a piece is a run of pixels
  Divisor lanes, blocks_across;
  int runs_per_block = 0, runs = 0, runs_at_once = 0;
  Result<Real> result;
};

}  // namespace ws::depthwise
