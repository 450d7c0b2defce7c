// The mma and simt families. They share a kernel, which takes any strides, and differ in its multiply.
#include "abi/tiled.hpp"

#include <bit>
#include <cmath>
#include <memory>
#include <set>

#include "core/types.hpp"
#include "families/spelling.hpp"
#include "families/split.hpp"
#include "families/views.hpp"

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

struct Option {
  Config config;
  int alignment = 1, swizzle = 1, slices = 1;
  bool early = false;
  double cost_us = 0;
};

struct Cut {
  i64 tiles_m, tiles_n, steps, tiles;

  Cut(const Product& product, const Config& c)
      : tiles_m(ceil_div<i64>(product.m, c.tile_m)),
        tiles_n(ceil_div<i64>(product.n, c.tile_n)),
        steps(ceil_div<i64>(product.k, c.tile_k)),
        tiles(product.batch * tiles_m * tiles_n) {}
};

i64 flag_bytes(const Cut& cut, i64 slices) { return round_up(8 * cut.tiles * slices, 256L); }

size_t serial_bytes(const Cut& cut, const Config& c, i64 slices) {
  return flag_bytes(cut, slices) + cut.tiles * slices * c.tile_m * c.tile_n * bytes_of(sum_type(c.input));
}

Refusal refuse_serial(const Request& request, const Cut& cut, const Config& c, i64 slices) {
  if (slices == 1) return "serial=1 adds up the slices of a split sum, so it needs split=2 or more";
  if (const size_t needed = serial_bytes(cut, c, slices); needed > request.max_workspace)
    return fmt::format("with split={} it needs {} bytes of workspace, over the cap of {}", slices, needed,
                       request.max_workspace);
  return std::nullopt;
}

int instruction_k(Type type) { return 32 / bytes_of(type); }

/// The accesses that a thread makes to fetch one stage of an operand.
int accesses(const Config& c, const SourceForm& form, int extent) {
  return ceil_div(extent * c.tile_k, form.vector * Layout(c).threads);
}

/// A thread's registers, roughly: its sums, its fragments, and the places and values of what it gathers.
int registers(const Config& c) {
  const Layout layout(c);
  const int words = bytes_of(sum_type(c.input)) / 4, warp_m = c.tile_m / c.warps_m, warp_n = c.tile_n / c.warps_n;
  int count = 20 + words * warp_m * warp_n / 32;
  if (c.tensor_cores) count += 16 + (c.input == Type::tf32x3 ? 7 : words) * (warp_m + warp_n) / 4;
  else
    count += (layout.a.along_depth && layout.b.along_depth ? 16 : 0) + (layout.a.along_depth ? 4 : words) * warp_m / 4 +
             (layout.b.along_depth ? 4 : words) * warp_n / 8;
  for (const auto& [form, tile, extent] : {std::tuple{c.a, layout.a, c.tile_m}, std::tuple{c.b, layout.b, c.tile_n}}) {
    const int bytes = form.vector * bytes_of(c.input), each = accesses(c, form, extent);
    const bool is_held = !c.async || bytes < 4 || (form.vector > 1 && form.along_depth != tile.along_depth);
    count +=
        (form.along_depth || form.axes > 0 ? each : 1) * (3 + form.axes) + (is_held ? each * ceil_div(bytes, 4) : 0);
  }
  return count;
}

/// Left free, the compiler spends all its registers on fetching an FMA's factors early.
int register_limit(const Config& c) {
  // Narrow values are unpacked, and warps along k add up their sums while they still hold others.
  const int needed = registers(c) + (bytes_of(c.input) < 4 || c.warps_k > 1 ? 16 : 0);
  return c.tensor_cores || needed > 168 ? 255 : needed > 112 ? 168 : needed > 80 ? 128 : 96;
}

/// A short sum never reaches the last stages, whose memory can then hold more blocks.
Layout used_layout(Config c, i64 steps) {
  c.stages = int(std::min<i64>(c.stages, steps));
  return Layout(c);
}

int resident_blocks(const Config& c, i64 steps, const Target& target) {
  const Layout layout = used_layout(c, steps);
  return target.resident_blocks(layout.threads, c.tensor_cores ? std::min(registers(c), 255) : register_limit(c),
                                layout.total);
}

