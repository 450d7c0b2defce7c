// Threads gather a tile of a quantised matrix, and convert it on its way to shared memory: to 16 bits, or with scales
// for blocks of both operands to f32. It has the members of Gather.
#pragma once
#include "abi/tiled.hpp"
#include "load/decode.cuh"

namespace ws::tiled {

template <Config C, bool IsA>
class ConvertingGather {
 public:
  WS_DEVICE ConvertingGather(const Source& source, const ScaleSource& scales, int batch, int first)
      : source_(source), scales_(scales), batch_(batch), first_(first), k_end_(source.k.index.size) {}

  WS_DEVICE void stop_at(int k) { k_end_ = k; }

  WS_DEVICE void start(u32 /*tile*/, int first_k) {
    WS_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      const int outer = first_ + outer_at(turn), k = first_k + word_at(turn) * kTerms;
      const bool exists = has_work(turn) && outer < source_.outer.index.size && k < k_end_;
      const Address row = source_.address + batch_ * source_.batch_stride + outer * source_.outer.strides[3];
      words_[turn] = exists ? load_word(row, k) : 0;
      held_scales_[turn] = kForm.is_scaled() && exists ? load_scale(scales_.at(batch_, outer, k)) : 0;
    }
  }

  WS_DEVICE void finish(u32 tile) const {
    constexpr SharedTile kTile = IsA ? kLayout.a : kLayout.b;
    WS_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      if (!has_work(turn)) continue;
      const u32 word = words_[turn], row = tile + kTile.offset(outer_at(turn), 0), index = word_at(turn);
      if constexpr (!is_half(C.input)) {
        ptx::store_shared(row + 16 * index, scaled(word, kForm.is_scaled() ? bit_cast<float>(held_scales_[turn]) : 1));
      } else {
        const Decoder<C.input, kForm.type, kForm.is_scaled()> decoder(held_scales_[turn]);
        if constexpr (kForm.type != Type::u4) {
          ptx::store_shared(row + 8 * index, Pack<u32, 2>{{decoder.bytes(word), decoder.bytes(word >> 16)}});
        } else {
          WS_UNROLL
          for (int pair = 0; pair < 4; ++pair)
            ptx::store_shared(row + index / 4 * 64 + 16 * pair + index % 4 * 4, decoder.nibbles(word, pair));
        }
      }
    }
  }

 private:
  static constexpr Layout kLayout{C};
  static constexpr StoredForm kForm = IsA ? C.a_stored : C.b_stored;
  static constexpr int kTerms = 4 * packing_of(kForm.type), kAcross = C.tile_k / kTerms, kThreads = kLayout.threads;
  static constexpr int kWords = (IsA ? C.tile_m : C.tile_n) * kAcross, kTurns = ceil_div(kWords, kThreads);

  WS_DEVICE static u32 item(int turn) { return ptx::thread_index() + turn * kThreads; }
  WS_DEVICE static bool has_work(int turn) { return kWords % kThreads == 0 || item(turn) < kWords; }
  WS_DEVICE static int outer_at(int turn) { return item(turn) / kAcross; }
  WS_DEVICE static int word_at(int turn) { return item(turn) % kAcross; }

  WS_DEVICE u32 load_word(Address row, int k) const {
    constexpr int kPacking = packing_of(kForm.type);
    if constexpr (C.words) return ptx::load_global<u32>(row + k / kPacking);
    u32 word = 0;
    WS_UNROLL
    for (int i = 0; i < 4; ++i)
      if (k + i * kPacking < k_end_)
        word |= u32(ptx::load_global<u8>(row + (k / kPacking + i) * source_.k.strides[3])) << 8 * i;
    return word;
  }

  WS_DEVICE static u32 load_scale(Address from) {
    if constexpr (C.words || !is_half(C.input)) return ptx::load_global<u32>(from);
    else return ptx::load_global<u16>(from) | u32(ptx::load_global<u16>(from + 2)) << 16;
  }

  WS_DEVICE static Pack<float, 4> scaled(u32 word, float scale) {
    Pack<float, 4> values;
    WS_UNROLL
    for (int i = 0; i < 4; i += 2) {
      const u32 pair = Decoder<Type::f16, kForm.type, false>().bytes(word >> 8 * i);
      values.v[i] = scale * ptx::unpack<Type::f16, 0>(pair);
      values.v[i + 1] = scale * ptx::unpack<Type::f16, 1>(pair);
    }
    return values;
  }

  const Source& source_;
  const ScaleSource& scales_;
  int batch_, first_, k_end_;
  u32 words_[kTurns], held_scales_[kTurns];
};

}  // namespace ws::tiled
