// Depthwise convolution and narrow groups, on tensor cores. Under one tap, 8 neighbouring channels meet a
// block-diagonal 8 x 8 matrix. That multiplies many zeros, but converts nothing, and is still faster than FMAs.
// A block loads its patch once, and each row of it that a warp fetches serves every row of the window.
#pragma once
#include "abi/groups.hpp"
#include "epilogue/scatter.cuh"
#include "load/patch.cuh"
#include "ptx/mma.cuh"
#include "ptx/sync.cuh"

namespace ws::groups {

template <Config C>
class Kernel {
 public:
  using Args = Arguments;

  WS_DEVICE explicit Kernel(const Args& args)
      : args_(args),
        block_(ptx::block_index()),
        first_channel_(args.tiles_n.pop(block_) * C.tile_n),
        patch_(args.windows, block_, C.patch_h, C.patch_w) {}

  WS_DEVICE void run() const {
    ptx::wait_for_previous_kernel();
    ptx::let_next_kernel_start();
    load_patch();
    if constexpr (C.packed_filters && kFilterPitch == 2 * kTaps * C.group) copy_filters();
    else gather_filters();
    ptx::copy_async_commit();
    ptx::copy_async_wait<0>();
    ptx::sync_block();
    Sums sums = {};
    WS_UNROLL_BY(kTerms <= 4 && (kSpanH < 24 || C.group < 8) ? 2 : 1)  // a tall patch of wide groups would spill
    for (int term = 0; term < kTerms; term += 2) multiply(sums, term);
    ptx::sync_block();
    put(sums);
    ptx::sync_block();
    WS_NO_UNROLL
    for (u32 first = 0; first < 8; first += kRun) finish(first);
  }

 private:
  static constexpr Layout kLayout{C};
  static constexpr int kChunks = kLayout.chunks, kThreads = kLayout.threads, kRows = kLayout.rows;
  static constexpr int kPixelPitch = kLayout.pixel_pitch, kRowPitch = kLayout.row_pitch,
                       kPlanePitch = kLayout.plane_pitch;
  static constexpr int kSpanH = kLayout.span_h, kSpanW = kLayout.span_w, kPhaseW = kLayout.phase_w;
  static constexpr int kFilters = kLayout.filters, kFilterPitch = kLayout.filter_pitch, kSumPitch = kLayout.sum_pitch;
  static constexpr int kT = C.window[0], kR = C.window[1], kS = C.window[2], kTaps = kLayout.taps;
  static constexpr int kStrideH = C.stride[1], kStrideW = C.stride[2];
  static constexpr int kDilationD = C.dilation[0], kDilationH = C.dilation[1], kDilationW = C.dilation[2];
  /// A term is 8 channels under one column of the window. An instruction takes two.
  static constexpr int kGroupChunks = ceil_div(C.group, 8), kTerms = kT * kS * kGroupChunks;
  static constexpr int kRun = C.result.vector;
  using Sums = float[kRows][4];

  WS_DEVICE static u32 column_at(u32 x) { return (x % kStrideW * kPhaseW + x / kStrideW) * kPixelPitch; }
  WS_DEVICE bool has_channel(int channel) const { return first_channel_ + channel < args_.result.columns; }

  /// A thread keeps to one column, so that each copy costs little more than an addition.
  WS_DEVICE void load_patch() const {
    constexpr u32 kAcross = kSpanW * kChunks, kDown = larger<u32>(kThreads / kAcross, 1);
    WS_NO_UNROLL
    for (u32 i = thread_; i < kAcross * kDown; i += kThreads) {
      const u32 chunk = i % kChunks, x = i % kAcross / kChunks, top = kDown > 1 ? i / kAcross : 0;
      const auto column =
          patch_.along(2, x, {patch_.image().address + 2 * (first_channel_ + 8 * chunk), has_channel(8 * chunk)});
      WS_NO_UNROLL
      for (u32 t = 0; t < kT; ++t) {
        const auto plane = patch_.along(0, t * kDilationD, column);
        const u32 to = shared_ + t * kPlanePitch + top * kRowPitch + column_at(x) + 16 * chunk;
        WS_UNROLL
        for (u32 y = 0; y < kSpanH; y += kDown) {
          const auto input = patch_.along(1, top + y, plane);
          if (y + kDown <= kSpanH || top + y < kSpanH)
            ptx::copy_async<16>(to + y * kRowPitch, input.address, input.inside);
        }
      }
    }
  }

