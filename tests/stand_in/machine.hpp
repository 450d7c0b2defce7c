// What lies behind the stand-in for NVIDIA's driver. Kernels run on the emulator, and time is made up.
//
//   STAND_IN_GPUS      the models, as in h100,a100 (h100)
//   STAND_IN_VERSION   the driver's (13000)
//   STAND_IN_MEMORY    of each GPU (2G)
//   STAND_IN_RUNS      which launches compute anything: all (default), direct (not those in graphs), or none
//   STAND_IN_FAULT, STAND_IN_HANG   kernels whose entry has this in its name do so
#pragma once
#include <cuda.h>

#include <atomic>
#include <map>

#include "device/device.hpp"

namespace ws::stand_in {

/// Thrown inside, and returned at the door.
struct Refused {
  CUresult result;
};

class Gpu {
 public:
  explicit Gpu(const Target& target) : emulator_(make_emulator(target)) {}

  const Target& target() const { return emulator_->target(); }
  Device& emulator() const { return *emulator_; }

  Address allocate(size_t bytes);
  void release(Address address);
  /// All its allocations, which is as much as a real GPU lets a kernel touch.
  std::vector<Region> regions() const;

 private:
  std::shared_ptr<Device> emulator_;
  mutable std::mutex mutex_;
  std::map<Address, Buffer> allocations_;
};

struct Program {
  std::string architecture;
  KernelSource source;
  std::shared_ptr<const Kernel> kernel;
  std::once_flag compiled;
};

using Work = std::function<void(bool in_graph)>;

struct Capture {
  std::vector<Work> work;
  bool strict = false, invalid = false;
};

struct Thread {
  std::vector<Gpu*> contexts;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::map<CUstream, Capture> captures;
  double clock_us = 0;
};

Gpu& gpu_at(int ordinal);
int count_gpus();
Thread& this_thread();
/// That of the thread's context. Refuses if there is none, or if a kernel has faulted.
Gpu& current_gpu();

/// For calls that the driver forbids while a graph is captured, unless the thread's mode is relaxed.
void forbid_in_capture();
/// Does the work now, or adds it to the stream's capture.
void submit(CUstream stream, Work work);
void launch(Program& program, const Grid& grid, CUstream stream, const void* arguments);

}  // namespace ws::stand_in
