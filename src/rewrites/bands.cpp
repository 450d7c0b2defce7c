// Unless its halo loader can repeat the pixels, the hopper family writes an upsampled image out before it multiplies.
// Where that copy is more than the workspace may hold, the convolution runs on bands of images, or of rows, which take
// turns in it.
#include "plan/strategies.hpp"
#include "rewrites/split.hpp"

namespace ws {
namespace bands {
namespace {

constexpr size_t kMostCandidates = 16;
constexpr i64 kMostBands = 64;

/// Its padding may be negative on either side, so it is never validated.
struct Band {
  Problem problem;
  Refs refs;
};

/// Images are cut first, and then the outermost axis.
struct Cuts {
  i64 images = 1, rows = 1;

  i64 count() const { return images * rows; }
};

int outer_axis(const Conv& conv) { return 3 - conv.rank; }

/// The output's images and rows from `first` up to `end`, and the input that they read.
Band band_of(const Problem& whole, std::array<i64, 2> first, std::array<i64, 2> end) {
  Band band{whole};
  Conv& conv = *band.problem.conv();
  const int index = outer_axis(conv);
  WindowAxis& axis = conv.axes[index];
  const i64 start = first[1] * axis.stride - axis.before,
            stop = (end[1] - 1) * axis.stride - axis.before + axis.reach();
  const i64 first_input = std::clamp(start / axis.upsample, 0L, axis.size - 1);
  conv.n = end[0] - first[0];
  axis.size = std::clamp(ceil_div(stop, axis.upsample), first_input + 1, axis.size) - first_input;
  axis.before = first_input * axis.upsample - start;
  axis.after = stop - start - axis.before - axis.size * axis.upsample;

  i64 alignment = whole.align;
  for (const Operand& operand : needed_operands(whole)) {
    if (operand.slot == kSecond || operand.per != Per::element) continue;
    const i64 row = operand.slot == kFirst ? first_input : first[1];
    const i64 offset = (first[0] * operand.steps[0] + row * operand.steps[1 + index]) * bytes_of(operand.type);
    band.problem.strides[operand.name] = operand.strides;
    band.refs[operand.slot].offset = offset;
    alignment |= offset;
  }
  band.problem.align = int(alignment & -alignment);
  return band;
}

/// The first is the largest.
std::vector<Band> bands_of(const Problem& whole, Cuts cuts) {
  const Conv& conv = *whole.conv();
  const i64 rows = conv.outputs(outer_axis(conv));
  const i64 each_images = ceil_div(conv.n, cuts.images), each_rows = ceil_div(rows, cuts.rows);
  std::vector<Band> all;
  for (i64 image = 0; image < conv.n; image += each_images)
    for (i64 row = 0; row < rows; row += each_rows)
      all.push_back(
          band_of(whole, {image, row}, {std::min(image + each_images, conv.n), std::min(row + each_rows, rows)}));
  return all;
}

/// Nothing if that many bands do not divide the images, and then the rows of each, into parts that all have some.
std::optional<Cuts> cuts_for(const Conv& conv, i64 count) {
  const Cuts cuts{std::min(count, conv.n), count / std::min(count, conv.n)};
  const auto is_even = [](i64 size, i64 parts) { return ceil_div(size, ceil_div(size, parts)) == parts; };
  if (cuts.count() != count || !is_even(conv.n, cuts.images) || !is_even(conv.outputs(outer_axis(conv)), cuts.rows))
    return std::nullopt;
  return cuts;
}

double copy_bytes(const Problem& problem) {
  const Conv& conv = *problem.conv();
  double bytes = double(conv.n) * double(conv.c) * bytes_of(problem.dtype);
  for (const WindowAxis& axis : conv.axes) bytes *= double(axis.size * axis.upsample);
  return bytes;
}

bool upsamples(const Problem& p) {
  return p.conv() && p.flops() > 0 && std::ranges::all_of(p.conv()->axes, &WindowAxis::size) &&
         std::ranges::any_of(p.conv()->axes, [](const WindowAxis& axis) { return axis.upsample > 1; });
}

/// The fewest bands whose copies fit, or 1 if no count does or the whole does.
i64 count_needed(const Request& request) {
  const auto fits = [&](const Problem& part) {
    return copy_bytes(part) < double(std::min(request.max_workspace, modest_workspace(bytes_moved(part))));
  };
  if (fits(request.problem)) return 1;
  for (i64 count = 2; count <= kMostBands; ++count) {
    const std::optional<Cuts> cuts = cuts_for(*request.problem.conv(), count);
    if (cuts && std::ranges::all_of(bands_of(request.problem, *cuts), fits, &Band::problem)) return count;
  }
  return 1;
}

/// Each candidate is named for the kernel of its first band, and has a part for each band.
class Rewrite final : public Strategy {
 public:
  Proposal enumerate(const Request& request, const Planner& planner) const override {
    if (request.pin.has("bands")) return rewritten(request, planner, request.pin.get("bands", 1));
    Proposal all = planner.below(request);
    // A name without the knob must not come to mean a kernel with it.
    if (!upsamples(request.problem) || request.pin != Pin() || request.target.sm != 90) return all;
    if (std::ranges::any_of(all.candidates, [](const Candidate& c) { return c.knobs.family() == "hopper"; }))
      return all;
    if (const i64 count = count_needed(request); count > 1) all.merge({rewritten(request, planner, count).candidates});
    return all;
  }

  void emit(const Candidate& candidate, RecipeBuilder& builder) const override {
    const Problem& whole = candidate.request->problem;
    const std::vector<Band> all = bands_of(whole, std::any_cast<Cuts>(candidate.option));
    for (size_t i = 0; i < all.size(); ++i) builder.within(all[i].refs, [&] { candidate.parts[i].emit(builder); });
  }

 private:
  Proposal rewritten(const Request& request, const Planner& planner, i64 count) const {
    const std::optional<Cuts> cuts =
        upsamples(request.problem) && count <= kMostBands ? cuts_for(*request.problem.conv(), count) : std::nullopt;
    if (!cuts)
      return {.refusals = {fmt::format("bands is for upsampling: up to {} even shares of the images, or of each "
                                       "image's rows; got {}",
                                       kMostBands, count)}};
    const std::vector<Band> all = bands_of(request.problem, *cuts);
    const auto kernels_for = [&](const Band& band, const Pin& pin) {
      return planner.kernels({band.problem, request.target, pin, request.max_workspace});
    };
    Proposal leads = kernels_for(all[0], request.pin.without("bands"));
    keep_cheapest(leads.candidates, kMostCandidates, 2);

    Proposal proposal{.refusals = std::move(leads.refusals)};
    const auto shared = std::make_shared<const Request>(request);
    for (const Candidate& lead : leads.candidates) {
      Candidate whole{this, shared, lead.knobs.with("bands", {count}), lead.estimate, *cuts, {lead}};
      whole.estimate.extents.batch *= double(count);
      for (const Band& band : std::span(all).subspan(1)) {
        Proposal found = kernels_for(band, lead.knobs);
        if (found.candidates.empty()) found = kernels_for(band, Pin());
        whole.estimate.us += whole.parts.emplace_back(std::move(found.candidates.at(0))).estimate.us;
      }
      proposal.candidates.push_back(std::move(whole));
    }
    sort_by_cost(proposal.candidates);
    return proposal;
  }
};

}  // namespace
}  // namespace bands

const Strategy& bands_rewrite() {
  static const auto& rewrite = *new bands::Rewrite;
  return rewrite;
}

}  // namespace ws
