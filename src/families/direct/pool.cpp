#include "abi/pool.hpp"

#include "families/direct/direct.hpp"
#include "lowering/views.hpp"
#include "plan/costs.hpp"
#include "plan/spelling.hpp"
#include "plan/strategies.hpp"
#include "problem/operands.hpp"
#include "problem/types.hpp"

namespace ws {
namespace pool {
namespace {

constexpr i64 kLargestUnrolledWindow = 27;

struct Option {
  Config config;
  int alignment = 1;
  Estimate estimate;
};

/// The most channels that both tensors let a thread move in one access.
int widest_vector(const Problem& problem) {
  Alignment elements(16 / bytes_of(problem.dtype));
  elements.add(problem.pool()->c);
  for (const Operand& operand : all_operands(problem)) {
    elements.add(operand.steps[4] == 1 ? std::max(problem.align / bytes_of(operand.type), 1) : 1);
    for (int axis = 0; axis < 4; ++axis)
      if (operand.extents[axis] > 1) elements.add(operand.steps[axis]);
  }
  return elements.elements(1);
}

/// The elements from one cell of a window to the next, if that is always the same and no window leaves the image.
std::optional<i64> cell_step(const Problem& problem) {
  const Pool& op = *problem.pool();
  const Operand image = all_operands(problem).front();
  Coordinates cells;
  for (int axis = 0; axis < 3; ++axis) {
    const WindowAxis& a = op.axes[axis];
    if (a.before != 0 || (op.outputs(axis) - 1) * a.stride + a.reach() > a.size + std::min(a.after, 0L))
      return std::nullopt;
    cells.extents[1 + axis] = a.window, cells.strides[1 + axis] = a.window > 1 ? a.dilation * image.steps[1 + axis] : 0;
  }
  return cells.single_stride();
}

i64 threads_for(const Problem& problem, const Config& config) {
  return problem.pool()->output_pixels() * (problem.pool()->c / config.vector) * config.sharers;
}

KernelSource source_of(const Config& c) {
  const std::string config = fmt::format(
      ".input = {}, .out = {}, .maximum = {}, .zero_border = {}, .channels_last = {}, .wide = {}, .even = {},\n"
      "    .vector = {}, .sharers = {}, .window = {{{}, {}, {}}}, .wide_accumulators = {}",
      spell(c.input), spell(c.out), c.maximum, c.zero_border, c.channels_last, c.wide, c.even, c.vector, c.sharers,
      c.window[0], c.window[1], c.window[2], c.wide_accumulators);
  return KernelText{.entry = fmt::format("{}pool_{}", c.maximum ? "max" : "avg", name_of(c.input)),
                    .includes = {"pool.cuh"},
                    .space = "pool",
                    .config = config,
                    .threads = kThreads}
      .source();
}

template <class Real>
Pass make_pass(const Problem& problem, const Config& config) {
  const Pool& op = *problem.pool();
  const std::vector<Operand> operands = all_operands(problem);
  PassBuilder<Arguments<Real>> pass;
  auto& args = pass.arguments;
  pass.bind(args.x, kFirst);
  pass.bind(args.y, kOut);
  for (int axis = 0; axis < 5; ++axis) {
    args.x_strides[axis] = operands.front().steps[axis] * bytes_of(config.input);
    args.y_strides[axis] = operands.back().steps[axis] * bytes_of(config.out);
  }
  for (int axis = 0; axis < 3; ++axis) {
    const WindowAxis& a = op.axes[axis];
    args.axes[axis] = {.outputs = Divisor::of(op.outputs(axis)),
                       .window = Divisor::of(a.window),
                       .stride = int(a.stride),
                       .dilation = int(a.dilation),
                       .origin = int(-a.before),
                       .limit = int(std::max(a.size + std::min(a.after, 0L), 0L)),
                       .padded_end = int(a.size + a.after)};
  }
  const i64 threads = threads_for(problem, config);
  args.count = threads / config.sharers;
  args.cell_stride = cell_step(problem).value_or(0) * bytes_of(config.input);
  args.channels = Divisor::of(op.c / config.vector);
  args.alpha = Real(problem.alpha);
  return pass.finish(source_of(config), {ceil_div<i64>(threads, kThreads), kThreads});
}

double estimate_us(const Problem& problem, const Config& config, const Target& target) {
  const Costs& fit = costs_for(target);
  const double waves = double(threads_for(problem, config)) / (1024.0 * target.multiprocessors);
  const auto loads = double(ceil_div<i64>(problem.terms(), config.sharers));
  const double clocks = std::max(waves * 8 * (fit["pool.output_instructions"] + loads * (10 + 2 * config.vector)),
                                 fit["pool.latency_clocks"] * (1 + loads / 8));
  return fit["pool.launch_us"] + std::max(1e-3 * clocks / target.clock_ghz, target.roofline_us(problem)) +
         1e-4 * clocks / target.clock_ghz;
}

Found<Option> search(const Request& request) {
  if (Refusal refusal = refuse_direct(request)) return {.refusals = {*refusal}};
  const Problem& p = request.problem;
  const Pool& op = *p.pool();
  const int alignment = request.pin.get("alignment", 16 / bytes_of(p.dtype));
  const bool small = p.terms() <= kLargestUnrolledWindow, even = cell_step(p).has_value();
  const Extents extents{double(op.output_pixels()), double(op.c), double(op.taps())};
  std::vector<Option> options;
  for (const int sharers : request.pin.choices("sharers", small ? std::vector{1} : std::vector{1, 4, 8, 16, 32})) {
    Config config{.input = storage_of(p.dtype),
                  .out = p.out,
                  .maximum = op.maximum,
                  .zero_border = op.zero_border,
                  .channels_last = op.channels_last,
                  .vector = std::min(alignment, widest_vector(p)),
                  .sharers = sharers};
    config.wide = threads_for(p, config) / sharers > kMaxIndex;
    config.wide_accumulators = is_integer(p.dtype) && !op.maximum && p.terms() > INT32_MAX / 255;
    const bool unrolled = small && sharers == 1;
    config.even = even && !unrolled;
    for (int axis = 0; axis < 3 && unrolled; ++axis) config.window[axis] = int(op.axes[axis].window);
    options.push_back({config, alignment, {estimate_us(p, config, request.target), extents}});
  }
  keep_cheapest(options, 4, 4);
  return {std::move(options)};
}

void emit(const Request& request, const Option& option, RecipeBuilder& builder) {
  const auto make = request.problem.dtype == Type::f64 ? make_pass<double> : make_pass<float>;
  builder.add_main(make(request.problem, option.config));
}

std::vector<Family<Option>::Field> fields() {
  return {{"alignment", [](const Option& o) { return KnobValue{o.alignment}; }},
          {"sharers", [](const Option& o) { return KnobValue{o.config.sharers}; }},
          {"split", [](const Option& /*o*/) { return KnobValue(); }}};
}

}  // namespace
}  // namespace pool

const KernelFamily& pool_family() {
  static const auto& family =
      *new Family<pool::Option>("direct", pool::fields(), pool::search, pool::emit,
                                [](const Problem& p) { return p.pool() && !p.pool()->is_gradient; });
  return family;
}

}  // namespace ws
