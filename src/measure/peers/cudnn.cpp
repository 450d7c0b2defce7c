#include "measure/peers/peers.hpp"
#include "support/error.hpp"

#ifndef WS_HAS_CUDNN

std::vector<ws::Contender> ws::cudnn_contenders(Device& /*device*/, const Problem& /*problem*/, Stream /*stream*/) {
  throw failure("this build had no cuDNN headers. Run `scripts/setup.sh --peers` and build again.");
}

std::string ws::cudnn_version() { throw failure("this build had no cuDNN headers"); }

#else
#include <algorithm>

#include "measure/peers/cudnn_backend.hpp"
#include "measure/peers/cudnn_norm.hpp"
#include "support/system.hpp"

namespace ws {
namespace {

using cudnn::data_type;
using cudnn::Descriptor;

/// Below this many suggestions, cuDNN's general engines are tried as well.
constexpr size_t kFewSuggestions = 10;

constexpr auto kPeerBias = Slot(kPeerResidual + 1);
/// cuDNN's gradient of a pooling may want the forward result, its indices and x too. They share dy's and dx's memory.
constexpr auto kPeerPooled = Slot(kPeerResidual + 2), kPeerIndices = Slot(kPeerResidual + 3),
               kPeerImage = Slot(kPeerResidual + 4);

enum class Route {
  plain,
  in_place,  ///< beta = 1: the residual is the output's old value
  fused,     ///< convolution, add, bias and relu, which is the pattern that cuDNN has tuned kernels for
};

/// A peer problem as a cuDNN operation graph. A tensor's id is its slot. cuDNN has no 1-D form, so that gets h = 1.
class OperationGraph {
 public:
  OperationGraph(const Problem& problem, Route route)
      : p_(problem),
        window_(*problem.window()),
        operands_(needed_operands(problem)),
        first_axis_(window_.rank == 3 ? 0 : 1) {
    const Operand& out = *find_operand(operands_, kOut);
    if (problem.pool()) {
      operations_.push_back(pooling());
    } else if (route == Route::fused) {
      Operand bias = out;
      bias.slot = kPeerBias, bias.extents = {1, 1, 1, 1, out.extents[4]};
      bias.steps = window_.channels_last ? Five{out.extents[4], out.extents[4], out.extents[4], out.extents[4], 1}
                                         : Five{out.extents[4], 1, 1, 1, 1};
      const Descriptor sums = intermediate(out, 0), added = intermediate(out, 1), biased = intermediate(out, 2);
      operations_ = {convolution(sums, 0),
                     cudnn::pointwise(CUDNN_POINTWISE_ADD, real_type(), sums, tensor(operands_.back()), added),
                     cudnn::pointwise(CUDNN_POINTWISE_ADD, real_type(), added, tensor(bias), biased),
                     cudnn::pointwise(CUDNN_POINTWISE_RELU_FWD, real_type(), biased, std::nullopt, tensor(out))};
    } else {
      operations_.push_back(convolution(tensor(out), route == Route::in_place ? 1 : 0));
    }
  }

  cudnn::Graph finish() const { return {cudnn::graph_of(operations_), slots_, kPeerWorkspaceBytes}; }

 private:
  template <class Get>
  std::vector<i64> per_axis(const Get& get) const {
    std::vector<i64> values;
    for (int axis = first_axis_; axis < 3; ++axis) values.push_back(get(window_.axes[axis]));
    return values;
  }

  Descriptor describe(const Operand& operand, Type type, i64 id, bool is_virtual) const {
    std::vector<i64> extents{operand.extents[0], operand.extents[4]}, strides{operand.steps[0], operand.steps[4]};
    for (int axis = 1 + first_axis_; axis < 4; ++axis) {
      extents.push_back(operand.extents[axis]);
      strides.push_back(operand.steps[axis] != 0 ? operand.steps[axis] : operand.extents[3] * operand.steps[3]);
    }
    return cudnn::tensor_of(type, extents, strides, id, p_.align)
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
        .finalize();
  }
  Descriptor tensor(const Operand& operand) {
    return describe(operand, operand.type, slots_.emplace_back(operand.slot), false);
  }
  Descriptor intermediate(const Operand& like, int index) const {
    return describe(like, real_type(), kSlots + index, true);
  }
  Type real_type() const { return p_.dtype == Type::f64 ? Type::f64 : Type::f32; }

