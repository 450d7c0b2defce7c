#include <fmt/format.h>

#include "problem/operands.hpp"
#include "problem/prologue.hpp"
#include "problem/text.hpp"
#include "problem/types.hpp"

namespace ws {
namespace {

std::string print(const Problem& p, bool numbers) {
  KeyWriter keys(fmt::format("{} {}", p.name(), name_of(p.dtype)));
  std::visit([&](const auto& op) { op.write(keys); }, p.op);
  if (numbers && p.norm()) keys.add_unless(p.norm()->eps == Norm::kUsualEps, "eps", p.norm()->eps);
  if (p.prologue) write_prologue(*p.prologue, keys, numbers);
  keys.add_unless(p.out == p.default_out(), "out", name_of(p.out));
  keys.add_unless(!numbers || p.alpha == 1, "alpha", p.alpha);
  keys.add_unless(!numbers || p.beta == 0, "beta", p.beta);
  keys.add_unless(p.epilogue.empty(), "epilogue", to_text(p.epilogue, numbers));
  keys.add_unless(!p.f32_vectors, "vectors", "f32");
  keys.add_unless(!p.fast_math, "math", "fast");
  keys.add_unless(!p.invariant, "invariant", 1);
  for (const Operand& operand : all_operands(p))
    if (p.strides.contains(operand.name)) keys.add("strides_" + operand.name, format_integers(operand.strides));
  keys.add_unless(p.align == 16, "align", p.align);
  return keys.text();
}

}  // namespace

std::string to_text(const Problem& problem) { return print(problem, true); }
std::string tuning_key(const Problem& problem) { return print(problem, false); }

}  // namespace ws