Refusal refuse(const Config& c, const Target& target) {
  for (const int value : {c.tile_m, c.tile_n, c.tile_k, c.warps_m, c.warps_n, c.warps_k})
    if (!std::has_single_bit(unsigned(value)) || value > 256)
      return fmt::format("tile and warps are powers of two up to 256; got {}", value);
  const int width = c.tensor_cores ? 16 : 32, depth = c.tensor_cores ? instruction_k(c.input) : 16 / bytes_of(c.input);
  if (c.tile_m < 16 * c.warps_m || c.tile_n < width * c.warps_n || c.tile_k < depth * c.warps_k)
    return fmt::format("a warp takes at least 16x{}x{}, which {}x{}x{} warps cannot in a tile of {}x{}x{}", width,
                       depth, c.warps_m, c.warps_n, c.warps_k, c.tile_m, c.tile_n, c.tile_k);
  if (const int warps = c.warps_m * c.warps_n * c.warps_k; warps > 16)
    return fmt::format("a block has at most 16 warps; got {}", warps);
  if (c.stages < 2 || c.stages > 16) return fmt::format("the pipeline needs 2 to 16 stages, and has {}", c.stages);
  if (c.serial && c.warps_k > 1) return "serial=1 takes warps that do not divide k";
  const Layout layout(c);
  const int words = c.tile_m * c.tile_n * bytes_of(sum_type(c.input)) / 4 / (32 * c.warps_m * c.warps_n);
  if (const int most = layout.threads > 256 ? 64 : 128; words > most)
    return fmt::format("a {}x{} tile takes {} registers of each thread for sums, and the limit is {}", c.tile_m,
                       c.tile_n, words, most);
  if (layout.total > target.shared_per_block)
    return fmt::format("{} stages take {} bytes of shared memory, and a block has {}", c.stages, layout.total,
                       target.shared_per_block);
  return std::nullopt;
}

/// Its constants are a least-squares fit to f32 and f64 GEMMs on an H100. Times are in a multiprocessor's clocks until
/// the last lines.
double estimate_us(const Product& product, const Option& option, const Target& target) {
  const Config& c = option.config;
  const Layout layout(c);
  const Cut cut(product, c);
  const i64 steps = ceil_div<i64>(cut.steps, option.slices);
  const double warps = layout.threads / 32.0, sums = c.tile_m * c.tile_n;
  const auto blocks = double(ceil_div<i64>(cut.tiles * option.slices, target.multiprocessors));
  const double resident = std::min<double>(resident_blocks(c, steps, target), blocks);

  // Except in f64, mma.sync falls well short of the rate of Hopper's wgmma.
  const double tensor_share = c.input == Type::f64 ? 1.75 : target.sm >= 90 ? 1 : 1.5;
  // FMAs whose factors lie along k more often find two of them in one bank of registers.
  const double scalar_share = 1 / (0.76 + 0.11 * (int(layout.a.along_depth) + int(layout.b.along_depth)));
  const double rate =
      c.tensor_cores ? tensor_share * target.tensor_rate(c.input) : scalar_share * target.scalar_rate(c.input);
  const double shared =
      double(c.tile_m * c.warps_n + c.tile_n * c.warps_m) * c.tile_k * bytes_of(c.input) / (c.tensor_cores ? 128 : 48);
  const double gather =
      warps / 4 * (accesses(c, c.a, c.tile_m) * (11.4 + 4 * c.a.axes) + accesses(c, c.b, c.tile_n) * 11.4 + 29);
  const double limit = std::max({sums * c.tile_k / rate + 0.26 * shared, 0.6 * shared, layout.stage_bytes / 81.0,
                                 520 / (resident * (c.stages - 1))});
  const double step = (limit + gather) * (1 + 3.1 / (resident * warps)) * std::max(1.0, 4 / (resident * warps));
  const double epilogue =
      sums / 128 * (11 * c.warps_k + c.result.chain.size + std::max(30.0 / c.result.vector - 15, 0.5)) +
      (170 + sums * bytes_of(c.result.chain.out) / 50) / resident;
  // The few times measured for narrower types on tensor cores were this much longer.
  const double penalty = (c.tensor_cores && c.input != Type::f64 ? 1.4 : 1) * (registers(c) > 232 ? 2 : 1);
  const double clocks = blocks * (double(steps) * step + epilogue) * penalty;
  return 2.9 + std::hypot(1e-3 * clocks / (0.886 * target.clock_ghz), 1e-3 * product.bytes / target.sustained_gbps()) +
         (option.slices > 1 ? 0.9 * second_pass_us(target, product, option.slices) : 0);
}

