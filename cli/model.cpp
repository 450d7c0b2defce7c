// model train, eval and costs.
#include "model/model.hpp"

#include <chrono>
#include <random>

#include "commands.hpp"
#include "destinations.hpp"
#include "model/cost_fit.hpp"
#include "model/features.hpp"
#include "model/measurements.hpp"
#include "problem/text.hpp"
#include "python.hpp"
#include "report.hpp"
#include "support/hash.hpp"

namespace ws::cli {
namespace {

/// The median time to propose and rank all of a problem's candidates, as planning does.
double choosing_ms(std::span<const Measurement> measurements, const Ranking& rank) {
  std::vector<double> times;
  for (const Measurement& m : measurements) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<Candidate> candidates = propose({m.problem, m.target}).candidates;
    rank(m, candidates);
    times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  return median(std::move(times));
}

void print_scores(const Settings& settings, std::span<const Measurement> measurements, const Model* model) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): the same order every time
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
               {fmt::format("best of {}", settings.few), 10},
               {"ms to choose", 12}});
  for (const auto& [name, rank] : rankings) {
    const Score s = score(measurements, settings.few, rank);
    if (s.problems == 0) throw bad_input("none of the measured kernels is legal in this release. Collect again.");
    const double ms = choosing_ms(measurements, rank);
    const auto percent = [](double share) { return fmt::format("{:.1f}%", 100 * share); };
    if (settings.json)
      print_line(to_line({{"name", name},
                          {"status", "ok"},
                          {"problems", s.problems},
                          {"first", s.first},
                          {"worst_first", s.worst_first},
                          {"best_of_few", s.best_of_few},
                          {"choosing_ms", ms}}));
    else
      table.print({name, std::to_string(s.problems), percent(s.first), percent(s.worst_first), percent(s.best_of_few),
                   fmt::format("{:.2f}", ms)});
  }
}

/// Those with enough problems to learn from. On fewer, a model ranks worse than the analytic cost.
std::set<std::string> well_measured_families(std::span<const Measurement> measurements) {
  constexpr size_t kEnough = 30;
  std::map<std::string, size_t> problems;
  for (const Measurement& m : measurements) {
    std::set<std::string> own;
    for (const auto& timed : m.us) own.emplace(timed.first.substr(0, timed.first.find(':')));
    for (const std::string& family : own) ++problems[family];
  }
  std::set<std::string> families;
  for (const auto& [family, count] : problems)
    if (count >= std::min(kEnough, measurements.size() / 10)) families.insert(family);
  return families;
}

/// Each problem's candidates, as features, the analytic estimate and the time.
Json training_set(std::span<const Measurement> measurements, const std::set<std::string>& families) {
  Json problems = Json::array();
  for (const Measurement& m : measurements) {
    std::vector<Candidate> candidates = m.candidates();
    keep_cheapest(candidates, SIZE_MAX, kPlausibleRatio);
    const double best_us = candidates.empty() ? 0 : candidates[0].estimate.us;
    std::erase_if(candidates, [&](const Candidate& candidate) { return !families.contains(candidate.knobs.family()); });
    if (candidates.size() < 2) continue;
    const Features features(m.problem, m.target, best_us);
    Json rows = Json::array();
    for (const Candidate& candidate : candidates)
      rows.push_back({features.of(candidate), candidate.estimate.us, m.us.at(candidate.name())});
    problems.push_back(rows);
  }
  return problems;
}

void require_one_architecture(std::span<const Measurement> measurements) {
  const int sm = measurements[0].target.sm;
  for (const Measurement& m : measurements)
    if (m.target.sm != sm)
      throw bad_input("a model is for one architecture, and these are from sm_{} and sm_{}. Train on each apart.", sm,
                      m.target.sm);
}

}  // namespace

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
    throw bad_input("that leaves {} to train on, and it takes at least {}. Collect more.",
                    counted(training.size(), "problem"), kFewestProblems);
  require_one_architecture(training);
  const int sm = training[0].target.sm;
  const fs::path path = settings.output.empty() ? model_path(sm) : fs::path(settings.output);
  if (std::error_code ignored; settings.output.empty()) fs::create_directories(path.parent_path(), ignored);
  if (path.empty()) throw bad_input("there is no folder for the model. Name a file with -o, or set WARPSMITH_HOME.");
  std::vector<std::string> inputs = settings.what;
  inputs.insert(inputs.end(), settings.hold_out.begin(), settings.hold_out.end());
  check_destinations({path}, inputs, "model");

  const std::set<std::string> families = well_measured_families(training);
  const Json problems = training_set(training, families);
  std::string text = Model::header(sm, families) + PreferredSet(training).line();
  ask_python("_train", {{"features", feature_names()}, {"problems", problems}},
             [&](const Json& answer) { text += answer["line"].get<std::string>() + "\n"; });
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
  // Planning passes over a model that it cannot use. Scoring another in its place would mislead.
  fs::path path = settings.model;
  if (path.empty() && environment("WARPSMITH_MODEL") != "none") {
    path = model_path(measurements[0].target.sm);
    if (std::error_code ignored; !environment("WARPSMITH_MODEL") && !fs::exists(path, ignored)) path.clear();
  }
  const std::shared_ptr<const Model> model =
      path.empty() ? model_for(measurements[0].target) : std::make_shared<Model>(Model::read(path));
  if (model && model->sm() != measurements[0].target.sm)
    throw bad_input("{} is for sm_{}, and the measurements are from sm_{}", path.string(), model->sm(),
                    measurements[0].target.sm);
  if (!model) print_note(fmt::format("there is no model for sm_{}", measurements[0].target.sm));
  print_scores(settings, measurements, model.get());
  return kFine;
}

ExitStatus model_costs_command(const Settings& settings) {
  const std::vector<Measurement> measurements = read_measurements(settings.what);
  if (measurements.empty()) throw bad_input("there are no measurements. `warpsmith model collect` makes them.");
  require_one_architecture(measurements);
  const CostFit fit = fit_costs(measurements);
  for (size_t i = 0; i < kSm90Costs.size(); ++i) {
    const auto& [name, was] = kSm90Costs[i];
    const double value = fit.costs.values[i];
    print_line(settings.json ? to_line({{"constant", name}, {"value", value}, {"was", was}})
                             : fmt::format("    {{\"{}\", {:.4g}}},", name, value));
  }
  print_note(fmt::format("on {}, the estimate's error goes from {:.1f}% to {:.1f}%", counted(fit.timings, "timing"),
                         100 * fit.error_before, 100 * fit.error_after));
  return kFine;
}

}  // namespace ws::cli
