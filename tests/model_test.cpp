// The learned model's files, sampling, collecting and replaying. Every time here is made up.
#include "model/model.hpp"

#include "command.hpp"
#include "model/features.hpp"
#include "model/measurements.hpp"
#include "model/sampler.hpp"

namespace ws::test {
namespace {

using Learning = OnStandIn;

TEST_F(Learning, AVersion1ModelOpensAndSteersOnlyWhatItKnows) {
  write_file(file("sm_90.model"), test_file("model_v1.txt"));
  const auto explained = [&](const char* arguments) {
    return run_plainly(fmt::format("explain --json {}", arguments)).objects()[0];
  };
  const Json small = explained("'gemm f16 m=128 n=8192 k=512' --target h100"),
             large = explained("'gemm f16 m=8192 n=8192 k=512' --target h200");
  EXPECT_EQ(small["source"], "model");
  EXPECT_THAT(small["kernel"].get<std::string>(), HasSubstr("teams=2"));
  EXPECT_THAT(large["kernel"].get<std::string>(), HasSubstr("teams=1"));
  EXPECT_EQ(explained("'gemm f32 m=128 n=128 k=128' --target h100")["source"], "analytic");
  EXPECT_THAT(run_plainly("explain 'gemm f16 m=128 n=128 k=128' --target a100").out,
              HasSubstr("no model knows mma on sm_80"));
}

TEST_F(Learning, ADamagedModelIsRefusedAndPlanningGoesOn) {
  const std::vector<std::array<const char*, 3>> cases{{"model 1", "model 2", "from a later release"},
                                                      {"end\n", "", "cut short"},
                                                      {"teams", "taems", "line 4: unknown feature"},
                                                      {"0<8", "2<8", "line 5: a feature's number=2 is out of range"},
                                                      {"-3 0\n", "-3\n", "lacks a leaf"}};
  for (const auto& item : cases)
    EXPECT_THAT([&] { Model(replace_all(test_file("model_v1.txt"), item[0], item[1])); },
                ThrowsMessage<InputError>(HasSubstr(item[2])));
  write_file(file("sm_90.model"), "garbage");
  const Outcome outcome = run_plainly("warm 'gemm f32 m=8 n=8 k=8' --target h100");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("The analytic cost is used instead"));
}

TEST_F(Learning, Version1MeasurementsReplayAndMerge) {
  const std::string text = test_file("measurements_v1.tsv");
  EXPECT_THAT(parse_measurements(text + text + "A GPU\t90"),
              ElementsAre(::testing::Field(&Measurement::us, ::testing::SizeIs(2))));
  write_file(file("a.tsv"), text), write_file(file("b.tsv"), replace_all(text, "\t3 simt", "\t2 simt"));
  const Json analytic = run("model eval a.tsv b.tsv --json --few 2").objects()[0];
  EXPECT_EQ(analytic["name"], "analytic");
  EXPECT_EQ(analytic["problems"], 1);
  EXPECT_DOUBLE_EQ(analytic["first"], 0.5);
  EXPECT_DOUBLE_EQ(analytic["best_of_few"], 1);
}

TEST_F(Learning, CollectingResumesAndLeavesTheDatabaseAlone) {
  const std::string collect = "model collect -o data.tsv --json 'gemm f32 n=16 k=16 m=8:";
  EXPECT_EQ(run(collect + "9'").objects()[0]["added"], 2);
  append_file(file("data.tsv"), "a line that was cut sh");
  EXPECT_EQ(run(collect + "10'").objects()[0]["added"], 1);
  EXPECT_EQ(run("model collect -o data.tsv --json --seconds 0").objects()[0]["problems"], 3);
  const std::vector<Measurement> all = parse_measurements(read_file(file("data.tsv")));
  ASSERT_EQ(all.size(), 3);
  EXPECT_EQ(all[2].candidates().size(), std::min(propose({all[2].problem, all[2].target}).candidates.size(), 22UL));
  EXPECT_FALSE(fs::exists(file("tuning.db")));
}

TEST(Sampling, CoversEveryOperationAndTypeWithFiniteFeatures) {
  const Target target = parse_target("h100");
  std::set<std::string> seen;
  for (u64 i = 0; i < 3000; ++i) {
    const Problem problem = sample_problem(1, i);
    ASSERT_EQ(to_text(problem), to_text(parse_problem(to_text(sample_problem(1, i)))));
    const Candidate first = propose({problem, target}).candidates[0];
    const std::vector<float> values = Features(problem, target, first.cost_us).of(first, Pin(first.name));
    ASSERT_EQ(values.size(), feature_names().size());
    ASSERT_TRUE(std::all_of(values.begin(), values.end(), [](float value) { return std::isfinite(value); }))
        << to_text(problem);
    seen.insert({fmt::format("op {}", int(problem.op)), fmt::format("type {}", int(problem.dtype)),
                 fmt::format("kind {}", int(problem.kind)), Pin(first.name).family()});
  }
  EXPECT_EQ(seen.size(), 4 + 10 + 3 + 6);
}

}  // namespace
}  // namespace ws::test
