// Depthwise fprop and dgrad where channels do not come in vectors, and groups of a few channels. A thread takes a patch
// of one channel.
#include "abi/planes.hpp"

#include <cmath>

#include "families/direct/depthwise.hpp"
#include "families/direct/direct.hpp"
#include "lowering/views.hpp"
#include "plan/costs.hpp"
#include "plan/strategies.hpp"
#include "problem/types.hpp"

namespace ws {
namespace planes {
namespace {

/// Of a group's channels. More fill a tensor core's instruction well enough.
constexpr i64 kMostDepth = 4;

struct Option {
  Config config;
  int alignment = 1;
  Estimate estimate;
};

/// The same tensors, with (image, channel, d, h) as their rows and w as their columns.
ImplicitGemm with_width_as_columns(ImplicitGemm gemm) {
  for (EpilogueTensor& tensor : gemm.tensors) {
    const auto [extents, strides] = tensor.rows;
    tensor.rows = {{extents[0], gemm.n, extents[1], extents[2]},
                   {strides[0], tensor.column_stride, strides[1], strides[2]}};
    tensor.column_stride = strides[3];
    if (tensor.per != Per::column) continue;
    tensor.per = Per::row;
    gemm.chain.tensors[tensor.role - kFirstFused].per = Per::row;
  }
  gemm.n = gemm.axes[2].outputs;
  return gemm;
}

/// The most neighbouring pixels that a thread can load at once, so that a load never straddles the image's edge.
int pixel_vector(const ImplicitGemm& gemm) {
  const int element = bytes_of(gemm.input);
  const auto& [d, h, w] = gemm.axes;
  Alignment alignment(w.pixel_stride == element ? std::min(gemm.align, 16) : element);
  alignment.add(w.size * element);
  alignment.add({{gemm.pixels().extents[0], gemm.groups * gemm.taps().extents[3], d.size, h.size},
                 {gemm.image_stride, gemm.taps().strides[3], d.pixel_stride, h.pixel_stride}});
  return alignment.elements(element);
}

Config config_for(const ImplicitGemm& gemm, int alignment, std::pair<int, int> patch) {
  const auto& [d, h, w] = gemm.axes;
  Config c{.input = storage_of(gemm.input),
           .patch_h = patch.first,
           .patch_w = patch.second,
           .window_h = int(h.taps),
           .window_w = int(w.taps),
           .stride_h = int(h.stride),
           .stride_w = int(w.stride),
           .dilation_h = int(h.dilation),
           .dilation_w = int(w.dilation),
           .depth = int(gemm.taps().extents[3]),
           .row = RowForm::of(std::min(alignment, pixel_vector(gemm)), patch.second * w.stride, w.origin),
           .channels_last = gemm.taps().strides[3] < w.pixel_stride,
           .result = form_of_result(with_width_as_columns(gemm), std::min(alignment, patch.second & -patch.second))};
  c.result.flat = false;
  return c;
}

/// What one thread does for each plane of the window.
struct Share {
  double rows, span, weights, outputs, loads, registers;

