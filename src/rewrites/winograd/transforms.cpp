// The passes before the products: the transforms of the filter and the input, and a prologue's factors.
#include "problem/prologue.hpp"
#include "problem/types.hpp"
#include "rewrites/winograd/winograd.hpp"

namespace ws::winograd {
namespace {

/// One of the coordinates that a transform runs over, with its strides in the source and in the copy.
struct Axis {
  i64 extent = 1, from = 0, to = 0;
};
using Axes = std::array<Axis, transform::kCoordinates>;

constexpr int kResident = 2;

using Builder = PassBuilder<transform::Arguments>;

i64 most_blocks(const Target& target) { return std::min<i64>(i64(target.multiprocessors) * kResident, kNotes); }

/// In a gradient, it is the columns that are neighbours in memory.
bool has_contiguous_filter(const ImplicitGemm& gemm) { return gemm.b.depth.strides[3] == bytes_of(gemm.input); }

KernelText text_of(const Problem& problem, const ImplicitGemm& gemm, const Config& config, bool is_plain) {
  std::string fields = fmt::format(".type = {}, .outputs = {}, .contiguous = {}", spell(gemm.input), config.outputs,
                                   has_contiguous_filter(gemm));
  if (problem.prologue) fields += ", .normalises = true";
  if (problem.prologue && problem.prologue->activation != nullptr)
    fields += fmt::format(", .activates = true, .activation = OpCode::{}", problem.prologue->activation->name);
  if (is_plain) fields += ", .is_plain = true";
  return {.entry = fmt::format("winograd_transform_{}", name_of(gemm.input)),
          .includes = {"passes/winograd.cuh"},
          .space = "winograd::transform",
          .config = fields,
          .threads = transform::kThreads,
          .resident = kResident};
}

Pass finish_transform(Builder& pass, const KernelText& text, const Target& target) {
  const i64 count = std::max(pass.arguments.filter.count, pass.arguments.input.count);
  const i64 blocks = std::min(ceil_div<i64>(count, transform::kThreads), most_blocks(target));
  return pass.finish(text.source(), {blocks, transform::kThreads, 1, transform::kSharedBytes});
}

/// The groups that a thread walks down. Long walks load fewer slices twice, but may share the work out less evenly.
int best_walk(i64 vectors, i64 groups, int outputs, i64 threads) {
  constexpr int kLongest = 16;
  const auto slices = [&](int walk) {
    return ceil_div(vectors * ceil_div<i64>(groups, walk), threads) * (walk * outputs + 2);
  };
  int best = 1;
  for (int walk = 2; walk <= std::min<i64>(groups, kLongest); ++walk)
    if (slices(walk) < slices(best)) best = walk;
  return best;
}

void lay_out(transform::Job& job, Axes axes, int outputs, const Target& target) {
  const i64 groups = std::exchange(axes[transform::kGroup].extent, 1);
  i64 vectors = kRun / 8;
  for (const Axis& axis : axes) vectors *= axis.extent;
  job.groups = int(groups);
  job.walk = best_walk(vectors, groups, outputs, most_blocks(target) * transform::kThreads);
  axes[transform::kGroup].extent = ceil_div<i64>(groups, job.walk);
  job.count = int(vectors * axes[transform::kGroup].extent);
  for (int i = 0; i < transform::kCoordinates; ++i) {
    if (i + 1 < transform::kCoordinates) job.extents[i] = Divisor::of(axes[i].extent);
    job.from_strides[i] = axes[i].from;
    job.to_strides[i] = axes[i].to;
  }
}

/// f16 holds up to 65504. For an f16 result the limits are lower, since the error that a huge product leaves in its
/// neighbours must not overflow them.
int highest_peak(const ImplicitGemm& gemm, bool is_filter) {
  if (gemm.chain.out != Type::f16) return 65504;
  return is_filter ? 1 << 5 : 1 << 12;
}

void add_filter(Builder& pass, const ImplicitGemm& gemm, const Config& config, const Buffers& buffers,
                const Target& target) {
  const ImplicitGemm point = at_one_point(gemm, config);
  const Coordinates &from = gemm.b.depth, &to = point.b.depth;
  auto& job = pass.arguments.filter = {.slices = 3,
                                       .highest_peak = highest_peak(gemm, true),
                                       .channel_stride = from.strides[3],
                                       .slice_stride = from.strides[axis_of(config)],
                                       .point_stride = i64(filter_bytes(point, config)) / (config.outputs + 2)};
  pass.bind(job.from, gemm.b.ref + gemm.b.offset);
  pass.bind(job.to, buffers.filter);
  pass.bind(job.notes, buffers.filter_notes);
  Axes axes{{{from.extents[3] / kRun, kRun * from.strides[3], kRun * to.strides[3]},
             {gemm.n, gemm.b.outer.strides[3], point.b.outer.strides[3]},
             {to.extents[2], from.strides[2], to.strides[2]},
             {},
             {to.extents[1], from.strides[1], to.strides[1]}}};
  if (!has_contiguous_filter(gemm)) std::swap(axes[0], axes[1]);
  lay_out(job, axes, config.outputs, target);
}

/// From a band's input to the image that `copy` reads.
void add_input(Builder& pass, const Request& request, const ImplicitGemm& band, const ImplicitGemm& copy,
               const Config& config, const Buffers& buffers, bool is_plain) {
  const auto &from = band.axes, &to = copy.axes;
  const int axis = axis_of(config), other = 1 - axis;
  const i64 element = bytes_of(band.input), images = band.a.outer.extents[0], step = to[axis].pixel_stride;
  auto& job = pass.arguments.input = {
      .origin = int(from[axis].origin),
      .slices = int(std::clamp<i64>(from[axis].origin + from[axis].outputs + 2, 0, from[axis].size)),
      .highest_peak = highest_peak(band, false),
      .channel_stride = element,
      .slice_stride = from[axis].pixel_stride,
      .point_stride = is_plain ? step : images * copy.image_stride};
  pass.bind(job.from, band.a.ref + (from[other].origin - to[other].origin) * from[other].pixel_stride);
  pass.bind(job.to, buffers.input);
  pass.bind(job.notes, buffers.input_notes);
  if (request.problem.prologue) pass.bind(job.factors, buffers.factors);
  const Axes axes{{{band.taps().extents[3] / kRun, kRun * element, kRun * element},
                   {to[2].size, from[2].pixel_stride, to[2].pixel_stride},
                   {to[other].size, from[other].pixel_stride, to[other].pixel_stride},
                   {ceil_div<i64>(from[axis].outputs, config.outputs), 0, is_plain ? config.outputs * step : step},
                   {images, band.image_stride, copy.image_stride}}};
  lay_out(job, axes, config.outputs, request.target);
}

}  // namespace

void emit_transforms(const Request& request, const ImplicitGemm& band, const Config& config, const Buffers& buffers,
                     bool is_first, RecipeBuilder& builder) {
  const KernelText text = text_of(request.problem, band, config, false);
  const auto add = [&](bool filter, bool input, Pass::When when) {
    Builder pass;
    if (filter) add_filter(pass, band, config, buffers, request.target);
    if (input) add_input(pass, request, band, at_one_point(band, config), config, buffers, false);
    pass.run_only(when);
    builder.add(finish_transform(pass, text, request.target));
  };
  if (is_first) {
    add(true, false, {.unprepared = false, .prepared = false, .preparing = true});
    add(true, true, {.prepared = false});
  }
  add(false, true, {.unprepared = !is_first});
}

Pass factors_pass(const Problem& problem, Ref factors) {
  const Prologue& prologue = problem.prologue.value();
  const Conv& conv = *problem.conv();
  PassBuilder<factors::Arguments> pass;
  auto& args = pass.arguments = {.count = int(conv.n * conv.c),
                                 .channels = Divisor::of(conv.c),
                                 .group = Divisor::of(conv.c / prologue.groups),
                                 .eps = float(prologue.eps)};
  pass.bind(args.to, factors);
  Type vectors = Type::f32;
  for (const Operand& operand : all_operands(problem)) {
    const auto stride = [&](int axis) { return operand.steps[axis] * bytes_of(operand.type); };
    if (operand.slot == kInputMoments) {
      args.moments = {.image = stride(0), .channel = stride(3), .number = stride(4)};
      pass.bind(args.moments.address, operand.slot);
    } else if (operand.slot == kInputScale || operand.slot == kInputBias) {
      vectors = operand.type;
      (operand.slot == kInputScale ? args.scale_stride : args.bias_stride) = stride(4);
      pass.bind(operand.slot == kInputScale ? args.scale : args.bias, operand.slot);
    }
  }
  const KernelText text{.entry = "winograd_factors",
                        .includes = {"passes/factors.cuh"},
                        .space = "winograd::factors",
                        .config = fmt::format(".vectors = {}, .scales = {}, .shifts = {}", spell(vectors),
                                              prologue.scales, prologue.shifts),
                        .threads = factors::kThreads};
  return pass.finish(text.source(), {ceil_div(args.count, factors::kThreads), factors::kThreads});
}

std::pair<Pass, ImplicitGemm> plain_pass(const Request& request, const ImplicitGemm& band, const Config& config,
                                         const Buffers& buffers) {
  const ImplicitGemm point = at_one_point(band, config);
  const int axis = axis_of(config);
  ImplicitGemm plain = band;
  plain.a.ref = buffers.input;
  plain.axes[1 - axis] = point.axes[1 - axis];
  plain.axes[axis].size = point.axes[axis].size * config.outputs + 2;  // with its padding
  plain.axes[axis].origin = 0;
  pack_image(plain);
  Builder pass;
  add_input(pass, request, band, plain, config, buffers, true);
  const KernelText text = text_of(request.problem, band, config, true);
  return {guarded(finish_transform(pass, text, request.target), as_fallback(text), buffers), plain};
}

}  // namespace ws::winograd
