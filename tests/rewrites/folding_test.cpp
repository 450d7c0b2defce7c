// Upsampling in time, folded into the filter.
#include "support.hpp"
#include "tune/choice.hpp"

namespace ws::test {
namespace {

class FoldingInTime : public OnEither {};
WS_ON_BOTH_DEVICES(FoldingInTime);

TEST_P(FoldingInTime, IsRight) {
  for (const auto& [keys, phases] : {std::pair{"upsample=2 pad=2:0x1x1", 8}, {"upsample=3x1x1 pad=1", 3}}) {
    const std::string text = fmt::format("conv bf16 n=2 c=16 d=3 h=4 w=5 k=16 t=3 r=3 s=3 {} math=fast", keys);
    const Request request = request_for(device(), text, fmt::format("phases={}", phases));
    const Candidate candidate = propose(request).candidates.front();
    EXPECT_THAT(failures(device(), request.problem, {&candidate, 1}), ElementsAre()) << text;
  }
}

TEST(FoldingInTimePlans, IsChosenForAVideoDecodersLayerAndSparesMultiplies) {
  const Problem problem =
      parse_problem("conv bf16 n=1 c=256 d=4 h=90 w=160 k=256 t=3 r=3 s=3 pad=2:0x1x1 upsample=2 math=fast");
  const Candidate chosen = untuned_choice({problem, parse_target("h100")}).candidate;
  double flops = 0;
  for (const Candidate& phase : chosen.parts) flops += phase.request->problem.flops();
  EXPECT_EQ(chosen.knobs.get("phases", 1), 8);
  EXPECT_EQ(27 * flops, 8 * problem.flops());
}

}  // namespace
}  // namespace ws::test
