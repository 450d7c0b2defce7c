// Norms and moments: their text, worked examples, and the inputs on which plain sums of squares go wrong.
#include <cmath>
#include <numeric>

#include "measure/checker.hpp"
#include "support.hpp"

namespace ws::test {
namespace {

using ::testing::DoubleNear;
using ::testing::IsEmpty;
using ::testing::Pointwise;

TEST(NormText, EpsIsNoPartOfTheTuningKey) {
  const std::string text = "groupnorm f16 n=2 c=8 h=3 w=4 groups=2 moments=given layout=nchw";
  EXPECT_EQ(to_text(parse_problem(text + " eps=1e-5")), text);
  EXPECT_EQ(to_text(parse_problem(text + " eps=0.5")), text + " eps=0.5");
  EXPECT_EQ(tuning_key(parse_problem(text + " eps=0.5")), text);
}

TEST(NormText, WhatCannotBeIsRefused) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"groupnorm f16 n=1 c=8 groups=3", "groups=3 must divide c=8"},
      {"layernorm f16 n=1 c=8 groups=2", "layernorm has no groups"},
      {"rmsnorm f16 n=1 c=8 moments=given", "no key moments"},
      {"l2norm s8 n=1 c=8", "takes f16, bf16, f32 or f64"},
      {"layernorm f16 n=1 c=8 eps=-1", "0 or more"},
      {"batchnorm f16 n=1 c=8 w=0 moments=out", "no pixels"},
      {"batchnorm f16 n=1 c=8 moments=out epilogue=moments", "the same tensor"},
      {"groupnorm f16 n=1 c=8 affine=1", "is for kind=dgrad"},
      {"groupnorm f16 n=1 c=8 kind=dgrad moments=out", "writes no moments"},
      {"layernorm f16 n=0 c=8 kind=dgrad affine=1", "at least one pixel"},
      {"gemm f16 m=8 n=8 k=8 epilogue=relu_grad+silu_grad", "both read the tensor saved"},
      {"conv f16 n=1 c=8 k=8 w=4 s=1 epilogue=moments+relu", "last step"},
      {"gemm f16 m=0 n=8 k=8 epilogue=sums", "no pixels"}};
  for (const auto& each : cases)
    EXPECT_THAT([&] { parse_problem(each.first); }, ThrowsMessage<InputError>(HasSubstr(each.second)));
}

class Norms : public OnEither {
 protected:
  static std::map<std::string, Values> run(const std::string& problem, const std::map<std::string, Values>& inputs,
                                           const std::string& pin = "") {
    return run_on(device(), request_for(device(), problem, pin), inputs);
  }
};
WS_ON_BOTH_DEVICES(Norms);

TEST_P(Norms, TheReferenceKeepsItsAccuracyOverALongSumOfFewValues) {
  const Request request = request_for(device(), "groupnorm f64 n=2 c=1182 h=2 w=24 layout=nchw eps=2");
  const Candidate candidate = propose(request).candidates.front();
  EXPECT_THAT(failures(device(), request.problem, {&candidate, 1}), ElementsAre());
}

auto near(const Values& expected, double error = 1e-6) { return Pointwise(DoubleNear(error), expected); }

TEST_P(Norms, WorkedExamples) {
  const Values x{1, 7, 3, -1};  // two rows of two channels
  const auto y = [&](const char* problem) { return run(problem, {{"x", x}})["y"]; };
  EXPECT_THAT(y("layernorm f32 n=2 c=2 eps=0"), near({-1, 1, 1, -1}));
  EXPECT_THAT(y("rmsnorm f32 n=2 c=2 eps=11"), near({1.0 / 6, 7.0 / 6, 0.75, -0.25}));
  EXPECT_THAT(y("l2norm f32 n=2 c=2 eps=4"), near({std::sqrt(0.02), std::sqrt(0.98), 0.75, -0.25}));
  EXPECT_THAT(y("batchnorm f32 n=2 c=2 eps=0"), near({-1, 1, 1, -1}));
  auto both = run("groupnorm f32 n=1 c=2 w=2 eps=0.25 moments=out", {{"x", x}});
  EXPECT_THAT(both["y"], near({-0.5, 1.5, 1.0 / 6, -7.0 / 6}));
  EXPECT_THAT(both["moments"], near({2, 1, 3, 16}));
  EXPECT_THAT(run("groupnorm f32 n=1 c=2 w=2 eps=0 moments=given", {{"x", x}, {"moments", {0, 2, 2, 4}}})["y"],
              near({0, 3, 1, -1}));
}

