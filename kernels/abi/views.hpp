// Tensors with any strides, seen as the matrices of an implicit GEMM. All strides here are in bytes.
#pragma once
#include "abi/chain.hpp"

namespace ws {

/// Splits an index of the GEMM into four coordinates, such as (image, d, h, w) or (t, r, s, channel).
struct IndexDecomposition {
  int size = 0;
  Divisor radix[3];  ///< the extents of coordinates 1 to 3

  template <bool Flat>
  WS_INLINE constexpr void decompose(int index, int (&coords)[4]) const {
    WS_UNROLL
    for (int i = 3; i > 0; --i) coords[i] = Flat ? 0 : radix[i - 1].pop(index);
    coords[0] = Flat ? 0 : index;
    if (Flat) coords[3] = index;
  }
};

WS_INLINE constexpr i64 dot(const int (&coords)[4], const i64 (&strides)[4]) {
  return coords[0] * strides[0] + coords[1] * strides[1] + coords[2] * strides[2] + coords[3] * strides[3];
}

/// What an index of an operand stands for.
enum class Index : u8 {
  flat,        ///< one stride: the last
  decomposed,  ///< four coordinates, a stride each
  pixels,      ///< (image, d, h, w): the last three also move the window
  taps,        ///< (t, r, s, channel): the first three also move within the window
};

/// How positions under a window map to the stored image.
enum class Resample : u8 {
  none,
  repeat,  ///< each stored pixel fills `factor` positions: upsampling
  spread,  ///< stored pixels lie `factor` apart, with zeros between: a strided convolution's gradient
};

/// The compiled-in part of an operand's description.
struct SourceForm {
  Index outer = Index::flat, k = Index::flat;  ///< m or n; k
  Resample resample = Resample::none;
  bool k_major = true;  ///< the direction in which neighbours are closest
  int vector = 1;       ///< neighbours that move in one access
  int axes = 0;         ///< the last axes, whose positions need a bounds check
};

struct Side {
  IndexDecomposition index;
  i64 strides[4] = {};
  int steps[3] = {};  ///< how far a coordinate moves the position on each axis
};

struct Source {
  Address address = 0;
  i64 offset = 0, batch_stride = 0;
  Side outer, k;
  int origin[3] = {}, limit[3] = {};  ///< positions outside [0, limit) read as zero
  Divisor factor[3];                  ///< with resampling, positions are divided and then take `axis_strides`
  i64 axis_strides[3] = {};
};

/// A tensor of the result's shape. A vector is one with zero strides.
struct View {
  Address address = 0;
  i64 rows[4] = {}, column = 0, batch = 0;
};

struct ResultForm {
  Chain chain;
  bool flat = true;         ///< in every view, rows have one stride
  bool along_rows = false;  ///< the result's neighbours in memory are rows
  int vector = 1;           ///< columns that move in one access
  bool wide = false;        ///< sums of integers could overflow s32, so they are added up in 64 bits
  bool runs_down = false;   ///< `vector` counts rows instead. No step then has a vector over them.
};

WS_INLINE constexpr int accumulator_bytes(Type input, const ResultForm& form) {
  return form.wide ? 8 : bytes_of(accumulator_type(input));
}

template <class Real>
struct Result {
  IndexDecomposition rows;
  int columns = 0;
  bool streams = false;  ///< L2 should not try to keep it
  View out, c, tensors[kMaxSteps];
  Scalars<Real> scalars;
};

}  // namespace ws
