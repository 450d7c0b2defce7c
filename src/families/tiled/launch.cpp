// A configuration's source, arguments and passes.
#include "families/tiled/tiled.hpp"
#include "lowering/quantised.hpp"
#include "lowering/views.hpp"
#include "plan/spelling.hpp"
#include "plan/spread.hpp"
#include "problem/types.hpp"
#include "rewrites/split.hpp"

namespace ws::tiled {
namespace {

i64 flag_bytes(const Tiling& tiling, i64 slices) { return round_up(8 * tiling.tiles * slices, 256L); }

KernelSource source_of(const Config& c) {
  const std::string config = fmt::format(
      ".input = {}, .tensor_cores = {}, .async = {}, .tile_m = {}, .tile_n = {}, .tile_k = {},\n"
      "    .warps_m = {}, .warps_n = {}, .warps_k = {}, .stages = {}, .instruction_k = {},\n"
      "    .a = {},\n    .b = {},\n    .result = {}, .serial = {},\n"
      "    .a_stored = {}, .b_stored = {}, .words = {}, .group_axis = {}",
      spell(c.input), c.tensor_cores, c.async, c.tile_m, c.tile_n, c.tile_k, c.warps_m, c.warps_n, c.warps_k, c.stages,
      c.instruction_k, spell(c.a), spell(c.b), spell(c.result), c.serial, spell(c.a_stored), spell(c.b_stored), c.words,
      spell(c.group_axis));
  const auto [file, multiply] = !c.tensor_cores        ? std::pair{"mma/fma.cuh", "WarpFma"}
                                : c.input == Type::f64 ? std::pair{"mma/doubles.cuh", "WarpDoubles"}
                                                       : std::pair{"mma/warp.cuh", "WarpMma"};
  return KernelText{
      .entry = fmt::format("{}_{}_{}x{}", c.tensor_cores ? "mma" : "simt", name_of(c.input), c.tile_m, c.tile_n),
      .includes = {"tiled.cuh", file},
      .space = "tiled",
      .config = config,
      .kernel = fmt::format("Kernel<kConfig, {}<kConfig>>", multiply),
      .threads = Layout(c).threads,
      .resident = c.tensor_cores ? 1 : std::clamp(65536 / (register_limit(c) * Layout(c).threads), 1, 8)}
      .source();
}

template <class Real>
Pass make_pass(const ImplicitGemm& gemm, const Option& option, const Target& target, Ref serial) {
  const Config& config = option.config;
  const Tiling tiling(gemm, config);
  PassBuilder<Arguments<Real>> pass;
  auto& args = pass.arguments;
  args.order =
      TileOrder::of(tiling.tiles_m, tiling.tiles_n, tiling.matrices, tiling.steps, option.slices, option.swizzle);
  args.early = option.early;
  args.a = source_of_a(gemm, config.a);
  args.b = source_of_b(gemm, config.b);
  pass.bind(args.a.address, gemm.a.ref);
  pass.bind(args.b.address, gemm.b.ref);
  bind_result(pass, args.result, gemm, config.result);
  bind_extras(pass, args.extras, gemm);
  if (config.serial) {
    args.slices = option.slices, args.partials = flag_bytes(tiling, option.slices);
    pass.bind(args.flags, serial);
    pass.bind(args.partials, serial);
  }
  pass.describe(
      work_of(gemm, tiling.tiles, {config.tile_m, config.tile_n, config.tile_k}, tiling.steps, option.slices));
  const Layout layout = used_layout(config, args.order.k_blocks_per_slice);
  return pass.finish(source_of(config), spread({args.order.count, layout.threads, 1, layout.total}, target));
}

}  // namespace

size_t serial_bytes(const Tiling& tiling, const Config& c, i64 slices) {
  return flag_bytes(tiling, slices) +
         tiling.tiles * slices * c.tile_m * c.tile_n * accumulator_bytes(c.input, c.result);
}

ImplicitGemm lower_for_threads(const Request& request) {
  ImplicitGemm gemm = lower_to_gemm(request.problem, request.target);
  if (gemm.quantised && is_fp8(gemm.input))
    gemm.input = gemm.a.scales.block || gemm.b.scales.block ? Type::tf32 : Type::f16;
  return gemm;
}

void emit(const Request& request, const Option& option, RecipeBuilder& builder) {
  const ImplicitGemm gemm = lower_for_threads(request);
  const auto make = gemm.input == Type::f64 ? make_pass<double> : make_pass<float>;
  const Config& c = option.config;
  const Ref serial = c.serial ? builder.buffer(serial_bytes(Tiling(gemm, c), c, option.slices)) : Ref();
  emit_split(gemm, option.slices, option.slices > 1 && !c.serial, builder,
             [&](const ImplicitGemm& part) { return make(part, option, request.target, serial); });
}

}  // namespace ws::tiled