/// Central differences of the forward norm in f64 are an independent measure of its gradient.
TEST_P(Norms, GradientsAreThoseOfTheForwardNorm) {
  const Values x{1, 7, 3, -1, 2, 0.5, -4, 6}, dy{0.5, -1, 2, 3, -2, 1, 4, 0.25}, weight{2, -3};
  for (const std::string name : {"groupnorm", "batchnorm", "layernorm", "rmsnorm", "l2norm"}) {
    const std::string text = name + " f64 n=2 c=2 w=2 eps=3";
    const auto slope = [&](const char* operand, size_t index) {
      constexpr double kStep = 1e-5;
      double difference = 0;
      for (const double sign : {1.0, -1.0}) {
        std::map<std::string, Values> inputs{{"x", x}, {"scale", weight}, {"bias", {0, 0}}};
        inputs[operand][index] += sign * kStep;
        const Values y = run(text + " epilogue=scale+bias", inputs)["y"];
        difference += sign * std::inner_product(y.begin(), y.end(), dy.begin(), 0.0);
      }
      return difference / (2 * kStep);
    };
    auto got = run(text + " kind=dgrad affine=1", {{"x", x}, {"dy", dy}, {"weight", weight}});
    for (const auto& [result, operand] : {std::pair{"dx", "x"}, {"dweight", "scale"}, {"dbias", "bias"}})
      for (size_t i = 0; i < got.at(result).size(); ++i)
        EXPECT_NEAR(got[result][i], slope(operand, i), 1e-8) << name << result;
  }
}

TEST_P(Norms, AGradientIsRightWhereTheMeanIsFarFromZero) {
  Values near_zero, far, dy;
  for (int i = 0; i < 4 * 900; ++i) {
    near_zero.push_back(i * 37 % 29 / 8.0 - 1.75);
    far.push_back(near_zero.back() + 1000);
    dy.push_back(i * 11 % 13 - 5);
  }
  for (const char* text :
       {"groupnorm f32 n=2 c=4 w=450 groups=2", "batchnorm f32 n=900 c=4", "layernorm f32 n=900 c=4"}) {
    const auto gradients = [&](const Values& x) {
      return run(fmt::format("{} kind=dgrad affine=1", text), {{"x", x}, {"dy", dy}, {"weight", {1, 2, -1, 0.5}}});
    };
    auto expected = gradients(near_zero), got = gradients(far);
    EXPECT_THAT(got["dx"], near(expected["dx"], 2e-3)) << text;
    EXPECT_THAT(got["dweight"], near(expected["dweight"], 0.1)) << text;
  }
}

TEST_P(Norms, GradientsMatchTheReferenceKernel) {
  for (const char* text : {"groupnorm f16 n=3 c=12 w=70 groups=2 kind=dgrad affine=1 vectors=f32 epilogue=residual",
                           "batchnorm bf16 n=3 c=8 h=5 w=16 kind=dgrad affine=1 moments=given",
                           "l2norm f32 n=2 c=10 w=32 layout=nchw kind=dgrad affine=1 epilogue=joint_moments"}) {
    const Request request = request_for(device(), text);
    const Executable executable(device(), request.problem, propose(request).candidates.front().recipe());
    const std::unique_ptr<Queue> queue = device().make_queue();
    EXPECT_EQ(Checker(device(), *queue, request.problem, Checker::By::kernel).check(executable), std::nullopt) << text;
  }
}

/// With few multiprocessors a block takes many rows. The pins have sharers within a warp and across several.
TEST_P(Norms, AGradientAddsUpItsAffineGradientsAsItGoes) {
  for (const auto& [text, pin] : {std::pair{"layernorm bf16 n=77 c=776", "norm:sharers=64"},
                                  {"rmsnorm f16 n=301 c=40 vectors=f32 epilogue=residual", "norm:sharers=2"},
                                  {"rmsnorm f32 n=13 c=1100", "norm:sharers=256"},
                                  {"l2norm f64 n=2 c=9 h=11 w=13", "norm:sharers=8"}}) {
    Request request = request_for(device(), fmt::format("{} kind=dgrad affine=1", text), pin);
    request.target.multiprocessors = 2;
    const Candidate first = propose(request).candidates.front();
    EXPECT_EQ(first.recipe().passes.size(), 2) << text;
    EXPECT_THAT(failures(device(), request.problem, {&first, 1}), IsEmpty());
  }
}

