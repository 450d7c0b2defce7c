#include "families/norm/tensors.hpp"

#include <fmt/format.h>

#include <bit>
#include <numeric>

#include "plan/spelling.hpp"

namespace ws::norm {
namespace {

/// Fills in the rows, with the fewest coordinates that walk every tensor.
void merge_axes(Tensors& tensors, std::span<const Operand> operands, int first_axis) {
  int at = 4;
  for (int axis = 3; axis >= first_axis; --axis) {
    const i64 extent = operands[0].extents[axis];
    if (extent == 1) continue;
    bool continues = at < 4;
    for (size_t i = 0; continues && i < operands.size(); ++i)
      continues = u64(operands[i].steps[axis]) * bytes_of(operands[i].type) ==
                  u64(tensors.views[i].second.rows[at]) * u64(tensors.rows.extents[at]);
    if (!continues) {
      --at;
      for (size_t i = 0; i < operands.size(); ++i)
        tensors.views[i].second.rows[at] = operands[i].steps[axis] * bytes_of(operands[i].type);
    }
    tensors.rows.extents[at] *= extent;
  }
  tensors.form.axes = std::max(4 - at, 1);
}

/// The longest run that a tensor allows.
int longest_run(const View& view, bool along_pixels, int element, int align) {
  if ((along_pixels ? view.rows[3] : view.column) != element) return 1;
  Alignment alignment(align);
  for (const i64 stride : {view.batch, view.rows[0], view.rows[1], view.rows[2]}) alignment.add(stride);
  alignment.add(along_pixels ? view.column : view.rows[3]);
  // Wider elements than x's take several accesses.
  return alignment.elements(1) >= 16 ? 16 : alignment.elements(element);
}

void choose_runs(Tensors& tensors, std::span<const Operand> operands, const Request& request) {
  Form& form = tensors.form;
  const View& x = tensors.views[0].second;
  form.along_pixels = tensors.rows.size() > 1 && (tensors.channels == 1 || x.rows[3] < x.column);
  const int widest = std::max({bytes_of(form.input), bytes_of(form.chain.out), bytes_of(form.real) / 2});
  Alignment run(std::min(16 / widest, int(std::bit_floor(unsigned(request.pin.get("alignment", 16))))));
  run.add(form.along_pixels ? tensors.rows.extents[3] : tensors.channels);
  for (size_t i = 0; i < operands.size(); ++i) {
    const View& view = tensors.views[i].second;
    if (i >= tensors.measured() && operands[i].slot >= kFirstFused && !operands[i].is_output) {
      const u32 bit = 1U << (operands[i].slot - kFirstFused);
      if (std::ranges::count(view.rows, 0) == 4) form.held |= bit;
      if ((form.along_pixels ? view.rows[3] : view.column) == 0) form.uniform |= bit;
      if ((form.uniform & bit) != 0) continue;
    }
    run.add(longest_run(view, form.along_pixels, bytes_of(operands[i].type), request.problem.align));
  }
  form.run = run.elements(1);
  tensors.rows.extents[3] /= form.pixels_in_run();
  for (auto& [slot, view] : tensors.views) view.rows[3] *= form.pixels_in_run();
}

Tensors lower_operands(const Request& request, std::span<const Operand> operands, const Chain& chain, Measure measure,
                       bool as_one_image) {
  const Five& extents = operands[0].extents;
  Tensors tensors{.form = {operands[0].type, request.problem.dtype == Type::f64 ? Type::f64 : Type::f32, chain},
                  .images = as_one_image ? 1 : extents[0],
                  .channels = extents[4],
                  .measure = measure,
                  .scalars = request.problem.scalars()};
  for (const Operand& operand : operands) {
    const int element = bytes_of(operand.type);
    tensors.views.emplace_back(operand.slot, View{.column = tensors.channels > 1 ? operand.steps[4] * element : 0,
                                                  .batch = tensors.images > 1 ? operand.steps[0] * element : 0});
    tensors.bytes += double(std::min(operand.elements(), operand.span())) * element;
  }
  merge_axes(tensors, operands, as_one_image ? 0 : 1);
  choose_runs(tensors, operands, request);
  return tensors;
}

std::vector<Operand> applied_operands(const Problem& problem) {
  std::vector<Operand> operands = needed_operands(problem);
  std::erase_if(operands, [](const Operand& operand) { return operand.slot >= kMoments; });
  return operands;
}

}  // namespace

int Tensors::streamed_inputs() const {
  return int(measured()) - 1 + form.chain.tensor_count - form.chain.outputs() - std::popcount(form.held);
}

Tensors tensors_to_apply(const Request& request, bool as_one_image) {
  const Problem& problem = request.problem;
  std::vector<Operand> operands = applied_operands(problem);
  if (problem.norm()->is_gradient) std::swap(operands[kFirst], operands[kSecond]);
  return lower_operands(request, operands, problem.chain(), problem.measure(), as_one_image);
}

std::optional<Tensors> groups_as_rows(const Request& request) {
  const Norm& op = *request.problem.norm();
  const i64 planes = op.c / op.groups;
  const Five extents{op.n, op.sizes[0], op.sizes[1], op.sizes[2], planes};
  const Five packed{0, op.sizes[1] * op.sizes[2], op.sizes[2], 1, op.pixels()};
  const std::vector<Operand> given = applied_operands(request.problem);
  std::vector<Operand> operands = given;
  for (Operand& operand : operands) {
    bool is_packed = true, is_uniform = operand.slot >= kFirstFused && !operand.is_output;
    for (int axis = 1; axis < 5; ++axis) {
      is_packed &= extents[axis] == 1 || operand.steps[axis] == packed[axis];
      is_uniform &= extents[axis] == 1 || axis == 4 || operand.steps[axis] == 0;
    }
    if (!is_packed && !is_uniform) return std::nullopt;
    operand.extents = {op.n, 1, 1, op.groups, planes * op.pixels()};
    operand.steps = {operand.steps[0], 0, 0, op.groups > 1 ? planes * operand.steps[4] : 0, is_uniform ? 0 : 1};
  }
  Tensors tensors = lower_operands(request, operands, request.problem.chain(), Measure::moments, true);
  if (tensors.form.along_pixels) return std::nullopt;
  tensors.form.groups_as_rows = true;
  tensors.form.run = int(std::gcd<i64>(tensors.form.run, op.pixels()));
  for (size_t i = 0; i < given.size(); ++i)
    if (operands[i].steps[4] == 0) tensors.views[i].second.column = given[i].steps[4] * bytes_of(given[i].type);
  return tensors;
}

Tensors inputs_to_measure(const Request& request, bool as_one_image) {
  const std::vector<Operand> all = all_operands(request.problem);
  const auto operands =
      request.problem.norm()->is_gradient ? std::vector{all[kSecond], all[kFirst]} : std::vector{all[kFirst]};
  return lower_operands(request, operands, {.out = operands[0].type}, request.problem.measure(), as_one_image);
}

Tensors result_to_measure(const Request& request) {
  const Problem& problem = request.problem;
  const std::vector<Operand> all = all_operands(problem);
  std::vector operands{*find_operand(all, kOut)};
  if (problem.measure() == Measure::joint) operands.insert(operands.begin(), find_operand(all, "norm_x"));
  return lower_operands(request, operands, {.out = problem.out}, problem.measure(), problem.measures_batch());
}

AffineForm affine_form_of(const Problem& problem) {
  return problem.norm()->is_affine ? AffineForm{true, problem.vector_type()} : AffineForm{};
}

std::string spell(const AffineForm& form) { return fmt::format("{{{}, {}}}", form.exists, ws::spell(form.type)); }

std::string spell(const Form& f) {
  return fmt::format(
      "{{.input = {}, .real = {}, .chain = {},\n      .axes = {}, .along_pixels = {}, .run = {}, .held = {}, .uniform "
      "= {}, .groups_as_rows = {}}}",
      ws::spell(f.input), ws::spell(f.real), ws::spell(f.chain), f.axes, f.along_pixels, f.run, f.held, f.uniform,
      f.groups_as_rows);
}

double piece_efficiency(i64 bytes) {
  constexpr double kLostPerPiece = 8;
  // A piece that is not whole sectors of 32 bytes shares one with its neighbour.
  return double(bytes) / (double(bytes % 32 == 0 ? bytes : round_up(bytes, 32L) + 16) + kLostPerPiece);
}

}  // namespace ws::norm
