#include "device/device.hpp"

namespace ws {

std::shared_ptr<const Kernel> Device::kernel(const KernelSource& source, double* seconds) {
  std::unique_lock lock(mutex_);
  if (auto kernel = loaded_[source.text].lock()) return kernel;
  lock.unlock();  // others may compile meanwhile
  const Binary binary = compile_cached(compiler(), source);
  if (seconds != nullptr) *seconds = binary.seconds;
  lock.lock();
  std::weak_ptr<const Kernel>& entry = loaded_[source.text];
  std::shared_ptr<const Kernel> kernel = entry.lock();
  if (!kernel) entry = kernel = load(source.entry, binary);
  return kernel;
}

}  // namespace ws
