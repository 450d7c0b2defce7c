// Depthwise convolution and narrow groups, on tensor cores. Under one tap, 8 neighbouring channels meet a
// block-diagonal 8 x 8 matrix. That multiplies many zeros, but converts nothing, and is still faster than FMAs.
// Each row of the patch that a warp fetches serves every row of the window.
#pragma once
#include "load/group_filters.cuh"
#include "load/group_patch.cuh"
#include "ptx/mma.cuh"

namespace ws::groups {

template <Config C>
class DiagonalMma {
 public:
  static constexpr Layout kLayout{C};
  static constexpr int kRows = kLayout.rows;

  /// Where pixel `index` of a warp's first 16 lies in the patch.
  WS_DEVICE u32 y_of(u32 index) const {
    return (C.patch_w == 8 ? 2 * warp_m_ + index / 8 : warp_m_ / ceil_div(C.patch_w, 16)) * kRows;
  }
  WS_DEVICE u32 x_of(u32 index) const { return (16 * warp_m_ + index) % C.patch_w; }

  template <int KChunks>
  WS_DEVICE void multiply(u32 patch, u32 first_k_chunk, const Weights<C, KChunks>& weights) {
    const u32 k_chunk = first_k_chunk + lane / 16 % KChunks, column = k_chunk / kGroupChunks;
    const u32 first = patch + column / kS * kPlanePitch + y_of(lane % 16) * kStrideH * kRowPitch +
                      column_at<C>(x_of(lane % 16) * kStrideW + column % kS * kDilationW) +
                      16 * (chunk / kGroupChunks * kGroupChunks + k_chunk % kGroupChunks);
    WS_UNROLL
    for (int y = 0; y < span_of(kRows, kR, kStrideH, kDilationH); ++y) {
      u32 a[2 * KChunks];
      const u32 repeated = swizzled(first + y % kPeriod * kRowPitch, kSwizzle);
      ptx::ldmatrix(a, repeated + y / kPeriod * kPeriod * kRowPitch);
      WS_UNROLL
      for (int r = 0; r < kR; ++r) {
        const int top = y - r * kDilationH;
        if (top >= 0 && top % kStrideH == 0 && top / kStrideH < kRows)
          ptx::mma<C.input>(acc[top / kStrideH], a, weights.of_row[r]);
      }
    }
  }

  const u32 lane = ptx::thread_index() % 32, chunk = u32(ptx::thread_index()) / 32 % kChunks;
  float acc[kRows][4] = {};

 private:
  static constexpr int kChunks = kLayout.chunks, kGroupChunks = ceil_div(C.group, 8);
  static constexpr int kRowPitch = kLayout.row_pitch, kPlanePitch = kLayout.plane_pitch;
  static constexpr int kPhaseW = kLayout.phase_w, kSwizzle = kLayout.swizzle;
  static constexpr int kR = C.window[1], kS = C.window[2], kStrideH = C.stride[1], kStrideW = C.stride[2];
  static constexpr int kDilationH = C.dilation[1], kDilationW = C.dilation[2];
  /// The swizzle repeats every 8 pixels, and so after this many rows.
  static constexpr int kPeriod = kSwizzle == 16 ? 1 : 8 / smaller(kPhaseW & -kPhaseW, 8);

  const u32 warp_m_ = C.warps_m > 1 ? u32(ptx::thread_index()) / 32 / kChunks : 0;
};

}  // namespace ws::groups
