// Group and batch norm, their gradients, and the moments of any tensor. A thread keeps to one run of channels, so that
// their sums and factors stay in registers. One launch may measure moments, apply them, or do both if its blocks hold
// whole groups.
#pragma once
#include "norm/affine.cuh"
#include "norm/runs.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::norm::images {

template <Config C>
class Kernel {
 public:
  using Real = RealOf<C.form.real>;
  using Args = Arguments<Real>;

  WS_DEVICE explicit Kernel(const Args& args) : args_(args) {
    first_ = args_.bands.pop(image_) * args_.band;
    end_ = smaller(first_ + args_.band, args_.result.columns);
    slice_ = args_.slices.pop(image_);
    first_group_ = args_.group.quotient(first_);
    int thread = ptx::thread_index();
    if constexpr (kForm.along_pixels) {
      row_ = args_.down.pop(thread);
      lane_ = thread;
    } else {
      lane_ = args_.across.pop(thread);
      row_ = thread;
    }
    if constexpr (kBackwards) image_ = args_.images - 1 - image_;
    int team = slice_;
    const int member = args_.interleaved.pop(team), first_slice = slice_ - member;
    const int members = smaller(args_.interleaved.value, args_.slices.value - first_slice);
    rows_ = int(smaller<i64>(i64(members) * args_.slice, args_.result.rows.size - first_slice * args_.slice));
    const int own = member * args_.down.value + row_;
    top_ = first_slice * args_.slice + own;
    step_ = members * args_.down.value;
    turns_ = row_ < args_.down.value && own < rows_ ? (rows_ - 1 - own) / step_ + 1 : 0;
  }

  WS_DEVICE void run() const {
    // In a network, the vectors come from memory, and x from L2.
    if (C.applies && top_ == 0 && works_in(first_))
      Inputs<C.form, true>::prefetch(args_.result.tensors, Place<C.form>(image_, channel_in(first_)));
    follow_previous_kernel();
    if constexpr (C.loops) {
      for (int lap = first_; lap < end_; lap += lap_channels()) {
        measure(lap);
        join_threads(lap);
      }
      for (int lap = first_; lap < end_; lap += lap_channels()) apply(lap, start(lap));
    } else if constexpr (C.applies) {
      if constexpr (C.measures) measure(first_);
      const Start loads = start(first_);  // these are in flight while the statistics are joined
      if constexpr (C.measures) join_threads(first_);
      else join_given();
      apply(first_, loads);
    } else {
      measure(first_);
      join_threads(first_);
    }
  }

 private:
  static constexpr Form kForm = C.form;
  static constexpr Layout kLayout{C};
  static constexpr bool kJoint = C.measure == Measure::joint;
  /// L2 holds the end of what the pass before has touched, and is left with what the next layer reads first.
  static constexpr bool kBackwards = !C.measures;
  static constexpr int kRun = kForm.run, kChannels = kForm.channels_in_run(), kMeasured = kJoint ? 4 : 8;
  using Part = Moments<Real, C.measure>;
  using Numbers = typename Part::Numbers;
  using Run = Loaded<kForm.input, kRun>;

  struct Batch {
    Run x[C.unroll] = {}, dy[C.unroll] = {};
    Inputs<C.form, false> inputs[C.unroll];
  };
  struct Start {
    Batch batch;
    Inputs<C.form, true> held;
  };

  /// A channel's result is linear in x less its mean, and in dy.
  struct Factors {
    Real mean = 0, x = 0, dy = 0, constant = 0;
  };

  WS_DEVICE int lap_channels() const { return args_.across.value * kChannels; }
  WS_DEVICE int channel_in(int lap) const { return lap + lane_ * kChannels; }
  WS_DEVICE bool works_in(int lap) const { return lane_ < args_.across.value && turns_ > 0 && channel_in(lap) < end_; }
  /// The row that the thread takes in one of its turns.
  WS_DEVICE int row_of(int turn) const {
    return kBackwards ? args_.result.rows.size - 1 - top_ - turn * step_ : top_ + turn * step_;
  }
  /// Past its last turn it is that again, so that no load needs a branch.
  WS_DEVICE Place<C.form> place_of(int lap, int turn) const {
    return Place<C.form>(image_, channel_in(lap)).in_row(args_.result.rows, row_of(smaller(turn, turns_ - 1)));
  }

  WS_DEVICE u32 group_slot(int group) const { return ptx::shared_base() + (group - first_group_) * kLayout.numbers; }
  WS_DEVICE static u32 channel_slot(int index) {
    return ptx::shared_base() + kLayout.channels + index * kLayout.numbers;
  }
  WS_DEVICE static u32 thread_slot(int thread, int i) {
    return ptx::shared_base() + kLayout.threads + (i * Layout::kPitch + thread) * kLayout.numbers;
  }
  /// Of each channel, that the thread in this row of the block takes.
  WS_DEVICE Real pixels_of(int row) const {
    return Real(args_.down.quotient(rows_ - 1 - row) + 1) * kForm.pixels_in_run();
  }

