#include "families/norm/passes.hpp"

#include <fmt/format.h>

#include <bit>
#include <cmath>

#include "plan/costs.hpp"
#include "plan/spelling.hpp"
#include "problem/types.hpp"

namespace ws::norm {
namespace {

constexpr int kResident = 2;

int unroll_of(const Tensors& tensors) {
  if (tensors.streamed_inputs() > 2) return 1;
  return tensors.streamed_inputs() > 0 ? 2 : 4;
}

template <class Real>
Pass make_image_pass(const Tensors& tensors, const Tiling& tiling, const Task& task) {
  const images::Config c{.form = tensors.form,
                         .measures = task.measures,
                         .writes = task.measures && task.moments,
                         .applies = task.problem != nullptr,
                         .loops = tiling.band > tiling.across,
                         .unroll = unroll_of(tensors),
                         .measure = tensors.measure,
                         .normalises_pixels = task.pixel_statistics.has_value(),
                         .affine = task.problem ? affine_form_of(*task.problem) : AffineForm{}};
  PassBuilder<images::Arguments<Real>> pass;
  auto& args = pass.arguments;
  bind_tensors(pass, tensors);
  if (task.moments) task.moments->bind(pass, args.moments);
  if (task.shares) task.shares->bind(pass, args.shares);
  if (task.pixel_statistics) pass.bind(args.pixel_statistics, *task.pixel_statistics);
  args.bands = Divisor::of(tiling.bands(tensors));
  args.slices = Divisor::of(tiling.slices(tensors));
  args.interleaved = Divisor::of(tiling.interleaved);
  args.images = int(tensors.images);
  args.across = Divisor::of(tiling.across);
  args.down = Divisor::of(tiling.down());
  args.band = int(std::min(tiling.band * c.form.channels_in_run(), tensors.channels));
  args.slice = int(std::min(tiling.slice, tensors.rows.size()));
  if (task.problem) {
    args.group = Divisor::of(task.problem->norm()->shared_extents()[4]);
    args.eps = Real(task.problem->norm()->eps);
    bind_affine(pass, *task.problem);
  }
  const bool is_joint = c.measure == Measure::joint;
  const char* job = c.applies ? (is_joint ? "norm_gradient" : "normalise") : is_joint ? "joint_moments" : "moments";
  const KernelText text{
      .entry = fmt::format("{}_{}", job, name_of(c.form.input)),
      .includes = {"norm/images.cuh"},
      .space = "norm::images",
      .config = fmt::format(".form = {},\n    .measures = {}, .writes = {}, .applies = {}, .loops = {}, .unroll = {},\n"
                            "    .measure = {}, .normalises_pixels = {}, .affine = {}",
                            spell(c.form), c.measures, c.writes, c.applies, c.loops, c.unroll, ws::spell(c.measure),
                            c.normalises_pixels, spell(c.affine)),
      .threads = kThreads,
      .resident = kResident};
  return pass.finish(text.source(), {i64(tiling.blocks(tensors)), kThreads, 1, images::Layout(c).bytes});
}

/// What a first pass leaves, if a warp for each channel would have to load its parts in many rounds.
std::optional<Parts> halfway(Parts parts) {
  constexpr i64 kOneRound = 32L * join::kAtOnce, kLeastSlice = 4L * join::kAtOnce;
  if (parts.count <= 2 * kOneRound) return std::nullopt;
  parts.count = ceil_div(parts.count, std::max(ceil_div(parts.count, kOneRound), kLeastSlice));
  parts.has_weights = true;
  return parts;
}

/// To moments, or to the affine gradients of a problem.
Pass join_pass(const Parts& parts, const StoredMoments& from, const StoredMoments& to,
               const Problem* problem = nullptr) {
  const i64 slice = ceil_div<i64>(parts.count, to.view.parts);
  // Enough lanes share a channel for each to load its parts at once.
  const i64 widest = kThreads / std::min(i64(std::bit_ceil(u64(ceil_div<i64>(slice, join::kAtOnce)))), 32L);
  // Each load is a sector of its own, so they are spread over as many multiprocessors as there may be.
  constexpr i64 kBlocks = 256;
  // But the affine sums are many, so a warp's lanes take neighbouring channels.
  const i64 band = std::clamp(parts.images * to.view.parts * parts.channels / kBlocks, 1L,
                              problem && parts.measure == Measure::sums ? std::max(widest, 32L) : widest);
  const i64 bands = ceil_div(parts.channels, band);
  PassBuilder<join::Arguments> pass;
  pass.arguments = {.bands = Divisor::of(bands),
                    .slices = Divisor::of(to.view.parts),
                    .band = int(band),
                    .slice = int(slice),
                    .channels = int(parts.channels)};
  from.bind(pass, pass.arguments.from);
  if (problem) bind_affine(pass, *problem);
  else to.bind(pass, pass.arguments.to);
  const KernelText text{
      .entry = fmt::format("join_moments_{}", name_of(parts.real)),
      .includes = {"norm/join.cuh"},
      .space = "norm::join",
      .config = fmt::format(".real = {}, .reads_weights = {}, .writes_weights = {}, .measure = {}, .affine = {}",
                            ws::spell(parts.real), parts.has_weights, to.view.weights != 0, ws::spell(parts.measure),
                            spell(problem ? affine_form_of(*problem) : AffineForm{})),
      .threads = kThreads};
  return pass.finish(text.source(), {parts.images * to.view.parts * bands, kThreads});
}

void emit_joins(const Parts& parts, const StoredMoments& from, const StoredMoments& to, const Problem* problem,
                RecipeBuilder& builder) {
  const std::optional<Parts> fewer = halfway(parts);
  if (!fewer) return builder.add(join_pass(parts, from, to, problem));
  const StoredMoments between = StoredMoments::buffer(builder, *fewer);
  builder.add(join_pass(parts, from, between));
  builder.add(join_pass(*fewer, between, to, problem));
}

}  // namespace

StoredMoments StoredMoments::operand_of(const Problem& problem) {
  const Operand operand = *find_operand(all_operands(problem), kMoments);
  const i64 element = bytes_of(operand.type);
  return {kMoments,
          {.image = operand.steps[0] * element,
           .channel = operand.steps[3] * element,
           .number = operand.steps[4] * element}};
}

size_t Parts::bytes() const {
  return round_up<size_t>(images * count * (i64(measure) * channels + i64(has_weights)) * bytes_of(real),
                          RecipeBuilder::kAlignment);
}

StoredMoments StoredMoments::buffer(RecipeBuilder& builder, const Parts& parts) {
  const i64 element = bytes_of(parts.real), numbers = i64(parts.measure) * element, part = parts.channels * numbers;
  return {builder.buffer(parts.bytes()),
          {.image = parts.count * part,
           .part = part,
           .channel = numbers,
           .number = element,
           .parts = int(parts.count),
           .weights = parts.has_weights ? Address(parts.images * parts.count * part) : 0}};
}

Tiling Tiling::of(const Tensors& tensors, int across, i64 slices) {
  return {across, across, round_up<i64>(ceil_div(tensors.rows.size(), slices), kThreads / across)};
}

int most_across(const Tensors& tensors) {
  return std::min(kThreads, images::kMostChannels / tensors.form.channels_in_run());
}

std::vector<int> across_choices(const Tensors& tensors) {
  std::vector<int> choices;
  for (int most = 1; most <= most_across(tensors); most *= 2) {
    const auto even = int(ceil_div(tensors.runs_across(), ceil_div<i64>(tensors.runs_across(), most)));
    if (choices.empty() || even > choices.back()) choices.push_back(even);
  }
  return choices;
}

i64 slices_for(const Target& target, const Tensors& tensors, int across, double waves) {
  const auto tiles = double(tensors.images * ceil_div<i64>(tensors.runs_across(), across));
  return std::max(i64(waves * kResident * target.multiprocessors / tiles), 1L);
}

Tiling interleaved(const Target& target, const Tensors& tensors, Tiling tiling) {
  tiling.interleaved = std::max(i64(kResident) * target.multiprocessors / tiling.bands(tensors), 1L);
  return tiling;
}

double sweep_us(const Target& target, const Tensors& tensors, const Tiling& tiling, double fixed_us) {
  const Costs& fit = costs_for(target);
  const Form& form = tensors.form;
  const i64 rows = std::min(tiling.slice, tensors.rows.size()), width = std::min(tiling.band, tensors.runs_across());
  const bool is_contiguous = !form.along_pixels && tiling.across >= tensors.runs_across();
  const i64 piece = form.along_pixels ? rows : std::min<i64>(tiling.across, width);
  const double efficiency = is_contiguous ? 1 : piece_efficiency(piece * form.run * bytes_of(form.input));
  const double blocks = tiling.blocks(tensors), waves = std::ceil(blocks / (kResident * target.multiprocessors));
  const double memory =
      1e-3 * tensors.bytes / efficiency / std::min(target.sustained_gbps(), blocks * fit["norm.block_gbps"]);
  const double idle = 1 - blocks / (waves * kResident * target.multiprocessors);
  const i64 in_flight = tensors.views.size() == tensors.measured() ? 8 / i64(tensors.measured()) : unroll_of(tensors);
  const auto trips = double(ceil_div<i64>(width, tiling.across) * ceil_div(rows, in_flight * tiling.down()));
  const double waits = waves * (fixed_us + trips * fit["norm.round_trip_us"]);
  // Threads on other planes touch other lines, which a multiprocessor takes one at a time.
  const auto lanes = double(std::min<i64>({32, tiling.down(), rows}));
  const double lines = form.along_pixels ? tensors.bytes / (lanes * form.run * bytes_of(form.input)) : 0;
  const double touching = 1e-3 * lines * fit["norm.line_clocks"] / (target.multiprocessors * target.clock_ghz);
  // Nothing hides the first wave's fixed part, and the last blocks do not end together.
  return fit["norm.launch_us"] + std::max(std::hypot(memory, touching) + fixed_us, waits) +
         fit["norm.unhidden_share"] * (waves * fixed_us + memory * (0.25 + idle) / waves);
}

double measure_us(const Target& target, const Tensors& tensors, const Tiling& tiling) {
  return sweep_us(target, tensors, tiling, costs_for(target)["norm.measuring_us"]);
}

double lists_us(const Target& target, i64 lists, i64 length) {
  const i64 sharers = std::clamp(i64(std::bit_floor(u64(kThreads / lists))), 1L, 32L);
  return costs_for(target)["norm.joining_round_us"] *
         double(1 + ceil_div<i64>(lists, kThreads) * ceil_div(length, 4 * sharers));
}

Tiling best_measuring(const Target& target, const Tensors& tensors, size_t workspace) {
  Tiling best;
  double least = INFINITY;
  for (const int across : across_choices(tensors)) {
    for (const double waves : {0.0, 0.5, 1.0, 2.0}) {
      const Tiling tiling = Tiling::of(tensors, across, slices_for(target, tensors, across, waves));
      const Parts parts = Parts::of(tensors, tiling.slices(tensors));
      if (parts.count > 1 && parts.bytes() + join_bytes(parts) > workspace) continue;
      const double us = measure_us(target, tensors, tiling) + (parts.count > 1 ? join_us(target, parts) : 0);
      if (us >= least) continue;
      least = us;
      best = tiling;
    }
  }
  return best;
}

Pass image_pass(const Tensors& tensors, const Tiling& tiling, const Task& task) {
  return (tensors.form.real == Type::f64 ? make_image_pass<double> : make_image_pass<float>)(tensors, tiling, task);
}

StoredMoments emit_measure(const Tensors& tensors, const Tiling& tiling, const std::optional<StoredMoments>& whole,
                           RecipeBuilder& builder, std::optional<Ref> pixel_statistics) {
  const i64 slices = tiling.slices(tensors);
  StoredMoments moments = whole && slices == 1 ? *whole : StoredMoments::buffer(builder, Parts::of(tensors, slices));
  if (slices > 1)
    moments.view.last_weight = double(tensors.rows.size() - (slices - 1) * tiling.slice) / double(tiling.slice);
  builder.add(
      image_pass(tensors, tiling, {.measures = true, .moments = moments, .pixel_statistics = pixel_statistics}));
  return moments;
}

void emit_join(const Parts& parts, const StoredMoments& from, const StoredMoments& to, RecipeBuilder& builder) {
  emit_joins(parts, from, to, nullptr, builder);
}

void emit_affine_gradients(const Problem& problem, const Parts& parts, const StoredMoments& from,
                           RecipeBuilder& builder) {
  emit_joins(parts, from, {}, &problem, builder);
}

Refusal refuse_fused(const Parts& parts, size_t other_bytes, const Request& request) {
  if (double(parts.images) * double(parts.count) > double(kMaxIndex)) return "moments=fused would have too many parts";
  const size_t needed = round_up(other_bytes, RecipeBuilder::kAlignment) + parts.bytes() + join_bytes(parts);
  if (needed > request.max_workspace)
    return fmt::format("moments=fused needs {} bytes of workspace, over the cap of {}", needed, request.max_workspace);
  return std::nullopt;
}

size_t join_bytes(const Parts& parts) {
  const std::optional<Parts> fewer = halfway(parts);
  return fewer ? fewer->bytes() : 0;
}

double join_us(const Target& target, const Parts& parts) {
  const std::optional<Parts> fewer = halfway(parts);
  return (fewer ? 2 : 1) * (costs_for(target)["norm.launch_us"] + lists_us(target, 1, 1)) +
         2e-3 * double(parts.bytes()) / target.sustained_gbps();
}

}  // namespace ws::norm
