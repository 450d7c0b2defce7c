// What the pooling kernels share: a window's sums or maxima, and the result that those give.
#pragma once
#include "abi/pool.hpp"
#include "element.cuh"
#include "epilogue/activations.cuh"

namespace ws::pool {

WS_DEVICE int corner(const PoolAxis& axis, int output) { return output * axis.stride + axis.origin; }

/// The sums or maxima of N values at a time. Pairs of 16-bit values are compared without being widened.
template <Config C, int N>
class Totals {
 public:
  using Acc = Either<C.maximum, RealOf<C.input>, AccumulatorOf<C.input, C.wide_accumulators>>;
  using Loaded = Stored<C.input, N>;

  WS_DEVICE static Acc empty() { return C.maximum ? Acc(-infinity()) : 0; }
  WS_DEVICE static Acc combine(Acc a, Acc b) {
    if constexpr (C.maximum) return max_nan(a, b);
    else return a + b;
  }

  WS_DEVICE Totals() {
    constexpr u32 kLowestPair = C.input == Type::f16 ? 0xfc00fc00 : 0xff80ff80;
    WS_UNROLL
    for (auto& total : totals_) {
      if constexpr (kInPairs) total = kLowestPair;
      else total = empty();
    }
  }

  /// What is not `inside` the image has been loaded as zeros.
  WS_DEVICE void add(const Loaded& values, bool inside) {
    WS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      auto total = totals_[i];
      if constexpr (kInPairs) total = ptx::max_nan_pairs<C.input>(total, values.v[i]);
      else total = combine(total, element_of<C.input, Acc, N>(values, i));
      totals_[i] = inside || !C.maximum ? total : totals_[i];
    }
  }

  WS_DEVICE Acc at(int i) const {
    if constexpr (kInPairs) return element_of<C.input, Acc, 2>({{totals_[i / 2]}}, i % 2);
    else return totals_[i];
  }

 private:
  static constexpr bool kInPairs = C.maximum && is_half(C.input) && N > 1;
  static constexpr int kCount = kInPairs ? N / 2 : N;

  Either<kInPairs, u32, Acc> totals_[kCount];
};

/// Makes one output's value from its window's total.
template <Config C>
class Finish {
 public:
  using Real = RealOf<C.input>;

  WS_DEVICE Finish(const Arguments<Real>& args, const int (&output)[3])
      : alpha_(args.alpha),
        cells_(count_cells(args, output, C.zero_border)),
        meets_zero_(C.zero_border && cells_ > count_cells(args, output, false)) {}

  WS_DEVICE Real operator()(typename Totals<C, 1>::Acc total) const {
    if constexpr (C.maximum) return alpha_ * (meets_zero_ ? max_nan(total, Real(0)) : total);
    else return alpha_ * (Real(total) / Real(larger(cells_, 1)));
  }

 private:
  /// The cells of the problem's window that lie in the image, or with `padded` in it or its padding.
  WS_DEVICE static int count_cells(const Arguments<Real>& args, const int (&output)[3], bool padded) {
    int count = 1;
    WS_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const PoolAxis& a = args.whole[axis];
      const auto taps_before = [&](int end) {
        const int distance = end - corner(a, output[axis]);
        return distance > 0 ? smaller(a.dilation.quotient(distance - 1) + 1, a.window.value) : 0;
      };
      count *= padded ? taps_before(a.padded_end) : taps_before(a.limit) - taps_before(0);
    }
    return count;
  }

  Real alpha_;
  int cells_;
  bool meets_zero_;
};

}  // namespace ws::pool
