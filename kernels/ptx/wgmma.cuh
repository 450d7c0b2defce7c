// Hopper's asynchronous warpgroup multiply.
#pragma once
#include "ptx/thread.cuh"

namespace ws::ptx {

/// Precedes the first multiply into accumulators that ordinary instructions have read.
WS_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
/// Keeps the arithmetic that makes a register of A in front of that fence.
WS_DEVICE void wgmma_settle(u32& value) { asm volatile("" : "+r"(value)); }
WS_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
WS_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// clang-format off
/// Each type's part of the instruction's name.
template <Type T, Type TB = T> struct WgmmaTypes;
template <> struct WgmmaTypes<Type::f16> { static constexpr char kText[] = "k16.f32.f16.f16"; };
template <> struct WgmmaTypes<Type::bf16> { static constexpr char kText[] = "k16.f32.bf16.bf16"; };
template <> struct WgmmaTypes<Type::tf32> { static constexpr char kText[] = "k8.f32.tf32.tf32"; };
template <> struct WgmmaTypes<Type::s8> { static constexpr char kText[] = "k32.s32.s8.s8"; };
template <> struct WgmmaTypes<Type::u8> { static constexpr char kText[] = "k32.s32.u8.u8"; };
template <> struct WgmmaTypes<Type::e4m3> { static constexpr char kText[] = "k32.f32.e4m3.e4m3"; };
template <> struct WgmmaTypes<Type::e5m2> { static constexpr char kText[] = "k32.f32.e5m2.e5m2"; };
template <> struct WgmmaTypes<Type::s8, Type::u8> { static constexpr char kText[] = "k32.s32.s8.u8"; };
template <> struct WgmmaTypes<Type::u8, Type::s8> { static constexpr char kText[] = "k32.s32.u8.s8"; };
template <> struct WgmmaTypes<Type::e4m3, Type::e5m2> { static constexpr char kText[] = "k32.f32.e4m3.e5m2"; };
template <> struct WgmmaTypes<Type::e5m2, Type::e4m3> { static constexpr char kText[] = "k32.f32.e5m2.e4m3"; };

/// Its last operands: the signs of A and B for floating-point types, and then for 16 bits which are transposed.
template <bool Signs, bool Transposes, bool A, bool B>
struct WgmmaFlags { static constexpr char kText[] = {',', '1', ',', '1', ',', '0' + A, ',', '0' + B, 0}; };
template <> struct WgmmaFlags<true, false, false, false> { static constexpr char kText[] = ",1,1"; };
template <> struct WgmmaFlags<false, false, false, false> { static constexpr char kText[] = " "; };

// The registers of a block of accumulators, at each width.
#define WS_ACC_16 "acc%3_0,acc%3_1,acc%3_2,acc%3_3,acc%3_4,acc%3_5,acc%3_6,acc%3_7"
#define WS_ACC_32 WS_ACC_16 ",acc%3_8,acc%3_9,acc%3_10,acc%3_11,acc%3_12,acc%3_13,acc%3_14,acc%3_15"
#define WS_ACC_48 WS_ACC_32 ",acc%3_16,acc%3_17,acc%3_18,acc%3_19,acc%3_20,acc%3_21,acc%3_22,acc%3_23"
#define WS_ACC_64 WS_ACC_48 ",acc%3_24,acc%3_25,acc%3_26,acc%3_27,acc%3_28,acc%3_29,acc%3_30,acc%3_31"
#define WS_ACC_80 WS_ACC_64 ",acc%3_32,acc%3_33,acc%3_34,acc%3_35,acc%3_36,acc%3_37,acc%3_38,acc%3_39"
#define WS_ACC_96 WS_ACC_80 ",acc%3_40,acc%3_41,acc%3_42,acc%3_43,acc%3_44,acc%3_45,acc%3_46,acc%3_47"
#define WS_ACC_112 WS_ACC_96 ",acc%3_48,acc%3_49,acc%3_50,acc%3_51,acc%3_52,acc%3_53,acc%3_54,acc%3_55"
#define WS_ACC_128 WS_ACC_112 ",acc%3_56,acc%3_57,acc%3_58,acc%3_59,acc%3_60,acc%3_61,acc%3_62,acc%3_63"
#define WS_ACC_144 WS_ACC_128 ",acc%3_64,acc%3_65,acc%3_66,acc%3_67,acc%3_68,acc%3_69,acc%3_70,acc%3_71"
#define WS_ACC_160 WS_ACC_144 ",acc%3_72,acc%3_73,acc%3_74,acc%3_75,acc%3_76,acc%3_77,acc%3_78,acc%3_79"
#define WS_ACC_176 WS_ACC_160 ",acc%3_80,acc%3_81,acc%3_82,acc%3_83,acc%3_84,acc%3_85,acc%3_86,acc%3_87"
#define WS_ACC_192 WS_ACC_176 ",acc%3_88,acc%3_89,acc%3_90,acc%3_91,acc%3_92,acc%3_93,acc%3_94,acc%3_95"
#define WS_ACC_208 WS_ACC_192 ",acc%3_96,acc%3_97,acc%3_98,acc%3_99,acc%3_100,acc%3_101,acc%3_102,acc%3_103"
#define WS_ACC_224 WS_ACC_208 ",acc%3_104,acc%3_105,acc%3_106,acc%3_107,acc%3_108,acc%3_109,acc%3_110,acc%3_111"
#define WS_ACC_240 WS_ACC_224 ",acc%3_112,acc%3_113,acc%3_114,acc%3_115,acc%3_116,acc%3_117,acc%3_118,acc%3_119"
#define WS_ACC_256 WS_ACC_240 ",acc%3_120,acc%3_121,acc%3_122,acc%3_123,acc%3_124,acc%3_125,acc%3_126,acc%3_127"
#define WS_WGMMA(n)                                                                                              \
  if constexpr (Width == n)                                                                                      \
    asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; wgmma.mma_async.sync.aligned.m64n" #n "%4 {" WS_ACC_##n  \
                 "}, %0, %1, p%5;}"                                                                              \
                 ::"l"(a), "l"(b), "r"(int(add)), "n"(Block), "C"(WgmmaTypes<T, TB>::kText),                     \
                   "C"(WgmmaFlags<!is_integer(T), is_half(T), AAlongM, BAlongN>::kText));
