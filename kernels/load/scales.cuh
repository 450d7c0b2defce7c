// Brings each k-block's scales into its stage. A warp of its own copies them, since TMA would need them aligned and in
// one order, and callers have them in several.
#pragma once
#include "load/pipeline.cuh"
#include "load/staged.cuh"
#include "ptx/memory.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::hopper {

template <const Config& C, class Loader>
class WithScales : public Loader {
 public:
  using Loader::Loader;

  template <class Scheduler>
  WS_DEVICE static void run_own_warps(int warp, const Params& p, const TensorMap& /*map*/, u32 shared) {
    if (warp != 0) return;
    constexpr int kFirst = kLayout.a_bytes + kLayout.b_bytes, kStageBytes = kLayout.stage_bytes;
    if constexpr (C.product.prefetched > 0) {
      const auto tile = Scheduler(p).tile();
      WS_NO_UNROLL
      for (int k_block = 0; k_block < smaller(tile.k_blocks, C.product.prefetched); ++k_block)
        for_each_scale<true>(p, tile, k_block, [](u32 /*offset*/, Address from, bool exists) {
          if (exists) ptx::prefetch_to_l2(from);
        });
    }
    follow_previous_kernel();
    Pipeline<C.stages> pipeline(shared + kLayout.barriers);
    WS_NO_UNROLL
    for (Scheduler scheduler(p); scheduler.has_tile(); scheduler.advance()) {
      const auto tile = scheduler.tile();
      WS_NO_UNROLL
      for (int k_block = 0; k_block < tile.k_blocks; ++k_block) {
        const u32 barrier = pipeline.acquire(), scales = shared + pipeline.slot() * kStageBytes + kFirst;
        const auto copy = [&](u32 offset, Address from, bool exists) { ptx::cp_async<4>(scales + offset, from, exists); };
        for_each_scale<true>(p, tile, k_block, copy);
        for_each_scale<false>(p, tile, k_block, copy);
        ptx::cp_async_arrive(barrier);
        pipeline.advance();
      }
    }
    ptx::cp_async_commit();
    ptx::cp_async_wait<0>();
  }

 private:
  static constexpr Layout kLayout{C};

  /// Calls `visit(offset, address, exists)` for this lane's share.
  template <bool OfA, class AnyTile, class Visit>
  WS_DEVICE static void for_each_scale(const Params& p, const AnyTile& tile, int k_block, const Visit& visit) {
    constexpr ScaleTile kTile = OfA ? kLayout.a_scales : kLayout.b_scales;
    constexpr int kStart = OfA ? 0 : kLayout.a_scales.bytes;
    const ProductExtras& extras = extras_of<C>(p);
    const int lane = ptx::thread_index() % 32, first = OfA ? Loader::first_row(tile) : tile.column;
    WS_UNROLL
    for (int run = 0; kTile.bytes > 0 && run < C.tile_k; run += kTile.k_run) {
      const int k = (tile.first_k_block + k_block) * C.tile_k + run;
      WS_UNROLL
      for (int turn = 0; turn < kTile.across; turn += 32) {
        const int within = (turn + lane) * kTile.outer_run, outer = first + within;
        if (turn + lane < kTile.across)
          visit(kStart + kTile.offset(within, run), (OfA ? extras.a : extras.b).at(tile.batch, outer, k),
                outer < (OfA ? p.m : p.n) && k < extras.k);
      }
    }
  }
};

}  // namespace ws::hopper
