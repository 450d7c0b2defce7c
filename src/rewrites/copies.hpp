// Copies of tensors in the workspace, with their channels contiguous and their rows aligned to 16 bytes.
#pragma once
#include <span>

#include "plan/builder.hpp"

namespace ws {

/// A copy is packed [n, d, h, w, c], with zeros wherever the tensor has nothing.
struct PackedCopy {
  Type type = Type::f16;
  Five extents{}, strides{};                ///< of the tensor; strides are in bytes
  i64 origin = 0, width = 0, channels = 0;  ///< of the copy; `channels` divides 16 bytes, or is a multiple
  std::array<i64, 3> repeats{1, 1, 1};      ///< of each of the tensor's pixels, which `extents` count in

  /// In bytes.
  Five packed_strides() const;
  i64 bytes() const { return extents[0] * packed_strides()[0]; }
};

struct CopyJob {
  PackedCopy copy;
  Ref tensor, packed;
};

/// Adds the passes that make the copies, two in each. With `unpacks` they write the tensors from the copies instead.
/// `align` is that of the tensors' addresses.
void emit_copies(std::span<const CopyJob> jobs, int align, bool unpacks, RecipeBuilder& builder);

}  // namespace ws
