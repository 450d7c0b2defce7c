// The configuration, shared-memory layout and arguments of the kernels for depthwise convolution and narrow groups.
#pragma once
#include "abi/moments.hpp"
#include "abi/views.hpp"
#include "abi/windows.hpp"

namespace ws::groups {

struct Config {
  Type input = Type::f16;
  bool tma = false;                          ///< TMA moves patches in and out
  int group = 1;                             ///< its channels, and its filters
  int patch_h = 0, patch_w = 0, tile_n = 0;  ///< a block's output pixels, and its channels
  int warps_m = 1;                           ///< that share the pixels; a warp takes 8 channels
  int window[3] = {}, stride[3] = {}, dilation[3] = {};
  int filter_vector = 1;        ///< a filter's channels that move in one access
  bool packed_filters = false;  ///< they are [k, t, r, s, c], with no gaps, aligned to 16 bytes
  ResultForm result;
  bool images_as_rows = false;  ///< a batch of sequences is taken as one image; set only where the chain must know
  bool moments = false;         ///< with TMA, the epilogue also measures the result
  Measure measure = Measure::moments;
};

constexpr int kMostStages = 8;

/// The arguments' tensor maps. After these come the chain's inputs, and then its outputs.
enum Map : int { kMapImage, kMapOut, kMapC, kMapInputs };

WS_INLINE constexpr int maps_for(const Chain& chain) { return kMapInputs + chain.inputs() + chain.outputs(); }

/// Offsets and pitches are in bytes. Pitches are odd multiples of one access, which spreads 8 rows over the banks.
/// TMA cannot pad, and swizzles instead.
struct Layout {
  int chunks;  ///< of 8 channels
  int threads;
  int rows;      ///< of 16 pixels, that a warp takes. In a patch 8 wide, each is two half rows, this far apart.
  int k_chunks;  ///< each is 8 channels under one column of the window
  int span_h, span_w;
  int phases, phase_w;  ///< threads sort a row's pixels by their remainder from the stride, with this many of each
  int pixel_pitch, row_pitch, plane_pitch, patch_bytes;
  int swizzle;  ///< 16 for none
  int taps, filter_pitch, filter_bytes;
  int acc_pitch, result_bytes;
  int stage_bytes;  ///< with TMA: a patch, and a box for each of the chain's inputs
  int turn_bytes;   ///< with TMA: a box for the result, and one for each of the chain's outputs

  WS_INLINE constexpr explicit Layout(const Config& c)
      : chunks(c.tile_n / 8),
        threads(32 * c.warps_m * chunks),
        rows(c.patch_h * c.patch_w / (16 * c.warps_m)),
        k_chunks(c.window[0] * c.window[2] * ceil_div(c.group, 8)),
        span_h(span_of(c.patch_h, c.window[1], c.stride[1], c.dilation[1])),
        span_w(span_of(c.patch_w, c.window[2], c.stride[2], c.dilation[2])),
        phases(c.tma ? 1 : c.stride[2]),
        phase_w(ceil_div(span_w, phases)),
        pixel_pitch(16 * (c.tma ? chunks : chunks | 1)),
        row_pitch(phase_w * phases * pixel_pitch),
        plane_pitch(round_up(span_h * row_pitch, c.tma ? 1024 : 1)),
        patch_bytes(c.window[0] * plane_pitch),
        swizzle(c.tma && 128 % pixel_pitch == 0 ? pixel_pitch : 16),
        taps(c.window[0] * c.window[1] * c.window[2]),
        filter_pitch(c.group == 1 ? 2 * taps
                                  : (2 * taps * c.group / smaller(2 * c.group, 16) | 1) * smaller(2 * c.group, 16)),
        filter_bytes(c.tile_n * filter_pitch),
        acc_pitch(c.tma ? pixel_pitch : 32 * (chunks | 1)),
        result_bytes(round_up(c.patch_h * c.patch_w * acc_pitch, c.tma ? 1024 : 1)),
        stage_bytes(patch_bytes + c.result.chain.inputs() * result_bytes),
        turn_bytes((1 + c.result.chain.outputs()) * result_bytes) {}
};

/// Shared memory holds the patch and then the filters. The accumulators take their place.
struct Arguments {
  Windows windows;
  Divisor tiles_n;
  Result<float> result;
};

/// With TMA, shared memory holds the results on their way out, the stages, the filters and the barriers.
template <int Maps>
struct TmaArguments : Arguments {
  int patches = 0, patches_at_once = 0, stages = 0;
  int stages_at = 0, filters_at = 0, barriers_at = 0;
  norm::Carrying carrying;
  TensorMap maps[Maps];
};

/// In a filter's gradient, y's patch is loaded as that of a window of one pixel.
WS_INLINE constexpr Config for_gradient(Config c) {
  for (int axis = 0; axis < 3; ++axis) {
    c.window[axis] = 1;
    c.stride[axis] = 1;
  }
  return c;
}

/// Its shared memory holds 16 bytes of zeros, and then stages that each have a plane of x's patch, and y's patch.
constexpr int kWgradStages = 2, kWgradZeros = 16;
WS_INLINE constexpr int wgrad_stage_bytes(const Config& c) {
  return Layout(c).plane_pitch + Layout(for_gradient(c)).plane_pitch;
}

/// A block sums one slice of the patches, for a tile of channels, one plane of the window and some of its columns.
struct WgradArguments {
  Windows x, y;
  Divisor tiles_n, column_shares;
  int patches = 0, slices = 1;
  bool flipped = false;
  Result<float> result;
};

}  // namespace ws::groups
