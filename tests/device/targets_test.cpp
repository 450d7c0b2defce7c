// The GPUs that can be planned for, the cubins that each runs, and the command on unusual ones.
#include "bundle/bundle.hpp"
#include "command.hpp"
#include "warpsmith/warpsmith.hpp"

namespace ws::test {
namespace {

TEST(Targets, EachNameStandsForItsArchitecture) {
  const std::map<std::string, int> known{{"sm_87", 87},   {"sm_103", 103}, {"sm_110", 110},
                                         {"sm_121", 121}, {"rtx4090", 89}, {"b300", 103}};
  for (const auto& [name, sm] : known) EXPECT_EQ(parse_target(name).sm, sm) << name;
  const Target b200 = parse_target("sm_100"), b300 = parse_target("sm_103");
  EXPECT_EQ(b300.tensor_rate(Type::f16), b200.tensor_rate(Type::f16));
  EXPECT_EQ(b300.threads_per_multiprocessor(), 2048);
}

TEST(Targets, ACubinServesLaterMinorVersionsOfItsArchitecture) {
  const KernelSource source{"entry", "text"};
  Bundle bundle(0);
  for (const char* name : {"sm_80", "sm_89", "sm_90", "sm_100", "sm_121"})
    bundle.add_cubin(parse_target(name), source, name);
  const std::map<std::string, std::string> served{{"sm_75", ""},      {"sm_86", "sm_80"},   {"sm_87", ""},
                                                  {"sm_89", "sm_89"}, {"sm_103", "sm_100"}, {"sm_110", ""},
                                                  {"sm_120", ""}};
  for (const auto& [name, by] : served) {
    const std::string* cubin = bundle.cubin(parse_target(name), source);
    EXPECT_EQ(cubin == nullptr ? "" : *cubin, by) << name;
  }
}

TEST(Bundles, LoadingAFolderAgainReplacesIt) {
  const ScratchHome home;
  const char* problem = "gemm f32 m=9 n=7 k=5";
  for (const char* kernel : {"simt:stages=3", "simt:stages=4"}) {
    Bundle bundle(sources_hash());
    bundle.add_choice(parse_target("h100"), parse_problem(problem), kernel);
    write_file(home.path() / Bundle::kManifest, bundle.files().at(Bundle::kManifest));
    warpsmith::load_bundle(home.path());
    const warpsmith::Plan plan(warpsmith::Problem{problem}, {.device = warpsmith::kEmulator});
    EXPECT_TRUE(Pin(kernel).admits(Pin(plan.kernel()))) << plan.kernel();
  }
}

using UnusualGpus = OnStandIn;

TEST_F(UnusualGpus, ABundleForAnEarlierMinorVersionNeedsNoCompiler) {
  const std::string problem = "'gemm f16 m=16 n=16 k=16'";
  ASSERT_EQ(run(fmt::format("export {} --target b200 -o bundle", problem)).status, 0);
  const Bundle bundle([&](const std::string& name) { return read_file(file("bundle") / name); });
  const Request request{parse_problem("gemm f16 m=16 n=16 k=16"), parse_target("b300")};
  const auto holds = [&](const KernelSource& source) { return bundle.cubin(request.target, source) != nullptr; };
  EXPECT_TRUE(best_held(request, bundle.kernels(request.target), holds));
}

TEST_F(UnusualGpus, TuningWorksWithoutMemoryPools) {
  const Outcome outcome = run("tune 'gemm f32 m=16 n=32 k=1024' --effort first --json", "STAND_IN_POOLS=0");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST_F(UnusualGpus, OneThatGivesNoMemoryRateStillHasEstimates) {
  const Outcome outcome = run("check 'gemm f32 m=8 n=8 k=8' --json", "STAND_IN_GPUS=thor STAND_IN_GBPS=0");
  EXPECT_TRUE(outcome.objects().at(0)["candidates"].at(0)["estimate_us"].is_number()) << outcome.out;
}

class FaultyPeers : public OnStandIn {
 protected:
  Outcome with_peer(const std::string& words, const std::string& variables = "") const {
    return run(words, fmt::format("LD_LIBRARY_PATH='{0}/cuda:{0}/nvrtc:{0}/cublasLt' {1}",
                                  (executable_folder() / "stand-in").string(), variables));
  }
};

TEST_F(FaultyPeers, OneThatFaultsOrHasNoRoomLeavesOurTime) {
  for (const auto& [variables, cause] : {std::pair{"", "a kernel faulted"}, {"STAND_IN_MEMORY=64M", "out of memory"}}) {
    const Outcome outcome = with_peer("bench 'gemm f32 m=8:16:8 n=8 k=8' --effort first --json", variables);
    if (outcome.err.find("no cuBLAS headers") != std::string::npos) GTEST_SKIP() << "built without cuBLAS";
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.err, AllOf(HasSubstr("cuBLAS and cuDNN are left out"), HasSubstr(cause)));
    for (const size_t row : {0, 1}) {
      EXPECT_GT(outcome.objects().at(row).value("us", 0.0), 0);
      EXPECT_FALSE(outcome.objects().at(row).contains("vendor_us"));
    }
  }
}

TEST_F(FaultyPeers, OneThatFaultsWhileItVerifiesLeavesTheOtherVerdicts) {
  const Outcome outcome = with_peer(
      "profile --kernels=cutlass_simt_sgemm_32x32_16x2_nn_align1 --m=8 --n=8 --k=8 --profiling-iterations=1 "
      "--verification-providers=cublas,host");
  if (outcome.err.find("no cuBLAS headers") != std::string::npos) GTEST_SKIP() << "built without cuBLAS";
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("cuBLAS is left out"), HasSubstr("a kernel faulted")));
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("reference_host: Passed"), HasSubstr("cuBLAS: Not run")));
}

}  // namespace
}  // namespace ws::test
