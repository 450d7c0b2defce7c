// Winograd's kernels: their results, their error, and the guard that keeps f16's range out of both.
#include "abi/winograd.hpp"

#include <cmath>
#include <numeric>
#include <random>

#include "problem/operands.hpp"
#include "support.hpp"
#include "tune/choice.hpp"

namespace ws::test {
namespace {

/// A forward layer in packed tensors, with its exact results.
struct WinogradLayer {
  Problem problem;
  Values x, w;

  explicit WinogradLayer(const std::string& text) : problem(parse_problem(text + " math=fast")) {
    std::mt19937 random(1);
    std::normal_distribution<double> normal;
    const std::vector<Operand> operands = all_operands(problem);
    x.resize(operands[kFirst].elements());
    w.resize(operands[kSecond].elements());
    for (double& value : x) value = normal(random);
    for (double& value : w) value = normal(random) / std::sqrt(double(problem.terms()));
  }

  Values run(Device& device, const std::string& pin) const {
    return run_on(device, {problem, device.target(), Pin(pin)}, {{"x", x}, {"w", w}}).at("y");
  }

  /// Calls `visit(output, x, w)` for each pixel under each output's window, with its offsets in the tensors.
  template <class Visit>
  void for_each_tap(const Visit& visit) const {
    const Conv& p = *problem.conv();
    for (i64 output = 0; output < p.output_pixels() * p.k; ++output) {
      for (i64 tap = 0; tap < p.taps(); ++tap) {
        i64 rest = output / p.k, taps_left = tap, pixel = 0, step = 1;
        bool inside = true;
        for (int i = 2; i >= 0; --i) {
          const i64 at = rest % p.outputs(i) + taps_left % p.axes[i].window - p.axes[i].before;
          inside = inside && at >= 0 && at < p.axes[i].size;
          pixel += at * step;
          step *= p.axes[i].size;
          rest /= p.outputs(i);
          taps_left /= p.axes[i].window;
        }
        if (inside) visit(output, (rest * step + pixel) * p.c, (output % p.k * p.taps() + tap) * p.c);
      }
    }
  }

  Values exact() const {
    const Values a = decode_all(problem.dtype, encode_all(problem.dtype, x));
    const Values b = decode_all(problem.dtype, encode_all(problem.dtype, w));
    const Conv& p = *problem.conv();
    Values y(p.output_pixels() * p.k);
    for_each_tap(
        [&](i64 output, i64 i, i64 j) { y[output] = std::inner_product(&a[i], &a[i] + p.c, &b[j], y[output]); });
    return y;
  }
};

double relative_rms_error(const Values& got, const Values& want, size_t first, size_t end, size_t step) {
  double errors = 0, squares = 0;
  for (size_t i = first; i < end; i += step) {
    errors += (got[i] - want[i]) * (got[i] - want[i]);
    squares += want[i] * want[i];
  }
  return std::sqrt(errors / squares);
}

void scale_part(Values& values, size_t first, size_t count, double factor) {
  for (double& value : std::span(values).subspan(first, count)) value *= factor;
}

size_t launches(const Recipe& recipe) {
  return std::ranges::count_if(recipe.passes, [](const Pass& pass) { return pass.when.unprepared; });
}

class Winograd : public OnEither {
 protected:
  static constexpr const char* kImage = "n=2 c=32 h=11 w=9 k=16 r=3 s=3 pad=1";
  static constexpr const char* kVideo = "n=2 c=32 d=5 h=4 w=6 k=16 t=3 r=3 s=3 pad=2:0x1x1";

  void SetUp() override {
    OnEither::SetUp();
    if (!IsSkipped() && device().target().sm != 90) GTEST_SKIP() << "no wgmma";
  }

  static std::string narrow(int outputs) {
    return fmt::format("tile=128x16x32,patch=8x16,cluster=1x1,winograd={}", outputs);
  }

  /// Returns how many bands it ran in.
  static size_t expect_right(const std::string& text, const std::string& pin, size_t cap = SIZE_MAX) {
    Request request = request_for(device(), text + " math=fast", pin);
    request.max_workspace = cap;
    const Candidate candidate = propose(request).candidates.front();
    EXPECT_THAT(failures(device(), request.problem, {&candidate, 1}), ElementsAre()) << text << " on " << pin;
    EXPECT_LE(candidate.recipe().workspace_bytes, cap) << text;
    return launches(candidate.recipe()) / 3;
  }

