// The ways to pool: in one pass, in NCHW by strips; with each window's cells in slices, which a second pass joins; or,
// where windows overlap, one axis at a time.
#include "families/direct/pool.hpp"

#include "families/direct/direct.hpp"
#include "plan/strategies.hpp"
#include "problem/operands.hpp"
#include "rewrites/split.hpp"

namespace ws {
namespace pool {
namespace {

struct Option {
  int alignment = 1, sharers = 1, slices = 1;
  int axes = 1;    ///< that have a pass each
  int pixels = 1;  ///< in a strip
  Estimate estimate;
};

/// What passes hand on. A maximum of floating-point values is one of them, and -infinity for an empty window.
Type partial_type(const Problem& p) {
  if (!p.pool()->maximum) return accumulator_type(p.dtype);
  return bytes_of(p.dtype) == 1 ? Type::f32 : storage_of(p.dtype);
}

Problem into_workspace(Problem part, const Problem& whole) {
  part.out = partial_type(whole);
  part.strides.erase("y");
  return part;
}

int window_axes(const Pool& op) {
  return int(std::ranges::count_if(op.axes, [](const WindowAxis& a) { return a.window > 1; }));
}

/// The first pass also takes the axes whose window is one cell.
std::vector<PoolPass> passes_by_axis(const Problem& whole, const Option& option) {
  const Pool& op = *whole.pool();
  std::vector<PoolPass> passes;
  for (int own = 0; own < 3; ++own) {
    if (op.axes[own].window == 1) continue;
    Problem part = whole;
    for (int axis = 0; axis < 3; ++axis) {
      const bool is_plain = op.axes[axis].window == 1;
      if (axis == own || (is_plain && passes.empty())) continue;
      part.window()->axes[axis] = {.size = axis < own || is_plain ? op.outputs(axis) : op.axes[axis].size};
    }
    if (!passes.empty()) {
      part.dtype = partial_type(whole);
      part.strides.erase("x");
    }
    const bool is_last = std::ssize(passes) + 1 == option.axes;
    passes.emplace_back(is_last ? part : into_workspace(part, whole), option.alignment, option.sharers, is_last);
  }
  return passes;
}

std::vector<PoolPass> passes_of(const Problem& p, const Option& option) {
  if (option.pixels > 1) return {PoolPass::in_strips(p, option.alignment, option.pixels)};
  if (option.axes > 1) return passes_by_axis(p, option);
  if (option.slices == 1) return {{p, option.alignment, option.sharers, true}};
  return {{into_workspace(p, p), option.alignment, option.sharers, false, option.slices},
          PoolPass::joining(p, partial_type(p), option.alignment, option.slices)};
}

Refusal refuse(const Request& request, const Option& option, std::span<const PoolPass> passes) {
  const Problem& p = request.problem;
  const PoolPass& first = passes[0];
  if (double(first.blocks()) * option.slices > kMaxIndex) return "it would take more blocks than a launch can hold";
  if (passes.size() == 1) return std::nullopt;
  if (ceil_div(first.cells(), ceil_div<i64>(first.cells(), option.slices)) != option.slices)
    return fmt::format("split={} would leave a slice of a window's {} accesses empty", option.slices, first.cells());
  if (is_integer(p.dtype) && !p.pool()->maximum && p.terms() > INT32_MAX / 255)
    return fmt::format("a sum of {} cells could overflow s32 between passes", p.terms());
  size_t needed = 0;
  for (const PoolPass& pass : passes.first(passes.size() - 1))
    needed += round_up(pass.result_bytes(), RecipeBuilder::kAlignment);
  if (const size_t cap = std::min(request.max_workspace, modest_workspace(bytes_moved(p))); needed > cap)
    return fmt::format("its {} passes need {} bytes of workspace, over the cap of {}", passes.size(), needed, cap);
  return std::nullopt;
}

/// Counts that give each multiprocessor a few blocks. A thread has at least one batch of loads, and two before a
/// multiprocessor gets a second block, which costs more to start and to join than a batch does.
std::vector<int> slice_counts(const Request& request, const Option& option) {
  constexpr i64 kLoadsAtOnce = 8;
  const PoolPass whole(request.problem, option.alignment, option.sharers, true);
  const i64 batches = ceil_div(whole.cells(), kLoadsAtOnce * option.sharers);
  const i64 most = std::clamp(request.target.multiprocessors / whole.blocks(), ceil_div(batches, 2L), batches);
  std::vector<int> counts{1};
  for (const i64 share : {2, 4, 8}) {
    const i64 slices = std::min(share * request.target.multiprocessors / whole.blocks(), most);
    if (slices > counts.back()) counts.push_back(int(ceil_div(whole.cells(), ceil_div(whole.cells(), slices))));
  }
  return counts;
}

/// A name gives sharers, and leaves out pixels, a split or a count of passes that is 1.
std::vector<Option> options_for(const Request& request) {
  const Problem& p = request.problem;
  const Pool& op = *p.pool();
  const Pin& pin = request.pin;
  const int alignment = pin.get("alignment", 16 / bytes_of(p.dtype));
  const bool is_free = !pin.has("sharers") && !pin.has("split") && !pin.has("passes") && !pin.has("pixels");
  if (pin.get("pixels", 1) > 1) return {{.alignment = alignment, .pixels = pin.get("pixels", 1)}};
  std::vector<Option> options;
  for (const int pixels : {2, 4, 8})
    if (is_free && pixels <= op.outputs(2) && !refuse_strips(p, pixels))
      options.push_back({.alignment = alignment, .pixels = pixels});
  // A block's sharers read runs of 64 bytes, of channels or of cells.
  const int in_block = op.channels_last && op.c > alignment ? 64 : 256;
  std::vector<int> usual{1, 4, 8, 16, 32};
  if (p.terms() >= 4L * in_block) usual.push_back(in_block);
  for (const int sharers :
       pin.choices("sharers", is_small_window(p) || pin.get("passes", 1) > 1 ? std::vector{1} : usual)) {
    Option option{alignment, sharers, 1, pin.get("passes", 1)};
    for (const int slices :
         pin.choices("split", is_free && sharers > 32 ? slice_counts(request, option) : std::vector{1})) {
      option.slices = slices;
      options.push_back(option);
    }
  }
  const bool overlaps = std::ranges::any_of(op.axes, [](const WindowAxis& a) { return a.window > a.stride; });
  if (is_free && overlaps && window_axes(op) > 1 && p.terms() > 9 && op.output_pixels() > op.n)
    options.push_back({alignment, 1, 1, window_axes(op)});
  return options;
}

Found<Option> search(const Request& request) {
  if (Refusal refusal = refuse_direct(request)) return {.refusals = {*refusal}};
  const Problem& p = request.problem;
  const Pool& op = *p.pool();
  if (const int axes = request.pin.get("passes", 1);
      axes > 1 && (axes != window_axes(op) || request.pin.get("split", 1) > 1))
    return {.refusals = {
                fmt::format("passes is 1, or with split=1 the count of the window's axes: {} here", window_axes(op))}};
  if (const int pixels = request.pin.get("pixels", 1); pixels > 1) {
    if (request.pin.get("sharers", 1) > 1 || request.pin.get("split", 1) > 1 || request.pin.get("passes", 1) > 1)
      return {.refusals = {"with pixels, each of sharers, split and passes is 1"}};
    if (Refusal refusal = refuse_strips(p, pixels)) return {.refusals = {*refusal}};
  }
  std::vector<Option> options;
  Refusal refusal;
  for (Option option : options_for(request)) {
    const std::vector<PoolPass> passes = passes_of(p, option);
    refusal = refuse(request, option, passes);
    if (refusal) continue;
    option.estimate.extents = {double(op.output_pixels()), double(op.c), double(op.taps())};
    for (const PoolPass& pass : passes) option.estimate.us += pass.estimate_us(request.target);
    options.push_back(option);
  }
  if (options.empty()) return {.refusals = {refusal.value()}};
  keep_cheapest(options, 5, 4);
  return {std::move(options)};
}

void emit(const Request& request, const Option& option, RecipeBuilder& builder) {
  Ref from = kFirst;
  for (const PoolPass& pass : passes_of(request.problem, option)) {
    const Ref to = pass.config().is_last ? Ref(kOut) : builder.buffer(pass.result_bytes());
    builder.add_main(pass.make(request.problem, from, to));
    from = to;
  }
}

std::vector<Family<Option>::Field> fields() {
  return {{"alignment", [](const Option& o) { return KnobValue{o.alignment}; }},
          {"sharers", [](const Option& o) { return KnobValue{o.sharers}; }},
          {"pixels", [](const Option& o) { return KnobValue::only_if(o.pixels > 1, {o.pixels}); }},
          {"split", [](const Option& o) { return KnobValue::only_if(o.slices > 1, {o.slices}); }},
          {"passes", [](const Option& o) { return KnobValue::only_if(o.axes > 1, {o.axes}); }}};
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
