#include "families/split.hpp"

#include "abi/reduce.hpp"
#include "core/types.hpp"
#include "families/spelling.hpp"
#include "families/views.hpp"

namespace ws {
namespace {

/// The count that is left once the steps are dealt out evenly, with no slice empty.
i64 even_slices(i64 steps, i64 slices) { return steps == 0 ? 1 : ceil_div(steps, ceil_div(steps, slices)); }

template <class Real>
Pass reduce_pass(const Product& product, i64 slices) {
  const ResultForm form = form_of_result(product, 4);
  PassBuilder<reduce::Arguments<Real>> pass;
  auto& args = pass.arguments;
  args.pitch = product.partial_pitch();
  args.slice_stride = product.batch * product.m * args.pitch;
  args.slices = int(slices);
  args.runs = Divisor::of(product.n / form.vector);
  args.rows = Divisor::of(product.m);
  args.count = int(product.batch * product.m * args.runs.value);
  pass.bind(args.partials, kWorkspace);
  bind_result(pass, args.result, product, form);
  const KernelText text{.entry = fmt::format("reduce_{}", name_of(product.input)),
                        .includes = {"reduce.cuh"},
                        .space = "reduce",
                        .config = fmt::format(".input = {}, .result = {}", spell(product.input), spell(form)),
                        .threads = reduce::kThreads};
  return pass.finish(text.source(), {ceil_div(args.count, reduce::kThreads), reduce::kThreads});
}

}  // namespace

std::vector<int> split_choices(const Request& request, const Product& product, i64 tiles, i64 steps, i64 capacity) {
  constexpr i64 kLeastSteps = 4, kSpareBytes = 64 << 20;
  std::vector<int> counts{1};
  for (const i64 waves : {1, 2}) {
    const i64 slices = even_slices(steps, std::max(1L, std::min(waves * capacity / tiles, steps / kLeastSteps)));
    if (tiles < capacity && slices > counts.back() && product.partial_bytes(slices) <= kSpareBytes)
      counts.push_back(int(slices));
  }
  return request.pin.choices("split", counts);
}

Refusal refuse_split(const Request& request, const Product& product, i64 tiles, i64 steps, i64 slices) {
  if (double(tiles) * double(slices) > double(kMaxIndex))
    return fmt::format("{} tiles in {} slices are more than a launch can hold", tiles, slices);
  if (slices == 1) return std::nullopt;
  if (even_slices(steps, slices) != slices)
    return fmt::format("split={} would leave a slice of the {} steps empty; split={} would not", slices, steps,
                       even_slices(steps, slices));
  if (product.batch * product.m * product.n > kMaxIndex) return "a result of 2^31 elements or more cannot be split";
  if (product.partial_bytes(slices) > request.max_workspace)
    return fmt::format("split={} needs {} bytes of workspace, over the cap of {}", slices,
                       product.partial_bytes(slices), request.max_workspace);
  return std::nullopt;
}

double split_cost_us(const Target& target, const Product& product, i64 slices) {
  if (slices == 1) return 0;
  return 1.5 + 0.06 * double(slices) + 1e-3 * double(product.partial_bytes(slices)) / target.sustained_gbps();
}

Recipe split_recipe(const Product& product, i64 slices, const std::function<Pass(const Product&)>& first_pass) {
  if (slices == 1) return {{first_pass(product)}};
  const auto finish = product.input == Type::f64 ? reduce_pass<double> : reduce_pass<float>;
  return {{first_pass(product.partial(slices)), finish(product, slices)}, product.partial_bytes(slices)};
}

}  // namespace ws
