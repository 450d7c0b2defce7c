#pragma once
#include "device/device.hpp"

namespace ws {

/// The kernel cache's binary of `source` for this device, without compiling.
std::optional<Binary> cached_for(const Device& device, const KernelSource& source);

}  // namespace ws
