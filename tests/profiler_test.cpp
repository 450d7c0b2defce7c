// cutlass_profiler's interface: names, sweeps, formulas and reports.
#include <regex>

#include "command.hpp"
#include "compat/nearest.hpp"
#include "profiler/bench.hpp"
#include "profiler/output.hpp"
#include "support/table_file.hpp"
#include "warpsmith/warpsmith.hpp"

namespace ws::test {
namespace {

using ::testing::IsEmpty;
using ::testing::Not;
namespace profiler = cli::profiler;

constexpr const char* kGemmFlags = "--kernels=cutlass_tensorop_s16816gemm_f16_256x128_32x3_nt_align8";
constexpr const char* kConvFlags = "--kernels=cutlass_tensorop_s16816fprop_optimized_f16_128x128_64x4_nhwc_align8";

/// A column of the CSV that follows the report, or of a CSV file.
std::vector<std::string> column(const std::string& text, const std::string& name) {
  const size_t header = text.find("Problem,Provider");
  if (header == std::string::npos) return {};
  std::vector<TableRow> rows;
  for_each_row(std::string_view(text).substr(text.rfind('\n', header) + 1), ',', 1,
               [&](const TableRow& row) { rows.push_back(row); });
  const size_t index = std::find(rows[0].cells.begin(), rows[0].cells.end(), name) - rows[0].cells.begin();
  std::vector<std::string> cells;
  for (const TableRow& row : std::span(rows).subspan(1)) cells.push_back(row.cells.at(index));
  return cells;
}

class Profiler : public Command {
 protected:
  Outcome dry(const std::string& flags) const { return run("profile --mode=dry_run --target=h100 " + flags); }
  Outcome emulated(const std::string& flags) const { return run("profile --device=emulator " + flags); }
};

TEST_F(Profiler, TheWorkedExamplesComeOutExactly) {
  EXPECT_THAT(
      dry(fmt::format("{} --beta=1", kGemmFlags)).out,
      HasSubstr(
          "           Bytes: 12582912  bytes\n           FLOPs: 2149580800  flops\n           FLOPs/Byte: 170\n"));
  const std::string conv = dry(fmt::format("{} --n=32,8 --h=224 --w=224 --c=128 --k=128", kConvFlags)).out;
  EXPECT_THAT(column(conv, "Bytes"), ElementsAre("4521754624", "1130659840"));
  EXPECT_THAT(column(conv, "Flops"), ElementsAre("473931186176", "118482796544"));
  EXPECT_THAT(column(conv, "Flops/Byte"), ElementsAre("104", "104"));

  const auto block = [](i64 bytes, i64 flops, double ms) {
    const size_t flags = profiler::flag_names(compat::Operation::gemm).size();
    return profiler::text_block(
        compat::Operation::gemm,
        {.arguments = std::vector<std::string>(flags), .bytes = bytes, .flops = flops, .runtime_ms = ms}, {});
  };
  EXPECT_THAT(block(12582912, 2149580800, 0.02),
              HasSubstr("Runtime: 0.0200000  ms\n          Memory: 585.938 GiB/s\n\n            Math: 107479 GFLOP/s"));
  EXPECT_THAT(block(4521754624, 473931186176, 4),
              HasSubstr("Runtime: 4.00000  ms\n          Memory: 1052.8 GiB/s\n\n            Math: 118483 GFLOP/s"));
}

TEST_F(Profiler, GradientsAndBatchesFollowTheFormulas) {
  const std::string sizes =
      "_optimized_f16_64x64_32x3_nhwc_align8 --n=2 --h=8 --w=8 --c=16 --k=32 --stride_h=2 --stride_w=2";
  EXPECT_THAT(column(dry("--kernels=cutlass_tensorop_s16816dgrad" + sizes).out, "Flops"),
              ElementsAre(std::to_string(2 * 128 * 16 * 288 / 4 + 2 * 128 * 16)));
  EXPECT_THAT(column(dry("--kernels=cutlass_tensorop_s16816wgrad" + sizes).out, "Flops"),
              ElementsAre(std::to_string(2 * 32 * 144 * 32 + 2 * 32 * 144)));
  EXPECT_THAT(column(dry("--kernels=cutlass3x_sm90_tensorop_gemm_e4m3_e4m3_f32_void_bf16_128x128x128_1x1x1_0_tnn_"
                         "align16 --m=8 --n=16 --k=32 --batch-count=3")
                         .out,
                     "Bytes"),
              ElementsAre(std::to_string(3 * (8 + 16) * 32)));
}

TEST_F(Profiler, TheFirstFlagOfASweepChangesFastest) {
  const std::string out = dry(fmt::format("{} --k=32,64 --m=8:20:8 --problem-size::m=100", kGemmFlags)).out;
  EXPECT_THAT(column(out, "m"), ElementsAre("8", "16", "100", "8", "16", "100"));
  EXPECT_THAT(column(out, "k"), ElementsAre("32", "32", "32", "64", "64", "64"));
  EXPECT_THAT(column(out, "Problem"), ElementsAre("1", "2", "3", "4", "5", "6"));
  const std::vector<std::string> drawn = column(dry(fmt::format("{} --n=rand:64:512:20:64", kGemmFlags)).out, "n");
  EXPECT_THAT(drawn,
              AllOf(::testing::SizeIs(20), ::testing::Each(::testing::MatchesRegex("64|128|192|256|320|384|448|512"))));
}

TEST_F(Profiler, AWholeNameTakesTheNearestConfiguration) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"cutlass_tensorop_f16_s16816gemm_f16_256x128_32x3_nt_align8", "mma:tile=256x128x32,.*stages=3,.*alignment=8"},
      {"cutlass_tensorop_s1688tf32gemm_128x64_16x4_tn_align2",
       "mma:tile=128x64x16,.*stages=4,instruction=16x8x8,alignment=2"},
      {"cutlass_simt_sgemm_128x128_8x2_nn_align1", "simt:tile=128x128x8,.*stages=2,alignment=1"},
      {"cutlass_tensorop_s8_i16832gemm_s8_128x256_64x3_tn", "mma:tile=128x256x64"},
      {"cutlass_tensorop_d884gemm_256x128_16x3_nt_align1", "mma:tile=(128x128|256x64)x16"},
      {"cutlass3x_sm90_tensorop_s64x128x16gemm_bf16_bf16_f32_void_f32_128x128x64_2x1x1_0_tnt_align8_warpspecialized_"
       "pingpong_epi_tma",
       "hopper:load=matrix,tile=128x128x64,.*teams=2,cluster=2x1"},
      {"cutlass3x_sm90_tensorop_gemm_f16_f16_f32_f16_f16_128x256x64_4x1x1_9_nnn_align8_stream_k_warpspecialized_"
       "cooperative",
       "hopper:load=matrix,tile=128x256x64,.*cluster=2x1"},
      {"cutlass3x_sm90_tensorop_fprop_f16nhwc_f16nhwc_f32_f16_f16nhwc_64x64x64_1x1x1_0_align8_warpspecialized_epi_tma",
       "hopper:load=.*tile=64x64x64"},
      {"cutlass_tensorop_f16_s16816fprop3d_optimized_f16_128x128_32x3", "mma:tile=128x128x32"}};
  for (const auto& [name, kernel] : cases) {
    const std::string out = dry(fmt::format("--kernels={}", name)).out;
    EXPECT_THAT(column(out, "Operation"), ElementsAre(name));
    EXPECT_TRUE(std::regex_search(out, std::regex(fmt::format("Kernel: {}", kernel)))) << out;
  }
}

