// The configurations that one loader offers. Each choice takes its pinned value, or else a few good ones.
#include <bit>
#include <cmath>
#include <set>

#include "families/hopper/hopper.hpp"
#include "lowering/views.hpp"
#include "problem/types.hpp"
#include "rewrites/split.hpp"

namespace ws::hopper {
namespace {

constexpr int kMostStages = 16;

struct Shape {
  int tile_m, warps, consumer_groups, resident;
  std::vector<int> widths;
};

const std::vector<Shape>& shapes() {
  static const std::vector<Shape> all{
      {128, 8, 1, 1, {256, 224, 192, 160, 128, 96, 64, 32}},
      {256, 8, 1, 1, {160, 128, 96, 64, 32}},
      {192, 12, 1, 1, {192, 128, 64}},
      {128, 4, 2, 1, {160, 128, 96, 64, 32, 16}},
      {256, 4, 2, 1, {64, 32, 16}},
      {64, 4, 2, 1, {256, 192, 128, 96, 64}},
      {64, 4, 1, 1, {128, 96, 64, 48, 32, 16}},
      {64, 4, 1, 2, {192, 128, 96, 64, 32}},
      {128, 4, 1, 2, {64}},
  };
  return all;
}

/// For a swapped product, whose columns are a few tokens unless its weights are narrow.
std::vector<Shape> swapped_shapes(const ImplicitGemm& gemm) {
  const int grain = std::max(16, 32 / bytes_of(gemm.chain.out));
  const auto fitted = int(std::max<u64>(std::bit_ceil(u64(std::min(gemm.n, 256L))), grain));
  std::vector widths{fitted};
  for (const int width : {192, 128, 64})
    if (width < fitted && 4 * width >= fitted) widths.push_back(width);
  std::vector<Shape> all{{64, 4, 1, 1, widths},
                         {64, 4, 2, 1, widths},
                         {64, 4, 1, 2, widths},
                         {128, 8, 1, 1, widths},
                         {128, 8, 1, 2, widths}};
  if (gemm.has_narrow_weights()) all.insert(all.end(), {{256, 8, 1, 1, widths}, {192, 12, 1, 1, widths}});
  return all;
}

/// Walks one loader's choices, from the tile down to shared memory.
class Search {
 public:
  Search(const Request& request, const ImplicitGemm& gemm, std::vector<Option>& options)
      : request_(request), pin_(request.pin), gemm_(gemm), options_(options) {}

  Refusal run(Load load, int panel, const Refusal& spare_sums) {
    if (load != Load::halo && pin_.has("patch")) return "only the halo loader has a patch";
    has_spare_sums_ = spare_sums.has_value();
    second_pass_reason_ = has_spare_sums_ ? spare_sums : refuse_tensors(gemm_, load);
    const size_t before = options_.size();
    Config config = config_for(gemm_, load);
    config.panel = panel;
    config.grouped_launch = pin_.has("abreast");
    config.trims = !config.grouped_launch;  // whose arguments have no room for the maps
    config.moments = request_.problem.ends_in_moments();
    config.measure = request_.problem.measure();
    std::set<std::array<int, 5>> seen;
    for (const Shape& shape : gemm_.swapped ? swapped_shapes(gemm_) : shapes()) {
      config.tile_m = pin_.get("tile", shape.tile_m, 0);
      config.warps = pin_.get("warps", shape.warps);
      config.consumer_groups = pin_.get("teams", shape.consumer_groups);
      config.resident = pin_.get("resident", shape.resident);
      for (const int width : pin_.choices("tile", widths_of(shape), 1)) {
        config.tile_n = width;
        if (seen.insert({config.tile_m, width, config.warps, config.consumer_groups, config.resident}).second)
          try_tile(config);
      }
    }
    return options_.size() > before ? std::nullopt : refusal_;
  }

 private:
  /// Keeps the refusal of the choice that got furthest: it is the nearest to what a pin meant.
  bool refused(int depth, Refusal refusal) {
    if (!refusal) return false;
    if (depth > refusal_depth_) refusal_depth_ = depth, refusal_ = std::move(refusal);
    return true;
  }

