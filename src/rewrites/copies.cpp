#include "rewrites/copies.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "abi/packing.hpp"
#include "lowering/views.hpp"
#include "plan/spelling.hpp"

namespace ws {
namespace packing {
namespace {

/// Whether the copy has just the tensor's pixels, each in whole chunks.
bool keeps_pixels(const PackedCopy& copy) {
  return copy.origin == 0 && copy.width == copy.extents[3] && copy.channels * bytes_of(copy.type) % 16 == 0 &&
         copy.repeats == std::array<i64, 3>{1, 1, 1};
}

/// Rows that follow each other become one, which a warp reads in longer runs.
PackedCopy with_rows_joined(PackedCopy copy) {
  if (!keeps_pixels(copy)) return copy;
  Five& extents = copy.extents;
  for (int axis = 2; axis > 0 && (extents[axis] == 1 || copy.strides[axis] == extents[3] * copy.strides[3]); --axis)
    extents[3] *= std::exchange(extents[axis], 1);
  copy.width = extents[3];
  return copy;
}

/// The most neighbours along one of the tensor's axes that a thread can move at once.
int vector_along(const PackedCopy& copy, int along, int align) {
  const int element = bytes_of(copy.type);
  Alignment alignment(copy.strides[along] == element ? std::min(align, 16) : element);
  alignment.add(copy.extents[along] * element);
  for (int axis = 0; axis < 5; ++axis)
    if (axis != along && copy.extents[axis] > 1) alignment.add(copy.strides[axis]);
  return alignment.elements(element);
}

Form form_of(const PackedCopy& copy, int align, bool unpacks) {
  const int element = bytes_of(copy.type), per_pixel = int(std::min<i64>(copy.channels, 16 / element));
  return {.element = element,
          .per_pixel = per_pixel,
          .vector = std::min(vector_along(copy, 4, align), per_pixel),
          .repeats = copy.repeats != std::array<i64, 3>{1, 1, 1},
          .pixels = keeps_pixels(copy) && copy.strides[4] != element ? vector_along(copy, 3, align) : 1,
          .unpacks = unpacks};
}

/// Whether the tensor's neighbours in memory are pixels.
bool is_planar(const PackedCopy& copy) { return copy.extents[3] > 1 && copy.strides[3] < copy.strides[4]; }

Move move_of(const PackedCopy& copy, const Form& form) {
  const i64 chunks = ceil_div(copy.channels * form.element, 16L);
  // Where the tensor's neighbours are pixels, a warp takes a line of them and still whole sectors of the copy.
  const i64 together = is_planar(copy) ? std::gcd(chunks, form.pixels > 2 ? 4 : 2) : chunks;
  Move move{.count = int(copy.bytes() / 16 / form.pixels),
            .d = Divisor::of(copy.extents[1]),
            .h = Divisor::of(copy.extents[2]),
            .columns = Divisor::of(ceil_div(copy.width * form.per_pixel * form.element, 16L) / form.pixels),
            .together = Divisor::of(together),
            .apart = Divisor::of(chunks / together),
            .origin = int(copy.origin),
            .width = int(copy.extents[3]),
            .channels = int(copy.extents[4])};
  std::ranges::copy(copy.strides, move.strides);
  std::ranges::transform(copy.repeats, move.repeats, Divisor::of);
  return move;
}

Pass pass_of(std::span<const CopyJob> jobs, int align, bool unpacks) {
  constexpr i64 kWorthDraining = 2 << 20;
  PassBuilder<Arguments> pass;
  std::vector<std::string> forms;
  i64 blocks = 0, scattered_bytes = 0;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const PackedCopy copy = with_rows_joined(jobs[i].copy);
    const Form form = form_of(copy, align, unpacks);
    const Move& move = pass.arguments.moves[i] = move_of(copy, form);
    pass.bind(move.from, jobs[i].tensor);
    pass.bind(move.to, jobs[i].packed);
    forms.push_back(
        fmt::format("{{.element = {}, .per_pixel = {}, .vector = {}, .repeats = {}, .pixels = {}, .unpacks = {}}}",
                    form.element, form.per_pixel, form.vector, form.repeats, form.pixels, form.unpacks));
    blocks += ceil_div<i64>(move.count, kThreads);
    // An NCHW filter's planes are so short that a warp's loads share their lines.
    if (is_planar(copy) && copy.strides[4] >= 64) scattered_bytes += copy.bytes();
    if (i == 0) pass.arguments.first_blocks = int(blocks);
  }
  const KernelText text{.entry = unpacks ? "unpack_results" : "pack_operands",
                        .includes = {"passes/packing.cuh"},
                        .space = "packing",
                        .config = fmt::format("{}", fmt::join(forms, ",\n    ")),
                        .threads = kThreads};
  return pass.finish(text.source(),
                     {.blocks = blocks, .threads = kThreads, .needs_l1 = scattered_bytes > kWorthDraining});
}

}  // namespace
}  // namespace packing

Five PackedCopy::packed_strides() const {
  Five packed{0, 0, 0, channels * bytes_of(type), bytes_of(type)};
  packed[2] = round_up(width * packed[3], 16L);
  packed[1] = extents[2] * packed[2];
  packed[0] = extents[1] * packed[1];
  return packed;
}

void emit_copies(std::span<const CopyJob> jobs, int align, bool unpacks, RecipeBuilder& builder) {
  for (size_t first = 0; first < jobs.size(); first += 2)
    builder.add(packing::pass_of(jobs.subspan(first, std::min<size_t>(2, jobs.size() - first)), align, unpacks));
}

}  // namespace ws
