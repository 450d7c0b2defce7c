// A stand-in for libcuda.so.1, so that the code above the driver is tested on machines without one.
#include <cstring>

#include "machine.hpp"
#include "support/error.hpp"
#include "support/system.hpp"

using namespace ws;
using namespace ws::stand_in;

namespace {

template <class Body>
CUresult door(const Body& body) {
  try {
    body();
    return CUDA_SUCCESS;
  } catch (const Refused& refused) {
    return refused.result;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return CUDA_ERROR_INVALID_VALUE;
  }
}

/// The same, for calls that need a context.
template <class Body>
CUresult in_context(const Body& body) {
  return door([&] { body(*current_context().gpu); });
}

template <class T, class Handle>
T& as(Handle handle) {
  return *reinterpret_cast<T*>(handle);
}

template <class T, class Handle>
CUresult make(Handle* handle, T value = {}) {
  return in_context([&](Gpu&) { *handle = reinterpret_cast<Handle>(new T(std::move(value))); });
}

template <class T, class Handle>
CUresult destroy(Handle handle) {
  delete &as<T>(handle);
  return CUDA_SUCCESS;
}

int setting(const char* variable, int usual) {
  const auto text = environment(variable);
  return text ? std::stoi(*text) : usual;
}

CUdevice ordinal_of(const Context& context) {
  CUdevice device = 0;
  while (&gpu_at(device) != context.gpu) ++device;
  return device;
}

CUresult describe_multiprocessors(CUdevResource* resource, int count) {
  *resource = {CU_DEV_RESOURCE_TYPE_SM};
  resource->sm.smCount = count;
  return CUDA_SUCCESS;
}

/// Allocating or freeing in a stream's order is unsafe beside a capture, unless it is that stream's.
bool is_captured(CUstream stream) {
  state_of(stream);
  if (capture_of(stream)) return true;
  forbid_in_capture();
  return false;
}

int attribute_of(const Target& target, CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return target.sm / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return target.sm % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return target.multiprocessors;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return target.shared_per_block;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 64 << 10;  // small, so that few buffers rotate past it
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return int(1e6 * target.clock_ghz);
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 1000 * setting("STAND_IN_GBPS", int(target.memory_gbps));
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 4000;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return setting("STAND_IN_POOLS", 1);
    default: throw Refused{CUDA_ERROR_INVALID_VALUE};
  }
}

MapSpec spec_of(CUtensorMapDataType type, cuuint32_t rank, const cuuint64_t* extents, const cuuint64_t* strides,
                CUtensorMapSwizzle swizzle) {
  MapSpec spec{.element_bytes = type == CU_TENSOR_MAP_DATA_TYPE_UINT8    ? 1
                                : type == CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 2
                                                                         : 4,
               .rank = int(rank),
               .swizzle = 16 << swizzle,
               .rounds_to_tf32 = type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32};
  std::copy_n(extents, rank, spec.extents.begin());
  std::copy_n(strides, rank - 1, spec.strides.begin() + 1);
  return spec;
}

CUresult encode(CUtensorMap* map, const MapSpec& spec, void* address) {
  return in_context(
      [&](Gpu& gpu) { *map = bit_cast<CUtensorMap>(gpu.emulator().encode(spec, reinterpret_cast<Address>(address))); });
}

CUresult copy(void* to, const void* from, size_t bytes, CUstream stream) {
  return door([&] { submit(stream, {[=](bool) { std::memcpy(to, from, bytes); }}); });
}

struct Event {
  double us = 0;
  std::shared_ptr<StreamState> stream;
  u64 position = 0;  ///< in that stream's work
};

}  // namespace

