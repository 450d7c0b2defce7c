// The problems and configurations that the kernels for narrow groups can take.
#include <bit>

#include "families/groups/groups.hpp"
#include "lowering/dims.hpp"
#include "lowering/windows.hpp"
#include "problem/types.hpp"

namespace ws::groups {
namespace {

constexpr i64 kWidestGroup = 32, kLongestStep = 32, kWidestWindow = 256, kMostHeldWeights = 81;
constexpr int kMostRows = 16, kMostWarps = 16, kLongestBox = 256;

Refusal refuse_shape(const Config& c, const Pin& pin) {
  const int across = ceil_div(c.patch_w, 16), warps = c.warps_m * (c.tile_n / 8);
  if (c.tile_n % std::max(c.group, 8) != 0)
    return fmt::format("a tile's n is a multiple of 8, and of a group's {} channels; got {}", c.group, c.tile_n);
  if (c.warps_m > kMostWarps || warps > kMostWarps || pin.get("warps", c.tile_n / 8, 1) != c.tile_n / 8)
    return fmt::format("a warp takes 8 of the tile's {} channels, and a block has at most {} warps", c.tile_n,
                       kMostWarps);
  const int down = c.patch_w == 8 ? 2 * c.warps_m : c.warps_m / across;
  if ((c.patch_w != 8 && (c.patch_w % 16 != 0 || c.warps_m % across != 0)) || c.patch_h % down != 0 ||
      c.patch_h / down > kMostRows)
    return fmt::format("a warp takes up to {} rows of 16 pixels, or twice as many of 8, and {} cannot share {}x{} so",
                       kMostRows, c.warps_m, c.patch_h, c.patch_w);
  if (const int pixels = pin.get("tile", c.patch_h * c.patch_w); pixels != c.patch_h * c.patch_w)
    return fmt::format("patch={}x{} does not have the tile's {} pixels", c.patch_h, c.patch_w, pixels);
  return std::nullopt;
}

Refusal refuse_stages(const Option& option, const Target& target) {
  const Layout layout(option.config);
  if (std::max(layout.span_h, layout.span_w) > kLongestBox)
    return fmt::format("TMA's boxes have sides of up to {}, and the patch reads {}x{}", kLongestBox, layout.span_h,
                       layout.span_w);
  if (option.stages > kMostStages) return fmt::format("it has up to {} stages; got {}", kMostStages, option.stages);
  if (const int room = register_room(option.config, target); option.resident > room)
    return fmt::format("a multiprocessor has registers for {} such blocks; got resident={}", room, option.resident);
  return std::nullopt;
}

Refusal refuse_moments(const ImplicitGemm& gemm, const Option& option, const Request& request) {
  const norm::Parts parts = parts_of(gemm, option, request);
  if (parts.images > gemm.pixels().extents[0])
    return "moments=fused cannot measure sequences apart, which share a patch";
  if (option.config.measure == Measure::joint && gemm.tensors.back().is_vector())
    return "moments=fused cannot broadcast norm_x";
  return norm::refuse_fused(parts, 0, request);
}

}  // namespace

Refusal refuse_groups(const Request& request, i64 widest_group) {
  const Problem& p = request.problem;
  if (request.target.sm < 80) return fmt::format("cp.async needs sm_80; this GPU is sm_{}", request.target.sm);
  if (!is_half(p.dtype)) return fmt::format("takes f16 and bf16; got {}", name_of(p.dtype));
  const Conv& conv = *p.conv();
  if (conv.c != conv.k || conv.c % 8 != 0 || conv.c / conv.groups > widest_group ||
      !std::has_single_bit(u64(conv.c / conv.groups)))
    return fmt::format("takes c = k, a multiple of 8, in groups of a power of two up to {}; got c={} k={} groups={}",
                       widest_group, conv.c, conv.k, conv.groups);
  // The walk down a window is unrolled, and the walk across it is not.
  for (const WindowAxis& axis : conv.axes)
    if (std::max(axis.stride, axis.dilation) > kLongestStep ||
        axis.reach() > (&axis == &conv.axes[2] ? kWidestWindow : kLongestStep))
      return fmt::format("strides and windows may span {} pixels, or a window {} along w; got {} and {}", kLongestStep,
                         kWidestWindow, axis.stride, axis.reach());
  if (request.pin.get("tile", 16, 2) != 16 || request.pin.get("warps", 1, 2) != 1)
    return "a tile's k is one instruction's 16, and warps do not divide it";
  return std::nullopt;
}

Refusal refuse_problem(const Request& request, bool tma) {
  if (Refusal refusal = refuse_sliding(request)) return refusal;
  if (tma && request.target.sm != 90) return fmt::format("is for sm_90; this GPU is sm_{}", request.target.sm);
  if (Refusal refusal = refuse_groups(request, kWidestGroup)) return refusal;
  if (request.pin.has("moments") && !request.problem.ends_in_moments())
    return "the field moments is for the step of that name";
  if (const Type out = request.problem.out; tma && !is_half(out))
    return fmt::format("writes f16 and bf16; got {}", name_of(out));
  return std::nullopt;
}

Refusal refuse_gemm(const ImplicitGemm& gemm, bool tma) {
  if (image_vector(gemm) < 8) return "the image's channels must be contiguous and aligned to 16 bytes";
  if (!tma) return std::nullopt;
  const i64 group = gemm.taps().extents[3];
  if (const i64 held = gemm.k / group * ceil_div(group, 8L); held > kMostHeldWeights)
    return fmt::format("a thread keeps up to {} registers of filters, and these take {}", kMostHeldWeights, held);
  for (const ConvAxis& conv_axis : gemm.axes)
    if (conv_axis.size == 0) return "the image is empty";
  for (const EpilogueTensor& tensor : gemm.tensors) {
    if (tensor.is_vector()) continue;
    if (Refusal refusal =
            refuse_dims(tensor.role == kOut ? "the result" : "a tensor of the epilogue", pixel_dims(gemm, tensor), 2))
      return refusal;
  }
  return refuse_dims("the image", image_dims(gemm, 3), 2);
}

Refusal refuse(const ImplicitGemm& gemm, const Option& option, const Request& request) {
  const Config& c = option.config;
  const Target& target = request.target;
  if (Refusal refusal = refuse_shape(c, request.pin)) return refusal;
  const auto too_large = [&] {
    return fmt::format("patches of {}x{} pixels and their filters take more than a block's {} bytes of shared memory",
                       c.patch_h, c.patch_w, target.shared_per_block);
  };
  // In a double first: Layout counts in 32 bits.
  const double inputs = double(c.window[0]) * span_of(c.patch_h, c.window[1], c.stride[1], c.dilation[1]) *
                        span_of(c.patch_w, c.window[2], c.stride[2], c.dilation[2]);
  if (2 * c.tile_n * (inputs + double(gemm.k)) > target.shared_per_block) return too_large();
  if (Refusal refusal = c.tma ? refuse_stages(option, target) : std::nullopt) return refusal;
  const Tiling tiling(gemm, option, target);
  if (tiling.shared_bytes > target.shared_per_block) return too_large();
  if (c.tma && option.resident > target.resident_blocks(Layout(c).threads, 1, tiling.shared_bytes))
    return fmt::format("a multiprocessor has no room for {} blocks with {} bytes of shared memory", option.resident,
                       tiling.shared_bytes);
  if (double(tiling.patches) * double(tiling.tiles_n) > kMaxIndex)
    return "it would take more blocks than a launch can hold";
  return c.moments ? refuse_moments(gemm, option, request) : std::nullopt;
}

}  // namespace ws::groups
