// Matrices that warps copy with cp.async. TMA cannot read rows that are not aligned to 16 bytes, such as NCHW's planes
// of 14 x 14, and it is slow to fill the ends of short rows with zeros.
#pragma once
#include "load/matrix.cuh"
#include "load/pipeline.cuh"
#include "ptx/memory.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::hopper {

/// A warp's share of one operand's k-block: some of its lines, which run along the contiguous axis. The stage gets what
/// TMA would have put there.
template <const Config& C, Map Operand>
class WarpCopy {
 public:
  WS_DEVICE static void start(const TensorMap* maps, u32 stage, int first, KPosition at, int warp) {
    const auto& matrix = reinterpret_cast<const GatheredMatrix&>(maps[Operand]);
    const int lane = ptx::thread_index() % 32, own_line = lane / kLanes, own_byte = lane % kLanes * kBytes;
    const int begin = warp * kWarpLines, end = smaller(begin + kWarpLines, kLines);
    const int line = (kAlongK ? first : at.k) + begin + own_line,
              element = (kAlongK ? at.k : first) + own_byte / kElement;
    const int elements_left = matrix.length - element;
    int lines_left = matrix.lines - line;
    Address from = matrix.address + at.plane * matrix.plane_stride + line * matrix.pitch + i64(element) * kElement;
    const u32 corner = stage + (kIsA ? 0 : kLayout.a_bytes);
    WS_NO_UNROLL
    for (u32 group = corner + begin * kRowBytes; group < corner + end * kRowBytes; group += kGroupLines * kRowBytes) {
      WS_UNROLL
      for (int turn = 0; turn < kGroupLines; turn += kTurnLines) {
        const u32 to = group + swizzled((turn + own_line) * kRowBytes + own_byte, kRowBytes);
        WS_UNROLL
        for (int panel = 0; panel < kPanels; ++panel)
          ptx::cp_async<kBytes>(to + panel * kLines * kRowBytes, from + panel * kRowBytes,
                                turn < lines_left && panel * kRowBytes / kElement < elements_left);
        from += kTurnLines * matrix.pitch;
      }
      lines_left -= kGroupLines;
    }
  }

 private:
  static constexpr Layout kLayout{C};
  static constexpr bool kIsA = Operand == kMapA, kAlongK = kIsA ? !C.a_along_m : !C.b_along_n;
  static constexpr int kElement = bytes_of(C.input), kExtent = kIsA ? C.tile_m : C.tile_n;
  static constexpr int kBytes = C.gathering.of(Operand), kRowBytes = kIsA ? kLayout.a_row : kLayout.b_row;
  static constexpr int kLines = kAlongK ? kExtent : C.tile_k, kPanels = kAlongK ? 1 : kExtent * kElement / kRowBytes;
  static constexpr int kLanes = kRowBytes / kBytes, kTurnLines = 32 / kLanes;
  /// The swizzle repeats after 8 lines. Several copies in a group spare the loop's own instructions.
  static constexpr int kGroupLines = smaller(larger(8, 4 * kTurnLines), kLines & -kLines);
  static constexpr int kWarpLines = round_up(ceil_div(kLines, kGatheringWarps), kGroupLines);
};

template <const Config& C>
class GatheringLoader : public MatrixLoader<C> {
 public:
  using MatrixLoader<C>::MatrixLoader;

  template <class Scheduler>
  WS_DEVICE static void run_own_warps(int warp, const Params& p, const TensorMap* maps, u32 shared) {
    if (warp < 0) return;
    follow_previous_kernel();
    constexpr Layout kLayout{C};
    Pipeline<C.stages> pipeline(shared + kLayout.barriers);
    Kept held;
    WS_NO_UNROLL
    for (Scheduler scheduler(p); scheduler.has_tile(); scheduler.advance()) {
      const auto tile = scheduler.tile();
      MatrixLoader<C> a(p, tile);
      WS_NO_UNROLL
      for (int k_block = 0; k_block < tile.k_blocks; ++k_block) {
        const u32 barrier = pipeline.acquire(), stage = shared + pipeline.slot() * kLayout.stage_bytes;
        if constexpr (C.gathering.a > 0) {
          if (!held.a) WarpCopy<C, kMapA>::start(maps, stage, MatrixLoader<C>::first_row(tile), a.a_position(), warp);
        }
        if constexpr (C.gathering.b > 0) {
          if (!held.b) WarpCopy<C, kMapB>::start(maps, stage, tile.column, a.k_position(), warp);
        }
        ptx::cp_async_arrive(barrier);
        pipeline.advance();
        a.advance();
      }
      held = p.kept;
    }
    ptx::cp_async_commit();
    ptx::cp_async_wait<0>();
  }
};

}  // namespace ws::hopper
