#pragma once
#include "tune/trials.hpp"

namespace ws::cli {

/// Fills the kernel cache from a process on each core. NVRTC's front end holds a lock, so threads cannot share it:
/// 16 of them each take twice as long. Whatever fails here is left for the caller to meet.
/// No other thread may be in NVRTC meanwhile.
void precompile(const Target& target, std::span<const KernelSource> all, Observer& observer);

/// The sources' cubins, with a progress bar and a note of how long compiling took.
std::vector<Binary> compile_with_progress(const Target& target, std::span<const KernelSource> sources);

}  // namespace ws::cli
