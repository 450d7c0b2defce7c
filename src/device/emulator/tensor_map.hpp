// Tensor maps: the driver's limits on them, and which global memory a box covers.
#pragma once
#include <vector>

#include "device/emulator/machine.hpp"
#include "plan/recipe.hpp"

namespace ws::emulator {

/// Throws Error for a map that the driver would refuse.
TensorMap encode_map(const MapSpec& spec, Address address);

/// A box, as rows that follow each other in shared memory before swizzling.
struct Box {
  struct Row {
    Address address = 0;         ///< of the first byte that lies inside the tensor
    u32 skipped = 0, bytes = 0;  ///< outside the tensor at the row's start; inside it
  };

  u32 shared = 0, row_bytes = 0, swizzle = 0;
  bool rounds_to_tf32 = false;
  std::vector<Row> rows;
  Address tensor = 0;  ///< the map's own address

  u32 bytes() const { return row_bytes * u32(rows.size()); }
  u32 address_of(u32 offset) const { return swizzled(shared + offset, swizzle); }
};

Box find_box(const BoxRequest& request);

}  // namespace ws::emulator
