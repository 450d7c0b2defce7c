// One call for one operation. Sizes, strides and alignment are read off the tensors. The plan is cached, nothing is
// ever timed, and any workspace is allocated and freed in the stream's order.
#pragma once
#include <map>
#include <optional>

#include "warpsmith/plan.hpp"

namespace warpsmith {

/// Views of device memory. Strides count elements, and are packed if left empty.
struct ConstTensor {
  const void* data = nullptr;
  DType type = DType::f16;
  std::vector<std::int64_t> shape{};
  std::vector<std::int64_t> strides{};
};
struct Tensor {
  void* data = nullptr;
  DType type = DType::f16;
  std::vector<std::int64_t> shape{};
  std::vector<std::int64_t> strides{};

  operator ConstTensor() const { return {data, type, shape, strides}; }  // NOLINT(google-explicit-constructor)
};

/// v = alpha * sum + beta * c, and then the steps. Give the tensors that these use, and no others.
struct Epilogue {
  double alpha = 1;
  double beta = 0;
  std::string steps{};  ///< as in a problem's text: "bias+residual:0.5+relu"
  std::optional<ConstTensor> c{};
  std::optional<ConstTensor> bias{};
  std::optional<ConstTensor> scale{};
  std::optional<ConstTensor> row_bias{};
  std::optional<ConstTensor> residual{};
  std::optional<ConstTensor> gate{};
  std::vector<Tensor> copies{};
  std::map<std::string, ConstTensor> others{};  ///< the operands of any other steps, by name
  std::optional<Tensor> moments{};              ///< for the steps that end in that word
  std::optional<Tensor> sums{};                 ///< likewise
};

/// The order of the axes in the tensors' shapes. Their order in memory is whatever the strides say.
enum class Layout { nhwc, nchw };
enum class ConvKind { fprop, dgrad, wgrad };

/// Each list has one value, or one for each spatial axis; an empty one takes the default.
struct Convolution {
  std::vector<std::int64_t> stride{};
  std::vector<std::int64_t> pad{};
  std::vector<std::int64_t> pad_after{};  ///< the same as `pad` if empty
  std::vector<std::int64_t> dilation{};
  std::vector<std::int64_t> upsample{};
  std::int64_t groups = 1;
  ConvKind kind = ConvKind::fprop;
  bool flip = false;
  Layout layout = Layout::nhwc;
  bool fast_math = false;
};

enum class PoolKind { max, average };
/// `usual` is `skip` for max pooling and `zero` for average pooling.
enum class Border { usual, skip, zero };

struct Pooling {
  PoolKind kind = PoolKind::max;
  std::vector<std::int64_t> window{};
  std::vector<std::int64_t> stride{};  ///< 1 if empty
  std::vector<std::int64_t> pad{};
  std::vector<std::int64_t> pad_after{};
  std::vector<std::int64_t> dilation{};
  bool ceil = false;
  Border border = Border::usual;
  double alpha = 1;
  Layout layout = Layout::nhwc;
};

enum class NormKind { group, batch, layer, rms, l2 };

/// x has 2 to 5 axes. Only group and batch norm take moments, whose shape is the same in either layout.
struct Normalisation {
  NormKind kind = NormKind::group;
  std::int64_t groups = 1;
  double eps = 1e-5;
  Layout layout = Layout::nhwc;
  std::optional<ConstTensor> given_moments{};
  std::optional<Tensor> written_moments{};
};

/// The weight that a norm was run with, and the gradients of that and of its bias.
struct Affine {
  ConstTensor weight;
  Tensor dweight;
  Tensor dbias;
};

/// d[m, n] from a[m, k] and b[k, n]. Each may have a batch axis in front; an input without one serves every batch.
WARPSMITH_API void gemm(const ConstTensor& a, const ConstTensor& b, const Tensor& d, const Epilogue& epilogue = {},
                        Stream stream = nullptr, const Options& options = {});

/// The tensors are x, w and y for fprop; y, w and x for dgrad; x, y and w for wgrad.
WARPSMITH_API void conv(const ConstTensor& first, const ConstTensor& second, const Tensor& result,
                        const Convolution& convolution = {}, const Epilogue& epilogue = {}, Stream stream = nullptr,
                        const Options& options = {});

WARPSMITH_API void pool(const ConstTensor& x, const Tensor& y, const Pooling& pooling, Stream stream = nullptr,
                        const Options& options = {});

/// The weight and bias are the epilogue's steps scale+bias.
WARPSMITH_API void norm(const ConstTensor& x, const Tensor& y, const Normalisation& normalisation,
                        const Epilogue& epilogue = {}, Stream stream = nullptr, const Options& options = {});

/// dx, from the gradient of a norm's result and its input x. Moments that are given are the joint ones of x and dy.
WARPSMITH_API void norm_gradient(const ConstTensor& dy, const ConstTensor& x, const Tensor& dx,
                                 const Normalisation& normalisation, const std::optional<Affine>& affine = {},
                                 const Epilogue& epilogue = {}, Stream stream = nullptr, const Options& options = {});

/// The problems that those calls would run, to plan or tune. Pointers count only for their alignment, and may be null.
WARPSMITH_API Problem gemm_problem(const ConstTensor& a, const ConstTensor& b, const Tensor& d,
                                   const Epilogue& epilogue = {});
WARPSMITH_API Problem conv_problem(const ConstTensor& first, const ConstTensor& second, const Tensor& result,
                                   const Convolution& convolution = {}, const Epilogue& epilogue = {});
WARPSMITH_API Problem pool_problem(const ConstTensor& x, const Tensor& y, const Pooling& pooling);
WARPSMITH_API Problem norm_problem(const ConstTensor& x, const Tensor& y, const Normalisation& normalisation,
                                   const Epilogue& epilogue = {});
WARPSMITH_API Problem norm_gradient_problem(const ConstTensor& dy, const ConstTensor& x, const Tensor& dx,
                                            const Normalisation& normalisation,
                                            const std::optional<Affine>& affine = {}, const Epilogue& epilogue = {});

}  // namespace warpsmith
