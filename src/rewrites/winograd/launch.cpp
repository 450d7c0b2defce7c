// For each band: the transforms, the products and their fallback.
#include <cmath>
#include <numeric>

#include "plan/spelling.hpp"
#include "problem/types.hpp"
#include "rewrites/winograd/winograd.hpp"

namespace ws::winograd {
namespace {

/// The variance that rounding the operands to f16 adds to the worst slice, over that of the exact sums, if all terms
/// are independent and alike. It takes each rounding error as even over 2^-11 of its value either way.
double rounding_variance(int outputs) {
  const Matrices matrices(outputs);
  const auto squares = [](const auto& row) { return std::inner_product(row, row + kMostPoints, row, 0.0); };
  double worst = 0;
  for (int slice = 0; slice < outputs; ++slice) {
    double gain = 0;
    for (int p = 0; p < outputs + 2; ++p) {
      const int roundings = p < outputs ? 2 : 1;  // at 0 and infinity, the filter's value is one of its taps
      gain += roundings * std::pow(matrices.output[slice][p], 2) * squares(matrices.input[p]) *
              squares(matrices.filter[p]) / 3;
    }
    worst = std::max(worst, gain);
  }
  return worst * 0x1p-22 / 3;
}

/// For the step `moments`, if the kernels take it.
struct PartialMoments {
  Measuring measuring;
  norm::StoredMoments stored;
};

/// `tiled` is what the kernel's tiles cover.
void measure_in(Pass& pass, const ImplicitGemm& band, const ImplicitGemm& tiled, const hopper::Config& config,
                const PartialMoments& moments) {
  const auto& [rows, columns, parts] = moments.measuring;
  pass.grid.blocks = rows * columns;
  hopper::append_target(pass,
                        {.carrying = {.tiles = Divisor::of(hopper::Tiling(tiled, config).clusters_m / parts.images),
                                      .period = Divisor::of(rows)},
                         .images = int(parts.images),
                         .height = int(band.axes[1].outputs),
                         .width = int(band.axes[2].outputs)},
                        moments.stored);
}

Pass products_pass(const ImplicitGemm& band, const Config& config, const Buffers& buffers,
                   const std::optional<PartialMoments>& moments, const Target& target) {
  ImplicitGemm point = at_one_point(band, config);
  point.a.ref = buffers.input;
  point.b.ref = buffers.filter;
  const hopper::Config& c = config.gemm;
  Pass inner = hopper::make_pass(point, {c}, target);
  inner.grid = {inner.grid.blocks, kThreads, c.cluster_m, shared_bytes(config)};
  if (moments) measure_in(inner, band, point, c, *moments);
  const int points = config.outputs + 2;
  inner.work.steps *= points;
  // The outermost axis of each operand goes on through the points.
  for (const int map : {hopper::kMapA, hopper::kMapB}) {
    MapSpec& spec = inner.maps[map].spec;
    const size_t bytes = map == hopper::kMapA ? input_bytes(point, config) : filter_bytes(point, config);
    spec.extents[spec.rank - 1] *= points;
    spec.strides[spec.rank - 1] = i64(bytes) / spec.extents[spec.rank - 1];
  }
  // Along the height, a box of the epilogue has two rows that are a group apart.
  for (Pass::Map& map : std::span(inner.maps).subspan(hopper::kMapOut)) {
    map.spec.step[1] = config.along_time ? 1 : config.outputs;
    map.spec.box[2] *= map.spec.step[1];
  }
  const KernelText text{
      .entry = fmt::format("winograd_{}_{}_{}x{}", config.outputs, name_of(c.chain.out), c.tile_m, c.tile_n),
      .includes = {"winograd.cuh"},
      .space = "winograd",
      .config = fmt::format(".gemm = {{{}}},\n    .outputs = {}, .along_time = {}, .half_block = {}, .staging = {}, "
                            ".narrow_n = {}, .measures = {}",
                            hopper::spell_fields(c), config.outputs, config.along_time, config.half_block,
                            config.staging, config.narrow_n, config.measures),
      .threads = kThreads};
  Pass pass = guarded(inner, text, buffers, band.axes[axis_of(config)].outputs);
  if (config.half_block) {
    Pass::Map half = inner.maps[hopper::kMapB];
    half.offset = offsetof(Preamble, half_filter);
    half.spec.box[0] /= 2;
    half.spec.swizzle /= 2;
    pass.maps.push_back(half);
  }
  pass.rounding_variance = rounding_variance(config.outputs);
  return pass;
}

Pass fallback_pass(const ImplicitGemm& band, const hopper::Option& direct, const Buffers& buffers,
                   const std::optional<PartialMoments>& moments, const Target& target) {
  Pass inner = hopper::make_pass(band, direct, target);
  if (moments) measure_in(inner, band, band, direct.config, *moments);
  return guarded(inner, as_fallback(hopper::text_of(direct.config)), buffers);
}

}  // namespace

Pass guarded(const Pass& inner, const KernelText& text, const Buffers& buffers, i64 slices) {
  PassBuilder<Preamble> preamble;
  preamble.arguments.slices = int(slices);
  preamble.bind(preamble.arguments.notes[0], buffers.filter_notes);
  preamble.bind(preamble.arguments.notes[1], buffers.input_notes);
  preamble.describe(inner.work);
  Pass pass = preamble.finish(text.source(), inner.grid);
  hopper::append_arguments(pass, inner);
  pass.arguments.resize(round_up(pass.arguments.size(), alignof(Preamble)));
  return pass;
}

KernelText as_fallback(KernelText text) {
  text.entry.insert(0, "fallback_");
  text.includes.emplace_back("scheduler/guard.cuh");
  text.kernel = fmt::format("winograd::Fallback<{}>", text.kernel);
  return text;
}

void emit_passes(const Request& request, const ImplicitGemm& gemm, const Option& option, RecipeBuilder& builder) {
  const Target& target = request.target;
  const Config& config = option.config;
  size_t largest = 0;
  for (const Band& band : option.bands)
    largest = std::max(largest, input_bytes(at_one_point(band_of(gemm, band), config), config));
  Buffers buffers;
  buffers.filter_notes = builder.buffer(kNotes);
  buffers.input_notes = builder.buffer(kNotes);
  buffers.filter = builder.buffer(filter_bytes(at_one_point(gemm, config), config));
  buffers.input = builder.buffer(largest);

  std::optional<PartialMoments> moments;
  if (config.measures) {
    const Measuring measuring(request, gemm, config);
    moments = {measuring, norm::StoredMoments::buffer(builder, measuring.parts)};
  }

  const bool has_prologue = request.problem.prologue.has_value();
  const Ref factors = builder.buffer(factors_bytes(request.problem));
  if (has_prologue) builder.add(factors_pass(request.problem, factors));
  for (const Band& band : option.bands) {
    ImplicitGemm part = band_of(gemm, band);
    buffers.factors = factors + band.first[0] * gemm.taps().extents[3] / 8 * i64(sizeof(Factors));
    emit_transforms(request, part, config, buffers, &band == option.bands.data(), builder);
    builder.add_main(products_pass(part, config, buffers, moments, target));
    if (has_prologue) {
      auto [pass, normalised] = plain_pass(request, part, config, buffers);
      builder.add(std::move(pass));
      part = std::move(normalised);
    }
    builder.add(fallback_pass(part, option.direct, buffers, moments, target));
  }
  if (moments)
    norm::emit_join(moments->measuring.parts, moments->stored, norm::StoredMoments::operand_of(request.problem),
                    builder);
  if (option.tail) builder.add(hopper::make_pass(band_of(gemm, *option.tail), option.tail_kernel, target));
}

}  // namespace ws::winograd
