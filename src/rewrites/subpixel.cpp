// A transposed convolution as a sub-pixel one. All its phases read the same pixels of y, so they can be the channels
// of one gradient at stride 1, whose window is shorter by the stride. A last pass moves them from depth to space.
#include "plan/strategies.hpp"
#include "rewrites/interleaving.hpp"
#include "rewrites/one_part.hpp"
#include "rewrites/unfolding.hpp"

namespace ws {
namespace subpixel {
namespace {

/// Position p is in phase (p + shift) % stride of place j = (p + shift) / stride. Through the short window's tap t, it
/// meets position j + before - t of y, and tap first_tap + phase + t * stride of the filter, if there is one.
struct Axis {
  i64 shift, before, first_tap, taps, places;

  Axis(const WindowAxis& a, i64 shift)
      : shift(shift),
        before((a.before - shift + a.stride - 1) / a.stride),
        first_tap(a.before - shift - before * a.stride),
        taps(ceil_div(a.window - first_tap, a.stride)),
        places(ceil_div(a.size + shift, a.stride)) {}

  /// A shift may spare a tap, and may cost a place.
  static Axis of(const WindowAxis& a) {
    const Axis plain(a, 0), shifted(a, a.before % a.stride);
    return plain.taps <= shifted.taps ? plain : shifted;
  }
};

class Plan {
 public:
  explicit Plan(const Problem& whole)
      : whole_(whole),
        conv_(*whole.conv()),
        axes_{Axis::of(conv_.axes[0]), Axis::of(conv_.axes[1]), Axis::of(conv_.axes[2])},
        filter_(all_operands(whole)[kSecond], whole.align, filter_axes(), conv_.channels_last) {}

  /// Its channels are padded as the unfolded filter's are, so that TMA can write them.
  Problem part() const {
    Problem part{.op = conv_, .dtype = whole_.dtype, .out = sums_type(), .align = whole_.align};
    Conv& conv = *part.conv();
    conv.c = filter_.pitch();
    conv.flip = false;
    conv.channels_last = true;
    for (int i = 0; i < 3; ++i) {
      const Axis& a = axes_[i];
      conv.axes[i] = {.size = a.places,
                      .window = a.taps,
                      .before = a.before,
                      .after = conv_.outputs(i) - 1 + a.taps - a.places - a.before};
    }
    set_steps(part, "y", all_operands(whole_)[kFirst].steps);
    set_steps(part, "w", filter_.steps());
    return part;
  }

  double sums_bytes() const {
    double bytes = double(conv_.n) * double(filter_.pitch()) * bytes_of(sums_type());
    for (const Axis& a : axes_) bytes *= double(a.places);
    return bytes;
  }
  double workspace() const { return sums_bytes() + filter_.bytes() + RecipeBuilder::kAlignment; }

  double own_us(const Target& target) const {
    const auto written = double(all_operands(whole_)[kOut].elements() * bytes_of(whole_.out));
    return filter_.cost_us(target) + interleaving_us(whole_, sums_bytes() + written, target);
  }

  void emit(const Candidate& part, RecipeBuilder& builder) const {
    Refs refs;
    refs[kSecond] = filter_.emit(kSecond, builder);
    refs[kOut] = builder.buffer(size_t(sums_bytes()));
    builder.within(refs, [&] { part.emit(builder); });

    PhaseSums sums{.ref = refs[kOut], .type = sums_type(), .steps = all_operands(part.request->problem)[kOut].steps};
    i64 step = conv_.channels_last ? conv_.c : 1;
    for (int i = 2; i >= 0; --i) {
      sums.shifts[i] = axes_[i].shift;
      sums.phase_steps[i] = step;
      step *= conv_.axes[i].stride;
      if (axes_[i].taps * conv_.axes[i].stride != conv_.axes[i].window) sums.from_padded_filter = true;
    }
    sums.steps[4] = conv_.channels_last ? 1 : step;
    builder.add(interleaving_pass(whole_, sums));
  }

 private:
  /// The filter is unfolded like an image: its windows are the short window's taps, and their taps the phases.
  std::array<ConvAxis, 3> filter_axes() const {
    std::array<ConvAxis, 3> axes;
    const i64 direction = conv_.flip ? -1 : 1;
    for (int i = 0; i < 3; ++i) {
      const WindowAxis& a = conv_.axes[i];
      axes[i] = {.size = a.window,
                 .outputs = axes_[i].taps,
                 .taps = a.stride,
                 .stride = direction * a.stride,
                 .dilation = direction,
                 .origin = conv_.flip ? a.window - 1 - axes_[i].first_tap : axes_[i].first_tap};
    }
    return axes;
  }

  /// Sums that the last pass only moves can be rounded beforehand.
  Type sums_type() const {
    const bool only_moves = whole_.epilogue.empty() && whole_.alpha == 1 && whole_.beta == 0;
    return only_moves && is_half(whole_.out) && is_half(whole_.dtype) ? whole_.out : accumulator_type(whole_.dtype);
  }

  const Problem& whole_;
  const Conv& conv_;
  std::array<Axis, 3> axes_;
  Unfolding filter_;
};

double phases_of(const Conv& p) {
  return double(p.axes[0].stride) * double(p.axes[1].stride) * double(p.axes[2].stride);
}

class Rewrite final : public OnePartRewrite {
 public:
  Rewrite() : OnePartRewrite("subpixel") {}

  void emit(const Candidate& candidate, RecipeBuilder& builder) const override {
    Plan(candidate.request->problem).emit(candidate.parts[0], builder);
  }

 private:
  Refusal refuse(const Problem& p) const override {
    const auto is_dilated = [](const WindowAxis& a) { return a.reach() != a.window; };
    const auto is_empty = [](const WindowAxis& a) { return a.size == 0; };
    if (p.kind() != Kind::dgrad || p.conv()->groups > 1 || p.flops() == 0 || phases_of(*p.conv()) == 1 ||
        std::ranges::any_of(p.conv()->axes, is_dilated) || std::ranges::any_of(p.conv()->axes, is_empty))
      return "takes kind=dgrad with a stride, one group and no dilation";
    if (phases_of(*p.conv()) * double(p.conv()->c) > kMaxSize / 2.0 || !can_interleave(p))
      return "would have more channels or threads than it can count";
    if (is_integer(p.dtype) && p.terms() > longest_s32_sum(p.dtype))
      return fmt::format("keeps sums in s32, which {} terms could overflow", p.terms());
    return std::nullopt;
  }

  /// Elsewhere the phases are few, and each fills its tiles.
  bool suits(const Problem& p) const override {
    constexpr i64 kFewPhases = 4, kEnoughChannels = 64;
    return phases_of(*p.conv()) > kFewPhases || p.conv()->c < kEnoughChannels || !p.conv()->channels_last;
  }

  Rewritten rewrite(const Problem& p, const Target& target) const override {
    const Plan plan(p);
    return {plan.part(), plan.workspace(), plan.own_us(target)};
  }
};

}  // namespace
}  // namespace subpixel

const Strategy& subpixel_rewrite() {
  static const auto& rewrite = *new subpixel::Rewrite;
  return rewrite;
}

}  // namespace ws
