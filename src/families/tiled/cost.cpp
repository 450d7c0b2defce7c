// What a configuration takes: registers, room on a multiprocessor, and time.
#include <cmath>

#include "families/tiled/tiled.hpp"
#include "plan/costs.hpp"
#include "problem/types.hpp"
#include "rewrites/split.hpp"

namespace ws::tiled {
namespace {

/// The accesses that a thread makes to fetch one stage of an operand.
int accesses(const Config& c, const SourceForm& form, int extent) {
  return ceil_div(extent * c.tile_k, form.vector * Layout(c).threads);
}

/// A thread's registers, roughly: its sums, its fragments, and the places and values of what it gathers.
int registers(const Config& c) {
  const Layout layout(c);
  const int words = accumulator_bytes(c.input, c.result) / 4, warp_m = c.tile_m / c.warps_m,
            warp_n = c.tile_n / c.warps_n;
  int count = 20 + words * warp_m * warp_n / 32;
  if (c.tensor_cores) count += 16 + (c.input == Type::tf32x3 ? 7 : words) * (warp_m + warp_n) / 4;
  else
    count += (layout.a.k_major && layout.b.k_major ? 16 : 0) + (layout.a.k_major ? 4 : words) * warp_m / 4 +
             (layout.b.k_major ? 4 : words) * warp_n / 8;
  for (const auto& [form, tile, extent] : {std::tuple{c.a, layout.a, c.tile_m}, std::tuple{c.b, layout.b, c.tile_n}}) {
    const int bytes = form.vector * bytes_of(c.input), each = accesses(c, form, extent);
    const bool is_held = !c.async || bytes < 4 || (form.vector > 1 && form.k_major != tile.k_major);
    count += (form.k_major || form.axes > 0 ? each : 1) * (3 + form.axes) + (is_held ? each * ceil_div(bytes, 4) : 0);
  }
  return count;
}

bool spills(const Config& c, const Target& target) {
  // From sm_100 to sm_110, mma.sync widens fp8 fragments to 16 bits, and the compiler does a whole k-block's at once.
  const bool widens = c.tensor_cores && is_fp8(c.input) && target.sm >= 100 && target.sm < 120;
  return registers(c) + (widens ? (c.tile_m / c.warps_m + c.tile_n / c.warps_n) * c.tile_k / c.warps_k / 64 : 0) > 232;
}

}  // namespace

int register_limit(const Config& c) {
  // Narrow values are unpacked, and warps along k add up their sums while they still hold others.
  const int needed = registers(c) + (bytes_of(c.input) < 4 || c.warps_k > 1 ? 16 : 0);
  return c.tensor_cores || needed > 168 ? 255 : needed > 112 ? 168 : needed > 80 ? 128 : 96;
}

Layout used_layout(Config c, i64 steps) {
  c.stages = int(std::min<i64>(c.stages, steps));
  return Layout(c);
}

int resident_blocks(const Config& c, i64 steps, const Target& target) {
  const Layout layout = used_layout(c, steps);
  return target.resident_blocks(layout.threads, c.tensor_cores ? std::min(registers(c), 255) : register_limit(c),
                                layout.total);
}

/// Times are in a multiprocessor's clocks until the last lines.
Estimate estimate_of(const ImplicitGemm& gemm, const Option& option, const Target& target) {
  const Costs& fit = costs_for(target);
  const Config& c = option.config;
  const Layout layout(c);
  const Tiling tiling(gemm, c);
  const i64 steps = ceil_div<i64>(tiling.steps, gemm.group_axis == GroupAxis::k ? gemm.batch : option.slices);
  const double warps = layout.threads / 32.0, sums = c.tile_m * c.tile_n;
  const auto blocks = double(ceil_div<i64>(tiling.tiles * option.slices, target.multiprocessors));
  const double resident = std::min<double>(resident_blocks(c, steps, target), blocks);

  // Except in f64, mma.sync falls well short of the rate of Hopper's wgmma.
  const double tensor_share = c.input == Type::f64 ? fit["tiled.f64_rate_share"] : target.sm >= 90 ? 1 : 1.5;
  // FMAs whose factors lie along k more often find two of them in one bank of registers.
  const double scalar_share = 1 / (fit["tiled.fma_clocks"] +
                                   fit["tiled.fma_conflict_clocks"] * (int(layout.a.k_major) + int(layout.b.k_major)));
  const double rate =
      c.tensor_cores ? tensor_share * target.tensor_rate(c.input) : scalar_share * target.scalar_rate(c.input);
  const double shared =
      double(c.tile_m * c.warps_n + c.tile_n * c.warps_m) * c.tile_k * bytes_of(c.input) / (c.tensor_cores ? 128 : 48);
  const double gather =
      warps / 4 *
      (accesses(c, c.a, c.tile_m) * (fit["tiled.access_instructions"] + fit["tiled.bounds_instructions"] * c.a.axes) +
       accesses(c, c.b, c.tile_n) * fit["tiled.access_instructions"] + fit["tiled.k_block_instructions"]);
  // Each value of tf32x3 is split in two whenever it is read from shared memory.
  const double splitting = c.tensor_cores && c.input == Type::tf32x3 ? fit["tiled.splitting_share"] * shared : 0;
  const double multiply = sums * c.tile_k / rate + fit["tiled.unhidden_shared_share"] * shared + splitting,
               fetch = layout.stage_bytes / fit["tiled.fetch_bytes_per_clock"],
               latency = fit["tiled.latency_clocks"] / (resident * (c.stages - 1));
  const double limit = std::max({multiply, fit["tiled.shared_share"] * shared, fetch, latency});
  const double step =
      (limit + gather) * (1 + fit["tiled.stalled_warps"] / (resident * warps)) * std::max(1.0, 4 / (resident * warps));
  const double epilogue =
      sums / 128 *
          (fit["tiled.epilogue_instructions"] * c.warps_k + c.result.chain.size +
           std::max(30.0 / c.result.vector - 15, 0.5)) +
      (fit["tiled.epilogue_clocks"] + sums * bytes_of(c.result.chain.out) / fit["tiled.store_bytes_per_clock"]) /
          resident;
  // The few times measured for narrower types on tensor cores were this much longer.
  const double penalty =
      (c.tensor_cores && c.input != Type::f64 ? fit["tiled.narrow_type_factor"] : 1) * (spills(c, target) ? 2 : 1);
  // Not fitted: a 64-bit addition is two instructions.
  const double clocks = blocks * (double(steps) * step * (c.result.wide ? 2 : 1) + epilogue) * penalty;
  const double clock_us = 1e-3 / (fit["tiled.clock_share"] * target.clock_ghz), block_us = clock_us * blocks * penalty,
               step_us = block_us * double(steps);
  const Limits limits{.multiplies = step_us * multiply,
                      .issue = step_us * gather,
                      .latency = step_us * latency,
                      .memory = 1e-3 * gemm.bytes / target.sustained_gbps(),
                      .shared = step_us * shared,
                      .fetch = step_us * fetch,
                      .epilogue = block_us * epilogue,
                      .all = clock_us * clocks};
  const double second_us =
      option.slices > 1 ? fit["tiled.reduce_share"] * second_pass_us(target, gemm, option.slices) : 0;
  return {fit["tiled.launch_us"] + std::hypot(limits.all, limits.memory) + second_us, extents_of(gemm), limits};
}

}  // namespace ws::tiled
