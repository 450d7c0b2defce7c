#include "api/planner.hpp"

#include <atomic>
#include <map>

#include "bundle/bundle.hpp"
#include "device/compile.hpp"
#include "jit/sources.hpp"
#include "problem/text.hpp"
#include "tune/choice.hpp"

namespace ws {
namespace {

/// What plans may draw on. A change makes a new one, so that planning holds no lock.
struct Registry {
  std::vector<std::shared_ptr<const Bundle>> bundles;
  std::map<fs::path, size_t> bundle_from;  ///< its place among them, by folder
  std::set<std::string> preloaded_names;
  std::set<std::shared_ptr<const Kernel>> preloaded;
  bool compiling = true;

  /// It takes the place of what that folder held before.
  void add(const fs::path& folder, std::shared_ptr<const Bundle> bundle) {
    std::error_code ignored;
    const auto [entry, is_new] = bundle_from.try_emplace(fs::weakly_canonical(folder / "", ignored), bundles.size());
    if (is_new) bundles.emplace_back();
    bundles[entry->second] = std::move(bundle);
  }
};

std::shared_ptr<const Bundle> read_bundle(const fs::path& folder) {
  constexpr size_t kLargestFile = 256 << 20;
  try {
    auto bundle =
        std::make_shared<Bundle>([&](const std::string& file) { return read_file(folder / file, kLargestFile); });
    if (bundle->sources() != sources_hash()) {
      warn(fmt::format("the bundle {} is from another release, so only its choices are used. Export it again.",
                       folder.string()));
      bundle->drop_cubins();
    }
    return bundle;
  } catch (const InputError& error) {
    throw bad_input("cannot load the bundle {}: {}", folder.string(), error.what());
  }
}

class Store {
 public:
  Store() {
    auto registry = std::make_shared<Registry>();
    const std::string folders = environment("WARPSMITH_BUNDLES").value_or("");
    for (const std::string_view folder : split(folders, ':'))
      if (!folder.empty()) registry->add(folder, read_bundle(folder));
    constexpr std::array<std::string_view, 2> kSwitch{"0", "1"};
    registry->compiling = parse_word("WARPSMITH_COMPILE", environment("WARPSMITH_COMPILE").value_or("1"), kSwitch) == 1;
    registry_ = registry;
  }

  std::shared_ptr<const Registry> get() const {
    const std::lock_guard lock(mutex_);
    return registry_;
  }

  void change(const std::function<void(Registry&)>& edit) {
    const std::lock_guard lock(mutex_);
    auto next = std::make_shared<Registry>(*registry_);
    edit(*next);
    registry_ = next;
    start_planning_epoch();
  }

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const Registry> registry_;
};

Store& store() {
  static auto& instance = *new Store;  // never destroyed: other threads may still plan while the process exits
  return instance;
}

std::atomic<size_t> missed = 0;
std::atomic<u64> epoch = 0;

/// Loads the kernels that need no compiler, and keeps them for as long as it lives.
class Loader {
 public:
  Loader(Device& device, const Registry& registry) : device_(device), registry_(registry) {}

  bool load(const KernelSource& source) {
    std::shared_ptr<const Kernel> kernel = device_.loaded(source);
    for (const auto& bundle : registry_.bundles) {
      const std::string* cubin = kernel || device_.is_emulator() ? nullptr : bundle->cubin(device_.target(), source);
      if (cubin != nullptr) kernel = device_.adopt(source, *cubin);
    }
    if (!kernel && !registry_.compiling) kernel = from_cache(source);
    if (kernel) kept_.push_back(kernel);
    return kernel != nullptr;
  }

 private:
  std::shared_ptr<const Kernel> from_cache(const KernelSource& source) {
    std::optional<Binary> binary;
    try {
      if (has_cache_) binary = cached_for(device_, source);
    } catch (const Error&) {
      has_cache_ = false;  // its keys hold the compiler's version, and there is no compiler
    }
    return binary ? device_.adopt(source, binary->code) : nullptr;
  }

  Device& device_;
  const Registry& registry_;
  std::vector<std::shared_ptr<const Kernel>> kept_;
  bool has_cache_ = true;
};

std::optional<Candidate> listed(const Registry& registry, const Request& request) {
  for (const auto& bundle : registry.bundles)
    if (std::optional<Candidate> candidate = bundle->listed(request)) return candidate;
  return std::nullopt;
}

Candidate preferred(const Registry& registry, const Request& request) {
  if (const std::optional<Choice> stored = stored_choice(request)) return stored->candidate;
  if (const std::optional<Candidate> candidate = listed(registry, request)) return *candidate;
  return untuned_choice(request).candidate;
}

Candidate fallback(const Registry& registry, const Request& request, const IsCached& is_cached) {
  if (const auto candidate = listed(registry, request); candidate && is_held(*candidate, is_cached)) return *candidate;
  std::set<std::string> names = registry.preloaded_names;
  for (const auto& bundle : registry.bundles) names.merge(bundle->kernels(request.target));
  if (const std::optional<Candidate> candidate = best_held(request, names, is_cached)) return *candidate;
  std::string advice = "Add it to a bundle, or preload or warm it.";
  for (const auto& [folder, index] : registry.bundle_from)
    if (registry.bundles[index]->sources() != sources_hash())
      advice = fmt::format("The bundle {} is from another release. Export it again.", folder.string());
  throw failure("compiling is off, and no kernel at hand can run {} on the {}. {}", to_text(request.problem),
                request.target.name, advice);
}

}  // namespace

Plan make_plan(std::shared_ptr<Device> device, const Request& request, int spare) {
  const std::shared_ptr<const Registry> registry = store().get();
  Loader loader(*device, *registry);
  const IsCached is_cached = [&](const KernelSource& source) { return loader.load(source); };
  Candidate candidate = preferred(*registry, request);
  bool held = true;
  for (const Pass& pass : candidate.recipe().passes) held = is_cached(pass.source) && held;
  if (!held && !registry->compiling) {
    ++missed;
    log_line(fmt::format("a miss: {} would compile {}", to_text(request.problem), candidate.name()));
    candidate = fallback(*registry, request, is_cached);
  }
  return {std::move(device), request, candidate, spare};
}

Candidate preferred_candidate(const Request& request) { return preferred(*store().get(), request); }

void preload(Device& device, std::span<const Request> requests, Observer& observer) {
  const std::shared_ptr<const Registry> registry = store().get();
  std::vector<Candidate> candidates;
  for (const Request& request : requests) candidates.push_back(preferred(*registry, request));
  Loader loader(device, *registry);
  const std::vector<KernelSource> sources = sources_of(candidates);
  for (const KernelSource& source : sources) loader.load(source);
  std::vector<std::shared_ptr<const Kernel>> kernels = compile_all(device, sources, observer);
  for (size_t i = 0; i < sources.size(); ++i) kernels[i] = device.kernel(sources[i]);  // to meet any error
  store().change([&](Registry& next) {
    for (const Candidate& candidate : candidates) next.preloaded_names.insert(candidate.name());
    next.preloaded.insert(kernels.begin(), kernels.end());
  });
}

void load_bundle(const fs::path& folder) {
  const std::shared_ptr<const Bundle> bundle = read_bundle(folder);
  store().change([&](Registry& next) { next.add(folder, bundle); });
}

void allow_compiling(bool allowed) {
  store().change([&](Registry& next) { next.compiling = allowed; });
}

size_t misses() { return missed; }
u64 planning_epoch() { return epoch; }
void start_planning_epoch() { ++epoch; }

}  // namespace ws
