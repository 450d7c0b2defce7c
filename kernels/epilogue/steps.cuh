// Applies an epilogue's steps to values in registers. Every kernel shares this, and supplies its own way to memory.
#pragma once
#include "epilogue/activations.cuh"

namespace ws {

/// `io.read<S>(u)` fills u with the values of step S's operand that go with v; `io.copy<I>(u)` stores to copy I.
template <Chain E, int Index = 0, class Real, int N, class Io>
WS_DEVICE void apply_steps(Real (&v)[N], const Scalars<Real>& scalars, const Io& io) {
  if constexpr (Index < E.size) {
    constexpr Step kStep = E.steps[Index];
    const Real x = scalars.x[Index];
    Real u[N];
    if constexpr (reads_operand(kStep)) io.template read<kStep>(u);
    WS_UNROLL
    for (int i = 0; i < N; ++i) {
      if constexpr (kStep == Step::bias || kStep == Step::row_bias) v[i] += u[i];
      else if constexpr (kStep == Step::scale || kStep == Step::gate) v[i] *= u[i];
      else if constexpr (kStep == Step::residual) v[i] += x * u[i];
      else if constexpr (kStep == Step::copy) u[i] = x * v[i];
      else v[i] = activate<kStep, E.out>(v[i], x);
    }
    if constexpr (kStep == Step::copy) io.template copy<E.count(Step::copy, Index)>(u);
    apply_steps<E, Index + 1>(v, scalars, io);
  }
}

}  // namespace ws
