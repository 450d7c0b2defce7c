// Group and batch norm, or their gradients, as up to three passes: one measures the moments of slices, one joins those,
// and one applies them. The last can join a few by itself, and can measure too if each block holds whole groups.
#include <numeric>

#include "families/norm/passes.hpp"
#include "plan/costs.hpp"
#include "plan/family.hpp"
#include "plan/strategies.hpp"

namespace ws {
namespace norm::images {
namespace {

struct Option {
  int run = 1, passes = 1;
  Tiling applying;
  std::optional<Tiling> measuring;  ///< if that is a pass of its own
  i64 slices = 0;                   ///< of that pass
  bool is_whole = false;            ///< one pass does it all
  bool joins = false;
  Estimate estimate;
};

class Plans {
 public:
  explicit Plans(const Request& request)
      : request_(request),
        op_(*request.problem.norm()),
        is_batch_(op_.kind == Norm::Kind::batch),
        is_given_(op_.moments == Norm::Moments::given),
        writes_(op_.moments == Norm::Moments::out),
        applied_(tensors_to_apply(request, is_batch_)),
        measured_(inputs_to_measure(request, is_batch_)) {}

  Found<Option> search() const {
    if (const int across = request_.pin.get("sharers", 1); across > most_across(applied_))
      return {.refusals = {fmt::format("sharers is at most {} here; got {}", most_across(applied_), across)}};
    std::vector<Option> options;
    if (!is_given_ && !op_.is_gradient && !request_.pin.has("pixels") && !request_.pin.has("split"))
      for (const int across : request_.pin.choices("sharers", whole_choices())) offer(whole(across), options);
    for (const std::optional<Tiling>& measuring : measuring_choices())
      for (const Tiling& applying : applying_choices())
        for (const bool joins : {false, true}) offer(in_passes(applying, measuring, joins), options);
    if (options.empty())
      return {.refusals = {"no count of passes suits those fields, the key moments and the cap on workspace"}};
    keep_cheapest(options, 24, 2);
    return {std::move(options)};
  }

  void emit(const Option& o, RecipeBuilder& builder) const {
    std::optional<StoredMoments> operand;
    if (is_given_ || writes_) operand = StoredMoments::operand_of(request_.problem);
    if (o.is_whole) return builder.add_main(image_pass(applied_, o.applying, {&request_.problem, true, operand}));

    StoredMoments moments = o.measuring
                                ? emit_measure(measured_, *o.measuring, o.joins ? std::nullopt : operand, builder)
                                : operand.value();
    if (o.joins) {
      const StoredMoments joined = writes_ ? operand.value() : StoredMoments::buffer(builder, Parts::of(applied_, 1));
      emit_join(Parts::of(measured_, moments.view.parts), moments, joined, builder);
      moments = joined;
    }
    Task task{&request_.problem, false, moments};
    if (has_shares()) task.shares = StoredMoments::buffer(builder, shares());
    builder.add_main(image_pass(applied_, interleaved(request_.target, applied_, o.applying), task));
    if (task.shares) emit_affine_gradients(request_.problem, shares(), *task.shares, builder);
  }

 private:
  /// Of the affine gradients, one from each image.
  bool has_shares() const { return op_.is_affine && applied_.images > 1; }
  Parts shares() const { return {applied_.form.real, Measure::joint, 1, applied_.images, applied_.channels}; }
  i64 group_channels() const { return op_.shared_extents()[4]; }
  /// The fewest runs that are whole groups.
  i64 group_runs() const { return group_channels() / std::gcd<i64>(group_channels(), applied_.form.channels_in_run()); }

  std::vector<int> whole_choices() const {
    if (group_runs() > most_across(applied_)) return across_choices(applied_);
    std::vector<int> choices;
    for (i64 across = group_runs(); across <= most_across(applied_) && across < 2 * applied_.runs_across(); across *= 2)
      choices.push_back(int(across));
    return choices;
  }

  std::vector<std::optional<Tiling>> measuring_choices() const {
    if (is_given_)
      return request_.pin.has("split") ? std::vector<std::optional<Tiling>>() : std::vector<std::optional<Tiling>>(1);
    // The count of slices alone is named, and the band follows from it.
    std::vector<int> counts;
    for (const int across : across_choices(measured_)) {
      for (const double waves : {0.0, 0.5, 1.0}) {
        const i64 count =
            Tiling::of(measured_, across, slices_for(request_.target, measured_, across, waves)).slices(measured_);
        if (std::ranges::count(counts, count) == 0) counts.push_back(int(count));
      }
    }
    std::vector<std::optional<Tiling>> choices;
    for (const int count : request_.pin.choices("split", counts)) {
      const auto us = [&](int across) {
        return measure_us(request_.target, measured_, Tiling::of(measured_, across, count));
      };
      const Tiling best = Tiling::of(measured_, std::ranges::min(across_choices(measured_), {}, us), count);
      if (request_.pin.has("split") || best.slices(measured_) == count) choices.emplace_back(best);
    }
    return choices;
  }

