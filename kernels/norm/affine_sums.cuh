// A thread's share of the weight's and the bias's gradients, for one run of channels in many rows.
#pragma once
#include "norm/affine.cuh"

namespace ws::norm::pixels {

template <Config C>
class AffineSums {
 public:
  using Real = RealOf<C.form.real>;

  WS_DEVICE void load_weights(const Affine& affine, int channel) {
    WS_UNROLL
    for (int j = 0; j < kRun; ++j) weights_[j] = weight_of<C.affine, Real>(affine, channel + j);
  }
  WS_DEVICE Real weight(int j) const { return weights_[j]; }

  WS_DEVICE void add(int j, Real normalised, Real dy) {
    sums_[0][j] += normalised * dy;
    sums_[1][j] += dy;
  }

  /// The whole block adds up its threads' sums, which are of the channels from `first` on, into its own part.
  WS_DEVICE void store(const MomentsView& to, int first, int channels) const {
    constexpr int kWidth = C.across * kRun;
    const auto slot = [](int index) { return ptx::shared_base() + u32(index * sizeof(Real)); };
    WS_UNROLL
    for (int image = 0; image < 2; ++image) {
      ptx::sync_block();
      WS_UNROLL
      for (int j = 0; j < kRun; ++j) ptx::store_shared(slot(ptx::thread_index() * kRun + j), sums_[image][j]);
      ptx::sync_block();
      for (int at = ptx::thread_index(); at < smaller(kWidth, channels - first); at += kThreads) {
        Real total = 0;
        for (int row = 0; row < C.down(); ++row) total += ptx::load_shared<Real>(slot(row * kWidth + at));
        ptx::store_global(address_in(to, image, ptx::block_index(), first + at), total);
      }
    }
  }

 private:
  static constexpr int kRun = C.form.run;

  Real weights_[kRun] = {}, sums_[2][kRun] = {};
};

}  // namespace ws::norm::pixels
