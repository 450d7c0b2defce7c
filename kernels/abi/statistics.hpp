// What a right norm is, and its gradient, given exact statistics.
#pragma once
#include "abi/expected.hpp"

#ifndef __CUDACC__
extern "C" double sqrt(double) noexcept;  // NOLINT(readability-redundant-declaration): as in expected.hpp
#endif

namespace ws::expected {

/// Of a set of elements. For a norm that takes no mean off, the mean is 0 and the variance is the mean square.
struct alignas(16) Statistics {
  double mean = 0, variance = 0;

  WS_INLINE double root_mean_square() const { return sqrt(variance + mean * mean); }
};

/// Of a set that shares its norm. `dy` is of the gradient times the weight, and `product` of that times the normalised
/// x.
struct SetStatistics {
  Statistics x, dy, product;
};

struct NormRules {
  double epsilon = 0;  ///< as in Rules
  double terms = 1;    ///< in a set
  bool is_centred = true, is_l2 = false;
  double eps = 0;

  WS_INLINE double sum_error() const { return (4 + sqrt(terms)) * epsilon; }

  /// The mean itself is rounded a few times. Only the distances from it may suffer the error of a long sum.
  WS_INLINE Bounded mean(const Statistics& s) const {
    if (is_nan(s.variance)) return {s.variance};
    return {s.mean, is_centred ? 2 * epsilon * magnitude(s.mean) + sum_error() * sqrt(s.variance) : 0};
  }
  /// Parts are joined by their rounded means, and the smallest squares underflow.
  WS_INLINE Bounded variance(const Statistics& s) const {
    const double shift = is_centred ? 2 * epsilon * magnitude(s.mean) : 0;
    const double underflow = epsilon < 0x1p-30 ? 0x1p-1022 : 0x1p-126;
    return {s.variance, 2 * sum_error() * s.variance + shift * (2 * sqrt(s.variance) + shift) + underflow};
  }

  WS_INLINE double factor(double variance) const {
    return 1 / (is_l2 ? larger(sqrt(variance * terms), eps) : sqrt(variance + eps));
  }
  WS_INLINE double largest_factor(const Statistics& s) const {
    return factor(larger(s.variance - variance(s).error, 0.0)) * (1 + 4 * epsilon);
  }
  WS_INLINE Bounded normalised(double x, const Statistics& s) const {
    const double distance = x - s.mean, exact = factor(s.variance), most = largest_factor(s);
    return {distance * exact, mean(s).error * most + magnitude(distance) * (most - exact)};
  }

  /// Of a tensor that is summed with no pivot.
  WS_INLINE Bounded plain_mean(const Statistics& s) const { return {s.mean, sum_error() * s.root_mean_square()}; }
  WS_INLINE Bounded covariance(double value, const Statistics& x, const Statistics& dy) const {
    if (is_nan(x.variance + dy.variance)) return {x.variance + dy.variance};
    return {value, 2 * (sum_error() * sqrt(x.variance) + mean(x).error) * dy.root_mean_square()};
  }

  /// `dy` is times the weight.
  WS_INLINE Bounded gradient(double x, double dy, const SetStatistics& s) const {
    const double exact = factor(s.x.variance), most = largest_factor(s.x), excess = most / exact - 1 + 4 * epsilon;
    const Bounded unit = normalised(x, s.x), constant = is_centred ? plain_mean(s.dy) : Bounded{};
    Bounded slope{s.product.mean, covariance(0, s.x, s.dy).error * most +
                                      (2 * sum_error() + 2 * excess) * s.product.root_mean_square()};
    if (is_l2) {
      // Below eps the factor is constant. Right at eps, rounding decides.
      const double length = sqrt(s.x.variance * terms), whole = slope.value * terms;
      const bool is_close = magnitude(length - eps) <= 2 * sum_error() * eps;
      slope = {length < eps ? 0 : whole, slope.error * terms + (is_close ? magnitude(whole) : 0)};
    }
    const double along = unit.value * slope.value, value = exact * (dy - constant.value - along);
    const double error = constant.error + magnitude(unit.value) * slope.error +
                         unit.error * (magnitude(slope.value) + slope.error) +
                         excess * (magnitude(dy) + magnitude(constant.value) + magnitude(along));
    return {value, most * error};
  }
};

/// The bits of the lowest (side = -1) or highest (+1) moment, or sum, that is right.
WS_INLINE u64 moment_edge(Type type, Bounded v, int side) {
  return to_bits(type, magnitude(v.value) < infinity() ? v.value + side * v.error : v.value);
}

}  // namespace ws::expected
