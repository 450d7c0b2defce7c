// How the normalisation kernels address, load and finish a run.
#pragma once
#include "abi/norm.hpp"
#include "epilogue/epilogue.cuh"

namespace ws::norm {

WS_DEVICE float square_root(float v) { return sqrtf(v); }
WS_DEVICE double square_root(double v) { return sqrt(v); }

/// N neighbouring elements, left as they were loaded: a conversion would wait for the load.
template <Type T, int N>
struct Loaded {
  static constexpr int kWidth = smaller(N, 16 / bytes_of(T));
  Stored<T, kWidth> parts[N / kWidth];

  WS_DEVICE void load(Address from) {
    WS_UNROLL
    for (int i = 0; i < N / kWidth; ++i) parts[i] = ptx::load_global<Stored<T, kWidth>>(from + 16UL * i);
  }
  template <class Real>
  WS_DEVICE Real at(int i) const {
    return element_of<T, Real, kWidth>(parts[i % N / kWidth], i % kWidth);
  }
};

/// Where a run lies.
template <Form F>
struct Place {
  u32 image = 0, channel = 0, plane = 0, coords[4] = {};

  WS_DEVICE Place(int image, int channel) : image(image), channel(channel) {}

  WS_DEVICE Place in_row(const IndexDecomposition& rows, int row) const {
    Place place = *this;
    WS_UNROLL
    for (int i = 1; i < F.axes; ++i) place.coords[4 - i] = rows.radix[3 - i].pop(row);
    place.coords[4 - F.axes] = row;
    return place;
  }

  WS_DEVICE Address in(const View& view) const {
    Address address = view.address + image * u64(view.batch) + channel * u64(view.column);
    WS_UNROLL
    for (int i = 4 - F.axes; i < 4; ++i) address += coords[i] * u64(view.rows[i]);
    return address;
  }

  template <int T>
  WS_DEVICE Address in_input(const View* views) const {
    Place place = *this;
    if constexpr (F.groups_as_rows && (F.uniform >> T & 1) != 0) place.channel = plane;
    return place.in(views[T]);
  }
};

/// The chain's inputs from T on, for one run: those that are held for all pixels, or else the others.
template <Form F, bool Held, int T = 0, bool = (T < F.chain.tensor_count)>
class Inputs {
 public:
  WS_DEVICE void load(const View* views, const Place<F>& place) {
    if constexpr (kIsOwn) own_.load(place.template in_input<T>(views));
    rest_.load(views, place);
  }

  WS_DEVICE static void prefetch(const View* views, const Place<F>& place) {
    if constexpr (kIsOwn) ptx::prefetch_to_l2(place.template in_input<T>(views));
    Inputs<F, Held, T + 1>::prefetch(views, place);
  }

  template <int Tensor, class Real>
  WS_DEVICE void read(Real (&u)[F.run]) const {
    if constexpr (Tensor == T) {
      WS_UNROLL
      for (int i = 0; i < F.run; ++i) u[i] = own_.template at<Real>(i);
    } else {
      rest_.template read<Tensor>(u);
    }
  }

 private:
  static constexpr bool kIsOwn = !F.chain.tensors[T].is_output && bool(F.held >> T & 1) == Held;

  Loaded<F.chain.tensors[T].type, (F.uniform >> T & 1) != 0 ? 1 : F.run> own_ = {};
  Inputs<F, Held, T + 1> rest_;
};
template <Form F, bool Held, int T>
class Inputs<F, Held, T, false> {
 public:
  WS_DEVICE void load(const View* /*views*/, const Place<F>& /*place*/) {}
  WS_DEVICE static void prefetch(const View* /*views*/, const Place<F>& /*place*/) {}
};

/// The epilogue's store for one run, whose inputs were loaded beforehand.
template <Form F>
struct RunStore {
  using Real = RealOf<F.real>;
  static constexpr int kFragments = 1, kLength = F.run;

  const Result<Real>& result;
  const Place<F>& place;
  const Real (&values)[F.run];
  const Inputs<F, true>& held;
  const Inputs<F, false>& others;

  WS_DEVICE void finish() { Epilogue<F.real, F.chain>::run(result.scalars, *this); }

  template <class Convert>
  WS_DEVICE void take(Real (&v)[1][F.run], const Convert& convert) const {
    WS_UNROLL
    for (int i = 0; i < F.run; ++i) v[0][i] = convert(values[i]);
  }

  template <class Body>
  WS_DEVICE void with_c(const Body& body) const {
    body();
  }
  WS_DEVICE void read_c(int /*fragment*/, Real (&u)[F.run]) const { load_run<F.chain.out>(u, place.in(result.c)); }

  template <int T>
  WS_DEVICE void read(int /*fragment*/, Real (&u)[F.run]) const {
    if constexpr ((F.held >> T & 1) != 0) held.template read<T>(u);
    else others.template read<T>(u);
  }
  template <int T>
  WS_DEVICE void write(int /*fragment*/, const Real (&u)[F.run]) const {
    store_run<F.chain.out>(place.in(result.tensors[T]), u);
  }
  WS_DEVICE void write_result(int /*fragment*/, const Real (&v)[F.run]) const {
    store_run<F.chain.out>(place.in(result.out), v);
  }
};

}  // namespace ws::norm
