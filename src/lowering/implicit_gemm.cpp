#include "lowering/implicit_gemm.hpp"

#include <algorithm>
#include <utility>

#include "problem/operands.hpp"

namespace ws {
namespace {

Five byte_strides(const Operand& operand) {
  Five strides = operand.steps;
  for (i64& stride : strides) stride *= bytes_of(operand.type);
  return strides;
}

Coordinates line(i64 extent, i64 stride) { return {{1, 1, 1, extent}, {0, 0, 0, stride}}; }

/// Four of an operand's five axes, from `first`.
Coordinates four(const Operand& operand, int first) {
  Coordinates result;
  std::copy_n(operand.extents.begin() + first, 4, result.extents.begin());
  std::copy_n(byte_strides(operand).begin() + first, 4, result.strides.begin());
  return result;
}

GemmScales scales_of(const ScaleBlock& block, const Operand* operand) {
  if (operand == nullptr) return {};
  const Five strides = byte_strides(*operand);
  return {block, operand->slot, strides[3], strides[2], strides[0]};
}

void lower_gemm(const Problem& problem, const std::vector<Operand>& operands, ImplicitGemm& gemm) {
  const Gemm& p = *problem.gemm();
  const Five a = byte_strides(operands[kFirst]), b = byte_strides(operands[kSecond]);
  gemm.batch = p.is_grouped() ? p.groups : p.batch;
  gemm.a = {kFirst, 0, a[0], line(p.m, a[3]), line(p.k, a[4]), problem.dtype};
  gemm.b = {kSecond, 0, b[0], line(p.n, b[4]), line(p.k, b[3]), problem.b_type()};
  gemm.a.scales = scales_of(p.a_block, find_operand(operands, kScaleA));
  gemm.b.scales = scales_of(p.b_block, find_operand(operands, kScaleB));
  gemm.quantised = p.is_quantised();
  gemm.group_axis = p.group_axis;
}

ConvAxis conv_axis_of(const Conv& p, int axis, i64 pixel_stride) {
  const WindowAxis& a = p.axes[axis];
  if (p.kind != Kind::dgrad)
    return {a.size, p.outputs(axis), a.window, a.stride, a.dilation, -a.before, a.upsample, pixel_stride};
  // The gradient is a convolution of y, spread out by the stride, with the filter reversed.
  return {p.outputs(axis), a.size, a.window, 1, a.dilation, a.before - (a.reach() - 1), a.stride, pixel_stride};
}

bool needs_check(const ConvAxis& s) {
  return s.factor > 1 || s.origin < 0 || (s.outputs - 1) * s.stride + (s.taps - 1) * s.dilation + s.origin >= s.size;
}

void lower_image(const Conv& p, const Operand& image, ImplicitGemm& gemm) {
  const Five strides = byte_strides(image);
  const i64 channels = image.extents[4] / p.groups;
  for (int axis = 2; axis >= 0; --axis) {
    const ConvAxis& conv_axis = gemm.axes[axis] = conv_axis_of(p, axis, strides[1 + axis]);
    if (needs_check(conv_axis)) gemm.checked_axes = 3 - axis;
    if (conv_axis.factor > 1) gemm.resample = p.kind == Kind::dgrad ? Resample::spread : Resample::repeat;
  }
  Coordinates pixels{{p.n}, {strides[0]}}, taps = line(channels, strides[4]);
  for (int axis = 0; axis < 3; ++axis) {
    const ConvAxis& conv_axis = gemm.axes[axis];
    const bool linear = gemm.resample == Resample::none || axis < 3 - gemm.checked_axes;
    // Wraps, harmlessly, only for positions so far into the padding that they are never read.
    const auto bytes = [&](i64 positions) { return linear ? i64(u64(positions) * conv_axis.pixel_stride) : 0; };
    pixels.extents[1 + axis] = conv_axis.outputs, pixels.strides[1 + axis] = bytes(conv_axis.stride);
    taps.extents[axis] = conv_axis.taps, taps.strides[axis] = bytes(conv_axis.dilation);
    gemm.a.offset += bytes(conv_axis.origin);
  }
  gemm.image_stride = strides[0];
  gemm.a.batch_stride = channels * strides[4];
  gemm.a.outer = gemm.pixels_are_rows ? pixels : taps;
  gemm.a.depth = gemm.pixels_are_rows ? taps : pixels;
}

void reverse_taps(Coordinates& taps, i64& offset) {
  for (int axis = 0; axis < 3; ++axis) {
    offset += (taps.extents[axis] - 1) * taps.strides[axis];
    taps.strides[axis] = -taps.strides[axis];
  }
}

void lower_conv(const Conv& p, const std::vector<Operand>& operands, ImplicitGemm& gemm) {
  const i64 filters = p.k / p.groups;
  const Operand& second = operands[kSecond];
  const Five strides = byte_strides(second);
  gemm.is_conv = true;
  gemm.batch = p.groups;
  gemm.pixels_are_rows = p.kind != Kind::wgrad;
  gemm.flipped = p.flip != (p.kind == Kind::dgrad);
  lower_image(p, operands[kFirst], gemm);
  if (p.kind == Kind::wgrad) {
    gemm.b = {kSecond, 0, filters * strides[4], line(filters, strides[4]), four(second, 0)};
    if (!gemm.flipped) return;
    // The result's taps stay in order, so the window is walked backwards.
    reverse_taps(gemm.a.outer, gemm.a.offset);
    for (ConvAxis& conv_axis : gemm.axes)
      conv_axis.origin += (conv_axis.taps - 1) * conv_axis.dilation, conv_axis.dilation *= -1;
    return;
  }
  gemm.b = {kSecond, 0, filters * strides[0], line(filters, strides[0]), four(second, 1)};
  if (p.kind == Kind::dgrad) {
    std::swap(gemm.b.outer.extents[3], gemm.b.depth.extents[3]);
    std::swap(gemm.b.outer.strides[3], gemm.b.depth.strides[3]);
  }
  if (gemm.flipped) reverse_taps(gemm.b.depth, gemm.b.offset);
}

/// Pooling multiplies nothing. Only its result has rows and columns, which is all that an epilogue needs.
void lower_pool(const Operand& result, ImplicitGemm& gemm) {
  gemm.a.outer = four(result, 0);
  gemm.b.outer = line(result.extents[4], 0);
}

EpilogueTensor epilogue_tensor_of(const Problem& p, const Operand& operand, i64 columns) {
  const Five strides = byte_strides(operand);
  EpilogueTensor tensor{.role = operand.slot, .ref = operand.slot, .type = operand.type, .per = operand.per};
  if (p.gemm()) {
    tensor.rows = line(p.gemm()->m, strides[3]), tensor.column_stride = strides[4], tensor.batch_stride = strides[0];
  } else {
    const bool filter = p.kind() == Kind::wgrad;
    tensor.rows = four(operand, filter ? 1 : 0);
    tensor.column_stride = strides[filter ? 0 : 4];
    tensor.batch_stride = columns * tensor.column_stride;
  }
  return tensor;
}

}  // namespace

std::optional<i64> Coordinates::single_stride(int count) const {
  std::optional<i64> stride;
  u64 covered = 1;
  for (int i = count - 1; i >= 0; covered *= extents[i--]) {
    if (extents[i] <= 1) continue;
    if (!stride) stride = strides[i];
    if (u64(strides[i]) != *stride * covered) return std::nullopt;
  }
  return stride.value_or(0);
}

i64 Coordinates::nearest_stride() const {
  for (int i = 3; i >= 0; --i)
    if (extents[i] > 1) return std::abs(strides[i]);
  return kMaxTensorBytes;
}

ImplicitGemm ImplicitGemm::partial(Ref buffer) const {
  ImplicitGemm result = *this;
  const Type type = accumulator_type(input);
  EpilogueTensor sums{.ref = buffer, .type = type, .rows = tensors[0].rows, .column_stride = bytes_of(type)};
  sums.batch_stride = partial_pitch();
  for (int i = 3; i >= 0; --i) sums.rows.strides[i] = sums.batch_stride, sums.batch_stride *= sums.rows.extents[i];
  result.tensors = {sums};
  result.chain = {.out = type};
  result.scalars = {};
  result.epilogue_cost = 0;
  result.streams = false;
  result.wide = false;
  return result;
}

size_t ImplicitGemm::partial_bytes(i64 slices) const { return slices * batch * m * partial_pitch(); }

Pass::Work work_of(const ImplicitGemm& gemm, i64 tiles, std::array<int, 3> tile, i64 steps, i64 slices) {
  const double matrices = gemm.group_axis == GroupAxis::none ? double(gemm.batch) : 1;
  const double useful = matrices * double(gemm.m) * double(gemm.n) * double(gemm.k);
  return {tiles * slices, ceil_div(steps, slices),
          useful / std::max(double(tiles) * double(steps) * tile[0] * tile[1] * tile[2], 1.0)};
}

Extents extents_of(const ImplicitGemm& gemm) {
  return {.m = double(gemm.m),
          .n = double(gemm.n),
          .k = double(gemm.k),
          .batch = double(gemm.batch),
          .height = double(gemm.axes[1].outputs),
          .width = double(gemm.axes[2].outputs)};
}

ImplicitGemm with_operands_swapped(ImplicitGemm gemm) {
  std::swap(gemm.a, gemm.b);
  std::swap(gemm.m, gemm.n);
  gemm.swapped = true;
  for (EpilogueTensor& tensor : gemm.tensors) {
    tensor.rows = line(gemm.m, std::exchange(tensor.column_stride, tensor.rows.strides[3]));
    if (tensor.per != Per::row && tensor.per != Per::column) continue;
    tensor.per = tensor.per == Per::row ? Per::column : Per::row;
    gemm.chain.tensors[tensor.role - kFirstFused].per = tensor.per;
  }
  return gemm;
}

ImplicitGemm lower_to_gemm(const Problem& problem) {
  const std::vector<Operand> operands = needed_operands(problem);
  ImplicitGemm gemm{.input = problem.summed_as(),
                    .align = problem.align,
                    .chain = problem.chain(),
                    .scalars = problem.scalars(),
                    .epilogue_cost = cost_of(problem.epilogue),
                    .bytes = bytes_moved(problem)};
  if (problem.gemm()) lower_gemm(problem, operands, gemm);
  else if (problem.pool()) lower_pool(*find_operand(operands, kOut), gemm);
  else lower_conv(*problem.conv(), operands, gemm);
  gemm.m = gemm.a.outer.size(), gemm.n = gemm.b.outer.size(), gemm.k = gemm.a.depth.size();
  gemm.wide = is_integer(gemm.input) && gemm.k > longest_s32_sum(gemm.input);
  for (const Operand& operand : operands)
    if (operand.slot >= kOut && operand.slot < kMoments)
      gemm.tensors.push_back(epilogue_tensor_of(problem, operand, gemm.n));
  return gemm;
}

ImplicitGemm lower_to_gemm(const Problem& problem, const Target& target) {
  ImplicitGemm gemm = lower_to_gemm(problem);
  // Only where writing is nearly all of the work, and L2 could not keep the result: each of its halves has a copy.
  const double written = double(gemm.batch) * double(gemm.m) * double(gemm.n) * bytes_of(problem.out);
  gemm.streams = gemm.k <= 64 && gemm.group_axis != GroupAxis::m && written > 0.8 * gemm.bytes &&
                 2 * written > double(target.l2_bytes);
  return gemm;
}

}  // namespace ws
