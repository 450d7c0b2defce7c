// Writes a strided gradient's pixels, with their epilogue: from sums that have all the phases side by side as their
// channels (depth-to-space), or from zeros for the phases that no tap meets.
#pragma once
#include "abi/interleave.hpp"
#include "epilogue/scatter.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::interleave {

template <Config C>
class Kernel {
 public:
  using Args = Arguments<RealOf<C.input>>;

  WS_DEVICE explicit Kernel(const Args& args) : args_(args) {}

  WS_DEVICE void run() {
    const int index = ptx::block_index() * kThreads + ptx::thread_index();
    const i64 offset = locate(index);
    follow_previous_kernel();
    if (index >= args_.count || (C.blanks && (args_.blank_phases >> offset & 1) == 0)) return;

    const PhaseAxis& h = args_.axes[1];
    Stored<C.sums, kRun> loaded[kRows] = {};  // together, so that their latencies overlap
    WS_UNROLL
    for (int i = 0; !C.blanks && i < kRows; ++i)
      loaded[i] = ptx::load_global_if<Stored<C.sums, kRun>>(has_row(i), args_.sums + offset + i * h.place_step);
    const Scatter<C.input, C.result> scatter(args_.result, 0, channel_);
    WS_UNROLL
    for (int i = 0; i < kRows; ++i) {
      if (!has_row(i)) continue;
      Acc acc[kRun];
      WS_UNROLL
      for (int j = 0; j < kRun; ++j) acc[j] = element_of<C.sums, Acc, kRun>(loaded[i], j);
      if constexpr (C.redoes_nans) redo_nans(acc, row(i));
      scatter.finish_at({image_, z_, row(i), x_}, acc);
    }
  }

 private:
  using Acc = AccumulatorOf<C.input>;
  static constexpr int kRun = C.result.vector;

  WS_DEVICE int row(int i) const { return top_ + i * args_.axes[1].stride.value; }
  WS_DEVICE bool has_row(int i) const { return u32(row(i)) < u32(args_.axes[1].size.value); }

  WS_DEVICE static i64 offset_along(const PhaseAxis& axis, int position) {
    int place = position + axis.shift;
    const int phase = axis.stride.pop(place);
    return place * axis.place_step + phase * axis.phase_step;
  }

  /// Neighbouring threads take neighbours in the result. It returns the offset of the first row's sums.
  WS_DEVICE i64 locate(int index) {
    const PhaseAxis &d = args_.axes[0], &h = args_.axes[1], &w = args_.axes[2];
    if constexpr (!C.result.along_rows) channel_ = args_.vectors.pop(index) * kRun;
    x_ = w.size.pop(index);
    const int phase = h.stride.pop(index), place = args_.bands.pop(index) * kRows;
    top_ = place * h.stride.value + phase - h.shift;
    z_ = d.size.pop(index);
    if constexpr (C.result.along_rows) channel_ = args_.vectors.pop(index) * kRun;
    image_ = index;
    return image_ * args_.image_step + channel_ * args_.channel_step + offset_along(d, z_) + place * h.place_step +
           phase * h.phase_step + offset_along(w, x_);
  }

  /// A zero of the padded filter times an infinity or a NaN is NaN, so sums that show one are done again.
  WS_DEVICE void redo_nans(Acc (&acc)[kRun], int y) const {
    WS_UNROLL
    for (int j = 0; j < kRun; ++j)
      if (is_nan(acc[j])) acc[j] = plain_sum(y, channel_ + j);
  }

  WS_DEVICE Acc plain_sum(int y, int channel) const {
    const Operands& in = args_.operands;
    Acc sum = 0;
    for_each_tap(0, z_, {in.y + image_ * in.image_stride, in.w + channel * in.w_channel_stride}, [&](Factors plane) {
      for_each_tap(1, y, plane, [&](Factors line) {
        for_each_tap(2, x_, line, [&](Factors tap) {
          WS_NO_UNROLL
          for (int k = 0; k < in.filters; ++k)
            sum += value_at(tap.y + k * in.y_filter_stride) * value_at(tap.w + k * in.w_filter_stride);
        });
      });
    });
    return sum;
  }

  struct Factors {
    Address y, w;
  };

  WS_DEVICE static Acc value_at(Address from) { return widen<C.input, Acc>(ptx::load_global<Bits<C.input>>(from)); }

  template <class Visit>
  WS_DEVICE void for_each_tap(int index, int position, Factors from, const Visit& visit) const {
    const PlainAxis& axis = args_.operands.axes[index];
    const Divisor& stride = args_.axes[index].stride;
    int source = position + axis.before;
    WS_NO_UNROLL
    for (int tap = stride.pop(source); tap < axis.window && source >= 0; tap += stride.value) {
      if (source < axis.sources) visit({from.y + source * axis.y_stride, from.w + tap * axis.w_stride});
      --source;
    }
  }

  const Args& args_;
  int image_ = 0, channel_ = 0, z_ = 0, top_ = 0, x_ = 0;
};

}  // namespace ws::interleave
