// How kernels find quantised operands, their scales, and a grouped GEMM's offsets.
#pragma once
#include "abi/basics.hpp"

namespace ws {

/// The compiled-in part of a quantised operand's description.
struct StoredForm {
  Type type = Type::f16;
  /// Powers of two. Rows (or columns) and terms that start at a multiple of these share a scale; 0 if there are none.
  int outer_run = 0, k_run = 0;

  WS_INLINE constexpr bool is_scaled() const { return k_run > 0; }
};

/// Each scale takes 4 bytes: an f32, or a 16-bit scale and then its zero point. Strides are in bytes.
struct ScaleSource {
  Address address = 0;
  i64 outer_stride = 0, k_stride = 0, batch_stride = 0;
  Divisor outer_block, k_block;

  WS_INLINE constexpr Address at(int batch, int outer, int k) const {
    return address + batch * batch_stride + outer_block.quotient(outer) * outer_stride + k_block.quotient(k) * k_stride;
  }
};

/// The arguments that a plain product lacks.
struct ProductExtras {
  ScaleSource a, b;
  Address offsets = 0;
  int groups = 0, k = 0;
};

/// Where a group ends, whatever its offset says: neither before it starts, nor outside the tensors.
WS_INLINE constexpr int group_end(int offset, int start, int extent) { return smaller(larger(offset, start), extent); }

/// Which of a row's nibbles holds term `k` of u4 weights. Each 16 bytes have 32 terms, in the order of the tensor
/// cores' fragments: a lane takes one word, and one mask picks a pair of neighbouring terms out of it.
WS_INLINE constexpr i64 nibble_of(i64 k) { return k / 32 * 32 + k % 8 / 2 * 8 + k % 2 * 4 + k % 32 / 8; }

}  // namespace ws
