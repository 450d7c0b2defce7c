#include <bit>
#include <deque>

#include "device/cuda/context.hpp"
#include "device/cuda/pool.hpp"
#include "device/cuda/queue.hpp"
#include "support/error.hpp"

namespace ws {
namespace cuda {
namespace {

/// The driver says how many clusters fit only of some kernel, and this one needs no NVRTC.
constexpr const char* kEmptyKernel = R"(.version 8.0
.target sm_90
.address_size 64
.visible .entry empty() { ret; }
)";

int attribute_of(CUdevice device, CUdevice_attribute which) {
  int value = 0;
  driver().check(driver().cuDeviceGetAttribute(&value, which, device), "read the GPU's properties");
  return value;
}

std::unique_ptr<MemoryPool> make_pool(CUdevice device) {
  const bool has_pools = attribute_of(device, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0;
  return has_pools ? make_driver_pool(device) : make_plain_pool(device);
}

Target describe(CUdevice device) {
  const Driver& cu = driver();
  const auto attribute = [&](CUdevice_attribute which) { return attribute_of(device, which); };
  std::array<char, 256> name{};
  cu.check(cu.cuDeviceGetName(name.data(), name.size(), device), "read the GPU's name");
  Target target{.name = name.data(),
                .sm = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                      attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
                .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                .shared_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
                .l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
                .clock_ghz = 1e-6 * attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
                .memory_gbps = 2e-6 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                               attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8};
  if (target.sm < 75) throw failure("{} is sm_{}, and warpsmith needs sm_75 or later", target.name, target.sm);
  // A GPU that shares the host's memory may give no rate for it, and every estimate divides by these.
  const Target like = nearest_model(target.sm);
  if (target.clock_ghz <= 0) target.clock_ghz = like.clock_ghz;
  if (target.memory_gbps <= 0) target.memory_gbps = like.memory_gbps;
  // MPS shows a client only its share, under the whole GPU's name.
  if (const std::optional<Target> model = known_model(target.name))
    target.withheld = std::max(model->multiprocessors - target.multiprocessors, 0);
  return target;
}

class Gpu final : public Device {
 public:
  explicit Gpu(CUdevice device) : Device(describe(device)), device_(device), pool_(make_pool(device)) {}

  std::optional<int> ordinal() const override { return device_; }

  int multiprocessors(Stream stream) const override {
    const int all = target().multiprocessors;
    return std::min(multiprocessors_of(CUstream(stream), device_).value_or(all), all);
  }

  TensorMap encode(const MapSpec& spec, Address address) const override {
    const ContextScope scope(device_);
    std::array<cuuint64_t, 5> extents{}, strides{};
    std::array<cuuint32_t, 5> box{}, steps{1, 1, 1, 1, 1};
    std::copy(spec.extents.begin(), spec.extents.end(), extents.begin());
    std::copy(spec.strides.begin() + 1, spec.strides.end(), strides.begin());
    std::copy(spec.box.begin(), spec.box.end(), box.begin());
    std::copy(spec.step.begin(), spec.step.end(), steps.begin() + 1);
    const auto type = spec.rounds_to_tf32       ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                      : spec.element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                      : spec.element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                : CU_TENSOR_MAP_DATA_TYPE_UINT32;
    const auto swizzle = CUtensorMapSwizzle(std::bit_width(unsigned(spec.swizzle) / 32));
    auto* pointer = reinterpret_cast<void*>(address);
    CUtensorMap map;
    if (spec.im2col) {
      cu_.check(
          cu_.cuTensorMapEncodeIm2col(&map, type, spec.rank, pointer, extents.data(), strides.data(), spec.lower.data(),
                                      spec.upper.data(), box[0], box[1], steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                      swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "describe an image to TMA");
    } else {
      cu_.check(cu_.cuTensorMapEncodeTiled(&map, type, spec.rank, pointer, extents.data(), strides.data(), box.data(),
                                           steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                           CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                "describe a tensor to TMA");
    }
    return bit_cast<TensorMap>(map);
  }

  void launch(const Launch& launch) override {
    const ContextScope scope(device_);
    const Grid& grid = launch.grid;
    std::array<CUlaunchAttribute, 3> attributes{};
    CUlaunchConfig config{
        unsigned(grid.blocks), 1, 1, unsigned(grid.threads), 1, 1, unsigned(grid.shared_bytes), CUstream(launch.stream),
        attributes.data(),     0};
    if (grid.cluster > 1) {
      attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      attributes[config.numAttrs++].value.clusterDim = {unsigned(grid.cluster), 1, 1};
    }
    if (launch.dependent && target().sm >= 90) {
      attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      attributes[config.numAttrs++].value.programmaticStreamSerializationAllowed = 1;
      config.sharedMemBytes += grid.spare_bytes;
      if (grid.needs_l1) {
        attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
        attributes[config.numAttrs++].value.sharedMemCarveout = 25;  // percent
      }
    }
    void* arguments = launch.arguments;
    cu_.check(cu_.cuLaunchKernelEx(&config, CUfunction(launch.kernel.handle), &arguments, nullptr), "launch a kernel");
  }

  MemoryPool& memory() override { return *pool_; }
  std::unique_ptr<Queue> make_queue() override { return cuda::make_queue(device_); }

 private:
  std::optional<int> active_quads(Stream stream) override {
    if (target().sm != 90) return std::nullopt;  // no other has kernels in clusters
    const RelaxedCapture relaxed;
    const ContextScope scope(device_);
    std::call_once(empty_loaded_, [&] {
      try {
        empty_ = adopt({"empty", kEmptyKernel}, kEmptyKernel);
      } catch (const DeviceFault&) {
        throw;
      } catch (const Error& error) {
        log_line(error.what());  // a driver may be installed without its PTX compiler
      }
    });
    if (!empty_) return std::nullopt;
    CUlaunchAttribute cluster{CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
    cluster.value.clusterDim = {4, 1, 1};
    // All of the shared memory, so that a block has its multiprocessor to itself.
    const CUlaunchConfig config{4, 1, 1, 128, 1, 1, unsigned(target().shared_per_block), CUstream(stream), &cluster, 1};
    int count = 0;
    if (cu_.cuOccupancyMaxActiveClusters(&count, CUfunction(empty_->handle), &config) != CUDA_SUCCESS)
      return std::nullopt;
    return count;
  }

  /// A library, unlike a module, serves every context. It is never unloaded: a caller's graph may still hold it.
  std::shared_ptr<const Kernel> load(const std::string& entry, const std::string& code) override {
    const RelaxedCapture relaxed;
    const ContextScope scope(device_);
    CUlibrary library = nullptr;
    CUkernel kernel = nullptr;
    CUfunction function = nullptr;
    cu_.check(cu_.cuLibraryLoadData(&library, code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0), "load a kernel");
    cu_.check(cu_.cuLibraryGetKernel(&kernel, library, entry.c_str()), "find a kernel");
    cu_.check(cu_.cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, target().shared_per_block,
                                       kernel, device_),
              "give a kernel its shared memory");
    cu_.check(cu_.cuKernelGetFunction(&function, kernel), "load a kernel");  // now, rather than in the first launch
    return kernels_.emplace_back(std::make_shared<Kernel>(Kernel{entry, kernel}));
  }

  const Driver& cu_ = driver();
  CUdevice device_;
  std::unique_ptr<MemoryPool> pool_;
  std::vector<std::shared_ptr<const Kernel>> kernels_;
  std::once_flag empty_loaded_;
  std::shared_ptr<const Kernel> empty_;
};

struct LazyGpu {
  std::once_flag opened;
  std::unique_ptr<Gpu> gpu;
};

}  // namespace
}  // namespace cuda

int gpu_count() {
  int count = 0;
  cuda::driver().check(cuda::driver().cuDeviceGetCount(&count), "count the GPUs");
  return count;
}

std::string driver_version() { return cuda::driver().version; }

Device& gpu(int ordinal) {
  const cuda::Driver& cu = cuda::driver();
  // Never destroyed: other threads may still launch while the process exits.
  static auto& gpus = *new std::deque<cuda::LazyGpu>(gpu_count());
  if (ordinal == -1) ordinal = std::max(cuda::current_device(), 0);
  if (ordinal < 0 || ordinal >= int(gpus.size()))
    throw bad_input("there is no GPU {}: this machine has {}, numbered from 0", ordinal, gpus.size());
  cuda::LazyGpu& entry = gpus[ordinal];
  std::call_once(entry.opened, [&] {
    CUdevice device = 0;
    cu.check(cu.cuDeviceGet(&device, ordinal), "open the GPU");
    entry.gpu = std::make_unique<cuda::Gpu>(device);
  });
  return *entry.gpu;
}

}  // namespace ws