  std::vector<Tiling> applying_choices() const {
    constexpr i64 kLargestKnob = 1 << 16;
    std::vector<Tiling> choices;
    for (const int across : request_.pin.choices("sharers", across_choices(applied_))) {
      const i64 down = kThreads / across;
      std::vector<int> counts;
      for (const double waves : {0.5, 1.0, 2.0, 4.0, 8.0}) {
        const i64 rows =
            Tiling::of(applied_, across, slices_for(request_.target, applied_, across, waves)).slice / down;
        if (const auto count = int(std::min(rows, kLargestKnob)); counts.empty() || count != counts.back())
          counts.push_back(count);
      }
      for (const int count : request_.pin.choices("pixels", counts)) choices.push_back({across, across, count * down});
    }
    return choices;
  }

  Option whole(int across) const {
    const Tiling tiling{across, std::max(across / group_runs(), 1L) * group_runs(), applied_.rows.size()};
    // The first sweep reads x alone, but the second finds much of it in a cache.
    const Costs& fit = costs_for(request_.target);
    const double sweep = measure_us(request_.target, applied_, tiling);
    return {.applying = tiling,
            .is_whole = true,
            .estimate = {sweep + fit["norm.second_sweep_share"] * (sweep - fit["norm.launch_us"])}};
  }

  std::optional<Option> in_passes(const Tiling& applying, const std::optional<Tiling>& measuring, bool joins) const {
    const i64 slices = measuring ? measuring->slices(measured_) : 0;
    const Parts parts = Parts::of(measured_, std::max(slices, 1L));
    if (joins && (is_given_ || (parts.count == 1 && !request_.pin.has("passes")))) return std::nullopt;
    if (!joins && parts.count > 1 && (writes_ || op_.is_affine)) return std::nullopt;
    size_t workspace = joins && !writes_ ? Parts::of(applied_, 1).bytes() : 0;
    if (joins) workspace += join_bytes(parts);
    if (measuring && (!writes_ || joins)) workspace += parts.bytes();
    if (has_shares()) workspace += shares().bytes() + join_bytes(shares());
    const i64 left = joins ? 1 : parts.count;
    if (workspace > request_.max_workspace || left * group_channels() > kMaxIndex) return std::nullopt;
    if (measuring && measuring->blocks(measured_) > double(kMaxIndex)) return std::nullopt;

    const i64 groups = ceil_div(applying.band * applied_.form.channels_in_run(), group_channels());
    double us =
        sweep_us(request_.target, applied_, applying, lists_us(request_.target, groups, left * group_channels()));
    if (measuring) us += measure_us(request_.target, measured_, *measuring);
    if (joins) us += join_us(request_.target, parts);
    if (has_shares()) us += join_us(request_.target, shares());
    return Option{.passes = 1 + int(joins) + int(measuring.has_value()),
                  .applying = applying,
                  .measuring = measuring,
                  .slices = request_.pin.get("split", int(slices)),
                  .joins = joins,
                  .estimate = {us}};
  }

  void offer(std::optional<Option> option, std::vector<Option>& options) const {
    if (!option || request_.pin.get("passes", option->passes) != option->passes) return;
    if (option->applying.blocks(applied_) > double(kMaxIndex)) return;
    option->run = std::max(applied_.form.run, measured_.form.run);
    option->estimate.extents = {double(op_.n * op_.pixels()), double(op_.c), 1};
    options.push_back(*option);
  }

  const Request& request_;
  const Norm& op_;
  bool is_batch_, is_given_, writes_;
  Tensors applied_, measured_;
};

std::vector<Family<Option>::Field> fields() {
  return {{"alignment", [](const Option& o) { return KnobValue{o.run}; }},
          {"sharers", [](const Option& o) { return KnobValue{o.applying.across}; }},
          {"pixels",
           [](const Option& o) { return KnobValue::only_if(!o.is_whole, {o.applying.slice / o.applying.down()}); }},
          {"split", [](const Option& o) { return KnobValue::only_if(o.measuring.has_value(), {o.slices}); }},
          {"passes", [](const Option& o) { return KnobValue{o.passes}; }}};
}

}  // namespace
}  // namespace norm::images

const KernelFamily& image_norm_family() {
  using norm::images::Option;
  using norm::images::Plans;
  static const auto& family = *new Family<Option>(
      "norm", norm::images::fields(), [](const Request& request) { return Plans(request).search(); },
      [](const Request& request, const Option& option, RecipeBuilder& builder) {
        Plans(request).emit(option, builder);
      },
      [](const Problem& p) { return p.norm() != nullptr && !p.norm()->is_per_pixel(); });
  return family;
}

}  // namespace ws
