// Windows that hardly overlap, as in a patch embedding, are written out as the rows of a matrix at little cost. The
// convolution, or its filter's gradient, is then one of 1x1, however few its channels and however long its stride.
#include "plan/strategies.hpp"
#include "rewrites/one_part.hpp"
#include "rewrites/unfolding.hpp"

namespace ws {
namespace unfold {
namespace {

Unfolding unfolding_of(const Problem& p) {
  return {all_operands(p)[kFirst], p.align, lower_to_gemm(p).axes, p.conv()->channels_last};
}

/// The elements from one of a filter's terms to the next, if that is always the same.
std::optional<i64> term_step(const Problem& p, const Operand& filter) {
  Coordinates terms;
  for (int i = 0; i < 4; ++i) {
    const int axis = p.conv()->channels_last ? 1 + i : i == 0 ? 4 : i;
    terms.extents[i] = filter.extents[axis];
    terms.strides[i] = filter.steps[axis];
  }
  return terms.single_stride();
}

/// The operands that have the filter's shape.
std::vector<Operand> filters_of(const Problem& p) {
  std::vector<Operand> operands = all_operands(p);
  std::erase_if(operands, [&](const Operand& operand) {
    return p.kind() == Kind::wgrad ? operand.slot < kOut : operand.slot != kSecond;
  });
  return operands;
}

class Rewrite final : public OnePartRewrite {
 public:
  Rewrite() : OnePartRewrite("unfold") {}

  void emit(const Candidate& candidate, RecipeBuilder& builder) const override {
    Refs refs;
    refs[kFirst] = unfolding_of(candidate.request->problem).emit(kFirst, builder);
    builder.within(refs, [&] { candidate.parts[0].emit(builder); });
  }

 private:
  Refusal refuse(const Problem& p) const override {
    const Conv* conv = p.conv();
    const auto upsamples = [](const WindowAxis& a) { return a.upsample > 1; };
    if (conv == nullptr || conv->kind == Kind::dgrad || conv->groups > 1 || conv->flip || conv->flops() == 0 ||
        std::ranges::any_of(conv->axes, upsamples) || conv->taps() * conv->c > kMaxSize)
      return "takes a convolution's fprop or wgrad, with one group, no flip and no upsampling";
    for (const Operand& filter : filters_of(p))
      if (!term_step(p, filter)) return "needs a filter's taps and channels evenly spaced";
    return std::nullopt;
  }

  /// Elsewhere the copy would be large, or TMA gathers the windows as well by itself.
  bool suits(const Problem& p) const override {
    constexpr i64 kMostOverlap = 8, kLongestTmaStride = 8, kWholeRowBytes = 128;
    const Conv& conv = *p.conv();
    const double step = double(conv.output_pixels()) * double(conv.taps());
    auto pixels = double(conv.n);
    for (const WindowAxis& a : conv.axes) pixels *= double(a.size);
    const auto is_long = [](const WindowAxis& a) { return a.stride > kLongestTmaStride; };
    return step <= kMostOverlap * pixels && ((conv.taps() > 1 && conv.c * bytes_of(p.dtype) < kWholeRowBytes) ||
                                             std::ranges::any_of(conv.axes, is_long));
  }

  Rewritten rewrite(const Problem& p, const Target& target) const override {
    const Unfolding unfolding = unfolding_of(p);
    Problem part = p;
    part.conv()->c = unfolding.terms();
    for (int axis = 0; axis < 3; ++axis) part.conv()->axes[axis] = {.size = p.conv()->outputs(axis)};
    set_steps(part, "x", unfolding.steps());
    for (const Operand& filter : filters_of(p))
      set_steps(part, filter.name, {filter.steps[0], 0, 0, 0, term_step(p, filter).value()});
    return {part, unfolding.bytes(), unfolding.cost_us(target)};
  }
};

}  // namespace
}  // namespace unfold

const Strategy& unfold_rewrite() {
  static const auto& rewrite = *new unfold::Rewrite;
  return rewrite;
}

}  // namespace ws
