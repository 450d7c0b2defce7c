// What a right result is, given an exact sum: the epilogue in f64, with a bound on how far a kernel's f32 may stray.
// Both references use this. It shares no arithmetic with the kernels.
#pragma once
#include "abi/chain.hpp"
#include "abi/numbers.hpp"

#ifndef __CUDACC__
// NOLINTBEGIN(readability-redundant-declaration): NVRTC declares these by itself, and has no header for them
extern "C" double exp(double) noexcept;
extern "C" double expm1(double) noexcept;
extern "C" double tanh(double) noexcept;
extern "C" double erfc(double) noexcept;
// NOLINTEND(readability-redundant-declaration)
#endif

namespace ws::expected {

/// A true value, and how far from it a kernel may be. An error of 0 stays 0 for as long as every step is exact.
struct Bounded {
  double value = 0, error = 0;
};

struct Rules {
  Type input = Type::f16;
  Chain chain;
  Scalars<double> scalars;
  double sum_error = 0;    ///< of a sum, relative to the sum of its terms' magnitudes
  double exact_below = 0;  ///< sums whose terms' magnitudes total less than this have no error at all
  double sum_noise = 0;    ///< more error, the same for every sum
  bool has_width = true;   ///< if not, both edges are the true value, rounded

  /// Twice the relative error of one rounding.
  WS_INLINE double epsilon() const { return input == Type::f64 ? 0x1p-52 : 0x1p-23; }

  /// Adds the cost of rounding `value`, unless it is exact and f32 holds it.
  WS_INLINE Bounded rounded(double value, double error) const {
    if (error == 0 && double(float(value)) == value) return {value, 0};
    return {value, error + epsilon() * (magnitude(value) + error)};
  }
  WS_INLINE Bounded sum(double value, double magnitudes) const {
    return {value, sum_noise + (magnitudes < exact_below ? 0 : sum_error * magnitudes)};
  }
  WS_INLINE Bounded mean(double total, double magnitudes, double cells) const {
    const Bounded v = times(sum(total, magnitudes), 1);
    return cells == 0 ? Bounded{} : rounded(v.value / cells, v.error / cells);
  }
  /// A sum of quotients, which is inexact even for whole numbers.
  WS_INLINE Bounded shares(double value, double magnitudes) const { return {value, sum_error * magnitudes}; }
  WS_INLINE Bounded times(Bounded v, double factor) const {
    return rounded(v.value * factor, v.error * magnitude(factor));
  }
  WS_INLINE Bounded plus(Bounded a, Bounded b) const { return rounded(a.value + b.value, a.error + b.error); }

  /// A special function whose slope is at most `slope`: within 8 epsilon of `scale`.
  WS_INLINE Bounded special(Bounded v, double value, double slope, double scale) const {
    return {value, slope * v.error + 8 * epsilon() * magnitude(scale)};
  }

  WS_INLINE Bounded activate(OpCode code, Bounded v, const double* numbers) const {
    const double u = v.value, x = numbers[0];
    switch (code) {
      case OpCode::relu: return {u < 0 ? 0 : u, v.error};
      case OpCode::relu6: return {u < 0 ? 0 : u > 6 ? 6 : u, v.error};
      case OpCode::clamp: return {is_nan(u) ? u : smaller(larger(u, x), numbers[1]), v.error};
      case OpCode::leaky_relu: return rounded(u < 0 ? u * x : u, v.error * larger(magnitude(x), 1.0));
      case OpCode::elu: return special(v, u < 0 ? x * expm1(u) : u, larger(magnitude(x), 1.0), x * smaller(u, 0.0));
      case OpCode::sigmoid: return special(v, 1 / (1 + exp(-u)), 0.25, 1);
      case OpCode::tanh: return special(v, tanh(u), 1, tanh(u));
      case OpCode::silu: return special(v, u / (1 + exp(-u)), 1.1, u);
      case OpCode::hardsigmoid: return special(v, (u < -3 ? 0 : u > 3 ? 6 : u + 3) / 6, 0.17, 1);
      case OpCode::hardswish: return special(v, u * (u < -3 ? 0 : u > 3 ? 6 : u + 3) / 6, 1.5, u);
      case OpCode::gelu: return special(v, u * erfc(-u / 1.4142135623730951) / 2, 1.13, u);
      case OpCode::gelu_tanh:
        return special(v, u * (1 + tanh(0.7978845608028654 * (u + 0.044715 * u * u * u))) / 2, 1.13, u);
      default: return times(v, x);
    }
  }

