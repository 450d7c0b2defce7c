// The stores of groups_tma. A warp moves two of its rows of 16 pixels at a time, between accumulator order and boxes
// that hold a whole patch.
#pragma once
#include "epilogue/epilogue.cuh"
#include "epilogue/fragment.cuh"
#include "epilogue/patch_moments.cuh"

namespace ws::groups {

/// The chain's vectors, for the two neighbouring channels that a lane has.
template <Config C>
class ChannelVectors {
 public:
  WS_DEVICE ChannelVectors(const Arguments& args, int channel) : args_(args), channel_(channel) {}

  /// Once for the block.
  template <int T>
  WS_DEVICE void load() {
    if constexpr (kChain.tensors[T].per != Per::image) hold<T>(0);
  }
  /// Once for each patch.
  template <int T>
  WS_DEVICE void load(const OutputPatch& patch) {
    if constexpr (kChain.tensors[T].per == Per::image && !C.images_as_rows) hold<T>(patch.image_index());
    first_row_ = patch.first_row();
  }

  /// `y` is a row of the patch.
  template <int T>
  WS_DEVICE float read(int y, int channel) const {
    constexpr int kIndex = kChain.vectors(T);
    if constexpr (kChain.tensors[T].per == Per::image && C.images_as_rows)
      return value<T>(smaller(first_row_ + y, args_.windows.axes[1].outputs - 1), channel);
    else return held_[kIndex][channel];
  }

 private:
  static constexpr Chain kChain = C.result.chain;

  template <int T>
  WS_DEVICE float value(int image, int channel) const {
    constexpr Type kType = kChain.tensors[T].type;
    const View& view = args_.result.tensors[T];
    const Address from = view.address + image * view.rows[C.images_as_rows ? 2 : 0] +
                         smaller(channel_ + channel, args_.result.columns - 1) * view.column;
    return widen<kType, float>(ptx::load_global<Bits<kType>>(from));
  }

  template <int T>
  WS_DEVICE void hold(int image) {
    constexpr int kIndex = kChain.vectors(T);
    WS_UNROLL
    for (int channel = 0; channel < 2; ++channel) held_[kIndex][channel] = value<T>(image, channel);
  }

  const Arguments& args_;
  const int channel_;
  int first_row_ = 0;
  float held_[larger(kChain.vectors(), 1)][2];
};

/// A warp's rows y and y + 1, as Epilogue's store. An odd last row is moved twice.
template <Config C>
struct RowPair {
  static constexpr int kFragments = 1, kLength = 8;
  static constexpr Chain kChain = C.result.chain;
  static constexpr Layout kLayout{C};
  static constexpr int kRows = kLayout.rows, kPixelPitch = kLayout.pixel_pitch, kSwizzle = kLayout.swizzle;
  static constexpr int kBoxBytes = kLayout.result_bytes;

  const DiagonalMma<C>& warp;
  const ChannelVectors<C>& vectors;
  PatchMoments<C>& moments;
  u32 inputs;  ///< a box for each of the chain's inputs
  u32 result;  ///< a box that holds c and then the result, and one for each of the chain's outputs
  int y;

  template <class Convert>
  WS_DEVICE void take(float (&v)[1][8], const Convert& convert) const {
    WS_UNROLL
    for (int i = 0; i < 8; ++i) v[0][i] = convert(warp.acc[row_of(i)][i % 4]);
  }

  template <class Body>
  WS_DEVICE void with_c(const Body& body) const {
    body();
  }
  WS_DEVICE void read_c(int /*fragment*/, float (&u)[8]) const { load_fragment<kChain.out>(u, at(result)); }

  template <int T>
  WS_DEVICE void read(int /*fragment*/, float (&u)[8]) const {
    constexpr int kBox = kChain.inputs(T);
    if constexpr (kChain.tensors[T].is_vector()) {
      WS_UNROLL
      for (int i = 0; i < 8; ++i)
        u[i] = vectors.template read<T>(warp.y_of(warp.lane / 4 + i / 2 % 2 * 8) + row_of(i), i % 2);
    } else {
      load_fragment<kChain.out>(u, at(inputs + kBox * kBoxBytes));
    }
  }

  template <int T>
  WS_DEVICE void write(int /*fragment*/, const float (&u)[8]) const {
    constexpr int kBox = 1 + kChain.outputs(T);
    store_fragment<kChain.out>(at(result + kBox * kBoxBytes), u);
  }
  WS_DEVICE void write_result(int /*fragment*/, const float (&v)[8]) const {
    store_fragment<kChain.out>(at(result), v);
    if constexpr (C.moments) {
      float norm_x[8] = {};
      if constexpr (C.measure == Measure::joint) read<kChain.tensor_count - 1>(0, norm_x);
      moments.add(y, v, norm_x);
    }
  }

  /// Of a fragment's value `i`.
  WS_DEVICE int row_of(int i) const { return smaller(y + i / 4, kRows - 1); }

  /// This lane's address for ldmatrix and stmatrix.
  WS_DEVICE u32 at(u32 box) const {
    const u32 pixel = warp.y_of(warp.lane % 16) * C.patch_w + warp.x_of(warp.lane % 16);
    return box + swizzled(pixel * kPixelPitch + 16 * warp.chunk, kSwizzle) +
           (y + (y + 1 < kRows ? warp.lane / 16 : 0)) * C.patch_w * kPixelPitch;
  }
};

}  // namespace ws::groups
