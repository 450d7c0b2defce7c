#include "xla.hpp"

#include <map>

#include "xla_abi.hpp"

namespace warpsmith::python {
namespace {

/// Entries stay for good, as JAX's compiled functions may.
class Registry {
 public:
  void add(const std::string& key, const Launcher& launcher) {
    const std::lock_guard lock(mutex_);
    launchers_[key].emplace(&Internals::of(launcher.plan()).device(), launcher);
  }

  /// Tracing does not know which GPU will run the call. XLA has made that one current by now.
  const Launcher& find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    if (!launchers_.contains(key)) throw Error("this function was traced in another process. Trace it again here.");
    auto& by_device = launchers_[key];
    const auto& [traced_on, traced] = *by_device.begin();
    const ws::Device* device = traced_on->is_emulator() ? traced_on : &ws::gpu();
    if (!by_device.contains(device))
      by_device.emplace(device, traced.replanned({.kernel = traced.plan().kernel(),
                                                  .max_workspace = traced.plan().workspace_bytes()}));
    return by_device.at(device);
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::map<const ws::Device*, Launcher>> launchers_;
};

Registry& registry() {
  static auto& instance = *new Registry;  // never destroyed: XLA's threads may outlive the interpreter
  return instance;
}

/// Returns XLA's error, if it has one.
void* run(const xla::Call& call) {
  const xla::Text& key = *call.attributes.values[0];
  const Launcher& launcher = registry().find({key.start, key.length});
  xla::StreamQuery query{{sizeof(query)}, call.context, nullptr};
  if (!Internals::of(launcher.plan()).device().is_emulator())
    if (void* error = call.api->get_stream(&query)) return error;
  Pointers pointers;
  for (const xla::Buffers* buffers : {&call.arguments, &call.results})
    for (const xla::Buffer* buffer : std::span(buffers->items, buffers->count))
      pointers.push_back(reinterpret_cast<ws::Address>(buffer->data));
  launcher.launch(pointers, query.stream, pointers.back());
  return nullptr;
}

void* handle(const xla::Call* call) {
  if (xla::Extension* extension = call->head.extension;
      extension != nullptr && extension->type == xla::MetadataQuery::kType) {
    xla::Metadata& metadata = *reinterpret_cast<xla::MetadataQuery*>(extension)->metadata;
    metadata.version = {{sizeof(xla::Version)}, 0, 1};
    metadata.traits = 0;
    return nullptr;
  }
  try {
    return run(*call);
  } catch (const std::exception& error) {
    xla::NewError description{{sizeof(description)}, error.what(), xla::NewError::kInternal};
    return call->api->new_error(&description);
  }
}

}  // namespace

void register_for_xla(const std::string& key, const Launcher& launcher) { registry().add(key, launcher); }

void* xla_handler() { return reinterpret_cast<void*>(&handle); }

}  // namespace warpsmith::python
