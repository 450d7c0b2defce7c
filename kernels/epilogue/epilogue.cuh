// The epilogue's arithmetic, for every kernel: alpha, beta, the chain's steps, and exact integers. A kernel supplies a
// store, which only moves values.
#pragma once
#include "element.cuh"
#include "epilogue/activations.cuh"

namespace ws {

/// What a kernel knows of beta when it is compiled.
enum class Beta : u8 { unknown, zero, nonzero };

/// A store stands for one piece of the result: `kFragments` fragments, each of `kLength` values in this thread.
///
///   take(v, convert)         fills v with `convert` of the piece's accumulators
///   with_c(body)             calls `body`, in which `read_c(fragment, u)` may be called
///   read<T>(fragment, u)     gives the values of the chain's tensor T, and `write<T>(fragment, u)` stores them
///   write_result(fragment, v)
template <Type Input, Chain E>
class Epilogue {
 public:
  using Real = RealOf<Input>;

  template <Beta B = Beta::unknown, class Store>
  WS_DEVICE static void run(const Scalars<Real>& scalars, Store& store) {
    if constexpr (is_integer(Input) && E.out == Type::s32 && E.size == 0) {
      if (scalars.alpha == 1 && scalars.beta == 0) return store_exactly(store);
    }
    Real v[Store::kFragments][Store::kLength];
    store.take(v, [&](auto acc) {
      return scalars.alpha * Real(acc);  // fault: alpha
    });
    if constexpr (B != Beta::zero) {
      if (B == Beta::nonzero || scalars.beta != 0) store.with_c([&] { add_c(v, scalars.beta, store); });
    }
    WS_UNROLL
    for (int fragment = 0; fragment < Store::kFragments; ++fragment) {
      apply_steps(v[fragment], scalars, store, fragment);
      store.write_result(fragment, v[fragment]);
    }
  }

 private:
  WS_DEVICE static int saturated(int acc) { return acc; }
  WS_DEVICE static int saturated(i64 acc) { return int(smaller(larger(acc, -(1L << 31)), (1L << 31) - 1)); }

  /// f32 would drop the low bits of a sum past 2^24.
  template <class Store>
  WS_DEVICE static void store_exactly(Store& store) {
    int v[Store::kFragments][Store::kLength];
    store.take(v, [](auto acc) { return saturated(acc); });
    WS_UNROLL
    for (int fragment = 0; fragment < Store::kFragments; ++fragment) store.write_result(fragment, v[fragment]);
  }

  template <int Fragments, int N, class Store>
  WS_DEVICE static void add_c(Real (&v)[Fragments][N], Real beta, const Store& store) {
    WS_UNROLL
    for (int fragment = 0; fragment < Fragments; ++fragment) {
      Real c[N] = {};
      store.read_c(fragment, c);
      WS_UNROLL
      for (int i = 0; i < N; ++i) v[fragment][i] += beta * c[i];
    }
  }

  template <int Index = 0, int N, class Store>
  WS_DEVICE static void apply_steps(Real (&v)[N], const Scalars<Real>& scalars, const Store& store, int fragment) {
    if constexpr (Index < E.size) {
      constexpr OpCode kCode = E.ops[Index].code, kOf = E.ops[Index].of;
      constexpr int kTensor = E.ops[Index].tensor, kNumber = E.ops[Index].number;
      const Real x = scalars.x[kNumber], y = scalars.x[smaller(kNumber + 1, kMaxNumbers - 1)];
      Real u[N];
      if constexpr (has_tensor(kCode) && kCode != OpCode::store) store.template read<kTensor>(fragment, u);
      WS_UNROLL
      for (int i = 0; i < N; ++i) {
        if constexpr (kCode == OpCode::add) v[i] += u[i];
        else if constexpr (kCode == OpCode::multiply) v[i] *= u[i];
        else if constexpr (kCode == OpCode::add_scaled) v[i] += x * u[i];
        else if constexpr (kCode == OpCode::derivative) v[i] = times_slope<kOf, E.out>(v[i], u[i], x, y);
        else if constexpr (kCode == OpCode::store) u[i] = x * v[i];
        else v[i] = activate<kCode, E.out>(v[i], x, y);
      }
      if constexpr (kCode == OpCode::store) store.template write<kTensor>(fragment, u);
      apply_steps<Index + 1>(v, scalars, store, fragment);
    }
  }
};

/// Calls `vectors.load<T>(where...)` for each of the chain's tensors that is a vector.
template <Chain E, int T = 0, class Vectors, class... Where>
WS_DEVICE void load_vectors(Vectors& vectors, const Where&... where) {
  if constexpr (T < E.tensor_count) {
    if constexpr (E.tensors[T].is_vector()) vectors.template load<T>(where...);
    load_vectors<E, T + 1>(vectors, where...);
  }
}

}  // namespace ws
