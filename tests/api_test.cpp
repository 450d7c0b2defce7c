// The public API, as a program uses it.
#include <thread>

#include "support.hpp"
#include "warpsmith/warpsmith.hpp"

namespace ws::test {
namespace {

using warpsmith::DType;
using Shape = std::vector<std::int64_t>;

class Api : public OnEither {
 protected:
  /// Device memory that a test can fill and read.
  struct Array {
    Buffer buffer;
    DType type;

    void* at(int element = 0) const {
      return reinterpret_cast<void*>(buffer.address() + size_t(element) * bytes_of(Type(type)));
    }
    warpsmith::Tensor view(Shape shape, Shape strides = {}, int first = 0) const {
      return {at(first), type, std::move(shape), std::move(strides)};
    }
  };

  void SetUp() override {
    OnEither::SetUp();
    if (!IsSkipped()) queue_ = device().make_queue();
  }

  Array array(const Values& values, DType type = DType::f16) {
    const std::string bytes = encode_all(Type(type), values);
    Array result{Buffer(device(), bytes.size()), type};
    queue_->upload(result.buffer.address(), bytes);
    return result;
  }
  Values read(const Array& from) {
    return decode_all(Type(from.type), queue_->download(from.buffer.address(), from.buffer.bytes()));
  }
  Stream stream() const { return queue_->stream(); }
  Queue& queue() { return *queue_; }

  static warpsmith::Options options(std::string kernel = "") {
    return {.device = on_gpu() ? warpsmith::kCurrentGpu : warpsmith::kEmulator, .kernel = std::move(kernel)};
  }

