// What the Hopper loaders share. A loader is the producer's side of an operand, and its Reader the consumers'.
#pragma once
#include "load/edge.cuh"
#include "mma/descriptor.cuh"
#include "ptx/tma.cuh"

namespace ws::hopper {

/// Where a k-block lies in B, which is a stack of matrices: batches, or a filter's taps. A's loader sets the order.
struct KPosition {
  int k, plane;
};

/// The first of the image's channels that a tile reads.
template <const Config& C>
WS_DEVICE int first_channel(const Params& p, const Tile& tile) {
  return C.grouped_conv ? p.band.quotient(tile.column) * p.channels : 0;
}

/// The plane of B that has its first tap. A convolution's batches are its groups.
WS_DEVICE int first_plane(const Params& p, const Tile& tile) { return p.first_plane + tile.batch * p.b_batch; }

/// The base of a loader whose A arrives in each stage, beside B, and whose rows are the result's.
template <const Config& C>
struct StagedLoader {
  static constexpr Layout kLayout{C};

  Edge<C, kMapA> edge;

  /// It has no barriers or warps of its own.
  WS_DEVICE static void init_barriers(u32 /*shared*/) {}
  template <class Scheduler>
  WS_DEVICE static void run_own_warps(int /*warp*/, const Params& /*p*/, const TensorMap* /*maps*/, u32 /*shared*/) {}

  class Reader {
   public:
    static constexpr int kBlockBytes = 64 * kLayout.k_bytes;

    struct Operand {
      SharedOperand<!C.a_along_m, kLayout.a_row, C.tile_k> tile;
      u32 stage;
      int live_rows = 0;  ///< with groups of rows: the warpgroup's that lie before the group's end
      WS_DEVICE u64 descriptor(int block, int slice) const { return tile.descriptor(block * kBlockBytes, slice); }
    };

    /// Where a warp's 16 rows of each block of 64 lie in the result.
    struct Rows {
      static constexpr bool kInOneImage = false;
      int row, plane;
      struct Box {
        int at[3];
      };
      WS_DEVICE Box box(int block, int column) const { return {{column, row + 64 * block, plane}}; }
      /// Of a convolution, the image that has row `i` of the 16.
      WS_DEVICE int image(const Params& p, int block, int i) const {
        return p.axes[0].outputs.quotient(p.axes[1].outputs.quotient(p.axes[2].outputs.quotient(row + 64 * block + i)));
      }
      /// A bit for each of the 16 that is in the result.
      WS_DEVICE u32 inside(const Params& p, const MomentsTarget& /*target*/, int block) const {
        return (1U << smaller(larger(p.m - row - 64 * block, 0), kBoxRows)) - 1;
      }
    };

    WS_DEVICE Reader(u32 /*shared*/, int warpgroup) : first_block_(warpgroup * kLayout.blocks_m) {}

    WS_DEVICE Operand acquire(u32 stage) const {
      return {decltype(Operand::tile)(stage + first_block_ * kBlockBytes), stage};
    }
    WS_DEVICE void release_previous(int /*lane*/) const {}
    WS_DEVICE void advance() const {}
    WS_DEVICE void skip(int /*k_blocks*/) const {}

    /// Split-K's slices go to planes of their own.
    WS_DEVICE Rows rows(const Params& p, const Tile& tile, int warp) const {
      return {tile.index_m * C.tile_m + 64 * first_block_ + kBoxRows * warp,
              tile.slice * p.order.batches.value + tile.batch};
    }

   private:
    int first_block_;
  };
};

}  // namespace ws::hopper
