#include "rewrites/packing.hpp"

#include <algorithm>
#include <bit>

#include "plan/costs.hpp"

namespace ws {

ImplicitGemm upsampled(ImplicitGemm gemm) {
  for (ConvAxis& conv_axis : gemm.axes) conv_axis.size *= std::exchange(conv_axis.factor, 1);
  gemm.resample = Resample::none;
  return gemm;
}

Five Packing::add(GemmOperand ImplicitGemm::*factor, const PackedCopy& copy) {
  gemm_.packed_bytes += round_up(copy.bytes(), 1024L);
  copies_.push_back({factor, copy});
  return copy.packed_strides();
}

void Packing::pack_matrix(GemmOperand ImplicitGemm::*factor, bool along_outer) {
  GemmOperand& f = gemm_.*factor;
  Coordinates &fast = along_outer ? f.outer : f.depth, &slow = along_outer ? f.depth : f.outer;
  // TMA is at its fastest on whole cache lines, whose padding is little if the rows are long and not too
  // many.
  const i64 line = 128 / bytes_of(gemm_.input);
  const bool in_lines = fast.size() > 8 * line && gemm_.batch * slow.size() <= 1 << 17;
  const auto strides = add(factor, {gemm_.input,
                                    {f.batch_stride == 0 ? 1 : gemm_.batch, 1, 1, slow.size(), fast.size()},
                                    {f.batch_stride, 0, 0, slow.single_stride().value(), fast.single_stride().value()},
                                    0,
                                    slow.size(),
                                    in_lines ? round_up(fast.size(), line) : whole_chunks(fast.size())});
  slow = {{1, 1, 1, slow.size()}, {0, 0, 0, strides[3]}};
  fast = {{1, 1, 1, fast.size()}, {0, 0, 0, strides[4]}};
  if (f.batch_stride != 0) f.batch_stride = strides[0];
}

PackedCopy Packing::image_copy() const {
  const i64 channels = gemm_.groups * gemm_.taps().extents[3];
  const auto [d, h, w] = upsampled(gemm_).axes;
  return {gemm_.input,
          {gemm_.pixels().extents[0], d.size, h.size, w.size, channels},
          {gemm_.image_stride, d.pixel_stride, h.pixel_stride, w.pixel_stride, gemm_.taps().strides[3]},
          0,
          w.size,
          whole_chunks(channels),
          {gemm_.axes[0].factor, gemm_.axes[1].factor, gemm_.axes[2].factor}};
}

/// In the filter's stored order: a flipped one is still read backwards.
PackedCopy Packing::filter_copy() const {
  const GemmOperand& b = gemm_.b;
  const auto &extents = b.depth.extents, &strides = b.depth.strides;
  return {gemm_.input,
          {gemm_.n, extents[0], extents[1], extents[2], extents[3]},
          {b.outer.strides[3], std::abs(strides[0]), std::abs(strides[1]), std::abs(strides[2]), strides[3]},
          0,
          extents[2],
          whole_chunks(extents[3])};
}

// Only the fields that tensor maps are made from follow the copies.
void Packing::use_image(const std::array<i64, 5>& strides) {
  gemm_ = upsampled(gemm_);
  gemm_.image_stride = strides[0];
  for (int axis = 0; axis < 3; ++axis) gemm_.axes[axis].pixel_stride = strides[1 + axis];
  image_taps().strides[3] = strides[4];
}

void Packing::use_filter(const std::array<i64, 5>& strides) {
  gemm_.b.outer.strides[3] = strides[0];
  std::copy(strides.begin() + 1, strides.end(), gemm_.b.depth.strides.begin());
}

void Packing::pack_image() {
  // A window of one pixel reads nothing between its steps.
  for (ConvAxis& s : gemm_.axes)
    if (s.taps == 1 && s.origin == 0 && s.factor == 1 && (s.outputs - 1) * s.stride < s.size)
      s.size = s.outputs, s.pixel_stride *= std::exchange(s.stride, 1);
  use_image(add(&ImplicitGemm::a, image_copy()));
}

void Packing::pack_filter() { use_filter(add(&ImplicitGemm::b, filter_copy())); }

void Packing::pack_gradient() {
  GemmOperand& y = gemm_.b;
  const auto [extents, steps] = y.depth;
  const i64 filters = gemm_.batch * gemm_.n;
  const auto strides = add(&ImplicitGemm::b, {gemm_.input,
                                              {extents[0], extents[1], extents[2], extents[3], filters},
                                              {steps[0], steps[1], steps[2], steps[3], y.outer.strides[3]},
                                              0,
                                              extents[3],
                                              whole_chunks(filters)});
  std::copy_n(strides.begin(), 4, y.depth.strides.begin());
  y.outer.strides[3] = strides[4];
  y.batch_stride = gemm_.n * strides[4];
}

bool Packing::can_fold_rows() const {
  const ConvAxis& w = gemm_.axes[2];
  return gemm_.groups == 1 && gemm_.taps().extents[3] * bytes_of(gemm_.input) <= 16 && w.taps > 1 && w.dilation == 1 &&
         !gemm_.flipped;
}

void Packing::fold_rows() {
  ConvAxis& w = gemm_.axes[2];
  const int element = bytes_of(gemm_.input);
  auto channels = i64(std::bit_ceil(u64(gemm_.taps().extents[3])));
  while (w.stride * channels * element % 16 != 0) channels *= 2;
  // TMA is slow to fill a row's end with zeros. A filter's gradient can take more taps instead, and drop their sums.
  if (!gemm_.pixels_are_rows) w.taps = round_up(w.taps, w.taps * channels > 16 ? 32 / channels : 16 / channels);
  const auto fold = [&](Coordinates& taps) {
    taps.extents[2] = 1;
    taps.extents[3] = w.taps * channels;
  };
  PackedCopy image = image_copy();
  image.channels = channels;
  image.origin = w.origin;
  image.width = (w.outputs - 1) * w.stride + w.taps;
  use_image(add(&ImplicitGemm::a, image));
  fold(image_taps());
  if (gemm_.pixels_are_rows) {
    PackedCopy filter = filter_copy();
    filter.channels = channels;
    use_filter(add(&ImplicitGemm::b, filter));
    fold(gemm_.b.depth);
  }
  gemm_.m = gemm_.a.outer.size();
  gemm_.k = gemm_.a.depth.size();
  w = {.size = w.outputs, .outputs = w.outputs, .pixel_stride = w.stride * w.pixel_stride};
}

ImplicitGemm Packing::emit(RecipeBuilder& builder) const {
  ImplicitGemm packed = gemm_;
  std::vector<CopyJob> jobs;
  for (const auto& [factor, copy] : copies_) {
    jobs.push_back({copy, (gemm_.*factor).ref, builder.buffer(round_up(copy.bytes(), 1024L))});
    (packed.*factor).ref = jobs.back().packed;
  }
  emit_copies(jobs, gemm_.align, false, builder);
  return packed;
}

double Packing::cost_us(const Target& target) const {
  const Costs& fit = costs_for(target);
  return (copies_.empty() ? 0 : fit["packing.launch_us"]) +
         1e-3 * fit["packing.memory_factor"] * double(gemm_.packed_bytes) / target.sustained_gbps();
}

}  // namespace ws
