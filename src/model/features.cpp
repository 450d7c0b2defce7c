#include "model/features.hpp"

#include <cmath>

#include "lowering/views.hpp"
#include "problem/operands.hpp"
#include "problem/types.hpp"

namespace ws {
namespace {

using Basis = Features::Basis;

double log_of(double value) { return std::log2(float(std::max(value, 1e-3))); }

double taps_of(const Problem& p) { return p.window() ? double(p.window()->taps()) : 1; }

double step_of(const Problem& p) {
  double step = 1;
  if (p.window())
    for (const WindowAxis& axis : p.window()->axes) step *= double(axis.stride) / double(axis.upsample);
  return step;
}

/// Of the windows' reads, roughly.
double padding_share(const ImplicitGemm& product) {
  double inside = 1;
  for (const ConvAxis& s : product.axes) {
    const auto quarter = double((s.taps - 1) * std::abs(s.dilation)) / 4, size = double(s.size * s.factor);
    if (s.origin < 0) inside *= 1 - std::min({quarter, double(-s.origin), size}) / size;
  }
  return 1 - inside;
}

template <class Sink>
void describe_problem(const Basis& b, const Sink& add) {
  const Problem& p = b.problem;
  const ImplicitGemm& product = b.product;
  const auto l2 = double(b.target.l2_bytes);
  const Gemm* gemm = p.gemm();
  const SlidingWindow* window = p.window();
  add("is_gemm", gemm != nullptr);
  add("is_dgrad", p.kind() == Kind::dgrad);
  add("is_wgrad", p.kind() == Kind::wgrad);
  add("is_fp8", is_fp8(p.dtype));
  add("is_scalar", b.target.tensor_rate(p.dtype) == 0);
  add("log_element", log_of(b.element));
  add("out_bytes", bytes_of(p.out));
  add("log_m", log_of(double(product.m)));
  add("log_n", log_of(double(product.n)));
  add("log_k", log_of(double(product.k)));
  add("log_batch", log_of(double(product.batch)));
  add("log_taps", log_of(taps_of(p)));
  add("log_step", log_of(step_of(p)));
  add("log_channels", log_of(double(p.kind() == Kind::wgrad ? product.m : product.k) / taps_of(p)));
  add("log_width", window ? log_of(double(window->outputs(2))) : 0);
  add("is_volume", window && window->axes[0].window > 1);
  add("padding_share", padding_share(product));
  add("alignment", b.alignment);
  add("log_first_pitch", log_of(b.pitch_alignments[0]));
  add("log_second_pitch", log_of(b.pitch_alignments[1]));
  add("log_result_pitch", log_of(b.pitch_alignments[2]));
  add("plain_layout", gemm ? !gemm->a_transposed && gemm->b_transposed : window && window->channels_last);
  add("a_along_m", gemm ? gemm->a_transposed : p.kind() == Kind::wgrad);
  add("b_along_n", gemm ? !gemm->b_transposed : p.kind() != Kind::fprop);
  add("is_nchw", window && !window->channels_last);
  add("epilogue_cost", b.epilogue_cost);
  add("epilogue_tensors", b.epilogue_tensors);
  add("log_roofline_us", log_of(b.roofline_us));
  add("log_best_us", log_of(b.best_us));
  add("log_memory_over_arithmetic", log_of(b.target.memory_us(p) / std::max(b.target.arithmetic_us(p), 1e-9)));
  add("log_bytes_over_l2", log_of(b.bytes / l2));
  add("log_first_over_l2", log_of(b.operand_bytes[0] / l2));
  add("log_second_over_l2", log_of(b.operand_bytes[1] / l2));
  add("result_share", b.operand_bytes[2] / std::max(b.bytes, 1.0));
}

/// How a candidate's tiles cover the problem, whole clusters and patches counted.
struct Cover {
  double m, n, k, batch, down, across, steps;

