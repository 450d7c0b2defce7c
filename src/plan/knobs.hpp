// The knobs of all kernels: the fields of names such as `hopper:load=halo,tile=128x128x64,stages=4`. Names, pins and
// their errors all follow from this table.
#pragma once
#include <algorithm>
#include <array>
#include <span>
#include <string_view>

namespace ws {

constexpr std::array<std::string_view, 4> kLoaderNames{"matrix", "im2col", "halo", "wgrad"};
constexpr std::array<std::string_view, 2> kMomentsNames{"separate", "fused"};

/// How far a knob's value carries over to a problem of other sizes.
enum class Scope : unsigned char {
  kernel,    ///< it is part of what the kernel is
  fitted,    ///< it is compiled in, and chosen to suit the sizes
  argument,  ///< another value usually runs the same cubin
};

struct KnobInfo {
  std::string_view name, example;  ///< the example has as many numbers as the knob
  Scope scope = Scope::kernel;
  std::span<const std::string_view> words = {};  ///< for a knob whose one number is written as a word
};

/// In the order in which names list them.
constexpr auto kKnobs = std::to_array<KnobInfo>({
    {"load", "halo", Scope::kernel, kLoaderNames},
    {"swap", "1"},
    {"gather", "1"},
    {"tile", "128x128x64"},
    {"patch", "8x16", Scope::fitted},
    {"panel", "32"},
    {"warps", "2x2x1"},
    {"teams", "2"},
    {"cluster", "2x1"},
    {"stages", "4", Scope::fitted},
    {"staging", "2", Scope::fitted},
    {"resident", "1"},
    {"instruction", "16x8x16"},
    {"alignment", "8"},
    {"sharers", "4"},
    {"pixels", "4"},
    {"kept", "1"},
    {"swizzle", "8", Scope::argument},
    {"split", "1", Scope::argument},
    {"serial", "1", Scope::fitted},
    {"stream", "1", Scope::fitted},
    {"passes", "2", Scope::argument},
    {"phases", "4"},
    {"abreast", "1", Scope::fitted},
    {"col2im", "1"},
    {"subpixel", "1"},
    {"unfold", "1"},
    {"bands", "4"},
    {"winograd", "4"},
    {"transpose", "1"},
    {"moments", "fused", Scope::kernel, kMomentsNames},
});

/// A row of that table. Code names one by a literal, which the compiler looks up: a misspelt one does not compile.
class Knob {
 public:
  consteval Knob(const char* name)  // NOLINT(google-explicit-constructor)
      : index_(std::ranges::find(kKnobs, std::string_view(name), &KnobInfo::name) - kKnobs.begin()) {
    static_cast<void>(kKnobs.at(index_));
  }
  /// Throws InputError if there is none of that name.
  static Knob parse(std::string_view name);

  size_t index() const { return index_; }

 private:
  explicit Knob(size_t index) : index_(index) {}

  size_t index_;
};

}  // namespace ws
