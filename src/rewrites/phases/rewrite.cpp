// The candidates that run a problem in phases: in turn, or in grouped launches. Each is named for the kernel of its
// heaviest phase.
#include <fmt/format.h>

#include <bit>

#include "plan/costs.hpp"
#include "plan/strategies.hpp"
#include "rewrites/interleaving.hpp"
#include "rewrites/phases/phases.hpp"
#include "rewrites/split.hpp"

namespace ws {
namespace phases {
namespace {

constexpr size_t kMostCandidates = 16;

/// A candidate has a part for each phase that has taps, in the same order. One more pass writes all the others.
struct Option {
  std::shared_ptr<const Phases> phases;
  std::vector<size_t> launches;  ///< how many phases share each
};

/// Where a phase's operands lie, once any filter of its own has been folded.
Refs emit_operands(const Phase& phase, RecipeBuilder& builder) {
  Refs refs;
  for (int slot = 0; slot < kSlots; ++slot) refs[slot].offset = phase.offsets[slot];
  if (!phase.fold) return refs;
  Refs folding;
  folding[kFirst] = kSecond;
  folding[kOut] = refs[kSecond] = builder.buffer(phase.folded_bytes);
  builder.add(RecipeBuilder::rebound(*phase.fold, folding));
  return refs;
}

class Search {
 public:
  Search(const Strategy& rewrite, const Request& request, const Planner& planner, Proposal& proposal)
      : rewrite_(rewrite), request_(request), planner_(planner), proposal_(proposal) {}

  Refusal refuse() const {
    if (phases_->with_taps.empty()) return "no phase has a tap";
    if (phases_->blank != 0 && !can_interleave(request_.problem)) return "the phases that have no taps are too large";
    return std::nullopt;
  }

  /// Each phase is a launch, on a kernel like the heaviest's.
  void in_turn() {
    for (const Candidate& lead : leads(kernels_for(phases_->with_taps[0], pin_, request_.target), "in phases, ")) {
      Draft draft{{lead}, {1}};
      if (add_alone(std::span(phases_->with_taps).subspan(1), lead.knobs, draft)) add(std::move(draft), 0);
    }
  }

  /// Several phases share each launch of one kernel, and each has a share of the multiprocessors.
  void grouped() {
    const std::span<const Phase> all(phases_->with_taps);
    const KernelFamily& family = Planner::grouping_family(request_.problem);
    const Pin pin = pin_.over(Pin::of_family(family.name())).with("split", {1}).with("abreast", {1});
    if (all.size() < 2 || !pin_.admits(pin)) {
      proposal_.refusals.push_back(
          fmt::format("abreast=1 takes two or more phases that have taps, on {} with split=1", family.name()));
      return;
    }
    const std::vector<std::span<const Phase>> groups = groups_of(all, family.most_grouped(request_.problem));
    Refusal refusal;
    for (const Candidate& lead :
         leads(kernels_for(all[0], pin, share_of(all[0], groups[0], groups.size())), "abreast, "))
      if (Refusal reason = try_grouped(lead.knobs, groups)) refusal = reason;
    if (refusal) proposal_.refusals.push_back("abreast, " + *refusal);
  }

 private:
  struct Draft {
    std::vector<Candidate> parts;
    std::vector<size_t> launches;
  };

  Proposal kernels_for(const Phase& phase, const Pin& pin, const Target& target) const {
    if (phase.folded_bytes > request_.max_workspace)
      return {.refusals = {fmt::format("the folded filter takes {} bytes of workspace, over the cap of {}",
                                       phase.folded_bytes, request_.max_workspace)}};
    return planner_.kernels({phase.problem, target, pin, request_.max_workspace - phase.folded_bytes});
  }

  std::vector<Candidate> leads(Proposal found, const std::string& how) {
    for (const std::string& refusal : found.refusals) proposal_.refusals.push_back(how + refusal);
    keep_cheapest(found.candidates, kMostCandidates, 2);
    return std::move(found.candidates);
  }