TEST_F(Profiler, PatternsAndFiltersChooseAmongCandidates) {
  const std::string out =
      dry("'--kernels=cutlass_tensorop_s*gemm_f16_256x128_32x*_nt' --ignore-kernels=warps4x2,warps8").out;
  EXPECT_THAT(column(out, "Operation"),
              AllOf(Not(IsEmpty()), ::testing::Each(::testing::MatchesRegex(
                                        "cutlass_tensorop_s16816gemm_f16_256x128_32x3_nt_align8_ws_warps2x4x1.*"))));
  const std::string filtered = dry("--operation=Gemm --A=BF16:t --B=*:col --C=f32:row --cta_m=64 --stages=5").out;
  for (const auto& [flag, value] :
       {std::pair{"A", "bf16:row"}, {"B", "bf16:column"}, {"D", "f32:row"}, {"cta_m", "64"}, {"stages", "5"}})
    EXPECT_THAT(column(filtered, flag), AllOf(Not(IsEmpty()), ::testing::Each(value)));
}

TEST_F(Profiler, EveryListedNameSelectsItsKernelAgain) {
  for (const char* flags :
       {"--operation=gemm --A=*:row --B=*:column --m=256 --n=256",
        "--operation=conv2d --Activation=f16 --g=64 --stride_w=2", "--operation=conv3d --Filter=bf16"}) {
    const std::string listed = dry(flags).out;
    std::vector<std::string> names = column(listed, "Operation");
    ASSERT_GT(names.size(), 10);
    write_file(file("names"), fmt::to_string(fmt::join(names, "\n")));
    const std::string again = dry(fmt::format("{} --kernels-file=names", flags)).out;
    EXPECT_TRUE(again == listed) << flags;
  }
}

