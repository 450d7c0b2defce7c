// What makes a configuration legal.
#include "families/hopper/hopper.hpp"

namespace ws::hopper {
namespace {

/// The producer keeps each one's place in registers.
constexpr int kMostPanels = 8;

Refusal refuse_patch(const Config& c) {
  if (c.cluster_n != 1) return "the halo loader shares only filters, so its cluster is Mx1";
  if (c.patch_w % 8 != 0 || c.tile_m % (8 * c.patch_w) != 0 || c.patch_w > 128 || c.tile_m / c.patch_w > 128)
    return fmt::format("a patch is the tile's {} pixels, with sides that are multiples of 8 up to 128", c.tile_m);
  const int across = c.patch_w / 8, blocks = c.tile_m / (16 * c.warps);
  if (across % blocks != 0 && blocks % across != 0)
    return fmt::format("a warpgroup's {} blocks of 8x8 pixels must form a rectangle in a patch {} wide", blocks,
                       c.patch_w);
  return std::nullopt;
}

/// The most sums that a thread can hold beside its other registers.
int most_sums(const Config& c) {
  const int consumers = c.warps * c.consumer_groups;
  if (c.resident == 2) return consumers == 4 ? 96 : consumers == 8 ? 32 : 0;
  return consumers == 12 ? 96 : is_fp8(c.input) ? 192 : 160;
}

}  // namespace

Refusal refuse_shape(const Config& c) {
  if (c.warps != 4 && c.warps != 8 && c.warps != 12)
    return fmt::format("a tile takes 4, 8 or 12 warps; got {}", c.warps);
  if (c.consumer_groups > 2 || (c.consumer_groups == 2 && c.warps != 4))
    return fmt::format("teams is 1, or 2 with warps=4x1x1; got {} with {} warps", c.consumer_groups, c.warps);
  if (c.tile_m % (16 * c.warps) != 0)
    return fmt::format("each of {} warps takes 16 rows at a time, which does not make a tile of {}", c.warps, c.tile_m);
  if (c.tile_n % 16 != 0 || c.tile_n > 256)
    return fmt::format("a tile's n is a multiple of 16 up to 256; got {}", c.tile_n);
  if (Refusal refusal = refuse_depth(c)) return refusal;
  if (c.tile_n * bytes_of(c.chain.out) % 32 != 0)
    return fmt::format("for an 8-bit result, a tile's n is a multiple of 32; got {}", c.tile_n);
  if (c.cluster_m > 2 || c.cluster_n > 2)
    return fmt::format("a cluster is at most 2x2; got {}x{}", c.cluster_m, c.cluster_n);
  if (c.resident > 2) return fmt::format("resident is 1 or 2; got {}", c.resident);
  if (c.gathering.any() && (c.resident > 1 || c.grouped_launch)) return "gather=1 takes resident=1, and no abreast";
  if (c.tile_m > (c.load == Load::halo ? 512 : 256))
    return fmt::format("{} rows are more than one TMA box holds", c.tile_m);
  if (c.tile_m > kMostPanels * c.panel)
    return fmt::format("a tile has at most {} panels, of {} rows here; got {} rows", kMostPanels, c.panel, c.tile_m);
  if (const int sums = accumulator_registers(c); sums > most_sums(c))
    return fmt::format("a {}x{} tile gives each thread {} sums, and registers hold {}", c.tile_m, c.tile_n, sums,
                       most_sums(c));
  return c.load == Load::halo ? refuse_patch(c) : std::nullopt;
}

Refusal refuse_groups(const ImplicitGemm& gemm, const Config& c) {
  const i64 filters = gemm.n / gemm.groups, channels = gemm.taps().extents[3];
  if (!c.grouped_conv || (filters % (c.tile_n * c.cluster_n) == 0 && channels % c.tile_k == 0)) return std::nullopt;
  return fmt::format("a cluster's {} columns must divide a group's {} filters, and a tile's k of {} its {} channels",
                     c.tile_n * c.cluster_n, filters, c.tile_k, channels);
}

int shared_budget(const Config& config, const Target& target) { return target.shared_bytes_each(config.resident); }

Refusal refuse_memory(const Config& c, const Target& target) {
  if (c.stages < 2 || c.stages > 32) return fmt::format("the pipeline needs 2 to 32 stages, and has {}", c.stages);
  if (const int boxes = Layout(c).boxes; boxes % c.staging != 0)
    return fmt::format("staging={} must divide a warp's {} boxes", c.staging, boxes);
  if (Layout(c).total > shared_budget(c, target))
    return fmt::format("{} stages and staging={} take {} bytes of shared memory, and a block has {}", c.stages,
                       c.staging, Layout(c).total, shared_budget(c, target));
  return std::nullopt;
}

}  // namespace ws::hopper
