// The kernels for layers that fill no ordinary tile: odd channels, groups, large windows and ragged waves.
#include "abi/hopper.hpp"
#include "pinned.hpp"

namespace ws::test {
namespace {

using UnusualLayers = Pinned;
WS_ON_BOTH_DEVICES(UnusualLayers);

TEST_P(UnusualLayers, AFilterGradientOfAnyChannelCountAndLayout) {
  const std::string wide = "conv bf16 n=2 c=96 h=7 w=6 k=24 r=3 s=3 pad=1 kind=wgrad";
  expect_right(wide, "hopper:tile=256x32x64,panel=32,split=1,passes=1");
  expect_right(wide, "hopper:tile=128x32x32,panel=64,cluster=1x2,split=2");
  expect_right("conv f16 n=2 c=3 h=19 w=21 k=20 r=7 s=7 stride=2 pad=3 kind=wgrad beta=1",
               "hopper:tile=256x32x64,panel=32");
  expect_right("conv f16 n=2 c=21 d=3 h=4 w=6 k=9 t=2 r=3 s=2 pad=1 kind=wgrad layout=nchw", "hopper:panel=16");
}

TEST_P(UnusualLayers, AFilterGradientOfGroupsInBundles) {
  expect_right("conv f16 n=2 c=48 h=7 w=6 k=72 r=3 s=2 pad=1 groups=12 kind=wgrad", "hopper:panel=32");
  expect_right("conv f16 n=2 c=27 h=5 w=6 k=27 r=3 s=2 pad=1 groups=27 kind=wgrad", "hopper");
  expect_right("conv f16 n=2 c=128 h=5 w=6 k=32 r=2 s=2 groups=2 kind=wgrad", "hopper:split=1,passes=1");
}

TEST_P(UnusualLayers, AFilterGradientOfNarrowGroups) {
  expect_right("conv f16 n=2 c=40 h=19 w=21 k=40 r=3 s=3 pad=1 groups=10 kind=wgrad beta=1",
               "groups:patch=7x16,split=3");
  expect_right(
      "conv bf16 n=2 c=16 d=3 h=11 w=20 k=16 t=2 r=4 s=5 pad=2 stride=1x2x2 dilation=1x1x2 mode=flip groups=16 "
      "kind=wgrad",
      "groups:tile=64x16x16,warps=2x2x1,split=1");
  expect_right("conv f16 n=5 c=8 w=50 k=8 s=31 pad=15 kind=wgrad", "groups");
}

TEST_P(UnusualLayers, PaddedTilesSpreadNoNanOrInfinity) {
  const std::string gradient = "conv f16 n=1 c=8 h=6 w=9 k=8 r=3 s=3 groups=4 kind=wgrad";
  for (const char* pin : {"groups:patch=7x16", "hopper"})
    expect_no_spread(gradient, pin, {6 * 9 * 8 - 1, 8 * 8, 5 * 9 * 8 + 3});
  for (const char* pin : {"hopper:load=halo", "hopper:load=im2col"})
    expect_no_spread("conv f16 n=1 c=48 h=5 w=4 k=48 r=3 s=3 pad=1 groups=2", pin, {24, 10 * 48 + 31});
}

TEST_P(UnusualLayers, GroupsThatDoNotFillATile) {
  const std::string forward = "conv f16 n=3 c=72 h=9 w=7 k=72 r=3 s=3 pad=1 groups=3 epilogue=bias+residual+relu";
  for (const char* pin : {"hopper:load=halo,tile=128x32x32,cluster=2x1", "hopper:load=im2col,cluster=2x1,split=3"})
    expect_right(forward, pin);
  expect_right(forward + " layout=nchw", "hopper:transpose=1");
  expect_right("conv f16 n=3 c=48 h=9 w=7 k=80 r=3 s=3 pad=1 stride=2 groups=2 kind=dgrad epilogue=bias",
               "hopper:phases=4,abreast=1");
}

TEST_P(UnusualLayers, StreamKGivesTheSpareBlocksTheEndsOfTheSums) {
  if (!has_family("hopper")) GTEST_SKIP() << "not a Hopper GPU";
  for (const auto& [multiprocessors, pin] :
       {std::pair{8, "teams=2,cluster=1x1"}, {10, "teams=1,cluster=1x2"}, {5, "teams=2,cluster=1x1,split=3"}}) {
    Request request = request_for(device(), "gemm f16 m=190 n=120 k=3896 layout=nt epilogue=bias",
                                  fmt::format("hopper:tile=64x64x64,resident=1,{},stream=1", pin));
    request.target.multiprocessors = multiprocessors;
    const Candidate candidate = propose(request).candidates.front();
    EXPECT_EQ(candidate.recipe().passes[0].grid.blocks, multiprocessors) << "for 6 tiles";
    EXPECT_THAT(failures(device(), request.problem, std::vector{candidate}), ::testing::IsEmpty());
  }
}

TEST_P(UnusualLayers, TilesLoadNothingPastAnEdge) {
  // The edges cut one sharer's box, leave the other's outside, and leave whole tiles of a cluster outside.
  for (const char* layout : {"nt", "tn"})
    for (const char* cluster : {"1x1", "2x2"})
      expect_right(fmt::format("gemm f16 m=296 n=136 k=200 layout={} epilogue=bias+residual", layout),
                   fmt::format("hopper:tile=128x128x64,teams=2,cluster={},split=1", cluster));
  expect_right("conv f16 n=3 c=64 h=9 w=8 k=40 r=3 s=3 pad=1 epilogue=moments",
               "hopper:load=halo,tile=128x64x64,cluster=2x1,moments=fused");
  expect_right("conv f16 n=3 c=64 h=9 w=8 k=72 r=3 s=3 pad=1", "hopper:load=im2col,tile=128x64x64,cluster=1x2,split=2");
}

TEST_P(UnusualLayers, BlocksKeepAShortFilterInTheirStages) {
  if (!has_family("hopper")) GTEST_SKIP() << "not a Hopper GPU";
  const std::string pointwise = "conv f16 n=3 c=88 h=20 w=19 k=48 r=1 s=1 epilogue=bias";
  const std::string planar = "conv f16 n=3 c=88 h=16 w=16 k=72 r=1 s=1 layout=nchw epilogue=bias";
  for (const auto& [text, pin] :
       {std::pair{pointwise, "tile=64x64x64,teams=2,cluster=2x1,stages=3"},
        {pointwise, "tile=64x32x64,teams=2,cluster=1x1,stages=5,swizzle=1"},
        {pointwise, "gather=1,tile=64x64x32,teams=1,cluster=1x1,stages=3"},
        {planar, "tile=64x64x64,teams=2,cluster=1x1,stages=3,swizzle=2"},
        {planar, "gather=1,tile=128x64x64,teams=2,cluster=1x2,stages=2"},
        {pointwise, "tile=64x32x64,teams=1,cluster=1x2,stages=2"},
        {"conv f16 n=3 c=64 h=20 w=19 k=64 r=3 s=3 pad=1", "load=halo,tile=128x64x64,teams=2,stages=9"}}) {
    Request request = request_for(device(), text, fmt::format("hopper:{},resident=1,split=1", pin));
    request.target.multiprocessors = 2;
    const Candidate candidate = propose(request).candidates.front();
    hopper::Params params;
    std::memcpy(&params, candidate.recipe().passes[0].arguments.data(), sizeof(params));
    EXPECT_TRUE(text == planar ? params.kept.a : params.kept.b) << pin;
    EXPECT_THAT(failures(device(), request.problem, std::vector{candidate}), ::testing::IsEmpty());
  }
}

TEST_P(UnusualLayers, WarpsGatherRowsThatTmaCannotRead) {
  if (!has_family("hopper")) GTEST_SKIP() << "not a Hopper GPU";
  for (const char* text : {"conv f16 n=2 c=136 h=14 w=14 k=72 r=1 s=1 layout=nchw epilogue=bias+residual+relu",
                           "conv bf16 n=3 c=40 w=70 k=24 s=1 layout=nchw kind=dgrad",
                           "gemm f16 m=130 n=70 k=134 layout=tn", "gemm f16 m=70 n=136 k=76 layout=nt batch=2",
                           "gemm s8 m=130 n=72 k=132 layout=nt", "gemm f16 m=72 n=72 k=72 align=4"}) {
    for (const char* pin : {"tile=64x48x64,teams=1,cluster=2x1", "tile=128x128x64,teams=2,cluster=1x2"}) {
      Request request = request_for(device(), text, fmt::format("hopper:gather=1,{},split=1", pin));
      request.max_workspace = 0;  // so nothing is packed
      const std::vector<Candidate> candidates = propose(request).candidates;
      EXPECT_THAT(failures(device(), request.problem, std::span(candidates).first(1)), ::testing::IsEmpty()) << text;
    }
  }
}

TEST_P(UnusualLayers, APointwiseFilterGradientInNchwSumsPlaneByPlane) {
  const std::string layer = "conv f16 n=3 c=72 k=40 r=1 s=1 kind=wgrad layout=nchw beta=1";
  expect_right(layer + " h=12 w=14", "hopper:load=matrix,tile=64x32x64,cluster=2x1,split=1");
  expect_right(layer + " h=12 w=14", "hopper:load=matrix,tile=128x48x64,split=5");
  expect_right(layer + " h=14 w=14", "hopper:gather=1,tile=64x64x64,split=3");
  expect_right(layer + " h=6 w=4 strides_x=1728x1x288x72", "hopper:load=matrix,tile=64x64x32");
}

TEST_P(UnusualLayers, AHeadOfFewFiltersMultipliesByEveryTapFirst) {
  expect_right("conv f16 n=2 c=24 d=3 h=7 w=9 k=1 t=3 r=3 s=3 pad=1 epilogue=bias+relu", "col2im=1");
  expect_right("conv bf16 n=2 c=40 h=9 w=11 k=3 r=3 s=4 pad=0:2x3:1 mode=flip epilogue=residual", "col2im=1");
  expect_right("conv s8 n=2 c=32 h=9 w=8 k=1 r=2 s=3 layout=nchw", "col2im=1");
}

TEST_P(UnusualLayers, AnEpilogueLeavesOutFragmentsPastTheResult) {
  if (!has_family("hopper")) GTEST_SKIP() << "not a Hopper GPU";
  for (const int filters : {72, 90, 112})
    expect_right(fmt::format("conv f16 n=1 c=24 h=15 w=15 k={} r=1 s=1 epilogue=bias+residual+silu", filters),
                 "hopper:tile=128x128x32,teams=2,cluster=1x1,split=1");
}

TEST_P(UnusualLayers, AStemStoresNeighbouringPixelsInNchw) {
  for (const int width : {32, 28, 26})
    for (const char* steps : {"bias+residual+relu", "bias+copy:2+relu beta=1"})
      expect_right(
          fmt::format("conv f16 n=2 c=3 h=16 w={} k=24 r=3 s=3 stride=2 pad=1 layout=nchw epilogue={}", width, steps),
          "stem");
}

TEST_P(UnusualLayers, AStridedDepthwiseGradientInOneLaunch) {
  const std::string usual = "conv f16 n=2 c=24 h=12 w=15 k=24 r=3 s=3 stride=2 pad=1 groups=24 kind=dgrad";
  EXPECT_EQ(propose(request_for(device(), usual)).candidates.front().recipe().passes.size(), 1);
  expect_right(usual + " epilogue=bias+relu", "direct:phases=1", 3);
  expect_right("conv bf16 n=1 c=8 h=9 w=20 k=8 r=5 s=5 stride=3 pad=2:0 groups=8 kind=dgrad",
               "direct:pixels=6,phases=1");
  expect_right("conv f32 n=1 c=3 d=5 h=4 w=9 k=3 t=3 r=1 s=2 stride=2x2x1 groups=3 kind=dgrad beta=1 layout=nchw",
               "direct:phases=1");
  expect_right("conv s8 n=2 c=16 w=31 k=16 s=4 stride=4 dilation=3 pad=1 groups=16 kind=dgrad", "direct:phases=1", 2);
  expect_right("conv f16 n=1 c=8 h=5 w=6 k=8 r=3 s=3 stride=1073741824x2 pad=1 groups=8 kind=dgrad", "direct:phases=1");
  expect_right("conv f16 n=1 c=8 h=5 w=6 k=8 r=3 s=3 stride=2x1073741824 pad=1 groups=8 kind=dgrad");
  expect_no_spread(usual, "direct:phases=1", {0, 777});
}

TEST(Planning, AStridedGradientOfFewPixelsReadsItsFilterInOneProduct) {
  const auto uses_col2im = [](int images) {
    const Problem problem =
        parse_problem(fmt::format("conv f16 n={} c=512 h=16 w=16 k=512 r=16 s=16 stride=8 pad=4 kind=dgrad", images));
    return propose({problem, parse_target("h100")}).candidates.front().knobs.has("col2im");
  };
  EXPECT_TRUE(uses_col2im(1));
  EXPECT_FALSE(uses_col2im(256));
}

TEST_P(UnusualLayers, PoolingInSlices) {
  expect_right("avgpool f16 n=2 c=24 h=40 w=37 r=40 s=37", "direct:sharers=64,split=3");
  expect_right("avgpool s8 n=2 c=3 h=24 w=20 r=24 s=20 layout=nchw", "direct:sharers=256,split=2");
  expect_right("maxpool e4m3 n=1 c=5 h=30 w=9 r=20 s=7 stride=9 pad=3 border=zero ceil=1", "direct:sharers=4,split=35");
  expect_right("avgpool s8 n=2 c=32 h=9 w=20 r=9 s=20", "direct:sharers=64,split=2");
}

TEST_P(UnusualLayers, PoolingOneAxisAtATime) {
  expect_right("maxpool bf16 n=2 c=8 d=4 h=9 w=8 t=3 r=3 s=4 stride=2 pad=1 ceil=1 border=zero", "direct:passes=3");
  expect_right("avgpool f32 n=1 c=4 d=3 h=9 w=8 t=1 r=5 s=3 dilation=1x1x2 pad=2 border=skip stride=2",
               "direct:passes=2");
}

TEST_P(UnusualLayers, PoolingInStrips) {
  expect_right("maxpool f16 n=2 c=3 h=10 w=40 r=2 s=2 stride=2 layout=nchw", "direct:pixels=4");
  expect_right("maxpool bf16 n=2 c=3 h=9 w=24 r=3 s=3 stride=2 pad=1 layout=nchw", "direct:pixels=8");
  expect_right("maxpool s8 n=1 c=2 h=5 w=13 r=2 s=3 pad=1 dilation=1x2 border=zero ceil=1 layout=nchw",
               "direct:pixels=3");
  expect_right("avgpool f32 n=1 c=2 d=4 h=5 w=16 t=3 r=3 s=3 pad=1 border=skip layout=nchw out=f16", "direct:pixels=8");
  expect_right("avgpool u8 n=3 c=2 w=32 s=5 stride=2 pad=2 ceil=1 layout=nchw", "direct:pixels=8");
}

TEST_P(UnusualLayers, AGroupNormThatKeepsItsGroupsInRegisters) {
  expect_right("groupnorm f16 n=3 c=24 h=4 w=6 groups=4 layout=nchw epilogue=scale+bias+silu", "norm:sharers=4,kept=1");
  expect_right("groupnorm bf16 n=2 c=6 h=7 w=7 groups=1 layout=nchw epilogue=scale+residual beta=1", "norm:kept=1");
  expect_right("groupnorm f32 n=2 c=5 d=2 h=10 w=30 groups=5 layout=nchw epilogue=bias+copy:2",
               "norm:sharers=64,kept=1");
  // Channels-last: runs shorter than an access, idle threads, and a slice with no rows.
  expect_right("groupnorm f16 n=2 c=40 h=9 w=11 groups=2 epilogue=scale+bias+silu", "norm:sharers=128,kept=1,split=2");
  expect_right("groupnorm bf16 n=3 c=48 h=5 w=7 groups=2 epilogue=scale+residual+copy:2 beta=1",
               "norm:sharers=32,kept=1,split=3");
  expect_right("groupnorm f64 n=1 c=15 d=2 h=10 w=30 groups=5 epilogue=bias", "norm:sharers=1024,kept=1,split=1");
}

TEST_P(UnusualLayers, DepthwisePatchesOfOneChannel) {
  expect_right("conv f16 n=2 c=3 h=9 w=24 k=6 r=3 s=3 pad=1 groups=3 layout=nchw epilogue=bias+residual+relu",
               "direct:patch=4x8");
  expect_right("conv bf16 n=2 c=3 w=40 k=3 s=31 pad=15 groups=3 layout=nchw kind=dgrad", "direct:patch=1x16");
  expect_right(
      "conv f16 n=2 c=5 d=3 h=9 w=10 k=5 t=2 r=3 s=4 stride=1x2x1 dilation=1x1x2 pad=2 groups=5 mode=flip "
      "epilogue=bias",
      "direct:patch=2x4");
}

TEST_P(UnusualLayers, PatchesSumOverAFewChannels) {
  expect_right("conv f16 n=2 c=5 h=9 w=16 k=10 r=3 s=3 pad=1 groups=5 layout=nchw kind=dgrad", "direct:patch=2x8");
  expect_right("conv f16 n=2 c=6 h=9 w=8 k=12 r=3 s=3 pad=1 stride=2 groups=3 kind=dgrad epilogue=bias", "direct");
  expect_right("conv s8 n=2 c=9 d=3 h=5 w=6 k=6 t=2 r=3 s=2 groups=3 mode=flip epilogue=bias+relu", "direct:patch=2x2");
}

}  // namespace
}  // namespace ws::test
