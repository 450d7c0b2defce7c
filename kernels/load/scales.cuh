// Brings each k-block's scales into its stage. A warp of its own copies them, since TMA would need them aligned and in
// one order, and callers have them in several.
#pragma once
#include "load/pipeline.cuh"
#include "load/staged.cuh"
#include "ptx/memory.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::hopper {

/// A lane's share of one operand's scales for a tile. One warp must keep up with the tensor cores, so all that does not
/// change along k is worked out once.
template <const Config& C, bool OfA>
class LaneScales {
 public:
  WS_DEVICE LaneScales(const Params& p, int batch, int first)
      : extras_(extras_of<C>(p)), source_(OfA ? extras_.a : extras_.b), corner_(source_.at(batch, 0, 0)) {
    constexpr int kRun = kTile.outer_run;
    WS_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      const int outer = first + (32 * turn + lane_) * kRun;
      offsets_[turn] =
          outer < (OfA ? p.m : p.n) ? source_.outer_block.quotient(outer) * u32(source_.outer_stride) : kOutside;
    }
  }

  /// Calls `visit(offset in the stage, address, exists)`.
  template <class Visit>
  WS_DEVICE void for_each(int k_block, const Visit& visit) const {
    constexpr ScaleTile kOwn = kTile;
    constexpr int kStart = kLayout.a_bytes + kLayout.b_bytes + (OfA ? 0 : kLayout.a_scales.bytes);
    WS_UNROLL
    for (int run = 0; kOwn.bytes > 0 && run < C.tile_k; run += kOwn.k_run) {
      const int k = k_block * C.tile_k + run;
      const Address line = corner_ + u64(source_.k_block.quotient(k) * u32(source_.k_stride));
      WS_UNROLL
      for (int turn = 0; turn < kTurns; ++turn) {
        if (kOwn.across % 32 != 0 && 32 * turn + lane_ >= kOwn.across) continue;
        visit(kStart + kOwn.offset(0, run) + 4 * (32 * turn + lane_), line + offsets_[turn],
              offsets_[turn] != kOutside && k < extras_.k);
      }
    }
  }

 private:
  static constexpr Layout kLayout{C};
  static constexpr ScaleTile kTile = OfA ? kLayout.a_scales : kLayout.b_scales;
  static constexpr int kTurns = ceil_div(kTile.across, 32);
  static constexpr u32 kOutside = ~0U;

  const ProductExtras& extras_;
  const ScaleSource& source_;
  const Address corner_;
  const int lane_ = ptx::thread_index() % 32;
  u32 offsets_[kTurns];
};

template <const Config& C, class Loader>
class WithScales : public Loader {
 public:
  using Loader::Loader;

  template <class Scheduler>
  WS_DEVICE static void run_own_warps(int warp, const Params& p, const TensorMap* /*maps*/, u32 shared) {
    if (warp != 0) return;
    if constexpr (C.product.swapped) prefetch_scales(p, Scheduler(p).tile());
    follow_previous_kernel();
    constexpr Layout kLayout{C};
    Pipeline<C.stages> pipeline(shared + kLayout.barriers);
    WS_NO_UNROLL
    for (Scheduler scheduler(p); scheduler.has_tile(); scheduler.advance()) {
      const auto tile = scheduler.tile();
      const LaneScales<C, true> a(p, tile.batch, Loader::first_row(tile));
      const LaneScales<C, false> b(p, tile.batch, tile.column);
      WS_NO_UNROLL
      for (int k_block = tile.first_k_block; k_block < tile.first_k_block + tile.k_blocks; ++k_block) {
        const u32 barrier = pipeline.acquire(), stage = shared + pipeline.slot() * kLayout.stage_bytes;
        const auto copy = [&](u32 offset, Address from, bool exists) {
          ptx::cp_async<4>(stage + offset, from, exists);
        };
        a.for_each(k_block, copy);
        b.for_each(k_block, copy);
        ptx::cp_async_arrive(barrier);
        pipeline.advance();
      }
    }
    ptx::cp_async_commit();
    ptx::cp_async_wait<0>();
  }

 private:
  WS_DEVICE static void prefetch_scales(const Params& p, const Tile& tile) {
    const LaneScales<C, true> a(p, tile.batch, Loader::first_row(tile));
    WS_NO_UNROLL
    for (int k_block = 0; k_block < smaller(tile.k_blocks, kPrefetchedWeights); ++k_block) {
      a.for_each(tile.first_k_block + k_block, [](u32 /*offset*/, Address from, bool exists) {
        if (exists) ptx::prefetch_to_l2(from);
      });
    }
  }
};

}  // namespace ws::hopper
