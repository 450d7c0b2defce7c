#include "families/pin.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace ws {
namespace {

struct Field {
  std::string_view name, example;
};

// In the order in which names list them.
constexpr auto kFields = std::to_array<Field>({{"load", "halo"},
                                               {"tile", "128x128x64"},
                                               {"patch", "8x16"},
                                               {"warps", "2x2x1"},
                                               {"teams", "2"},
                                               {"cluster", "2x1"},
                                               {"stages", "4"},
                                               {"staging", "2"},
                                               {"resident", "1"},
                                               {"instruction", "16x8x16"},
                                               {"alignment", "8"},
                                               {"sharers", "4"},
                                               {"pixels", "4"},
                                               {"swizzle", "8"},
                                               {"split", "1"},
                                               {"serial", "1"},
                                               {"passes", "2"},
                                               {"phases", "4"}});
constexpr i64 kLargestValue = 1 << 16;

const Field& field_named(std::string_view name) {
  std::array<std::string_view, kFields.size()> names;
  std::transform(kFields.begin(), kFields.end(), names.begin(), [](const Field& field) { return field.name; });
  return kFields[parse_word("kernel field", name, names)];
}

std::vector<i64> parse_value(const Field& field, std::string_view text) {
  if (field.name == "load") return {i64(parse_word("loader", text, kLoaderNames))};
  std::vector<i64> values = parse_integers(field.name, text, 1, kLargestValue);
  if (values.size() != split(field.example, 'x').size())
    throw bad_input("{0}={1} has the wrong count of numbers. Write it as in {0}={2}.", field.name, text, field.example);
  return values;
}

}  // namespace

Pin::Pin(std::string_view text) {
  const std::string lowered = lower(trim(text));
  std::string_view rest = lowered;
  if (const size_t end = rest.find_first_of(":=,"); end == std::string_view::npos || rest[end] != '=') {
    family_ = trim(rest.substr(0, end));
    rest.remove_prefix(end == std::string_view::npos ? rest.size() : end + 1);
  }
  for (const std::string_view item : split(rest, ',')) {
    if (item.empty()) continue;
    const std::vector<std::string_view> sides = split(item, '=');
    if (sides.size() != 2) throw bad_input("{} in a kernel name must be written field=value", quote(item));
    const Field& field = field_named(sides[0]);
    if (!fields_.emplace(field.name, parse_value(field, sides[1])).second)
      throw bad_input("the kernel name gives {} twice. Keep one.", field.name);
  }
}

std::string Pin::text() const {
  std::string text = family_;
  const char* separator = family_.empty() ? "" : ":";
  for (const Field& field : kFields) {
    const auto found = fields_.find(std::string(field.name));
    if (found == fields_.end()) continue;
    const std::vector<i64>& values = found->second;
    text += fmt::format("{}{}={}", std::exchange(separator, ","), field.name,
                        field.name == "load" ? std::string(kLoaderNames[values[0]]) : format_integers(values));
  }
  return text;
}

std::optional<std::string> Pin::field_outside(Words fields) const {
  for (const auto& field : fields_)
    if (std::find(fields.begin(), fields.end(), field.first) == fields.end()) return field.first;
  return std::nullopt;
}

bool Pin::admits(const Pin& name) const {
  return (family_.empty() || family_ == name.family_) &&
         std::includes(name.fields_.begin(), name.fields_.end(), fields_.begin(), fields_.end());
}

Pin Pin::with(const std::string& field, std::vector<i64> values) const {
  Pin pin = *this;
  pin.fields_[field] = std::move(values);
  return pin;
}

Pin Pin::over(Pin base) const {
  for (const auto& [field, values] : fields_) base.fields_[field] = values;
  return base;
}

Pin Pin::without(const std::string& field) const {
  Pin pin = *this;
  pin.fields_.erase(field);
  return pin;
}

int Pin::get(const std::string& field, int fallback, size_t index) const {
  const auto found = fields_.find(field);
  return found == fields_.end() ? fallback : int(found->second.at(index));
}

std::vector<int> Pin::choices(const std::string& field, std::vector<int> free, size_t index) const {
  return has(field) ? std::vector{get(field, 0, index)} : std::move(free);
}

}  // namespace ws
