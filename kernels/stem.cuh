// Convolution of an image with few channels, as in a network's first layer. A block keeps its filters in shared
// memory, and takes patches of the image in turn. Threads pick their fragments straight out of the patch, so no
// pixel is copied once for each tap.
#pragma once
#include "abi/stem.hpp"
#include "epilogue/scatter.cuh"
#include "load/patch.cuh"
#include "ptx/mma.cuh"
#include "ptx/sync.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::stem {

template <Config C>
class Kernel {
 public:
  using Args = Arguments;

  WS_DEVICE explicit Kernel(const Args& args)
      : args_(args), first_patch_(ptx::block_index()), first_filter_(args.tiles_n.pop(first_patch_) * C.tile_n) {}

  WS_DEVICE void run() const {
    list_offsets();
    follow_previous_kernel();
    load_filters();
    WS_NO_UNROLL
    for (int index = first_patch_; index < args_.patches; index += args_.patches_at_once) {
      const OutputPatch patch(args_.windows, index, args_.patch_h, args_.patch_w.value);
      if (index != first_patch_) ptx::sync_block();
      load_patch(patch);
      ptx::sync_block();
      WS_NO_UNROLL
      for (int first = thread_ / 32 * kWarpPixels; first < args_.patch_pixels; first += C.warps * kWarpPixels)
        compute(patch, first);
    }
  }

 private:
  using Acc = AccumulatorOf<C.input>;
  using Element = Bits<C.input>;
  using Accumulators = Acc[2][C.tile_n / 8][4];
  static constexpr int kThreads = 32 * C.warps, kWords = words_of(C), kPerWord = 4 / int(sizeof(Element));
  /// Filters are dealt to the instruction's columns so that a lane ends with this many neighbours.
  static constexpr int kRun = smaller(C.tile_n / 4, 8);
  /// In NCHW, pixels are dealt to its rows in the same way.
  static constexpr int kDown = C.result.runs_down ? C.result.vector : 1, kAcross = C.result.vector / kDown;

  struct Tap {
    int t, r, s;
  };
  WS_DEVICE Tap tap_of(int word) const {
    int t = word / kWords;
    const int s = args_.windows.axes[2].window.pop(t), r = args_.windows.axes[1].window.pop(t);
    return {t, r, s};
  }

  /// A lane's two words of a k-block are neighbours in the list.
  WS_DEVICE void list_offsets() const {
    const SlidingAxis &h = args_.windows.axes[1], &w = args_.windows.axes[2];
    WS_NO_UNROLL
    for (int word = thread_; word < 8 * args_.k_blocks.value; word += kThreads) {
      const Tap tap = tap_of(word);
      const int pixel = (tap.t * args_.span_h.value + tap.r * h.dilation) * args_.span_w.value + tap.s * w.dilation;
      ptx::store_shared(shared_ + args_.offsets_at + 4 * (word / 8 * 8 + word % 4 * 2 + word / 4 % 2),
                        word < args_.words ? u32(4 * (pixel * kWords + word % kWords)) : 0);
    }
  }

  /// A thread takes one k of 16 filters.
  WS_DEVICE void load_filters() const {
    const Windows& w = args_.windows;
    constexpr int kTileK = 8 * kPerWord;
    WS_NO_UNROLL
    for (int i = thread_; i < args_.k_blocks.value * kTileK * (C.tile_n / 16); i += kThreads) {
      int sixteen = i / kTileK;
      const int k = args_.k_blocks.pop(sixteen) * kTileK + i % kTileK, word = k / kPerWord;
      const int channel = k % (kWords * kPerWord), first = first_filter_ + 16 * sixteen;
      const Tap tap = tap_of(word);
      const Address from = w.w + first * w.filter_stride + tap.t * w.axes[0].w_stride + tap.r * w.axes[1].w_stride +
                           tap.s * w.axes[2].w_stride + channel * w.w_channel_stride;
      const int present = word < args_.words && channel < C.channels ? args_.result.columns - first : 0;
      Element held[16] = {};
      WS_UNROLL
      for (int j = 0; j < 16; ++j)
        if (j < present) held[j] = ptx::load_global<Element>(from + j * w.filter_stride);
      WS_UNROLL
      for (int j = 0; j < 16; ++j)
        ptx::store_shared(shared_ + column_of(16 * sixteen + j) * pitch() + k * int(sizeof(Element)), held[j]);
    }
  }

  WS_DEVICE int pitch() const { return filter_pitch(args_.k_blocks.value); }
  WS_DEVICE static int column_of(u32 filter) {
    return int(filter / (4 * kRun) * (4 * kRun) + filter % kRun / 2 * 8 + filter / kRun % 4 * 2 + filter % 2);
  }

