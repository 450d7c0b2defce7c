// Kernel names, such as `hopper:load=halo,tile=128x128x64,stages=4`. A name with fields left out is a pin: it fixes
// those that it gives, and leaves the rest free.
#pragma once
#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/text.hpp"

namespace ws {

constexpr std::array<std::string_view, 4> kLoaderNames{"matrix", "im2col", "halo", "wgrad"};

class Pin {
 public:
  Pin() = default;
  /// Throws InputError if the text is malformed. Whether a kernel can have those values is for its family to say.
  explicit Pin(std::string_view text);

  /// Empty if any family will do.
  const std::string& family() const { return family_; }
  std::string text() const;

  /// The first field that is not among `fields`, if any.
  std::optional<std::string> field_outside(Words fields) const;

  /// Whether `name` has every value that this pin gives.
  bool admits(const Pin& name) const;

  Pin with(const std::string& field, std::vector<i64> values) const;
  /// This pin's fields, and `base`'s family and other fields.
  Pin over(Pin base) const;
  Pin without(const std::string& field) const;

  bool has(const std::string& field) const { return fields_.contains(field); }
  /// A field's `index`th number, or `fallback` if it is free. `load` counts in kLoaderNames.
  int get(const std::string& field, int fallback, size_t index = 0) const;
  /// The pinned value alone, or else all of `free`.
  std::vector<int> choices(const std::string& field, std::vector<int> free, size_t index = 0) const;

 private:
  std::string family_;
  std::map<std::string, std::vector<i64>> fields_;
};

}  // namespace ws
