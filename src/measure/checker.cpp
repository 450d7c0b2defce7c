#include "measure/checker.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "problem/prologue.hpp"

namespace ws {
namespace {

/// How far a norm's result near zero may be off in f32, on test data.
constexpr double kNormSlack = 0x1p-18;

/// For a small problem, the host is quicker than compiling the reference kernel.
bool is_small(const Problem& problem) { return std::max(problem.flops(), 20 * bytes_moved(problem)) <= 1e8; }

bool host_is_quicker(Device& device, const Problem& problem) {
  return device.is_emulator() || (is_small(problem) && !device.loaded(reference_source(reference_input(problem))));
}

/// What a product loses before it is summed, relative to its size.
double product_error(const Problem& problem) {
  if (!problem.multiplies()) return 0;
  if (problem.dtype == Type::tf32 || is_fp8(problem.summed_as())) return 0x1p-10;
  return problem.dtype == Type::tf32x3 ? 0x1p-19 : 0;
}

/// With math=fast, taps that were added together are rounded to the filter's type.
double folding_error(const Problem& problem) {
  const bool upsamples =
      problem.conv() && std::ranges::any_of(problem.conv()->axes, [](const WindowAxis& a) { return a.upsample > 1; });
  if (!problem.fast_math || !upsamples || !is_half(problem.dtype)) return 0;
  return problem.dtype == Type::f16 ? 0x1p-11 : 0x1p-8;
}

/// Winograd's error in a sum comes from its neighbours' terms too. In test data all terms are independent and alike, so
/// it is noise of a known size, and far below the worst case.
double transform_noise(const Problem& problem, Data data, double rounding_variance) {
  constexpr double kDeviations = 7;
  const std::vector<Operand> operands = all_operands(problem);
  return kDeviations *
         std::sqrt(rounding_variance * double(problem.terms()) * mean_square(problem, operands[kFirst], data) *
                   mean_square(problem, operands[kSecond], data));
}

std::string place_of(const Operand& operand, i64 offset) {
  if (offset < 0) return fmt::format("{} elements before its start", -offset);
  if (offset >= operand.span()) return fmt::format("{} elements past its end", offset - operand.span() + 1);
  std::vector<size_t> axes(operand.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::sort(axes.begin(), axes.end(), [&](size_t a, size_t b) { return operand.strides[a] > operand.strides[b]; });
  std::vector<i64> at(axes.size());
  for (const size_t axis : axes) {
    if (operand.shape[axis] > 1) at[axis] = std::min(offset / operand.strides[axis], operand.shape[axis] - 1);
    offset -= at[axis] * operand.strides[axis];
  }
  return fmt::format("{} [{}]", offset == 0 ? "at" : "in the gap after", fmt::join(at, ", "));
}

}  // namespace

expected::Rules rules_for(const Problem& problem, Data data, double rounding_variance) {
  expected::Rules rules{problem.summed_as(), problem.chain(), problem.scalars()};
  rules.sum_error =
      (4 + std::sqrt(double(problem.terms()))) * rules.epsilon() + product_error(problem) + folding_error(problem);
  if (rounding_variance > 0) rules.sum_noise = transform_noise(problem, data, rounding_variance);
  if (is_integer(rules.input)) rules.exact_below = infinity();
  else if (data == Data::integers) rules.exact_below = 2 / rules.epsilon();
  return rules;
}

Checker::Checker(Device& device, Queue& queue, const Problem& problem, By by)
    : problem_(problem),
      on_host_(by == By::cpu || (by == By::size && host_is_quicker(device, problem))),
      device_(device),
      queue_(queue),
      kernels_(device, queue),
      outputs_(device, queue, outputs_of(problem), problem.align) {
  for (const Data data : {Data::integers, Data::normal}) {
    const OperandSet inputs(device, queue, inputs_of(problem), problem.align);
    kernels_.fill(inputs, problem, data, 1);
    edges_for(cases_.emplace_back(Case{data, inputs}), 0);
  }
  queue.wait();
}

const Edges& Checker::edges_for(const Case& test, double rounding_variance) const {
  if (!test.edges.contains(rounding_variance)) {
    const expected::Rules rules = rules_for(problem_, test.data, rounding_variance);
    const auto reference = on_host_ ? cpu_reference : kernel_reference;
    test.edges.emplace(rounding_variance, problem_.prologue ? composed_reference(test, rounding_variance)
                                                            : reference(device_, queue_, problem_, rules, test.inputs));
    if (problem_.norm() && problem_.norm()->is_affine)
      statistician(test).expect_affine_gradients(test.edges.at(rounding_variance));
  }
  return test.edges.at(rounding_variance);
}

Statistician Checker::statistician(const Case& test) const {
  return {on_host_ ? nullptr : &device_, queue_, problem_, test.inputs};
}

Edges Checker::composed_reference(const Case& test, double rounding_variance) const {
  const auto reference = on_host_ ? cpu_reference : kernel_reference;
  const Problem norm = prologue_alone(problem_), conv = after_prologue(problem_);
  Addresses addresses{};
  for (const Operand& operand : inputs_of(norm))
    addresses[operand.slot] = test.inputs.addresses()[slot_in_whole(operand)];
  expected::Rules exact = rules_for(norm, test.data);
  exact.has_width = false;
  const Edges normalised = reference(device_, queue_, norm, exact, test.inputs.as(inputs_of(norm), addresses));
  addresses = test.inputs.addresses();
  addresses[kFirst] = normalised.low.addresses()[kOut];
  const OperandSet inputs = test.inputs.as(inputs_of(conv), addresses, &normalised.low);

  expected::Rules rules = rules_for(conv, test.data, rounding_variance);
  rules.sum_noise *=
      std::sqrt(mean_square(queue_, inputs, kFirst) / mean_square(conv, inputs.operands()[kFirst], test.data));
  // A kernel may round the norm's result the other way.
  rules.sum_error += problem_.dtype == Type::f16 ? 0x1p-10 : 0x1p-7;
  rules.sum_noise +=
      kNormSlack * double(conv.terms()) * std::sqrt(mean_square(conv, inputs.operands()[kSecond], test.data));
  rules.exact_below = 0;
  Edges edges = reference(device_, queue_, conv, rules, inputs);
  queue_.wait();  // before the norm's result is freed
  return edges;
}

std::vector<KernelSource> Checker::sources(const Problem& problem) {
  std::vector<KernelSource> sources = DataKernels::sources();
  if (!is_small(problem)) sources.insert(sources.begin(), reference_source(reference_input(problem)));
  if (!is_small(problem) && reference_input(problem) != problem.dtype) sources.push_back(expand_source());
  if (!is_small(problem) && (problem.norm() || problem.prologue || problem.ends_in_moments()))
    sources.push_back(statistics_source());
  return sources;
}

std::optional<std::string> Checker::check(const Executable& executable) const {
  const Buffer workspace(device_, executable.workspace_bytes() + OperandSet::kGuardBytes);
  for (const Case& test : cases_) {
    const Edges& edges = edges_for(test, executable.rounding_variance());
    Addresses addresses = test.inputs.addresses();
    for (const Operand& output : outputs_.operands()) addresses[output.slot] = outputs_.addresses()[output.slot];
    addresses[kWorkspace] = workspace.address();
    outputs_.poison(queue_);
    queue_.set(workspace.address(), expected::kPoison, workspace.bytes());
    executable.run(addresses, queue_.stream());
    for (const Operand& output : outputs_.operands()) {
      // Those of a step are of the result that is stored, which has been found right by now.
      if (output.slot == kMoments) statistician(test).expect_moments(outputs_, edges);
      const DataKernels::Mismatches found = kernels_.compare(output, outputs_, edges.low, edges.high);
      if (found.count > 0) return describe(test.data, edges, output, found);
    }
  }
  const std::string guard =
      queue_.download(workspace.address() + executable.workspace_bytes(), OperandSet::kGuardBytes);
  if (guard.find_first_not_of(char(expected::kPoison)) != std::string::npos)
    return "it wrote past the end of its workspace";
  return std::nullopt;
}

std::string Checker::describe(Data data, const Edges& edges, const Operand& operand,
                              DataKernels::Mismatches found) const {
  const size_t element = bytes_of(operand.type);
  const auto value_in = [&](const OperandSet& set) -> std::string {
    const std::string bytes = queue_.download(set.addresses()[operand.slot] + found.first * element, element);
    if (!is_integer(operand.type) && bytes == std::string(element, char(expected::kPoison))) return "unwritten";
    u64 bits = 0;
    std::memcpy(&bits, bytes.data(), element);
    return fmt::to_string(from_bits(operand.type, bits));
  };
  const std::string low = value_in(edges.low), high = value_in(edges.high);
  return fmt::format("on {} data, {} of {}'s {} elements are wrong; the first, {}, is {} and should be {}",
                     data == Data::integers ? "integer" : "random", found.count, operand.name, operand.elements(),
                     place_of(operand, found.first), value_in(outputs_), low == high ? low : low + " to " + high);
}

}  // namespace ws
