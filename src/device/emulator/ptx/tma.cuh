#pragma once
#include "ptx/thread.cuh"

namespace ws::ptx {

inline void prefetch_tensormap(const TensorMap& /*map*/) {}
inline void fence_proxy_async() { machine->fence_proxy_async(); }

template <bool Multicast = false, int Rank>
void tma_load(u32 to, const TensorMap& map, u32 barrier, const int (&at)[Rank], u16 blocks = 0) {
  machine->tma_load({to, &map, Rank, at}, barrier, Multicast ? blocks : 0);
}
template <bool Multicast = false, int Rank>
void tma_load_im2col(u32 to, const TensorMap& map, u32 barrier, const int (&at)[Rank], const u16 (&tap)[Rank - 2],
                     u16 blocks = 0) {
  machine->tma_load({to, &map, Rank, at, tap}, barrier, Multicast ? blocks : 0);
}
template <int Rank>
void tma_prefetch(const TensorMap& /*map*/, const int (&/*at*/)[Rank]) {}
template <int Rank>
void tma_prefetch_im2col(const TensorMap& /*map*/, const int (&/*at*/)[Rank], const u16 (&/*tap*/)[Rank - 2]) {}
template <int Rank>
void tma_store(const TensorMap& map, u32 from, const int (&at)[Rank]) {
  machine->tma_store({from, &map, Rank, at});
}
inline void tma_store_commit() { machine->tma_store_commit(); }
template <int Pending>
void tma_store_wait() {
  machine->tma_store_wait(Pending);
}

}  // namespace ws::ptx
