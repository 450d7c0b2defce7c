// The operands of a grouped GEMM. TMA clips a box only at a tensor's edge, and a group ends anywhere. So a clipped
// tensor's map has two axes for the one that is cut, with the same stride: the first is as long as a box, and the
// second is the position. Moving the box along the first leaves as much of it outside as the group lacks.
#pragma once
#include "load/matrix.cuh"
#include "scheduler/offsets.cuh"

namespace ws::hopper {

/// The offsets cut A's rows. A tile may load the next group's too, since their sums are never stored.
template <const Config& C>
class RowGroupLoader : public StagedLoader<C> {
  using Plain = typename StagedLoader<C>::Reader;

 public:
  WS_DEVICE RowGroupLoader(const Params& p, const GroupTile& tile) : row_(tile.start), plane_(tile.batch * p.b_batch) {}

  WS_DEVICE static int first_row(const GroupTile& tile) { return tile.start; }

  WS_DEVICE KPosition k_position() const { return {k_, plane_}; }
  WS_DEVICE void load(u32 stage, const TensorMap& map, u32 barrier) const {
    load_matrix<true, C.tile_m, C.tile_k, Layout(C).a_row, C.cluster_n>(stage, map, barrier, row_, this->edge, {k_, 0},
                                                                        place_.n, place_.sharing_a());
  }
  WS_DEVICE void advance() { k_ += C.tile_k; }

  class Reader : public Plain {
   public:
    struct Rows : Plain::Rows {
      int end;

      using Box = typename Plain::Rows::Box;

      /// For stores. Their maps begin a box before the tensor, so that a box can pass the first axis's far end.
      WS_DEVICE Box box(int block, int column) const {
        const int start = this->row + 64 * block, inside = smaller(larger(end - start, 0), kBoxRows);
        return {{column, kBoxRows - inside, smaller(start + inside, end)}};
      }
      /// For loads, which touch their map's own address when they fill in zeros. So theirs are plain maps.
      WS_DEVICE static Box unclipped(const Box& box) { return {{box.at[0], box.at[1] + box.at[2] - kBoxRows, 0}}; }
    };

    using Plain::Plain;

    WS_DEVICE Rows rows(const Params& p, const GroupTile& tile, int warp) {
      const Rows rows{{tile.start + Plain::rows(p, tile, warp).row}, tile.end};
      live_rows_ = tile.end - (rows.row - kBoxRows * warp);
      return rows;
    }

    WS_DEVICE typename Plain::Operand acquire(u32 stage) const {
      return {Plain::acquire(stage).tile, stage, live_rows_};
    }

   private:
    int live_rows_ = 0;
  };

 private:
  const ClusterPlace<C> place_{};
  int row_, plane_, k_ = 0;
};

/// The offsets cut the sum. Both operands lie along m or n, and a short k-block has its zeros in front.
template <const Config& C>
class TermGroupLoader : public StagedLoader<C> {
 public:
  WS_DEVICE TermGroupLoader(const Params& p, const GroupTile& tile)
      : StagedLoader<C>{{p, tile.index_m * C.tile_m}}, row_(tile.index_m * C.tile_m), k_(tile.start), end_(tile.end) {}

  WS_DEVICE KPosition k_position() const { return {smaller(end_ - k_, C.tile_k) - C.tile_k, k_}; }
  WS_DEVICE void load(u32 stage, const TensorMap& map, u32 barrier) const {
    load_matrix<false, C.tile_m, C.tile_k, Layout(C).a_row, C.cluster_n>(stage, map, barrier, row_, this->edge,
                                                                         k_position(), place_.n, place_.sharing_a());
  }
  WS_DEVICE void advance() { k_ += C.tile_k; }

 private:
  const ClusterPlace<C> place_{};
  int row_, k_, end_;
};

}  // namespace ws::hopper
