#include "families/direct/direct.hpp"

#include <bit>

namespace ws {
namespace {

Proposal propose_direct(const Request& request) {
  const Op op = request.problem.op;
  if (const int alignment = request.pin.get("alignment", 1); !std::has_single_bit(unsigned(alignment)))
    return {.refusals = {fmt::format("alignment is a power of two; got {}", alignment)}};
  if (request.pin.has(op == Op::conv ? "sharers" : "pixels"))
    return {.refusals = {"sharers is for pooling and GEMM, and pixels for convolution"}};
  if (op != Op::conv && request.pin.get("split", 1) != 1) return {.refusals = {"it cannot split a sum"}};
  return (op == Op::gemm ? dots::propose : op == Op::conv ? depthwise::propose : pool::propose)(request);
}

}  // namespace

const Family kDirect{"direct", "alignment sharers pixels split", propose_direct};

}  // namespace ws
