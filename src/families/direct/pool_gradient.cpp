// Pooling's gradient. For max, passes=2 leaves each window's argmax in the workspace, and passes=1 searches x again.
#include "abi/pool_gradient.hpp"

#include "families/direct/direct.hpp"
#include "lowering/views.hpp"
#include "plan/costs.hpp"
#include "plan/spelling.hpp"
#include "plan/strategies.hpp"
#include "problem/operands.hpp"
#include "problem/types.hpp"
#include "rewrites/split.hpp"

namespace ws {
namespace pool_gradient {
namespace {

/// These bound a thread's registers and its unrolled code.
constexpr i64 kMostFixedTaps = 27, kMostPatchPixels = 9, kMostPatchLoads = 36;

using Counts = std::array<i64, 3>;

i64 product(const Counts& counts) { return counts[0] * counts[1] * counts[2]; }

template <class Get>
Counts per_axis(const Pool& op, const Get& get) {
  return {get(op.axes[0]), get(op.axes[1]), get(op.axes[2])};
}

Counts strides_of(const Pool& op) {
  return per_axis(op, [](const WindowAxis& a) { return a.stride; });
}

Counts outputs_of(const Pool& op) { return {op.outputs(0), op.outputs(1), op.outputs(2)}; }

/// The patches, or the single pixels, along each axis.
Counts pieces_of(const Pool& op, bool patches) {
  return per_axis(op, [&](const WindowAxis& a) {
    return patches ? (a.before + a.size - 1) / a.stride - a.before / a.stride + 1 : a.size;
  });
}

/// That a thread visits. A patch's do not depend on the image's size, so some may not exist.
double windows_per_thread(const Pool& op, bool patches) {
  double windows = 1;
  for (int axis = 0; axis < 3; ++axis) {
    const WindowAxis& a = op.axes[axis];
    windows *= patches ? double(ceil_div(a.reach(), a.stride))
                       : std::min(double(a.reach()) / double(a.stride), double(op.outputs(axis)));
  }
  return windows;
}

bool allows_patches(const Pool& op, bool searches) {
  const double loads = windows_per_thread(op, true) * double(searches ? op.taps() : 1);
  return op.taps() <= kMostFixedTaps && loads <= kMostPatchLoads &&
         std::ranges::max(strides_of(op)) <= kMostPatchPixels && product(strides_of(op)) <= kMostPatchPixels;
}

struct Option {
  Config config;
  int alignment = 1, pixels = 1, passes = 1, sharers = 1;
  Estimate estimate;
};

/// Each image is a batch of the epilogue's, so that its pixels have one stride even in NCHW.
ImplicitGemm result_of(const Problem& problem) {
  ImplicitGemm result = lower_to_gemm(problem);
  result.batch = problem.pool()->n;
  for (EpilogueTensor& tensor : result.tensors) {
    tensor.batch_stride = tensor.rows.strides[0];
    tensor.rows.extents[0] = 1;
  }
  return result;
}

/// The most channels that dy and x let a thread load in one access.
int widest_load(const Problem& problem, Type argmax) {
  Alignment elements(std::min(problem.align / bytes_of(problem.dtype), 16 / bytes_of(argmax)));
  for (const Operand& operand : all_operands(problem)) {
    if (operand.slot >= kOut) break;
    if (operand.steps[4] != 1) return 1;
    for (int axis = 0; axis < 4; ++axis)
      if (operand.extents[axis] > 1) elements.add(operand.steps[axis]);
  }
  return elements.elements(1);
}

Shape shape_of(const WindowAxis& axis) {
  return {int(axis.window), Divisor::of(axis.stride), Divisor::of(axis.dilation)};
}

Items items_of(const Pool& op, const Config& config, const Counts& extents) {
  return {op.n * product(extents) * (op.c / config.channels()),
          Divisor::of(op.c / config.channels()),
          {Divisor::of(extents[0]), Divisor::of(extents[1]), Divisor::of(extents[2])}};
}

size_t argmax_bytes(const Pool& op, const Config& config) {
  return round_up<size_t>(op.output_pixels() * op.c * bytes_of(config.argmax), RecipeBuilder::kAlignment);
}

/// Indexing costs more than a narrow access, so a thread takes several while the GPU stays full.
int runs_of(const Request& request, const Config& config) {
  constexpr int kMostRuns = 8, kBusyThreads = 1024;
  const Pool& op = *request.problem.pool();
  const int room = config.maximum || config.patches ? 16 : 64;  // bytes of each pixel
  const i64 spare =
      items_of(op, config, pieces_of(op, config.patches)).count / (i64(kBusyThreads) * request.target.multiprocessors);
  Alignment runs(room / std::max(bytes_of(config.input), bytes_of(config.argmax)) / config.vector);
  for (const i64 limit : {i64(kMostRuns), op.c / config.vector, i64(std::bit_floor(u64(std::max(spare, 1L))))})
    runs.add(limit);
  return runs.elements(1);
}

Config config_of(const Request& request, const ImplicitGemm& result, int alignment, bool patches, bool searches) {
  const Problem& problem = request.problem;
  const Pool& op = *problem.pool();
  Config config{.input = problem.dtype,
                .maximum = op.maximum,
                .zero_border = op.zero_border,
                .crops = std::ranges::any_of(op.axes, [](const WindowAxis& a) { return a.after < 0; }),
                .channels_last = op.channels_last,
                .rank = op.rank,
                .argmax = op.maximum && op.taps() > 256 ? Type::s32 : Type::u8,
                .fixed = op.taps() <= kMostFixedTaps,
                .patches = patches,
                .searches = searches};
  config.result = form_of_result(result, std::min(alignment, widest_load(problem, config.argmax)));
  config.vector = config.result.vector;
  config.runs = runs_of(request, config);
  for (int axis = 0; axis < 3 && config.fixed; ++axis) config.shapes[axis] = shape_of(op.axes[axis]);
  config.wide = std::max(items_of(op, config, outputs_of(op)).count,
                         items_of(op, config, pieces_of(op, patches)).count) > kMaxIndex;
  config.far =
      argmax_bytes(op, config) > UINT32_MAX || std::ranges::any_of(all_operands(problem), [](const Operand& operand) {
        return operand.slot < kOut && operand.span_bytes() > UINT32_MAX;
      });
  return config;
}

/// The fields that both kernels read.
std::string spell_shared(const Config& c) {
  std::vector<std::string> shapes;
  for (const Shape& s : c.shapes)
    shapes.push_back(
        fmt::format("{{{}, Divisor::of({}), Divisor::of({})}}", s.window, s.stride.value, s.dilation.value));
  return fmt::format(
      ".input = {}, .maximum = {}, .zero_border = {}, .crops = {}, .channels_last = {}, .wide = {}, .far = {},\n"
      "    .rank = {}, .vector = {}, .runs = {}, .argmax = {}, .fixed = {},\n    .shapes = {{{}}}",
      spell(c.input), c.maximum, c.zero_border, c.crops, c.channels_last, c.wide, c.far, c.rank, c.vector, c.runs,
      spell(c.argmax), c.fixed, fmt::join(shapes, ", "));
}

/// Fills in `pooling`, which is among the pass's arguments.
template <class Args>
void bind_pooling(PassBuilder<Args>& pass, Pooling& pooling, const Problem& problem, const Config& config,
                  std::optional<Ref> argmax) {
  const Pool& op = *problem.pool();
  for (int axis = 0; axis < 3; ++axis) {
    const WindowAxis& a = op.axes[axis];
    pooling.axes[axis] = {.shape = shape_of(a),
                          .size = int(a.size),
                          .outputs = int(op.outputs(axis)),
                          .before = int(a.before),
                          .limit = int(std::max(a.size + std::min(a.after, 0L), 0L)),
                          .padded_end = int(a.size + a.after)};
  }
  for (const Operand& operand : all_operands(problem)) {
    if (operand.slot >= kOut) break;
    Image& image = operand.slot == kFirst ? pooling.dy : pooling.x;
    for (int axis = 0; axis < 5; ++axis) image.strides[axis] = operand.steps[axis] * bytes_of(operand.type);
    pass.bind(image.address, operand.slot);
  }
  if (!argmax) return;
  Five extents = op.forms().first.extents;
  extents[4] /= config.runs;
  i64 stride = i64(config.runs) * bytes_of(config.argmax);
  for (const int axis :
       config.channels_last || config.vector > 1 ? std::array{4, 3, 2, 1, 0} : std::array{3, 2, 1, 4, 0}) {
    pooling.argmax.strides[axis] = stride;
    stride *= extents[axis];
  }
  pass.bind(pooling.argmax.address, *argmax);
}

Pass argmax_pass(const Problem& problem, Config config, int sharers, Ref argmax) {
  config.sharers = sharers;
  PassBuilder<Pooling> pass;
  pass.arguments.items = items_of(*problem.pool(), config, outputs_of(*problem.pool()));
  bind_pooling(pass, pass.arguments, problem, config, argmax);
  const KernelText text{.entry = fmt::format("argmax_{}", name_of(config.input)),
                        .includes = {"pool_gradient/argmax.cuh"},
                        .space = "pool_gradient",
                        .config = fmt::format("{}, .sharers = {}", spell_shared(config), sharers),
                        .kernel = "ArgmaxKernel<kConfig>",
                        .threads = kThreads};
  const i64 blocks = ceil_div<i64>(pass.arguments.items.count * sharers, kThreads);
  return pass.finish(text.source(), {blocks, kThreads, 1, shared_bytes(config)});
}

template <class Real>
Pass gathering_pass(const Problem& problem, const Config& config, std::optional<Ref> argmax) {
  PassBuilder<Arguments<Real>> pass;
  Pooling& pooling = pass.arguments.pooling;
  pooling.items = items_of(*problem.pool(), config, pieces_of(*problem.pool(), config.patches));
  bind_pooling(pass, pooling, problem, config, argmax);
  bind_result(pass, pass.arguments.result, result_of(problem), config.result);
  const KernelText text{
      .entry = fmt::format("{}_dgrad_{}", problem.name(), name_of(config.input)),
      .includes = {"pool_gradient/gather.cuh"},
      .space = "pool_gradient",
      .config = fmt::format("{},\n    .patches = {}, .searches = {}, .result = {}", spell_shared(config),
                            config.patches, config.searches, spell(config.result)),
      .threads = kThreads};
  return pass.finish(text.source(), {ceil_div<i64>(pooling.items.count, kThreads), kThreads});
}

/// Of one pass, from what each of its threads does.
double pass_us(const Target& target, i64 threads, double instructions, double serial_loads, double bytes) {
  constexpr double kIssueRate = 80;  // of 128 a clock, since comparisons and selections run at half the rate
  const Costs& fit = costs_for(target);
  const double clocks = std::max(double(threads) * instructions / (kIssueRate * target.multiprocessors),
                                 fit["pool.latency_clocks"] * (1 + serial_loads));
  const double busy_us = 1e-3 * clocks / target.clock_ghz, memory_us = 1e-3 * bytes / target.sustained_gbps();
  return fit["pool.launch_us"] + std::max(busy_us, memory_us) + 0.25 * std::min(busy_us, memory_us);
}

double estimate_us(const Problem& problem, const Option& option, const Target& target) {
  const Pool& op = *problem.pool();
  const Config& c = option.config;
  const double placing = 2 * costs_for(target)["pool.output_instructions"], windows = windows_per_thread(op, c.patches);
  const double search =
      double(op.taps()) * (6 + 2 * c.runs + (is_half(c.input) && c.vector > 1 ? 2.5 : 5) * c.channels());
  const double search_loads = c.fixed ? 0 : double(op.taps()) / 8;
  const double meetings = c.patches ? double(op.taps()) : windows;
  const double instructions = placing +
                              windows * ((c.patches ? 15 : 50) + 2 * c.channels() + (c.searches ? search : 0)) +
                              meetings * c.channels() * (c.maximum ? 2 : 1) +
                              option.pixels * (10 + 10 * c.runs + c.channels() * (2 + cost_of(problem.epilogue)));
  const double loads = (c.patches ? 0 : windows) + (c.searches ? windows * search_loads : 0);
  const i64 items = items_of(op, c, pieces_of(op, c.patches)).count;
  if (option.passes == 1) return pass_us(target, items, instructions, loads, bytes_moved(problem));
  const double x = double(all_operands(problem)[kSecond].span_bytes()) * op.covered_share();
  const auto argmax = double(argmax_bytes(op, c));
  // Sharers find each tap by division, and then compare their maxima.
  const double sharers = option.sharers,
               sharing = sharers > 1 ? 40 * double(op.taps()) / sharers + 60 * c.channels() : 0;
  return pass_us(target, items_of(op, c, outputs_of(op)).count * option.sharers, placing + search / sharers + sharing,
                 search_loads / sharers, x + argmax) +
         pass_us(target, items, instructions, loads, bytes_moved(problem) - x + argmax);
}

Refusal refuse(const Request& request, const Option& option) {
  const Pool& op = *request.problem.pool();
  if (request.pin.get("pixels", option.pixels) != option.pixels)
    return "pixels is 1 or, for a small window and stride, the product of the strides";
  if (option.passes != 1 && (option.passes != 2 || !op.maximum))
    return fmt::format("passes is 1, or for max pooling 2; got {}", option.passes);
  if (option.sharers > 1) {
    const bool is_large = option.passes == 2 && option.config.argmax == Type::s32;
    if (!is_large || (option.sharers != 32 && option.sharers != kThreads) ||
        items_of(op, option.config, outputs_of(op)).count > kMaxIndex)
      return fmt::format("sharers is 1, or with passes=2 and over 256 taps, 32 or {}; got {}", kThreads,
                         option.sharers);
  }
  const size_t cap = std::min(request.max_workspace, modest_workspace(bytes_moved(request.problem)));
  if (const size_t needed = argmax_bytes(op, option.config); option.passes == 2 && needed > cap)
    return fmt::format("passes=2 needs {} bytes of workspace, over the cap of {}", needed, cap);
  return std::nullopt;
}

Found<Option> search(const Request& request) {
  if (Refusal refusal = refuse_direct(request)) return {.refusals = {*refusal}};
  const Problem& p = request.problem;
  const Pool& op = *p.pool();
  const ImplicitGemm result = result_of(p);
  const int alignment = request.pin.get("alignment", 16 / bytes_of(p.dtype));
  Found<Option> found;
  for (const int passes : request.pin.choices("passes", op.maximum ? std::vector{1, 2} : std::vector{1})) {
    const bool searches = op.maximum && passes == 1;
    const int patch = allows_patches(op, searches) ? int(product(strides_of(op))) : 0;
    const bool patches = patch > 0 && request.pin.get("pixels", patch) == patch;
    Option option{config_of(request, result, alignment, patches, searches), alignment, patches ? patch : 1, passes};
    // A name without the knob must not come to mean a kernel with it.
    const bool may_share = passes == 2 && option.config.argmax == Type::s32 && !request.pin.has("passes");
    for (const int sharers :
         request.pin.choices("sharers", may_share ? std::vector{1, 32, kThreads} : std::vector{1})) {
      option.sharers = sharers;
      if (const Refusal refusal = refuse(request, option)) {
        found.refusals = {*refusal};
        continue;
      }
      option.estimate = {estimate_us(p, option, request.target), {double(result.m), double(op.c), double(op.taps())}};
      found.options.push_back(option);
    }
  }
  keep_cheapest(found.options, 2, 1.5);
  return found;
}

void emit(const Request& request, const Option& option, RecipeBuilder& builder) {
  const Problem& problem = request.problem;
  std::optional<Ref> argmax;
  if (option.passes == 2) {
    argmax = builder.buffer(argmax_bytes(*problem.pool(), option.config));
    builder.add(argmax_pass(problem, option.config, option.sharers, *argmax));
  }
  builder.add_main(
      (problem.dtype == Type::f64 ? gathering_pass<double> : gathering_pass<float>)(problem, option.config, argmax));
}

std::vector<Family<Option>::Field> fields() {
  return {{"alignment", [](const Option& o) { return KnobValue{o.alignment}; }},
          {"pixels", [](const Option& o) { return KnobValue{o.pixels}; }},
          {"sharers", [](const Option& o) { return KnobValue::only_if(o.sharers > 1, {o.sharers}); }},
          {"split", [](const Option& /*o*/) { return KnobValue(); }},
          {"passes", [](const Option& o) { return KnobValue{o.passes}; }}};
}

}  // namespace
}  // namespace pool_gradient

const KernelFamily& pool_gradient_family() {
  static const auto& family =
      *new Family<pool_gradient::Option>("direct", pool_gradient::fields(), pool_gradient::search, pool_gradient::emit,
                                         [](const Problem& p) { return p.pool() != nullptr && p.pool()->is_gradient; });
  return family;
}

}  // namespace ws
