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
  const auto store = [&](const Affine::Vector& to, Real mean) {
    store_gradient<F>(to, channel, Real(affine.pixels) * mean);
  };
  store(affine.weight_gradient, moments.covariance() + moments.mean * moments.dy);
  store(affine.bias_gradient, moments.dy);
}

}  // namespace ws::norm
