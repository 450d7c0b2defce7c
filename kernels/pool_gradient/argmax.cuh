// Finds the tap that holds a window's maximum. As in PyTorch, that is the first of equal values, but the last NaN.
#pragma once
#include "pool_gradient/window.cuh"
#include "ptx/sync.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::pool_gradient {

/// The largest values so far in a vector of channels, and their taps.
template <Config C>
class Maxima {
 public:
  WS_DEVICE void start(int first_tap) {
    WS_UNROLL
    for (int i = 0; i < C.vector; ++i) {
      values_[i] = Real(-infinity());
      taps_[i] = first_tap;
    }
  }

  WS_DEVICE void take(int tap, Address from, bool is_zero, bool counts) {
    Real run[C.vector];
    load_run<C.input>(run, from);
    WS_UNROLL
    for (int i = 0; i < C.vector; ++i) {
      const Real value = is_zero ? 0 : run[i];
      const bool wins = int(counts) & (int(value > values_[i]) | int(is_nan(value)));  // && and || would branch
      values_[i] = wins ? value : values_[i];
      taps_[i] = wins ? tap : taps_[i];
    }
  }

  /// Leaves the whole window's with the first sharer. Each of a thread's runs has shared memory of its own.
  WS_DEVICE void join_sharers(int run) {
    const int lane = ptx::thread_index() % 32;
    const auto slot = [&](int warp, int i) { return ptx::shared_base() + 16 * ((run * C.vector + i) * kWarps + warp); };
    WS_UNROLL
    for (int i = 0; i < C.vector; ++i) {
      WS_UNROLL
      for (int distance = 1; distance < 32; distance *= 2)
        join(i, from_lane(values_[i], lane ^ distance), from_lane(taps_[i], lane ^ distance));
      if (C.sharers == 32 || lane > 0) continue;
      ptx::store_shared(slot(ptx::thread_index() / 32, i), values_[i]);
      ptx::store_shared(slot(ptx::thread_index() / 32, i) + 8, taps_[i]);
    }
    if constexpr (C.sharers > 32) {
      ptx::sync_block();
      WS_UNROLL
      for (int i = 0; i < C.vector; ++i)
        for (int warp = 1; warp < kWarps && ptx::thread_index() == 0; ++warp)
          join(i, ptx::load_shared<Real>(slot(warp, i)), ptx::load_shared<int>(slot(warp, i) + 8));
    }
  }

  WS_DEVICE int tap(int channel) const { return taps_[channel]; }

 private:
  using Real = RealOf<C.input>;
  static constexpr int kWarps = kThreads / 32;

  WS_DEVICE void join(int i, Real value, int tap) {
    const bool wins = is_nan(values_[i])
                          ? is_nan(value) && tap > taps_[i]
                          : is_nan(value) || value > values_[i] || (value == values_[i] && tap < taps_[i]);
    values_[i] = wins ? value : values_[i];
    taps_[i] = wins ? tap : taps_[i];
  }

  Real values_[C.vector];
  int taps_[C.vector];
};

/// The same for 16-bit values, two to a register. Comparing them one by one would take longer than loading them.
template <Config C>
class PairedMaxima {
 public:
  WS_DEVICE void start(int first_tap) {
    WS_UNROLL
    for (int i = 0; i < kPairs; ++i) {
      values_[i] = ptx::pack<C.input>(float(-infinity()), float(-infinity()));
      taps_[i] = twice(first_tap);
    }
  }

  WS_DEVICE void take(int tap, Address from, bool is_zero, bool counts) {
    const auto run = ptx::load_global<Pack<u32, kPairs>>(from);
    WS_UNROLL
    for (int i = 0; i < kPairs; ++i) {
      const u32 pair = is_zero ? 0 : run.v[i];
      const u32 wins = ptx::greater_or_nan_pairs<C.input>(pair, values_[i]) & (counts ? ~0U : 0);
      values_[i] = (pair & wins) | (values_[i] & ~wins);
      taps_[i] = (twice(tap) & wins) | (taps_[i] & ~wins);
    }
  }

