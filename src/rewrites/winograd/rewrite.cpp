// With math=fast, a window of 3 along time or the height takes fewer multiplies by Winograd's method: half as many for
// F(4, 3), and two thirds for F(2, 3).
#include <cmath>

#include "plan/strategies.hpp"
#include "problem/prologue.hpp"
#include "problem/types.hpp"
#include "rewrites/split.hpp"
#include "rewrites/winograd/winograd.hpp"

namespace ws {
namespace winograd {
namespace {

constexpr size_t kMostUnasked = 4;
/// Unasked, a candidate is worth timing up to this multiple of the direct kernel's cost.
constexpr double kSlowestUnasked = 1.1;
constexpr int kMostRingSlots = 16;
/// Rings should cover this many clocks of multiplying, to hide the latency of their loads.
constexpr int kLatencyClocks = 2300, kLeastLatencyClocks = 2000;

bool is_along_time(const Conv& p) {
  const WindowAxis& time = p.axes[0];
  return time.window > 1 || time.padded() != time.size;
}

Refusal refuse_layer(const Request& request) {
  const Problem& problem = request.problem;
  if (!problem.fast_math) return "it rounds differently, and needs math=fast";
  if (request.target.sm != 90) return fmt::format("wgmma needs sm_90; this GPU is sm_{}", request.target.sm);
  if (!problem.conv() || problem.kind() == Kind::wgrad) return "it takes a convolution of kind=fprop or dgrad";
  if (!is_half(problem.dtype) || !is_half(problem.out))
    return fmt::format("it takes 16-bit inputs and results; got {} and {}", name_of(problem.dtype),
                       name_of(problem.out));
  if (request.pin.has("moments") && !problem.ends_in_moments()) return "the field moments is for the step of that name";
  if (problem.ends_in_moments() && problem.measure() != Measure::moments)
    return "it takes sums and joint moments only with moments=separate";
  const Conv& p = *problem.conv();
  if (const i64 channels = p.kind == Kind::dgrad ? p.k : p.c; p.groups != 1 || channels % kRun != 0)
    return fmt::format("it sums over one group of a multiple of {} channels; got {} in {}", kRun, channels, p.groups);
  if (std::ranges::any_of(p.axes, [](const WindowAxis& a) { return a.stride != 1 || a.upsample != 1; }))
    return "it takes no stride and no upsampling";
  if (problem.prologue && p.n * p.c > kMaxIndex) return "its images have too many channels for a norm in its transform";
  const int axis = is_along_time(p) ? 0 : 1;
  const WindowAxis& a = p.axes[axis];
  const i64 outputs = p.kind == Kind::dgrad ? a.size : p.outputs(axis);
  if (a.window != 3 || a.dilation != 1 || outputs < 2)
    return fmt::format("along {} it needs a window of 3, no dilation and several outputs; got {}, {} and {}",
                       axis == 0 ? "time" : "the height", a.window, a.dilation, outputs);
  return std::nullopt;
}

ImplicitGemm gemm_of(const Problem& problem) {
  return hopper::seen_by(hopper::Load::halo, lower_to_gemm(without_prologue(problem)));
}

/// Each choice takes its pinned value, or else a few good ones.
class Choices {
 public:
  Choices(const Request& request, const Planner& planner, const std::vector<Candidate>& direct)
      : request_(request), planner_(planner), direct_(direct) {}

  Found<Option> run() && {
    Config config{.along_time = is_along_time(*request_.problem.conv()),
                  .measures = request_.problem.ends_in_moments()};
    for (const int outputs : pin_.choices("winograd", {4, 2})) {
      config.outputs = outputs;
      const ImplicitGemm point = at_one_point(gemm_, config);
      hopper::Config& c = config.gemm = hopper::config_for(point, hopper::Load::halo);
      c.tile_m = pin_.get("tile", kTileM);
      c.warps = kConsumerWarps;
      // Sharing the filter in a cluster gains nothing on an H200.
      c.cluster_m = pin_.get("cluster", 1);
      c.cluster_n = pin_.get("cluster", 1, 1);
      for (const int width :
           pin_.choices("tile", outputs == 4 ? std::vector{128, 96, 80, 64} : std::vector{128, 96, 64}, 1))
        try_width(config, width, point);
    }
    sort_by_cost(found_.options);
    if (found_.options.empty()) found_.refusals = {refusal_.value()};
    return std::move(found_);
  }

 private:
  void try_width(Config config, int width, const ImplicitGemm& point) {
    hopper::Config& c = config.gemm;
    c.tile_n = width;
    c.widest_box = width > 96 ? 32 : 64;
    // Narrow tiles read the input once more, which the shorter sums of an image do not repay.
    config.narrow_n =
        config.along_time && !config.measures && point.n > width ? int(round_up<i64>(point.n % width, 16) % width) : 0;
    const i64 channels = point.taps().extents[3];
    const auto depths = channels == kRun ? std::vector{32} : channels == 96 ? std::vector{64, 32} : std::vector{64};
    for (const int depth : pin_.choices("tile", depths, 2)) {
      c.tile_k = depth;
      config.half_block = channels > depth && channels % depth != 0;
      if (Refusal refusal = try_tile(config, point)) refusal_ = std::move(refusal);
    }
  }

