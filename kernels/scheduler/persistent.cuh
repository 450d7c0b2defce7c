// Hands out tiles to persistent blocks: each cluster takes every nth, in TileOrder. Every warp has a scheduler of its
// own, and they agree without talking.
#pragma once
#include "scheduler/cluster.cuh"

namespace ws::hopper {

/// A block's tile of the result, and the k-blocks of it that the block is to multiply.
struct Tile {
  int index_m;  ///< A's loader says which rows that means
  int column, batch;
  int slice, first_k_block, k_blocks;
};

/// They take the room of one more tensor map.
template <const Config& C>
WS_DEVICE const ProductExtras& extras_of(const Params& p) {
  constexpr int kMaps = Layout(C).maps;
  return reinterpret_cast<const ProductExtras&>(reinterpret_cast<const Arguments<kMaps + 1>&>(p).maps[kMaps]);
}

template <const Config& C>
class PersistentScheduler {
 public:
  static constexpr Config kConfig = C;
  using Problem = Arguments<Layout(C).maps + int(C.moments || C.product.has_extras())>;
  struct Args {
    Problem problems[C.grouped_launch ? problems_that_fit(Layout(C).maps) : 1];
  };

  /// In a grouped launch, each problem has a range of the blocks.
  WS_DEVICE static const Problem& problem_of_block(const Args& args) {
    int index = 0;
    if constexpr (C.grouped_launch) {
      while (ptx::block_index() >= args.problems[index].params.first_block + args.problems[index].params.blocks)
        ++index;
    }
    return args.problems[index];
  }

  /// For all threads, before the block's first barrier.
  WS_DEVICE static void set_up(const Params& /*p*/, int /*warp*/, int /*lane*/) {}

  /// Walks the block's tiles from the `first`, taking one in `every`.
  WS_DEVICE explicit PersistentScheduler(const Params& p, int first = 0, int every = 1)
      : order_(p.order),
        start_((ptx::block_index() - (C.grouped_launch ? p.first_block : 0)) / kBlocks),
        clusters_(sharing_clusters((C.grouped_launch ? p.blocks : ptx::block_count()) / kBlocks)),
        every_(every),
        index_(start_ + first * clusters_) {}

  WS_DEVICE bool has_tile() const { return index_ < order_.count; }
  WS_DEVICE void advance() { index_ += every_ * clusters_; }

  /// A cluster on the edge may have tiles wholly outside the result: they load zeros and store nothing.
  WS_DEVICE Tile tile() const {
    const Work work = order_.at(index_);
    return {.index_m = work.tile_m * C.cluster_m + place_.m,
            .column = (work.tile_n * C.cluster_n + place_.n) * C.tile_n,
            .batch = work.batch,
            .slice = work.slice,
            .first_k_block = work.first_k_block,
            .k_blocks = work.k_blocks};
  }

  /// The block's tiles just before and after this one, which in ping-pong are the other warpgroup's.
  WS_DEVICE bool has_previous() const { return C.stream_k ? index_ > start_ : index_ >= clusters_; }
  WS_DEVICE int previous_k_blocks() const { return order_.at(index_ - clusters_).k_blocks; }
  WS_DEVICE bool has_next() const { return index_ + clusters_ < order_.count; }

 private:
  static constexpr int kBlocks = ClusterPlace<C>::kBlocks;

  /// Those that take turns with this one. In stream-K the first have one long slice each, and the rest share the short.
  WS_DEVICE int sharing_clusters(int all) const {
    if constexpr (!C.stream_k) return all;
    const int long_slices = order_.count - order_.per_matrix.value * order_.batches.value;
    if (all <= long_slices) return all;
    return start_ < long_slices ? order_.count : all - long_slices;
  }

  const TileOrder& order_;
  const ClusterPlace<C> place_{};
  const int start_, clusters_, every_;
  int index_;
};

}  // namespace ws::hopper