  /// False if some phase has no kernel at all.
  bool add_alone(std::span<const Phase> phases, const Pin& lead, Draft& draft) const {
    for (const Phase& phase : phases) {
      Proposal found;
      for (const Pin& pin : {lead.down_to(Scope::kernel), Pin::of_family(lead.family()), Pin()})
        if (found.candidates.empty()) found = kernels_for(phase, pin, request_.target);
      if (found.candidates.empty()) return false;
      draft.parts.push_back(std::move(found.candidates.front()));
      draft.launches.push_back(1);
    }
    return true;
  }

  /// As even as they can be, and no larger than a launch's arguments allow.
  static std::vector<std::span<const Phase>> groups_of(std::span<const Phase> phases, size_t most) {
    std::vector<std::span<const Phase>> groups;
    for (size_t left = ceil_div(phases.size(), most); left > 0; --left) {
      groups.push_back(phases.first(ceil_div(phases.size(), left)));
      phases = phases.subspan(groups.back().size());
    }
    return groups;
  }

  /// The part of the GPU that falls to a phase. It shares its reads with the others through L2, so its bandwidth is
  /// such that it takes as long as their launch's bytes do.
  Target share_of(const Phase& phase, std::span<const Phase> group, size_t launches) const {
    Target target = request_.target;
    const auto weight = [&](const Phase& p) {
      return target.arithmetic_us(p.problem) + target.memory_us(p.problem) / 2;
    };
    double total = 0;
    for (const Phase& each : group) total += weight(each);
    target.multiprocessors = std::max(int(target.multiprocessors * weight(phase) / total + 1e-6), 1);
    target.memory_gbps *= std::min(bytes_moved(phase.problem) * double(launches) / bytes_moved(request_.problem), 1.0);
    return target;
  }

  Refusal try_grouped(const Pin& name, std::span<const std::span<const Phase>> groups) {
    Draft draft;
    size_t side_passes = 0;
    for (const std::span<const Phase> group : groups) {
      draft.launches.push_back(group.size());
      std::string source;
      size_t workspace = 0;
      for (const Phase& phase : group) {
        Proposal found = kernels_for(phase, name, share_of(phase, group, groups.size()));
        if (found.candidates.empty()) return found.refusals.back();
        const Recipe recipe = draft.parts.emplace_back(std::move(found.candidates[0])).recipe();
        const bool leads = &phase == group.data();
        const std::string& own = recipe.passes[recipe.main_pass].source.text;
        if (std::exchange(source, own) != own && !leads)
          return "the phases' windows or alignments differ, so they need different kernels";
        workspace += round_up<size_t>(phase.folded_bytes + recipe.workspace_bytes, RecipeBuilder::kAlignment);
        side_passes += leads ? 0 : recipe.passes.size() - 1;
      }
      if (const size_t cap = std::min(request_.max_workspace, modest_workspace(bytes_moved(request_.problem)));
          workspace > cap)
        return fmt::format("the phases need {} bytes of workspace together, over the cap of {}", workspace, cap);
    }
    add(std::move(draft), side_pass_us_ * double(side_passes));
    return std::nullopt;
  }

  double blanks_us() const {
    if (phases_->blank == 0) return 0;
    double bytes = 0;
    for (const Operand& operand : needed_operands(request_.problem))
      if (operand.slot >= kOut) bytes += double(operand.elements() * bytes_of(operand.type));
    bytes *= double(std::popcount(phases_->blank)) / double(count_);
    return interleaving_us(request_.problem, bytes, request_.target) - overlap_us_;
  }