// NOLINTBEGIN(readability-*, misc-unused-parameters)
CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) {
  return *version = std::stoi(environment("STAND_IN_VERSION").value_or("13000")), CUDA_SUCCESS;
}
CUresult cuGetErrorName(CUresult, const char** name) { return *name = "from the stand-in", CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult result, const char** text) {
  *text = result == CUDA_ERROR_OUT_OF_MEMORY     ? "out of memory"
          : result == CUDA_ERROR_ILLEGAL_ADDRESS ? "an illegal memory access"
                                                 : "refused";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return door([&] { gpu_at(*device = ordinal); });
}
CUresult cuDeviceGetCount(int* count) { return *count = count_gpus(), CUDA_SUCCESS; }
CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  // Under a name of its own, so that its made-up times are never taken for a real GPU's.
  return door([&] { std::snprintf(name, size, "stand-in for %s", gpu_at(device).target().name.c_str()); });
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return door([&] { *value = attribute_of(gpu_at(device).target(), attribute); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return door([&] {
    Context& primary = gpu_at(device).primary();
    u64 inactive = 0;
    primary.id.compare_exchange_strong(inactive, new_id());
    *context = reinterpret_cast<CUcontext>(&primary);
  });
}
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  return door([&] { *active = int(gpu_at(device).primary().id != 0); });
}
CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  return door([&] { gpu_at(device).reset(); });
}
CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams*, unsigned, CUdevice device) {
  return door([&] {
    Gpu& gpu = gpu_at(device);
    this_thread().contexts.push_back(new Context{&gpu, gpu.target().multiprocessors, new_id()});
    cuCtxGetCurrent(context);
  });
}
CUresult cuCtxDestroy(CUcontext context) {
  as<Context>(context).id = 0;
  std::erase(this_thread().contexts, &as<Context>(context));
  return CUDA_SUCCESS;
}
CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = this_thread().contexts.empty() ? nullptr : reinterpret_cast<CUcontext>(this_thread().contexts.back());
  return CUDA_SUCCESS;
}
CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  *id = as<Context>(context).id;
  return *id == 0 ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_SUCCESS;
}
CUresult cuCtxGetDevice(CUdevice* device) {
  return door([&] { *device = ordinal_of(current_context()); });
}
CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext context) {
  return door([&] { *device = ordinal_of(as<Context>(context)); });
}
CUresult cuCtxSetCurrent(CUcontext context) {
  this_thread().contexts.assign(context == nullptr ? 0 : 1, reinterpret_cast<Context*>(context));
  return CUDA_SUCCESS;
}
CUresult cuCtxPushCurrent(CUcontext context) {
  this_thread().contexts.push_back(&as<Context>(context));
  return CUDA_SUCCESS;
}
CUresult cuCtxPopCurrent(CUcontext* context) {
  cuCtxGetCurrent(context);
  this_thread().contexts.pop_back();
  return CUDA_SUCCESS;
}
CUresult cuCtxSynchronize() { return door(wait_for_context); }

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource* resource, CUdevResourceType) {
  return door([&] { describe_multiprocessors(resource, gpu_at(device).target().multiprocessors); });
}
CUresult cuCtxGetDevResource(CUcontext context, CUdevResource* resource, CUdevResourceType) {
  return describe_multiprocessors(resource, as<Context>(context).multiprocessors);
}
CUresult cuGreenCtxGetDevResource(CUgreenCtx green, CUdevResource* resource, CUdevResourceType) {
  return describe_multiprocessors(resource, as<Context>(green).multiprocessors);
}
CUresult cuDevSmResourceSplitByCount(CUdevResource* result, unsigned* groups, const CUdevResource*, CUdevResource*,
                                     unsigned, unsigned least) {
  *groups = 1;
  return describe_multiprocessors(result, round_up(int(least), 8));
}
CUresult cuDevResourceGenerateDesc(CUdevResourceDesc* description, CUdevResource* resources, unsigned) {
  *description = reinterpret_cast<CUdevResourceDesc>(size_t(resources->sm.smCount));
  return CUDA_SUCCESS;
}
CUresult cuGreenCtxCreate(CUgreenCtx* green, CUdevResourceDesc description, CUdevice device, unsigned) {
  const auto count = int(reinterpret_cast<size_t>(description));
  return door([&] { *green = reinterpret_cast<CUgreenCtx>(new Context{&gpu_at(device), count, new_id(), true}); });
}
CUresult cuGreenCtxDestroy(CUgreenCtx green) {
  as<Context>(green).id = 0;
  return CUDA_SUCCESS;
}
CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx green) {
  *context = reinterpret_cast<CUcontext>(green);
  return CUDA_SUCCESS;
}
CUresult cuGreenCtxStreamCreate(CUstream* stream, CUgreenCtx green, unsigned, int) {
  return door([&] { *stream = create_stream(as<Context>(green)); });
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* code, CUjit_option*, void**, unsigned, CUlibraryOption*,
                           void**, unsigned) {
  return door([&] {
    forbid_in_capture();
    constexpr std::string_view kStart = "// -arch=";
    const std::string_view text = static_cast<const char*>(code);
    if (text.starts_with(".version")) {  // PTX, which can be asked about but not run
      *library = reinterpret_cast<CUlibrary>(new Program{"sm_0"});
      return;
    }
    if (!text.starts_with(kStart)) throw Refused{CUDA_ERROR_INVALID_IMAGE};
    *library = reinterpret_cast<CUlibrary>(
        new Program{std::string(text.substr(kStart.size(), text.find('\n') - kStart.size())), {"", std::string(text)}});
  });
}
CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  as<Program>(library).source.entry = name;
  return *kernel = reinterpret_cast<CUkernel>(library), CUDA_SUCCESS;
}
CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  return in_context([&](Gpu&) { *function = reinterpret_cast<CUfunction>(kernel); });
}
CUresult cuKernelSetAttribute(CUfunction_attribute, int, CUkernel, CUdevice) { return CUDA_SUCCESS; }

