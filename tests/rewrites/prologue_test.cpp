// A convolution with a norm in front: in two passes on any family, and in Winograd's transform.
#include "problem/prologue.hpp"

#include <random>

#include "support.hpp"
#include "tune/choice.hpp"

namespace ws::test {
namespace {

class NormInFront : public OnEither {
 protected:
  static constexpr const char* kNorm = "norm=group norm_groups=8 eps=0.25 prologue=scale+bias+silu";
  static constexpr const char* kWinograd = "tile=128x16x32,patch=8x16,winograd=4";

  void SetUp() override {
    OnEither::SetUp();
    if (!IsSkipped() && device().target().sm != 90) GTEST_SKIP() << "no wgmma";
  }

  static void expect_right(const std::string& text, const std::string& pin, size_t cap = SIZE_MAX) {
    Request request = request_for(device(), text, pin);
    request.max_workspace = cap;
    const Candidate candidate = propose(request).candidates.front();
    EXPECT_THAT(failures(device(), request.problem, {&candidate, 1}), ElementsAre()) << text << " on " << pin;
    EXPECT_LE(candidate.recipe().workspace_bytes, cap) << text;
  }
};
WS_ON_BOTH_DEVICES(NormInFront);

TEST_P(NormInFront, RunsBeforeAnyFamily) {
  expect_right(fmt::format("conv bf16 n=2 c=24 h=5 w=7 k=8 r=3 s=2 stride=2 pad=1 layout=nchw {} vectors=f32 "
                           "epilogue=bias+moments strides_x_moments=100x1x30 strides_x_bias=3",
                           kNorm),
               "simt");
  expect_right(
      "conv f16 n=2 c=2 d=2 h=2 w=3 k=104 t=1 r=2 s=1 pad=2x0x3 mode=flip norm=group norm_groups=2 eps=0.25 "
      "prologue=scale+relu6",
      "simt");
  expect_right("conv f16 n=2 c=8 w=0 k=8 s=1 pad=1 norm=group prologue=bias", "simt");
  expect_right(
      "conv bf16 n=3 c=2 w=40 k=16 s=1 pad=1 norm=group prologue=scale+gelu_tanh beta=1 vectors=f32 "
      "strides_x_scale=2",
      "simt");
}

TEST_P(NormInFront, SharesWinogradsTransform) {
  expect_right(fmt::format("conv bf16 n=2 c=32 h=70 w=9 k=16 r=3 s=3 pad=1 math=fast {} strides_x=30000x400x40x1 "
                           "strides_x_moments=100x1x40 strides_x_scale=2",
                           kNorm),
               kWinograd, 52 << 10);
  expect_right(fmt::format("conv bf16 n=2 c=32 d=5 h=4 w=6 k=16 t=3 r=3 s=3 pad=2:0x1x1 math=fast {}", kNorm),
               kWinograd);
}

TEST_P(NormInFront, IsNotTakenForAnotherByTheChecker) {
  const std::string text =
      "conv bf16 n=2 c=32 h=9 w=9 k=16 r=3 s=3 pad=1 math=fast norm=group prologue=scale+bias+silu";
  const Problem problem = parse_problem(text + " norm_groups=8 eps=0.25");
  const std::unique_ptr<Queue> queue = device().make_queue();
  const Checker checker(device(), *queue, problem);
  const auto verdict = [&](const std::string& more) {
    return checker.check(
        {device(), problem, propose(request_for(device(), text + more, kWinograd)).candidates[0].recipe()});
  };
  EXPECT_EQ(verdict(" norm_groups=8 eps=0.25"), std::nullopt);
  EXPECT_NE(verdict(" norm_groups=4 eps=0.25"), std::nullopt);
  EXPECT_NE(verdict(" norm_groups=8 eps=0.5"), std::nullopt);
}

/// Only the second image falls back, so its bands have to normalise x again, and the first's must not.
TEST_P(NormInFront, GivesTheDirectKernelsResultWhereTheGuardTrips) {
  for (const auto& [shape, cap] :
       {std::pair{"h=40 w=9 pad=1", 52UL << 10}, {"d=5 t=3 h=10 w=6 pad=2:0x1x1", 84UL << 10}}) {
    const Problem problem = parse_problem(fmt::format("conv bf16 n=2 c=32 k=16 r=3 s=3 {} math=fast {}", shape, kNorm));
    std::mt19937 random(3);
    std::map<std::string, Values> inputs;
    for (const Operand& operand : inputs_of(problem)) {
      for (i64 i = 0; i < operand.elements(); ++i)
        inputs[operand.name].push_back(
            std::uniform_real_distribution(operand.slot == kInputMoments ? 0.0 : -1.0, 1.0)(random));
    }
    Values& x = inputs.at("x");
    for (size_t i = x.size() / 2; i < x.size(); ++i) x[i] *= 0x1p20;
    x[x.size() * 3 / 4] = not_a_number();
    const Values got = run_on(device(), {problem, device().target(), Pin(kWinograd), cap}, inputs).at("y");
    const Values want = run_on(device(), {problem, device().target(), Pin("simt")}, inputs).at("y");
    for (size_t i = 0; i < want.size(); ++i) {
      if (std::isnan(want[i])) ASSERT_TRUE(std::isnan(got[i])) << i;
      else
        ASSERT_NEAR(got[i], want[i], (i < want.size() / 2 ? 0.03 : 0.03 * 0x1p20) + 0x1p-7 * std::abs(want[i]))
            << shape << " at " << i;
    }
  }
}

TEST(NormInFrontText, IsReadBackAndSplitsInTwo) {
  const std::string text =
      "conv f16 n=2 c=8 w=5 k=4 s=3 norm=group norm_groups=2 eps=0.5 prologue=scale+silu epilogue=bias "
      "strides_x=80x16x1 strides_x_scale=2";
  const Problem problem = parse_problem(text);
  EXPECT_EQ(to_text(problem), text);
  EXPECT_EQ(tuning_key(parse_tuning_key(tuning_key(problem))), tuning_key(problem));
  EXPECT_EQ(to_text(prologue_alone(problem)),
            "groupnorm f16 n=2 c=8 w=5 groups=2 moments=given eps=0.5 epilogue=scale+silu strides_x=80x16x1 "
            "strides_scale=2");
  EXPECT_EQ(to_text(after_prologue(problem)), "conv f16 n=2 c=8 w=5 k=4 s=3 epilogue=bias");
}

TEST(NormInFrontText, SaysWhatIsWrong) {
  for (const auto& [keys, message] : {std::pair{"prologue=silu", "Add norm=group"},
                                      {"norm=rms", "group"},
                                      {"norm=group norm_groups=3", "norm_groups=3 must divide c=8"},
                                      {"norm=group prologue=bias+scale", "cannot have scale there"},
                                      {"norm=group prologue=relu+silu", "cannot have silu there"},
                                      {"norm=group eps=-1", "must be 0 or more"},
                                      {"norm=group invariant=1", "not batch invariant"},
                                      {"norm=group kind=dgrad", "only for kind=fprop"},
                                      {"norm=group out=f32", "a result of the same type"}}) {
    const std::string text = fmt::format("conv f16 n=2 c=8 w=5 k=4 s=3 {}", keys);
    EXPECT_THAT([&] { parse_problem(text); }, ThrowsMessage<InputError>(HasSubstr(message))) << text;
  }
}

TEST(NormInFrontPlans, ShareTheTransformOnlyUnderFastMath) {
  const std::string text = "conv bf16 n=1 c=256 h=768 w=768 k=256 r=3 s=3 pad=1 norm=group prologue=silu";
  const auto chosen = [](const std::string& text, size_t cap = SIZE_MAX) {
    return untuned_choice({parse_problem(text), parse_target("h100"), Pin(), cap}).candidate;
  };
  EXPECT_TRUE(chosen(text + " math=fast").knobs.has("winograd"));
  EXPECT_EQ(chosen(text).recipe().passes.size(), 2);
  EXPECT_THAT([&] { chosen(text, 0); }, ThrowsMessage<InputError>(HasSubstr("normalised copy of x")));
}

}  // namespace
}  // namespace ws::test
