// For a rewrite that makes one other problem, and puts passes of its own around that one's kernel.
#pragma once
#include <fmt/format.h>

#include "plan/strategy.hpp"
#include "problem/operands.hpp"
#include "rewrites/split.hpp"

namespace ws {

/// Its knob is 1 or left out. Each candidate is named for the kernel of its one part.
class OnePartRewrite : public Strategy {
 public:
  explicit OnePartRewrite(Knob knob) : knob_(knob) {}

  Proposal enumerate(const Request& request, const Planner& planner) const final {
    if (request.pin.has(knob_)) return rewritten(request, planner);
    Proposal all = planner.below(request);
    // A name without the knob must not come to mean a kernel with it.
    if (request.pin == Pin() && !refuse(request.problem) && suits(request.problem))
      all.merge(rewritten(request, planner));
    return all;
  }

 protected:
  struct Rewritten {
    Problem part;
    double workspace = 0, us = 0;    ///< of the rewrite's own passes
    std::optional<Extents> extents;  ///< if they are not the part's
  };

  /// What it takes, if the problem is not that.
  virtual Refusal refuse(const Problem& problem) const = 0;
  /// Whether it is worth offering unasked.
  virtual bool suits(const Problem& problem) const = 0;
  virtual Rewritten rewrite(const Problem& problem, const Target& target) const = 0;

 private:
  Proposal rewritten(const Request& request, const Planner& planner) const {
    const std::string_view name = kKnobs[knob_.index()].name;
    const Problem& p = request.problem;
    if (request.pin.get(knob_, 1) != 1) return {.refusals = {fmt::format("{} is 1, or left out", name)}};
    if (request.pin.has("winograd")) return {.refusals = {fmt::format("{} does not go with winograd", name)}};
    if (const Refusal refusal = refuse(p)) return {.refusals = {fmt::format("{}=1 {}", name, *refusal)}};
    const Rewritten own = rewrite(p, request.target);
    const size_t cap = std::min(request.max_workspace, modest_workspace(bytes_moved(p)));
    if (own.workspace > double(cap - cap % RecipeBuilder::kAlignment))
      return {.refusals = {
                  fmt::format("{}=1 needs {:.0f} bytes of workspace, over the cap of {}", name, own.workspace, cap)}};

    const size_t left = cap - round_up(size_t(own.workspace), RecipeBuilder::kAlignment);
    Proposal proposal = planner.below({own.part, request.target, request.pin.without(knob_), left});
    if (!proposal.candidates.empty()) proposal.refusals.clear();  // they are about a problem that the user never named
    for (std::string& refusal : proposal.refusals) refusal = fmt::format("with {}, {}", name, refusal);
    keep_cheapest(proposal.candidates, 8, 1.5);
    const auto shared = std::make_shared<const Request>(request);
    for (Candidate& part : proposal.candidates) {
      const Estimate estimate{part.estimate.us + own.us, own.extents.value_or(part.estimate.extents),
                              part.estimate.limits};
      part = {this, shared, part.knobs.with(knob_, {1}), estimate, {}, {part}};
    }
    return proposal;
  }

  Knob knob_;
};

}  // namespace ws
