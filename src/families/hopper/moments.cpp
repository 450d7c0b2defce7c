// The steps that measure the result, in the epilogue. A warpgroup carries its moments through an image's tiles, so each
// block must keep to one column of tiles. A small pass then joins what the warpgroups have written.
#include "families/hopper/hopper.hpp"
#include "families/norm/passes.hpp"

namespace ws::hopper {
namespace {

/// How the warpgroups share out the images.
struct Measuring {
  i64 images, tiles;  ///< the latter along m, in an image
  i64 rows = 0;       ///< of clusters in the grid, or 0 if too few fit
  i64 blocks = 0, period = 0;
  norm::Parts parts;

  Measuring(const Request& request, const ImplicitGemm& gemm, Config c)
      : images(request.problem.measures_batch() ? 1 : gemm.tensors[0].rows.extents[0]) {
    const Tiling tiling(gemm, c);
    const int cluster = c.cluster_m * c.cluster_n;
    rows = request.target.persistent_clusters(cluster, c.resident, tiling.blocks / cluster) / tiling.clusters_n;
    blocks = rows * tiling.clusters_n * cluster;
    period = rows * c.consumer_groups * std::exchange(c.cluster_m, 1);
    tiles = Tiling(gemm, c).clusters_m / images;
    parts = {Type::f32, c.measure, images, std::min(tiles, period) * (c.warps / 4), gemm.n, true};
  }
};

}  // namespace

Refusal refuse_moments(const ImplicitGemm& gemm, Load load) {
  if (load == Load::matrix && (gemm.batch > 1 || filters_as_rows(gemm)))
    return "moments=fused needs one product whose rows are the pixels";
  return std::nullopt;
}

Refusal refuse_moments(const Request& request, const ImplicitGemm& gemm, const Option& option) {
  const Config& c = option.config;
  if (option.slices > 1 || option.ragged || option.swizzle > 1)
    return "moments=fused needs split=1, swizzle=1, and a result that TMA can write";
  if (c.measure == Measure::joint && gemm.tensors.back().is_vector()) return "moments=fused cannot broadcast norm_x";
  const Measuring measuring(request, gemm, c);
  if (const i64 pixels = gemm.m / measuring.images;
      c.load != Load::halo && measuring.images > 1 && pixels % c.tile_m != 0)
    return fmt::format("moments=fused needs an image's {} pixels to be whole tiles of {}", pixels, c.tile_m);
  if (measuring.rows == 0) return "moments=fused needs blocks for two whole rows of tiles";
  return norm::refuse_fused(measuring.parts, gemm.packed_bytes, request);
}

Estimate estimate_with_moments(const Request& request, const ImplicitGemm& gemm, const Option& option) {
  const Measuring measuring(request, gemm, option.config);
  Target used = request.target;
  used.multiprocessors = int(std::min<i64>(used.multiprocessors, measuring.blocks));
  return estimate_of(gemm, option, used).plus(norm::join_us(request.target, measuring.parts));
}

void append_target(Pass& pass, const MomentsTarget& target, const norm::StoredMoments& partial) {
  PassBuilder<MomentsTarget> more;
  more.arguments = target;
  partial.bind(more, more.arguments.carrying.view);
  const size_t bytes = pass.arguments.size() + sizeof(TensorMap);  // the target takes a map's room
  append_arguments(pass, more.finish({}, {}));
  pass.arguments.resize(bytes);
}

void emit_with_moments(const Request& request, const ImplicitGemm& gemm, const Option& option, RecipeBuilder& builder) {
  const Measuring measuring(request, gemm, option.config);
  const norm::StoredMoments partial = norm::StoredMoments::buffer(builder, measuring.parts);
  const MomentsTarget target{
      .carrying = {.tiles = Divisor::of(measuring.tiles), .period = Divisor::of(measuring.period)},
      .images = int(measuring.images),
      .height = int(gemm.axes[1].outputs),
      .width = int(gemm.axes[2].outputs)};
  Pass pass = make_pass(gemm, option, request.target);
  pass.grid.blocks = measuring.blocks;
  append_target(pass, target, partial);
  builder.add_main(std::move(pass));
  norm::emit_join(measuring.parts, partial, norm::StoredMoments::operand_of(request.problem), builder);
}

}  // namespace ws::hopper
