#include "problem/operands.hpp"

#include <algorithm>

#include "problem/types.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace ws {
namespace {

Operand make_operand(const Problem& p, Slot slot, Type type, std::string name, const TensorForm& form) {
  Operand operand{.name = std::move(name), .slot = slot, .type = type, .extents = form.extents};
  operand.shape.resize(form.rank);
  for (int i = 0; i < form.rank; ++i) operand.shape[i] = form.extents[form.order[i]];
  const auto given = p.strides.find(operand.name);
  operand.strides = given == p.strides.end() ? packed_strides(operand.shape) : given->second;
  for (size_t i = 0; i < std::min(operand.shape.size(), operand.strides.size()); ++i)
    operand.steps[form.order[i]] = operand.strides[i];
  return operand;
}

TensorForm form_for(const Problem& problem, Per per, const TensorForm& result) {
  if (problem.gemm() && (per == Per::row || per == Per::column)) return problem.gemm()->vector_form(per == Per::row);
  switch (per) {
    case Per::column: return result.stored_as({4});
    case Per::result: return result.stored_as({});
    default: return result;
  }
}

Operand moments_operand(const Problem& p, const Five& result) {
  const TensorForm all{"", {p.measures_batch() ? 1 : result[0], 1, 1, result[4], i64(p.measure())}};
  const bool is_sums = p.measure() == Measure::sums;
  Operand operand =
      make_operand(p, kMoments, p.dtype == Type::f64 ? Type::f64 : Type::f32, is_sums ? "sums" : "moments",
                   is_sums ? all.stored_as({0, 3}) : all.stored_as({0, 3, 4}));
  operand.per = Per::image;
  return operand;
}

/// The bytes that an operand covers within each period, if the strides that are not multiples of it stay inside.
i64 width_within(const Operand& operand, i64 period) {
  const i64 element = bytes_of(operand.type);
  i64 width = element;
  for (size_t i = 0; i < operand.shape.size(); ++i)
    if (operand.strides[i] * element % period != 0) width += (operand.shape[i] - 1) * operand.strides[i] * element;
  return width;
}

}  // namespace

i64 Operand::elements() const {
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return 0;
  i64 count = 1;
  for (const i64 extent : shape) count *= extent;
  return count;
}

i64 Operand::span() const {
  if (elements() == 0) return 0;
  i64 last = 0;
  for (size_t i = 0; i < shape.size(); ++i) last += (shape[i] - 1) * strides[i];
  return last + 1;
}

std::vector<i64> packed_strides(const std::vector<i64>& shape) {
  std::vector<i64> strides(shape.size(), 1);
  // Saturates, because shapes come here before validation has refused the huge ones.
  for (size_t i = shape.size(); i-- > 1;)
    strides[i - 1] = i64(std::min(double(strides[i]) * double(std::max(shape[i], 1L)), double(kMaxTensorBytes)));
  return strides;
}

