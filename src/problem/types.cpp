#include "problem/types.hpp"

#include <array>
#include <map>

#include "support/text.hpp"

namespace ws {
namespace {

constexpr std::array<std::string_view, 12> kTypeNames{"f16", "bf16", "f32",  "tf32", "tf32x3", "f64",
                                                      "s8",  "u8",   "e4m3", "e5m2", "s32",    "u4"};
static_assert(kTypeNames.size() == size_t(Type::u4) + 1);

}  // namespace

std::string_view name_of(Type type) { return kTypeNames[size_t(type)]; }

Type parse_type(std::string_view key, std::string_view text) {
  static const std::map<std::string_view, Type> aliases{
      {"fp16", Type::f16},   {"half", Type::f16},           {"float16", Type::f16},      {"bfloat16", Type::bf16},
      {"fp32", Type::f32},   {"float", Type::f32},          {"float32", Type::f32},      {"fp64", Type::f64},
      {"double", Type::f64}, {"float64", Type::f64},        {"int8", Type::s8},          {"uint8", Type::u8},
      {"int32", Type::s32},  {"float8_e4m3fn", Type::e4m3}, {"float8_e5m2", Type::e5m2}, {"uint4", Type::u4}};
  const auto alias = aliases.find(text);
  return alias != aliases.end() ? alias->second : Type(parse_word(key, text, kTypeNames));
}

}  // namespace ws
