// The statistics that the reference for large norms needs, in f64.
#pragma once
#include "measure/data.cuh"

namespace ws::measure {

class StatisticsKernel {
 public:
  WS_DEVICE explicit StatisticsKernel(const StatisticsArguments& args) : args_(args) {}

  WS_DEVICE void run() const {
    for (i64 i = first_item(); i < sets_ * (args_.joins ? 1 : slices_); i += all_threads()) {
      if (args_.joins) join(i);
      else ptx::store_global(args_.slices + i * sizeof(Statistics), of_slice(i % sets_, i / sets_));
    }
  }

 private:
  using Statistics = expected::Statistics;

  WS_DEVICE i64 terms_in(i64 slice) const { return smaller(kSliceTerms, terms_ - slice * kSliceTerms); }

  WS_DEVICE Statistics term(i64 set, i64 index) const {
    return args_.terms.at(set, index,
                          [](Type type, Address base, i64 at) { return from_bits(type, load_bits(type, base, at)); });
  }

  template <class Part, class Weight>
  WS_DEVICE Statistics pooled(i64 count, const Part& part, const Weight& weight) const {
    const bool is_centred = args_.terms.rules.is_centred || args_.terms.quantity != Quantity::x;
    double total = 0, mean = 0, squares = 0;
    for (i64 i = 0; i < count; ++i) total += weight(i);
    // The second round takes up the first one's error, which f64 results would show.
    for (int round = 0; is_centred && round < 2 && magnitude(mean) < infinity(); ++round) {
      double rest = 0;
      for (i64 i = 0; i < count; ++i) rest += weight(i) * (part(i).mean - mean);
      mean += rest / total;
    }
    for (i64 i = 0; i < count; ++i) {
      const Statistics s = part(i);
      squares += weight(i) * (s.variance + (s.mean - mean) * (s.mean - mean));
    }
    return {mean, squares / total};
  }

  WS_DEVICE Statistics of_slice(i64 set, i64 slice) const {
    return pooled(
        terms_in(slice), [&](i64 i) { return term(set, slice * kSliceTerms + i); }, [](i64 /*i*/) { return 1.0; });
  }

  /// The set's statistics take the place of its first slice's.
  WS_DEVICE void join(i64 set) const {
    const auto slot = [&](i64 slice) { return args_.slices + (slice * sets_ + set) * sizeof(Statistics); };
    const Statistics s = pooled(
        slices_, [&](i64 i) { return ptx::load_global<Statistics>(slot(i)); },
        [&](i64 i) { return double(terms_in(i)); });
    ptx::store_global(slot(0), s);
  }

  const StatisticsArguments& args_;
  const i64 terms_ = args_.terms.in_set(), sets_ = args_.terms.sets(), slices_ = ceil_div(terms_, kSliceTerms);
};

}  // namespace ws::measure