  /// A shape's own, and the narrowest that has all the columns. One wave of long sums takes as long as its tiles are
  /// wide, so it may also have the narrowest that fit in a wave, though a width that is no multiple of 32 is slow to
  /// store.
  std::vector<int> widths_of(const Shape& shape) const {
    constexpr i64 kLongSumBytes = 4 << 10;
    std::vector<int> widths = shape.widths;
    const auto add = [&](i64 width) {
      if (width > shape.widths.back() && width < shape.widths[0]) widths.push_back(int(width));
    };
    add(round_up(gemm_.n, 32L));
    const i64 across = request_.target.multiprocessors / (gemm_.batch * ceil_div<i64>(gemm_.m, shape.tile_m));
    if (shape.warps == 8 && across > 0 && gemm_.k * bytes_of(gemm_.input) >= kLongSumBytes)
      add(round_up(ceil_div(gemm_.n, across), 16L));
    return widths;
  }

  /// Narrower rows, where 128 bytes would be largely zeros.
  std::vector<int> depths(Load load) const {
    if (gemm_.quantised) return quantised_depths(gemm_);
    const i64 channels = channels_of(gemm_, load);
    const int whole = 128 / bytes_of(gemm_.input), half = whole / 2;
    if (gemm_.groups > 1 && load != Load::wgrad) return {int(std::min<i64>(channels & -channels, whole))};
    if (channels <= half) return {channels <= half / 2 ? half / 2 : half};
    if (channels < 4L * whole && (channels - 1) % whole < half) return {whole, half};
    return {whole};
  }

  /// The patch that covers the image in the fewest tiles, and then loads the least border.
  int best_patch_width(Config config) const {
    std::pair<i64, int> least{INT64_MAX, 0};
    int best = 8;
    for (config.patch_w = 8; config.patch_w <= config.tile_m / 8; config.patch_w += 8) {
      if (refuse_shape(config)) continue;
      const std::pair cost{Tiling(gemm_, config).blocks, HaloLayout(config).patch_bytes};
      if (cost <= least) least = cost, best = config.patch_w;
    }
    return best;
  }

  /// A vector for each image, moments or gathering would spill from the fewer registers that twelve warps have. So
  /// would a group's bounds beside the most sums that fp8 may hold.
  bool is_cramped(const Config& c) const {
    if (c.product.group_axis != GroupAxis::none && accumulator_registers(c) > 160) return true;
    const auto per_image = [](const EpilogueTensor& tensor) { return tensor.per == Per::image; };
    return c.warps == 12 && accumulator_registers(c) > 64 &&
           (c.moments || c.gathering.any() || std::ranges::any_of(gemm_.tensors, per_image));
  }

  void try_tile(Config config) {
    if (!pin_.has("tile") && is_cramped(config)) return;
    std::vector<std::pair<int, int>> usual{{1, 1}, {2, 1}, {1, 2}};
    // Clusters of four leave some multiprocessors idle, which only a single short wave can afford.
    const i64 quads =
        gemm_.batch * ceil_div<i64>(gemm_.m, 2L * config.tile_m) * ceil_div<i64>(gemm_.n, 2L * config.tile_n);
    const int room = std::min(request_.target.multiprocessors * 10 / 11 / 4, request_.target.active_clusters(4, 1));
    if (config.load == Load::matrix && quads <= room) usual.emplace_back(2, 2);
    const std::vector<std::pair<int, int>> pinned{{pin_.get("cluster", 1, 0), pin_.get("cluster", 1, 1)}};
    for (const int depth : pin_.choices("tile", depths(config.load), 2)) {
      config.tile_k = depth;
      if (refused(1, refuse_other_order(config))) continue;
      for (const auto& cluster : pin_.has("cluster") ? pinned : usual) {
        std::tie(config.cluster_m, config.cluster_n) = cluster;
        if (config.load == Load::halo) config.patch_w = pin_.get("patch", best_patch_width(config), 1);
        if (refused(1, refuse_shape(config)) || refused(2, refuse_patch_height(config)) ||
            refused(2, refuse_groups(gemm_, config)))
          continue;
        const Tiling tiling(gemm_, config);
        const std::vector<int> splits = config.load == Load::halo ? pin_.choices("split", {1})
                                                                  : split_choices(request_, gemm_, tiling.blocks,
                                                                                  tiling.steps, config.tile_k, {1, 2});
        try_serial({config, band_height(config, tiling)}, tiling);
        if (pin_.has("serial")) continue;
        if (!pin_.has("stream"))
          for (const int slices : splits) try_split({config, band_height(config, tiling), slices}, tiling);
        // A name without the knob must not come to mean a kernel with it.
        if (pin_.has("stream") || !pin_.has("split")) try_stream_k({config, band_height(config, tiling)}, tiling);
      }
    }
  }

