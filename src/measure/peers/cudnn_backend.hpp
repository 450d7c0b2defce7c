// cuDNN's graph API, opened at run time: descriptors, heuristics and plans.
#pragma once
#include <cudnn_graph.h>

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "device/device.hpp"
#include "support/error.hpp"
#include "support/shared_library.hpp"

namespace ws::cudnn {

/// cuDNN is there, but will not do this.
struct Declined : Error {
  using Error::Error;
};

struct Api {
  SharedLibrary library{"libcudnn.so.9", "Install cuDNN 9, and put its folder in LD_LIBRARY_PATH."};
  WS_IMPORT(cudnnGetVersion);
  WS_IMPORT(cudnnCreate);
  WS_IMPORT(cudnnSetStream);
  WS_IMPORT(cudnnGetErrorString);
  WS_IMPORT(cudnnGetLastErrorString);
  WS_IMPORT(cudnnBackendCreateDescriptor);
  WS_IMPORT(cudnnBackendDestroyDescriptor);
  WS_IMPORT(cudnnBackendSetAttribute);
  WS_IMPORT(cudnnBackendGetAttribute);
  WS_IMPORT(cudnnBackendFinalize);
  WS_IMPORT(cudnnBackendExecute);
  cudnnHandle_t handle = nullptr;

  Api() {
    if (const cudnnStatus_t status = cudnnCreate(&handle))
      throw failure("cannot start cuDNN: {}", cudnnGetErrorString(status));
  }
};

inline const Api& api() {
  static const Api instance;
  return instance;
}

inline void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 256> reason{};
  api().cudnnGetLastErrorString(reason.data(), reason.size());
  throw Declined(fmt::format("cuDNN: {} {}", api().cudnnGetErrorString(status), reason.data()));
}

/// Copies share the descriptor, and keep alive those that it was linked to.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t raw = nullptr;
    check(api().cudnnBackendCreateDescriptor(type, &raw));
    raw_.reset(raw, api().cudnnBackendDestroyDescriptor);
  }

  cudnnBackendDescriptor_t raw() const { return raw_.get(); }

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const T& value,
                  size_t count = 1) {
    check(api().cudnnBackendSetAttribute(raw(), name, type, i64(count), &value));
    return *this;
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<i64>& values) {
    return set(name, CUDNN_TYPE_INT64, values[0], values.size());
  }
  Descriptor& link(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& others) {
    linked_.insert(linked_.end(), others.begin(), others.end());
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raws(others)[0], others.size());
  }
  Descriptor& finalize() {
    check(api().cudnnBackendFinalize(raw()));
    return *this;
  }

  /// Returns the count that there is.
  size_t get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, void* values, size_t room) const {
    i64 count = 0;
    check(api().cudnnBackendGetAttribute(raw(), name, type, i64(room), &count, values));
    return count;
  }

  static std::vector<cudnnBackendDescriptor_t> raws(const std::vector<Descriptor>& descriptors) {
    std::vector<cudnnBackendDescriptor_t> result;
    result.reserve(descriptors.size());
    for (const Descriptor& descriptor : descriptors) result.push_back(descriptor.raw());
    return result;
  }

 private:
  std::vector<Descriptor> linked_;
  std::shared_ptr<std::remove_pointer_t<cudnnBackendDescriptor_t>> raw_;
};

inline cudnnDataType_t data_type(Type type) {
  constexpr std::array kTypes{CUDNN_DATA_HALF,     CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT,
                              CUDNN_DATA_FLOAT,    CUDNN_DATA_DOUBLE,   CUDNN_DATA_INT8,  CUDNN_DATA_UINT8,
                              CUDNN_DATA_FP8_E4M3, CUDNN_DATA_FP8_E5M2, CUDNN_DATA_INT32};
  return kTypes[size_t(type)];
}

/// Still to be finalized. `align` is a problem's.
inline Descriptor tensor_of(Type type, const std::vector<i64>& extents, const std::vector<i64>& strides, i64 id,
                            int align) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(type))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, extents)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {align < 16 ? align : 32});
}

inline Descriptor pointwise(cudnnPointwiseMode_t mode, Type type, const Descriptor& x,
                            const std::optional<Descriptor>& b, const Descriptor& y) {
  const Descriptor function = Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                                  .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
                                  .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, data_type(type))
                                  .finalize();
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {function})
      .link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {x});
  if (b) operation.link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {*b});
  return operation.link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {y}).finalize();
}

inline Descriptor graph_of(const std::vector<Descriptor>& operations) {
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, api().handle)
      .link(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
      .finalize();
}

struct Graph {
  Descriptor descriptor;
  std::vector<i64> slots;  ///< of its tensors
  size_t workspace_bytes;  ///< that its plans may use
};

/// All the engine configurations that a heuristic offers for a graph.
inline std::vector<Descriptor> suggestions(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (api().cudnnBackendFinalize(heuristic.raw()) != CUDNN_STATUS_SUCCESS) return {};
  std::vector<Descriptor> configs;
  for (size_t i = heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0); i > 0; --i)
    configs.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  if (configs.empty()) return configs;
  const size_t filled = heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                      Descriptor::raws(configs).data(), configs.size());
  configs.erase(configs.begin() + long(std::min(filled, configs.size())), configs.end());
  return configs;
}

inline std::vector<cudnnBackendNumericalNote_t> numerical_notes(const Descriptor& config) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t raw = engine.raw();
  config.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, &raw, 1);
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.data(), notes.size()));
  return notes;
}

/// Nothing if the engine declines, or wants too much workspace.
inline std::optional<Descriptor> make_plan(const Descriptor& config, size_t workspace_bytes) {
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, api().handle)
      .link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {config});
  if (api().cudnnBackendFinalize(plan.raw()) != CUDNN_STATUS_SUCCESS) return std::nullopt;
  i64 needed = 0;
  plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &needed, 1);
  return size_t(needed) <= workspace_bytes ? std::optional(plan) : std::nullopt;
}

/// The plan's tensors have the slots' numbers as their ids.
inline void execute(const Descriptor& plan, const std::vector<i64>& slots, const Addresses& addresses, Stream stream) {
  Addresses pointers{};
  for (size_t i = 0; i < slots.size(); ++i) pointers[i] = addresses[slots[i]];
  Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, slots)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers[0], slots.size())
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, addresses[kWorkspace])
      .finalize();
  check(api().cudnnSetStream(api().handle, cudaStream_t(stream)));
  check(api().cudnnBackendExecute(api().handle, plan.raw(), pack.raw()));
}

}  // namespace ws::cudnn
