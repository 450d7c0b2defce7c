// The multiply for 8-bit operands with scales for blocks. A k-block lies within one block of each, so its sums take
// their scales as they are promoted to f32.
#pragma once
#include "element.cuh"
#include "mma/warpgroup.cuh"

namespace ws::hopper {

template <const Config& C>
class ScaledMma : public WarpgroupMma<C> {
 public:
  template <class A, class B>
  WS_DEVICE void multiply(const A& a, const B& b, bool first) {
    constexpr ScaleTile kRows = kLayout.a_scales, kColumns = kLayout.b_scales;
    constexpr u32 kFirst = kLayout.a_bytes + kLayout.b_bytes;
    WS_UNROLL
    for (int i = 0; i < kBlocks * kRowsHeld; ++i) {
      const u32 offset = kRows.offset(row_ + i / kRowsHeld * 64 + i % kRowsHeld * 8, 0);
      rows_[i] = C.product.a.is_scaled() ? ptx::load_shared<float>(a.stage + kFirst + offset) : 1;
    }
    columns_at_ = a.stage + kFirst + kRows.bytes;
    WS_UNROLL
    for (int i = 0; i < kRuns; ++i)
      runs_[i] = C.product.b.is_scaled() ? ptx::load_shared<float>(columns_at_ + kColumns.offset(i * kRun, 0)) : 1;
    WarpgroupMma<C>::multiply(a, b, first, adder());
  }

  WS_DEVICE void wait_for_all_but_last() { WarpgroupMma<C>::wait_for_all_but_last(adder()); }

 private:
  static constexpr Layout kLayout{C};
  static constexpr int kBlocks = kLayout.blocks_m;
  /// A thread has two rows of each block, which in any longer run than 1 share their scale.
  static constexpr int kRowsHeld = C.product.a.outer_run == 1 ? 2 : 1;
  /// Scales for runs of columns are held. Those of single columns are too many.
  static constexpr bool kEachColumn = C.product.b.outer_run == 1;
  static constexpr int kRun = C.product.b.outer_run > 1 ? kLayout.b_scales.outer_run : C.tile_n;
  static constexpr int kRuns = C.tile_n / kRun;

  WS_DEVICE auto adder() {
    return [this](int index, u32 bits, float total) {
      const int block = index / (C.tile_n / 2), column = index % (C.tile_n / 2) / 4 * 8;
      if (kEachColumn && index % 4 == 0) pair_ = ptx::load_shared<Pack<float, 2>>(columns_at_ + 4 * (column + column_));
      const float of_column = kEachColumn ? pair_.v[index % 2] : runs_[column / kRun];
      return fmaf(float(bit_cast<AccumulatorOf<C.product.a.type>>(bits)),
                  rows_[block * kRowsHeld + index / 2 % kRowsHeld] * of_column, total);
    };
  }

  const u32 row_ = first_row_of_warp<C>() + ptx::thread_index() % 32 / 4, column_ = ptx::thread_index() % 4 * 2;
  u32 columns_at_ = 0;
  float rows_[kBlocks * kRowsHeld]{}, runs_[kRuns]{};
  Pack<float, 2> pair_{};
};

}  // namespace ws::hopper
