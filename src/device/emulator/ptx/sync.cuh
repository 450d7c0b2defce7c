#pragma once
#include "ptx/thread.cuh"

namespace ws::ptx {

inline void sync_warp() { machine->sync_warp(); }
inline void sync_block() { machine->sync_block(); }
inline void sync_cluster() { machine->sync_cluster(); }
inline void sync_named(int id, int threads) { machine->named_barrier(id, threads, true); }
inline void arrive_named(int id, int threads) { machine->named_barrier(id, threads, false); }
inline u32 shuffle(u32 value, int lane) { return machine->shuffle(value, lane); }

inline bool elect_sync() {
  machine->sync_warp();
  return thread_index() % 32 == 0;
}

inline void mbarrier_init(u32 barrier, u32 arrivals) { machine->mbarrier_init(barrier, arrivals); }
inline void fence_mbarrier_init() {}
inline void mbarrier_expect_tx(u32 barrier, u32 bytes) { machine->mbarrier_arrive(barrier, -1, bytes); }
inline void mbarrier_arrive(u32 barrier) { machine->mbarrier_arrive(barrier, -1, 0); }
inline void mbarrier_arrive_at(u32 barrier, u32 rank) { machine->mbarrier_arrive(barrier, int(rank), 0); }
inline void store_async(u32 to, const u32 (&words)[4], u32 barrier, u32 rank) {
  machine->store_async(to, words, sizeof(words), barrier, int(rank));
}
inline void mbarrier_wait(u32 barrier, u32 parity) { machine->mbarrier_wait(barrier, parity); }

}  // namespace ws::ptx
