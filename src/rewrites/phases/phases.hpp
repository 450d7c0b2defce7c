// Some convolutions are several smaller ones, each for the output pixels at one offset from a multiple of the step.
// A strided gradient's phases leave out the taps that would meet its inserted zeros. With math=fast, an upsampling
// convolution's phases add up beforehand the taps that would meet the same pixel. Any family may run them.
#pragma once
#include "plan/builder.hpp"

namespace ws {

/// A problem on parts of the whole one's tensors. Its padding may be negative on either side, so it is never validated.
struct Phase {
  Problem problem;
  std::array<i64, kSlots> offsets{};  ///< in bytes
  std::optional<Pass> fold;           ///< from the whole filter, its first operand, to the phase's, its result
  size_t folded_bytes = 0;
  bool has_taps = true;
};

/// 1 for a problem that has none.
i64 phase_count(const Problem& problem);

struct Phases {
  std::vector<Phase> with_taps;  ///< the heaviest first
  u64 blank = 0;                 ///< a bit for each of the others, in the order of their offsets (d, h, w)
};
Phases phases_of(const Problem& whole);

}  // namespace ws
