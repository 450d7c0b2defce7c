#include "lowering/quantised.hpp"

#include "plan/spelling.hpp"

namespace ws {

StoredForm stored_form(const ImplicitGemm& gemm, const GemmOperand& operand) {
  constexpr i64 kLongestRun = 256, kFragment = 16;
  const ScaleBlock& block = operand.scales.block;
  if (!block) return {gemm.type_of(operand)};
  const auto run_in = [&](i64 side) { return int(std::min(side & -side, kLongestRun)); };
  // A group's tiles start at any row.
  const bool is_aligned = block.outer % kFragment == 0 && !(gemm.group_axis == GroupAxis::m && &operand == &gemm.a);
  return {operand.type, is_aligned ? run_in(block.outer) : 1, run_in(block.k < gemm.k ? block.k : kLongestRun)};
}

std::string spell(const StoredForm& form) {
  return fmt::format("{{{}, {}, {}}}", spell(form.type), form.outer_run, form.k_run);
}

std::string_view spell(GroupAxis axis) {
  return std::array{"GroupAxis::none", "GroupAxis::m", "GroupAxis::k"}.at(size_t(axis));
}

}  // namespace ws
