#include "families/direct/pool.hpp"
#include "lowering/views.hpp"
#include "plan/costs.hpp"
#include "plan/spelling.hpp"
#include "problem/operands.hpp"
#include "problem/types.hpp"

namespace ws::pool {
namespace {

/// The most channels that both tensors let a thread move in one access. Sharers load far more than they store, so a
/// result of a wider type may take them several.
int widest_vector(const Problem& problem, int sharers) {
  Alignment elements(16 / bytes_of(problem.dtype));
  elements.add(problem.pool()->c);
  for (const Operand& operand : all_operands(problem)) {
    if (operand.steps[4] != 1) return 1;
    if (sharers == 1 || problem.align < 16) elements.add(std::max(problem.align / bytes_of(operand.type), 1));
    for (int axis = 0; axis < 4; ++axis)
      if (operand.extents[axis] > 1) elements.add(operand.steps[axis]);
  }
  return elements.elements(1);
}

/// The most of a window's contiguous cells that it can load at once.
int widest_run(const Problem& problem) {
  const Pool& op = *problem.pool();
  const Operand image = all_operands(problem).front();
  Alignment elements(std::clamp(problem.align, bytes_of(problem.dtype), 16) / bytes_of(problem.dtype));
  elements.add(op.taps());
  for (const int axis : {0, 4})
    if (image.extents[axis] > 1) elements.add(image.steps[axis]);
  for (int axis = 0; axis < 3; ++axis)
    if (op.outputs(axis) > 1) elements.add(op.axes[axis].stride * image.steps[1 + axis]);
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
    cells.extents[1 + axis] = a.window;
    cells.strides[1 + axis] = a.window > 1 ? a.dilation * image.steps[1 + axis] : 0;
  }
  return cells.single_stride();
}

/// The most neighbouring pixels that one access can move, in rows that end after `size`.
int pixels_in_access(const Operand& operand, i64 size, int align) {
  const int element = bytes_of(operand.type);
  Alignment elements(operand.steps[3] == 1 ? std::clamp(align, element, 16) / element : 1);
  elements.add(size);
  for (const int axis : {0, 1, 2, 4})
    if (operand.extents[axis] > 1) elements.add(operand.steps[axis]);
  return elements.elements(1);
}

PoolAxis axis_of(const Pool& op, int axis) {
  const WindowAxis& a = op.axes[axis];
  return {.outputs = Divisor::of(op.outputs(axis)),
          .window = Divisor::of(a.window),
          .dilation = Divisor::of(a.dilation),
          .stride = int(a.stride),
          .origin = int(-a.before),
          .limit = int(std::max(a.size + std::min(a.after, 0L), 0L)),
          .padded_end = int(a.size + a.after)};
}

KernelSource source_of(const Config& c) {
  const std::string config = fmt::format(
      ".input = {}, .out = {}, .maximum = {}, .zero_border = {}, .channels_last = {}, .wide = {}, .even = {},\n"
      "    .vector = {}, .run = {}, .sharers = {}, .window = {{{}, {}, {}}}, .wide_accumulators = {}, .is_last = {},\n"
      "    .strip = {{.pixels = {}, .stride = {}, .dilation = {}, .stored = {}, .row = {{{}, {}}}}}",
      spell(c.input), spell(c.out), c.maximum, c.zero_border, c.channels_last, c.wide, c.even, c.vector, c.run,
      c.sharers, c.window[0], c.window[1], c.window[2], c.wide_accumulators, c.is_last, c.strip.pixels, c.strip.stride,
      c.strip.dilation, c.strip.stored, c.strip.row.vector, c.strip.row.lead);
  const bool in_strips = c.strip.pixels > 1;
  return KernelText{.entry = fmt::format("{}pool_{}", c.maximum ? "max" : "avg", name_of(c.input)),
                    .includes = {in_strips ? "pool/strips.cuh" : "pool/channels.cuh"},
                    .space = "pool",
                    .config = config,
                    .kernel = in_strips ? "StripKernel<kConfig>" : "Kernel<kConfig>",
                    .threads = kThreads}
      .source();
}

}  // namespace

