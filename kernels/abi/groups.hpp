// The configuration, shared-memory layout and arguments of the kernel for depthwise convolution and narrow groups.
#pragma once
#include "abi/views.hpp"
#include "abi/windows.hpp"

namespace ws::groups {

struct Config {
  Type input = Type::f16;
  int group = 1;                             ///< its channels, and its filters
  int patch_h = 0, patch_w = 0, tile_n = 0;  ///< a block's output pixels, and its channels
  int warps_m = 1;                           ///< that share the pixels; a warp takes 8 channels
  int window[3] = {}, stride[3] = {}, dilation[3] = {};
  int filter_vector = 1;        ///< a filter's channels that move in one access
  bool packed_filters = false;  ///< they are [k, t, r, s, c], with no gaps, aligned to 16 bytes
  ResultForm result;
};

/// Offsets and pitches are in bytes. Pitches are odd multiples of one access, which spreads 8 rows over the banks.
struct Layout {
  int chunks;  ///< of 8 channels
  int threads;
  int rows;  ///< of 16 pixels, that a warp takes. In a patch 8 wide, each is two half rows, this far apart.
  int span_h, span_w;
  int phase_w;  ///< a row's pixels are sorted by their remainder from the stride, with this many of each
  int pixel_pitch, row_pitch, plane_pitch;
  int taps, filter_pitch, filters;
  int sum_pitch, total;

  WS_INLINE constexpr explicit Layout(const Config& c)
      : chunks(c.tile_n / 8),
        threads(32 * c.warps_m * chunks),
        rows(c.patch_h * c.patch_w / (16 * c.warps_m)),
        span_h(span_of(c.patch_h, c.window[1], c.stride[1], c.dilation[1])),
        span_w(span_of(c.patch_w, c.window[2], c.stride[2], c.dilation[2])),
        phase_w(ceil_div(span_w, c.stride[2])),
        pixel_pitch(16 * (chunks | 1)),
        row_pitch(phase_w * c.stride[2] * pixel_pitch),
        plane_pitch(span_h * row_pitch),
        taps(c.window[0] * c.window[1] * c.window[2]),
        filter_pitch(c.group == 1 ? 2 * taps
                                  : (2 * taps * c.group / smaller(2 * c.group, 16) | 1) * smaller(2 * c.group, 16)),
        filters(c.window[0] * plane_pitch),
        sum_pitch(32 * (chunks | 1)),
        total(larger(filters + c.tile_n * filter_pitch, c.patch_h * c.patch_w * sum_pitch)) {}
};

struct Arguments {
  Windows windows;
  Divisor tiles_n;
  Result<float> result;
};

}  // namespace ws::groups
