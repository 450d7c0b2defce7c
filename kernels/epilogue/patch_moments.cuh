// The moments of groups_tma's stored result. A lane has the same two channels in every patch, so it keeps theirs in
// registers until an image ends.
#pragma once
#include "mma/diagonal.cuh"
#include "norm/moments.cuh"

namespace ws::groups {

template <Config C>
class PatchMoments {
 public:
  WS_DEVICE void start(const OutputPatch& patch, const DiagonalMma<C>& warp) {
    WS_UNROLL
    for (int half = 0; half < 2; ++half) {
      const u32 pixel = warp.lane / 4 + 8 * half;
      rows_[half] = smaller(patch.rows_below(warp.y_of(pixel), warp.x_of(pixel)), DiagonalMma<C>::kRows);
      sums_[half] = {};
    }
  }

  /// The lane's values in rows y and y + 1, in a RowPair's order. `norm_x` is read only for joint moments.
  WS_DEVICE void add(int y, const float (&result)[8], const float (&norm_x)[8]) {
    WS_UNROLL
    for (int i = 0; i < 8; ++i) {
      const u32 pair = ptx::pack<kOut>(result[i / 2 * 2], result[i / 2 * 2 + 1]);
      const float stored = i % 2 == 0 ? ptx::unpack<kOut, 0>(pair) : ptx::unpack<kOut, 1>(pair);
      const float x = C.measure == Measure::joint ? norm_x[i] : stored;
      Part& moments = moments_[i % 2];
      // The lane's first pixel is in the result if any of its others is.
      if (Part::kCentred && y == 0 && i < 2 && moments.weight == 0 && rows_[0] > 0) moments.mean = x;
      if (y + i / 4 < rows_[i / 2 % 2]) sums_[i % 2].add(Part::kCentred ? x - moments.mean : x, stored);
    }
  }

  WS_DEVICE void finish(const norm::Carrying& carrying, int patch, int warp_m, int channel, int channels) {
    const auto [is_last, image, place] = carrying.end_at(patch);
    const int lane = ptx::thread_index() % 32, count = rows_[0] + rows_[1];
    WS_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (count > 0) moments_[i].absorb(sums_[i], float(count));
      if (!is_last) continue;
      WS_UNROLL
      for (int distance = 4; distance < 32; distance *= 2) moments_[i].join(moments_[i].in_lane(lane ^ distance));
      if (lane < 4 && channel + i < channels)
        norm::store_part(carrying.view, image, place * C.warps_m + warp_m, channel + i, moments_[i]);
      moments_[i] = {};
    }
  }

 private:
  static constexpr Type kOut = C.result.chain.out;
  using Part = norm::Moments<float, C.measure>;

  Part moments_[2];
  norm::Sums<float> sums_[2];
  int rows_[2] = {};  ///< that are in the result, in each of the lane's two columns
};

}  // namespace ws::groups
