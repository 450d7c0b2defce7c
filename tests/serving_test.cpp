// The library inside a long-lived process: bundles, never compiling, the memory pool, threads and contexts.
#include <malloc.h>

#include <thread>

#include "bundle/bundle.hpp"
#include "device/cuda/context.hpp"
#include "jit/nvrtc.hpp"
#include "support.hpp"
#include "warpsmith/warpsmith.h"
#include "warpsmith/warpsmith.hpp"

namespace ws::test {
namespace {

using warpsmith::DType;

warpsmith::Options options_for(const Device& device, const std::string& kernel = "") {
  return {.device = device.ordinal().value_or(warpsmith::kEmulator), .kernel = kernel};
}

/// A product of ones, each of whose sums must come to k.
class Ones {
 public:
  Ones(Device& device, Queue& queue, i64 m, i64 n, i64 k)
      : queue_(queue), m_(m), n_(n), k_(k), ones_(device, 2 * std::max(m, n) * k), d_(device, 4 * m * n) {
    queue.upload(ones_.address(), encode_all(Type::f16, Values(std::max(m, n) * k, 1)));
  }

  void launch(const warpsmith::Options& options, Stream stream) const {
    const void* ones = reinterpret_cast<void*>(ones_.address());
    warpsmith::gemm({ones, DType::f16, {m_, k_}}, {ones, DType::f16, {k_, n_}},
                    {reinterpret_cast<void*>(d_.address()), DType::f32, {m_, n_}}, {}, stream, options);
  }
  bool is_right() const {
    return decode_all(Type::f32, queue_.download(d_.address(), d_.bytes())) == Values(m_ * n_, double(k_));
  }
  bool runs_right(const warpsmith::Options& options) const {
    queue_.set(d_.address(), 0, d_.bytes());
    launch(options, queue_.stream());
    return is_right();
  }

 private:
  Queue& queue_;
  i64 m_, n_, k_;
  Buffer ones_, d_;
};

class Serving : public OnEither {
 protected:
  void TearDown() override {
    if (IsSkipped()) return;
    warpsmith::allow_compiling(true);
    warpsmith::limit_memory({}, options_for(device()));
  }

  fs::path write_bundle(const Bundle::Files& files) const {
    fs::create_directories(home_.path() / "bundle/cubins");
    for (const auto& [file, bytes] : files) write_file(home_.path() / "bundle" / file, bytes);
    return home_.path() / "bundle";
  }