  /// Element `j` of a run of x in this turn.
  WS_DEVICE Real measured(const Run& x, int turn, int j) const {
    const Real value = x.template at<Real>(j);
    if constexpr (!C.normalises_pixels) return value;
    const i64 pixel = i64(row_of(turn)) * kForm.pixels_in_run() + j / kChannels;
    const auto own = ptx::load_global<Pack<Real, 2>>(args_.pixel_statistics + pixel * 2 * sizeof(Real));
    return (value - own.v[0]) * own.v[1];
  }

  /// Leaves each thread's moments in shared memory.
  WS_DEVICE void measure(int lap) const {
    if (!works_in(lap)) return;
    Sums<Real> sums[kChannels];
    Real pivots[kChannels] = {}, count = 0;
    WS_NO_UNROLL
    for (int turn = 0, batches = 1; turn < turns_; turn += kMeasured, ++batches) {
      Run x[kMeasured], dy[kMeasured] = {};
      WS_UNROLL
      for (int i = 0; i < kMeasured; ++i) {
        x[i].load(place_of(lap, turn + i).in(args_.x));
        if constexpr (kJoint) dy[i].load(place_of(lap, turn + i).in(args_.dy));
      }
      WS_UNROLL
      for (int j = 0; j < kChannels; ++j)
        if (Part::kCentred && batches == 1) pivots[j] = measured(x[0], turn, j);
      Sums<Real> fresh[kChannels];  // apart, so that long sums take fewer roundings
      WS_UNROLL
      for (int i = 0; i < kMeasured; ++i) {
        if (turn + i >= turns_) continue;
        count += kForm.pixels_in_run();
        WS_UNROLL
        for (int j = 0; j < kRun; ++j)
          fresh[j % kChannels].add(measured(x[i], turn + i, j) - pivots[j % kChannels], dy[i].template at<Real>(j));
      }
      WS_UNROLL
      for (int j = 0; j < kChannels; ++j) {
        sums[j].add(fresh[j]);
        if (!Part::kCentred || (batches & (batches - 1)) != 0) continue;
        // The pivot moves to the mean, in case the first value was an outlier.
        const Real mean = pivots[j] + sums[j].x * reciprocal(count);
        sums[j].shift(mean - pivots[j], count);
        pivots[j] = mean;
      }
    }
    WS_UNROLL
    for (int j = 0; j < kChannels; ++j) {
      Part own{0, pivots[j]};
      own.absorb(sums[j], Real(turns_) * kForm.pixels_in_run());
      store_numbers(thread_slot(ptx::thread_index(), j), own.raw());
    }
  }

  /// From threads to channels, and from those to groups.
  WS_DEVICE void join_threads(int lap) const {
    const int channels = smaller(lap_channels(), end_ - lap);
    ptx::sync_block();
    join_lists(
        channels, smaller(args_.down.value, rows_),
        [&](int list, int row) {
          const int thread =
              kForm.along_pixels ? list * args_.down.value + row : row * args_.across.value + list / kChannels;
          return Part::of(pixels_of(row), load_numbers<Numbers>(thread_slot(thread, list % kChannels)), 1);
        },
        [&](int list, const Part& moments) {
          if constexpr (C.writes) store_moments(args_.moments, image_, slice_, lap + list, moments);
          if constexpr (C.applies) store_numbers(channel_slot(list), moments.numbers());
        });
    if constexpr (C.applies) join_channels(lap, channels);
  }

  /// A group that began in an earlier lap adds to what that left.
  WS_DEVICE void join_channels(int lap, int channels) const {
    const int width = args_.group.value, first = args_.group.quotient(lap);
    ptx::sync_block();
    join_lists(
        args_.group.quotient(lap + channels - 1) - first + 1, smaller(width, channels),
        [&](int list, int i) {
          const int start = (first + list) * width - lap, index = larger(start, 0) + i;
          return Part::of(index < smaller(start + width, channels) ? 1 : 0,
                          load_numbers<Numbers>(channel_slot(smaller(index, channels - 1))));
        },
        [&](int list, Part moments) {
          const int start = (first + list) * width;
          if (C.loops && start < lap)
            moments.join(Part::of(Real(lap - start), load_numbers<Numbers>(group_slot(first + list))));
          if (!C.loops || start + width <= lap + channels) finish_group(first + list, moments);
          else store_numbers(group_slot(first + list), moments.numbers());
        });
    ptx::sync_block();
  }