  /// A k-block's depth says where fp8 sums are promoted, and how a filter's taps and channels take turns.
  Refusal refuse_other_order(const Config& c) const {
    if (!request_.problem.invariant || (has_plain_sum(c.load) && !is_fp8(c.input))) return std::nullopt;
    const int depth = depths(c.load)[0];
    return c.tile_k == depth ? Refusal() : fmt::format("with invariant=1, a tile's k is {}; got {}", depth, c.tile_k);
  }

  Refusal refuse_patch_height(const Config& c) const {
    if (!pin_.has("patch") || pin_.get("patch", 0) * c.patch_w == c.tile_m) return std::nullopt;
    return fmt::format("patch={}x{} does not have the tile's {} pixels", pin_.get("patch", 0), c.patch_w, c.tile_m);
  }

  /// Makes the tiles in flight a square, which reads the fewest distinct rows and columns.
  int band_height(const Config& c, const Tiling& tiling) const {
    const double square = std::sqrt(double(request_.target.multiprocessors) * c.tile_n / c.tile_m) / c.cluster_m;
    if (gemm_.group_axis == GroupAxis::m) return pin_.get("swizzle", 16);
    return pin_.get("swizzle", c.moments || tiling.clusters_n * c.cluster_n <= 8
                                   ? 1
                                   : int(std::bit_floor(unsigned(1.2 * square) | 1U)));
  }

  void try_stream_k(Option option, const Tiling& tiling) {
    Config& config = option.config;
    config.stream_k = true;
    option.slices = pin_.get("split", int(StreamK::slices_for(tiling, config, request_.target)));
    if (option.slices < 2 || config.load == Load::halo || config.grouped_launch || gemm_.wide ||
        pin_.get("stream", 1) != 1) {
      if (pin_.has("stream"))
        refused(3, "stream=1 needs split=2 or more, no halo or abreast, and sums that s32 can hold");
      return;
    }
    // Unasked, it is offered only where it spares many k-blocks of the even split that fits in a wave.
    constexpr i64 kWorthwhileSteps = 16;
    const StreamK stream(tiling, config, option.slices, request_.target);
    const bool is_uneven = stream.long_steps > ceil_div<i64>(tiling.steps, option.slices);
    if (pin_.has("stream") || (is_uneven && tiling.steps / (option.slices - 1) - stream.long_steps >= kWorthwhileSteps))
      try_split(option, tiling);
  }

  /// Split-K among the blocks of a cluster.
  void try_serial(Option option, const Tiling& tiling) {
    constexpr int kLargestCluster = 8;
    Config& c = option.config;
    const bool is_asked = pin_.has("serial");
    // A name without the knob must not come to mean a kernel with it.
    if (!is_asked && (pin_.has("split") || !gemm_.swapped)) return;
    const bool is_legal = gemm_.swapped && !gemm_.wide && c.cluster_m * c.cluster_n * c.consumer_groups == 1 &&
                          pin_.get("serial", 1) == 1 && !pin_.has("stream");
    for (const int slices : pin_.choices("split", {2})) {
      option.slices = c.product.cluster_k = slices;
      if (!is_legal || slices == 1 || slices > kLargestCluster) {
        if (is_asked)
          refused(
              3, "serial=1 takes swap=1, cluster=1x1, teams=1, split=2 to 8, no stream, and sums that cannot overflow");
      } else if (is_asked || tiling.blocks * slices <= request_.target.multiprocessors * c.resident) {
        try_split(option, tiling);
      }
    }
  }

  void try_split(Option option, const Tiling& tiling) {
    Config& config = option.config;
    if (option.slices > 1 && config.load == Load::halo) {
      refused(3, "the halo loader cannot split a sum");
      return;
    }
    const bool is_serial = config.product.cluster_k > 1, is_split = option.slices > 1 && !is_serial;
    option.ragged = !is_split && second_pass_reason_;
    const bool direct = option.ragged && !has_spare_sums_ && config.load != Load::halo && config.chain.out != Type::f64;
    const int usual = is_split || option.ragged ? 2 : 1;
    for (const int passes : pin_.choices("passes", direct ? std::vector{1, 2} : std::vector{usual})) {
      if (pin_.has("passes") && !(option.ragged && (passes == 2 || (passes == 1 && direct))))
        refused(3,
                "passes is for a result that TMA cannot write, at split=1: 2, or 1 without the halo loader or an f64 "
                "result");
      else if (is_serial && passes == 2) refused(3, "serial=1 takes one pass");
      else try_passes(option, tiling, passes == 2);
    }
  }

