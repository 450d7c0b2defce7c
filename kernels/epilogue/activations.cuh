// The steps that are functions of one value, which all pass NaN on, and their derivatives.
#pragma once
#include "abi/chain.hpp"
#include "abi/numbers.hpp"
#include "ptx/math.cuh"

namespace ws {

WS_DEVICE float max_nan(float a, float b) { return ptx::max_nan(a, b); }
WS_DEVICE float min_nan(float a, float b) { return ptx::min_nan(a, b); }
WS_DEVICE double max_nan(double a, double b) { return a > b || is_nan(a) ? a : b; }
WS_DEVICE double min_nan(double a, double b) { return -max_nan(-a, -b); }

WS_DEVICE float logistic(float v) { return ptx::reciprocal_fast(1 + ptx::exp2_fast(-1.44269504F * v)); }
WS_DEVICE double logistic(double v) { return 1 / (1 + exp(-v)); }

template <int N>
WS_DEVICE float polynomial(const float (&terms)[N], float t) {
  float sum = terms[0];
  WS_UNROLL
  for (int i = 1; i < N; ++i) sum = sum * t + terms[i];
  return sum;
}

/// The normal distribution function, within 2e-7, or 5e-7 for a result of 16 bits or fewer. The logarithm of its tail
/// is nearly a parabola, so a polynomial (a weighted minimax fit, falling for all t) and one exp2 cost half of erff.
template <Type Out>
WS_DEVICE float normal_cdf(float v) {
  constexpr float kLong[] = {-9.09458777e-7F, 1.51102777e-5F, -6.52062663e-5F,
                             -4.41513024e-4F, 7.47308694e-3F, -0.0527818166F,
                             -0.459116995F,   -1.1511147F,    -1};
  constexpr float kShort[] = {-5.20448551e-4F, 7.39746386e-3F, -0.0525611658F, -0.459254723F, -1.15109135F, -1};
  const float tail = ptx::exp2_fast(bytes_of(Out) > 2 ? polynomial(kLong, fabsf(v)) : polynomial(kShort, fabsf(v)));
  return v < 0 ? tail : 1 - tail;
}
template <Type Out>
WS_DEVICE double normal_cdf(double v) {
  return erfc(-0.7071067811865476 * v) / 2;
}

WS_DEVICE float normal_density(float v) { return 0.39894228F * ptx::exp2_fast(-0.72134752F * v * v); }
WS_DEVICE double normal_density(double v) { return 0.3989422804014327 * exp(-v * v / 2); }

template <OpCode S, Type Out, class Real>
WS_DEVICE Real activate(Real v, Real x, [[maybe_unused]] Real y) {
  constexpr Real kZero = 0, kSix = 6;
  if constexpr (S == OpCode::mul) return v * x;
  if constexpr (S == OpCode::relu) return max_nan(v, kZero);
  if constexpr (S == OpCode::relu6) return min_nan(max_nan(v, kZero), kSix);
  if constexpr (S == OpCode::clamp) return min_nan(max_nan(v, x), y);
  if constexpr (S == OpCode::leaky_relu) return v < 0 ? v * x : v;
  if constexpr (S == OpCode::elu) return v < 0 ? x * expm1(v) : v;
  if constexpr (S == OpCode::sigmoid) return logistic(v);
  if constexpr (S == OpCode::tanh) return tanh(v);
  if constexpr (S == OpCode::silu) return v * logistic(v);
  if constexpr (S == OpCode::hardsigmoid) return min_nan(max_nan(v + 3, kZero), kSix) * Real(1.0 / 6);
  if constexpr (S == OpCode::hardswish) return v * (min_nan(max_nan(v + 3, kZero), kSix) * Real(1.0 / 6));
  if constexpr (S == OpCode::gelu) return v * normal_cdf<Out>(v);
  // (1 + tanh(u)) / 2 is logistic(2u).
  if constexpr (S == OpCode::gelu_tanh)
    return v * logistic(v * (Real(1.5957691216057308) + Real(0.07135481627260025) * v * v));
}

/// v times the slope of S at u. Where that is flat, even a NaN in v gives 0, as in PyTorch.
template <OpCode S, Type Out, class Real>
WS_DEVICE Real times_slope(Real v, Real u, [[maybe_unused]] Real x, [[maybe_unused]] Real y) {
  if constexpr (S == OpCode::relu) return u <= 0 ? 0 : v;
  if constexpr (S == OpCode::clamp) return u <= x || u >= y ? 0 : v;
  if constexpr (S == OpCode::leaky_relu) return u > 0 ? v : v * x;
  if constexpr (S == OpCode::hardsigmoid) return u > -3 && u < 3 ? v * Real(1.0 / 6) : 0;
  if constexpr (S == OpCode::hardswish) return u <= -3 ? 0 : u < 3 ? v * (u * Real(1.0 / 3) + Real(0.5)) : v;
  if constexpr (S == OpCode::gelu) return v * (normal_cdf<Out>(u) + u * normal_density(u));
  if constexpr (S == OpCode::silu || S == OpCode::gelu_tanh) {
    // Both are u logistic(a u + b u^3).
    constexpr Real kA = S == OpCode::silu ? 1 : 1.5957691216057308, kB = 0.07135481627260025;
    const Real cubic = S == OpCode::silu ? 0 : kB * u * u, s = logistic(u * (kA + cubic));
    return v * (s + u * s * (1 - s) * (kA + 3 * cubic));
  }
}

}  // namespace ws
