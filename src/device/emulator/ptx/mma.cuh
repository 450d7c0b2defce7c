#pragma once
#include "ptx/thread.cuh"

namespace ws::ptx {

template <Type T, Type TB = T, class Acc, class Word>
void mma(Acc (&d)[4], const Word (&a)[16 / sizeof(Word)], const Word (&b)[8 / sizeof(Word)]) {
  static_assert(sizeof(Acc) == bytes_of(accumulator_type(T)) && sizeof(Word) == sizeof(Acc));
  machine->mma(T, TB, d, a, b);
}

template <Type T>
void mma(float (&d)[4], const u32 (&a)[2], const u32 (&b)[1]) {
  static_assert(is_half(T));
  const u32 whole_a[4] = {a[0], a[1], 0, 0}, whole_b[2] = {b[0], 0};
  machine->mma(T, T, d, whole_a, whole_b);
}

template <Type T>
void mma(double (&d)[4], const double (&a)[4], const double (&b)[2]) {
  mma<T>(d, {a[0], a[1]}, {b[0]});
  mma<T>(d, {a[2], a[3]}, {b[1]});
}

inline u32 round_to_tf32(u32 bits) {
  const bool nan = (bits & 0x7fffffff) > 0x7f800000;
  return (nan ? 0x7fffffff : bits + 0x1000) & 0xffffe000;
}

}  // namespace ws::ptx
