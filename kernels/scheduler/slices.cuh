// Split-K within a cluster: it takes one tile, and each of its blocks one slice of that tile's sum.
#pragma once
#include "ptx/sync.cuh"
#include "scheduler/persistent.cuh"

namespace ws::hopper {

template <const Config& C>
class SliceScheduler {
  using Plain = PersistentScheduler<C>;

 public:
  static constexpr Config kConfig = C;
  using Args = typename Plain::Args;

  WS_DEVICE static const auto& problem_of_block(const Args& args) { return Plain::problem_of_block(args); }

  WS_DEVICE static u32 slice() { return u32(ptx::block_index()) % C.product.cluster_k; }
  /// The first block's, which counts the bytes of the others' sums.
  WS_DEVICE static u32 barrier() {
    constexpr u32 kOffset = Layout(C).slices;
    return ptx::shared_base() + kOffset;
  }

  WS_DEVICE static void set_up(const Params& /*p*/, int warp, int /*lane*/) {
    if (warp == 1 && ptx::elect_sync()) {
      constexpr u32 kBytes = slice_bytes(C);
      ptx::mbarrier_init(barrier(), 1);
      if (slice() == 0) ptx::mbarrier_expect_tx(barrier(), kBytes);
      ptx::fence_mbarrier_init();
    }
    ptx::sync_warp();
    ptx::sync_cluster();
  }

  WS_DEVICE explicit SliceScheduler(const Params& p, int /*first*/ = 0, int /*every*/ = 1) : order_(p.order) {}

  WS_DEVICE bool has_tile() const { return has_tile_; }
  WS_DEVICE void advance() { has_tile_ = false; }

  WS_DEVICE Tile tile() const {
    constexpr int kSlices = C.product.cluster_k;
    const Work work = order_.at(int(slice()) * (ptx::block_count() / kSlices) + ptx::block_index() / kSlices);
    return {work.tile_m, work.tile_n * C.tile_n, work.batch, 0, work.first_k_block, work.k_blocks};
  }

  WS_DEVICE bool has_previous() const { return false; }
  WS_DEVICE int previous_k_blocks() const { return 0; }
  WS_DEVICE bool has_next() const { return false; }

 private:
  const TileOrder& order_;
  bool has_tile_ = true;
};

}  // namespace ws::hopper
