// Pooling's gradient, on values worked out by hand. The property tests draw the rest.
#include "support.hpp"

namespace ws::test {
namespace {

using ::testing::IsEmpty;
using ::testing::NanSensitiveDoubleEq;
using ::testing::Pointwise;

class PoolGradients : public OnEither {
 protected:
  /// Each of the problem's `channels` has the same values.
  static void expect(const std::string& problem, const std::string& pin, const std::map<std::string, Values>& inputs,
                     const Values& dx, size_t channels = 1) {
    const auto repeated = [&](const Values& values) {
      Values all;
      for (const double value : values) all.insert(all.end(), channels, value);
      return all;
    };
    std::map<std::string, Values> given;
    for (const auto& [name, values] : inputs) given[name] = repeated(values);
    const std::string text = fmt::format("{} n=1 c={} kind=dgrad", problem, channels);
    EXPECT_THAT(run_on(device(), request_for(device(), text, pin), given).at("dx"),
                Pointwise(NanSensitiveDoubleEq(), repeated(dx)))
        << text << " on " << pin;
  }
};
WS_ON_BOTH_DEVICES(PoolGradients);

TEST_P(PoolGradients, GoToTheFirstOfEqualMaximaAndTheLastNan) {
  const double nan = not_a_number(), low = -infinity();
  // The windows are (pad, low, low), (low, 3, 3), (3, nan, nan), (nan, 9, -0) and (-0, 0, pad).
  const std::map<std::string, Values> inputs{{"x", {low, low, 3, 3, nan, nan, 9, -0.0, 0}}, {"dy", {1, 2, 4, 8, nan}}};
  const Values dx{1, 0, 2, 0, 0, 12, 0, nan, 0};
  expect("maxpool f32 w=9 s=3 stride=2 pad=1", "pixels=1,passes=1", inputs, dx);
  expect("maxpool f16 w=9 s=3 stride=2 pad=1", "passes=1", inputs, dx, 2);
  expect("maxpool bf16 w=9 s=3 stride=2 pad=1", "passes=2", inputs, dx, 8);
}

TEST_P(PoolGradients, KeepThatOrderAmongTheSharersOfAWindow) {
  constexpr size_t kWidth = 600;
  const auto expect_winner = [](const std::map<size_t, double>& values, size_t winner) {
    Values x(kWidth, -infinity()), dx(kWidth, 0);
    for (const auto& [place, value] : values) x[place] = value;
    dx[winner] = 5;
    expect("maxpool f64 w=600 s=600", "sharers=256", {{"x", x}, {"dy", {5}}}, dx);
    expect("maxpool f16 w=600 s=600", "sharers=32", {{"x", x}, {"dy", {5}}}, dx, 8);
  };
  expect_winner({}, 0);
  expect_winner({{70, -0.0}, {257, 0}, {599, 0}}, 70);
  expect_winner({{1, 9}, {200, not_a_number()}, {300, not_a_number()}, {599, 9}}, 300);
}

TEST_P(PoolGradients, DropWhatThePaddingWins) {
  expect("maxpool f32 w=2 s=2 pad=1 border=zero", "", {{"x", {0, -1}}, {"dy", {1, 2, 4}}}, {2, 0});
  expect("avgpool f32 w=2 s=2 pad=1", "", {{"dy", {2, 4, 8}}}, {3, 6});
}

TEST_P(PoolGradients, DivideByTheCellsThatCount) {
  expect("avgpool f32 w=2 s=2 pad=1 border=skip", "", {{"dy", {2, 4, 8}}}, {4, 10});
  expect("avgpool f32 w=4 s=2 stride=2 pad=0:-1 ceil=1", "", {{"dy", {2, 4}}}, {1, 1, 4, 0});
}

TEST_P(PoolGradients, OfLargeWindowsAndVolumesMatchTheReference) {
  for (const auto& [problem, pin] :
       {std::pair{"maxpool f16 n=1 c=8 h=18 w=17 r=17 s=16 kind=dgrad", "passes=2"},  // more taps than a byte holds
        {"maxpool f32 n=2 c=3 d=3 h=18 w=17 t=3 r=11 s=9 stride=4 pad=1 layout=nchw kind=dgrad", "sharers=256"},
        {"maxpool bf16 n=3 c=16 h=18 w=17 r=17 s=17 pad=1 border=zero kind=dgrad", "sharers=32"},
        {"maxpool bf16 n=2 c=8 d=4 h=5 w=6 t=2 r=2 s=2 stride=2 kind=dgrad epilogue=gate+residual", ""},
        {"avgpool f16 n=2 c=16 h=7 w=7 r=7 s=7 kind=dgrad", ""}}) {
    const Request request = request_for(device(), problem, pin);
    EXPECT_THAT(failures(device(), request.problem, propose(request).candidates), IsEmpty());
  }
}

TEST(PoolGradientPlans, FindMaximaOnceIfWindowsOverlapAndThereIsAWorkspace) {
  const auto first = [](const char* window, size_t max_workspace) {
    Request request = request_for(emulator(), fmt::format("maxpool bf16 n=64 c=64 h=112 w=112 kind=dgrad {}", window));
    request.max_workspace = max_workspace;
    return propose(request).candidates.front();
  };
  EXPECT_EQ(first("r=3 s=3 stride=2 pad=1", SIZE_MAX).recipe().workspace_bytes, 64 * 64 * 56 * 56);
  EXPECT_EQ(first("r=3 s=3 stride=2 pad=1", 0).recipe().passes.size(), 1);
  EXPECT_EQ(first("r=2 s=2 stride=2", SIZE_MAX).recipe().passes.size(), 1);
}

TEST(PoolGradientText, WhatCannotBeIsRefused) {
  for (const auto& [text, cause] : {std::pair{"maxpool s8 n=1 c=1 w=4 s=2 kind=dgrad", "takes f16, bf16, f32 or f64"},
                                    {"maxpool f16 n=1 c=1 w=4 s=2 kind=wgrad", "wgrad"},
                                    {"maxpool f16 n=1 c=1 w=4 s=2 epilogue=relu", "no beta or epilogue"},
                                    {"avgpool f16 n=1 c=1 w=4 s=2 kind=dgrad strides_x=4x1x1", "no operand 'x'"}})
    EXPECT_THAT([text = text] { parse_problem(text); }, ThrowsMessage<InputError>(HasSubstr(cause)));
}

}  // namespace
}  // namespace ws::test
