#include "measure/peers/peers.hpp"
#include "support/error.hpp"

#ifndef WS_HAS_CUBLAS

std::vector<ws::Contender> ws::cublas_contenders(const Problem& /*problem*/, Stream /*stream*/) {
  throw failure("this build had no cuBLAS headers. Run `scripts/setup.sh --peers` and build again.");
}

std::string ws::cublas_version() { throw failure("this build had no cuBLAS headers"); }

#else
#include <cublasLt.h>

#include "abi/numbers.hpp"
#include "lowering/implicit_gemm.hpp"
#include "support/shared_library.hpp"

namespace ws {
namespace {

constexpr int kMostAlgorithms = 64;

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw failure("cuBLASLt failed with status {}", int(status));
}

struct Api {
  SharedLibrary library{"libcublasLt.so.13", "Install cuBLAS 13, and put its folder in LD_LIBRARY_PATH."};
  WS_IMPORT(cublasLtGetVersion);
  WS_IMPORT(cublasLtCreate);
  WS_IMPORT(cublasLtMatmul);
  WS_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  WS_IMPORT(cublasLtMatmulDescInit_internal);
  WS_IMPORT(cublasLtMatmulDescSetAttribute);
  WS_IMPORT(cublasLtMatrixLayoutInit_internal);
  WS_IMPORT(cublasLtMatrixLayoutSetAttribute);
  WS_IMPORT(cublasLtMatmulPreferenceInit_internal);
  WS_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  cublasLtHandle_t handle = nullptr;

  Api() { check(cublasLtCreate(&handle)); }
};

const Api& api() {
  static const Api instance;
  return instance;
}

cudaDataType data_type(Type type) {
  constexpr std::array kTypes{CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F,     CUDA_R_32F,     CUDA_R_32F, CUDA_R_64F,
                              CUDA_R_8I,  CUDA_R_8U,   CUDA_R_8F_E4M3, CUDA_R_8F_E5M2, CUDA_R_32I};
  return kTypes[size_t(type)];
}

cublasComputeType_t compute_type(Type type) {
  if (is_integer(type)) return CUBLAS_COMPUTE_32I;
  return type == Type::f64    ? CUBLAS_COMPUTE_64F
         : type == Type::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                              : CUBLAS_COMPUTE_32F;
}

/// A matrix as column-major cuBLAS sees it.
struct Matrix {
  cublasLtMatrixLayoutOpaque_t layout{};
  cublasOperation_t operation = CUBLAS_OP_N;

  /// False if neither axis is contiguous.
  bool describe(Type type, const Coordinates& rows, const Coordinates& columns, int batch, i64 batch_bytes) {
    if (!rows.single_stride() || !columns.single_stride()) return false;
    const int element = bytes_of(type);
    const auto contiguous = [&](const Coordinates& axis) {
      return axis.size() == 1 || axis.single_stride() == element;
    };
    const bool plain = contiguous(rows);
    const Coordinates &fast = plain ? rows : columns, &slow = plain ? columns : rows;
    const i64 pitch = slow.size() == 1 ? fast.size() : slow.single_stride().value() / element,
              batch_stride = batch_bytes / element;
    if (!contiguous(fast) || pitch < fast.size()) return false;
    operation = plain ? CUBLAS_OP_N : CUBLAS_OP_T;
    check(api().cublasLtMatrixLayoutInit_internal(&layout, sizeof(layout), data_type(type), fast.size(), slow.size(),
                                                  pitch));
    if (batch == 1) return true;
    check(api().cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof(batch)));
    check(api().cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &batch_stride,
                                                 sizeof(batch_stride)));
    return true;
  }
};

/// D = A B in rows is D' = B' A' in columns.
class Matmul {
 public:
  bool describe(const ImplicitGemm& p) {
    const EpilogueTensor& out = p.tensors[0];
    const Coordinates columns{{1, 1, 1, p.n}, {0, 0, 0, out.column_stride}};
    const int batch = int(p.batch);
    if (p.group_axis != GroupAxis::none || p.checked_axes > 0 || p.a.offset != 0 || p.b.offset != 0 ||
        !left_.describe(p.type_of(p.b), p.b.outer, p.b.depth, batch, p.b.batch_stride) ||
        !right_.describe(p.type_of(p.a), p.a.depth, p.a.outer, batch, p.a.batch_stride) ||
        !result_.describe(out.type, columns, out.rows, batch, out.batch_stride) || result_.operation != CUBLAS_OP_N)
      return false;
    scale_type_ = is_integer(p.input) && out.type != Type::s32 ? Type::f32 : accumulator_type(p.input);
    check(api().cublasLtMatmulDescInit_internal(&desc_, sizeof(desc_), compute_type(p.input), data_type(scale_type_)));
    check(api().cublasLtMatmulDescSetAttribute(&desc_, CUBLASLT_MATMUL_DESC_TRANSA, &left_.operation, sizeof(int)));
    check(api().cublasLtMatmulDescSetAttribute(&desc_, CUBLASLT_MATMUL_DESC_TRANSB, &right_.operation, sizeof(int)));
    is_scaled_ = p.a.scales.block || p.b.scales.block;
    return !is_scaled_ ||
           (batch == 1 && is_fp8(p.a.type) && set_scale_mode(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, p.b.scales.block) &&
            set_scale_mode(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, p.a.scales.block));
  }

