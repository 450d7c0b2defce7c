// The learned model: trees whose sum corrects the logarithm of the analytic cost. docs/model.md gives its format.
#pragma once
#include <memory>
#include <set>

#include "core/system.hpp"
#include "families/family.hpp"

namespace ws {

/// The analytic cost is not wrong by this much, so costlier candidates are neither measured nor corrected.
constexpr double kPlausibleRatio = 2.5;

class Model {
 public:
  static constexpr size_t kMaxBytes = 64 << 20;

  /// Throws InputError, naming the line, unless the text is a whole model.
  explicit Model(std::string_view text);
  static Model read(const fs::path& path);

  /// The first lines of a model's text, to which its trees and then "end" are added.
  static std::string header(int sm, const std::set<std::string>& families);

  int sm() const { return sm_; }
  bool knows(const std::string& family) const { return families_.contains(family); }

  /// Corrects the costs of the families that it knows, and sorts.
  void rank(const Problem& problem, const Target& target, std::vector<Candidate>& candidates) const;

 private:
  /// A branch's left child follows it. It is taken if the feature is at most `value`.
  struct Node {
    int feature = -1;  ///< none for a leaf
    u32 right = 0;
    float value = 0;
  };

  void read_line(Words words);
  void read_node(Words words, size_t& at, int depth);

  int sm_ = 0;
  std::set<std::string> families_;
  std::vector<int> features_;  ///< where in `feature_names` each of the file's is
  std::vector<Node> nodes_;
  std::vector<u32> roots_;
};

/// Where the model for an architecture is looked for: $WARPSMITH_MODEL, or else in the home folder.
fs::path model_path(int sm);

/// Null if there is none for this architecture. One that cannot be read gets a warning. A process reads a file once.
std::shared_ptr<const Model> model_for(const Target& target);

}  // namespace ws
