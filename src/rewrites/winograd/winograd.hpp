// The parts of the Winograd rewrite: the bands that its workspace holds, its cost and its passes.
#pragma once
#include "abi/winograd.hpp"
#include "families/hopper/hopper.hpp"
#include "families/norm/passes.hpp"

namespace ws::winograd {

/// A box of the result's images, frames and rows.
struct Band {
  std::array<i64, 3> first{}, count{};
};

struct Option {
  Config config;
  hopper::Option direct;  ///< the fallback
  std::vector<Band> bands;
  std::optional<Band> tail;  ///< last frames that are too few for a group, and go straight to the direct kernel
  hopper::Option tail_kernel;
  Estimate estimate;
};

/// Of a product's slides, the one that is transformed.
constexpr int axis_of(const Config& config) { return config.along_time ? 0 : 1; }

/// The part of a convolution that gives one band.
ImplicitGemm band_of(const ImplicitGemm& gemm, const Band& band);
/// The convolution at one point. Its operands are packed f16 values, and its pixels are groups.
ImplicitGemm at_one_point(const ImplicitGemm& gemm, const Config& config);
/// Gives an image of 16-bit values the strides of a packed one.
void pack_image(ImplicitGemm& gemm);
/// Of all points, for such a convolution.
size_t input_bytes(const ImplicitGemm& point, const Config& config);
size_t filter_bytes(const ImplicitGemm& point, const Config& config);
/// Of a prologue's factors; 0 if there is none.
size_t factors_bytes(const Problem& problem);

std::optional<Band> tail_of(const ImplicitGemm& gemm, const Config& config);
/// All but the tail, in the fewest bands that keep the workspace within `cap`. Nothing if they would be too small, or
/// too many.
std::optional<std::vector<Band>> cut_into_bands(const ImplicitGemm& gemm, const Config& config,
                                                const std::optional<Band>& tail, size_t cap);

/// How the blocks share out the step `moments`. Each keeps to one column of tiles, and each of its warpgroups writes
/// one part of every image, whether the products run or their fallback.
struct Measuring {
  i64 rows = 0, columns = 0;  ///< of blocks in the grid; no rows if too few fit
  norm::Parts parts;

  Measuring(const Request& request, const ImplicitGemm& gemm, const Config& config);
  size_t bytes() const { return parts.bytes() + norm::join_bytes(parts); }
};

/// `gemm` is the request's convolution, less any prologue.
double estimate_us(const Request& request, const ImplicitGemm& gemm, const Option& option);
void emit_passes(const Request& request, const ImplicitGemm& gemm, const Option& option, RecipeBuilder& builder);

struct Buffers {
  Ref filter, input, filter_notes, input_notes;
  Ref factors;  ///< of a prologue, from the band's first image on
};

Pass factors_pass(const Problem& problem, Ref factors);
/// Of a band's input. The first band's launch also takes the filter, unless that was prepared.
void emit_transforms(const Request& request, const ImplicitGemm& band, const Config& config, const Buffers& buffers,
                     bool is_first, RecipeBuilder& builder);

/// With a prologue, the fallback needs x normalised. This pass puts that in the place of the transformed input, and
/// the band that is returned reads it there.
std::pair<Pass, ImplicitGemm> plain_pass(const Request& request, const ImplicitGemm& band, const Config& config,
                                         const Buffers& buffers);

/// A pass as one whose arguments start with the guard's preamble, and whose kernel is `text`.
Pass guarded(const Pass& inner, const KernelText& text, const Buffers& buffers, i64 slices = 0);
/// The same kernel, which works only if the transforms are spoilt.
KernelText as_fallback(KernelText text);

}  // namespace ws::winograd
