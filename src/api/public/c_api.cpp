// The C API, over the C++ one.
#include <cstring>
#include <numeric>

#include "support/error.hpp"
#include "support/text.hpp"
#include "warpsmith/warpsmith.h"
#include "warpsmith/warpsmith.hpp"

struct warpsmith_options {
  warpsmith::Options options;
};

struct warpsmith_plan {
  warpsmith::Plan plan;
  std::vector<warpsmith::OperandInfo> infos;
  std::vector<warpsmith_operand> operands;
};

namespace warpsmith {
namespace {

static_assert(int(DType::u4) == WARPSMITH_U4 && kEmulator == WARPSMITH_EMULATOR);

using List = std::vector<std::int64_t>;

thread_local std::string last_error;

template <class Work>
warpsmith_status guarded(const Work& work) {
  try {
    work();
    return WARPSMITH_OK;
  } catch (const std::exception& error) {
    last_error = error.what();
    if (dynamic_cast<const DeviceFault*>(&error) != nullptr) return WARPSMITH_DEVICE_FAULT;
    return dynamic_cast<const InputError*>(&error) != nullptr ? WARPSMITH_BAD_INPUT : WARPSMITH_ERROR;
  }
}

template <class T>
T* given(T* pointer, const char* name) {
  if (pointer == nullptr) throw ws::bad_input("{} is null", name);
  return pointer;
}

template <class Enum>
Enum enumerator(const char* name, int value, Enum last) {
  if (value < 0 || value > int(last)) throw ws::bad_input("{} is {}, and must be 0 to {}", name, value, int(last));
  return Enum(value);
}

const Options& options_of(const warpsmith_options* options) {
  static const Options defaults;
  return options == nullptr ? defaults : options->options;
}

List list_of(const std::int64_t* values, int count) {
  return values == nullptr || count < 0 ? List() : List(values, values + count);
}

Tensor tensor_of(const warpsmith_tensor* tensor, const char* name) {
  const int rank = enumerator("a tensor's rank", given(tensor, name)->rank, 5);
  return {const_cast<void*>(tensor->data), enumerator("a tensor's type", tensor->type, DType::u4),
          rank == 0 ? List() : list_of(given(tensor->shape, "a tensor's shape"), rank), list_of(tensor->strides, rank)};
}

Epilogue epilogue_of(const warpsmith_epilogue* from) {
  if (from == nullptr) return {};
  Epilogue e{from->alpha, from->beta, from->steps == nullptr ? "" : from->steps};
  for (size_t i = 0; i < from->count; ++i) {
    const warpsmith_named_tensor& named = given(from->tensors, "the epilogue's list of tensors")[i];
    const std::string_view name = given(named.name, "a tensor's name");
    const Tensor tensor = tensor_of(&named.tensor, named.name);
    if (name == "copy") e.copies.push_back(tensor);
    else if (name == "moments" && !e.moments) e.moments = tensor;
    else if (name == "sums" && !e.sums) e.sums = tensor;
    else if (name == "c" ? std::exchange(e.c, tensor).has_value() : !e.others.emplace(name, tensor).second)
      throw ws::bad_input("{} is given twice", name);
  }
  return e;
}

Convolution convolution_of(const warpsmith_convolution& c, int axes) {
  return {list_of(c.stride, axes),
          list_of(c.pad, axes),
          list_of(c.pad_after, axes),
          list_of(c.dilation, axes),
          list_of(c.upsample, axes),
          c.groups == 0 ? 1 : c.groups,
          enumerator("kind", c.kind, ConvKind::wgrad),
          c.flip != 0,
          enumerator("layout", c.layout, Layout::nchw),
          c.fast_math != 0};
}

Pooling pooling_of(const warpsmith_pooling& p, int axes, double alpha) {
  return {enumerator("kind", p.kind, PoolKind::average),
          list_of(p.window, axes),
          list_of(p.stride, axes),
          list_of(p.pad, axes),
          list_of(p.pad_after, axes),
          list_of(p.dilation, axes),
          p.ceil != 0,
          enumerator("border", p.border, Border::zero),
          alpha,
          enumerator("layout", p.layout, Layout::nchw)};
}

Normalisation normalisation_of(const warpsmith_normalisation& from) {
  Normalisation n{enumerator("kind", from.kind, NormKind::l2), from.groups == 0 ? 1 : from.groups, from.eps,
                  enumerator("layout", from.layout, Layout::nchw)};
  if (from.given_moments != nullptr) n.given_moments = tensor_of(from.given_moments, "given_moments");
  if (from.written_moments != nullptr) n.written_moments = tensor_of(from.written_moments, "written_moments");
  return n;
}

Quantisation quantisation_of(const warpsmith_block_scales* a, const warpsmith_block_scales* b) {
  Quantisation quantisation;
  if (a != nullptr) quantisation.a = {tensor_of(&a->tensor, "a_scales"), a->outer, a->k};
  if (b != nullptr) quantisation.b = {tensor_of(&b->tensor, "b_scales"), b->outer, b->k};
  return quantisation;
}

Checkpoint checkpoint_of(const warpsmith_checkpoint& from) {
  Checkpoint checkpoint{enumerator("format", from.format, WeightFormat::compressed_tensors), from.bits, from.group_size,
                        tensor_of(from.weights, "weights"), tensor_of(from.scales, "scales")};
  if (from.zeros != nullptr) checkpoint.zeros = tensor_of(from.zeros, "zeros");
  if (from.group_index != nullptr) checkpoint.group_index = tensor_of(from.group_index, "group_index");
  return checkpoint;
}

std::vector<Argument> arguments_of(const warpsmith_argument* arguments, size_t count) {
  std::vector<Argument> result(count);
  for (size_t i = 0; i < count; ++i)
    result[i] = {given(given(arguments, "arguments")[i].name, "an argument's name"), arguments[i].data};
  return result;
}

}  // namespace
}  // namespace warpsmith

