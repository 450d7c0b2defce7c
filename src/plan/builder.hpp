// Writes a recipe. Strategies name memory by reference, and the workspace is laid out once, at the end.
#pragma once
#include <functional>
#include <optional>
#include <type_traits>

#include "plan/recipe.hpp"

namespace ws {

/// A place in an operand, or in a buffer that the builder has handed out.
struct Ref {
  Slot slot = kFirst;  ///< buffers count on from kSlots
  i64 offset = 0;      ///< in bytes

  Ref() = default;
  Ref(Slot slot, i64 offset = 0) : slot(slot), offset(offset) {}  // NOLINT(google-explicit-constructor)
  Ref operator+(i64 bytes) const { return {slot, offset + bytes}; }
};

/// Where the operands of a part of a problem lie. At first each is the whole problem's own.
struct Refs : std::array<Ref, kSlots> {
  Refs();
};

/// Fills in a kernel's argument struct, and notes which of its fields stand for memory.
template <class Arguments>
class PassBuilder {
 public:
  static_assert(sizeof(Arguments) <= kMaxArgumentBytes);
  Arguments arguments{};

  /// What the field already holds is added to the address.
  void bind(const Address& field, Ref ref) { pass_.pointers.push_back({offset_of(&field), ref.slot, ref.offset}); }
  void bind(const TensorMap& field, Ref ref, MapSpec spec) {
    spec.base += ref.offset;
    pass_.maps.push_back({offset_of(&field), ref.slot, spec});
  }

  void describe(const Pass::Work& work) { pass_.work = work; }
  void run_only(Pass::When when) {
    static_assert(std::has_unique_object_representations_v<Arguments>, "a constant pass's bytes name what it writes");
    pass_.when = when;
  }

  Pass finish(KernelSource source, const Grid& grid, size_t bytes = sizeof(Arguments)) {
    pass_.source = std::move(source);
    pass_.grid = grid;
    pass_.arguments.resize(bytes);
    std::memcpy(pass_.arguments.data(), &arguments, bytes);
    return std::move(pass_);
  }

 private:
  size_t offset_of(const void* field) const {
    return reinterpret_cast<Address>(field) - reinterpret_cast<Address>(&arguments);
  }

  Pass pass_;
};

class RecipeBuilder {
 public:
  /// Buffers start this far apart, which suits TMA's swizzles.
  static constexpr size_t kAlignment = 1024;

  /// Memory that lasts from the first pass that names it to the last. It holds anything beforehand.
  Ref buffer(size_t bytes);

  /// Passes run in the order in which they are added.
  void add(Pass pass);
  /// The first of these is the recipe's main pass.
  void add_main(Pass pass);

  /// Runs `emit`, whose operands are those that `refs` gives.
  void within(const Refs& refs, const std::function<void()>& emit);
  /// The same pass, on the operands of the problem around that part.
  static Pass rebound(Pass pass, const Refs& refs);

  /// Buffers whose lives do not meet share memory.
  Recipe finish();

 private:
  std::vector<Pass> passes_;
  std::vector<size_t> buffers_;
  std::optional<size_t> main_pass_;
};

}  // namespace ws
