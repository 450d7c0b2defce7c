// A is a patch of an image with its border, loaded once for all the taps of a filter plane.
// A block of 64 rows is 8 x 8 pixels. The swizzle follows the address, so a descriptor may start at any pixel, and a
// tap is only a shift. Stages hold only filters: patches have a ring and a warp of their own, so that they run ahead.
// Upsampling happens on the way: an axis of stride 0 in the tensor map repeats columns, and rows are loaded one by one.
#pragma once
#include "load/pipeline.cuh"
#include "load/staged.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::hopper {

/// A tile's output pixels.
template <const Config& C>
struct Patch {
  static constexpr int kHeight = C.tile_m / C.patch_w, kAcross = C.patch_w / 8;
  int x, y, z, image;

  WS_DEVICE static Patch of(const Params& p, const Tile& tile) {
    int index = tile.index_m;
    const int x = p.axes[2].outputs.pop(index) * C.patch_w;
    const int y = p.axes[1].outputs.pop(index) * kHeight;
    const int z = p.axes[0].outputs.pop(index);
    // Groups that are batches take the images' place. A tile past the last must stay outside them all.
    return {x, y, z, index * p.order.batches.value + tile.batch};
  }

  /// A block's first pixel. Warpgroups take equal runs of blocks, so block i + j lies at the sum of the two.
  WS_DEVICE static constexpr int x_of(u32 block) { return int(block % kAcross * 8); }
  WS_DEVICE static constexpr int y_of(u32 block) { return int(block / kAcross * 8); }
};

template <const Config& C>
class HaloLoader {
  static constexpr Layout kLayout{C};
  static constexpr HaloLayout kHalo{C};
  static constexpr int kPixelBytes = kLayout.a_row, kRowBytes = kHalo.width * kPixelBytes;
  static constexpr int kPatchBytes = kHalo.patch_bytes, kTaps = C.window_h * C.window_w;
  using Ring = Pipeline<C.patches>;

  WS_DEVICE static Ring ring(u32 shared) { return Ring(shared + kLayout.loader_barriers); }

  /// The stored pixel behind a position of the upsampled image. Padding in front stays in front.
  WS_DEVICE static constexpr int stored(int position, int factor) {
    return (position < 0 ? position - factor + 1 : position) / factor;
  }

  WS_DEVICE static void load_patch(u32 to, const TensorMap& map, u32 barrier, int channel, const Patch<C>& corner) {
    if constexpr (C.upsampling.any()) {
      // The map's last axis is the depth or the images, and the other's coordinate is 0.
      const int x = stored(corner.x, C.upsampling.w), plane = stored(corner.z, C.upsampling.d) + corner.image;
      WS_NO_UNROLL
      for (int row = 0; row < kHalo.height; ++row)
        ptx::tma_load(to + row * kRowBytes, map, barrier,
                      {channel, 0, x, stored(corner.y + row, C.upsampling.h), plane});
    } else {
      ptx::tma_load(to, map, barrier, {channel, corner.x, corner.y, corner.z, corner.image});
    }
  }

 public:
  WS_DEVICE static void init_barriers(u32 shared) { ring(shared).init(C.warps); }

  template <class Scheduler>
  WS_DEVICE static void run_own_warps(int warp, const Params& p, const TensorMap* maps, u32 shared) {
    if (warp != 0 || !ptx::elect_sync()) return;
    const TensorMap& map = maps[kMapA];
    Ring patches = ring(shared);
    bool has_waited = false;
    const LoaderAxis &d = p.axes[0], &h = p.axes[1], &w = p.axes[2];
    WS_NO_UNROLL
    for (Scheduler scheduler(p); scheduler.has_tile(); scheduler.advance()) {
      const Tile tile = scheduler.tile();
      const auto patch = Patch<C>::of(p, tile);
      WS_NO_UNROLL
      for (int i = 0; i < p.order.k_blocks / kTaps; ++i) {
        int channel_block = i;
        const int z = patch.z * d.stride + d.window.pop(channel_block) * d.dilation + d.origin;
        const u32 barrier = patches.acquire(kHalo.height * kRowBytes);
        const int channel = first_channel<C>(p, tile) + channel_block * C.tile_k;
        const Patch<C> corner{patch.x + w.origin, patch.y + h.origin, z, patch.image};
        if (!has_waited) {
          if constexpr (!C.upsampling.any()) ptx::tma_prefetch(map, {channel, corner.x, corner.y, z, patch.image});
          follow_previous_kernel();
          has_waited = true;
        }
        load_patch(shared + kLayout.loader + patches.slot() * kPatchBytes, map, barrier, channel, corner);
        patches.advance();
      }
    }
  }

