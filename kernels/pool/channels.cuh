// Max and average pooling. A thread takes one output pixel and a vector of channels; for a large window, several
// threads share the pixel. The same kernel makes each pass where a window is taken in slices, or one axis at a time.
#pragma once
#include "pool/totals.cuh"
#include "ptx/sync.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::pool {

template <Config C>
class Kernel {
 public:
  using Real = RealOf<C.input>;
  using Args = Arguments<Real>;

  WS_DEVICE explicit Kernel(const Args& args) : args_(args) {}

  WS_DEVICE void run() {
    // Sharers are far apart in the warp, so that neighbouring lanes still read neighbouring channels.
    const int share = kSharingWarps > 1 ? ptx::thread_index() / kOwners : lane_ / kOwners;
    int slice = ptx::block_index();
    const i64 block = args_.blocks_per_slice.pop(slice);
    const i64 index = (kSharingWarps > 1 ? block : block * kWarps + warp_) * kOwners + lane_ % kOwners;
    locate(smaller(index, args_.count - 1));
    follow_previous_kernel();
    if constexpr (kCells > 0) take_small_window();
    else take_share(slice, share);
    Acc acc[C.vector] = {};
    merge(acc);
    if (share == 0 && index < args_.count) store(acc, y_ + slice * args_.slice_stride);
  }

 private:
  using Window = Totals<C, C.vector * C.run>;
  using Acc = typename Window::Acc;
  static constexpr int kOwners = owners_in_warp(C), kSharingWarps = sharing_warps(C);
  static constexpr int kWindowH = larger(C.window[1], 1), kWindowW = larger(C.window[2], 1);
  static constexpr int kCells = C.window[0] * C.window[1] * C.window[2];

  struct Cell {
    Address address;
    bool inside;
  };

  WS_DEVICE void locate(i64 flat) {
    auto index = Either<C.wide, i64, int>(flat);
    int channel = C.channels_last ? args_.channels.pop(index) : 0;
    WS_UNROLL
    for (int i = 0; i < 3; ++i) {  // if it counts down, NVRTC 13.0 never finishes the NCHW kernel
      const int axis = 2 - i;
      output_[axis] = args_.axes[axis].outputs.pop(index);
      x_ += corner(args_.axes[axis], output_[axis]) * args_.x_strides[1 + axis];
      y_ += output_[axis] * args_.y_strides[1 + axis];
    }
    if (!C.channels_last) channel = args_.channels.pop(index);
    x_ += index * args_.x_strides[0] + channel * C.vector * args_.x_strides[4];
    y_ += index * args_.y_strides[0] + channel * C.vector * args_.y_strides[4];
  }

  WS_DEVICE Cell cell_at(const int (&tap)[3], bool exists) const {
    Cell cell{x_, exists};
    WS_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const PoolAxis& a = args_.axes[axis];
      const bool inside = u32(corner(a, output_[axis])) + u32(tap[axis]) * a.dilation.value < u32(a.limit);
      cell = {cell.address + u64(u32(tap[axis])) * args_.tap_strides[axis], cell.inside && inside};
    }
    return cell;
  }

  /// They are loaded together, so that their latencies overlap.
  template <int Count, class Find>
  WS_DEVICE void take(const Find& find) {
    typename Window::Loaded values[Count];
    bool inside[Count];
    WS_UNROLL
    for (int i = 0; i < Count; ++i) {
      const Cell cell = find(i);
      inside[i] = cell.inside;
      values[i] = ptx::load_global_if<typename Window::Loaded>(cell.inside, cell.address);
    }
    WS_UNROLL
    for (int i = 0; i < Count; ++i) window_.add(values[i], inside[i]);
  }

  template <int First = 0>
  WS_DEVICE void take_small_window() {
    constexpr int kCount = ceil_div(kCells - First, ceil_div(kCells - First, 9));
    take<kCount>([&](int i) {
      const int cell = First + i;
      return cell_at({cell / (kWindowH * kWindowW), cell / kWindowW % kWindowH, cell % kWindowW}, true);
    });
    if constexpr (First + kCount < kCells) take_small_window<First + kCount>();
  }

  WS_DEVICE void take_share(int slice, int share) {
    constexpr int kAtOnce = 8;
    const int start = slice * args_.cells_per_slice, end = start + smaller(args_.cells_per_slice, args_.cells - start);
    WS_NO_UNROLL
    for (int first = start + share; first < end; first += kAtOnce * C.sharers) {
      take<kAtOnce>([&](int i) {
        int t = first + i * C.sharers;
        const bool exists = t < end;
        if constexpr (C.even) return Cell{x_ + t * args_.cell_stride, exists};
        const int s = args_.axes[2].window.pop(t), r = args_.axes[1].window.pop(t);
        return cell_at({t, r, s}, exists);
      });
    }
  }

  /// Leaves the whole window's with the first sharer.
  WS_DEVICE void merge(Acc (&acc)[C.vector]) const {
    WS_UNROLL
    for (int i = 0; i < C.vector; ++i) {
      acc[i] = window_.at(i);
      WS_UNROLL
      for (int cell = 1; cell < C.run; ++cell) acc[i] = Window::combine(acc[i], window_.at(cell));
      WS_UNROLL
      for (int distance = kOwners; distance < 32; distance *= 2)
        acc[i] = Window::combine(acc[i], from_lane(acc[i], lane_ ^ distance));
    }
    if constexpr (kSharingWarps > 1) merge_warps(acc);
  }

  WS_DEVICE void merge_warps(Acc (&acc)[C.vector]) const {
    const auto at = [&](int warp, int i) {
      return ptx::shared_base() + ((warp * C.vector + i) * kOwners + lane_) * int(sizeof(Acc));
    };
    WS_UNROLL
    for (int i = 0; i < C.vector; ++i)
      if (lane_ < kOwners) ptx::store_shared(at(warp_, i), acc[i]);
    ptx::sync_block();
    if (ptx::thread_index() >= kOwners) return;
    WS_UNROLL
    for (int i = C.vector; i < kWarps * C.vector; ++i)
      acc[i % C.vector] = Window::combine(acc[i % C.vector], ptx::load_shared<Acc>(at(i / C.vector, i % C.vector)));
  }

  WS_DEVICE void store(const Acc (&acc)[C.vector], Address to) const {
    if constexpr (C.is_last) {
      const Finish<C> finish(args_, output_);
      Real v[C.vector] = {};
      WS_UNROLL
      for (int i = 0; i < C.vector; ++i) v[i] = finish(acc[i]);
      store_run<C.out>(to, v);
    } else {
      store_run<C.out>(to, acc);
    }
  }

  const Args& args_;
  const int warp_ = ptx::thread_index() / 32, lane_ = ptx::thread_index() % 32;
  Address x_ = args_.x, y_ = args_.y;
  int output_[3] = {};
  Window window_;
};

}  // namespace ws::pool
