// Moves a box of the Hopper epilogue with a warp's own loads and stores, for tensors that the copy engine cannot take:
// rows that are not whole 16-byte chunks, pixels that are unevenly spaced, or channels that are not contiguous.
#pragma once
#include "abi/hopper.hpp"
#include "element.cuh"

namespace ws::hopper {

template <Config C>
class BoxByHand {
 public:
  /// `at` is the box's column, row and batch.
  WS_DEVICE BoxByHand(const Params& p, const TensorMap& slot, u32 box, const int (&at)[3], int lane)
      : p_(p), sheet_(reinterpret_cast<const HandSheet&>(slot)), box_(box), at_(at), lane_(lane) {}

  WS_DEVICE void load() const {
    WS_NO_UNROLL
    for (int first = 0; first < kTurns; first += kAtOnce) {
      Run runs[kAtOnce] = {};  // loaded together, so that their latencies overlap
      WS_UNROLL
      for (int i = 0; i < kAtOnce; ++i)
        if (is_inside(first + i)) runs[i] = ptx::load_global<Run>(global(first + i));
      WS_UNROLL
      for (int i = 0; i < kAtOnce; ++i) ptx::store_shared(shared(first + i), runs[i]);
    }
  }

  WS_DEVICE void store() const {
    WS_UNROLL_BY(kAtOnce)
    for (int turn = 0; turn < kTurns; ++turn)
      if (is_inside(turn)) ptx::store_global(global(turn), ptx::load_shared<Run>(shared(turn)));
  }

 private:
  static constexpr Layout kLayout{C};
  static constexpr int kElement = bytes_of(C.chain.out), kRun = C.by_hand.vector, kAcross = kLayout.box_columns / kRun;
  static constexpr int kTurns = kBoxRows * kAcross / 32, kAtOnce = smaller(kTurns, kRun*kElement > 4 ? 2 : 8);
  using Run = Pack<Bits<C.chain.out>, kRun>;

  // Neighbouring lanes take neighbours in memory.
  WS_DEVICE int row(int turn) const { return C.by_hand.along_rows ? lane_ % kBoxRows : (32 * turn + lane_) / kAcross; }
  WS_DEVICE int column(int turn) const {
    return kRun * (C.by_hand.along_rows ? (32 * turn + lane_) / kBoxRows : (32 * turn + lane_) % kAcross);
  }

  WS_DEVICE bool is_inside(int turn) const { return at_[1] + row(turn) < p_.m && at_[0] + column(turn) < p_.n; }
  WS_DEVICE u32 shared(int turn) const {
    return box_ + swizzled(row(turn) * kLayout.box_row + column(turn) * kElement, kLayout.box_row);
  }
  WS_DEVICE Address global(int turn) const {
    const View& view = sheet_.view;
    int digits[4];
    sheet_.rows.template split<C.by_hand.flat>(at_[1] + row(turn), digits);
    return view.address + at_[2] * view.batch + dot(digits, view.rows) + (at_[0] + column(turn)) * view.column;
  }

  const Params& p_;
  const HandSheet& sheet_;
  u32 box_;
  const int (&at_)[3];
  int lane_;
};

}  // namespace ws::hopper
