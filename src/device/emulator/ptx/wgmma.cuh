#pragma once
#include "ptx/thread.cuh"

namespace ws::ptx {

inline void wgmma_fence() { machine->wgmma_fence(); }
inline void wgmma_commit() { machine->wgmma_commit(); }
template <int Pending>
void wgmma_wait() {
  machine->wgmma_wait(Pending);
}
inline void pin(float& /*value*/) {}

template <Type T, bool AAlongM, bool BAlongN, int Sums>
void wgmma(float (&d)[Sums], u64 a, u64 b, int add) {
  machine->wgmma({T, 2 * Sums, AAlongM, BAlongN, add != 0, a, b, d});
}

}  // namespace ws::ptx