  explicit Share(const Config& c)
      : rows(span_of<double>(c.patch_h, c.window_h, c.stride_h, c.dilation_h)),
        span(span_of<double>(c.patch_w, c.window_w, c.stride_w, c.dilation_w)),
        weights(double(c.window_h) * c.window_w),
        outputs(double(c.patch_h) * c.patch_w),
        loads(rows * (std::ceil((span - c.row.lead) / c.row.vector) + int(c.row.lead > 0))) {
    const double held = rows * (span + c.row.lead) / c.row.vector * ceil_div(c.row.vector * bytes_of(c.input), 4);
    registers = 32 + held + (weights + outputs + std::min(span, 16.0)) * (c.input == Type::f64 ? 2 : 1);
  }
};

i64 threads_of(const ImplicitGemm& gemm, const Config& c) { return patch_count(gemm, c.patch_h, c.patch_w) * gemm.n; }

Refusal refuse(const ImplicitGemm& gemm, const Config& c) {
  constexpr double kMostRegisters = 200, kMostMultiplies = 1024;
  if (const Share share(c); share.registers > kMostRegisters || share.weights * share.outputs > kMostMultiplies)
    return fmt::format("a patch of {}x{} reads {:.0f}x{:.0f} inputs and {:.0f} weights, which registers cannot hold",
                       c.patch_h, c.patch_w, share.rows, share.span, share.weights);
  if (threads_of(gemm, c) > kMaxIndex) return fmt::format("{} threads are more than it can count", threads_of(gemm, c));
  return std::nullopt;
}

/// Times are in a multiprocessor's clocks until the last line.
double estimate_us(const ImplicitGemm& gemm, const Config& c, const Target& target) {
  const Costs& fit = costs_for(target);
  const Share share(c);
  const auto planes = double(gemm.axes[0].taps * c.depth);
  const double stores = share.outputs / c.result.vector;
  const double instructions =
      fit["planes.patch_instructions"] + 8 * stores + share.outputs * (2 + gemm.epilogue_cost) +
      planes * (5 * share.loads + share.rows * share.span + share.weights * (3 + share.outputs));
  // A warp's access takes L1 a turn for each line that it touches, and lanes are a patch apart.
  const double lines = c.channels_last ? 2 : std::min(32.0, 1 + c.patch_w * c.stride_w * bytes_of(c.input) / 2.0);
  const double accesses = lines * (planes * share.loads + 2 * stores);
  const auto blocks = double(ceil_div(threads_of(gemm, c), i64(kThreads) * target.multiprocessors));
  const double resident = std::min(blocks, std::floor(512 / share.registers));
  const double clocks = blocks * std::max(std::hypot(instructions, 4 * accesses),
                                          (instructions + planes * fit["planes.latency_clocks"]) / resident);
  return fit["planes.launch_us"] +
         std::hypot(1e-3 * clocks / target.clock_ghz, 1e-3 * gemm.bytes / target.sustained_gbps());
}

template <class Real>
Pass make_pass(const ImplicitGemm& gemm, const Config& c) {
  PassBuilder<Arguments<Real>> pass;
  auto& args = pass.arguments = {
      .count = int(threads_of(gemm, c)), .channels = Divisor::of(gemm.n), .filters = Divisor::of(gemm.n / gemm.groups)};
  bind_windows(pass, args.windows, gemm, c.patch_h, c.patch_w);
  bind_result(pass, args.result, with_width_as_columns(gemm), c.result);
  const KernelText text{
      .entry = fmt::format("planes_{}", name_of(c.input)),
      .includes = {"planes.cuh"},
      .space = "planes",
      .config = fmt::format(
          ".input = {}, .patch_h = {}, .patch_w = {}, .window_h = {}, .window_w = {}, .stride_h = {}, .stride_w = {},\n"
          "    .dilation_h = {}, .dilation_w = {}, .depth = {}, .row = {{{}, {}}}, .channels_last = {},\n"
          "    .result = {}",
          spell(c.input), c.patch_h, c.patch_w, c.window_h, c.window_w, c.stride_h, c.stride_w, c.dilation_h,
          c.dilation_w, c.depth, c.row.vector, c.row.lead, c.channels_last, spell(c.result)),
      .threads = kThreads};
  return pass.finish(text.source(), {ceil_div(args.count, kThreads), kThreads});
}

bool takes(const Problem& p) {
  const Conv* conv = p.conv();
  if (conv == nullptr || conv->kind == Kind::wgrad) return false;
  const i64 depth = (conv->kind == Kind::dgrad ? conv->k : conv->c) / conv->groups;
  return depthwise::is_depthwise(*conv) || (conv->groups > 1 && depth > 0 && depth <= kMostDepth);
}

Found<Option> search(const Request& request) {
  const Pin& pin = request.pin;
  if (Refusal refusal = refuse_direct(request)) return {.refusals = {*refusal}};
  if (Refusal refusal = refuse_sliding(request)) return {.refusals = {*refusal}};
  const ImplicitGemm gemm = with_groups_as_columns(lower_to_gemm(request.problem));
  if (gemm.wide)
    return {.refusals = {"a patch of one channel keeps its sums in s32, which this window could overflow"}};
  const bool has_vectors = depthwise::is_depthwise(*request.problem.conv()) &&
                           std::min<i64>(depthwise::readable_vector(gemm), gemm.n & -gemm.n) > 2;
  if (has_vectors && !pin.has("patch")) return {};
  const int alignment = pin.get("alignment", 16 / bytes_of(gemm.input));
  std::vector<Option> options;
  Refusal refusal;
  for (const int height : pin.choices("patch", {1, 2, 4, 7, 8})) {
    for (const int width : pin.choices("patch", {1, 2, 4, 7, 8, 14, 16}, 1)) {
      const Config config = config_for(gemm, alignment, {height, width});
      // Across channels, each pixel is an access with an address of its own, and large patches lose by half.
      if (config.channels_last && height * width > 16 && !pin.has("patch")) continue;
      if (Refusal reason = refuse(gemm, config)) refusal = reason;
      else options.push_back({config, alignment, {estimate_us(gemm, config, request.target), extents_of(gemm)}});
    }
  }
  if (options.empty()) return {.refusals = {refusal.value()}};
  keep_cheapest(options, 6, 1.5);
  return {std::move(options)};
}

void emit(const Request& request, const Option& option, RecipeBuilder& builder) {
  const auto make = request.problem.dtype == Type::f64 ? make_pass<double> : make_pass<float>;
  builder.add_main(make(with_groups_as_columns(lower_to_gemm(request.problem)), option.config));
}

std::vector<Family<Option>::Field> fields() {
  return {{"patch",
           [](const Option& o) {
             return KnobValue{o.config.patch_h, o.config.patch_w};
           }},
          {"alignment", [](const Option& o) { return KnobValue{o.alignment}; }},
          {"split", [](const Option& /*o*/) { return KnobValue(); }}};
}

}  // namespace
}  // namespace planes

const KernelFamily& planes_family() {
  static const auto& family =
      *new Family<planes::Option>("direct", planes::fields(), planes::search, planes::emit, planes::takes);
  return family;
}

}  // namespace ws
