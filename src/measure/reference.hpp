// The two references. For each element of each output, they give the lowest and highest stored values that are right.
#pragma once
#include <functional>

#include "abi/statistics.hpp"
#include "measure/operand_set.hpp"

namespace ws {

struct Edges {
  OperandSet low, high;

  Edges(Device& device, Queue& queue, const Problem& problem)
      : low(device, queue, outputs_of(problem), problem.align),
        high(device, queue, outputs_of(problem), problem.align) {}
};

/// The error bounds; docs/testing.md explains them. `rounding_variance` is a pass's.
expected::Rules rules_for(const Problem& problem, Data data, double rounding_variance = 0);

/// Sets an output's edges. `edge(index, side)` gives the bits for an element, counting over its five axes.
void upload_edges(Queue& queue, const Edges& edges, const Operand& operand,
                  const std::function<u64(size_t, int)>& edge);

/// Plain loops in f64 on the host.
Edges cpu_reference(Device& device, Queue& queue, const Problem& problem, const expected::Rules& rules,
                    const OperandSet& inputs);

/// The same from a simple kernel, for problems that the host would take too long over.
Edges kernel_reference(Device& device, Queue& queue, const Problem& problem, const expected::Rules& rules,
                       const OperandSet& inputs);
KernelSource reference_source(Type input);
/// The type of the values that it multiplies: a first kernel turns quantised operands into f32.
Type reference_input(const Problem& problem);
KernelSource expand_source();

/// Of a grouped GEMM: 0, and where each group ends.
std::vector<i64> group_bounds(Queue& queue, const Gemm& op, const OperandSet& inputs);

}  // namespace ws
