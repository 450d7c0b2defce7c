// The configuration, shared-memory layout and arguments of the Hopper kernel.
#pragma once
#include "abi/chain.hpp"
#include "abi/moments.hpp"
#include "abi/quantised.hpp"
#include "abi/tiles.hpp"
#include "abi/views.hpp"

namespace ws::hopper {

/// How A reaches shared memory.
enum class Load : u8 {
  matrix,  ///< A is a matrix.
  im2col,  ///< TMA gathers A once per filter tap.
  halo,    ///< A patch of the image and its border are loaded once; each tap is a shifted view of it.
  wgrad,   ///< As im2col, but pixels run along K, and taps and channels are the rows.
};

/// How warps move the epilogue's tensors themselves, where TMA cannot.
struct DirectStore {
  int vector = 0;                         ///< neighbours in one access; 0 leaves it to TMA
  bool along_rows = false, flat = false;  ///< as in ResultForm
};

/// What then stands in the place of each of their tensor maps.
struct DirectTensor {
  View view;
  IndexDecomposition rows;
};
static_assert(sizeof(DirectTensor) <= sizeof(TensorMap));

/// The arguments' tensor maps. After these come the chain's inputs, its outputs, and any for A's and B's edges.
enum Map : int { kMapA, kMapB, kMapOut, kMapC, kMapInputs };

/// The bytes in each copy of an operand that warps bring in, or 0 where TMA does.
struct Gathering {
  int a = 0, b = 0;

  WS_INLINE constexpr int of(Map operand) const { return operand == kMapA ? a : b; }
  WS_INLINE constexpr bool any() const { return a > 0 || b > 0; }
};
constexpr int kGatheringWarps = 3;  ///< the rest of the producer's warpgroup

/// What then stands in the place of its tensor map.
struct GatheredMatrix {
  Address address = 0;
  i64 pitch = 0, plane_stride = 0;
  int lines = 0, length = 0;  ///< a line is `length` contiguous elements
};
static_assert(sizeof(GatheredMatrix) <= sizeof(TensorMap));

/// Where warpgroups write the moments of their rows. It follows the tensor maps.
struct MomentsTarget {
  norm::Carrying carrying;                ///< over the tiles along m
  int images = 0, height = 0, width = 0;  ///< of the result
};
static_assert(sizeof(MomentsTarget) <= sizeof(TensorMap));

/// What sets a quantised, swapped or grouped GEMM apart.
struct Product {
  bool quantised = false;  ///< the operands are then as `a` and `b` say, and the input type is that of the sums' kind
  StoredForm a, b;
  bool swapped = false;  ///< A is the problem's B: the weights
  int cluster_k = 1;     ///< blocks of a cluster that split one tile's sum
  GroupAxis group_axis = GroupAxis::none;
  int most_groups = 0;  ///< a power of two, from 32

  /// Whether A is narrow, and is decoded to 16 bits in registers.
  WS_INLINE constexpr bool decodes() const { return quantised && is_half(b.type); }
  WS_INLINE constexpr bool is_scaled() const { return a.is_scaled() || b.is_scaled(); }
  /// Whether ProductExtras follow the tensor maps.
  WS_INLINE constexpr bool has_extras() const { return is_scaled() || group_axis != GroupAxis::none; }
};
static_assert(sizeof(ProductExtras) <= sizeof(TensorMap));

/// How often the halo loader repeats the image's pixels along each axis.
struct Upsampling {
  int d = 1, h = 1, w = 1;
  int lead = 0;  ///< columns that are loaded in front of a patch, whose first may be any repeat of its pixel

