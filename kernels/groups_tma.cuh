// Narrow groups on sm_90. A block keeps its filters in registers and takes patches in turn, which TMA fetches several
// ahead and stores behind. So memory never waits for arithmetic, and threads work out few addresses.
#pragma once
#include "epilogue/patch.cuh"
#include "mma/diagonal.cuh"
#include "ptx/sync.cuh"
#include "ptx/tma.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::groups {

template <Config C>
class TmaKernel {
 public:
  using Args = TmaArguments<maps_for(C.result.chain)>;

  WS_DEVICE explicit TmaKernel(const Args& args)
      : args_(args),
        first_patch_(ptx::block_index()),
        first_channel_(args.tiles_n.pop(first_patch_) * C.tile_n),
        filters_(args, first_channel_, shared_ + args.filters_at),
        vectors_(args, channel()) {}

  WS_DEVICE void run() {
    set_up();
    u32 slot = 0, phase = 0, turn = 0;
    WS_NO_UNROLL
    for (int index = first_patch_; index < args_.patches; index += args_.patches_at_once) {
      Mma warp;
      load_vectors<kChain>(vectors_, patch(index));
      ptx::mbarrier_wait(barrier(slot), phase);
      WS_UNROLL
      for (int i = 0; i < kKChunks / 2; ++i) warp.multiply(stage(slot), 2 * i, pairs_[i]);
      if constexpr (kKChunks % 2 != 0) warp.multiply(stage(slot), kKChunks - 1, odd_);
      if constexpr (C.group < 8) redo_nans(warp, index);
      if constexpr (C.moments) moments_.start(patch(index), warp);
      finish(warp, index, slot, turn);
      ptx::fence_proxy_async();
      // The next turn writes the other boxes.
      if (leads()) ptx::tma_store_wait<0>();
      ptx::sync_block();
      if (leads()) {
        store(index, turn);
        fetch(slot, index, args_.stages);
      }
      // After the fence, which would wait for these stores.
      if constexpr (C.moments) moments_.finish(args_.carrying, index, warp_ / kChunks, channel(), args_.result.columns);
      turn ^= 1;
      if (++slot == u32(args_.stages)) {
        slot = 0;
        phase ^= 1;
      }
    }
    if (leads()) ptx::tma_store_wait<0>();
  }

 private:
  using Mma = DiagonalMma<C>;
  static constexpr Chain kChain = C.result.chain;
  static constexpr Layout kLayout{C};
  static constexpr int kChunks = kLayout.chunks, kKChunks = kLayout.k_chunks, kRows = kLayout.rows;
  static constexpr int kPlanePitch = kLayout.plane_pitch, kPatchBytes = kLayout.patch_bytes;
  static constexpr int kStageBytes = kLayout.stage_bytes, kTurnBytes = kLayout.turn_bytes;
  static constexpr int kBoxPitch = kLayout.result_bytes, kBoxBytes = C.patch_h * C.patch_w * kLayout.pixel_pitch;
  static constexpr int kT = C.window[0], kDilationD = C.dilation[0], kPlaneBytes = kLayout.span_h * kLayout.row_pitch;
  static constexpr int kInputs = kChain.inputs(), kOutputs = kChain.outputs();

  WS_DEVICE bool leads() const { return warp_ == 0 && ptx::elect_sync(); }
  WS_DEVICE OutputPatch patch(int index) const { return {args_.windows, index, C.patch_h, C.patch_w}; }
  WS_DEVICE u32 stage(u32 slot) const { return shared_ + args_.stages_at + slot * kStageBytes; }
  WS_DEVICE u32 result(u32 turn) const { return shared_ + turn * kTurnBytes; }
  /// The one after the stages' is for c.
  WS_DEVICE u32 barrier(u32 slot) const { return shared_ + args_.barriers_at + 8 * slot; }
  WS_DEVICE int channel() const { return first_channel_ + 8 * (warp_ % kChunks) + ptx::thread_index() % 4 * 2; }

  WS_DEVICE void set_up() {
    if (leads()) {
      WS_UNROLL
      for (int map = 0; map < kMapInputs + kInputs + kOutputs; ++map)
        if (map != kMapC) ptx::prefetch_tensormap(args_.maps[map]);
      WS_NO_UNROLL
      for (int slot = 0; slot <= args_.stages; ++slot) ptx::mbarrier_init(barrier(slot), 1);
      ptx::fence_mbarrier_init();
    }
    follow_previous_kernel();
    // The filters go first, or they would queue behind every stage.
    filters_.load();
    ptx::cp_async_commit();
    load_vectors<kChain>(vectors_);
    if (leads()) {
      WS_NO_UNROLL
      for (int slot = 0; slot < args_.stages; ++slot) fetch(slot, first_patch_, slot);
    }
    ptx::cp_async_wait<0>();
    ptx::sync_block();
    WS_UNROLL
    for (int i = 0; i < kKChunks / 2; ++i) pairs_[i] = filters_.template weights<2>(2 * i);
    if constexpr (kKChunks % 2 != 0) odd_ = filters_.template weights<1>(kKChunks - 1);
  }

