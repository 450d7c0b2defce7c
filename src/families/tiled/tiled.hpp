// The parts of the mma and simt families. They share a kernel, which takes any strides, and differ in its multiply.
#pragma once
#include "abi/tiled.hpp"
#include "lowering/implicit_gemm.hpp"
#include "plan/family.hpp"

namespace ws::tiled {

struct Option {
  Config config;
  int alignment = 1, swizzle = 1, slices = 1;
  bool early = false;
  Estimate estimate;
};

struct Tiling {
  i64 tiles_m, tiles_n, matrices, steps, tiles;

  Tiling(const ImplicitGemm& gemm, const Config& c)
      // Each group of rows may end in a part of a tile.
      : tiles_m(gemm.group_axis == GroupAxis::m ? std::min(gemm.m, gemm.m / c.tile_m + gemm.batch)
                                                : ceil_div<i64>(gemm.m, c.tile_m)),
        tiles_n(ceil_div<i64>(gemm.n, c.tile_n)),
        matrices(gemm.group_axis == GroupAxis::m ? 1 : gemm.batch),
        steps(ceil_div<i64>(gemm.k, c.tile_k)),
        tiles(matrices * tiles_m * tiles_n) {}
};

/// The product, with the type that the kernel multiplies as its input. For quantised operands that holds their values,
/// or with scales for blocks it is tf32.
ImplicitGemm lower_for_threads(const Request& request);

/// Left free, the compiler spends all its registers on fetching an FMA's factors early.
int register_limit(const Config& c);
/// A short sum never reaches the last stages, whose memory can then hold more blocks.
Layout used_layout(Config c, i64 steps);
int resident_blocks(const Config& c, i64 steps, const Target& target);
Estimate estimate_of(const ImplicitGemm& gemm, const Option& option, const Target& target);

/// The workspace of a sum that is split in one kernel.
size_t serial_bytes(const Tiling& tiling, const Config& c, i64 slices);
void emit(const Request& request, const Option& option, RecipeBuilder& builder);

}  // namespace ws::tiled
