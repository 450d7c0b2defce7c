// Threads gather a tile of an operand with any strides, padding or resampling into shared memory.
#pragma once
#include "abi/tiled.hpp"
#include "element.cuh"

namespace ws::tiled {

/// One side's share of an element's place: the other side's is added to it.
struct Site {
  i64 offset;
  int position[3];
  bool inside;
};

template <Index Kind>
WS_DEVICE Site locate(const Side& side, int index) {
  int coords[4];
  side.index.decompose<Kind == Index::flat>(index, coords);
  Site site{dot(coords, side.strides), {}, index < side.index.size};
  if constexpr (Kind == Index::pixels || Kind == Index::taps) {
    WS_UNROLL
    for (int axis = 0; axis < 3; ++axis)
      site.position[axis] = int(u32(coords[axis + int(Kind == Index::pixels)]) * side.steps[axis]);
  }
  return site;
}

template <Config C, bool IsA>
class Gather {
 public:
  WS_DEVICE Gather(const Source& source, int batch, int first)
      : source_(source), fast_(ptx::thread_index() % kLanes * kVector), slow_(ptx::thread_index() / kLanes) {
    WS_UNROLL
    for (int i = 0; i < kOuters; ++i) {
      outer_[i] = locate<kForm.outer>(source.outer, first + outer_at(i));
      outer_[i].offset += i64(source.address) + source.offset + batch * source.batch_stride;
      WS_UNROLL
      for (int axis = 0; axis < 3; ++axis)
        outer_[i].position[axis] = int(u32(outer_[i].position[axis]) + source.origin[axis]);
    }
    if constexpr (kPlain) {
      outer_[0].offset += k_at(0) * source.k.strides[3];
      outers_left_ = source.outer.index.size - first - outer_at(0);
      k_left_ = source.k.index.size - k_at(0);
    }
  }

  /// For a matrix: takes the terms from `k` on as zeros.
  WS_DEVICE void stop_at(int k) { k_left_ = k - k_at(0); }

  /// Starts fetching the tile from `k`. `finish` must follow, after other work has hidden the latency.
  WS_DEVICE void start(u32 tile, int k) {
    if constexpr (kPlain) start_plainly(tile, k);
    else start_anywhere(tile, k);
  }

  WS_DEVICE void finish(u32 tile) const {
    WS_UNROLL
    for (int at = 0; !kAsync && at < kKTurns * kOuters; ++at) {
      const int j = at / kOuters, i = at % kOuters;
      if (!has_work(i, j)) continue;
      if constexpr (kTransposes) {
        const auto elements = bit_cast<Pack<Bits<C.input>, kVector>>(held_[j][i]);
        WS_UNROLL
        for (int e = 0; e < kVector; ++e) ptx::store_shared(tile + offset(i, j) + e * kPitch, elements.v[e]);
      } else {
        ptx::store_shared(tile + offset(i, j), held_[j][i]);
      }
    }
  }

 private:
  static constexpr Layout kLayout{C};
  static constexpr SourceForm kForm = IsA ? C.a : C.b;
  static constexpr SharedTile kTile = IsA ? kLayout.a : kLayout.b;
  static constexpr int kExtent = IsA ? C.tile_m : C.tile_n, kVector = kForm.vector, kPitch = kTile.pitch;
  static constexpr int kElement = kTile.element, kBytes = kVector * kElement, kFirstAxis = 3 - kForm.axes;
  static constexpr bool kKMajor = kForm.k_major, kStoredKMajor = kTile.k_major;
  static constexpr bool kTransposes = kVector > 1 && kKMajor != kStoredKMajor;
  static constexpr bool kAsync = C.async && kBytes >= 4 && !kTransposes;
  /// A matrix: every thread's accesses lie at the same distances from its first.
  static constexpr bool kPlain = kForm.outer == Index::flat && kForm.k == Index::flat;

