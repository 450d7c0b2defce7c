#pragma once
#include "jit/compiler.hpp"

namespace ws::emulator {

/// Compiles a kernel against the emulator's ptx/ into a shared library, with $WARPSMITH_CXX or else c++.
class HostCompiler final : public Compiler {
 public:
  std::string identity() const override;
  std::string expand(const KernelSource& source) const override;
  Binary compile(const std::string& expanded) const override;
};

}  // namespace ws::emulator
