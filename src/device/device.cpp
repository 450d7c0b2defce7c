#include "device/device.hpp"

namespace ws {

std::shared_ptr<const Kernel> Device::kernel(const KernelSource& source, double* seconds) {
  if (auto kernel = loaded(source)) return kernel;
  const Binary binary = compile_for(*this, source);
  if (seconds != nullptr) *seconds = binary.seconds;
  return adopt(source, binary.code);
}

std::shared_ptr<const Kernel> Device::loaded(const KernelSource& source) {
  const std::lock_guard lock(mutex_);
  const auto found = loaded_.find(source.text);
  return found == loaded_.end() ? nullptr : found->second.lock();
}

std::shared_ptr<const Kernel> Device::adopt(const KernelSource& source, const std::string& code) {
  const std::lock_guard lock(mutex_);
  std::weak_ptr<const Kernel>& entry = loaded_[source.text];
  std::shared_ptr<const Kernel> kernel = entry.lock();
  if (!kernel) entry = kernel = load(source.entry, code);
  return kernel;
}

}  // namespace ws
