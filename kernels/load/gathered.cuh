// Matrices that warps copy with cp.async. TMA cannot read rows that are not aligned to 16 bytes, such as NCHW's planes
// of 14 x 14, and it is slow to fill the ends of short rows with zeros.
#pragma once
#include "load/matrix.cuh"
#include "load/pipeline.cuh"
#include "ptx/memory.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::hopper {

/// A lane's share of one operand's tile. A line runs along the contiguous axis, and the warps take groups of lines in
/// turn. The stage gets what TMA would have put there.
template <const Config& C, Map Operand>
class LaneCopies {
 public:
  WS_DEVICE LaneCopies(const TensorMap* maps, int first)
      : matrix_(reinterpret_cast<const GatheredMatrix&>(maps[Operand])), first_(first) {}

  WS_DEVICE void start(u32 stage, KPosition at, int warp) const {
    const Address plane = matrix_.address + at.plane * matrix_.plane_stride;
    const int lane = ptx::thread_index() % 32, own_line = lane / kLanes, own_byte = lane % kLanes * kBytes;
    const int line = (kAlongK ? first_ : at.k) + own_line, element = (kAlongK ? at.k : first_) + own_byte / kElement;
    const int lines_left = matrix_.lines - line, elements_left = matrix_.length - element;
    const u32 corner = stage + (kIsA ? 0 : kLayout.a_bytes);
    WS_NO_UNROLL
    for (int group = warp * kGroupLines; group < kLines; group += kGatheringWarps * kGroupLines) {
      Address from = plane + (i64(line) + group) * matrix_.pitch + i64(element) * kElement;
      WS_UNROLL
      for (int turn = 0; turn < kGroupLines; turn += kTurnLines) {
        const u32 to = corner + group * kRowBytes + swizzled((turn + own_line) * kRowBytes + own_byte, kRowBytes);
        WS_UNROLL
        for (int panel = 0; panel < kPanels; ++panel)
          ptx::cp_async<kBytes>(to + panel * kLines * kRowBytes, from + panel * kRowBytes,
                                group + turn < lines_left && panel * kRowBytes / kElement < elements_left);
        from += kTurnLines * matrix_.pitch;
      }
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
  static constexpr int kGroupLines = smaller(larger(8, (kPanels == 1 ? 4 : 1) * kTurnLines), kLines & -kLines);

  const GatheredMatrix& matrix_;
  const int first_;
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
          if (!held.a) LaneCopies<C, kMapA>(maps, MatrixLoader<C>::first_row(tile)).start(stage, a.a_position(), warp);
        }
        if constexpr (C.gathering.b > 0) {
          if (!held.b) LaneCopies<C, kMapB>(maps, tile.column).start(stage, a.k_position(), warp);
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
