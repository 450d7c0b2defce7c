// The order in which a GEMM's tiles are taken.
#pragma once
#include "abi/basics.hpp"

namespace ws {

/// One unit of work: a tile of the result, and the k-blocks that fall to it.
struct Work {
  int tile_m, tile_n, batch;
  int slice, first_k_block, k_blocks;
};

/// Tiles go down a band of rows before they go across, so that the blocks in flight share operands in L2.
struct TileOrder {
  int count = 0;
  Divisor per_matrix, per_band, band, last_band, batches;
  int tiles_m = 0, tiles_n = 0, k_blocks = 0, k_blocks_per_slice = 0;

  WS_INLINE static constexpr TileOrder of(i64 tiles_m, i64 tiles_n, i64 batches, i64 k_blocks, i64 slices, i64 band) {
    band = smaller(band, tiles_m);
    return {.count = int(tiles_m * tiles_n * batches * slices),
            .per_matrix = Divisor::of(tiles_m * tiles_n),
            .per_band = Divisor::of(band * tiles_n),
            .band = Divisor::of(band),
            .last_band = Divisor::of(tiles_m % band),
            .batches = Divisor::of(batches),
            .tiles_m = int(tiles_m),
            .tiles_n = int(tiles_n),
            .k_blocks = int(k_blocks),
            .k_blocks_per_slice = int(ceil_div(k_blocks, slices))};
  }

  WS_INLINE constexpr Work at(int index) const {
    int band_index = per_matrix.pop(index);
    int across = per_band.pop(band_index);
    const int top = band_index * band.value;
    const Divisor height = tiles_m - top >= band.value ? band : last_band;
    const int down = height.pop(across), batch = batches.pop(index), first = index * k_blocks_per_slice;
    // Odd bands run backwards, so each starts on the columns that the last one left in L2. Single rows do not, so that
    // a persistent block can stay in one column.
    return {.tile_m = top + down,
            .tile_n = band_index % 2 == 0 || band.value == 1 ? across : tiles_n - 1 - across,
            .batch = batch,
            .slice = index,
            .first_k_block = first,
            .k_blocks = smaller(k_blocks_per_slice, k_blocks - first)};
  }
};

}  // namespace ws