  void add(Draft draft, double us) {
    us += overlap_us_ + blanks_us_;
    size_t next = 0;
    for (const size_t count : draft.launches) {
      double longest_us = 0;
      for (const size_t end = next + count; next < end; ++next) {
        longest_us = std::max(longest_us, draft.parts[next].estimate.us);
        if (const Phase& phase = phases_->with_taps[next]; phase.fold)
          us += side_pass_us_ + 1e-3 * fit_["phases.fold_memory_factor"] * double(phase.folded_bytes) /
                                    request_.target.sustained_gbps();
      }
      us += longest_us - overlap_us_;
    }
    // An average phase stands for them all.
    const Candidate& lead = draft.parts[0];
    const auto count = double(count_);
    const Extents extents{
        .m = whole_.m / count,
        .n = lead.estimate.extents.n,
        .k = whole_.k / count,
        .batch = lead.estimate.extents.batch * (lead.knobs.has("abreast") ? std::min(count, 4.0) : 1)};
    const Pin knobs = lead.knobs.with("phases", {count_});
    proposal_.candidates.push_back(
        {&rewrite_, shared_, knobs, {us, extents}, Option{phases_, std::move(draft.launches)}, std::move(draft.parts)});
  }

  const Strategy& rewrite_;
  const Request& request_;
  const Planner& planner_;
  Proposal& proposal_;
  const Costs& fit_ = costs_for(request_.target);
  const double overlap_us_ = fit_["phases.overlap_us"];      ///< of a launch's start with the launch before
  const double side_pass_us_ = fit_["phases.side_pass_us"];  ///< the least that a pass beside the main one adds
  const Pin pin_ = request_.pin.without("phases");
  const i64 count_ = phase_count(request_.problem);
  const Extents whole_ = extents_of(lower_to_gemm(request_.problem));
  const std::shared_ptr<const Request> shared_ = std::make_shared<const Request>(request_);
  const std::shared_ptr<const Phases> phases_ = std::make_shared<const Phases>(phases_of(request_.problem));
  const double blanks_us_ = blanks_us();
};

class Rewrite final : public Strategy {
 public:
  Proposal enumerate(const Request& request, const Planner& planner) const override {
    const Pin& pin = request.pin;
    const i64 count = phase_count(request.problem);
    if (const int asked = pin.get("phases", 1); asked != 1 && asked != count)
      return {.refusals = {fmt::format(
                  "phases is 1, or the product of a gradient's strides, or with math=fast of the upsampling: {} here",
                  count)}};
    const bool grouped = pin.has("abreast"), may_cut = pin.get("phases", int(count)) > 1;
    if (grouped && !may_cut)
      return {.refusals = {"abreast=1 is for a strided gradient, or upsampling with math=fast, that runs in phases"}};

    Proposal all;
    // The whole sum adds its terms in another order than the phases' do.
    if (request.problem.invariant && count > 1 && !may_cut) return {.refusals = {"invariant=1 runs this in phases"}};
    if (pin.get("phases", 1) == 1 && !grouped && !(request.problem.invariant && count > 1)) {
      Request whole = request;
      whole.pin = pin.without("phases");
      all = planner.below(whole);
      for (Candidate& candidate : all.candidates) candidate.knobs.set("phases", KnobValue::only_if(count > 1, {1}));
    }
    if (!may_cut) return all;
    Proposal cut;
    Search search(*this, request, planner, cut);
    if (const Refusal refusal = search.refuse()) {
      all.refusals.push_back("in phases, " + *refusal);
      return all;
    }
    if (!grouped) search.in_turn();
    // A name that gives phases, and not this, is of phases in turn.
    if (grouped || !pin.has("phases")) search.grouped();
    all.merge(std::move(cut));
    return all;
  }

  void emit(const Candidate& candidate, RecipeBuilder& builder) const override {
    const auto& option = std::any_cast<const Option&>(candidate.option);
    size_t next = 0;
    for (const size_t count : option.launches) {
      std::vector<Part> parts;
      for (; parts.size() < count; ++next)
        parts.push_back({&candidate.parts[next], emit_operands(option.phases->with_taps[next], builder)});
      const Candidate& lead = *parts[0].candidate;
      if (count == 1) builder.within(parts[0].refs, [&] { lead.emit(builder); });
      else lead.strategy->emit_grouped(parts, candidate.request->target, builder);
    }
    if (option.phases->blank != 0) builder.add(blanks_pass(candidate.request->problem, option.phases->blank));
  }
};

}  // namespace
}  // namespace phases

const Strategy& phases_rewrite() {
  static const auto& rewrite = *new phases::Rewrite;
  return rewrite;
}

}  // namespace ws
