#include "model/model.hpp"

#include <cmath>
#include <map>
#include <mutex>

#include "model/features.hpp"

namespace ws {
namespace {

constexpr std::string_view kFormat = "warpsmith model";
constexpr int kVersion = 1, kDeepest = 32;
/// In doublings. No analytic cost is wrong by more, so a model that says so is out of its depth.
constexpr float kLargestCorrection = 4;

}  // namespace

Model::Model(std::string_view text) {
  const std::vector<std::string_view> lines = split(trim(text), '\n');
  require_format(lines[0], kFormat, kVersion);
  if (lines.back() != "end") throw bad_input("it is cut short. Copy or train it again.");
  for (size_t i = 1; i + 1 < lines.size(); ++i) {
    try {
      if (!lines[i].empty()) read_line(split_words(lines[i]));
    } catch (const InputError& error) {
      throw bad_input("line {}: {}", i + 1, error.what());
    }
  }
  if (sm_ == 0 || roots_.empty()) throw bad_input("it has no architecture, or no trees. Train it again.");
}

Model Model::read(const fs::path& path) {
  const std::string text = read_file(path, kMaxBytes);
  try {
    return Model(text);
  } catch (const InputError& error) {
    throw bad_input("cannot use the model {}: {}", path.string(), error.what());
  }
}

std::string Model::header(int sm, const std::set<std::string>& families) {
  return fmt::format("{} {}\nsm {}\nfamilies {}\nfeatures {}\n", kFormat, kVersion, sm, fmt::join(families, " "),
                     fmt::join(feature_names(), " "));
}

void Model::read_line(Words words) {
  const Words values = words.subspan(1);
  if (words[0] == "sm" && values.size() == 1) {
    sm_ = int(parse_integer("sm", values[0], 1, 1000));
  } else if (words[0] == "families") {
    for (const std::string_view family : values) families_.emplace(family);
  } else if (words[0] == "features") {
    for (const std::string_view name : values) features_.push_back(int(parse_word("feature", name, feature_names())));
  } else if (words[0] == "tree") {
    size_t at = 0;
    roots_.push_back(nodes_.size());
    read_node(values, at, 0);
    if (at != values.size()) throw bad_input("the tree has {} nodes too many", values.size() - at);
  } else {
    throw bad_input("{} starts no line of a model", quote(words[0]));
  }
}

void Model::read_node(Words words, size_t& at, int depth) {
  if (at == words.size() || depth > kDeepest) throw bad_input("the tree lacks a leaf, or is over {} deep", kDeepest);
  const std::string_view word = words[at++];
  const size_t mark = word.find('<'), index = nodes_.size();
  nodes_.push_back({.value = float(std::clamp(parse_real("a node's value", word.substr(mark + 1)), -1e9, 1e9))});
  if (mark == std::string_view::npos) return;
  nodes_[index].feature =
      features_.at(parse_integer("a feature's number", word.substr(0, mark), 0, i64(features_.size()) - 1));
  read_node(words, at, depth + 1);
  nodes_[index].right = nodes_.size();
  read_node(words, at, depth + 1);
}

void Model::rank(const Problem& problem, const Target& target, std::vector<Candidate>& candidates) const {
  const Features features(problem, target, candidates.empty() ? 0 : candidates[0].cost_us);
  for (Candidate& candidate : candidates) {
    const Pin kernel(candidate.name);
    if (!knows(kernel.family())) continue;
    const std::vector<float> values = features.of(candidate, kernel);
    float doublings = 0;
    for (u32 at : roots_) {
      while (nodes_[at].feature >= 0) at = values[nodes_[at].feature] <= nodes_[at].value ? at + 1 : nodes_[at].right;
      doublings += nodes_[at].value;
    }
    candidate.cost_us *= std::exp2(std::clamp(doublings, -kLargestCorrection, kLargestCorrection));
  }
  sort_by_cost(candidates);
}

fs::path model_path(int sm) {
  if (const auto path = environment("WARPSMITH_MODEL")) return *path;
  return home_folder().empty() ? fs::path() : home_folder() / fmt::format("sm_{}.model", sm);
}

std::shared_ptr<const Model> model_for(const Target& target) {
  static std::mutex mutex;
  static std::map<fs::path, std::shared_ptr<const Model>> models;
  const fs::path path = model_path(target.sm);
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = models.try_emplace(path);
  try {
    if (std::error_code ignored; is_new && (fs::exists(path, ignored) || environment("WARPSMITH_MODEL")))
      entry->second = std::make_shared<Model>(Model::read(path));
  } catch (const InputError& error) {
    warn(fmt::format("{} The analytic cost is used instead.", sentence(error.what())));
  }
  return entry->second && entry->second->sm() == target.sm ? entry->second : nullptr;
}

}  // namespace ws
