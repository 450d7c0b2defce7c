// The epilogue as a kernel sees it: the operations are compiled in, their numbers are arguments.
#pragma once
#include "abi/basics.hpp"

namespace ws {

/// What a step does to a value v, with its numbers x and y, and the element u of its tensor.
enum class OpCode : u8 {
  add,         ///< v + u
  add_scaled,  ///< v + x u
  multiply,    ///< v u
  derivative,  ///< v f'(u), where f is another of these
  store,       ///< v, and u becomes x v
  // The rest have no tensor, and the name of their step.
  mul,
  relu,
  relu6,
  clamp,
  leaky_relu,
  elu,
  sigmoid,
  tanh,
  silu,
  hardsigmoid,
  hardswish,
  gelu,
  gelu_tanh,
  moments,  ///< of the stored result; never in a Chain
};

WS_INLINE constexpr bool has_tensor(OpCode code) { return code <= OpCode::store; }

constexpr int kMaxSteps = 16;  ///< and so tensors
constexpr int kMaxNumbers = 16;
constexpr int kMaxCopies = 8;
constexpr int kMaxVectors = 7;

/// What a tensor of the epilogue has a value for. All but `element` count as vectors. `column` and `row` may differ
/// from batch to batch, and `image` is for each of a convolution's images and channels.
enum class Per : u8 { element, column, row, result, image };

struct ChainTensor {
  Type type = Type::f32;
  Per per = Per::element;
  bool is_output = false;

  WS_INLINE constexpr bool is_vector() const { return per != Per::element; }
  /// It is read, and has the result's shape.
  WS_INLINE constexpr bool is_input() const { return !is_vector() && !is_output; }
};

struct FusedOp {
  OpCode code = OpCode::add;
  u8 tensor = 0;            ///< in the chain's list
  u8 number = 0;            ///< the place of x in Scalars; y follows it
  OpCode of = OpCode::mul;  ///< the function, for a derivative
};

struct Chain {
  Type out = Type::f32;
  int size = 0;
  FusedOp ops[kMaxSteps];
  int tensor_count = 0;
  ChainTensor tensors[kMaxSteps];

  /// How many of the first `end` tensors are of a sort. For a tensor's own index, that is its place among its like.
  WS_INLINE constexpr int vectors(int end = kMaxSteps) const {
    int found = 0;
    for (int i = 0; i < smaller(tensor_count, end); ++i) found += int(tensors[i].is_vector());
    return found;
  }
  WS_INLINE constexpr int inputs(int end = kMaxSteps) const {
    int found = 0;
    for (int i = 0; i < smaller(tensor_count, end); ++i) found += int(tensors[i].is_input());
    return found;
  }
  WS_INLINE constexpr int outputs(int end = kMaxSteps) const {
    return smaller(tensor_count, end) - vectors(end) - inputs(end);
  }
};

template <class Real>
struct Scalars {
  Real alpha = 1, beta = 0;
  Real x[kMaxNumbers] = {};  ///< the steps' numbers
};

}  // namespace ws