  Refusal try_tile(Config config, const ImplicitGemm& point) {
    hopper::Config& c = config.gemm;
    if (c.tile_m != kTileM) return fmt::format("its tile has {} rows; got {}", kTileM, c.tile_m);
    if (const int widest = kColumnsInRegisters / 3; c.tile_n > widest)
      return fmt::format("registers hold a tile's n up to {}; got {}", widest, c.tile_n);
    c.patch_w = pin_.get("patch", 16, 1);
    if (Refusal refusal = hopper::refuse_shape(c)) return refusal;
    if (hopper::Config narrow = c; !pin_.has("patch")) {
      narrow.patch_w = 8;
      if (hopper::Tiling(point, narrow).blocks < hopper::Tiling(point, c).blocks) c = narrow;
    }
    if (pin_.has("patch") && pin_.get("patch", 0) * c.patch_w != kTileM)
      return fmt::format("a patch has the tile's {} pixels", kTileM);
    if (Refusal refusal = share_memory(config)) return refusal;

    const size_t cap = std::min(request_.max_workspace, modest_workspace(gemm_.bytes));
    const size_t own_bytes =
        factors_bytes(request_.problem) + (config.measures ? Measuring(request_, gemm_, config).bytes() : 0);
    // A tail's input would have to be normalised apart, and its moments joined.
    const std::optional<Band> tail =
        request_.problem.prologue || config.measures ? std::nullopt : tail_of(gemm_, config);
    const auto bands = cut_into_bands(gemm_, config, tail, cap - std::min(cap, own_bytes));
    if (!bands) return fmt::format("its transformed filter and a band of the input do not fit in {} bytes", cap);
    Option option{config, std::any_cast<const hopper::Option&>(direct_[0].option), *bands, tail};
    if (tail) option.tail_kernel = best_for(band_of(gemm_, *tail));
    if (Refusal refusal = config.measures ? fit_moments(option) : std::nullopt) return refusal;
    option.estimate = {estimate_us(request_, gemm_, option), extents_of(point)};
    found_.options.push_back(std::move(option));
    return std::nullopt;
  }

  hopper::Option best_for(const ImplicitGemm& part) const {
    std::vector<hopper::Option> options;
    for (const Candidate& candidate : direct_) {
      hopper::Option& option = options.emplace_back(std::any_cast<const hopper::Option&>(candidate.option));
      option.estimate = hopper::estimate_of(part, option, request_.target);
    }
    return std::ranges::min(options, {}, [](const hopper::Option& option) { return option.estimate.us; });
  }

  /// Gives the option a fallback whose blocks and warpgroups write the same parts of the moments.
  Refusal fit_moments(Option& option) const {
    const hopper::Config& c = option.config.gemm;
    if (option.bands.size() > 1 || c.cluster_m > 1) return "moments=fused needs one band, and cluster=1x1";
    if (Measuring(request_, gemm_, option.config).rows == 0)
      return "moments=fused needs blocks for two whole rows of tiles";
    Pin pin("hopper:load=halo,warps=8x1x1,teams=1,cluster=1x1,resident=1,split=1,moments=fused");
    pin.set("tile", {c.tile_m, c.tile_n, c.tile_k});
    pin.set("patch", {c.tile_m / c.patch_w, c.patch_w});
    const Proposal found = planner_.kernels({without_prologue(request_.problem), request_.target, pin});
    if (found.candidates.empty()) return fmt::format("it has no fallback: {}", fmt::join(found.refusals, "; "));
    option.direct = std::any_cast<const hopper::Option&>(found.candidates[0].option);
    return std::nullopt;
  }

  /// Among patches, stages and staging. Staging for a whole slice lets a residual be fetched ahead. Without
  /// one, a stage more is worth more than half of that.
  Refusal share_memory(Config& config) const {
    hopper::Config& c = config.gemm;
    const int budget = request_.target.shared_bytes_each(1), k_block_clocks = c.tile_n * c.tile_k / 16;
    c.patches =
        std::clamp(2 + kLatencyClocks / (c.window_h * c.window_w * k_block_clocks), has_stash(config) ? 2 : 3, 5);
    if (c.patches * hopper::HaloLayout(c).patch_bytes > budget / 2) c.patches = 2;
    const int boxes = hopper::Layout(epilogue_of(config)).boxes, half = boxes % 2 == 0 ? boxes / 2 : 1;
    const int wanted_clocks = c.chain.inputs() > 0 ? kLeastLatencyClocks : kLatencyClocks;
    for (const int staging :
         pin_.choices("staging", {c.chain.inputs() == 0 && has_stash(config) ? half : boxes, half, 1})) {
      config.staging = staging;
      c.stages = kMostRingSlots;
      while (c.stages > 2 && shared_bytes(config) > budget) --c.stages;
      const bool is_enough = c.stages * k_block_clocks >= wanted_clocks || c.stages == kMostRingSlots;
      c.stages = pin_.get("stages", c.stages);
      if (is_enough && shared_bytes(config) <= budget) break;
    }
    if (c.stages < 2 || c.stages > kMostRingSlots)
      return fmt::format("the pipeline needs 2 to {} stages, and has {}", kMostRingSlots, c.stages);
    if (boxes % config.staging != 0)
      return fmt::format("staging={} must divide a warp's {} boxes", config.staging, boxes);
    if (shared_bytes(config) > budget)
      return fmt::format("{} stages and staging={} take {} bytes of shared memory, and a block has {}", c.stages,
                         config.staging, shared_bytes(config), budget);
    return std::nullopt;
  }

