// Any GEMM or convolution as a batch of matrix products, whose rows and terms each run over four coordinates.
//
//            rows            columns   terms             batch
//   fprop    (n, d, h, w)    k         (t, r, s, c)      groups
//   dgrad    (n, d, h, w)    c         (t, r, s, k)      groups
//   wgrad    (t, r, s, c)    k         (n, d, h, w)      groups
//
// A is always the operand that the window slides over. All strides here are in bytes.
#pragma once
#include <optional>
#include <vector>

#include "abi/views.hpp"
#include "plan/candidate.hpp"

namespace ws {

struct Coordinates {
  std::array<i64, 4> extents{1, 1, 1, 1}, strides{};

  i64 size() const { return extents[0] * extents[1] * extents[2] * extents[3]; }
  /// The one stride that walks the first `count` coordinates in order, if there is one. 0 if they never move.
  std::optional<i64> single_stride(int count = 4) const;
  /// The stride of the innermost coordinate that moves.
  i64 nearest_stride() const;
};

/// An operand's scales, each of which takes 4 bytes: an f32, or a 16-bit scale and zero point.
struct GemmScales {
  ScaleBlock block;
  Ref ref;
  i64 outer_stride = 0, k_stride = 0, batch_stride = 0;
};

struct GemmOperand {
  Ref ref;
  i64 offset = 0, batch_stride = 0;
  Coordinates outer, depth;  ///< for u4, `depth` counts values and has the stride of their bytes
  Type type = Type::f16;     ///< as stored, in a quantised product
  GemmScales scales;
  int gathered_bytes = 0;  ///< in each copy, if the Hopper kernel's warps bring it in and not TMA
};

/// One axis of A: output p and tap r read position p * stride + r * dilation + origin, which is stored at
/// position / factor.
struct ConvAxis {
  i64 size = 1, outputs = 1, taps = 1, stride = 1, dilation = 1, origin = 0, factor = 1;
  i64 pixel_stride = 0;
};

/// The result, or another tensor of the epilogue.
struct EpilogueTensor {
  Slot role = kOut;
  Ref ref = kOut;  ///< for partial sums, a buffer
  Type type = Type::f16;
  Coordinates rows;
  i64 column_stride = 0, batch_stride = 0;
  Per per = Per::element;

  bool is_vector() const { return per != Per::element; }
};

struct ImplicitGemm {
  Type input = Type::f16;
  int align = 16;
  i64 m = 0, n = 0, k = 0, batch = 1;
  GemmOperand a, b;

  bool is_conv = false;
  std::array<ConvAxis, 3> axes;
  i64 image_stride = 0;
  bool pixels_are_rows = true, flipped = false;
  Resample resample = Resample::none;
  int checked_axes = 0;  ///< the last axes, on which a window may leave the image; A's strides leave out any resampled

  std::vector<EpilogueTensor> tensors;  ///< the result first
  Chain chain;
  Scalars<double> scalars;
  int epilogue_cost = 0;  ///< instructions per element, roughly
  double bytes = 0;       ///< the least that it must move
  bool streams = false;   ///< L2 should not try to keep the result
  bool wide = false;      ///< its sums of integers could overflow s32

  i64 groups = 1;        ///< that have been laid side by side along n, each with channels of its own
  i64 k_planes = 1;      ///< images that a sum runs through, each a matrix of its own
  i64 packed_bytes = 0;  ///< of workspace, for copies of the factors

  bool quantised = false;                  ///< `input` then says only how the operands are multiplied and summed
  bool swapped = false;                    ///< it is the transposed product, so A is the problem's B
  GroupAxis group_axis = GroupAxis::none;  ///< with groups, they are the batches

  Type type_of(const GemmOperand& operand) const { return quantised ? operand.type : input; }
  /// Whether narrow weights become 16-bit values before they are multiplied.
  bool has_narrow_weights() const { return quantised && (is_half(a.type) || is_half(b.type)); }

  /// A's coordinates: (n, d, h, w) and (t, r, s, channel).
  const Coordinates& pixels() const { return pixels_are_rows ? a.outer : a.depth; }
  const Coordinates& taps() const { return pixels_are_rows ? a.depth : a.outer; }

  /// The same product, writing raw sums to a buffer, one slice after another.
  ImplicitGemm partial(Ref buffer = {}) const;
  i64 partial_pitch() const { return round_up(n, 8L) * bytes_of(accumulator_type(input)); }
  size_t partial_bytes(i64 slices) const;
};

/// `tiles` of this size, each of `steps` steps that are dealt out to `slices`.
Pass::Work work_of(const ImplicitGemm& gemm, i64 tiles, std::array<int, 3> tile, i64 steps, i64 slices);

Extents extents_of(const ImplicitGemm& gemm);

/// For a product of matrices: the same sums, with its columns as rows.
ImplicitGemm with_operands_swapped(ImplicitGemm gemm);

ImplicitGemm lower_to_gemm(const Problem& problem);
/// The same, and decides whether it streams.
ImplicitGemm lower_to_gemm(const Problem& problem, const Target& target);

template <class Real>
Scalars<Real> narrowed(const Scalars<double>& scalars) {
  Scalars<Real> result{.alpha = Real(scalars.alpha), .beta = Real(scalars.beta)};
  for (int i = 0; i < kMaxNumbers; ++i) result.x[i] = Real(scalars.x[i]);
  return result;
}

}  // namespace ws
