// The stem family: convolution of an image with few channels.
#include "abi/stem.hpp"

#include <cmath>
#include <numeric>

#include "lowering/views.hpp"
#include "lowering/windows.hpp"
#include "plan/costs.hpp"
#include "plan/family.hpp"
#include "plan/spelling.hpp"
#include "plan/spread.hpp"
#include "plan/strategies.hpp"
#include "problem/types.hpp"

namespace ws {
namespace stem {
namespace {

constexpr i64 kMostChannels = 8;

struct Option {
  Config config;
  int patch_h = 0, patch_w = 0;
  Estimate estimate;
};

int resident_of(const Config& c) { return (c.tile_n == 64 ? 16 : 20) / c.warps; }

struct Tiling {
  i64 words, steps, span_h, span_w, patches, tiles_n, offsets_at, patch_at;
  double inputs, shared_bytes;  ///< which may be huge until they are refused

  Tiling(const ImplicitGemm& gemm, const Option& option) {
    const auto& [d, h, w] = gemm.axes;
    const Config& c = option.config;
    words = d.taps * h.taps * w.taps * words_of(c), steps = ceil_div(words, 8L);
    span_h = span_of<i64>(option.patch_h, h.taps, h.stride, h.dilation);
    span_w = span_of<i64>(option.patch_w, w.taps, w.stride, w.dilation);
    patches = patch_count(gemm, option.patch_h, option.patch_w), tiles_n = ceil_div<i64>(gemm.n, c.tile_n);
    offsets_at = i64(c.tile_n) * filter_pitch(int(std::min(steps, 1L << 20))), patch_at = offsets_at + 32 * steps;
    inputs = double(d.taps) * double(span_h) * double(span_w);
    shared_bytes = double(patch_at) + 4 * words_of(c) * inputs;
  }