#define WS_WGMMA_FROM_REGISTERS(n)                                                                               \
  if constexpr (N == n)                                                                                          \
    asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; wgmma.mma_async.sync.aligned.m64n" #n "%4 {" WS_ACC_##n  \
                 "}, {%0, %5, %6, %7}, %1, p, 1, 1, 0;}"                                                         \
                 ::"r"(a[0]), "l"(b), "r"(int(add)), "n"(Block), "C"(WgmmaTypes<T>::kText), "r"(a[1]), "r"(a[2]), \
                   "r"(a[3]));
#define WS_EACH_WIDTH(each)                                                                                      \
  each(16) each(32) each(48) each(64) each(80) each(96) each(112) each(128)                                      \
  each(144) each(160) each(176) each(192) each(208) each(224) each(240) each(256)
// clang-format on

/// A thread's accumulators, for `Blocks` blocks of 64 x N. They are PTX registers with names, which the C++ compiler
/// never sees: it can neither move a use above the wait that makes it valid, nor spend its time on them. Make one, in a
/// kernel's first lines.
template <int Blocks, int N>
class WgmmaAccumulators {
 public:
  WS_DEVICE WgmmaAccumulators() { declare<Blocks - 1>(); }

  /// A block's first `Width` columns = A * B, plus themselves if `add`. The descriptors name 32 bytes of k.
  template <Type T, int Block, bool AAlongM, bool BAlongN, int Width = N, Type TB = T>
  WS_DEVICE void multiply(u64 a, u64 b, bool add) {
    WS_EACH_WIDTH(WS_WGMMA)
  }

  /// The same with 16-bit values of A in registers, as mma.sync has them, and B along k.
  template <Type T, int Block>
  WS_DEVICE void multiply(const u32 (&a)[4], u64 b, bool add) {
    WS_EACH_WIDTH(WS_WGMMA_FROM_REGISTERS)
  }

  /// `First` counts through the blocks.
  template <int First>
  WS_DEVICE void read(u32 (&v)[8]) const {
    constexpr int kAt = First % (N / 2);
    asm volatile(
        "mov.b32 %0, acc%8_%9; mov.b32 %1, acc%8_%10; mov.b32 %2, acc%8_%11; mov.b32 %3, acc%8_%12; "
        "mov.b32 %4, acc%8_%13; mov.b32 %5, acc%8_%14; mov.b32 %6, acc%8_%15; mov.b32 %7, acc%8_%16;"
        : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3]), "=r"(v[4]), "=r"(v[5]), "=r"(v[6]), "=r"(v[7])
        : "n"(First / (N / 2)), "n"(kAt), "n"(kAt + 1), "n"(kAt + 2), "n"(kAt + 3), "n"(kAt + 4), "n"(kAt + 5),
          "n"(kAt + 6), "n"(kAt + 7));
  }

  /// Sets 8 of them to zero.
  template <int First, int Count = 8>
  WS_DEVICE void clear() {
    asm volatile("mov.b32 acc%0_%1, 0;" ::"n"(First / (N / 2)), "n"(First % (N / 2)));
    if constexpr (Count > 1) clear<First + 1, Count - 1>();
  }

 private:
  template <int Block>
  WS_DEVICE static void declare() {
    asm volatile(".reg .b32 acc%0_<%1>;" ::"n"(Block), "n"(N / 2));
    if constexpr (Block > 0) declare<Block - 1>();
  }
};

}  // namespace ws::ptx
