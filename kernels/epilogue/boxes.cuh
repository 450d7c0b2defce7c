// The Hopper epilogue. Each warp takes its rows through shared memory one box at a time, and the copy engine moves
// them, which also clips ragged tiles. Staging has room for `C.staging` boxes, so a tile may take several rounds.
#pragma once
#include "epilogue/fragment.cuh"
#include "epilogue/steps.cuh"
#include "load/boxes.cuh"

namespace ws::hopper {

template <Config C, class Corner>
class BoxEpilogue {
 public:
  /// `parity` is the phase of the warp's barrier, which lasts from one tile to the next.
  WS_DEVICE BoxEpilogue(const Params& p, const TensorMap* maps, u32 shared, int warp, int lane, u32& parity,
                        Corner corner, const Tile& tile)
      : p_(p),
        maps_(maps),
        staging_(shared + kLayout.staging + warp * kWarpStaging),
        barrier_(shared + kLayout.total - 8 * (warp + 1)),
        lane_(lane),
        parity_(parity),
        corner_(corner),
        column_(tile.column),
        batch_(tile.batch),
        fragments_(lane) {}

  /// Before the main loop: asks for what the first round reads.
  WS_DEVICE void prefetch() {
    if constexpr (C.chain.has(Step::bias)) load(bias_, Step::bias);
    if constexpr (C.chain.has(Step::scale)) load(scale_, Step::scale);
    if constexpr (C.chain.has(Step::row_bias)) load_row_bias();
    if (p_.scalars.beta != 0) fetch<kMapC, 1>(0);
    else if constexpr (kInputs > 0) fetch<kMapInputs, kInputs>(0);
  }

  WS_DEVICE void finish(Accumulators<C>& acc) {
    float alpha = p_.scalars.alpha;
    if (p_.scalars.beta != 0) {
      add_c(acc);
      alpha = 1;
    }
    WS_UNROLL
    for (int box = 0; box < kBoxes; ++box) {
      if constexpr (kInputs > 0) {
        receive<kMapInputs, kInputs>(box);
      } else {
        if (ptx::elect()) ptx::stores_wait<C.staging - 1>();
        ptx::sync_warp();
      }
      WS_UNROLL
      for (int column = 0; column < kColumns; column += 16) {
        const float* sums = sums_at(acc, box, column);
        float v[8];
        WS_UNROLL
        for (int i = 0; i < 8; ++i) v[i] = alpha * sums[i];
        apply_steps<C.chain>(v, p_.scalars, Io{*this, box, column});
        fragments_.write(slot(0, box), column, v);
      }
      store(box);
    }
  }

  /// Shared memory must outlast the stores that read it.
  WS_DEVICE static void drain() {
    if (ptx::elect()) ptx::stores_wait<0>();
  }

 private:
  static constexpr Layout kLayout{C};
  static constexpr int kBoxes = kLayout.boxes, kColumns = kLayout.box_columns, kAcross = C.tile_n / kColumns;
  static constexpr int kBoxBytes = kLayout.box_bytes, kWarpStaging = kLayout.warp_staging, kBlocks = kLayout.blocks_m;
  static constexpr int kInputs = kLayout.inputs, kCopies = kLayout.copies, kFirstCopy = kLayout.planes - kCopies;
  using Columns = ColumnVector<C.chain.vectors, C.tile_n>;

  struct Io {
    const BoxEpilogue& self;
    int box, column;

    template <Step S>
    WS_DEVICE void read(float (&u)[8]) const {
      if constexpr (S == Step::bias || S == Step::scale) {
        (S == Step::bias ? self.bias_ : self.scale_).read(u, box % kAcross * kColumns + column, self.lane_);
      } else if constexpr (S == Step::row_bias) {
        WS_UNROLL
        for (int i = 0; i < 8; ++i) u[i] = widen<C.chain.vectors, float>(self.row_bias_[box / kAcross][i / 2 % 2]);
      } else {
        self.fragments_.read(u, self.slot(S == Step::gate ? kInputs - 1 : 0, box), column);
      }
    }
    template <int Index>
    WS_DEVICE void copy(const float (&u)[8]) const {
      self.fragments_.write(self.slot(kFirstCopy + Index, box), column, u);
    }
  };