  /// Blocks stay, so that each loads its filters once.
  i64 patches_at_once(const Config& c, const Target& target) const {
    const i64 room = target.multiprocessors * i64(resident(c, target));
    return std::clamp(room / tiles_n, 1L, patches);
  }
  int resident(const Config& c, const Target& target) const {
    return std::min(resident_of(c), target.resident_blocks(32 * c.warps, 1, int(shared_bytes)));
  }
};

Refusal refuse_problem(const Request& request) {
  const Problem& p = request.problem;
  if (Refusal refusal = refuse_sliding(request)) return refusal;
  if (!is_half(p.dtype) && !is_integer(p.dtype))
    return fmt::format("takes f16, bf16, s8 and u8; got {}", name_of(p.dtype));
  if (request.target.tensor_rate(p.dtype) == 0)
    return fmt::format("sm_{} has no tensor cores for {}", request.target.sm, name_of(p.dtype));
  const Conv& conv = *p.conv();
  if (const i64 channels = conv.kind == Kind::dgrad ? conv.k : conv.c;
      conv.groups > 1 || channels < 1 || channels > kMostChannels)
    return fmt::format("takes one group of 1 to {} channels; got {} channels in {}", kMostChannels, channels,
                       conv.groups);
  const int depth = 32 / bytes_of(p.dtype);
  if (request.pin.get("tile", depth, 2) != depth ||
      request.pin.get("warps", 1, 1) * i64(request.pin.get("warps", 1, 2)) != 1)
    return fmt::format("a tile's k is one instruction's {}, and its warps lie along m alone", depth);
  return std::nullopt;
}

Refusal refuse(const ImplicitGemm& gemm, const Option& option, const Request& request) {
  const Config& c = option.config;
  const i64 pixels = i64(option.patch_h) * option.patch_w;
  if (c.tile_n != 16 && c.tile_n != 32 && c.tile_n != 64)
    return fmt::format("a tile's n is 16, 32 or 64; got {}", c.tile_n);
  if (c.warps != 2 && c.warps != 4 && c.warps != 8) return fmt::format("a block has 2, 4 or 8 warps; got {}", c.warps);
  if (pixels % kWarpPixels != 0 || pixels > 4096 || pixels != request.pin.get("tile", int(pixels)))
    return fmt::format("a patch is the tile's pixels, a multiple of {} up to 4096; got {}x{}", kWarpPixels,
                       option.patch_h, option.patch_w);
  if (const Tiling tiling(gemm, option); tiling.shared_bytes > request.target.shared_per_block)
    return fmt::format("its patch and filters take {:.0f} bytes of shared memory, and a block has {}",
                       tiling.shared_bytes, request.target.shared_per_block);
  return std::nullopt;
}

/// Times are in a multiprocessor's clocks until the last line.
double estimate_us(const ImplicitGemm& gemm, const Option& option, const Target& target) {
  const Costs& fit = costs_for(target);
  const Config& c = option.config;
  const Tiling tiling(gemm, option);
  const double shares = double(option.patch_h * option.patch_w) / kWarpPixels, steps = double(tiling.steps);
  const double loading = tiling.inputs / 32 * (fit["stem.load_instructions"] + 4 * c.channels),
               multiplies = shares * steps * c.tile_n / 4;
  const double issued = loading + shares * (fit["stem.warp_instructions"] + steps * (20 + c.tile_n / 3.0) +
                                            c.tile_n * (3 + c.result.chain.size + 30.0 / c.result.vector));
  const double busy =
      std::hypot(multiplies * fit["stem.mma_work"] / target.tensor_rate(Type::f16), issued / 4, shares * steps * 9);
  const double alone = fit["stem.patch_latency_clocks"] * std::ceil(tiling.inputs / (192.0 * c.warps)) +
                       (2 * issued + 6 * multiplies) / c.warps;
  const double filters =
      fit["stem.filter_latency_clocks"] * std::ceil(steps * c.tile_n / (16.0 * bytes_of(c.input) * c.warps));
  const auto turns = double(ceil_div(tiling.patches, tiling.patches_at_once(c, target)));
  const auto tiles = double(ceil_div<i64>(tiling.patches * tiling.tiles_n, target.multiprocessors));
  const double clocks = filters + std::hypot(tiles * busy, fit["stem.unhidden_share"] * turns * alone);
  return fit["stem.launch_us"] + std::hypot(1e-3 * clocks / target.clock_ghz,
                                            1e-3 * fit["stem.memory_factor"] * gemm.bytes / target.sustained_gbps());
}

void emit(const Request& request, const Option& option, RecipeBuilder& builder) {
  const Target& target = request.target;
  const ImplicitGemm gemm = lower_to_gemm(request.problem, target);
  const Config& c = option.config;
  const Tiling tiling(gemm, option);
  PassBuilder<Arguments> pass;
  Arguments& args = pass.arguments = {.tiles_n = Divisor::of(tiling.tiles_n),
                                      .patches = int(tiling.patches),
                                      .patches_at_once = int(tiling.patches_at_once(c, target)),
                                      .patch_h = option.patch_h,
                                      .patch_pixels = option.patch_h * option.patch_w,
                                      .patch_w = Divisor::of(option.patch_w),
                                      .span_h = Divisor::of(tiling.span_h),
                                      .span_w = Divisor::of(tiling.span_w),
                                      .inputs = int(tiling.inputs),
                                      .words = int(tiling.words),
                                      .k_blocks = Divisor::of(tiling.steps),
                                      .offsets_at = int(tiling.offsets_at),
                                      .patch_at = int(tiling.patch_at)};
  bind_windows(pass, args.windows, gemm, option.patch_h, option.patch_w);
  bind_result(pass, args.result, gemm, c.result);
  pass.describe(work_of(gemm, tiling.patches * tiling.tiles_n, {args.patch_pixels, c.tile_n, 32 / bytes_of(c.input)},
                        tiling.steps, 1));
  const KernelText text{
      .entry = fmt::format("stem_{}_{}x{}", name_of(c.input), c.channels, c.tile_n),
      .includes = {"stem.cuh"},
      .space = "stem",
      .config = fmt::format(".input = {}, .channels = {}, .tile_n = {}, .warps = {},\n    .result = {}", spell(c.input),
                            c.channels, c.tile_n, c.warps, spell(c.result)),
      .threads = 32 * c.warps,
      .resident = resident_of(c)};
  const Grid grid{args.patches_at_once * tiling.tiles_n, text.threads, 1, int(tiling.shared_bytes)};
  builder.add_main(pass.finish(text.source(), spread(grid, target)));
}

/// In NCHW, a lane's four pixels are neighbours, as far as the rows of the image and of a patch allow.
ResultForm result_form(const ImplicitGemm& gemm, int tile_n, int patch_w) {
  ResultForm form = form_of_result(gemm, std::clamp(tile_n / 4, 1, 8));
  const i64 run = std::gcd(std::gcd<i64>(row_vector(gemm), gemm.axes[2].outputs), std::gcd(patch_w, 4));
  if (form.vector > 1 || run == 1 || std::ranges::count(gemm.tensors, Per::row, &EpilogueTensor::per) > 0) return form;
  form.vector = int(run);
  form.runs_down = true;
  return form;
}

/// Of so many pixels, the patch that covers the image with the least to load and compute.
void shape_patch(const ImplicitGemm& gemm, Option& option, int pixels) {
  double least = INFINITY;
  Option trial = option;
  option.patch_h = 1, option.patch_w = pixels;
  for (trial.patch_w = 8; trial.patch_w <= pixels; trial.patch_w *= 2) {
    if (pixels % trial.patch_w != 0) continue;
    trial.patch_h = pixels / trial.patch_w;
    const Tiling tiling(gemm, trial);
    if (const double work = double(tiling.patches) * (tiling.inputs + 16.0 * pixels); work <= least)
      least = work, option = trial;
  }
}

std::vector<Family<Option>::Field> fields() {
  using V = KnobValue;
  return {{"tile",
           [](const Option& o) {
             return V{i64(o.patch_h) * o.patch_w, o.config.tile_n, 32 / bytes_of(o.config.input)};
           }},
          {"patch",
           [](const Option& o) {
             return V{o.patch_h, o.patch_w};
           }},
          {"warps",
           [](const Option& o) {
             return V{o.config.warps, 1, 1};
           }},
          {"split", [](const Option& /*o*/) { return V(); }}};
}

Found<Option> search(const Request& request) {
  if (Refusal refusal = refuse_problem(request)) return {.refusals = {*refusal}};
  const ImplicitGemm gemm = lower_to_gemm(request.problem, request.target);
  const Pin& pin = request.pin;
  std::vector<Option> options;
  Refusal first_refusal;
  for (const int width : pin.choices("tile", {64, 32, 16}, 1)) {
    for (const int warps : pin.choices("warps", {8, 4})) {
      for (const int pixels : pin.choices("tile", {32 * warps, 64 * warps, 128 * warps})) {
        Option option{
            {gemm.input, int(gemm.taps().extents[3]), width, warps}, pin.get("patch", 0, 0), pin.get("patch", 0, 1)};
        if (!pin.has("patch")) shape_patch(gemm, option, pixels);
        option.config.result = result_form(gemm, width, option.patch_w);
        const Refusal refusal = refuse(gemm, option, request);
        if (!refusal)
          options.emplace_back(option).estimate = {estimate_us(gemm, option, request.target), extents_of(gemm)};
        else if (!first_refusal) first_refusal = refusal;
        if (pin.has("patch")) break;
      }
    }
  }
  if (options.empty()) return {.refusals = {first_refusal.value()}};
  keep_cheapest(options, 12, 1.8);
  return {std::move(options)};
}

}  // namespace
}  // namespace stem

const KernelFamily& stem_family() {
  static const auto& family = *new Family<stem::Option>("stem", stem::fields(), stem::search, stem::emit);
  return family;
}

}  // namespace ws
