// A quantised or grouped product's scales and offsets, as kernels take them.
#pragma once
#include "abi/quantised.hpp"
#include "lowering/implicit_gemm.hpp"

namespace ws {

StoredForm stored_form(const ImplicitGemm& gemm, const GemmOperand& operand);
std::string spell(const StoredForm& form);
std::string_view spell(GroupAxis axis);

/// Fills in `extras`, a field of the pass's arguments.
template <class Arguments>
void bind_extras(PassBuilder<Arguments>& pass, ProductExtras& extras, const ImplicitGemm& gemm) {
  for (const auto& [source, scales] : {std::pair{&extras.a, gemm.a.scales}, {&extras.b, gemm.b.scales}}) {
    if (!scales.block) continue;
    *source = {.outer_stride = scales.outer_stride,
               .k_stride = scales.k_stride,
               .batch_stride = scales.batch_stride,
               .outer_block = Divisor::of(scales.block.outer),
               .k_block = Divisor::of(scales.block.k)};
    pass.bind(source->address, scales.ref);
  }
  extras.k = int(gemm.k);
  if (gemm.group_axis == GroupAxis::none) return;
  extras.groups = int(gemm.batch);
  pass.bind(extras.offsets, kOffsets);
}

}  // namespace ws
