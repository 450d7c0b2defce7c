// Narrow groups, with a block for each patch. Its threads load the patch, and store a result with any strides.
#pragma once
#include "epilogue/scatter.cuh"
#include "mma/diagonal.cuh"
#include "ptx/sync.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::groups {

template <Config C>
class Kernel {
 public:
  using Args = Arguments;

  WS_DEVICE explicit Kernel(const Args& args)
      : args_(args),
        block_(ptx::block_index()),
        first_channel_(args.tiles_n.pop(block_) * C.tile_n),
        patch_(args.windows, block_, C.patch_h, C.patch_w),
        filters_(args, first_channel_, shared_ + kPatchBytes) {}

  WS_DEVICE void run() const {
    follow_previous_kernel();
    WS_NO_UNROLL
    for (int t = 0; t < kT; ++t)
      load_plane<C>(shared_ + t * kPlanePitch, patch_, t * kDilationD, first_channel_, args_.result.columns);
    filters_.load();
    ptx::cp_async_commit();
    ptx::cp_async_wait<0>();
    ptx::sync_block();
    Mma acc;
    WS_NO_UNROLL
    for (int k_chunk = 0; k_chunk + 1 < kKChunks; k_chunk += 2)
      acc.multiply(shared_, k_chunk, filters_.template weights<2>(k_chunk));
    if constexpr (kKChunks % 2 != 0) acc.multiply(shared_, kKChunks - 1, filters_.template weights<1>(kKChunks - 1));
    ptx::sync_block();
    put(acc);
    ptx::sync_block();
    WS_NO_UNROLL
    for (u32 first = 0; first < 8; first += kRun) finish(first);
  }

 private:
  using Mma = DiagonalMma<C>;
  static constexpr Layout kLayout{C};
  static constexpr int kChunks = kLayout.chunks, kThreads = kLayout.threads, kKChunks = kLayout.k_chunks;
  static constexpr int kPlanePitch = kLayout.plane_pitch, kAccPitch = kLayout.acc_pitch;
  static constexpr int kPatchBytes = kLayout.patch_bytes;
  static constexpr int kT = C.window[0], kDilationD = C.dilation[0], kRun = C.result.vector;

  WS_DEVICE bool has_channel(int channel) const { return first_channel_ + channel < args_.result.columns; }

  /// A run is 8 channels of a pixel. Every other four have their halves swapped, so that 8 readers share no bank.
  WS_DEVICE u32 acc_at(u32 pixel, u32 chunk, u32 byte) const {
    return shared_ + pixel * kAccPitch + 32 * chunk + (byte ^ ((pixel % 8 * kChunks + chunk) & 4) * 4);
  }

  WS_DEVICE void put(const Mma& warp) const {
    WS_UNROLL
    for (int half = 0; half < 2; ++half) {
      const u32 index = warp.lane / 4 + 8 * half,
                first = acc_at(warp.y_of(index) * C.patch_w + warp.x_of(index), warp.chunk, warp.lane % 4 * 8);
      WS_UNROLL
      for (int y = 0; y < Mma::kRows; ++y)
        ptx::store_shared(first + y * C.patch_w * kAccPitch,
                          Pack<float, 2>{{warp.acc[y][2 * half], warp.acc[y][2 * half + 1]}});
    }
  }

  /// `first` is a channel of this thread's 8.
  WS_DEVICE void finish(u32 first) const {
    const u32 chunk = thread_ % kChunks, channel = first_channel_ + 8 * chunk + first;
    if (!has_channel(8 * chunk)) return;
    const Scatter<C.input, C.result> scatter(args_.result, 0, channel);
    WS_NO_UNROLL
    for (u32 pixel = thread_ / kChunks; pixel < C.patch_h * C.patch_w; pixel += kThreads / kChunks) {
      const u32 y = pixel / C.patch_w, x = pixel % C.patch_w;
      if (!patch_.has_output(y, x)) continue;
      float acc[kRun];
      if (is_nan(take(acc, pixel, chunk, first)) && C.group < 8) {
        WS_NO_UNROLL
        for (u32 i = 0; i < kRun; ++i)
          ptx::store_shared(acc_at(pixel, chunk, 4 * (first + i)), filters_.plain_sum(patch_, y, x, channel + i));
        take(acc, pixel, chunk, first);
      }
      scatter.finish(patch_.output(y, x), acc);
    }
  }

  /// Returns their total.
  WS_DEVICE float take(float (&acc)[kRun], u32 pixel, u32 chunk, u32 first) const {
    constexpr int kPart = smaller(kRun, 4);
    float total = -0.F;
    WS_UNROLL
    for (int i = 0; i < kRun; i += kPart) {
      const auto part = ptx::load_shared<Pack<float, kPart>>(acc_at(pixel, chunk, 4 * (first + i)));
      WS_UNROLL
      for (int e = 0; e < kPart; ++e) {
        acc[i + e] = part.v[e];
        total += part.v[e];
      }
    }
    return total;
  }

  const Args& args_;
  const u32 shared_ = ptx::shared_base(), thread_ = ptx::thread_index();
  int block_;
  const int first_channel_;
  const OutputPatch patch_;
  const Filters<C> filters_;
};

}  // namespace ws::groups
