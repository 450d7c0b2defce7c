// The matrix product.
#pragma once
#include <optional>

#include "problem/operation.hpp"

namespace ws {

/// The elements of A or B that share a scale: so many rows of A or columns of B, by so many terms. 0 if it has none.
struct ScaleBlock {
  i64 outer = 0, k = 0;

  explicit operator bool() const { return outer != 0 || k != 0; }
};

struct Gemm {
  static constexpr std::string_view kKeys =
      "m n k batch layout b_type a_block b_block groups group_axis invariant beta epilogue vectors";
  static constexpr std::string_view kExample = "m=64 n=64 k=64";

  i64 m = 0, n = 0, k = 0, batch = 1;
  bool a_transposed = false, b_transposed = false;
  std::optional<Type> b_type;  ///< if it is not A's
  ScaleBlock a_block, b_block;
  i64 groups = 0;
  GroupAxis group_axis = GroupAxis::none;

  bool is_quantised() const { return b_type || a_block || b_block; }
  bool is_grouped() const { return group_axis != GroupAxis::none; }
  bool is_plain() const { return !is_quantised() && !is_grouped(); }
  /// `with_zeros`: each scale has a zero point beside it.
  TensorForm scale_form(bool of_a, bool with_zeros) const;
  /// Of a vector over the rows or the columns.
  TensorForm vector_form(bool over_rows) const;
  /// Throws InputError unless B's type and the blocks go with A's type.
  void check_types(Type a_type) const;

  static std::string_view name() { return "gemm"; }
  i64 terms() const { return k; }
  double flops() const { return 2.0 * double(batch) * double(m) * double(n) * double(k); }
  MainForms forms() const;
  void check() const;
  void read(const KeyReader& keys);
  void write(KeyWriter& keys) const;
};

}  // namespace ws
