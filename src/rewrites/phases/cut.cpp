// Cuts a problem into its phases.
#include <numeric>

#include "abi/folding.hpp"
#include "lowering/views.hpp"
#include "plan/spelling.hpp"
#include "problem/operands.hpp"
#include "rewrites/phases/phases.hpp"

namespace ws {
namespace {

constexpr i64 kMostPhases = 64;

i64 floor_div(i64 a, i64 b) { return (a - ((a % b + b) % b)) / b; }

i64 step_of(const Conv& p, int axis) { return p.kind == Kind::dgrad ? p.axes[axis].stride : p.axes[axis].upsample; }

/// Keeps every `step`th position of an operand's axis, from `first`.
void subsample(Phase& phase, const Operand& operand, int axis, i64 first, i64 step) {
  const Conv& p = *phase.problem.conv();
  std::vector<i64>& strides = phase.problem.strides[operand.name];
  if (strides.empty()) strides = operand.strides;
  strides[axis - (3 - p.rank) + (p.channels_last ? 1 : 2)] *= step;
  phase.offsets[operand.slot] += first * operand.steps[1 + axis] * bytes_of(operand.type);
}

/// Gives the axis the padding after it that makes exactly `outputs`.
void fit(WindowAxis& axis, i64 outputs) { axis.after = outputs - 1 + axis.reach() - axis.size - axis.before; }

/// Position j * stride + offset meets only the taps r for which the stride divides offset + before - r * dilation.
/// False if there are none.
bool cut_gradient(Phase& phase, const Conv& whole, const Operand& filter, int index, i64 offset, i64 size) {
  const WindowAxis& a = whole.axes[index];
  const i64 common = std::gcd(a.stride, a.dilation), apart = a.stride / common;
  i64 first = 0;
  while (first < std::min(apart, a.window) && (offset + a.before - first * a.dilation) % a.stride != 0) ++first;
  const bool met = first < std::min(apart, a.window);
  WindowAxis& axis = phase.problem.conv()->axes[index] = {.size = size};
  if (!met) return false;
  axis.window = ceil_div(a.window - first, apart), axis.dilation = a.dilation / common;
  axis.before = (offset + a.before - first * a.dilation) / a.stride;
  fit(axis, whole.outputs(index));
  subsample(phase, filter, index, whole.flip ? a.window - 1 - first - (axis.window - 1) * apart : first, apart);
  return true;
}

/// Output j * upsample + offset reads, through tap r, pixel j + floor((offset - before + r) / upsample).
folding::FoldAxis cut_upsampling(Phase& phase, const Conv& whole, const Operand& filter, int index, i64 offset,
                                 i64 outputs) {
  const WindowAxis& a = whole.axes[index];
  const i64 origin = floor_div(offset - a.before, a.upsample), shift = offset - a.before - origin * a.upsample;
  WindowAxis& axis = phase.problem.conv()->axes[index] = {
      .size = a.size, .window = ceil_div(shift + a.window, a.upsample), .before = -origin};
  fit(axis, outputs);
  return {Divisor::of(axis.window), int(a.window), int(a.upsample), int(shift),
          filter.steps[1 + index] * bytes_of(filter.type)};
}

void add_fold(Phase& phase, const Problem& whole, const Operand& filter, const std::array<folding::FoldAxis, 3>& axes) {
  Conv& p = *phase.problem.conv();
  const i64 element = bytes_of(filter.type), channels = filter.extents[4], taps = p.terms() / channels;
  Alignment alignment(filter.steps[4] == 1 ? whole.align : element);
  alignment.add(channels * element);
  for (int i = 0; i < 4; ++i) alignment.add(filter.extents[i] > 1 ? filter.steps[i] * element : 0);
  const int vector = alignment.elements(int(element));

  PassBuilder<folding::Arguments> pass;
  folding::Arguments& args = pass.arguments = {.filter_stride = filter.steps[0] * element,
                                               .channel_stride = filter.steps[4] * element,
                                               .count = int(p.k * taps * channels / vector),
                                               .vectors = Divisor::of(channels / vector)};
  for (int i = 0; i < 3; ++i) {
    folding::FoldAxis& axis = args.axes[i] = axes[i];
    if (whole.conv()->flip) args.from += (axis.taps - 1) * axis.stride, axis.stride = -axis.stride;
  }
  pass.bind(args.from, kFirst);
  pass.bind(args.to, kOut);
  pass.run_only({.prepared = false, .preparing = true});
  const KernelText text{.entry = "fold_filter",
                        .includes = {"passes/folding.cuh"},
                        .space = "folding",
                        .config = fmt::format(".type = {}, .vector = {}", spell(filter.type), vector),
                        .threads = folding::kThreads};
  phase.fold = pass.finish(text.source(), {ceil_div(args.count, folding::kThreads), folding::kThreads});
  phase.folded_bytes = round_up(p.k * taps * channels * element, 1024L);

  p.flip = false;
  std::vector<i64> shape{p.k};
  for (int i = 3 - p.rank; i < 3; ++i) shape.push_back(p.axes[i].window);
  shape.push_back(channels);
  std::vector<i64>& strides = phase.problem.strides["w"] = packed_strides(shape);
  if (!p.channels_last) std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
}

/// Nothing if no output lies at these offsets.
std::optional<Phase> make_phase(const Problem& problem, const std::vector<Operand>& operands,
                                std::array<i64, 3> offsets) {
  const Conv& whole = *problem.conv();
  Phase phase{problem};
  phase.problem.fast_math = false;
  const Operand& filter = operands[kSecond];
  std::array<folding::FoldAxis, 3> folds;
  bool met = true;
  for (int axis = 3 - whole.rank; axis < 3; ++axis) {
    const i64 step = step_of(whole, axis), count = ceil_div(operands[kOut].extents[1 + axis] - offsets[axis], step);
    if (count <= 0) return std::nullopt;
    if (whole.kind == Kind::dgrad) met = cut_gradient(phase, whole, filter, axis, offsets[axis], count) && met;
    else folds[axis] = cut_upsampling(phase, whole, filter, axis, offsets[axis], count);
    for (const Operand& operand : operands)
      if (operand.slot >= kOut && operand.shape.size() > 1) subsample(phase, operand, axis, offsets[axis], step);
  }
  if (whole.kind == Kind::fprop) add_fold(phase, problem, filter, folds);
  phase.has_taps = met;
  Alignment alignment(problem.align);
  for (const i64 offset : phase.offsets) alignment.add(offset);
  phase.problem.align = alignment.elements(1);
  return phase;
}

}  // namespace

i64 phase_count(const Problem& problem) {
  if (!problem.conv() || problem.kind() == Kind::wgrad || problem.flops() == 0) return 1;
  const Conv& p = *problem.conv();
  const auto is_plain = [](const WindowAxis& a) { return a.stride == 1 && a.dilation == 1 && a.size > 0; };
  const bool folds = problem.fast_math && bytes_of(problem.dtype) > 1 && p.k * p.terms() <= kMaxIndex &&
                     std::all_of(p.axes.begin(), p.axes.end(), is_plain);
  const double count = double(step_of(p, 0)) * double(step_of(p, 1)) * double(step_of(p, 2));
  return (p.kind == Kind::dgrad || folds) && count <= kMostPhases ? i64(count) : 1;
}

Phases phases_of(const Problem& whole) {
  const std::vector<Operand> operands = needed_operands(whole);
  const i64 height = step_of(*whole.conv(), 1), width = step_of(*whole.conv(), 2);
  Phases phases;
  for (i64 i = 0; i < phase_count(whole); ++i) {
    std::optional<Phase> phase = make_phase(whole, operands, {i / width / height, i / width % height, i % width});
    if (phase && phase->has_taps) phases.with_taps.push_back(std::move(*phase));
    else if (phase) phases.blank |= 1UL << i;
  }
  std::ranges::stable_sort(phases.with_taps, std::greater(), [](const Phase& phase) { return phase.problem.flops(); });
  return phases;
}

}  // namespace ws
