// The learned model's files, sampling, collecting and replaying. Every time here is made up.
#include "model/model.hpp"

#include <cmath>

#include "command.hpp"
#include "model/features.hpp"
#include "model/measurements.hpp"
#include "model/sampler.hpp"

namespace ws::test {
namespace {

using Learning = OnStandIn;

TEST_F(Learning, AUsersModelSteersOnlyWhatItKnows) {
  // It favours two teams at m = 128, and one at m = 8192.
  write_file(file("sm_90.model"),
             Model::header(90, {"hopper"}) +
                 "features log_m teams\nnetwork 2 1\nunit 5 -1 2\nunit -15 1 2\nunit 0 -1.5 1.5\nend\n");
  const auto explained = [&](const char* arguments) {
    return run_plainly(fmt::format("explain --json {}", arguments)).objects()[0];
  };
  const Json small = explained("'gemm f16 m=128 n=512 k=512 batch=16' --target h100"),
             large = explained("'gemm f16 m=8192 n=8192 k=512' --target h200");
  EXPECT_EQ(small["source"], "model");
  EXPECT_THAT(small["kernel"].get<std::string>(), HasSubstr("teams=2"));
  EXPECT_THAT(large["kernel"].get<std::string>(), HasSubstr("teams=1"));
  EXPECT_EQ(explained("'gemm f32 m=128 n=128 k=128' --target h100")["source"], "analytic");
  EXPECT_THAT(run_plainly("explain 'gemm f16 m=128 n=128 k=128' --target a100").out,
              HasSubstr("no model knows mma on sm_80"));
}

Candidate costing(const std::string& name, double us) { return {.knobs = Pin(name), .estimate = {us}}; }

/// What the model multiplies each candidate's cost by.
std::map<std::string, double> factors(const Model& model, const Request& request, std::vector<Candidate> candidates) {
  std::map<std::string, double> all;
  for (const Candidate& candidate : candidates) all[candidate.name()] = 1 / candidate.estimate.us;
  model.rank(request.problem, request.target, candidates);
  EXPECT_TRUE(std::ranges::is_sorted(candidates, {}, [](const Candidate& each) { return each.estimate.us; }));
  for (const Candidate& candidate : candidates) all[candidate.name()] *= candidate.estimate.us;
  return all;
}

TEST(Models, AModelGivesTheSumOfItsNetworks) {
  const Model model(test_file("model_v3_networks.txt"));
  for (const auto& [m, shared] : {std::pair{128, -0.5}, std::pair{4096, 0.5}}) {
    const Request request{parse_problem(fmt::format("gemm f16 m={} n=4096 k=512", m)), parse_target("h100")};
    std::set<int> teams;
    for (const auto& [name, factor] : factors(model, request, propose(request).candidates)) {
      if (Pin(name).has("swap")) continue;  // a kind that it has not seen
      const int count = Pin(name).get("teams", 0);
      teams.insert(count);
      EXPECT_NEAR(std::log2(factor), count == 0 ? 0 : shared + (count == 1 ? 0.125 : -0.75), 1e-5) << name;
    }
    EXPECT_THAT(teams, ElementsAre(0, 1, 2));
  }
}

TEST(Models, AKindThatAModelHasNotSeenFollowsTheBestThatItHas) {
  const Model model(test_file("model_v3_networks.txt"));
  const Request request{parse_problem("gemm f16 m=128 n=4096 k=512"), parse_target("h100")};
  const std::string seen = "hopper:teams=2", unseen = "hopper:teams=1,stream=1";
  const auto all = factors(model, request, {costing(seen, 10), costing(unseen, 11)});
  EXPECT_NEAR(std::log2(all.at(seen)), -1.25, 1e-5);
  EXPECT_NEAR(all.at(unseen), all.at(seen), 1e-5);
}

TEST(Models, AVersion3ModelChargesTheKernelsOutsideItsRoster) {
  const Request request{parse_problem("gemm f16 m=256 n=256 k=256"), parse_target("h100")};
  const std::map<std::string, double> expected{{"hopper:teams=1,swizzle=4,split=2", 2},
                                               {"hopper:teams=2,stages=4,split=1", 2},
                                               {"hopper:teams=2,stages=5,split=1", 2.5},
                                               {"simt:split=1", 1}};
  std::vector<Candidate> candidates;
  candidates.reserve(expected.size());
  for (const auto& entry : expected) candidates.push_back(costing(entry.first, 1));
  EXPECT_EQ(factors(Model(test_file("model_v3.txt")), request, candidates), expected);
}

TEST(Models, ARosterHasWhatIsAboutTheFastestForSeveralProblems) {
  const std::vector<Measurement> measurements{{.us = {{"a", 100}, {"b,split=2", 102}, {"c", 110}}},
                                              {.us = {{"a", 110}, {"b,split=3", 100}, {"c", 110}}},
                                              {.us = {{"a", 110}, {"b,split=3", 110}, {"c", 100}}}};
  EXPECT_EQ(PreferredSet(measurements).line(), "roster 1.03 b\n");
}

TEST(Models, NoCorrectionPromotesAnImplausibleKernelOrLeavesItsBounds) {
  const Request request{parse_problem("gemm f16 m=256 n=256 k=256"), parse_target("h100")};
  const auto with = [&](const char* network) {
    return factors(Model(fmt::format("{}features teams\n{}\nend", Model::header(90, {"hopper"}), network)), request,
                   {costing("hopper:teams=1", 1), costing("hopper:teams=2", 2), costing("hopper:teams=3", 4)});
  };
  const auto are = [](auto... values) { return ElementsAre(::testing::Pair(::testing::_, values)...); };
  EXPECT_THAT(with("network 1\nunit 1 -1"), are(1, 0.5, 1));
  EXPECT_THAT(with("network 1\nunit 1500 -1000"), are(16, 0.0625, 16));
  // Infinity less infinity.
  EXPECT_THAT(with("network 1 1 1 1 2 1\nunit 0 1e9\nunit 0 1e9\nunit 0 1e9\nunit 0 1e9\nunit 0 1e9\nunit 0 1e9\n"
                   "unit 0 1 -1"),
              are(1, 1, 1));
}

TEST(Models, DamageIsNamedWithItsLine) {
  const std::vector<std::array<const char*, 4>> cases{
      {"model_v3.txt", "model 3", "model 4", "from a later release"},
      {"model_v3.txt", "1.25", "0.5", "line 4: a roster's toll is from 1 to 2; got 0.5"},
      {"model_v3.txt", "1.25 ", "", "line 4: a roster's toll must be a finite number"},
      {"model_v3_networks.txt", "end\n", "", "cut short"},
      {"model_v3_networks.txt", "teams", "taems", "line 4: unknown feature"},
      {"model_v3_networks.txt", "network 2 1", "network 2 2", "line 5: a network lists the widths"},
      {"model_v3_networks.txt", "network 2 1\n", "", "line 5: a line of a model cannot start with 'unit' here"},
      {"model_v3_networks.txt", "-8 1 0", "-8 1", "line 6: this unit takes a bias and 2 weights, but has 2 numbers"},
      {"model_v3_networks.txt", "0.25", "0,25", "line 8: a weight must be a finite number"},
      {"model_v3_networks.txt", "network 1\n", "", "line 9: the network already has all its units"},
      {"model_v3_networks.txt", "unit 0.5 0.25 -1\n", "", "a network lacks 1 of its units"},
      {"model_v3.txt", "model 3", "model 2", "Train it again from the same measurements"},
      {"model_v3.txt", "network 1", "tree 0.25", "line 6: a line of a model cannot start with 'tree'"}};
  for (const auto& item : cases)
    EXPECT_THAT([&] { Model(replace_all(test_file(item[0]), item[1], item[2])); },
                ThrowsMessage<InputError>(HasSubstr(item[3])));
}

TEST_F(Learning, ADamagedModelIsRefusedAndPlanningGoesOn) {
  write_file(file("sm_90.model"), "garbage");
  const Outcome outcome = run_plainly("warm 'gemm f32 m=8 n=8 k=8' --target h100");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("The built-in model is used instead"));
  EXPECT_THAT(run_plainly("explain 'gemm f32 m=8 n=8 k=8' --target a100", "WARPSMITH_MODEL=sm_90.model").err,
              HasSubstr("The analytic cost is used instead"));
}

TEST_F(Learning, TheModelCanBeTurnedOff) {
  const std::string explain = "explain 'gemm f32 m=8 n=8 k=8' --target h200 --json";
  EXPECT_EQ(run_plainly(explain).objects()[0]["source"], "model");
  EXPECT_EQ(run_plainly(explain, "WARPSMITH_MODEL=none").objects()[0]["source"], "analytic");
}

TEST_F(Learning, Version1MeasurementsReplayAndMerge) {
  const std::string text = test_file("measurements_v1.tsv");
  EXPECT_THAT(parse_measurements(text + text + "A GPU\t90"),
              ElementsAre(::testing::Field(&Measurement::us, ::testing::SizeIs(2))));
  write_file(file("a.tsv"), text), write_file(file("b.tsv"), replace_all(text, "\t3 simt", "\t2 simt"));
  const Json analytic = run("model eval a.tsv b.tsv --json --few 2", "WARPSMITH_MODEL=none").objects()[0];
  EXPECT_EQ(analytic["name"], "analytic");
  EXPECT_EQ(analytic["problems"], 1);
  EXPECT_DOUBLE_EQ(analytic["first"], 0.5);
  EXPECT_DOUBLE_EQ(analytic["best_of_few"], 1);
  EXPECT_GT(analytic["choosing_ms"], 0);
}

TEST_F(Learning, CollectingResumesAndLeavesTheDatabaseAlone) {
  const std::string collect = "model collect -o data.tsv --json 'gemm f32 n=16 k=16 m=8:";
  EXPECT_EQ(run(collect + "9'").objects()[0]["added"], 2);
  append_file(file("data.tsv"), "a line that was cut sh");
  EXPECT_EQ(run(collect + "10'").objects()[0]["added"], 1);
  EXPECT_EQ(run("model collect -o data.tsv --json --seconds 0").objects()[0]["problems"], 3);
  const std::vector<Measurement> all = parse_measurements(read_file(file("data.tsv")));
  ASSERT_EQ(all.size(), 3);
  std::vector<Candidate> plausible = propose({all[2].problem, all[2].target}).candidates;
  keep_cheapest(plausible, 22, kPlausibleRatio);
  EXPECT_EQ(all[2].candidates().size(), plausible.size());
  EXPECT_FALSE(fs::exists(file("tuning.db")));
}

TEST_F(Learning, CollectingForAnAbsentGpuCompilesWhatItWouldTime) {
  const std::string collect = "model collect 'maxpool f16 n=1 c=8 h=6 w=6 r=2 s=2' ";
  const auto kernels = [&] { return std::distance(fs::directory_iterator(file("kernels")), {}); };
  EXPECT_THAT(run(collect).err, HasSubstr("name a file for the measurements with -o"));
  EXPECT_THAT(run(collect + "--target h100").err, HasSubstr("nothing was timed"));
  EXPECT_THAT(run(collect + "--target h100", "WARPSMITH_HOME=/dev/null/home").err,
              HasSubstr("cannot write the kernel cache"));
  const auto beforehand = kernels();
  EXPECT_EQ(run(collect + "-o data.tsv").status, 0);
  // Two more kernels fill and compare, and the stand-in compiles each again for the emulator.
  EXPECT_EQ(kernels(), 2 * (beforehand + 2));
}

TEST(Sampling, CoversEveryOperationAndTypeWithFiniteFeatures) {
  const Target target = parse_target("h100");
  std::set<std::string> seen;
  for (u64 i = 0; i < 3000; ++i) {
    const Problem problem = sample_problem(1, i);
    ASSERT_EQ(to_text(problem), to_text(parse_problem(to_text(sample_problem(1, i)))));
    const Candidate first = propose({problem, target}).candidates[0];
    const std::vector<float> values = Features(problem, target, first.estimate.us).of(first);
    ASSERT_EQ(values.size(), feature_names().size());
    ASSERT_TRUE(std::all_of(values.begin(), values.end(), [](float value) { return std::isfinite(value); }))
        << to_text(problem);
    seen.insert({fmt::format("op {}", problem.name()), fmt::format("type {}", int(problem.dtype)),
                 fmt::format("kind {}", int(problem.kind())), first.knobs.family()});
  }
  EXPECT_EQ(seen.size(), 8 + 10 + 3 + 8);
}

}  // namespace
}  // namespace ws::test
