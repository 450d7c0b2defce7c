// model collect, train and eval.
#include "model/model.hpp"

#include <chrono>
#include <random>

#include "commands.hpp"
#include "core/hash.hpp"
#include "core/problem_text.hpp"
#include "model/features.hpp"
#include "model/measurements.hpp"
#include "model/sampler.hpp"
#include "precompile.hpp"
#include "python.hpp"
#include "supervisor.hpp"
#include "tune/tuner.hpp"

namespace ws::cli {
namespace {

constexpr size_t kMaxMeasurementBytes = 1 << 30;

std::vector<Measurement> read_measurements(std::span<const std::string> paths) {
  std::string joined = measurements_header();
  for (const std::string& path : paths) {
    const std::string text = read_file(path, kMaxMeasurementBytes);
    try {
      for (const Measurement& measurement : parse_measurements(text)) joined += to_line(measurement);
    } catch (const InputError& error) {
      throw bad_input("{}: {}", path, error.what());
    }
  }
  return parse_measurements(joined);
}

/// Works in the child process. It knows the GPU, so it is the one to skip what has been measured.
class Collector {
 public:
  Collector(const Settings& settings, std::span<const Measurement> known, Observer& observer)
      : settings_(settings), observer_(observer), device_(settings.open_device()) {
    for (const Measurement& measurement : known)
      if (measurement.target.name == device_->target().name) done_.insert(to_text(measurement.problem));
  }

  Json measure(const Problem& problem) {
    if (!done_.insert(to_text(problem)).second) return Json::object();
    const std::vector<Candidate> candidates = sample(problem);
    precompile(device_->target(), sources_of(candidates), observer_);
    Measurement measurement{device_->target(), problem};
    Json answer = Json::object();
    for (const Trial& trial : time_candidates(*device_, problem, candidates, false, observer_).trials) {
      if (trial.timing) measurement.us[trial.kernel] = trial.timing->us;
      else answer["message"] = fmt::format("{}: {}", trial.kernel, trial.message);
    }
    if (!measurement.us.empty()) answer["line"] = ws::to_line(measurement);
    return answer;
  }

 private:
  /// Short of `full`: the best-ranked, and as many others, so that the model also learns what the ranking misses.
  std::vector<Candidate> sample(const Problem& problem) const {
    std::vector<Candidate> all = propose(settings_.request(problem, device_->target())).candidates;
    if (settings_.effort == Effort::full || all.size() <= 2 * kQuickCandidates) return all;
    std::shuffle(all.begin() + kQuickCandidates, all.end(), std::mt19937_64(short_hash(to_text(problem))));
    all.resize(2 * kQuickCandidates);
    return all;
  }

  const Settings& settings_;
  Observer& observer_;
  std::shared_ptr<Device> device_;
  std::set<std::string> done_;
};

void print_scores(const Settings& settings, std::span<const Measurement> measurements, const Model* model) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): the same report every time
  std::vector<std::pair<const char*, Ranking>> rankings{
      {"analytic", [](const Measurement& /*measurement*/, std::vector<Candidate>& /*candidates*/) {}},
      {"random", [&](const Measurement& /*measurement*/, std::vector<Candidate>& candidates) {
         std::shuffle(candidates.begin(), candidates.end(), random);
       }}};
  if (model != nullptr)
    rankings.insert(rankings.begin(), {"model", [&](const Measurement& m, std::vector<Candidate>& candidates) {
                                         if (m.target.sm == model->sm()) model->rank(m.problem, m.target, candidates);
                                       }});
  Table table({{"ranking", -8},
               {"problems", 8},
               {"first choice", 12},
               {"at worst", 8},
               {fmt::format("best of {}", settings.few), 10}});
  for (const auto& [name, rank] : rankings) {
    const Score s = score(measurements, settings.few, rank);
    if (s.problems == 0) throw bad_input("none of the measured kernels is legal in this release. Collect again.");
    const auto percent = [](double share) { return fmt::format("{:.1f}%", 100 * share); };
    if (settings.json)
      print_line(to_line({{"name", name},
                          {"status", "ok"},
                          {"problems", s.problems},
                          {"first", s.first},
                          {"worst_first", s.worst_first},
                          {"best_of_few", s.best_of_few}}));
    else
      table.print({name, std::to_string(s.problems), percent(s.first), percent(s.worst_first), percent(s.best_of_few)});
  }
}

/// Each problem's candidates, as features, the analytic estimate and the time.
Json training_set(std::span<const Measurement> measurements, std::set<std::string>& families) {
  Json problems = Json::array();
  for (const Measurement& m : measurements) {
    const Features features(m.problem, m.target);
    Json rows = Json::array();
    for (const Candidate& candidate : m.candidates()) {
      const Pin kernel(candidate.name);
      families.insert(kernel.family());
      rows.push_back({features.of(candidate, kernel), candidate.cost_us, m.us.at(candidate.name)});
    }
    if (rows.size() > 1) problems.push_back(rows);
  }
  return problems;
}

}  // namespace

