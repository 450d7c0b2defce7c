// The configuration, shared-memory layout and arguments of the kernels whose threads gather their own tiles: the mma
// and simt families.
#pragma once
#include "abi/quantised.hpp"
#include "abi/tiles.hpp"
#include "abi/views.hpp"

namespace ws::tiled {

struct Config {
  Type input = Type::f16;
  bool tensor_cores = false;
  bool async = false;  ///< the GPU has cp.async
  int tile_m = 0, tile_n = 0, tile_k = 0;
  int warps_m = 1, warps_n = 1;
  int warps_k = 1;  ///< warps that each take a part of every k-block, and add their accumulators through shared memory
  int stages = 2;
  int instruction_k = 0;  ///< on tensor cores
  SourceForm a, b;
  ResultForm result;
  bool serial = false;  ///< of the blocks that split a sum, the last to finish adds it up
  /// An operand that is stored in another type than the input is converted on its way to shared memory, unless both
  /// are integers.
  StoredForm a_stored{input}, b_stored{input};
  bool words = false;  ///< such operands are contiguous along k, and aligned to 4 bytes
  GroupAxis group_axis = GroupAxis::none;

  WS_INLINE constexpr bool converts(const StoredForm& form) const { return form.type != input && !is_integer(input); }
};

/// One operand's part of a stage. Rows are padded by what a row gives to one access, which spreads them over the banks.
struct SharedTile {
  bool k_major;
  int element, pitch, bytes;

  /// Only a tile that lies as its source does can be copied asynchronously. But ldmatrix transposes only 16-bit values,
  /// and FMAs take narrower values than 32 bits only along m or n.
  WS_INLINE constexpr SharedTile(const Config& c, const SourceForm& form, int extent)
      : k_major(c.tensor_cores ? form.k_major || !(is_half(c.input) || c.input == Type::f64)
                               : form.k_major && bytes_of(c.input) >= 4),
        element(bytes_of(c.input)),
        pitch((k_major ? c.tile_k : extent) * element + (c.tensor_cores && c.input == Type::f64 ? 32 : 16)),
        bytes(pitch * (k_major ? extent : c.tile_k)) {}

  WS_INLINE constexpr u32 offset(int outer, int inner) const {
    return k_major ? outer * pitch + inner * element : inner * pitch + outer * element;
  }
};

struct Layout {
  SharedTile a, b;
  int threads, stage_bytes;
  int acc_pitch;  ///< bytes in a row of accumulators, on their way out; the padding spreads a warp's accesses over the
                  ///< banks
  int total;

  WS_INLINE constexpr explicit Layout(const Config& c)
      : a(c, c.a, c.tile_m),
        b(c, c.b, c.tile_n),
        threads(32 * c.warps_m * c.warps_n * c.warps_k),
        stage_bytes(a.bytes + b.bytes),
        acc_pitch((c.tile_n + (c.result.along_rows ? 1 : 8)) * accumulator_bytes(c.input, c.result)),
        total(larger(c.stages * stage_bytes, 16 * c.warps_m * c.warps_k * acc_pitch)) {}
};

template <class Real>
struct Arguments {
  TileOrder order;
  Source a, b;
  Result<Real> result;
  /// For a serial split: [tiles, slices] of 8 bytes, and [tiles, slices, tile_m, tile_n] of sums.
  Address flags = 0, partials = 0;
  int slices = 1;
  /// The next kernel may start before the main loop. If it is like this one and a multiprocessor has room for several
  /// blocks, they would crowd onto those that are idle then.
  bool early = false;
  ProductExtras extras;
};

}  // namespace ws::tiled
