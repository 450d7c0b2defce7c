// The epilogue as a kernel sees it: the steps are compiled in, their numbers are arguments.
#pragma once
#include "abi/basics.hpp"

namespace ws {

enum class Step : u8 {
  bias,
  scale,
  row_bias,
  residual,
  gate,
  mul,
  copy,
  relu,
  relu6,
  leaky_relu,
  elu,
  sigmoid,
  tanh,
  silu,
  hardswish,
  gelu,
  gelu_tanh,
};

/// The steps up to `gate` each read the operand of their name, and index tables of those operands.
constexpr int kReadingSteps = int(Step::gate) + 1;
constexpr int kMaxSteps = 16;
constexpr int kMaxCopies = 8;

WS_INLINE constexpr bool reads_operand(Step step) { return int(step) < kReadingSteps; }

struct Chain {
  Type out = Type::f32;
  Type vectors = Type::f32;  ///< of bias, scale and row_bias
  int size = 0;
  Step steps[kMaxSteps] = {};

  /// How many of the first `end` steps are `step`.
  WS_INLINE constexpr int count(Step step, int end = kMaxSteps) const {
    int found = 0;
    for (int i = 0; i < smaller(size, end); ++i) found += int(steps[i] == step);
    return found;
  }
  WS_INLINE constexpr bool has(Step step) const { return count(step) > 0; }
  /// The type of the operand that `step` reads.
  WS_INLINE constexpr Type type_of(Step step) const { return step < Step::residual ? vectors : out; }
};

template <class Real>
struct Scalars {
  Real alpha = 1, beta = 0;
  Real x[kMaxSteps] = {};  ///< each step's number
};

}  // namespace ws
