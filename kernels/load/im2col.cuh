// A is an image, which TMA gathers once per filter tap.
#pragma once
#include "load/staged.cuh"

namespace ws::hopper {

template <const Config& C>
class Im2colLoader : public StagedLoader<C> {
 public:
  WS_DEVICE Im2colLoader(const Params& p, const Tile& tile)
      : StagedLoader<C>{{p, tile.index_m * C.tile_m}},
        p_(p),
        first_plane_(first_plane(p, tile)),
        first_channel_(first_channel<C>(p, tile)) {
    int pixel = tile.index_m * C.tile_m + place_.n * kRows;
    int channel_block = tile.first_k_block;
    int tap = p.taps.pop(channel_block);
    at_[0] = first_channel_ + channel_block * C.tile_k;
    WS_UNROLL
    for (int i = 0; i < kAxes; ++i) {
      const LoaderAxis& axis = p.axes[2 - i];
      at_[1 + i] = axis.outputs.pop(pixel) * axis.stride + axis.origin;
      tap_[i] = axis.window.pop(tap);
    }
    at_[1 + kAxes] = pixel + tile.batch;
  }

  WS_DEVICE KPosition k_position() const {
    int plane = first_plane_;
    WS_UNROLL
    for (int i = 0; i < kAxes; ++i) plane += tap_[i] * p_.axes[2 - i].plane_step;
    return {at_[0] - first_channel_, plane};
  }

  WS_DEVICE void load(u32 stage, const TensorMap& map, u32 barrier) const {
    if (!has_rows()) return;
    ptx::tma_load_im2col<(C.cluster_n > 1)>(stage + place_.n * kRows * C.tile_k * bytes_of(C.input), map, barrier, at_,
                                            offsets().of, place_.sharing_a());
  }
  WS_DEVICE void prefetch(const TensorMap& map) const {
    if (has_rows()) ptx::tma_prefetch_im2col(map, at_, offsets().of);
  }

  /// Taps go before channels: neighbouring taps read nearly the same lines, which are then still in L2.
  WS_DEVICE void advance() {
    WS_UNROLL
    for (int i = 0; i < kAxes; ++i) {
      if (++tap_[i] < p_.axes[2 - i].window.value) return;
      tap_[i] = 0;
    }
    at_[0] += C.tile_k;
  }

 private:
  static constexpr int kAxes = C.axes, kRows = C.tile_m / C.cluster_n;

  WS_DEVICE bool has_rows() const { return this->edge.reaches(place_.n * kRows); }

  struct Offsets {
    u16 of[kAxes];
  };
  WS_DEVICE Offsets offsets() const {
    Offsets offsets;
    WS_UNROLL
    for (int i = 0; i < kAxes; ++i) offsets.of[i] = u16(tap_[i] * p_.axes[2 - i].dilation);
    return offsets;
  }

  const Params& p_;
  const ClusterPlace<C> place_{};
  int first_plane_, first_channel_, at_[kAxes + 2] = {}, tap_[kAxes] = {};
};

}  // namespace ws::hopper
