// Group norm of channels-last images whose groups each fit in a block's registers.
#include <bit>
#include <numeric>

#include "families/norm/tensors.hpp"
#include "plan/costs.hpp"
#include "plan/family.hpp"
#include "plan/spelling.hpp"
#include "plan/strategies.hpp"
#include "problem/types.hpp"

namespace ws {
namespace norm::groups {
namespace {

constexpr int kMostThreads = 1024, kMostSlices = 8;

struct Option {
  Config config;
  Estimate estimate;
};

bool takes(const Problem& problem) {
  const Norm* op = problem.norm();
  return op != nullptr && op->kind == Norm::Kind::group && op->channels_last && !op->is_gradient &&
         op->moments == Norm::Moments::none;
}

/// No run may lie in two groups.
Tensors tensors_of(const Request& request) {
  Tensors tensors = tensors_to_apply(request, false);
  tensors.form.run = int(std::gcd<i64>(tensors.form.run, tensors.channels / request.problem.norm()->groups));
  return tensors;
}

/// Each element of x takes a register, as the compiler keeps it widened.
i64 registers_of(const Tensors& tensors, i64 kept, int split) {
  constexpr i64 kOthers = 20;
  const Form& form = tensors.form;
  const i64 runs = kept + kept / split * tensors.streamed_inputs() + std::popcount(form.held);
  return (kOthers + runs * form.run) * bytes_of(form.real) / 4;
}

i64 blocks_of(const Norm& op, const Config& c) { return op.n * op.groups * c.split; }

double estimate_us(const Request& request, const Tensors& tensors, const Config& c) {
  const Target& target = request.target;
  const Costs& fit = costs_for(target);
  const double share = std::ceil(double(blocks_of(*request.problem.norm(), c)) / target.multiprocessors);
  const i64 piece = i64(c.across) * c.form.run * bytes_of(c.form.input);
  const double memory = 1e-3 * tensors.bytes / (target.sustained_gbps() * piece_efficiency(piece));
  // Each pixel lies in a line of its own, and a multiprocessor takes those one at a time.
  const double lines =
      double(tensors.rows.size()) * (1 + double(piece) / 128) * (1 + (1.0 + tensors.streamed_inputs()) / c.split);
  const double instructions =
      120 + c.kept * (8 + c.form.run * (5 + (4.0 + cost_of(request.problem.epilogue)) / c.split));
  const double clocks = lines * fit["norm.group_line_clocks"] + instructions * std::max(c.threads / 128.0, 3.0);
  const i64 resident = std::max((64L << 10) / (c.threads * registers_of(tensors, c.kept, c.split)), 1L);
  return fit["norm.launch_us"] + std::ceil(share / double(resident)) * fit["norm.pixel_latency_us"] +
         std::hypot(memory, 1e-3 * share * clocks / target.clock_ghz);
}

Found<Option> search(const Request& request) {
  if (const int threads = request.pin.get("sharers", 32);
      !std::has_single_bit(unsigned(threads)) || threads < 32 || threads > kMostThreads)
    return {.refusals = {
                fmt::format("with kept=1, sharers is a power of two from 32 to {}; got {}", kMostThreads, threads)}};
  if (request.pin.get("kept", 1) != 1) return {.refusals = {"kept is 1"}};
  if (const int split = request.pin.get("split", 1); split > kMostSlices)
    return {.refusals = {fmt::format("with kept=1, split is at most {}; got {}", kMostSlices, split)}};
  const Norm& op = *request.problem.norm();
  const Tensors tensors = tensors_of(request);
  if (tensors.form.along_pixels) return {.refusals = {"kept=1 takes channels that lie closer together than pixels"}};
  const i64 across = tensors.runs_across() / op.groups, rows = tensors.rows.size();
  std::vector<Option> options;
  for (const int threads : request.pin.choices("sharers", {32, 64, 128, 256, 512, 1024})) {
    if (!options.empty() && threads >= 2 * across * rows) break;
    if (threads < across) continue;
    for (const int split : request.pin.choices("split", {1, 2, 4})) {
      if (split > 1 && !request.pin.has("split") && op.n * op.groups * split > request.target.multiprocessors) break;
      const i64 kept = round_up<i64>(ceil_div(rows, threads / across), split);
      if (registers_of(tensors, kept, split) > std::min((64 << 10) / threads, 128)) continue;
      const Config config{tensors.form, threads, int(across), int(kept), split};
      if (blocks_of(op, config) > kMaxIndex) continue;
      options.push_back({config, {estimate_us(request, tensors, config), {double(op.n * rows), double(op.c), 1}}});
    }
  }
  if (options.empty())
    return {.refusals = {
                fmt::format("kept=1 has no registers for a group of {} elements", across * tensors.form.run * rows)}};
  keep_cheapest(options, 6, 2);
  return {std::move(options)};
}

template <class Real>
Pass make_pass(const Request& request, const Config& c) {
  const Norm& op = *request.problem.norm();
  PassBuilder<Arguments<Real>> pass;
  bind_tensors(pass, tensors_of(request));
  pass.arguments.groups = Divisor::of(op.groups);
  pass.arguments.share = Real(double(op.groups) / double(op.c * op.pixels()));
  pass.arguments.eps = Real(op.eps);
  const KernelText text{.entry = fmt::format("groupnorm_{}", name_of(c.form.input)),
                        .includes = {"norm/groups.cuh"},
                        .space = "norm::groups",
                        .config = fmt::format(".form = {},\n    .threads = {}, .across = {}, .kept = {}, .split = {}",
                                              spell(c.form), c.threads, c.across, c.kept, c.split),
                        .threads = c.threads};
  return pass.finish(text.source(), {blocks_of(op, c), c.threads, 1, c.shared_bytes()});
}

void emit(const Request& request, const Option& option, RecipeBuilder& builder) {
  builder.add_main((request.problem.dtype == Type::f64 ? make_pass<double> : make_pass<float>)(request, option.config));
}

std::vector<Family<Option>::Field> fields() {
  return {{"alignment", [](const Option& o) { return KnobValue{o.config.form.run}; }},
          {"sharers", [](const Option& o) { return KnobValue{o.config.threads}; }},
          {"kept", [](const Option& /*o*/) { return KnobValue{1}; }},
          {"split", [](const Option& o) { return KnobValue{o.config.split}; }}};
}

}  // namespace
}  // namespace norm::groups

const KernelFamily& group_norm_family() {
  static const auto& family = *new Family<norm::groups::Option>("norm", norm::groups::fields(), norm::groups::search,
                                                                norm::groups::emit, norm::groups::takes);
  return family;
}

}  // namespace ws
