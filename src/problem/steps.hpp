// The steps that an epilogue can take. One row of a table gives a step's text, its operand and its cost.
#pragma once
#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "abi/chain.hpp"
#include "abi/moments.hpp"

namespace ws {

struct StepInfo {
  std::string_view name;
  OpCode code;
  int cost;                            ///< instructions per element, roughly
  std::string_view example;            ///< of the numbers that follow its name, if it takes any
  Per per = Per::element;              ///< of its operand, if its code has one
  OpCode of = OpCode::mul;             ///< the function, for a derivative
  Measure measure = Measure::moments;  ///< for a step that measures the result
  bool over_batch = false;             ///< and whether it takes all images as one

  /// The name of the tensor that it has among the chain's, or nothing.
  std::string_view operand() const;
  int numbers() const;
  /// A factor of 1 need not be written.
  bool has_default() const { return code == OpCode::add_scaled; }
};

/// In the order in which a problem lists their operands.
std::span<const StepInfo> all_steps();

struct EpilogueStep {
  const StepInfo* info = nullptr;
  std::array<double, 2> numbers{1, 1};
};
using Epilogue = std::vector<EpilogueStep>;

/// As in "bias+residual:0.5+relu". Without `numbers`, those that are left out are 1. Throws InputError.
Epilogue parse_epilogue(std::string_view text, bool numbers = true);
std::string to_text(const Epilogue& epilogue, bool numbers = true);

/// Instructions per element, roughly.
int cost_of(const Epilogue& epilogue);

/// A tensor that an epilogue reads or writes. A step that appears twice reads one tensor, but each store has its own.
struct StepOperand {
  const StepInfo* info;
  int ordinal = 0;  ///< of a store, from 1

  std::string name() const;
};
std::vector<StepOperand> operands_of(const Epilogue& epilogue);

}  // namespace ws
