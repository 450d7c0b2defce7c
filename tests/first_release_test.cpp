// Files that release 0.1.0 wrote, in tests/data/0.1.0, open whole and choose the same kernels. Their times are the
// stand-in driver's.
#include "bundle/bundle.hpp"
#include "command.hpp"
#include "model/measurements.hpp"
#include "model/model.hpp"
#include "tune/choice.hpp"
#include "tune/record_text.hpp"

namespace ws::test {
namespace {

class FirstRelease : public Command {
 protected:
  void SetUp() override {
    if (!fs::exists(stored("tuning.db"))) GTEST_SKIP() << "these files are only in the source tree";
  }
  static fs::path stored(const char* name) { return fs::path(WS_SOURCE_FOLDER) / "tests/data/0.1.0" / name; }
  static std::vector<Record> exported() { return parse_records(read_file(stored("export.tsv"))); }
  void unpack(const char* name) const {
    ASSERT_EQ(shell(fmt::format("tar -xzf '{}'", stored(name).string())).status, 0);
  }

  static Request request_of(const Record& record) {
    Request request{parse_tuning_key(record.problem), parse_target("h100"), Pin(record.pin), record.max_workspace};
    request.target.name = record.device;
    return request;
  }

  void expect_the_same_choices() const {
    EXPECT_EQ(run("db export").out, read_file(stored("export.tsv")));
    std::string names;
    for (const Record& record : exported()) {
      const std::optional<Choice> choice = tuned_choice(request_of(record), record.effort);
      ASSERT_TRUE(choice) << record.problem;
      EXPECT_EQ(choice->candidate.name(), record.kernel);
      names += choice->candidate.name();
    }
    for (const char* field : {"split=4", "serial=1", "passes=2", "phases=4", "abreast=1", "col2im=1"})
      EXPECT_THAT(names, HasSubstr(field));
  }
};

TEST_F(FirstRelease, ItsDatabaseChoosesTheSameKernelsFromAReadOnlyFolder) {
  fs::create_directory(file("frozen"));
  fs::copy_file(stored("tuning.db"), file("frozen/tuning.db"));
  fs::create_symlink("frozen/tuning.db", file("tuning.db"));
  shell("chmod -R a-w frozen");
  expect_the_same_choices();
  EXPECT_EQ(shell("ls -A frozen; chmod -R u+w frozen").out, "tuning.db\n");
  EXPECT_EQ(read_file(file("tuning.db")), read_file(stored("tuning.db")));
}

TEST_F(FirstRelease, ItsExportChoosesTheSameKernels) {
  EXPECT_EQ(Database().merge(exported()), 18);
  expect_the_same_choices();
}

TEST_F(FirstRelease, ItsBundleChoosesTheSameKernels) {
  unpack("bundle.tar.gz");
  const Bundle bundle([&](const std::string& name) { return read_file(file("bundle") / name); });
  EXPECT_EQ(bundle.files().at(Bundle::kManifest), read_file(file("bundle/manifest.tsv")));
  for (Record record : exported()) {
    record.pin.clear();
    const std::optional<Candidate> listed = bundle.listed(request_of(record));
    ASSERT_TRUE(listed) << record.problem;
    EXPECT_EQ(listed->name(), record.kernel);
  }
}

TEST_F(FirstRelease, EveryKernelOfItsMeasurementsReplays) {
  const std::string text = read_file(stored("measurements.tsv"));
  std::string again = measurements_header();
  for (const Measurement& m : parse_measurements(text)) {
    again += to_line(m);
    for (const auto& timed : m.us)
      EXPECT_EQ(resolve({m.problem, m.target}, timed.first).value_or(Candidate{}).name(), timed.first);
  }
  EXPECT_EQ(again, text);
}

TEST_F(FirstRelease, AModelThatItTrainedStillRanksWell) {
  unpack("model.tar.gz");
  const Model model = Model::read(file("sm_90.model"));
  const Score s = score(parse_measurements(read_file(fs::path(WS_SOURCE_FOLDER) / "models/h200_sweep.tsv")), 8,
                        [&](const Measurement& m, auto& candidates) {
                          const double analytic_us = candidates[0].estimate.us;
                          model.rank(m.problem, m.target, candidates);
                          EXPECT_NE(candidates[0].estimate.us, analytic_us);
                        });
  EXPECT_EQ(s.problems, 28);
  EXPECT_GE(s.first, 0.95);
  EXPECT_GE(s.worst_first, 0.75);
}

}  // namespace
}  // namespace ws::test