TEST(CutlassNames, APlansNameSelectsItAgain) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"gemm bf16 m=512 n=512 k=512 layout=nt", ""},
      {"gemm tf32x3 m=16 n=64 k=4096", "split=4,serial=1"},
      {"gemm f64 m=64 n=64 k=512", "warps=2x2x2,instruction=16x8x4"},
      {"gemm f64 m=64 n=64 k=512", "warps=2x2x2,instruction=16x8x8"},
      {"gemm u8 m=64 n=64 k=64", "simt"},
      {"gemm f32 m=3 n=3 k=40 batch=9", "direct:sharers=1"},
      {"conv f16 n=2 c=64 h=28 w=28 k=64 r=3 s=3 stride=2 kind=dgrad", "hopper:phases=4"},
      {"conv f16 n=2 c=64 h=28 w=28 k=64 r=3 s=3 stride=2 kind=dgrad", "hopper:abreast=1"},
      {"conv f16 n=2 c=3 h=28 w=28 k=64 r=3 s=3 stride=2 kind=dgrad", "hopper:col2im=1"},
      {"conv f16 n=2 c=64 w=28 k=64 s=3 groups=64 layout=nchw", "direct:pixels=4"},
      {"conv f16 n=2 c=64 w=28 k=64 s=3 groups=64 layout=nchw", "direct:patch=1x4"},
      {"conv f16 n=2 c=64 h=28 w=28 k=64 r=3 s=3 groups=16", "groups"},
      {"conv f16 n=2 c=64 h=28 w=28 k=64 r=3 s=3 groups=16", "groups_tma"},
      {"conv f16 n=2 c=64 h=32 w=32 k=64 r=3 s=3 epilogue=moments", "moments=fused"},
      {"conv f16 n=2 c=64 h=32 w=32 k=64 r=3 s=3 epilogue=moments", "mma:moments=separate"},
      {"conv f16 n=2 c=64 h=32 w=32 k=64 r=3 s=3 math=fast", "winograd=4"},
      {"conv s8 n=2 c=3 h=28 w=28 k=64 r=3 s=3", "stem"}};
  for (const auto& [text, pin] : cases) {
    const warpsmith::Problem problem(text);
    const warpsmith::Plan plan(problem, {.device = warpsmith::kEmulator, .kernel = pin});
    EXPECT_EQ(warpsmith::Plan(problem, {.device = warpsmith::kEmulator, .kernel = plan.cutlass_name()}).kernel(),
              plan.kernel())
        << plan.cutlass_name();
  }
  EXPECT_THAT(
      [] {
        compat::pin_for(request_for(emulator(), "gemm f16 m=8 n=8 k=8"), "cutlass_simt_sgemm_128x128_8x2_nn_align1");
      },
      ThrowsMessage<InputError>(HasSubstr("multiplies f32, and cannot run gemm f16")));
}

