// Hopper's asynchronous warpgroup multiply.
#pragma once
#include "ptx/thread.cuh"

namespace ws::ptx {

/// Precedes the first multiply into accumulators that ordinary instructions have touched.
WS_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
WS_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
WS_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving a use of `value` above the wait that makes it valid.
WS_DEVICE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }

// Inline PTX numbers its operands, outputs first. Passing the descriptors and the flag as outputs too gives them the
// numbers 0 to 2 at every width, so each width's list of accumulators extends the one before.
// clang-format off
#define WS_REGISTERS_16(F) F(4) F(5) F(6) F(7) F(8) F(9) F(10)
#define WS_REGISTERS_32(F) WS_REGISTERS_16(F) F(11) F(12) F(13) F(14) F(15) F(16) F(17) F(18)
#define WS_REGISTERS_48(F) WS_REGISTERS_32(F) F(19) F(20) F(21) F(22) F(23) F(24) F(25) F(26)
#define WS_REGISTERS_64(F) WS_REGISTERS_48(F) F(27) F(28) F(29) F(30) F(31) F(32) F(33) F(34)
#define WS_REGISTERS_80(F) WS_REGISTERS_64(F) F(35) F(36) F(37) F(38) F(39) F(40) F(41) F(42)
#define WS_REGISTERS_96(F) WS_REGISTERS_80(F) F(43) F(44) F(45) F(46) F(47) F(48) F(49) F(50)
#define WS_REGISTERS_112(F) WS_REGISTERS_96(F) F(51) F(52) F(53) F(54) F(55) F(56) F(57) F(58)
#define WS_REGISTERS_128(F) WS_REGISTERS_112(F) F(59) F(60) F(61) F(62) F(63) F(64) F(65) F(66)
#define WS_REGISTERS_144(F) WS_REGISTERS_128(F) F(67) F(68) F(69) F(70) F(71) F(72) F(73) F(74)
#define WS_REGISTERS_160(F) WS_REGISTERS_144(F) F(75) F(76) F(77) F(78) F(79) F(80) F(81) F(82)
#define WS_REGISTERS_176(F) WS_REGISTERS_160(F) F(83) F(84) F(85) F(86) F(87) F(88) F(89) F(90)
#define WS_REGISTERS_192(F) WS_REGISTERS_176(F) F(91) F(92) F(93) F(94) F(95) F(96) F(97) F(98)
#define WS_REGISTERS_208(F) WS_REGISTERS_192(F) F(99) F(100) F(101) F(102) F(103) F(104) F(105) F(106)
#define WS_REGISTERS_224(F) WS_REGISTERS_208(F) F(107) F(108) F(109) F(110) F(111) F(112) F(113) F(114)
#define WS_REGISTERS_240(F) WS_REGISTERS_224(F) F(115) F(116) F(117) F(118) F(119) F(120) F(121) F(122)
#define WS_REGISTERS_256(F) WS_REGISTERS_240(F) F(123) F(124) F(125) F(126) F(127) F(128) F(129) F(130)
#define WS_NAME(i) ", %" #i
#define WS_BIND(i) , "+f"(d[i - 3])
#define WS_WGMMA(n, types_operand, a_operand, b_operand)                                                \
  template <Type T, bool AAlongM, bool BAlongN>                                                         \
  WS_DEVICE void wgmma(float (&d)[n / 2], u64 a, u64 b, int add) {                                      \
    asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; wgmma.mma_async.sync.aligned.m64n" #n "k16.f32%" \
                 #types_operand " {%3" WS_REGISTERS_##n(WS_NAME) "}, %0, %1, p, 1, 1, %" #a_operand     \
                 ", %" #b_operand ";}"                                                                  \
                 : "+l"(a), "+l"(b), "+r"(add), "+f"(d[0]) WS_REGISTERS_##n(WS_BIND)                    \
                 : "C"(WgmmaTypes<T>::kText), "n"(int(AAlongM)), "n"(int(BAlongN)));                    \
  }

template <Type T> struct WgmmaTypes;
template <> struct WgmmaTypes<Type::f16> { static constexpr char kText[] = ".f16.f16"; };
template <> struct WgmmaTypes<Type::bf16> { static constexpr char kText[] = ".bf16.bf16"; };

// wgmma(d, a, b, add): d = A * B, plus d if `add`. A is 64 x 16, B is 16 x n, and a and b describe them.
WS_WGMMA(16, 11, 12, 13)
WS_WGMMA(32, 19, 20, 21)
WS_WGMMA(48, 27, 28, 29)
WS_WGMMA(64, 35, 36, 37)
WS_WGMMA(80, 43, 44, 45)
WS_WGMMA(96, 51, 52, 53)
WS_WGMMA(112, 59, 60, 61)
WS_WGMMA(128, 67, 68, 69)
WS_WGMMA(144, 75, 76, 77)
WS_WGMMA(160, 83, 84, 85)
WS_WGMMA(176, 91, 92, 93)
WS_WGMMA(192, 99, 100, 101)
WS_WGMMA(208, 107, 108, 109)
WS_WGMMA(224, 115, 116, 117)
WS_WGMMA(240, 123, 124, 125)
WS_WGMMA(256, 131, 132, 133)
// clang-format on

}  // namespace ws::ptx
