#include "abi/depthwise.hpp"

#include <cmath>
#include <memory>

#include "core/types.hpp"
#include "families/direct/direct.hpp"
#include "families/spelling.hpp"
#include "families/views.hpp"
#include "families/windows.hpp"

namespace ws::depthwise {
namespace {

constexpr i64 kMostLanes = 16, kMostPixels = 16, kMostInputs = 40;

struct Cut {
  i64 taps, lanes, runs, shared_bytes, blocks;

  Cut(const Product& product, const Config& c, const Target& target) : taps(product.k) {
    const i64 vectors = product.n / c.result.vector, lane_bytes = taps * c.result.vector * bytes_of(sum_type(c.input));
    lanes = std::clamp(target.shared_per_block / 4 / lane_bytes, 1L, kMostLanes);
    while (vectors % lanes != 0) --lanes;
    const i64 width = product.slides[2].outputs;
    runs = product.m / width * ceil_div<i64>(width, c.pixels);
    shared_bytes = lanes * lane_bytes;
    blocks = vectors / lanes * ceil_div(runs, kThreads / lanes);
  }
};

i64 inputs_of(const Config& c) { return span_of<i64>(c.pixels, c.window, c.stride, c.dilation); }

/// A thread's registers, roughly: its sums, and a row of inputs both as loaded and as widened.
i64 registers(const Config& c) {
  const int sum_words = bytes_of(sum_type(c.input)) / 4;
  return 56 + c.pixels * c.result.vector * sum_words +
         inputs_of(c) * (std::max(c.rows, 1) * ceil_div(c.result.vector * bytes_of(c.input), 4) +
                         std::min(c.result.vector * sum_words, 4));
}

Refusal refuse(const Product& product, const Config& c, const Target& target) {
  if (c.pixels > kMostPixels || inputs_of(c) > kMostInputs || registers(c) > 232)
    return fmt::format("{} pixels read a row of {} inputs, of {} channels each, which registers cannot hold", c.pixels,
                       inputs_of(c), c.result.vector);
  const Cut cut(product, c, target);
  if (cut.shared_bytes > target.shared_per_block)
    return fmt::format("a filter of {} taps does not fit in shared memory", cut.taps);
  if (cut.runs > kMaxSize) return fmt::format("{} runs of pixels are more than it can count", cut.runs);
  return std::nullopt;
}

double estimate_us(const Product& product, const Config& c, const Target& target) {
  const Cut cut(product, c, target);
  const double rows = double(cut.taps) / c.window, vector = c.result.vector;
  const double instructions = rows * (20 + double(inputs_of(c)) * (5 + vector) + c.window * (2 + c.pixels * vector)) +
                              c.pixels * (20 + vector * (2 + c.result.chain.size)) + 80;
  const auto blocks = double(ceil_div<i64>(cut.blocks, target.multiprocessors));
  const double resident = std::min(blocks, std::floor(512.0 / double(registers(c))));
  const double clocks =
      blocks * std::max(instructions, (instructions + 500 * (rows / std::max(c.rows, 1) + 1)) / resident);
  return 2 + std::hypot(1e-3 * clocks / target.sustained_ghz(), 1e-3 * product.bytes / target.sustained_gbps());
}

template <class Real>
Recipe make_recipe(const Product& product, const Config& c, const Target& target) {
  const Cut cut(product, c, target);
  // About twice the blocks that fit at once: each then loads its filters for many runs, and the last to end are short.
  const i64 across = product.n / c.result.vector / cut.lanes;
  const i64 down = std::min(cut.blocks / across, ceil_div(1024 / registers(c) * target.multiprocessors, across));
  PassBuilder<Arguments<Real>> pass;
  auto& args = pass.arguments = {.lanes = Divisor::of(cut.lanes),
                                 .blocks_across = Divisor::of(across),
                                 .runs_per_block = int(kThreads / cut.lanes),
                                 .runs = int(cut.runs),
                                 .runs_at_once = int(down * (kThreads / cut.lanes))};
  bind_windows(pass, args.windows, product, 1, c.pixels);
  bind_result(pass, args.result, product, c.result);
  const KernelText text{
      .entry = fmt::format("depthwise_{}", name_of(c.input)),
      .includes = {"depthwise.cuh"},
      .space = "depthwise",
      .config = fmt::format(
          ".input = {}, .pixels = {}, .window = {}, .stride = {}, .dilation = {}, .rows = {},\n    .result = {}",
          spell(c.input), c.pixels, c.window, c.stride, c.dilation, c.rows, spell(c.result)),
      .threads = kThreads};
  return {{pass.finish(text.source(), {across * down, kThreads, 1, int(cut.shared_bytes)})}};
}

}  // namespace

Proposal propose(const Request& request) {
  const Problem& p = request.problem;
  if (p.groups != p.c || p.groups != p.k)
    return {.refusals = {"takes pooling, tiny matrices and depthwise convolution (groups = c = k)"}};
  if (Refusal refusal = refuse_sliding(request)) return {.refusals = {*refusal}};
  const auto product = std::make_shared<const Product>(with_groups_as_columns(lower_to_product(p)));
  const Slide& w = product->slides[2];
  const int widest = std::min(8, 16 / bytes_of(p.dtype));
  const i64 rows = product->k / w.taps;
  Proposal proposal;
  Refusal refusal;
  int last_vector = 0;
  for (const int alignment : request.pin.choices("alignment", {widest, widest / 2, std::max(widest / 4, 1)})) {
    const ResultForm form = form_of_result(*product, std::min(alignment, image_vector(*product)));
    if (std::exchange(last_vector, form.vector) == form.vector) continue;
    for (const int pixels : request.pin.choices("pixels", {1, 2, 4, 7, 8})) {
      const Config config{storage_of(p.dtype),       pixels, int(w.taps), int(w.stride), int(w.dilation),
                          rows <= 3 ? int(rows) : 0, form};
      refusal = refuse(*product, config, request.target);
      if (refusal) continue;
      const auto make = p.dtype == Type::f64 ? make_recipe<double> : make_recipe<float>;
      proposal.candidates.push_back({fmt::format("direct:alignment={},pixels={}", alignment, pixels),
                                     estimate_us(*product, config, request.target),
                                     [=, target = request.target] { return make(*product, config, target); }});
    }
  }
  if (proposal.candidates.empty()) return {.refusals = {refusal.value()}};
  keep_cheapest(proposal.candidates, 8, 2);
  return proposal;
}

}  // namespace ws::depthwise