  /// A gradient needs each group's joint moments of x and of dy times the weight.
  WS_DEVICE void join_given() const {
    join_lists(
        args_.group.quotient(end_ - 1) - first_group_ + 1, args_.group.value * args_.moments.parts,
        [&](int list, int part) {
          const int channel = (first_group_ + list) * args_.group.value + args_.group.pop(part);
          Part moments = load_moments<Real, C.measure>(args_.moments, image_, part, channel);
          const Real weight = weight_of<C.affine, Real>(args_.affine, channel);
          moments.dy *= weight;
          moments.products *= weight;
          return moments;
        },
        [&](int list, const Part& moments) { finish_group(first_group_ + list, moments); });
    ptx::sync_block();
    if constexpr (C.affine.exists) {
      for (int channel = first_ + ptx::thread_index(); slice_ == 0 && channel < end_; channel += kThreads)
        share_affine_gradients(channel);
    }
  }

  /// Leaves the mean and the factor. For a gradient, what it takes off follows: a constant, and a slope along x.
  WS_DEVICE void finish_group(int group, const Part& moments) const {
    const Real variance = moments.variance();  // fault: variance
    const Real factor = 1 / square_root(variance + args_.eps);
    const Real slope = moments.covariance() * factor * factor;  // fault: slope
    store_numbers(group_slot(group), Part{1, moments.mean, factor, moments.dy, slope}.raw());
  }

  /// The moments have one part.
  WS_DEVICE void share_affine_gradients(int channel) const {
    const auto group = load_numbers<Numbers>(group_slot(args_.group.quotient(channel)));
    Part share = load_moments<Real, C.measure>(args_.moments, image_, 0, channel);
    share.mean = (share.mean - group.v[0]) * group.v[1];
    share.products *= group.v[1];
    if (args_.shares.parts == 1) store_affine_gradients<C.affine>(args_.affine, channel, share);
    else store_moments(args_.shares, 0, image_, channel, share);
  }

  WS_DEVICE void load(Batch& batch, int lap, int turn) const {
    WS_UNROLL
    for (int i = 0; i < C.unroll; ++i) {
      const Place<C.form> place = place_of(lap, turn + i);
      batch.x[i].load(place.in(args_.x));
      if constexpr (kJoint) batch.dy[i].load(place.in(args_.dy));
      batch.inputs[i].load(args_.result.tensors, place);
    }
  }

  WS_DEVICE Start start(int lap) const {
    Start loads;
    if (works_in(lap)) {
      load(loads.batch, lap, 0);
      loads.held.load(args_.result.tensors, Place<C.form>(image_, channel_in(lap)));
    }
    return loads;
  }

  WS_DEVICE Factors factors_of(int channel) const {
    const auto group = load_numbers<Numbers>(group_slot(args_.group.quotient(channel)));
    const Real mean = group.v[0], factor = group.v[1];
    if constexpr (!kJoint) return {mean, factor};
    else
      return {mean, -factor * group.v[3], factor * weight_of<C.affine, Real>(args_.affine, channel),
              -factor * group.v[2]};
  }

  WS_DEVICE void apply(int lap, const Start& loads) const {
    if (!works_in(lap)) return;
    Factors factors[kChannels];
    WS_UNROLL
    for (int j = 0; j < kChannels; ++j) factors[j] = factors_of(channel_in(lap) + j);
    Batch next = loads.batch;
    WS_NO_UNROLL
    for (int turn = 0; turn < turns_; turn += C.unroll) {
      const Batch batch = next;
      if (turn + C.unroll < turns_) load(next, lap, turn + C.unroll);
      WS_UNROLL
      for (int i = 0; i < C.unroll; ++i) {
        if (turn + i >= turns_) continue;
        Real v[kRun];
        WS_UNROLL
        for (int j = 0; j < kRun; ++j) {
          const Factors& f = factors[j % kChannels];
          v[j] = (batch.x[i].template at<Real>(j) - f.mean) * f.x;
          if constexpr (kJoint) v[j] += batch.dy[i].template at<Real>(j) * f.dy + f.constant;
        }
        const Place<C.form> place = place_of(lap, turn + i);
        RunStore<C.form>{args_.result, place, v, loads.held, batch.inputs[i]}.finish();
      }
    }
  }

  const Args& args_;
  int image_ = ptx::block_index(), slice_;
  int first_, end_, first_group_;  ///< of the band's channels
  int rows_;                       ///< of the slice, and those that it is interleaved with
  int top_, step_, turns_;         ///< the thread's first row, the way to its next, and their count
  int lane_, row_;                 ///< the thread's place across the band, and down the slice
};

}  // namespace ws::norm::images