  WS_DEVICE void load_patch(const OutputPatch& patch) const {
    constexpr int kAtOnce = C.channels <= 4 ? 6 : 2;
    WS_NO_UNROLL
    for (int first = thread_; first < args_.inputs; first += kAtOnce * kThreads) {
      Element held[kAtOnce][kWords * kPerWord] = {};  // loaded together, so that their latencies overlap
      WS_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        int t = first + i * kThreads;
        const bool exists = t < args_.inputs;
        const int x = args_.span_w.pop(t), y = args_.span_h.pop(t);
        const auto input = patch.input(int(u32(t) * args_.windows.axes[0].dilation), y, x);
        WS_UNROLL
        for (int c = 0; c < C.channels; ++c)
          if (input.inside && exists)
            held[i][c] = ptx::load_global<Element>(input.address + c * args_.windows.x_channel_stride);
      }
      WS_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * kThreads < args_.inputs)
          store_pixel(shared_ + args_.patch_at + 4 * kWords * (first + i * kThreads), held[i]);
      }
    }
  }

  WS_DEVICE static void store_pixel(u32 to, const Element (&channels)[kWords * kPerWord]) {
    constexpr int kWidth = kWords & -kWords;
    WS_UNROLL
    for (int first = 0; first < kWords; first += kWidth) {
      Pack<u32, kWidth> words{};
      WS_UNROLL
      for (int i = 0; i < kWidth * kPerWord; ++i)
        words.v[i / kPerWord] |= u32(channels[first * kPerWord + i]) << i % kPerWord * (32 / kPerWord);
      ptx::store_shared(to + 4 * first, words);
    }
  }

  WS_DEVICE void compute(const OutputPatch& patch, int first_pixel) const {
    const SlidingAxis &h = args_.windows.axes[1], &w = args_.windows.axes[2];
    u32 corners[4];
    int outputs[4];
    WS_UNROLL
    for (int i = 0; i < 4; ++i) {
      int y = first_pixel + (i / kDown * 8 + lane_ / 4) * kDown + i % kDown;
      const int x = args_.patch_w.pop(y);
      corners[i] = shared_ + args_.patch_at + 4 * kWords * (y * h.stride * args_.span_w.value + x * w.stride);
      outputs[i] = patch.has_output(y, x) ? patch.output(y, x) : -1;
    }
    Accumulators acc = {};
    WS_UNROLL_BY(2)
    for (int k_block = 0; k_block < args_.k_blocks.value - 1; ++k_block) multiply<false>(acc, corners, k_block);
    multiply<true>(acc, corners, args_.k_blocks.value - 1);
    finish(acc, outputs);
  }

  /// Words past the window's last must be zeros: even times a weight of zero, a NaN would spread.
  template <bool Last>
  WS_DEVICE void multiply(Accumulators& acc, const u32 (&corners)[4], int k_block) const {
    const auto offsets = ptx::load_shared<Pack<u32, 2>>(shared_ + args_.offsets_at + 32 * k_block + lane_ % 4 * 8);
    u32 a[2][4] = {};
    WS_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (!Last || 8 * k_block + i / 4 * 4 + lane_ % 4 < args_.words)
        a[i / 2 % 2][i / 4 * 2 + i % 2] = ptx::load_shared<u32>(corners[i % 4] + offsets.v[i / 4]);
    }
    WS_UNROLL
    for (int j = 0; j < C.tile_n / 16; ++j) {
      u32 b[4];
      ptx::ldmatrix(b, shared_ + (16 * j + lane_ / 16 * 8 + lane_ % 8) * pitch() + 32 * k_block + lane_ / 8 % 2 * 16);
      WS_UNROLL
      for (int i = 0; i < 4; ++i)
        ptx::mma<C.input>(acc[i % 2][2 * j + i / 2], a[i % 2], {b[i / 2 * 2], b[i / 2 * 2 + 1]});
    }
  }

  WS_DEVICE void finish(const Accumulators& acc, const int (&rows)[4]) const {
    WS_UNROLL
    for (int first = 0; first < C.tile_n / 4; first += kAcross) {
      const int column = first_filter_ + first / kRun * (4 * kRun) + lane_ % 4 * kRun + first % kRun;
      if (column >= args_.result.columns) break;
      const Scatter<C.input, C.result> scatter(args_.result, 0, column);
      WS_UNROLL
      for (int row = 0; row < 4; row += kDown) {
        Acc run[C.result.vector];
        WS_UNROLL
        for (int i = 0; i < C.result.vector; ++i) {
          const int pixel = row + i % kDown, filter = first + i % kAcross;
          run[i] = acc[pixel / 2][filter / 2][pixel % 2 * 2 + filter % 2];
        }
        if (rows[row] >= 0) scatter.finish(rows[row], run);
      }
    }
  }

  const Args& args_;
  int first_patch_;
  const int first_filter_;
  const u32 shared_ = ptx::shared_base();
  const int thread_ = ptx::thread_index(), lane_ = thread_ % 32;
};

}  // namespace ws::stem
