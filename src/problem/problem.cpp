#include "problem/problem.hpp"

#include <algorithm>

namespace ws {

std::string_view Problem::name() const {
  return std::visit([](const auto& each) { return each.name(); }, op);
}

i64 Problem::terms() const {
  return std::visit([](const auto& each) { return each.terms(); }, op);
}

double Problem::flops() const {
  return std::visit([](const auto& each) { return each.flops(); }, op);
}

Type Problem::summed_as() const {
  if (!is_integer(dtype) || !gemm()) return dtype;
  // Like fp8's, the sums of scaled blocks of integers are added up in f32.
  if (gemm()->a_block || gemm()->b_block) return Type::e4m3;
  return b_type() == Type::u8 ? Type::u8 : dtype;
}

Type Problem::default_out() const {
  if (!multiplies()) return storage_of(dtype);
  if (is_integer(summed_as())) return Type::s32;
  return is_fp8(summed_as()) ? Type::bf16 : storage_of(dtype);
}

Type Problem::type_of(const StepInfo& step) const {
  if (step.per == Per::element) return out;
  if (step.per == Per::result) return dtype == Type::f64 ? Type::f64 : Type::f32;
  return vector_type();
}

Measure Problem::measure() const {
  if (ends_in_moments()) return epilogue.back().info->measure;
  return norm() && norm()->is_gradient ? Measure::joint : Measure::moments;
}

bool Problem::measures_batch() const {
  return ends_in_moments() ? epilogue.back().info->over_batch : norm() && norm()->kind == Norm::Kind::batch;
}

Chain Problem::chain() const {
  Chain chain{.out = out};
  const std::vector<StepOperand> operands = operands_of(epilogue);
  for (const StepOperand& operand : operands)
    chain.tensors[chain.tensor_count++] = {type_of(*operand.info), operand.info->per, operand.ordinal > 0};
  int numbers = 0, stores = 0;
  for (const EpilogueStep& step : epilogue) {
    if (step.info->code == OpCode::moments) continue;
    FusedOp& op = chain.ops[chain.size++];
    op.code = step.info->code;
    op.of = step.info->of;
    if (has_tensor(op.code))
      op.tensor = u8(std::ranges::find(operands, step.info, &StepOperand::info) - operands.begin());
    if (op.code == OpCode::store) op.tensor += stores++;
    if (step.info->numbers() > 0) op.number = u8(numbers);
    numbers += step.info->numbers();
  }
  return chain;
}

Scalars<double> Problem::scalars() const {
  const auto rounded = [&](double v) {
    const volatile auto narrow = float(v);  // GCC 12's vectoriser would drop a plain double(float(v))
    return dtype == Type::f64 ? v : double(narrow);
  };
  Scalars<double> result{.alpha = rounded(alpha), .beta = rounded(beta)};
  int count = 0;
  for (const EpilogueStep& step : epilogue)
    for (int i = 0; i < step.info->numbers(); ++i) result.x[count++] = rounded(step.numbers[i]);
  return result;
}

}  // namespace ws
