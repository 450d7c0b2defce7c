// The kernel of the mma and simt families, which differ only in their multiply. A block takes one tile: all its
// threads gather stages ahead, multiply, and pass the accumulators through shared memory so that stores coalesce.
#pragma once
#include "epilogue/handover.cuh"
#include "epilogue/scatter.cuh"
#include "load/converting.cuh"
#include "load/gather.cuh"
#include "ptx/sync.cuh"

namespace ws::tiled {

template <Config C, class Multiply>
class Kernel {
 public:
  static constexpr Layout kLayout{C};
  using Args = Arguments<RealOf<C.input>>;

  WS_DEVICE explicit Kernel(const Args& args) : args_(args), work_(args.order.at(ptx::block_index())) {}

  WS_DEVICE void run() {
    if constexpr (C.group_axis != GroupAxis::none) {
      if (!find_group()) return;
    }
    const int warp = ptx::thread_index() / 32 - warp_k_ * C.warps_m * C.warps_n;
    Multiply multiply(warp / C.warps_n, warp % C.warps_n, ptx::thread_index() % 32);
    main_loop(multiply);
    if constexpr (C.serial) finish_serially(multiply);
    else if constexpr (kDirect) finish_directly(multiply);
    else finish_in_strips(multiply);
  }

 private:
  using Acc = AccumulatorOf<C.input, C.result.wide>;
  static constexpr int kStageBytes = kLayout.stage_bytes, kABytes = kLayout.a.bytes, kAccPitch = kLayout.acc_pitch;
  static constexpr int kThreads = kLayout.threads, kRows = 16 * C.warps_m, kRun = C.result.vector;
  static constexpr int kPart = smaller(kRun, 16 / int(sizeof(Acc)));
  using Part = Pack<Acc, kPart>;
  static constexpr bool kLags = C.tensor_cores && C.input == Type::f64;  ///< see WarpDoubles
  /// Few warps wait at each barrier together, so their loop is worth a second copy that has no branches.
  static constexpr bool kPeels =
      kLags || (!C.tensor_cores && C.warps_k > 1 && C.input == Type::f32 && C.a.k == Index::flat);
  /// A thread's accumulators already come in whole accesses, and there are too few steps in the epilogue for a copy of
  /// each to matter.
  static constexpr bool kDirect =
      C.warps_k == 1 && Multiply::kRun == kRun && kRun * bytes_of(C.result.chain.out) == 16 && C.result.chain.size <= 2;

  static constexpr bool kCutsRows = C.group_axis == GroupAxis::m, kCutsTerms = C.group_axis == GroupAxis::k;

  /// Walks the offsets to this block's group. The grid has tiles for any offsets, so there may be none.
  WS_DEVICE bool find_group() {
    const int extent = kCutsRows ? args_.result.rows.size : args_.extras.k;
    ptx::griddepcontrol_wait();
    for (int group = 0; group < args_.extras.groups; ++group) {
      group_start_ = group_end_;
      group_end_ = group_end(ptx::load_global<int>(args_.extras.offsets + 4 * i64(group)), group_start_, extent);
      const int tiles = ceil_div(group_end_ - group_start_, kCutsRows ? C.tile_m : C.tile_k);
      if (kCutsRows ? work_.tile_m < tiles : work_.batch == group) {
        work_.batch = group;
        if (kCutsTerms) work_.k_blocks = tiles;
        return true;
      }
      if (kCutsRows) work_.tile_m -= tiles;
    }
    return false;
  }

  WS_DEVICE int top_row() const { return (kCutsRows ? group_start_ : 0) + work_.tile_m * C.tile_m; }
  WS_DEVICE int rows_end() const { return kCutsRows ? group_end_ : args_.result.rows.size; }
  WS_DEVICE int term_at(int k_block) const {
    return (kCutsTerms ? group_start_ : 0) + (work_.first_k_block + k_block) * C.tile_k;
  }

