// The filter gradient of narrow groups, on tensor cores. A warp takes 8 channels and two columns of the window. It
// multiplies them by 8 filters over 16 pixels at a time, and keeps the sums that lie in the diagonal's blocks. Each row
// of x that it fetches serves every row of the window.
#pragma once
#include "epilogue/scatter.cuh"
#include "load/group_patch.cuh"
#include "ptx/mma.cuh"
#include "ptx/sync.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::groups {

template <Config C>
class WgradKernel {
 public:
  using Args = WgradArguments;

  WS_DEVICE explicit WgradKernel(const Args& args)
      : args_(args),
        slice_(ptx::block_index()),
        first_channel_(args.tiles_n.pop(slice_) * C.tile_n),
        first_tap_(2 * (args.column_shares.pop(slice_) * C.warps_m + warp_ / kChunks)),
        t_(args.x.axes[0].window.pop(slice_)) {}

  WS_DEVICE void run() {
    if (ptx::thread_index() == 0) ptx::store_shared(shared_, Pack<u32, 4>{});
    follow_previous_kernel();
    fetch(slice_, 0);
    u32 slot = 0;
    WS_NO_UNROLL
    for (int index = slice_; index < args_.patches; index += args_.slices) {
      ptx::cp_async_wait<0>();
      ptx::sync_block();
      fetch(index + args_.slices, slot ^ 1);
      if (first_tap_ < kS) multiply(patch_of(args_.x, index), stage(slot));
      slot ^= 1;
    }
    finish();
  }

 private:
  static constexpr Layout kLayout{C}, kYLayout{for_gradient(C)};
  static constexpr int kChunks = kLayout.chunks, kSpanH = kLayout.span_h, kStageBytes = wgrad_stage_bytes(C);
  static constexpr int kRowPitch = kLayout.row_pitch, kYAt = kLayout.plane_pitch, kYRowPitch = kYLayout.row_pitch;
  static constexpr int kR = C.window[1], kS = C.window[2], kStrideH = C.stride[1], kStrideW = C.stride[2];
  static constexpr int kDilationD = C.dilation[0], kDilationH = C.dilation[1], kDilationW = C.dilation[2];

  WS_DEVICE static OutputPatch patch_of(const Windows& image, int index) {
    return {image, index, C.patch_h, C.patch_w};
  }
  WS_DEVICE u32 stage(u32 slot) const { return shared_ + kWgradZeros + slot * kStageBytes; }

  WS_DEVICE void fetch(int index, u32 slot) const {
    if (index >= args_.patches) return;
    const int channels = args_.result.columns;
    load_plane<C>(stage(slot), patch_of(args_.x, index), t_ * kDilationD, first_channel_, channels);
    load_plane<for_gradient(C)>(stage(slot) + kYAt, patch_of(args_.y, index), 0, first_channel_, channels);
    ptx::cp_async_commit();
  }

  /// Past the last output y is zero, but x may be infinite there. So those rows are skipped, and those columns of x
  /// are read from the zeros.
  WS_DEVICE void multiply(const OutputPatch& patch, u32 stage) {
    const u32 chunk_at = stage + 16 * (warp_ % kChunks);
    u32 y[round_up(C.patch_h, 2)][2];
    WS_UNROLL
    for (int row = 0; row < C.patch_h; row += 2) {
      u32 two_rows[4];
      const u32 own_row = row + (row + 1 < C.patch_h ? lane_ / 16 : 0);
      ptx::ldmatrix<true>(two_rows, chunk_at + kYAt + own_row * kYRowPitch + column_at<for_gradient(C)>(lane_ % 16));
      WS_UNROLL
      for (int i = 0; i < 4; ++i) y[row + i / 2][i % 2] = two_rows[i];
    }

    const int pixel = lane_ / 16 * 8 + lane_ % 8, tap = smaller(first_tap_ + lane_ / 8 % 2, kS - 1);
    const bool exists = patch.first_column() + pixel < args_.x.axes[2].outputs;
    const u32 first = exists ? chunk_at + column_at<C>(pixel * kStrideW + tap * kDilationW) : shared_;
    const u32 pitch = exists ? kRowPitch : 0;
    const int rows = args_.x.axes[1].outputs - patch.first_row();
    if (rows >= C.patch_h) multiply_rows<true>(y, first, pitch, rows);
    else multiply_rows<false>(y, first, pitch, rows);
  }

  template <bool Whole>
  WS_DEVICE void multiply_rows(const u32 (&y)[round_up(C.patch_h, 2)][2], u32 first, u32 pitch, int rows) {
    WS_UNROLL
    for (int row = 0; row < kSpanH; ++row) {
      u32 x[4];
      ptx::ldmatrix<true>(x, first + row * pitch);
      WS_UNROLL
      for (int r = 0; r < kR; ++r) {
        const int top = row - r * kDilationH, output = top / kStrideH;
        if (top >= 0 && top % kStrideH == 0 && output < C.patch_h && (Whole || output < rows))
          ptx::mma<C.input>(acc_[r], x, y[output]);
      }
    }
  }

  WS_DEVICE void finish() const {
    const int channel = lane_ / 4, taps = args_.x.axes[0].window.value * kR * kS;
    WS_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int filter = lane_ % 4 * 2 + i % 2, s = first_tap_ + i / 2;
      const int column = first_channel_ + 8 * (warp_ % kChunks) + filter;
      if (channel / C.group != filter / C.group || s >= kS || column >= args_.result.columns) continue;
      const Scatter<C.input, C.result> scatter(args_.result, slice_, column);
      WS_UNROLL
      for (int r = 0; r < kR; ++r) {
        const int tap = (t_ * kR + r) * kS + s;
        scatter.finish((args_.flipped ? taps - 1 - tap : tap) * C.group + channel % C.group, {acc_[r][i]});
      }
    }
  }

  const Args& args_;
  const u32 shared_ = ptx::shared_base();
  const int warp_ = int(ptx::shuffle(ptx::thread_index() / 32, 0)), lane_ = ptx::thread_index() % 32;
  int slice_;
  const int first_channel_, first_tap_, t_;
  float acc_[kR][4] = {};
};

}  // namespace ws::groups