CUresult cuOccupancyMaxActiveClusters(int* count, CUfunction, const CUlaunchConfig* config) {
  return in_context([&](Gpu& gpu) {
    if (config->numAttrs != 1 || config->attrs[0].value.clusterDim.x != 4) throw Refused{CUDA_ERROR_NOT_SUPPORTED};
    *count = std::min(setting("STAND_IN_QUADS", gpu.target().multiprocessors * 7 / 8 / 4),
                      state_of(config->hStream)->context->multiprocessors / 4);
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void**) {
  Grid grid{config->gridDimX, int(config->blockDimX), 1, int(config->sharedMemBytes)};
  for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs))
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) grid.cluster = int(attribute.value.clusterDim.x);
  return door([&] { launch(as<Program>(function), grid, config->hStream, arguments[0]); });
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  MapSpec spec = spec_of(type, rank, extents, strides, swizzle);
  std::copy_n(box, rank, spec.box.begin());
  std::copy_n(steps + 1, std::min(rank - 1, 3U), spec.step.begin());
  return encode(map, spec, address);
}
CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                 const cuuint64_t* extents, const cuuint64_t* strides, const int* lower,
                                 const int* upper, cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps,
                                 CUtensorMapInterleave, CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                 CUtensorMapFloatOOBfill) {
  MapSpec spec = spec_of(type, rank, extents, strides, swizzle);
  spec.im2col = true, spec.box = {int(channels), int(pixels)};
  std::copy_n(lower, rank - 2, spec.lower.begin());
  std::copy_n(upper, rank - 2, spec.upper.begin());
  std::copy_n(steps + 1, rank - 2, spec.step.begin());
  return encode(map, spec, address);
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return in_context([&](Gpu& gpu) {
    forbid_in_capture();
    *address = gpu.allocate(bytes, false);
  });
}
CUresult cuMemFree(CUdeviceptr address) {
  return in_context([&](Gpu& gpu) {
    forbid_in_capture();
    gpu.release(address);
  });
}
CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return door([&] {
    forbid_in_capture();
    if (setting("STAND_IN_POOLS", 1) == 0) throw Refused{CUDA_ERROR_NOT_SUPPORTED};
    *pool = reinterpret_cast<CUmemoryPool>(&gpu_at(properties->location.id));
  });
}
CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void*) { return door(forbid_in_capture); }
CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream stream) {
  return in_context([&](Gpu&) {
    is_captured(stream);
    *address = as<Gpu>(pool).allocate(bytes, true);
  });
}
CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  return in_context([&](Gpu& gpu) {
    is_captured(stream);
    *address = gpu.allocate(bytes, true);
  });
}
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return in_context([&](Gpu& gpu) {
    if (!is_captured(stream)) gpu.release(address);  // a graph keeps what it allocated
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return copy(reinterpret_cast<void*>(to), from, bytes, stream);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(to, reinterpret_cast<void*>(from), bytes, stream);
}
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return cuMemcpyHtoDAsync(to, from, bytes, nullptr);
}
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) { return cuMemcpyDtoHAsync(to, from, bytes, nullptr); }
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  return door([&] { submit(stream, {[=](bool) { std::memset(reinterpret_cast<void*>(to), value, bytes); }}); });
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  return door([&] { *stream = create_stream(current_context()); });
}
CUresult cuStreamDestroy(CUstream stream) {
  return door([&] { destroy_stream(stream); });
}
CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return door([&] { *context = reinterpret_cast<CUcontext>(state_of(stream)->context); });
}
CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext* context, CUgreenCtx* green) {
  return door([&] {
    Context* own = state_of(stream)->context;
    *context = reinterpret_cast<CUcontext>(own->green ? &own->gpu->primary() : own);
    *green = own->green ? reinterpret_cast<CUgreenCtx>(own) : nullptr;
  });
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent, unsigned) {
  return door([&] {
    if (capture_of(stream)) throw Refused{CUDA_ERROR_STREAM_CAPTURE_ISOLATION};
  });
}
CUresult cuStreamSynchronize(CUstream stream) {
  return door([&] { wait_for_stream(stream); });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, this_thread().mode);
  return CUDA_SUCCESS;
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return in_context([&](Gpu&) { begin_capture(stream, mode); });
}
CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                                const CUgraphNode**, const CUgraphEdgeData**, size_t*) {
  const std::optional<Capture> capture = capture_of(stream);
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (!capture) return CUDA_SUCCESS;
  *status = capture->invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  *id = capture->id;
  *graph = reinterpret_cast<CUgraph>(capture->graph);
  return CUDA_SUCCESS;
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return door([&] {
    const Capture capture = end_capture(stream);
    std::unique_ptr<Recording> recording(capture.graph);
    if (capture.invalid) throw Refused{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
    current_context();
    *graph = reinterpret_cast<CUgraph>(recording.release());
  });
}
CUresult cuUserObjectCreate(CUuserObject* object, void* held, CUhostFn destroy, unsigned, unsigned) {
  return make(object, std::shared_ptr<void>(held, destroy));
}
CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned, unsigned flags) {
  if (flags != CU_GRAPH_USER_OBJECT_MOVE) return CUDA_ERROR_NOT_SUPPORTED;
  as<Recording>(graph).objects.push_back(as<std::shared_ptr<void>>(object));
  return destroy<std::shared_ptr<void>>(object);
}
/// Only the launches.
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  size_t found = 0;
  for (Work& work : as<Recording>(graph).work)
    if (work.grid && found < *count) nodes[found++] = reinterpret_cast<CUgraphNode>(&*work.grid);
  *count = found;
  return CUDA_SUCCESS;
}
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* parameters) {
  *parameters = {.gridDimX = unsigned(as<Grid>(node).blocks)};
  return CUDA_SUCCESS;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return make(executable, as<Recording>(graph));
}
CUresult cuGraphUpload(CUgraphExec, CUstream) { return CUDA_SUCCESS; }
CUresult cuGraphLaunch(CUgraphExec executable, CUstream) {
  return in_context([&](Gpu&) {
    for (const Work& work : as<Recording>(executable).work) work.run(true);
  });
}
CUresult cuGraphDestroy(CUgraph graph) { return destroy<Recording>(graph); }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return destroy<Recording>(executable); }

