// The analytic cost. Times are in a multiprocessor's clocks until the last lines.
#include <cmath>
#include <numeric>

#include "families/hopper/hopper.hpp"
#include "plan/costs.hpp"
#include "rewrites/split.hpp"

namespace ws::hopper {
namespace {

/// Limits that overlap imperfectly: a little over the larger of the two.
double blend(double a, double b) { return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b)); }

i64 pitch_of(const GemmOperand& f) { return std::max(f.outer.nearest_stride(), f.depth.nearest_stride()); }

/// Rows that start within a sector of memory are much slower for TMA to copy.
bool straddles_sectors(const GemmOperand& f) { return f.gathered_bytes == 0 && pitch_of(f) % 32 != 0; }

/// For each row of a box, TMA makes a request for each line that it touches, and about one more to fill its end with
/// zeros. The boxes cut up runs of `run` bytes, which start `pitch` apart.
double requests_per_row(i64 run, i64 pitch, int row_bytes) {
  const auto boxes = double(ceil_div<i64>(run, row_bytes));
  const double bytes = double(run) / boxes, alignment = double(std::gcd<i64>(pitch, row_bytes));
  return 1 + std::max(bytes - alignment, 0.0) / 128 + (run % row_bytes == 0 ? 0 : 1.3 / boxes);
}

/// In a k-block. They, rather than its bytes, limit rows, panels and groups that are narrow or ragged.
double tma_requests(const ImplicitGemm& gemm, const Config& c, double a_bytes, double b_bytes) {
  const Layout layout(c);
  const int element = bytes_of(c.input);
  const bool is_matrix = c.load == Load::matrix;
  const i64 a_run = (!is_matrix ? gemm.taps().extents[3] : c.a_along_m ? gemm.m : gemm.k) * element;
  const i64 b_run = (c.b_along_n ? gemm.n : channels_of(gemm, c.load)) * element;
  const i64 a_pitch = is_matrix ? pitch_of(gemm.a) : gemm.batch > 1 ? a_run : gemm.axes[2].pixel_stride;
  const double a = a_bytes / layout.a_row / c.cluster_n * requests_per_row(a_run, a_pitch, layout.a_row),
               b = b_bytes / layout.b_row / c.cluster_m *
                   requests_per_row(b_run, is_matrix ? pitch_of(gemm.b) : b_run, layout.b_row);
  return (c.gathering.a > 0 ? 0 : a) + (c.gathering.b > 0 ? 0 : b);
}

/// What neither the multiplies nor the loads hide.
double fixed_us(const Option& option, const Costs& fit) {
  const Config& c = option.config;
  if (!c.product.swapped) return fit["hopper.launch_us"];
  return fit["hopper.swapped_launch_us"] + (option.two_passes ? fit["hopper.swapped_second_pass_us"] : 0) +
         fit["hopper.serial_us_per_sum"] * (c.product.cluster_k - 1) * c.tile_m * c.tile_n;
}

}  // namespace

