// A convolution as the kernels that slide its window themselves see it.
#pragma once
#include "abi/windows.hpp"
#include "lowering/implicit_gemm.hpp"

namespace ws {

/// The filters of all the groups as the columns of one matrix.
ImplicitGemm with_groups_as_columns(ImplicitGemm gemm);

/// That, of a filter's gradient whose kernel flips its result rather than its window.
ImplicitGemm lower_unflipped(Problem problem);

/// The most channels that the image lets a thread load at once.
int image_vector(const ImplicitGemm& gemm);

/// Why the window does not simply slide over the stored image, or the kernel cannot be split as the pin asks.
Refusal refuse_sliding(const Request& request, bool can_resample = false);

/// Patches of so many output pixels, in all the planes of all the images.
i64 patch_count(const ImplicitGemm& gemm, i64 height, i64 width);

/// Fills in `windows`, a field of the pass's arguments, for outputs that are cut into pieces of this size.
template <class Arguments>
void bind_windows(PassBuilder<Arguments>& pass, Windows& windows, const ImplicitGemm& gemm, i64 height, i64 width) {
  windows = {.w = Address(gemm.b.offset),
             .image_stride = gemm.image_stride,
             .x_channel_stride = gemm.taps().strides[3],
             .group_stride = gemm.b.batch_stride,
             .filter_stride = gemm.b.outer.strides[3],
             .w_channel_stride = gemm.b.depth.strides[3]};
  for (int axis = 0; axis < 3; ++axis) {
    const ConvAxis& s = gemm.axes[axis];
    windows.axes[axis] = {.pieces = Divisor::of(ceil_div(s.outputs, std::array{1L, height, width}[axis])),
                          .window = Divisor::of(s.taps),
                          .outputs = int(s.outputs),
                          .size = int(s.size),
                          .stride = int(s.stride),
                          .dilation = int(s.dilation),
                          .origin = int(s.origin),
                          .x_stride = s.pixel_stride,
                          .w_stride = gemm.b.depth.strides[axis]};
  }
  pass.bind(windows.x, gemm.a.ref);
  pass.bind(windows.w, gemm.b.ref);
}

}  // namespace ws
