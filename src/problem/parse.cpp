#include <algorithm>

#include "problem/operands.hpp"
#include "problem/prologue.hpp"
#include "problem/text.hpp"
#include "problem/types.hpp"
#include "support/error.hpp"

namespace ws {
namespace {

constexpr std::string_view kStrides = "strides_", kCommonKeys = "out alpha math align";

/// One of each, before its keys are read.
const std::vector<Problem>& blank_problems() {
  static const std::vector<Problem> all{{Gemm()},
                                        {Conv()},
                                        {Pool(true)},
                                        {Pool(false)},
                                        {Norm(Norm::Kind::group)},
                                        {Norm(Norm::Kind::batch)},
                                        {Norm(Norm::Kind::layer)},
                                        {Norm(Norm::Kind::rms)},
                                        {Norm(Norm::Kind::l2)}};
  return all;
}

std::vector<std::string_view> operation_names() {
  std::vector<std::string_view> names;
  for (const Problem& problem : blank_problems()) names.push_back(problem.name());
  return names;
}

std::vector<std::string_view> keys_of(const Problem& problem) {
  std::vector<std::string_view> keys = split_words(std::visit([](const auto& op) { return op.kKeys; }, problem.op));
  for (const std::string_view key : split_words(kCommonKeys)) keys.push_back(key);
  return keys;
}

void read_vector_type(Problem& problem, std::string_view text) {
  const Type type = parse_type("vectors", text);
  if (type != Type::f32 && type != problem.default_vector_type())
    throw bad_input("vectors={} is not possible: they are {}, or f32", name_of(type),
                    name_of(problem.default_vector_type()));
  problem.f32_vectors = type == Type::f32;
}

void read_strides(Problem& problem, const KeyValues& keys) {
  const std::vector<Operand> operands = all_operands(problem);
  for (const auto& [key, text] : keys) {
    if (!key.starts_with(kStrides)) continue;
    const Operand& operand = find_operand(operands, std::string_view(key).substr(kStrides.size()));
    std::vector<i64> strides = parse_integers(key, text, 0, kMaxTensorBytes);
    // A batch of 1 is not stored, but a program that writes the text need not treat it apart.
    if (problem.gemm() && operand.shape.size() == 2 && strides.size() == 3) strides.erase(strides.begin());
    problem.strides[operand.name] = strides;
  }
}

Problem parse(std::string_view name, std::string_view dtype, const KeyValues& given, bool numbers) {
  Problem p = blank_problems()[parse_word("operation", name, operation_names())];
  p.dtype = parse_type("type", dtype);
  const std::vector<std::string_view> known = keys_of(p);
  for (const auto& [key, value] : given)
    if (!key.starts_with(kStrides) && std::ranges::find(known, key) == known.end())
      throw bad_input("{} has no key {}. {}", p.name(), quote(key), suggest(key, known));

  const KeyReader keys(p.name(), std::visit([](const auto& op) { return op.kExample; }, p.op), given);
  std::visit([&](auto& op) { op.read(keys); }, p.op);
  if (p.conv()) read_prologue(p, keys);
  p.out = keys.has("out") ? parse_type("out type", *keys.find("out")) : p.default_out();
  p.alpha = keys.real("alpha", 1);
  p.beta = keys.real("beta", 0);
  if (const auto* text = keys.find("epilogue")) p.epilogue = parse_epilogue(*text, numbers);
  if (const auto* text = keys.find("vectors")) read_vector_type(p, *text);
  if (const auto* text = keys.find("align")) p.align = int(parse_integer("align", *text, 1, kMaxSize));
  p.fast_math = keys.word("math", {"exact", "fast"}) == 1;
  p.invariant = keys.word("invariant", {"0", "1"}) == 1;
  validate(p);
  read_strides(p, given);
  validate(p);
  return p;
}

}  // namespace

Problem make_problem(std::string_view op, std::string_view dtype, const KeyValues& keys) {
  return parse(op, dtype, keys, true);
}

Problem parse_problem(std::string_view text) {
  const ProblemWords words = split_problem(text);
  return parse(words.op, words.dtype, words.keys, true);
}

Problem parse_tuning_key(std::string_view text) {
  const ProblemWords words = split_problem(text);
  return parse(words.op, words.dtype, words.keys, false);
}

ProblemWords split_problem(std::string_view text) {
  if (text.size() > kMaxLineBytes)
    throw bad_input("the problem {} has {} characters, over the limit of {}", quote(text), text.size(), kMaxLineBytes);
  const std::string lowered = lower(text);
  const std::vector<std::string_view> words = split_words(lowered);
  if (words.size() < 2 || words[1].find('=') != std::string_view::npos)
    throw bad_input("{} must start with an operation and a type, as in: gemm f16 m=64 n=64 k=64", quote(text));
  KeyValues keys;
  for (const std::string_view word : Words(words).subspan(2)) {
    const size_t equals = word.find('=');
    if (equals == std::string_view::npos) throw bad_input("{} must be written key=value, with no spaces", quote(word));
    keys.emplace_back(word.substr(0, equals), word.substr(equals + 1));
  }
  return {std::string(words[0]), std::string(words[1]), keys};
}

Words problem_keys() {
  static const std::vector<std::string_view> keys = [] {
    std::vector<std::string_view> all;
    for (const Problem& problem : blank_problems())
      for (const std::string_view key : keys_of(problem))
        if (std::find(all.begin(), all.end(), key) == all.end()) all.push_back(key);
    return all;
  }();
  return keys;
}

bool looks_like_problem(std::string_view text) {
  const std::vector<std::string_view> words = split_words(text);
  if (words.empty()) return false;
  return std::ranges::count(operation_names(), lower(words[0])) > 0 ||
         (words.size() > 1 && text.find('=') != std::string_view::npos);
}

}  // namespace ws
