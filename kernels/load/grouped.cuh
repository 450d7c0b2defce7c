// The operands of a grouped GEMM. TMA clips a box only at a tensor's edge, and a group ends anywhere. So a clipped
// tensor's map has two axes for the one that is cut, with the same stride: the first is as long as a box, and the second
// is the position. Starting the box further along the first leaves as much of it outside as the group lacks.
#pragma once
#include "load/matrix.cuh"
#include "scheduler/offsets.cuh"

namespace ws::hopper {

/// Those two coordinates, for `Side` positions from `start` that stop at `end`.
template <int Side>
WS_DEVICE KPosition clipped(int start, int end) {
  const int inside = smaller(larger(end - start, 0), Side);
  return {Side - inside, smaller(start + inside, end)};
}

/// The offsets cut A's rows. A tile may load the next group's too, since their sums are never stored.
template <const Config& C>
class RowGroupLoader : public StagedLoader<C> {
  using Plain = typename StagedLoader<C>::Reader;

 public:
  WS_DEVICE RowGroupLoader(const Params& p, const GroupTile& tile) : row_(tile.start), plane_(tile.batch * p.b_batch) {}

  WS_DEVICE static int first_row(const GroupTile& tile) { return tile.start; }

  WS_DEVICE KPosition k_position() const { return {k_, plane_}; }
  WS_DEVICE void load(u32 stage, const TensorMap& map, u32 barrier) const {
    load_matrix<true, C.tile_m, C.tile_k, Layout(C).a_row, C.cluster_n>(stage, map, barrier, row_, {k_, 0}, place_.n, place_.sharing_a());
  }
  WS_DEVICE void advance() { k_ += C.tile_k; }

  class Reader : public Plain {
   public:
    struct Rows : Plain::Rows {
      int end;

      WS_DEVICE typename Plain::Rows::Box box(int block, int column) const {
        const KPosition at = clipped<kBoxRows>(this->row + 64 * block, end);
        return {{column, at.k, at.plane}};
      }
    };

    using Plain::Plain;

    WS_DEVICE Rows rows(const Params& p, const GroupTile& tile, int warp) {
      const Rows rows{{tile.start + Plain::rows(p, tile, warp).row}, tile.end};
      is_idle_ = rows.row - kBoxRows * warp >= tile.end;
      return rows;
    }

    WS_DEVICE typename Plain::Operand acquire(u32 stage) const { return {Plain::acquire(stage).tile, stage, is_idle_}; }

   private:
    bool is_idle_ = false;
  };

 private:
  const ClusterPlace<C> place_{};
  int row_, plane_, k_ = 0;
};

/// The offsets cut the sum. Both operands lie along m or n, and are clipped.
template <const Config& C>
class TermGroupLoader : public StagedLoader<C> {
 public:
  WS_DEVICE TermGroupLoader(const Params& /*p*/, const GroupTile& tile)
      : row_(tile.index_m * C.tile_m), k_(tile.start), end_(tile.end) {}

  WS_DEVICE KPosition k_position() const { return clipped<C.tile_k>(k_, end_); }
  WS_DEVICE void load(u32 stage, const TensorMap& map, u32 barrier) const {
    load_matrix<false, C.tile_m, C.tile_k, Layout(C).a_row, C.cluster_n>(stage, map, barrier, row_, k_position(), place_.n, place_.sharing_a());
  }
  WS_DEVICE void advance() { k_ += C.tile_k; }

 private:
  const ClusterPlace<C> place_{};
  int row_, k_, end_;
};

}  // namespace ws::hopper