  Descriptor convolution(const Descriptor& out, double beta) {
    const Descriptor geometry =
        Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
            .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(accumulator_type(p_.dtype)))
            .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
                 p_.conv()->flip ? CUDNN_CONVOLUTION : CUDNN_CROSS_CORRELATION)
            .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {3 - first_axis_})
            .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, per_axis([](const WindowAxis& a) { return a.before; }))
            .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, per_axis([](const WindowAxis& a) { return a.after; }))
            .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, per_axis([](const WindowAxis& a) { return a.dilation; }))
            .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, per_axis([](const WindowAxis& a) { return a.stride; }))
            .finalize();
    struct Names {
      cudnnBackendDescriptorType_t operation;
      cudnnBackendAttributeName_t first, second, out, geometry, alpha, beta;
    };
#define WS_NAMES(operation, kind, first, second, out)                                                                \
  Names {                                                                                                            \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##operation##_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##first, \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##second, CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##out,         \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_ALPHA,        \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_BETA                                                               \
  }
    constexpr std::array kNames{WS_NAMES(FORWARD, FORWARD, X, W, Y), WS_NAMES(BACKWARD_DATA, BWD_DATA, DY, W, DX),
                                WS_NAMES(BACKWARD_FILTER, BWD_FILTER, X, DY, DW)};
#undef WS_NAMES
    const Names& names = kNames[size_t(p_.kind())];
    Descriptor operation(names.operation);
    operation.link(names.first, {tensor(operands_[kFirst])}).link(names.second, {tensor(operands_[kSecond])});
    operation.link(names.out, {out}).link(names.geometry, {geometry});
    if (p_.dtype == Type::f64)
      operation.set(names.alpha, CUDNN_TYPE_DOUBLE, 1.0).set(names.beta, CUDNN_TYPE_DOUBLE, beta);
    else operation.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F).set(names.beta, CUDNN_TYPE_FLOAT, float(beta));
    return operation.finalize();
  }

  Descriptor pooling() {
    const bool maximum = p_.pool()->maximum;
    const cudnnResampleMode_t mode = maximum                  ? CUDNN_RESAMPLE_MAXPOOL
                                     : p_.pool()->zero_border ? CUDNN_RESAMPLE_AVGPOOL_INCLUDE_PADDING
                                                              : CUDNN_RESAMPLE_AVGPOOL_EXCLUDE_PADDING;
    const Descriptor geometry =
        Descriptor(CUDNN_BACKEND_RESAMPLE_DESCRIPTOR)
            .set(CUDNN_ATTR_RESAMPLE_MODE, CUDNN_TYPE_RESAMPLE_MODE, mode)
            .set(CUDNN_ATTR_RESAMPLE_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(real_type()))
            .set(CUDNN_ATTR_RESAMPLE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN)
            .set(CUDNN_ATTR_RESAMPLE_PADDING_MODE, CUDNN_TYPE_PADDING_MODE,
                 maximum && !p_.pool()->zero_border ? CUDNN_NEG_INF_PAD : CUDNN_ZERO_PAD)
            .set(CUDNN_ATTR_RESAMPLE_SPATIAL_DIMS, {3 - first_axis_})
            .set(CUDNN_ATTR_RESAMPLE_WINDOW_DIMS, per_axis([](const WindowAxis& a) { return a.window; }))
            .set(CUDNN_ATTR_RESAMPLE_PRE_PADDINGS, per_axis([](const WindowAxis& a) { return a.before; }))
            .set(CUDNN_ATTR_RESAMPLE_POST_PADDINGS, per_axis([](const WindowAxis& a) { return a.after; }))
            .set(CUDNN_ATTR_RESAMPLE_STRIDES, per_axis([](const WindowAxis& a) { return a.stride; }))
            .finalize();
    if (p_.pool()->is_gradient) return pooling_gradient(geometry);
    return Descriptor(CUDNN_BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR)
        .link(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_XDESC, {tensor(operands_.front())})
        .link(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_YDESC, {tensor(operands_.back())})
        .link(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_DESC, {geometry})
        .finalize();
  }

  Descriptor pooling_gradient(const Descriptor& geometry) {
    Descriptor operation(CUDNN_BACKEND_OPERATION_RESAMPLE_BWD_DESCRIPTOR);
    operation.link(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DYDESC, {tensor(operands_.front())})
        .link(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DXDESC, {tensor(operands_.back())})
        .link(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DESC, {geometry});
    const bool maximum = p_.pool()->maximum;
    if (!maximum && window_.channels_last) return operation.finalize();
    const auto like = [&](Operand operand, Slot slot, Type type) {
      operand.slot = slot;
      operand.type = type;
      return tensor(operand);
    };
    operation
        .link(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_XDESC,
              {like(operands_.back(), maximum ? kSecond : kPeerImage, p_.dtype)})
        .link(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_YDESC, {like(operands_.front(), kPeerPooled, p_.dtype)});
    if (maximum)
      operation.link(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_IDXDESC, {like(operands_.front(), kPeerIndices, Type::s8)});
    return operation.finalize();
  }

  const Problem& p_;
  const SlidingWindow& window_;
  std::vector<Operand> operands_;
  int first_axis_;
  std::vector<i64> slots_;
  std::vector<Descriptor> operations_;
};

