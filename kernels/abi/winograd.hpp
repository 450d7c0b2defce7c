// Winograd's F(m, 3) along one axis: its matrices, and the configurations and arguments of its kernels.
// A group of m + 2 slices of the input gives m slices of the output, through one product at each of m + 2 points.
#pragma once
#include "abi/hopper.hpp"

namespace ws::winograd {

using hopper::Load;

constexpr int kMostPoints = 6;

/// The first m points come in pairs of opposite sign, and reach every output. The last two are 0 and infinity, which
/// reach only the first output and the last. Of all points for F(4, 3), these amplify rounding the least.
WS_INLINE constexpr double point_of(int outputs, int index) {
  if (index >= outputs) return 0;
  const double size = outputs == 2 ? 1 : index < 2 ? 0.625 : 1.6;
  return index % 2 == 0 ? size : -size;
}

/// output[o] = the sum over p of output[o][p] (input[p] . slices) (filter[p] . taps).
struct Matrices {
  double input[kMostPoints][kMostPoints] = {}, filter[kMostPoints][kMostPoints] = {};
  double output[kMostPoints][kMostPoints] = {};

  WS_INLINE constexpr explicit Matrices(int outputs) {
    const int infinity = outputs + 1;
    for (int p = 0; p <= infinity; ++p) {
      // The coefficients of the polynomial that is zero at the other finite points, and its value at this one.
      const double x = point_of(outputs, p);
      double value = 1;
      input[p][0] = 1;
      for (int other = 0; other < infinity; ++other) {
        if (other == p) continue;
        const double root = point_of(outputs, other);
        for (int i = infinity; i >= 0; --i) input[p][i] = (i > 0 ? input[p][i - 1] : 0) - root * input[p][i];
        value *= x - root;
      }
      double power = 1;
      for (int i = 0; i < larger(outputs, 3); ++i) {
        if (i < 3) filter[p][i] = p < infinity ? power / value : double(i == 2);
        if (i < outputs) output[i][p] = p < infinity ? power : double(i == outputs - 1);
        power *= x;
      }
    }
  }
};

// The guard. A pass leaves kNotes bytes, of which some are nonzero if it met values that f16 would spoil.

constexpr int kNotes = 1024;
/// A run of 32 channels is judged by its largest transformed value, over all points. It must be zero or at least this,
/// so that f16's subnormal values cost the run no more than rounding that value does.
constexpr float kLeastPeak = 0x1p-12F;
constexpr int kRun = 32;

/// It comes before the Hopper kernel's arguments, in both the Winograd kernel's and its fallback's.
struct Preamble {
  TensorMap half_filter{};  ///< with boxes of half a k-block, since TMA is slow to fill in zeros
  Address notes[2] = {};    ///< of the filter's pass and the input's
  int slices = 0;           ///< of the result, for its moments
};

struct Config {
  hopper::Config gemm;  ///< at one point: a convolution of f16 values through the halo loader, with no staging
  int outputs = 4;
  bool along_time = false;
  bool half_block = false;  ///< the last block of channels is half empty
  int staging = 0;
  int narrow_n = 0;       ///< the width of the last column of tiles, if it is less than the others'
  bool measures = false;  ///< the epilogue takes the step `moments`
};

/// Registers hold this many columns of a tile, over all its slices. A tile with more keeps one slice in shared memory.
constexpr int kColumnsInRegisters = 384;
WS_INLINE constexpr bool has_stash(const Config& c) { return c.outputs * c.gemm.tile_n > kColumnsInRegisters; }

WS_INLINE constexpr hopper::Config half_of(hopper::Config gemm) {
  gemm.tile_k /= 2;
  return gemm;
}

/// The epilogue takes one slice of a tile at a time, in shared memory of its own.
WS_INLINE constexpr hopper::Config epilogue_of(const Config& c) {
  hopper::Config epilogue = c.gemm;
  epilogue.load = Load::matrix;
  epilogue.stages = 0;
  epilogue.staging = c.staging;
  epilogue.moments = c.measures;
  return epilogue;
}
WS_INLINE constexpr int stash_offset(const Config& c) { return round_up(hopper::Layout(c.gemm).total, 1024); }
WS_INLINE constexpr int epilogue_offset(const Config& c) {
  return stash_offset(c) + (has_stash(c) ? c.gemm.tile_m * c.gemm.tile_n * 4 : 0);
}
WS_INLINE constexpr int shared_bytes(const Config& c) {
  return epilogue_offset(c) + hopper::Layout(epilogue_of(c)).total;
}

constexpr int kTileM = 128, kConsumerWarps = 8, kThreads = 32 * (kConsumerWarps + 4);

/// A prologue's norm, scale and bias make (x - mean) * scale + bias of each of 8 channels.
struct Factors {
  float mean[8], scale[8], bias[8];
};

/// The pass that works those out, for each image.
namespace factors {

struct Config {
  Type vectors = Type::f32;
  bool scales = false, shifts = false;
};

constexpr int kThreads = 128;

/// Strides are in bytes.
struct Arguments {
  norm::MomentsView moments;
  Address scale = 0, bias = 0, to = 0;
  i64 scale_stride = 0, bias_stride = 0;
  int count = 0;  ///< of all images' channels
  Divisor channels, group;
  float eps = 0;
};

}  // namespace factors

/// The pass that transforms the filter and the input, or just one of them.
namespace transform {

struct Config {
  Type type = Type::f16;
  int outputs = 4;
  bool contiguous = true;  ///< the filter's channels that are summed over
  bool normalises = false, activates = false;
  OpCode activation = OpCode::relu;
  bool is_plain = false;  ///< it stores the input's slices themselves, for the fallback
};

constexpr int kThreads = 256;
constexpr int kCoordinates = 5, kGroup = 3;  ///< of a run, the fastest first; the one that counts walks over groups

/// The work on one tensor. Strides are in bytes.
struct Job {
  Address from = 0, to = 0, notes = 0, factors = 0;
  int count = 0;  ///< of vectors of 8 channels, times walks
  Divisor extents[kCoordinates - 1];
  int groups = 1, walk = 1;    ///< in all, and in a walk
  int origin = 0, slices = 0;  ///< group g starts at slice g * outputs + origin; those outside [0, slices) are zeros
  int highest_peak = 0;
  i64 from_strides[kCoordinates] = {}, to_strides[kCoordinates] = {};  ///< from one group to the next, for kGroup
  i64 channel_stride = 0, slice_stride = 0, point_stride = 0;
};

struct Arguments {
  Job filter, input;
};

constexpr int kSharedBytes = 2 * kThreads / 32 * sizeof(u32);  ///< a verdict on each job from each warp

}  // namespace transform
}  // namespace ws::winograd
