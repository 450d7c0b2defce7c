#pragma once
#include <memory>

#include "device/cuda/driver.hpp"
#include "device/memory.hpp"

namespace ws::cuda {

/// On one of the driver's pools, which is made when it is first needed.
std::unique_ptr<MemoryPool> make_pool(CUdevice device);

}  // namespace ws::cuda
