// The rules that make a problem valid.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "problem/operands.hpp"
#include "problem/prologue.hpp"
#include "problem/types.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace ws {
namespace {

void check_numbers(const Problem& p) {
  const auto check = [&](std::string_view key, double given) {
    if (!std::isfinite(p.dtype == Type::f64 ? given : float(given)))
      throw bad_input("{}={} is not finite in the epilogue's type. Use a smaller one.", key, given);
  };
  check("alpha", p.alpha);
  check("beta", p.beta);
  if (p.norm()) check("eps", p.norm()->eps);
  int count = 0;
  for (const auto& [info, numbers] : p.epilogue)
    for (int i = 0; i < info->numbers(); ++i, ++count) check(info->name, numbers[i]);
  if (count > kMaxNumbers) throw bad_input("the epilogue has {} numbers; the limit is {}", count, kMaxNumbers);
}

void check_epilogue(const Problem& p) {
  if (p.epilogue.size() > kMaxSteps)
    throw bad_input("the epilogue has {} steps; the limit is {}", p.epilogue.size(), kMaxSteps);
  if (const int copies = p.chain().outputs(); copies > kMaxCopies)
    throw bad_input("the epilogue has {} copy steps; the limit is {}", copies, kMaxCopies);
  if (!p.has_epilogue() && (!p.epilogue.empty() || p.beta != 0))
    throw bad_input("pooling takes alpha, but no beta or epilogue. Only its gradient does.");
  if (p.kind() == Kind::wgrad && !p.epilogue.empty())
    throw bad_input("kind=wgrad takes no epilogue steps. Remove epilogue.");
  for (const EpilogueStep& step : p.epilogue)
    if (step.info->per == Per::row && !p.gemm())
      throw bad_input("{} is a vector over a GEMM's m. For a convolution, use {}.", step.info->name,
                      step.info->code == OpCode::add ? "bias or residual" : "scale or gate");
  check_numbers(p);
}

void check_moments(const Problem& p) {
  if (p.ends_in_moments() && p.is_quantised_or_grouped())
    throw bad_input("a quantised or grouped gemm does not take the step {}", p.epilogue.back().info->name);
  const auto steps = std::ranges::count(p.epilogue, OpCode::moments, [](const auto& step) { return step.info->code; });
  const bool has_key = p.norm() && p.norm()->moments != Norm::Moments::none;
  if (steps > int(p.ends_in_moments()))
    throw bad_input("a step that writes moments or sums must be the epilogue's last step, and its only such one");
  if (steps > 0 && has_key)
    throw bad_input("the key moments and the step {} would need the same tensor. Keep one.",
                    p.epilogue.back().info->name);
  if (steps == 0 && !has_key) return;
  const auto [n, d, h, w, c] = std::visit([](const auto& op) { return op.forms(); }, p.op).result.extents;
  if ((p.measures_batch() ? c : n * c) > 0 && (n == 0 || d * h * w == 0))
    throw bad_input("a result with no pixels has no moments or sums. Remove them.");
  if (p.gemm() && p.measures_batch()) check_count("the count of rows, batch x m,", {n, w});
}

void check_derivatives(const Problem& p) {
  const std::vector<StepOperand> operands = operands_of(p.epilogue);
  if (std::ranges::count(operands, OpCode::derivative, [](const StepOperand& each) { return each.info->code; }) > 1)
    throw bad_input("two derivatives would both read the tensor saved. Keep one kind of step that ends in _grad.");
}

bool has_vectors(const Problem& p) {
  if (p.norm() && p.norm()->is_affine) return true;
  if (p.prologue && (p.prologue->scales || p.prologue->shifts)) return true;
  return std::ranges::any_of(
      p.epilogue, [](const EpilogueStep& step) { return step.info->per == Per::column || step.info->per == Per::row; });
}

void check_operand(const Problem& p, const Operand& operand) {
  const std::string &name = operand.name, shape = format_integers(operand.shape);
  if (operand.strides.size() != operand.shape.size())
    throw bad_input("strides_{} has {} values, but {} is stored as {}. Give one for each axis.", name,
                    operand.strides.size(), name, shape);
  double elements = 1, span = 1;
  for (size_t i = 0; i < operand.shape.size(); ++i) {
    if (operand.strides[i] < 0) throw bad_input("strides_{} has the negative stride {}", name, operand.strides[i]);
    elements *= double(operand.shape[i]);
    span += double(std::max(operand.shape[i] - 1, 0L)) * double(operand.strides[i]);
  }
  if (const double bytes = std::max(elements, span) * bytes_of(operand.type);
      elements > 0 && bytes > double(kMaxTensorBytes))
    throw bad_input("{} ({}, strides {}) would take {:.3g} bytes, over the limit of {}. Split the problem.", name,
                    shape, format_integers(operand.strides), bytes, format_bytes(kMaxTensorBytes));
  if (operand.is_output && elements > 0 && overlaps_itself(operand))
    throw bad_input("strides_{}={} could put two elements of the output ({}) at one address. Use larger strides.", name,
                    format_integers(operand.strides), shape);
  if (operand.slot == kFirst && p.align < bytes_of(operand.type))
    throw bad_input("align={} is less than one element of {}. Use at least {}.", p.align, name, bytes_of(operand.type));
}

/// Kernels take the offsets, the bytes of 4-bit weights, and a scale with its zero point as runs.
void check_runs(const Problem& p, const Operand& operand) {
  const bool are_pairs = operand.slot == kScaleB && is_half(operand.type);
  if (!are_pairs && operand.slot != kOffsets && !(operand.slot == kSecond && p.b_type() == Type::u4)) return;
  if (operand.elements() == 0) return;
  for (size_t i = 0; i < operand.shape.size(); ++i) {
    const i64 stride = operand.strides[i];
    if (operand.shape[i] > 1 && (i + 1 == operand.shape.size() ? stride != 1 : are_pairs && stride % 2 != 0))
      throw bad_input("{} must be contiguous along its last axis{}; its strides are {}", operand.name,
                      are_pairs ? ", with even strides along the others" : "", format_integers(operand.strides));
  }
}

void check_invariance(const Problem& p) {
  if (!p.invariant) return;
  if (!p.multiplies()) throw bad_input("batch invariance is for gemm and conv, not {}", p.name());
  if (p.kind() == Kind::wgrad) throw bad_input("kind=wgrad sums over the batch, so it cannot be batch invariant");
  if (p.prologue) throw bad_input("a norm in front is not batch invariant. Remove norm, or invariant=1.");
  if (p.ends_in_moments()) throw bad_input("moments are not batch invariant. Remove the step, or invariant=1.");
}

/// An axis of one element never moves, so its stride must not make two problems differ.
std::vector<i64> canonical_strides(const Operand& operand) {
  std::vector<i64> strides = operand.strides;
  for (size_t i = strides.size(); i-- > 0;)
    if (operand.shape[i] == 1) strides[i] = i + 1 == strides.size() ? 1 : strides[i + 1] * operand.shape[i + 1];
  return operand.elements() == 0 || strides == packed_strides(operand.shape) ? std::vector<i64>{} : strides;
}

}  // namespace

