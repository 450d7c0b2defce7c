// Means and variances, and how those of parts are joined. No square is taken far from its mean, so a large mean does
// not cancel, and the order is fixed. What a Measure lacks is never worked out.
#pragma once
#include "abi/norm.hpp"
#include "element.cuh"
#include "epilogue/activations.cuh"

namespace ws::norm {

WS_DEVICE float reciprocal(float v) { return ptx::reciprocal_fast(v); }
WS_DEVICE double reciprocal(double v) { return 1 / v; }

/// Sums over some elements, with x as its distance from a pivot.
template <class Real>
struct Sums {
  Real x = 0, squares = 0, dy = 0, products = 0;

  WS_DEVICE void add(Real distance, Real other) {
    x += distance;
    squares += distance * distance;
    dy += other;
    products += distance * other;
  }
  WS_DEVICE void add(const Sums& more) {
    x += more.x;
    squares += more.squares;
    dy += more.dy;
    products += more.products;
  }
  /// For a pivot that has moved so far.
  WS_DEVICE void shift(Real move, Real count) {
    squares -= move * (2 * x - count * move);
    products -= move * dy;
    x -= count * move;
  }
};

template <class Real, Measure M>
struct Moments {
  static constexpr bool kCentred = M != Measure::sums;
  using Numbers = Pack<Real, int(M)>;

  Real weight = 0;
  Real mean = 0;     ///< or the sum
  Real squares = 0;  ///< the variance, times the weight
  Real dy = 0, products = 0;

  /// `numbers` are as a Measure lists them, but that the variance and the covariance are over `divisor`.
  WS_DEVICE static Moments of(Real weight, const Numbers& numbers, Real divisor) {
    if constexpr (M == Measure::sums) return {weight, numbers.v[0]};
    else if constexpr (M == Measure::moments) return {weight, numbers.v[0], divisor * numbers.v[1]};
    else return {weight, numbers.v[0], divisor * numbers.v[1], numbers.v[2], divisor * numbers.v[3]};
  }
  WS_DEVICE static Moments of(Real weight, const Numbers& numbers) { return of(weight, numbers, weight); }
  /// With the squares and products as they are, which spares a division.
  WS_DEVICE Numbers raw() const { return first({mean, squares, dy, products}); }
  /// An infinity could leave a mean as either itself or NaN, so it is made NaN.
  WS_DEVICE Numbers numbers() const {
    const Real unbounded = 0 * dy;
    return first({kCentred && is_nan(squares) ? squares : mean, variance(), dy + unbounded, covariance() + unbounded});
  }
  WS_DEVICE Real variance() const { return weight > 0 ? squares / weight : 0; }
  WS_DEVICE Real covariance() const { return weight > 0 ? products / weight : 0; }

  /// Adds `count` elements, whose pivot is the mean so far. With no weight yet, that may be any value near them.
  WS_DEVICE void absorb(const Sums<Real>& sums, Real count) {
    weight += count;
    const Real share = kCentred ? reciprocal(weight) : 1, move = sums.x * share, excess = sums.dy - count * dy;
    mean += move;
    squares += max_nan(sums.squares - move * sums.x, Real(0));
    products += sums.products - dy * sums.x - move * excess;
    dy += excess * share;
  }

  /// Chan's formula. A part with no weight must have finite means.
  WS_DEVICE void join(const Moments& other) {
    const Real total = weight + other.weight, gap = other.mean - mean, dy_gap = other.dy - dy;
    const Real share = weight == 0 ? 1 : other.weight * reciprocal(total);
    mean += kCentred ? share * gap : other.mean;
    squares += other.squares + weight * share * gap * gap;
    dy += share * dy_gap;
    products += other.products + weight * share * gap * dy_gap;
    weight = total;
  }

  WS_DEVICE Moments in_lane(int lane) const { return of(from_lane(weight, lane), from_lane(raw(), lane), 1); }

