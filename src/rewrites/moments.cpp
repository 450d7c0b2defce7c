// The steps that measure the result, for any kernel: the problem runs without its last step, and a pass of its own then
// measures the result. Beside those candidates stand the kernels that take the step in their epilogue.
#include "families/norm/passes.hpp"
#include "plan/strategies.hpp"

namespace ws {
namespace moments {
namespace {

constexpr int kSeparate = 0, kFused = 1;

/// Each candidate is named for the kernel of the problem without the step, which is its one part.
class Rewrite final : public Strategy {
 public:
  Proposal enumerate(const Request& request, const Planner& planner) const override {
    if (!request.problem.ends_in_moments()) return planner.below(request);
    Proposal all;
    if (request.pin.get("moments", kSeparate) == kSeparate) all = separate(request, planner);
    if (request.pin.get("moments", kFused) == kFused) {
      Request fused = request;
      fused.pin.set("moments", {kFused});  // which the families without that field refuse
      Proposal more = fused.pin.has("winograd") ? planner.below(fused) : planner.kernels(fused);
      if (!request.pin.has("moments")) more.refusals.clear();
      all.merge(std::move(more));
      if (request.pin == Pin()) offer_winograd(fused, planner, all);
    }
    return all;
  }

  void emit(const Candidate& candidate, RecipeBuilder& builder) const override {
    candidate.parts[0].emit(builder);
    const norm::Tensors result = result_of(*candidate.request);
    const auto whole = norm::StoredMoments::operand_of(candidate.request->problem);
    const norm::StoredMoments measured =
        norm::emit_measure(result, std::any_cast<const norm::Tiling&>(candidate.option), whole, builder);
    if (measured.view.parts > 1)
      norm::emit_join(norm::Parts::of(result, measured.view.parts), measured, whole, builder);
  }

 private:
  Proposal separate(const Request& request, const Planner& planner) const {
    Request plain = request;
    plain.problem.epilogue.pop_back();
    for (const char* name : {"moments", "sums", "norm_x"}) plain.problem.strides.erase(name);
    plain.pin = request.pin.without("moments");
    Proposal proposal = planner.below(plain);

    const auto shared = std::make_shared<const Request>(request);
    const norm::Tensors result = result_of(request);
    const norm::Tiling tiling = norm::best_measuring(request.target, result, request.max_workspace);
    const i64 slices = tiling.slices(result);
    const double us = norm::measure_us(request.target, result, tiling) +
                      (slices > 1 ? norm::join_us(request.target, norm::Parts::of(result, slices)) : 0);
    for (Candidate& part : proposal.candidates)
      part = {this, shared, part.knobs.with("moments", {kSeparate}), part.estimate.plus(us), tiling, {part}};
    return proposal;
  }

  /// The pin is for the kernel that writes it.
  static norm::Tensors result_of(const Request& request) {
    return norm::result_to_measure({request.problem, request.target});
  }
};

}  // namespace
}  // namespace moments

const Strategy& moments_rewrite() {
  static const auto& rewrite = *new moments::Rewrite;
  return rewrite;
}

}  // namespace ws
