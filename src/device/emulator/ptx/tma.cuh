#pragma once
#include "ptx/thread.cuh"

namespace ws::ptx {

inline void prefetch_map(const TensorMap& /*map*/) {}
inline void fence_async_proxy() { machine->fence_async_proxy(); }

template <bool Multicast = false, int Rank>
void load_box(u32 to, const TensorMap& map, u32 barrier, const int (&at)[Rank], u16 blocks = 0) {
  machine->load_box({to, &map, Rank, at}, barrier, Multicast ? blocks : 0);
}
template <bool Multicast = false, int Rank>
void load_im2col(u32 to, const TensorMap& map, u32 barrier, const int (&at)[Rank], const u16 (&tap)[Rank - 2],
                 u16 blocks = 0) {
  machine->load_box({to, &map, Rank, at, tap}, barrier, Multicast ? blocks : 0);
}
template <int Rank>
void store_box(const TensorMap& map, u32 from, const int (&at)[Rank]) {
  machine->store_box({from, &map, Rank, at});
}
inline void stores_commit() { machine->stores_commit(); }
template <int Pending>
void stores_wait() {
  machine->stores_wait(Pending);
}

}  // namespace ws::ptx
