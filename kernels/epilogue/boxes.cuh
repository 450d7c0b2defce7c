// The Hopper kernel's epilogue part. Each warp takes its own rows through shared memory, one box at a time.
#pragma once
#include "epilogue/epilogue.cuh"
#include "epilogue/fragment.cuh"
#include "epilogue/moments.cuh"
#include "epilogue/staging.cuh"
#include "epilogue/vectors.cuh"

namespace ws::hopper {

/// `Rows` is where A's loader has put the warp's 16 rows of each block.
template <const Config& C, class Rows>
class BoxEpilogue {
  using Boxes = Staging<C, Rows>;

 public:
  WS_DEVICE static void init_barriers(u32 shared) { Boxes::init_barriers(shared); }
  WS_DEVICE static void prefetch_maps(const TensorMap* maps) { Boxes::prefetch_maps(maps); }

  WS_DEVICE BoxEpilogue(const Params& p, const TensorMap* maps, u32 shared, int warp, int lane)
      : p_(p),
        staging_(p, maps, shared, warp, lane),
        vectors_(p, lane),
        fragments_(lane),
        moments_(p, maps, shared, warp, lane) {}

  WS_DEVICE void start_tile(const Tile& tile, const Rows& rows) {
    tile_ = tile;
    rows_ = rows;
    staging_.start_tile(rows, tile.column);
  }

  /// Before the main loop, and after the previous kernel: starts the first loads.
  WS_DEVICE void prefetch() {
    load_vectors<C.chain>(vectors_, tile_, rows_);
    staging_.prefetch();
  }

  /// The loop is not unrolled: one copy of the steps compiles in half the time, and stays in the instruction cache.
  template <class Mma>
  WS_DEVICE void finish(const Mma& mma) {
    WS_NO_UNROLL
    for (u32 index = 0; index < kBoxes; ++index) finish_box(mma, index);
    finish_tile();
  }

  /// For a kernel that has other work between the boxes, which must come in order. It may then start the tile
  /// again with other rows, before it calls `finish_tile`.
  template <class Mma>
  WS_DEVICE void finish_box(const Mma& mma, u32 index) {
    if (C.spare_fragments > 0 && index % kAcross == kAcross - 1)
      run_steps<kBoxFragments - C.spare_fragments>(mma, index);
    else run_steps<kBoxFragments>(mma, index);
    staging_.store(index);
    if constexpr (C.moments)
      moments_.measure(staging_.slot(0, index), staging_.slot(Boxes::kFirstOutput - 1, index), rows_, index / kAcross,
                       index % kAcross * kColumns);
  }

  WS_DEVICE void finish_tile() {
    if constexpr (C.moments) moments_.finish(tile_);
  }

  WS_DEVICE void drain() const { Boxes::drain(); }

 private:
  static constexpr Layout kLayout{C};
  static constexpr int kBoxes = kLayout.boxes, kColumns = Boxes::kColumns, kAcross = Boxes::kAcross;
  static constexpr int kBoxFragments = kColumns / 16;

  template <int Count, class Mma>
  WS_DEVICE void run_steps(const Mma& mma, u32 index) {
    Box<Mma, Count> box{*this, mma, index};
    Epilogue<C.input, C.chain>::run(p_.scalars, box);
  }

  /// The first `Taken` fragments of one box, as Epilogue's store.
  template <class Mma, int Taken>
  struct Box {
    static constexpr int kFragments = Taken, kLength = 8;
    BoxEpilogue& self;
    const Mma& mma;
    u32 index;

    template <class Value, class Convert>
    WS_DEVICE void take(Value (&v)[kFragments][8], const Convert& convert) const {
      take_among<0, kBoxes>(v, convert);
      self.staging_.make_room(index);
    }

    template <class Body>
    WS_DEVICE void with_c(const Body& body) const {
      self.staging_.with_c(index, body);
    }
    WS_DEVICE void read_c(int fragment, float (&u)[8]) const { self.fragments_.read(u, slot(0), 16 * fragment); }

    template <int T>
    WS_DEVICE void read(int fragment, float (&u)[8]) const {
      constexpr int kPlane = C.chain.inputs(T);
      if constexpr (C.chain.tensors[T].is_vector())
        self.vectors_.template read<T>(u, self.tile_, self.rows_, index / kAcross, index % kAcross * kColumns,
                                       16 * fragment);
      else self.fragments_.read(u, slot(kPlane), 16 * fragment);
    }

    template <int T>
    WS_DEVICE void write(int fragment, const float (&u)[8]) const {
      constexpr int kPlane = Boxes::kFirstOutput + C.chain.outputs(T);
      self.fragments_.write(slot(kPlane), 16 * fragment, u);
    }
    template <class Value>
    WS_DEVICE void write_result(int fragment, const Value (&v)[8]) const {
      self.fragments_.write(slot(0), 16 * fragment, v);
    }

    WS_DEVICE u32 slot(int plane) const { return self.staging_.slot(plane, index); }

    /// Registers need constant indices, so each box has a branch of its own.
    template <int First, int Count, class Value, class Convert>
    WS_DEVICE void take_among(Value (&v)[kFragments][8], const Convert& convert) const {
      if constexpr (Count == 1) take_from<First * kBoxFragments>(v, convert);
      else if (index < First + Count / 2) take_among<First, Count / 2>(v, convert);
      else take_among<First + Count / 2, Count - Count / 2>(v, convert);
    }

    template <int Fragment, class Value, class Convert>
    WS_DEVICE void take_from(Value (&v)[kFragments][8], const Convert& convert) const {
      u32 bits[8];
      mma.template read<8 * Fragment>(bits);
      WS_UNROLL
      for (int i = 0; i < 8; ++i) v[Fragment % kBoxFragments][i] = convert(bit_cast<AccumulatorOf<C.input>>(bits[i]));
      if constexpr (Fragment % kBoxFragments + 1 < kFragments) take_from<Fragment + 1>(v, convert);
    }
  };

  const Params& p_;
  Boxes staging_;
  TileVectors<C, Rows> vectors_;
  const Fragments<C.chain.out, kLayout.box_row, kLayout.transposed> fragments_;
  TileMoments<C, Rows> moments_;
  Tile tile_{};
  Rows rows_{};
};

}  // namespace ws::hopper
