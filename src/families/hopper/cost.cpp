// The analytic cost. It only has to rank: times are in a multiprocessor's clocks until the last lines.
#include <cmath>

#include "core/types.hpp"
#include "families/hopper/hopper.hpp"
#include "families/split.hpp"

namespace ws::hopper {
namespace {

/// Limits that overlap imperfectly: a little over the larger of the two.
double blend(double a, double b) { return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b)); }

}  // namespace

double estimate_us(const Product& product, const Option& option, const Target& target) {
  const Config& c = option.config;
  const Layout layout(c);
  const Cut cut(product, c);
  const i64 blocks = cut.blocks * option.slices;
  const auto steps = double(ceil_div<i64>(cut.steps, option.slices));
  const auto turns = double(ceil_div<i64>(blocks, target.multiprocessors));
  const auto busy = double(std::min<i64>(blocks, target.multiprocessors));

  const double instructions = c.tile_m / 64.0 * c.tile_k / 16;
  const double multiply = instructions * std::max(c.tile_n / 2.0, 20 + c.tile_n / 4.0);
  const double a_bytes = c.load == Load::halo ? double(layout.patch_bytes) / (c.window_h * c.window_w)
                                              : layout.a_bytes * std::min(1.0, double(product.m) / c.tile_m);
  const double fetched = a_bytes / c.cluster_n + double(layout.b_bytes) / c.cluster_m;
  const double fetch = std::max({fetched * busy / 6000, (a_bytes + layout.b_bytes) / 60, 900.0 / c.stages});
  const double main_loop = steps * blend(multiply, fetch);

  double per_sum = 2 + bytes_of(c.chain.out);
  for (int i = 0; i < c.chain.size; ++i) per_sum += info(c.chain.steps[i]).cost;
  const double rounds = double(layout.boxes) / c.staging;
  const double epilogue = 300 + c.tile_m * c.tile_n / 128.0 * per_sum + (rounds - 1) * (layout.inputs > 0 ? 1200 : 100);

  const bool overlaps = c.teams * c.resident > 1;
  const double tile = overlaps ? std::max(main_loop, (main_loop + epilogue) / 2) : main_loop + epilogue;
  const double clocks = (turns - 1) * tile + main_loop + epilogue + (c.cluster_m * c.cluster_n > 1 ? 400 : 0);
  const double memory_us = 1e-3 * product.bytes / target.sustained_gbps();
  return 1.5 + blend(1e-3 * clocks / (0.85 * target.clock_ghz), memory_us) +
         split_cost_us(target, product, option.slices);
}

}  // namespace ws::hopper
