// A is a matrix, with either axis contiguous.
#pragma once
#include "load/boxes.cuh"

namespace ws::hopper {

template <Config C>
class MatrixLoader {
 public:
  using Reader = StagedA<C>;

  WS_DEVICE MatrixLoader(const Params& p, const Tile& tile, Place<C> place)
      : place_(place),
        row_(tile.row),
        k_(tile.first_step * C.tile_k),
        a_plane_(tile.batch * p.a_batch),
        b_plane_(tile.batch * p.b_batch) {}

  /// Where this step's B lies.
  WS_DEVICE int k() const { return k_; }
  WS_DEVICE int b_plane() const { return b_plane_; }

  WS_DEVICE void load_a(u32 to, const TensorMap& map, u32 barrier) const {
    load_matrix<!C.a_along_m, C.tile_m, C.tile_k, Reader::kLayout.a_row, C.cluster_n>(
        to, map, barrier, row_, k_, a_plane_, place_.n, place_.sharing_a());
  }
  WS_DEVICE void advance() { k_ += C.tile_k; }

 private:
  Place<C> place_;
  int row_, k_, a_plane_, b_plane_;
};

}  // namespace ws::hopper
