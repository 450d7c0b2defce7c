#pragma once
#include "abi/pack.hpp"
#include "ptx/thread.cuh"

namespace ws::ptx {

template <class T>
T load_global(Address from) {
  T value;
  machine->read_global(&value, from, sizeof(T));
  return value;
}
template <class T>
void store_global(Address to, const T& value, bool /*streams*/ = false) {
  machine->write_global(to, &value, sizeof(T));
}
template <class T>
T load_global_if(bool valid, Address from) {
  return valid ? load_global<T>(from) : T{};
}
template <class T>
void store_global_if(bool valid, Address to, const T& value) {
  if (valid) store_global(to, value);
}
template <class T>
T load_shared(u32 from) {
  T value;
  machine->read_shared(&value, from, sizeof(T));
  return value;
}
template <class T>
void store_shared(u32 to, const T& value) {
  machine->write_shared(to, &value, sizeof(T));
}

// No other thread runs between two accesses, so these are atomic as they stand.
inline void fence_gpu() {}
inline u64 load_flag(Address from) { return load_global<u64>(from); }
inline void store_flag(Address to, u64 value) { store_global(to, value); }
inline bool clear_flag_if(Address flag, u64 value) {
  const bool found = load_flag(flag) == value;
  if (found) store_flag(flag, 0);
  return found;
}

template <bool Transposed = false>
void ldmatrix(u32 (&r)[4], u32 row) {
  machine->ldmatrix(r, row, Transposed);
}
inline void ldmatrix(u32 (&r)[2], u32 row) {
  u32 four[4];
  ldmatrix(four, row);
  r[0] = four[0];
  r[1] = four[1];
}
template <bool Transposed = false>
void stmatrix(u32 row, const u32 (&r)[4]) {
  machine->stmatrix(row, r, Transposed);
}

template <int Bytes>
void cp_async(u32 to, Address from, bool valid) {
  machine->cp_async(to, from, Bytes, valid);
}
inline void cp_async_commit() { machine->cp_async_commit(); }
template <int Pending>
void cp_async_wait() {
  machine->cp_async_wait(Pending);
}
/// The copies land at once.
inline void cp_async_arrive(u32 barrier) {
  machine->cp_async_commit();
  machine->cp_async_wait(0);
  machine->mbarrier_arrive(barrier, -1, 0);
}
inline void prefetch_to_l2(Address /*from*/) {}

}  // namespace ws::ptx
