// Random problems on random legal configurations equal the reference.
// WARPSMITH_FUZZ_CASES and WARPSMITH_FUZZ_SEED make the run longer or different; `make fuzz` sets them.
#include <rapidcheck.h>

#include "jit/nvrtc.hpp"
#include "random_problems.hpp"
#include "support.hpp"

namespace ws::test {
namespace {

int setting(const char* name, int fallback) { return std::stoi(environment(name).value_or(std::to_string(fallback))); }

void holds(int cases, const std::function<void()>& property) {
  rc::detail::TestParams params;
  params.seed = setting("WARPSMITH_FUZZ_SEED", 1);
  params.maxSuccess = setting("WARPSMITH_FUZZ_CASES", cases);
  params.disableShrinking = setting("WARPSMITH_FUZZ_SHRINK", 1) == 0;
  const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata{}, params);
  // RapidCheck's own report would list every number drawn; the description pastes into the command line.
  if (rc::detail::FailureResult failure; result.match(failure))
    ADD_FAILURE() << "seed " << params.seed << ": " << failure.description;
  else EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << result;
}

class Property : public OnEither {
 protected:
  /// Each family must run at least once, or a rule that declined everything would pass.
  static void fuzz(int cases, const std::string& target, std::vector<std::string> families,
                   Problem (*draw)() = nullptr) {
    const int sm = on_gpu() ? device().target().sm : parse_target(target).sm;
    std::erase_if(families, [&](const std::string& family) {
      return (family == "hopper" && sm != 90) || (family == "groups" && sm < 80);
    });
    const bool for_tma = families[0] == "hopper" || families[0] == "groups_tma";
    const bool narrow = families[0] == "stem" || families[0] == "groups_tma";
    std::map<std::string, int> pairs;
    holds(cases, [&] {
      const Problem problem = draw != nullptr ? draw()
                              : narrow        ? random_narrow_problem(for_tma)
                                              : random_problem(for_tma);
      const u64 seed = *rc::gen::arbitrary<u16>();
      const std::shared_ptr<Device> emulated = on_gpu() ? nullptr : make_emulator(parse_target(target), seed);
      Device& runner = on_gpu() ? device() : *emulated;
      // So few multiprocessors that persistent blocks take many tiles, and barrier phases wrap.
      Request request{problem, runner.target()};
      request.target.multiprocessors = *rc::gen::element(2, 1, 5, request.target.multiprocessors);
      std::vector<Candidate> candidates;
      for (const std::string& family : families) {
        const std::optional<Candidate> candidate = random_candidate(request, family);
        if (!candidate) continue;
        candidates.push_back(*candidate);
        ++pairs[candidate->knobs.has("winograd") ? "winograd" : Pin(candidate->name()).family()];
      }
      RC_PRE(!candidates.empty());
      for (const std::string& line : failures(runner, problem, candidates))
        RC_FAIL(fmt::format("{} (--seed {}, {} multiprocessors)", line, seed, request.target.multiprocessors));
    });
    for (const auto& [family, count] : pairs)
      fmt::print("{} pairs of problem and configuration ran on {}\n", count, family);
    for (const std::string& family : families) EXPECT_GT(pairs[family], 0) << family << " never ran on " << target;
  }
};
WS_ON_BOTH_DEVICES(Property);

TEST_P(Property, HopperMatchesTheReference) {
  if (device().target().sm != 90) GTEST_SKIP() << "not a Hopper GPU";
  fuzz(100, "h100", {"hopper", "hopper"});
}

TEST_P(Property, OtherFamiliesMatchTheReference) {
  for (const char* target : on_gpu() ? std::vector{"gpu"} : std::vector{"h100", "a100", "sm_75"})
    fuzz(40, target, {"mma", "simt", "direct", "hopper"});
}

TEST_P(Property, NarrowConvolutionsMatchTheReference) {
  for (const char* target : on_gpu() ? std::vector{"gpu"} : std::vector{"h100", "sm_75"})
    fuzz(20, target, {"stem", "groups"});
}

TEST_P(Property, NarrowGroupsThroughTmaMatchTheReference) {
  if (device().target().sm != 90) GTEST_SKIP() << "not a Hopper GPU";
  fuzz(12, "h100", {"groups_tma"});
}

TEST_P(Property, QuantisedAndGroupedProductsMatchTheReference) {
  if (device().target().sm == 90) fuzz(14, "h100", {"hopper"}, [] { return random_product_problem(true); });
  if (device().target().sm >= 80) fuzz(8, "a100", {"mma"}, [] { return random_product_problem(false); });
}

TEST_P(Property, WinogradMatchesTheReference) {
  if (device().target().sm != 90) GTEST_SKIP() << "not a Hopper GPU";
  fuzz(8, "h100", {"winograd"}, random_winograd_problem);
}

TEST_P(Property, ConvolutionsWithANormInFrontMatchTheReference) {
  fuzz(8, "h100", {"mma", "hopper"}, random_problem_with_norm);
}

TEST_P(Property, NormsMatchTheReference) { fuzz(30, "h100", {"norm", "norm"}, random_norm_problem); }

TEST_P(Property, PoolingsGradientsMatchTheReference) { fuzz(12, "h100", {"direct"}, random_pool_gradient); }

/// Eight products of a 20-bit and a 1-bit integer still sum exactly in f32.
TEST_P(Property, OnlyPlainTf32LosesTheBitsOf20BitOperands) {
  int lost = 0;
  holds(6, [&] {
    const auto draw = [](int limit) {
      return *rc::gen::container<Values>(
          64, rc::gen::cast<double>(rc::gen::resize(100, rc::gen::inRange(1 - limit, limit))));
    };
    const bool wide_first = *rc::gen::arbitrary<bool>();
    const Values a = draw(wide_first ? 1 << 20 : 2), b = draw(wide_first ? 2 : 1 << 20);
    Values d(64);
    for (size_t i = 0; i < 512; ++i) d[i / 8] += a[i / 64 * 8 + i % 8] * b[i % 8 * 8 + i / 8 % 8];
    const auto product = [&](const char* type, const char* family) {
      return run_on(
          device(),
          request_for(device(), fmt::format("gemm {} m=8 n=8 k=8", type), fmt::format("{}:tile=64x64x16", family)),
          {{"a", a}, {"b", b}})["d"];
    };
    RC_ASSERT(product("f32", "simt") == d);
    RC_ASSERT(product("tf32x3", "mma") == d);
    lost += product("tf32", "mma") != d;
  });
  EXPECT_GT(lost, 0);
}

TEST_P(Property, TheTwoReferencesAgree) {
  holds(85, [&] {
    const int kind = *rc::gen::inRange(0, 6);
    const Problem problem = kind == 1   ? random_pool_gradient()
                            : kind == 2 ? random_product_problem(false)
                                        : random_problem(false);
    const std::unique_ptr<Queue> queue = device().make_queue();
    const DataKernels kernels(device(), *queue);
    const OperandSet inputs(device(), *queue, inputs_of(problem), problem.align);
    kernels.fill(inputs, problem, Data::integers, 1);
    const Edges host = cpu_reference(device(), *queue, problem, rules_for(problem, Data::integers), inputs);
    const Edges kernel = kernel_reference(device(), *queue, problem, rules_for(problem, Data::integers), inputs);
    for (const Operand& output : outputs_of(problem)) {
      for (const auto side : {&Edges::low, &Edges::high}) {
        const auto values = [&](const Edges& edges) {
          return decode_all(output.type, queue->download((edges.*side).addresses()[output.slot], output.span_bytes()));
        };
        const Values expected = values(host), got = values(kernel);
        for (size_t i = 0; i < got.size(); ++i) {
          // A GPU's exp and its fused multiply-adds differ from the host's in the last bits of an f64.
          const double allowed = problem.out == Type::f64 ? 1e-14 * (1 + std::abs(expected[i])) : 0;
          if (got[i] != expected[i] && !(std::abs(got[i] - expected[i]) <= allowed) &&
              !(std::isnan(got[i]) && std::isnan(expected[i])))
            RC_FAIL(fmt::format("\"{}\": {}[{}] is {} from the kernel, {} from the host", to_text(problem), output.name,
                                i, got[i], expected[i]));
        }
      }
    }
  });
}

/// The emulator's kernels go through another compiler, so without a GPU only this shows that NVRTC takes them.
TEST_P(Property, NvrtcTakesRandomKernels) {
  if (on_gpu()) GTEST_SKIP() << "the other properties compile them";
  holds(5, [&] {
    const Request request{random_problem(false), parse_target(*rc::gen::element("h100", "h100", "a100", "sm_75"))};
    const Candidate first = propose(request).candidates.front();
    for (const KernelSource& source : sources_of({&first, 1}))
      RC_ASSERT(compile_cached(Nvrtc(request.target), source).registers > 0);
  });
}

TEST(ProblemText, SurvivesPrintingAndParsing) {
  holds(2000, [] {
    const int kind = *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, 5));
    const Problem problem = kind == 0   ? random_norm_problem()
                            : kind == 1 ? random_product_problem(false)
                                        : random_problem(false);
    const Problem again = parse_problem(to_text(problem));
    RC_ASSERT(to_text(again) == to_text(problem));
    RC_ASSERT(again.flops() == problem.flops());
    RC_ASSERT(again.strides == problem.strides);
  });
}

}  // namespace
}  // namespace ws::test
