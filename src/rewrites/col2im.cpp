// A convolution to few channels would leave most of a tile's columns empty. Instead, one matrix product
// multiplies each pixel by every tap, and a second pass adds up the sums that land on each output.
#include "abi/col2im.hpp"

#include <fmt/format.h>

#include "lowering/views.hpp"
#include "plan/costs.hpp"
#include "plan/spelling.hpp"
#include "plan/strategies.hpp"
#include "problem/types.hpp"
#include "rewrites/one_part.hpp"

namespace ws {
namespace col2im {
namespace {

/// The layer as a transposed convolution. At stride 1, fprop is one too, whose filter is flipped and has c and k
/// swapped.
Conv as_transposed(const Problem& problem) {
  Conv p = *problem.conv();
  if (p.kind == Kind::dgrad) return p;
  p.kind = Kind::dgrad;
  p.flip = !p.flip;
  std::swap(p.c, p.k);
  for (int i = 0; i < 3; ++i) {
    WindowAxis& a = p.axes[i];
    a.size = problem.conv()->outputs(i);
    a.before = a.window - 1 - a.before;
    a.after = a.window - 1 - a.after;
  }
  return p;
}

/// The first pass, and where its sums lie. Steps count elements.
struct Sums {
  Problem gemm;
  i64 pitch = 0, tap_step = 1, channel_step = 1;
  double bytes = 0;

  size_t workspace() const { return round_up(size_t(bytes), RecipeBuilder::kAlignment); }
};

/// Nothing unless an image's pixels, and a filter's taps and channels, each run along one stride.
std::optional<Sums> sums_of(const Problem& problem) {
  const Conv p = as_transposed(problem);
  std::vector<Operand> operands = all_operands(problem);
  Operand &y = operands[kFirst], &w = operands[kSecond];
  if (problem.kind() == Kind::fprop) {
    std::swap(w.extents[0], w.extents[4]);
    std::swap(w.steps[0], w.steps[4]);
  }
  const auto along = [](const Operand& operand, std::array<int, 4> order) {
    Coordinates coordinates;
    for (int i = 0; i < 4; ++i)
      coordinates.extents[i] = operand.extents[order[i]], coordinates.strides[i] = operand.steps[order[i]];
    return coordinates;
  };
  Coordinates pixels = along(y, {0, 1, 2, 3}), columns = along(w, {1, 2, 3, 4});
  const i64 batch = pixels.single_stride() ? 1 : std::exchange(pixels.extents[0], 1);
  Sums sums{.pitch = round_up(columns.size(), 4L), .tap_step = p.c};
  if (!columns.single_stride())
    columns = along(w, {4, 1, 2, 3}), sums.tap_step = 1, sums.channel_step = columns.size() / p.c;
  const std::optional<i64> pixel_stride = pixels.single_stride(), column_stride = columns.single_stride();
  if (!pixel_stride || !column_stride) return std::nullopt;

  Problem& gemm = sums.gemm = {.op = Gemm{pixels.size(), columns.size(), p.k, batch},
                               .dtype = problem.dtype,
                               .out = accumulator_type(problem.dtype),
                               .align = problem.align};
  gemm.strides = {{"a", {y.steps[0], *pixel_stride, y.steps[4]}},
                  {"b", {0, w.steps[0], *column_stride}},
                  {"d", {pixels.size() * sums.pitch, sums.pitch, 1}}};
  if (batch == 1)
    for (auto& [name, strides] : gemm.strides) strides.erase(strides.begin());
  sums.bytes = double(batch * pixels.size()) * double(sums.pitch) * bytes_of(gemm.out);
  return sums;
}

template <class Real>
Pass adding_pass(const Problem& problem, const Sums& sums, Ref buffer) {
  const Conv p = as_transposed(problem);
  const ImplicitGemm product = lower_to_gemm(problem);
  const ResultForm form = form_of_result(product, 1);
  const i64 element = bytes_of(sums.gemm.out);
  PassBuilder<Arguments<Real>> pass;
  auto& args = pass.arguments = {.channel_step = sums.channel_step * element,
                                 .count = int(product.m * p.c),
                                 .channels = Divisor::of(p.c),
                                 .pixels = Divisor::of(product.m)};
  i64 source_step = sums.pitch * element, tap_step = sums.tap_step * element;
  for (int i = 2; i >= 0; source_step *= p.outputs(i), tap_step *= p.axes[i--].window) {
    const WindowAxis& a = p.axes[i];
    args.axes[i] = {Divisor::of(a.size), Divisor::of(a.stride),        int(a.before), int(a.window), int(p.outputs(i)),
                    source_step,         p.flip ? -tap_step : tap_step};
    if (p.flip) args.sums += (a.window - 1) * tap_step;
  }
  args.image_step = source_step;
  pass.bind(args.sums, buffer);
  bind_result(pass, args.result, product, form);
  const KernelText text{.entry = fmt::format("col2im_{}", name_of(problem.dtype)),
                        .includes = {"passes/col2im.cuh"},
                        .space = "col2im",
                        .config = fmt::format(".input = {}, .result = {}", spell(problem.dtype), spell(form)),
                        .threads = kThreads};
  return pass.finish(text.source(), {ceil_div(args.count, kThreads), kThreads});
}

double result_size(const Conv& p) {
  return double(p.n * p.c) * double(p.axes[0].size) * double(p.axes[1].size) * double(p.axes[2].size);
}

double adding_us(const Problem& p, const Sums& sums, const Target& target) {
  const Costs& fit = costs_for(target);
  const double outputs = result_size(as_transposed(p));
  const double instructions = fit["col2im.output_instructions"] * outputs +
                              fit["col2im.sum_instructions"] * sums.bytes / bytes_of(sums.gemm.out);
  return fit["col2im.launch_us"] +
         std::max(1e-3 * instructions / (100 * target.multiprocessors * target.sustained_ghz()),
                  1e-3 * (sums.bytes + outputs * bytes_of(p.out)) / target.sustained_gbps());
}

bool is_legal(const Problem& problem) {
  if (problem.conv() == nullptr || problem.kind() == Kind::wgrad) return false;
  const auto is_plain = [](const WindowAxis& a) {
    return a.stride == 1 && a.upsample == 1 && a.size > 0 && std::max(a.before, a.after) < a.window;
  };
  if (problem.kind() == Kind::fprop && !std::ranges::all_of(problem.conv()->axes, is_plain)) return false;
  const Conv p = as_transposed(problem);
  return p.groups == 1 && p.flops() > 0 && result_size(p) <= kMaxIndex &&
         double(p.c) * double(p.terms()) / double(p.k) <= kMaxSize &&
         std::ranges::all_of(p.axes, [](const WindowAxis& a) { return a.reach() == a.window; });
}

/// Each tap is a column of its own, and each pixel of y a row.
Extents nominal_extents(const Problem& p) {
  Extents extents = extents_of(lower_to_gemm(p));
  for (const WindowAxis& axis : p.conv()->axes) extents.m /= double(axis.stride);
  extents.n *= double(p.conv()->taps());
  extents.k /= double(p.conv()->taps());
  return extents;
}

/// Its part is the product.
class Rewrite final : public OnePartRewrite {
 public:
  Rewrite() : OnePartRewrite("col2im") {}

