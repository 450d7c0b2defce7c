// The fastest kernels for groups, and for windows that overlap, need their channels last. So a problem in NCHW may
// have its tensors transposed into the workspace, run there, and have its results transposed back.
#include "plan/costs.hpp"
#include "plan/strategies.hpp"
#include "rewrites/copies.hpp"
#include "rewrites/one_part.hpp"
#include "rewrites/unfolding.hpp"

namespace ws {
namespace transpose {
namespace {

/// Broadcasts and a filter's gradient stay where they are, and so do tensors whose few channels would be mostly
/// padding.
std::vector<Operand> moved_operands(const Problem& p) {
  std::vector<Operand> operands = needed_operands(p);
  std::erase_if(operands, [&](const Operand& operand) {
    return (p.kind() == Kind::wgrad && operand.slot >= kOut) || operand.per != Per::element || operand.steps[4] == 1 ||
           overlaps_itself(operand) || operand.extents[4] * bytes_of(operand.type) < 16;
  });
  return operands;
}

PackedCopy copy_of(const Operand& operand) {
  const i64 element = bytes_of(operand.type);
  PackedCopy copy{
      operand.type, operand.extents, operand.steps, 0, operand.extents[3], round_up(operand.extents[4], 16 / element)};
  for (i64& stride : copy.strides) stride *= element;
  return copy;
}

class Rewrite final : public OnePartRewrite {
 public:
  Rewrite() : OnePartRewrite("transpose") {}

  void emit(const Candidate& candidate, RecipeBuilder& builder) const override {
    const Problem& p = candidate.request->problem;
    Refs refs;
    std::vector<CopyJob> inputs, outputs;
    for (const Operand& operand : moved_operands(p)) {
      const PackedCopy copy = copy_of(operand);
      refs[operand.slot] = builder.buffer(copy.bytes());
      (operand.is_output ? outputs : inputs).push_back({copy, operand.slot, refs[operand.slot]});
    }
    emit_copies(inputs, p.align, false, builder);
    builder.within(refs, [&] { candidate.parts[0].emit(builder); });
    emit_copies(outputs, p.align, true, builder);
  }

 private:
  Refusal refuse(const Problem& p) const override {
    if (p.window() == nullptr || p.window()->channels_last || p.flops() == 0 || moved_operands(p).empty())
      return "takes convolution and pooling in NCHW, with 16 bytes of channels or more";
    for (const Operand& operand : moved_operands(p)) {
      const Five& extents = operand.extents;
      if (operand.elements() == 0 || extents[1] * extents[2] * extents[3] > kMaxSize)
        return fmt::format("takes planes of 1 to {} pixels", kMaxSize);
    }
    return std::nullopt;
  }

  /// Elsewhere each element is used too few times to pay for its moves.
  bool suits(const Problem& p) const override {
    return std::ranges::any_of(p.window()->axes, [](const WindowAxis& a) { return a.window > a.stride; }) &&
           p.window()->output_pixels() > p.window()->n;
  }

  Rewritten rewrite(const Problem& p, const Target& target) const override {
    Rewritten own{p};
    own.part.window()->channels_last = true;
    for (const Operand& operand : all_operands(p))
      if (operand.per == Per::element) set_steps(own.part, operand.name, operand.steps);
    const Costs& fit = costs_for(target);
    std::array<int, 2> counts{};  // of inputs, and of outputs
    for (const Operand& operand : moved_operands(p)) {
      const PackedCopy copy = copy_of(operand);
      Five steps = copy.packed_strides();
      for (i64& step : steps) step /= bytes_of(operand.type);
      set_steps(own.part, operand.name, steps);
      own.workspace += double(round_up<i64>(copy.bytes(), RecipeBuilder::kAlignment));
      if (counts.at(operand.is_output)++ % 2 == 0) own.us += fit["packing.launch_us"];
    }
    own.us += 1e-3 * fit["transpose.memory_factor"] * own.workspace / target.sustained_gbps();
    return own;
  }
};

}  // namespace
}  // namespace transpose

const Strategy& transpose_rewrite() {
  static const auto& rewrite = *new transpose::Rewrite;
  return rewrite;
}

}  // namespace ws