Estimate estimate_of(const ImplicitGemm& gemm, const Option& option, const Target& target) {
  const Costs& fit = costs_for(target);
  const Config& c = option.config;
  const Layout layout(c);
  const Tiling tiling(gemm, c);
  i64 blocks = tiling.blocks * option.slices;
  auto steps = double(ceil_div<i64>(tiling.steps, option.slices));
  if (const i64 size = c.cluster_m * c.cluster_n; c.stream_k) {
    const StreamK stream(tiling, c, option.slices, target);
    if (stream.clusters * size > blocks - tiling.blocks) blocks = stream.clusters * size;
    steps = double(stream.long_steps) * fit["hopper.stream_factor"];
  }
  const auto turns = double(ceil_div<i64>(blocks, target.multiprocessors));
  const auto busy = double(std::min<i64>(blocks, target.multiprocessors));

  const double instructions = c.tile_m / 64.0 * layout.k_bytes / 32;
  // With one warpgroup at work, nothing multiplies while fp8 sums are promoted.
  double multiply = instructions * std::max(c.tile_n / 2.0, fit["hopper.narrow_wgmma_clocks"] + c.tile_n / 4.0) *
                    (is_fp8(c.input) && c.warps == 4 ? fit["hopper.lone_fp8_factor"] : 1);
  // Long runs over many filters are slower from a patch than from im2col's rows, though they fetch less.
  if (c.load == Load::halo && gemm.n >= 128 && turns > 4 && steps >= 36) multiply *= fit["hopper.long_halo_factor"];
  if (c.product.b.outer_run == 1) multiply *= fit["hopper.column_scales_factor"];
  if (c.product.decodes()) {
    // A lone warpgroup has no other to fill the waits between its instructions.
    const double decoding =
        instructions * (c.product.a.type == Type::u4 ? fit["hopper.nibble_clocks"] : fit["hopper.byte_clocks"]) *
        (c.warps == 4 && std::min<double>(c.resident, turns) == 1 ? fit["hopper.lone_decoder_factor"] : 1);
    multiply = std::max(decoding, instructions * c.tile_n / 2 + fit["hopper.unhidden_decoding_share"] * decoding) +
               fit["hopper.decoded_k_block_clocks"];
  }
  // The largest stages take a whole k-block to fill, and are released one late. Not fitted: measured on an H200.
  if (promotes_in_turn(c) && c.stages < 4) multiply *= 1.15;
  if (c.product.decodes() && c.stages < 3) multiply *= 1.35;
  const Kept kept = kept_operands(gemm, option, target);
  const double a_bytes = c.load == Load::halo
                             ? double(HaloLayout(c).patch_bytes) / (c.window_h * c.window_w)
                             : layout.a_bytes * std::min(1.0, double(gemm.m) / c.tile_m) / (kept.a ? turns : 1);
  const double b_bytes = layout.b_bytes / (kept.b ? turns : 1);
  // Each group's weights come from memory while its tiles share them, and clusters gain them nothing.
  const int a_sharers = c.gathering.a > 0 ? 1 : c.cluster_n, b_sharers = c.gathering.b > 0 ? 1 : c.cluster_m;
  const double fetched = c.product.group_axis == GroupAxis::m ? (a_bytes + b_bytes) / fit["hopper.groups_l2_share"]
                                                              : a_bytes / a_sharers + b_bytes / b_sharers;
  const int ahead = c.load == Load::halo ? std::min(c.stages, c.patches * c.window_h * c.window_w) : c.stages;
  const double straddling = c.load != Load::matrix ? 0
                                                   : (straddles_sectors(gemm.a) ? a_bytes / c.cluster_n : 0) +
                                                         (straddles_sectors(gemm.b) ? b_bytes / c.cluster_m : 0);
  const double copies = (c.gathering.a > 0 ? layout.a_bytes / (32.0 * c.gathering.a) : 0) +
                        (c.gathering.b > 0 ? b_bytes / (32.0 * c.gathering.b) : 0);
  // A narrow copy passes through L1, whose port wgmma needs for its operands.
  multiply += copies * fit["hopper.copy_conflict_clocks"];
  const double requests = std::max(tma_requests(gemm, c, a_bytes, b_bytes) * fit["hopper.request_clocks"],
                                   straddling / fit["hopper.straddling_bytes_per_clock"]);
  const double from_l2 = fetched * busy / fit["hopper.l2_bytes_per_clock"],
               arriving = (a_bytes + b_bytes) / fit["hopper.tma_bytes_per_clock"],
               copying = copies * fit["hopper.copy_clocks"],
               latency = fit["hopper.latency_clocks"] / ahead / std::min<double>(c.resident, turns);
  // Shared memory has one port, for wgmma's reads and TMA's writes.
  const double shared = instructions * (16 + c.tile_n / 4.0) + (a_bytes + b_bytes) / 128;
  const double fetch = std::max({from_l2, arriving, requests, copying, latency, fit["hopper.k_block_clocks"]});
  // Moving bytes also costs power, which long runs are short of.
  const double main_loop = steps * (blend(multiply, fetch) + fit["hopper.power_clocks_per_byte"] * fetched);

  double per_sum = 2 + bytes_of(c.chain.out);
  if (!option.two_passes) per_sum += gemm.epilogue_cost;
  const double sums = c.tile_m * (c.tile_n - 16.0 * c.spare_fragments);
  // A costly activation keeps the arithmetic units busy, so two warpgroups cannot overlap theirs. More warps hide more
  // of its latency.
  const double activation_rate =
      fit["hopper.activation_instructions_per_clock"] * std::sqrt(layout.consumer_warps * c.resident / 12.0);
  const double activation = option.two_passes ? 0 : sums * std::max(gemm.epilogue_cost - 4, 0) / activation_rate;
  const double rounds = double(layout.boxes) / c.staging;
  // Not fitted: counts of the accesses of a direct store, and the latency of each batch of loads.
  const double accesses = c.direct.vector == 0 ? 0 : layout.boxes * layout.box_columns / (2.0 * c.direct.vector);
  const double direct = accesses * ((c.direct.flat ? 3 : 5) * c.warps * (1 + layout.inputs + layout.outputs) +
                                    (c.direct.vector * bytes_of(c.chain.out) < 4 ? 50 : 0) * layout.inputs) +
                        (layout.transposed ? fit["hopper.turned_input_clocks"] * layout.boxes * layout.inputs : 0);
  // Nor this: the instructions that measure a box.
  const double moments = c.moments ? 15.0 * int(c.measure) * c.warps * layout.boxes : 0;
  const double epilogue =
      direct + moments + fit["hopper.box_clocks"] * layout.boxes + activation +
      sums * per_sum / fit["hopper.epilogue_instructions_per_clock"] +
      (rounds - 1) * (layout.inputs > 0 ? fit["hopper.fetching_round_clocks"] : fit["hopper.round_clocks"]);

  const bool overlaps = c.consumer_groups * c.resident > 1;
  const double tile = overlaps ? std::max(main_loop + fit["hopper.unhidden_epilogue_share"] * epilogue,
                                          (main_loop + epilogue + activation) / 2)
                               : main_loop + epilogue;
  const double start = (c.cluster_m * c.cluster_n * c.product.cluster_k > 1 ? fit["hopper.cluster_start_clocks"] : 0) +
                       (c.resident > 1 ? fit["hopper.resident_start_clocks"] : 0);
  const double small_l1 = layout.total > kSharedBytesBesideL1 ? turns * (steps * copying + direct * layout.inputs) : 0;
  const double clocks = (turns - 1) * tile + main_loop + epilogue + start;
  double bytes = gemm.bytes + double(option.two_passes ? gemm.partial_bytes(option.slices) : 0);
  // Streaming weights at memory's full rate takes every multiprocessor. Not fitted: measured on an H200.
  if (c.product.swapped && !c.product.decodes()) bytes *= 1 + 0.2 * (1 - busy / target.multiprocessors);
  const double clock_us = 1e-3 / (fit["hopper.clock_share"] * target.sustained_ghz()), turn_us = clock_us * turns,
               step_us = turn_us * steps;
  const Limits limits{.multiplies = step_us * multiply,
                      .issue = step_us * copying,
                      .latency = step_us * latency,
                      .memory = 1e-3 * bytes / (fit["hopper.memory_share"] * target.sustained_gbps()),
                      .shared = step_us * shared,
                      .l2 = step_us * from_l2,
                      .fetch = step_us * arriving,
                      .requests = step_us * requests,
                      .small_l1 = clock_us * small_l1,
                      .epilogue = turn_us * epilogue,
                      .direct_store = turn_us * direct,
                      .activation = turn_us * activation,
                      .all = clock_us * clocks};
  const double second_us = option.two_passes ? second_pass_us(target, gemm, option.slices) : 0;
  return {fixed_us(option, fit) + blend(limits.all, limits.memory) + second_us, extents_of(gemm), limits};
}

}  // namespace ws::hopper