KernelSource source_of(const Config& c) {
  const std::string config = fmt::format(
      ".input = {}, .tensor_cores = {}, .async = {}, .tile_m = {}, .tile_n = {}, .tile_k = {},\n"
      "    .warps_m = {}, .warps_n = {}, .warps_k = {}, .stages = {},\n    .a = {},\n    .b = "
      "{},\n    .result = {}, .serial = {}",
      spell(c.input), c.tensor_cores, c.async, c.tile_m, c.tile_n, c.tile_k, c.warps_m, c.warps_n, c.warps_k, c.stages,
      spell(c.a), spell(c.b), spell(c.result), c.serial);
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
Pass make_pass(const Product& product, const Option& option) {
  const Config& config = option.config;
  const Cut cut(product, config);
  PassBuilder<Arguments<Real>> pass;
  auto& args = pass.arguments;
  args.order = TileOrder::of(cut.tiles_m, cut.tiles_n, product.batch, cut.steps, option.slices, option.swizzle);
  args.early = option.early;
  args.a = source_of_a(product, config.a);
  args.b = source_of_b(product, config.b);
  pass.bind(args.a.address, product.a.slot);
  pass.bind(args.b.address, product.b.slot);
  bind_result(pass, args.result, product, config.result);
  if (config.serial) {
    args.slices = option.slices, args.partials = flag_bytes(cut, option.slices);
    pass.bind(args.flags, kWorkspace);
    pass.bind(args.partials, kWorkspace);
  }
  pass.describe(work_of(product, cut.tiles, {config.tile_m, config.tile_n, config.tile_k}, cut.steps, option.slices));
  const Layout layout = used_layout(config, args.order.steps_per_slice);
  return pass.finish(source_of(config), {args.order.count, layout.threads, 1, layout.total});
}

std::string kernel_name(const Option& option) {
  const Config& c = option.config;
  const std::string instruction = c.tensor_cores ? fmt::format("instruction=16x8x{},", instruction_k(c.input)) : "";
  return fmt::format("{}:tile={}x{}x{},warps={}x{}x{},stages={},{}alignment={},swizzle={},split={}{}",
                     c.tensor_cores ? "mma" : "simt", c.tile_m, c.tile_n, c.tile_k, c.warps_m, c.warps_n, c.warps_k,
                     c.stages, instruction, option.alignment, option.swizzle, option.slices,
                     c.serial ? ",serial=1" : "");
}

Refusal refuse_problem(const Request& request, bool tensor_cores) {
  const Type type = request.problem.dtype;
  const Pin& pin = request.pin;
  if (request.problem.is_pool()) return "multiplies matrices, and pooling has none";
  if (tensor_cores && request.target.tensor_rate(type) == 0)
    return fmt::format("sm_{} has no tensor cores for {}", request.target.sm, name_of(type));
  if (pin.get("instruction", 16, 0) != 16 || pin.get("instruction", 8, 1) != 8 ||
      pin.get("instruction", instruction_k(type), 2) != instruction_k(type))
    return fmt::format("the instruction for {} is 16x8x{}", name_of(type), instruction_k(type));
  if (pin.get("serial", 1) != 1) return "serial is 1, or left out";
  if (const int alignment = pin.get("alignment", 1);
      !std::has_single_bit(unsigned(alignment)) || alignment * bytes_of(type) > 16)
    return fmt::format("alignment is a power of two up to 16 bytes, which is {} for {}; got {}", 16 / bytes_of(type),
                       name_of(type), alignment);
  return std::nullopt;
}

/// The shapes of a family under the pin, with all but stages and the result's form set.
std::vector<Config> configs_for(const Request& request, const Product& product, bool tensor_cores, int alignment) {
  const Pin& pin = request.pin;
  const int element = bytes_of(product.input);
  Config c{.input = product.input,
           .tensor_cores = tensor_cores,
           .async = request.target.sm >= 80,
           .serial = pin.has("serial")};
  c.a = form_of_a(product, alignment), c.b = form_of_b(product, alignment);
  // Of each warp.
  const std::vector<int> depths = !tensor_cores  ? (element == 4 ? std::vector{16, 32, 8} : std::vector{16})
                                  : element == 8 ? std::vector{16, 32, 8}
                                                 : std::vector{64 / element, 128 / element, 32 / element};
  std::vector<Config> configs;
  std::set<std::array<int, 6>> seen;
  for (const Shape& shape : tensor_cores ? std::span<const Shape>(kMmaShapes) : kSimtShapes) {
    c.tile_m = pin.get("tile", shape.tile_m, 0), c.tile_n = pin.get("tile", shape.tile_n, 1);
    c.warps_m = pin.get("warps", shape.warps_m, 0), c.warps_n = pin.get("warps", shape.warps_n, 1);
    c.warps_k = pin.get("warps", pin.has("warps") ? 1 : shape.warps_k, 2);
    for (const int depth : depths) {
      c.tile_k = pin.get("tile", depth * std::min(c.warps_k, 16), 2);
      if (seen.insert({c.tile_m, c.tile_n, c.tile_k, c.warps_m, c.warps_n, c.warps_k}).second) configs.push_back(c);
    }
  }
  return configs;
}

template <bool TensorCores>
Proposal propose(const Request& request) {
  if (Refusal refusal = refuse_problem(request, TensorCores)) return {.refusals = {*refusal}};
  const auto product = std::make_shared<const Product>(lower_to_product(request.problem));
  const int alignment = request.pin.get("alignment", 16 / bytes_of(product->input));
  const ResultForm whole = form_of_result(*product, alignment), partial = form_of_result(product->partial(), alignment);
  std::vector<Option> options;
  Refusal first_refusal;
  for (Config config : configs_for(request, *product, TensorCores, alignment)) {
    const Cut cut(*product, config);
    config.stages = request.pin.get("stages", config.async ? 3 : 2);
    config.result = whole;
    // What it refuses is too large to lay out.
    const int resident = refuse(config, request.target) ? 1 : resident_blocks(config, cut.steps, request.target);
    for (const int slices :
         split_choices(request, *product, cut.tiles, cut.steps, {1, 2, std::min(resident, 4), resident})) {
      const bool two_passes = slices > 1 && !config.serial;
      config.result = two_passes ? partial : whole;
      Refusal refusal = refuse(config, request.target);
      if (!refusal) refusal = refuse_split(request, *product, cut.tiles, cut.steps, slices, two_passes);
      if (!refusal && config.serial) refusal = refuse_serial(request, cut, config, slices);
      if (!first_refusal) first_refusal = refusal;
      if (refusal) continue;
      Option& option =
          options.emplace_back(Option{config, alignment, request.pin.get("swizzle", cut.tiles_n > 8 ? 8 : 1), slices});
      option.early = two_passes || resident == 1;
      option.cost_us = estimate_us(*product, option, request.target);
    }
  }
  if (options.empty()) return {.refusals = {first_refusal.value()}};
  // Where a faster family can usually run, a few will do.
  const bool is_foremost = TensorCores ? product->input == Type::f64 : request.target.tensor_rate(product->input) == 0;
  keep_cheapest(options, is_foremost ? 24 : TensorCores ? 8 : 3, 1.8);
  Proposal proposal;
  for (const Option& option : options) {
    const auto recipe = [product, option] {
      const auto make = product->input == Type::f64 ? make_pass<double> : make_pass<float>;
      const Config& c = option.config;
      if (c.serial) return Recipe{{make(*product, option)}, serial_bytes(Cut(*product, c), c, option.slices)};
      return split_recipe(*product, option.slices, option.slices > 1,
                          [&](const Product& part) { return make(part, option); });
    };
    proposal.candidates.push_back({kernel_name(option), option.cost_us, recipe});
  }
  return proposal;
}

}  // namespace
}  // namespace tiled

const Family kMma{"mma", "tile warps stages instruction alignment swizzle split serial", tiled::propose<true>};
const Family kSimt{"simt", "tile warps stages alignment swizzle split serial", tiled::propose<false>};

}  // namespace ws
