// Barriers and exchanges among the threads of a warp, a block or a cluster.
#pragma once
#include "ptx/thread.cuh"

namespace ws::ptx {

WS_DEVICE void sync_warp() { __syncwarp(); }
WS_DEVICE void sync_block() { __syncthreads(); }
/// Orders no memory but what `fence_mbarrier_init` has, which spares a fence over the whole GPU.
WS_DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}
WS_DEVICE void sync_named(int id, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }
WS_DEVICE void arrive_named(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

WS_DEVICE u32 shuffle(u32 value, int lane) { return __shfl_sync(~0U, value, lane); }

/// True in one lane of a whole warp, always the same. Unlike `lane == 0`, it tells the compiler that one thread runs
/// the branch, so TMA's operands go straight into uniform registers.
WS_DEVICE bool elect_sync() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

WS_DEVICE void mbarrier_init(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
WS_DEVICE void fence_mbarrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

/// Arrives, and holds the phase open until copies have delivered `bytes`.
WS_DEVICE void mbarrier_expect_tx(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
WS_DEVICE void mbarrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
/// Arrives on the barrier at the same offset in the cluster's block `rank`.
WS_DEVICE void mbarrier_arrive_at(u32 barrier, u32 rank) {
  asm volatile("{.reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [a];}"
               :
               : "r"(barrier), "r"(rank)
               : "memory");
}
/// Stores 16 bytes in the cluster's block `rank`, and counts them on its barrier there.
WS_DEVICE void store_async(u32 to, const u32 (&words)[4], u32 barrier, u32 rank) {
  asm volatile(
      "{.reg .b32 a, b; mapa.shared::cluster.u32 a, %0, %2; mapa.shared::cluster.u32 b, %1, %2;"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [a], {%3, %4, %5, %6}, [b];}"
      :
      : "r"(to), "r"(barrier), "r"(rank), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
      : "memory");
}
/// Waits until the phase of this parity is over. A new barrier counts as having finished an odd phase.
WS_DEVICE void mbarrier_wait(u32 barrier, u32 parity) {
  asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again;}"
               :
               : "r"(barrier), "r"(parity)
               : "memory");
}

}  // namespace ws::ptx