  void emit(const Candidate& candidate, RecipeBuilder& builder) const override {
    const Problem& p = candidate.request->problem;
    const Sums sums = sums_of(p).value();
    Refs refs;
    refs[kOut] = builder.buffer(sums.workspace());
    builder.within(refs, [&] { candidate.parts[0].emit(builder); });
    builder.add((p.dtype == Type::f64 ? adding_pass<double> : adding_pass<float>)(p, sums, refs[kOut]));
  }

 private:
  Refusal refuse(const Problem& p) const override {
    if (!is_legal(p))
      return "takes one group without dilation: dgrad, or fprop at stride 1 with no upsampling, and less padding than "
             "window";
    if (const i64 channels = as_transposed(p).k; is_integer(p.dtype) && channels > longest_s32_sum(p.dtype))
      return fmt::format("keeps sums in s32, which {} channels could overflow", channels);
    if (!sums_of(p)) return "needs the input's pixels, and a filter's taps and channels, evenly spaced";
    return std::nullopt;
  }

  bool suits(const Problem& p) const override {
    constexpr i64 kFewChannels = 32, kFewFilters = 8;
    const Conv& conv = *p.conv();
    if (conv.taps() == 1) return false;
    if (conv.kind == Kind::fprop) return conv.k <= kFewFilters && conv.c > kFewFilters;
    // With so few pixels the sums are smaller than the filter, which one product reads faster than many phases do.
    const bool is_strided = std::ranges::any_of(conv.axes, [](const WindowAxis& a) { return a.stride > 1; });
    const bool has_few_pixels = conv.output_pixels() <= conv.k / 4;
    return conv.c < kFewChannels || (is_strided && has_few_pixels);
  }

  Rewritten rewrite(const Problem& p, const Target& target) const override {
    const Sums sums = sums_of(p).value();
    return {sums.gemm, sums.bytes, adding_us(p, sums, target), nominal_extents(p)};
  }
};

}  // namespace
}  // namespace col2im

const Strategy& col2im_rewrite() {
  static const auto& rewrite = *new col2im::Rewrite;
  return rewrite;
}

}  // namespace ws
