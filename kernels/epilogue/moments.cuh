// The moments of a Hopper kernel's stored result. Each warp reads its boxes back from shared memory, where they are
// already rounded and a lane can keep to its own columns. It carries their moments from tile to tile, in a strip of
// shared memory, and only at an image's end does its warpgroup join the strips into one part of that image.
#pragma once
#include "norm/moments.cuh"
#include "scheduler/persistent.cuh"

namespace ws::hopper {

template <const Config& C, class Rows>
class TileMoments {
 public:
  WS_DEVICE TileMoments(const Params& p, const TensorMap* maps, u32 shared, int warp, int lane)
      : p_(p),
        target_(reinterpret_cast<const MomentsTarget*>(maps + kMaps)),
        strips_(shared + kStart + warp / 4 * 4 * kStripBytes),
        warp_(warp),
        lane_(lane) {}

  /// The boxes have a block's columns from `column` on. `result` is the one measured, or for joint moments, dy.
  WS_DEVICE void measure(u32 result, u32 norm_x, const Rows& rows, int block, int column) {
    const u32 inside = rows.inside(p_, *target_, block), x = kJoint ? norm_x : result;
    if (inside == 0) return;
    const u32 own = strips_ + warp_ % 4 * kStripBytes + (column + lane_ * kEach % kColumns) * sizeof(Numbers);
    const Run first = row_of(x, 0);
    Part moments[kEach];
    WS_UNROLL
    for (int j = 0; j < kEach; ++j) {
      if (count_ > 0 && has_columns())
        moments[j] = Part::of(count_, ptx::load_shared<Numbers>(own + j * sizeof(Numbers)), 1);
      else if (Part::kCentred) moments[j].mean = value(first, j);
    }
    norm::Sums<float> sums[kEach];
    const auto add = [&](u32 i) {
      const Run run = row_of(x, i), dy = kJoint ? row_of(result, i) : Run{};
      WS_UNROLL
      for (int j = 0; j < kEach; ++j) sums[j].add(value(run, j) - (Part::kCentred ? moments[j].mean : 0), value(dy, j));
    };
    float count = kBoxRows;
    if (inside == (1U << kBoxRows) - 1) {
      WS_UNROLL
      for (u32 i = 0; i < kBoxRows; ++i) add(i);
    } else {
      count = 0;
      WS_NO_UNROLL
      for (u32 i = 0; inside >> i != 0; ++i) {
        if ((inside >> i & 1) == 0) continue;
        add(i);
        count += 1;
      }
    }
    WS_UNROLL
    for (int j = 0; j < kEach; ++j) {
      moments[j].absorb(sums[j], count);
      if (has_columns()) ptx::store_shared(own + j * sizeof(Numbers), moments[j].raw());
    }
    if (column + kColumns == C.tile_n) count_ += count;
  }

  /// Once all of the tile's boxes are measured.
  WS_DEVICE void finish(const Tile& tile) {
    const auto [is_last, image, place] = target_->carrying.end_at(tile.index_m);
    if (!is_last) return;
    const int part = place * (C.warps / 4) + warp_ % C.warps / 4;
    if (lane_ == 0) ptx::store_shared(strips_ + warp_ % 4 * kStripBytes + kCount, count_);
    count_ = 0;
    sync_warpgroup();  // fault: strips-wait
    const int columns = image < target_->images ? smaller(C.tile_n, p_.n - tile.column) : 0;
    WS_NO_UNROLL
    for (int column = warp_ % 4 * 32 + lane_; column < columns; column += 128)
      norm::store_part(target_->carrying.view, image, part, tile.column + column, joined(column));
    sync_warpgroup();
  }

 private:
  static constexpr Layout kLayout{C};
  static constexpr int kMaps = kLayout.maps, kStart = kLayout.strips, kStripBytes = strip_bytes(C);
  static constexpr int kColumns = kLayout.box_columns, kRowBytes = kLayout.box_row, kElement = bytes_of(C.chain.out);
  static constexpr int kEach = larger(kColumns / 32, 1);
  static constexpr bool kJoint = C.measure == Measure::joint;
  using Part = norm::Moments<float, C.measure>;
  using Numbers = typename Part::Numbers;
  using Run = Stored<C.chain.out, kEach>;
  static constexpr int kCount = C.tile_n * sizeof(Numbers);  ///< where a strip has the count of its rows

  WS_DEVICE bool has_columns() const { return kColumns >= 32 || lane_ < kColumns; }
  WS_DEVICE Run row_of(u32 box, u32 i) const {
    return ptx::load_shared<Run>(box + swizzled(i * kRowBytes + lane_ * kEach % kColumns * kElement, kRowBytes));
  }
  WS_DEVICE static float value(const Run& run, int j) { return element_of<C.chain.out, float, kEach>(run, j); }

  /// Ping-pong has barriers 1 and 2.
  WS_DEVICE void sync_warpgroup() const { ptx::sync_named(3 + warp_ / 4, 128); }

  WS_DEVICE Part joined(int column) const {
    Part sum;
    WS_UNROLL
    for (int warp = 0; warp < 4; ++warp) {
      const u32 strip = strips_ + warp * kStripBytes;
      if (const auto count = ptx::load_shared<float>(strip + kCount); count > 0)
        sum.join(Part::of(count, ptx::load_shared<Numbers>(strip + column * sizeof(Numbers)), 1));
    }
    return sum;
  }

  const Params& p_;
  const MomentsTarget* target_;  ///< past the arguments unless the kernel measures
  const u32 strips_;
  const int warp_, lane_;
  float count_ = 0;  ///< of the rows in this warp's strip
};

}  // namespace ws::hopper
