// Moves a box of the Hopper epilogue with a warp's own loads and stores, for tensors that the copy engine cannot take:
// rows that are not whole 16-byte chunks, pixels that are unevenly spaced, or channels that are not contiguous.
#pragma once
#include "abi/hopper.hpp"
#include "element.cuh"

namespace ws::hopper {

template <Config C>
class BoxByHand {
 public:
  /// `at` is the box's column, row and batch. A lane keeps its place along the tensor's contiguous direction.
  WS_DEVICE BoxByHand(const Params& p, const TensorMap& slot, u32 box, const int (&at)[3], int lane)
      : sheet_(reinterpret_cast<const HandSheet&>(slot)),
        box_(box),
        row_(kAlongRows ? lane % kLanes * kRun : lane / kLanes),
        column_(kAlongRows ? lane / kLanes : lane % kLanes * kRun),
        first_row_(at[1] + row_),
        rows_left_(p.m - first_row_),
        columns_left_(p.n - at[0] - column_),
        first_(sheet_.view.address + at[2] * sheet_.view.batch + (at[0] + column_) * sheet_.view.column +
               (kEven ? row_offset(0) : 0)) {}

  /// Starts the loads, which `wait` ends.
  WS_DEVICE void load() const {
    WS_NO_UNROLL
    for (int first = 0; first < kTurns; first += kAtOnce) {
      Run runs[kAtOnce] = {};  // loaded together, so that their latencies overlap
      WS_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const int turn = first + i;
        if constexpr (kAsync) ptx::copy_async<sizeof(Run)>(shared(turn), global(turn), is_inside(turn));
        else if (is_inside(turn)) runs[i] = ptx::load_global<Run>(global(turn));
      }
      WS_UNROLL
      for (int i = 0; !kAsync && i < kAtOnce; ++i) ptx::store_shared(shared(first + i), runs[i]);
    }
  }

  WS_DEVICE static void wait() {
    if constexpr (kAsync) ptx::copy_async_commit(), ptx::copy_async_wait<0>();
    ptx::sync_warp();
  }

  WS_DEVICE void store() const {
    constexpr int kBatch = smaller(kTurns, sizeof(Run) > 4 ? 4 : 8);
    WS_NO_UNROLL
    for (int first = 0; first < kTurns; first += kBatch) {
      Run runs[kBatch];
      WS_UNROLL
      for (int i = 0; i < kBatch; ++i) runs[i] = ptx::load_shared<Run>(shared(first + i));
      WS_UNROLL
      for (int i = 0; i < kBatch; ++i)
        if (is_inside(first + i)) ptx::store_global(global(first + i), runs[i]);
    }
  }

 private:
  static constexpr Layout kLayout{C};
  static constexpr bool kAlongRows = C.by_hand.along_rows, kEven = kAlongRows || C.by_hand.flat;
  static constexpr int kElement = bytes_of(C.chain.out), kRun = C.by_hand.vector, kColumns = kLayout.box_columns;
  using Run = Pack<Bits<C.chain.out>, kRun>;
  static constexpr bool kAsync = sizeof(Run) >= 4;

  // A row of over 32 runs takes several turns.
  static constexpr int kAcross = (kAlongRows ? kBoxRows : kColumns) / kRun, kLanes = smaller(kAcross, 32);
  static constexpr int kLaps = kAcross / kLanes, kLines = 32 / kLanes;
  static constexpr int kTurns = kBoxRows * kColumns / kRun / 32, kAtOnce = smaller(kTurns, kAsync ? 4 : kEven ? 16 : 8);

  WS_DEVICE static int rows_on(u32 turn) { return kAlongRows ? 0 : int(turn / kLaps * kLines); }
  WS_DEVICE static int columns_on(u32 turn) { return int(kAlongRows ? turn * kLines : turn % kLaps * 32 * kRun); }

  WS_DEVICE bool is_inside(int turn) const { return rows_on(turn) < rows_left_ && columns_on(turn) < columns_left_; }
  WS_DEVICE u32 shared(int turn) const {
    const int row = row_ + rows_on(turn), column = column_ + columns_on(turn);
    if constexpr (kLayout.transposed) return box_ + swizzled((column * kBoxRows + row) * kElement, kBoxRows * kElement);
    else return box_ + swizzled(row * kLayout.box_row + column * kElement, kLayout.box_row);
  }
  WS_DEVICE i64 row_offset(int rows) const {
    int digits[4];
    sheet_.rows.template split<C.by_hand.flat>(first_row_ + rows, digits);
    return dot(digits, sheet_.view.rows);
  }
  WS_DEVICE Address global(int turn) const {
    return first_ + columns_on(turn) * sheet_.view.column +
           (kEven ? rows_on(turn) * sheet_.view.rows[3] : row_offset(rows_on(turn)));
  }

  const HandSheet& sheet_;
  u32 box_;
  int row_, column_, first_row_, rows_left_, columns_left_;
  Address first_;
};

}  // namespace ws::hopper
