// A rectangle of output pixels in one plane, and the part of the image that it reads.
#pragma once
#include "abi/windows.hpp"
#include "ptx/thread.cuh"

namespace ws {

class OutputPatch {
 public:
  WS_DEVICE OutputPatch(const Windows& windows, int index, int height, int width)
      : windows_(windows),
        x_(windows.axes[2].pieces.pop(index) * width),
        y_(windows.axes[1].pieces.pop(index) * height),
        plane_(index),
        z_(windows.axes[0].pieces.pop(index)),
        index_(index),
        image_(windows.x + index * windows.image_stride) {}

  struct Input {
    Address address;
    bool inside;
  };
  /// The input so far along an axis from the first window's corner, and elsewhere as `from`.
  WS_DEVICE Input along(int index, int distance, Input from) const {
    const SlidingAxis& axis = windows_.axes[index];
    const u32 position = start(index) + distance;
    return {from.address + u64(position) * axis.x_stride, from.inside && position < u32(axis.size)};
  }
  WS_DEVICE Input image() const { return {image_, true}; }
  WS_DEVICE Input input(int z, int y, int x) const { return along(2, x, along(1, y, along(0, z, image()))); }

  WS_DEVICE int image_index() const { return index_; }
  WS_DEVICE int first_row() const { return y_; }
  WS_DEVICE int first_column() const { return x_; }

  WS_DEVICE bool has_output(int y, int x) const {
    return y_ + y < windows_.axes[1].outputs && x_ + x < windows_.axes[2].outputs;
  }
  /// The outputs from there down the image.
  WS_DEVICE int rows_below(int y, int x) const { return has_output(y, x) ? windows_.axes[1].outputs - y_ - y : 0; }
  /// Its row of the result.
  WS_DEVICE int output(int y, int x) const {
    return (plane_ * windows_.axes[1].outputs + y_ + y) * windows_.axes[2].outputs + x_ + x;
  }

  /// TMA's coordinates, of what it reads so many planes on, and of what it writes.
  struct Corner {
    int at[5];
  };
  WS_DEVICE Corner input_corner(int channel, int distance) const {
    return {{channel, int(start(2)), int(start(1)), int(start(0) + distance), index_}};
  }
  WS_DEVICE Corner output_corner(int channel) const { return {{channel, x_, y_, z_, index_}}; }

 private:
  WS_DEVICE u32 start(int index) const {
    return u32(index == 0 ? z_ : index == 1 ? y_ : x_) * windows_.axes[index].stride + windows_.axes[index].origin;
  }

  const Windows& windows_;
  int x_, y_, plane_, z_, index_;
  Address image_;
};

}  // namespace ws
