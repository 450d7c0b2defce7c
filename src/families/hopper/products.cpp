// What quantised, swapped and grouped GEMMs add to the family's rules and arguments.
#include <bit>

#include "families/hopper/hopper.hpp"
#include "lowering/dims.hpp"
#include "lowering/quantised.hpp"
#include "problem/types.hpp"

namespace ws::hopper {
namespace {

/// Each takes 8 bytes of shared memory.
constexpr i64 kMostGroups = 1024;

Refusal refuse_narrow_weights(const ImplicitGemm& gemm) {
  const GemmOperand& w = gemm.a;
  if (gemm.group_axis != GroupAxis::none) return "its groups take no narrow weights";
  if (gemm.align < 16) return fmt::format("TMA needs pointers aligned to 16 bytes; got align={}", gemm.align);
  return refuse_dims("b",
                     {{gemm.k, w.depth.strides[3]},
                      {gemm.m, w.outer.strides[3]},
                      {w.batch_stride == 0 ? 1 : gemm.batch, w.batch_stride}},
                     1);
}

Refusal refuse_scales(const ImplicitGemm& gemm, const GemmOperand& operand) {
  const auto& [block, ref, outer_stride, k_stride, batch_stride] = operand.scales;
  if (!block ||
      std::max((operand.outer.size() - 1) / block.outer * outer_stride, (gemm.k - 1) / block.k * k_stride) <= INT32_MAX)
    return std::nullopt;
  return "one matrix's scales must lie within 2 GiB";
}

Refusal refuse_grouping(const ImplicitGemm& gemm) {
  if (gemm.batch > kMostGroups) return fmt::format("it takes up to {} groups; got {}", kMostGroups, gemm.batch);
  if (gemm.group_axis == GroupAxis::m) return refuse_tensors(gemm, Load::matrix);
  if (!is_half(gemm.input) || gemm.k == 1)
    return "a group's terms may start anywhere, so wgmma must transpose them, as it does only 16-bit values";
  return std::nullopt;
}

}  // namespace

ImplicitGemm lower_with(bool swap, const Problem& problem) {
  return swap ? with_operands_swapped(lower_to_gemm(problem)) : lower_to_gemm(problem);
}

std::vector<int> swap_choices(const Request& request) {
  constexpr i64 kFewRows = 64, kManyColumns = 1024;
  const Problem& p = request.problem;
  if (request.pin.has("swap") || (is_half(p.dtype) && p.b_type() != p.dtype)) return {1};
  const bool suits = p.gemm() && !p.gemm()->is_grouped() && !p.ends_in_moments() && p.gemm()->m <= kFewRows &&
                     p.gemm()->n >= kManyColumns;
  // A name without the knob must not come to mean a kernel with it.
  return suits && !request.pin.has("tile") ? std::vector{0, 1} : std::vector{0};
}

Refusal refuse_product(const ImplicitGemm& gemm) {
  if (Refusal refusal = refuse_scales(gemm, gemm.a)) return refusal;
  if (Refusal refusal = refuse_scales(gemm, gemm.b)) return refusal;
  if (gemm.has_narrow_weights()) return refuse_narrow_weights(gemm);
  if (gemm.group_axis == GroupAxis::none) return std::nullopt;
  return gemm.swapped ? "swap=1 takes no groups" : refuse_grouping(gemm);
}

Product product_of(const ImplicitGemm& gemm) {
  Product product{.quantised = gemm.quantised, .swapped = gemm.swapped, .group_axis = gemm.group_axis};
  if (gemm.quantised) {
    product.a = stored_form(gemm, gemm.a);
    product.b = stored_form(gemm, gemm.b);
  }
  if (gemm.group_axis != GroupAxis::none) product.most_groups = int(std::bit_ceil(u64(std::max(gemm.batch, 128L))));
  return product;
}

std::string spell_product(const Product& p) {
  return fmt::format("{{{}, {}, {}, {}, {}, {}, {}}}", p.quantised, spell(p.a), spell(p.b), p.swapped, p.cluster_k,
                     spell(p.group_axis), p.most_groups);
}

std::vector<int> quantised_depths(const ImplicitGemm& gemm) {
  if (gemm.has_narrow_weights()) return gemm.a.type == Type::u4 ? std::vector{256, 128, 64} : std::vector{128, 64};
  int depth = 128;
  for (const GemmOperand* operand : {&gemm.a, &gemm.b})
    if (const StoredForm form = stored_form(gemm, *operand); form.is_scaled()) depth = std::min(depth, form.k_run);
  return {depth};
}

Refusal refuse_depth(const Config& c) {
  const int row = a_depth_bytes(c);
  if (c.product.decodes()) {
    if (c.tile_k % 64 == 0 && std::has_single_bit(unsigned(row)) && row <= 128) return std::nullopt;
    return fmt::format("with {} weights a tile's k is a power of two from 64 to {}; got {}", name_of(c.product.a.type),
                       128 * packing_of(c.product.a.type), c.tile_k);
  }
  if (const int least = 32 / bytes_of(c.input); row != 32 && row != 64 && row != 128)
    return fmt::format("a tile's k is one swizzled row: {}, {} or {}; got {}", least, 2 * least, 4 * least, c.tile_k);
  for (const StoredForm& form : {c.product.a, c.product.b})
    if (form.is_scaled() && form.k_run < c.tile_k)
      return fmt::format("a tile's k must lie within a scale's block, so it is at most {}; got {}", form.k_run,
                         c.tile_k);
  return std::nullopt;
}

i64 expected_tile_rows(const ImplicitGemm& gemm, i64 tile_rows) {
  const i64 groups = std::min(gemm.batch, gemm.m);
  return std::max(groups, ceil_div(gemm.m, tile_rows) + groups / 2);
}

MapSpec clipped(MapSpec spec, int side) {
  spec.extents[2] = spec.extents[1] + 1;
  spec.extents[1] = side;
  spec.strides[2] = spec.strides[1];
  return spec;
}

void append_extras(Pass& pass, const ImplicitGemm& gemm) {
  PassBuilder<ProductExtras> extras;
  bind_extras(extras, extras.arguments, gemm);
  const size_t bytes = pass.arguments.size() + sizeof(TensorMap);
  append_arguments(pass, extras.finish({}, {}));
  pass.arguments.resize(bytes);
}

}  // namespace ws::hopper
