#include "plan/search.hpp"

#include <fmt/ranges.h>

#include "plan/strategies.hpp"
#include "problem/text.hpp"

namespace ws {

namespace {

constexpr std::string_view kNoKernel = "none";

/// Of two candidates that cost the same, the earlier family's comes first.
std::span<const KernelFamily* const> all_families() {
  static const std::array all{
      &hopper_family(),        &mma_family(),        &groups_family(),     &groups_wgrad_family(), &groups_tma_family(),
      &stem_family(),          &dots_family(),       &depthwise_family(),  &pool_family(),         &planes_family(),
      &pool_gradient_family(), &pixel_norm_family(), &image_norm_family(), &group_norm_family(),   &simt_family()};
  return all;
}

/// The outermost layer first.
std::span<const Strategy* const> all_rewrites() {
  static const std::array all{&prologue_rewrite(), &moments_rewrite(), &transpose_rewrite(),
                              &winograd_rewrite(), &bands_rewrite(),   &unfold_rewrite(),
                              &subpixel_rewrite(), &col2im_rewrite(),  &phases_rewrite()};
  return all;
}

/// Each of these families adds a sum's terms in one order, whatever its tile, so long as it does not split the sum. A
/// batch-invariant problem keeps to the first that takes one row or image of it, so that nothing else decides.
const KernelFamily* invariant_family(const Request& request, const Planner& planner) {
  Request one{request.problem, request.target};
  if (Gemm* gemm = one.problem.gemm()) gemm->m = 1;
  if (Conv* conv = one.problem.conv()) conv->n = 1;
  // Hopper's kernel reads an upsampled image from the workspace, which holds only so large a batch.
  const auto upsamples = [](const WindowAxis& axis) { return axis.upsample > 1; };
  const bool is_upsampled = one.problem.conv() && std::ranges::any_of(one.problem.conv()->axes, upsamples);
  for (const KernelFamily* family : {&stem_family(), &depthwise_family(), &hopper_family(), &mma_family()})
    if (!(is_upsampled && family == &hopper_family()) && !family->enumerate(one, planner).candidates.empty())
      return family;
  return &simt_family();
}

void check_family(const std::string& name) {
  std::vector<std::string_view> names;
  for (const KernelFamily* family : all_families())
    if (std::ranges::count(names, family->name()) == 0) names.push_back(family->name());
  parse_word("kernel family", name, names);
}

}  // namespace

Proposal Planner::below(const Request& request) const {
  return rewrites_.empty() ? kernels(request) : rewrites_[0]->enumerate(request, Planner(rewrites_.subspan(1)));
}

Proposal Planner::kernels(const Request& request) const {
  Proposal all;
  const KernelFamily* only = request.problem.invariant ? invariant_family(request, *this) : nullptr;
  if (only != nullptr) all.refusals.push_back(fmt::format("all but {}: invariant=1 keeps to one family", only->name()));
  for (const KernelFamily* family : all_families()) {
    if (only != nullptr && family != only) continue;
    if (!request.pin.family().empty() && request.pin.family() != family->name()) continue;
    Proposal own = family->enumerate(request, *this);
    std::ranges::move(own.candidates, std::back_inserter(all.candidates));
    for (const std::string& refusal : own.refusals)
      all.refusals.push_back(fmt::format("{}: {}", family->name(), refusal));
  }
  sort_by_cost(all.candidates);
  return all;
}

const KernelFamily& Planner::grouping_family(const Problem& problem) {
  return **std::ranges::max_element(all_families(), {},
                                    [&](const KernelFamily* family) { return family->most_grouped(problem); });
}

Proposal enumerate(const Request& request) {
  const std::string& family = request.pin.family();
  const bool is_empty = find_operand(all_operands(request.problem), kOut)->elements() == 0;
  if (!family.empty() && !(is_empty && family == kNoKernel)) check_family(family);
  if (is_empty) return {.candidates = {Candidate{.knobs = Pin::of_family(kNoKernel)}}};
  // Whether the other rewrites are offered depends on the batch.
  const std::array only_phases{&phases_rewrite()};
  return Planner(request.problem.invariant ? only_phases : all_rewrites()).below(request);
}

Proposal propose(const Request& request) {
  Proposal all = enumerate(request);
  if (!all.candidates.empty()) return all;
  if (all.refusals.empty()) all.refusals.push_back(fmt::format("that family has no {}", request.problem.name()));
  throw bad_input("no kernel that matches {} can run {} on {}:\n  {}", quote(request.pin.text()),
                  to_text(request.problem), request.target.name, fmt::join(all.refusals, "\n  "));
}

std::optional<Candidate> resolve(const Request& request, const std::string& name) {
  try {
    Request pinned = request;
    pinned.pin = Pin(name);
    if (request.pin.admits(pinned.pin)) return std::move(propose(pinned).candidates.front());
  } catch (const InputError& error) {
    log_line(fmt::format("skipping a stored choice: {}", error.what()));
  }
  return std::nullopt;
}

}  // namespace ws
