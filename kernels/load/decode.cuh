// Turns narrow weights into pairs of f16 or bf16 values: (value - zero point) * scale, rounded once.
#pragma once
#include "element.cuh"
#include "ptx/pairs.cuh"

namespace ws {

template <Type T, Type Stored, bool Scaled>
class Decoder {
 public:
  Decoder() = default;
  /// The low half is the scale, and the high half the zero point.
  WS_DEVICE explicit Decoder(u32 scale_and_zero) {
    if constexpr (!Scaled) return;
    scales_ = (scale_and_zero & 0xffff) | scale_and_zero << 16;
    const u32 zeros = (scale_and_zero & 0xffff0000) | scale_and_zero >> 16;
    offsets_ = ptx::fma_pairs<T>(zeros, kOnes | kSigns, offsets_);
  }

  /// The `pair`th of the four in a word of u4.
  WS_DEVICE u32 nibbles(u32 word, int pair) const {
    return finish(ptx::mask_and_set(word >> 4 * pair, 0x000f000f, kBase));
  }

  /// The two low bytes of a word of 8-bit values.
  WS_DEVICE u32 bytes(u32 word) const {
    u32 pair;
    if constexpr (is_fp8(Stored)) {
      pair = ptx::fp8_to_f16_pair<Stored>(word);
      if constexpr (T != Type::f16)
        pair = ptx::pack<T>(ptx::unpack<Type::f16, 0>(pair), ptx::unpack<Type::f16, 1>(pair));
    } else {
      // A byte is the last bits of 2^23 plus its value. That spares a conversion, which has a quarter of the rate.
      constexpr u32 kShift = Stored == Type::s8 ? 128 : 0;
      const auto value = [](u32 bits) {
        return bit_cast<float>((bits & 0xff) ^ (0x4b000000 | kShift)) - (0x1p23F + kShift);
      };
      pair = ptx::pack<T>(value(word), value(word >> 8));
    }
    return Scaled ? finish(pair) : pair;
  }

 private:
  static constexpr u32 kSigns = 0x80008000, kOnes = T == Type::f16 ? 0x3c003c00 : 0x3f803f80;
  /// 1024 or 128, from which the type's values are 1 apart. A nibble in its last bits is added to it.
  static constexpr u32 kBase = Stored != Type::u4 ? 0 : T == Type::f16 ? 0x64006400 : 0x43004300;

  WS_DEVICE u32 finish(u32 pair) const {
    const u32 centred = ptx::fma_pairs<T>(pair, kOnes, offsets_);
    return Scaled ? ptx::fma_pairs<T>(centred, scales_, kSigns) : centred;
  }

  u32 scales_ = kOnes, offsets_ = kBase | kSigns;
};

}  // namespace ws
