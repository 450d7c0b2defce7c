// The configuration and arguments of the pass that writes a strided gradient's pixels phase by phase.
#pragma once
#include "abi/views.hpp"

namespace ws::interleave {

struct Config {
  Type input = Type::f16;
  bool blanks = false;       ///< it takes only the phases that no tap meets, whose sums are zero
  Type sums = Type::f32;     ///< as they are stored
  bool redoes_nans = false;  ///< the sums are from a filter that was padded with zeros
  ResultForm result;
};

/// A thread takes the same place in so many rows of one phase.
constexpr int kThreads = 256, kRows = 4;

/// Position p is in phase (p + shift) % stride, at place (p + shift) / stride. Steps are bytes among the sums; for
/// blanks, they are bits of the mask.
struct PhaseAxis {
  Divisor size, stride;
  int shift = 0;
  i64 place_step = 0, phase_step = 0;
};

/// One axis of the gradient itself: position j of y, through tap r, lands on j * stride + r - before.
struct PlainAxis {
  int before = 0, window = 1, sources = 1;
  i64 y_stride = 0, w_stride = 0;
};

/// What it takes to do a sum again. Strides are in bytes.
struct Operands {
  Address y = 0, w = 0;
  i64 image_stride = 0, y_filter_stride = 0, w_filter_stride = 0, w_channel_stride = 0;
  int filters = 0;
  PlainAxis axes[3];
};

template <class Real>
struct Arguments {
  Address sums = 0;
  u64 blank_phases = 0;
  i64 image_step = 0, channel_step = 0;
  int count = 0;
  Divisor vectors, bands;  ///< of channels; of `kRows` places down an image
  PhaseAxis axes[3];       ///< d, h, w
  Operands operands;
  Result<Real> result;
};

}  // namespace ws::interleave
