// The epilogue for tensors with any strides: a thread finishes a run of neighbouring columns in one row.
#pragma once
#include "abi/views.hpp"
#include "element.cuh"
#include "epilogue/steps.cuh"

namespace ws {

template <Type Input, ResultForm F>
class Scatter {
 public:
  using Real = RealOf<Input>;
  using Sum = SumOf<Input>;
  static constexpr int kRun = F.vector;

  WS_DEVICE Scatter(const Result<Real>& result, int batch, int row, int column)
      : result_(result), batch_(batch), column_(column) {
    result.rows.template split<F.flat>(row, digits_);
  }

  WS_DEVICE void finish(const Sum (&sums)[kRun]) const {
    const Scalars<Real>& scalars = result_.scalars;
    if constexpr (is_integer(Input) && F.chain.out == Type::s32 && F.chain.size == 0) {
      // f32 would drop the low bits of a sum past 2^24.
      if (scalars.alpha == 1 && scalars.beta == 0) return store_run<Type::s32>(at(result_.out), sums);
    }
    Real v[kRun];
    WS_UNROLL
    for (int i = 0; i < kRun; ++i) v[i] = scalars.alpha * Real(sums[i]);
    if (scalars.beta != 0) {
      Real c[kRun];
      load_run<F.chain.out>(c, at(result_.c));
      WS_UNROLL
      for (int i = 0; i < kRun; ++i) v[i] += scalars.beta * c[i];
    }
    apply_steps<F.chain>(v, scalars, *this);
    store_run<F.chain.out>(at(result_.out), v);
  }

  template <Step S>
  WS_DEVICE void read(Real (&u)[kRun]) const {
    const Address from = at(result_.reads[int(S)]);
    if constexpr (S == Step::row_bias) {
      const Real value = widen<F.chain.vectors, Real>(ptx::load_global<Bits<F.chain.vectors>>(from));
      WS_UNROLL
      for (Real& each : u) each = value;
    } else {
      load_run<F.chain.type_of(S)>(u, from);
    }
  }

  template <int Index>
  WS_DEVICE void copy(const Real (&u)[kRun]) const {
    store_run<F.chain.out>(at(result_.copies[Index]), u);
  }

 private:
  WS_DEVICE Address at(const View& view) const {
    return view.address + batch_ * view.batch + dot(digits_, view.rows) + column_ * view.column;
  }

  const Result<Real>& result_;
  int batch_, column_, digits_[4] = {};
};

}  // namespace ws
