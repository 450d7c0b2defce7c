// An image's windows as the rows of a matrix, which is known as explicit im2col.
#pragma once
#include "abi/unfold.hpp"
#include "lowering/implicit_gemm.hpp"

namespace ws {

class Unfolding {
 public:
  /// `image` has the axes (n, d, h, w, c). A window's terms are in the order in which that layout keeps a filter's.
  Unfolding(const Operand& image, int align, const std::array<ConvAxis, 3>& axes, bool channels_last);

  i64 terms() const { return terms_.size(); }
  /// Whether the image already is that matrix, with aligned rows.
  bool is_in_place() const { return is_in_place_; }
  /// Of the matrix, in elements: for its rows (n, d, h, w), and then for its terms.
  Five steps() const;
  /// Of the copy, whose rows are padded with zeros to `pitch` terms.
  double bytes() const;
  i64 pitch() const { return pitch_; }

  double cost_us(const Target& target) const;
  /// Adds the pass that makes the copy, if there is one, and says where the matrix lies.
  Ref emit(Ref image, RecipeBuilder& builder) const;

 private:
  unfold::Config config_;
  std::array<ConvAxis, 3> axes_;
  Coordinates rows_, terms_;
  i64 offset_ = 0, pitch_ = 0;
  bool is_in_place_ = false;
};

/// Gives an image or a filter of the problem these steps along its five axes.
void set_steps(Problem& problem, const std::string& name, const Five& steps);

}  // namespace ws