  ScratchHome home_;
};
WS_ON_BOTH_DEVICES(Serving);

TEST_P(Serving, WithCompilingOffItTakesWhatItHasAndCountsTheMiss) {
  const warpsmith::Options options = options_for(device());
  warpsmith::allow_compiling(false);
  const warpsmith::Problem large("gemm f32 m=2048 n=2048 k=64 epilogue=tanh+tanh"),
      small("gemm f32 m=8 n=8 k=64 epilogue=tanh+tanh");
  const size_t before = warpsmith::misses();
  EXPECT_THAT([&] { warpsmith::Plan(large, options); },
              ThrowsMessage<Error>(HasSubstr("compiling is off, and no kernel at hand")));
  warpsmith::preload({&large, 1}, options);
  const auto entries = [&] { return std::distance(fs::directory_iterator(home_.path() / "kernels"), {}); };
  const auto compiled = entries();
  const Pin preloaded(warpsmith::Plan(large, options).kernel());
  EXPECT_EQ(warpsmith::misses(), before + 1);
  EXPECT_TRUE(preloaded.without("swizzle").admits(Pin(warpsmith::Plan(small, options).kernel())));
  EXPECT_EQ(warpsmith::misses(), before + 2);
  EXPECT_EQ(entries(), compiled);
}

TEST_P(Serving, AVersion1BundleKeepsItsChoicesWhenItsCubinsAreStale) {
  if (device().target().sm != 90) GTEST_SKIP() << "not a Hopper GPU";
  warpsmith::load_bundle(write_bundle({{Bundle::kManifest, test_file("bundle_v1.tsv")}}));
  EXPECT_THAT(warpsmith::Plan(warpsmith::Problem("gemm f32 m=72 n=56 k=40"), options_for(device())).kernel(),
              HasSubstr("simt:tile=128x32x16"));
  warpsmith::allow_compiling(false);
  EXPECT_THAT([&] { warpsmith::Plan(warpsmith::Problem("gemm f64 m=7 n=5 k=3 epilogue=tanh"), options_for(device())); },
              ThrowsMessage<Error>(HasSubstr("is from another release")));
}

TEST_P(Serving, ADamagedBundleIsRefused) {
  Bundle bundle(sources_hash());
  bundle.add_cubin(device().target(), {"entry", "text"}, "code");
  const auto refused = [&](const char* from, const char* to, const char* why) {
    Bundle::Files files = bundle.files();
    for (auto& file : files) file.second = replace_all(file.second, from, to);
    EXPECT_THAT([&] { warpsmith::load_bundle(write_bundle(files)); }, ThrowsMessage<InputError>(HasSubstr(why)));
  };
  refused("code", "cod", "is damaged");
  refused("end\n", "", "is cut short");
  refused("bundle 1", "bundle 2", "from a later release");
  refused("cubin\tsm_", "cubin\t../sm_", "is not an architecture");
}

TEST_P(Serving, ThePoolCountsAndCaps) {
  const std::unique_ptr<Queue> queue = device().make_queue();
  const Ones ones(device(), *queue, 16, 16, 2048);
  const warpsmith::Options options = options_for(device()), split = options_for(device(), "split=4");
  warpsmith::limit_memory({.initial = 1 << 20}, options);
  EXPECT_TRUE(ones.runs_right(split));
  EXPECT_EQ(warpsmith::memory_use(options).bytes, 0);
  EXPECT_GE(warpsmith::memory_use(options).peak, 4 * 16 * 16 * 4);
  warpsmith::limit_memory({.cap = 0}, options);
  EXPECT_TRUE(ones.runs_right(options));
  EXPECT_THAT([&] { ones.runs_right(split); }, ThrowsMessage<InputError>(HasSubstr("over the cap of 0")));
  EXPECT_THROW(warpsmith::limit_memory({2, 1}, options), InputError);
}

TEST(MemoryPool, RefusesWhatWouldPassItsCapAndRecovers) {
  const std::shared_ptr<Device> device = make_emulator(parse_target("h100"));
  device->memory().set_limits(0, 1000);
  {
    const Buffer held(*device, 600);
    EXPECT_THAT([&] { Buffer(*device, 600); },
                ThrowsMessage<Error>(HasSubstr("600 B is in use, and the memory cap is 1000 B")));
    EXPECT_EQ(device->memory().in_use(), 600);
  }
  const Buffer whole(*device, 1000);
  EXPECT_EQ(device->memory().peak(), 1000);
}

TEST(CApi, ReportsMistakesByCodeAndMessage) {
  warpsmith_options* options = nullptr;
  ASSERT_EQ(warpsmith_options_create(&options), WARPSMITH_OK);
  warpsmith_options_set_device(options, WARPSMITH_EMULATOR);
  std::array<float, 3> x{1, 2, 3}, w{1, 10}, y{};
  const std::array<int64_t, 3> three{1, 3, 1}, two{1, 2, 1};
  const warpsmith_tensor image{x.data(), WARPSMITH_F32, 3, three.data()},
      filter{w.data(), WARPSMITH_F32, 3, two.data()}, out{y.data(), WARPSMITH_F32, 3, two.data()};
  const warpsmith_convolution flipped{.flip = 1};
  EXPECT_EQ(warpsmith_conv(&image, &filter, &out, &flipped, nullptr, nullptr, options), WARPSMITH_OK);
  EXPECT_THAT(y, ElementsAre(12, 23, 0));
  const float half = 0.5;
  const warpsmith_named_tensor scalar{"tensor_scale", {&half, WARPSMITH_F32, 0, nullptr}};
  const warpsmith_epilogue scaled{.alpha = 1, .steps = "tensor_scale", .tensors = &scalar, .count = 1};
  EXPECT_EQ(warpsmith_conv(&image, &filter, &out, &flipped, &scaled, nullptr, options), WARPSMITH_OK);
  EXPECT_THAT(y, ElementsAre(6, 11.5, 0));
  const warpsmith_pooling mean{.window = &two[1], .kind = WARPSMITH_AVERAGE};
  EXPECT_EQ(warpsmith_pool(&image, &out, &mean, 2, nullptr, options), WARPSMITH_OK);
  EXPECT_THAT(y, ElementsAre(3, 5, 0));
  std::array<float, 2> moments{};
  const std::array<int64_t, 3> pair{1, 1, 2};
  const warpsmith_tensor written{moments.data(), WARPSMITH_F32, 3, pair.data()};
  const warpsmith_normalisation batch{.kind = WARPSMITH_BATCH_NORM, .eps = 15.75, .written_moments = &written};
  const warpsmith_tensor row{x.data(), WARPSMITH_F32, 3, two.data()};
  EXPECT_EQ(warpsmith_norm(&row, &out, &batch, nullptr, nullptr, options), WARPSMITH_OK);
  EXPECT_THAT(y, ElementsAre(-0.125, 0.125, 0));
  EXPECT_THAT(moments, ElementsAre(1.5, 0.25));

  const auto refused = [](warpsmith_status status, const char* why) {
    EXPECT_EQ(status, WARPSMITH_BAD_INPUT);
    EXPECT_THAT(warpsmith_last_error(), HasSubstr(why));
  };
  warpsmith_tensor odd = image;
  odd.type = 99;
  warpsmith_plan* plan = nullptr;
  refused(warpsmith_gemm(&image, nullptr, &out, nullptr, nullptr, options), "b is null");
  refused(warpsmith_conv(&odd, &filter, &out, nullptr, nullptr, nullptr, options), "type is 99");
  refused(warpsmith_plan_create("gemm f16 m=1", options, &plan), "n is missing");
  refused(warpsmith_plan_run(plan, nullptr, 0, nullptr, nullptr, 0), "plan is null");
  refused(warpsmith_tune("gemm f16 m=1 n=1 k=1", WARPSMITH_EFFORT_QUICK, options, nullptr), "results, not speed");
  refused(warpsmith_load_bundle("/dev/null/bundle"), "cannot load the bundle");
  warpsmith_options_destroy(options);
}

void on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::jthread> threads(count);
  for (int i = 0; i < count; ++i) threads[i] = std::jthread([&, i] { EXPECT_NO_THROW(work(i)); });
}

using Driver = OnGpu;

TEST_F(Driver, AFirstCallLeavesAStrictCaptureValid) {
  const ScratchHome home;
  const cuda::Driver& cu = cuda::driver();
  const std::unique_ptr<Queue> queue = device().make_queue();
  const Ones ones(device(), *queue, 24, 40, 1024);
  auto* stream = CUstream(queue->stream());
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;  // the queue has relaxed it
  cu.cuThreadExchangeStreamCaptureMode(&mode);
  ASSERT_EQ(cu.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
  ones.launch(options_for(device(), "simt:stages=5,split=2"), stream);
  ASSERT_EQ(cu.cuStreamEndCapture(stream, &graph), CUDA_SUCCESS);
  ASSERT_EQ(cu.cuGraphInstantiateWithFlags(&executable, graph, 0), CUDA_SUCCESS);
  EXPECT_FALSE(ones.is_right());
  cu.cuGraphLaunch(executable, stream);
  EXPECT_TRUE(ones.is_right());
  cu.cuGraphExecDestroy(executable), cu.cuGraphDestroy(graph);
}

TEST_F(Driver, EachGpuServesItsOwnContext) {
  if (gpu_count() < 2) GTEST_SKIP() << "only one GPU";
  for (int ordinal = 0; ordinal < 2; ++ordinal) {
    const std::unique_ptr<Queue> queue = gpu(ordinal).make_queue();
    EXPECT_TRUE(Ones(gpu(ordinal), *queue, 64, 64, 2048).runs_right({}));
    EXPECT_EQ(warpsmith::Plan(warpsmith::Problem("gemm f16 m=64 n=64 k=2048 out=f32")).device(), ordinal);
  }
  EXPECT_EQ(cuda::current_device(), -1);
}

TEST_F(Driver, ASplitSumGivesTheSameBitsOnEveryRunAndStream) {
  for (const char* pin : {"split=8", "mma:split=8,serial=1"}) {
    const Request request = request_for(device(), "gemm bf16 m=16 n=64 k=4096", pin);
    const Executable executable(device(), request.problem, propose(request).candidates[0].recipe());
    std::set<std::string> results;
    std::mutex mutex;
    const auto repeat = [&] {
      const std::unique_ptr<Queue> queue = device().make_queue();
      const OperandSet set(device(), *queue, needed_operands(request.problem), 16);
      DataKernels(device(), *queue).fill(set, request.problem, Data::normal, 1);
      const Buffer workspace(device(), executable.workspace_bytes());
      Addresses addresses = set.addresses();
      addresses[kWorkspace] = workspace.address();
      for (int i = 0; i < 20; ++i) {
        queue->set(addresses[kOut], i, 2048);
        executable.run(addresses, queue->stream());
        const std::string bits = queue->download(addresses[kOut], 2048);
        const std::lock_guard lock(mutex);
        results.insert(bits);
      }
    };
    on_threads(3, [&](int /*thread*/) { repeat(); });
    EXPECT_EQ(results.size(), 1) << pin;
  }
}

/// WARPSMITH_SOAK_SECONDS makes it longer.
TEST_F(Driver, EightThreadsOnThreeStreamsGetRightResults) {
  const auto seconds = std::chrono::seconds(std::stoi(environment("WARPSMITH_SOAK_SECONDS").value_or("2")));
  const std::array queues{device().make_queue(), device().make_queue(), device().make_queue()};
  const std::array others{
      "conv f16 n=1 c=64 h=9 w=9 k=64 r=3 s=3 pad=1 epilogue=bias+relu", "conv f16 n=1 c=3 h=20 w=20 k=32 r=3 s=3",
      "conv bf16 n=1 c=32 h=14 w=14 k=32 r=3 s=3 groups=32", "maxpool f16 n=1 c=16 h=9 w=9 r=3 s=3"};
  on_threads(8, [&](int thread) {
    const cuda::ContextScope scope(*device().ordinal());
    const Ones ones(device(), *queues[thread % 3], 24 + 8 * thread, 40 + thread % 2, 512);
    const std::array pins{"", "mma:split=2", "mma:split=4,serial=1", "simt"};
    const Request other = request_for(device(), others[thread % others.size()]);
    const Executable executable(device(), other.problem, propose(other).candidates[0].recipe());
    const Checker checker(device(), *queues[thread % 3], other.problem);
    const auto end = std::chrono::steady_clock::now() + seconds;
    for (size_t turn = 0; turn < pins.size() || std::chrono::steady_clock::now() < end; ++turn) {
      ASSERT_TRUE(ones.runs_right(options_for(device(), pins[(turn + thread) % pins.size()])));
      ASSERT_EQ(checker.check(executable), std::nullopt);
    }
  });
  EXPECT_EQ(warpsmith::memory_use().bytes, 0);
}

using Concurrency = OnGpu;

/// Its results are not read, so it also runs where launches compute nothing.
TEST_F(Concurrency, MemoryLevelsOffOverManyShapes) {
  const ScratchHome home;
  const int shapes = std::stoi(environment("WARPSMITH_SOAK_SHAPES").value_or("20000"));
  const Buffer a(device(), 1 << 20), d(device(), 1 << 20);
  const auto run_shapes = [&](int parity) {
    on_threads(8, [&](int thread) {
      for (int shape = thread; shape < shapes / 2; shape += 8) {
        const i64 m = 1 + shape % 100 * 2 + parity, k = 8 * (1 + shape / 100);
        const void* input = reinterpret_cast<void*>(a.address());
        warpsmith::gemm({input, DType::f16, {m, k}}, {input, DType::f16, {k, 64}},
                        {reinterpret_cast<void*>(d.address()), DType::f16, {m, 64}}, {}, nullptr, {.kernel = "mma"});
        if (shape % 1000 == 0) warpsmith::allow_compiling(true);
      }
    });
    return double(mallinfo2().uordblks);
  };
  const double half = run_shapes(0), whole = run_shapes(1);
  if (shapes / 2 > 4096) {  // which fills the cache of plans
    EXPECT_LE(whole, 1.15 * half);
  }
  EXPECT_EQ(warpsmith::memory_use().bytes, 0);
  const cuda::ContextScope scope(*device().ordinal());
  cuda::driver().cuStreamSynchronize(nullptr);  // before the buffers go
}

}  // namespace
}  // namespace ws::test
