#include "problem/steps.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "support/error.hpp"
#include "support/text.hpp"

namespace ws {
namespace {

constexpr StepInfo derivative_row(std::string_view name, OpCode of, int cost, std::string_view example = "") {
  return {.name = name, .code = OpCode::derivative, .cost = cost, .example = example, .of = of};
}

constexpr StepInfo measuring_row(std::string_view name, Measure measure, bool over_batch) {
  return {
      .name = name, .code = OpCode::moments, .cost = 1 + int(measure), .measure = measure, .over_batch = over_batch};
}

// Stored tuning keys list strides in this order, so rows with operands keep their places among each other.
constexpr auto kSteps = std::to_array<StepInfo>({
    {"bias", OpCode::add, 1, "", Per::column},
    {"scale", OpCode::multiply, 2, "", Per::column},
    {"row_bias", OpCode::add, 1, "", Per::row},
    {"row_scale", OpCode::multiply, 1, "", Per::row},
    {"tensor_scale", OpCode::multiply, 1, "", Per::result},
    {"residual", OpCode::add_scaled, 2, "0.5"},
    {"gate", OpCode::multiply, 2},
    {"copy", OpCode::store, 2, "0.5"},
    {"mul", OpCode::mul, 1, "0.5"},
    {"relu", OpCode::relu, 1},
    {"relu6", OpCode::relu6, 2},
    {"clamp", OpCode::clamp, 2, "-1:1"},
    {"leaky_relu", OpCode::leaky_relu, 2, "0.5"},
    {"elu", OpCode::elu, 20, "0.5"},
    {"sigmoid", OpCode::sigmoid, 10},
    {"tanh", OpCode::tanh, 16},
    {"silu", OpCode::silu, 10},
    {"hardsigmoid", OpCode::hardsigmoid, 4},
    {"hardswish", OpCode::hardswish, 5},
    {"gelu", OpCode::gelu, 13},
    {"gelu_tanh", OpCode::gelu_tanh, 12},
    derivative_row("relu_grad", OpCode::relu, 3),
    derivative_row("clamp_grad", OpCode::clamp, 4, "-1:1"),
    derivative_row("leaky_relu_grad", OpCode::leaky_relu, 4, "0.5"),
    derivative_row("silu_grad", OpCode::silu, 14),
    derivative_row("hardsigmoid_grad", OpCode::hardsigmoid, 5),
    derivative_row("hardswish_grad", OpCode::hardswish, 7),
    derivative_row("gelu_grad", OpCode::gelu, 21),
    derivative_row("gelu_tanh_grad", OpCode::gelu_tanh, 18),
    measuring_row("sums", Measure::sums, false),
    measuring_row("moments", Measure::moments, false),
    measuring_row("joint_moments", Measure::joint, false),
    measuring_row("batch_sums", Measure::sums, true),
    measuring_row("batch_moments", Measure::moments, true),
    measuring_row("batch_joint_moments", Measure::joint, true),
});
static_assert(std::ranges::count_if(kSteps, [](const StepInfo& s) { return s.per != Per::element; }) <= kMaxVectors);

const StepInfo& find_step(std::string_view name) {
  std::array<std::string_view, kSteps.size()> names;
  std::ranges::transform(kSteps, names.begin(), &StepInfo::name);
  return kSteps[parse_word("epilogue step", name, names)];
}

EpilogueStep parse_step(std::string_view text, bool numbers) {
  const std::vector<std::string_view> parts = split(text, ':');
  const StepInfo& info = find_step(parts[0]);
  const int given = int(parts.size()) - 1;
  if (given > 0 && info.numbers() == 0)
    throw bad_input("{} takes no number, but is written {}", info.name, quote(text));
  if (given != info.numbers() && (given > 0 || (numbers && !info.has_default())))
    throw bad_input("{0} needs {1}, as in {0}:{2}", info.name, info.numbers() == 1 ? "a number" : "two numbers",
                    info.example);
  EpilogueStep step{&info};
  for (int i = 0; i < given; ++i) step.numbers[i] = parse_real(info.name, parts[1 + i]);
  return step;
}

}  // namespace

int StepInfo::numbers() const { return example.empty() ? 0 : 1 + int(std::ranges::count(example, ':')); }

std::string_view StepInfo::operand() const {
  if (code == OpCode::derivative) return "saved";
  if (measure == Measure::joint) return "norm_x";
  return has_tensor(code) ? name : "";
}

std::span<const StepInfo> all_steps() { return kSteps; }

Epilogue parse_epilogue(std::string_view text, bool numbers) {
  Epilogue steps;
  for (text = trim(text); !text.empty();) {
    // The + in an exponent, as in mul:1e+3, joins no steps.
    size_t end = text.find('+');
    while (end < text.size() - 1 && text[end + 1] >= '0' && text[end + 1] <= '9') end = text.find('+', end + 1);
    steps.push_back(parse_step(trim(text.substr(0, end)), numbers));
    if (end == text.size() - 1) throw bad_input("the epilogue ends in +. Add the step that is missing, or remove it.");
    text.remove_prefix(end == std::string_view::npos ? text.size() : end + 1);
  }
  return steps;
}

std::string to_text(const Epilogue& epilogue, bool numbers) {
  std::string text;
  for (const auto& [info, values] : epilogue) {
    if (!text.empty()) text += '+';
    text += info->name;
    if (!numbers || (info->has_default() && values[0] == 1)) continue;
    for (int i = 0; i < info->numbers(); ++i) text += fmt::format(":{}", values[i]);
  }
  return text;
}

int cost_of(const Epilogue& epilogue) {
  int cost = 0;
  for (const EpilogueStep& step : epilogue) cost += step.info->cost;
  return cost;
}

std::string StepOperand::name() const {
  return ordinal == 0 ? std::string(info->operand()) : fmt::format("{}{}", info->operand(), ordinal);
}

std::vector<StepOperand> operands_of(const Epilogue& epilogue) {
  std::vector<StepOperand> operands;
  for (const StepInfo& info : kSteps) {
    if (info.operand().empty()) continue;
    const auto uses = int(std::ranges::count(epilogue, &info, &EpilogueStep::info));
    if (info.code != OpCode::store && uses > 0) operands.push_back({&info});
    for (int i = 1; info.code == OpCode::store && i <= uses; ++i) operands.push_back({&info, i});
  }
  return operands;
}

}  // namespace ws