  WS_INLINE constexpr bool any() const { return d > 1 || h > 1 || w > 1; }
};

struct Config {
  Load load = Load::matrix;
  Type input = Type::f16;
  int tile_m = 0, tile_n = 0, tile_k = 0;
  int warps = 4;                     ///< that share one tile
  int consumer_groups = 1;           ///< 2 is ping-pong: one's epilogue hides behind the other's main loop
  int cluster_m = 1, cluster_n = 1;  ///< blocks along m share B by multicast; blocks along n share A
  int stages = 0;
  int staging = 0;                            ///< boxes of the result that a warp can hold in shared memory
  int widest_box = 64;                        ///< columns, which the epilogue holds in registers together
  int resident = 1;                           ///< blocks that fit on a multiprocessor
  bool a_along_m = false, b_along_n = false;  ///< the contiguous axis, when it is not k
  int axes = 2;                               ///< that im2col walks
  int patch_w = 0, window_h = 0, window_w = 0, dilation_h = 0, dilation_w = 0;  ///< halo only
  Upsampling upsampling;
  Chain chain;
  Product product;
  bool grouped_conv = false;  ///< a tile's columns say which of the image's channels it reads
  DirectStore direct;
  bool grouped_launch = false;  ///< a launch takes several problems, each with arguments and blocks of its own
  u32 unbatched_maps = 0;       ///< a bit for each input of the epilogue that all batches (for halo, all images) share
  int patches = 2;              ///< that the halo loader has in flight
  bool moments = false;         ///< the epilogue also measures the result
  Measure measure = Measure::moments;
  int panel = 64;         ///< rows of A that lie together along m; for the wgrad loader, they are under one tap
  bool stream_k = false;  ///< a cluster takes either one tile's slice, or the short last slices of several
  bool trims = false;     ///< tiles load nothing past an operand's edge, which takes two more tensor maps
  Gathering gathering;
  bool k_in_planes = false;  ///< the matrix loader's sum runs on from one plane into the next
  int spare_fragments = 0;   ///< of 16 columns, that end a tile's last box and lie past the result
};

/// The widest swizzle whose rows divide `bytes`.
WS_INLINE constexpr int row_bytes_for(int bytes) { return smaller(bytes & -bytes, 128); }

/// Whether a warpgroup's two blocks of 64 rows take turns in the same accumulators, which leaves fp8 room for a larger
/// tile.
WS_INLINE constexpr bool promotes_in_turn(const Config& c) {
  return is_fp8(c.input) && c.load == Load::matrix && c.tile_m == 256 && c.warps == 8 && c.tile_n > 96 &&
         c.product.group_axis == GroupAxis::none;
}

/// A consumer thread's registers for accumulators. fp8 has totals as well as the tensor cores' sums.
WS_INLINE constexpr int accumulator_registers(const Config& c) {
  const int sums = c.tile_m * c.tile_n / (32 * c.warps);
  return sums + (!is_fp8(c.input) ? 0 : promotes_in_turn(c) ? sums / 2 : sums);
}

constexpr int kPrefetchedWeights = 4;  ///< k-blocks that start towards L2 before the previous kernel has ended
constexpr int kBoxRows = 16;           ///< each warp stores its own rows, so an epilogue needs no barrier between warps

WS_INLINE constexpr int maps_for(const Chain& chain) { return kMapInputs + chain.inputs() + chain.outputs(); }
WS_INLINE constexpr int edge_map(const Chain& chain, Map operand) { return maps_for(chain) + operand; }

/// The moments of one warp's rows: the numbers for each column, and a count.
WS_INLINE constexpr int strip_bytes(const Config& c) { return c.moments ? 4 * int(c.measure) * c.tile_n + 16 : 0; }

/// The sums that the first block of a cluster takes from the others along k. They follow their barrier.
WS_INLINE constexpr int slice_bytes(const Config& c) { return (c.product.cluster_k - 1) * c.tile_m * c.tile_n * 4; }

/// The halo loader's patch of the image, with its border.
struct HaloLayout {
  int height, width, patch_bytes;

  WS_INLINE constexpr explicit HaloLayout(const Config& c)
      : height(c.tile_m / c.patch_w + (c.window_h - 1) * c.dilation_h),
        width(round_up(c.upsampling.lead + c.patch_w + (c.window_w - 1) * c.dilation_w, width_unit(c))),
        patch_bytes(round_up(height * width * c.tile_k * bytes_of(c.input), 1024)) {}

