#pragma once
#include "device/device.hpp"

namespace ws::emulator {

/// Runs a launch's clusters, one at a time and in an order that the seed picks, to their ends.
/// Throws DeviceFault, naming the kernel, block and thread, if the kernel breaks a rule.
void run_grid(const Launch& launch, const Target& target, u64 seed);

}  // namespace ws::emulator
