#pragma once
#include "device/cuda/driver.hpp"
#include "device/device.hpp"

namespace ws::cuda {

std::unique_ptr<Queue> make_queue(CUdevice device);

}  // namespace ws::cuda
