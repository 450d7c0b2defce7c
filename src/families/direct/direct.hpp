// The direct family: kernels that slide a window through registers, with no matrix product.
#pragma once
#include "families/family.hpp"

namespace ws::pool {
Proposal propose(const Request& request);
}

namespace ws::depthwise {
Proposal propose(const Request& request);
}
