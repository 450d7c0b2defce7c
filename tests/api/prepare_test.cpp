// Filters that are prepared once, through the C++ and C interfaces.
#include <random>

#include "support.hpp"
#include "warpsmith/warpsmith.h"
#include "warpsmith/warpsmith.hpp"

namespace ws::test {
namespace {

constexpr const char* kPreparedImage = "conv bf16 n=2 c=32 h=11 w=9 k=16 r=3 s=3 pad=1 math=fast";
constexpr const char* kPreparedVideo = "conv bf16 n=1 c=8 d=2 h=3 w=3 k=8 t=3 r=3 s=3 pad=2:0x1x1 upsample=2 math=fast";

/// A plan on the emulator, with random inputs in the host's memory.
struct PreparedLayer {
  warpsmith::Plan plan;
  std::string x, w, workspace, memory;

  PreparedLayer(const std::string& text, const std::string& kernel)
      : plan(warpsmith::Problem(text), {.device = warpsmith::kEmulator, .kernel = kernel}),
        x(drawn(0)),
        w(drawn(1)),
        workspace(plan.workspace_bytes(), '\xff'),
        memory(plan.prepared_bytes(), '\xff') {}

  std::string drawn(size_t operand) const {
    std::mt19937 random(operand);
    Values values(plan.problem().operands()[operand].bytes / 2);
    for (double& value : values) value = std::normal_distribution()(random);
    return encode_all(Type::bf16, values);
  }

  warpsmith::Prepared prepare() { return plan.prepare(w.data(), {memory.data(), memory.size()}); }

  std::string run(warpsmith::Prepared prepared = {}) {
    std::string y(plan.problem().operands()[2].bytes, '\xff');
    std::ranges::fill(workspace, '\xff');
    plan.run({{"x", x.data()}, {"w", w.data()}, {"y", y.data()}}, nullptr, {workspace.data(), workspace.size()},
             prepared);
    return y;
  }
};

std::string with_outputs(int outputs) { return fmt::format("tile=128x16x32,patch=8x16,winograd={}", outputs); }

TEST(Prepare, GivesTheSameBitsAndDoesNotReadTheFilterAgain) {
  for (const auto& [text, kernel] : {std::pair{kPreparedImage, with_outputs(4)}, {kPreparedVideo, "simt:phases=8"}}) {
    PreparedLayer layer(text, kernel);
    const std::string want = layer.run();
    const warpsmith::Prepared prepared = layer.prepare();
    const std::string moved = layer.memory;
    std::ranges::fill(layer.memory, '\xff');
    std::ranges::fill(layer.w, 0);
    EXPECT_TRUE(layer.run({moved.data(), prepared.key}) == want) << text;
    EXPECT_FALSE(layer.run() == want) << text;
  }
}

TEST(Prepare, KeepsTheGuardsVerdictOnTheFilter) {
  PreparedLayer layer(kPreparedImage, with_outputs(4));
  layer.w.replace(0, 2, encode_all(Type::bf16, {0x1p30}));
  EXPECT_TRUE(layer.run(layer.prepare()) == layer.run());
}

TEST(Prepare, ServesOtherSizesAndIsIgnoredByOtherKernels) {
  PreparedLayer four(kPreparedImage, with_outputs(4)), two(kPreparedImage, with_outputs(2)),
      direct(kPreparedImage, "simt");
  PreparedLayer taller("conv bf16 n=1 c=32 h=20 w=9 k=16 r=3 s=3 pad=1 math=fast", with_outputs(4));
  const warpsmith::Prepared prepared = four.prepare();
  EXPECT_EQ(taller.prepare().key, prepared.key);
  EXPECT_TRUE(taller.run(prepared) == taller.run());
  EXPECT_TRUE(two.run(prepared) == two.run());
  EXPECT_EQ(direct.plan.prepared_bytes(), 0);
  EXPECT_TRUE(direct.run(prepared) == direct.run(direct.prepare()));
}

TEST(Prepare, RefusesMemoryThatWillNotDo) {
  PreparedLayer layer(kPreparedImage, with_outputs(4));
  const auto refuses = [&](const void* w, void* memory, size_t bytes, const std::string& message) {
    EXPECT_THAT([&] { layer.plan.prepare(w, {memory, bytes}); }, ThrowsMessage<InputError>(HasSubstr(message)));
  };
  const size_t bytes = layer.memory.size();
  refuses(layer.w.data(), layer.memory.data(), bytes - 1, "Pass prepared_bytes()");
  refuses(layer.w.data(), layer.memory.data() + 2, bytes, "aligned to 16");
  refuses(nullptr, layer.memory.data(), bytes, "w is missing");
  refuses(layer.memory.data(), layer.memory.data(), bytes, "overlaps w");
  const warpsmith::Prepared in_workspace = layer.plan.prepare(layer.w.data(), {layer.workspace.data(), bytes});
  EXPECT_THAT([&] { layer.run(in_workspace); }, ThrowsMessage<InputError>(HasSubstr("overlaps the prepared buffer")));
}

TEST(Prepare, WorksFromC) {
  PreparedLayer layer(kPreparedImage, with_outputs(4));
  const std::string want = layer.run();
  warpsmith_options* options = nullptr;
  warpsmith_plan* plan = nullptr;
  ASSERT_EQ(warpsmith_options_create(&options), WARPSMITH_OK);
  warpsmith_options_set_device(options, WARPSMITH_EMULATOR);
  warpsmith_options_set_kernel(options, layer.plan.kernel().c_str());
  ASSERT_EQ(warpsmith_plan_create(kPreparedImage, options, &plan), WARPSMITH_OK);
  warpsmith_prepared prepared{};
  EXPECT_EQ(warpsmith_plan_prepare(plan, layer.w.data(), layer.memory.data(), warpsmith_plan_prepared_bytes(plan),
                                   nullptr, &prepared),
            WARPSMITH_OK);
  std::ranges::fill(layer.w, 0);
  std::string y(want.size(), '\xff');
  const std::array<warpsmith_argument, 3> arguments{{{"x", layer.x.data()}, {"w", layer.w.data()}, {"y", y.data()}}};
  EXPECT_EQ(warpsmith_plan_run_prepared(plan, arguments.data(), arguments.size(), nullptr, layer.workspace.data(),
                                        layer.workspace.size(), prepared),
            WARPSMITH_OK);
  EXPECT_TRUE(y == want);
  warpsmith_plan_destroy(plan);
  warpsmith_options_destroy(options);
}

}  // namespace
}  // namespace ws::test
