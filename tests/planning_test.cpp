// Candidates, pins and what NVRTC makes of them.
#include "jit/nvrtc.hpp"
#include "support.hpp"
#include "tune/choice.hpp"

namespace ws::test {
namespace {

/// The entries of the kernels that spill registers.
std::vector<std::string> spilling(const Target& target, const std::vector<Candidate>& candidates) {
  const std::vector<KernelSource> sources = sources_of(candidates);
  std::vector<std::string> found(sources.size());
  parallel_for(sources.size(), [&](size_t i) {
    const Binary binary = compile_cached(Nvrtc(target), sources[i]);
    EXPECT_THAT(binary.registers, AllOf(::testing::Gt(0), ::testing::Lt(256)));
    if (binary.spilled_bytes > 0) found[i] = sources[i].text;
  });
  std::erase(found, "");
  return found;
}

TEST(Compile, NoDefaultChoiceForAWorkloadSpills) {
  const Target target = parse_target("h100");
  std::vector<Candidate> choices;
  for (const Row& row : all_rows()) choices.push_back(untuned_choice({row.problem, target}).candidate);
  EXPECT_GE(choices.size(), 185);
  EXPECT_THAT(spilling(target, choices), ::testing::IsEmpty());
}

TEST(Compile, SpillsAreNoticed) {
  const Request request{parse_problem("gemm f16 m=999 n=999 k=999"), parse_target("h100"),
                        Pin("mma:tile=128x128x128,warps=2x2x1,stages=2,split=1")};
  EXPECT_THAT(spilling(request.target, propose(request).candidates), ::testing::SizeIs(1));
}

TEST(Compile, EveryFamilyAndTypeForEveryArchitecture) {
  for (const char* name : {"sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_110", "sm_120"}) {
    const Target target = parse_target(name);
    std::vector<Candidate> choices;
    for (const char* text :
         {"conv f16 n=8 c=64 h=28 w=28 k=64 r=3 s=3 pad=1 epilogue=bias+gelu", "gemm bf16 m=512 n=512 k=512 layout=tn",
          "gemm f32 m=512 n=512 k=512", "gemm tf32x3 m=512 n=512 k=512", "gemm f64 m=512 n=512 k=512",
          "gemm s8 m=16 n=16 k=65536 layout=nt out=s8", "gemm e4m3 m=512 n=512 k=512 layout=nt",
          "maxpool bf16 n=8 c=64 h=28 w=28 r=3 s=3", "avgpool f32 n=8 c=64 h=28 w=28 r=2 s=2 layout=nchw",
          "conv f16 n=8 c=3 h=99 w=99 k=64 r=7 s=7", "conv f16 n=8 c=96 h=56 w=56 k=96 r=7 s=7 groups=96"})
      choices.push_back(propose({parse_problem(text), target}).candidates.front());
    EXPECT_THAT(spilling(target, choices), ::testing::IsEmpty()) << name;
  }
}

TEST(Planning, EveryCandidatesNameSelectsItAgain) {
  for (const Row& row : all_rows()) {
    Request request{row.problem, parse_target("h100")};
    for (const Candidate& candidate : propose(request).candidates) {
      request.pin = candidate.knobs;
      ASSERT_EQ(request.pin.text(), candidate.name());
      const std::vector<Candidate> again = propose(request).candidates;
      ASSERT_EQ(again.size(), 1) << candidate.name();
      ASSERT_EQ(sources_of(again).back().text, sources_of({&candidate, 1}).back().text);
    }
  }
}

TEST(Planning, EveryRowButANormsGradientRunsWithNoWorkspace) {
  for (const Row& row : all_rows()) {
    if (row.problem.norm() && row.problem.norm()->is_gradient) continue;
    for (const Candidate& candidate : propose({row.problem, parse_target("h100"), {}, 0}).candidates)
      ASSERT_EQ(candidate.recipe().workspace_bytes, 0) << row.name;
  }
}

TEST(Planning, ANormsGradientNamesTheCapThatItCannotKeep) {
  const Request request{
      parse_problem("batchnorm bf16 n=8 c=64 h=8 w=8 kind=dgrad affine=1"), parse_target("h100"), {}, 0};
  EXPECT_THAT([&] { propose(request); }, ThrowsMessage<InputError>(HasSubstr("cap on workspace")));
}

TEST(Planning, SizesAndNumbersAreNotCompiledIn) {
  for (const char* pin : {"hopper:tile=128x128x64,teams=2,cluster=2x1,stages=4,staging=2,split=1",
                          "mma:tile=64x64x32,warps=2x2x1,split=1"}) {
    const auto source = [&](const char* text) {
      return propose(request_for(emulator(), text, pin)).candidates[0].recipe().passes[0].source.text;
    };
    EXPECT_EQ(source("gemm f16 m=512 n=512 k=512 epilogue=elu:1"),
              source("gemm f16 m=77 n=4096 k=72 batch=3 alpha=2 beta=3 epilogue=elu:4"));
  }
}

TEST(Planning, AlignedSlicesStayOnTheFastPath) {
  const Request request = request_for(
      emulator(),
      "conv f16 n=8 c=64 h=40 w=40 k=64 r=3 s=3 pad=1 strides_x=204800x5120x128x1 strides_y=409600x10240x256x1");
  EXPECT_EQ(Pin(propose(request).candidates[0].name()).family(), "hopper");
}

TEST(Planning, PhasesSpareTheArithmeticThatWouldBeWasted) {
  const auto share = [](const char* text) {
    const Request request = request_for(emulator(), text);
    const Candidate candidate = propose(request).candidates[0];
    const Pin name(candidate.name());
    double multiplied = 0;
    for (const Pass& pass : candidate.recipe().passes)
      multiplied += 2.0 * double(pass.work.units * pass.work.steps) * pass.work.fill * name.get("tile", 0, 0) *
                    name.get("tile", 0, 1) * name.get("tile", 0, 2);
    return multiplied / request.problem.flops();
  };
  EXPECT_NEAR(share("conv f16 n=32 c=128 h=56 w=56 k=128 r=3 s=3 pad=1 stride=2 kind=dgrad"), 1, 1e-6);
  EXPECT_NEAR(share("conv f16 n=1 c=512 h=128 w=128 k=512 r=3 s=3 pad=1 upsample=2"), 1, 1e-6);
  EXPECT_NEAR(share("conv f16 n=1 c=512 h=128 w=128 k=512 r=3 s=3 pad=1 upsample=2 math=fast"), 1 / 2.25, 1e-6);
}

TEST(Planning, LessThanAWaveCannotPileUp) {
  const Target target = parse_target("h100");
  const auto grid_of = [&](const char* problem, const char* pin) {
    return propose({parse_problem(problem), target, Pin(pin)}).candidates.at(0).recipe().passes.at(0).grid;
  };
  const auto room = [&](const char* problem, const char* pin) {
    const Grid grid = grid_of(problem, pin);
    EXPECT_GT(grid.spare_bytes, 0) << pin;
    return target.resident_blocks(grid.threads, 1, grid.shared_bytes + grid.spare_bytes);
  };
  const char* mma = "mma:tile=64x64x16,warps=2x2x1,split=1";
  EXPECT_EQ(room("gemm f64 m=512 n=1024 k=4096", mma), 1);
  EXPECT_EQ(room("gemm f64 m=960 n=1024 k=64", mma), 2);
  EXPECT_EQ(room("gemm f16 m=640 n=64 k=512", "hopper:tile=64x64x64,stages=2,split=1"), 1);
  EXPECT_EQ(room("conv f16 n=8 c=3 h=300 w=300 k=32 r=3 s=3", "stem:tile=256x32x16,warps=4x1x1"), 5);
  EXPECT_EQ(room("conv f16 n=32 c=96 h=58 w=58 k=96 r=3 s=3 groups=96",
                 "groups_tma:tile=112x32x16,patch=14x8,warps=1x4x1,stages=2,resident=3"),
            3);
  EXPECT_EQ(grid_of("gemm f64 m=4096 n=4096 k=4096", mma).spare_bytes, 0) << "many waves even themselves out";
  EXPECT_EQ(grid_of("conv f32 n=1 c=32 h=9 w=9 k=32 r=3 s=3 groups=32", "direct").spare_bytes, 0) << "it needs L1";
}

TEST(Planning, ACapSaysWhyAWorkspaceWasNeeded) {
  Request request = request_for(emulator(), "gemm f16 m=64 n=35 k=64 layout=nt", "hopper:passes=2");
  request.max_workspace = 0;
  EXPECT_THAT([&] { propose(request); }, ThrowsMessage<InputError>(AllOf(HasSubstr("a row of the result has 70 bytes"),
                                                                         HasSubstr("over the cap of 0"))));
}

TEST(Planning, AnIllegalPinIsRefusedWithItsRule) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"hoper", "Did you mean hopper?"},
      {"stagse=3", "Did you mean stages?"},
      {"tile=128x128", "Write it as in tile=128x128x64"},
      {"hopper:load=halo", "needs stride=1; got 2x2"},
      {"hopper:load=im2col,tile=128x260x64", "a multiple of 16 up to 256; got 260"},
      {"hopper:load=im2col,tile=256x256x64", "registers hold"},
      {"hopper:load=im2col,tile=128x256x64,stages=9", "bytes of shared memory, and a block has 232448"},
      {"hopper:instruction=16x8x16", "has no field instruction"},
      {"mma:instruction=16x8x8", "the instruction for f16 is 16x8x16"},
      {"mma:stages=65112", "2 to 16 stages"},
      {"simt:warps=1x1x8,split=2,serial=1", "warps that do not divide k"},
      {"simt:split=1000", "would leave a slice"},
      {"direct", "depthwise convolution, and fprop and dgrad in groups of up to 4"}};
  for (const auto& item : cases) {
    EXPECT_THAT(
        [&] { propose(request_for(emulator(), "conv f16 n=8 c=64 h=28 w=28 k=64 r=3 s=3 stride=2", item.first)); },
        ThrowsMessage<InputError>(HasSubstr(item.second)));
  }
}

}  // namespace
}  // namespace ws::test
