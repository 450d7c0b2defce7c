// A is an image whose pixels are the terms of the sum, as a filter's gradient needs. Each panel of 64 rows is 64
// channels under one tap, and lands as a matrix's would with m contiguous.
#pragma once
#include "load/boxes.cuh"

namespace ws::hopper {

template <Config C>
class WgradLoader {
 public:
  using Reader = StagedA<C>;

  WS_DEVICE WgradLoader(const Params& p, const Tile& tile, Place<C> place)
      : p_(p), place_(place), k_(tile.first_step * C.tile_k) {
    WS_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      // Rows past the last are never stored, but their tap must still be one that the copy engine takes.
      int tap = smaller(tile.row + 64 * panel, p.m - 64);
      channel_[panel] = p.band.pop(tap);
      WS_UNROLL
      for (int i = 0; i < kAxes; ++i) offsets_[panel][i] = u16(p.axes[2 - i].window.pop(tap) * p.axes[2 - i].dilation);
    }
  }

  WS_DEVICE int k() const { return k_; }
  WS_DEVICE int b_plane() const { return 0; }

  WS_DEVICE void load_a(u32 to, const TensorMap& map, u32 barrier) const {
    const int skipped = place_.n * (C.tile_k / C.cluster_n);
    int at[kAxes + 2], pixel = k_ + skipped;
    WS_UNROLL
    for (int i = 0; i < kAxes; ++i) {
      const Axis& axis = p_.axes[2 - i];
      at[1 + i] = axis.outputs.pop(pixel) * axis.stride + axis.origin;
    }
    at[1 + kAxes] = pixel;
    WS_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      at[0] = channel_[panel];
      ptx::load_im2col<(C.cluster_n > 1)>(to + (panel * C.tile_k + skipped) * Reader::kLayout.a_row, map, barrier, at,
                                          offsets_[panel], place_.sharing_a());
    }
  }

  WS_DEVICE void advance() { k_ += C.tile_k; }

 private:
  static constexpr int kAxes = C.axes, kPanels = C.tile_m / 64;

  const Params& p_;
  Place<C> place_;
  int k_, channel_[kPanels] = {};
  u16 offsets_[kPanels][kAxes] = {};
};

}  // namespace ws::hopper
