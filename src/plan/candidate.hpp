// One way to run a problem: a tree of values, from which its name, its features and its recipe all follow.
#pragma once
#include <algorithm>
#include <any>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plan/builder.hpp"
#include "plan/pin.hpp"
#include "plan/target.hpp"
#include "support/error.hpp"

namespace ws {

class Strategy;

/// Why something cannot be done, with the offending values; or nothing, if it can.
using Refusal = std::optional<std::string>;

struct Request {
  Problem problem;
  Target target;
  Pin pin;
  size_t max_workspace = SIZE_MAX;
};

/// The products that a candidate's tiles cover, as its strategy sees them.
struct Extents {
  double m = 0, n = 0, k = 0, batch = 1;
  double taps = 1;               ///< runs of k, each of which starts a new k-block
  double height = 0, width = 0;  ///< of the images among the m rows, if patches cut those
};

/// The microseconds that each limit alone would hold the main kernel to, where its family works that out. A model
/// learns how they overlap.
struct Limits {
  double multiplies = 0, issue = 0, latency = 0, memory = 0, shared = 0;
  double l2 = 0, fetch = 0;  ///< the bytes of operands, at L2's rate and at a multiprocessor's
  double requests = 0;       ///< of TMA, for each line that a box touches
  double small_l1 = 0;       ///< loads that wait in what little L1 shared memory leaves
  double epilogue = 0, direct_store = 0, activation = 0;
  double all = 0;  ///< of the multiprocessors together, so without memory, the launch and other passes
};

struct Estimate {
  double us = 0;  ///< the analytic cost, until a model corrects it
  Extents extents;
  Limits limits;

  /// With other passes beside it.
  Estimate plus(double more_us) const { return {us + more_us, extents, limits}; }
};

struct Candidate {
  const Strategy* strategy = nullptr;  ///< null for a problem with no output, which launches nothing
  std::shared_ptr<const Request> request;
  Pin knobs;
  Estimate estimate;
  std::any option;               ///< the strategy's own type: what it has worked out from the knobs
  std::vector<Candidate> parts;  ///< of a rewrite: the candidates for the problems that it makes

  std::string name() const { return knobs.text(); }
  /// Adds its passes, on the operands of its own problem.
  void emit(RecipeBuilder& builder) const;
  Recipe recipe() const;
};

struct Proposal {
  std::vector<Candidate> candidates;
  std::vector<std::string> refusals;  ///< of a strategy, or of one of a family's loaders

  /// Keeps the candidates in order of cost.
  void merge(Proposal more);
};

/// Keeps the `count` cheapest of `options` in order, less those that cost over `ratio` times the first.
template <class Option>
void keep_cheapest(std::vector<Option>& options, size_t count, double ratio) {
  // Options are large, so their places are sorted, and each moves once.
  std::vector<std::pair<double, size_t>> order(options.size());
  for (size_t i = 0; i < order.size(); ++i) order[i] = {options[i].estimate.us, i};
  std::ranges::sort(order);
  std::vector<Option> kept;
  kept.reserve(std::min(count, order.size()));
  for (const auto& [us, index] : order)
    if (kept.size() < count && !(us > ratio * order[0].first)) kept.push_back(std::move(options[index]));
  options = std::move(kept);
}

template <class Option>
void sort_by_cost(std::vector<Option>& options) {
  keep_cheapest(options, SIZE_MAX, std::numeric_limits<double>::infinity());
}

}  // namespace ws