TEST_F(Profiler, ColumnMajorOperandsBecomeTheRightRowMajorProduct) {
  const auto problem = [](const char* layouts) {
    profiler::Point point;
    point.set("m", "3"), point.set("n", "5"), point.set("k", "7");
    return to_text(
        *profiler::make_case({*compat::parse_name(fmt::format(
                                 "cutlass3x_sm90_tensorop_gemm_f16_f16_f32_f16_f16_64x64x64_1x1x1_0_{}", layouts))},
                             point)
             .problem);
  };
  EXPECT_EQ(problem("tnt"), "gemm f16 m=3 n=5 k=7 layout=nt");
  EXPECT_EQ(problem("tnn"), "gemm f16 m=5 n=3 k=7 layout=nt");
  EXPECT_EQ(problem("ttn"), "gemm f16 m=5 n=3 k=7 layout=tt");
}

TEST_F(Profiler, TheEmulatorVerifiesEachDistributionAndTimesNothing) {
  for (const char* dist : {"", "--dist=uniform,min:-1,max:1,scale:-1", "--dist=gaussian,mean:1,stddev:2",
                           "--dist=sequential,start:0,delta:0.125,scale:3", "--dist=identity"}) {
    const Outcome outcome =
        emulated(fmt::format("{} --m=40 --n=24 --k=136 --alpha=0.5 --beta=2 --split_k_slices=2 "
                             "--verification-providers=host,device,cublas {}",
                             kGemmFlags, dist));
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(
        outcome.out,
        AllOf(
            HasSubstr(
                "Disposition: Passed\n\n  reference_host: Passed\nreference_device: Passed\n          cuBLAS: Not run"),
            HasSubstr("split=2,serial=1"), Not(HasSubstr("Runtime:"))));
  }
  EXPECT_EQ(
      emulated(fmt::format("{} --m=8 --n=8 --k=8 --verification-providers=cublas --verification-required", kGemmFlags))
          .status,
      1);
}

TEST_F(Profiler, AWrongResultIsIncorrect) {
  profiler::Point point;
  point.set("m", "32"), point.set("n", "32"), point.set("k", "32");
  const profiler::Case problem_case =
      profiler::make_case({*compat::parse_name("cutlass_simt_sgemm_32x32_16x2_nn_align1")}, point);
  const Candidate right = propose({*problem_case.problem, emulator().target()}).candidates[0];
  const Executable close(emulator(), *problem_case.problem,
                         planted(right, emulator(), "alpha", "return 1.01F * acc;").recipe());
  for (const auto& [epsilon, verdict] : {std::pair{0.05, "Passed"}, {0.001, "Incorrect"}, {0.0, "Incorrect"}}) {
    const profiler::Options options{.verifiers = {profiler::Verifier::device}, .epsilon = epsilon};
    Observer nobody;
    profiler::Bench bench(emulator(), problem_case, options, nobody);
    bench.run(close);
    EXPECT_EQ(bench.verify()[0].second, verdict);
  }
}

