// Operands in shared memory as wgmma sees them, and a warpgroup's accumulators.
#pragma once
#include "abi/hopper.hpp"
#include "ptx/wgmma.cuh"

namespace ws::hopper {

/// A swizzled tile of 16-bit values. With k contiguous, it is one row of `RowBytes` for each m (or n), and `Pitch`
/// bytes lie between groups of 8 rows. Otherwise it is panels of `RowBytes` across m by `TileK` rows down k.
template <bool KContiguous, int RowBytes, int TileK, int Pitch = 8 * RowBytes>
class SharedOperand {
 public:
  WS_DEVICE explicit SharedOperand(u32 address) : low_((address & 0x3ffff) >> 4 | kLeading >> 4 << 16) {}

  /// The descriptor of k = 16 * `k_step` onwards, `bytes` into the tile.
  WS_DEVICE u64 descriptor(int bytes, int k_step) const {
    constexpr u32 kSwizzle = RowBytes == 128 ? 1 : RowBytes == 64 ? 2 : 3;
    constexpr int kStepBytes = KContiguous ? 32 : 16 * RowBytes;
    return u64(Pitch >> 4 | kSwizzle << 30) << 32 | (low_ + ((bytes + k_step * kStepBytes) >> 4));
  }

 private:
  static constexpr u32 kLeading = KContiguous ? 16 : TileK * RowBytes;
  u32 low_;
};

/// A thread's share of `blocks_m` blocks of 64 rows. Of every 8 columns it holds two, in rows lane / 4 and 8 below.
template <Config C>
struct Accumulators {
  static constexpr Layout kLayout{C};
  static constexpr int kBlocks = kLayout.blocks_m;
  float v[kBlocks][C.tile_n / 2];

  /// Starts one stage's multiplies. `a.descriptor(block, k_step)` names 64 rows of A.
  template <class A>
  WS_DEVICE void multiply(const A& a, u32 b_address, bool add) {
    const SharedOperand<!C.b_along_n, kLayout.b_row, C.tile_k> b(b_address);
    ptx::wgmma_fence();
    WS_UNROLL
    for (int k = 0; k < C.tile_k / 16; ++k) {
      WS_UNROLL
      for (int block = 0; block < kBlocks; ++block)
        ptx::wgmma<C.input, C.a_along_m, C.b_along_n>(v[block], a.descriptor(block, k), b.descriptor(0, k),
                                                      int(add || k > 0));
    }
    ptx::wgmma_commit();
  }

  WS_DEVICE void wait_for_all_but_last() const { ptx::wgmma_wait<1>(); }

  WS_DEVICE void wait() {
    ptx::wgmma_wait<0>();
    WS_UNROLL
    for (auto& block : v) {
      WS_UNROLL
      for (float& value : block) ptx::pin(value);
    }
  }
};

}  // namespace ws::hopper
