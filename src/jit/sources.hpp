// The device code that the build embeds, and its expansion into one self-contained file.
#pragma once
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace ws {

struct EmbeddedFile {
  std::string_view path, text;
};

/// All of kernels/, and under device/emulator/ the second implementation of ptx/.
std::span<const EmbeddedFile> embedded_files();

/// Replaces each `#include "..."` by the embedded file, the first time that it is met. Files of ptx/ come from under
/// `ptx_prefix`.
std::string expand_includes(std::string_view text, std::string_view ptx_prefix = "");

/// Of all of kernels/. Cubins suit a library only if this is the same as when they were compiled.
std::uint64_t sources_hash();

}  // namespace ws
