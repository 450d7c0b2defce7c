// A warpgroup's products at Winograd's points, and the slices of output that they add up to.
#pragma once
#include "abi/winograd.hpp"
#include "ptx/memory.cuh"
#include "ptx/wgmma.cuh"

namespace ws::winograd {

/// A thread's share of 64 x N values for each of `Outputs` slices. The points that reach every output come first, so
/// that the middle slices can be stored, and their registers used for the points at 0 and infinity.
///
/// Narrow tiles leave the tensor cores waiting for shared memory. So if registers hold one slice too few, a stash in
/// shared memory takes the first product, and then the last slice.
template <int Outputs, int N, bool Stashes>
class PointProducts {
  static constexpr int kCount = N / 2, kLast = Outputs - 1;

 public:
  WS_DEVICE explicit PointProducts(u32 stash) : stash_(stash + ptx::thread_index() * sizeof(Quad)) {}

  /// Also tells the compiler that the old values are dead.
  template <int Point, int First = 0>
  WS_DEVICE void start() {
    acc_.template clear<Point * kCount + First>();
    if constexpr (First + 8 < kCount) start<Point, First + 8>();
  }

  /// Starts the multiplies for a k-block's first `Slices` times 16 channels, into the first `Width` columns.
  template <int Point, int Width, int Slices, class A, class B>
  WS_DEVICE void multiply(const A& a, const B& b) {
    ptx::wgmma_fence();
    WS_UNROLL
    for (int k = 0; k < Slices; ++k)
      acc_.template multiply<Type::f16, Point, false, false, Width>(a.descriptor(0, k), b.descriptor(0, k), true);
    ptx::wgmma_commit();
  }

  /// Once the first point is done.
  template <int First = 0>
  WS_DEVICE void stash_first() {
    float product[8];
    read<0, First>(product);
    store_stash<First>(product);
    if constexpr (First + 8 < kCount) stash_first<First + 8>();
  }

  /// Once the first `Outputs` points are done. Those of opposite sign reach the odd slices through their difference,
  /// and the even ones through their sum. F(4, 3) then has its two sums in the place of the even slices.
  template <int First = 0>
  WS_DEVICE void mix() {
    float plus[8], minus[8];
    if constexpr (Stashes) load_stash<First>(plus);
    else read<0, First>(plus);
    read<1, First>(minus);
    WS_UNROLL
    for (int i = 0; i < 8; ++i) {
      slices_[0][First + i] = plus[i] + minus[i];
      slices_[1][First + i] = plus[i] - minus[i];
    }
    if constexpr (Outputs == 4) {
      read<2, First>(plus);
      read<3, First>(minus);
      WS_UNROLL
      for (int i = 0; i < 8; ++i) {
        slices_[2][First + i] = plus[i] + minus[i];
        slices_[3][First + i] = of_pairs<3>(slices_[1][First + i], plus[i] - minus[i]);
        slices_[1][First + i] = of_pairs<1>(slices_[1][First + i], plus[i] - minus[i]);
      }
    }
    if constexpr (Stashes) store_stash<First>(slices_[kLast] + First);
    if constexpr (First + 8 < kCount) mix<First + 8>();
  }

  /// Once slice 1 is stored. Made any sooner, the even slices would lie in the next product's registers, and spill.
  WS_DEVICE void mix_even_slices() {
    WS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const float first = slices_[0][i], second = slices_[2][i];
      slices_[0][i] = first + second;
      slices_[2][i] = of_pairs<2>(first, second);
    }
  }

  /// Adds the product at 0 or infinity to its slice. Were wgmma to add to the slice itself, ptxas would move that to a
  /// new run of registers, and spill.
  template <int Point, int First = 0>
  WS_DEVICE void add_to_slice() {
    constexpr int kSlice = Point == Outputs ? 0 : kLast;
    float product[8];
    read<Point, First>(product);
    if constexpr (Stashes && kSlice == kLast) load_stash<First>(slices_[kLast] + First);
    WS_UNROLL
    for (int i = 0; i < 8; ++i) slices_[kSlice][First + i] += product[i];
    if constexpr (First + 8 < kCount) add_to_slice<Point, First + 8>();
  }

  /// What the epilogue reads, as it would accumulators.
  template <int Index>
  struct Slice {
    const PointProducts& products;

    template <int First>
    WS_DEVICE void read(u32 (&v)[8]) const {
      WS_UNROLL
      for (int i = 0; i < 8; ++i) v[i] = bit_cast<u32>(products.slices_[Index][First + i]);
    }
  };

 private:
  using Quad = Pack<float, 4>;
  static constexpr int kQuadPitch = 32 * kConsumerWarps * sizeof(Quad);

  template <int Point, int First>
  WS_DEVICE void read(float (&v)[8]) const {
    u32 bits[8];
    acc_.template read<Point * kCount + First>(bits);
    WS_UNROLL
    for (int i = 0; i < 8; ++i) v[i] = bit_cast<float>(bits[i]);
  }

  /// Each thread reads only what it stored itself.
  template <int First>
  WS_DEVICE void store_stash(const float* v) const {
    WS_UNROLL
    for (int i = 0; i < 8; i += 4)
      ptx::store_shared(stash_ + (First + i) / 4 * kQuadPitch, Quad{{v[i], v[i + 1], v[i + 2], v[i + 3]}});
  }
  template <int First>
  WS_DEVICE void load_stash(float* v) const {
    WS_UNROLL
    for (int i = 0; i < 8; i += 4) {
      const auto quad = ptx::load_shared<Quad>(stash_ + (First + i) / 4 * kQuadPitch);
      WS_UNROLL
      for (int j = 0; j < 4; ++j) v[i + j] = quad.v[j];
    }
  }

  /// Unless the second multiply is fused, ptxas does all of those while it waits for the stash, and spills.
  template <int Index>
  WS_DEVICE static float of_pairs(float first, float second) {
    constexpr Matrices kMatrices(Outputs);
    return fmaf(float(kMatrices.output[Index][2]), second, float(kMatrices.output[Index][0]) * first);
  }

  ptx::WgmmaAccumulators<Outputs + 2, N> acc_;
  float slices_[Outputs][kCount];
  const u32 stash_;
};

}  // namespace ws::winograd
