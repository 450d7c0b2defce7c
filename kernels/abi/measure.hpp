// The arguments of the kernels that make test data, compute the reference and compare with it.
#pragma once
#include "abi/statistics.hpp"

namespace ws::measure {

constexpr int kThreads = 128;

enum class Values : u8 {
  integers,    ///< uniform over the integers from `first` to `second`
  uniform,     ///< from `first` to `second`
  normal,      ///< with mean `first` and deviation `second`
  sequential,  ///< from `first`, in steps of `second`
  identity,    ///< 1 on the diagonal of rows that are `pitch` long, and 0 elsewhere
};

struct Distribution {
  Values values = Values::normal;
  float first = 0, second = 1;
  float grain = 0;  ///< unless it is 0, values are rounded to multiples of it
};

struct FillArguments {
  Address to = 0;
  i64 count = 0;
  u64 seed = 0;
  Type type = Type::f16;
  Distribution distribution;
  i64 pitch = 1;
  i64 stride = 1;  ///< elements from one that it fills to the next
};

struct Mismatches {
  i64 count = 0, first = 0;
};

struct CompareArguments {
  Address got = 0, low = 0, high = 0;
  Address tallies = 0;  ///< a word that any mismatch sets, in the room of a Mismatches; then one for each thread
  i64 count = 0;
  Type type = Type::f16;
};

/// Element strides over five coordinates. The last is the channel, or a GEMM's column; a GEMM uses 0, 3 and 4.
struct Tensor {
  Address address = 0;
  i64 strides[5] = {};
};

/// Writes out a quantised operand's true values, as packed f32 [batch, outer, k]. The sources' strides are over
/// (batch, outer, k), or for the scales their blocks.
struct ExpandArguments {
  Address to = 0;
  Tensor from, scales;
  Type type = Type::f16, scale_type = Type::f32;
  i64 batch = 0, outer = 0, k = 0;
  i64 outer_block = 0, k_block = 0;  ///< 0 without scales
};

enum class Task : u8 { gemm, fprop, dgrad, wgrad, maxpool, avgpool, norm };

struct Window {
  int size = 1, outputs = 1, taps = 1, stride = 1, dilation = 1, upsample = 1, before = 0, after = 0;
};

/// A thread computes a square of this many rows and columns, which only saves loads.
constexpr int kSquare = 4;

struct ReferenceArguments {
  Task task = Task::gemm;
  bool flip = false, zero_border = false;
  bool pools_back = false;  ///< it is the gradient of the pooling that `task` names
  /// For that, a first launch notes an i64 for each element of dy: its window's argmax, or for a mean its cells.
  bool notes_windows = false;
  Tensor windows;
  i64 shape[5] = {};  ///< of the result
  i64 images = 0, groups = 1;
  i64 depth = 0;  ///< a GEMM's k; the channels of a group that a convolution sums over
  Window axes[3];
  Tensor first, second;  ///< a, b; x, w; y, w; x, y
  Tensor c, fused[kMaxSteps];
  Tensor low[1 + kMaxCopies], high[1 + kMaxCopies];
  expected::Rules rules;
  expected::NormRules norm;
  i64 box[5] = {};         ///< the extents of the elements that share their statistics
  Address statistics = 0;  ///< SetStatistics, of each box in order
  bool is_gradient = false;
  Tensor weight;  ///< of a norm's gradient, if it has one
  Type weight_type = Type::f32;
};

constexpr i64 kSliceTerms = 512;

enum class Quantity : u8 {
  x,
  dy,
  covariance,     ///< dy, times x less its mean
  product,        ///< dy, times the normalised x
  product_error,  ///< what the error of the normalised x makes of that
};

/// A quantity at each element of a tensor, which boxes of one size cut into sets.
struct Terms {
  Quantity quantity = Quantity::x;
  Tensor x, dy;
  Type type = Type::f16;
  bool are_moments = false;  ///< x's elements are the first numbers of moments, which stand for dy too
  i64 number_stride = 0;
  Tensor weight;  ///< which multiplies dy, if it is given
  Type weight_type = Type::f32;
  i64 shape[5] = {}, box[5] = {};
  Address x_statistics = 0;  ///< for each `x_box`
  i64 x_box[5] = {};
  expected::NormRules rules;

  WS_INLINE i64 in_set() const { return box[0] * box[1] * box[2] * box[3] * box[4]; }
  WS_INLINE i64 sets() const { return shape[0] * shape[1] * shape[2] * shape[3] * shape[4] / in_set(); }

  /// `read(type, address, index)` gives a stored value. Only the moments of x have a variance of their own.
  template <class Read>
  WS_INLINE expected::Statistics at(i64 set, i64 index, const Read& read) const {
    i64 x_at = 0, dy_at = 0, weight_at = 0, x_set = 0, x_sets = 1;
    for (int axis = 4; axis >= 0; --axis) {
      const i64 boxes = shape[axis] / box[axis], place = set % boxes * box[axis] + index % box[axis];
      x_at += place * x.strides[axis];
      dy_at += place * dy.strides[axis];
      weight_at += place * weight.strides[axis];
      x_set += place / x_box[axis] * x_sets;
      x_sets *= shape[axis] / x_box[axis];
      set /= boxes;
      index /= box[axis];
    }
    const auto number = [&](int i) {
      return i == 0 || are_moments ? read(type, x.address, x_at + i * number_stride) : 0;
    };
    if (quantity == Quantity::x) return {number(0), number(1)};
    const double scale = weight.address == 0 ? 1 : read(weight_type, weight.address, weight_at);
    const double gradient = are_moments ? number(2) : read(type, dy.address, dy_at);
    if (quantity == Quantity::dy) return {scale * gradient};
    const expected::Statistics s{read(Type::f64, x_statistics, 2 * x_set),
                                 read(Type::f64, x_statistics, 2 * x_set + 1)};
    const double covariance = scale * (number(3) + gradient * (number(0) - s.mean));
    if (quantity == Quantity::covariance) return {covariance};
    if (quantity == Quantity::product) return {covariance * rules.factor(s.variance)};
    return {magnitude(gradient) * rules.normalised(number(0), s).error +
            magnitude(number(3)) * (rules.largest_factor(s) - rules.factor(s.variance))};
  }
};

/// One launch finds the statistics of slices of each set, and a second joins them.
struct StatisticsArguments {
  bool joins = false;
  Terms terms;
  Address slices = 0;
};

}  // namespace ws::measure