 private:
  std::unique_ptr<Queue> queue_;
};
WS_ON_BOTH_DEVICES(Api);

TEST_P(Api, GemmReadsLayoutsAndPitchesOffTheViews) {
  const Array a = array({1, 2, 3, 4, 5, 6}), b = array({1, 10, 100, 2, 20, 200}), bias = array({0.5, -1000}),
              d = array(Values(6, 7));
  warpsmith::gemm(a.view({2, 3}), b.view({3, 2}, {1, 3}), d.view({2, 2}, {3, 1}),
                  {.steps = "bias+relu", .bias = bias.view({2})}, stream(), options());
  EXPECT_THAT(read(d), ElementsAre(321.5, 0, 7, 654.5, 308, 7));
}

TEST_P(Api, GemmBroadcastsAnInputWithoutABatchAxis) {
  const Array a = array({1, 2, 3, 4}), b = array({1, 10}), d = array(Values(2));
  warpsmith::gemm(a.view({2, 1, 2}), b.view({2, 1}), d.view({2, 1, 1}), {}, stream(), options());
  EXPECT_THAT(read(d), ElementsAre(21, 43));
}

TEST_P(Api, AnInPlaceGemmAddsToItsOutput) {
  const Array ones = array(Values(256UL * 256, 1)), d = array(Values(256UL * 256, 1));
  const Shape square{256, 256};
  warpsmith::gemm(ones.view(square), ones.view(square), d.view(square), {.beta = 1, .c = d.view(square)}, stream(),
                  options());
  EXPECT_THAT(read(d), ::testing::Each(257));
}

TEST_P(Api, EachPointerMayBeOffByOneElement) {
  for (int shifted = 0; shifted < 4; ++shifted) {
    const Array a = array(Values(65, 1)), b = array(Values(65, 2)), bias = array(Values(9, 3)),
                d = array(Values(65, 19));
    queue().set(d.buffer.address() + 2, 0, 126);
    warpsmith::gemm(a.view({8, 8}, {}, shifted == 0), b.view({8, 8}, {}, shifted == 1),
                    d.view({8, 8}, {}, shifted == 2), {.steps = "bias", .bias = bias.view({8}, {}, shifted == 3)},
                    stream(), options());
    EXPECT_THAT(read(d), ::testing::Each(19)) << shifted;
  }
}

TEST_P(Api, TheOneCallFormBringsItsOwnWorkspace) {
  const Array a = array(Values(8UL * 1024, 1)), d = array(Values(64));
  warpsmith::gemm(a.view({8, 1024}), a.view({1024, 8}), d.view({8, 8}), {}, stream(), options("split=4"));
  EXPECT_THAT(read(d), ::testing::Each(1024));
}

TEST_P(Api, ConvTakesEitherOrderOfAxes) {
  // Two channels of three pixels, channels last in memory.
  const Array x = array({1, 0, 2, 0, 3, 1}), w = array({1, 0, 10, 100}), y = array(Values(3));
  warpsmith::conv(x.view({1, 3, 2}), w.view({1, 2, 2}), y.view({1, 3, 1}), {.pad = {1}, .pad_after = {0}}, {}, stream(),
                  options());
  EXPECT_THAT(read(y), ElementsAre(10, 21, 132));
  warpsmith::conv(x.view({1, 2, 3}, {6, 1, 2}), w.view({1, 2, 2}, {4, 1, 2}), y.view({1, 1, 2}),
                  {.layout = warpsmith::Layout::nchw}, {.alpha = 2}, stream(), options());
  EXPECT_THAT(read(y), ElementsAre(42, 264, 132));
}

TEST_P(Api, ConvComputesBothGradients) {
  const Array x = array({1, 2, 3}), w = array({1, 10}), y = array({1, 2}), dx = array(Values(3)), dw = array(Values(2));
  warpsmith::conv(y.view({1, 2, 1}), w.view({1, 2, 1}), dx.view({1, 3, 1}), {.kind = warpsmith::ConvKind::dgrad}, {},
                  stream(), options());
  warpsmith::conv(x.view({1, 3, 1}), y.view({1, 2, 1}), dw.view({1, 2, 1}), {.kind = warpsmith::ConvKind::wgrad}, {},
                  stream(), options());
  EXPECT_THAT(read(dx), ElementsAre(1, 12, 20));
  EXPECT_THAT(read(dw), ElementsAre(5, 8));
}

TEST_P(Api, Pools) {
  const Array x = array({1, 2, 3, 4, 5}, DType::f32), y = array(Values(3), DType::f32);
  warpsmith::pool(x.view({1, 5, 1}), y.view({1, 3, 1}),
                  {.kind = warpsmith::PoolKind::average, .window = {2}, .stride = {2}, .ceil = true}, stream(),
                  options());
  EXPECT_THAT(read(y), ElementsAre(1.5, 3.5, 5));
}

TEST_P(Api, ANormsGradientGivesThoseOfItsWeightAndBias) {
  const Array x = array({1, 3}, DType::f32), dy = array({4, 0}, DType::f32), dx = array(Values(2), DType::f32);
  const Array weight = array({8}, DType::f32), dweight = array({0}, DType::f32), dbias = array({0}, DType::f32);
  warpsmith::norm_gradient(
      dy.view({2, 1}), x.view({2, 1}), dx.view({2, 1}), {.kind = warpsmith::NormKind::batch, .eps = 3},
      warpsmith::Affine{weight.view({1}), dweight.view({1}), dbias.view({1})}, {}, stream(), options());
  EXPECT_THAT(read(dx), ElementsAre(6, -6));
  EXPECT_THAT(read(dweight), ElementsAre(-2));
  EXPECT_THAT(read(dbias), ElementsAre(4));
}

TEST_P(Api, ANormTakesTheMomentsThatAConvolutionWrote) {
  const Array x = array({1, 3}, DType::f32), w = array({1, 2}, DType::f32), y = array(Values(4), DType::f32);
  const Array moments = array(Values(4), DType::f32), z = array(Values(4), DType::f32),
              bias = array({10, 20}, DType::f32);
  const auto layout = warpsmith::Layout::nchw;
  warpsmith::conv(x.view({1, 1, 2}), w.view({2, 1, 1}), y.view({1, 2, 2}), {.layout = layout},
                  {.steps = "moments", .moments = moments.view({1, 2, 2})}, stream(), options());
  EXPECT_THAT(read(moments), ElementsAre(2, 1, 4, 4));
  warpsmith::norm(y.view({1, 2, 2}), z.view({1, 2, 2}),
                  {.groups = 2, .eps = 0, .layout = layout, .given_moments = moments.view({1, 2, 2})},
                  {.steps = "bias", .bias = bias.view({2})}, stream(), options());
  EXPECT_THAT(read(z), ElementsAre(9, 11, 19, 21));
}

TEST_P(Api, TensorsThatDoNotFitAreRefused) {
  const Array a = array(Values(64)), d = array(Values(64, 7)), wide = array(Values(64), DType::f32);
  const auto refused = [&](const warpsmith::ConstTensor& b, const warpsmith::Epilogue& epilogue, const char* why) {
    EXPECT_THAT(
        [&] {
          warpsmith::gemm(a.view({2, 3}), b, d.view({2, 4}), epilogue, stream(), options());
        },
        ThrowsMessage<InputError>(HasSubstr(why)));
  };
  refused(a.view({5, 4}), {}, "b has shape [5, 4]");
  refused(wide.view({3, 4}), {}, "b is f32, and must be f16");
  refused(a.view({3, 4}, {1}), {}, "has 1 strides");
  refused(a.view({3, 4}), {.steps = "bias"}, "needs bias");
  refused(a.view({3, 4}), {.bias = a.view({4})}, "a bias tensor that no step uses");
  refused(d.view({3, 4}), {}, "overlaps b");
  EXPECT_THAT(read(d), ::testing::Each(7));
}

TEST_P(Api, DisjointSlicesOfOneBufferAreLegal) {
  const Array both = array({1, 2, 0, 0, 3, 4, 0, 0}), b = array({1, 0, 0, 10});
  warpsmith::gemm(both.view({2, 2}, {4, 1}), b.view({2, 2}), both.view({2, 2}, {4, 1}, 2), {}, stream(), options());
  EXPECT_THAT(read(both), ElementsAre(1, 2, 1, 20, 3, 4, 3, 40));
  EXPECT_THROW(
      warpsmith::gemm(both.view({2, 2}, {4, 1}), b.view({2, 2}), both.view({2, 2}, {4, 1}, 1), {}, stream(), options()),
      InputError);
}

TEST_P(Api, APlanChecksItsArguments) {
  const warpsmith::Plan plan(warpsmith::Problem("gemm f16 m=8 n=8 k=512"), options("split=2"));
  const Array a = array(Values(8UL * 512 + 8, 1)), d = array(Values(64)), scratch = array(Values(1024));
  const warpsmith::Workspace workspace{scratch.at(), scratch.buffer.bytes()};
  const auto refused = [&](std::initializer_list<warpsmith::Argument> operands, warpsmith::Workspace given,
                           const char* why) {
    EXPECT_THAT([&] { plan.run(operands, stream(), given); }, ThrowsMessage<InputError>(HasSubstr(why)));
  };
  refused({{"a", a.at()}, {"d", d.at()}}, workspace, "operand b is missing");
  refused({{"a", a.at()}, {"b", a.at()}, {"y", d.at()}}, workspace, "no operand 'y'");
  refused({{"a", a.at()}, {"b", a.at(2)}, {"d", d.at()}}, workspace, "Plan with align=4");
  refused({{"a", a.at()}, {"b", a.at()}, {"d", d.at()}}, {}, "needs 512 bytes of workspace");
  refused({{"a", a.at()}, {"b", a.at()}, {"d", scratch.at()}}, workspace, "the workspace (at");
  plan.run({{"a", a.at()}, {"b", a.at()}, {"d", d.at()}}, stream(), workspace);
  EXPECT_THAT(read(d), ::testing::Each(512));
  EXPECT_EQ(warpsmith::Plan(plan.problem(), options(plan.kernel())).kernel(), plan.kernel());
}

TEST_P(Api, ThreadsWithoutAContextShareAPlan) {
  const warpsmith::Plan plan(warpsmith::Problem("gemm f16 m=64 n=64 k=64"), options());
  const Array ones = array(Values(4096, 1));
  std::vector<Array> results;
  results.reserve(4);
  for (int i = 0; i < 4; ++i) results.push_back(array(Values(4096)));
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (const Array& d : results)
      threads.emplace_back([&] { plan.run({{"a", ones.at()}, {"b", ones.at()}, {"d", d.at()}}, stream()); });
  }
  for (const Array& d : results) EXPECT_THAT(read(d), ::testing::Each(64));
}

TEST_P(Api, AFirstCallCanBeCapturedInAGraph) {
  if (!on_gpu()) GTEST_SKIP() << "the emulator has no graphs";
  const Array a = array(Values(24UL * 1024, 1)), d = array(Values(24UL * 24));
  const auto graph = queue().record([&] {
    warpsmith::gemm(a.view({24, 1024}), a.view({1024, 24}), d.view({24, 24}), {.steps = "mul:0.5"}, stream(),
                    options("split=2"));
  });
  EXPECT_THAT(read(d), ::testing::Each(0));
  graph->replay();
  EXPECT_THAT(read(d), ::testing::Each(512));
}

TEST_P(Api, TunesAndProfilesOnlyOnAGpu) {
  const ScratchHome home;
  const warpsmith::Problem problem("gemm f16 m=64 n=64 k=16 beta=1");
  if (!on_gpu()) {
    EXPECT_THROW(warpsmith::tune(problem, warpsmith::Effort::quick, options()), InputError);
    EXPECT_THROW(warpsmith::profile(warpsmith::Plan(problem, options())), InputError);
    EXPECT_FALSE(fs::exists(home.path() / "tuning.db"));
    return;
  }
  const warpsmith::TuneResult tuned = warpsmith::tune(problem);
  const warpsmith::Plan plan(problem);
  EXPECT_EQ(plan.kernel(), tuned.kernel);
  EXPECT_NEAR(warpsmith::profile(plan).us, tuned.us, tuned.us);
  const Array ones = array(Values(1024, 1)), d = array(Values(4096));
  warpsmith::profile(
      plan,
      {.warmup = 2, .iterations = 5, .operands = {{"a", ones.at()}, {"b", ones.at()}, {"c", d.at()}, {"d", d.at()}}});
  EXPECT_THAT(read(d), ::testing::Each(7 * 16));
}

TEST(PublicProblem, ListsItsOperands) {
  const warpsmith::Problem problem("conv fp16 n=2 c=8 h=5 w=6 k=4 r=3 s=3 stride=1 epilogue=bias out=f32");
  EXPECT_EQ(problem.text(), "conv f16 n=2 c=8 h=5 w=6 k=4 r=3 s=3 out=f32 epilogue=bias");
  EXPECT_EQ(problem.flops(), 2.0 * 2 * 3 * 4 * 4 * 72);
  const std::vector<warpsmith::OperandInfo> operands = problem.operands();
  ASSERT_EQ(operands.size(), 4);
  EXPECT_EQ(operands[2].name, "y");
  EXPECT_THAT(operands[2].shape, ElementsAre(2, 3, 4, 4));
  EXPECT_EQ(operands[2].bytes, 96 * 4);
  EXPECT_TRUE(operands[2].is_output);
  EXPECT_EQ(operands[3].type, DType::f32);
}

}  // namespace
}  // namespace ws::test