using namespace warpsmith;

const char* warpsmith_last_error() { return last_error.c_str(); }
const char* warpsmith_version() { return version(); }

warpsmith_status warpsmith_options_create(warpsmith_options** options) {
  return guarded([&] {
    warpsmith_options*& place = *given(options, "options");
    place = new warpsmith_options;
  });
}
void warpsmith_options_destroy(warpsmith_options* options) { delete options; }

warpsmith_status warpsmith_options_set_device(warpsmith_options* options, int device) {
  return guarded([&] { given(options, "options")->options.device = device; });
}
warpsmith_status warpsmith_options_set_target(warpsmith_options* options, const char* target) {
  return guarded([&] { given(options, "options")->options.target = given(target, "target"); });
}
warpsmith_status warpsmith_options_set_kernel(warpsmith_options* options, const char* kernel) {
  return guarded([&] { given(options, "options")->options.kernel = given(kernel, "kernel"); });
}
warpsmith_status warpsmith_options_set_max_workspace(warpsmith_options* options, size_t bytes) {
  return guarded([&] { given(options, "options")->options.max_workspace = bytes; });
}
warpsmith_status warpsmith_options_set_spare_multiprocessors(warpsmith_options* options, int count) {
  return guarded([&] { given(options, "options")->options.spare_multiprocessors = count; });
}

warpsmith_status warpsmith_options_set_batch_invariant(warpsmith_options* options, int invariant) {
  return guarded([&] { given(options, "options")->options.batch_invariant = invariant != 0; });
}

warpsmith_status warpsmith_gemm(const warpsmith_tensor* a, const warpsmith_tensor* b, const warpsmith_tensor* d,
                                const warpsmith_epilogue* epilogue, void* stream, const warpsmith_options* options) {
  return guarded([&] {
    gemm(tensor_of(a, "a"), tensor_of(b, "b"), tensor_of(d, "d"), epilogue_of(epilogue), stream, options_of(options));
  });
}

warpsmith_status warpsmith_conv(const warpsmith_tensor* first, const warpsmith_tensor* second,
                                const warpsmith_tensor* result, const warpsmith_convolution* convolution,
                                const warpsmith_epilogue* epilogue, void* stream, const warpsmith_options* options) {
  return guarded([&] {
    const Tensor image = tensor_of(first, "the first tensor");
    conv(image, tensor_of(second, "the second tensor"), tensor_of(result, "the result"),
         convolution == nullptr ? Convolution() : convolution_of(*convolution, first->rank - 2), epilogue_of(epilogue),
         stream, options_of(options));
  });
}