  std::vector<cublasLtMatmulHeuristicResult_t> algorithms(u32 align) {
    cublasLtMatmulPreferenceOpaque_t preference{};
    check(api().cublasLtMatmulPreferenceInit_internal(&preference, sizeof(preference)));
    check(api().cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                     &kPeerWorkspaceBytes, sizeof(kPeerWorkspaceBytes)));
    for (const auto attribute :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
      if (align < 16) check(api().cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &align, sizeof(align)));
    std::vector<cublasLtMatmulHeuristicResult_t> found(kMostAlgorithms);
    int count = 0;
    const cublasStatus_t status =
        api().cublasLtMatmulAlgoGetHeuristic(api().handle, &desc_, &left_.layout, &right_.layout, &result_.layout,
                                             &result_.layout, &preference, kMostAlgorithms, found.data(), &count);
    found.resize(status == CUBLAS_STATUS_SUCCESS ? count : 0);
    return found;
  }

  /// Adds the tensor in slot `added`, if there is one.
  void run(const cublasLtMatmulAlgo_t& algorithm, const Addresses& at, std::optional<Slot> added, Stream stream) {
    const u64 alpha = to_bits(scale_type_, 1), beta = to_bits(scale_type_, added ? 1 : 0);
    const auto pointer = [&](Slot slot) { return reinterpret_cast<void*>(at[slot]); };
    if (is_scaled_) set_scales(at[kScaleB], at[kScaleA]);
    check(api().cublasLtMatmul(api().handle, &desc_, &alpha, pointer(kSecond), &left_.layout, pointer(kFirst),
                               &right_.layout, &beta, pointer(added.value_or(kOut)), &result_.layout, pointer(kOut),
                               &result_.layout, &algorithm, pointer(kWorkspace), kPeerWorkspaceBytes,
                               cudaStream_t(stream)));
  }

 private:
  void set_scales(Address left, Address right) {
    check(api().cublasLtMatmulDescSetAttribute(&desc_, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, &left, sizeof(left)));
    check(api().cublasLtMatmulDescSetAttribute(&desc_, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, &right, sizeof(right)));
  }

  /// False for blocks that it does not have.
  bool set_scale_mode(cublasLtMatmulDescAttributes_t attribute, const ScaleBlock& block) {
    if (block.k != 128 || (block.outer != 1 && block.outer != 128)) return false;
    const int mode =
        block.outer == 1 ? CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F : CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;
    check(api().cublasLtMatmulDescSetAttribute(&desc_, attribute, &mode, sizeof(mode)));
    constexpr Address kAligned = 256;  // it suggests algorithms only once it has pointers, which it does not follow
    set_scales(kAligned, kAligned);
    return true;
  }

  Matrix left_, right_, result_;
  cublasLtMatmulDescOpaque_t desc_{};
  Type scale_type_ = Type::f32;
  bool is_scaled_ = false;
};

}  // namespace

std::string cublas_version() { return dotted_version(api().cublasLtGetVersion()); }

std::vector<Contender> cublas_contenders(const Problem& problem, Stream stream) {
  const auto matmul = std::make_shared<Matmul>();
  if (problem.flops() == 0 || !matmul->describe(lower_to_gemm(problem))) return {};
  using Routes = std::vector<std::optional<Slot> >;
  const Routes routes = problem.epilogue.empty() ? Routes{std::nullopt} : Routes{kPeerResidual, kOut};
  std::vector<Contender> contenders;
  int index = 0;
  for (const cublasLtMatmulHeuristicResult_t& found : matmul->algorithms(problem.align)) {
    for (const std::optional<Slot> added : routes) {
      contenders.push_back({fmt::format("cuBLASLt #{}{}", index, added == kOut ? " in place" : ""), nullptr,
                            [=](const Addresses& at) { matmul->run(found.algo, at, added, stream); }});
    }
    ++index;
  }
  return contenders;
}

}  // namespace ws
#endif