void validate(Problem& problem) {
  if (problem.dtype == Type::s32) throw bad_input("s32 is only an output type. Integer inputs are s8 or u8.");
  if (problem.dtype == Type::u4 || problem.out == Type::u4)
    throw bad_input("u4 is only for a gemm's weights, as in: gemm f16 m=1 n=64 k=64 layout=nt b_type=u4");
  if (problem.out != storage_of(problem.out))
    throw bad_input("out={} is stored as f32: use out=f32", name_of(problem.out));
  if (problem.align < 1 || !std::has_single_bit(unsigned(problem.align)))
    throw bad_input("align={} must be a power of two, such as 2, 4, 8 or 16", problem.align);
  problem.align = std::min(problem.align, 16);  // no kernel gains from more
  std::visit([](const auto& op) { op.check(); }, problem.op);
  if (problem.norm() && (bytes_of(problem.dtype) == 1 || problem.dtype != storage_of(problem.dtype)))
    throw bad_input("{} takes f16, bf16, f32 or f64, not {}", problem.name(), name_of(problem.dtype));
  if (problem.pool() && problem.pool()->is_gradient &&
      (bytes_of(problem.dtype) == 1 || problem.dtype != storage_of(problem.dtype)))
    throw bad_input("pooling's gradient takes f16, bf16, f32 or f64, not {}", name_of(problem.dtype));
  if (Gemm* gemm = problem.gemm()) {
    if (gemm->b_type == problem.dtype) gemm->b_type.reset();
    gemm->check_types(problem.dtype);
  }
  check_invariance(problem);
  if (problem.prologue) check_prologue(problem);
  check_epilogue(problem);
  check_derivatives(problem);
  check_moments(problem);
  if (!has_vectors(problem) || problem.default_vector_type() == Type::f32) problem.f32_vectors = false;
  const std::vector<Operand> operands = all_operands(problem);
  problem.strides.clear();
  for (const Operand& operand : operands) {
    check_operand(problem, operand);
    check_runs(problem, operand);
    if (std::vector<i64> strides = canonical_strides(operand); !strides.empty())
      problem.strides[operand.name] = std::move(strides);
  }
}

}  // namespace ws
