// The hopper family: the loaders that take a problem, what each must pack, and the names of their candidates.
#include "families/hopper/hopper.hpp"
#include "lowering/views.hpp"
#include "plan/strategies.hpp"
#include "problem/types.hpp"
#include "rewrites/split.hpp"

namespace ws {
namespace hopper {
namespace {

constexpr size_t kMostCandidates = 40, kMostSwapped = 8;
constexpr double kSlowestCandidate = 1.5;

Refusal refuse_problem(const Request& request) {
  const Problem& p = request.problem;
  if (request.target.sm != 90) return fmt::format("wgmma needs sm_90; this GPU is sm_{}", request.target.sm);
  if (!p.multiplies()) return fmt::format("multiplies matrices, and {} has none", p.name());
  if (p.dtype == Type::f32 || p.dtype == Type::tf32x3 || p.dtype == Type::f64)
    return fmt::format("wgmma has no {}", ws::name_of(p.dtype));

  if (request.pin.has("moments") && !p.ends_in_moments()) return "the field moments is for the step of that name";
  if (p.ends_in_moments() && request.pin.has("abreast")) return "moments=fused has no grouped launch";
  if (p.terms() == 0) return "the sums are empty";
  if (request.pin.has("swap") && (!p.gemm() || p.ends_in_moments() || request.pin.get("swap", 1) != 1))
    return "swap is 1, and for a gemm without moments=fused";
  if (request.pin.get("warps", 1, 1) != 1 || request.pin.get("warps", 1, 2) != 1)
    return "its warps lie along m alone: 4x1x1, 8x1x1 or 12x1x1";
  return std::nullopt;
}

/// Keeps the best few, with the time of the packing that they share.
void add_options(std::vector<Option> options, double packing_us, const Extents& extents, std::vector<Option>& all) {
  keep_cheapest(options, kMostCandidates, kSlowestCandidate);
  for (Option& option : options) {
    option.estimate = {option.estimate.us + packing_us, extents, option.estimate.limits};
    all.push_back(option);
  }
}

Refusal search_wgrad(const Request& request, const ImplicitGemm& gemm, std::vector<Option>& all) {
  const size_t before = all.size();
  Refusal refusal;
  for (const int panel : request.pin.choices("panel", WgradProduct::panels_for(gemm))) {
    if (panel != 16 && panel != 32 && panel != 64) return fmt::format("a panel has 16, 32 or 64 rows; got {}", panel);
    const WgradProduct product(gemm, panel);
    const ImplicitGemm padded = product.padded(product.packing().gemm());
    if (padded.m > kMaxSize) return fmt::format("with whole panels it has {} rows, over the limit", padded.m);
    std::vector<Option> options;
    refusal = search_configs(request, padded, Load::wgrad, options, panel, product.refuse_one_pass());
    for (Option& option : options) option.names_panel = request.pin.has("panel") || gemm.taps().extents[3] % 64 != 0;
    add_options(std::move(options), product.packing().cost_us(request.target), extents_of(padded), all);
  }
  return all.size() > before ? std::nullopt : refusal;
}

/// The same for a plain matrix product whose operands warps copy.
Refusal search_gathering(const Request& request, const ImplicitGemm& seen, std::vector<Option>& all) {
  const std::optional<ImplicitGemm> gemm = with_gathering(seen, request.pin.has("gather"));
  if (!gemm || request.pin.get("gather", 1) != 1)
    return "gather is 1, for an operand whose rows are multiples of 4 bytes, without tf32, swap, scales or groups";
  if (Refusal refusal = refuse_planes(*gemm)) return refusal;
  const Packing packing = pack_for(*gemm, Load::matrix, false);
  std::vector<Option> options;
  if (Refusal refusal = search_configs(request, packing.gemm(), Load::matrix, options)) return refusal;
  add_options(std::move(options), packing.cost_us(request.target), extents_of(seen), all);
  return std::nullopt;
}

/// Adds a loader's options, or says why it has none.
Refusal search_loader(const Request& request, const ImplicitGemm& gemm, Load load, std::vector<Option>& all) {
  if (request.problem.gemm() && load != Load::matrix) return "it loads images, not matrices";
  if (request.pin.has("gather") && load != Load::matrix) return "only the matrix loader gathers";
  const ImplicitGemm seen = seen_by(load, gemm);
  if (Refusal refusal = refuse_loader(load == Load::matrix ? seen : gemm, load)) return refusal;
  if (load == Load::wgrad) return search_wgrad(request, gemm, all);
  if (request.pin.has("panel")) return "only the wgrad loader has panels";
  // Which batches of images such groups can take depends on their count.
  if (load != Load::matrix && !has_whole_groups(gemm) &&
      (request.problem.ends_in_moments() || request.problem.invariant))
    return "moments=fused and invariant=1 need groups that fill whole tiles";
  if (Refusal refusal = request.problem.ends_in_moments() ? refuse_moments(gemm, load) : std::nullopt) return refusal;
  if (Refusal refusal = refuse_product(seen)) return refusal;
  if (request.pin.has("gather")) return search_gathering(request, seen, all);
  // A name without the knob must not come to mean a kernel with it.
  const bool gathers = load == Load::matrix && !request.pin.has("tile") && !search_gathering(request, seen, all);
  if (Refusal refusal = refuse_planes(seen)) return gathers ? std::nullopt : refusal;
  Packing packing = pack_for(seen, load, true);
  std::vector<Option> options;
  Refusal unmet = search_configs(request, packing.gemm(), load, options);
  if (unmet && packing.gemm().resample == Resample::repeat) {
    // A patch that is upsampled as it loads is wider, and pinned stages may leave no room for that.
    packing = pack_for(seen, load, false);
    unmet = search_configs(request, packing.gemm(), load, options);
  }
  if (unmet) return gathers ? std::nullopt : unmet;
  Extents extents = extents_of(seen);
  if (!has_plain_sum(load)) extents.taps = double(request.problem.conv()->taps());
  add_options(std::move(options), packing.cost_us(request.target), extents, all);
  return std::nullopt;
}

Found<Option> search_loaders(const Request& request, const ImplicitGemm& gemm) {
  // Where A is a plain matrix, gathering it gains nothing.
  const bool matrix = request.problem.gemm() || (!filters_as_rows(gemm) && !refuse_loader(gemm, Load::matrix));
  Found<Option> found;
  for (const int load : request.pin.choices("load", matrix                 ? std::vector{0}
                                                    : gemm.pixels_are_rows ? std::vector{0, 1, 2}
                                                                           : std::vector{0, 3})) {
    if (Refusal refusal = search_loader(request, gemm, Load(load), found.options))
      found.refusals.push_back(fmt::format("load={}: {}", kLoaderNames[load], *refusal));
  }
  keep_cheapest(found.options,
                gemm.swapped && !gemm.has_narrow_weights() && !request.pin.has("swap") ? kMostSwapped : kMostCandidates,
                kSlowestCandidate);
  return found;
}

Found<Option> search(const Request& request) {
  if (Refusal refusal = refuse_problem(request)) return {.refusals = {*refusal}};
  Found<Option> all;
  for (const int swap : swap_choices(request)) {
    Found<Option> found = search_loaders(request, lower_with(swap == 1, request.problem));
    std::ranges::move(found.options, std::back_inserter(all.options));
    std::ranges::move(found.refusals, std::back_inserter(all.refusals));
  }
  sort_by_cost(all.options);
  return all;
}

std::vector<Family<Option>::Field> fields() {
  using V = KnobValue;
  return {{"load", [](const Option& o) { return V{i64(o.config.load)}; }},
          {"swap", [](const Option& o) { return V::only_if(o.config.product.swapped, {1}); }},
          {"gather", [](const Option& o) { return V::only_if(o.config.gathering.any(), {1}); }},
          {"tile",
           [](const Option& o) {
             return V{o.config.tile_m, o.config.tile_n, o.config.tile_k};
           }},
          {"patch",
           [](const Option& o) {
             const Config& c = o.config;
             return c.load == Load::halo ? V{c.tile_m / c.patch_w, c.patch_w} : V();
           }},
          {"panel", [](const Option& o) { return V::only_if(o.names_panel, {o.config.panel}); }},
          {"warps",
           [](const Option& o) {
             return V{o.config.warps, 1, 1};
           }},
          {"teams", [](const Option& o) { return V{o.config.consumer_groups}; }},
          {"cluster",
           [](const Option& o) {
             return V{o.config.cluster_m, o.config.cluster_n};
           }},
          {"stages", [](const Option& o) { return V{o.config.stages}; }},
          {"staging", [](const Option& o) { return V{o.config.staging}; }},
          {"resident", [](const Option& o) { return V{o.config.resident}; }},
          {"swizzle", [](const Option& o) { return V{o.swizzle}; }},
          {"split", [](const Option& o) { return V{o.slices}; }},
          {"stream", [](const Option& o) { return V::only_if(o.config.stream_k, {1}); }},
          {"serial", [](const Option& o) { return V::only_if(o.config.product.cluster_k > 1, {1}); }},
          {"passes", [](const Option& o) { return V::only_if(o.ragged, {o.two_passes ? 2 : 1}); }},
          {"abreast", [](const Option& o) { return V::only_if(o.config.grouped_launch, {1}); }},
          {"moments", [](const Option& o) { return V::only_if(o.config.moments, {1}); }}};
}

class HopperFamily final : public Family<Option> {
 public:
  HopperFamily() : Family("hopper", fields(), search, hopper::emit) {}

  size_t most_grouped(const Problem& problem) const override { return hopper::most_grouped(problem.chain()); }
  void emit_grouped(std::span<const Part> parts, const Target& target, RecipeBuilder& builder) const override {
    hopper::emit_grouped(parts, target, builder);
  }
};

}  // namespace
}  // namespace hopper

const KernelFamily& hopper_family() {
  static const auto& family = *new hopper::HopperFamily;
  return family;
}

}  // namespace ws
