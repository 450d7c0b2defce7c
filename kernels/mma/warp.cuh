// A warp's share of a tile on tensor cores, through ldmatrix and mma.sync.
#pragma once
#include "mma/warp_accumulators.cuh"

namespace ws::tiled {

template <Config C>
class WarpMma : public WarpAccumulators<C> {
 public:
  using WarpAccumulators<C>::WarpAccumulators;
  using WarpAccumulators<C>::kStrips;

  WS_DEVICE void multiply(u32 a_tile, u32 b_tile) {
    // tf32x3's fragments are three times the size, and fetching the next ones early would spill.
    WS_UNROLL_BY(C.input == Type::tf32x3 ? 1 : C.tile_k)
    for (int k = 0; k < C.tile_k / C.warps_k; k += 32 / kElement) {
      Fragment b[kWidth / 16];
      WS_UNROLL
      for (int j = 0; j < kWidth / 16; ++j) b[j] = load<false>(b_tile, this->column + 16 * j, k);
      WS_UNROLL
      for (int i = 0; i < kStrips; ++i) {
        const Fragment a = load<true>(a_tile, this->row + 16 * C.warps_m * i, k);
        WS_UNROLL
        for (int j = 0; j < kWidth / 8; ++j) accumulate(this->acc[i][j], a, b[j / 2], j % 2 * 2);
      }
    }
  }

 private:
  using Acc = AccumulatorOf<C.input, C.result.wide>;
  using WarpAccumulators<C>::kWidth;
  static constexpr Layout kLayout{C};
  static constexpr int kElement = bytes_of(C.input);

  /// 16 rows of A, or 16 columns of B. For tf32x3, `rest` is what rounding dropped, and `finite` is `main` less any
  /// infinity, which times a `rest` of zero would make NaN.
  struct Fragment {
    u32 main[4], finite[4], rest[4];
  };

  template <bool IsA>
  WS_DEVICE Fragment load(u32 tile, int first, int k) const {
    constexpr SharedTile kTile = IsA ? kLayout.a : kLayout.b;
    // Which of ldmatrix's four matrices are the second 8 rows, and which the second 16 bytes of k.
    const int lane = this->lane, second = lane / (IsA ? 8 : 16) % 2, deeper = lane / (IsA ? 16 : 8) % 2;
    Fragment f;
    if constexpr (kTile.k_major) {
      ptx::ldmatrix(f.main, tile + (first + 8 * second + lane % 8) * kTile.pitch + k * kElement + 16 * deeper);
    } else {
      ptx::ldmatrix<true>(f.main, tile + (k + 8 * deeper + lane % 8) * kTile.pitch + 2 * first + 16 * second);
    }
    if constexpr (storage_of(C.input) == Type::f32) round(f);
    return f;
  }

  WS_DEVICE static void round(Fragment& f) {
    WS_UNROLL
    for (int i = 0; i < 4; ++i) {
      if constexpr (C.input == Type::tf32) {
        f.main[i] = ptx::round_to_tf32(f.main[i]);
      } else {
        // Cutting, unlike rounding, cannot overflow.
        const auto whole = bit_cast<float>(f.main[i]);
        const bool finite = fabsf(whole) <= 0x1.fffffep127F;
        f.finite[i] = finite ? f.main[i] & 0xffffe000 : 0;
        f.rest[i] = finite ? ptx::round_to_tf32(bit_cast<u32>(whole - bit_cast<float>(f.finite[i]))) : 0;
        f.main[i] = finite ? f.finite[i] : ptx::round_to_tf32(f.main[i]);
      }
    }
  }

  template <Type T, class Sum>
  WS_DEVICE static void multiply_main(Sum (&d)[4], const Fragment& a, const Fragment& b, int half) {
    if constexpr (is_integer(T))
      ptx::mma<C.a_stored.type, C.b_stored.type>(d, a.main, {b.main[half], b.main[half + 1]});
    else ptx::mma<T>(d, a.main, {b.main[half], b.main[half + 1]});
  }

  WS_DEVICE static void accumulate(Acc (&d)[4], const Fragment& a, const Fragment& b, int half) {
    if constexpr (C.input == Type::tf32x3 || is_fp8(C.input) || C.result.wide) {
      // Tensor cores cut sums of floats short rather than round them, and wrap integers, so these are added up outside.
      constexpr Type kType = C.input == Type::tf32x3 ? Type::tf32 : C.input;
      AccumulatorOf<C.input> part[4] = {};
      if constexpr (C.input == Type::tf32x3) {
        ptx::mma<kType>(part, a.rest, {b.finite[half], b.finite[half + 1]});
        ptx::mma<kType>(part, a.finite, {b.rest[half], b.rest[half + 1]});
      }
      multiply_main<kType>(part, a, b, half);
      WS_UNROLL
      for (int i = 0; i < 4; ++i) d[i] += part[i];
    } else {
      multiply_main<C.input>(d, a, b, half);
    }
  }
};

}  // namespace ws::tiled