  WS_DEVICE Address weight(u32 filter, u32 tap, u32 channel) const {
    const Windows& w = args_.windows;
    if constexpr (C.packed_filters) return w.w + u64(filter) * (2 * kTaps * C.group) + 2 * (tap * C.group + channel);
    return w.w + filter / C.group * w.group_stride + filter % C.group * w.filter_stride +
           tap / (kR * kS) * w.axes[0].w_stride + tap / kS % kR * w.axes[1].w_stride + tap % kS * w.axes[2].w_stride +
           channel * w.w_channel_stride;
  }

  /// For filters that lie in memory just as they are wanted. Any 8 of them are whole 16-byte chunks.
  WS_DEVICE void copy_filters() const {
    WS_NO_UNROLL
    for (u32 byte = 16 * thread_; byte < C.tile_n * kFilterPitch; byte += 16 * kThreads)
      ptx::copy_async<16>(shared_ + kFilters + byte, weight(first_channel_, 0, 0) + byte,
                          has_channel(byte / kFilterPitch));
  }

  WS_DEVICE void gather_filters() const {
    constexpr u32 kVector = C.filter_vector, kAcross = C.group / kVector, kCount = C.tile_n * kTaps * kAcross;
    constexpr int kAtOnce = smaller<int>(ceil_div<u32>(kCount, kThreads), 16);
    WS_NO_UNROLL
    for (u32 first = thread_; first < kCount; first += kAtOnce * kThreads) {
      u16 held[kAtOnce] = {};  // loaded together, so that their latencies overlap
      WS_UNROLL
      for (int turn = 0; turn < 2 * kAtOnce; ++turn) {
        const u32 i = first + turn % kAtOnce * kThreads, filter = i / (kTaps * kAcross), rest = i % (kTaps * kAcross);
        if (i >= kCount) continue;
        const u32 to = shared_ + kFilters + filter * kFilterPitch + 2 * kVector * rest;
        const Address from = weight(first_channel_ + filter, rest / kAcross, rest % kAcross * kVector);
        if constexpr (kVector > 1) {
          if (turn < kAtOnce) ptx::copy_async<2 * kVector>(to, from, has_channel(filter));
        } else if (turn >= kAtOnce) {
          ptx::store_shared(to, held[turn - kAtOnce]);
        } else if (has_channel(filter)) {
          held[turn] = ptx::load_global<u16>(from);
        }
      }
    }
  }

  /// This lane's part of the block-diagonal matrix: two of the term's channels, for one of the warp's filters.
  WS_DEVICE u32 weights(u32 term, int r) const {
    const u32 filter = lane_ / 4, channel = lane_ % 4 * 2, column = smaller<u32>(term, kTerms - 1) / kGroupChunks;
    const u32 tap = (column / kS * kR + r) * kS + column % kS;
    const u32 at = shared_ + kFilters + (8 * warp_n_ + filter) * kFilterPitch +
                   2 * (tap * C.group + term % kGroupChunks * 8 + channel % C.group);
    const u32 meets = term < kTerms && filter / larger(C.group, 2) == channel / larger(C.group, 2);
    if constexpr (C.group == 1) return ptx::load_shared<u16>(at) * (meets << filter % 2 * 16);
    else return ptx::load_shared<u32>(at) * meets;
  }

  /// Where pixel `index` of a warp's first 16 lies in the patch.
  WS_DEVICE u32 y_of(u32 index) const {
    return (C.patch_w == 8 ? 2 * warp_m_ + index / 8 : warp_m_ / ceil_div(C.patch_w, 16)) * kRows;
  }
  WS_DEVICE u32 x_of(u32 index) const { return (16 * warp_m_ + index) % C.patch_w; }