  Cover(const Extents& e, const Pin& kernel) : m(e.m), n(e.n), k(e.k), batch(e.batch) {
    down = std::ceil(m / kernel.get("tile", 1));
    if (kernel.has("patch") && e.height > 1 && e.width > 0)
      down = m / (e.height * e.width) * std::ceil(e.height / kernel.get("patch", 1)) *
             std::ceil(e.width / kernel.get("patch", 1, 1));
    const double cluster_m = kernel.get("cluster", 1), cluster_n = kernel.get("cluster", 1, 1);
    down = cluster_m * std::ceil(down / cluster_m);
    across = cluster_n * std::ceil(n / kernel.get("tile", 1, 1) / cluster_n);
    steps = std::max(e.taps * std::ceil(k / e.taps / kernel.get("tile", 1, 2)), 1.0);
  }
};

/// Kinds of kernel whose costs err in ways of their own. Each has a feature, which is 1 for its candidates.
struct KernelKind {
  std::string_view feature;
  bool (*includes)(const Problem&, const Pin&);
};

constexpr auto kKernelKinds = std::to_array<KernelKind>({
    {"is_unfolded", [](const Problem& /*p*/, const Pin& k) { return k.has("unfold"); }},
    {"is_transposed", [](const Problem& /*p*/, const Pin& k) { return k.has("transpose"); }},
    {"is_subpixel", [](const Problem& /*p*/, const Pin& k) { return k.has("subpixel"); }},
    {"is_swapped", [](const Problem& /*p*/, const Pin& k) { return k.has("swap"); }},
    {"is_gathered", [](const Problem& /*p*/, const Pin& k) { return k.has("gather"); }},
    {"is_stream_k", [](const Problem& /*p*/, const Pin& k) { return k.has("stream"); }},
    {"has_panels", [](const Problem& /*p*/, const Pin& k) { return k.has("panel"); }},
    {"is_groups_wgrad",
     [](const Problem& p, const Pin& k) { return k.family() == "groups" && p.kind() == Kind::wgrad; }},
    {"is_patch_of_one_channel",
     [](const Problem& /*p*/, const Pin& k) { return k.family() == "direct" && k.has("patch"); }},
    {"is_large_or_parted_pooling",
     [](const Problem& p, const Pin& k) {
       return p.pool() && (p.terms() > 64 || k.get("sharers", 1) > 32 || k.has("split") || k.has("passes"));
     }},
    {"is_pooling_in_strips",
     [](const Problem& p, const Pin& k) { return p.pool() && !p.pool()->is_gradient && k.has("pixels"); }},
    {"is_depthwise_with_gaps",
     [](const Problem& p, const Pin& k) {
       return k.family() == "direct" && p.kind() == Kind::dgrad && k.get("phases", 0) == 1;
     }},
    {"has_groups_as_batches",
     [](const Problem& p, const Pin& k) {
       const Conv* c = p.conv();
       return c && c->groups > 1 && k.get("load", 0) > 0 &&
              (c->kind != Kind::fprop || c->c / c->groups % 16 != 0 || c->k / c->groups % 16 != 0);
     }},
});

template <class Sink>
void describe_candidate(const Basis& b, const Candidate& candidate, const Sink& add) {
  const Pin& kernel = candidate.knobs;
  const double cost_us = candidate.estimate.us;
  const auto field = [&](Knob knob, size_t index = 0) { return double(kernel.get(knob, 1, index)); };
  const std::string& family = kernel.family();
  const bool is_hopper = family == "hopper";
  const int load = kernel.get("load", -1);
  add("is_hopper", is_hopper);
  add("is_mma", family == "mma");
  add("is_simt", family == "simt");
  add("is_direct", family == "direct");
  add("is_groups", family == "groups");
  add("is_stem", family == "stem");
  add("is_groups_tma", family == "groups_tma");
  add("is_im2col", load == 1);
  add("is_halo", load == 2);

  const double tile_m = field("tile"), tile_n = field("tile", 1), tile_k = field("tile", 2), split = field("split");
  const double warps = field("warps") * field("warps", 1) * field("warps", 2);
  add("log_tile_m", log_of(tile_m));
  add("log_tile_n", log_of(tile_n));
  add("log_tile_k_bytes", log_of(tile_k * b.element));
  add("log_tile_n_alignment", log_of(int(tile_n) & -int(tile_n)));
  add("log_patch_w", log_of(field("patch", 1)));
  add("warps", warps);
  add("log_warps_k", log_of(field("warps", 2)));
  add("log_warp_m", log_of(tile_m / field("warps")));
  add("log_sums", log_of(tile_m * tile_n / (field("warps") * field("warps", 1))));
  add("log_instruction_bytes",
      log_of(field("instruction", 2) * b.element / (kernel.has("instruction") ? 32 : b.element)));
  add("teams", field("teams"));
  add("cluster_m", field("cluster"));
  add("cluster_n", field("cluster", 1));
  add("log_stages", log_of(field("stages")));
  add("staging", field("staging"));
  add("resident", field("resident"));
  add("log_swizzle", log_of(field("swizzle")));
  add("log_split", log_of(split));
  add("is_split", split > 1);
  add("is_by_hand", kernel.get("passes", 0) == 1);
  add("phases", field("phases"));
  add("is_abreast", kernel.has("abreast"));
  add("is_col2im", kernel.has("col2im"));
  for (const KernelKind& kind : kKernelKinds) add(kind.feature, kind.includes(b.problem, kernel));
  add("vector", field("alignment"));
  add("pixels", field("pixels"));
  add("log_sharers", log_of(field("sharers")));

  // From the plain count of tiles.
  const auto m = double(b.product.m), n = double(b.product.n), k = double(b.product.k);
  const double tiles = std::ceil(m / tile_m) * std::ceil(n / tile_n), steps = std::max(std::ceil(k / tile_k), 1.0);
  const double waves = std::max(double(b.product.batch) * tiles * split, 1.0) / b.target.multiprocessors;
  add("log_waves", log_of(waves));
  add("last_wave", waves / std::ceil(waves));
  add("tile_fill", m * n * k / std::max(tiles * steps * tile_m * tile_n * tile_k, 1.0));
  add("log_steps", log_of(steps / split));

  const Cover cover(candidate.estimate.extents, kernel);
  const double blocks = std::max(cover.batch * cover.down * cover.across * split, 1.0);
  const double share = blocks / b.target.multiprocessors, turns = std::ceil(share),
               own = std::ceil(cover.steps / split);
  const double stage_bytes = (tile_m + tile_n) * tile_k * b.element, clocks = 1e3 * cost_us * b.target.clock_ghz;
  const double fetched = (tile_m / field("cluster", 1) + tile_n / field("cluster")) * tile_k * b.element;
  const double rate = std::max(b.target.tensor_rate(b.problem.dtype), b.target.scalar_rate(b.problem.dtype));
  add("log_share", log_of(share));
  add("inverse_turns", 1 / turns);
  add("busy", share / turns);
  add("fill_m", cover.m / std::max(cover.down * tile_m, 1.0));
  add("fill_n", cover.n / std::max(cover.across * tile_n, 1.0));
  add("fill_k", cover.k / (cover.steps * tile_k));
  add("log_own_steps", log_of(own));
  add("stages_over_steps", std::min(field("stages") / own, 2.0));
  add("log_bytes_in_flight", log_of(stage_bytes * std::min(field("stages"), own * turns)));
  // Shares of the estimate that single limits would take.
  add("log_multiply_share", log_of(turns * own * tile_m * tile_n * tile_k / rate / clocks));
  add("log_fetch_share", log_of(turns * own * stage_bytes / 64 / clocks));
  add("log_l2_share", log_of(share * own * fetched / 48 / clocks));
  add("log_store_share", log_of(turns * tile_m * tile_n / 32 / clocks));
  // TMA is slow to fill in the rows past an edge, which only a grouped launch asks of it.
  const auto past_edge = [&](double size, double tiles, double tile, double sharers) {
    return kernel.has("abreast") && load != 2 ? std::min(tiles * tile - size, tile / sharers) : 0;
  };
  const double past_m = cover.down > 1 ? past_edge(cover.m, cover.down, tile_m, field("cluster", 1)) : 0,
               past_n = past_edge(cover.n, cover.across, tile_n, field("cluster"));
  const auto edge_delay = [&](double rows) {
    const double multiply = tile_m * tile_n * tile_k / rate, fetch = fetched / 64;
    return log_of(1 + own * (std::max(multiply, fetch + 6 * rows) - std::max(multiply, fetch)) / clocks);
  };
  add("log_rows_past_m", log_of(1 + past_m / 16));
  add("log_rows_past_n", log_of(1 + past_n / 16));
  add("edge_delay_m", 4 * edge_delay(past_m));
  add("edge_delay_n", 4 * edge_delay(past_n));
  const Limits& limits = candidate.estimate.limits;
  const auto add_limit = [&](std::string_view name, double us) { add(name, 3 * std::min(us / cost_us, 3.0)); };
  add_limit("limit_multiplies", limits.multiplies);
  add_limit("limit_issue", limits.issue);
  add_limit("limit_latency", limits.latency);
  add_limit("limit_memory", limits.memory);
  add_limit("limit_shared", limits.shared);
  add_limit("limit_l2", limits.l2);
  add_limit("limit_fetch", limits.fetch);
  add_limit("limit_requests", limits.requests);
  add_limit("limit_small_l1", limits.small_l1);
  add_limit("limit_epilogue", limits.epilogue);
  add_limit("limit_direct_store", limits.direct_store);
  add_limit("limit_activation", limits.activation);
  add_limit("limit_all", limits.all);
  add("log_estimate_us", log_of(cost_us));
  add("log_estimate_over_roofline", log_of(cost_us / std::max(b.roofline_us, 1e-3)));
  add("log_estimate_over_best", log_of(cost_us / std::max(b.best_us, 1e-3)));
}

}  // namespace

Words feature_names() {
  static const auto all = [] {
    std::vector<std::string_view> names;
    const Problem problem;
    const Target target = parse_target("h100");
    const Basis basis{problem, target, 1};
    const auto add = [&](std::string_view name, auto /*value*/) { names.push_back(name); };
    describe_problem(basis, add);
    describe_candidate(basis, Candidate{.estimate = {1}}, add);
    return names;
  }();
  return all;
}

bool has_kinds_of(Words features, const Problem& problem, const Pin& kernel) {
  return std::ranges::all_of(kKernelKinds, [&](const KernelKind& kind) {
    return !kind.includes(problem, kernel) || std::ranges::count(features, kind.feature) > 0;
  });
}

Features::Features(const Problem& p, const Target& target, double best_us) : basis_{p, target, best_us} {
  Basis& b = basis_;
  if (p.pool()) b.product = {.m = p.pool()->output_pixels(), .n = p.pool()->c, .k = p.terms()};
  else if (p.norm()) b.product = {.m = p.norm()->n * p.norm()->pixels(), .n = p.norm()->c, .k = 1};
  else b.product = lower_to_gemm(p);
  b.element = bytes_of(p.dtype), b.roofline_us = target.roofline_us(p), b.bytes = bytes_moved(p);
  b.epilogue_cost = cost_of(p.epilogue);
  Alignment alignment(p.align);
  for (const Operand& operand : needed_operands(p)) {
    if (operand.shape.size() < 2 || operand.slot == kMoments) continue;
    const i64 pitch = operand.strides[operand.shape.size() - 2] * bytes_of(operand.type), capped = pitch | 256;
    alignment.add(pitch);
    b.epilogue_tensors += operand.slot > kOut;
    if (operand.slot != kFirst && operand.slot != kSecond && operand.slot != kOut) continue;
    const size_t index = operand.slot == kFirst ? 0 : operand.slot == kSecond ? 1 : 2;
    b.operand_bytes[index] = double(operand.span_bytes());
    b.pitch_alignments[index] = double(p.align < 16 ? p.align : capped & -capped);
  }
  b.alignment = alignment.elements(1);
  of_problem_.reserve(feature_names().size());
  describe_problem(b, [&](std::string_view /*name*/, auto value) { of_problem_.push_back(float(value)); });
}

std::vector<float> Features::of(const Candidate& candidate) const {
  std::vector<float> values;
  values.reserve(feature_names().size());
  values = of_problem_;
  describe_candidate(basis_, candidate, [&](std::string_view /*name*/, auto value) { values.push_back(float(value)); });
  return values;
}

}  // namespace ws
