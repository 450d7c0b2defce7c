// Accesses to global and shared memory. T is 1, 2, 4, 8 or 16 bytes, and the address a multiple of that.
#pragma once
#include "abi/pack.hpp"
#include "ptx/thread.cuh"

namespace ws::ptx {

template <class T>
WS_DEVICE T load_global(Address from) {
  return *static_cast<const T*>(__cvta_global_to_generic(from));
}
/// With `streams`, what a 16-byte access writes is the first to leave L2.
template <class T>
WS_DEVICE void store_global(Address to, const T& value, bool streams = false) {
  // Left to itself, the compiler stores a pack of floats one at a time.
  if constexpr (sizeof(T) == 16) {
    const auto words = bit_cast<Pack<u32, 4>>(value);
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %5, 0; @p st.global.cs.v4.b32 [%0], {%1, %2, %3, %4};"
        "@!p st.global.v4.b32 [%0], {%1, %2, %3, %4}; }"
        :
        : "l"(to), "r"(words.v[0]), "r"(words.v[1]), "r"(words.v[2]), "r"(words.v[3]), "r"(u32(streams))
        : "memory");
  } else if constexpr (sizeof(T) == 8) {
    const auto words = bit_cast<Pack<u32, 2>>(value);
    asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(to), "r"(words.v[0]), "r"(words.v[1]) : "memory");
  } else {
    *static_cast<T*>(__cvta_global_to_generic(to)) = value;
  }
}

// Each is one predicated instruction. For an `if`, the compiler branches, and moves what the access needs behind that.
// On many such loads in a row, NVRTC 13.0 never finishes.

/// Zero unless `valid`.
template <class T>
WS_DEVICE T load_global_if(bool valid, Address from) {
#define WS_LOAD(type, operands, valid_operand, ...)                                                     \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, " valid_operand ", 0; @p ld.global." type operands "; }" \
               : __VA_ARGS__                                                                            \
               : "r"(u32(valid)), "l"(from)                                                             \
               : "memory")
  if constexpr (sizeof(T) == 1) {
    u16 value = 0;
    WS_LOAD("u8", " %0, [%2]", "%1", "+h"(value));
    return bit_cast<T>(u8(value));
  } else if constexpr (sizeof(T) == 2) {
    u16 value = 0;
    WS_LOAD("u16", " %0, [%2]", "%1", "+h"(value));
    return bit_cast<T>(value);
  } else {
    Pack<u32, sizeof(T) / 4> w{};
    if constexpr (sizeof(T) == 4) WS_LOAD("b32", " %0, [%2]", "%1", "+r"(w.v[0]));
    else if constexpr (sizeof(T) == 8) WS_LOAD("v2.b32", " {%0, %1}, [%3]", "%2", "+r"(w.v[0]), "+r"(w.v[1]));
    else WS_LOAD("v4.b32", " {%0, %1, %2, %3}, [%5]", "%4", "+r"(w.v[0]), "+r"(w.v[1]), "+r"(w.v[2]), "+r"(w.v[3]));
    return bit_cast<T>(w);
  }
#undef WS_LOAD
}
template <class T>
WS_DEVICE void store_global_if(bool valid, Address to, const T& value) {
#define WS_STORE(type, values, ...)                                                              \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global." type " [%1], " values "; }" \
               :                                                                                 \
               : "r"(u32(valid)), "l"(to), __VA_ARGS__                                           \
               : "memory")
  if constexpr (sizeof(T) == 1) {
    WS_STORE("b8", "%2", "h"(u16(bit_cast<u8>(value))));
  } else if constexpr (sizeof(T) == 2) {
    WS_STORE("b16", "%2", "h"(bit_cast<u16>(value)));
  } else {
    const auto w = bit_cast<Pack<u32, sizeof(T) / 4>>(value);
    if constexpr (sizeof(T) == 4) WS_STORE("b32", "%2", "r"(w.v[0]));
    else if constexpr (sizeof(T) == 8) WS_STORE("v2.b32", "{%2, %3}", "r"(w.v[0]), "r"(w.v[1]));
    else WS_STORE("v4.b32", "{%2, %3, %4, %5}", "r"(w.v[0]), "r"(w.v[1]), "r"(w.v[2]), "r"(w.v[3]));
  }
#undef WS_STORE
}

template <class T>
WS_DEVICE T load_shared(u32 from) {
  return *static_cast<const T*>(__cvta_shared_to_generic(from));
}
template <class T>
WS_DEVICE void store_shared(u32 to, const T& value) {
  *static_cast<T*>(__cvta_shared_to_generic(to)) = value;
}

/// Orders this thread's accesses, as the whole GPU sees them.
WS_DEVICE void fence_gpu() { asm volatile("fence.sc.gpu;" ::: "memory"); }

/// Words that blocks may read and write at the same time.
WS_DEVICE u64 load_flag(Address from) {
  u64 value;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
  return value;
}
WS_DEVICE void store_flag(Address to, u64 value) {
  asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}
/// True for the one caller that found `value` there.
WS_DEVICE bool clear_flag_if(Address flag, u64 value) {
  u64 found;
  asm volatile("atom.relaxed.gpu.global.cas.b64 %0, [%1], %2, 0;" : "=l"(found) : "l"(flag), "l"(value) : "memory");
  return found == value;
}

/// Loads four 8x8 matrices of 16-bit values. Lane i gives the address of row i % 8 of matrix i / 8.
template <bool Transposed = false>
WS_DEVICE void ldmatrix(u32 (&r)[4], u32 row) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(row)
                 : "memory");
  }
}
/// Two of them. The upper 16 lanes repeat the others' addresses.
WS_DEVICE void ldmatrix(u32 (&r)[2], u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(r[0]), "=r"(r[1])
               : "r"(row)
               : "memory");
}
template <bool Transposed = false>
WS_DEVICE void stmatrix(u32 row, const u32 (&r)[4]) {
  if constexpr (Transposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(row), "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3])
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(row), "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3])
                 : "memory");
  }
}

/// Starts copying 4, 8 or 16 bytes to shared memory; zeros, and no read, unless `valid`.
template <int Bytes>
WS_DEVICE void cp_async(u32 to, Address from, bool valid) {
#define WS_COPY(cache)                                                       \
  asm volatile("{ .reg .pred skip; setp.eq.u32 skip, %2, 0; cp.async." cache \
               ".shared.global.L2::128B [%0], [%1], %3, skip; }"             \
               :                                                             \
               : "r"(to), "l"(from), "r"(u32(valid)), "n"(Bytes)             \
               : "memory")
  if constexpr (Bytes == 16) WS_COPY("cg");
  else WS_COPY("ca");
#undef WS_COPY
}
WS_DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
/// Waits for all but this thread's last `Pending` groups of copies.
template <int Pending>
WS_DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}
/// Arrives on an mbarrier once this thread's copies so far have landed.
WS_DEVICE void cp_async_arrive(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

/// All of the GPU's writes meet in L2, so this may come before `griddepcontrol_wait`.
WS_DEVICE void prefetch_to_l2(Address from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

}  // namespace ws::ptx
