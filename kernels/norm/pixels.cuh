// Layer, RMS and L2 norm, and their gradients. Several threads share a row's channels, and keep them in registers so
// that x is read once. A group norm in NCHW is a layer norm whose rows are its groups.
#pragma once
#include "norm/affine_sums.cuh"
#include "norm/runs.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::norm::pixels {

template <Config C>
class Kernel {
 public:
  using Real = RealOf<C.form.real>;
  using Args = Arguments<Real>;

  WS_DEVICE explicit Kernel(const Args& args) : args_(args) {}

  WS_DEVICE void run() {
    // Backwards: L2 holds the end of what the layer before wrote, and is left with what the next one reads first.
    const int blocks = C.sums_affine ? (args_.result.rows.size - 1) / C.down() + 1 : ptx::block_count();
    const int block = blocks - 1 - ptx::block_index();
    origin_ = start_of(block);
    // In a network, the vectors come from memory, and they are not asked for until the sums are done.
    WS_UNROLL
    for (int i = 0; i < C.kept; ++i)
      if (ptx::block_index() == 0 && channel_of(i) < channels_)
        Inputs<C.form, true>::prefetch(args_.result.tensors, place_of(channel_of(i)));
    follow_previous_kernel();
    if constexpr (C.sums_affine) sum_rows(block);
    else normalise(row_of(block));
  }

 private:
  static constexpr Form kForm = C.form;
  static constexpr int kRun = kForm.run, kChannels = kForm.channels_in_run(), kPixels = kForm.pixels_in_run();
  static constexpr int kDistance = C.sharer_distance(), kReach = C.across * kDistance;

  struct Run {
    Loaded<kForm.input, kRun> x = {}, dy = {};
  };
  struct Element {
    Real x, dy;  ///< the latter times the weight
  };
  /// What a gradient takes off dy.
  struct Trend {
    Real constant[kPixels] = {}, slope[kPixels] = {};
  };

  WS_DEVICE int channel_of(int i) const { return (i * C.across + thread_ / kDistance % C.across) * kChannels; }
  /// Past the last run it is that again, so that no load needs a branch.
  WS_DEVICE int kept_channel(int i) const { return smaller(channel_of(i), channels_ - kChannels); }
  WS_DEVICE Place<C.form> place_of(int channel) const {
    Place<C.form> place = origin_;
    place.channel = channel;
    if constexpr (kForm.groups_as_rows) place.plane = args_.plane.quotient(channel);
    return place;
  }

  WS_DEVICE int row_of(int block) const {
    return block * C.down() + (kForm.along_pixels ? thread_ % C.down() : thread_ / C.across);
  }
  WS_DEVICE Place<C.form> start_of(int block) const {
    return origin_.in_row(args_.result.rows, smaller(row_of(block), args_.result.rows.size - 1));
  }

  WS_DEVICE void sum_rows(int block) {
    WS_UNROLL
    for (int i = 0; i < C.kept; ++i) sums_[i].load_weights(args_.affine, kept_channel(i));
    WS_NO_UNROLL
    for (; block >= 0; block -= ptx::block_count()) {
      origin_ = start_of(block);
      // The sums leave no registers to load the next row into.
      Place<C.form> next = start_of(larger(block - ptx::block_count(), 0));
      WS_UNROLL
      for (int i = 0; i < C.kept; ++i) {
        next.channel = kept_channel(i);
        ptx::prefetch_to_l2(next.in(args_.x));
        ptx::prefetch_to_l2(next.in(args_.dy));
      }
      normalise(row_of(block));
    }
    WS_UNROLL
    for (int i = 0; i < C.kept; ++i) sums_[i].store(args_.sums, i * C.across * kRun, channels_);
  }

  WS_DEVICE void normalise(int row) {
    const bool exists = row < args_.result.rows.size;
    WS_UNROLL
    for (int i = 0; i < C.kept; ++i) kept_[i] = load(kept_channel(i));
    WS_UNROLL
    for (int i = 0; i < C.kept; ++i)
      if (exists && channel_of(i) < channels_) inputs_[i].load(args_.result.tensors, place_of(channel_of(i)));

    Real mean[kPixels] = {}, squares[kPixels], factor[kPixels];
    if constexpr (C.rule == Rule::layer) find_mean(mean);
    add_up(squares, 1, [&](Element e, int pixel) { return (e.x - mean[pixel]) * (e.x - mean[pixel]); });
    WS_UNROLL
    for (int j = 0; j < kPixels; ++j)
      factor[j] = 1 / (C.rule == Rule::l2 ? max_nan(square_root(squares[j]), args_.eps)
                                          : square_root(squares[j] / Real(channels_) + args_.eps));
    Trend trend;
    if constexpr (C.is_gradient) trend = find_trend(mean, squares, factor);
    if (!exists) return;
    if constexpr (C.affine.exists && !C.sums_affine) leave_statistics(row, mean, factor);

    for_each_run([&](const Run& run, int i) {
      const Place<C.form> place = place_of(channel_of(i));
      Inputs<C.form, true> held;
      held.load(args_.result.tensors, place);
      if constexpr (C.kept == 0) inputs_[0].load(args_.result.tensors, place);
      Real v[kRun];
      WS_UNROLL
      for (int j = 0; j < kRun; ++j) {
        const int pixel = j % kPixels;
        const Element e = element(run, i, j);
        const Real distance = e.x - mean[pixel];
        v[j] =
            factor[pixel] * (C.is_gradient ? e.dy - trend.constant[pixel] - distance * trend.slope[pixel] : distance);
        if constexpr (C.sums_affine) sums_[i].add(j, distance * factor[0], run.dy.template at<Real>(j));
      }
      RunStore<C.form>{args_.result, place, v, held, inputs_[C.kept == 0 ? 0 : i]}.finish();
    });
  }

