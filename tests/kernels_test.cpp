// Chosen problems against the reference. A failing line pastes into `warpsmith check`.
#include "pinned.hpp"

namespace ws::test {
namespace {

using ::testing::IsEmpty;

using Kernels = Pinned;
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

TEST_P(Kernels, TheWholeChainInNarrowGroups) {
  for (const char* pin : {"groups_tma:patch=7x16,warps=1x4x1,stages=2", "groups_tma:patch=4x8,warps=1x4x1", "groups"})
    expect_right(
        "conv f16 n=2 c=40 h=19 w=21 k=40 r=3 s=3 pad=1 groups=10 beta=0.5 "
        "epilogue=scale+bias+residual:2+copy:3+gate+silu+copy:1",
        pin);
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

TEST_P(Kernels, PhasesAbreast) {
  for (const char* text :
       {"conv f16 n=2 c=24 h=11 w=10 k=16 r=3 s=3 stride=2 pad=1 kind=dgrad epilogue=bias+residual",  // unequal
        "conv f16 n=2 c=3 h=12 w=12 k=32 r=4 s=4 stride=2 pad=1 kind=dgrad beta=1",  // each packs its filters
        "conv bf16 n=1 c=32 w=99 k=16 s=14 stride=9 pad=3 kind=dgrad epilogue=gate+residual+copy:2",  // three launches
        "conv f16 n=1 c=16 h=9 w=9 k=16 r=2 s=2 stride=3 kind=dgrad epilogue=bias",  // five have no taps
        "conv f16 n=2 c=16 h=5 w=6 k=24 r=3 s=3 pad=1 upsample=2 math=fast"})
    expect_right(text, "hopper:abreast=1");
  const char* even = "conv f16 n=9 c=64 h=48 w=48 k=16 r=4 s=4 stride=2 pad=1 kind=dgrad";
  expect_right(even, "hopper:load=halo,tile=64x32x16,teams=2,cluster=2x1,abreast=1");
}

TEST_P(Kernels, ATransposedConvolutionByCol2im) {
  for (const char* text :
       {"f16 n=2 c=3 h=12 w=13 k=32 r=4 s=4 stride=2 pad=1 beta=1 epilogue=bias+residual+tanh",
        "bf16 n=3 c=2 h=9 w=10 k=24 r=3 s=2 stride=2x3 pad=2:0x1:-1 layout=nchw mode=flip epilogue=bias",
        "f16 n=2 c=1 w=1000 k=18 s=400 stride=100",  // more phases than could be launched
        "s8 n=1 c=5 d=4 h=5 w=6 k=16 t=2 r=3 s=3 stride=2x1x2 pad=1", "f64 n=1 c=2 w=9 k=3 s=5 stride=2"})
    expect_right(fmt::format("conv {} kind=dgrad", text), "col2im=1", 2);
}

TEST_P(Kernels, ASequenceWhoseWindowReachesFar) {
  const std::string far = "conv f16 n=2 c=64 w=700 k=32 s=2 dilation=512 pad=512:0";
  for (const char* pin : {"hopper:load=im2col,cluster=1x1", "hopper:load=im2col,cluster=1x2"}) expect_right(far, pin);
  expect_right(far + " kind=wgrad", "hopper:load=wgrad");
}

TEST_P(Kernels, UpsamplingByACopyAndByFolding) {
  const std::string text = "conv bf16 n=2 c=16 h=5 w=6 k=24 r=3 s=3 pad=1 upsample=2 epilogue=bias+residual";
  for (const char* pin : {"hopper:load=halo", "hopper:load=im2col"}) expect_right(text, pin);
  for (const char* pin : {"hopper:phases=4", "mma:phases=4"}) expect_right(text + " math=fast", pin);
  expect_right("conv f32 n=1 c=3 h=4 w=5 k=2 r=2 s=5 pad=0:1x3 upsample=2x3 mode=flip layout=nchw math=fast",
               "phases=6");
}

TEST_P(Kernels, ADepthwiseFilterGradient) {
  const std::string depthwise = "kind=wgrad c=24 k=24 groups=24 ";
  expect_right("conv f16 n=3 h=13 w=11 r=3 s=3 pad=1 stride=2 " + depthwise, "direct:alignment=4,pixels=4,split=2");
  expect_right("conv bf16 n=2 h=9 w=12 r=7 s=5 pad=3x1 dilation=1x2 mode=flip beta=1 " + depthwise, "direct:split=1");
  expect_right("conv f32 n=2 d=4 h=5 w=6 t=2 r=3 s=2 pad=1 layout=nchw " + depthwise, "direct");
  expect_right("conv s8 n=0 w=9 s=4 " + depthwise, "direct");
}

TEST_P(Kernels, DepthwiseWindowsTooWideForRegisters) {
  const std::string speech = "conv f16 n=2 c=16 k=16 groups=16 w=90 s=75 pad=37 ";
  for (const char* pin : {"direct", "groups", "groups_tma"}) expect_right(speech + "epilogue=bias", pin);
  expect_right(speech + "kind=dgrad", "direct");
  expect_right(speech + "kind=wgrad mode=flip", "direct");
  for (const char* kind : {"fprop", "wgrad"})
    expect_right(
        std::string("conv f32 n=1 c=4 k=4 groups=4 h=5 w=50 r=2 s=3 pad=1x20 dilation=1x20 stride=2 kind=") + kind,
        "direct");
}

TEST_P(Kernels, DepthwiseChannelsThatBlocksCannotShareEvenly) {
  for (const char* kind : {"fprop", "wgrad"})
    expect_right(std::string("conv f16 n=2 c=74 k=74 groups=74 h=6 w=7 r=3 s=3 pad=1 kind=") + kind, "direct");
}

TEST_P(Kernels, SeveralFiltersForEachDepthwiseChannel) {
  for (const int filters : {2, 3, 6, 16})
    for (const char* more : {"epilogue=bias", "kind=wgrad", "layout=nchw"})
      expect_right(fmt::format("conv f16 n=2 c=4 k={} groups=4 h=6 w=7 r=3 s=3 pad=1 {}", 4 * filters, more),
                   "direct:pixels=2", 3);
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

TEST_P(Kernels, NchwResults) {
  for (const char* image : {"h=8 w=8", "h=6 w=6", "h=7 w=7"})
    for (const char* pin : {"hopper:load=matrix,split=1", "hopper:load=im2col,passes=1"})
      expect_right(fmt::format("conv f16 n=3 c=32 {} k=72 r=1 s=1 layout=nchw epilogue=bias+residual+relu", image),
                   pin);
  expect_right("conv f16 n=2 c=32 h=11 w=12 k=24 r=1 s=1 stride=2 layout=nchw", "hopper");
}

TEST_P(Kernels, NarrowGroupsOfEachWidth) {
  if (device().target().sm < 80) GTEST_SKIP() << "they need cp.async";
  for (const int groups : {96, 48, 24, 12, 6, 3})
    for (const char* pin : {"groups", "groups_tma"})
      expect_right(fmt::format("conv f16 n=2 c=96 h=9 w=19 k=96 r=3 s=3 pad=1 groups={} epilogue=bias+relu", groups),
                   pin);
  expect_right("conv f16 n=11 c=16 w=40 k=16 s=31 pad=15 groups=16 epilogue=residual", "groups");
}

TEST_P(Kernels, NarrowGroupsTakeMorePatchesThanTheyHaveStages) {
  expect_right("conv bf16 n=6 c=40 h=50 w=45 k=40 r=3 s=3 pad=1 groups=40 beta=2 epilogue=scale+bias",
               "groups_tma:tile=32x32x16,patch=4x8,stages=2,resident=1");
}

TEST_P(Kernels, ZerosInAFilterSpreadNoNanOrInfinity) {
  if (device().target().sm < 80) GTEST_SKIP() << "groups need cp.async";
  for (const auto& [channels, groups, pin] : {std::tuple{16, 16, "groups"},
                                              {16, 4, "groups"},
                                              {16, 2, "groups"},
                                              {16, 16, "groups_tma"},
                                              {16, 4, "groups_tma"},
                                              {3, 1, "stem"}}) {
    if (!has_family(pin)) continue;
    const std::string text = fmt::format("conv f16 n=1 c={} h=6 w=9 k=16 r=3 s=3 pad=1 groups={}", channels, groups);
    Values x(6UL * 9 * channels, 1);
    x[1] = not_a_number(), x[31 * channels + 2] = infinity(), x[26UL * channels] = infinity(), x.back() = -infinity();
    const Values w(16 * 9 * channels / groups, 2);
    const auto y = [&](const char* kernel) {
      return run_on(device(), request_for(device(), text, kernel), {{"x", x}, {"w", w}})["y"];
    };
    EXPECT_THAT(y(pin), ::testing::Pointwise(::testing::NanSensitiveDoubleEq(), y("simt"))) << text;
  }
}

TEST_P(Kernels, PoolingOverWholeImages) {
  for (const char* text :
       {"avgpool f16 n=3 c=24 d=2 h=5 w=7 t=2 r=5 s=7", "maxpool f32 n=2 c=3 h=12 w=7 r=6 s=7 stride=6 layout=nchw",
        "avgpool f16 n=2 c=8 w=70 s=30 stride=30 ceil=1", "maxpool f16 n=2 c=8 h=6 w=8 r=6 s=7"})
    expect_right(text, "direct:sharers=16");
}

TEST_P(Kernels, WarpsThatShareASum) {
  expect_right("gemm f32 m=40 n=72 k=300 layout=nt beta=1 epilogue=bias", "simt:tile=32x64x64,warps=1x1x8");
  expect_right("conv f16 n=1 c=24 h=9 w=9 k=40 r=3 s=3 layout=nchw", "mma:tile=32x32x64,warps=1x2x4,split=2");
  if (device().target().tensor_rate(Type::f64) == 0) return;
  expect_right("gemm f64 m=70 n=66 k=100 layout=tn", "mma:warps=2x2x2");
}

TEST_P(Kernels, ASumInManySlices) {
  for (const int slices : {9, 50, 200})
    expect_right("gemm f32 m=7 n=20 k=3200", fmt::format("simt:tile=16x32x16,split={}", slices));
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
  for (const char* text : {"gemm f16 m=8 n=8 k=8 batch=65535", "gemm f16 m=8 n=8 k=8 batch=65536",
                           "gemm f16 m=8 n=8 k=8 batch=65537", "conv f16 n=1 c=64 h=5800 w=5800 k=64 r=2 s=2 groups=64",
                           "gemm f32 m=3 n=2 k=5 batch=65537", "conv bf16 n=1 c=16 d=124 h=1282 w=722 k=16 t=1 r=3 s=3",
                           "conv f16 n=1 c=514 h=2048 w=2048 k=1 r=3 s=3 pad=1 out=f32",
                           "maxpool f16 n=70 c=32 d=100 h=100 w=100 t=5 r=5 s=5 stride=5",
                           "conv f16 n=1 c=8 h=370 w=370 k=8 r=363 s=363"}) {
    const Request request = request_for(device(), text);
    EXPECT_THAT(failures(device(), request.problem, std::vector{propose(request).candidates.front()}), IsEmpty());
  }
}

/// Its reference would take five times the memory, so every input is 3, and the ends of each plane are read.
void expect_a_huge_output_right(Device& device, size_t max_workspace) {
  Request request = request_for(device, "conv bf16 n=1 c=3 d=24 h=1008 w=1792 k=128 t=3 r=3 s=3 pad=1");
  request.max_workspace = max_workspace;
  const Executable executable(device, request.problem, propose(request).candidates.front().recipe());
  ASSERT_LE(executable.workspace_bytes(), max_workspace);
  const std::unique_ptr<Queue> queue = device.make_queue();
  const OperandSet set(device, *queue, needed_operands(request.problem), 16);
  for (const Operand& operand : set.operands())
    queue->set(set.addresses()[operand.slot], operand.is_output ? 0 : 0x40, operand.span_bytes());
  const Buffer workspace(device, executable.workspace_bytes() + OperandSet::kGuardBytes);
  Addresses addresses = set.addresses();
  addresses[kWorkspace] = workspace.address();
  executable.run(addresses, queue->stream());
  constexpr i64 kRowBytes = 2L * 1792 * 128;
  for (i64 z = 0; z < 24; ++z) {
    for (const i64 y : {0, 500, 1007}) {
      const double taps = (z % 23 == 0 ? 2 : 3) * (y % 1007 == 0 ? 2 : 3);
      Values row(kRowBytes / 2, 27 * 3 * taps);
      std::fill_n(row.begin(), 128, 27 * 2 * taps);
      std::fill_n(row.rbegin(), 128, 27 * 2 * taps);
      ASSERT_TRUE(queue->download(addresses[kOut] + (z * 1008 + y) * kRowBytes, kRowBytes) ==
                  encode_all(Type::bf16, row))
          << z << ", " << y << " with a cap of " << max_workspace;
    }
  }
}

TEST_F(LargeProblems, OnlyTheOutputIsHuge) {
  expect_a_huge_output_right(device(), 0);
  expect_a_huge_output_right(device(), SIZE_MAX);
}

}  // namespace
}  // namespace ws::test
