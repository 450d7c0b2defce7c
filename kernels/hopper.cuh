// The sm_90a kernel for GEMM and convolution. Blocks are persistent and warp-specialised: a producer warp keeps a ring
// of stages full through TMA, while consumer warpgroups multiply and store. docs/kernels.md lists what each part owes.
#pragma once
#include "epilogue/boxes.cuh"
#include "load/matrix.cuh"
#include "load/pipeline.cuh"
#include "mma/warpgroup.cuh"
#include "scheduler/dependent_launch.cuh"
#include "scheduler/persistent.cuh"

namespace ws::hopper {

template <class Scheduler, class LoaderA, class LoaderB, class Mma, class Epilogue>
class Gemm {
 public:
  using Args = typename Scheduler::Args;

  WS_DEVICE explicit Gemm(const Args& args)
      : p_(Scheduler::problem_of_block(args).params), maps_(Scheduler::problem_of_block(args).maps) {}

  WS_DEVICE void run() {
    set_up();  // fault: set-up
    if (warp_ >= kConsumerWarps) {
      if constexpr (kLayout.uses_setmaxnreg) ptx::setmaxnreg_dec<kProducerRegisters>();
      if (warp_ == kConsumerWarps && ptx::elect_sync()) produce();
      LoaderA::template run_own_warps<Scheduler>(warp_ - kConsumerWarps - 1, p_, maps_, shared_);
    } else {
      if constexpr (kLayout.uses_setmaxnreg) ptx::setmaxnreg_inc<kConsumerRegisters>();
      consume();
    }
  }

 private:
  static constexpr Config kConfig = Scheduler::kConfig;
  static constexpr Layout kLayout{kConfig};
  static constexpr int kConsumerWarps = kLayout.consumer_warps, kTileWarps = kConfig.warps,
                       kGroups = kConfig.consumer_groups;
  static constexpr int kClusterBlocks = ClusterPlace<kConfig>::kBlocks, kStageBytes = kLayout.stage_bytes;
  static constexpr int kProducerRegisters = kConsumerWarps == 8 ? 40 : 32;
  static constexpr int kConsumerRegisters = kConsumerWarps == 8 ? 232 : 160;
  static constexpr bool kPingPong = kGroups == 2;

  WS_DEVICE void set_up() const {
    if (warp_ == 0 && ptx::elect_sync()) {
      pipeline_.init(kTileWarps, 1 + LoaderNeeds::of(kConfig).copiers);
      LoaderA::init_barriers(shared_);
      Epilogue::init_barriers(shared_);
      ptx::fence_mbarrier_init();
    }
    if (warp_ == kConsumerWarps && ptx::elect_sync()) {
      if constexpr (kConfig.gathering.a == 0) ptx::prefetch_tensormap(maps_[kMapA]);
      if constexpr (kConfig.gathering.b == 0) ptx::prefetch_tensormap(maps_[kMapB]);
      Epilogue::prefetch_maps(maps_);
    }
    Scheduler::set_up(p_, warp_, lane_);
    if constexpr (kClusterBlocks > 1) ptx::sync_cluster();
    else ptx::sync_block();
  }

  /// While the previous kernel ends, the first k-blocks can already be on their way from memory. More would hold up
  /// the loads themselves. The blocks along m have the same B, so each asks for other k-blocks of it.
  WS_DEVICE void prefetch() const {
    Tile tile = Scheduler(p_).tile();
    const int count = kConfig.product.swapped || p_.order.tiles_m == 1 ? kPrefetchedWeights : 2;
    walk(tile, count, [&](const LoaderA& a) { a.prefetch(maps_[a.edge.map()]); });
    if constexpr (kConfig.product.swapped) return;
    const LoaderB b(p_, tile);
    const int skipped = tile.index_m / kConfig.cluster_m * count;
    if (skipped >= tile.k_blocks) return;
    tile.first_k_block += skipped;
    tile.k_blocks -= skipped;
    walk(tile, count, [&](const LoaderA& a) { b.prefetch(maps_[b.edge.map()], a.k_position()); });
  }

  /// Over up to `count` of a tile's k-blocks.
  template <class Visit>
  WS_DEVICE void walk(const Tile& tile, int count, const Visit& visit) const {
    LoaderA a(p_, tile);
    WS_NO_UNROLL
    for (int left = smaller(tile.k_blocks, count); left > 0; --left) {
      visit(a);
      a.advance();
    }
  }