  // Neighbouring threads take neighbouring vectors, along the operand's fast direction.
  static constexpr int kFast = kKMajor ? C.tile_k : kExtent, kSlow = kKMajor ? kExtent : C.tile_k;
  static constexpr int kLanes = smaller(kFast / kVector, kLayout.threads), kRows = kLayout.threads / kLanes;
  static constexpr int kFastTurns = kFast / kVector / kLanes, kSlowTurns = ceil_div(kSlow, kRows);
  static constexpr int kOuters = kKMajor ? kSlowTurns : kFastTurns, kKTurns = kKMajor ? kFastTurns : kSlowTurns;

  using Held = Either<(kBytes < 4), Either<kBytes == 1, u8, u16>, Pack<u32, ceil_div(kBytes, 4)>>;

  WS_DEVICE int outer_at(int i) const { return kKMajor ? slow_ + i * kRows : fast_ + i * kLanes * kVector; }
  WS_DEVICE int k_at(int j) const { return kKMajor ? fast_ + j * kLanes * kVector : slow_ + j * kRows; }
  WS_DEVICE bool has_work(int i, int j) const {
    return kSlow % kRows == 0 || (kKMajor ? outer_at(i) : k_at(j)) < kSlow;
  }
  WS_DEVICE u32 offset(int i, int j) const {
    constexpr SharedTile kStored = kTile;
    return kStored.offset(outer_at(0), k_at(0)) + kStored.offset(outer_at(i) - outer_at(0), k_at(j) - k_at(0));
  }

  WS_DEVICE void start_plainly(u32 tile, int k) {
    const i64 outer_stride = kVector > 1 && !kKMajor ? kElement : source_.outer.strides[3],
              k_stride = kVector > 1 && kKMajor ? kElement : source_.k.strides[3];
    const Address corner = outer_[0].offset + k * k_stride;
    WS_UNROLL
    for (int at = 0; at < kKTurns * kOuters; ++at) {
      const int j = at / kOuters, i = at % kOuters, outer = outer_at(i) - outer_at(0), inner = k_at(j) - k_at(0);
      if (!has_work(i, j)) continue;
      const bool outer_inside = outer < outers_left_;  // fault: matrix-edge
      fetch(tile, i, j, corner + outer * outer_stride + inner * k_stride, outer_inside && k + inner < k_left_);
    }
  }

  WS_DEVICE void start_anywhere(u32 tile, int k) {
    WS_UNROLL
    for (int j = 0; j < kKTurns; ++j) {
      const Site inner = locate<kForm.k>(source_.k, k + k_at(j));
      WS_UNROLL
      for (int i = 0; i < kOuters; ++i) {
        if (!has_work(i, j)) continue;
        Address from = 0;
        const bool valid = find(outer_[i], inner, from);
        fetch(tile, i, j, from, valid);
      }
    }
  }

  WS_DEVICE void fetch(u32 tile, int i, int j, Address from, bool valid) {
    if constexpr (kAsync) ptx::cp_async<kBytes>(tile + offset(i, j), from, valid);
    else held_[j][i] = valid ? ptx::load_global<Held>(from) : Held{};
  }

  /// Whether the element exists, and where.
  WS_DEVICE bool find(const Site& outer, const Site& inner, Address& address) const {
    bool valid = outer.inside && inner.inside;  // fault: image-edge
    address = outer.offset + inner.offset;      // fault: gather-address
    WS_UNROLL
    for (int axis = kFirstAxis; axis < 3; ++axis) {
      const u32 position = u32(outer.position[axis]) + inner.position[axis];
      valid = valid && position < u32(source_.limit[axis]);
      if constexpr (kForm.resample != Resample::none) {
        int stored = int(position & ~0U >> 1);
        const int between = source_.factor[axis].pop(stored);
        if constexpr (kForm.resample == Resample::spread) valid = valid && between == 0;
        address += stored * source_.axis_strides[axis];
      }
    }
    return valid;
  }

  const Source& source_;
  int fast_, slow_, outers_left_ = 0, k_left_ = 0;
  Site outer_[kOuters];
  Held held_[kKTurns][kOuters];
};

}  // namespace ws::tiled
