// The analytic cost, on the scale of the hopper family's, which it is compared with.
#include "plan/costs.hpp"
#include "rewrites/winograd/winograd.hpp"

namespace ws::winograd {
namespace {

/// In a near tie, the direct kernel's smaller error and workspace decide.
constexpr double kMargin = 1.05;

double pass_us(double bytes, const Target& target) {
  const Costs& fit = costs_for(target);
  return fit["winograd.launch_us"] + 1e-3 * bytes / (fit["winograd.memory_share"] * target.sustained_gbps());
}

double products_us(const ImplicitGemm& point, const Config& config, const Target& target) {
  const Costs& fit = costs_for(target);
  const hopper::Config& c = config.gemm;
  const hopper::Tiling tiling(point, c);
  const double main_loop = (fit["winograd.k_block_clocks"] * double(tiling.steps) +
                            fit["winograd.column_clocks"] * c.tile_n * double(point.k) / 64) *
                           (config.outputs + 2);
  const double column = fit["winograd.stored_column_clocks"] + point.epilogue_cost / 3.0 +
                        fit["winograd.loaded_column_clocks"] * c.chain.inputs();
  const double box = fit["winograd.stored_box_clocks"] + (config.measures ? fit["winograd.measured_box_clocks"] : 0);
  const double epilogue = (column * c.tile_n + box * hopper::Layout(epilogue_of(config)).boxes) * config.outputs;
  const double tile_us = 1e-3 * (main_loop + epilogue) / target.sustained_ghz();
  const auto turns = [&](i64 columns) {
    return double(ceil_div<i64>(tiling.clusters_m * c.cluster_m * columns, target.multiprocessors));
  };
  const double whole_turns = turns(tiling.clusters_n - i64(config.narrow_n > 0)), whole_us = whole_turns * tile_us;
  if (config.narrow_n == 0) return fit["winograd.launch_us"] + whole_us;
  // Narrow tiles read the input from memory once more.
  const double narrow_us = (turns(tiling.clusters_n) - whole_turns) * tile_us * fit["winograd.narrow_share"];
  return whole_us +
         std::max(fit["winograd.launch_us"] + narrow_us, pass_us(double(input_bytes(point, config)), target));
}

}  // namespace

double estimate_us(const Request& request, const ImplicitGemm& gemm, const Option& option) {
  Target target = request.target;
  const Costs& fit = costs_for(target);
  const Config& config = option.config;
  const double points = config.outputs + 2;
  double us = pass_us(double(filter_bytes(at_one_point(gemm, config), config)) * (1 + 3 / points), target) -
              fit["winograd.launch_us"];
  if (config.measures) {
    const Measuring measuring(request, gemm, config);
    us += norm::join_us(target, measuring.parts);
    target.multiprocessors = int(measuring.rows * measuring.columns);
  }
  for (const Band& band : option.bands) {
    const ImplicitGemm part = band_of(gemm, band), point = at_one_point(part, config);
    const auto transformed = double(input_bytes(point, config));
    // Groups overlap by two slices. L2 still has a row when the next group wants it, but not a frame.
    const double read = config.along_time ? transformed : transformed * config.outputs / points;
    const int tensors = 1 + gemm.chain.inputs() + gemm.chain.outputs();
    const auto results = double(tensors * part.m * part.n * bytes_of(gemm.chain.out));
    us += pass_us(read + transformed, target) + fit["winograd.launch_us"] +
          std::max(products_us(point, config, target), pass_us(transformed + results, target));
  }
  if (request.problem.prologue) us += fit["winograd.launch_us"] * double(1 + option.bands.size());
  if (option.tail) us += option.tail_kernel.estimate.us;
  return kMargin * us;
}

}  // namespace ws::winograd
