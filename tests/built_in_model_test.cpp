// The model inside the library, replayed on an H200's measurements of problems that it was not trained on.
#include "model/measurements.hpp"
#include "model/model.hpp"
#include "support.hpp"
#include "tune/tuner.hpp"

namespace ws::test {
namespace {

class BuiltInModel : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!fs::exists(folder())) GTEST_SKIP() << "the measurements are only in the source tree";
  }
  static fs::path folder() { return fs::path(WS_SOURCE_FOLDER) / "models"; }
  static std::vector<Measurement> recorded(const char* file) {
    return parse_measurements(read_file(folder() / file, kMaxMeasurementBytes));
  }
  static void rank(const Measurement& m, std::vector<Candidate>& candidates) {
    built_in_model(90)->rank(m.problem, m.target, candidates);
  }

 private:
  ScratchHome home_;  ///< which has no other model
};

TEST_F(BuiltInModel, ChoosesNearlyTheBestKernelForEachWorkloadRow) {
  const std::vector<Measurement> rows = recorded("h200_workloads.tsv");
  // A row replays if its fastest kernel is still legal, and most others too. Else the score would flatter.
  const auto replays = [](const Measurement& m) {
    const auto fastest = std::ranges::min_element(m.us, {}, [](const auto& timed) { return timed.second; });
    return resolve({m.problem, m.target}, fastest->first) && 2 * m.candidates().size() > m.us.size();
  };
  EXPECT_GE(std::ranges::count_if(rows, replays), 440) << "of 457: collect again, as docs/model.md says";
  const Score s = score(rows, kQuickCandidates, rank);
  EXPECT_GE(s.first, 0.95);
  EXPECT_GE(s.worst_first, 0.7);
  EXPECT_GE(s.best_of_few, 0.99);
}

TEST_F(BuiltInModel, FewKernelsServeEveryBatchSizeWell) {
  const std::vector<Measurement> sweep = recorded("h200_sweep.tsv");
  ASSERT_EQ(sweep.size(), 28);
  EXPECT_GE(score(sweep, 1, rank).first, 0.9);
  std::vector<Candidate> choices;
  Request request{sweep[0].problem, sweep[0].target};
  for (request.problem.gemm()->m = 1; request.problem.gemm()->m <= 4096; ++request.problem.gemm()->m)
    choices.push_back(untuned_choice(request).candidate);
  EXPECT_LE(sources_of(choices).size(), 32);
}

}  // namespace
}  // namespace ws::test