bool is_small_window(const Problem& problem) {
  constexpr i64 kLargestUnrolledWindow = 27;
  return problem.terms() <= kLargestUnrolledWindow;
}

Refusal refuse_strips(const Problem& problem, int pixels) {
  constexpr i64 kMostPixels = 16, kMostHeld = 100;
  const Pool& op = *problem.pool();
  const WindowAxis& w = op.axes[2];
  if (op.channels_last || !is_small_window(problem)) return "pixels takes NCHW, and a window of up to 27 cells";
  if (const auto span = span_of<double>(pixels, double(w.window), double(w.stride), double(w.dilation));
      pixels > kMostPixels || span * double(op.axes[0].window * op.axes[1].window) > kMostHeld)
    return fmt::format("{} pixels read rows of {:.0f} inputs, which registers cannot hold", pixels, span);
  if (double(op.output_pixels()) * double(op.c) > kMaxIndex - kThreads || w.size + w.before + w.after > kMaxSize / 2)
    return "pixels takes fewer than 2^31 outputs, and rows that are far shorter";
  return std::nullopt;
}

PoolPass::PoolPass(Problem problem, int alignment, int sharers, bool is_last, i64 slices)
    : problem_(std::move(problem)), slices_(slices) {
  const Problem& p = problem_;
  const Pool& op = *p.pool();
  const bool unrolled = is_small_window(p) && sharers == 1 && slices == 1;
  const bool even = !unrolled && cell_step(p).has_value();
  const i64 step = even ? cell_step(p).value_or(0) : 0;
  config_ = {.input = storage_of(p.dtype),
             .out = p.out,
             .maximum = op.maximum,
             .zero_border = op.zero_border,
             .channels_last = op.channels_last,
             .even = even,
             .vector = std::min(alignment, widest_vector(p, sharers)),
             .sharers = sharers,
             .wide_accumulators = is_integer(p.dtype) && !op.maximum && p.terms() > INT32_MAX / 255,
             .is_last = is_last};
  if (config_.vector == 1 && step == 1) config_.run = std::min(alignment, widest_run(p));
  config_.wide = owners() > kMaxIndex;
  for (int axis = 0; axis < 3 && unrolled; ++axis) config_.window[axis] = int(op.axes[axis].window);
  cells_ = op.taps() / config_.run;
  cell_step_ = step * config_.run;
}

PoolPass PoolPass::joining(const Problem& whole, Type type, int alignment, i64 slices) {
  Problem problem = whole;
  problem.dtype = type;
  problem.strides.erase("x");
  for (int axis = 0; axis < 3; ++axis) problem.window()->axes[axis] = {.size = whole.pool()->outputs(axis)};
  const i64 elements = all_operands(problem).front().elements();
  PoolPass pass(std::move(problem), alignment, slices > 256 ? 256 : slices > 32 ? 32 : 4, true);
  pass.config_.even = true;
  pass.cells_ = slices;
  pass.cell_step_ = elements;
  return pass;
}

PoolPass PoolPass::in_strips(const Problem& problem, int alignment, int pixels) {
  const std::vector<Operand> operands = all_operands(problem);
  const PoolAxis w = axis_of(*problem.pool(), 2);
  PoolPass pass(problem, 1, 1, true);
  const int loaded = std::min(alignment, pixels_in_access(operands.front(), w.limit, problem.align));
  pass.config_.strip = {.pixels = pixels,
                        .stride = w.stride,
                        .dilation = w.dilation.value,
                        .stored = std::min({alignment, pixels & -pixels,
                                            pixels_in_access(operands.back(), w.outputs.value, problem.align)}),
                        .row = RowForm::of(loaded, i64(pixels) * w.stride, w.origin)};
  return pass;
}

i64 PoolPass::owners() const {
  const Pool& op = *problem_.pool();
  const i64 rows = op.n * op.outputs(0) * op.outputs(1);
  return rows * ceil_div<i64>(op.outputs(2), config_.strip.pixels) * (op.c / config_.vector);
}

