// Neighbouring pixels of one channel, in registers.
#pragma once
#include "abi/windows.hpp"
#include "element.cuh"

namespace ws {

WS_INLINE constexpr int power_of_two_from(int least) {
  return least <= 2 ? least : 2 * power_of_two_from((least + 1) / 2);
}

/// `Span` pixels, as aligned loads: whole vectors, between two that may be shorter. Each load is wholly inside the
/// image, or wholly in its padding, where it gives zeros.
template <Type T, int Span, RowForm F>
class InputRow {
 public:
  /// `x` is the first aligned vector's place in a row of `size` pixels, and `from` its address.
  WS_DEVICE void load(Address from, i64 pixel_stride, int x, int size, bool inside) {
    const i64 stride = F.vector > 1 ? bytes_of(T) : pixel_stride;
    const auto fetch = [&]<class Loaded>(Loaded& to, int distance) {
      to = ptx::load_global_if<Loaded>(inside && u32(x) + distance < u32(size), from + distance * stride);
    };
    if constexpr (kHead > 0) fetch(head_, -kHead);
    WS_UNROLL
    for (int i = 0; i < kVectors; ++i) fetch(vectors_[i], i * F.vector);
    if constexpr (kTail > 0) fetch(tail_, kVectors * F.vector);
  }

  template <class Acc>
  WS_DEVICE Acc at(int pixel) const {
    const int i = pixel - F.lead;
    if (i < 0) return element_of<T, Acc, larger(kHead, 1)>(head_, kHead + i);
    if (i < kVectors * F.vector) return element_of<T, Acc, F.vector>(vectors_[i / F.vector], i % F.vector);
    return element_of<T, Acc, larger(kTail, 1)>(tail_, i % F.vector);
  }

 private:
  static constexpr int kHead = power_of_two_from(F.lead), kVectors = larger(Span - F.lead, 0) / F.vector,
                       kTail = power_of_two_from(larger(Span - F.lead, 0) % F.vector);

  Stored<T, larger(kHead, 1)> head_;
  Stored<T, F.vector> vectors_[larger(kVectors, 1)];
  Stored<T, larger(kTail, 1)> tail_;
};

}  // namespace ws
