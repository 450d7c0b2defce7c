#include "lowering/windows.hpp"

#include "lowering/views.hpp"

namespace ws {

ImplicitGemm with_groups_as_columns(ImplicitGemm gemm) {
  gemm.groups = std::exchange(gemm.batch, 1);
  gemm.n *= gemm.groups;
  return gemm;
}

ImplicitGemm lower_unflipped(Problem problem) {
  problem.conv()->flip = false;
  return with_groups_as_columns(lower_to_gemm(problem));
}

int image_vector(const ImplicitGemm& gemm) {
  const int element = bytes_of(gemm.input);
  Alignment alignment(gemm.taps().strides[3] == element ? gemm.align : element);
  if (gemm.pixels().extents[0] > 1) alignment.add(gemm.image_stride);
  for (const ConvAxis& conv_axis : gemm.axes)
    if (conv_axis.size > 1) alignment.add(conv_axis.pixel_stride);
  return alignment.elements(element);
}

Refusal refuse_sliding(const Request& request, bool can_resample) {
  const Conv* p = request.problem.conv();
  const auto resamples = [&](const WindowAxis& a) {
    return !can_resample && (p->kind == Kind::dgrad ? a.stride : a.upsample) > 1;
  };
  if (p == nullptr || p->kind == Kind::wgrad || std::ranges::any_of(p->axes, resamples))
    return can_resample ? "takes a convolution's fprop and dgrad"
                        : "takes a convolution's fprop without upsampling, and its dgrad at stride 1";
  if (request.pin.get("split", 1) != 1) return "it cannot split a sum";
  return std::nullopt;
}

i64 patch_count(const ImplicitGemm& gemm, i64 height, i64 width) {
  const auto& [d, h, w] = gemm.axes;
  return gemm.pixels().extents[0] * d.outputs * ceil_div(h.outputs, height) * ceil_div(w.outputs, width);
}

}  // namespace ws
