// The passes over images: those that measure moments, join them and apply them.
#pragma once
#include "families/norm/tensors.hpp"

namespace ws::norm {

/// The moments of so many parts of each image.
struct Parts {
  Type real = Type::f32;
  Measure measure = Measure::moments;
  i64 images = 0, count = 1, channels = 0;
  bool has_weights = false;

  static Parts of(const Tensors& tensors, i64 count) {
    return {tensors.form.real, tensors.measure, tensors.images, count, tensors.channels};
  }
  /// Of a buffer for them.
  size_t bytes() const;
};

/// Moments in memory.
struct StoredMoments {
  Ref ref;
  MomentsView view;  ///< its addresses count from `ref`

  /// The problem's operand.
  static StoredMoments operand_of(const Problem& problem);
  static StoredMoments buffer(RecipeBuilder& builder, const Parts& parts);

  template <class Arguments>
  void bind(PassBuilder<Arguments>& pass, MomentsView& field) const {
    field = view;
    pass.bind(field.address, ref);
    if (view.weights != 0) pass.bind(field.weights, ref);
  }
};

/// How blocks cover the tensors. Each takes a band of channels in a slice of one image's rows.
struct Tiling {
  int across = 1;           ///< threads over the band
  i64 band = 1, slice = 1;  ///< runs across, and rows
  i64 interleaved = 1;      ///< slices that share out their rows; only where nothing is measured

  /// A band that its threads take at once, and at most so many slices.
  static Tiling of(const Tensors& tensors, int across, i64 slices);

  int down() const { return kThreads / across; }
  i64 bands(const Tensors& tensors) const { return ceil_div(tensors.runs_across(), band); }
  i64 slices(const Tensors& tensors) const { return ceil_div(tensors.rows.size(), slice); }
  double blocks(const Tensors& tensors) const {
    return double(tensors.images * bands(tensors)) * double(slices(tensors));
  }
};

/// Counts of threads across a band that are worth trying.
std::vector<int> across_choices(const Tensors& tensors);
int most_across(const Tensors& tensors);
/// The most slices with which the blocks fit in so many waves.
i64 slices_for(const Target& target, const Tensors& tensors, int across, double waves);

/// The same, with the slices of each wave interleaved.
Tiling interleaved(const Target& target, const Tensors& tensors, Tiling tiling);

/// The time of a launch whose blocks each go over their tile once, and spend `fixed_us` on other things.
double sweep_us(const Target& target, const Tensors& tensors, const Tiling& tiling, double fixed_us);
double measure_us(const Target& target, const Tensors& tensors, const Tiling& tiling);
/// The time that a block takes to join so many lists in memory.
double lists_us(const Target& target, i64 lists, i64 length);

/// The fastest tiling to measure with, whose partial moments fit in `workspace`.
Tiling best_measuring(const Target& target, const Tensors& tensors, size_t workspace);

/// What a pass does. It applies if `problem` is given, and measures unless it reads `moments`.
struct Task {
  const Problem* problem = nullptr;
  bool measures = false;
  std::optional<StoredMoments> moments;
  std::optional<StoredMoments> shares;  ///< for several images, each one's share of the affine gradients
  std::optional<Ref> pixel_statistics;  ///< with which x is normalised before it is measured
};
Pass image_pass(const Tensors& tensors, const Tiling& tiling, const Task& task);

/// Adds a pass that measures. It writes to `whole` if that is given and there is one slice, and else to a buffer.
StoredMoments emit_measure(const Tensors& tensors, const Tiling& tiling, const std::optional<StoredMoments>& whole,
                           RecipeBuilder& builder, std::optional<Ref> pixel_statistics = {});

/// Joins each image's parts: in one pass, or if there are many, in two and through a buffer of `join_bytes`.
void emit_join(const Parts& parts, const StoredMoments& from, const StoredMoments& to, RecipeBuilder& builder);
/// The same for the problem's affine gradients: from one image's joint moments of the normalised x and dy, or from two
/// images' sums, the weight's and the bias's.
void emit_affine_gradients(const Problem& problem, const Parts& parts, const StoredMoments& from,
                           RecipeBuilder& builder);
/// Why an epilogue cannot write these parts, beside so many other bytes of workspace.
Refusal refuse_fused(const Parts& parts, size_t other_bytes, const Request& request);
size_t join_bytes(const Parts& parts);
double join_us(const Target& target, const Parts& parts);

}  // namespace ws::norm
