// Quantised and grouped GEMMs, and batch invariance: what random problems do not show.
#include <cmath>
#include <random>
#include <set>

#include "abi/numbers.hpp"
#include "pinned.hpp"
#include "problem/operands.hpp"
#include "warpsmith/warpsmith.h"

namespace ws::test {
namespace {

class Products : public Pinned {
 protected:
  void SetUp() override {
    Pinned::SetUp();
    if (!IsSkipped() && device().target().sm != 90) GTEST_SKIP() << "not a Hopper GPU";
  }

  /// Random values. An operand's first elements are the same whatever its size.
  static std::map<std::string, Values> normal_inputs(const Problem& problem) {
    std::map<std::string, Values> inputs;
    for (const Operand& operand : inputs_of(problem)) {
      std::mt19937 random(operand.slot);
      std::normal_distribution<double> normal;
      for (i64 i = 0; i < operand.span(); ++i) inputs[operand.name].push_back(normal(random));
    }
    return inputs;
  }
};
WS_ON_BOTH_DEVICES(Products);

TEST_P(Products, KernelsThatSmallProblemsSeldomGetAreRight) {
  expect_right("gemm e4m3 m=260 n=136 k=272 layout=nt a_block=1x128 b_block=128x128", "hopper:tile=256x128x128");
  expect_right("gemm f16 m=40 n=24 k=16 layout=nt groups=5 beta=1 epilogue=residual+copy:2+relu", "hopper");
  expect_right("gemm bf16 m=5 n=72 k=1056 layout=nt b_type=u4 b_block=1x128 epilogue=bias", "hopper:split=3,serial=1");
}

TEST_P(Products, OffsetsThatDecreaseOrOverrunAreClamped) {
  for (const char* family : {"hopper", "mma"}) {
    // The groups are rows 0 to 3, none, none, 3 to 20, and none.
    const Values offsets{3, 1, INT32_MIN, INT32_MAX, 7};
    Values b;
    for (int group = 1; group <= 5; ++group) b.insert(b.end(), 64, group);
    const Request rows = request_for(device(), "gemm f16 m=20 n=8 k=8 layout=nt groups=5", family);
    Values d(160, 32);
    std::fill_n(d.begin(), 24, 8);
    EXPECT_EQ(run_on(device(), rows, {{"a", Values(160, 1)}, {"b", b}, {"offsets", offsets}})["d"], d) << family;
  }
}

TEST_P(Products, ANanStaysInItsGroupOfTerms) {
  for (const char* family : {"hopper", "mma"}) {
    Values a(160, 1), b(160, 1);
    std::fill(a.begin() + 24, a.end(), NAN);
    std::fill(b.begin() + 24, b.end(), NAN);
    const Request terms = request_for(device(), "gemm f16 m=8 n=8 k=20 layout=tn groups=3 group_axis=k", family);
    const Values d = run_on(device(), terms, {{"a", a}, {"b", b}, {"offsets", {3, -1, 99}}})["d"];
    EXPECT_EQ(d[0], 3) << family;
    EXPECT_EQ(d[64], 0) << family;
    EXPECT_TRUE(std::isnan(d[128])) << family;
  }
}

TEST_P(Products, InvariantRowsAndImagesKeepTheirBits) {
  struct Case {
    const char* text;
    std::array<std::pair<int, const char*>, 2> batches;
  };
  for (const auto& [text, batches] : std::to_array<Case>(
           {{"gemm bf16 m={} n=64 k=2048 layout=nt out=f32 epilogue=scale+bias+silu", {{{1, "swap=1"}, {70, ""}}}},
            {"conv f16 n={} c=96 h=4 w=4 k=16 r=3 s=3 pad=1 out=f32", {{{1, "load=halo"}, {3, "load=im2col"}}}}})) {
    std::vector<Values> results;
    for (const auto& [count, pin] : batches) {
      const Request request = request_for(device(), fmt::format(fmt::runtime(text), count) + " invariant=1", pin);
      results.push_back(run_on(device(), request, normal_inputs(request.problem)).begin()->second);
    }
    results[1].resize(results[0].size());
    EXPECT_EQ(results[0], results[1]) << text;
  }
}

TEST(Invariance, EveryCandidateAtEveryBatchAddsInOneOrder) {
  for (const char* target : {"h100", "a100"}) {
    for (const char* text :
         {"gemm bf16 m={} n=4096 k=14336 layout=nt", "gemm e4m3 m={} n=16 k=192 layout=nt", "gemm f32 m={} n=8 k=4096",
          "conv f16 n={} c=96 h=7 w=7 k=512 r=3 s=3 pad=1", "conv f16 n={} c=3 h=32 w=32 k=64 r=7 s=7 stride=2",
          "conv f16 n={} c=8 h=16 w=16 k=64 r=4 s=4 stride=2 kind=dgrad"}) {
      std::set<std::tuple<std::string, int, int, int, int>> orders;
      for (const int count : {1, 64}) {
        const Problem problem = parse_problem(fmt::format(fmt::runtime(text), count) + " invariant=1");
        for (const Candidate& candidate : propose({problem, parse_target(target)}).candidates) {
          const Pin& k = candidate.knobs;
          const bool depth_counts = k.family() == "hopper" && (problem.conv() || is_fp8(problem.dtype));
          orders.emplace(k.family(), k.get("split", 1), k.get("warps", 1, 2), k.get("phases", 1),
                         depth_counts ? k.get("tile", 0, 2) : 0);
        }
      }
      EXPECT_EQ(orders.size(), 1) << text << " on " << target;
    }
  }
}

TEST(Swap, ANameWithoutTheKnobMeansWhatItDid) {
  const Request request{parse_problem("gemm bf16 m=16 n=4096 k=4096 layout=nt"), parse_target("h100")};
  size_t swapped = 0;
  for (const Candidate& candidate : propose(request).candidates) {
    EXPECT_EQ(resolve(request, candidate.name()).value().name(), candidate.name());
    swapped += size_t(candidate.knobs.has("swap"));
  }
  EXPECT_GT(swapped, 0);
}

TEST(ProductText, SaysWhatIsWrong) {
  for (const auto& [keys, message] :
       std::map<std::string, std::string>{{"f16 b_type=f32", "may differ only"},
                                          {"e4m3 b_type=s8", "may differ only"},
                                          {"u4", "only for a gemm's weights"},
                                          {"f16 b_type=u4", "layout=nt"},
                                          {"f16 a_block=1x128", "scales 8-bit values"},
                                          {"f16 b_type=s8 b_block=128x128", "use b_block=1x128"},
                                          {"e4m3 a_block=1x48", "multiple of 32"},
                                          {"e4m3 a_block=128", "two sides"},
                                          {"e4m3 a_block=1x128 groups=2 group_axis=k", "straddle"},
                                          {"f16 groups=2 batch=2", "no batch"},
                                          {"f16 group_axis=k", "needs groups"},
                                          {"f16 groups=2 strides_offsets=2", "offsets must be contiguous"},
                                          {"f16 b_type=s8 b_block=1x128 strides_b_scale=201x2x1", "even strides"}}) {
    const std::string text = fmt::format("gemm {} m=64 n=64 k=256", keys);
    EXPECT_THAT([&] { parse_problem(text); }, ThrowsMessage<InputError>(HasSubstr(message))) << text;
  }
}

TEST(CApi, PacksACheckpointAndMultipliesByIt) {
  // Term k of every column is k % 8, less a zero point of 1 + 1, times a half.
  constexpr i64 kN = 8, kK = 32;
  const std::vector<u32> weights(kK / 8 * kN, 0x76543210), zeros{0x11111111};
  const std::vector<float> scales(kN, 0.5);
  std::array<std::array<i64, 3>, 7> shapes{
      {{kK / 8, kN}, {1, kN}, {1, 1}, {1, kK}, {kK / 2, kN}, {1, kK / 2}, {1, kN, 2}}};
  const warpsmith_tensor given[] = {{weights.data(), WARPSMITH_S32, 2, shapes[0].data()},
                                    {scales.data(), WARPSMITH_F32, 2, shapes[1].data()},
                                    {zeros.data(), WARPSMITH_S32, 2, shapes[2].data()}};
  warpsmith_checkpoint checkpoint{WARPSMITH_GPTQ, 4, 0, &given[0], &given[1], &given[2]};
  alignas(16) std::array<u32, kN * kK / 8> packed{};
  alignas(16) std::array<u32, kN> pairs{};
  ASSERT_EQ(warpsmith_pack_weights(&checkpoint, WARPSMITH_F16, packed.data(), pairs.data(), nullptr), WARPSMITH_OK);

  alignas(16) std::array<u16, kK> x{};
  x[13] = u16(to_bits(Type::f16, 4));
  alignas(16) std::array<float, kN> y{};
  const warpsmith_tensor a{x.data(), WARPSMITH_F16, 2, shapes[3].data()},
      d{y.data(), WARPSMITH_F32, 2, shapes[1].data()};
  const warpsmith_tensor b{packed.data(), WARPSMITH_U4, 2, shapes[4].data(), shapes[5].data()};
  const warpsmith_block_scales b_scales{{pairs.data(), WARPSMITH_F16, 3, shapes[6].data()}, 1, kK};
  warpsmith_options* options = nullptr;
  ASSERT_EQ(warpsmith_options_create(&options), WARPSMITH_OK);
  warpsmith_options_set_device(options, WARPSMITH_EMULATOR);
  warpsmith_options_set_batch_invariant(options, 1);
  EXPECT_EQ(warpsmith_quantised_gemm(&a, &b, &d, nullptr, &b_scales, nullptr, nullptr, options), WARPSMITH_OK)
      << warpsmith_last_error();
  EXPECT_THAT(y, ::testing::Each(4 * (5 - 2) * 0.5));
  EXPECT_EQ(warpsmith_grouped_gemm(&a, &b, &given[2], &d, nullptr, nullptr, nullptr, nullptr, options),
            WARPSMITH_BAD_INPUT);
  EXPECT_THAT(warpsmith_last_error(), HasSubstr("offsets must have one axis"));
  warpsmith_options_destroy(options);

  checkpoint.format = WARPSMITH_AWQ;
  EXPECT_EQ(warpsmith_pack_weights(&checkpoint, WARPSMITH_F16, packed.data(), pairs.data(), nullptr),
            WARPSMITH_BAD_INPUT);
  EXPECT_THAT(warpsmith_last_error(), HasSubstr("Check the format"));
}

}  // namespace
}  // namespace ws::test
