// Some convolutions are several smaller ones, each for the output pixels at one offset from a multiple of the step.
// A strided gradient's phases leave out the taps that would meet its inserted zeros. With math=fast, an upsampling
// convolution's phases add up beforehand the taps that would meet the same pixel. Any family may run them.
#pragma once
#include "families/family.hpp"

namespace ws {

/// 1 for a problem that has none.
i64 phase_count(const Problem& problem);

/// Each is named for the kernel of the heaviest phase, and the others take its like. `ask` gives the candidates for
/// one phase.
Proposal propose_phases(const Request& request, const std::function<Proposal(const Request&)>& ask);

}  // namespace ws