 private:
  WS_DEVICE static Numbers first(const Pack<Real, 4>& all) {
    Numbers some;
    WS_UNROLL
    for (int i = 0; i < int(M); ++i) some.v[i] = all.v[i];
    return some;
  }
};

/// Shared memory takes at most 16 bytes at a time.
template <class T>
WS_DEVICE T load_numbers(u32 from) {
  if constexpr (sizeof(T) <= 16) {
    return ptx::load_shared<T>(from);
  } else {
    using Half = Pack<double, 2>;
    const Half low = ptx::load_shared<Half>(from), high = ptx::load_shared<Half>(from + 16);
    return {{low.v[0], low.v[1], high.v[0], high.v[1]}};
  }
}
template <class T>
WS_DEVICE void store_numbers(u32 to, const T& numbers) {
  if constexpr (sizeof(T) <= 16) {
    ptx::store_shared(to, numbers);
  } else {
    ptx::store_shared(to, Pack<double, 2>{{numbers.v[0], numbers.v[1]}});
    ptx::store_shared(to + 16, Pack<double, 2>{{numbers.v[2], numbers.v[3]}});
  }
}

WS_DEVICE Address address_in(const MomentsView& view, int image, int part, int channel) {
  return view.address + image * view.image + part * view.part + channel * view.channel;
}

template <class Real, Measure M>
WS_DEVICE Moments<Real, M> load_moments(const MomentsView& view, int image, int part, int channel) {
  Pack<Real, int(M)> numbers;
  WS_UNROLL
  for (int i = 0; i < int(M); ++i)
    numbers.v[i] = ptx::load_global<Real>(address_in(view, image, part, channel) + i * view.number);
  return Moments<Real, M>::of(part == view.parts - 1 ? Real(view.last_weight) : 1, numbers);
}

template <class Real, Measure M>
WS_DEVICE void store_moments(const MomentsView& view, int image, int part, int channel,
                             const Moments<Real, M>& moments) {
  const auto numbers = moments.numbers();
  WS_UNROLL
  for (int i = 0; i < int(M); ++i)
    ptx::store_global(address_in(view, image, part, channel) + i * view.number, numbers.v[i]);
}

/// Parts with weights of their own lie in a buffer, so their numbers are neighbours.
template <class Real, Measure M>
WS_DEVICE Moments<Real, M> load_part(const MomentsView& view, int image, int part, int channel) {
  Pack<Real, int(M)> numbers;
  load_run<sizeof(Real) == 8 ? Type::f64 : Type::f32>(numbers.v, address_in(view, image, part, channel));
  const Real weight = ptx::load_global<Real>(view.weights + (i64(image) * view.parts + part) * sizeof(Real));
  return Moments<Real, M>::of(weight, numbers, 1);
}

template <class Real, Measure M>
WS_DEVICE void store_part(const MomentsView& view, int image, int part, int channel, const Moments<Real, M>& moments) {
  store_run<sizeof(Real) == 8 ? Type::f64 : Type::f32>(address_in(view, image, part, channel), moments.raw().v);
  if (channel == 0) ptx::store_global(view.weights + (i64(image) * view.parts + part) * sizeof(Real), moments.weight);
}

/// The whole block joins each of `lists` lists. `read(list, i)` gives an item, which may have no weight.
/// One thread calls `write(list, moments)`.
template <int AtOnce = 4, class Read, class Write>
WS_DEVICE void join_lists(int lists, int length, const Read& read, const Write& write) {
  using Item = decltype(read(0, 0));
  int shift = 5;  // so many bits of a lane pick its list, and the rest its share of the items
  while (shift > 0 && (32 >> shift) < length && lists * (64 >> shift) <= kThreads) --shift;
  const int lane = ptx::thread_index() % 32, owners = 1 << shift, sharers = 32 >> shift, share = lane >> shift;
  WS_NO_UNROLL
  for (int first = ptx::thread_index() / 32 * owners; first < lists; first += kThreads / 32 * owners) {
    const int own = first + (lane & (owners - 1)), list = smaller(own, lists - 1);
    const auto pivot = Item::kCentred ? read(list, 0).mean : 0;
    Item sum;
    WS_NO_UNROLL
    for (int next = share; next < length; next += AtOnce * sharers) {
      Item items[AtOnce];  // loaded together, so that their latencies overlap
      WS_UNROLL
      for (int i = 0; i < AtOnce; ++i) items[i] = read(list, smaller(next + i * sharers, length - 1));
      WS_UNROLL
      for (int i = 0; i < AtOnce; ++i) {
        items[i].mean -= pivot;
        if (next + i * sharers < length && items[i].weight > 0) sum.join(items[i]);
      }
    }
    WS_NO_UNROLL
    for (int distance = owners; distance < 32; distance *= 2) sum.join(sum.in_lane(lane ^ distance));
    sum.mean += pivot;
    if (share == 0 && own < lists) write(list, sum);
  }
}

}  // namespace ws::norm
