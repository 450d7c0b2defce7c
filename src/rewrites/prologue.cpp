// A norm in front of a convolution, for any kernel: a pass normalises x into a buffer, and the convolution reads that.
// Beside those candidates stand Winograd's, which normalise as they transform.
#include "problem/prologue.hpp"

#include "plan/strategies.hpp"
#include "rewrites/split.hpp"

namespace ws {
namespace prologue {
namespace {

size_t normalised_bytes(const Problem& problem) { return all_operands(after_prologue(problem))[kFirst].span_bytes(); }

/// Each candidate is named for the kernel of the convolution. Its parts are the norm and that.
class Rewrite final : public Strategy {
 public:
  Proposal enumerate(const Request& request, const Planner& planner) const override {
    if (!request.problem.prologue || request.pin.has("winograd")) return planner.below(request);
    Proposal all = separate(request, planner);
    // A name without the knob must not come to mean a kernel with it.
    if (request.pin == Pin()) offer_winograd(request, planner, all);
    return all;
  }

  void emit(const Candidate& candidate, RecipeBuilder& builder) const override {
    const Problem& problem = candidate.request->problem;
    Refs norm, conv;
    for (const Operand& operand : needed_operands(prologue_alone(problem)))
      if (!operand.is_output) norm[operand.slot] = slot_in_whole(operand);
    norm[kOut] = builder.buffer(normalised_bytes(problem));
    conv[kFirst] = norm[kOut];
    for (Pass& pass : candidate.parts[0].recipe().passes) builder.add(RecipeBuilder::rebound(std::move(pass), norm));
    builder.within(conv, [&] { candidate.parts[1].emit(builder); });
  }

 private:
  Proposal separate(const Request& request, const Planner& planner) const {
    const size_t bytes = round_up(normalised_bytes(request.problem), RecipeBuilder::kAlignment);
    if (bytes > request.max_workspace)
      return {.refusals = {fmt::format("the normalised copy of x takes {} bytes of workspace, over the cap of {}",
                                       bytes, request.max_workspace)}};
    Candidate norm;
    if (bytes > 0) {
      Proposal found = planner.kernels({prologue_alone(request.problem), request.target, Pin(), 0});
      if (found.candidates.empty()) return found;
      norm = std::move(found.candidates[0]);
    }
    const size_t cap = std::clamp(modest_workspace(bytes_moved(request.problem)), bytes, request.max_workspace);
    Proposal proposal = planner.below({after_prologue(request.problem), request.target, request.pin, cap - bytes});
    std::erase_if(proposal.candidates, [](const Candidate& candidate) { return candidate.knobs.has("winograd"); });
    const auto shared = std::make_shared<const Request>(request);
    for (Candidate& part : proposal.candidates)
      part = {this, shared, part.knobs, part.estimate.plus(norm.estimate.us), {}, {norm, part}};
    return proposal;
  }
};

}  // namespace
}  // namespace prologue

const Strategy& prologue_rewrite() {
  static const auto& rewrite = *new prologue::Rewrite;
  return rewrite;
}

}  // namespace ws
