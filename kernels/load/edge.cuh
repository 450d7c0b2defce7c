// What a tile loads at an operand's edge. TMA takes some 8 clocks to fill in a row of zeros, which would make the last
// tile the slowest. So nothing past the edge is loaded: the sums of what a stage holds there instead are never stored.
#pragma once
#include "scheduler/persistent.cuh"

namespace ws::hopper {

/// A tile's share of A's rows, or of B's columns. Along k they are one box, or one for each block that shares them;
/// otherwise they lie in panels. Of an operand that warps gather, TMA has no share.
template <const Config& C, Map Operand>
class Edge {
 public:
  /// Of a tile that is loaded whole.
  Edge() = default;
  WS_DEVICE Edge(const Params& p, int first)
      : inside_(C.gathering.of(Operand) > 0 ? 0
                : C.trims                   ? smaller(larger((kIsA ? p.m : p.n) - first, 0), kExtent)
                                            : kExtent) {}

  /// Whether the box that starts at this row, or column, of the tile is loaded.
  WS_DEVICE bool reaches(int first) const { return first < inside_; }

  /// Of a k-block, from all the sharers.
  WS_DEVICE u32 bytes() const { return kLineBytes * (kAlongK ? inside_ : round_up(u32(inside_), kPanel)); }

  /// A box that the edge cuts has a map of its own, whose boxes are that much smaller.
  WS_DEVICE int map() const {
    const ClusterPlace<C> place;
    const bool is_cut = kAlongK && inside_ < (kIsA ? place.n + 1 : place.m + 1) * (kExtent / kSharers);
    return C.trims && is_cut ? kOwnMap : Operand;
  }

 private:
  static constexpr Layout kLayout{C};
  static constexpr bool kIsA = Operand == kMapA, kAlongK = kIsA ? !C.a_along_m : !C.b_along_n;
  static constexpr int kExtent = kIsA ? C.tile_m : C.tile_n, kSharers = kIsA ? C.cluster_n : C.cluster_m;
  static constexpr u32 kLineBytes = (kIsA ? kLayout.a_bytes : kLayout.b_bytes) / kExtent;
  static constexpr u32 kPanel = (kIsA ? kLayout.a_row : kLayout.b_row) / 2;
  static constexpr int kOwnMap = edge_map(C.chain, Operand);

  int inside_ = kExtent;
};

}  // namespace ws::hopper
