// What a configuration takes: registers and time.
#include <cmath>
#include <numeric>

#include "families/groups/groups.hpp"
#include "plan/costs.hpp"

namespace ws::groups {
namespace {

/// Times are in a multiprocessor's clocks until the last line.
double threads_us(const ImplicitGemm& gemm, const Config& c, const Tiling& tiling, const Target& target) {
  const Costs& fit = costs_for(target);
  const Layout layout(c);
  const double warps = layout.threads / 32.0, pairs = ceil_div(layout.k_chunks, 2);
  const double loads = c.window[0] * layout.span_h * layout.span_w * layout.chunks / 32.0;
  const double filters = c.tile_n * double(gemm.k) / (c.packed_filters ? 8 : c.filter_vector) / 32,
               runs = warps * layout.rows / 2;
  const double fetched = span_of(layout.rows, c.window[1], c.stride[1], c.dilation[1]);
  const double multiplies = warps * pairs * c.window[1] * layout.rows;
  const double shared = warps * pairs * (4 * fetched + 2 * c.window[1]) + (c.tile_n < 32 ? 16 : 10) * loads + 24 * runs;
  const double issued = 10 * loads + 25 * filters + multiplies +
                        warps * (fit["groups.warp_instructions"] + pairs * (fetched + 12 * c.window[1])) +
                        runs * (40 + 8 * c.result.chain.size) * (1 + 2.0 / c.result.vector);
  const double busy =
      std::hypot(std::max(multiplies * fit["groups.mma_work"] / target.tensor_rate(c.input), shared), issued / 4);
  const double alone = fit["groups.latency_clocks"] + (2 * issued + 6 * multiplies) / warps;
  const auto blocks = double(ceil_div<i64>(tiling.patches * tiling.tiles_n, target.multiprocessors));
  const double resident = target.resident_blocks(layout.threads, registers(c, target), tiling.shared_bytes);
  const double clocks = std::hypot(blocks * busy, std::max(blocks / resident, 1.0) * alone);
  // A tile that takes a small part of each pixel wastes much of the memory's sectors and bursts.
  const double waste = c.tile_n >= gemm.n ? 1 : c.tile_n == 8 ? 2.5 : c.tile_n == 16 ? 1.4 : 1;
  return fit["groups.launch_us"] +
         std::hypot(1e-3 * clocks / target.clock_ghz,
                    1e-3 * fit["groups.memory_factor"] * waste * gemm.bytes / target.sustained_gbps());
}

double tma_us(const ImplicitGemm& gemm, const Config& c, const Tiling& tiling, const Target& target) {
  const Costs& fit = costs_for(target);
  const Layout layout(c);
  const double warps = layout.threads / 32.0, multiplies = layout.k_chunks / 2.0 * c.window[1] * layout.rows;
  const double inputs = c.window[0] * layout.span_h * layout.span_w, outputs = c.patch_h * c.patch_w;
  const double fetched = span_of(layout.rows, c.window[1], c.stride[1], c.dilation[1]);
  // Strided pixels share banks.
  const int conflicts = std::gcd(c.stride[2] * (layout.swizzle > 16 ? 1 : layout.chunks), 8);
  const int boxes = 1 + c.result.chain.inputs() + c.result.chain.outputs();
  const double shared = 2 * warps * (layout.k_chunks * fetched * (1.6 * conflicts - 0.6) + boxes * layout.rows) +
                        (inputs + boxes * outputs) * c.tile_n / 32;
  const double busy = std::hypot(warps * (fit["groups_tma.mma_clocks"] * multiplies +
                                          fit["groups_tma.row_clocks"] * layout.rows + fit["groups_tma.warp_clocks"]),
                                 fit["groups_tma.shared_share"] * shared);
  const double alone = fit["groups_tma.latency_clocks"] + 4 * multiplies +
                       fit["groups_tma.row_latency_clocks"] * layout.rows +
                       (tiling.stages == 1 && tiling.turns > 1 ? fit["groups_tma.one_stage_clocks"] : 0);
  const auto blocks = double(tiling.patches_at_once * tiling.tiles_n),
             resident = std::ceil(blocks / target.multiprocessors);
  // TMA takes as long over a narrow pixel as over a wide one.
  const double requests = resident * (inputs + boxes * outputs) * fit["groups_tma.request_clocks"];
  const double working =
      1e-3 * double(tiling.turns) * std::max(std::hypot(resident * busy, alone), requests) / target.clock_ghz;
  const double waste = c.tile_n >= gemm.n || c.tile_n % 32 == 0 ? 1 : 1 + fit["groups_tma.wasted_channels"] / c.tile_n;
  const double moving = 1e-3 * fit["groups_tma.memory_factor"] * waste * gemm.bytes / target.sustained_gbps();
  // Part of the first loads and the last stores overlaps nothing.
  const double ends =
      1e-3 * fit["groups_tma.unhidden_bytes"] * blocks * (inputs + outputs) * c.tile_n / target.sustained_gbps();
  return fit["groups_tma.launch_us"] + ends + std::cbrt(std::pow(working, 3) + std::pow(moving, 3));
}

}  // namespace

int registers(const Config& c, const Target& target) {
  const Layout layout(c);
  const int addresses = layout.k_chunks > 32 ? layout.k_chunks / 2 : 0;  // of a wide window's pairs of k-chunks
  const Chain& chain = c.result.chain;
  const int epilogue = chain.size + 4 * (chain.inputs() + chain.outputs()) + (c.moments ? 8 + 4 * int(c.measure) : 0);
  if (c.tma) return round_up(4 * layout.rows + layout.k_chunks * c.window[1] + addresses + 29 + epilogue, 8);
  const int held = c.packed_filters || c.filter_vector > 1 ? 0 : 16, spare = target.sm >= 100 ? 32 : 0;
  return spare + round_up(std::max(4 * layout.rows + 2 * c.window[1] + 32, 64 + held + 4 * c.result.chain.size), 8);
}

int register_room(const Config& c, const Target& target) {
  return Target::register_room(Layout(c).threads, registers(c, target));
}

double estimate_us(const ImplicitGemm& gemm, const Config& c, const Tiling& tiling, const Target& target) {
  return (c.tma ? tma_us : threads_us)(gemm, c, tiling, target);
}

}  // namespace ws::groups