  /// Each image's each channel must be about as good as bf16 allows, on its own scale.
  static void expect_accurate(const WinogradLayer& layer, int outputs, const std::string& what) {
    const Values got = layer.run(device(), narrow(outputs)), want = layer.exact();
    const size_t columns = layer.problem.conv()->k, image = want.size() / layer.problem.conv()->n;
    for (size_t first = 0; first < want.size(); first += image)
      for (size_t column = 0; column < columns; ++column)
        ASSERT_LT(relative_rms_error(got, want, first + column, first + image, columns), 0x1p-8) << what;
  }
};
WS_ON_BOTH_DEVICES(Winograd);

TEST_P(Winograd, TakesEachAxisKindAndEpilogue) {
  expect_right("conv bf16 n=2 c=96 d=7 h=9 w=18 k=104 t=3 r=3 s=3 pad=2:0x1x1 epilogue=bias+residual+silu",
               "tile=128x96x64,cluster=2x1,winograd=4");
  expect_right("conv f16 n=3 c=40 h=37 w=7 k=64 r=3 s=3 pad=1 kind=dgrad alpha=0.5 beta=2 epilogue=gate+copy:2+relu",
               "tile=128x32x64,staging=1,winograd=4");
  expect_right(
      "conv f16 n=2 c=64 h=18 w=12 k=136 r=3 s=2 dilation=1x3 pad=0:3x1 mode=flip out=bf16 epilogue=residual "
      "strides_residual=136x0x0x1",
      "tile=128x128x64,winograd=2");
  expect_right("conv bf16 n=2 c=64 h=37 w=18 k=136 r=3 s=3 pad=1 epilogue=bias+residual", "tile=128x128x64,winograd=4");
  expect_right(fmt::format("conv bf16 {} epilogue=moments", kImage), narrow(4) + ",moments=separate");
}

/// Each block takes several tiles of each image. With the guard's limit lowered, the fallback has to write the same
/// parts.
TEST_P(Winograd, MeasuresMomentsInItsEpilogue) {
  for (const auto& [shape, outputs] : {std::pair{"h=70 w=19 pad=1", 4}, {"d=5 t=3 h=9 w=6 pad=2:0x1x1", 2}}) {
    Request request =
        request_for(device(), fmt::format("conv bf16 n=2 c=32 k=24 r=3 s=3 {} epilogue=moments math=fast", shape),
                    narrow(outputs) + ",moments=fused");
    request.target.multiprocessors = 9;
    Recipe recipe = propose(request).candidates.front().recipe();
    const std::unique_ptr<Queue> queue = device().make_queue();
    const Checker checker(device(), *queue, request.problem);
    EXPECT_EQ(checker.check({device(), request.problem, recipe}), std::nullopt) << shape;
    std::memset(&recipe.passes[1].arguments[offsetof(winograd::transform::Arguments, input.highest_peak)], 0,
                sizeof(int));
    recipe.passes[recipe.main_pass].rounding_variance = 0;  // which only the direct kernel can meet
    EXPECT_EQ(checker.check({device(), request.problem, recipe}), std::nullopt) << shape;
  }
}

TEST_P(Winograd, TakesAnySizeAndPadding) {
  std::mt19937 random(2);
  const auto draw = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
  for (int i = 0; i < (on_gpu() ? 24 : 8); ++i) {
    const std::string axes = i % 2 == 0 ? fmt::format("h={} pad={}:{}x1", draw(4, 40), draw(0, 3), draw(0, 3))
                                        : fmt::format("d={} t=3 h={} pad={}:{}x{}x1", draw(4, 9), draw(3, 10),
                                                      draw(0, 3), draw(0, 3), draw(0, 2));
    expect_right(fmt::format("conv bf16 n={} c=32 w={} k=32 r=3 s=3 {} kind={}", draw(1, 3), draw(1, 20), axes,
                             i % 8 < 4 ? "fprop" : "dgrad"),
                 narrow(i % 4 < 2 ? 4 : 2));
  }
}

TEST_P(Winograd, KeepsToACapInBands) {
  EXPECT_EQ(expect_right("conv bf16 n=2 c=32 h=70 w=9 k=16 r=3 s=3 pad=1", narrow(4), 50 << 10), 6);
  EXPECT_EQ(expect_right("conv bf16 n=1 c=32 d=7 h=20 w=6 k=16 t=3 r=3 s=3 pad=2:0x1x1", narrow(4), 80 << 10), 6);
  EXPECT_EQ(expect_right("conv bf16 n=2 c=32 d=3 h=9 w=6 k=16 t=1 r=3 s=3 pad=1:-1x1x1", narrow(4)), 1);
}

/// With few multiprocessors, each thread of the transform takes several groups.
TEST_P(Winograd, WalksDownGroups) {
  Request request = request_for(device(), "conv bf16 n=2 c=32 h=43 w=48 k=16 r=3 s=3 pad=1 math=fast", narrow(4));
  request.target.multiprocessors = 1;
  const Candidate candidate = propose(request).candidates.front();
  winograd::transform::Arguments arguments;
  std::memcpy(&arguments, candidate.recipe().passes[1].arguments.data(), sizeof(arguments));
  EXPECT_NE(arguments.input.groups % arguments.input.walk, 0);
  EXPECT_THAT(failures(device(), request.problem, {&candidate, 1}), ElementsAre());
}

TEST_P(Winograd, HasATightBoundOfItsOwnInTheChecker) {
  const std::string text = fmt::format("conv f16 {} math=fast", kImage);
  const Problem problem = parse_problem(text);
  const std::unique_ptr<Queue> queue = device().make_queue();
  const Checker checker(device(), *queue, problem);
  const auto recipe_for = [&](const std::string& more) {
    return propose(request_for(device(), text + more, narrow(4))).candidates.front().recipe();
  };
  Recipe recipe = recipe_for("");
  EXPECT_EQ(checker.check({device(), problem, recipe}), std::nullopt);
  EXPECT_NE(checker.check({device(), problem, recipe_for(" alpha=1.005")}), std::nullopt);
  recipe.passes[recipe.main_pass].rounding_variance = 0;
  EXPECT_NE(checker.check({device(), problem, recipe}), std::nullopt);
}

TEST_P(Winograd, IsAboutAsAccurateAsTheDirectKernel) {
  for (const auto& [type, most] : {std::pair{"bf16", 1.15}, {"f16", 3.0}}) {
    const WinogradLayer layer(fmt::format("conv {} n=1 c=32 h=32 w=32 k=16 r=3 s=3 pad=1", type));
    const Values want = layer.exact();
    // No kernel does better than to round the exact result.
    const Values rounded = decode_all(layer.problem.out, encode_all(layer.problem.out, want));
    for (const int outputs : {4, 2}) {
      const double ratio = relative_rms_error(layer.run(device(), narrow(outputs)), want, 0, want.size(), 1) /
                           relative_rms_error(rounded, want, 0, want.size(), 1);
      RecordProperty(fmt::format("{}_{}", type, outputs), fmt::to_string(ratio));
      EXPECT_LT(ratio, most) << type << " " << outputs;
      EXPECT_GT(ratio, 1.003) << "the guard sent ordinary values to the direct kernel";
    }
  }
}

TEST_P(Winograd, GuardsEachColumnOfAGradient) {
  const Request request =
      request_for(device(), "conv bf16 n=1 c=32 h=8 w=4 k=32 r=3 s=3 pad=1 kind=dgrad math=fast", narrow(4));
  Values w(32UL * 9 * 32, 1);
  for (size_t i = 5; i < w.size(); i += 32) w[i] = 0x1p-30;
  const Values x = run_on(device(), request, {{"y", Values(8UL * 4 * 32, 1)}, {"w", w}}).at("x");
  constexpr size_t kInnerPixel = 4 + 1;
  EXPECT_EQ(x[kInnerPixel * 32 + 4], 9 * 32);
  EXPECT_EQ(x[kInnerPixel * 32 + 5], 9 * 32 * 0x1p-30);
}

TEST_P(Winograd, LosesNothingToHugeOrTinyValues) {
  for (const auto& [shape, outputs] : {std::pair{kImage, 4}, {kVideo, 2}}) {
    const WinogradLayer plain(fmt::format("conv bf16 {}", shape));
    const size_t image = plain.x.size() / 2, filter = plain.w.size() / 16;
    for (const double factor : {0x1p20, 0x1p-20, 0x1p12, 0x1p-9, 0x1p-12}) {
      for (const bool all : {true, false}) {
        const std::string what = fmt::format("{}, {} by {}", shape, all ? "all" : "one", factor);
        WinogradLayer layer = plain;
        scale_part(layer.x, all ? 0 : image, all ? 2 * image : image, factor);
        expect_accurate(layer, outputs, "images of " + what);
        layer = plain;
        scale_part(layer.w, all ? 0 : 5 * filter, all ? 16 * filter : filter, factor);
        expect_accurate(layer, outputs, "filters of " + what);
      }
    }
  }
}

/// The outlier's own group is held to the bound of docs/kernels.md, and all else to the usual error.
TEST_P(Winograd, KeepsOutliersWithinItsBound) {
  for (const double outlier : {300.0, -0x1p13, 0x1p20, 0x1p100}) {
    WinogradLayer layer(fmt::format("conv bf16 {}", kImage));
    constexpr i64 kRow = 5, kColumn = 4, kWidth = 9, kFilters = 16;
    const double largest_w = std::ranges::max(layer.w);
    layer.x[(kRow * kWidth + kColumn) * 32 + 7] = outlier;
    const Values got = layer.run(device(), narrow(4)), want = layer.exact();
    for (i64 i = 0; i < std::ssize(want); ++i) {
      const i64 row = i / kFilters / kWidth, column = i / kFilters % kWidth;
      const bool is_near = row / 4 == kRow / 4 && std::abs(column - kColumn) <= 1;
      const bool spreads = is_near && std::abs(outlier) < 0x1p16;
      const double bound = spreads ? 0x1p-5 * std::abs(outlier) * largest_w : 0;  // of its one channel
      ASSERT_NEAR(got[i], want[i], 0.02 + bound + 0x1p-8 * std::abs(want[i])) << outlier << " at " << i;
    }
  }
}

TEST_P(Winograd, KeepsNaNAndInfinityToTheOutputsThatReadThem) {
  for (const auto& [shape, outputs] : {std::pair{kImage, 4}, {kVideo, 2}}) {
    for (const double odd : {not_a_number(), infinity(), -infinity()}) {
      for (const bool in_filter : {false, true}) {
        WinogradLayer layer(fmt::format("conv bf16 {}", shape));
        // The tap that never meets padding, where it would make NaN of a zero.
        const size_t tap = layer.problem.conv()->rank == 2 ? 4 : 22;
        (in_filter ? layer.w[tap * 32 + 3] : layer.x[layer.x.size() / 3]) = odd;
        const Values got = layer.run(device(), narrow(outputs)), want = layer.exact();
        for (size_t i = 0; i < want.size(); ++i) {
          if (std::isfinite(want[i])) ASSERT_NEAR(got[i], want[i], 0.05) << i;
          else ASSERT_TRUE(std::isnan(want[i]) ? std::isnan(got[i]) : got[i] == want[i]) << i << " is " << got[i];
        }
      }
    }
  }
}

TEST_P(Winograd, AddsToItsResidualOnceInEachBand) {
  WinogradLayer layer(fmt::format("conv bf16 {} epilogue=residual", kImage));
  layer.x.back() = 0x1p20;  // only the second band falls back
  const Problem& problem = layer.problem;
  const Recipe recipe = propose({problem, device().target(), Pin(narrow(4)), 32 << 10}).candidates.front().recipe();
  ASSERT_EQ(launches(recipe), 6);
  const Executable executable(device(), problem, recipe);
  const std::unique_ptr<Queue> queue = device().make_queue();
  const OperandSet set(device(), *queue, needed_operands(problem), problem.align);
  const Buffer workspace(device(), executable.workspace_bytes());
  Addresses addresses = set.addresses();
  addresses[kWorkspace] = workspace.address();
  addresses[kFirstFused] = addresses[kOut];
  const Values want = layer.exact();
  queue->upload(addresses[kFirst], encode_all(Type::bf16, layer.x));
  queue->upload(addresses[kSecond], encode_all(Type::bf16, layer.w));
  queue->upload(addresses[kOut], encode_all(Type::bf16, Values(want.size(), 3)));
  executable.run(addresses, queue->stream());
  const Values got = decode_all(Type::bf16, queue->download(addresses[kOut], 2 * want.size()));
  for (size_t i = 0; i < want.size(); ++i) ASSERT_NEAR(got[i], want[i] + 3, 0.05 + 0x1p-8 * std::abs(want[i])) << i;
}

TEST(WinogradPlans, AreChosenOnlyUnderFastMathAndWhereTheyWin) {
  const auto takes_it = [](const std::string& text, const std::string& pin = "", size_t cap = SIZE_MAX) {
    return untuned_choice({parse_problem(text), parse_target("h100"), Pin(pin), cap}).candidate.knobs.has("winograd");
  };
  const std::string video = "conv bf16 n=1 c=384 d=6 h=120 w=208 k=384 t=3 r=3 s=3 pad=0x1x1";
  EXPECT_TRUE(takes_it(video + " math=fast"));
  EXPECT_FALSE(takes_it(video));
  EXPECT_FALSE(takes_it(video + " math=fast", "hopper:tile=128x96x64"));
  EXPECT_FALSE(takes_it(video + " math=fast", "", 0));
  EXPECT_FALSE(takes_it("conv bf16 n=32 c=64 h=56 w=56 k=64 r=3 s=3 pad=1 math=fast"));
  EXPECT_FALSE(takes_it("conv bf16 n=32 c=512 h=7 w=7 k=512 r=3 s=3 pad=1 math=fast"));
  EXPECT_THAT([&] { takes_it(video, "winograd=4"); }, ThrowsMessage<InputError>(HasSubstr("needs math=fast")));
  EXPECT_THAT([&] { takes_it(video + " math=fast", "winograd=3"); }, ThrowsMessage<InputError>(HasSubstr("2 or 4")));
}

}  // namespace
}  // namespace ws::test