/// Three groups of four channels: one far from zero, one constant, and one with a NaN.
TEST_P(Norms, FarMeansConstantsAndNanStayInTheirGroups) {
  constexpr int kPixels = 700;
  constexpr double kConstant = 1234.567F;
  Values x;
  for (int i = 0; i < 12 * kPixels; ++i)
    x.push_back(i % 12 / 4 == 1 ? kConstant : i / 12 % 2 == 0 ? 999.125 : 1001.125);
  x[12 * 345 + 9] = std::nan("");
  for (const auto& [keys, pin] : {std::pair{"moments=out", "norm:passes=1"},
                                  {"moments=out", "norm:passes=3,split=5"},
                                  {"", "norm:kept=1,split=2"}}) {
    auto got = run(fmt::format("groupnorm f32 n=1 c=12 w={} groups=3 {}", kPixels, keys), {{"x", x}}, pin);
    for (size_t i = 0; i < x.size(); ++i) {
      if (i % 12 < 4) ASSERT_NEAR(got["y"][i], x[i] - 1000.125, 1e-4) << pin;
      else if (i % 12 < 8) ASSERT_EQ(got["y"][i], 0) << pin;
      else ASSERT_TRUE(std::isnan(got["y"][i])) << pin;
    }
    if (*keys == 0) continue;
    EXPECT_NEAR(got["moments"][1], 1, 1e-4) << pin;
    EXPECT_THAT(std::span(got["moments"]).subspan(8, 2), ElementsAre(kConstant, 0)) << pin;
  }
}

TEST_P(Norms, FarMeansConstantsAndNanStayInTheirPixels) {
  constexpr size_t kChannels = 70;
  Values x;
  for (size_t i = 0; i < 3 * kChannels; ++i)
    x.push_back(i / kChannels == 1 ? 1234.567F : i % 2 == 0 ? 999.125 : 1001.125);
  x.back() = std::nan("");
  const Values y = run(fmt::format("layernorm f32 n=3 c={}", kChannels), {{"x", x}})["y"];
  for (size_t i = 0; i < kChannels; ++i) {
    ASSERT_NEAR(y[i], x[i] - 1000.125, 1e-4);
    ASSERT_EQ(y[kChannels + i], 0);
    ASSERT_TRUE(std::isnan(y[2 * kChannels + i]));
  }
}

TEST_P(Norms, NeedNoWorkspaceAndMatchTheReferenceKernel) {
  for (const char* text : {"groupnorm f16 n=2 c=1200 w=9 groups=2 moments=out",  // groups wider than a block
                           "batchnorm bf16 n=3 c=8 h=20 w=16 layout=nchw moments=given",
                           "batchnorm f32 n=3 c=5 w=600 moments=out epilogue=scale+residual",
                           "l2norm f16 n=2 c=40 w=30 out=s8 alpha=100 epilogue=moments"}) {
    Request request = request_for(device(), text);
    request.max_workspace = 0;
    const Executable executable(device(), request.problem, propose(request).candidates.front().recipe());
    EXPECT_EQ(executable.workspace_bytes(), 0) << text;
    const std::unique_ptr<Queue> queue = device().make_queue();
    EXPECT_EQ(Checker(device(), *queue, request.problem, Checker::By::kernel).check(executable), std::nullopt) << text;
  }
}