  WS_DEVICE static float* sums_at(Accumulators<C>& acc, int box, int column) {
    return &acc.v[box / kAcross][(box % kAcross * kColumns + column) / 2];
  }
  WS_DEVICE u32 slot(int plane, int box) const { return staging_ + (plane * C.staging + box % C.staging) * kBoxBytes; }
  WS_DEVICE auto place(int box) const { return corner_.box(box / kAcross, column_ + box % kAcross * kColumns); }

  WS_DEVICE void load(Columns& columns, Step step) const {
    const Vector& vector = p_.vectors[int(step)];
    columns.load(vector.address + batch_ * vector.batch_stride, vector.stride, column_, p_.n, lane_);
  }

  WS_DEVICE void load_row_bias() {
    const Vector& vector = p_.vectors[int(Step::row_bias)];
    WS_UNROLL
    for (int i = 0; i < 2 * kBlocks; ++i) {
      const int row = corner_.row + i / 2 * 64 + i % 2 * 8 + lane_ / 4;
      const Address at = vector.address + row * vector.stride;
      row_bias_[i / 2][i % 2] = row < p_.m ? ptx::load_global<Bits<C.chain.vectors>>(at) : 0;
    }
  }

  /// Starts loading the round from box `first` of `Count` tensors, one to a plane.
  template <int FirstMap, int Count>
  WS_DEVICE void fetch(int first) const {
    ptx::sync_warp();  // every lane has read what this overwrites
    if (!ptx::elect()) return;
    ptx::stores_wait<0>();
    ptx::mbarrier_expect(barrier_, Count * C.staging * kBoxBytes);
    WS_UNROLL
    for (int i = 0; i < Count * C.staging; ++i) {
      const int plane = i / C.staging, box = first + i % C.staging;
      ptx::load_box(slot(plane, box), maps_[FirstMap + plane], barrier_, place(box).at);
    }
  }

  /// Returns once `box` of the tensors is in shared memory. Their first round has been asked for already.
  template <int FirstMap, int Count>
  WS_DEVICE void receive(int box) {
    if (box % C.staging != 0) return;
    if (box > 0) fetch<FirstMap, Count>(box);
    ptx::mbarrier_wait(barrier_, parity_);
    parity_ ^= 1;
  }

  /// beta is a run-time argument, so this is a pass of its own that most calls jump over.
  WS_DEVICE void add_c(Accumulators<C>& acc) {
    WS_UNROLL
    for (int box = 0; box < kBoxes; ++box) {
      receive<kMapC, 1>(box);
      WS_UNROLL
      for (int column = 0; column < kColumns; column += 16) {
        float* sums = sums_at(acc, box, column);
        float c[8];
        fragments_.read(c, slot(0, box), column);
        WS_UNROLL
        for (int i = 0; i < 8; ++i) sums[i] = p_.scalars.alpha * sums[i] + p_.scalars.beta * c[i];
      }
    }
    if constexpr (kInputs > 0) fetch<kMapInputs, kInputs>(0);
  }

  WS_DEVICE void store(int box) const {
    ptx::fence_async_proxy();
    ptx::sync_warp();
    if (!ptx::elect()) return;
    ptx::store_box(maps_[kMapOut], slot(0, box), place(box).at);
    WS_UNROLL
    for (int i = 0; i < kCopies; ++i)
      ptx::store_box(maps_[kMapInputs + kInputs + i], slot(kFirstCopy + i, box), place(box).at);
    ptx::stores_commit();
  }

  const Params& p_;
  const TensorMap* maps_;
  u32 staging_, barrier_;
  int lane_;
  u32& parity_;
  Corner corner_;
  int column_, batch_;
  Fragments<C.chain.out, kLayout.box_row> fragments_;
  Columns bias_, scale_;
  Bits<C.chain.vectors> row_bias_[kBlocks][2];
};

}  // namespace ws::hopper
