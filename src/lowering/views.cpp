#include "lowering/views.hpp"

#include <algorithm>

namespace ws {
namespace {

Index plain_index(const Coordinates& coordinates) {
  return coordinates.single_stride() ? Index::flat : Index::decomposed;
}

/// Sets the direction and width of the accesses, once the indices are known.
SourceForm with_vector(SourceForm form, const ImplicitGemm& gemm, const GemmOperand& factor, int widest) {
  const int element = bytes_of(gemm.input);
  form.k_major = factor.depth.nearest_stride() <= factor.outer.nearest_stride();
  const Coordinates &fast = form.k_major ? factor.depth : factor.outer,
                    &slow = form.k_major ? factor.outer : factor.depth;
  const Index index = form.k_major ? form.k : form.outer;
  // A group may start anywhere along the axis that it cuts.
  if (form.k_major ? gemm.group_axis == GroupAxis::k : gemm.group_axis == GroupAxis::m && &factor == &gemm.a)
    return form;
  // A vector along an image's row could straddle its edge.
  if (index == Index::pixels || (index == Index::flat ? fast.single_stride() : fast.strides[3]) != element) return form;

  Alignment alignment(gemm.align);
  alignment.add((index == Index::flat ? fast.size() : fast.extents[3]) * element);
  if (index != Index::flat) alignment.add(fast, 3);
  alignment.add(slow);
  alignment.add(factor.offset);
  if (gemm.batch > 1) alignment.add(factor.batch_stride);
  for (const ConvAxis& conv_axis : gemm.axes)
    if (form.resample != Resample::none && conv_axis.size > 1) alignment.add(conv_axis.pixel_stride);
  form.vector = std::min(alignment.elements(element), widest);
  return form;
}

void set_strides(i64 (&strides)[4], const Coordinates& coordinates, bool flat) {
  if (flat) strides[3] = coordinates.single_stride().value();
  else std::copy(coordinates.strides.begin(), coordinates.strides.end(), strides);
}

Source source_of(const GemmOperand& factor, const SourceForm& form) {
  Source source{.offset = factor.offset, .batch_stride = factor.batch_stride};
  source.outer.index = decomposition_of(factor.outer);
  source.k.index = decomposition_of(factor.depth);
  set_strides(source.outer.strides, factor.outer, form.outer == Index::flat);
  set_strides(source.k.strides, factor.depth, form.k == Index::flat);
  return source;
}

}  // namespace

SourceForm form_of_a(const ImplicitGemm& gemm, int widest) {
  SourceForm form{plain_index(gemm.a.outer), plain_index(gemm.a.depth), gemm.resample};
  if (gemm.checked_axes > 0) {
    form.outer = gemm.pixels_are_rows ? Index::pixels : Index::taps;
    form.k = gemm.pixels_are_rows ? Index::taps : Index::pixels;
    form.axes = gemm.checked_axes;
  }
  return with_vector(form, gemm, gemm.a, widest);
}

SourceForm form_of_b(const ImplicitGemm& gemm, int widest) {
  return with_vector({plain_index(gemm.b.outer), plain_index(gemm.b.depth)}, gemm, gemm.b, widest);
}

ResultForm form_of_result(const ImplicitGemm& gemm, int widest) {
  const EpilogueTensor& out = gemm.tensors[0];
  ResultForm form{.chain = gemm.chain,
                  .along_rows = (gemm.n > 1 || gemm.swapped) && out.rows.nearest_stride() < out.column_stride,
                  .vector = std::min(widest, 16 / bytes_of(out.type)),
                  .wide = gemm.wide};
  for (const EpilogueTensor& tensor : gemm.tensors) {
    form.flat = form.flat && tensor.rows.single_stride();
    if (tensor.per == Per::row || tensor.per == Per::result) continue;
    const int element = bytes_of(tensor.type);
    Alignment alignment(tensor.column_stride == element ? gemm.align : element);
    alignment.add(gemm.n * element);
    alignment.add(tensor.rows);
    if (gemm.batch > 1) alignment.add(tensor.batch_stride);
    form.vector = std::min(form.vector, alignment.elements(element));
  }
  return form;
}

int row_vector(const ImplicitGemm& gemm) {
  const int element = bytes_of(gemm.chain.out);
  Alignment alignment(std::min(gemm.align, 16));
  for (const EpilogueTensor& tensor : gemm.tensors) {
    if (tensor.is_vector()) continue;
    const Coordinates& rows = tensor.rows;
    i64 run = element;
    int outer = 4;
    for (; outer > 0 && (rows.extents[outer - 1] == 1 || rows.strides[outer - 1] == run); --outer)
      run *= rows.extents[outer - 1];
    alignment.add(run);
    alignment.add(rows, outer);
    alignment.add(tensor.column_stride);
    if (gemm.batch > 1) alignment.add(tensor.batch_stride);
  }
  return alignment.elements(element);
}

Source source_of_a(const ImplicitGemm& gemm, const SourceForm& form) {
  Source source = source_of(gemm.a, form);
  Side &pixels = gemm.pixels_are_rows ? source.outer : source.k, &taps = gemm.pixels_are_rows ? source.k : source.outer;
  for (int axis = 0; axis < 3; ++axis) {
    const ConvAxis& conv_axis = gemm.axes[axis];
    pixels.steps[axis] = int(conv_axis.stride);
    taps.steps[axis] = int(conv_axis.dilation);
    source.origin[axis] = int(conv_axis.origin);
    source.limit[axis] = int(std::min(conv_axis.size * conv_axis.factor, kMaxIndex));
    source.factor[axis] = Divisor::of(conv_axis.factor);
    source.axis_strides[axis] = conv_axis.pixel_stride;
  }
  return source;
}

Source source_of_b(const ImplicitGemm& gemm, const SourceForm& form) { return source_of(gemm.b, form); }

IndexDecomposition decomposition_of(const Coordinates& coordinates) {
  const auto& extents = coordinates.extents;
  return {int(coordinates.size()), {Divisor::of(extents[1]), Divisor::of(extents[2]), Divisor::of(extents[3])}};
}

View view_of(const EpilogueTensor& tensor, bool flat) {
  View view{.column = tensor.column_stride, .batch = tensor.batch_stride};
  set_strides(view.rows, tensor.rows, flat);
  return view;
}

}  // namespace ws
