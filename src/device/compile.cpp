// Joins devices to their compilers. A bundle's runtime is built without this file, and so without any compiler.
#include "device/compile.hpp"

#include "device/emulator/host_compiler.hpp"
#include "jit/nvrtc.hpp"

namespace ws {
namespace {

std::unique_ptr<Compiler> compiler_for(const Device& device) {
  if (device.is_emulator()) return std::make_unique<emulator::HostCompiler>();
  return std::make_unique<Nvrtc>(device.target());
}

}  // namespace

Binary compile_for(const Device& device, const KernelSource& source) {
  return compile_cached(*compiler_for(device), source);
}

std::optional<Binary> cached_for(const Device& device, const KernelSource& source) {
  return find_cached(*compiler_for(device), source);
}

}  // namespace ws
