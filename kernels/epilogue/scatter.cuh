// The store for tensors with any strides: a thread finishes a run of neighbouring columns, in one row or several.
// With `runs_down`, a run is neighbouring rows of one column.
#pragma once
#include "abi/views.hpp"
#include "epilogue/epilogue.cuh"

namespace ws {

template <Type Input, ResultForm F>
class Scatter {
 public:
  using Real = RealOf<Input>;
  using Acc = AccumulatorOf<Input, F.wide>;
  static constexpr int kRun = F.vector;

  /// Loads what the rows share.
  WS_DEVICE Scatter(const Result<Real>& result, int batch, int column)
      : result_(result), batch_(batch), column_(column) {
    load_vectors<F.chain>(*this);
  }

  template <int T>
  WS_DEVICE void load() {
    constexpr Type kType = F.chain.tensors[T].type;
    constexpr Per kPer = F.chain.tensors[T].per;
    constexpr int kIndex = F.chain.vectors(T);
    const View& view = result_.tensors[T];
    if constexpr (kPer == Per::column && kAcross) load_run<kType>(held_[kIndex], top(view, kType));
    else if constexpr (kPer == Per::column || kPer == Per::result)
      held_[kIndex][0] =
          widen<kType, Real>(ptx::load_global<Bits<kType>>(kPer == Per::column ? top(view, kType) : view.address));
  }

  WS_DEVICE void finish(int index, const Acc (&acc)[kRun]) const {
    Row row{*this, acc};
    result_.rows.template decompose<F.flat>(index, row.coords);
    Epilogue<Input, F.chain>::run(result_.scalars, row);
  }
  /// For a caller that knows the row's coordinates.
  WS_DEVICE void finish_at(const int (&coords)[4], const Acc (&acc)[kRun]) const {
    static_assert(!F.flat);
    Row row{*this, acc, {coords[0], coords[1], coords[2], coords[3]}};
    Epilogue<Input, F.chain>::run(result_.scalars, row);
  }

 private:
  static constexpr bool kAcross = kRun > 1 && !F.runs_down;

  struct Row {
    static constexpr int kFragments = 1, kLength = kRun;
    const Scatter& self;
    const Acc (&acc)[kRun];
    int coords[4];

    template <class Value, class Convert>
    WS_DEVICE void take(Value (&v)[1][kRun], const Convert& convert) const {
      WS_UNROLL
      for (int i = 0; i < kRun; ++i) v[0][i] = convert(acc[i]);
    }

    template <class Body>
    WS_DEVICE void with_c(const Body& body) const {
      body();
    }
    WS_DEVICE void read_c(int /*fragment*/, Real (&u)[kRun]) const { load_run<F.chain.out>(u, at(self.result_.c)); }

    template <int T>
    WS_DEVICE void read(int /*fragment*/, Real (&u)[kRun]) const {
      constexpr Type kType = F.chain.tensors[T].type;
      constexpr Per kPer = F.chain.tensors[T].per;
      constexpr int kIndex = F.chain.vectors(T);
      const View& view = self.result_.tensors[T];
      if constexpr (kPer == Per::element || kPer == Per::image) {
        load_run<kType>(u, at(view));
      } else if constexpr (kPer == Per::row) {
        const Real value = widen<kType, Real>(
            ptx::load_global<Bits<kType>>(view.address + self.batch_ * view.batch + dot(coords, view.rows)));
        WS_UNROLL
        for (Real& each : u) each = value;
      } else {
        WS_UNROLL
        for (int i = 0; i < kRun; ++i) u[i] = self.held_[kIndex][kPer == Per::column && kAcross ? i : 0];
      }
    }

    template <int T>
    WS_DEVICE void write(int /*fragment*/, const Real (&u)[kRun]) const {
      store_run<F.chain.out>(at(self.result_.tensors[T]), u);
    }
    template <class Value>
    WS_DEVICE void write_result(int /*fragment*/, const Value (&v)[kRun]) const {
      store_run<F.chain.out>(at(self.result_.out), v, self.result_.streams);
    }

    WS_DEVICE Address at(const View& view) const {
      return self.top(view, F.chain.out) + (F.flat ? u64(u32(coords[3])) * view.rows[3] : dot(coords, view.rows));
    }
  };

  /// The run's place in the first row.
  WS_DEVICE Address top(const View& view, Type type) const {
    return view.address + u64(batch_) * view.batch + u64(column_) * (kAcross ? bytes_of(type) : view.column);
  }

  const Result<Real>& result_;
  u32 batch_, column_;
  Real held_[larger(F.chain.vectors(), 1)][kRun];
};

}  // namespace ws
