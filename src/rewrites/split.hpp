// Split-K, for every family: slices of the sum go to the workspace unrounded, and a second pass adds them in order
// and applies the epilogue. No block waits for another, and the workspace may hold anything beforehand.
#pragma once
#include "lowering/implicit_gemm.hpp"

namespace ws {

/// Unless asked to split, no kernel takes much more than its tensors do.
size_t modest_workspace(double tensor_bytes);

/// Counts of slices worth trying for `tiles` tiles of `steps` steps each, to give each multiprocessor as many as one of
/// `shares`, which ascend.
std::vector<int> split_choices(const Request& request, const ImplicitGemm& gemm, i64 tiles, i64 steps, i64 tile_k,
                               std::initializer_list<int> shares);

/// `two_passes` must be set for more than one slice. With one, it serves a result that the first pass cannot write.
Refusal refuse_split(const Request& request, const ImplicitGemm& gemm, i64 tiles, i64 steps, i64 slices,
                     bool two_passes);

/// For a kernel that adds up integers in s32, as all do whose slices go to a second pass: why a slice could overflow.
Refusal refuse_overflow(const ImplicitGemm& gemm, i64 steps, i64 tile_k, i64 slices);

double second_pass_us(const Target& target, const ImplicitGemm& gemm, i64 slices);

/// `first_pass` is given the product that it is to compute: the whole, or the partial sums.
void emit_split(const ImplicitGemm& gemm, i64 slices, bool two_passes, RecipeBuilder& builder,
                const std::function<Pass(const ImplicitGemm&)>& first_pass);
/// Where a first pass leaves its sums, if that is not as `ImplicitGemm::partial` has them. Strides are in bytes.
struct SumsLayout {
  Coordinates rows;              ///< over the result's
  i64 bundle = 1, diagonal = 0;  ///< batches whose sums lie in one matrix, and the stride between them
  i64 matrix_stride = 0, slice_stride = 0;
};

/// The one that adds up the slices.
Pass second_pass(const ImplicitGemm& gemm, i64 slices, Ref partials, const SumsLayout& layout);
Pass second_pass(const ImplicitGemm& gemm, i64 slices, Ref partials);

}  // namespace ws
