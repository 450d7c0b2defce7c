// Depthwise fprop and dgrad, and what wgrad shares with them.
#include "families/direct/depthwise.hpp"

#include <fmt/ranges.h>

#include <cmath>

#include "families/direct/direct.hpp"
#include "lowering/views.hpp"
#include "lowering/windows.hpp"
#include "plan/costs.hpp"
#include "plan/strategies.hpp"
#include "problem/types.hpp"

namespace ws {
namespace depthwise {
namespace {

constexpr int kMostPixels = 16;  ///< in a run

struct Tiling {
  i64 taps, lanes, across, runs, shared_bytes, blocks;

  Tiling(const ImplicitGemm& gemm, const Config& c, const Target& target) : taps(rows_of(gemm, c) * c.window) {
    const i64 vectors = gemm.n / c.vector, lane_bytes = taps * c.vector * accumulator_bytes(c.input, c.result);
    runs = patch_count(gemm, 1, c.pixels);
    lanes = lanes_for(vectors,
                      std::min(target.shared_per_block / 4 / lane_bytes, is_planar(gemm) ? kThreads / runs : kThreads));
    shared_bytes = lanes * lane_bytes;
    across = ceil_div(vectors, lanes);
    blocks = across * ceil_div(runs, kThreads / lanes);
  }
};

i64 stored_inputs(const Config& c) { return ceil_div<i64>(inputs_of(c), spacing_of(c)); }

/// A thread's registers, roughly: its sums, and a row of inputs both as loaded and as widened.
i64 registers(const Config& c) {
  const int sum_words = accumulator_bytes(c.input, c.result) / 4;
  return 56 + c.pixels * c.vector * sum_words +
         stored_inputs(c) *
             (rows_at_once(c) * ceil_div(c.vector * bytes_of(c.input), 4) + std::min(c.vector * sum_words, 4));
}

Refusal refuse(const ImplicitGemm& gemm, const Config& c, const Target& target) {
  if (Refusal refusal = refuse_run(gemm, c, registers)) return refusal;
  if (c.pixels % spacing_of(c) != 0 || (spacing_of(c) > 1 && c.in_parts))
    return fmt::format(
        "a strided gradient needs pixels in multiples of its stride, {}, and a window that spans at most 32",
        spacing_of(c));
  const Tiling tiling(gemm, c, target);
  if (tiling.shared_bytes > target.shared_per_block)
    return fmt::format("a filter of {} taps does not fit in shared memory", tiling.taps);
  return std::nullopt;
}

double estimate_us(const ImplicitGemm& gemm, const Config& c, const Target& target) {
  const Costs& fit = costs_for(target);
  const Tiling tiling(gemm, c, target);
  const double rows = double(tiling.taps) / c.window, vector = c.vector;
  const double widening = bytes_of(c.input) == 1 ? fit["depthwise.byte_instructions"] : 1;
  const double per_input = fit["depthwise.input_instructions"] + widening * vector,
               per_tap = vector * (fit["depthwise.weight_instructions"] + c.pixels / double(spacing_of(c))),
               per_output = 20 + vector * (1 + c.result.chain.size) * widening +
                            fit["depthwise.store_instructions"] * vector / c.result.vector;
  const double counted = c.spreads ? 1.0 / c.upsample[0] / c.upsample[1] : 1;  // of the rows
  const double instructions = rows * (20 + double(stored_inputs(c)) * per_input + counted * c.window * per_tap) +
                              c.pixels * per_output + fit["depthwise.run_instructions"];
  // Before its first run, a block loads its filters one value to a thread.
  const double filters = fit["depthwise.filter_clocks"] * double(tiling.taps * tiling.lanes) * vector / kThreads;
  const auto blocks = double(ceil_div<i64>(tiling.blocks, target.multiprocessors));
  const double resident = std::min(blocks, std::floor(512.0 / double(registers(c))));
  const double clocks =
      filters +
      blocks * std::max(instructions,
                        (instructions + fit["depthwise.latency_clocks"] * (rows / rows_at_once(c) + 1)) / resident);
  return fit["depthwise.launch_us"] +
         std::hypot(1e-3 * clocks / target.sustained_ghz(), 1e-3 * gemm.bytes / target.sustained_gbps());
}

template <class Real>
Pass make_pass(const ImplicitGemm& gemm, const Config& c, const Target& target) {
  const Tiling tiling(gemm, c, target);
  // About twice the blocks that fit at once: each then loads its filters for many runs, and the last to end are short.
  const i64 across = tiling.across;
  const i64 down = std::min(tiling.blocks / across, ceil_div(1024 / registers(c) * target.multiprocessors, across));
  PassBuilder<Arguments<Real>> pass;
  auto& args = pass.arguments = {.lanes = Divisor::of(tiling.lanes),
                                 .blocks_across = Divisor::of(across),
                                 .runs_per_block = int(kThreads / tiling.lanes),
                                 .runs = int(tiling.runs),
                                 .runs_at_once = int(down * (kThreads / tiling.lanes))};
  bind_runs(pass, gemm, c);
  bind_result(pass, args.result, gemm, c.result);
  return pass.finish(text_of(c, "depthwise", "Kernel", kThreads).source(),
                     {across * down, kThreads, 1, int(tiling.shared_bytes)});
}

Found<Option> search_sliding(const Request& request) {
  if (Refusal refusal = refuse_sliding(request, true)) return {.refusals = {*refusal}};
  const ImplicitGemm gemm = with_groups_as_columns(lower_to_gemm(request.problem));
  const int widest = form_of_result(gemm, readable_vector(gemm)).vector;
  return search_runs(request, gemm, widest, [&](Option run, std::vector<Option>& options) {
    run.config.result = form_of_result(gemm, run.config.vector);
    Refusal refusal = refuse(gemm, run.config, request.target);
    if (!refusal) options.emplace_back(run).estimate.us = estimate_us(gemm, run.config, request.target);
    return refusal;
  });
}

Found<Option> search(const Request& request) {
  const Conv& p = *request.problem.conv();
  if (Refusal refusal = refuse_direct(request)) return {.refusals = {*refusal}};
  if (!is_depthwise(p))
    return {
        .refusals = {"takes pooling, tiny matrices, depthwise convolution, and fprop and dgrad in groups of up to 4"}};
  return p.kind == Kind::wgrad ? search_wgrad(request) : search_sliding(request);
}

void emit(const Request& request, const Option& option, RecipeBuilder& builder) {
  if (request.problem.kind() == Kind::wgrad) return emit_wgrad(request, option, builder);
  const auto make = request.problem.dtype == Type::f64 ? make_pass<double> : make_pass<float>;
  builder.add_main(make(with_groups_as_columns(lower_to_gemm(request.problem)), option.config, request.target));
}

std::vector<Family<Option>::Field> fields() {
  return {{"alignment", [](const Option& o) { return KnobValue{o.alignment}; }},
          {"pixels", [](const Option& o) { return KnobValue{o.config.pixels}; }},
          {"split", [](const Option& o) { return KnobValue::only_if(o.slices > 0, {o.slices}); }}};
}

}  // namespace

bool is_depthwise(const Conv& conv) {
  return conv.groups == conv.c && (conv.k == conv.c || (conv.groups > 1 && conv.kind != Kind::dgrad));
}

i64 lanes_for(i64 vectors, i64 most) {
  const i64 usual = std::clamp(most, 1L, 16L);
  for (i64 lanes = usual; 2 * lanes >= std::min(usual, vectors); --lanes)
    if (vectors % lanes == 0) return lanes;
  // Fewer would waste most of each line of memory, so some of the last block's go idle instead.
  return ceil_div(vectors, ceil_div(vectors, std::min(most, 32L)));
}

bool is_planar(const ImplicitGemm& gemm) {
  const i64 pixel_stride = gemm.axes[2].pixel_stride;
  return pixel_stride == bytes_of(gemm.input) && gemm.taps().strides[3] > pixel_stride;
}

int readable_vector(const ImplicitGemm& gemm) {
  const i64 filters = gemm.n / gemm.groups, even = filters & -filters;
  return int(std::min(filters == even ? filters * image_vector(gemm) : even, 16L));
}

i64 parts_of(const ImplicitGemm& gemm, const Config& c) { return ceil_div<i64>(gemm.axes[2].taps, c.window); }

i64 rows_of(const ImplicitGemm& gemm, const Config& c) {
  return gemm.axes[0].taps * gemm.axes[1].taps * parts_of(gemm, c);
}

Refusal refuse_run(const ImplicitGemm& gemm, const Config& c, i64 (*registers_of)(const Config&)) {
  constexpr i64 kMostInputs = 40, kMostRegisters = 232;
  if (c.pixels > kMostPixels || inputs_of(c) > kMostInputs || registers_of(c) > kMostRegisters)
    return fmt::format("{} pixels read a row of {} inputs, of {} channels each, which registers cannot hold", c.pixels,
                       inputs_of(c), c.vector);
  if (const i64 runs = patch_count(gemm, 1, c.pixels); runs > kMaxSize)
    return fmt::format("{} runs of pixels are more than it can count", runs);
  return std::nullopt;
}

KernelText text_of(const Config& c, std::string_view file, std::string_view kernel, int threads) {
  return {.entry = fmt::format("{}_{}", file, name_of(c.input)),
          .includes = {fmt::format("{}.cuh", file)},
          .space = "depthwise",
          .config = fmt::format(".input = {}, .pixels = {}, .vector = {}, .window = {}, .stride = {}, .dilation = {},\n"
                                "    .rows = {}, .in_parts = {}, .repeat = {}, .upsample = {{{}}},\n"
                                "    .spreads = {}, .phase = {}, .result = {}",
                                spell(c.input), c.pixels, c.vector, c.window, c.stride, c.dilation, c.rows, c.in_parts,
                                c.repeat, fmt::join(c.upsample, ", "), c.spreads, c.phase, spell(c.result)),
          .kernel = fmt::format("{}<kConfig>", kernel),
          .threads = threads};
}

Found<Option> search_runs(const Request& request, const ImplicitGemm& gemm, int most_channels, const TryRun& try_run) {
  const ConvAxis& w = gemm.axes[2];
  const int widest = std::min(8, 16 / bytes_of(gemm.input));
  const i64 rows = gemm.taps().size() / w.taps;
  Config config{.input = storage_of(gemm.input),
                .vector = 0,
                .window = int(w.taps),
                .stride = int(w.stride),
                .dilation = int(w.dilation),
                .rows = rows <= 3 ? int(rows) : 0,
                .upsample = {int(gemm.axes[0].factor), int(gemm.axes[1].factor), int(w.factor)},
                .spreads = gemm.resample == Resample::spread};
  const int spacing = spacing_of(config);
  config.phase = int((w.origin % spacing + spacing) % spacing);
  std::vector<int> usual{1, 2, 4, 7, 8};
  if (spacing > 1 && spacing <= kMostPixels) usual = {spacing, 2 * spacing, 4 * spacing};
  if (constexpr i64 kWidestRow = 32; span_of(1L, w.taps, w.stride, w.dilation) > kWidestRow)
    config.in_parts = true, config.window = w.dilation == 1 ? 8 : 1, config.rows = 0;
  Extents extents = extents_of(gemm);
  extents.batch = double(gemm.groups);
  extents.n /= extents.batch;
  std::vector<Option> options;
  Refusal refusal;
  for (const int alignment : request.pin.choices("alignment", {widest, widest / 2, std::max(widest / 4, 1)})) {
    const int vector = std::min(alignment, most_channels);
    if (std::exchange(config.vector, vector) == vector) continue;
    config.repeat = int(std::min<i64>(vector, gemm.n / gemm.groups));
    for (const int pixels : request.pin.choices("pixels", usual)) {
      config.pixels = pixels;
      refusal = try_run({config, alignment, 0, {0, extents}}, options);
    }
  }
  if (options.empty()) return {.refusals = {refusal.value()}};
  keep_cheapest(options, request.problem.kind() == Kind::wgrad ? 16 : 8, 2);
  return {std::move(options)};
}

}  // namespace depthwise

const KernelFamily& depthwise_family() {
  static const auto& family =
      *new Family<depthwise::Option>("direct", depthwise::fields(), depthwise::search, depthwise::emit,
                                     [](const Problem& p) { return p.conv() != nullptr; });
  return family;
}

}  // namespace ws
