#pragma once
#include "abi/numbers.hpp"
#include "ptx/thread.cuh"

namespace ws::ptx {

template <Type T>
u32 fma_pairs(u32 a, u32 b, u32 c) {
  const auto half = [&](int shift) {
    const auto value = [&](u32 pair) { return from_bits(T, u16(pair >> shift)); };
    return u32(to_bits(T, value(a) * value(b) + value(c))) << shift;
  };
  return half(0) | half(16);
}

inline u32 mask_and_set(u32 word, u32 mask, u32 bits) { return (word & mask) | bits; }

template <Type T>
u32 fp8_to_f16_pair(u32 bytes) {
  return u32(to_bits(Type::f16, from_bits(T, u8(bytes))) | to_bits(Type::f16, from_bits(T, u8(bytes >> 8))) << 16);
}

}  // namespace ws::ptx
