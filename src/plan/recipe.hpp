// How to run a problem, as plain data: strategies write recipes, and the devices carry them out.
#pragma once
#include <cstddef>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "problem/operands.hpp"

namespace ws {

/// The few generated lines that configure a kernel; they include the rest from kernels/.
struct KernelSource {
  std::string entry, text;
};

/// A tensor map, less its address. Axes are listed from the contiguous one outwards.
struct MapSpec {
  int element_bytes = 0, rank = 0;
  std::array<i64, 5> extents{}, strides{};  ///< strides are in bytes; the first is implied
  std::array<int, 5> box{};                 ///< for im2col: channels, pixels
  int swizzle = 0;                          ///< bytes in a swizzled row

  bool im2col = false;
  /// Windows start from `lower` to the image's last position plus `upper`, `step` apart. Without im2col, a box takes
  /// one in every `step` of the positions that it spans. All three begin at the second axis.
  std::array<int, 3> lower{}, upper{}, step{1, 1, 1};

  bool rounds_to_tf32 = false;  ///< as it loads; the tensor cores would cut instead
  i64 base = 0;                 ///< bytes from the operand's address
};

struct Grid {
  i64 blocks = 0;
  int threads = 0, cluster = 1, shared_bytes = 0;
  int spare_bytes = 0;  ///< more shared memory, which a dependent launch asks for and no kernel touches
  /// Its loads take many part-used lines of L1. Beside the kernel before it, it would get only what that one's shared
  /// memory leaves, so it waits for the multiprocessor to be free.
  bool needs_l1 = false;
};

/// One launch. Its arguments are complete but for the operands' addresses.
struct Pass {
  struct Pointer {
    size_t offset;  ///< of an Address in the arguments, to which the operand's is added
    Slot slot;
    i64 base = 0;                 ///< bytes from the operand's address
    std::optional<i64> prepared;  ///< for what a constant pass writes, bytes from the start of a prepared buffer
  };
  struct Map {
    size_t offset;
    Slot slot;
    MapSpec spec;
    std::optional<i64> prepared;
  };

  /// For a kernel that works in tiles. It is for explaining and predicting, and no launch reads it.
  struct Work {
    i64 units = 0;    ///< tiles, times slices
    i64 steps = 0;    ///< of a unit's sum
    double fill = 1;  ///< the share of their multiplies that falls inside the product
  };

  /// It runs in a call that has no prepared buffer; in one that has; and to prepare that. The last makes it a constant
  /// pass: it reads only the weights, and no pass writes anything else to its buffers.
  struct When {
    bool unprepared = true, prepared = true, preparing = false;
  };

  KernelSource source;
  Grid grid;
  Work work;
  /// What rounding transformed operands adds to the variance of its sums, as a share of that. The checker allows for
  /// it.
  double rounding_variance = 0;
  When when;
  std::vector<std::byte> arguments;
  std::vector<Pointer> pointers;
  std::vector<Map> maps;
};

/// For an Address among a pass's arguments, which are bytes.
inline void add_to_address(std::byte* field, Address added) {
  Address address = 0;
  std::memcpy(&address, field, sizeof(address));
  address += added;
  std::memcpy(field, &address, sizeof(address));
}

constexpr size_t kMaxArgumentBytes = 4096;

struct Recipe {
  std::vector<Pass> passes;
  size_t workspace_bytes = 0;
  size_t prepared_bytes = 0;  ///< for a caller to keep what the constant passes write
  size_t main_pass = 0;       ///< others pack its operands, or finish its sums
};

}  // namespace ws