  const Request& request_;
  const Planner& planner_;
  const std::vector<Candidate>& direct_;  ///< the cheapest first
  const Pin& pin_ = request_.pin;
  const ImplicitGemm gemm_ = gemm_of(request_.problem);
  Found<Option> found_;
  Refusal refusal_;
};

Pin knobs_of(const Config& config) {
  const hopper::Config& c = config.gemm;
  Pin knobs = Pin::of_family("hopper");
  knobs.set("tile", {c.tile_m, c.tile_n, c.tile_k});
  knobs.set("patch", {c.tile_m / c.patch_w, c.patch_w});
  knobs.set("cluster", {c.cluster_m, c.cluster_n});
  knobs.set("stages", {c.stages});
  knobs.set("staging", {config.staging});
  knobs.set("winograd", {config.outputs});
  knobs.set("moments", KnobValue::only_if(config.measures, {1}));
  return knobs;
}

Refusal refuse_pin(const Pin& pin) {
  constexpr std::array<Knob, 7> kOwn{"tile", "patch", "cluster", "stages", "staging", "winograd", "moments"};
  if (!pin.family().empty() && pin.family() != "hopper") return fmt::format("it is no part of {}", pin.family());
  if (const auto knob = pin.knob_outside(kOwn))
    return fmt::format("it has no field {}; its fields are tile patch cluster stages staging moments", *knob);
  if (const int outputs = pin.get("winograd", 4); outputs != 2 && outputs != 4)
    return fmt::format("it gives 2 or 4 outputs at a time; got {}", outputs);
  return std::nullopt;
}

void add_promising(Proposal& others, std::vector<Candidate> candidates) {
  const double limit_us = others.candidates.empty() ? INFINITY : kSlowestUnasked * others.candidates[0].estimate.us;
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.estimate.us > limit_us; });
  keep_cheapest(candidates, kMostUnasked, 1.25);
  others.merge({std::move(candidates)});
}

class Rewrite final : public Strategy {
 public:
  Proposal enumerate(const Request& request, const Planner& planner) const override {
    if (request.pin.has("winograd")) {
      Proposal own = rewritten(request, planner);
      for (std::string& refusal : own.refusals) refusal.insert(0, "winograd: ");
      return own;
    }
    Proposal all = planner.below(request);
    // A name without the knob must not come to mean a kernel with it.
    if (!request.problem.fast_math || request.pin != Pin() || all.candidates.empty()) return all;
    add_promising(all, rewritten(request, planner).candidates);
    return all;
  }

  void emit(const Candidate& candidate, RecipeBuilder& builder) const override {
    const Request& request = *candidate.request;
    emit_passes(request, gemm_of(request.problem), std::any_cast<const Option&>(candidate.option), builder);
  }

 private:
  Proposal rewritten(const Request& request, const Planner& planner) const {
    for (const Refusal& refusal : {refuse_pin(request.pin), refuse_layer(request)})
      if (refusal) return {.refusals = {*refusal}};
    Problem plain = without_prologue(request.problem);
    if (plain.ends_in_moments()) plain.epilogue.pop_back();
    // Without workspace, the fallback reads and writes the tensors where they lie. So the transforms can too.
    Proposal direct = planner.kernels({std::move(plain), request.target, Pin("hopper:load=halo,split=1"), 0});
    if (direct.candidates.empty()) {
      for (std::string& refusal : direct.refusals) refusal.insert(0, "its fallback takes no workspace, and ");
      return direct;
    }
    Found<Option> found = Choices(request, planner, direct.candidates).run();
    Proposal proposal{.refusals = std::move(found.refusals)};
    const auto shared = std::make_shared<const Request>(request);
    for (const Option& option : found.options)
      proposal.candidates.push_back({this, shared, knobs_of(option.config), option.estimate, option});
    return proposal;
  }
};

}  // namespace
}  // namespace winograd

void offer_winograd(const Request& request, const Planner& planner, Proposal& others) {
  if (!request.problem.fast_math) return;
  Proposal all;
  for (const int outputs : {4, 2}) {
    Request pinned = request;
    pinned.pin.set("winograd", {outputs});
    all.merge({planner.below(pinned).candidates});
  }
  winograd::add_promising(others, std::move(all.candidates));
}

const Strategy& winograd_rewrite() {
  static const auto& rewrite = *new winograd::Rewrite;
  return rewrite;
}

}  // namespace ws
