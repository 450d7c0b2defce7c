#pragma once
#include "ptx/thread.cuh"

namespace ws::ptx {

inline void wgmma_fence() { machine->wgmma_fence(); }
inline void wgmma_settle(u32& /*value*/) {}
inline void wgmma_commit() { machine->wgmma_commit(); }
template <int Pending>
void wgmma_wait() {
  machine->wgmma_wait(Pending);
}

template <int Blocks, int N>
class WgmmaAccumulators {
 public:
  template <Type T, int Block, bool AAlongM, bool BAlongN, int Width = N, Type TB = T>
  void multiply(u64 a, u64 b, bool add) {
    static_assert(Block < Blocks && (is_half(T) || !(AAlongM || BAlongN)));
    machine->wgmma({T, TB, Width, AAlongM, BAlongN, add, a, b, acc_ + Block * N / 2});
  }

  template <Type T, int Block>
  void multiply(const u32 (&a)[4], u64 b, bool add) {
    static_assert(Block < Blocks && is_half(T));
    machine->wgmma({T, T, N, false, false, add, 0, b, acc_ + Block * N / 2, a});
  }

  template <int First>
  void read(u32 (&v)[8]) const {
    __builtin_memcpy(v, acc_ + First, sizeof(v));
  }

  template <int First>
  void clear() {
    __builtin_memset(acc_ + First, 0, 8 * sizeof(u32));
  }

 private:
  u32 acc_[Blocks * N / 2];
};

}  // namespace ws::ptx