  WS_DEVICE void multiply(Sums& sums, int first_term) const {
    u32 b[kR][2];
    WS_UNROLL
    for (int i = 0; i < 2 * kR; ++i) b[i / 2][i % 2] = weights(first_term + i % 2, i / 2);
    const u32 term = smaller<u32>(first_term + lane_ / 16, kTerms - 1), column = term / kGroupChunks;
    const u32 chunk = warp_n_ / kGroupChunks * kGroupChunks + term % kGroupChunks;
    const u32 first = shared_ + column / kS * kPlanePitch + y_of(lane_ % 16) * kStrideH * kRowPitch +
                      column_at(x_of(lane_ % 16) * kStrideW + column % kS * kDilationW) + 16 * chunk;
    WS_UNROLL
    for (int y = 0; y < span_of(kRows, kR, kStrideH, kDilationH); ++y) {
      u32 a[4];
      ptx::load_matrices(a, first + y * kRowPitch);
      WS_UNROLL
      for (int r = 0; r < kR; ++r) {
        const int top = y - r * kDilationH;
        if (top >= 0 && top % kStrideH == 0 && top / kStrideH < kRows) ptx::mma<C.input>(sums[top / kStrideH], a, b[r]);
      }
    }
  }

  /// A run is 8 channels of a pixel. Every other four have their halves swapped, so that 8 readers share no bank.
  WS_DEVICE u32 sum_at(u32 pixel, u32 chunk, u32 byte) const {
    return shared_ + pixel * kSumPitch + 32 * chunk + (byte ^ ((pixel % 8 * kChunks + chunk) & 4) * 4);
  }

  WS_DEVICE void put(const Sums& sums) const {
    WS_UNROLL
    for (int half = 0; half < 2; ++half) {
      const u32 index = lane_ / 4 + 8 * half,
                first = sum_at(y_of(index) * C.patch_w + x_of(index), warp_n_, lane_ % 4 * 8);
      WS_UNROLL
      for (int y = 0; y < kRows; ++y)
        ptx::store_shared(first + y * C.patch_w * kSumPitch,
                          Pack<float, 2>{{sums[y][2 * half], sums[y][2 * half + 1]}});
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
      float sums[kRun];
      // A zero of the matrix times a neighbour's infinity or NaN is NaN, so sums that show one are done again.
      if (is_nan(take(sums, pixel, chunk, first)) && (C.group < 8 || kTerms % 2 != 0)) {
        WS_NO_UNROLL
        for (u32 i = 0; i < kRun; ++i)
          ptx::store_shared(sum_at(pixel, chunk, 4 * (first + i)), plain_sum(y, x, channel + i));
        take(sums, pixel, chunk, first);
      }
      scatter.finish(patch_.output(y, x), sums);
    }
  }

  /// Returns their total.
  WS_DEVICE float take(float (&sums)[kRun], u32 pixel, u32 chunk, u32 first) const {
    constexpr int kPart = smaller(kRun, 4);
    float total = -0.F;
    WS_UNROLL
    for (int i = 0; i < kRun; i += kPart) {
      const auto part = ptx::load_shared<Pack<float, kPart>>(sum_at(pixel, chunk, 4 * (first + i)));
      WS_UNROLL
      for (int e = 0; e < kPart; ++e) total += sums[i + e] = part.v[e];
    }
    return total;
  }

  WS_DEVICE float plain_sum(int y, int x, int filter) const {
    const auto value = [](Address from) { return widen<C.input, float>(ptx::load_global<u16>(from)); };
    float sum = 0;
    WS_NO_UNROLL
    for (u32 i = 0; i < kTaps * C.group; ++i) {
      const u32 tap = i / C.group, channel = i % C.group;
      const auto input = patch_.input(tap / (kR * kS) * kDilationD, y * kStrideH + tap / kS % kR * kDilationH,
                                      x * kStrideW + tap % kS * kDilationW);
      sum += (input.inside ? value(input.address + 2 * (filter / C.group * C.group + channel)) : 0) *
             value(weight(filter, tap, channel));
    }
    return sum;
  }

  const Args& args_;
  int block_;
  const int first_channel_;
  const OutputPatch patch_;
  const u32 shared_ = ptx::shared_base(), thread_ = ptx::thread_index(), lane_ = thread_ % 32;
  const u32 warp_n_ = thread_ / 32 % kChunks, warp_m_ = C.warps_m > 1 ? thread_ / 32 / kChunks : 0;
};

}  // namespace ws::groups