  /// With upsampling each row is a box of its own, which has all of a pixel's repeats and starts on 128 bytes.
  WS_INLINE static constexpr int width_unit(const Config& c) {
    return c.upsampling.any() ? larger(c.upsampling.w, 128 / (c.tile_k * bytes_of(c.input))) : 1;
  }
};

/// One operand's scales in a stage: for each run of terms, one for each run of rows or columns.
struct ScaleTile {
  int outer_run, k_run, across, bytes;

  WS_INLINE constexpr ScaleTile(const StoredForm& form, int extent, int tile_k)
      : outer_run(larger(smaller(form.outer_run, extent & -extent), 1)),
        k_run(larger(smaller(form.k_run, tile_k), 1)),
        across(extent / outer_run),
        bytes(form.is_scaled() ? round_up(4 * across * (tile_k / k_run), 16) : 0) {}

  WS_INLINE constexpr u32 offset(u32 outer, u32 k) const { return 4 * (k / k_run * across + outer / outer_run); }
};

/// The bytes of one of A's rows in a k-block.
WS_INLINE constexpr int a_depth_bytes(const Config& c) {
  return c.product.decodes() ? c.tile_k / packing_of(c.product.a.type) : c.tile_k * bytes_of(c.input);
}

/// What A's loader takes of a block.
struct LoaderNeeds {
  int stage_bytes = 0;
  int own_bytes = 0;  ///< of shared memory outside the stages
  int own_warps = 0;  ///< beside the producer
  int copiers = 0;    ///< threads of those warps that write to each stage too

  WS_INLINE static constexpr LoaderNeeds of(const Config& c) {
    if (c.load == Load::halo) return {.own_bytes = c.patches * HaloLayout(c).patch_bytes, .own_warps = 1};
    const int copying_warps = c.gathering.any() ? kGatheringWarps : int(c.product.is_scaled());
    return {.stage_bytes = c.tile_m * a_depth_bytes(c), .own_warps = copying_warps, .copiers = 32 * copying_warps};
  }
};

/// All that follows from a Config. Offsets are bytes from the start of shared memory.
struct Layout {
  int blocks_m;  ///< 64-row instructions per warpgroup
  int consumer_warps, threads = 0;
  bool uses_setmaxnreg;
  int k_bytes;
  int a_row, b_row;  ///< bytes in a swizzled row
  int a_bytes, b_bytes;
  ScaleTile a_scales, b_scales;  ///< which follow A and B in a stage
  int stage_bytes;
  int box_row, box_columns, box_bytes, boxes;  ///< `boxes` make up one warp's share of a tile
  bool transposed;                             ///< a box is stored column by column
  int inputs, outputs, first_input, planes, warp_staging, maps;
  int loader, staging, strips, group_table, slices, barriers, loader_barriers, total;

  WS_INLINE constexpr explicit Layout(const Config& c)
      : blocks_m(c.tile_m / (16 * c.warps)),
        consumer_warps(c.warps * c.consumer_groups),

