// What the Hopper loaders share: a block's place in its cluster, its tiles, and loading a matrix as boxes.
#pragma once
#include "abi/hopper.hpp"
#include "mma/warpgroup.cuh"
#include "ptx/tma.cuh"

namespace ws::hopper {

struct Tile {
  int index_m, row, column, batch;
  int slice, first_step, steps;
};

/// A block's coordinates in its cluster, and which blocks want the same part of A, or of B.
template <Config C>
struct Place {
  static constexpr int kBlocks = C.cluster_m * C.cluster_n;
  int m = ptx::block_index() % C.cluster_m;
  int n = ptx::block_index() % kBlocks / C.cluster_m;

  WS_DEVICE u16 sharing_a() const { return u16(((1 << kBlocks) - 1) / ((1 << C.cluster_m) - 1) << m); }
  WS_DEVICE u16 sharing_b() const { return u16(((1 << C.cluster_m) - 1) << n * C.cluster_m); }

  WS_DEVICE static int first_work(const Params& p) {
    return (ptx::block_index() - (C.abreast ? p.first_block : 0)) / kBlocks;
  }
  WS_DEVICE static int clusters(const Params& p) { return (C.abreast ? p.blocks : ptx::block_count()) / kBlocks; }

  /// A cluster on the edge may have tiles wholly outside the result: they load zeros and store nothing.
  WS_DEVICE Tile tile(const TileOrder& order, int index) const {
    const Work work = order.at(index);
    const int index_m = work.tile_m * C.cluster_m + m;
    return {.index_m = index_m,
            .row = C.load == Load::halo ? 0 : index_m * C.tile_m,
            .column = (work.tile_n * C.cluster_n + n) * C.tile_n,
            .batch = work.batch,
            .slice = work.slice,
            .first_step = work.first_step,
            .steps = work.steps};
  }
};

/// The first of the image's channels that a tile reads.
template <Config C>
WS_DEVICE int first_channel(const Params& p, const Tile& tile) {
  return C.grouped ? p.band.quotient(tile.column) * p.channels : 0;
}

/// Loads `Extent` rows of A, or columns of B, by `TileK`. Each of `Sharers` blocks fetches one part for all of them.
template <bool KContiguous, int Extent, int TileK, int RowBytes, int Sharers>
WS_DEVICE void load_matrix(u32 to, const TensorMap& map, u32 barrier, int first, int k, int plane, int part,
                           u16 blocks) {
  if constexpr (KContiguous) {
    const int skipped = part * (Extent / Sharers);
    ptx::load_box<(Sharers > 1)>(to + skipped * RowBytes, map, barrier, {k, first + skipped, plane}, blocks);
  } else {
    const int skipped = part * (TileK / Sharers);
    WS_UNROLL
    for (int panel = 0; panel < Extent * 2 / RowBytes; ++panel) {
      ptx::load_box<(Sharers > 1)>(to + (panel * TileK + skipped) * RowBytes, map, barrier,
                                   {first + panel * RowBytes / 2, k + skipped, plane}, blocks);
    }
  }
}

/// The consumers' view of an A that arrives in each stage, beside B, and whose rows are the result's.
template <Config C>
class StagedA {
 public:
  static constexpr Layout kLayout{C};
  static constexpr int kBlockBytes = 64 * kLayout.k_bytes;

  struct Operand {
    SharedOperand<!C.a_along_m, kLayout.a_row, C.tile_k> tile;
    WS_DEVICE u64 descriptor(int block, int k_step) const { return tile.descriptor(block * kBlockBytes, k_step); }
  };

  /// Where a warp's 16 rows of each block lie in the result.
  struct Corner {
    int row, plane;
    struct Box {
      int at[3];
    };
    WS_DEVICE Box box(int block, int column) const { return {{column, row + 64 * block, plane}}; }
  };

  WS_DEVICE StagedA(u32 /*shared*/, int first_block) : first_block_(first_block) {}

  WS_DEVICE Operand acquire(u32 stage) const { return {decltype(Operand::tile)(stage + first_block_ * kBlockBytes)}; }
  WS_DEVICE void release_previous(int /*lane*/) const {}
  WS_DEVICE void advance() const {}
  WS_DEVICE void skip(int /*steps*/) const {}

  /// A split sum's slices go to planes of their own.
  WS_DEVICE Corner corner(const Params& p, const Tile& tile, int warp) const {
    return {tile.row + 64 * first_block_ + kBoxRows * warp, tile.slice * p.order.batches.value + tile.batch};
  }

 private:
  int first_block_;
};

}  // namespace ws::hopper
