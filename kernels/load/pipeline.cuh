// A ring of shared-memory slots that one producer thread fills through TMA and consumer warps drain.
#pragma once
#include "ptx/sync.cuh"

namespace ws {

/// `Blocks` blocks of a cluster write into each other's slots, so a slot is free only once all have let it go.
template <int Stages, int Blocks = 1>
class Pipeline {
 public:
  WS_DEVICE explicit Pipeline(u32 barriers) : barriers_(barriers) {}

  /// For one thread to call, before the block's first barrier.
  WS_DEVICE void init(int consumer_warps, int producers = 1) const {
    WS_UNROLL
    for (int slot = 0; slot < Stages; ++slot) {
      ptx::mbarrier_init(full(slot), producers);
      ptx::mbarrier_init(empty(slot), consumer_warps * Blocks);
    }
  }

  WS_DEVICE u32 slot() const { return slot_; }
  WS_DEVICE void advance() {
    if (++slot_ != Stages) return;
    slot_ = 0;
    phase_ ^= 1;
  }
  WS_DEVICE void skip(u32 slots) {
    slot_ += slots;
    phase_ ^= slot_ / Stages & 1;
    slot_ %= Stages;
  }

  /// Producer: waits until the slot is free, and returns the barrier for the loads that are to bring it `bytes`.
  WS_DEVICE u32 acquire(u32 bytes) const {
    wait_until_empty();  // fault: empty-wait
    ptx::mbarrier_expect_tx(full(slot_), bytes);
    return full(slot_);
  }

  /// Any further producer: the same for cp.async's copies, which must arrive on the barrier.
  WS_DEVICE u32 acquire() const {
    wait_until_empty();
    return full(slot_);
  }

  /// Producer: the cluster's other blocks still arrive on these barriers, so this block must outlive their use.
  WS_DEVICE void finish() {
    WS_NO_UNROLL
    for (int i = 0; Blocks > 1 && i < Stages; ++i) {
      wait_until_empty();
      advance();
    }
  }

  WS_DEVICE void wait_until_full() const { ptx::mbarrier_wait(full(slot_), phase_); }

  /// Consumer warp: lets go of the slot before the current one.
  WS_DEVICE void release_previous(int lane) const {
    const u32 barrier = empty(slot_ == 0 ? Stages - 1 : slot_ - 1);
    if (lane >= Blocks) return;
    if constexpr (Blocks == 1) ptx::mbarrier_arrive(barrier);
    else ptx::mbarrier_arrive_at(barrier, lane);
  }

 private:
  WS_DEVICE u32 full(u32 slot) const { return barriers_ + 8 * slot; }
  WS_DEVICE u32 empty(u32 slot) const { return barriers_ + 8 * (Stages + slot); }
  WS_DEVICE void wait_until_empty() const { ptx::mbarrier_wait(empty(slot_), phase_ ^ 1); }

  u32 barriers_, slot_ = 0, phase_ = 0;
};

}  // namespace ws
