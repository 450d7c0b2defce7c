// A first pass can copy an operand into the workspace with its channels (or k) contiguous and its rows aligned to
// 16 bytes. That is nearly free beside a product of any size, and lets TMA read the rest.
#pragma once
#include "lowering/implicit_gemm.hpp"
#include "rewrites/copies.hpp"

namespace ws {

/// The same product, on an image whose pixels have been repeated beforehand.
ImplicitGemm upsampled(ImplicitGemm gemm);

class Packing {
 public:
  explicit Packing(ImplicitGemm gemm) : gemm_(std::move(gemm)) {}

  /// The product, with the strides of the copies.
  const ImplicitGemm& gemm() const { return gemm_; }
  /// Adds the pass that makes all the copies, if there are any, and returns the product that reads them.
  ImplicitGemm emit(RecipeBuilder& builder) const;
  double cost_us(const Target& target) const;

  /// For a factor that is a plain matrix. With `along_outer`, m or n stays the contiguous axis.
  void pack_matrix(GemmOperand ImplicitGemm::*factor, bool along_outer);
  /// With any upsampling done.
  void pack_image();
  void pack_filter();
  /// y, which is B in a filter's gradient.
  void pack_gradient();

  /// With few channels, a filter row's taps and channels are one short run in memory. If the image is padded so that
  /// every window starts on 16 bytes, that run can be the channels of a filter one pixel wide.
  bool can_fold_rows() const;
  void fold_rows();
  /// Those that each of the row's taps then has.
  i64 folded_channels() const { return copies_.at(0).shape.channels; }

 private:
  struct Copy {
    GemmOperand ImplicitGemm::*factor;
    PackedCopy shape;
  };

  /// Returns the copy's strides.
  Five add(GemmOperand ImplicitGemm::*factor, const PackedCopy& copy);
  Coordinates& image_taps() { return gemm_.pixels_are_rows ? gemm_.a.depth : gemm_.a.outer; }
  PackedCopy image_copy() const;
  PackedCopy filter_copy() const;
  i64 whole_chunks(i64 elements) const { return round_up<i64>(elements, 16 / bytes_of(gemm_.input)); }
  void use_image(const std::array<i64, 5>& strides);
  void use_filter(const std::array<i64, 5>& strides);

  ImplicitGemm gemm_;
  std::vector<Copy> copies_;
};

}  // namespace ws
