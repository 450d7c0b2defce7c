// Joins the moments of an image's parts. A block takes a band of channels, in a slice of one image's parts.
#pragma once
#include "norm/affine.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::norm::join {

template <Config C>
class Kernel {
 public:
  using Args = Arguments;
  using Real = RealOf<C.real>;

  WS_DEVICE explicit Kernel(const Args& args) : args_(args) {}

  WS_DEVICE void run() const {
    int image = ptx::block_index();
    const int first = args_.bands.pop(image) * args_.band;
    const int slice = args_.slices.pop(image), top = slice * args_.slice;
    follow_previous_kernel();
    join_lists<kAtOnce>(
        smaller(args_.band, args_.channels - first), smaller(args_.slice, args_.from.parts - top),
        [&](int list, int part) {
          if constexpr (C.reads_weights) return load_part<Real, C.measure>(args_.from, image, top + part, first + list);
          else return load_moments<Real, C.measure>(args_.from, image, top + part, first + list);
        },
        [&](int list, const Moments<Real, C.measure>& moments) {
          if constexpr (C.affine.exists && C.measure == Measure::sums)
            store_gradient<C.affine>(image == 0 ? args_.affine.weight_gradient : args_.affine.bias_gradient,
                                     first + list, moments.mean);
          else if constexpr (C.affine.exists) store_affine_gradients<C.affine>(args_.affine, first + list, moments);
          else if constexpr (C.writes_weights) store_part(args_.to, image, slice, first + list, moments);
          else store_moments(args_.to, image, slice, first + list, moments);
        });
  }

 private:
  const Args& args_;
};

}  // namespace ws::norm::join
