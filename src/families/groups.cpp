// The groups family: depthwise convolution and narrow groups, on tensor cores.
#include "abi/groups.hpp"

#include <bit>
#include <cmath>
#include <memory>
#include <set>

#include "core/types.hpp"
#include "families/spelling.hpp"
#include "families/views.hpp"
#include "families/windows.hpp"

namespace ws {
namespace groups {
namespace {

constexpr i64 kWidestGroup = 32, kWidestWindow = 32;
constexpr int kMostRows = 16, kMostWarps = 16;

Refusal refuse_problem(const Request& request) {
  const Problem& p = request.problem;
  if (Refusal refusal = refuse_sliding(request)) return refusal;
  if (request.target.sm < 80) return fmt::format("cp.async needs sm_80; this GPU is sm_{}", request.target.sm);
  if (!is_half(p.dtype)) return fmt::format("takes f16 and bf16; got {}", name_of(p.dtype));
  if (p.c != p.k || p.c % 8 != 0 || p.c / p.groups > kWidestGroup || !std::has_single_bit(u64(p.c / p.groups)))
    return fmt::format("takes c = k, a multiple of 8, in groups of 1, 2, 4, 8, 16 or 32; got c={} k={} groups={}", p.c,
                       p.k, p.groups);
  for (const Axis& axis : p.axes)
    if (std::max({axis.reach(), axis.stride, axis.dilation}) > kWidestWindow)
      return fmt::format("windows and strides may span {} pixels; got {} and {}", kWidestWindow, axis.reach(),
                         axis.stride);
  if (request.pin.get("tile", 16, 2) != 16 || request.pin.get("warps", 1, 2) != 1)
    return "a tile's k is one instruction's 16, and warps do not divide it";
  return std::nullopt;
}

/// A patch is several rows high, so a batch of sequences is taken as the rows of one image.
Product with_images_as_rows(Product product) {
  for (const Slide& s : std::span(product.slides).first(2))
    if (s.size != 1 || s.outputs > 1 || s.taps > 1 || s.origin != 0) return product;
  const i64 images = std::exchange(product.a.outer.extents[0], 1);
  product.slides[1] = {.size = images, .outputs = images, .pixel_stride = product.image_stride};
  return product;
}

/// The fields that the product dictates.
Config config_for(const Product& product) {
  Config c{.input = product.input, .group = int(product.taps().extents[3]), .result = form_of_result(product, 8)};
  for (int axis = 0; axis < 3; ++axis) {
    const Slide& s = product.slides[axis];
    c.window[axis] = int(s.taps), c.stride[axis] = axis == 0 ? 1 : int(s.stride), c.dilation[axis] = int(s.dilation);
  }
  const Factor& b = product.b;
  Alignment alignment(b.depth.strides[3] == 2 ? product.align : 2);
  for (const i64 bytes : {b.offset, b.batch_stride, b.outer.strides[3], 2L * c.group}) alignment.add(bytes);
  alignment.add(b.depth, 3);
  c.filter_vector = std::min(alignment.elements(2), 8);
  c.packed_filters = product.align >= 16 && b.offset == 0 && (product.k == 1 || b.depth.single_stride() == 2) &&
                     (c.group == 1 || b.outer.strides[3] == 2 * product.k) &&
                     (product.groups == 1 || b.batch_stride == 2 * product.k * c.group);
  return c;
}

Refusal refuse(const Product& product, const Config& c, const Request& request) {
  const int across = ceil_div(c.patch_w, 16), warps = c.warps_m * (c.tile_n / 8);
  if (c.tile_n % std::max(c.group, 8) != 0)
    return fmt::format("a tile's n is a multiple of 8, and of a group's {} channels; got {}", c.group, c.tile_n);
  if (c.warps_m > kMostWarps || warps > kMostWarps || request.pin.get("warps", c.tile_n / 8, 1) != c.tile_n / 8)
    return fmt::format("a warp takes 8 of the tile's {} channels, and a block has at most {} warps", c.tile_n,
                       kMostWarps);
  const int down = c.patch_w == 8 ? 2 * c.warps_m : c.warps_m / across;
  if ((c.patch_w != 8 && (c.patch_w % 16 != 0 || c.warps_m % across != 0)) || c.patch_h % down != 0 ||
      c.patch_h / down > kMostRows)
    return fmt::format("a warp takes up to {} rows of 16 pixels, or twice as many of 8, and {} cannot share {}x{} so",
                       kMostRows, c.warps_m, c.patch_h, c.patch_w);
  if (const int pixels = request.pin.get("tile", c.patch_h * c.patch_w); pixels != c.patch_h * c.patch_w)
    return fmt::format("patch={}x{} does not have the tile's {} pixels", c.patch_h, c.patch_w, pixels);
  // In a double first: Layout counts in 32 bits.
  const double inputs = double(c.window[0]) * span_of(c.patch_h, c.window[1], c.stride[1], c.dilation[1]) *
                        span_of(c.patch_w, c.window[2], c.stride[2], c.dilation[2]);
  if (2 * c.tile_n * (inputs + double(product.k)) > request.target.shared_per_block ||
      Layout(c).total > request.target.shared_per_block)
    return fmt::format("a patch of {}x{} pixels and its filters take more than a block's {} bytes of shared memory",
                       c.patch_h, c.patch_w, request.target.shared_per_block);
  if (double(patch_count(product, c.patch_h, c.patch_w)) * double(ceil_div<i64>(product.n, c.tile_n)) > kMaxIndex)
    return "it would take more blocks than a launch can hold";
  return std::nullopt;
}

i64 blocks_of(const Product& product, const Config& c) {
  return patch_count(product, c.patch_h, c.patch_w) * ceil_div<i64>(product.n, c.tile_n);
}

int instructions_per_row(const Config& c) {
  return ceil_div(c.window[0] * c.window[2] * ceil_div(c.group, 8), 2) * c.window[1];
}

/// What a thread is held to. Left free, the compiler would fetch every row at once, and fewer blocks would fit.
int registers(const Config& c, const Target& target) {
  const int held = c.packed_filters || c.filter_vector > 1 ? 0 : 16, spare = target.sm >= 100 ? 32 : 0;
  return spare + round_up(std::max(4 * Layout(c).rows + 2 * c.window[1] + 32, 64 + held + 4 * c.result.chain.size), 8);
}

/// Times are in a multiprocessor's clocks until the last line.
double estimate_us(const Product& product, const Config& c, const Target& target) {
  const Layout layout(c);
  const double warps = layout.threads / 32.0, pairs = double(instructions_per_row(c)) / c.window[1];
  const double loads = c.window[0] * layout.span_h * layout.span_w * layout.chunks / 32.0;
  const double filters = c.tile_n * double(product.k) / (c.packed_filters ? 8 : c.filter_vector) / 32,
               runs = warps * layout.rows / 2;
  const double fetched = span_of(layout.rows, c.window[1], c.stride[1], c.dilation[1]);
  const double multiplies = warps * instructions_per_row(c) * layout.rows;
  const double shared = warps * pairs * (4 * fetched + 2 * c.window[1]) + (c.tile_n < 32 ? 16 : 10) * loads + 24 * runs;
  const double issued = 10 * loads + 25 * filters + multiplies + warps * (220 + pairs * (fetched + 12 * c.window[1])) +
                        runs * (40 + 8 * c.result.chain.size) * (1 + 2.0 / c.result.vector);
  const double busy = std::hypot(std::max(multiplies * 3300 / target.tensor_rate(c.input), shared), issued / 4);
  const double alone = 1800 + (2 * issued + 6 * multiplies) / warps;
  const auto blocks = double(ceil_div<i64>(blocks_of(product, c), target.multiprocessors));
  const double resident = target.resident_blocks(layout.threads, registers(c, target), layout.total);
  const double clocks = std::hypot(blocks * busy, std::max(blocks / resident, 1.0) * alone);
  // A tile that takes a small part of each pixel wastes much of the memory's sectors and bursts.
  const double waste = c.tile_n >= product.n ? 1 : c.tile_n == 8 ? 2.5 : c.tile_n == 16 ? 1.4 : 1;
  return 1 + std::hypot(1e-3 * clocks / target.clock_ghz, 0.9e-3 * waste * product.bytes / target.sustained_gbps());
}

Recipe make_recipe(const Product& product, const Config& c, const Target& target) {
  PassBuilder<Arguments> pass;
  bind_windows(pass, pass.arguments.windows, product, c.patch_h, c.patch_w);
  pass.arguments.tiles_n = Divisor::of(ceil_div<i64>(product.n, c.tile_n));
  bind_result(pass, pass.arguments.result, product, c.result);
  const Layout layout(c);
  const i64 blocks = blocks_of(product, c);
  pass.describe(work_of(product, blocks, {c.patch_h * c.patch_w, c.tile_n, 16}, instructions_per_row(c), 1));
  const KernelText text{
      .entry = fmt::format("groups_{}_{}x{}x{}", name_of(c.input), c.patch_h, c.patch_w, c.tile_n),
      .includes = {"groups.cuh"},
      .space = "groups",
      .config = fmt::format(
          ".input = {}, .group = {}, .patch_h = {}, .patch_w = {}, .tile_n = {}, .warps_m = {},\n"
          "    .window = {{{}}}, .stride = {{{}}}, .dilation = {{{}}}, .filter_vector = {}, .packed_filters = {},\n"
          "    .result = {}",
          spell(c.input), c.group, c.patch_h, c.patch_w, c.tile_n, c.warps_m, fmt::join(c.window, ", "),
          fmt::join(c.stride, ", "), fmt::join(c.dilation, ", "), c.filter_vector, c.packed_filters, spell(c.result)),
      .threads = layout.threads,
      // Each quarter of a multiprocessor has its own 512 registers a lane.
      .resident = std::max(512 / registers(c, target) * 128 / layout.threads, 1)};
  return {{pass.finish(text.source(), {blocks, layout.threads, 1, layout.total})}};
}

/// The usual shapes, or what the pin makes of them.
std::vector<Config> configs_for(const Product& product, const Pin& pin) {
  std::vector<Config> configs;
  std::set<std::array<int, 4>> seen;
  Config c = config_for(product);
  for (const int channels : pin.choices("tile", {32, 64, 48, 96, 16, 8}, 1)) {
    for (const int warps : pin.choices("warps", channels > 16 ? std::vector{1, 2} : std::vector{2, 4})) {
      for (const int width : pin.choices("patch", {16, 8, 32}, 1)) {
        for (const int rows : {2, 4, 7, 8, 14, 16}) {
          const int height = std::max(pin.get("tile", 16 * rows * warps) / width, 1);
          c.patch_h = pin.get("patch", height), c.patch_w = width, c.tile_n = channels, c.warps_m = warps;
          if (seen.insert({c.patch_h, width, channels, warps}).second) configs.push_back(c);
        }
      }
    }
  }
  return configs;
}

Proposal propose(const Request& request) {
  if (Refusal refusal = refuse_problem(request)) return {.refusals = {*refusal}};
  const auto product =
      std::make_shared<const Product>(with_images_as_rows(with_groups_as_columns(lower_to_product(request.problem))));
  if (image_vector(*product) < 8)
    return {.refusals = {"the image's channels must be contiguous and aligned to 16 bytes"}};
  struct Option {
    Config config;
    double cost_us;
  };
  std::vector<Option> options;
  Refusal first_refusal;
  for (const Config& c : configs_for(*product, request.pin)) {
    const Refusal refusal = refuse(*product, c, request);
    if (!refusal) options.push_back({c, estimate_us(*product, c, request.target)});
    else if (!first_refusal) first_refusal = refusal;
  }
  if (options.empty()) return {.refusals = {first_refusal.value()}};
  keep_cheapest(options, 36, 1.6);
  Proposal proposal;
  for (const Option& option : options) {
    const Config& c = option.config;
    proposal.candidates.push_back({fmt::format("groups:tile={}x{}x16,patch={}x{},warps={}x{}x1", c.patch_h * c.patch_w,
                                               c.tile_n, c.patch_h, c.patch_w, c.warps_m, c.tile_n / 8),
                                   option.cost_us,
                                   [product, c, target = request.target] { return make_recipe(*product, c, target); }});
  }
  return proposal;
}

}  // namespace
}  // namespace groups

const Family kGroups{"groups", "tile patch warps split", groups::propose};

}  // namespace ws
