#include "rewrites/unfolding.hpp"

#include <algorithm>

#include "lowering/views.hpp"
#include "plan/costs.hpp"
#include "plan/spelling.hpp"

namespace ws {
namespace {

/// The most terms that always lie together, and aligned. A run that may straddle the image's edge is one pixel's.
int term_vector(const Coordinates& rows, const Coordinates& terms, const unfold::Config& c, Alignment alignment) {
  const int outermost = !c.checks_bounds ? 0 : c.channels_last ? 3 : 4;
  i64 run = c.element;
  int outer = 4;
  for (; outer > outermost && (terms.extents[outer - 1] == 1 || terms.strides[outer - 1] == run); --outer)
    run *= terms.extents[outer - 1];
  alignment.add(run);
  alignment.add(terms, outer);
  alignment.add(rows);
  return alignment.elements(c.element);
}

}  // namespace

Unfolding::Unfolding(const Operand& image, int align, const std::array<ConvAxis, 3>& axes, bool channels_last)
    : config_{.element = bytes_of(image.type), .channels_last = channels_last}, axes_(axes) {
  const i64 element = config_.element;
  const int first_tap = channels_last ? 0 : 1, channel = channels_last ? 3 : 0;
  rows_.extents[0] = image.extents[0];
  rows_.strides[0] = image.steps[0] * element;
  terms_.extents[channel] = image.extents[4];
  terms_.strides[channel] = image.steps[4] * element;
  for (int axis = 0; axis < 3; ++axis) {
    const ConvAxis& a = axes[axis];
    // It wraps, harmlessly, only for positions so far into the padding that they are never read.
    const auto bytes = [&](i64 positions) { return i64(u64(positions) * image.steps[1 + axis] * element); };
    rows_.extents[1 + axis] = a.outputs;
    rows_.strides[1 + axis] = bytes(a.stride);
    terms_.extents[first_tap + axis] = a.taps;
    terms_.strides[first_tap + axis] = bytes(a.dilation);
    offset_ += bytes(a.origin);
    const i64 across = (a.outputs - 1) * a.stride, within = (a.taps - 1) * a.dilation;
    if (a.origin + std::min(across, 0L) + std::min(within, 0L) < 0 ||
        a.origin + std::max(across, 0L) + std::max(within, 0L) >= a.size)
      config_.checks_bounds = true;
  }
  Alignment alignment(std::min(align, 16));
  alignment.add(offset_);
  config_.vector = term_vector(rows_, terms_, config_, alignment);
  is_in_place_ = !config_.checks_bounds && config_.vector * element == 16 && terms_.single_stride() == element &&
                 rows_.single_stride() >= 0;
  // TMA is slow on rows that start within a sector.
  pitch_ = is_in_place_ ? terms() : round_up(terms(), (terms() * element > 16 ? 32 : 16) / element);
}

Five Unfolding::steps() const {
  Five steps{0, 0, 0, 0, 1};
  i64 step = is_in_place_ ? rows_.single_stride().value() / config_.element : pitch_;
  for (int i = 3; i >= 0; --i) {
    steps[i] = step;
    step *= rows_.extents[i];
  }
  return steps;
}

double Unfolding::bytes() const { return is_in_place_ ? 0 : double(rows_.size()) * double(pitch_) * config_.element; }

double Unfolding::cost_us(const Target& target) const {
  if (is_in_place_) return 0;
  const Costs& fit = costs_for(target);
  const double instructions = bytes() / (config_.vector * config_.element) * fit["unfold.access_instructions"] *
                              (config_.checks_bounds ? 1.5 : 1);
  return fit["unfold.launch_us"] + 1e-3 * std::max(instructions / (100 * target.multiprocessors * target.clock_ghz),
                                                   2 * bytes() / target.sustained_gbps());
}

Ref Unfolding::emit(Ref image, RecipeBuilder& builder) const {
  if (is_in_place_) return image + offset_;
  const i64 chunks = pitch_ * config_.element / 16;
  PassBuilder<unfold::Arguments> pass;
  auto& args = pass.arguments = {.from = Address(offset_),
                                 .rows = {decomposition_of(rows_)},
                                 .terms = {decomposition_of(terms_)},
                                 .chunks = Divisor::of(chunks),
                                 .count = int(chunks * ceil_div<i64>(rows_.size(), unfold::rows_at_once(config_)))};
  std::ranges::copy(rows_.strides, args.rows.strides);
  std::ranges::copy(terms_.strides, args.terms.strides);
  for (int axis = 0; axis < 3; ++axis) {
    args.rows.steps[axis] = int(axes_[axis].stride);
    args.terms.steps[axis] = int(axes_[axis].dilation);
    args.origin[axis] = int(axes_[axis].origin);
    args.limit[axis] = int(axes_[axis].size);
  }
  const Ref copy = builder.buffer(size_t(bytes()));
  pass.bind(args.from, image);
  pass.bind(args.to, copy);
  const KernelText text{
      .entry = "unfold_windows",
      .includes = {"passes/unfold.cuh"},
      .space = "unfold",
      .config = fmt::format(".element = {}, .vector = {}, .channels_last = {}, .checks_bounds = {}", config_.element,
                            config_.vector, config_.channels_last, config_.checks_bounds),
      .threads = unfold::kThreads};
  builder.add(
      pass.finish(text.source(),
                  {.blocks = ceil_div(args.count, unfold::kThreads), .threads = unfold::kThreads, .needs_l1 = true}));
  return copy;
}

void set_steps(Problem& problem, const std::string& name, const Five& steps) {
  const SlidingWindow& op = *problem.window();
  const TensorForm form = image_form(name, {}, op.rank, op.channels_last);
  std::vector<i64>& strides = problem.strides[name];
  strides.resize(form.rank);
  for (int i = 0; i < form.rank; ++i) strides[i] = steps[form.order[i]];
}

}  // namespace ws
