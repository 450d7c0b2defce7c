#include "pinned.hpp"

namespace ws::test {
namespace {

using ::testing::IsEmpty;
using HaloUpsampling = OnEither;

TEST_P(HaloUpsampling, IsRightAndNeedsACopyOnlyWhereATensorMapCannotRepeatThePixels) {
  if (device().target().sm != 90) GTEST_SKIP() << "needs sm_90";
  struct Case {
    const char *sizes, *tile;
    bool is_copied = false;
  };
  for (const auto& [sizes, tile, is_copied] : {
           Case{"n=2 c=72 h=5 w=9 r=3 s=3 pad=1 upsample=2 epilogue=bias+residual", "128x32x64"},
           {"n=1 c=16 h=3 w=5 r=2 s=3 pad=4:0x3:-1 dilation=1x2 upsample=3x4", "64x32x16"},
           {"n=1 c=32 d=2 h=3 w=10 t=3 r=3 s=3 pad=2:0x1x1 upsample=2x2x1", "64x32x32"},
           {"n=2 c=32 d=2 h=3 w=4 t=3 r=3 s=3 pad=1 upsample=2", "64x32x32", true},
           {"n=1 c=32 h=3 w=4 r=3 s=3 pad=1 upsample=3", "64x32x32", true},
       }) {
    const Request request =
        request_for(device(), fmt::format("conv f16 k=32 {}", sizes), fmt::format("hopper:load=halo,tile={}", tile));
    const Candidate candidate = propose(request).candidates.front();
    EXPECT_EQ(candidate.recipe().workspace_bytes > 0, is_copied) << sizes;
    EXPECT_THAT(failures(device(), request.problem, std::vector{candidate}), IsEmpty()) << sizes;
  }
}
WS_ON_BOTH_DEVICES(HaloUpsampling);

using DepthwiseUpsampling = Pinned;

TEST_P(DepthwiseUpsampling, ReadsTheSmallImage) {
  expect_right("conv f16 n=2 c=16 h=5 w=7 k=16 r=3 s=3 pad=1 groups=16 upsample=2 epilogue=bias+relu", "direct", 3);
  expect_right("conv f32 n=1 c=3 d=2 h=3 w=9 k=6 t=2 r=2 s=35 pad=1x2x17:3 stride=1x2x1 groups=3 upsample=2x1x3",
               "direct");
}
WS_ON_BOTH_DEVICES(DepthwiseUpsampling);

TEST(Planning, StagesThatLeaveNoRoomForAWiderPatchReadACopy) {
  const Request request{parse_problem("conv f16 n=1 c=64 k=64 h=32 w=32 r=3 s=3 pad=1 upsample=2"),
                        parse_target("h100")};
  const std::string name =
      "hopper:load=halo,tile=128x64x64,patch=16x8,warps=4x1x1,teams=2,cluster=1x1,staging=2,resident=1,swizzle=1,split="
      "1";
  EXPECT_EQ(resolve(request, name + ",stages=17").value().recipe().workspace_bytes, 0);
  EXPECT_GT(resolve(request, name + ",stages=18").value().recipe().workspace_bytes, 0);
}

TEST(Planning, ADecodersUpsamplingTakesNoPass) {
  for (const char* sizes :
       {"n=1 c=512 k=512 h=128 w=128", "n=1 c=256 k=256 h=512 w=512", "n=4 c=192 k=96 h=240 w=416"}) {
    const Problem problem = parse_problem(fmt::format("conv bf16 r=3 s=3 pad=1 upsample=2 {}", sizes));
    EXPECT_EQ(propose({problem, parse_target("h100")}).candidates.front().recipe().passes.size(), 1) << sizes;
  }
}

}  // namespace
}  // namespace ws::test
