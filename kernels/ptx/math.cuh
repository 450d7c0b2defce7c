// Conversions and special functions that have instructions of their own.
#pragma once
#include "ptx/thread.cuh"

namespace ws::ptx {

/// The f16 or bf16 value in the low (Half = 0) or high half of `pair`.
template <Type T, int Half = 0>
WS_DEVICE float unpack(u32 pair) {
  if constexpr (T == Type::bf16) {
    return __uint_as_float(Half == 0 ? pair << 16 : pair & 0xffff0000);
  } else {
    float v;
    if constexpr (Half == 0) asm("{.reg .b16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, l;}" : "=f"(v) : "r"(pair));
    if constexpr (Half == 1) asm("{.reg .b16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, h;}" : "=f"(v) : "r"(pair));
    return v;
  }
}

/// Rounds two values to f16 or bf16, to nearest even.
template <Type T>
WS_DEVICE u32 pack(float low, float high) {
  u32 pair;
#if __CUDA_ARCH__ >= 800
  if constexpr (T == Type::f16) asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  if constexpr (T == Type::bf16) asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#else
  if constexpr (T == Type::f16) {
    asm("{.reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
        : "=r"(pair)
        : "f"(low), "f"(high));
  } else {
    const auto round = [](float v) {
      const u32 bits = __float_as_uint(v);
      return v != v ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    pair = round(low) | round(high) << 16;
  }
#endif
  return pair;
}

/// For pairs of f16 or bf16 values: ones in each half where a is greater than b, or is NaN.
template <Type T>
WS_DEVICE u32 greater_or_nan_pairs(u32 a, u32 b) {
  u32 greater, nan;
  if constexpr (T == Type::f16) {
    asm("set.gt.u32.f16x2 %0, %1, %2;" : "=r"(greater) : "r"(a), "r"(b));
    asm("set.nan.u32.f16x2 %0, %1, %1;" : "=r"(nan) : "r"(a));
  } else {
#if __CUDA_ARCH__ >= 900
    asm("set.gt.u32.bf16x2 %0, %1, %2;" : "=r"(greater) : "r"(a), "r"(b));
    asm("set.nan.u32.bf16x2 %0, %1, %1;" : "=r"(nan) : "r"(a));
#else
    const float low = unpack<T, 0>(a), high = unpack<T, 1>(a);
    greater = (low > unpack<T, 0>(b) ? 0xffff : 0) | (high > unpack<T, 1>(b) ? 0xffff0000 : 0);
    nan = (low != low ? 0xffff : 0) | (high != high ? 0xffff0000 : 0);
#endif
  }
  return greater | nan;
}

/// Rounds to the nearest even value of an integer type, saturating. NaN gives 0.
template <Type T>
WS_DEVICE int round_to(float x) {
  int v;
  if constexpr (T == Type::s8) asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(v) : "f"(x));
  if constexpr (T == Type::u8) asm("cvt.rni.sat.u8.f32 %0, %1;" : "=r"(v) : "f"(x));
  if constexpr (T == Type::s32) asm("cvt.rni.sat.s32.f32 %0, %1;" : "=r"(v) : "f"(x));
  return v;
}

/// The larger and the smaller of two values; NaN if either is.
WS_DEVICE float max_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  float v;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(v) : "f"(a), "f"(b));
  return v;
#else
  return a > b || a != a ? a : b;
#endif
}
WS_DEVICE float min_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  float v;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(v) : "f"(a), "f"(b));
  return v;
#else
  return a < b || a != a ? a : b;
#endif
}

/// `max_nan` of two pairs of f16 or bf16 values.
template <Type T>
WS_DEVICE u32 max_nan_pairs(u32 a, u32 b) {
#if __CUDA_ARCH__ >= 800
  u32 v;
  if constexpr (T == Type::f16) asm("max.NaN.f16x2 %0, %1, %2;" : "=r"(v) : "r"(a), "r"(b));
  if constexpr (T == Type::bf16) asm("max.NaN.bf16x2 %0, %1, %2;" : "=r"(v) : "r"(a), "r"(b));
  return v;
#else
  return pack<T>(max_nan(unpack<T, 0>(a), unpack<T, 0>(b)), max_nan(unpack<T, 1>(a), unpack<T, 1>(b)));
#endif
}

/// Both are within 2 units in the last place, and flush subnormal values to zero.
WS_DEVICE float exp2_fast(float x) {
  float v;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(v) : "f"(x));
  return v;
}
WS_DEVICE float reciprocal_fast(float x) {
  float v;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(v) : "f"(x));
  return v;
}

// NVRTC declares the C library's functions (exp, tanh, erf and the rest) by itself.

}  // namespace ws::ptx
