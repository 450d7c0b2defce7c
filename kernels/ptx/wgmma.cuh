// Hopper's asynchronous warpgroup multiply.
#pragma once
#include "ptx/thread.cuh"

namespace ws::ptx {

/// Precedes the first multiply into sums that ordinary instructions have read.
WS_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
WS_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
WS_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// clang-format off
/// Each type's part of the instruction's name.
template <Type T> struct WgmmaTypes;
template <> struct WgmmaTypes<Type::f16> { static constexpr char kText[] = "k16.f32.f16.f16"; };
template <> struct WgmmaTypes<Type::bf16> { static constexpr char kText[] = "k16.f32.bf16.bf16"; };
template <> struct WgmmaTypes<Type::tf32> { static constexpr char kText[] = "k8.f32.tf32.tf32"; };
template <> struct WgmmaTypes<Type::s8> { static constexpr char kText[] = "k32.s32.s8.s8"; };
template <> struct WgmmaTypes<Type::u8> { static constexpr char kText[] = "k32.s32.u8.u8"; };
template <> struct WgmmaTypes<Type::e4m3> { static constexpr char kText[] = "k32.f32.e4m3.e4m3"; };
template <> struct WgmmaTypes<Type::e5m2> { static constexpr char kText[] = "k32.f32.e5m2.e5m2"; };

/// Its last operands: the signs of A and B for floating-point types, and then for 16 bits which are transposed.
template <bool Signs, bool Transposes, bool A, bool B>
struct WgmmaFlags { static constexpr char kText[] = {',', '1', ',', '1', ',', '0' + A, ',', '0' + B, 0}; };
template <> struct WgmmaFlags<true, false, false, false> { static constexpr char kText[] = ",1,1"; };
template <> struct WgmmaFlags<false, false, false, false> { static constexpr char kText[] = " "; };

// The registers of a block of sums, at each width.
#define WS_SUMS_16 "sum%3_0,sum%3_1,sum%3_2,sum%3_3,sum%3_4,sum%3_5,sum%3_6,sum%3_7"
#define WS_SUMS_32 WS_SUMS_16 ",sum%3_8,sum%3_9,sum%3_10,sum%3_11,sum%3_12,sum%3_13,sum%3_14,sum%3_15"
#define WS_SUMS_48 WS_SUMS_32 ",sum%3_16,sum%3_17,sum%3_18,sum%3_19,sum%3_20,sum%3_21,sum%3_22,sum%3_23"
#define WS_SUMS_64 WS_SUMS_48 ",sum%3_24,sum%3_25,sum%3_26,sum%3_27,sum%3_28,sum%3_29,sum%3_30,sum%3_31"
#define WS_SUMS_80 WS_SUMS_64 ",sum%3_32,sum%3_33,sum%3_34,sum%3_35,sum%3_36,sum%3_37,sum%3_38,sum%3_39"
#define WS_SUMS_96 WS_SUMS_80 ",sum%3_40,sum%3_41,sum%3_42,sum%3_43,sum%3_44,sum%3_45,sum%3_46,sum%3_47"
#define WS_SUMS_112 WS_SUMS_96 ",sum%3_48,sum%3_49,sum%3_50,sum%3_51,sum%3_52,sum%3_53,sum%3_54,sum%3_55"
#define WS_SUMS_128 WS_SUMS_112 ",sum%3_56,sum%3_57,sum%3_58,sum%3_59,sum%3_60,sum%3_61,sum%3_62,sum%3_63"
#define WS_SUMS_144 WS_SUMS_128 ",sum%3_64,sum%3_65,sum%3_66,sum%3_67,sum%3_68,sum%3_69,sum%3_70,sum%3_71"
#define WS_SUMS_160 WS_SUMS_144 ",sum%3_72,sum%3_73,sum%3_74,sum%3_75,sum%3_76,sum%3_77,sum%3_78,sum%3_79"
#define WS_SUMS_176 WS_SUMS_160 ",sum%3_80,sum%3_81,sum%3_82,sum%3_83,sum%3_84,sum%3_85,sum%3_86,sum%3_87"
#define WS_SUMS_192 WS_SUMS_176 ",sum%3_88,sum%3_89,sum%3_90,sum%3_91,sum%3_92,sum%3_93,sum%3_94,sum%3_95"
#define WS_SUMS_208 WS_SUMS_192 ",sum%3_96,sum%3_97,sum%3_98,sum%3_99,sum%3_100,sum%3_101,sum%3_102,sum%3_103"
#define WS_SUMS_224 WS_SUMS_208 ",sum%3_104,sum%3_105,sum%3_106,sum%3_107,sum%3_108,sum%3_109,sum%3_110,sum%3_111"
#define WS_SUMS_240 WS_SUMS_224 ",sum%3_112,sum%3_113,sum%3_114,sum%3_115,sum%3_116,sum%3_117,sum%3_118,sum%3_119"
#define WS_SUMS_256 WS_SUMS_240 ",sum%3_120,sum%3_121,sum%3_122,sum%3_123,sum%3_124,sum%3_125,sum%3_126,sum%3_127"
#define WS_WGMMA(n)                                                                                              \
  if constexpr (N == n)                                                                                          \
    asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; wgmma.mma_async.sync.aligned.m64n" #n "%4 {" WS_SUMS_##n  \
                 "}, %0, %1, p%5;}"                                                                              \
                 ::"l"(a), "l"(b), "r"(int(add)), "n"(Block), "C"(WgmmaTypes<T>::kText),                         \
                   "C"(WgmmaFlags<!is_integer(T), is_half(T), AAlongM, BAlongN>::kText));