  WS_DEVICE int tap(int channel) const { return u16(taps_[channel / 2] >> (channel % 2 * 16)); }

 private:
  static constexpr int kPairs = C.vector / 2;

  WS_DEVICE static u32 twice(int tap) { return u32(tap) * 0x10001; }

  u32 values_[kPairs], taps_[kPairs];
};

/// Taps are numbered in the order t, r, s. In a window with no cell that counts, the number means nothing.
template <Config C>
WS_DEVICE void find_argmax(const Pooling& pooling, const Place<C>& window, int (&argmax)[C.channels()]) {
  constexpr int kChannels = C.channels();
  constexpr bool kPaired = is_half(C.input) && C.vector > 1 && C.argmax == Type::u8;
  const Taps<C> axes[3] = {{pooling, window, 0}, {pooling, window, 1}, {pooling, window, 2}};
  const auto number = [&](int t, int r, int s) { return (t * axes[1].shape.window + r) * axes[2].shape.window + s; };
  const auto first = [&](int axis) { return smaller(axes[axis].first, axes[axis].shape.window - 1); };
  Either<kPaired, PairedMaxima<C>, Maxima<C>> maxima[C.runs];
  WS_UNROLL
  for (auto& each : maxima) each.start(number(first(0), first(1), first(2)));

  // A cell in the padding loads the nearest pixel, so that no load waits behind a branch.
  const auto take = [&](int t, int r, int s) {
    const int taps[3] = {t, r, s};
    Place<C> cell = window;
    bool inside = true, counts = true;
    WS_UNROLL
    for (int axis = 3 - C.rank; axis < 3; ++axis) {
      const Axis& a = pooling.axes[axis];
      const int position = axes[axis].position(taps[axis]);
      cell.at[axis] = smaller(larger(position, 0), a.size - 1);
      inside = inside && u32(position) < u32(a.limit);
      counts = counts && position < a.padded_end;
    }
    WS_UNROLL
    for (int run = 0; run < C.runs; ++run)
      maxima[run].take(number(t, r, s), cell.in(pooling.x, run), C.zero_border && !inside,
                       C.zero_border ? counts : inside);
  };
  const int depth = axes[0].shape.window, height = axes[1].shape.window, width = axes[2].shape.window;
  if constexpr (C.sharers == 1) {
    for_each_point<C.fixed, C.shapes[0].window, C.shapes[1].window, C.shapes[2].window>(depth, height, width, take);
  } else {
    WS_UNROLL_BY(4)
    for (int tap = ptx::thread_index() % C.sharers; tap < depth * height * width; tap += C.sharers)
      take(tap / (height * width), tap / width % height, tap % width);
    WS_UNROLL
    for (int run = 0; run < C.runs; ++run) maxima[run].join_sharers(run);
  }
  WS_UNROLL
  for (int i = 0; i < kChannels; ++i) argmax[i] = maxima[i / C.vector].tap(i % C.vector);
}

/// The pass that leaves them in the workspace. A thread takes one window, or a share of a large one.
template <Config C>
class ArgmaxKernel {
 public:
  using Args = Pooling;

  WS_DEVICE explicit ArgmaxKernel(const Args& args) : args_(args) {}

  WS_DEVICE void run() const {
    const Place<C> window = own_place<C>(args_.items);
    follow_previous_kernel();
    if (own_item<C>() >= args_.items.count) return;
    int argmax[kChannels];
    find_argmax<C>(args_, window, argmax);
    if (ptx::thread_index() % C.sharers > 0) return;
    Pack<Bits<C.argmax>, kChannels> stored;
    WS_UNROLL
    for (int i = 0; i < kChannels; ++i) stored.v[i] = Bits<C.argmax>(argmax[i]);
    ptx::store_global(window.in(args_.argmax), stored);
  }

 private:
  static constexpr int kChannels = C.channels();

  const Args& args_;
};

}  // namespace ws::pool_gradient
