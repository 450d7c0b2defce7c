#include "families/direct/direct.hpp"

#include <bit>

namespace ws {
namespace {

Proposal propose_direct(const Request& request) {
  const bool pools = request.problem.is_pool();
  if (const int alignment = request.pin.get("alignment", 1); !std::has_single_bit(unsigned(alignment)))
    return {.refusals = {fmt::format("alignment is a power of two; got {}", alignment)}};
  if (request.pin.has(pools ? "pixels" : "sharers"))
    return {.refusals = {"sharers is for pooling, and pixels for convolution"}};
  if (request.pin.get("split", 1) != 1) return {.refusals = {"it cannot split a sum"}};
  return pools ? pool::propose(request) : depthwise::propose(request);
}

}  // namespace

const Family kDirect{"direct", "alignment sharers pixels split", propose_direct};

}  // namespace ws