std::vector<Operand> all_operands(const Problem& problem) {
  const MainForms forms = std::visit([](const auto& op) { return op.forms(); }, problem.op);
  const Type input = storage_of(problem.dtype);
  std::vector<Operand> operands;
  operands.reserve(kFirstFused + problem.epilogue.size());
  const auto add = [&](Slot slot, Type type, std::string_view name, const TensorForm& form) -> Operand& {
    return operands.emplace_back(make_operand(problem, slot, type, std::string(name), form));
  };

  add(kFirst, input, forms.first.name, forms.first);
  if (!forms.second.name.empty()) add(kSecond, storage_of(problem.b_type()), forms.second.name, forms.second);
  add(kOut, problem.out, forms.result.name, forms.result).is_output = true;
  if (problem.has_epilogue()) add(kC, problem.out, "c", forms.result);
  int slot = kFirstFused;
  for (const StepOperand& fused : operands_of(problem.epilogue)) {
    const StepInfo& step = *fused.info;
    Operand& operand =
        add(Slot(slot++), problem.type_of(step), fused.name(), form_for(problem, step.per, forms.result));
    operand.per = step.per;
    operand.is_output = step.code == OpCode::store;
  }
  if (const auto& prologue = problem.prologue) {
    const Five& x = forms.first.extents;
    add(kInputMoments, Type::f32, "x_moments", TensorForm{"", {x[0], 1, 1, x[4], 2}}.stored_as({0, 3, 4})).per =
        Per::image;
    const Type type = problem.vector_type();
    if (prologue->scales) add(kInputScale, type, "x_scale", forms.first.stored_as({4})).per = Per::column;
    if (prologue->shifts) add(kInputBias, type, "x_bias", forms.first.stored_as({4})).per = Per::column;
  }
  const Norm::Moments use = problem.norm() ? problem.norm()->moments : Norm::Moments::none;
  if (use != Norm::Moments::none || problem.ends_in_moments()) {
    Operand& operand = operands.emplace_back(moments_operand(problem, forms.result.extents));
    operand.is_output = use != Norm::Moments::given;
  }
  if (problem.norm() && problem.norm()->is_affine) {
    for (const auto& [slot, name] :
         {std::pair{kNormWeight, "weight"}, {kNormWeightGradient, "dweight"}, {kNormBiasGradient, "dbias"}}) {
      // Over its own axis alone, so that an output's elements are each at one place.
      Operand& operand =
          add(slot, problem.vector_type(), name, TensorForm{name, {1, 1, 1, 1, problem.norm()->c}}.stored_as({4}));
      operand.per = Per::column;
      operand.is_output = slot != kNormWeight;
    }
  }
  if (const Gemm* gemm = problem.gemm()) {
    const bool with_zeros = is_half(problem.dtype);
    if (gemm->a_block) add(kScaleA, Type::f32, "a_scale", gemm->scale_form(true, false));
    if (gemm->b_block) add(kScaleB, with_zeros ? input : Type::f32, "b_scale", gemm->scale_form(false, with_zeros));
    if (gemm->is_grouped())
      add(kOffsets, Type::s32, "offsets", TensorForm{"", {gemm->groups, 1, 1, 1, 1}}.stored_as({0}));
  }
  return operands;
}

std::vector<Operand> needed_operands(const Problem& problem) {
  std::vector<Operand> operands = all_operands(problem);
  if (problem.scalars().beta == 0) std::erase_if(operands, [](const Operand& operand) { return operand.slot == kC; });
  return operands;
}

const Operand* find_operand(const std::vector<Operand>& operands, Slot slot) {
  for (const Operand& operand : operands)
    if (operand.slot == slot) return &operand;
  return nullptr;
}

const Operand& find_operand(const std::vector<Operand>& operands, std::string_view name) {
  for (const Operand& operand : operands)
    if (operand.name == name) return operand;
  std::vector<std::string_view> names;
  names.reserve(operands.size());
  for (const Operand& operand : operands) names.emplace_back(operand.name);
  throw bad_input("this problem has no operand {}. {}", quote(name), suggest(name, names));
}

double bytes_moved(const Problem& problem) {
  double total = 0;
  for (const Operand& operand : needed_operands(problem)) {
    auto elements = double(std::min(operand.elements(), operand.span()));
    if (problem.window() && operand.name == "x" && !operand.is_output) elements *= problem.window()->covered_share();
    total += elements * bytes_of(operand.type);
  }
  return total;
}

bool overlaps_itself(const Operand& operand) {
  std::vector<std::pair<i64, i64>> axes;
  for (size_t i = 0; i < operand.shape.size(); ++i)
    if (operand.shape[i] > 1) axes.emplace_back(operand.strides[i], operand.shape[i]);
  std::sort(axes.begin(), axes.end());
  i64 covered = 1;
  for (const auto& [stride, extent] : axes) {
    if (stride < covered) return true;
    covered += (extent - 1) * stride;
  }
  return false;
}

bool may_overlap(const Operand& a, Address a_address, const Operand& b, Address b_address) {
  const size_t a_bytes = a.span_bytes(), b_bytes = b.span_bytes();
  if (a_bytes == 0 || b_bytes == 0 || a_address + a_bytes <= b_address || b_address + b_bytes <= a_address)
    return false;
  for (const Operand* operand : {&a, &b}) {
    for (const i64 stride : operand->strides) {
      const i64 period = stride * bytes_of(operand->type);
      if (period == 0) continue;
      const i64 gap = (i64(b_address - a_address) % period + period) % period;
      if (width_within(a, period) <= gap && gap + width_within(b, period) <= period) return false;
    }
  }
  return true;
}

}  // namespace ws
