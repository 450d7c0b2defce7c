// TMA, the tensor memory accelerator. Coordinates list the contiguous axis first.
#pragma once
#include "ptx/thread.cuh"

#define WS_TMA_LOAD(rank) "cp.async.bulk.tensor." rank ".shared::cluster.global"
#define WS_TMA_PREFETCH(rank) "cp.async.bulk.prefetch.tensor." rank ".L2.global"
#define WS_TMA_SIGNAL ".mbarrier::complete_tx::bytes"
#define WS_TMA_MULTICAST WS_TMA_SIGNAL ".multicast::cluster"
#define WS_TMA_IM2COL(rank, mask)                                                                                   \
  if constexpr (Multicast) {                                                                                        \
    asm volatile(WS_TMA_LOAD(rank) ".im2col" WS_TMA_MULTICAST WS_ADDRESSES ", " mask ";" ::WS_OPERANDS, "h"(blocks) \
                 : "memory");                                                                                       \
  } else {                                                                                                          \
    asm volatile(WS_TMA_LOAD(rank) ".im2col" WS_TMA_SIGNAL WS_ADDRESSES ";" ::WS_OPERANDS : "memory");              \
  }

namespace ws::ptx {

WS_DEVICE void prefetch_tensormap(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Orders this thread's ordinary writes to shared memory before later reads by TMA or the tensor cores.
WS_DEVICE void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// Loads a box. With `Multicast`, it lands at the same offsets in each block of the cluster whose bit is in `blocks`.
template <bool Multicast = false>
WS_DEVICE void tma_load(u32 to, const TensorMap& map, u32 barrier, const int (&at)[3], u16 blocks = 0) {
  if constexpr (Multicast) {
    asm volatile(WS_TMA_LOAD("3d") WS_TMA_MULTICAST " [%0], [%1, {%3, %4, %5}], [%2], %6;"
                 :
                 : "r"(to), "l"(&map), "r"(barrier), "r"(at[0]), "r"(at[1]), "r"(at[2]), "h"(blocks)
                 : "memory");
  } else {
    asm volatile(WS_TMA_LOAD("3d") WS_TMA_SIGNAL " [%0], [%1, {%3, %4, %5}], [%2];"
                 :
                 : "r"(to), "l"(&map), "r"(barrier), "r"(at[0]), "r"(at[1]), "r"(at[2])
                 : "memory");
  }
}
WS_DEVICE void tma_load(u32 to, const TensorMap& map, u32 barrier, const int (&at)[5]) {
  asm volatile(WS_TMA_LOAD("5d") WS_TMA_SIGNAL " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];"
               :
               : "r"(to), "l"(&map), "r"(barrier), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4])
               : "memory");
}

/// Loads one filter tap for a run of output pixels, starting from the input pixel `at`; `tap` is added to each.
template <bool Multicast = false>
WS_DEVICE void tma_load_im2col(u32 to, const TensorMap& map, u32 barrier, const int (&at)[3], const u16 (&tap)[1],
                               u16 blocks = 0) {
#define WS_OPERANDS "r"(to), "l"(&map), "r"(barrier), "r"(at[0]), "r"(at[1]), "r"(at[2]), "h"(tap[0])
#define WS_ADDRESSES " [%0], [%1, {%3, %4, %5}], [%2], {%6}"
  WS_TMA_IM2COL("3d", "%7")
#undef WS_OPERANDS
#undef WS_ADDRESSES
}
template <bool Multicast = false>
WS_DEVICE void tma_load_im2col(u32 to, const TensorMap& map, u32 barrier, const int (&at)[4], const u16 (&tap)[2],
                               u16 blocks = 0) {
#define WS_OPERANDS \
  "r"(to), "l"(&map), "r"(barrier), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "h"(tap[0]), "h"(tap[1])
#define WS_ADDRESSES " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8}"
  WS_TMA_IM2COL("4d", "%9")
#undef WS_OPERANDS
#undef WS_ADDRESSES
}
template <bool Multicast = false>
WS_DEVICE void tma_load_im2col(u32 to, const TensorMap& map, u32 barrier, const int (&at)[5], const u16 (&tap)[3],
                               u16 blocks = 0){
#define WS_OPERANDS                                                                                          \
  "r"(to), "l"(&map), "r"(barrier), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), "h"(tap[0]), \
      "h"(tap[1]), "h"(tap[2])
#define WS_ADDRESSES " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10}"
    WS_TMA_IM2COL("5d", "%11")
#undef WS_OPERANDS
#undef WS_ADDRESSES
}

/// Start a box on its way to L2, where all of the GPU's writes meet it. So, unlike a load, they may come before
/// `griddepcontrol_wait`.
WS_DEVICE void tma_prefetch(const TensorMap& map, const int (&at)[3]) {
  asm volatile(WS_TMA_PREFETCH("3d") " [%0, {%1, %2, %3}];" ::"l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]));
}
WS_DEVICE void tma_prefetch(const TensorMap& map, const int (&at)[5]) {
  asm volatile(WS_TMA_PREFETCH("5d") " [%0, {%1, %2, %3, %4, %5}];"
               :
               : "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]));
}
WS_DEVICE void tma_prefetch_im2col(const TensorMap& map, const int (&at)[3], const u16 (&tap)[1]) {
  asm volatile(WS_TMA_PREFETCH("3d") ".im2col [%0, {%1, %2, %3}], {%4};"
               :
               : "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "h"(tap[0]));
}
WS_DEVICE void tma_prefetch_im2col(const TensorMap& map, const int (&at)[4], const u16 (&tap)[2]) {
  asm volatile(WS_TMA_PREFETCH("4d") ".im2col [%0, {%1, %2, %3, %4}], {%5, %6};"
               :
               : "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "h"(tap[0]), "h"(tap[1]));
}
WS_DEVICE void tma_prefetch_im2col(const TensorMap& map, const int (&at)[5], const u16 (&tap)[3]) {
  asm volatile(WS_TMA_PREFETCH("5d") ".im2col [%0, {%1, %2, %3, %4, %5}], {%6, %7, %8};"
               :
               : "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), "h"(tap[0]), "h"(tap[1]),
                 "h"(tap[2]));
}

/// Stores a box, less the part outside the tensor. A row is cut only at a multiple of 16 bytes, so one that ends
/// elsewhere is overrun.
WS_DEVICE void tma_store(const TensorMap& map, u32 from, const int (&at)[3]) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];"
               :
               : "l"(&map), "r"(from), "r"(at[0]), "r"(at[1]), "r"(at[2])
               : "memory");
}
WS_DEVICE void tma_store(const TensorMap& map, u32 from, const int (&at)[5]) {
  asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5, %6}], [%1];"
               :
               : "l"(&map), "r"(from), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4])
               : "memory");
}
WS_DEVICE void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
/// Waits until all but this thread's last `Pending` groups of stores have read their shared memory.
template <int Pending>
WS_DEVICE void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

}  // namespace ws::ptx
