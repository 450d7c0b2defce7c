#pragma once
#include "abi/numbers.hpp"
#include "ptx/thread.cuh"

// The C library's functions that kernels use, without the header that would double a kernel's compile time.
namespace ws {

inline float fabsf(float x) { return __builtin_fabsf(x); }
inline float sqrtf(float x) { return __builtin_sqrtf(x); }
inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float logf(float x) { return __builtin_logf(x); }
inline float cosf(float x) { return __builtin_cosf(x); }
inline float expm1(float x) { return __builtin_expm1f(x); }
inline float tanh(float x) { return __builtin_tanhf(x); }
inline double sqrt(double x) { return __builtin_sqrt(x); }
inline double fabs(double x) { return __builtin_fabs(x); }
inline double exp(double x) { return __builtin_exp(x); }
inline double expm1(double x) { return __builtin_expm1(x); }
inline double tanh(double x) { return __builtin_tanh(x); }
inline double erfc(double x) { return __builtin_erfc(x); }

}  // namespace ws

namespace ws::ptx {

template <Type T, int Half = 0>
float unpack(u32 pair) {
  return float(from_bits(T, u16(pair >> 16 * Half)));
}
template <Type T>
u32 pack(float low, float high) {
  return u32(to_bits(T, low) | to_bits(T, high) << 16);
}
template <Type T>
u32 greater_or_nan_pairs(u32 a, u32 b) {
  const auto wins = [](float first, float second) { return first > second || is_nan(first) ? 0xffffU : 0; };
  return wins(unpack<T, 0>(a), unpack<T, 0>(b)) | wins(unpack<T, 1>(a), unpack<T, 1>(b)) << 16;
}
template <Type T>
int round_to(float x) {
  return int(from_bits(T, to_bits(T, x)));
}

// Of two zeros, the positive one is the larger.
inline float max_nan(float a, float b) {
  if (is_nan(a) || is_nan(b)) return float(not_a_number());
  return a == b ? bit_cast<float>(bit_cast<u32>(a) & bit_cast<u32>(b)) : larger(a, b);
}
inline float min_nan(float a, float b) { return is_nan(a) || is_nan(b) ? float(not_a_number()) : -max_nan(-a, -b); }
template <Type T>
u32 max_nan_pairs(u32 a, u32 b) {
  return pack<T>(max_nan(unpack<T, 0>(a), unpack<T, 0>(b)), max_nan(unpack<T, 1>(a), unpack<T, 1>(b)));
}

inline float flushed(float x) { return fabsf(x) < 0x1p-126F ? 0 * x : x; }
inline float exp2_fast(float x) { return flushed(__builtin_exp2f(x)); }
inline float reciprocal_fast(float x) { return flushed(1 / flushed(x)); }

}  // namespace ws::ptx
