#include "model/model.hpp"

#include <cmath>
#include <map>
#include <mutex>

#include "jit/sources.hpp"
#include "model/features.hpp"
#include "problem/prologue.hpp"

namespace ws {

/// Those of models/, which the build embeds.
std::span<const EmbeddedFile> model_files();

namespace {

constexpr std::string_view kModelFormat = "warpsmith model";
constexpr int kModelVersion = 3;
/// In doublings. No analytic cost is wrong by more, so a model that says so is out of its depth.
constexpr float kLargestCorrection = 4;

std::string file_name(int sm) { return fmt::format("sm_{}.model", sm); }

}  // namespace

Model::Model(std::string_view text, std::string title) : title_(std::move(title)) {
  constexpr size_t kLongestLine = 4 << 20;
  const std::string_view whole = trim(text);
  const std::string_view first = trim(whole.substr(0, whole.find('\n')));
  require_format(first, kModelFormat, kModelVersion);
  if (trim(first.substr(kModelFormat.size())) != std::to_string(kModelVersion))
    throw bad_input("it has an old format. Train it again from the same measurements.");
  const size_t last = whole.rfind('\n');
  if (trim(whole.substr(last + 1)) != "end") throw bad_input("it is cut short. Copy or train it again.");
  for_each_line(whole.substr(0, last), kLongestLine, [&](std::string_view line) {
    if (line.data() != first.data()) read_line(split_words(line));
  });
  if (sm_ == 0 || networks_.empty()) throw bad_input("it has no architecture, or no network. Train it again.");
  for (const Network& network : networks_)
    if (const size_t missing = network.missing_units())
      throw bad_input("a network lacks {} of its units. Copy or train it again.", missing);
}

Model Model::read(const fs::path& path) {
  const std::string text = read_file(path, kMaxBytes);
  try {
    return Model(text, "the model " + path.string());
  } catch (const InputError& error) {
    throw bad_input("cannot use the model {}: {}", path.string(), error.what());
  }
}

std::string Model::header(int sm, const std::set<std::string>& families) {
  return fmt::format("{} {}\nsm {}\nfamilies {}\n", kModelFormat, kModelVersion, sm, fmt::join(families, " "));
}

void Model::read_line(Words words) {
  const Words values = words.subspan(1);
  if (words[0] == "sm" && values.size() == 1) {
    sm_ = int(parse_integer("sm", values[0], 1, 1000));
  } else if (words[0] == "families") {
    for (const std::string_view family : values) families_.emplace(family);
  } else if (words[0] == "features") {
    for (const std::string_view name : values) features_.push_back(int(parse_word("feature", name, feature_names())));
  } else if (words[0] == "roster") {
    preferred_ = PreferredSet(values);
  } else if (words[0] == "network") {
    networks_.emplace_back(features_.size(), values);
  } else if (words[0] == "unit" && !networks_.empty()) {
    networks_.back().add_unit(values);
  } else {
    throw bad_input("a line of a model cannot start with {} here", quote(words[0]));
  }
}

std::vector<float> Model::corrections(std::span<const std::vector<float>> rows) const {
  std::vector<float> sums(rows.size());
  for (const Network& network : networks_) network.add_outputs(rows, sums);
  for (float& sum : sums) sum = std::isnan(sum) ? 0 : std::clamp(sum, -kLargestCorrection, kLargestCorrection);
  return sums;
}

void Model::rank(const Problem& problem, const Target& target, std::vector<Candidate>& candidates) const {
  if (problem.is_quantised_or_grouped()) return;  // no model has seen them
  // Nor has one seen Winograd's kernels, or an older one the later kinds. Their costs are fitted against the cheapest
  // other's, and follow its correction.
  std::vector<std::string_view> names(features_.size());
  std::ranges::transform(features_, names.begin(), [](int index) { return feature_names()[index]; });
  const auto is_seen = [&](const Candidate& candidate) {
    return !candidate.knobs.has("winograd") && has_kinds_of(names, problem, candidate.knobs);
  };
  const auto best = std::ranges::find_if(candidates, is_seen);
  if (best == candidates.end() || best->estimate.us > kPlausibleRatio * candidates[0].estimate.us) return;
  const double best_us = best->estimate.us;
  const Problem main = without_prologue(problem);
  const Features features(main, target, best_us);
  std::vector<Candidate*> known;
  std::vector<std::vector<float>> rows;  // of the first few that are known
  for (Candidate& candidate : candidates) {
    if (!knows(candidate.knobs.family()) || !is_seen(candidate)) continue;
    known.push_back(&candidate);
    if (candidate.estimate.us > kPlausibleRatio * best_us) continue;
    const std::vector<float> all = features.of(candidate);
    std::vector<float>& row = rows.emplace_back(features_.size());
    for (size_t i = 0; i < row.size(); ++i) row[i] = all[features_[i]];
  }
  if (rows.empty()) return;
  std::vector<float> doublings = corrections(rows);
  // The implausible take the largest correction, and so stay behind.
  doublings.resize(known.size(), std::ranges::max(doublings));
  for (size_t i = 0; i < known.size(); ++i)
    known[i]->estimate.us *= std::exp2(doublings[i]) * preferred_.penalty(known[i]->name());
  double corrected_us = best->estimate.us;
  for (const Candidate* candidate : known) corrected_us = std::min(corrected_us, candidate->estimate.us);
  for (Candidate& candidate : candidates)
    if (!is_seen(candidate)) candidate.estimate.us *= corrected_us / best_us;
  sort_by_cost(candidates);
}

fs::path model_path(int sm) {
  if (const auto path = environment("WARPSMITH_MODEL"); path && path != "none") return *path;
  return home_folder().empty() ? fs::path() : home_folder() / file_name(sm);
}

std::shared_ptr<const Model> built_in_model(int sm) {
  static std::mutex mutex;
  static std::map<int, std::shared_ptr<const Model>> models;
  const std::lock_guard lock(mutex);
  std::shared_ptr<const Model>& model = models[sm];
  for (const EmbeddedFile& file : model_files())
    if (!model && file.path == file_name(sm)) model = std::make_shared<Model>(file.text, "the built-in model");
  return model;
}

std::shared_ptr<const Model> model_for(const Target& target) {
  if (environment("WARPSMITH_MODEL") == "none") return nullptr;
  static std::mutex mutex;
  static std::map<fs::path, std::shared_ptr<const Model>> models;
  const fs::path path = model_path(target.sm);
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = models.try_emplace(path);
  try {
    if (std::error_code ignored; is_new && (fs::exists(path, ignored) || environment("WARPSMITH_MODEL")))
      entry->second = std::make_shared<Model>(Model::read(path));
  } catch (const InputError& error) {
    warn(fmt::format("{} The {} is used instead.", sentence(error.what()),
                     built_in_model(target.sm) ? "built-in model" : "analytic cost"));
  }
  return entry->second && entry->second->sm() == target.sm ? entry->second : built_in_model(target.sm);
}

}  // namespace ws
