// A norm's weight, and the gradients of its weight and bias.
#pragma once
#include "norm/moments.cuh"

namespace ws::norm {

template <AffineForm F, class Real>
WS_DEVICE Real weight_of(const Affine& affine, int channel) {
  if constexpr (!F.exists) return 1;
  else
    return widen<F.type, Real>(ptx::load_global<Bits<F.type>>(affine.weight.address + channel * affine.weight.stride));
}

template <AffineForm F, class Real>
WS_DEVICE void store_gradient(const Affine::Vector& to, int channel, Real sum) {
  ptx::store_global(to.address + channel * to.stride, narrow<F.type>(sum));
}

/// From a channel's joint moments of the normalised x and dy, over all pixels.
template <AffineForm F, class Real>
WS_DEVICE void store_affine_gradients(const Affine& affine, int channel, const Moments<Real, Measure::joint>& moments) {
  const auto pixels = Real(affine.pixels);
  store_gradient<F>(affine.weight_gradient, channel, pixels * (moments.covariance() + moments.mean * moments.dy));
  store_gradient<F>(affine.bias_gradient, channel, pixels * moments.dy);
}

}  // namespace ws::norm
