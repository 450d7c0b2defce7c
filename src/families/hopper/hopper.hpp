// The parts of the hopper family: tensor maps, the rules for a configuration, its cost and its launch.
#pragma once
#include "abi/hopper.hpp"
#include "plan/family.hpp"
#include "plan/spelling.hpp"
#include "rewrites/packing.hpp"

namespace ws::norm {
struct StoredMoments;
}

namespace ws::hopper {

/// A configuration, with the choices that are run-time arguments.
struct Option {
  Config config;
  int swizzle = 1, slices = 1;
  bool two_passes = false;   ///< raw sums go to the workspace, and a second pass finishes them
  bool ragged = false;       ///< TMA cannot write the result, so it takes that or `direct`
  bool names_panel = false;  ///< there was a choice of panels
  Estimate estimate;
};

/// How a configuration cuts up a product. Tiles are counted in whole clusters. With groups, the counts are usual ones.
struct Tiling {
  i64 clusters_m, clusters_n, matrices, steps, blocks;

  Tiling(const ImplicitGemm& gemm, const Config& config);
};

/// Stream-K for less than a wave of tiles. Each tile has some long slices, with a cluster for each. The clusters that
/// are left over share what remains of all the sums.
struct StreamK {
  i64 long_steps = 0, clusters = 0;

  /// `slices` count the short one. On a GPU that leaves no cluster over, they are an ordinary even split.
  StreamK(const Tiling& tiling, const Config& config, i64 slices, const Target& target);

  /// The count that fills one wave.
  static i64 slices_for(const Tiling& tiling, const Config& config, const Target& target);
};

/// The most that a block may take and leave L1 room for loads of under 16 bytes.
constexpr int kSharedBytesBesideL1 = 163 << 10;

/// Whether the sum runs along one plain axis of B, rather than over a filter's taps and channels.
constexpr bool has_plain_sum(Load load) { return load == Load::matrix || load == Load::wgrad; }
/// The terms between one tap, or plane, and the next.
i64 channels_of(const ImplicitGemm& gemm, Load load);

/// A filter's taps, as some of a stack of evenly spaced planes. A phase's skip those of the other phases.
struct TapPlanes {
  i64 count = 1, stride = 0;
  std::array<i64, 3> steps{};  ///< planes from one tap to the next along d, h and w
  i64 last_tap = 0, group_step = 0;

  explicit TapPlanes(const ImplicitGemm& gemm);
};

/// Why this loader cannot take the product, however its factors lie in memory.
Refusal refuse_loader(const ImplicitGemm& gemm, Load load);
/// A 1x1 convolution whose result has its pixels contiguous, as one product for each image: filters by pixels.
std::optional<ImplicitGemm> filters_as_rows(const ImplicitGemm& gemm);
/// Whether a convolution's groups fill whole tiles, and so can lie side by side along n. Others are batches, whose
/// ragged ends TMA fills with zeros.
bool has_whole_groups(const ImplicitGemm& gemm);
/// The product as a loader that takes it sees it: with filters as rows, or with its groups in one of those two ways.
ImplicitGemm seen_by(Load load, const ImplicitGemm& gemm);
/// Marks the matrices that warps are to copy: those that they can and TMA cannot, or is slow to. If `insists`, and
/// there are none, it marks the first that they can. Gives nothing if none is marked.
std::optional<ImplicitGemm> with_gathering(ImplicitGemm gemm, bool insists);
GatheredMatrix gathered_matrix(const ImplicitGemm& gemm, const GemmOperand& factor);
/// Why the matrix loader cannot read such planes where they lie. They are never packed.
Refusal refuse_planes(const ImplicitGemm& gemm);
/// Packs those factors that TMA cannot read where they lie.
/// With `may_upsample`, the halo loader repeats the image's pixels itself if it can.
Packing pack_for(const ImplicitGemm& gemm, Load load, bool may_upsample);
/// Why it cannot move the epilogue's tensors. A second pass can then take them.
Refusal refuse_tensors(const ImplicitGemm& gemm, Load load);

/// A filter's gradient as the wgrad loader computes it. That may have sums which the result lacks: each tap's channels
/// are padded to whole panels, and narrow groups are multiplied in bundles, as if they were one.
class WgradProduct {
 public:
  WgradProduct(const ImplicitGemm& whole, int panel);

  /// The sizes of panel that are worth trying.
  static std::vector<int> panels_for(const ImplicitGemm& whole);

