// Group norm of small channels-last images. A block keeps one group in registers, so that x is read once, and a thread
// keeps to one run of channels. Where groups are too few to fill the GPU, several blocks each measure the whole group,
// and apply the result to a slice of its pixels.
#pragma once
#include "norm/runs.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::norm::groups {

template <Config C>
class Kernel {
 public:
  using Real = RealOf<C.form.real>;
  using Args = Arguments<Real>;

  WS_DEVICE explicit Kernel(const Args& args) : args_(args) {
    int image = ptx::block_index() / C.split;
    const int group = args_.groups.pop(image);
    first_ = Place<C.form>(image, group * C.across * kRun);
  }

  WS_DEVICE void run() {
    // In a network, the vectors come from memory, and x from L2.
    if (thread_ < C.across) Inputs<C.form, true>::prefetch(args_.result.tensors, place_of(0));
    follow_previous_kernel();
    Loaded<C.form.input, 1> pivot;
    pivot.load(first_.in(args_.x));
    WS_UNROLL
    for (int i = 0; i < C.kept; ++i) kept_[i].load(place_of(i).in(args_.x));
    Inputs<C.form, true> held;
    held.load(args_.result.tensors, place_of(0));
    Inputs<C.form, false> inputs[kApplied];
    WS_UNROLL
    for (int i = 0; i < kApplied; ++i)
      if (exists(i)) inputs[i].load(args_.result.tensors, place_of(i));

    // Distances from the first element are added up, so that a constant group has exactly its value as its mean.
    const Real first = pivot.template at<Real>(0);
    const Real mean = first + mean_of(0, [&](Real x) { return x - first; });
    const Real variance = mean_of(1, [&](Real x) { return (x - mean) * (x - mean); });
    const Real factor = 1 / square_root(variance + args_.eps);

    WS_UNROLL
    for (int i = 0; i < kApplied; ++i) {
      if (!exists(i)) continue;
      Real v[kRun];
      WS_UNROLL
      for (int j = 0; j < kRun; ++j) v[j] = (kept_[i].template at<Real>(j) - mean) * factor;
      const Place<C.form> place = place_of(i);
      RunStore<C.form>{args_.result, place, v, held, inputs[i]}.finish();
    }
  }

 private:
  static constexpr int kRun = C.form.run, kWarps = C.threads / 32, kApplied = C.kept / C.split;

  /// Of the thread's `i`th run. A block's own slice comes first.
  WS_DEVICE int row_of(int i) const {
    const int slice = (ptx::block_index() + i / kApplied) % C.split;
    return (slice * kApplied + i % kApplied) * C.down() + thread_ / C.across;
  }
  WS_DEVICE bool exists(int i) const { return thread_ < C.down() * C.across && row_of(i) < args_.result.rows.size; }
  /// Past the last row it is that again, so that no load needs a branch.
  WS_DEVICE Place<C.form> place_of(int i) const {
    Place<C.form> place = first_.in_row(args_.result.rows, smaller(row_of(i), args_.result.rows.size - 1));
    place.channel += thread_ % C.across * kRun;
    return place;
  }

  template <int Lanes>
  WS_DEVICE Real sum_of_lanes(Real value) const {
    WS_UNROLL
    for (int distance = 1; distance < Lanes; distance *= 2) value += from_lane(value, thread_ % 32 ^ distance);
    return value;
  }

  /// Gives every thread the same mean over the group. Each `turn` has shared memory of its own.
  template <class Term>
  WS_DEVICE Real mean_of(int turn, const Term& term) const {
    Real total = 0;
    WS_UNROLL
    for (int i = 0; i < C.kept; ++i) {
      Real own = 0;
      WS_UNROLL
      for (int j = 0; j < kRun; ++j) own += term(kept_[i].template at<Real>(j));
      if (exists(i)) total += own;
    }
    total = sum_of_lanes<32>(total);
    const auto slot = [&](int warp) { return ptx::shared_base() + u32((turn * kWarps + warp) * sizeof(Real)); };
    if (thread_ % 32 == 0) ptx::store_shared(slot(thread_ / 32), total);
    ptx::sync_block();
    return sum_of_lanes<kWarps>(ptx::load_shared<Real>(slot(thread_ % kWarps))) * args_.share;
  }

  const Args& args_;
  const int thread_ = ptx::thread_index();
  Place<C.form> first_{0, 0};  ///< of the group's elements
  Loaded<C.form.input, kRun> kept_[C.kept];
};

}  // namespace ws::norm::groups