  void try_passes(Option option, const Tiling& tiling, bool two_passes) {
    Config& config = option.config;
    option.two_passes = two_passes;
    if (option.ragged && !two_passes) {
      const ResultForm form = form_of_result(gemm_, 16);
      config.direct = {!form.along_rows            ? form.vector
                       : is_half(config.chain.out) ? row_vector(gemm_)
                                                   : 1,
                       form.along_rows, form.flat};
    }
    if (config.moments && refused(3, refuse_moments(request_, gemm_, option))) return;
    if (refused(3, refuse_overflow(gemm_, tiling.steps, config.tile_k, option.slices))) return;
    Refusal refusal = refuse_split(request_, gemm_, tiling.blocks, tiling.steps, option.slices, option.two_passes);
    if (refusal && second_pass_reason_ && two_passes)
      refusal = fmt::format("{}, so it takes a second pass; {}", *second_pass_reason_, *refusal);
    if (refused(3, refusal)) return;
    if (option.two_passes) {
      config.chain = {accumulator_type(config.input)};
      config.unbatched_maps = 0;
    } else {
      config.spare_fragments = spare_fragments(config);
    }
    // Staging for the whole tile frees the warps soonest, and less of it leaves room for more stages.
    const int boxes = Layout(config).boxes, least = boxes % 2 == 0 && boxes > 2 ? 2 : 1;
    int stages = 0;
    for (const int staging : pin_.choices("staging", {boxes, least, 1})) {
      config.staging = staging;
      config.stages = pin_.get("stages", stages_that_fit(config));
      if (config.stages <= stages || refused(4, refuse_memory(config, request_.target))) continue;
      add(option);
      if (!pin_.has("stages")) try_sparing_l1(option);
      stages = config.stages;
      if (stages >= (staging == boxes ? 6 : 3)) break;
    }
  }

  /// Leaving them out takes a second copy of the steps, which only a costly activation repays.
  int spare_fragments(const Config& c) const {
    constexpr int kLeastCost = 10;
    const i64 spare = c.tile_n - gemm_.n;
    return gemm_.epilogue_cost >= kLeastCost && !c.moments && spare > 0 && spare < Layout(c).box_columns
               ? int(spare / 16)
               : 0;
  }

  /// Loads of under 16 bytes wait in L1, which has only what shared memory leaves.
  void try_sparing_l1(Option option) {
    constexpr int kLeastStages = 3;
    Config& c = option.config;
    const Layout layout(c);
    const auto is_narrow = [](int bytes) { return bytes > 0 && bytes < 16; };
    const bool loads_through_l1 = is_narrow(c.gathering.a) || is_narrow(c.gathering.b) ||
                                  (layout.inputs > 0 && is_narrow(c.direct.vector * bytes_of(c.chain.out)));
    if (!loads_through_l1 || layout.total <= kSharedBytesBesideL1) return;
    c.stages -= ceil_div(layout.total - kSharedBytesBesideL1, layout.stage_bytes);
    if (c.stages >= kLeastStages) add(option);
  }

  void add(Option option) {
    option.estimate = option.config.moments ? estimate_with_moments(request_, gemm_, option)
                                            : estimate_of(gemm_, option, request_.target);
    options_.push_back(option);
  }

  int stages_that_fit(Config config) const {
    config.stages = 0;
    const Layout fixed(config);
    return std::clamp((shared_budget(config, request_.target) - fixed.total) / (fixed.stage_bytes + 16), 2,
                      kMostStages);
  }

  const Request& request_;
  const Pin& pin_;
  const ImplicitGemm& gemm_;
  std::vector<Option>& options_;
  Refusal second_pass_reason_, refusal_;
  bool has_spare_sums_ = false;
  int refusal_depth_ = 0;
};

}  // namespace

Refusal search_configs(const Request& request, const ImplicitGemm& gemm, Load load, std::vector<Option>& options,
                       int panel, const Refusal& spare_sums) {
  return Search(request, gemm, options).run(load, panel, spare_sums);
}

}  // namespace ws::hopper
