// A is an image whose pixels run along K, as a filter's gradient needs. Each panel of its rows is some channels under
// one tap, and lands as a matrix's would with m contiguous.
#pragma once
#include "load/staged.cuh"

namespace ws::hopper {

template <const Config& C>
class WgradLoader : public StagedLoader<C> {
 public:
  WS_DEVICE WgradLoader(const Params& p, const Tile& tile)
      : StagedLoader<C>{{p, tile.index_m * C.tile_m}}, p_(p), k_(tile.first_k_block * C.tile_k), batch_(tile.batch) {
    WS_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      int tap = tile.index_m * C.tile_m + C.panel * panel;
      channel_[panel] = p.band.pop(tap) + tile.batch * p.channels;
      WS_UNROLL
      for (int i = 0; i < kAxes; ++i) offsets_[panel][i] = u16(p.axes[2 - i].window.pop(tap) * p.axes[2 - i].dilation);
    }
  }

  WS_DEVICE KPosition k_position() const { return {k_, batch_}; }

  WS_DEVICE void load(u32 stage, const TensorMap& map, u32 barrier) const {
    for_each_panel([&](int panel, const int(&at)[kAxes + 2]) {
      ptx::tma_load_im2col<(C.cluster_n > 1)>(stage + (panel * C.tile_k + skipped()) * kRowBytes, map, barrier, at,
                                              offsets_[panel], place_.sharing_a());
    });
  }
  WS_DEVICE void prefetch(const TensorMap& map) const {
    for_each_panel([&](int panel, const int(&at)[kAxes + 2]) { ptx::tma_prefetch_im2col(map, at, offsets_[panel]); });
  }

  WS_DEVICE void advance() { k_ += C.tile_k; }

 private:
  static_assert(C.trims, "a row past the last has no tap that TMA would take");
  static constexpr int kAxes = C.axes, kPanels = C.tile_m / C.panel, kRowBytes = Layout(C).a_row;

  /// The k-block's pixels that the cluster's blocks before this one fetch.
  WS_DEVICE int skipped() const { return place_.n * (C.tile_k / C.cluster_n); }

  template <class Move>
  WS_DEVICE void for_each_panel(const Move& move) const {
    int at[kAxes + 2], pixel = k_ + skipped();
    WS_UNROLL
    for (int i = 0; i < kAxes; ++i) {
      const LoaderAxis& axis = p_.axes[2 - i];
      at[1 + i] = axis.outputs.pop(pixel) * axis.stride + axis.origin;
    }
    at[1 + kAxes] = pixel;
    WS_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      at[0] = channel_[panel];
      if (this->edge.reaches(panel * C.panel)) move(panel, at);
    }
  }

  const Params& p_;
  const ClusterPlace<C> place_{};
  int k_, batch_, channel_[kPanels] = {};
  u16 offsets_[kPanels][kAxes] = {};
};

}  // namespace ws::hopper
