#include <algorithm>
#include <numeric>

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

/// Makes `tensor` stand for the true values of A or B, which lie in what it returns.
Buffer expand(Device& device, Queue& queue, const Problem& p, const OperandSet& inputs, bool is_a,
              measure::Tensor& tensor) {
  const Gemm& op = *p.gemm();
  const Operand& stored = *find_operand(inputs.operands(), is_a ? kFirst : kSecond);
  const int outer = is_a ? 3 : 4, depth = is_a ? 4 : 3;
  measure::ExpandArguments args{.from = {tensor.address, {stored.steps[0], stored.steps[outer], stored.steps[depth]}},
                                .type = is_a ? p.dtype : p.b_type(),
                                .batch = stored.extents[0],
                                .outer = stored.extents[outer],
                                .k = op.k};
  if (const Operand* scales = find_operand(inputs.operands(), is_a ? kScaleA : kScaleB)) {
    args.scales = {inputs.addresses()[scales->slot], {scales->steps[0], scales->steps[3], scales->steps[2]}};
    args.scale_type = scales->type;
    args.outer_block = (is_a ? op.a_block : op.b_block).outer;
    args.k_block = (is_a ? op.a_block : op.b_block).k;
  }
  const i64 count = args.batch * args.outer * args.k;
  Buffer values(device, std::max(count, 1L) * sizeof(float));
  args.to = values.address();
  const std::array regions{inputs.region(), values.region()};
  device.launch({*device.kernel(expand_source()), measuring_grid(device, count), &args, regions, queue.stream()});
  tensor = {args.to, {args.batch > 1 ? args.outer * args.k : 0}};
  tensor.strides[outer] = args.k;
  tensor.strides[depth] = 1;
  return values;
}

/// The plain product that one group is.
measure::ReferenceArguments of_group(measure::ReferenceArguments args, const Problem& p, i64 group, i64 start,
                                     i64 end) {
  const bool cuts_rows = p.gemm()->group_axis == GroupAxis::m;
  const auto move = [&](measure::Tensor& tensor, Type type, int axis) {
    tensor.address += (group * tensor.strides[0] + (axis < 0 ? 0 : start * tensor.strides[axis])) * bytes_of(type);
  };
  const int rows = cuts_rows ? 3 : -1;
  move(args.first, reference_input(p), cuts_rows ? 3 : 4);
  move(args.second, reference_input(p), cuts_rows ? -1 : 3);
  move(args.c, p.out, rows);
  for (int i = 0; i < args.rules.chain.tensor_count; ++i) move(args.fused[i], args.rules.chain.tensors[i].type, rows);
  for (measure::Tensor& edge : args.low) move(edge, p.out, rows);
  for (measure::Tensor& edge : args.high) move(edge, p.out, rows);
  args.shape[0] = 1;
  (cuts_rows ? args.shape[3] : args.depth) = end - start;
  return args;
}

/// The first launch for pooling's gradient. `args` gain the place of its notes.
measure::ReferenceArguments noting_windows(measure::ReferenceArguments& args, const Operand& dy, Address notes) {
  args.windows.address = notes;
  std::exclusive_scan(dy.extents.rbegin(), dy.extents.rend(), std::rbegin(args.windows.strides), 1L, std::multiplies());
  measure::ReferenceArguments first = args;
  first.notes_windows = true;
  std::ranges::copy(dy.extents, first.shape);
  return first;
}

}  // namespace

Type reference_input(const Problem& problem) {
  return problem.gemm() && problem.gemm()->is_quantised() ? Type::f32 : problem.dtype;
}

KernelSource expand_source() {
  return {"expand",
          "#include \"measure/expand.cuh\"\n"
          "namespace ws::measure {\n"
          "WS_KERNEL(expand, ExpandArguments, kThreads, 1) { run(arguments); }\n"
          "}\n"};
}

std::vector<i64> group_bounds(Queue& queue, const Gemm& op, const OperandSet& inputs) {
  const std::string bytes = queue.download(inputs.addresses()[kOffsets], op.groups * sizeof(int));
  std::vector<int> offsets(op.groups);
  std::memcpy(offsets.data(), bytes.data(), bytes.size());
  std::vector<i64> bounds{0};
  for (const i64 offset : offsets)
    bounds.push_back(std::clamp(offset, bounds.back(), op.group_axis == GroupAxis::m ? op.m : op.k));
  return bounds;
}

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
    if (operand.is_output || slot == kMoments || slot >= kScaleA) continue;
    (slot == kFirst        ? args.first
     : slot == kSecond     ? args.second
     : slot == kC          ? args.c
     : slot == kNormWeight ? args.weight
                           : args.fused[slot - kFirstFused]) = tensor_of(inputs, operand);
  }
  for (size_t i = 0; i < outputs.size() && outputs[i].slot < kMoments; ++i)
    args.low[i] = tensor_of(edges.low, outputs[i]), args.high[i] = tensor_of(edges.high, outputs[i]);
  std::vector<Region> regions = inputs.regions();
  regions.insert(regions.end(), {edges.low.region(), edges.high.region()});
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
  std::vector<Buffer> expanded;
  for (measure::Tensor* tensor : {&args.first, &args.second})
    if (reference_input(p) != p.dtype)
      regions.push_back(
          expanded.emplace_back(expand(device, queue, p, inputs, tensor == &args.first, *tensor)).region());
  const auto launch = [&](measure::ReferenceArguments part) {
    device.launch({*device.kernel(reference_source(reference_input(p))), measuring_grid(device, outputs[0].elements()),
                   &part, regions, queue.stream()});
  };
  Buffer windows;
  if (args.pools_back) {
    const Operand& dy = *find_operand(inputs.operands(), kFirst);
    windows = Buffer(device, std::max(dy.elements(), 1L) * sizeof(i64));
    regions.push_back(windows.region());
    launch(noting_windows(args, dy, windows.address()));
  }
  if (p.gemm() && p.gemm()->is_grouped()) {
    const std::vector<i64> bounds = group_bounds(queue, *p.gemm(), inputs);
    for (i64 group = 0; group < p.gemm()->groups; ++group)
      launch(of_group(args, p, group, bounds[group], bounds[group + 1]));
  } else {
    launch(args);
  }
  if (p.norm() || args.pools_back || !expanded.empty()) queue.wait();  // before the buffers are freed
  return edges;
}

}  // namespace ws
