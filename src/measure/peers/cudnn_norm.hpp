// A norm as cuDNN's graphs. cuDNN has batch, instance, layer and RMS norm, and a view of x can make others of those.
#pragma once
#include "measure/peers/cudnn_backend.hpp"
#include "measure/peers/peers.hpp"

namespace ws::cudnn {

/// cuDNN's norms need vectors that the problem may not have. Any values will do, so they lie at the workspace's end.
enum NormVector : int { kScale = kPeerResidual + 5, kShift, kMean, kInverseDeviation, kScaleGradient, kNormVectorsEnd };
constexpr int kEpsilon = kNormVectorsEnd;
constexpr size_t kNormVectorBytes = 32 << 20;
constexpr size_t kNormWorkspaceBytes = kPeerWorkspaceBytes - (kNormVectorsEnd - kScale) * kNormVectorBytes;

inline void place_norm_vectors(Addresses& at) {
  static constexpr float kUsualEps = Norm::kUsualEps;
  for (int slot = kScale; slot < kNormVectorsEnd; ++slot)
    at[slot] = at[kWorkspace] + kNormWorkspaceBytes + (slot - kScale) * kNormVectorBytes;
  at[kEpsilon] = reinterpret_cast<Address>(&kUsualEps);
}

/// Extents in cuDNN's order: n, c, h, w.
using Four = std::array<i64, 4>;

/// One of cuDNN's norms that does a problem's work.
struct NormForm {
  std::string_view name;
  std::optional<cudnnBackendNormMode_t> mode;  ///< none for a pointwise scale and shift
  Four x, scale, statistics;
  bool channels_last = false;
};

inline std::vector<NormForm> forms_of(const Norm& op) {
  const Four image{op.n, op.c, op.sizes[0] * op.sizes[1], op.sizes[2]}, channels{1, op.c, 1, 1};
  const auto of_rows = [](std::string_view name, cudnnBackendNormMode_t mode, i64 rows, i64 columns) {
    return NormForm{name, mode, {rows, columns, 1, 1}, {1, columns, 1, 1}, {rows, 1, 1, 1}, true};
  };
  // Given its statistics, any norm of images only scales and shifts.
  if (op.moments == Norm::Moments::given && !op.is_gradient)
    return {{"scale and shift", {}, image, channels, channels, op.channels_last}};
  if (op.kind == Norm::Kind::batch)
    return {{"batch norm", CUDNN_BATCH_NORM, image, channels, channels, op.channels_last}};
  if (op.is_per_pixel()) {
    if (op.kind == Norm::Kind::l2 || !op.channels_last) return {};
    return {op.kind == Norm::Kind::layer ? of_rows("layer norm", CUDNN_LAYER_NORM, op.n * op.pixels(), op.c)
                                         : of_rows("RMS norm", CUDNN_RMS_NORM, op.n * op.pixels(), op.c)};
  }
  const Four groups{op.n, op.groups, 1, 1}, by_group{op.n, op.groups, image[2] * op.c / op.groups, image[3]};
  std::vector<NormForm> forms{{"group norm", CUDNN_GROUP_NORM, image, channels, groups, op.channels_last}};
  if (!op.channels_last || op.groups == op.c)
    forms.push_back({"instance norm", CUDNN_INSTANCE_NORM, by_group, {1, op.groups, 1, 1}, groups, op.channels_last});
  if (!op.channels_last || op.groups == 1)
    forms.push_back(of_rows("layer norm", CUDNN_LAYER_NORM, op.n * op.groups, op.terms()));
  return forms;
}

/// A tensor's id is its slot.
class NormGraph {
 public:
  NormGraph(const Problem& problem, const NormForm& form) : p_(problem), form_(form) {}

  Graph finish() {
    const std::vector<Descriptor> operations =
        !form_.mode ? scale_and_shift()
                    : std::vector{p_.norm()->is_gradient ? backward(*form_.mode) : forward(*form_.mode)};
    return {graph_of(operations), slots_, kNormWorkspaceBytes};
  }

 private:
  Descriptor describe(i64 id, Type type, const Four& extents) const {
    const auto [n, c, h, w] = extents;
    const Four strides = form_.channels_last ? Four{c * h * w, 1, w * c, c} : Four{c * h * w, h * w, w, 1};
    return tensor_of(type, {extents.begin(), extents.end()}, {strides.begin(), strides.end()}, id, p_.align);
  }

