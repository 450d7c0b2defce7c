#include "rewrites/split.hpp"

#include "abi/reduce.hpp"
#include "lowering/views.hpp"
#include "plan/costs.hpp"
#include "plan/spelling.hpp"
#include "problem/types.hpp"

namespace ws {
namespace {

constexpr i64 kSpareBytes = 64 << 20;

size_t workspace_bytes(const ImplicitGemm& gemm, i64 slices, bool two_passes) {
  return gemm.packed_bytes + (two_passes ? gemm.partial_bytes(slices) : 0);
}

Refusal refuse_slices(const Request& request, const ImplicitGemm& gemm, i64 slices, bool two_passes) {
  if (gemm.group_axis != GroupAxis::none && (slices > 1 || two_passes))
    return "a grouped gemm takes split=1, in one pass";
  if (request.problem.invariant && !gemm.wide && (slices > 1 || two_passes))
    return "invariant=1 takes split=1, in one pass";
  return std::nullopt;
}

/// The count that is left once the steps are dealt out evenly, with no slice empty.
i64 even_slices(i64 steps, i64 slices) { return steps == 0 ? 1 : ceil_div(steps, ceil_div(steps, slices)); }

/// The fewest slices whose sums all fit in s32.
i64 least_slices(const ImplicitGemm& gemm, i64 steps, i64 tile_k) {
  return gemm.wide ? ceil_div(steps, longest_s32_sum(gemm.input) / tile_k) : 1;
}

/// A thread has 8 loads in flight, so lanes share the slices of a small result rather than wait for them in turn.
i64 sharers_of(const ImplicitGemm& gemm, i64 slices) {
  constexpr i64 kEnoughSums = 1 << 19;
  i64 sharers = 1;
  while (sharers < 32 && 8 * sharers < slices && 2 * sharers * gemm.batch * gemm.m * gemm.n <= kEnoughSums)
    sharers *= 2;
  return sharers;
}

template <class Real>
Pass reduce_pass(const ImplicitGemm& gemm, i64 slices, Ref partials, const SumsLayout& layout) {
  const int element = bytes_of(accumulator_type(gemm.input));
  Alignment alignment(4L * element);
  alignment.add(layout.diagonal);
  const ResultForm form = form_of_result(gemm, alignment.elements(element));
  const reduce::Config config{gemm.input, form.along_rows ? alignment.elements(element) : form.vector,
                              layout.rows.single_stride().has_value(), form};
  const i64 runs = ceil_div<i64>(gemm.n, config.run);
  // Neighbouring threads take neighbours in the result. Along its rows, two still read a whole sector of sums.
  const i64 together = form.along_rows ? 2 - runs % 2 : runs;
  PassBuilder<reduce::Arguments<Real>> pass;
  auto& args =
      pass.arguments = {.sums = view_of({.rows = layout.rows, .batch_stride = layout.matrix_stride}, config.flat_sums),
                        .slice_stride = layout.slice_stride,
                        .bundle = Divisor::of(layout.bundle),
                        .diagonal = layout.diagonal,
                        .slices = int(slices),
                        .count = int(gemm.batch * gemm.m * runs),
                        .together = Divisor::of(together),
                        .apart = Divisor::of(runs / together),
                        .rows = Divisor::of(gemm.m),
                        .sharers = Divisor::of(sharers_of(gemm, slices))};
  pass.bind(args.sums.address, partials);
  bind_result(pass, args.result, gemm, form);
  const KernelText text{.entry = fmt::format("reduce_{}", name_of(gemm.input)),
                        .includes = {"passes/reduce.cuh"},
                        .space = "reduce",
                        .config = fmt::format(".input = {}, .run = {}, .flat_sums = {}, .result = {}",
                                              spell(gemm.input), config.run, config.flat_sums, spell(form)),
                        .threads = reduce::kThreads};
  return pass.finish(text.source(), {ceil_div(args.count, reduce::kThreads / args.sharers.value), reduce::kThreads});
}

}  // namespace

size_t modest_workspace(double tensor_bytes) {
  return size_t(std::min(tensor_bytes + kSpareBytes, 16.0 * kMaxIndex));  // packing counts 16-byte chunks in 32 bits
}

std::vector<int> split_choices(const Request& request, const ImplicitGemm& gemm, i64 tiles, i64 steps, i64 tile_k,
                               std::initializer_list<int> shares) {
  constexpr i64 kLeastSteps = 4;
  std::vector<int> counts{1};
  const i64 multiprocessors = request.target.multiprocessors;
  for (const i64 share : shares) {
    if (refuse_slices(request, gemm, 2, false)) break;
    const i64 slices = even_slices(steps, std::max(1L, std::min(share * multiprocessors / tiles, steps / kLeastSteps)));
    if (tiles < std::max(share / 2, 1L) * multiprocessors && slices > counts.back() &&
        gemm.partial_bytes(slices) <= kSpareBytes)
      counts.push_back(int(slices));
  }
  if (const i64 least = least_slices(gemm, steps, tile_k); least > counts.back()) counts.push_back(int(least));
  return request.pin.choices("split", counts);
}

Refusal refuse_overflow(const ImplicitGemm& gemm, i64 steps, i64 tile_k, i64 slices) {
  const i64 least = least_slices(gemm, steps, tile_k);
  if (slices >= least) return std::nullopt;
  return fmt::format("with split={}, a sum of {} products of {} could overflow s32; it needs split={} or more", slices,
                     gemm.k, name_of(gemm.input), least);
}

Refusal refuse_split(const Request& request, const ImplicitGemm& gemm, i64 tiles, i64 steps, i64 slices,
                     bool two_passes) {
  if (Refusal refusal = refuse_slices(request, gemm, slices, two_passes)) return refusal;
  if (double(tiles) * double(slices) > double(kMaxIndex))
    return fmt::format("{} tiles in {} slices are more than a launch can hold", tiles, slices);
  if (even_slices(steps, slices) != slices)
    return fmt::format("split={} would leave a slice of the {} steps empty; split={} would not", slices, steps,
                       even_slices(steps, slices));
  if (two_passes && gemm.batch * gemm.m * gemm.n > kMaxIndex)
    return "a result of 2^31 elements or more cannot take a second pass";
  const size_t cap = request.pin.get("split", 1) > 1 && gemm.packed_bytes == 0
                         ? request.max_workspace
                         : std::min(request.max_workspace, modest_workspace(gemm.bytes));
  if (const size_t needed = workspace_bytes(gemm, slices, two_passes); needed > cap)
    return fmt::format("with split={} it needs {} bytes of workspace, over the cap of {}", slices, needed, cap);
  return std::nullopt;
}

double second_pass_us(const Target& target, const ImplicitGemm& gemm, i64 slices) {
  const Costs& fit = costs_for(target);
  return fit["reduce.launch_us"] + fit["reduce.slice_us"] * double(ceil_div(slices, sharers_of(gemm, slices))) +
         1e-3 * fit["reduce.memory_factor"] * double(gemm.partial_bytes(slices)) / target.sustained_gbps();
}

void emit_split(const ImplicitGemm& gemm, i64 slices, bool two_passes, RecipeBuilder& builder,
                const std::function<Pass(const ImplicitGemm&)>& first_pass) {
  if (!two_passes) return builder.add_main(first_pass(gemm));
  const Ref partials = builder.buffer(gemm.partial_bytes(slices));
  builder.add_main(first_pass(gemm.partial(partials)));
  builder.add(second_pass(gemm, slices, partials));
}

Pass second_pass(const ImplicitGemm& gemm, i64 slices, Ref partials, const SumsLayout& layout) {
  return (gemm.input == Type::f64 ? reduce_pass<double> : reduce_pass<float>)(gemm, slices, partials, layout);
}

Pass second_pass(const ImplicitGemm& gemm, i64 slices, Ref partials) {
  const EpilogueTensor sums = gemm.partial().tensors[0];
  return second_pass(
      gemm, slices, partials,
      {.rows = sums.rows, .matrix_stride = sums.batch_stride, .slice_stride = i64(gemm.partial_bytes(1))});
}

}  // namespace ws
