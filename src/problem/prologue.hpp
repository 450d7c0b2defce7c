// A convolution with a norm in front is two problems, one after the other.
#pragma once
#include "problem/operands.hpp"

namespace ws {

/// The first: the norm of x, whose result is packed.
Problem prologue_alone(const Problem& problem);
/// Where the whole problem has one of its inputs.
Slot slot_in_whole(const Operand& input_of_prologue);

/// The second, on that result.
Problem after_prologue(const Problem& problem);
/// The same, on x where it lies. A problem that has no prologue stays as it is.
Problem without_prologue(Problem problem);

void read_prologue(Problem& problem, const KeyReader& keys);
/// `eps` is a run-time argument, so it is written only with `numbers`.
void write_prologue(const Prologue& prologue, KeyWriter& keys, bool numbers);
/// Throws InputError.
void check_prologue(const Problem& problem);

}  // namespace ws