  template <bool IsA>
  WS_DEVICE auto gather(const Source& source, const ScaleSource& scales, int first) const {
    if constexpr (C.converts(IsA ? C.a_stored : C.b_stored))
      return ConvertingGather<C, IsA>(source, scales, work_.batch, first);
    else return Gather<C, IsA>(source, work_.batch, first);
  }

  WS_DEVICE void main_loop(Multiply& multiply) const {
    auto a = gather<true>(args_.a, args_.extras.a, top_row());
    auto b = gather<false>(args_.b, args_.extras.b, work_.tile_n * C.tile_n);
    if constexpr (kCutsTerms) {
      a.stop_at(group_end_);
      b.stop_at(group_end_);
    }
    constexpr u32 kAPart = kLayout.a.offset(0, C.tile_k / C.warps_k),
                  kBPart = kLayout.b.offset(0, C.tile_k / C.warps_k);
    const u32 a_part = warp_k_ * kAPart, b_part = kABytes + warp_k_ * kBPart;
    ptx::griddepcontrol_wait();
    if (args_.early) ptx::launch_dependents();
    // The first turns only load. After them, each refills the stage that the turn before used.
    int slot = 0, ahead = 0;
    const auto turn = [&](bool loads, bool multiplies) {
      const u32 filling = shared_ + slot * kStageBytes;
      slot = slot + 1 == C.stages ? 0 : slot + 1;
      const u32 ready = shared_ + slot * kStageBytes, ready_a = ready + a_part, ready_b = ready + b_part;
      if (multiplies) {
        if constexpr (C.async) ptx::cp_async_wait<C.stages - 2>();  // fault: cp-async-wait
        ptx::sync_block();
      }
      // Apart, each operand's loads hide behind other multiplies.
      if (loads) a.start(filling, term_at(ahead));
      if constexpr (kLags) {
        if (multiplies) multiply.begin(ready_a, ready_b);
      }
      if (loads) b.start(filling + kABytes, term_at(ahead));
      if constexpr (C.async) ptx::cp_async_commit();
      if (multiplies) multiply.multiply(ready_a, ready_b);  // fault: multiply
      if (loads) {
        a.finish(filling);
        b.finish(filling + kABytes);
      }
      ++ahead;
    };
    WS_NO_UNROLL
    while (ahead < work_.k_blocks + C.stages - 1) {
      if (kPeels && ahead == C.stages - 1) {
        // Here the compiler can put the loads' arithmetic in the waits between multiplies.
        WS_NO_UNROLL
        while (ahead < work_.k_blocks) turn(true, true);
      }
      turn(ahead < work_.k_blocks, ahead >= C.stages - 1);
    }
    ptx::launch_dependents();
    if constexpr (kLags) multiply.drain();
  }

  WS_DEVICE static void add(Part& total, const Part& part) {
    WS_UNROLL
    for (int i = 0; i < kPart; ++i) total.v[i] += part.v[i];
  }

  WS_DEVICE u32 acc_at(int row, int column) const {
    const u32 row_start = shared_ + row * kAccPitch;  // fault: strip-address
    return row_start + column * int(sizeof(Acc));
  }

  template <int N>
  WS_DEVICE void put(int row, int column, const Pack<Acc, N>& run) const {
    if constexpr (C.result.along_rows) {
      WS_UNROLL
      for (int i = 0; i < N; ++i) ptx::store_shared(acc_at(row, column + i), run.v[i]);
    } else {
      ptx::store_shared(acc_at(row, column), run);
    }
  }

