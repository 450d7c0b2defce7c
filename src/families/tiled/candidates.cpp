// The configurations that the mma and simt families offer, and the rules that they must keep.
#include <fmt/ranges.h>

#include <bit>
#include <set>

#include "families/tiled/tiled.hpp"
#include "lowering/quantised.hpp"
#include "lowering/views.hpp"
#include "plan/strategies.hpp"
#include "problem/types.hpp"
#include "rewrites/split.hpp"

namespace ws {
namespace tiled {
namespace {

struct Shape {
  int tile_m, tile_n, warps_m, warps_n, warps_k = 1;
};

// clang-format off
constexpr auto kMmaShapes = std::to_array<Shape>({
    {128, 128, 2, 4}, {128, 128, 2, 2}, {128, 64, 4, 2}, {64, 128, 2, 4}, {128, 64, 2, 2}, {64, 64, 2, 2},
    {128, 32, 8, 1}, {128, 16, 8, 1}, {32, 64, 1, 4}, {32, 32, 2, 2}, {16, 64, 1, 4},
    {128, 64, 2, 2, 2}, {64, 64, 2, 2, 2}, {32, 32, 1, 2, 4}});
constexpr auto kSimtShapes = std::to_array<Shape>({
    {128, 128, 4, 2}, {128, 128, 2, 2}, {128, 64, 4, 1}, {64, 128, 2, 2}, {64, 64, 2, 1}, {64, 64, 2, 2},
    {32, 128, 1, 2}, {128, 32, 4, 1}, {32, 64, 2, 2}, {32, 32, 2, 1}, {16, 128, 1, 2}, {16, 32, 1, 1},
    {64, 128, 2, 2, 2}, {64, 64, 2, 1, 4}, {32, 128, 1, 2, 4}, {32, 64, 1, 1, 8}, {32, 32, 1, 1, 8},
    {16, 128, 1, 2, 4}, {16, 64, 1, 1, 8}, {16, 32, 1, 1, 8}});
// clang-format on

Refusal refuse_serial(const Request& request, const Tiling& tiling, const Config& c, i64 slices) {
  if (slices == 1) return "serial=1 adds up the slices of a split sum, so it needs split=2 or more";
  if (const size_t needed = serial_bytes(tiling, c, slices); needed > request.max_workspace)
    return fmt::format("with split={} it needs {} bytes of workspace, over the cap of {}", slices, needed,
                       request.max_workspace);
  return std::nullopt;
}

/// The depths that the target's instructions have.
std::vector<int> instruction_depths(Type type, const Target& target) {
  if (type == Type::f64 && target.sm == 90) return {8, 4};
  return {32 / bytes_of(type)};
}

Refusal refuse(const Config& c, const Target& target) {
  for (const int value : {c.tile_m, c.tile_n, c.tile_k, c.warps_m, c.warps_n, c.warps_k})
    if (!std::has_single_bit(unsigned(value)) || value > 256)
      return fmt::format("tile and warps are powers of two up to 256; got {}", value);
  const int width = c.tensor_cores ? 16 : 32, depth = c.tensor_cores ? c.instruction_k : 16 / bytes_of(c.input);
  if (c.tile_m < 16 * c.warps_m || c.tile_n < width * c.warps_n || c.tile_k < depth * c.warps_k)
    return fmt::format("a warp takes at least 16x{}x{}, which {}x{}x{} warps cannot in a tile of {}x{}x{}", width,
                       depth, c.warps_m, c.warps_n, c.warps_k, c.tile_m, c.tile_n, c.tile_k);
  if (const int warps = c.warps_m * c.warps_n * c.warps_k; warps > 16)
    return fmt::format("a block has at most 16 warps; got {}", warps);
  if (c.stages < 2 || c.stages > 16) return fmt::format("the pipeline needs 2 to 16 stages, and has {}", c.stages);
  if (c.b_stored.type == Type::u4 && c.tile_k < 32)
    return fmt::format("u4 weights lie in runs of 32 terms, and a tile's k is {}", c.tile_k);
  if (c.serial && c.warps_k > 1) return "serial=1 takes warps that do not divide k";
  const Layout layout(c);
  const int words = c.tile_m * c.tile_n * accumulator_bytes(c.input, c.result) / 4 / (32 * c.warps_m * c.warps_n);
  if (const int most = layout.threads > 256 ? 64 : 128; words > most)
    return fmt::format("a {}x{} tile takes {} registers of each thread for sums, and the limit is {}", c.tile_m,
                       c.tile_n, words, most);
  if (layout.total > target.shared_per_block)
    return fmt::format("{} stages take {} bytes of shared memory, and a block has {}", c.stages, layout.total,
                       target.shared_per_block);
  return std::nullopt;
}

std::vector<Family<Option>::Field> fields(bool tensor_cores) {
  using V = KnobValue;
  std::vector<Family<Option>::Field> all{{"tile",
                                          [](const Option& o) {
                                            return V{o.config.tile_m, o.config.tile_n, o.config.tile_k};
                                          }},
                                         {"warps",
                                          [](const Option& o) {
                                            return V{o.config.warps_m, o.config.warps_n, o.config.warps_k};
                                          }},
                                         {"stages", [](const Option& o) { return V{o.config.stages}; }},
                                         {"alignment", [](const Option& o) { return V{o.alignment}; }},
                                         {"swizzle", [](const Option& o) { return V{o.swizzle}; }},
                                         {"split", [](const Option& o) { return V{o.slices}; }},
                                         {"serial", [](const Option& o) { return V::only_if(o.config.serial, {1}); }}};
  if (tensor_cores) all.push_back({"instruction", [](const Option& o) { return V{16, 8, o.config.instruction_k}; }});
  return all;
}

/// Warps that share a sum, and instructions of another depth, add its terms in another order.
Refusal refuse_other_order(const Request& request, const Config& c) {
  const bool is_usual = !c.tensor_cores || c.instruction_k == instruction_depths(c.input, request.target)[0];
  if (!request.problem.invariant || (c.warps_k == 1 && is_usual)) return std::nullopt;
  return "invariant=1 takes warps that do not divide k, and the deepest instruction";
}

Refusal refuse_problem(const Request& request, const ImplicitGemm& gemm, bool tensor_cores) {
  const Type type = gemm.input;
  const Pin& pin = request.pin;
  if (gemm.quantised && !tensor_cores) return "takes no quantised operands";
  if (gemm.quantised && request.target.sm < 80)
    return fmt::format("quantised operands need sm_80; this GPU is sm_{}", request.target.sm);
  if (tensor_cores && request.target.tensor_rate(type) == 0)
    return fmt::format("sm_{} has no tensor cores for {}", request.target.sm, name_of(type));
  const std::vector<int> depths = instruction_depths(type, request.target);
  if (pin.get("instruction", 16, 0) != 16 || pin.get("instruction", 8, 1) != 8 ||
      std::find(depths.begin(), depths.end(), pin.get("instruction", depths[0], 2)) == depths.end())
    return fmt::format("the instruction for {} is 16x8x{}", name_of(type), fmt::join(depths, " or 16x8x"));
  if (pin.get("serial", 1) != 1) return "serial is 1, or left out";
  if (const int alignment = pin.get("alignment", 1);
      !std::has_single_bit(unsigned(alignment)) || alignment * bytes_of(type) > 16)
    return fmt::format("alignment is a power of two up to 16 bytes, which is {} for {}; got {}", 16 / bytes_of(type),
                       name_of(type), alignment);
  return std::nullopt;
}

/// A converted operand is read in words of 4 bytes, or byte by byte, and lies along k in shared memory.
void set_stored_forms(Config& c, const ImplicitGemm& gemm) {
  c.a_stored = stored_form(gemm, gemm.a);
  c.b_stored = stored_form(gemm, gemm.b);
  c.group_axis = gemm.group_axis;
  Alignment alignment(gemm.group_axis == GroupAxis::k ? 1 : gemm.align);
  alignment.add(gemm.k);
  for (const auto& [operand, form] : {std::pair{&gemm.a, &c.a}, {&gemm.b, &c.b}}) {
    if (!c.converts(stored_form(gemm, *operand))) continue;
    *form = {.vector = 4};
    alignment.add(operand->outer);
    alignment.add(operand->depth.strides[3] == 1 ? operand->batch_stride : 1);
  }
  c.words = gemm.quantised && alignment.elements(1) >= 4;
}

/// The shapes of a family under the pin, with all but stages and the result's form set.
std::vector<Config> configs_for(const Request& request, const ImplicitGemm& gemm, bool tensor_cores, int alignment) {
  const Pin& pin = request.pin;
  const int element = bytes_of(gemm.input);
  Config c{
      .input = gemm.input, .tensor_cores = tensor_cores, .async = request.target.sm >= 80, .serial = pin.has("serial")};
  c.a = form_of_a(gemm, alignment), c.b = form_of_b(gemm, alignment);
  set_stored_forms(c, gemm);
  // Of each warp.
  const std::vector<int> depths = !tensor_cores  ? (element == 4 ? std::vector{16, 32, 8} : std::vector{16})
                                  : element == 8 ? std::vector{16, 32, 8}
                                                 : std::vector{64 / element, 128 / element, 32 / element};
  const std::vector<int> instructions =
      tensor_cores ? pin.choices("instruction", instruction_depths(gemm.input, request.target), 2) : std::vector{0};
  std::vector<Config> configs;
  std::set<std::array<int, 6>> seen;
  for (const Shape& shape : tensor_cores ? std::span<const Shape>(kMmaShapes) : kSimtShapes) {
    c.tile_m = pin.get("tile", shape.tile_m, 0), c.tile_n = pin.get("tile", shape.tile_n, 1);
    c.warps_m = pin.get("warps", shape.warps_m, 0), c.warps_n = pin.get("warps", shape.warps_n, 1);
    c.warps_k = pin.get("warps", shape.warps_k, 2);
    for (const int depth : depths) {
      c.tile_k = pin.get("tile", depth * std::min(c.warps_k, 16), 2);
      if (!seen.insert({c.tile_m, c.tile_n, c.tile_k, c.warps_m, c.warps_n, c.warps_k}).second) continue;
      for (const int instruction : instructions) configs.emplace_back(c).instruction_k = instruction;
    }
  }
  return configs;
}

template <bool TensorCores>
Found<Option> search(const Request& request) {
  if (!request.problem.multiplies())
    return {.refusals = {fmt::format("multiplies matrices, and {} has none", request.problem.name())}};
  const ImplicitGemm gemm = lower_for_threads(request);
  if (Refusal refusal = refuse_problem(request, gemm, TensorCores)) return {.refusals = {*refusal}};
  const int alignment = request.pin.get("alignment", 16 / bytes_of(gemm.input));
  const ResultForm whole = form_of_result(gemm, alignment), partial = form_of_result(gemm.partial(), alignment);
  std::vector<Option> options;
  Refusal first_refusal;
  for (Config config : configs_for(request, gemm, TensorCores, alignment)) {
    const Tiling tiling(gemm, config);
    config.stages = request.pin.get("stages", config.async ? 3 : 2);
    config.result = whole;
    // What it refuses is too large to lay out.
    const int resident = refuse(config, request.target) ? 1 : resident_blocks(config, tiling.steps, request.target);
    for (const int slices : split_choices(request, gemm, tiling.tiles, tiling.steps, config.tile_k,
                                          {1, 2, std::min(resident, 4), resident})) {
      const bool two_passes = slices > 1 && !config.serial;
      config.result = two_passes ? partial : whole;
      Refusal refusal = refuse(config, request.target);
      if (!refusal) refusal = refuse_other_order(request, config);
      if (!refusal) refusal = refuse_split(request, gemm, tiling.tiles, tiling.steps, slices, two_passes);
      if (!refusal && two_passes) refusal = refuse_overflow(gemm, tiling.steps, config.tile_k, slices);
      if (!refusal && config.serial) refusal = refuse_serial(request, tiling, config, slices);
      if (!first_refusal) first_refusal = refusal;
      if (refusal) continue;
      Option& option = options.emplace_back(
          Option{config, alignment, request.pin.get("swizzle", tiling.tiles_n > 8 ? 8 : 1), slices});
      option.early = two_passes || resident == 1;
      option.estimate = estimate_of(gemm, option, request.target);
    }
  }
  if (options.empty()) return {.refusals = {first_refusal.value()}};
  // Where a faster family can usually run, a few will do.
  const bool is_foremost = TensorCores ? gemm.input == Type::f64 : request.target.tensor_rate(gemm.input) == 0;
  keep_cheapest(options, is_foremost ? 40 : TensorCores ? 8 : 3, 1.8);
  return {std::move(options)};
}

}  // namespace
}  // namespace tiled

const KernelFamily& mma_family() {
  static const auto& family = *new Family<tiled::Option>("mma", tiled::fields(true), tiled::search<true>, tiled::emit);
  return family;
}

const KernelFamily& simt_family() {
  static const auto& family =
      *new Family<tiled::Option>("simt", tiled::fields(false), tiled::search<false>, tiled::emit);
  return family;
}

}  // namespace ws
