#include "rewrites/interleaving.hpp"

#include "abi/interleave.hpp"
#include "lowering/views.hpp"
#include "lowering/windows.hpp"
#include "plan/costs.hpp"
#include "plan/spelling.hpp"
#include "problem/types.hpp"

namespace ws {
namespace interleave {
namespace {

i64 bands_of(const WindowAxis& h, i64 shift) { return ceil_div(h.size + shift, kRows * h.stride); }

double threads_of(const Conv& p, int vector, i64 shift) {
  const auto& [d, h, w] = p.axes;
  return double(p.n * d.size) * double(bands_of(h, shift) * h.stride) * double(w.size) * double(p.c) / vector;
}

Operands operands_of(const Problem& gradient) {
  const Conv& p = *gradient.conv();
  const std::vector<Operand> operands = all_operands(gradient);
  const Five &y = operands[kFirst].steps, &w = operands[kSecond].steps;
  const i64 element = bytes_of(gradient.dtype);
  Operands plain{.image_stride = y[0] * element,
                 .y_filter_stride = y[4] * element,
                 .w_filter_stride = w[0] * element,
                 .w_channel_stride = w[4] * element,
                 .filters = int(p.k)};
  for (int axis = 0; axis < 3; ++axis) {
    const WindowAxis& a = p.axes[axis];
    const i64 tap = w[1 + axis] * element;
    plain.axes[axis] = {int(a.before), int(a.window), int(p.outputs(axis)), y[1 + axis] * element, p.flip ? -tap : tap};
    if (p.flip) plain.w += (a.window - 1) * tap;
  }
  return plain;
}

/// With `blank_phases`, the steps of `sums` count bits of that.
template <class Real>
Pass make_pass(const Problem& gradient, const PhaseSums& sums, u64 blank_phases) {
  const Conv& p = *gradient.conv();
  const bool blanks = blank_phases != 0;
  ImplicitGemm gemm = with_groups_as_columns(lower_to_gemm(gradient));
  gemm.wide = false;
  ResultForm form = form_of_result(gemm, blanks || sums.steps[4] == 1 ? 16 / bytes_of(sums.type) : 1);
  form.flat = false;
  const i64 unit = blanks ? 1 : bytes_of(sums.type);
  PassBuilder<Arguments<Real>> pass;
  auto& args = pass.arguments = {.blank_phases = blank_phases,
                                 .image_step = sums.steps[0] * unit,
                                 .channel_step = sums.steps[4] * unit,
                                 .count = int(threads_of(p, form.vector, sums.shifts[1])),
                                 .vectors = Divisor::of(p.c / form.vector),
                                 .bands = Divisor::of(bands_of(p.axes[1], sums.shifts[1]))};
  for (int axis = 0; axis < 3; ++axis)
    args.axes[axis] = {Divisor::of(p.axes[axis].size), Divisor::of(p.axes[axis].stride), int(sums.shifts[axis]),
                       sums.steps[1 + axis] * unit, sums.phase_steps[axis] * unit};
  if (!blanks) pass.bind(args.sums, sums.ref);
  const bool redoes_nans = sums.from_padded_filter && !is_integer(gradient.dtype);
  if (redoes_nans) {
    args.operands = operands_of(gradient);
    pass.bind(args.operands.y, kFirst);
    pass.bind(args.operands.w, kSecond);
  }
  bind_result(pass, args.result, gemm, form);
  const KernelText text{
      .entry = fmt::format("{}_{}", blanks ? "blanks" : "interleave", name_of(gradient.dtype)),
      .includes = {"passes/interleave.cuh"},
      .space = "interleave",
      .config = fmt::format(".input = {}, .blanks = {}, .sums = {}, .redoes_nans = {},\n    .result = {}",
                            spell(gradient.dtype), blanks, spell(sums.type), redoes_nans, spell(form)),
      .threads = kThreads};
  return pass.finish(text.source(), {ceil_div(args.count, kThreads), kThreads});
}

Pass pass_of(const Problem& gradient, const PhaseSums& sums, u64 blank_phases) {
  return (gradient.dtype == Type::f64 ? make_pass<double> : make_pass<float>)(gradient, sums, blank_phases);
}

}  // namespace
}  // namespace interleave

bool can_interleave(const Problem& gradient) {
  const WindowAxis& h = gradient.conv()->axes[1];
  return interleave::threads_of(*gradient.conv(), 1, h.stride) <= kMaxIndex &&
         h.stride * (interleave::kRows + 1) <= kMaxSize / 2;
}

double interleaving_us(const Problem& gradient, double bytes, const Target& target) {
  const Costs& fit = costs_for(target);
  const int vector = form_of_result(with_groups_as_columns(lower_to_gemm(gradient)), 8).vector;
  const double instructions =
      interleave::threads_of(*gradient.conv(), vector, 0) * interleave::kRows * fit["interleave.access_instructions"];
  return fit["interleave.launch_us"] + 1e-3 * std::max(instructions / (100 * target.multiprocessors * target.clock_ghz),
                                                       bytes / target.sustained_gbps());
}

Pass interleaving_pass(const Problem& gradient, const PhaseSums& sums) {
  return interleave::pass_of(gradient, sums, 0);
}

Pass blanks_pass(const Problem& gradient, u64 phases) {
  const auto& [d, h, w] = gradient.conv()->axes;
  return interleave::pass_of(gradient, {.type = Type::f16, .phase_steps = {h.stride * w.stride, w.stride, 1}}, phases);
}

}  // namespace ws
