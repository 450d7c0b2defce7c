// The tensor maps of each loader, and the limits that they put on a product.
#include <algorithm>
#include <numeric>

#include "families/hopper/hopper.hpp"
#include "lowering/broadcasts.hpp"
#include "lowering/dims.hpp"
#include "lowering/views.hpp"

namespace ws::hopper {
namespace {

/// An operand as a stack of matrices: batches, or a filter's taps.
struct Stack {
  Dim outer, depth, plane;
  int element;

  bool along_outer() const { return !depth.contiguous(element); }
  Dims dims() const { return along_outer() ? Dims{outer, depth, plane} : Dims{depth, outer, plane}; }
};

Dim flat(const Coordinates& coordinates) { return {coordinates.size(), coordinates.single_stride().value_or(0)}; }

Stack matrix_stack(const ImplicitGemm& gemm, const GemmOperand& factor) {
  const Type type = gemm.type_of(factor);
  if (const auto& [extents, strides] = factor.depth; gemm.k_planes > 1)
    return {flat(factor.outer), {extents[3], strides[3]}, {extents[0], strides[0]}, bytes_of(type)};
  return {flat(factor.outer),
          {factor.depth.size() / packing_of(type), flat(factor.depth).stride},
          {factor.batch_stride == 0 ? 1 : gemm.batch, factor.batch_stride},
          bytes_of(type)};
}

Stack b_stack(const ImplicitGemm& gemm, Load load) {
  if (has_plain_sum(load)) return matrix_stack(gemm, gemm.b);
  const Coordinates& depth = gemm.b.depth;
  const TapPlanes planes(gemm);
  return {
      flat(gemm.b.outer), {depth.extents[3], depth.strides[3]}, {planes.count, planes.stride}, bytes_of(gemm.input)};
}

/// Whether all batches, or for the halo loader all images, share it.
bool is_unbatched(const ImplicitGemm& gemm, const EpilogueTensor& tensor, Load load) {
  if (load == Load::halo) return tensor.rows.extents[0] > 1 && tensor.rows.strides[0] == 0;
  return gemm.batch > 1 && tensor.batch_stride == 0;
}

/// Where groups are batches, they are the outermost axis.
Dims with_groups(Dims dims, const ImplicitGemm& gemm, i64 stride) {
  if (gemm.pixels_are_rows && gemm.batch > 1) dims.back() = {gemm.batch, stride};
  return dims;
}

Dims a_dims(const ImplicitGemm& gemm, int axes) {
  return with_groups(image_dims(gemm, axes), gemm, gemm.a.batch_stride);
}

/// TMA has no axis to spare for groups, so the images move to the one for depth.
ImplicitGemm with_images_as_depth(ImplicitGemm gemm) {
  const i64 images = gemm.pixels().extents[0];
  gemm.axes[0] = {.size = images, .outputs = images, .pixel_stride = gemm.image_stride};
  const auto move_images = [](Coordinates& pixels) {
    std::swap(pixels.extents[0], pixels.extents[1]);
    std::swap(pixels.strides[0], pixels.strides[1]);
  };
  move_images(gemm.a.outer);
  for (EpilogueTensor& tensor : gemm.tensors) move_images(tensor.rows);
  return gemm;
}

bool is_readable(const ImplicitGemm& gemm, const Dims& dims) {
  return gemm.align >= 16 && !refuse_dims("", dims, bytes_of(gemm.input));
}

/// wgmma transposes only 16-bit values.
bool is_readable(const ImplicitGemm& gemm, const Stack& stack) {
  return is_readable(gemm, stack.dims()) && (is_half(gemm.input) || !stack.along_outer());
}

/// The most that one cp.async can bring of it, or 0 if that is under its least of 4 bytes.
int gatherable_bytes(const ImplicitGemm& gemm, const Stack& stack) {
  const Dims dims = stack.dims();
  if (!dims[0].contiguous(stack.element) || (stack.along_outer() && !is_half(gemm.input))) return 0;
  Alignment alignment(std::min(gemm.align, 16));
  alignment.add(dims[0].extent * stack.element);
  for (const Dim& dim : std::span(dims).subspan(1))
    if (dim.extent > 1) alignment.add(dim.stride);
  const int bytes = alignment.elements(1);
  return bytes < 4 ? 0 : bytes;
}

Dims result_dims(const ImplicitGemm& gemm, const EpilogueTensor& tensor, Load load, i64 slices) {
  Dims dims = load == Load::halo
                  ? with_groups(pixel_dims(gemm, tensor), gemm, tensor.batch_stride)
                  : Dims{{gemm.n, tensor.column_stride}, flat(tensor.rows), {gemm.batch * slices, tensor.batch_stride}};
  if (is_unbatched(gemm, tensor, load)) dims.back().extent = 1;
  return dims;
}

/// The last position from which a window starts, relative to the image's last.
i64 upper_corner(const ConvAxis& s) { return s.origin + (s.outputs - 1) * s.stride - (s.size - 1); }

Refusal refuse_im2col(const ImplicitGemm& gemm, int axes) {
  const i64 range = axes == 3 ? 16 : axes == 2 ? 128 : 32768;
  for (const ConvAxis& s : gemm.axes) {
    if (s.stride > 8) return fmt::format("TMA's im2col mode steps at most 8 pixels; the stride is {}", s.stride);
    if (std::min(s.origin, upper_corner(s)) < -range || std::max(s.origin, upper_corner(s)) >= range)
      return fmt::format(
          "TMA's im2col mode needs windows to start within {} of the image's edges; they are {} and {} off", range,
          s.origin, upper_corner(s));
    if ((s.taps - 1) * s.dilation >= 2 * range)
      return fmt::format("TMA's im2col mode shifts by less than {}; the window spans {}", 2 * range,
                         (s.taps - 1) * s.dilation + 1);
  }
  return std::nullopt;
}

bool is_used(const ConvAxis& s) { return s.size != 1 || s.outputs > 1 || s.taps > 1 || s.origin != 0; }

/// The fewer they are, the further a window may reach. A sequence that can takes two, and so shares images' kernels.
int im2col_axes(const ImplicitGemm& gemm) {
  if (is_used(gemm.axes[0])) return 3;
  return is_used(gemm.axes[1]) || !refuse_im2col(gemm, 2) ? 2 : 1;
}

Refusal refuse_halo(const ImplicitGemm& gemm) {
  constexpr i64 kWidestWindow = 32;
  const ConvAxis &h = gemm.axes[1], &w = gemm.axes[2];
  if (h.stride != 1 || w.stride != 1)
    return fmt::format("taps are shifts of one patch, which needs stride=1; got {}x{}", h.stride, w.stride);
  // Alone among the loaders, it can write pixels that are unevenly spaced, as a phase's are.
  if (h.taps * w.taps == 1 && gemm.tensors[0].rows.single_stride())
    return "a window of one pixel has no taps to share a patch";
  if (const i64 span = std::max((h.taps - 1) * h.dilation, (w.taps - 1) * w.dilation) + 1; span > kWidestWindow)
    return fmt::format("a patch's border allows windows that span {} pixels; this spans {}", kWidestWindow, span);
  return std::nullopt;
}

/// Whether the halo loader can repeat the pixels itself. The repeats take one of a tensor map's five axes, and every
/// patch, whose width is a multiple of 8, must start at the same one.
bool halo_upsamples(const ImplicitGemm& gemm) {
  return 8 % gemm.axes[2].factor == 0 && (gemm.pixels().extents[0] == 1 || !is_used(gemm.axes[0]));
}

MapSpec patch_spec(const ImplicitGemm& gemm, const Config& config) {
  const HaloLayout halo(config);
  const Dims dims = a_dims(gemm, 3);
  const int element = bytes_of(gemm.input), repeats = config.upsampling.w;
  if (!config.upsampling.any()) return spec_of(dims, element, {config.tile_k, halo.width, halo.height, 1, 1});
  return spec_of({dims[0], {repeats, 0}, dims[1], dims[2], dims[4].extent > 1 ? dims[4] : dims[3]}, element,
                 {config.tile_k, repeats, halo.width / repeats, 1, 1});
}

Refusal refuse_groups_as_batches(const ImplicitGemm& gemm, Load load) {
  if (is_used(gemm.axes[0]) || gemm.resample != Resample::none)
    return "in 3-D or with upsampling, groups need fprop, and multiples of 16 filters and of 32 bytes of channels";
  if (std::ranges::count(gemm.tensors, Per::image, &EpilogueTensor::per) > 0)
    return "groups that do not fill whole tiles take no vector for each image";
  const ImplicitGemm seen = with_images_as_depth(gemm);
  if (!is_readable(seen, a_dims(seen, 3)) || gemm.b.batch_stride == 0 || TapPlanes(seen).count > kMaxSize ||
      !is_readable(seen, b_stack(seen, load)))
    return fmt::format("groups of {} channels and {} filters need both contiguous, and aligned to 16 bytes",
                       gemm.taps().extents[3], gemm.n);
  return std::nullopt;
}

Refusal refuse_image(const ImplicitGemm& gemm, Load load) {
  if (gemm.pixels_are_rows == (load == Load::wgrad))
    return "kind=wgrad sums over pixels, which is what load=wgrad does, and nothing else";
  if (gemm.resample == Resample::spread) return "TMA cannot spread out a strided gradient, but can take its phases";
  const bool has_batches = gemm.pixels_are_rows && !has_whole_groups(gemm);
  if (Refusal refusal = has_batches ? refuse_groups_as_batches(gemm, load) : std::nullopt) return refusal;

  for (const ConvAxis& conv_axis : gemm.axes)
    if (conv_axis.size == 0) return "the image is empty";
  const ImplicitGemm seen = has_batches ? with_images_as_depth(gemm) : upsampled(gemm);
  return load == Load::halo ? refuse_halo(seen) : refuse_im2col(seen, im2col_axes(seen));
}

Refusal refuse_matrix(const ImplicitGemm& gemm) {
  for (const GemmOperand* factor : {&gemm.a, &gemm.b}) {
    if (gemm.checked_axes > 0 || factor->offset != 0 || !factor->outer.single_stride() ||
        (gemm.k_planes == 1 && !factor->depth.single_stride()))
      return "only a 1x1 convolution without stride or padding, on evenly spaced pixels, is a plain matrix product";
  }
  return std::nullopt;
}

Coordinates one_image(Coordinates pixels) {
  pixels.extents[0] = 1;
  return pixels;
}

/// In NCHW, a 1x1 filter's gradient is the sum of one plain product for each image.
ImplicitGemm with_images_as_planes(const ImplicitGemm& gemm) {
  if (!gemm.is_conv || gemm.pixels_are_rows || gemm.batch > 1 || !refuse_matrix(gemm)) return gemm;
  ImplicitGemm planes = gemm;
  planes.k_planes = gemm.pixels().extents[0];
  for (GemmOperand* factor : {&planes.a, &planes.b}) {
    const std::optional<i64> stride = one_image(factor->depth).single_stride();
    if (!stride) return gemm;
    factor->depth = {{planes.k_planes, 1, 1, gemm.k / planes.k_planes}, {factor->depth.strides[0], 0, 0, *stride}};
  }
  // The loader counts whole k-blocks in 32 bits.
  return gemm.k + 128 * planes.k_planes > kMaxIndex ? gemm : planes;
}

Refusal refuse_wgrad(const ImplicitGemm& gemm) {
  if (!is_half(gemm.input)) return "wgmma transposes only 16-bit values";
  if (gemm.flipped) return "it cannot flip the filter";
  return std::nullopt;
}

MapSpec stack_spec(const ImplicitGemm& gemm, const Stack& stack, int extent, int tile_k, int row_bytes, int sharers) {
  const MapSpec spec = spec_of(stack.dims(), stack.element,
                               {row_bytes / stack.element, (stack.along_outer() ? tile_k : extent) / sharers, 1});
  return gemm.group_axis == GroupAxis::k ? clipped(spec, tile_k) : spec;
}

}  // namespace

TapPlanes::TapPlanes(const ImplicitGemm& gemm) {
  const Coordinates& taps = gemm.b.depth;
  stride = gemm.batch > 1 ? gemm.b.batch_stride : 0;
  for (int axis = 0; axis < 3; ++axis) stride = std::gcd(stride, taps.extents[axis] > 1 ? taps.strides[axis] : 0);
  for (int axis = 0; axis < 3; ++axis) {
    steps[axis] = taps.extents[axis] > 1 && stride > 0 ? std::abs(taps.strides[axis]) / stride : 0;
    last_tap += (taps.extents[axis] - 1) * steps[axis];
  }
  group_step = gemm.batch > 1 && stride > 0 ? gemm.b.batch_stride / stride : 0;
  count = (gemm.batch - 1) * group_step + last_tap + 1;
}

Refusal refuse_loader(const ImplicitGemm& gemm, Load load) {
  if (load == Load::matrix) return refuse_matrix(gemm);
  const Refusal refusal = refuse_image(gemm, load);
  return refusal || load != Load::wgrad ? refusal : refuse_wgrad(gemm);
}

std::optional<ImplicitGemm> filters_as_rows(const ImplicitGemm& gemm) {
  const EpilogueTensor& out = gemm.tensors[0];
  if (!gemm.is_conv || !gemm.pixels_are_rows || gemm.batch > 1 || out.rows.nearest_stride() >= out.column_stride)
    return std::nullopt;
  ImplicitGemm swapped = gemm;
  swapped.a = gemm.b, swapped.a.batch_stride = 0;
  swapped.b = {gemm.a.ref, gemm.a.offset, gemm.image_stride, one_image(gemm.a.outer), gemm.a.depth};
  swapped.m = gemm.n, swapped.n = swapped.b.outer.size(), swapped.batch = gemm.a.outer.extents[0];
  for (EpilogueTensor& tensor : swapped.tensors) {
    const std::optional<i64> pixel_stride = one_image(tensor.rows).single_stride();
    if (!pixel_stride) return std::nullopt;
    tensor.batch_stride = tensor.rows.strides[0];
    tensor.rows = {{1, 1, 1, swapped.m}, {0, 0, 0, std::exchange(tensor.column_stride, *pixel_stride)}};
    if (tensor.per == Per::column) swapped.chain.tensors[tensor.role - kFirstFused].per = tensor.per = Per::row;
  }
  return swapped.n == 1 || refuse_matrix(swapped) ? std::nullopt : std::optional(swapped);
}

bool has_whole_groups(const ImplicitGemm& gemm) {
  return gemm.batch == 1 || (gemm.b.batch_stride == gemm.n * gemm.b.outer.strides[3] && gemm.n % 16 == 0 &&
                             gemm.taps().extents[3] * bytes_of(gemm.input) % 32 == 0);
}

ImplicitGemm seen_by(Load load, const ImplicitGemm& gemm) {
  if (load == Load::wgrad) return gemm;
  if (load == Load::matrix)
    return with_broadcasts_as_vectors(filters_as_rows(gemm).value_or(with_images_as_planes(gemm)), true);
  if (!has_whole_groups(gemm)) return with_broadcasts_as_vectors(with_images_as_depth(gemm), load != Load::halo);
  ImplicitGemm wide = gemm;
  wide.groups = std::exchange(wide.batch, 1);
  wide.n *= wide.groups;
  wide.b.outer.extents[3] = wide.n;
  return with_broadcasts_as_vectors(std::move(wide), load != Load::halo);
}

std::optional<ImplicitGemm> with_gathering(ImplicitGemm gemm, bool insists) {
  // TMA also rounds tf32.
  if (gemm.quantised || gemm.swapped || gemm.group_axis != GroupAxis::none || gemm.input == Type::tf32)
    return std::nullopt;
  const i64 k_bytes = gemm.k * bytes_of(gemm.input);
  const bool has_short_rows = k_bytes < 256 && k_bytes % 32 != 0;
  for (GemmOperand* factor : {&gemm.a, &gemm.b}) {
    const Stack stack = matrix_stack(gemm, *factor);
    if (!is_readable(gemm, stack) || (factor == &gemm.a && !stack.along_outer() && has_short_rows))
      factor->gathered_bytes = gatherable_bytes(gemm, stack);
  }
  const auto gathers = [&] { return gemm.a.gathered_bytes + gemm.b.gathered_bytes > 0; };
  for (GemmOperand* factor : {&gemm.a, &gemm.b})
    if (insists && !gathers()) factor->gathered_bytes = gatherable_bytes(gemm, matrix_stack(gemm, *factor));
  return gathers() ? std::optional(std::move(gemm)) : std::nullopt;
}

GatheredMatrix gathered_matrix(const ImplicitGemm& gemm, const GemmOperand& factor) {
  const Dims dims = matrix_stack(gemm, factor).dims();
  return {.pitch = dims[1].stride,
          .plane_stride = dims[2].stride,
          .lines = int(dims[1].extent),
          .length = int(dims[0].extent)};
}

Refusal refuse_planes(const ImplicitGemm& gemm) {
  for (const GemmOperand* factor : {&gemm.a, &gemm.b})
    if (gemm.k_planes > 1 && factor->gathered_bytes == 0 && !is_readable(gemm, matrix_stack(gemm, *factor)))
      return "a sum over several images needs planes of a multiple of 16 bytes, or of 4 with gather=1";
  return std::nullopt;
}

Packing pack_for(const ImplicitGemm& gemm, Load load, bool may_upsample) {
  Packing packing(gemm);
  if (load == Load::matrix) {
    for (const auto factor : {&ImplicitGemm::a, &ImplicitGemm::b}) {
      const bool is_a = factor == &ImplicitGemm::a;
      if ((is_a && gemm.has_narrow_weights()) || (gemm.*factor).gathered_bytes > 0) continue;
      const Stack stack = matrix_stack(gemm, gemm.*factor);
      // A box starts at a multiple of 16 bytes, so the axis that groups cut cannot be the contiguous one.
      const bool across_k = gemm.group_axis == GroupAxis::k;
      const bool along_k =
          !is_half(gemm.input) || gemm.has_narrow_weights() || (is_a && gemm.group_axis == GroupAxis::m);
      if (!is_readable(gemm, stack) || (stack.along_outer() ? along_k : across_k))
        packing.pack_matrix(factor,
                            across_k || (!along_k && stack.along_outer() && stack.outer.stride < stack.depth.stride));
    }
    return packing;
  }
  const bool resamples =
      gemm.resample != Resample::none && !(may_upsample && load == Load::halo && halo_upsamples(gemm));
  const bool image_is_readable = !resamples && is_readable(gemm, a_dims(gemm, 3));
  const bool folds = (!image_is_readable || load == Load::wgrad) && packing.can_fold_rows();
  if (folds) packing.fold_rows();
  else if (!image_is_readable) packing.pack_image();
  if (load == Load::wgrad) {
    if (!gemm.b.depth.single_stride() || !is_readable(gemm, b_stack(gemm, load))) packing.pack_gradient();
  } else if (!folds && (TapPlanes(gemm).count > kMaxSize || !is_readable(gemm, b_stack(gemm, load)))) {
    packing.pack_filter();
  }
  return packing;
}

Refusal refuse_tensors(const ImplicitGemm& gemm, Load load) {
  const Type out = gemm.chain.out;
  if (out == Type::f64) return "its epilogue does not write f64";
  if (gemm.align < 16) return fmt::format("TMA needs pointers aligned to 16 bytes; got align={}", gemm.align);
  if (gemm.n * bytes_of(out) % 16 != 0)
    return fmt::format("TMA stores whole 16-byte chunks, and a row of the result has {} bytes", gemm.n * bytes_of(out));
  for (const EpilogueTensor& tensor : gemm.tensors) {
    if (tensor.is_vector()) continue;
    const char* name = tensor.role == kOut ? "the result" : "a tensor of the epilogue";
    if (load != Load::halo && !tensor.rows.single_stride())
      return fmt::format("the pixels of {} must be evenly spaced", name);
    if (Refusal refusal = refuse_dims(name, result_dims(gemm, tensor, load, 1), bytes_of(out))) return refusal;
  }
  return std::nullopt;
}

Config config_for(const ImplicitGemm& gemm, Load load) {
  Config config{
      .load = load, .input = gemm.input, .chain = gemm.chain, .grouped_conv = gemm.groups > 1 && load != Load::wgrad};
  config.product = product_of(gemm);
  config.k_in_planes = gemm.k_planes > 1;
  config.gathering = {gemm.a.gathered_bytes, gemm.b.gathered_bytes};
  config.a_along_m = load == Load::wgrad || (load == Load::matrix && matrix_stack(gemm, gemm.a).along_outer());
  config.b_along_n = b_stack(gemm, load).along_outer();
  if (load == Load::im2col || load == Load::wgrad) config.axes = im2col_axes(gemm);
  for (const EpilogueTensor& tensor : gemm.tensors)
    if (!tensor.is_vector() && is_unbatched(gemm, tensor, load) && gemm.group_axis != GroupAxis::m)
      config.unbatched_maps |= 1U << map_index(gemm.chain, tensor, kMapOut);
  if (load == Load::halo) {
    const ConvAxis &h = gemm.axes[1], &w = gemm.axes[2];
    config.window_h = int(h.taps), config.dilation_h = h.taps > 1 ? int(h.dilation) : 1;
    config.window_w = int(w.taps), config.dilation_w = w.taps > 1 ? int(w.dilation) : 1;
    config.upsampling = {int(gemm.axes[0].factor), int(h.factor), int(w.factor), int(w.origin & (w.factor - 1))};
  }
  return config;
}

MapSpec map_of_a(const ImplicitGemm& gemm, const Config& config) {
  const Layout layout(config);
  if (config.load == Load::matrix)
    return stack_spec(gemm, matrix_stack(gemm, gemm.a), config.tile_m, config.tile_k, layout.a_row, config.cluster_n);
  if (config.load == Load::halo) return patch_spec(gemm, config);
  const int axes = config.axes;
  MapSpec spec =
      spec_of(a_dims(gemm, axes), bytes_of(gemm.input),
              config.load == Load::wgrad ? std::array<int, 5>{config.panel, config.tile_k / config.cluster_n}
                                         : std::array<int, 5>{config.tile_k, config.tile_m / config.cluster_n});
  spec.im2col = true;
  for (int i = 0; i < axes; ++i) {
    const ConvAxis& conv_axis = gemm.axes[2 - i];
    spec.lower[i] = int(conv_axis.origin), spec.upper[i] = int(upper_corner(conv_axis)),
    spec.step[i] = int(conv_axis.stride);
  }
  return spec;
}

MapSpec map_of_b(const ImplicitGemm& gemm, const Config& config) {
  return stack_spec(gemm, b_stack(gemm, config.load), config.tile_n, config.tile_k, Layout(config).b_row,
                    config.cluster_m);
}

std::optional<MapSpec> map_of_edge(const ImplicitGemm& gemm, const Config& config, Map operand) {
  const bool is_a = operand == kMapA;
  const bool is_whole =
      is_a ? config.a_along_m || config.load == Load::halo || gemm.group_axis == GroupAxis::m : config.b_along_n;
  if (!config.trims || is_whole || config.gathering.of(operand) > 0) return std::nullopt;
  MapSpec spec = is_a ? map_of_a(gemm, config) : map_of_b(gemm, config);
  spec.box[1] = int((is_a ? gemm.m : gemm.n) % spec.box[1]);
  return spec.box[1] > 0 ? std::optional(spec) : std::nullopt;
}

MapSpec map_of_tensor(const ImplicitGemm& gemm, const EpilogueTensor& tensor, const Config& config, i64 slices) {
  const int columns = Layout(config).box_columns;
  const auto box =
      config.load == Load::halo ? std::array{columns, 8, kBoxRows / 8, 1, 1} : std::array{columns, kBoxRows, 1, 0, 0};
  MapSpec spec = spec_of(result_dims(gemm, tensor, config.load, slices), bytes_of(tensor.type), box);
  const bool is_output =
      tensor.role < kFirstFused ? tensor.role == kOut : gemm.chain.tensors[tensor.role - kFirstFused].is_output;
  if (gemm.group_axis != GroupAxis::m || !is_output) return spec;
  spec.base -= kBoxRows * spec.strides[1];
  return clipped(spec, kBoxRows);
}

}  // namespace ws::hopper
