// The warp's multiply: d += A * B, for 16 rows, 8 columns and 32 bytes of k. Where a GPU lacks that shape, smaller
// instructions make it up, so the fragments are the same everywhere.
#pragma once
#include "ptx/thread.cuh"

#define WS_MMA(instruction, constraint)                                                 \
  asm volatile("mma.sync.aligned." instruction                                          \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "                        \
               "{%0, %1, %2, %3};"                                                      \
               : constraint(d[0]), constraint(d[1]), constraint(d[2]), constraint(d[3]) \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

namespace ws::ptx {

/// Half as deep, for f16 and bf16.
template <Type T>
WS_DEVICE void mma(float (&d)[4], const u32 (&a)[2], const u32 (&b)[1]) {
#define WS_HALF(types)                                          \
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32." types    \
               ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "        \
               "{%0, %1, %2, %3};"                              \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) \
               : "r"(a[0]), "r"(a[1]), "r"(b[0]))
  static_assert(is_half(T));
  if constexpr (T == Type::f16) WS_HALF("f16.f16");
  else WS_HALF("bf16.bf16");
#undef WS_HALF
}

template <Type T>
WS_DEVICE void mma(float (&d)[4], const u32 (&a)[4], const u32 (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  if constexpr (T == Type::f16) WS_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  if constexpr (T == Type::bf16) WS_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  if constexpr (T == Type::tf32) WS_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  if constexpr (T == Type::e4m3) WS_MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
  if constexpr (T == Type::e5m2) WS_MMA("m16n8k32.row.col.f32.e5m2.e5m2.f32", "+f");
#else
  WS_UNROLL
  for (int k = 0; k < 2; ++k) {
    const u32 half_a[2] = {a[2 * k], a[2 * k + 1]}, half_b[1] = {b[k]};
    mma<T>(d, half_a, half_b);
  }
#endif
}

/// From sm_80, B's type may differ.
template <Type T, Type TB = T>
WS_DEVICE void mma(int (&d)[4], const u32 (&a)[4], const u32 (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  if constexpr (T == Type::s8 && TB == T) WS_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  if constexpr (T == Type::u8 && TB == T) WS_MMA("m16n8k32.row.col.s32.u8.u8.s32", "+r");
  if constexpr (T == Type::s8 && TB != T) WS_MMA("m16n8k32.row.col.s32.s8.u8.s32", "+r");
  if constexpr (T == Type::u8 && TB != T) WS_MMA("m16n8k32.row.col.s32.u8.s8.s32", "+r");
#else
#define WS_QUARTER(types)                                                                           \
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32." types ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};" \
               : "+r"(d[i % 2 * 2]), "+r"(d[i % 2 * 2 + 1])                                         \
               : "r"(a[i]), "r"(b[i / 2]))
  WS_UNROLL
  for (int i = 0; i < 4; ++i) {
    if constexpr (T == Type::s8) WS_QUARTER("s8.s8");
    if constexpr (T == Type::u8) WS_QUARTER("u8.u8");
  }
#undef WS_QUARTER
#endif
}

template <Type T>
WS_DEVICE void mma(double (&d)[4], const double (&a)[2], const double (&b)[1]) {
#if __CUDA_ARCH__ == 900
  asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
               : "d"(a[0]), "d"(a[1]), "d"(b[0]));
#else
  WS_UNROLL
  for (int i = 0; i < 2; ++i) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+d"(d[2 * i]), "+d"(d[2 * i + 1])
                 : "d"(a[i]), "d"(b[0]));
  }
#endif
}

/// Two of those in one, which reads and writes the accumulators half as often.
template <Type T>
WS_DEVICE void mma(double (&d)[4], const double (&a)[4], const double (&b)[2]) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
}

/// Rounds to TF32's 10 fraction bits, ties away from zero. The multiply itself would cut them off.
WS_DEVICE u32 round_to_tf32(u32 bits) {
  u32 v;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(v) : "f"(__uint_as_float(bits)));
  return v;
}

}  // namespace ws::ptx
