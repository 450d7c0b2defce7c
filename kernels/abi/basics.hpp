// Vocabulary shared by the host and the kernels. Like all of abi/, it includes no standard header: NVRTC has none.
#pragma once

#ifdef __CUDACC__
#define WS_INLINE __host__ __device__ __forceinline__
#define WS_UNROLL _Pragma("unroll")
#define WS_NO_UNROLL _Pragma("unroll 1")
#define WS_PRAGMA(text) _Pragma(#text)
#define WS_UNROLL_BY(count) WS_PRAGMA(unroll(count))
#else
#define WS_INLINE inline
#define WS_UNROLL
#define WS_NO_UNROLL
#define WS_UNROLL_BY(count)
#endif

namespace ws {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long;
using i64 = long;
static_assert(sizeof(i64) == 8);

/// A device address. It is an integer so that kernels can reach memory only through ptx/, which the emulator checks.
using Address = u64;

/// u4 is only for weights, whose tensors are described by their bytes.
enum class Type : u8 { f16, bf16, f32, tf32, tf32x3, f64, s8, u8, e4m3, e5m2, s32, u4 };

/// The axis that a grouped GEMM's offsets cut.
enum class GroupAxis : u8 { none, m, k };

WS_INLINE constexpr int bytes_of(Type type) {
  switch (type) {
    case Type::f64: return 8;
    case Type::f32:
    case Type::tf32:
    case Type::tf32x3:
    case Type::s32: return 4;
    case Type::f16:
    case Type::bf16: return 2;
    default: return 1;
  }
}

WS_INLINE constexpr bool is_integer(Type type) { return type == Type::s8 || type == Type::u8 || type == Type::s32; }
WS_INLINE constexpr bool is_half(Type type) { return type == Type::f16 || type == Type::bf16; }
WS_INLINE constexpr bool is_fp8(Type type) { return type == Type::e4m3 || type == Type::e5m2; }
WS_INLINE constexpr Type storage_of(Type type) {
  return type == Type::tf32 || type == Type::tf32x3 ? Type::f32 : type == Type::u4 ? Type::u8 : type;
}
/// The values in each element of `storage_of(type)`.
WS_INLINE constexpr int packing_of(Type type) { return type == Type::u4 ? 2 : 1; }

/// The type in which products of `input` are summed.
WS_INLINE constexpr Type accumulator_type(Type input) {
  if (is_integer(input)) return Type::s32;
  return input == Type::f64 ? Type::f64 : Type::f32;
}

/// The most products of two s8 or u8 values whose sum s32 always holds.
WS_INLINE constexpr i64 longest_s32_sum(Type input) { return 0x7fffffff / (input == Type::u8 ? 255 * 255 : 128 * 128); }

template <class T>
WS_INLINE constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}
template <class T>
WS_INLINE constexpr T round_up(T a, T b) {
  return ceil_div(a, b) * b;
}
template <class T>
WS_INLINE constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}
template <class T>
WS_INLINE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

template <class To, class From>
WS_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
#ifdef __CUDACC__
  memcpy(&to, &from, sizeof(To));
#else
  __builtin_memcpy(&to, &from, sizeof(To));
#endif
  return to;
}

/// Division of any 0 <= n < 2^31 by a run-time constant, as a multiply and a shift.
struct Divisor {
  int value = 1;
  u32 multiplier = 1U << 31, shift = 0;

  WS_INLINE static constexpr Divisor of(i64 value) {
    const u64 divisor = larger<i64>(value, 1);
    u32 shift = 0;
    while ((1UL << shift) < divisor) ++shift;
    return {int(divisor), u32(ceil_div(1UL << (31 + shift), divisor)), shift};
  }
  WS_INLINE constexpr int quotient(int n) const { return int(u32(u64(u32(n) << 1) * multiplier >> 32) >> shift); }
  /// Takes the lowest digit off `n` and returns it.
  WS_INLINE constexpr int pop(int& n) const {
    const int rest = quotient(n), digit = n - rest * value;
    n = rest;
    return digit;
  }
  /// The multiplier is exact only below 2^31.
  WS_INLINE constexpr int pop(i64& n) const {
    const int digit = int(n % value);
    n /= value;
    return digit;
  }
};

/// TMA's opaque description of a tensor.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// Where TMA and the tensor cores keep byte `offset` of a tile whose rows are `row_bytes` long.
/// Rows of 128 bytes all start in the same bank; XOR with the row spreads their 16-byte chunks over all banks.
WS_INLINE constexpr u32 swizzled(u32 offset, u32 row_bytes) { return offset ^ (offset >> 3 & (row_bytes - 16)); }

}  // namespace ws
