// The fitted constants of the analytic cost. `warpsmith model costs` fits them again, and prints rows for this table.
// A learned model corrects the cost that it was trained beside, so train it again after changing them.
#pragma once
#include <algorithm>
#include <array>
#include <string_view>

namespace ws {

struct CostConstant {
  std::string_view name;
  double value;
};

/// Clocks are a multiprocessor's, and a share is of the rate that the target states. All are positive.
constexpr auto kSm90Costs = std::to_array<CostConstant>({
    {"hopper.launch_us", 2.2},
    {"hopper.clock_share", 0.96},
    {"hopper.memory_share", 1.04},
    {"hopper.narrow_wgmma_clocks", 13},
    {"hopper.lone_fp8_factor", 1.5},
    {"hopper.l2_bytes_per_clock", 10900},
    {"hopper.tma_bytes_per_clock", 100},
    {"hopper.straddling_bytes_per_clock", 35},
    {"hopper.request_clocks", 1.25},
    {"hopper.copy_clocks", 8},
    {"hopper.copy_conflict_clocks", 3},
    {"hopper.latency_clocks", 1730},
    {"hopper.k_block_clocks", 200},
    {"hopper.power_clocks_per_byte", 3e-4},
    {"hopper.box_clocks", 400},
    {"hopper.epilogue_instructions_per_clock", 415},
    {"hopper.activation_instructions_per_clock", 115},
    {"hopper.fetching_round_clocks", 620},
    {"hopper.turned_input_clocks", 500},
    {"hopper.round_clocks", 25},
    {"hopper.unhidden_epilogue_share", 0.1},
    {"hopper.stream_factor", 1.06},
    {"hopper.long_halo_factor", 1.07},
    {"hopper.cluster_start_clocks", 530},
    {"hopper.resident_start_clocks", 780},
    {"hopper.nibble_clocks", 24},
    {"hopper.byte_clocks", 40},
    {"hopper.decoded_k_block_clocks", 60},
    {"hopper.lone_decoder_factor", 1.4},
    {"hopper.unhidden_decoding_share", 0.2},
    {"hopper.column_scales_factor", 1.35},
    {"hopper.swapped_launch_us", 1.8},
    {"hopper.swapped_second_pass_us", 1},
    {"hopper.serial_us_per_sum", 3e-4},
    {"hopper.groups_l2_share", 0.75},
    {"tiled.launch_us", 2.9},
    {"tiled.clock_share", 0.886},
    {"tiled.f64_rate_share", 1.75},
    {"tiled.fma_clocks", 0.76},
    {"tiled.fma_conflict_clocks", 0.11},
    {"tiled.access_instructions", 11.4},
    {"tiled.bounds_instructions", 4},
    {"tiled.k_block_instructions", 29},
    {"tiled.unhidden_shared_share", 0.26},
    {"tiled.splitting_share", 2},
    {"tiled.shared_share", 0.6},
    {"tiled.fetch_bytes_per_clock", 81},
    {"tiled.latency_clocks", 520},
    {"tiled.stalled_warps", 3.1},
    {"tiled.epilogue_instructions", 11},
    {"tiled.epilogue_clocks", 170},
    {"tiled.store_bytes_per_clock", 50},
    {"tiled.narrow_type_factor", 1.4},
    {"tiled.reduce_share", 0.9},
    {"groups.launch_us", 1.41},
    {"groups.memory_factor", 1.57},
    {"groups.mma_work", 4170},
    {"groups.warp_instructions", 198},
    {"groups.latency_clocks", 481},
    {"groups_tma.launch_us", 2.49},
    {"groups_tma.memory_factor", 0.94},
    {"groups_tma.mma_clocks", 1.57},
    {"groups_tma.row_clocks", 2.04},
    {"groups_tma.warp_clocks", 24.4},
    {"groups_tma.request_clocks", 1.82},
    {"groups_tma.shared_share", 0.76},
    {"groups_tma.latency_clocks", 346},
    {"groups_tma.row_latency_clocks", 144},
    {"groups_tma.one_stage_clocks", 2200},
    {"groups_tma.wasted_channels", 5.17},
    {"groups_tma.unhidden_bytes", 0.42},
    {"groups_wgrad.launch_us", 3.23},
    {"groups_wgrad.mma_work", 11600},
    {"groups_wgrad.warp_clocks", 46},
    {"groups_wgrad.latency_clocks", 1540},
    {"stem.launch_us", 1.83},
    {"stem.memory_factor", 1.29},
    {"stem.mma_work", 4190},
    {"stem.load_instructions", 60.2},
    {"stem.warp_instructions", 503},
    {"stem.patch_latency_clocks", 1510},
    {"stem.filter_latency_clocks", 1580},
    {"stem.unhidden_share", 0.838},
    {"depthwise.launch_us", 1.88},
    {"depthwise.run_instructions", 54.9},
    {"depthwise.input_instructions", 13.1},
    {"depthwise.byte_instructions", 2.4},
    {"depthwise.weight_instructions", 0.5},
    {"depthwise.store_instructions", 5.43},
    {"depthwise.filter_clocks", 331},
    {"depthwise.latency_clocks", 143},
    {"depthwise.wgrad_run_instructions", 60},
    {"depthwise.wgrad_latency_clocks", 812},
    {"planes.launch_us", 1.52},
    {"planes.patch_instructions", 892},
    {"planes.latency_clocks", 496},
    {"dots.launch_us", 0.924},
    {"dots.round_instructions", 108},
    {"dots.latency_clocks", 334},
    {"pool.launch_us", 2.09},
    {"pool.output_instructions", 136},
    {"pool.shuffle_instructions", 4.3},
    {"pool.latency_clocks", 1000},
    {"pool.block_bytes_per_clock", 21.7},
    {"norm.launch_us", 1.5},
    {"norm.round_trip_us", 0.9},
    {"norm.line_clocks", 2.4},
    {"norm.block_gbps", 40},
    {"norm.unhidden_share", 0.15},
    {"norm.measuring_us", 1.3},
    {"norm.joining_round_us", 0.55},
    {"norm.second_sweep_share", 0.4},
    {"norm.pixel_latency_us", 0.8},
    {"norm.kept_run_share", 0.02},
    {"norm.group_line_clocks", 1},
    {"reduce.launch_us", 0.75},
    {"reduce.slice_us", 0.04},
    {"reduce.memory_factor", 1.5},
    {"packing.launch_us", 2},
    {"packing.memory_factor", 2.5},
    {"phases.overlap_us", 1},
    {"phases.side_pass_us", 1.5},
    {"phases.fold_memory_factor", 3},
    {"col2im.launch_us", 0.872},
    {"col2im.output_instructions", 310},
    {"col2im.sum_instructions", 13.7},
    {"transpose.memory_factor", 2.3},
    {"unfold.launch_us", 2},
    {"unfold.access_instructions", 12},
    {"interleave.launch_us", 2},
    {"interleave.access_instructions", 60},
    {"winograd.k_block_clocks", 82},
    {"winograd.column_clocks", 3.7},
    {"winograd.stored_column_clocks", 17},
    {"winograd.stored_box_clocks", 190},
    {"winograd.loaded_column_clocks", 14},
    {"winograd.measured_box_clocks", 650},
    {"winograd.memory_share", 0.95},
    {"winograd.launch_us", 2},
    {"winograd.narrow_share", 0.85},
});

/// A value for each of those constants. Code names one by a literal, which the compiler looks up.
struct Costs {
  struct Name {
    size_t index;

    consteval Name(const char* name)  // NOLINT(google-explicit-constructor)
        : index(std::ranges::find(kSm90Costs, std::string_view(name), &CostConstant::name) - kSm90Costs.begin()) {
      static_cast<void>(kSm90Costs.at(index));
    }
  };

  std::array<double, kSm90Costs.size()> values{};

  double operator[](Name name) const { return values[name.index]; }
};

struct Target;

/// The table for the target's architecture. Only sm_90 has been measured, so the others take its table too.
const Costs& costs_for(const Target& target);

/// For as long as it lives, this thread's estimates use these constants instead.
class TrialCosts {
 public:
  explicit TrialCosts(const Costs& costs);
  ~TrialCosts();
  TrialCosts(const TrialCosts&) = delete;
  TrialCosts& operator=(const TrialCosts&) = delete;

 private:
  const Costs* previous_;
};

}  // namespace ws