ExitStatus model_collect_command(const Settings& settings) {
  constexpr size_t kProblemsAtOnce = 20'000;
  if (settings.emulated() || settings.only_plans())
    throw bad_input("measurements need a GPU. Drop --target and --device emulator.");
  require_writable(settings.output);
  std::string text = fs::exists(settings.output) ? read_file(settings.output, kMaxMeasurementBytes) : "";
  const std::vector<Measurement> known =
      text.empty() ? std::vector<Measurement>() : read_measurements({&settings.output, 1});
  // An unfinished last line would spoil the next.
  if (!text.ends_with('\n'))
    write_file(settings.output, text.empty() ? measurements_header() : text.substr(0, text.rfind('\n') + 1));

  std::vector<Row> rows = settings.what.empty() ? std::vector<Row>() : settings.rows();
  for (size_t i = 0; settings.what.empty() && i < known.size() + kProblemsAtOnce; ++i) {
    const Problem problem = sample_problem(settings.seed, i);
    rows.push_back({to_text(problem), problem});
  }
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(settings.seconds);
  size_t added = 0, failed = 0;
  Supervised work;
  for (const Row& row : rows) work.names.push_back(row.name);
  work.start = [&](Observer& observer) {
    return [&, collector = std::make_shared<Collector>(settings, known, observer)](size_t row) {
      return std::chrono::steady_clock::now() < end ? collector->measure(rows[row].problem) : Json::object();
    };
  };
  work.kernel_seconds = [&](size_t row) { return kernel_seconds(settings, rows[row].problem); };
  work.finished = [&](size_t row, const Json& answer) {
    if (answer.contains("message"))
      ++failed, print_note(fmt::format("{}: {}", rows[row].name, answer["message"].get<std::string>()));
    if (answer.contains("line")) ++added, append_file(settings.output, answer["line"].get<std::string>());
  };
  supervise(work);
  print_line(
      settings.json
          ? to_line({{"status", failed == 0 ? "ok" : "error"}, {"added", added}, {"problems", known.size() + added}})
          : fmt::format("Measured {} problems; {} now has {}.", added, settings.output, known.size() + added));
  return failed == 0 ? kFine : kFailed;
}

ExitStatus model_train_command(const Settings& settings) {
  constexpr size_t kFewestProblems = 20;
  std::vector<Measurement> training = read_measurements(settings.what);
  std::set<std::string> excluded;
  for (const std::string& what : settings.hold_out)
    for (const Row& row : read_rows(what)) excluded.insert(tuning_key(row.problem));
  const auto split = std::stable_partition(training.begin(), training.end(), [&](const Measurement& m) {
    const std::string key = tuning_key(m.problem);
    return !excluded.contains(key) && (short_hash(key) >> 20) % 10 != 0;
  });
  const std::vector<Measurement> held_out(split, training.end());
  training.erase(split, training.end());
  if (training.size() < kFewestProblems)
    throw bad_input("there are {} problems to train on, and it takes at least {}. Collect more.", training.size(),
                    kFewestProblems);
  const int sm = training[0].target.sm;
  for (const Measurement& m : training)
    if (m.target.sm != sm)
      throw bad_input("a model is for one architecture, and these are from sm_{} and sm_{}. Train on each apart.", sm,
                      m.target.sm);
  const fs::path path = settings.output.empty() ? model_path(sm) : fs::path(settings.output);
  if (std::error_code ignored; settings.output.empty()) fs::create_directories(path.parent_path(), ignored);
  require_writable(path, settings.what);

  std::set<std::string> families;
  const Json problems = training_set(training, families);
  std::string text = Model::header(sm, families);
  ask_python("_train", {{"problems", problems}},
             [&](const Json& answer) { text += fmt::format("tree {}\n", answer["tree"].get<std::string>()); });
  const Model model(text += "end\n");
  write_file(path, text);
  print_note(fmt::format("wrote {} ({}) from {} problems, with {} left out", path.string(), format_bytes(text.size()),
                         problems.size(), held_out.size()));
  if (!held_out.empty()) print_scores(settings, held_out, &model);
  return kFine;
}

ExitStatus model_eval_command(const Settings& settings) {
  const std::vector<Measurement> measurements = read_measurements(settings.what);
  if (measurements.empty()) throw bad_input("there are no measurements. `warpsmith model collect` makes them.");
  const std::shared_ptr<const Model> model =
      settings.model.empty() ? model_for(measurements[0].target) : std::make_shared<Model>(Model::read(settings.model));
  if (model && model->sm() != measurements[0].target.sm)
    throw bad_input("{} is for sm_{}, and the measurements are from sm_{}", settings.model, model->sm(),
                    measurements[0].target.sm);
  if (!model) print_note(fmt::format("there is no model for sm_{}", measurements[0].target.sm));
  print_scores(settings, measurements, model.get());
  return kFine;
}

}  // namespace ws::cli
