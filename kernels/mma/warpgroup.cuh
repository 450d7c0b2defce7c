// A warpgroup's multiplies through wgmma, and their accumulators.
#pragma once
#include "abi/hopper.hpp"
#include "ptx/wgmma.cuh"

namespace ws::hopper {

/// A thread's share of `blocks_m` blocks of 64 rows. Of every 8 columns it holds two, in rows lane / 4 and 8 below.
template <const Config& C>
class WarpgroupMma {
  /// Gives an accumulator's new total, from the bits of its last k-block's sum.
  struct Plus {
    WS_DEVICE float operator()(int /*index*/, u32 sum, float total) const { return total + bit_cast<float>(sum); }
  };

 public:
  WS_DEVICE void start_tile() {
    WS_UNROLL
    for (float& total : totals_) total = 0;
  }

  /// Starts one k-block's multiplies. `a.descriptor(block, slice)` names 64 rows of A.
  template <class A, class B, class Add = Plus>
  WS_DEVICE void multiply(const A& a, const B& b, bool first, const Add& add = {}) {
    if constexpr (kInTurn) {
      multiply_range<0, 1>(a, b, first);
      wait();
      promote<0>(add);
      multiply_range<1, 2>(a, b, first);
    } else if constexpr (C.product.group_axis == GroupAxis::m) {
      // Blocks of rows that lie wholly past their group's end are skipped.
      if (a.live_rows > 64 * (kBlocks - 1)) multiply_range<0, kBlocks>(a, b, first);
      else if (kBlocks > 1 && a.live_rows > 0) multiply_range<0, larger(kBlocks - 1, 1)>(a, b, first);
    } else {
      multiply_range<0, kBlocks>(a, b, first);
    }
  }

  /// After this, at most the last k-block is still being read.
  template <class Add = Plus>
  WS_DEVICE void wait_for_all_but_last(const Add& add = {}) {
    ptx::wgmma_wait<kPromotes ? 0 : 1>();
    if constexpr (kPromotes) promote<kCount - kHeld>(add);
  }
  WS_DEVICE void wait() const { ptx::wgmma_wait<0>(); }

  /// The bits of 8 accumulators.
  template <int First>
  WS_DEVICE void read(u32 (&v)[8]) const {
    if constexpr (kPromotes) {
      WS_UNROLL
      for (int i = 0; i < 8; ++i) v[i] = bit_cast<u32>(totals_[First + i]);
    } else {
      acc_.template read<First>(v);
    }
  }

 private:
  static constexpr Layout kLayout{C};
  static constexpr Type kA = C.product.quantised ? C.product.a.type : C.input;
  static constexpr Type kB = C.product.quantised ? C.product.b.type : C.input;
  static constexpr int kBlocks = kLayout.blocks_m, kCount = kBlocks * C.tile_n / 2, kSlices = kLayout.k_bytes / 32;
  /// The tensor cores keep fp8 sums in about 14 bits, so each k-block's are promoted: added to true f32 totals.
  static constexpr bool kPromotes = is_fp8(C.input), kInTurn = promotes_in_turn(C);
  static constexpr int kHeldBlocks = kInTurn ? 1 : kBlocks, kHeld = kHeldBlocks * C.tile_n / 2;

  /// Adds all the accumulators to the totals from `First` on.
  template <int First, class Add>
  WS_DEVICE void promote(const Add& add) {
    u32 v[8];
    acc_.template read<First % kHeld>(v);
    WS_UNROLL
    for (int i = 0; i < 8; ++i) totals_[First + i] = add(First + i, v[i], totals_[First + i]);
    if constexpr ((First + 8) % kHeld != 0) promote<First + 8>(add);
  }

  template <int Begin, int End, class A, class B>
  WS_DEVICE void multiply_range(const A& a, const B& b, bool first) {
    ptx::wgmma_fence();  // fault: wgmma-fence
    WS_UNROLL
    for (int k = 0; k < kSlices; ++k)
      multiply_blocks<Begin, End>(a, b.descriptor(0, k), k, k > 0 || !(first || kPromotes));
    ptx::wgmma_commit();
  }

  template <int Block, int End, class A>
  WS_DEVICE void multiply_blocks(const A& a, u64 b, int k, bool add) {
    acc_.template multiply<kA, Block % kHeldBlocks, C.a_along_m, C.b_along_n, C.tile_n, kB>(a.descriptor(Block, k), b,
                                                                                            add);
    if constexpr (Block + 1 < End) multiply_blocks<Block + 1, End>(a, b, k, add);
  }

  ptx::WgmmaAccumulators<kHeldBlocks, C.tile_n> acc_;
  float totals_[kPromotes ? kCount : 1];
};

/// Of the tile's rows, the first that this thread's warp has. It has 16 of each block of 64.
template <const Config& C>
WS_DEVICE u32 first_row_of_warp() {
  const u32 warp = u32(ptx::thread_index()) / 32 % C.warps;
  return warp / 4 * (C.tile_m / C.warps * 4) + warp % 4 * 16;
}

}  // namespace ws::hopper
