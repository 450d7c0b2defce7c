#include "abi/dots.hpp"

#include <cmath>

#include "families/direct/direct.hpp"
#include "lowering/views.hpp"
#include "plan/costs.hpp"
#include "plan/spelling.hpp"
#include "plan/strategies.hpp"
#include "problem/types.hpp"

namespace ws {
namespace dots {
namespace {

/// Nothing is reused between threads, so larger matrices are always better off in tiles.
constexpr i64 kMostSums = 256, kMostTerms = 1 << 16;

struct Option {
  int sharers = 1;
  Estimate estimate;
};

i64 threads_of(const ImplicitGemm& gemm, i64 sharers) { return gemm.batch * gemm.m * gemm.n * sharers; }

double estimate_us(const ImplicitGemm& gemm, int sharers, const Target& target) {
  const Costs& fit = costs_for(target);
  const auto rounds = double(ceil_div<i64>(gemm.k, 4L * sharers));
  const auto blocks = double(ceil_div<i64>(threads_of(gemm, sharers), i64(kThreads) * target.multiprocessors));
  const double instructions =
      fit["dots.round_instructions"] * rounds + 10 * std::log2(sharers) + 70 + 10 * gemm.chain.size;
  const double clocks =
      std::max(2 * blocks * instructions, std::ceil(blocks / 8) * (fit["dots.latency_clocks"] * rounds + instructions));
  return fit["dots.launch_us"] +
         std::hypot(1e-3 * clocks / target.sustained_ghz(), 1e-3 * gemm.bytes / target.sustained_gbps());
}

template <class Real>
Pass make_pass(const ImplicitGemm& gemm, int sharers) {
  const ResultForm form = form_of_result(gemm, 1);
  PassBuilder<Arguments<Real>> pass;
  auto& args = pass.arguments = {.count = int(threads_of(gemm, 1)),
                                 .size_k = int(gemm.k),
                                 .rows = Divisor::of(gemm.m),
                                 .columns = Divisor::of(gemm.n),
                                 .sharers = Divisor::of(sharers)};
  const auto bind = [&](Matrices& matrices, const GemmOperand& f) {
    matrices = {Address(f.offset), f.batch_stride, f.outer.single_stride().value(), f.depth.single_stride().value()};
    pass.bind(matrices.address, f.ref);
  };
  bind(args.a, gemm.a);
  bind(args.b, gemm.b);
  bind_result(pass, args.result, gemm, form);
  const KernelText text{.entry = fmt::format("dots_{}", name_of(gemm.input)),
                        .includes = {"dots.cuh"},
                        .space = "dots",
                        .config = fmt::format(".input = {}, .result = {}", spell(storage_of(gemm.input)), spell(form)),
                        .threads = kThreads};
  return pass.finish(text.source(), {ceil_div<i64>(threads_of(gemm, sharers), kThreads), kThreads});
}

Refusal refuse(const ImplicitGemm& gemm, int sharers) {
  if (gemm.m * gemm.n > kMostSums || gemm.k > kMostTerms)
    return fmt::format("takes products with at most {} sums of {} terms; got {} of {}", kMostSums, kMostTerms,
                       gemm.m * gemm.n, gemm.k);
  if (threads_of(gemm, sharers) > kMaxSize)
    return fmt::format("{} threads are more than it can count", threads_of(gemm, sharers));
  return std::nullopt;
}

Found<Option> search(const Request& request) {
  if (Refusal refusal = refuse_direct(request)) return {.refusals = {*refusal}};
  if (request.pin.get("alignment", 1) != 1) return {.refusals = {"it reads matrices one element at a time"}};
  const ImplicitGemm gemm = lower_to_gemm(request.problem);
  std::vector<Option> options;
  Refusal refusal;
  for (const int sharers : request.pin.choices("sharers", {1, 4, 16, 32})) {
    refusal = refuse(gemm, sharers);
    if (!refusal) options.push_back({sharers, {estimate_us(gemm, sharers, request.target), extents_of(gemm)}});
  }
  if (options.empty()) return {.refusals = {refusal.value()}};
  keep_cheapest(options, 3, 1.5);
  return {std::move(options)};
}

void emit(const Request& request, const Option& option, RecipeBuilder& builder) {
  const auto make = request.problem.dtype == Type::f64 ? make_pass<double> : make_pass<float>;
  builder.add_main(make(lower_to_gemm(request.problem), option.sharers));
}

std::vector<Family<Option>::Field> fields() {
  return {{"alignment", [](const Option& /*o*/) { return KnobValue{1}; }},
          {"sharers", [](const Option& o) { return KnobValue{o.sharers}; }},
          {"split", [](const Option& /*o*/) { return KnobValue(); }}};
}

}  // namespace
}  // namespace dots

const KernelFamily& dots_family() {
  static const auto& family =
      *new Family<dots::Option>("direct", dots::fields(), dots::search, dots::emit,
                                [](const Problem& p) { return p.gemm() && p.gemm()->is_plain(); });
  return family;
}

}  // namespace ws
