#include "problem/prologue.hpp"

#include <cmath>

#include "problem/keys.hpp"
#include "problem/types.hpp"

namespace ws {
namespace {

Slot slot_of_vector(std::string_view step) { return step == "scale" ? kInputScale : kInputBias; }

void read_prologue_steps(Prologue& prologue, const std::string& text) {
  const Epilogue steps = parse_epilogue(text);
  auto step = steps.begin();
  const auto take = [&](std::string_view name) {
    if (step == steps.end() || step->info->name != name) return false;
    ++step;
    return true;
  };
  prologue.scales = take("scale");
  prologue.shifts = take("bias");
  for (const std::string_view name : split_words(Prologue::kActivations))
    if (prologue.activation == nullptr && take(name)) prologue.activation = std::prev(step)->info;
  if (step != steps.end())
    throw bad_input("prologue={} cannot have {} there. It takes scale, then bias, then one of {}; each is optional.",
                    quote(text), step->info->name, Prologue::kActivations);
}

std::string steps_of(const Prologue& prologue) {
  std::string text;
  if (prologue.scales) text += "+scale";
  if (prologue.shifts) text += "+bias";
  if (prologue.activation != nullptr) text += fmt::format("+{}", prologue.activation->name);
  return text.erase(0, 1);
}

}  // namespace

Problem prologue_alone(const Problem& problem) {
  const Conv& conv = *problem.conv();
  const Prologue& prologue = problem.prologue.value();
  Norm norm(Norm::Kind::group);
  norm.n = conv.n;
  norm.c = conv.c;
  norm.groups = prologue.groups;
  norm.rank = conv.rank;
  norm.sizes = {conv.axes[0].size, conv.axes[1].size, conv.axes[2].size};
  norm.channels_last = conv.channels_last;
  norm.moments = Norm::Moments::given;
  norm.eps = prologue.eps;
  Problem alone{.op = norm, .dtype = problem.dtype, .out = problem.dtype};
  alone.epilogue = parse_epilogue(steps_of(prologue));
  alone.f32_vectors = problem.f32_vectors;
  alone.align = problem.align;
  for (const auto& [name, strides] : problem.strides)
    if (name == "x" || name.starts_with("x_")) alone.strides[name == "x" ? name : name.substr(2)] = strides;
  return alone;
}

Slot slot_in_whole(const Operand& input_of_prologue) {
  if (input_of_prologue.slot == kFirst) return kFirst;
  return input_of_prologue.slot == kMoments ? kInputMoments : slot_of_vector(input_of_prologue.name);
}

Problem after_prologue(const Problem& problem) {
  Problem after = without_prologue(problem);
  after.strides.erase("x");
  return after;
}

Problem without_prologue(Problem problem) {
  problem.prologue.reset();
  for (const char* name : {"x_moments", "x_scale", "x_bias"}) problem.strides.erase(name);
  return problem;
}

void read_prologue(Problem& problem, const KeyReader& keys) {
  if (!keys.has("norm")) {
    for (const std::string_view key : {"norm_groups", "eps", "prologue"})
      if (keys.has(key)) throw bad_input("{} is for a norm in front of the convolution. Add norm=group.", key);
    return;
  }
  keys.word("norm", {"group"});
  Prologue& prologue = problem.prologue.emplace();
  if (keys.has("norm_groups")) prologue.groups = keys.size("norm_groups", 1);
  prologue.eps = keys.real("eps", Norm::kUsualEps);
  if (const std::string* text = keys.find("prologue")) read_prologue_steps(prologue, *text);
}

void write_prologue(const Prologue& prologue, KeyWriter& keys, bool numbers) {
  keys.add("norm", "group");
  keys.add_unless(prologue.groups == 1, "norm_groups", prologue.groups);
  keys.add_unless(!numbers || prologue.eps == Norm::kUsualEps, "eps", prologue.eps);
  const std::string steps = steps_of(prologue);
  keys.add_unless(steps.empty(), "prologue", steps);
}

void check_prologue(const Problem& problem) {
  const Prologue& prologue = problem.prologue.value();
  const Conv& conv = *problem.conv();
  if (conv.kind != Kind::fprop) throw bad_input("norm=group is only for kind=fprop. Remove it.");
  if (!is_half(problem.dtype) || problem.out != problem.dtype)
    throw bad_input("norm=group takes f16 or bf16, with a result of the same type; got {} and {}. Run groupnorm first.",
                    name_of(problem.dtype), name_of(problem.out));
  if (conv.c % prologue.groups != 0) throw bad_input("norm_groups={} must divide c={}", prologue.groups, conv.c);
  if (!std::isfinite(float(prologue.eps))) throw bad_input("eps={} is not finite in f32", prologue.eps);
  prologue_alone(problem).norm()->check();
}

}  // namespace ws
