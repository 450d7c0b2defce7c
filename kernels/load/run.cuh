// A run of neighbouring outputs of a depthwise convolution, and the rows of inputs under their windows.
#pragma once
#include "abi/depthwise.hpp"
#include "element.cuh"

namespace ws::depthwise {

/// Turns a part's number into its row's, and gives its first tap.
template <Config C>
WS_DEVICE int pop_part(const RunWindows& windows, int& row) {
  return C.in_parts ? windows.parts.pop(row) * C.window : 0;
}

/// The taps of a whole row.
template <Config C>
WS_DEVICE int width_of(const RunWindows& windows) {
  return C.in_parts ? windows.axes[2].window.value : C.window;
}

template <Config C>
class Run {
 public:
  static constexpr int kSpan = int(inputs_of(C));
  using Loaded = Stored<C.input, C.vector / C.repeat>;
  using Row = Loaded[kSpan];

  int line, first_pixel;  ///< which row of all the outputs it is in, and where
  int place[3];           ///< that row's n, d and h

  WS_DEVICE Run(const RunWindows& windows, int index, int channel) : line(index), windows_(windows) {
    const SlidingAxis &d = windows.axes[0], &h = windows.axes[1], &w = windows.axes[2];
    first_pixel = w.pieces.pop(line) * C.pixels;
    place[0] = line;
    place[2] = h.pieces.pop(place[0]);
    place[1] = d.pieces.pop(place[0]);
    z_ = place[1] * d.stride + d.origin;
    y_ = place[2] * h.stride + h.origin;
    x_ = first_pixel * C.stride + w.origin;
    corner_ =
        windows.x + place[0] * windows.image_stride + windows.filters.quotient(channel) * windows.x_channel_stride;
    if constexpr (kUpsampleW == 1) corner_ += x_ * w.x_stride;
  }

  WS_DEVICE bool has(int pixel) const { return first_pixel + pixel < windows_.axes[2].outputs; }

  /// What the vector's `channel`th result reads of an input.
  WS_DEVICE static AccumulatorOf<C.input, C.result.wide> value(const Loaded& input, int channel) {
    return element_of<C.input, AccumulatorOf<C.input, C.result.wide>, C.vector / C.repeat>(input, channel / C.repeat);
  }

  /// Leaves what falls in the padding or a gap as it is. Returns false if the whole row is a gap.
  WS_DEVICE bool load(Row& inputs, int row) const {
    const SlidingAxis &d = windows_.axes[0], &h = windows_.axes[1], &w = windows_.axes[2];
    const int skipped = pop_part<C>(windows_, row) * C.dilation;
    const int y = y_ + h.window.pop(row) * h.dilation, z = z_ + row * d.dilation;
    const u32 stored_y = u32(y) / kUpsampleH, stored_z = u32(z) / kUpsampleD;
    const Address from = corner_ + int(stored_z) * d.x_stride + int(stored_y) * h.x_stride;
    const bool is_gap = C.spreads && (u32(y) % kUpsampleH != 0 || u32(z) % kUpsampleD != 0);
    const bool inside = stored_y < u32(h.size) && stored_z < u32(d.size) && !is_gap;
    WS_UNROLL
    for (int i = 0; i < kSpan; ++i) {
      const u32 stored_x = (u32(x_) + skipped + i) / kUpsampleW;
      const Address at = kUpsampleW == 1 ? from + skipped * w.x_stride + i * w.x_stride : from + stored_x * w.x_stride;
      if (is_stored(C, i) && inside && stored_x < u32(w.size)) inputs[i] = ptx::load_global<Loaded>(at);
    }
    return !is_gap;
  }

 private:
  /// Divided by one of these, a position in front of the image still lies past its end.
  static constexpr u32 kUpsampleD = C.upsample[0], kUpsampleH = C.upsample[1], kUpsampleW = C.upsample[2];

  const RunWindows& windows_;
  int z_, y_, x_;
  Address corner_;
};

}  // namespace ws::depthwise
