// A configuration's source, arguments and grid.
#include <cmath>

#include "families/hopper/hopper.hpp"
#include "lowering/dims.hpp"
#include "lowering/views.hpp"
#include "plan/spelling.hpp"
#include "plan/spread.hpp"
#include "problem/types.hpp"
#include "rewrites/split.hpp"

namespace ws::hopper {
namespace {

/// Room for the most maps; a launch passes only those that its kernel has.
using AllArguments = Arguments<kMapInputs + 2 + kMaxCopies + 2>;

static_assert(kArgumentBytes <= kMaxArgumentBytes);

/// Positions along an axis, or the halo loader's patches.
i64 places(const ImplicitGemm& gemm, const Config& config, int axis) {
  const i64 outputs = gemm.axes[axis].outputs;
  if (config.load != Load::halo || axis == 0) return outputs;
  return ceil_div<i64>(outputs, axis == 2 ? config.patch_w : config.tile_m / config.patch_w);
}

Params params_of(const ImplicitGemm& gemm, const Option& option) {
  const Config& config = option.config;
  const Tiling tiling(gemm, config);
  const i64 taps = config.k_in_planes ? tiling.steps / gemm.k_planes : gemm.k / channels_of(gemm, config.load);
  const TapPlanes planes(gemm);
  Params p{.order = TileOrder::of(tiling.clusters_m, tiling.clusters_n, tiling.matrices, tiling.steps, option.slices,
                                  option.swizzle),
           .m = int(gemm.m),
           .n = int(gemm.n),
           .taps = Divisor::of(taps),
           .first_plane = gemm.flipped ? int(planes.last_tap) : 0,
           .a_batch = int(gemm.a.batch_stride != 0),
           .b_batch = has_plain_sum(config.load) ? int(gemm.b.batch_stride != 0) : int(planes.group_step),
           .scalars = narrowed<float>(gemm.scalars),
           .images = int(gemm.tensors[0].rows.extents[0]),
           .band = Divisor::of(config.load == Load::wgrad ? round_up<i64>(gemm.taps().extents[3], config.panel)
                                                          : gemm.n / gemm.groups),
           .channels = int(gemm.taps().extents[3])};
  for (int axis = 0; axis < 3; ++axis) {
    const ConvAxis& conv_axis = gemm.axes[axis];
    p.axes[axis] = {Divisor::of(places(gemm, config, axis)),
                    Divisor::of(conv_axis.taps),
                    int(conv_axis.stride),
                    int(conv_axis.dilation),
                    int(conv_axis.origin),
                    int(gemm.flipped ? -planes.steps[axis] : planes.steps[axis])};
  }
  return p;
}

/// Lays the passes' arguments and blocks end to end.
Pass joined(std::span<const Pass> passes, const Target& target) {
  const Grid& grid = passes[0].grid;
  Pass all{.source = passes[0].source, .grid = {0, grid.threads, grid.cluster, grid.shared_bytes}};
  double steps = 0, filled = 0;
  for (const Pass& pass : passes) {
    append_arguments(all, pass);
    all.grid.blocks += pass.grid.blocks;
    all.work.units += pass.work.units;
    steps += double(pass.work.units * pass.work.steps);
    filled += double(pass.work.units * pass.work.steps) * pass.work.fill;
  }
  all.work.steps = i64(std::ceil(steps / double(all.work.units)));
  all.work.fill = filled / double(all.work.units * all.work.steps);
  all.grid = spread(all.grid, target);
  return all;
}

ImplicitGemm emit_packing(const Request& request, const Config& c, RecipeBuilder& builder) {
  const ImplicitGemm seen = seen_by(c.load, lower_with(c.product.swapped, request.problem));
  return pack_for(c.gathering.any() ? with_gathering(seen, true).value() : seen, c.load, c.upsampling.any())
      .emit(builder);
}

void emit_wgrad(const Request& request, const Option& option, RecipeBuilder& builder) {
  const WgradProduct product(lower_to_gemm(request.problem), option.config.panel);
  const ImplicitGemm gemm = product.padded(product.packing().emit(builder));
  if (!option.two_passes) return builder.add_main(make_pass(gemm, option, request.target));
  const Ref partials = builder.buffer(gemm.partial_bytes(option.slices));
  builder.add_main(make_pass(gemm.partial(partials), option, request.target));
  builder.add(product.second_pass(option.slices, partials));
}

}  // namespace

std::string spell_fields(const Config& c) {
  const std::string_view loader = kLoaderNames[size_t(c.load)];
  return fmt::format(
      ".load = Load::{}, .input = {}, .tile_m = {}, .tile_n = {}, .tile_k = {}, .warps = {}, .consumer_groups = {},\n"
      "    .cluster_m = {}, .cluster_n = {}, .stages = {}, .staging = {}, .widest_box = {}, .resident = {},\n"
      "    .a_along_m = {}, .b_along_n = {}, .axes = {},\n"
      "    .patch_w = {}, .window_h = {}, .window_w = {}, .dilation_h = {}, .dilation_w = {},\n"
      "    .upsampling = {{{}, {}, {}, {}}},\n"
      "    .chain = {},\n    .product = {},\n"
      "    .grouped_conv = {}, .direct = {{{}, {}, {}}}, .grouped_launch = {}, .unbatched_maps = {}, "
      ".patches = {}, .moments = {}, .measure = {}, .panel = {}, .stream_k = {}, .trims = {},\n"
      "    .gathering = {{{}, {}}}, .k_in_planes = {}, .spare_fragments = {}",
      loader, spell(c.input), c.tile_m, c.tile_n, c.tile_k, c.warps, c.consumer_groups, c.cluster_m, c.cluster_n,
      c.stages, c.staging, c.widest_box, c.resident, c.a_along_m, c.b_along_n, c.axes, c.patch_w, c.window_h,
      c.window_w, c.dilation_h, c.dilation_w, c.upsampling.d, c.upsampling.h, c.upsampling.w, c.upsampling.lead,
      spell(c.chain), spell_product(c.product), c.grouped_conv, c.direct.vector, c.direct.along_rows, c.direct.flat,
      c.grouped_launch, c.unbatched_maps, c.patches, c.moments, spell(c.measure), c.panel, c.stream_k, c.trims,
      c.gathering.a, c.gathering.b, c.k_in_planes, c.spare_fragments);
}

KernelText text_of(const Config& c) {
  const std::string_view loader = kLoaderNames[size_t(c.load)];
  constexpr std::array kLoaders{"MatrixLoader", "Im2colLoader", "HaloLoader", "WgradLoader"};
  KernelText text{.entry = fmt::format("hopper_{}_{}_{}x{}", loader, name_of(c.input), c.tile_m, c.tile_n),
                  .includes = {"hopper.cuh", fmt::format("load/{}.cuh", loader)},
                  .space = "hopper",
                  .config = spell_fields(c),
                  .kernel = fmt::format("Kernel<kConfig, {}<kConfig>>", kLoaders[size_t(c.load)]),
                  .threads = Layout(c).threads,
                  .resident = c.resident};
  if (c.product.has_extras() || c.product.swapped) {
    text.includes = {"hopper_products.cuh"};
    text.kernel = "ProductParts<kConfig>::Kernel";
  } else if (c.gathering.any()) {
    text.includes.back() = "load/gathered.cuh";
    text.kernel = "Kernel<kConfig, GatheringLoader<kConfig>>";
  }
  return text;
}

Pass make_pass(const ImplicitGemm& gemm, const Option& option, const Target& target, int first_block) {
  const Config& config = option.config;
  const Layout layout(config);
  PassBuilder<AllArguments> pass;
  Params& p = pass.arguments.params = params_of(gemm, option);
  TensorMap* maps = pass.arguments.maps;
  const auto bind_operand = [&](int map, const GemmOperand& factor, MapSpec spec) {
    if (factor.gathered_bytes > 0)
      return pass.bind((new (&maps[map]) GatheredMatrix(gathered_matrix(gemm, factor)))->address, factor.ref);
    spec.rounds_to_tf32 = gemm.input == Type::tf32;
    pass.bind(maps[map], factor.ref, spec);
  };
  bind_operand(kMapA, gemm.a, map_of_a(gemm, config));
  bind_operand(kMapB, gemm.b, map_of_b(gemm, config));
  for (const EpilogueTensor& tensor : gemm.tensors) {
    if (tensor.is_vector()) {
      Vector& vector = p.vectors[gemm.chain.vectors(tensor.role - kFirstFused)];
      vector.stride = tensor.per == Per::row ? tensor.rows.single_stride().value() : tensor.column_stride;
      vector.outer_stride = tensor.per == Per::image ? tensor.rows.strides[0] : tensor.batch_stride;
      pass.bind(vector.address, tensor.ref);
    } else {
      const int map = map_index(gemm.chain, tensor, kMapOut);
      if (config.direct.vector == 0) {
        pass.bind(maps[map], tensor.ref, map_of_tensor(gemm, tensor, config, option.slices / config.product.cluster_k));
        continue;
      }
      auto* direct = new (&maps[map]) DirectTensor{view_of(tensor, config.direct.flat), decomposition_of(tensor.rows)};
      pass.bind(direct->view.address, tensor.ref);
    }
  }
  for (const Map operand : {kMapA, kMapB})
    if (const std::optional<MapSpec> spec = map_of_edge(gemm, config, operand))
      bind_operand(edge_map(config.chain, operand), operand == kMapA ? gemm.a : gemm.b, *spec);
  const Tiling tiling(gemm, config);
  pass.describe(
      work_of(gemm, tiling.blocks, {config.tile_m, config.tile_n, config.tile_k}, tiling.steps, option.slices));
  const int cluster = config.cluster_m * config.cluster_n * config.product.cluster_k;
  i64 clusters = config.product.cluster_k > 1 ? tiling.blocks
                                              : target.persistent_clusters(cluster, config.resident, p.order.count);
  if (config.stream_k) {
    const StreamK stream(tiling, config, option.slices, target);
    p.order.k_blocks_per_slice = int(stream.long_steps);
    clusters = stream.clusters;
  }
  p.kept = kept_operands(gemm, option, target);
  p.first_block = first_block;
  p.blocks = int(clusters * cluster);
  Pass finished =
      pass.finish(text_of(config).source(), spread({clusters * cluster, layout.threads, cluster, layout.total}, target),
                  offsetof(AllArguments, maps) + layout.maps * sizeof(TensorMap));
  if (config.product.has_extras()) append_extras(finished, gemm);
  return finished;
}

void append_arguments(Pass& pass, const Pass& more) {
  const size_t start = pass.arguments.size();
  pass.arguments.insert(pass.arguments.end(), more.arguments.begin(), more.arguments.end());
  for (const Pass::Pointer& pointer : more.pointers)
    pass.pointers.push_back({start + pointer.offset, pointer.slot, pointer.base});
  for (const Pass::Map& map : more.maps) pass.maps.push_back({start + map.offset, map.slot, map.spec});
}

i64 channels_of(const ImplicitGemm& gemm, Load load) {
  return has_plain_sum(load) ? gemm.k / gemm.k_planes : gemm.a.depth.extents[3];
}

Tiling::Tiling(const ImplicitGemm& gemm, const Config& config) {
  i64 tiles_m = ceil_div<i64>(gemm.m, config.tile_m);
  if (config.load == Load::halo)
    tiles_m = gemm.a.outer.extents[0] * places(gemm, config, 0) * places(gemm, config, 1) * places(gemm, config, 2);
  const i64 channels = channels_of(gemm, config.load);
  clusters_m = ceil_div<i64>(tiles_m, config.cluster_m);
  clusters_n = ceil_div<i64>(gemm.n, i64(config.tile_n) * config.cluster_n);
  steps = gemm.k / channels * ceil_div<i64>(channels, config.tile_k);
  matrices = gemm.group_axis == GroupAxis::m ? 1 : gemm.batch;
  if (gemm.group_axis == GroupAxis::m) clusters_m = expected_tile_rows(gemm, i64(config.tile_m) * config.cluster_m);
  if (gemm.group_axis == GroupAxis::k) steps = ceil_div(steps + gemm.batch / 2, gemm.batch);
  blocks = matrices * clusters_m * clusters_n * config.cluster_m * config.cluster_n;
}

Kept kept_operands(const ImplicitGemm& gemm, const Option& option, const Target& target) {
  const Config& c = option.config;
  const Tiling tiling(gemm, c);
  if (option.slices > 1 || gemm.group_axis != GroupAxis::none || tiling.steps > c.stages) return {};
  const int size = c.cluster_m * c.cluster_n;
  const int clusters = target.persistent_clusters(size, c.resident, int(tiling.blocks / size));
  // A block takes one tile in `clusters`, which may always be in the same row, or column.
  const bool rows_first = option.swizzle >= tiling.clusters_m || tiling.clusters_n == 1;
  const bool columns_first = option.swizzle == 1 || tiling.clusters_m == 1;
  const auto is_shared = [&](const GemmOperand& operand) { return gemm.batch == 1 || operand.batch_stride == 0; };
  return {.a = can_keep_a(c) && !gemm.quantised && !c.moments && is_shared(gemm.a) && rows_first &&
               clusters % tiling.clusters_m == 0,
          .b = can_keep_b(c) && is_shared(gemm.b) && columns_first && clusters % tiling.clusters_n == 0};
}

StreamK::StreamK(const Tiling& tiling, const Config& config, i64 slices, const Target& target) {
  const int size = config.cluster_m * config.cluster_n;
  const i64 tiles = tiling.blocks / size, room = std::max(target.active_clusters(size, config.resident), 1);
  const i64 long_slices = slices - 1, spare = room - long_slices * tiles;
  long_steps = ceil_div(tiling.steps, slices);
  clusters = room;
  if (spare <= 0) return;
  // A spare cluster's short slices, with an epilogue for each, should take no longer than one long slice.
  constexpr i64 kEpilogueSteps = 6;
  const i64 turns = ceil_div(tiles, spare);
  const i64 balanced = ceil_div(turns * tiling.steps + (turns - 1) * kEpilogueSteps, turns * long_slices + 1);
  long_steps = std::min(balanced, (tiling.steps - 1) / long_slices);
  clusters = long_slices * tiles + ceil_div(tiles, turns);
}

i64 StreamK::slices_for(const Tiling& tiling, const Config& config, const Target& target) {
  const int size = config.cluster_m * config.cluster_n;
  return ceil_div<i64>(i64(target.active_clusters(size, config.resident)) * size, tiling.blocks);
}

void emit(const Request& request, const Option& option, RecipeBuilder& builder) {
  if (option.config.load == Load::wgrad) return emit_wgrad(request, option, builder);
  const ImplicitGemm gemm = emit_packing(request, option.config, builder);
  if (option.config.moments) return emit_with_moments(request, gemm, option, builder);
  emit_split(gemm, option.slices, option.two_passes, builder,
             [&](const ImplicitGemm& part) { return make_pass(part, option, request.target); });
}

size_t most_grouped(const Chain& chain) { return problems_that_fit(maps_for(chain)); }

void emit_grouped(std::span<const Part> parts, const Target& target, RecipeBuilder& builder) {
  std::vector<Pass> mains, after;
  int blocks = 0;
  for (const auto& [candidate, refs] : parts) {
    const Request& request = *candidate->request;
    const auto& option = std::any_cast<const Option&>(candidate->option);
    ImplicitGemm gemm;
    builder.within(refs, [&] { gemm = emit_packing(request, option.config, builder); });
    if (option.two_passes) {
      const Ref partials = builder.buffer(gemm.partial_bytes(option.slices));
      after.push_back(RecipeBuilder::rebound(second_pass(gemm, option.slices, partials), refs));
      gemm = gemm.partial(partials);
    }
    mains.push_back(RecipeBuilder::rebound(make_pass(gemm, option, request.target, blocks), refs));
    blocks += int(mains.back().grid.blocks);
  }
  builder.add_main(joined(mains, target));
  for (Pass& pass : after) builder.add(std::move(pass));
}

}  // namespace ws::hopper
