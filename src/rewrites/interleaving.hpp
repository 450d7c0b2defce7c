// The pass that writes a strided gradient's pixels phase by phase, with their epilogue.
#pragma once
#include "plan/candidate.hpp"

namespace ws {

/// Sums that have all the phases side by side as their channels. Along an axis, position p of the gradient is in phase
/// (p + shift) % stride of their position (p + shift) / stride.
struct PhaseSums {
  Ref ref;
  Type type = Type::f32;
  std::array<i64, 3> shifts{};
  Five steps{};  ///< in elements; the last is between the channels of one phase
  std::array<i64, 3> phase_steps{};
  bool from_padded_filter = false;
};

/// Whether the pass can count the gradient's elements.
bool can_interleave(const Problem& gradient);

/// `bytes` is what it moves.
double interleaving_us(const Problem& gradient, double bytes, const Target& target);
Pass interleaving_pass(const Problem& gradient, const PhaseSums& sums);

/// Writes just the phases that no tap meets. `phases` has a bit for each, in the order of their offsets (d, h, w).
Pass blanks_pass(const Problem& gradient, u64 phases);

}  // namespace ws
