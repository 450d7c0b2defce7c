#include "plan/spelling.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "problem/types.hpp"

namespace ws {

std::string spell(Type type) { return fmt::format("Type::{}", name_of(type)); }

std::string spell(Measure measure) {
  return measure == Measure::sums ? "Measure::sums" : measure == Measure::joint ? "Measure::joint" : "Measure::moments";
}

std::string spell(const Chain& chain) {
  constexpr std::array kTensorCodes{"add", "add_scaled", "multiply", "derivative", "store"};
  constexpr std::array kPers{"element", "column", "row", "result", "image"};
  std::vector<std::string> ops, tensors;
  const auto name = [&](OpCode code) -> std::string_view {
    return has_tensor(code) ? kTensorCodes.at(size_t(code))
                            : std::ranges::find(all_steps(), code, &StepInfo::code)->name;
  };
  for (const FusedOp& op : std::span(chain.ops, chain.size))
    ops.push_back(fmt::format("{{OpCode::{}, {}, {}, OpCode::{}}}", name(op.code), op.tensor, op.number, name(op.of)));
  for (const ChainTensor& t : std::span(chain.tensors, chain.tensor_count))
    tensors.push_back(fmt::format("{{{}, Per::{}, {}}}", spell(t.type), kPers[size_t(t.per)], t.is_output));
  return fmt::format("{{.out = {}, .size = {}, .ops = {{{}}}, .tensor_count = {}, .tensors = {{{}}}}}",
                     spell(chain.out), chain.size, fmt::join(ops, ", "), chain.tensor_count, fmt::join(tensors, ", "));
}

std::string spell(const SourceForm& form) {
  constexpr std::array kIndices{"flat", "decomposed", "pixels", "taps"};
  constexpr std::array kResamplings{"none", "repeat", "spread"};
  return fmt::format(
      "{{.outer = Index::{}, .k = Index::{}, .resample = Resample::{}, .k_major = {}, .vector = {}, .axes = "
      "{}}}",
      kIndices[size_t(form.outer)], kIndices[size_t(form.k)], kResamplings[size_t(form.resample)], form.k_major,
      form.vector, form.axes);
}

std::string spell(const ResultForm& form) {
  return fmt::format("{{.chain = {}, .flat = {}, .along_rows = {}, .vector = {}, .wide = {}, .runs_down = {}}}",
                     spell(form.chain), form.flat, form.along_rows, form.vector, form.wide, form.runs_down);
}

KernelSource KernelText::source() const {
  return {entry, fmt::format("#include \"{}\"\n\n"
                             "namespace ws::{} {{\n"
                             "constexpr Config kConfig{{\n    {}}};\n"
                             "using Chosen = {};\n"
                             "WS_KERNEL({}, Chosen::Args, {}, {}) {{ Chosen(arguments).run(); }}\n"
                             "}}\n",
                             fmt::join(includes, "\"\n#include \""), space, config, kernel, entry, threads, resident)};
}

}  // namespace ws