  WS_DEVICE Run load(int channel) const {
    Run run;
    run.x.load(place_of(channel).in(args_.x));
    if constexpr (C.is_gradient) run.dy.load(place_of(channel).in(args_.dy));
    return run;
  }
  /// Element `j` of the thread's `i`th run.
  WS_DEVICE Element element(const Run& run, int i, int j) const {
    const Real weight =
        C.sums_affine ? sums_[i].weight(j) : weight_of<C.affine, Real>(args_.affine, channel_of(i) + j % kChannels);
    return {run.x.template at<Real>(j), run.dy.template at<Real>(j) * weight};
  }

  template <class Visit>
  WS_DEVICE void for_each_run(const Visit& visit) const {
    if constexpr (C.kept > 0) {
      WS_UNROLL
      for (int i = 0; i < C.kept; ++i)
        if (channel_of(i) < channels_) visit(kept_[i], i);
    } else {
      WS_UNROLL_BY(4)
      for (int i = 0; channel_of(i) < channels_; ++i) visit(load(channel_of(i)), i);
    }
  }

  /// Distances from the first channel are added up, so that a constant pixel has exactly its value as its mean.
  WS_DEVICE void find_mean(Real (&mean)[kPixels]) const {
    Loaded<kForm.input, kPixels> first;
    first.load(origin_.in(args_.x));
    add_up(mean, 0, [&](Element e, int pixel) { return e.x - first.template at<Real>(pixel); });
    WS_UNROLL
    for (int j = 0; j < kPixels; ++j) mean[j] = first.template at<Real>(j) + mean[j] / Real(channels_);
  }

  WS_DEVICE Trend find_trend(const Real (&mean)[kPixels], const Real (&squares)[kPixels],
                             const Real (&factor)[kPixels]) const {
    Trend trend;
    if constexpr (C.rule == Rule::layer) add_up(trend.constant, 2, [](Element e, int /*pixel*/) { return e.dy; });
    add_up(trend.slope, 3, [&](Element e, int pixel) { return e.dy * (e.x - mean[pixel]); });
    WS_UNROLL
    for (int j = 0; j < kPixels; ++j) {
      trend.constant[j] /= Real(channels_);
      trend.slope[j] = trend.slope[j] * factor[j] * factor[j] / Real(C.rule == Rule::l2 ? 1 : channels_);
      if (C.rule == Rule::l2 && square_root(squares[j]) < args_.eps) trend.slope[j] = 0;
    }
    return trend;
  }

  WS_DEVICE void leave_statistics(int row, const Real (&mean)[kPixels], const Real (&factor)[kPixels]) const {
    if (channel_of(0) > 0) return;
    WS_UNROLL
    for (int j = 0; j < kPixels; ++j)
      ptx::store_global(args_.statistics + (i64(row) * kPixels + j) * 2 * sizeof(Real),
                        Pack<Real, 2>{{mean[j], factor[j]}});
  }

  /// Gives every sharer the same totals. Each `turn` has shared memory of its own.
  template <class Term>
  WS_DEVICE void add_up(Real (&totals)[kPixels], int turn, const Term& term) const {
    WS_UNROLL
    for (Real& total : totals) total = 0;
    for_each_run([&](const Run& run, int i) {
      WS_UNROLL
      for (int j = 0; j < kRun; ++j) totals[j % kPixels] += term(element(run, i, j), j % kPixels);
    });
    WS_UNROLL
    for (int distance = kDistance; distance < smaller(kReach, 32); distance *= 2) {
      WS_UNROLL
      for (Real& total : totals) total += from_lane(total, thread_ % 32 ^ distance);
    }
    if constexpr (C.spans_warps()) {
      constexpr int kStep = larger(kDistance, 32);
      const auto slot = [&](int thread, int j) {
        return ptx::shared_base() + u32(((turn * kPixels + j) * kThreads + thread) * sizeof(Real));
      };
      WS_UNROLL
      for (int j = 0; j < kPixels; ++j) ptx::store_shared(slot(thread_, j), totals[j]);
      ptx::sync_block();
      const int first = thread_ / kReach * kReach + thread_ % kDistance;
      WS_UNROLL
      for (int j = 0; j < kPixels; ++j) {
        totals[j] = 0;
        WS_UNROLL
        for (int other = 0; other < kReach; other += kStep) totals[j] += ptx::load_shared<Real>(slot(first + other, j));
      }
    }
  }

  const Args& args_;
  const int thread_ = ptx::thread_index(), channels_ = args_.result.columns;
  Place<C.form> origin_{0, 0};
  Run kept_[larger(C.kept, 1)];
  Inputs<C.form, false> inputs_[larger(C.kept, 1)];
  AffineSums<C> sums_[larger(C.kept, 1)];
};

}  // namespace ws::norm::pixels