TEST_F(Profiler, MistakesGetAWarningAndWhatIsLackingIsNotSupported) {
  const std::vector<std::tuple<std::string, int, const char*>> cases{
      {"--kernel=sgemm --operation=spgemm", 0, "Did you mean --kernels?"},
      {fmt::format("{} --m=big", kGemmFlags), 0, "--m='big' is not a whole number, and reads as '0'"},
      {"--kernels=nothing", 0, "no kernel matches"},
      {"--kernels=nothing --error-on-no-match", 1, "no kernel matches"},
      {fmt::format("{} --k=32 --split_k_slices=8", kGemmFlags), 0, "would leave a slice"},
      {fmt::format("{} --h=1 --pad_h=0", kConvFlags), 0, "Use a smaller window"},
      {"--A=cf32 --operation=gemm", 0, "no complex types"},
      {"--op_class=tensor", 2, "Did you mean tensorop?"},
      {"--m=1:1000 --n=1:1000", 2, "over 100000 problems"},
      {"--m 8", 1, "'8' is no flag"}};
  for (const auto& [flags, status, message] : cases) {
    const Outcome outcome = dry(flags);
    EXPECT_EQ(outcome.status, status) << flags;
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
  const Outcome lacking =
      dry("--kernels=cutlass_simt_cgemm_128x128_8x2_nn_align1,cutlass_tensorop_s16832spgemm_f16_64x128_64x6_nn_align8,"
          "cutlass_tensorop_i8832gemm_s4_256x128_128x2_tn_align32");
  EXPECT_THAT(column(lacking.out, "Disposition"), ElementsAre("not_supported", "not_supported", "not_supported"));
}

TEST_F(Profiler, WritesAFileForEachOperation) {
  const std::string flags =
      fmt::format("{} --output=x.csv --append --junit-output=x --verbose=false '--tags=run:=a<b'", kGemmFlags);
  dry(flags);
  EXPECT_EQ(trim(dry(flags).out).substr(0, 29), "Wrote results to 'x.gemm.csv'");
  const std::string csv = read_file(file("x.gemm.csv"));
  EXPECT_THAT(
      csv,
      AllOf(::testing::StartsWith(
                "run,Problem,Provider,OperationKind,Operation,Disposition,Status,gemm_kind,m,n,k,A,B,C,D,alpha,beta,"),
            HasSubstr(",min_cc,max_cc,Bytes,Flops,Flops/Byte,Runtime,GB/s,GFLOPs\n"), ::testing::EndsWith(",0,,\n")));
  EXPECT_THAT(column(csv, "run"), ElementsAre("'=a<b", "'=a<b"));
  EXPECT_THAT(column(read_file(file("x.conv3d.csv")), "Problem"), IsEmpty());
  EXPECT_THAT(
      read_file(file("x.gemm.junit.xml")),
      AllOf(HasSubstr("<testsuite name=\"cutlass_profiler\" tests=\"1\" failures=\"0\">"), HasSubstr("run:=a&#60;b")));
}

using ProfilerCallers = OnStandIn;

TEST_F(ProfilerCallers, FindTheirFiguresThroughOneLink) {
  fs::create_directories(file("build/tools/profiler"));
  fs::create_symlink(executable_folder() / "warpsmith", file("build/tools/profiler/cutlass_profiler"));
  const std::string shared =
      " --verification-providers=device --providers=cutlass --warmup-iterations=2 --profiling-iterations=3 --alpha=1.0";
  const std::vector<std::tuple<std::string, i64, i64>> calls{
      {fmt::format("{} --m=64 --n=32 --k=16 --batch_count=1 --beta=1.0", kGemmFlags),
       2 * 64 * 16 + 2 * 32 * 16 + 2 * 4 * 64 * 32, 2 * 64 * 32 * 17},
      {fmt::format(
           "{} --split_k_mode=serial --split_k_slices=1 --beta=0.0 --n=1 --h=9 --w=9 --c=8 --k=8 --r=3 --s=3 --p=5 "
           "--q=5 --pad_h=1 --pad_w=1 '--stride_h={{stride_h}}' --stride_w=2 --dilation_h=1 --dilation_w=1",
           kConvFlags),
       2 * 25 * 72 + 2 * 8 * 72 + 4 * 25 * 8, 2 * 25 * 8 * 73}};
  for (const auto& [flags, bytes, flops] : calls) {
    const Outcome outcome =
        shell(fmt::format("{} build/tools/profiler/cutlass_profiler {} {} 2>&1", stand_in(), flags, shared));
    const auto first = [&](const char* pattern) {
      std::smatch found;
      return std::regex_search(outcome.out, found, std::regex(pattern)) ? std::stod(found[1]) : -1;
    };
    EXPECT_GT(first(R"(Runtime:\s+(\d+\.\d+))"), 0);
    EXPECT_EQ(first(R"(Bytes:\s+(\d+))"), bytes);
    EXPECT_EQ(first(R"(FLOPs:\s+(\d+))"), flops);
    EXPECT_THAT(outcome.out, HasSubstr("Disposition: Passed"));
  }
}

TEST_F(ProfilerCallers, AKernelThatFaultsFailsAndTheSweepGoesOn) {
  const Outcome outcome =
      run("profile --kernels=cutlass_simt_sgemm_64x64_16x2_nn_align1,cutlass_simt_sgemm_32x32_16x2_nn_align1 --m=8 "
          "--n=8 --k=8 --use-cuda-graphs --warmup-iterations=0",
          "STAND_IN_FAULT=64x64");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(column(outcome.out, "Disposition"), ElementsAre("failed", "passed"));
}

}  // namespace
}  // namespace ws::test
