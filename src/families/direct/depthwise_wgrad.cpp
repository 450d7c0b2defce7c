// The filter gradient of a depthwise convolution.
#include <cmath>

#include "families/direct/depthwise.hpp"
#include "lowering/views.hpp"
#include "lowering/windows.hpp"
#include "plan/costs.hpp"
#include "problem/types.hpp"
#include "rewrites/split.hpp"

namespace ws::depthwise {
namespace {

i64 sums_of(const Config& c) { return i64(rows_at_once(c)) * c.window * c.vector; }

/// Roughly: a thread's sums, all that it loads for a run, and the inputs under one window once widened.
i64 wgrad_registers(const Config& c) {
  const i64 loads = c.pixels + rows_at_once(c) * inputs_of(c);
  return 40 + sums_of(c) * accumulator_bytes(c.input, c.result) / 4 * (bytes_of(c.input) < 4 && c.pixels > 1 ? 2 : 1) +
         loads * ceil_div(c.vector * bytes_of(c.input), 4);
}

struct Crews {
  i64 lanes, size, count, blocks_across, runs, shared_bytes;

  Crews(const ImplicitGemm& gemm, const Config& c)
      : runs(patch_count(gemm, 1, c.pixels)),
        shared_bytes(kWgradThreads * sums_of(c) * accumulator_bytes(c.input, c.result)) {
    const i64 vectors = gemm.n / c.vector, row_shares = rows_of(gemm, c) / rows_at_once(c);
    lanes = lanes_for(vectors, is_planar(gemm) ? 1 : kWgradThreads / row_shares);
    size = lanes * row_shares, count = kWgradThreads / size, blocks_across = ceil_div(vectors, lanes);
  }
};

Refusal refuse_wgrad(const ImplicitGemm& gemm, const Config& c, const Target& target) {
  if (Refusal refusal = refuse_run(gemm, c, wgrad_registers)) return refusal;
  const Crews crews(gemm, c);
  if (crews.count == 0) return fmt::format("the window's {} rows are more than a block's threads", crews.size);
  if (crews.shared_bytes > target.shared_per_block)
    return fmt::format("{} sums for each thread do not fit in shared memory", sums_of(c));
  return std::nullopt;
}

double wgrad_us(const ImplicitGemm& gemm, const Config& c, i64 slices, const Target& target) {
  const Costs& fit = costs_for(target);
  const Crews crews(gemm, c);
  const auto loads = double(c.pixels + rows_at_once(c) * inputs_of(c)), sums = double(sums_of(c));
  const auto turns = double(ceil_div(ceil_div(crews.runs, slices), crews.count));
  const double instructions =
      turns * (fit["depthwise.wgrad_run_instructions"] + loads * (4 + c.vector) + c.pixels * sums) + 6 * sums;
  const auto blocks = double(ceil_div<i64>(crews.blocks_across * slices, target.multiprocessors));
  const double resident = std::min(blocks, std::floor(256.0 / double(wgrad_registers(c))));
  const double clocks =
      blocks *
      std::max(2 * instructions, (2 * instructions + fit["depthwise.wgrad_latency_clocks"] * (turns + 1)) / resident);
  return fit["depthwise.launch_us"] +
         std::hypot(1e-3 * clocks / target.sustained_ghz(), 1e-3 * gemm.bytes / target.sustained_gbps()) +
         (slices > 1 ? second_pass_us(target, gemm, slices) : 0);
}

template <class Real>
Pass wgrad_pass(const ImplicitGemm& gemm, Config c, i64 slices, bool flipped) {
  const Crews crews(gemm, c);
  c.result = form_of_result(gemm, 1);
  PassBuilder<WgradArguments<Real>> pass;
  auto& args = pass.arguments = {.lanes = Divisor::of(crews.lanes),
                                 .crew = Divisor::of(crews.size),
                                 .blocks_across = Divisor::of(crews.blocks_across),
                                 .crews = int(crews.count),
                                 .runs = int(crews.runs),
                                 .runs_per_slice = int(ceil_div(crews.runs, slices)),
                                 .flipped = flipped};
  std::ranges::copy(gemm.b.depth.strides, args.y_strides);
  bind_runs(pass, gemm, c);
  bind_result(pass, args.result, gemm, c.result);
  return pass.finish(text_of(c, "depthwise_wgrad", "WgradKernel", kWgradThreads).source(),
                     {crews.blocks_across * slices, kWgradThreads, 1, int(crews.shared_bytes)});
}

/// The most channels that both images let a thread load at once.
int common_vector(const ImplicitGemm& gemm) {
  const int element = bytes_of(gemm.input);
  Alignment alignment(gemm.b.outer.strides[3] == element ? gemm.align : element);
  alignment.add(gemm.n * element);
  alignment.add(gemm.b.depth);
  return std::min({16 / element, alignment.elements(element), readable_vector(gemm)});
}

}  // namespace

Found<Option> search_wgrad(const Request& request) {
  const ImplicitGemm gemm = lower_unflipped(request.problem);
  return search_runs(request, gemm, common_vector(gemm), [&](Option run, std::vector<Option>& options) {
    Refusal refusal = refuse_wgrad(gemm, run.config, request.target);
    if (refusal) return refusal;
    const Crews crews(gemm, run.config);
    for (const int slices :
         split_choices(request, gemm, crews.blocks_across, crews.runs, run.config.pixels, {1, 2, 4})) {
      run.config.result.wide = gemm.wide && slices == 1;
      refusal = refuse_split(request, gemm, crews.blocks_across, crews.runs, slices, slices > 1);
      if (!refusal && slices > 1) refusal = refuse_overflow(gemm, crews.runs, run.config.pixels, slices);
      if (!refusal && run.config.result.wide) refusal = refuse_wgrad(gemm, run.config, request.target);
      if (refusal) continue;
      run.slices = slices;
      run.estimate.us = wgrad_us(gemm, run.config, slices, request.target);
      options.push_back(run);
    }
    return refusal;
  });
}

void emit_wgrad(const Request& request, const Option& option, RecipeBuilder& builder) {
  const auto make = request.problem.dtype == Type::f64 ? wgrad_pass<double> : wgrad_pass<float>;
  emit_split(
      lower_unflipped(request.problem), option.slices, option.slices > 1, builder,
      [&](const ImplicitGemm& part) { return make(part, option.config, option.slices, request.problem.conv()->flip); });
}

}  // namespace ws::depthwise