/// f32 means f32, for the peer too.
bool is_precise_enough(const Descriptor& config, Type dtype) {
  if (dtype != Type::f32 && dtype != Type::tf32x3) return true;
  const auto notes = cudnn::numerical_notes(config);
  return std::none_of(notes.begin(), notes.end(), [](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE || note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS;
  });
}

/// Their names are "cuDNN", the layout, the engine's place, and `suffix`.
void add_contenders(std::vector<Contender>& all, Device& device, const Problem& problem, const cudnn::Graph& graph,
                    std::string_view suffix, Stream stream) {
  std::vector<Descriptor> configs = cudnn::suggestions(graph.descriptor, CUDNN_HEUR_MODE_A);
  if (configs.size() < kFewSuggestions)
    for (const Descriptor& config : cudnn::suggestions(graph.descriptor, CUDNN_HEUR_MODE_FALLBACK))
      configs.push_back(config);
  log_line(fmt::format("cuDNN{} suggests {} engines", suffix, configs.size()));
  // Some engines compile a kernel, which takes a second or so.
  std::vector<std::optional<Descriptor> > plans(configs.size());
  parallel_for(configs.size(), [&](size_t i) {
    const std::unique_ptr<Queue> current = device.make_queue();
    if (is_precise_enough(configs[i], problem.dtype)) plans[i] = cudnn::make_plan(configs[i], graph.workspace_bytes);
    log_line(fmt::format("cuDNN #{}{} {}", i, suffix, plans[i] ? "is ready" : "is left out"));
  });
  const bool channels_last = problem.norm() ? problem.norm()->channels_last : problem.window()->channels_last;
  for (size_t i = 0; i < plans.size(); ++i) {
    if (!plans[i]) continue;
    const auto call = [plan = *plans[i], graph, stream](Addresses at) {
      at[kPeerBias] = at[kPeerResidual];  // any values will do
      at[kPeerPooled] = at[kFirst];
      at[kPeerIndices] = at[kFirst];
      at[kPeerImage] = at[kOut];
      cudnn::place_norm_vectors(at);
      cudnn::execute(plan, graph.slots, at, stream);
    };
    all.push_back({fmt::format("cuDNN {} #{}{}", channels_last ? "nhwc" : "nchw", i, suffix), nullptr, call});
  }
}

}  // namespace

std::string cudnn_version() { return dotted_version(cudnn::api().cudnnGetVersion()); }

std::vector<Contender> cudnn_contenders(Device& device, const Problem& problem, Stream stream) {
  cudnn::api();  // a missing library is the caller's to report
  if (problem.flops() == 0) return {};
  std::vector<Contender> all;
  const auto offer = [&](std::string_view suffix, const auto& make_graph) {
    try {
      add_contenders(all, device, problem, make_graph(), suffix, stream);
    } catch (const cudnn::Declined& declined) {
      log_line(declined.what());
    }
  };
  if (problem.norm()) {
    for (const cudnn::NormForm& form : cudnn::forms_of(*problem.norm()))
      offer(fmt::format(" {}", form.name), [&] { return cudnn::NormGraph(problem, form).finish(); });
    return all;
  }
  const bool dilated = std::ranges::any_of(problem.window()->axes, [](const WindowAxis& a) { return a.dilation > 1; });
  if (problem.pool() && dilated) return {};
  constexpr std::array kRouteNames{"", " in place", " fused"};
  for (const Route route :
       problem.epilogue.empty() ? std::vector{Route::plain} : std::vector{Route::in_place, Route::fused})
    offer(kRouteNames[size_t(route)], [&] { return OperationGraph(problem, route).finish(); });
  return all;
}

}  // namespace ws
#endif
