// The problem that some tensor views describe.
#pragma once
#include "problem/operands.hpp"
#include "warpsmith/quantised.hpp"

namespace warpsmith {

/// A Tensor or ConstTensor, without a copy of its vectors.
struct View {
  std::string_view name;  ///< of a tensor of the epilogue
  const void* data = nullptr;
  DType type = DType::f16;
  std::span<const std::int64_t> shape, strides;
};

/// A call's tensors.
struct Views {
  std::array<std::optional<View>, 3> main;  ///< by slot
  std::vector<View> fused;

  const std::optional<View>& operator[](ws::Slot slot) const { return main[slot]; }
  /// Null if the call has none for it.
  const View* find(const ws::Operand& operand) const;
};

/// The largest power of two up to 16 that divides every pointer.
int alignment_of(const Views& views);

/// These throw InputError if the tensors do not fit each other.
ws::Problem describe_gemm(const Views& views, const Epilogue& epilogue);
/// B may differ in type. Scales for blocks are the views a_scale and b_scale, and the view offsets makes it grouped.
ws::Problem describe_product(const Views& views, ws::ScaleBlock a_block, ws::ScaleBlock b_block,
                             const Epilogue& epilogue);
ws::Problem describe_conv(const Views& views, const Convolution& convolution, const Epilogue& epilogue);
/// The views of a gradient are dy, x for max pooling, and dx.
ws::Problem describe_pool(const Views& views, const Pooling& pooling, bool is_gradient = false);
/// The views of a gradient are dy, x and dx.
ws::Problem describe_norm(const Views& views, const Normalisation& normalisation, const Epilogue& epilogue);

}  // namespace warpsmith
