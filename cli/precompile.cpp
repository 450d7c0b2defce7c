#include "precompile.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "core/system.hpp"
#include "jit/nvrtc.hpp"
#include "report.hpp"

namespace ws::cli {
namespace {

struct CompileMeter final : Observer {
  std::vector<double> times;

  void progress(std::string_view activity, size_t done, size_t total) override { show_progress(activity, done, total); }
  void compiled(double seconds) override { times.push_back(seconds); }
};

/// Takes sources until none is left, and writes each one's seconds to the pipe.
[[noreturn]] void compile_share(const Nvrtc& nvrtc, std::span<const KernelSource> sources, std::atomic<size_t>& next,
                                int pipe) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (size_t i = next++; i < sources.size(); i = next++) {
    double seconds = 0;
    try {
      seconds = compile_cached(nvrtc, sources[i]).seconds;
    } catch (const std::exception& error) {
      log_line(error.what());
    }
    if (write(pipe, &seconds, sizeof(seconds)) < 0) break;
  }
  _exit(0);
}

}  // namespace

void precompile(const Target& target, std::span<const KernelSource> all, Observer& observer) {
  if (all.size() < 2 || !cache_is_writable()) return;
  const Nvrtc nvrtc(target);
  std::vector<KernelSource> sources;
  std::copy_if(all.begin(), all.end(), std::back_inserter(sources),
               [&](const KernelSource& source) { return !find_cached(nvrtc, source); });
  const size_t workers = std::min(usable_cores(), sources.size());
  if (workers < 2) return;

  void* shared = mmap(nullptr, sizeof(std::atomic<size_t>), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return;
  auto& next = *new (shared) std::atomic<size_t>(0);
  if (std::array<int, 2> ends{}; pipe(ends.data()) == 0) {
    std::vector<pid_t> children;
    for (size_t i = 0; i < workers; ++i) {
      const pid_t child = fork();
      if (child == 0) compile_share(nvrtc, sources, next, ends[1]);
      if (child > 0) children.push_back(child);
    }
    close(ends[1]);
    size_t done = 0;
    for (double seconds = 0; read(ends[0], &seconds, sizeof(seconds)) == sizeof(seconds);) {
      if (seconds > 0) observer.compiled(seconds);
      observer.progress("compiling", ++done, sources.size());
    }
    close(ends[0]);
    for (const pid_t child : children) waitpid(child, nullptr, 0);
  }
  munmap(shared, sizeof(std::atomic<size_t>));
}

std::vector<Binary> compile_with_progress(const Target& target, std::span<const KernelSource> sources) {
  CompileMeter meter;
  precompile(target, sources, meter);
  std::vector<Binary> binaries(sources.size());
  parallel_for(sources.size(), [&](size_t i) { binaries[i] = compile_cached(Nvrtc(target), sources[i]); });
  for (const Binary& binary : binaries)
    if (binary.seconds > 0) meter.compiled(binary.seconds);
  report_compiles(meter.times);
  return binaries;
}

}  // namespace ws::cli