  WS_DEVICE void finish_in_strips(const Multiply& multiply) const {
    WS_NO_UNROLL
    for (int strip = 0; strip < Multiply::kStrips; ++strip) {
      ptx::sync_block();
      // Registers need constant indices; the rest of the loop is kept as one copy.
      WS_UNROLL
      for (int i = 0; i < Multiply::kStrips; ++i) {
        if (i != strip) continue;  // fault: own-strip
        multiply.for_each_run(i,
                              [&](int row, int column, const auto& run) { put(warp_k_ * kRows + row, column, run); });
      }
      ptx::sync_block();
      flush(strip, work_.slice, [&](int row, int column) {
        Part total = ptx::load_shared<Part>(acc_at(row, column));
        WS_UNROLL
        for (int i = 1; i < C.warps_k; ++i) add(total, ptx::load_shared<Part>(acc_at(i * kRows + row, column)));
        return total;
      });
    }
  }

  WS_DEVICE void finish_directly(const Multiply& multiply) const {
    const int plane = work_.slice * args_.order.batches.value + work_.batch;
    WS_UNROLL
    for (int strip = 0; strip < Multiply::kStrips; ++strip)
      multiply.for_each_run(strip, [&](int row, int column, const auto& run) {
        row += top_row() + strip * kRows;
        column += work_.tile_n * C.tile_n;
        if (row < rows_end() && column < args_.result.columns)
          Scatter<C.input, C.result>(args_.result, plane, column).finish(row, run.v);
      });
  }

  WS_DEVICE void finish_serially(Multiply& multiply) const {
    constexpr i64 kTileBytes = i64(C.tile_m) * C.tile_n * sizeof(Acc);
    const i64 tile = (i64(work_.batch) * args_.order.tiles_m + work_.tile_m) * args_.order.tiles_n + work_.tile_n;
    const auto at = [&](int slice, int row, int column) {
      return args_.partials + (tile * args_.slices + slice) * kTileBytes + (row * C.tile_n + column) * sizeof(Acc);
    };
    WS_UNROLL
    for (int strip = 0; strip < Multiply::kStrips; ++strip)
      multiply.for_each_run(strip, [&](int row, int column, const auto& run) {
        ptx::store_global(at(work_.slice, strip * kRows + row, column), run);
      });
    if (!is_last_to_arrive(args_.flags + 8 * tile * args_.slices, work_.slice, args_.slices, shared_)) return;
    WS_NO_UNROLL
    for (int strip = 0; strip < Multiply::kStrips; ++strip) {
      flush(strip, 0, [&](int row, int column) {
        Part total{};
        for (int slice = 0; slice < args_.slices; ++slice)
          add(total, ptx::load_global<Part>(at(slice, strip * kRows + row, column)));
        return total;
      });
    }
  }

  /// `read(row, column)` gives some of the strip's accumulators.
  template <class Read>
  WS_DEVICE void flush(int strip, int slice, const Read& read) const {
    constexpr int kAcross = C.tile_n / kRun;
    const int plane = slice * args_.order.batches.value + work_.batch;
    const int first_row = top_row() + strip * kRows, first_column = work_.tile_n * C.tile_n;
    WS_NO_UNROLL
    for (int i = ptx::thread_index(); i < kRows * kAcross; i += kThreads) {
      const int row = C.result.along_rows ? i % kRows : i / kAcross;
      const int column = (C.result.along_rows ? i / kRows : i % kAcross) * kRun;
      if (first_row + row >= rows_end()) continue;                  // fault: row-edge
      if (first_column + column >= args_.result.columns) continue;  // fault: column-edge
      Acc acc[kRun];
      WS_UNROLL
      for (int first = 0; first < kRun; first += kPart) {
        const Part part = read(row, column + first);
        WS_UNROLL
        for (int e = 0; e < kPart; ++e) acc[first + e] = part.v[e];
      }
      Scatter<C.input, C.result>(args_.result, plane, first_column + column).finish(first_row + row, acc);
    }
  }

  const Args& args_;
  Work work_;
  int group_start_ = 0, group_end_ = 0;
  const u32 shared_ = ptx::shared_base();
  const int warp_k_ = C.warps_k == 1 ? 0 : ptx::thread_index() / (32 * C.warps_m * C.warps_n);
};

}  // namespace ws::tiled
