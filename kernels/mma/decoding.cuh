// The multiply for narrow weights. They are wgmma's A, which alone may come from registers: each warp decodes its own
// rows there, one step of k while the tensor cores multiply the step before.
#pragma once
#include "load/decode.cuh"
#include "mma/warpgroup.cuh"

namespace ws::hopper {

template <const Config& C>
class DecodingMma {
 public:
  WS_DEVICE void start_tile() const {}

  template <class A, class B>
  WS_DEVICE void multiply(const A& a, const B& b, bool first) {
    Weights weights[kBlocks];
    WS_UNROLL
    for (int block = 0; block < kBlocks; ++block) fetch(weights[block], a.stage, row_ + 64 * block);
    WS_UNROLL
    for (int step = 0; step < C.tile_k / 16; step += kSlices) {
      u32 fragments[kSlices][kBlocks][4];
      WS_UNROLL
      for (int i = 0; i < kSlices * kBlocks; ++i)
        decode(fragments[i / kBlocks][i % kBlocks], weights[i % kBlocks], 16 * (step + i / kBlocks));
      ptx::wgmma_fence();
      WS_UNROLL
      for (int i = 0; i < kSlices; ++i) {
        const int slice = step + i;
        multiply_blocks(fragments[i], b.descriptor(slice / 4 * kPanelBytes, slice % 4), slice > 0 || !first);
      }
      ptx::wgmma_commit();
      ptx::wgmma_wait<1>();  // which frees the registers of the step before
    }
  }

  /// Its last step has already waited for the k-block before.
  WS_DEVICE void wait_for_all_but_last() const {}
  WS_DEVICE void wait() const { ptx::wgmma_wait<0>(); }

  template <int First>
  WS_DEVICE void read(u32 (&v)[8]) const {
    acc_.template read<First>(v);
  }

 private:
  static constexpr Layout kLayout{C};
  static constexpr StoredForm kForm = C.product.a;
  static constexpr bool kNibbles = kForm.type == Type::u4, kScaled = kForm.is_scaled();
  static constexpr int kBlocks = kLayout.blocks_m, kRowBytes = kLayout.a_row, kPanelBytes = C.tile_n * kLayout.b_row;
  static constexpr int kRun = kScaled ? kLayout.a_scales.k_run : C.tile_k;
  /// The instructions of a step, for each block. Narrow ones end too soon to hide the decoding of just two.
  static constexpr int kSlices = C.tile_k >= 128 && accumulator_registers(C) <= 64 && kBlocks == 1 ? 4 : 2;
  using RowDecoder = Decoder<C.input, kForm.type, kScaled>;

  /// A k-block of this thread's two rows of one block.
  struct Weights {
    u32 words[C.tile_k / 64][4];  ///< of u4: both rows' of 32 terms, and then of the next 32
    u32 bytes_at;                 ///< of 8 bits, which stay in shared memory
    RowDecoder decoders[C.tile_k / kRun][2];
  };

  WS_DEVICE void fetch(Weights& weights, u32 stage, u32 row) const {
    if constexpr (kNibbles) {
      const u32 offset = swizzled((row + lane_ % 16) * kRowBytes + lane_ / 16 * 16, kRowBytes);
      WS_UNROLL
      for (int i = 0; i < C.tile_k / 64; ++i) ptx::ldmatrix(weights.words[i], stage + (offset ^ 32 * i));
    } else {
      weights.bytes_at = stage + swizzled((row + lane_ / 4) * kRowBytes + lane_ % 4 * 2, kRowBytes);
    }
    constexpr ScaleTile kScales = kLayout.a_scales;
    constexpr u32 kFirst = kLayout.a_bytes + kLayout.b_bytes;
    WS_UNROLL
    for (int i = 0; kScaled && i < C.tile_k / kRun * 2; ++i) {
      const u32 offset = kScales.offset(row + lane_ / 4 + i % 2 * 8, i / 2 * kRun);
      weights.decoders[i / 2][i % 2] = RowDecoder(ptx::load_shared<u32>(stage + kFirst + offset));
    }
  }

  /// The 16 terms from `k`.
  WS_DEVICE static void decode(u32 (&fragment)[4], const Weights& weights, int k) {
    WS_UNROLL
    for (int i = 0; i < 4; ++i) {
      const RowDecoder& decoder = weights.decoders[k / kRun][i % 2];
      if constexpr (kNibbles)
        fragment[i] = decoder.nibbles(weights.words[k / 64][k / 32 % 2 * 2 + i % 2], k / 8 % 4 + i / 2);
      else
        fragment[i] = decoder.bytes(ptx::load_shared<u16>((weights.bytes_at ^ k) + i % 2 * 8 * kRowBytes + i / 2 * 8));
      ptx::wgmma_settle(fragment[i]);
    }
  }

  template <int Block = 0>
  WS_DEVICE void multiply_blocks(const u32 (&fragments)[kBlocks][4], u64 b, bool add) {
    acc_.template multiply<C.input, Block>(fragments[Block], b, add);
    if constexpr (Block + 1 < kBlocks) multiply_blocks<Block + 1>(fragments, b, add);
  }

  ptx::WgmmaAccumulators<kBlocks, C.tile_n> acc_;
  const u32 row_ = first_row_of_warp<C>(), lane_ = ptx::thread_index() % 32;
};

}  // namespace ws::hopper
