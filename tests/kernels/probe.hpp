// The arguments of the kernels in probes.cuh.
#pragma once
#include "abi/basics.hpp"

namespace ws::probe {

constexpr int kSharedBytes = 64 << 10;

struct Arguments {
  Address in = 0, out = 0;
  u64 a = 0, b = 0;  ///< wgmma descriptors, relative to the start of shared memory
  int at[5] = {};
  u16 tap[3] = {};
  int bytes = 0;  ///< in a box
  TensorMap map = {};
};

}  // namespace ws::probe
