// Arithmetic on two 16-bit values in one register, from sm_80.
#pragma once
#include "ptx/thread.cuh"

namespace ws::ptx {

/// a * b + c, rounded once.
template <Type T>
WS_DEVICE u32 fma_pairs(u32 a, u32 b, u32 c) {
  u32 v;
  if constexpr (T == Type::f16) asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(v) : "r"(a), "r"(b), "r"(c));
  if constexpr (T == Type::bf16) asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(v) : "r"(a), "r"(b), "r"(c));
  return v;
}

/// word & mask | bits. With two constants, the compiler would take two instructions.
WS_DEVICE u32 mask_and_set(u32 word, u32 mask, u32 bits) {
  u32 v;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(v) : "r"(word), "r"(mask), "r"(bits));
  return v;
}

/// The two low bytes, exactly.
template <Type T>
WS_DEVICE u32 fp8_to_f16_pair(u32 bytes) {
  const u32 tops = __byte_perm(bytes, 0, 0x1404);  // e5m2 is the top byte of an f16
  if constexpr (T == Type::e5m2) return tops;
#if __CUDA_ARCH__ >= 890
  u32 v;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(v) : "h"(u16(bytes)));
  return v;
#else
  // Under an exponent that is one bit wider, a value is 256 times too small. NaN, which is all ones, gains that bit.
  const u32 shifted = tops >> 1 & 0x3f803f80, nan = (shifted + 0x00800080) & 0x40004000;
  return fma_pairs<Type::f16>((tops & 0x80008000) | shifted | nan, 0x5c005c00, 0x80008000);
#endif
}

}  // namespace ws::ptx
