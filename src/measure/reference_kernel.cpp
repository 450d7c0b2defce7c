#include "abi/measure.hpp"
#include "measure/reference.hpp"
#include "measure/statistics.hpp"
#include "problem/types.hpp"
#include "support/error.hpp"

namespace ws {
namespace {

void describe(measure::ReferenceArguments& args, const Gemm& op) { args.depth = op.k; }

void describe_window(measure::ReferenceArguments& args, const SlidingWindow& op) {
  args.images = op.n;
  for (int i = 0; i < 3; ++i) {
    const WindowAxis& a = op.axes[i];
    args.axes[i] = {int(a.size),     int(op.outputs(i)), int(a.window), int(a.stride),
                    int(a.dilation), int(a.upsample),    int(a.before), int(a.after)};
  }
}

void describe(measure::ReferenceArguments& args, const Conv& op) {
  using measure::Task;
  describe_window(args, op);
  args.task = op.kind == Kind::fprop ? Task::fprop : op.kind == Kind::dgrad ? Task::dgrad : Task::wgrad;
  args.flip = op.flip;
  args.groups = op.groups;
  args.depth = (op.kind == Kind::dgrad ? op.k : op.c) / op.groups;
}

void describe(measure::ReferenceArguments& args, const Pool& op) {
  describe_window(args, op);
  args.task = op.maximum ? measure::Task::maxpool : measure::Task::avgpool;
  args.zero_border = op.zero_border;
  args.pools_back = op.is_gradient;
}

void describe(measure::ReferenceArguments& args, const Norm& op) {
  args.task = measure::Task::norm;
  args.is_gradient = op.is_gradient;
  std::ranges::copy(op.shared_extents(), args.box);
}

}  // namespace

KernelSource reference_source(Type input) {
  return {
      "reference",
      fmt::format("#include \"measure/reference.cuh\"\n"
                  "namespace ws::measure {{\n"
                  "WS_KERNEL(reference, ReferenceArguments, kThreads, 1) {{ Reference<Type::{}>(arguments).run(); }}\n"
                  "}}\n",
                  name_of(storage_of(input)))};
}

Edges kernel_reference(Device& device, Queue& queue, const Problem& p, const expected::Rules& rules,
                       const OperandSet& inputs) {
  Edges edges(device, queue, p);
  const std::vector<Operand>& outputs = edges.low.operands();
  measure::ReferenceArguments args{.rules = rules};
  std::visit([&](const auto& op) { describe(args, op); }, p.op);
  std::copy(outputs[0].extents.begin(), outputs[0].extents.end(), args.shape);
  for (const Operand& operand : inputs.operands()) {
    const Slot slot = operand.slot;
    if (operand.is_output || slot == kMoments) continue;
    (slot == kFirst        ? args.first
     : slot == kSecond     ? args.second
     : slot == kC          ? args.c
     : slot == kNormWeight ? args.weight
                           : args.fused[slot - kFirstFused]) = tensor_of(inputs, operand);
  }
  for (size_t i = 0; i < outputs.size() && outputs[i].slot < kMoments; ++i)
    args.low[i] = tensor_of(edges.low, outputs[i]), args.high[i] = tensor_of(edges.high, outputs[i]);
  std::vector regions{inputs.region(), edges.low.region(), edges.high.region()};
  Buffer statistics;
  if (p.norm() && outputs[0].elements() > 0) {
    const std::vector<expected::SetStatistics> sets = Statistician(&device, queue, p, inputs).of_sets();
    statistics = Buffer(device, std::span(sets).size_bytes());
    queue.upload(statistics.address(), {reinterpret_cast<const char*>(sets.data()), statistics.bytes()});
    args.weight_type = p.vector_type();
    args.norm = norm_rules_for(p);
    args.statistics = statistics.address();
    regions.push_back(statistics.region());
  }
  device.launch({*device.kernel(reference_source(p.dtype)), measuring_grid(device, outputs[0].elements()), &args,
                 regions, queue.stream()});
  if (p.norm()) queue.wait();  // before the statistics are freed
  return edges;
}

}  // namespace ws