  /// v times the slope of a function at u.
  WS_INLINE Bounded derivative(OpCode of, Bounded v, double u, const double* numbers) const {
    const auto smooth = [&](double slope) {
      return special(v, v.value * slope, 1.6, (magnitude(v.value) + v.error) * (2 + magnitude(u) * (1 + u * u / 4)));
    };
    const double sigmoid = 1 / (1 + exp(-u)), t = tanh(0.7978845608028654 * (u + 0.044715 * u * u * u));
    switch (of) {
      case OpCode::relu: return u <= 0 ? Bounded{} : v;
      case OpCode::clamp: return u <= numbers[0] || u >= numbers[1] ? Bounded{} : v;
      case OpCode::leaky_relu: return u > 0 ? v : times(v, numbers[0]);
      case OpCode::hardsigmoid: return u > -3 && u < 3 ? smooth(1.0 / 6) : Bounded{};
      case OpCode::hardswish: return u <= -3 ? Bounded{} : u < 3 ? smooth(u / 3 + 0.5) : v;
      case OpCode::silu: return smooth(sigmoid * (1 + u * (1 - sigmoid)));
      case OpCode::gelu: return smooth(erfc(-u / 1.4142135623730951) / 2 + u * exp(-u * u / 2) / 2.5066282746310002);
      default: return smooth((1 + t) / 2 + u * (1 - t * t) * 0.7978845608028654 * (1 + 0.134145 * u * u) / 2);
    }
  }

  /// `read(tensor)` and `read_c()` give this element's operands. `write(i, v)` takes the result (0) and each copy.
  template <class Read, class ReadC, class Write>
  WS_INLINE void finish(Bounded sum, const Read& read, const ReadC& read_c, const Write& write) const {
    const bool untouched = chain.size == 0 && scalars.alpha == 1 && scalars.beta == 0;
    if (untouched && chain.out == accumulator_type(input)) return write(0, sum);
    Bounded v = times(times(sum, 1), scalars.alpha);
    if (scalars.beta != 0) v = plus(v, times({read_c()}, scalars.beta));
    for (int i = 0, copies = 0; i < chain.size; ++i) {
      const FusedOp op = chain.ops[i];
      const double x = scalars.x[op.number];
      if (op.code == OpCode::add) v = plus(v, times({read(op.tensor)}, 1));
      else if (op.code == OpCode::add_scaled) v = plus(v, times(times({read(op.tensor)}, 1), x));
      else if (op.code == OpCode::multiply) v = times(v, read(op.tensor));
      else if (op.code == OpCode::derivative) v = derivative(op.of, v, read(op.tensor), &scalars.x[op.number]);
      else if (op.code == OpCode::store) write(++copies, times(v, x));
      else v = activate(op.code, v, &scalars.x[op.number]);
    }
    write(0, v);
  }

  /// The bits of the lowest (side = -1) or highest (+1) stored value that is right.
  WS_INLINE u64 edge(Bounded v, int side) const {
    return to_bits(chain.out, has_width && magnitude(v.value) < infinity() ? v.value + side * v.error : v.value);
  }
};

/// Every byte of an output, its gaps and its guard bands starts as this. It makes a NaN that no kernel produces.
constexpr u8 kPoison = 0xff;

/// Whether an element lies between its edges. Poisoned edges mark one that must stay as it was.
WS_INLINE bool acceptable(Type type, u64 got, u64 low, u64 high) {
  if (got == low) return true;
  const u64 poison = ~0UL >> (64 - 8 * bytes_of(type));
  if (!is_integer(type) && (low == poison || got == poison)) return false;
  const double v = from_bits(type, got), lowest = from_bits(type, low), highest = from_bits(type, high);
  if (is_nan(v)) return is_nan(lowest) && is_nan(highest);
  return !(v < lowest) && !(v > highest) && !(is_nan(lowest) && is_nan(highest));
}

}  // namespace ws::expected
