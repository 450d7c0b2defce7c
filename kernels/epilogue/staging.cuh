// A Hopper warp's boxes in shared memory, and their way to and from global memory: through TMA, which also clips ragged
// tiles, or by direct stores. There is room for `C.staging` boxes of each plane, so a tile may take several rounds.
#pragma once
#include "epilogue/direct.cuh"
#include "ptx/tma.cuh"

namespace ws::hopper {

/// The chain's inputs have a plane each, from `first_input`. The result, and c before it, take plane 0. The chain's
/// outputs come last.
template <const Config& C, class Rows>
class Staging {
  static constexpr Layout kLayout{C};

 public:
  static constexpr int kColumns = kLayout.box_columns, kAcross = C.tile_n / kColumns;
  static constexpr int kFirstOutput = kLayout.planes - kLayout.outputs;

  WS_DEVICE static void init_barriers(u32 shared) {
    WS_UNROLL
    for (int warp = 0; warp < kLayout.consumer_warps; ++warp) ptx::mbarrier_init(barrier_of(shared, warp), 1);
  }
  WS_DEVICE static void prefetch_maps(const TensorMap* maps) {
    constexpr int kMaps = maps_for(C.chain);
    WS_UNROLL
    for (int map = kMapOut; map < kMaps; ++map)
      if (map != kMapC && !kDirect) ptx::prefetch_tensormap(maps[map]);
  }

  WS_DEVICE Staging(const Params& p, const TensorMap* maps, u32 shared, int warp, int lane)
      : p_(p),
        maps_(maps),
        start_(shared + kLayout.staging + warp * kWarpStaging),
        barrier_(barrier_of(shared, warp)),
        lane_(lane) {}

  WS_DEVICE void start_tile(const Rows& rows, int column) {
    rows_ = rows;
    column_ = column;
  }

  WS_DEVICE u32 slot(int plane, u32 box) const { return start_ + (plane * C.staging + box % C.staging) * kBoxBytes; }

  /// Asks for what the first round reads.
  WS_DEVICE void prefetch() const {
    if (reads_ahead()) fetch_round(0);
  }

  /// Returns once no store reads the box's slots, and they hold what was fetched ahead.
  WS_DEVICE void make_room(u32 box) {
    if (!reads_ahead()) {
      if (ptx::elect_sync()) ptx::tma_store_wait<C.staging - 1>();  // fault: staging-wait
      ptx::sync_warp();
    } else if (box % C.staging == 0) {
      if (C.staging < kBoxes && box > 0) fetch_round(box);
      wait_for_fetch();
    }
  }

  /// Calls `body` while plane 0 holds c. beta is a run-time argument, so c has no plane of its own; beside inputs, it
  /// takes turns with them box by box.
  template <class Body>
  WS_DEVICE void with_c(u32 box, const Body& body) {
    if constexpr (kInputs > 0) {
      fetch<kMapC, 1>(box, 1);
      wait_for_fetch();
    }
    body();
    if constexpr (kInputs > 0) {
      fetch<kMapInputs, kInputs>(box, 1);
      wait_for_fetch();
    }
  }

  WS_DEVICE void store(u32 box) const {
    if constexpr (kDirect) {
      ptx::sync_warp();
      WS_NO_UNROLL
      for (int i = 0; i <= kOutputs; ++i) {
        const int map = i == 0 ? kMapOut : kMapInputs + kInputs + i - 1;
        DirectBox<C>(p_, maps_[map], slot(i == 0 ? 0 : kFirstOutput + i - 1, box), place(box).at, lane_).store();
      }
      return;
    }
    ptx::fence_proxy_async();  // fault: proxy-fence
    ptx::sync_warp();
    if (!ptx::elect_sync()) return;
    ptx::tma_store(maps_[kMapOut], slot(0, box), place(box).at);
    WS_UNROLL
    for (int i = 0; i < kOutputs; ++i)
      ptx::tma_store(maps_[kMapInputs + kInputs + i], slot(kFirstOutput + i, box), place(box).at);
    ptx::tma_store_commit();
  }

  /// Shared memory must outlast the stores that read it.
  WS_DEVICE static void drain() {
    if (ptx::elect_sync()) ptx::tma_store_wait<0>();
  }

 private:
  static constexpr int kBoxes = kLayout.boxes, kBoxBytes = kLayout.box_bytes, kWarpStaging = kLayout.warp_staging;
  static constexpr int kInputs = kLayout.inputs, kOutputs = kLayout.outputs, kFirstInput = kLayout.first_input;
  static constexpr bool kDirect = C.direct.vector > 0;

  WS_DEVICE static u32 barrier_of(u32 shared, int warp) { return shared + kLayout.total - 8 * (warp + 1); }

  WS_DEVICE auto place(u32 box) const { return rows_.box(box / kAcross, column_ + box % kAcross * kColumns); }

  /// Whether whole rounds are fetched ahead: of the chain's inputs, or of c if it has none.
  WS_DEVICE bool reads_ahead() const { return (kInputs > 0) != (p_.scalars.beta != 0); }
  WS_DEVICE void fetch_round(u32 first) const {
    fetch<(kInputs > 0 ? kMapInputs : kMapC), larger(kInputs, 1)>(first, C.staging);
  }

  /// Starts loading some boxes of `Planes` tensors.
  template <int FirstMap, int Planes>
  WS_DEVICE void fetch(u32 first_box, u32 boxes) const {
    ptx::sync_warp();  // every lane has read what this overwrites
    if constexpr (kDirect) {
      WS_NO_UNROLL
      for (u32 i = 0; i < Planes * boxes; ++i) {
        const u32 box = first_box + i / Planes, plane = i % Planes;
        DirectBox<C>(p_, maps_[FirstMap + plane], slot(plane, box), place(box).at, lane_).load();
      }
      return;
    }
    if (!ptx::elect_sync()) return;
    ptx::tma_store_wait<0>();
    ptx::mbarrier_expect_tx(barrier_, Planes * boxes * kBoxBytes);
    WS_NO_UNROLL
    for (u32 box = first_box; box < first_box + boxes; ++box) {
      WS_UNROLL
      for (int plane = 0; plane < Planes; ++plane) {
        auto from = place(box);
        if constexpr (C.product.group_axis == GroupAxis::m) from = rows_.unclipped(from);
        if ((C.unbatched_maps >> (FirstMap + plane) & 1) != 0) from.at[sizeof(from.at) / sizeof(int) - 1] = 0;
        ptx::tma_load(slot(plane + (FirstMap == kMapC ? 0 : kFirstInput), box), maps_[FirstMap + plane], barrier_,
                      from.at);
      }
    }
  }

  WS_DEVICE void wait_for_fetch() {
    if constexpr (kDirect) return DirectBox<C>::wait();
    ptx::mbarrier_wait(barrier_, phase_);
    phase_ ^= 1;
  }

  const Params& p_;
  const TensorMap* maps_;
  const u32 start_, barrier_;
  const int lane_;
  u32 phase_ = 0;
  Rows rows_{};
  int column_ = 0;
};

}  // namespace ws::hopper
