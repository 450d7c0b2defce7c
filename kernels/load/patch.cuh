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
        image_(windows.x + index * windows.image_stride) {}

  /// Whether the input at this distance from the first window's corner is inside the image, and where it is.
  WS_DEVICE bool find_input(int z, int y, int x, Address& address) const {
    const int first[3] = {z_, y_, x_}, distance[3] = {z, y, x};
    bool inside = true;
    address = image_;
    WS_UNROLL
    for (int i = 0; i < 3; ++i) {
      const WindowAxis& axis = windows_.axes[i];
      const u32 position = u32(first[i]) * axis.stride + axis.origin + distance[i];
      inside = inside && position < u32(axis.size);
      address += u64(position) * axis.x_stride;
    }
    return inside;
  }

  WS_DEVICE bool has_output(int y, int x) const {
    return y_ + y < windows_.axes[1].outputs && x_ + x < windows_.axes[2].outputs;
  }
  /// Its row of the result.
  WS_DEVICE int output(int y, int x) const {
    return (plane_ * windows_.axes[1].outputs + y_ + y) * windows_.axes[2].outputs + x_ + x;
  }

 private:
  const Windows& windows_;
  int x_, y_, plane_, z_;
  Address image_;
};

}  // namespace ws