        // A quarter of a multiprocessor holds 512 registers a lane. Past two warps on it, large accumulators fit
        // only if the producers, padded to a whole warpgroup, give theirs away.
        uses_setmaxnreg(consumer_warps > 4 && accumulator_registers(c) > 64),
        k_bytes(c.tile_k * bytes_of(c.input)),
        a_row(c.a_along_m ? 2 * c.panel : a_depth_bytes(c)),
        b_row(c.b_along_n ? row_bytes_for(c.tile_n * 2) : smaller(k_bytes, 128)),
        a_bytes(LoaderNeeds::of(c).stage_bytes),
        b_bytes(c.tile_n * k_bytes),
        a_scales(c.product.a, c.tile_m, c.tile_k),
        b_scales(c.product.b, c.tile_n, c.tile_k),
        stage_bytes(round_up(a_bytes + b_bytes + a_scales.bytes + b_scales.bytes, 1024)),
        box_row(row_bytes_for(smaller(c.tile_n & -c.tile_n, c.widest_box) * bytes_of(c.chain.out))),
        box_columns(box_row / bytes_of(c.chain.out)),
        box_bytes(kBoxRows * box_row),
        boxes(blocks_m * c.tile_n / box_columns),
        transposed(c.direct.along_rows && is_half(c.chain.out)),
        inputs(c.chain.inputs()),
        outputs(c.chain.outputs()),
        // The result overwrites the first input, unless that is measured with it.
        first_input(int(c.moments && c.measure == Measure::joint && inputs == 1)),
        planes(larger(first_input + inputs, 1) + outputs),
        warp_staging(planes * c.staging * box_bytes),
        maps(maps_for(c.chain) + (c.trims ? 2 : 0)),
        loader(c.stages * stage_bytes),
        staging(loader + LoaderNeeds::of(c).own_bytes),
        strips(staging + consumer_warps * warp_staging),
        group_table(strips + consumer_warps * strip_bytes(c)),
        slices(group_table + 8 * c.product.most_groups),
        barriers(slices + (c.product.cluster_k > 1 ? 16 + slice_bytes(c) : 0)),
        loader_barriers(barriers + 8 * 2 * c.stages),
        total(loader_barriers + 8 * (2 * c.patches + consumer_warps)) {
    threads = 32 * (consumer_warps + (uses_setmaxnreg ? 4 : 1 + LoaderNeeds::of(c).own_warps));
  }
};

/// One axis of a convolution: output position p and tap r read input p * stride + r * dilation + origin.
struct LoaderAxis {
  Divisor outputs;  ///< positions along the axis; for the halo loader's h and w, patches
  Divisor window;
  int stride = 1, dilation = 1, origin = 0;
  int plane_step = 0;  ///< in B, from one tap to the next
};

/// A vector of the epilogue. Strides are in bytes.
struct Vector {
  Address address = 0;
  i64 stride = 0;
  i64 outer_stride = 0;  ///< between batches, which are a convolution's groups; for Per::image, between images
};

/// The operands that a block loads for its first tile only. Its other tiles read them where that one left them.
struct Kept {
  bool a = false, b = false;
};

/// In NCHW, A is the filters.
WS_INLINE constexpr bool can_keep_a(const Config& c) { return c.load == Load::matrix && c.b_along_n; }
/// A loop that decodes is bound by its instructions, and has none to spare for finding B's stage.
WS_INLINE constexpr bool can_keep_b(const Config& c) { return !c.product.decodes(); }

struct Params {
  TileOrder order;  ///< of whole clusters
  int m = 0, n = 0;
  Kept kept;
  Divisor taps;                  ///< k-blocks that each block of channels takes, or with `k_in_planes`, each plane
  int first_plane = 0;           ///< of B: a flipped filter is read backwards
  int a_batch = 0, b_batch = 0;  ///< planes from one batch to the next: 0 for an operand that they share
  LoaderAxis axes[3];            ///< d, h, w
  Vector vectors[kMaxVectors];
  Scalars<float> scalars;
  int images = 1;
  Divisor band;                     ///< the columns of one group, or for the wgrad loader the rows of one tap
  int channels = 0;                 ///< of a group
  int first_block = 0, blocks = 0;  ///< of the launch, that take this problem
};

template <int Maps>
struct Arguments {
  Params params;
  TensorMap maps[Maps];
};

constexpr int kArgumentBytes = 4096;
static_assert(sizeof(Params) <= 512, "four problems must fit in a grouped_conv launch");

/// Whose arguments a launch can carry.
WS_INLINE constexpr int problems_that_fit(int maps) {
  return kArgumentBytes / int(sizeof(Arguments<1>) + (maps - 1) * sizeof(TensorMap));
}

}  // namespace ws::hopper
