// Chosen problems against the reference. A failing line pastes into `warpsmith check`.
#include "support.hpp"

namespace ws::test {
namespace {

using ::testing::IsEmpty;

class Kernels : public OnEither {
 protected:
  /// Checks the first `count` candidates.
  static void expect_right(const std::string& text, const std::string& pin = "", size_t count = 1) {
    if (Pin(pin).family() == "hopper" && device().target().sm != 90) return;
    const Request request = request_for(device(), text, pin);
    std::vector<Candidate> candidates = propose(request).candidates;
    candidates.resize(std::min(count, candidates.size()));
    EXPECT_THAT(failures(device(), request.problem, candidates), IsEmpty());
  }
};
WS_ON_BOTH_DEVICES(Kernels);

TEST_P(Kernels, EveryCandidateForARaggedGemmInEachLayout) {
  for (const char* layout : {"nn", "nt", "tn", "tt"})
    expect_right(fmt::format("gemm f16 m=200 n=136 k=72 layout={}", layout), "", SIZE_MAX);
}

TEST_P(Kernels, EveryCandidateForAPaddedConvolutionOnEachLoader) {
  for (const char* pin : {"hopper:load=im2col", "hopper:load=halo", "mma", "simt"})
    expect_right("conv bf16 n=2 c=72 h=19 w=21 k=40 r=3 s=3 pad=1 epilogue=bias+residual+relu", pin, SIZE_MAX);
}

TEST_P(Kernels, TheWholeChainOnEachLoader) {
  const std::string chain = "beta=0.5 epilogue=scale+bias+residual:2+copy:3+gate+silu+copy:1";
  for (const char* out : {"f16", "f32"}) {
    expect_right(fmt::format("gemm f16 m=130 n=136 k=200 batch=2 out={} {}+row_bias", out, chain),
                 "hopper:tile=128x128x64,staging=1,split=1");
    for (const char* pin : {"hopper:load=im2col,split=1", "hopper:load=halo"})
      expect_right(fmt::format("conv f16 n=2 c=16 h=9 w=9 k=24 r=3 s=3 pad=2 dilation=2 out={} {}", out, chain), pin);
  }
}

TEST_P(Kernels, AwkwardProblems) {
  for (const char* text :
       {"gemm f16 m=0 n=8 k=8", "conv f16 n=0 c=8 h=4 w=4 k=8 r=1 s=1 kind=wgrad",
        "gemm f16 m=257 n=64 k=64 strides_a=320x1 strides_d=80x1",
        // TMA would write on to the end of the row's last 16 bytes.
        "gemm f16 m=64 n=35 k=512 layout=nt strides_d=40x1", "gemm bf16 m=16 n=256 k=16384",
        "gemm f16 m=64 n=64 k=64 batch=3 strides_b=0x64x1", "conv f16 n=2 c=90 h=9 w=9 k=45 r=2 s=2 stride=2 pad=1",
        "conv f16 n=1 c=8 h=2 w=2 k=8 r=5 s=5 pad=2", "conv bf16 n=3 c=64 h=7 w=8 k=64 r=1 s=1 stride=2",
        "conv f32 n=1 c=1 h=10 w=10 k=1 r=3 s=3 pad=1:0",
        "conv f16 n=2 c=144 h=9 w=10 k=144 r=3 s=3 pad=1 stride=2 groups=144 epilogue=bias+relu6",
        "conv bf16 n=1 c=3 h=20 w=22 k=16 r=7 s=7 pad=3 stride=2",
        // Past the ranges of TMA's im2col mode.
        "conv f16 n=1 c=8 h=3 w=300 k=8 r=1 s=2 pad=0x140 stride=1x9 dilation=1x270",
        // Channel slices of wider tensors.
        "conv f16 n=1 c=16 h=8 w=8 k=16 r=3 s=3 pad=1 strides_x=3072x384x48x1 strides_y=2048x256x32x1"})
    expect_right(text, "", 3);
}

TEST_P(Kernels, AStridedGradientInPhases) {
  for (const char* pin : {"hopper:load=halo,phases=4", "hopper:load=im2col,phases=4", "mma:phases=4", "mma:phases=1"})
    expect_right("conv f16 n=2 c=24 h=11 w=10 k=16 r=3 s=3 stride=2 pad=1 kind=dgrad epilogue=bias+residual", pin);
  expect_right("conv f16 n=2 c=16 h=8 w=8 k=16 r=1 s=1 stride=2 kind=dgrad beta=1", "hopper:phases=4");
  expect_right("conv f32 n=1 c=3 w=20 k=2 s=5 stride=4 dilation=2 pad=3:-1 kind=dgrad mode=flip layout=nchw",
               "phases=4");
  expect_right("conv f16 n=1 c=16 h=9 w=9 k=16 r=3 s=3 stride=2 groups=16 kind=dgrad", "direct:phases=4");
}

TEST_P(Kernels, UpsamplingByACopyAndByFolding) {
  const std::string text = "conv bf16 n=2 c=16 h=5 w=6 k=24 r=3 s=3 pad=1 upsample=2 epilogue=bias+residual";
  for (const char* pin : {"hopper:load=halo", "hopper:load=im2col"}) expect_right(text, pin);
  for (const char* pin : {"hopper:phases=4", "mma:phases=4"}) expect_right(text + " math=fast", pin);
  expect_right("conv f32 n=1 c=3 h=4 w=5 k=2 r=2 s=5 pad=0:1x3 upsample=2x3 mode=flip layout=nchw math=fast",
               "phases=6");
}

TEST_P(Kernels, AFilterGradientOnTheCopyEngine) {
  expect_right("conv f16 n=3 c=64 h=9 w=11 k=40 r=3 s=3 pad=1 kind=wgrad", "hopper", 6);
  expect_right("conv bf16 n=2 c=128 d=3 h=7 w=6 k=20 t=2 r=1 s=2 stride=1x2x2 kind=wgrad beta=1", "hopper:cluster=2x2");
}

TEST_P(Kernels, ResultsThatTheCopyEngineCannotWrite) {
  for (const char* text :
       {"gemm f16 m=150 n=77 k=64 layout=nt batch=2 beta=2 epilogue=bias+residual+copy:2+gate",
        "gemm s8 m=70 n=35 k=64 layout=nt out=s8 beta=1", "gemm bf16 m=70 n=66 k=64 layout=nt out=f32 strides_d=67x1",
        "conv f16 n=3 c=16 h=7 w=7 k=40 r=3 s=3 layout=nchw epilogue=residual",
        "conv f16 n=2 c=16 h=7 w=7 k=64 r=3 s=3 strides_y=9000x640x64x1"})
    for (const char* pin : {"hopper:passes=1", "hopper:passes=2"}) expect_right(text, pin);
}

TEST_P(Kernels, GroupsOnTheCopyEngine) {
  for (const char* pin : {"hopper:load=halo", "hopper:load=im2col", "hopper:load=im2col,split=2"}) {
    expect_right("conv f16 n=2 c=48 h=9 w=10 k=96 r=3 s=3 pad=1 groups=3 epilogue=bias+relu", pin);
    expect_right("conv tf32 n=1 c=48 h=9 w=10 k=32 r=2 s=3 groups=2 layout=nchw", pin);
  }
}

TEST_P(Kernels, ASplitSumInOneKernel) {
  for (const char* family : {"mma", "simt"}) {
    const std::string text = "gemm f16 m=70 n=40 k=500 batch=2 beta=1 epilogue=bias+relu",
                      pin = fmt::format("{}:split=4,serial=1", family);
    EXPECT_EQ(propose(request_for(device(), text, pin)).candidates[0].recipe().passes.size(), 1);
    expect_right(text, pin);
  }
}

TEST_P(Kernels, PinsAsPyCutlassUsersWriteThem) {
  if (device().target().sm < 80) GTEST_SKIP() << "four such stages need more shared memory";
  expect_right("conv f16 n=1 c=128 h=14 w=14 k=128 r=3 s=3 pad=1 out=f32",
               "tile=128x128x64,stages=4,warps=2x2x1,instruction=16x8x16");
}

using LargeProblems = OnGpu;

TEST_F(LargeProblems, PassTheLimitsOfGridsAnd32BitOffsets) {
  for (const char* text : {"gemm f16 m=8 n=8 k=8 batch=65537", "gemm f32 m=3 n=2 k=5 batch=65537",
                           "conv bf16 n=1 c=16 d=124 h=1282 w=722 k=16 t=1 r=3 s=3",
                           "conv f16 n=1 c=514 h=2048 w=2048 k=1 r=3 s=3 pad=1 out=f32",
                           "maxpool f16 n=70 c=32 d=100 h=100 w=100 t=5 r=5 s=5 stride=5",
                           "conv f16 n=1 c=8 h=370 w=370 k=8 r=363 s=363"}) {
    const Request request = request_for(device(), text);
    EXPECT_THAT(failures(device(), request.problem, std::vector{propose(request).candidates.front()}), IsEmpty());
  }
}

}  // namespace
}  // namespace ws::test
