// A configuration's source, arguments and grid.
#include <fmt/ranges.h>

#include "families/groups/groups.hpp"
#include "lowering/dims.hpp"
#include "lowering/views.hpp"
#include "lowering/windows.hpp"
#include "plan/spelling.hpp"
#include "plan/spread.hpp"
#include "problem/types.hpp"

namespace ws::groups {
namespace {

/// Room for the most maps; a launch passes only those that its kernel has.
constexpr int kMostMaps = kMapInputs + 2 + kMaxCopies;
using AllTmaArguments = TmaArguments<kMostMaps>;

KernelSource source_of(const Config& c, const Target& target) {
  const char* family = c.tma ? "groups_tma" : "groups";
  return KernelText{.entry = fmt::format("{}_{}_{}x{}x{}", family, name_of(c.input), c.patch_h, c.patch_w, c.tile_n),
                    .includes = {fmt::format("{}.cuh", family)},
                    .space = "groups",
                    .config = spell_fields(c),
                    .kernel = c.tma ? "TmaKernel<kConfig>" : "Kernel<kConfig>",
                    .threads = Layout(c).threads,
                    .resident = std::max(register_room(c, target), 1)}
      .source();
}

void bind_stages(PassBuilder<AllTmaArguments>& pass, const ImplicitGemm& gemm, const Config& c, const Tiling& tiling) {
  const Layout layout(c);
  AllTmaArguments& args = pass.arguments;
  args.patches = int(tiling.patches), args.patches_at_once = int(tiling.patches_at_once), args.stages = tiling.stages;
  args.stages_at = tiling.stages_at, args.filters_at = tiling.filters_at, args.barriers_at = tiling.barriers_at;
  const auto bind = [&](const TensorMap& map, Ref ref, const Dims& dims, int height, int width) {
    MapSpec spec = spec_of(dims, 2, {c.tile_n, width, height, 1, 1});
    spec.swizzle = layout.swizzle;
    pass.bind(map, ref, spec);
  };
  bind(args.maps[kMapImage], gemm.a.ref, image_dims(gemm, 3), layout.span_h, layout.span_w);
  for (const EpilogueTensor& tensor : gemm.tensors)
    if (!tensor.is_vector())
      bind(args.maps[map_index(gemm.chain, tensor, kMapOut)], tensor.ref, pixel_dims(gemm, tensor), c.patch_h,
           c.patch_w);
}

template <class Args>
Pass make_pass(const ImplicitGemm& gemm, const Option& option, const Target& target, PassBuilder<Args> pass = {}) {
  const Config& c = option.config;
  const Layout layout(c);
  const Tiling tiling(gemm, option, target);
  bind_windows(pass, pass.arguments.windows, gemm, c.patch_h, c.patch_w);
  pass.arguments.tiles_n = Divisor::of(tiling.tiles_n);
  bind_result(pass, pass.arguments.result, gemm, c.result);
  if constexpr (std::is_same_v<Args, AllTmaArguments>) bind_stages(pass, gemm, c, tiling);
  pass.describe(work_of(gemm, tiling.patches * tiling.tiles_n, {c.patch_h * c.patch_w, c.tile_n, 16},
                        i64(ceil_div(layout.k_chunks, 2)) * c.window[1], 1));
  const Grid grid{tiling.patches_at_once * tiling.tiles_n, layout.threads, 1, tiling.shared_bytes};
  const size_t unused = c.tma ? (kMostMaps - maps_for(gemm.chain)) * sizeof(TensorMap) : 0;
  return pass.finish(source_of(c, target), spread(grid, target), sizeof(Args) - unused);
}

}  // namespace

std::string spell_fields(const Config& c) {
  return fmt::format(
      ".input = {}, .tma = {}, .group = {}, .patch_h = {}, .patch_w = {}, .tile_n = {}, .warps_m = {},\n"
      "    .window = {{{}}}, .stride = {{{}}}, .dilation = {{{}}}, .filter_vector = {}, .packed_filters = {},\n"
      "    .result = {}, .images_as_rows = {}, .moments = {}, .measure = {}",
      spell(c.input), c.tma, c.group, c.patch_h, c.patch_w, c.tile_n, c.warps_m, fmt::join(c.window, ", "),
      fmt::join(c.stride, ", "), fmt::join(c.dilation, ", "), c.filter_vector, c.packed_filters, spell(c.result),
      c.images_as_rows, c.moments, spell(c.measure));
}

Tiling::Tiling(const ImplicitGemm& gemm, const Option& option, const Target& target)
    : patches(patch_count(gemm, option.config.patch_h, option.config.patch_w)),
      tiles_n(ceil_div<i64>(gemm.n, option.config.tile_n)),
      patches_at_once(patches) {
  const Layout layout(option.config);
  shared_bytes = std::max(layout.patch_bytes + layout.filter_bytes, layout.result_bytes);
  if (!option.config.tma) return;
  turns = ceil_div(patches, std::max(i64(target.multiprocessors) * option.resident / tiles_n, 1L));
  patches_at_once = ceil_div(patches, turns);
  stages = int(std::min<i64>(option.stages, turns));
  stages_at = (turns > 1 ? 2 : 1) * layout.turn_bytes;
  filters_at = stages_at + stages * layout.stage_bytes;
  barriers_at = filters_at + layout.filter_bytes;
  shared_bytes = barriers_at + 8 * (stages + 1);
}

norm::Parts parts_of(const ImplicitGemm& gemm, const Option& option, const Request& request) {
  const Tiling tiling(gemm, option, request.target);
  const i64 images = request.problem.measures_batch() ? 1 : request.problem.conv()->n;
  const i64 count = std::min(tiling.patches / images, tiling.patches_at_once) * option.config.warps_m;
  return {Type::f32, option.config.measure, images, count, gemm.n, true};
}

void emit_passes(const ImplicitGemm& gemm, const Option& option, const Request& request, RecipeBuilder& builder) {
  const Target& target = request.target;
  if (!option.config.tma) return builder.add_main(make_pass<Arguments>(gemm, option, target));
  if (!option.config.moments) return builder.add_main(make_pass<AllTmaArguments>(gemm, option, target));
  const Tiling tiling(gemm, option, target);
  const norm::Parts parts = parts_of(gemm, option, request);
  const norm::StoredMoments partial = norm::StoredMoments::buffer(builder, parts);
  PassBuilder<AllTmaArguments> pass;
  pass.arguments.carrying = {.tiles = Divisor::of(tiling.patches / parts.images),
                             .period = Divisor::of(tiling.patches_at_once)};
  partial.bind(pass, pass.arguments.carrying.view);
  builder.add_main(make_pass(gemm, option, target, std::move(pass)));
  norm::emit_join(parts, partial, norm::StoredMoments::operand_of(request.problem), builder);
}

}  // namespace ws::groups