// clang-format on

/// A thread's sums, for `Blocks` blocks of 64 x N. They are PTX registers with names, which the C++ compiler never
/// sees: it can neither move a use above the wait that makes it valid, nor spend its time on them.
/// Make one, in a kernel's first lines.
template <int Blocks, int N>
class WgmmaSums {
 public:
  WS_DEVICE WgmmaSums() { declare<Blocks - 1>(); }

  /// A block = A * B, plus itself if `add`. The descriptors name 32 bytes of k.
  template <Type T, int Block, bool AAlongM, bool BAlongN>
  WS_DEVICE void multiply(u64 a, u64 b, bool add) {
    // clang-format off
    WS_WGMMA(16) WS_WGMMA(32) WS_WGMMA(48) WS_WGMMA(64) WS_WGMMA(80) WS_WGMMA(96) WS_WGMMA(112) WS_WGMMA(128)
    WS_WGMMA(144) WS_WGMMA(160) WS_WGMMA(176) WS_WGMMA(192) WS_WGMMA(208) WS_WGMMA(224) WS_WGMMA(240) WS_WGMMA(256)
    // clang-format on
  }

  /// `First` counts through the blocks.
  template <int First>
  WS_DEVICE void read(u32 (&v)[8]) const {
    constexpr int kAt = First % (N / 2);
    asm volatile(
        "mov.b32 %0, sum%8_%9; mov.b32 %1, sum%8_%10; mov.b32 %2, sum%8_%11; mov.b32 %3, sum%8_%12; "
        "mov.b32 %4, sum%8_%13; mov.b32 %5, sum%8_%14; mov.b32 %6, sum%8_%15; mov.b32 %7, sum%8_%16;"
        : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3]), "=r"(v[4]), "=r"(v[5]), "=r"(v[6]), "=r"(v[7])
        : "n"(First / (N / 2)), "n"(kAt), "n"(kAt + 1), "n"(kAt + 2), "n"(kAt + 3), "n"(kAt + 4), "n"(kAt + 5),
          "n"(kAt + 6), "n"(kAt + 7));
  }

 private:
  template <int Block>
  WS_DEVICE static void declare() {
    asm volatile(".reg .b32 sum%0_<%1>;" ::"n"(Block), "n"(N / 2));
    if constexpr (Block > 0) declare<Block - 1>();
  }
};

}  // namespace ws::ptx