  const Edge<C, kMapA> edge{};

  /// The producer warp only walks the taps, for B.
  WS_DEVICE HaloLoader(const Params& p, const Tile& tile) : p_(p), first_plane_(first_plane(p, tile)) {
    int channel_block = tile.first_k_block;
    tap_ = p.taps.pop(channel_block);
    k_ = channel_block * C.tile_k;
  }

  WS_DEVICE KPosition k_position() const {
    const u32 row = u32(tap_) / C.window_w;
    return {k_, first_plane_ + int(row / C.window_h) * p_.axes[0].plane_step +
                    int(row % C.window_h) * p_.axes[1].plane_step +
                    int(u32(tap_) % C.window_w) * p_.axes[2].plane_step};
  }
  WS_DEVICE void load(u32 /*stage*/, const TensorMap& /*map*/, u32 /*barrier*/) const {}
  WS_DEVICE void prefetch(const TensorMap& /*map*/) const {}
  WS_DEVICE void advance() {
    if (++tap_ != p_.taps.value) return;
    tap_ = 0;
    k_ += C.tile_k;
  }

  class Reader {
   public:
    struct Operand {
      SharedOperand<true, kPixelBytes, C.tile_k, kRowBytes> tile;
      WS_DEVICE u64 descriptor(int block, int slice) const { return tile.descriptor(bytes_to(block), slice); }
    };

    /// A warp's 16 rows of each block are two rows of 8 pixels.
    struct Rows {
      static constexpr bool kInOneImage = true;
      Patch<C> first;
      struct Box {
        int at[5];
      };
      WS_DEVICE Box box(int block, int column) const {
        return {{column, first.x + Patch<C>::x_of(block), first.y + Patch<C>::y_of(block), first.z, first.image}};
      }
      WS_DEVICE int image(const Params& /*p*/, int /*block*/, int /*i*/) const { return first.image; }
      WS_DEVICE u32 inside(const Params& /*p*/, const MomentsTarget& target, int block) const {
        const int below = target.height - first.y - Patch<C>::y_of(block);
        const u32 line = (1U << smaller(larger(target.width - first.x - Patch<C>::x_of(block), 0), 8)) - 1;
        return (below > 0 ? line : 0) | (below > 1 ? line << 8 : 0);
      }
    };

    WS_DEVICE Reader(u32 shared, int warpgroup)
        : patches_(ring(shared)),
          first_block_(warpgroup * kLayout.blocks_m),
          origin_(shared + kLayout.loader + C.upsampling.lead * kPixelBytes + bytes_to(first_block_)) {}

    WS_DEVICE Operand acquire(u32 /*stage*/) const {
      if (tap_ == 0) patches_.wait_until_full();
      const u32 shift =
          tap_ / C.window_w * (C.dilation_h * kRowBytes) + tap_ % C.window_w * (C.dilation_w * kPixelBytes);
      return {decltype(Operand::tile)(origin_ + patches_.slot() * kPatchBytes + shift)};
    }
    WS_DEVICE void release_previous(int lane) const {
      if (tap_ == 0) patches_.release_previous(lane);
    }
    WS_DEVICE void advance() {
      if (++tap_ != kTaps) return;
      tap_ = 0;
      patches_.advance();
    }
    WS_DEVICE void skip(int k_blocks) { patches_.skip(k_blocks / kTaps); }

    WS_DEVICE Rows rows(const Params& p, const Tile& tile, int warp) const {
      auto first = Patch<C>::of(p, tile);
      first.x += Patch<C>::x_of(first_block_);
      first.y += Patch<C>::y_of(first_block_) + 2 * warp;
      return {first};
    }

   private:
    WS_DEVICE static constexpr int bytes_to(int block) {
      return Patch<C>::y_of(block) * kRowBytes + Patch<C>::x_of(block) * kPixelBytes;
    }

    Ring patches_;
    int first_block_;
    u32 origin_, tap_ = 0;
  };

 private:
  const Params& p_;
  int first_plane_, k_, tap_;
};

}  // namespace ws::hopper
