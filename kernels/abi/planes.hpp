// The configuration and arguments of the depthwise kernel whose threads each take a patch of one channel.
#pragma once
#include "abi/views.hpp"
#include "abi/windows.hpp"

namespace ws::planes {

struct Config {
  Type input = Type::f16;
  int patch_h = 1, patch_w = 1;  ///< a thread's outputs
  int window_h = 1, window_w = 1, stride_h = 1, stride_w = 1, dilation_h = 1, dilation_w = 1;
  int depth = 1;  ///< the channels of a group, that a sum runs over
  RowForm row;
  bool channels_last = false;  ///< neighbouring threads take neighbouring channels, rather than patches
  ResultForm result;
};

constexpr int kThreads = 128;

/// The result's rows are (image, channel, d, h), and its columns run along w.
template <class Real>
struct Arguments {
  Windows windows;
  int count = 0;
  Divisor channels;  ///< of the result
  Divisor filters;   ///< of a group
  Result<Real> result;
};

}  // namespace ws::planes