double PoolPass::strip_instructions() const {
  const Strip& s = config_.strip;
  const double rows = config_.window[0] * config_.window[1],
               span = span_of(s.pixels, config_.window[2], s.stride, s.dilation);
  // A narrow load touches as many lines of L1 as a wide one.
  const double loads = std::ceil((span + s.row.lead) / s.row.vector);
  return rows * (12 * loads + 2 * span) + s.pixels * (config_.window[2] + (config_.maximum ? 2 : 25) + 12.0 / s.stored);
}

i64 PoolPass::blocks() const { return ceil_div<i64>(owners() * config_.sharers, kThreads); }

size_t PoolPass::result_bytes() const { return slices_ * all_operands(problem_).back().span_bytes(); }

double PoolPass::estimate_us(const Target& target) const {
  const Costs& fit = costs_for(target);
  const double waves = double(owners() * config_.sharers * slices_) / (1024.0 * target.multiprocessors);
  const auto loads = double(ceil_div(cells_, config_.sharers * slices_));
  // Within a warp by shuffles, and then through shared memory.
  const double merging = config_.vector * (fit["pool.shuffle_instructions"] * std::log2(std::min(config_.sharers, 32)) +
                                           (config_.sharers > 32 ? 15 : 0));
  // A few blocks that share large windows are held back by their multiprocessors' own rate.
  const double fetching = config_.sharers >= 32 ? loads * kThreads * config_.vector * config_.run *
                                                      bytes_of(config_.input) / fit["pool.block_bytes_per_clock"]
                                                : 0;
  // Where cells are neither unrolled nor evenly spaced, each is found by division.
  const double per_load = (config_.even || config_.window[0] > 0 ? 10 : 60) + 2 * config_.vector * config_.run;
  const double taking = config_.strip.pixels > 1 ? strip_instructions() : loads * per_load;
  const double clocks = std::max(waves * 8 * (fit["pool.output_instructions"] + merging + taking),
                                 std::max(fit["pool.latency_clocks"] * (1 + loads / 8), fetching) + merging);
  return fit["pool.launch_us"] + std::max(1e-3 * clocks / target.clock_ghz, target.roofline_us(problem_)) +
         1e-4 * clocks / target.clock_ghz;
}

Pass PoolPass::make(const Problem& whole, Ref from, Ref to) const {
  return problem_.dtype == Type::f64 ? make_for<double>(whole, from, to) : make_for<float>(whole, from, to);
}

template <class Real>
Pass PoolPass::make_for(const Problem& whole, Ref from, Ref to) const {
  const Pool& op = *problem_.pool();
  const std::vector<Operand> operands = all_operands(problem_);
  PassBuilder<Arguments<Real>> pass;
  auto& args = pass.arguments = {.count = owners(),
                                 .channels = Divisor::of(op.c / config_.vector),
                                 .strips = Divisor::of(ceil_div<i64>(op.outputs(2), config_.strip.pixels)),
                                 .cells = int(cells_),
                                 .cell_stride = cell_step_ * bytes_of(config_.input),
                                 .blocks_per_slice = Divisor::of(blocks()),
                                 .cells_per_slice = int(ceil_div(cells_, slices_)),
                                 .slice_stride = i64(result_bytes()) / slices_,
                                 .alpha = Real(whole.alpha)};
  pass.bind(args.x, from);
  pass.bind(args.y, to);
  for (int axis = 0; axis < 5; ++axis) {
    args.x_strides[axis] = operands.front().steps[axis] * bytes_of(config_.input);
    args.y_strides[axis] = operands.back().steps[axis] * bytes_of(config_.out);
  }
  for (int axis = 0; axis < 3; ++axis) {
    args.axes[axis] = axis_of(op, axis);
    args.whole[axis] = axis_of(*whole.pool(), axis);
    // It wraps, harmlessly, only for taps so far apart that they are never read.
    args.tap_strides[axis] = i64(u64(op.axes[axis].dilation) * args.x_strides[1 + axis]);
  }
  return pass.finish(source_of(config_), {blocks() * slices_, kThreads, 1, shared_bytes(config_)});
}

}  // namespace ws::pool
