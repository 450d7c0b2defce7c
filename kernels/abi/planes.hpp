// The configuration and arguments of the depthwise kernel whose threads each take a patch of one channel.
#pragma once
#include "abi/views.hpp"
#include "abi/windows.hpp"

namespace ws::planes {

struct Config {
  Type input = Type::f16;
  int patch_h = 1, patch_w = 1;  ///< a thread's outputs
  int window_h = 1, window_w = 1, stride_h = 1, stride_w = 1, dilation_h = 1, dilation_w = 1;
  int depth = 1;               ///< the channels of a group, that a sum runs over
  int vector = 1;              ///< neighbouring pixels in one load
  int lead = 0;                ///< pixels that a row of inputs has before its first aligned vector
  bool channels_last = false;  ///< neighbouring threads take neighbouring channels, rather than patches
  ResultForm result;
};

constexpr int kThreads = 128;

WS_INLINE constexpr int power_of_two_from(int least) {
  return least <= 2 ? least : 2 * power_of_two_from((least + 1) / 2);
}

/// A row of a patch's inputs, as aligned loads: whole vectors, between two that may be shorter.
struct RowLoads {
  int span, head, vectors, tail;

  WS_INLINE constexpr explicit RowLoads(const Config& c)
      : span(span_of(c.patch_w, c.window_w, c.stride_w, c.dilation_w)),
        head(power_of_two_from(c.lead)),
        vectors(larger(span - c.lead, 0) / c.vector),
        tail(power_of_two_from(larger(span - c.lead, 0) % c.vector)) {}
};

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
