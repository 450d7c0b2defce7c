// The rewrites that move a layer's tensors about, so that an ordinary kernel can take it.
#include "pinned.hpp"

namespace ws::test {
namespace {

using Rearranging = Pinned;
WS_ON_BOTH_DEVICES(Rearranging);

size_t launches(const std::string& text, const std::string& pin) {
  return propose(request_for(emulator(), text, pin)).candidates.front().recipe().passes.size();
}

TEST_P(Rearranging, UnfoldedWindows) {
  for (const char* text : {"f16 n=2 c=3 h=29 w=28 k=24 r=14 s=14 stride=14 epilogue=bias",
                           "f16 n=2 c=3 h=19 w=16 k=24 r=5 s=4 stride=4 pad=2 layout=nchw epilogue=bias",
                           "f32 n=2 c=2 d=4 h=8 w=9 k=5 t=2 r=4 s=4 stride=2x4x4 kind=wgrad layout=nchw beta=1"})
    expect_right(fmt::format("conv {}", text), "unfold=1");
}

TEST_P(Rearranging, AWindowAsLargeAsTheImageNeedsNoCopy) {
  const std::string text = "conv bf16 n=70 c=3 d=2 h=4 w=4 k=16 t=2 r=4 s=4 layout=nchw";
  EXPECT_EQ(launches(text, "split=1,unfold=1"), 1);
  expect_right(text, "unfold=1");
}

TEST_P(Rearranging, PhasesAsChannels) {
  for (const char* text :
       {"f16 n=2 c=3 h=19 w=22 k=16 r=7 s=7 stride=2 pad=3",
        "bf16 n=2 c=8 h=16 w=12 k=16 r=4 s=4 stride=4 epilogue=bias+residual",
        "s8 n=1 c=2 w=700 k=5 s=200 stride=100 pad=50",
        "f32 n=2 c=5 d=4 h=9 w=12 k=3 t=2 r=4 s=5 stride=2x3x2 pad=0x2:1x1 mode=flip layout=nchw beta=1"})
    expect_right(fmt::format("conv {} kind=dgrad", text), "subpixel=1");
}

TEST_P(Rearranging, AFilterPaddedToWholePhasesSpreadsNoNanOrInfinity) {
  expect_no_spread("conv f16 n=1 c=3 h=19 w=22 k=16 r=3 s=5 stride=2 pad=1x2 kind=dgrad", "subpixel=1",
                   {0, 16 * 38 + 5});
}

TEST_P(Rearranging, OnePassWritesAllThePhasesThatNoTapMeets) {
  const std::string text = "conv f16 n=2 c=24 h=9 w=11 k=16 r=1 s=1 stride=2x3 kind=dgrad epilogue=bias+residual";
  EXPECT_EQ(launches(text, "mma:split=1,phases=6"), 2);
  expect_right(text, "phases=6");
  expect_right("conv f32 n=2 c=6 d=5 h=4 w=5 k=4 t=2 r=1 s=2 stride=3x1x2 groups=2 kind=dgrad layout=nchw beta=2",
               "phases=6");
}

TEST_P(Rearranging, TransposedImages) {
  for (const char* text : {"conv f16 n=2 c=24 h=6 w=6 k=24 r=3 s=3 pad=1 groups=6 beta=2 epilogue=bias+residual+copy:2",
                           "conv f16 n=2 c=12 h=7 w=5 k=12 r=3 s=3 pad=1 groups=12 kind=wgrad",
                           "maxpool s8 n=2 c=20 h=8 w=8 r=5 s=5 pad=2 out=f32"})
    expect_right(fmt::format("{} layout=nchw", text), "transpose=1");
}

}  // namespace
}  // namespace ws::test
