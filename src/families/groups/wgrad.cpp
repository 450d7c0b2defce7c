// The filter gradient of narrow groups.
#include <cmath>

#include "families/groups/groups.hpp"
#include "lowering/views.hpp"
#include "lowering/windows.hpp"
#include "plan/costs.hpp"
#include "plan/spelling.hpp"
#include "plan/spread.hpp"
#include "plan/strategies.hpp"
#include "problem/types.hpp"
#include "rewrites/split.hpp"

namespace ws {
namespace groups::wgrad {
namespace {

constexpr int kPatchWidth = 16, kMostRows = 16, kMostWarps = 16;

struct Option {
  Config config;
  int slices = 1;
  Estimate estimate;
};

struct Blocks {
  i64 patches, tiles_n, column_shares;
  i64 tiles;  ///< that each slice has
  int threads, shared_bytes, registers, resident;

  Blocks(const ImplicitGemm& gemm, const Config& c, const Target& target)
      : patches(patch_count(gemm, c.patch_h, c.patch_w)),
        tiles_n(ceil_div<i64>(gemm.n, c.tile_n)),
        column_shares(ceil_div(c.window[2], 2 * c.warps_m)),
        tiles(tiles_n * column_shares * c.window[0]),
        threads(Layout(c).threads),
        shared_bytes(kWgradZeros + kWgradStages * wgrad_stage_bytes(c)),
        registers(round_up(56 + 2 * c.patch_h + 4 * c.window[1], 8)),
        resident(target.resident_blocks(threads, registers, shared_bytes)) {}
};

ImplicitGemm lower(const Problem& problem) { return with_images_as_rows(lower_unflipped(problem)); }

Refusal refuse_images(const ImplicitGemm& gemm) {
  Alignment y(gemm.b.outer.strides[3] == 2 ? gemm.align : 2);
  y.add(gemm.b.depth);
  if (image_vector(gemm) < 8 || y.elements(2) < 8)
    return "the channels of x and y must be contiguous and aligned to 16 bytes";
  return gemm.k == 0 ? Refusal("the sums are empty") : std::nullopt;
}

Refusal refuse(const ImplicitGemm& gemm, const Config& c, const Request& request) {
  const Pin& pin = request.pin;
  if (c.patch_w != kPatchWidth || c.patch_h > kMostRows ||
      pin.get("tile", c.patch_h * c.patch_w) != c.patch_h * c.patch_w)
    return fmt::format("a patch is the tile's pixels, in up to {} rows of {}; got {}x{}", kMostRows, kPatchWidth,
                       c.patch_h, c.patch_w);
  if (c.tile_n % 8 != 0 || c.warps_m > kMostWarps || c.warps_m * (c.tile_n / 8) > kMostWarps ||
      pin.get("warps", c.tile_n / 8, 1) != c.tile_n / 8)
    return fmt::format("a warp takes 8 of the tile's {} channels, and a block has at most {} warps", c.tile_n,
                       kMostWarps);
  const Blocks blocks(gemm, c, request.target);
  if (blocks.registers * blocks.threads > 65536 || blocks.registers > 255)
    return fmt::format("{} warps have no registers for the window's {} rows", blocks.threads / 32, c.window[1]);
  if (blocks.shared_bytes > request.target.shared_per_block)
    return fmt::format("patches of {}x{} pixels take {} bytes of shared memory, and a block has {}", c.patch_h,
                       c.patch_w, blocks.shared_bytes, request.target.shared_per_block);
  return std::nullopt;
}

/// Times are in a multiprocessor's clocks until the last lines.
double estimate_us(const ImplicitGemm& gemm, const Option& option, const Target& target) {
  const Costs& fit = costs_for(target);
  const Config& c = option.config;
  const Layout layout(c);
  const Blocks blocks(gemm, c, target);
  const double warps = blocks.threads / 32.0;
  const double bytes = 2.0 * c.tile_n * (layout.span_h * layout.span_w + c.patch_h * c.patch_w);
  const double multiplies =
      warps * c.patch_h * c.window[1] * fit["groups_wgrad.mma_work"] / target.tensor_rate(c.input);
  const double shared = warps * (4 * layout.span_h + 2 * c.patch_h) + bytes / 64;
  const double busy = std::hypot(multiplies, shared, warps * fit["groups_wgrad.warp_clocks"]);
  const auto each = double(ceil_div<i64>(blocks.tiles * option.slices, target.multiprocessors));
  const auto turns = double(ceil_div<i64>(blocks.patches, option.slices));
  const double waves = std::ceil(each / blocks.resident);
  const double clocks = std::hypot(each * turns * busy, waves * (turns + 1) * fit["groups_wgrad.latency_clocks"]);
  // A tile that takes a small part of each pixel wastes much of the memory's bursts.
  const double waste = c.tile_n >= gemm.n || c.tile_n % 32 == 0 ? 1 : 1 + 6.0 / c.tile_n;
  return fit["groups_wgrad.launch_us"] +
         std::hypot(1e-3 * clocks / target.clock_ghz, 1e-3 * waste * gemm.bytes / target.sustained_gbps()) +
         (option.slices > 1 ? second_pass_us(target, gemm, option.slices) : 0);
}

/// The usual shapes, or what the pin makes of them.
std::vector<Config> configs_for(const ImplicitGemm& gemm, const Pin& pin) {
  std::vector<Config> configs;
  Config c = window_config(gemm);
  c.patch_w = pin.get("patch", kPatchWidth, 1);
  const int pairs = ceil_div(c.window[2], 2);
  for (const int channels : pin.choices("tile", {64, 48, 32, 16, 8}, 1)) {
    c.tile_n = channels;
    const int room = std::max(kMostWarps * 8 / channels, 1);
    c.warps_m = pin.get("warps", ceil_div(pairs, ceil_div(pairs, room)));
    for (const int rows : pin.choices("patch", pin.has("tile") ? std::vector{ceil_div(pin.get("tile", 0), kPatchWidth)}
                                                               : std::vector{4, 7, 8, 14, 16}))
      configs.emplace_back(c).patch_h = rows;
  }
  return configs;
}

/// Slices take the patches in turn, so any count will do: here those that fill one wave, or a part of it.
std::vector<int> slice_counts(const Blocks& blocks, const Target& target) {
  std::vector<int> counts{1};
  for (const i64 share : {1, blocks.resident})
    if (const i64 slices = std::min(share * target.multiprocessors / blocks.tiles, blocks.patches);
        slices > counts.back())
      counts.push_back(int(slices));
  return counts;
}

Found<Option> search(const Request& request) {
  constexpr i64 kWidestGroup = 8;
  if (Refusal refusal = refuse_groups(request, kWidestGroup)) return {.refusals = {*refusal}};
  const ImplicitGemm gemm = lower(request.problem);
  if (Refusal refusal = refuse_images(gemm)) return {.refusals = {*refusal}};
  std::vector<Option> options;
  Refusal refusal;
  for (const Config& c : configs_for(gemm, request.pin)) {
    refusal = refuse(gemm, c, request);
    if (refusal) continue;
    const Blocks blocks(gemm, c, request.target);
    for (const int slices : request.pin.choices("split", slice_counts(blocks, request.target))) {
      refusal = refuse_split(request, gemm, blocks.tiles, slices, slices, slices > 1);
      if (slices > blocks.patches)
        refusal = fmt::format("split={} would leave a slice of the {} patches empty", slices, blocks.patches);
      if (refusal) continue;
      Option& option = options.emplace_back(Option{c, slices});
      option.estimate = {estimate_us(gemm, option, request.target), extents_of(gemm)};
    }
  }
  if (options.empty()) return {.refusals = {refusal.value()}};
  keep_cheapest(options, 12, 1.6);
  return {std::move(options)};
}

/// y, as the image of a window of one pixel.
ImplicitGemm gradient_as_image(ImplicitGemm gemm) {
  gemm.a.ref = gemm.b.ref;
  gemm.image_stride = gemm.b.depth.strides[0];
  for (int axis = 0; axis < 3; ++axis) {
    const i64 outputs = gemm.axes[axis].outputs;
    gemm.axes[axis] = {.size = outputs, .outputs = outputs, .pixel_stride = gemm.b.depth.strides[1 + axis]};
  }
  return gemm;
}

Pass make_pass(const ImplicitGemm& gemm, const Option& option, const Request& request) {
  Config c = option.config;
  c.result = form_of_result(gemm, 1);
  const Blocks blocks(gemm, c, request.target);
  PassBuilder<WgradArguments> pass;
  auto& args = pass.arguments = {.tiles_n = Divisor::of(blocks.tiles_n),
                                 .column_shares = Divisor::of(blocks.column_shares),
                                 .patches = int(blocks.patches),
                                 .slices = option.slices,
                                 .flipped = request.problem.conv()->flip};
  bind_windows(pass, args.x, gemm, c.patch_h, c.patch_w);
  bind_windows(pass, args.y, gradient_as_image(gemm), c.patch_h, c.patch_w);
  bind_result(pass, args.result, gemm, c.result);
  pass.describe(work_of(gemm, blocks.tiles, {2 * c.warps_m * c.window[1] * 8, c.tile_n, c.patch_h * c.patch_w},
                        blocks.patches, option.slices));
  const KernelText text{
      .entry = fmt::format("groups_wgrad_{}_{}x{}x{}", name_of(c.input), c.patch_h, c.patch_w, c.tile_n),
      .includes = {"groups_wgrad.cuh"},
      .space = "groups",
      .config = spell_fields(c),
      .kernel = "WgradKernel<kConfig>",
      .threads = blocks.threads,
      .resident = blocks.resident};
  return pass.finish(text.source(),
                     spread({blocks.tiles * option.slices, blocks.threads, 1, blocks.shared_bytes}, request.target));
}

void emit(const Request& request, const Option& option, RecipeBuilder& builder) {
  emit_split(lower(request.problem), option.slices, option.slices > 1, builder,
             [&](const ImplicitGemm& part) { return make_pass(part, option, request); });
}

std::vector<Family<Option>::Field> fields() {
  using V = KnobValue;
  return {{"tile",
           [](const Option& o) {
             return V{i64(o.config.patch_h) * o.config.patch_w, o.config.tile_n, 16};
           }},
          {"patch",
           [](const Option& o) {
             return V{o.config.patch_h, o.config.patch_w};
           }},
          {"warps",
           [](const Option& o) {
             return V{o.config.warps_m, o.config.tile_n / 8, 1};
           }},
          {"split", [](const Option& o) { return V{o.slices}; }}};
}

}  // namespace
}  // namespace groups::wgrad

const KernelFamily& groups_wgrad_family() {
  static const auto& family =
      *new Family<groups::wgrad::Option>("groups", groups::wgrad::fields(), groups::wgrad::search, groups::wgrad::emit,
                                         [](const Problem& p) { return p.kind() == Kind::wgrad; });
  return family;
}

}  // namespace ws
