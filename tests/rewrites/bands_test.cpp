#include "support.hpp"

namespace ws::test {
namespace {

using ::testing::IsEmpty;
using Bands = OnEither;

TEST_P(Bands, OfImagesOrOfRowsGiveTheWholeResult) {
  const std::string family = device().target().sm == 90 ? "hopper:load=im2col,tile=64x32x32,split=1" : "mma:split=1";
  const std::string conv = "conv f16 c=32 k=32 r=3 s=3 w=5 epilogue=bias+residual ";
  for (const auto& [sizes, count] : {std::pair{"n=3 h=4 upsample=2 pad=1", 2},
                                     {"n=1 h=7 upsample=2 pad=1", 5},
                                     {"n=2 h=5 upsample=3x2 pad=4:0x1 stride=2x1 dilation=2x1", 8}}) {
    const Request request = request_for(device(), conv + sizes, fmt::format("{},bands={}", family, count));
    const Candidate candidate = propose(request).candidates.front();
    EXPECT_EQ(candidate.parts.size(), count);
    EXPECT_THAT(failures(device(), request.problem, std::vector{candidate}), IsEmpty());
  }
}
WS_ON_BOTH_DEVICES(Bands);

TEST(Planning, ALargeUpsampledImageStaysOnHopperWithinTheWorkspaceLimit) {
  for (const char* sizes : {"n=4 h=160 w=278", "n=1 h=640 w=278"}) {
    const Problem problem = parse_problem(fmt::format("conv bf16 c=192 k=96 r=3 s=3 pad=1 upsample=3 {}", sizes));
    const Request request{problem, parse_target("h100")};
    const Candidate first = propose(request).candidates.front();
    EXPECT_EQ(first.knobs.family(), "hopper");
    EXPECT_GT(first.knobs.get("bands", 1), 1);
    EXPECT_LE(first.recipe().workspace_bytes, bytes_moved(problem) + (64 << 20));
    EXPECT_EQ(resolve(request, first.name()).value().name(), first.name());
  }
}

}  // namespace
}  // namespace ws::test
