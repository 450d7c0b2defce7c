// The direct family: kernels whose threads each make whole sums in registers, with no tiles.
#pragma once
#include "families/family.hpp"

namespace ws::pool {
Proposal propose(const Request& request);
}

namespace ws::depthwise {
Proposal propose(const Request& request);
}

namespace ws::dots {
Proposal propose(const Request& request);
}