CUresult cuEventCreate(CUevent* event, unsigned) { return make<Event>(event); }
CUresult cuEventDestroy(CUevent event) { return destroy<Event>(event); }
CUresult cuEventRecord(CUevent event, CUstream stream) {
  return door([&] {
    auto& recorded = as<Event>(event);
    submit(stream, {[&recorded](bool) { recorded.us = this_thread().clock_us; }});
    recorded.stream = state_of(stream);
    recorded.position = recorded.stream->submitted;
  });
}
CUresult cuEventQuery(CUevent event) {
  return in_context([&](Gpu&) {
    forbid_in_capture();
    const Event& recorded = as<Event>(event);
    if (recorded.stream && recorded.stream->finished < recorded.position) throw Refused{CUDA_ERROR_NOT_READY};
  });
}
CUresult cuEventSynchronize(CUevent event) {
  return in_context([&](Gpu&) {
    forbid_in_capture();
    const Event& recorded = as<Event>(event);
    if (recorded.stream && recorded.stream->finished < recorded.position) recorded.stream->finished = recorded.position;
  });
}
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent stop) {
  *milliseconds = float(1e-3 * (as<Event>(stop).us - as<Event>(start).us));
  return CUDA_SUCCESS;
}

/// The stand-in's own, for tests and its cuBLAS.
extern "C" void cuStandInFail(CUresult result) { fail_from_now(result); }
// NOLINTEND(readability-*, misc-unused-parameters)