  WS_DEVICE void produce() {
    if constexpr (kConfig.product.group_axis == GroupAxis::none) prefetch();
    Kept held;
    WS_NO_UNROLL
    for (Scheduler scheduler(p_); scheduler.has_tile(); scheduler.advance()) {
      const auto tile = scheduler.tile();
      LoaderA a(p_, tile);
      const LoaderB b(p_, tile);
      const u32 bytes = (held.a ? 0 : a.edge.bytes()) + (held.b ? 0 : b.edge.bytes());
      WS_NO_UNROLL
      for (int k_block = 0; k_block < tile.k_blocks; ++k_block) {
        const u32 barrier = pipeline_.acquire(bytes);  // fault: expected-bytes
        // Inside the loop, or the compiler would work out the tile after the wait, where it costs latency.
        if (k_block == 0) follow_previous_kernel();  // fault: producer-wait
        if (!held.a) a.load(stage(), maps_[a.edge.map()], barrier);
        if (!held.b) b.load(stage(), maps_[b.edge.map()], barrier, a.k_position());
        pipeline_.advance();
        a.advance();
      }
      held = kept();
    }
    pipeline_.finish();  // fault: outlive-cluster
  }

  WS_DEVICE void consume() {
    const int group = warp_ / kTileWarps;
    typename LoaderA::Reader a(shared_, warp_ % kTileWarps / 4);
    Epilogue epilogue(p_, maps_, shared_, warp_, lane_);
    WS_NO_UNROLL
    for (Scheduler scheduler(p_, group, kGroups); scheduler.has_tile(); scheduler.advance()) {
      const auto tile = scheduler.tile();
      epilogue.start_tile(tile, a.rows(p_, tile, warp_ % 4));
      follow_previous_kernel();
      epilogue.prefetch();
      mma_.start_tile();
      // The warpgroups take turns. This also keeps each within one lap of the ring, as a barrier's one-bit phase needs.
      if (kPingPong && scheduler.has_previous()) {
        const int k_blocks = scheduler.previous_k_blocks();
        pipeline_.skip(k_blocks);
        a.skip(k_blocks);
        ptx::sync_named(1 + group, 32 * kConsumerWarps);
      }
      WS_NO_UNROLL
      for (int k_block = 0; k_block < tile.k_blocks; ++k_block) {
        const auto operand = a.acquire(stage(kept().a, k_block));
        pipeline_.wait_until_full();                                      // fault: full-wait
        if constexpr (kConfig.gathering.any()) ptx::fence_proxy_async();  // between cp.async and wgmma
        mma_.multiply(operand, LoaderB::operand(stage(kept().b, k_block)), k_block == 0);
        mma_.wait_for_all_but_last();  // fault: wgmma-wait-in-loop
        if (k_block > 0) release_previous(a);
        pipeline_.advance();
        a.advance();
      }
      if (kPingPong && scheduler.has_next()) ptx::arrive_named(2 - group, 32 * kConsumerWarps);
      mma_.wait();  // fault: wgmma-wait-at-end
      release_previous(a);
      epilogue.finish(mma_);
    }
    epilogue.drain();
  }

  WS_DEVICE u32 stage() const { return shared_ + pipeline_.slot() * kStageBytes; }
  WS_DEVICE u32 stage(bool is_kept, int k_block) const {
    return shared_ + (is_kept ? k_block : pipeline_.slot()) * kStageBytes;
  }
  WS_DEVICE Kept kept() const { return {can_keep_a(kConfig) && p_.kept.a, can_keep_b(kConfig) && p_.kept.b}; }

  WS_DEVICE void release_previous(const typename LoaderA::Reader& a) const {
    pipeline_.release_previous(lane_);
    a.release_previous(lane_);
  }

  Mma mma_;
  const Params& p_;
  const TensorMap* maps_;
  const u32 shared_ = ptx::shared_base();
  // The shuffle tells the compiler that this is the same in every lane.
  const int warp_ = int(ptx::shuffle(ptx::thread_index() / 32, 0)), lane_ = ptx::thread_index() % 32;
  Pipeline<kConfig.stages, kClusterBlocks> pipeline_{shared_ + kLayout.barriers};
};

/// The parts that go with one of A's loaders. They take C by reference: a value would be spelled out in the name of
/// each of their constants, and make a cubin four times the size.
template <const Config& C, class LoaderA>
using Kernel = Gemm<PersistentScheduler<C>, LoaderA, MatrixLoaderB<C>, WarpgroupMma<C>,
                    BoxEpilogue<C, typename LoaderA::Reader::Rows>>;

}  // namespace ws::hopper