  Descriptor tensor(int slot, Type type, const Four& extents) {
    if (slot >= kScale && size_t(extents[0] * extents[1] * bytes_of(type)) > kNormVectorBytes)
      throw Declined("cuDNN: the norm's vectors are too long");
    return describe(slots_.emplace_back(slot), type, extents)
        .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, slot == kEpsilon)
        .finalize();
  }

  bool is_of_rows() const { return form_.mode == CUDNN_LAYER_NORM || form_.mode == CUDNN_RMS_NORM; }
  Descriptor vector(int slot) { return tensor(slot, is_of_rows() ? p_.dtype : Type::f32, form_.scale); }
  Descriptor statistic(int slot) { return tensor(slot, Type::f32, form_.statistics); }

  std::vector<Descriptor> scale_and_shift() {
    const Descriptor scaled =
        describe(kSlots, Type::f32, form_.x).set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, true).finalize();
    return {pointwise(CUDNN_POINTWISE_MUL, Type::f32, tensor(kFirst, p_.dtype, form_.x), vector(kScale), scaled),
            pointwise(CUDNN_POINTWISE_ADD, Type::f32, scaled, vector(kShift), tensor(kOut, p_.out, form_.x))};
  }

  Descriptor forward(cudnnBackendNormMode_t mode) {
    Descriptor operation(CUDNN_BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_NORM_FWD_MODE, CUDNN_TYPE_NORM_MODE, mode)
        .set(CUDNN_ATTR_OPERATION_NORM_FWD_PHASE, CUDNN_TYPE_NORM_FWD_PHASE,
             is_of_rows() ? CUDNN_NORM_FWD_INFERENCE : CUDNN_NORM_FWD_TRAINING)
        .link(CUDNN_ATTR_OPERATION_NORM_FWD_XDESC, {tensor(kFirst, p_.dtype, form_.x)})
        .link(CUDNN_ATTR_OPERATION_NORM_FWD_YDESC, {tensor(kOut, p_.out, form_.x)})
        .link(CUDNN_ATTR_OPERATION_NORM_FWD_SCALE_DESC, {vector(kScale)})
        .link(CUDNN_ATTR_OPERATION_NORM_FWD_EPSILON_DESC, {tensor(kEpsilon, Type::f32, {1, 1, 1, 1})});
    if (mode != CUDNN_RMS_NORM) operation.link(CUDNN_ATTR_OPERATION_NORM_FWD_BIAS_DESC, {vector(kShift)});
    if (!is_of_rows())
      operation.link(CUDNN_ATTR_OPERATION_NORM_FWD_MEAN_DESC, {statistic(kMean)})
          .link(CUDNN_ATTR_OPERATION_NORM_FWD_INV_VARIANCE_DESC, {statistic(kInverseDeviation)});
    return operation.finalize();
  }

  /// cuDNN is given x's statistics, and always writes the vectors' gradients.
  Descriptor backward(cudnnBackendNormMode_t mode) {
    Descriptor operation(CUDNN_BACKEND_OPERATION_NORM_BACKWARD_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_NORM_BWD_MODE, CUDNN_TYPE_NORM_MODE, mode)
        .link(CUDNN_ATTR_OPERATION_NORM_BWD_DYDESC, {tensor(kFirst, p_.dtype, form_.x)})
        .link(CUDNN_ATTR_OPERATION_NORM_BWD_XDESC, {tensor(kSecond, p_.dtype, form_.x)})
        .link(CUDNN_ATTR_OPERATION_NORM_BWD_DXDESC, {tensor(kOut, p_.out, form_.x)})
        .link(CUDNN_ATTR_OPERATION_NORM_BWD_SCALE_DESC, {vector(kScale)})
        .link(CUDNN_ATTR_OPERATION_NORM_BWD_DSCALE_DESC, {vector(kScaleGradient)})
        .link(CUDNN_ATTR_OPERATION_NORM_BWD_INV_VARIANCE_DESC, {statistic(kInverseDeviation)});
    if (mode != CUDNN_RMS_NORM)
      operation.link(CUDNN_ATTR_OPERATION_NORM_BWD_MEAN_DESC, {statistic(kMean)})
          .link(CUDNN_ATTR_OPERATION_NORM_BWD_DBIAS_DESC, {vector(kShift)});
    return operation.finalize();
  }

  const Problem& p_;
  NormForm form_;
  std::vector<i64> slots_;
};

}  // namespace ws::cudnn
