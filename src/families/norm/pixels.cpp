// The norms over each pixel's channels, and their gradients. Those of the weight and the bias are sums over pixels,
// which threads carry in registers if they can, and which else take a pass of their own. The same kernel takes a group
// norm in NCHW whose groups fit in registers.
#include <bit>

#include "families/norm/passes.hpp"
#include "plan/costs.hpp"
#include "plan/family.hpp"
#include "plan/spelling.hpp"
#include "plan/strategies.hpp"
#include "problem/types.hpp"

namespace ws {
namespace norm::pixels {
namespace {

/// Runs of x and of the epilogue's inputs that a thread may keep. Each takes up to four registers.
constexpr i64 kMostKept = 16;
/// Registers for the elements of x whose affine sums a thread may carry. Each takes about six times as many in all.
constexpr i64 kMostSummed = 32;

struct Option {
  Config config;
  Tiling summing;  ///< for the affine gradients, if they take a pass
  Estimate estimate;
};

Rule rule_of(const Norm& op) {
  if (op.kind == Norm::Kind::layer || op.kind == Norm::Kind::group) return Rule::layer;
  return op.kind == Norm::Kind::rms ? Rule::rms : Rule::l2;
}

bool takes(const Problem& problem) {
  const Norm* op = problem.norm();
  return op != nullptr && (op->is_per_pixel() || (op->kind == Norm::Kind::group && !op->channels_last &&
                                                  !op->is_gradient && op->moments == Norm::Moments::none));
}

std::optional<Tensors> rows_of(const Request& request) {
  return request.problem.norm()->is_per_pixel() ? tensors_to_apply(request, true) : groups_as_rows(request);
}

/// That a thread holds for so many of x. With groups as rows, a lone element counts as a quarter of a run.
i64 held_runs(const Tensors& tensors, i64 each) {
  const Form& form = tensors.form;
  const int all = 1 + tensors.streamed_inputs();
  if (!form.groups_as_rows) return each * all;
  const int lone = form.run == 1 ? all : std::popcount(form.uniform & ~form.held);
  return std::max(each * (all - lone) + ceil_div(each * lone, 4L), each);
}

i64 summed_registers(const Tensors& tensors, const Config& c) {
  return (i64(c.kept) * c.form.run * bytes_of(c.form.real) / 4) * (7 + tensors.streamed_inputs()) / 8;
}

/// Enough registers for the runs that are kept, and for the epilogue.
int resident_blocks(const Tensors& tensors, const Config& c) {
  if (c.sums_affine) return summed_registers(tensors, c) > kMostSummed / 2 ? 1 : 2;
  const i64 runs = held_runs(tensors, c.kept) + (c.form.along_pixels ? 4 : 0) + (c.is_gradient ? 4 : 0);
  if (c.form.real == Type::f64 || runs > 8) return 2;
  return runs > 4 ? 3 : 4;
}

i64 blocks_of(const Target& target, const Tensors& tensors, const Config& c) {
  const i64 all = ceil_div<i64>(tensors.rows.size(), c.down());
  return c.sums_affine ? ceil_div(all, ceil_div(all, i64(resident_blocks(tensors, c)) * target.multiprocessors)) : all;
}

Parts sums_of(const Target& target, const Tensors& tensors, const Config& c) {
  return {c.form.real, Measure::sums, 2, blocks_of(target, tensors, c), tensors.channels};
}

/// The same with the affine sums in registers, if they fit there and the blocks' shares fit in the workspace.
std::optional<Config> with_affine_sums(const Request& request, const Tensors& tensors, Config c) {
  c.sums_affine = true;
  if (!c.affine.exists || c.form.along_pixels || c.kept == 0 || summed_registers(tensors, c) > kMostSummed)
    return std::nullopt;
  const Parts parts = sums_of(request.target, tensors, c);
  return parts.bytes() + join_bytes(parts) <= request.max_workspace ? std::optional(c) : std::nullopt;
}

/// A mean and a factor for each pixel.
size_t statistics_bytes(const Problem& problem) {
  return round_up<size_t>(problem.norm()->n * problem.norm()->pixels() * 2 * bytes_of(accumulator_type(problem.dtype)),
                          RecipeBuilder::kAlignment);
}

double estimate_us(const Request& request, const Tensors& tensors, const Config& c) {
  const Target& target = request.target;
  const Costs& fit = costs_for(target);
  const i64 each = ceil_div<i64>(tensors.runs_across(), c.across), run_bytes = i64(c.form.run) * bytes_of(c.form.input);
  const auto blocks = double(ceil_div<i64>(tensors.rows.size(), c.down()));
  // A thread's next run lies beside its last unless the runs are along pixels, so only part sectors are lost there.
  const i64 piece = run_bytes * (c.form.along_pixels ? c.down() : c.across);
  const double efficiency = c.form.along_pixels || piece < 64 ? piece_efficiency(piece) : 1;
  const double memory = 1e-3 * tensors.bytes * (c.kept > 0 ? 1 : 1.5) / (target.sustained_gbps() * efficiency);
  const double sums = (c.rule == Rule::layer ? 2 : 1) * (c.is_gradient ? 2 : 1) * c.form.pixels_in_run();
  const double instructions = 60 + sums * (20 + 2 * std::bit_width(unsigned(c.across)) + (c.spans_warps() ? 20 : 0)) +
                              double(each) * (10 + c.form.run * (7 + cost_of(request.problem.epilogue)));
  const double share = std::ceil(blocks / target.multiprocessors);
  const double issue = 1e-3 * share * 2 * instructions / target.clock_ghz;
  const double waits = std::ceil(share / resident_blocks(tensors, c)) *
                       (fit["norm.pixel_latency_us"] + double(each) * (c.kept > 0 ? 0.05 : 0.4));
  // A thread that keeps many runs leaves room for few others, and stores them one after another.
  const double crowding = 1 + fit["norm.kept_run_share"] * std::max(c.kept - 4, 0);
  return fit["norm.launch_us"] + crowding * std::max({memory, issue, waits}) +
         fit["norm.unhidden_share"] * (issue + waits);
}

Found<Option> search(const Request& request) {
  const int pinned = request.pin.get("sharers", 1);
  if (!std::has_single_bit(unsigned(pinned)) || pinned > kThreads)
    return {.refusals = {fmt::format("sharers is a power of two up to {}; got {}", kThreads, pinned)}};
  const Norm& op = *request.problem.norm();
  if (request.pin.get("kept", int(!op.is_per_pixel())) != int(!op.is_per_pixel()))
    return {.refusals = {"kept is 1, and only for a group norm"}};
  const std::optional<Tensors> rows = rows_of(request);
  if (!rows) return {.refusals = {"kept=1 takes groups whose planes follow one another in every tensor"}};
  const Tensors& tensors = *rows;
  const Extents extents{double(tensors.rows.size()), double(tensors.channels), 1};
  Tiling summing;
  double summing_us = 0;
  if (op.is_affine) {
    const Tensors inputs = inputs_to_measure(request, true);
    const size_t statistics = statistics_bytes(request.problem), least = statistics + Parts::of(inputs, 1).bytes();
    if (least > request.max_workspace)
      return {.refusals = {fmt::format("affine=1 needs {} bytes of workspace, over the cap of {}", least,
                                       request.max_workspace)}};
    summing = best_measuring(request.target, inputs, request.max_workspace - statistics);
    summing_us = measure_us(request.target, inputs, summing) +
                 join_us(request.target, Parts::of(inputs, summing.slices(inputs)));
  }
  std::vector<Option> options;
  for (const int across : request.pin.choices("sharers", {1, 2, 4, 8, 16, 32, 64, 128, 256})) {
    if (!options.empty() && across >= 2 * tensors.runs_across()) break;
    const i64 each = ceil_div<i64>(tensors.runs_across(), across);
    const bool fits = held_runs(tensors, each) <= kMostKept;
    if (!fits && !op.is_per_pixel()) continue;
    const Config config{tensors.form,         rule_of(op),    across,
                        fits ? int(each) : 0, op.is_gradient, affine_form_of(request.problem)};
    if (const auto c = with_affine_sums(request, tensors, config)) {
      const double us =
          estimate_us(request, tensors, *c) + join_us(request.target, sums_of(request.target, tensors, *c));
      options.push_back({*c, {}, {us, extents}});
    } else {
      options.push_back({config, summing, {estimate_us(request, tensors, config) + summing_us, extents}});
    }
  }
  if (options.empty())
    return {.refusals = {fmt::format("kept=1 has no registers for a group of {} elements", tensors.channels)}};
  keep_cheapest(options, 4, 2);
  return {std::move(options)};
}

template <class Real>
Pass make_pass(const Request& request, const Config& c, Ref statistics, const StoredMoments& sums) {
  constexpr std::array kRules{"layer", "rms", "l2"};
  const Tensors tensors = rows_of(request).value();
  PassBuilder<Arguments<Real>> pass;
  bind_tensors(pass, tensors);
  bind_affine(pass, request.problem);
  if (c.sums_affine) sums.bind(pass, pass.arguments.sums);
  else if (c.affine.exists) pass.bind(pass.arguments.statistics, statistics);
  if (c.form.groups_as_rows) pass.arguments.plane = Divisor::of(request.problem.norm()->pixels());
  pass.arguments.eps = Real(request.problem.norm()->eps);
  const KernelText text{
      .entry = fmt::format("{}{}_{}", request.problem.name(), c.is_gradient ? "_gradient" : "", name_of(c.form.input)),
      .includes = {"norm/pixels.cuh"},
      .space = "norm::pixels",
      .config = fmt::format(".form = {},\n    .rule = Rule::{}, .across = {}, .kept = {}, .is_gradient = {}, .affine = "
                            "{},\n    .sums_affine = {}",
                            spell(c.form), kRules[size_t(c.rule)], c.across, c.kept, c.is_gradient, spell(c.affine),
                            c.sums_affine),
      .threads = kThreads,
      .resident = resident_blocks(tensors, c)};
  return pass.finish(text.source(), {blocks_of(request.target, tensors, c), kThreads, 1, c.shared_bytes()});
}

void emit(const Request& request, const Option& option, RecipeBuilder& builder) {
  const Config& c = option.config;
  const auto make = request.problem.dtype == Type::f64 ? make_pass<double> : make_pass<float>;
  if (c.sums_affine) {
    const Parts parts = sums_of(request.target, rows_of(request).value(), c);
    const StoredMoments sums = StoredMoments::buffer(builder, parts);
    builder.add_main(make(request, c, {}, sums));
    return emit_affine_gradients(request.problem, parts, sums, builder);
  }
  const Ref statistics = c.affine.exists ? builder.buffer(statistics_bytes(request.problem)) : Ref();
  builder.add_main(make(request, c, statistics, {}));
  if (!c.affine.exists) return;
  const Tensors inputs = inputs_to_measure(request, true);
  const StoredMoments sums = emit_measure(inputs, option.summing, std::nullopt, builder, statistics);
  emit_affine_gradients(request.problem, Parts::of(inputs, sums.view.parts), sums, builder);
}

std::vector<Family<Option>::Field> fields() {
  return {{"alignment", [](const Option& o) { return KnobValue{o.config.form.run}; }},
          {"sharers", [](const Option& o) { return KnobValue{o.config.across}; }},
          {"kept", [](const Option& o) { return KnobValue::only_if(o.config.form.groups_as_rows, {1}); }}};
}

}  // namespace
}  // namespace norm::pixels

const KernelFamily& pixel_norm_family() {
  static const auto& family = *new Family<norm::pixels::Option>("norm", norm::pixels::fields(), norm::pixels::search,
                                                                norm::pixels::emit, norm::pixels::takes);
  return family;
}

}  // namespace ws
