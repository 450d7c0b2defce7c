// The transformed input can be larger than the workspace may be, so the result is made one band at a time.
#include "rewrites/winograd/winograd.hpp"

namespace ws::winograd {
namespace {

constexpr i64 kMostBands = 256;
constexpr i64 kF16Bytes = 2;

/// The most that a band of this size takes, wherever it lies.
size_t workspace_for(ImplicitGemm gemm, const Config& config, const std::array<i64, 3>& count) {
  gemm.a.outer.extents[0] = count[0];
  for (int axis = 0; axis < 2; ++axis) {
    gemm.axes[axis].outputs = count[1 + axis];
    gemm.axes[axis].origin = 0;
  }
  const ImplicitGemm point = at_one_point(gemm, config);
  return 2 * kNotes + round_up(filter_bytes(point, config), RecipeBuilder::kAlignment) + input_bytes(point, config);
}

std::vector<Band> all_bands(const std::array<i64, 3>& whole, const std::array<i64, 3>& size) {
  std::vector<Band> bands;
  for (i64 image = 0; image < whole[0]; image += size[0]) {
    for (i64 frame = 0; frame < whole[1]; frame += size[1]) {
      for (i64 row = 0; row < whole[2]; row += size[2]) {
        Band& band = bands.emplace_back(Band{{image, frame, row}});
        for (int i = 0; i < 3; ++i) band.count[i] = std::min(size[i], whole[i] - band.first[i]);
      }
    }
  }
  return bands;
}

}  // namespace

ImplicitGemm band_of(const ImplicitGemm& gemm, const Band& band) {
  ImplicitGemm part = gemm;
  part.a.ref = part.a.ref + band.first[0] * gemm.image_stride;
  for (int i = 0; i < 3; ++i) {
    part.a.outer.extents[i] = band.count[i];
    for (EpilogueTensor& tensor : part.tensors) {
      tensor.ref = tensor.ref + band.first[i] * tensor.rows.strides[i];
      tensor.rows.extents[i] = band.count[i];
    }
    if (i == 0) continue;
    part.axes[i - 1].origin += band.first[i];
    part.axes[i - 1].outputs = band.count[i];
  }
  part.m = part.a.outer.size();
  return part;
}

void pack_image(ImplicitGemm& gemm) {
  gemm.a.depth.strides[3] = kF16Bytes;
  gemm.image_stride = gemm.taps().extents[3] * kF16Bytes;
  for (int axis = 2; axis >= 0; --axis) {
    gemm.axes[axis].pixel_stride = gemm.image_stride;
    gemm.image_stride *= gemm.axes[axis].size;
  }
}

ImplicitGemm at_one_point(const ImplicitGemm& gemm, const Config& config) {
  ImplicitGemm point = gemm;
  point.input = Type::f16;
  point.flipped = false;
  const i64 groups = ceil_div<i64>(gemm.axes[axis_of(config)].outputs, config.outputs);
  point.axes[axis_of(config)] = {.size = groups, .outputs = groups};
  // Only the rows, or frames, that the band reads. One that reads only padding still needs one for its tensor map.
  ConvAxis& other = point.axes[1 - axis_of(config)];
  const i64 first = std::clamp<i64>(other.origin, 0, other.size - 1);
  other.size =
      std::clamp(other.origin + other.outputs + (other.taps - 1) * other.dilation, first + 1, other.size) - first;
  other.origin -= first;
  pack_image(point);

  const i64 channels = gemm.taps().extents[3];
  point.b.depth.strides[3] = kF16Bytes;
  point.b.outer.strides[3] = channels * kF16Bytes;
  i64 tap_stride = point.n * channels * kF16Bytes;
  for (int axis = 2; axis >= 0; --axis) {
    const ConvAxis& conv_axis = point.axes[axis];
    point.a.outer.extents[1 + axis] = conv_axis.outputs;
    point.a.depth.extents[axis] = conv_axis.taps;
    point.b.depth.extents[axis] = conv_axis.taps;
    point.b.depth.strides[axis] = tap_stride;
    tap_stride *= conv_axis.taps;
  }
  point.m = point.a.outer.size();
  point.k = point.a.depth.size();
  return point;
}

size_t input_bytes(const ImplicitGemm& point, const Config& config) {
  return (config.outputs + 2) * point.a.outer.extents[0] * point.image_stride;
}

size_t filter_bytes(const ImplicitGemm& point, const Config& config) {
  return (config.outputs + 2) * point.n * point.k * kF16Bytes;
}

size_t factors_bytes(const Problem& problem) {
  const Conv& conv = *problem.conv();
  return problem.prologue ? round_up(conv.n * conv.c / 8 * sizeof(Factors), RecipeBuilder::kAlignment) : 0;
}

Measuring::Measuring(const Request& request, const ImplicitGemm& gemm, const Config& config) {
  const hopper::Tiling tiling(at_one_point(gemm, config), config.gemm);
  const i64 images = request.problem.measures_batch() ? 1 : gemm.a.outer.extents[0];
  columns = tiling.clusters_n;
  rows = std::min(request.target.multiprocessors / columns, tiling.clusters_m / images);
  parts = {Type::f32, Measure::moments, images, rows * kConsumerWarps / 4, gemm.n, true};
}

std::optional<Band> tail_of(const ImplicitGemm& gemm, const Config& config) {
  const i64 frames = gemm.axes[0].outputs, left = frames % config.outputs;
  // A frame takes three products, and a group two more than it has frames.
  if (!config.along_time || left == 0 || left == frames || 3 * left > config.outputs + 2) return std::nullopt;
  return Band{{0, frames - left, 0}, {gemm.a.outer.extents[0], left, gemm.axes[1].outputs}};
}

std::optional<std::vector<Band>> cut_into_bands(const ImplicitGemm& gemm, const Config& config,
                                                const std::optional<Band>& tail, size_t cap) {
  std::array whole{gemm.a.outer.extents[0], gemm.axes[0].outputs, gemm.axes[1].outputs};
  if (tail) whole[1] = tail->first[1];
  // Bands hold whole tiles.
  std::array<i64, 3> unit{1, 1, kTileM / config.gemm.patch_w};
  unit[1 + axis_of(config)] *= config.outputs;
  std::array size = whole;
  i64 bands = 1;
  for (int i = 0; i < 3; ++i) {
    const i64 units = ceil_div(whole[i], unit[i]);
    for (i64 parts = 1; parts <= units; ++parts) {
      if (bands * parts > kMostBands) return std::nullopt;
      size[i] = std::min(ceil_div(units, parts) * unit[i], whole[i]);
      if (workspace_for(gemm, config, size) <= cap) return all_bands(whole, size);
    }
    bands *= units;
  }
  return std::nullopt;
}

}  // namespace ws::winograd