warpsmith_status warpsmith_pool(const warpsmith_tensor* x, const warpsmith_tensor* y, const warpsmith_pooling* pooling,
                                double alpha, void* stream, const warpsmith_options* options) {
  return guarded([&] {
    const Tensor image = tensor_of(x, "x");
    pool(image, tensor_of(y, "y"), pooling_of(*given(pooling, "pooling"), x->rank - 2, alpha), stream,
         options_of(options));
  });
}

warpsmith_status warpsmith_norm_gradient(const warpsmith_tensor* dy, const warpsmith_tensor* x,
                                         const warpsmith_tensor* dx, const warpsmith_normalisation* normalisation,
                                         const warpsmith_tensor* weight, const warpsmith_tensor* dweight,
                                         const warpsmith_tensor* dbias, const warpsmith_epilogue* epilogue,
                                         void* stream, const warpsmith_options* options) {
  return guarded([&] {
    std::optional<Affine> affine;
    if (weight != nullptr || dweight != nullptr || dbias != nullptr)
      affine = {tensor_of(weight, "weight"), tensor_of(dweight, "dweight"), tensor_of(dbias, "dbias")};
    norm_gradient(tensor_of(dy, "dy"), tensor_of(x, "x"), tensor_of(dx, "dx"),
                  normalisation_of(*given(normalisation, "normalisation")), affine, epilogue_of(epilogue), stream,
                  options_of(options));
  });
}

warpsmith_status warpsmith_norm(const warpsmith_tensor* x, const warpsmith_tensor* y,
                                const warpsmith_normalisation* normalisation, const warpsmith_epilogue* epilogue,
                                void* stream, const warpsmith_options* options) {
  return guarded([&] {
    warpsmith::norm(tensor_of(x, "x"), tensor_of(y, "y"), normalisation_of(*given(normalisation, "normalisation")),
                    epilogue_of(epilogue), stream, options_of(options));
  });
}

warpsmith_status warpsmith_quantised_gemm(const warpsmith_tensor* a, const warpsmith_tensor* b,
                                          const warpsmith_tensor* d, const warpsmith_block_scales* a_scales,
                                          const warpsmith_block_scales* b_scales, const warpsmith_epilogue* epilogue,
                                          void* stream, const warpsmith_options* options) {
  return guarded([&] {
    quantised_gemm(tensor_of(a, "a"), tensor_of(b, "b"), tensor_of(d, "d"), quantisation_of(a_scales, b_scales),
                   epilogue_of(epilogue), stream, options_of(options));
  });
}

warpsmith_status warpsmith_grouped_gemm(const warpsmith_tensor* a, const warpsmith_tensor* b,
                                        const warpsmith_tensor* offsets, const warpsmith_tensor* d,
                                        const warpsmith_block_scales* a_scales, const warpsmith_block_scales* b_scales,
                                        const warpsmith_epilogue* epilogue, void* stream,
                                        const warpsmith_options* options) {
  return guarded([&] {
    grouped_gemm(tensor_of(a, "a"), tensor_of(b, "b"), tensor_of(offsets, "offsets"), tensor_of(d, "d"),
                 quantisation_of(a_scales, b_scales), epilogue_of(epilogue), stream, options_of(options));
  });
}

warpsmith_status warpsmith_pack_weights(const warpsmith_checkpoint* checkpoint, int activations, void* weights,
                                        void* scales, int32_t* order) {
  return guarded([&] {
    given(weights, "weights");
    given(scales, "scales");
    if (given(checkpoint, "checkpoint")->group_index != nullptr) given(order, "order");
    const PackedWeights packed =
        pack_weights(checkpoint_of(*checkpoint), enumerator("activations", activations, DType::u4));
    std::memcpy(weights, packed.weights.data(), packed.weights.size());
    std::memcpy(scales, packed.scales.data(), packed.scales.size() * sizeof(packed.scales[0]));
    if (order == nullptr) return;
    std::iota(order, order + packed.k, 0);
    std::ranges::copy(packed.order, order);
  });
}

