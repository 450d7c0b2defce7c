// A warp's share of a tile in ordinary multiply-adds. Of every 16 x 32 sums, a lane holds a square of 4 x 4.
#pragma once
#include "abi/tiled.hpp"
#include "element.cuh"

namespace ws::tiled {

template <Config C>
class WarpFma {
 public:
  using Sum = SumOf<C.input>;
  static constexpr int kStrips = C.tile_m / (16 * C.warps_m);

  WS_DEVICE WarpFma(int warp_m, int warp_n, int lane)
      : row_(16 * warp_m + lane / 8 * 4), column_(kSquares * 32 * warp_n + lane % 8 * 4) {}

  WS_DEVICE void multiply(u32 a_tile, u32 b_tile) {
    constexpr Layout kLayout{C};
    WS_UNROLL
    for (int k = 0; k < C.tile_k; ++k) {
      Sum a[kStrips][4], b[kSquares][4];
      WS_UNROLL
      for (int i = 0; i < kStrips; ++i) load(a[i], a_tile + k * kLayout.a.pitch, row_ + 16 * C.warps_m * i);
      WS_UNROLL
      for (int j = 0; j < kSquares; ++j) load(b[j], b_tile + k * kLayout.b.pitch, column_ + 32 * j);
      WS_UNROLL
      for (int i = 0; i < 4 * kStrips; ++i) {
        WS_UNROLL
        for (int j = 0; j < 4 * kSquares; ++j) sums_[i][j] += a[i / 4][i % 4] * b[j / 4][j % 4];
      }
    }
  }

  /// Calls `put(row, column, run)` for this thread's sums in one strip; rows count from the first warp's.
  template <class Put>
  WS_DEVICE void for_each_run(int strip, const Put& put) const {
    WS_UNROLL
    for (int i = 0; i < 4; ++i) {
      WS_UNROLL
      for (int j = 0; j < 4 * kSquares; j += kRun) {
        Pack<Sum, kRun> run;
        WS_UNROLL
        for (int e = 0; e < kRun; ++e) run.v[e] = sums_[4 * strip + i][j + e];
        put(row_ + i, column_ + j / 4 * 32 + j % 4, run);
      }
    }
  }

 private:
  static constexpr int kSquares = C.tile_n / (32 * C.warps_n), kRun = 16 / int(sizeof(Sum));

  WS_DEVICE static void load(Sum (&values)[4], u32 row, int first) {
    WS_UNROLL
    for (int i = 0; i < 4; i += kRun) {
      const auto bits = ptx::load_shared<Pack<Bits<C.input>, kRun>>(row + (first + i) * bytes_of(C.input));
      WS_UNROLL
      for (int e = 0; e < kRun; ++e) values[i + e] = widen<C.input, Sum>(bits.v[e]);
    }
  }

  int row_, column_;
  Sum sums_[4 * kStrips][4 * kSquares] = {};
};

}  // namespace ws::tiled