  /// Starts loading the patch that comes so many turns after `index`, if there is one, and its epilogue's inputs.
  WS_DEVICE void fetch(u32 slot, int index, int turns) const {
    index += turns * args_.patches_at_once;
    if (index >= args_.patches) return;
    const OutputPatch ahead = patch(index);
    ptx::mbarrier_expect_tx(barrier(slot), kT * kPlaneBytes + kInputs * kBoxBytes);
    WS_UNROLL
    for (int t = 0; t < kT; ++t)
      ptx::tma_load(stage(slot) + t * kPlanePitch, args_.maps[kMapImage], barrier(slot),
                    ahead.input_corner(first_channel_, t * kDilationD).at);
    WS_UNROLL
    for (int i = 0; i < kInputs; ++i)
      ptx::tma_load(stage(slot) + kPatchBytes + i * kBoxPitch, args_.maps[kMapInputs + i], barrier(slot),
                    ahead.output_corner(first_channel_).at);
  }

  WS_DEVICE void store(int index, u32 turn) const {
    const auto corner = patch(index).output_corner(first_channel_);
    ptx::tma_store(args_.maps[kMapOut], result(turn), corner.at);
    WS_UNROLL
    for (int i = 0; i < kOutputs; ++i)
      ptx::tma_store(args_.maps[kMapInputs + kInputs + i], result(turn) + (1 + i) * kBoxPitch, corner.at);
    ptx::tma_store_commit();
  }

  WS_DEVICE void redo_nans(Mma& warp, int index) const {
    auto& acc = warp.acc;
    // An input that is not finite spoils all 8 channels of a pixel, so one of each will show it.
    float probe = 0;
    WS_UNROLL
    for (int y = 0; y < kRows; ++y) probe += acc[y][0] * acc[y][2];
    if (!is_nan(probe * 0)) return;
    const OutputPatch own = patch(index);
    // Registers need constant indices, so each sum comes to the front in turn.
    WS_NO_UNROLL
    for (int i = 0; i < 4 * kRows; ++i) {
      const u32 pixel = warp.lane / 4 + i % 4 / 2 * 8;
      float sum = acc[0][0];
      if (is_nan(sum)) sum = filters_.plain_sum(own, warp.y_of(pixel) + i / 4, warp.x_of(pixel), channel() + i % 2);
      WS_UNROLL
      for (int j = 1; j < 4 * kRows; ++j) acc[(j - 1) / 4][(j - 1) % 4] = acc[j / 4][j % 4];
      acc[kRows - 1][3] = sum;
    }
  }

  /// Two copies of the steps, so that without c, alpha and the bias are one instruction.
  WS_DEVICE void finish(const Mma& warp, int index, u32 slot, u32 turn) {
    if (args_.result.scalars.beta == 0) return run_epilogue<Beta::zero>(warp, slot, turn);
    if (leads()) {
      ptx::mbarrier_expect_tx(barrier(args_.stages), kBoxBytes);
      ptx::tma_load(result(turn), args_.maps[kMapC], barrier(args_.stages),
                    patch(index).output_corner(first_channel_).at);
    }
    ptx::mbarrier_wait(barrier(args_.stages), turn);
    run_epilogue<Beta::nonzero>(warp, slot, turn);
  }

  template <Beta B>
  WS_DEVICE void run_epilogue(const Mma& warp, u32 slot, u32 turn) {
    WS_UNROLL
    for (int y = 0; y < kRows; y += 2) {
      const RowPair<C> rows{warp, vectors_, moments_, stage(slot) + kPatchBytes, result(turn), y};
      Epilogue<C.input, kChain>::template run<B>(args_.result.scalars, rows);
    }
  }

  const Args& args_;
  const u32 shared_ = ptx::shared_base(), warp_ = ptx::shuffle(ptx::thread_index() / 32, 0);
  int first_patch_;
  const int first_channel_;
  const Filters<C> filters_;
  ChannelVectors<C> vectors_;
  PatchMoments<C> moments_;
  Weights<C, 2> pairs_[larger(kKChunks / 2, 1)];
  Weights<C, 1> odd_;
};

}  // namespace ws::groups
