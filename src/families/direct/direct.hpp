// The direct family: kernels whose threads each keep their own sums in registers, with no tiles. Each operation has a
// kernel of its own, under the one name.
#pragma once
#include <bit>

#include "plan/family.hpp"

namespace ws {

/// The rules that they share.
inline Refusal refuse_direct(const Request& request) {
  if (const int alignment = request.pin.get("alignment", 1); !std::has_single_bit(unsigned(alignment)))
    return fmt::format("alignment is a power of two; got {}", alignment);
  const bool pools = request.problem.pool() && !request.problem.pool()->is_gradient;
  const int most_sharers = request.problem.pool() ? 256 : 32;
  if (const int sharers = request.pin.get("sharers", 1);
      !std::has_single_bit(unsigned(sharers)) || sharers > most_sharers)
    return fmt::format("sharers is a power of two up to {}; got {}", most_sharers, sharers);
  if (!pools && request.problem.kind() != Kind::wgrad && request.pin.get("split", 1) != 1)
    return "it cannot split a sum";
  return std::nullopt;
}

}  // namespace ws