warpsmith_status warpsmith_plan_create(const char* problem, const warpsmith_options* options, warpsmith_plan** plan) {
  return guarded([&] {
    *given(plan, "plan") = nullptr;
    const Problem parsed(given(problem, "problem"));
    auto made = std::make_unique<warpsmith_plan>(warpsmith_plan{Plan(parsed, options_of(options)), parsed.operands()});
    for (const OperandInfo& o : made->infos)
      made->operands.push_back({o.name.c_str(), o.bytes, int(o.is_output), int(o.type), int(o.shape.size()),
                                o.shape.data(), o.strides.data()});
    *plan = made.release();
  });
}

void warpsmith_plan_destroy(warpsmith_plan* plan) { delete plan; }
const char* warpsmith_plan_kernel(const warpsmith_plan* plan) {
  return plan == nullptr ? "" : plan->plan.kernel().c_str();
}
size_t warpsmith_plan_workspace_bytes(const warpsmith_plan* plan) {
  return plan == nullptr ? 0 : plan->plan.workspace_bytes();
}

const warpsmith_operand* warpsmith_plan_operand_at(const warpsmith_plan* plan, size_t index) {
  return plan != nullptr && index < plan->operands.size() ? &plan->operands[index] : nullptr;
}

warpsmith_status warpsmith_plan_run(const warpsmith_plan* plan, const warpsmith_argument* arguments, size_t count,
                                    void* stream, void* workspace, size_t workspace_bytes) {
  return warpsmith_plan_run_prepared(plan, arguments, count, stream, workspace, workspace_bytes, {});
}

size_t warpsmith_plan_prepared_bytes(const warpsmith_plan* plan) {
  return plan == nullptr ? 0 : plan->plan.prepared_bytes();
}

warpsmith_status warpsmith_plan_prepare(const warpsmith_plan* plan, const void* w, void* memory, size_t bytes,
                                        void* stream, warpsmith_prepared* prepared) {
  return guarded([&] {
    *given(prepared, "prepared") = {};
    const Prepared made = given(plan, "plan")->plan.prepare(w, {memory, bytes}, stream);
    *prepared = {made.data, made.key};
  });
}

warpsmith_status warpsmith_plan_run_prepared(const warpsmith_plan* plan, const warpsmith_argument* arguments,
                                             size_t count, void* stream, void* workspace, size_t workspace_bytes,
                                             warpsmith_prepared prepared) {
  return guarded([&] {
    given(plan, "plan")
        ->plan.run(arguments_of(arguments, count), stream, {workspace, workspace_bytes}, {prepared.data, prepared.key});
  });
}

warpsmith_status warpsmith_tune(const char* problem, int effort, const warpsmith_options* options, double* us) {
  return guarded([&] {
    const TuneResult result =
        tune(Problem(given(problem, "problem")), enumerator("effort", effort, Effort::full), options_of(options));
    if (us != nullptr) *us = result.us;
  });
}

warpsmith_status warpsmith_profile(const warpsmith_plan* plan, int warmup, int iterations,
                                   const warpsmith_argument* arguments, size_t count, double* us) {
  return guarded([&] {
    double& result = *given(us, "us");
    result = profile(given(plan, "plan")->plan, {warmup, iterations, arguments_of(arguments, count)}).us;
  });
}

warpsmith_status warpsmith_preload(const char* what, const warpsmith_options* options) {
  return guarded([&] { preload(read_problems(given(what, "what")), options_of(options)); });
}
warpsmith_status warpsmith_load_bundle(const char* folder) {
  return guarded([&] { load_bundle(given(folder, "folder")); });
}
warpsmith_status warpsmith_allow_compiling(int allowed) {
  return guarded([&] { allow_compiling(allowed != 0); });
}
size_t warpsmith_misses() { return misses(); }

warpsmith_status warpsmith_limit_memory(size_t initial, size_t cap, const warpsmith_options* options) {
  return guarded([&] { limit_memory({initial, cap}, options_of(options)); });
}
warpsmith_status warpsmith_memory_use(const warpsmith_options* options, size_t* bytes, size_t* peak) {
  return guarded([&] {
    const MemoryUse use = memory_use(options_of(options));
    if (bytes != nullptr) *bytes = use.bytes;
    if (peak != nullptr) *peak = use.peak;
  });
}