TEST_P(Norms, HopperMeasuresItsResultInTheEpilogue) {
  if (device().target().sm != 90) GTEST_SKIP() << "not a Hopper GPU";
  const std::vector<std::pair<std::string, std::string>> cases{
      // Ragged patches, and a cluster whose second tile lies past the last image.
      {"f16 n=3 h=13 w=11 k=72 r=3 s=3 pad=1 epilogue=bias+moments",
       "load=halo,tile=256x64x16,patch=16x16,cluster=2x1"},
      {"bf16 n=2 h=20 w=9 k=96 r=3 s=3 pad=1 epilogue=residual+moments",
       "load=halo,tile=128x96x16,teams=2,warps=4x1x1"},
      // A batch whose tiles span several images, and images that span several tiles, in two columns.
      {"f16 n=29 h=4 w=12 k=16 r=3 s=3 pad=1 out=f32 epilogue=batch_moments", "load=im2col,tile=256x16x16,warps=4x1x1"},
      {"bf16 n=3 h=40 w=16 k=200 r=1 s=1 epilogue=sums", "load=matrix,tile=128x192x16,warps=8x1x1"},
      // A backward pass: norm_x as the only input, and beside others.
      {"f16 n=2 h=19 w=30 k=16 r=3 s=3 pad=1 kind=dgrad beta=2 epilogue=joint_moments",
       "load=halo,tile=64x16x16,teams=2"},
      {"bf16 n=3 w=333 k=128 s=1 epilogue=residual+relu_grad+batch_joint_moments",
       "load=matrix,tile=64x64x16,teams=2"}};
  for (const auto& [text, pin] : cases) {
    Request request = request_for(device(), "conv " + text + " c=16", "hopper:moments=fused," + pin);
    request.target.multiprocessors = 5;
    const Candidate first = propose(request).candidates.front();
    EXPECT_THAT(failures(device(), request.problem, {&first, 1}), IsEmpty());
  }
}

TEST_P(Norms, ADepthwiseLayerMeasuresItsResultInTheEpilogue) {
  if (device().target().sm != 90) GTEST_SKIP() << "not a Hopper GPU";
  for (const auto& [text, pin] :
       {std::pair{"epilogue=bias+silu+sums", "patch=3x16,warps=1x4x1"},
        {"epilogue=moments", "patch=4x8,warps=2x4x1"},
        {"kind=dgrad epilogue=clamp_grad:0:1+batch_joint_moments", "patch=8x16,warps=2x4x1"}}) {
    Request request =
        request_for(device(), fmt::format("conv f16 n=3 c=40 k=40 groups=40 h=11 w=19 r=3 s=3 pad=1 {}", text),
                    fmt::format("groups_tma:moments=fused,{}", pin));
    request.target.multiprocessors = 3;
    const Candidate first = propose(request).candidates.front();
    EXPECT_THAT(failures(device(), request.problem, {&first, 1}), IsEmpty());
  }
}

TEST_P(Norms, MomentsOfAResultFarFromZeroDoNotCancel) {
  constexpr size_t kPixels = 200;
  Values x(16 * kPixels), w(16 * 8), bias(8, 1000);
  for (size_t i = 0; i < kPixels; ++i) x[16 * i] = i % 2 == 0 ? -1 : 1;
  w[0] = 1;  // the other filters give a constant
  for (const char* pin : {"moments=separate", "moments=fused"}) {
    if (device().target().sm != 90 && std::string_view(pin) == "moments=fused") continue;
    const Values moments = run(fmt::format("conv f16 n=1 c=16 w={} k=8 s=1 epilogue=bias+moments", kPixels),
                               {{"x", x}, {"w", w}, {"bias", bias}}, pin)["moments"];
    EXPECT_THAT(std::span(moments).first(4), ElementsAre(DoubleNear(1000, 1e-4), DoubleNear(1, 1e-4), 1000, 0)) << pin;
  }
}

TEST_P(Norms, TheCheckerCatchesAWrongVariance) {
  const Request request = request_for(device(), "groupnorm f32 n=1 c=4 w=600 groups=2", "norm:passes=1");
  const Candidate right = propose(request).candidates.front();
  const Candidate unbiased = planted(right, device(), "variance", "const Real variance = moments.variance() * 1.001F;");
  EXPECT_THAT(failures(device(), request.problem, {&right, 1}), IsEmpty());
  EXPECT_THAT(failures(device(), request.problem, {&unbiased, 1}), ElementsAre(HasSubstr("elements are wrong")));
}

TEST_P(Norms, TheCheckerCatchesAWrongGradient) {
  const Request request = request_for(device(), "batchnorm f32 n=600 c=4 kind=dgrad moments=given");
  const Candidate right = propose(request).candidates.front();
  const Candidate wrong =
      planted(right, device(), "slope", "const Real slope = moments.covariance() * factor * factor * 1.01F;");
  EXPECT_THAT(failures(device(), request.problem, {&right, 1}), IsEmpty());
  EXPECT_THAT(failures(device(), request.problem, {&wrong, 1}), ElementsAre(HasSubstr("elements are wrong")));
}

}  // namespace
}  // namespace ws::test
