// What is to be computed: an operation, its types, its epilogue, and where its tensors lie. docs/problems.md defines
// every field.
#pragma once
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "problem/gemm.hpp"
#include "problem/norm.hpp"
#include "problem/sliding.hpp"
#include "problem/steps.hpp"

namespace ws {

/// Each has the members that Gemm has, and a line in parse.cpp's list.
using AnyOp = std::variant<Gemm, Conv, Pool, Norm>;

/// A group norm of a convolution's input, from given moments, and the steps that follow it.
struct Prologue {
  static constexpr std::string_view kActivations = "relu relu6 sigmoid tanh silu hardsigmoid hardswish gelu gelu_tanh";

  i64 groups = 1;
  double eps = Norm::kUsualEps;
  bool scales = false, shifts = false;  ///< it has the steps scale and bias
  const StepInfo* activation = nullptr;
};

struct Problem {
  AnyOp op;
  Type dtype = Type::f16, out = Type::f16;

  double alpha = 1, beta = 0;
  Epilogue epilogue;
  bool f32_vectors = false;  ///< where they would otherwise have the result's type
  bool fast_math = false;

  /// By the operand's name, in the order of its stored shape. An operand that is not here is packed.
  std::map<std::string, std::vector<i64>, std::less<>> strides;
  int align = 16;
  bool invariant = false;  ///< a row's bits, or an image's, depend on no other

  std::optional<Prologue> prologue;

  /// Null for a problem of another operation.
  const Gemm* gemm() const { return std::get_if<Gemm>(&op); }
  const Conv* conv() const { return std::get_if<Conv>(&op); }
  const Pool* pool() const { return std::get_if<Pool>(&op); }
  const Norm* norm() const { return std::get_if<Norm>(&op); }
  const SlidingWindow* window() const { return conv() ? static_cast<const SlidingWindow*>(conv()) : pool(); }
  Gemm* gemm() { return std::get_if<Gemm>(&op); }
  Conv* conv() { return std::get_if<Conv>(&op); }
  Norm* norm() { return std::get_if<Norm>(&op); }
  SlidingWindow* window() { return conv() ? static_cast<SlidingWindow*>(conv()) : std::get_if<Pool>(&op); }

  std::string_view name() const;
  /// Whether it lowers to an implicit GEMM.
  bool multiplies() const { return gemm() || conv(); }
  /// All but forward pooling have `c` and steps.
  bool has_epilogue() const { return !pool() || pool()->is_gradient; }
  /// Whether A and B are anything but two whole tensors of one type.
  bool is_quantised_or_grouped() const { return gemm() && !gemm()->is_plain(); }
  Type b_type() const { return gemm() ? gemm()->b_type.value_or(dtype) : dtype; }
  /// The type of inputs whose sums are kept as this problem's are.
  Type summed_as() const;
  /// fprop for all but a convolution's gradients.
  Kind kind() const { return conv() ? conv()->kind : Kind::fprop; }

  /// The terms in each sum, the cells in each pooling window, or the elements that share a norm's statistics.
  i64 terms() const;
  double flops() const;

  Type default_out() const;
  Type default_vector_type() const { return bytes_of(dtype) == 1 ? Type::f32 : out; }
  Type vector_type() const { return f32_vectors ? Type::f32 : default_vector_type(); }
  /// Of the operand that a step reads or writes.
  Type type_of(const StepInfo& step) const;

  /// Whether its last step writes the result's moments, or its sums.
  bool ends_in_moments() const { return !epilogue.empty() && epilogue.back().info->code == OpCode::moments; }
  /// What the operand in kMoments holds, and whether that is of all images as one.
  Measure measure() const;
  bool measures_batch() const;

  /// The steps that act on each element.
  Chain chain() const;
  /// alpha, beta and the steps' numbers, rounded to the type that the epilogue computes in.
  Scalars<double> scalars() const;
};

/// Throws InputError unless the problem is valid, and brings its strides to the one form that names them.
void validate(Problem& problem);

}  // namespace ws
