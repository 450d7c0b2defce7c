// Products of quantised tensors, grouped products, and the packing of a checkpoint's weights. docs/quantised.md says
// more.
#pragma once
#include "warpsmith/calls.hpp"

namespace warpsmith {

/// A scale for each block of `outer` rows of a, or columns of b, by `k` terms. Beside 8-bit activations the tensor is
/// f32 [outer blocks, k blocks]. Beside 16-bit ones it has their type, and is [k blocks, n, 2]: scales and zero points.
struct BlockScales {
  ConstTensor tensor{};
  std::int64_t outer = 1;
  std::int64_t k = 128;
};

/// Scales for a whole tensor, for rows and for columns are the epilogue's steps tensor_scale, row_scale and scale.
struct Quantisation {
  std::optional<BlockScales> a{};
  std::optional<BlockScales> b{};
};

/// As `gemm`, but b's type may differ from a's. u4 weights have the shape [k / 2, n] and the strides {1, k / 2}.
WARPSMITH_API void quantised_gemm(const ConstTensor& a, const ConstTensor& b, const Tensor& d,
                                  const Quantisation& quantisation = {}, const Epilogue& epilogue = {},
                                  Stream stream = nullptr, const Options& options = {});

/// `offsets` is s32 [groups] on the device: the end of each group. With b [groups, k, n] they cut the rows of a and d.
/// With d [groups, m, n] they cut the sum.
WARPSMITH_API void grouped_gemm(const ConstTensor& a, const ConstTensor& b, const ConstTensor& offsets, const Tensor& d,
                                const Quantisation& quantisation = {}, const Epilogue& epilogue = {},
                                Stream stream = nullptr, const Options& options = {});

/// The problems that those calls would run.
WARPSMITH_API Problem quantised_gemm_problem(const ConstTensor& a, const ConstTensor& b, const Tensor& d,
                                             const Quantisation& quantisation = {}, const Epilogue& epilogue = {});
WARPSMITH_API Problem grouped_gemm_problem(const ConstTensor& a, const ConstTensor& b, const ConstTensor& offsets,
                                           const Tensor& d, const Quantisation& quantisation = {},
                                           const Epilogue& epilogue = {});

/// `gptq` stores its zero points less one, and `gptq_v2` as they are.
enum class WeightFormat { gptq, gptq_v2, awq, compressed_tensors };

/// One linear layer's tensors as its checkpoint has them, in the host's memory.
struct Checkpoint {
  WeightFormat format = WeightFormat::gptq;
  int bits = 4;                 ///< 4 or 8
  std::int64_t group_size = 0;  ///< 0 divides k evenly among the scales
  ConstTensor weights{};
  ConstTensor scales{};
  std::optional<ConstTensor> zeros{};        ///< without them, each is half of the range
  std::optional<ConstTensor> group_index{};  ///< g_idx
};

struct PackedWeights {
  std::int64_t n = 0, k = 0, group_size = 0;
  std::vector<std::uint8_t> weights{};  ///< [n, k * bits / 8], of u4 or u8
  std::vector<std::uint16_t> scales{};  ///< [groups, n, 2], in the activations' type
  /// Empty unless `group_index` mixes the groups. Term i of the packed weights then goes with a's column order[i].
  std::vector<std::int32_t> order{};
};

/// Runs on the host, once for each layer. `activations` is f16 or bf16.
WARPSMITH_API PackedWeights pack_weights(const Checkpoint& checkpoint, DType activations);

}  // namespace warpsmith