  const Packing& packing() const { return packing_; }
  /// What the kernel computes, from the product that the packing gives.
  ImplicitGemm padded(ImplicitGemm packed) const;
  /// Why only a second pass can write the result, if it has such sums.
  Refusal refuse_one_pass() const;
  Pass second_pass(i64 slices, Ref partials) const;

 private:
  ImplicitGemm whole_;
  i64 panel_, bundle_;
  Packing packing_;
};

/// Sets the fields that the product dictates: types, contiguous axes, window and epilogue.
Config config_for(const ImplicitGemm& gemm, Load load);

Refusal refuse_groups(const ImplicitGemm& gemm, const Config& config);
/// The first rule that a configuration breaks. `refuse_shape` leaves out shared memory, which needs the rest to hold.
Refusal refuse_shape(const Config& config);
Refusal refuse_memory(const Config& config, const Target& target);
int shared_budget(const Config& config, const Target& target);

/// Those that are the same for all of a block's tiles, and fit in its stages. Loaded for every tile, a small one would
/// make all blocks queue for the same few lines of L2.
Kept kept_operands(const ImplicitGemm& gemm, const Option& option, const Target& target);

/// Adds the loader's options, or says why it has none. `spare_sums` is why it has sums that the result lacks.
Refusal search_configs(const Request& request, const ImplicitGemm& gemm, Load load, std::vector<Option>& options,
                       int panel = Config().panel, const Refusal& spare_sums = std::nullopt);

Estimate estimate_of(const ImplicitGemm& gemm, const Option& option, const Target& target);

MapSpec map_of_a(const ImplicitGemm& gemm, const Config& config);
MapSpec map_of_b(const ImplicitGemm& gemm, const Config& config);
/// One of those two for the box that the operand's edge cuts, if it has one.
std::optional<MapSpec> map_of_edge(const ImplicitGemm& gemm, const Config& config, Map operand);
MapSpec map_of_tensor(const ImplicitGemm& gemm, const EpilogueTensor& tensor, const Config& config, i64 slices);

/// The designated initialisers of a configuration, and the kernel that it makes.
std::string spell_fields(const Config& config);
KernelText text_of(const Config& config);
/// For a product that needs no packing and no second pass.
Pass make_pass(const ImplicitGemm& gemm, const Option& option, const Target& target, int first_block = 0);
/// Lays `more`'s arguments after the pass's own.
void append_arguments(Pass& pass, const Pass& more);

/// The product with its weights as A, which narrow weights always are, or else as the problem has it.
ImplicitGemm lower_with(bool swap, const Problem& problem);
/// Whether to try the operands as they are, swapped, or both.
std::vector<int> swap_choices(const Request& request);
/// Why the kernel cannot take a quantised, swapped or grouped product, whatever its configuration.
Refusal refuse_product(const ImplicitGemm& gemm);
Product product_of(const ImplicitGemm& gemm);
std::string spell_product(const Product& product);
/// The k-blocks that suit a quantised product, and why another does not.
std::vector<int> quantised_depths(const ImplicitGemm& gemm);
Refusal refuse_depth(const Config& config);
/// The usual count of tiles down the groups of rows.
i64 expected_tile_rows(const ImplicitGemm& gemm, i64 tile_rows);
/// A map of rows whose boxes can stop at any of them, as load/grouped.cuh explains.
MapSpec clipped(MapSpec spec, int side);
void append_extras(Pass& pass, const ImplicitGemm& gemm);

/// Why the loader, or the option, cannot take the step `moments` in its epilogue.
Refusal refuse_moments(const ImplicitGemm& gemm, Load load);
Refusal refuse_moments(const Request& request, const ImplicitGemm& gemm, const Option& option);
/// With the passes that then join them.
Estimate estimate_with_moments(const Request& request, const ImplicitGemm& gemm, const Option& option);
/// Ends a pass's arguments with where its warpgroups write their parts.
void append_target(Pass& pass, const MomentsTarget& target, const norm::StoredMoments& partial);
void emit_with_moments(const Request& request, const ImplicitGemm& gemm, const Option& option, RecipeBuilder& builder);

void emit(const Request& request, const Option& option, RecipeBuilder& builder);

/// The most products with this epilogue that one launch can take.
size_t most_grouped(const Chain& chain);
/// One launch for candidates of the same kernel, which has `abreast` set. Each keeps its blocks.
void emit_grouped(std::span<const Part> parts, const Target& target, RecipeBuilder& builder);

}  // namespace ws::hopper
