// Values as the C++ that the generator writes.
#pragma once
#include <string>

#include "abi/views.hpp"
#include "plan/recipe.hpp"

namespace ws {

std::string spell(Type type);
std::string spell(Measure measure);
std::string spell(const Chain& chain);
std::string spell(const SourceForm& form);
std::string spell(const ResultForm& form);

/// A kernel whose file defines `Config` and `Kernel` in namespace `space`.
struct KernelText {
  std::string entry;
  std::vector<std::string> includes;
  std::string space, config;
  std::string kernel = "Kernel<kConfig>";
  int threads = 0, resident = 1;

  KernelSource source() const;
};

}  // namespace ws
