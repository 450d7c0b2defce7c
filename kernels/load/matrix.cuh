// Operands that are matrices, with either axis contiguous.
#pragma once
#include "load/staged.cuh"

namespace ws::hopper {

/// Calls `move(offset, corner)` for the boxes of `Extent` rows of A, or columns of B, by `TileK`. Each of `Sharers`
/// blocks fetches one part for all of them.
template <bool KMajor, int Extent, int TileK, int RowBytes, int Sharers, class Edge, class Move>
WS_DEVICE void for_each_box(int first, Edge edge, KPosition at, int part, const Move& move) {
  if constexpr (KMajor) {
    const int skipped = part * (Extent / Sharers);
    if (edge.reaches(skipped)) move(skipped * RowBytes, {at.k, first + skipped, at.plane});
  } else {
    const int skipped = part * (TileK / Sharers);
    WS_UNROLL
    for (int panel = 0; panel < Extent * 2 / RowBytes; ++panel)
      if (edge.reaches(panel * RowBytes / 2))
        move((panel * TileK + skipped) * RowBytes, {first + panel * RowBytes / 2, at.k + skipped, at.plane});
  }
}

template <bool KMajor, int Extent, int TileK, int RowBytes, int Sharers, class Edge>
WS_DEVICE void load_matrix(u32 to, const TensorMap& map, u32 barrier, int first, Edge edge, KPosition at, int part,
                           u16 blocks) {
  for_each_box<KMajor, Extent, TileK, RowBytes, Sharers>(first, edge, at, part, [&](int offset, const int(&corner)[3]) {
    ptx::tma_load<(Sharers > 1)>(to + offset, map, barrier, corner, blocks);
  });
}

template <bool KMajor, int Extent, int TileK, int RowBytes, int Sharers, class Edge>
WS_DEVICE void prefetch_matrix(const TensorMap& map, int first, Edge edge, KPosition at, int part) {
  for_each_box<KMajor, Extent, TileK, RowBytes, Sharers>(
      first, edge, at, part, [&](int /*offset*/, const int(&corner)[3]) { ptx::tma_prefetch(map, corner); });
}

template <const Config& C>
class MatrixLoader : public StagedLoader<C> {
 public:
  WS_DEVICE MatrixLoader(const Params& p, const Tile& tile)
      : StagedLoader<C>{{p, first_row(tile)}},
        p_(p),
        row_(first_row(tile)),
        k_(tile.first_k_block * C.tile_k),
        a_plane_(tile.batch * p.a_batch),
        b_plane_(tile.batch * p.b_batch) {}

  WS_DEVICE static int first_row(const Tile& tile) { return tile.index_m * C.tile_m; }

  WS_DEVICE KPosition k_position() const { return position(k_, b_plane_); }
  WS_DEVICE KPosition a_position() const { return position(int(u32(k_) / packing_of(C.product.a.type)), a_plane_); }

  WS_DEVICE void load(u32 stage, const TensorMap& map, u32 barrier) const {
    load_matrix<!C.a_along_m, C.tile_m, C.tile_k, Layout(C).a_row, C.cluster_n>(
        stage, map, barrier, row_, this->edge, a_position(), place_.n, place_.sharing_a());
  }
  WS_DEVICE void prefetch(const TensorMap& map) const {
    prefetch_matrix<!C.a_along_m, C.tile_m, C.tile_k, Layout(C).a_row, C.cluster_n>(map, row_, this->edge, a_position(),
                                                                                    place_.n);
  }
  WS_DEVICE void advance() { k_ += C.tile_k; }

 private:
  WS_DEVICE KPosition position(int k, int plane) const {
    if constexpr (C.k_in_planes) {
      plane = int(u32(k) / C.tile_k);
      k = p_.taps.pop(plane) * C.tile_k;
    }
    return {k, plane};
  }

  const Params& p_;
  const ClusterPlace<C> place_{};
  int row_, k_, a_plane_, b_plane_;
};

/// B follows A in each stage.
template <const Config& C>
class MatrixLoaderB {
  static constexpr Layout kLayout{C};
  static constexpr int kOffset = kLayout.a_bytes, kRowBytes = kLayout.b_row;
  /// Beside narrow weights, a k-block of B may be several swizzled rows deep.
  static constexpr int kPanels = ceil_div(kLayout.k_bytes, 128);

 public:
  using Operand = SharedOperand<!C.b_along_n, kRowBytes, C.tile_k>;

  const Edge<C, kMapB> edge;

  WS_DEVICE MatrixLoaderB(const Params& p, const Tile& tile) : edge(p, tile.column), column_(tile.column) {}

  WS_DEVICE void load(u32 stage, const TensorMap& map, u32 barrier, KPosition at) const {
    WS_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      load_matrix<!C.b_along_n, C.tile_n, C.tile_k, kRowBytes, C.cluster_m>(
          stage + kOffset + panel * C.tile_n * kRowBytes, map, barrier, column_, edge,
          {at.k + panel * C.tile_k / kPanels, at.plane}, place_.m, place_.sharing_b());
    }
  }
  WS_DEVICE void prefetch(const TensorMap& map, KPosition at) const {
    prefetch_matrix<!C.b_along_n, C.tile_n, C.tile_k, kRowBytes, C.cluster_m>(map, column_, edge, at, place_.m);
  }

  WS_DEVICE static Operand operand(u32 stage) { return Operand(stage + kOffset); }

 private:
  const ClusterPlace<C> place_{};
  int column_;
};

}  // namespace ws::hopper
