#pragma once
#include <fmt/core.h>

#include <stdexcept>

namespace ws::emulator {

/// A kernel broke a rule. The scheduler adds which thread did.
struct Violation : std::runtime_error {
  template <class... Args>
  explicit Violation(fmt::format_string<Args...> text, Args&&... args)
      : std::runtime_error(fmt::format(text, std::forward<Args>(args)...)) {}
};

}  // namespace ws::emulator
