// Makes test data, and compares outputs with the edges that a reference gave.
#pragma once
#include "abi/measure.hpp"
#include "ptx/math.cuh"
#include "ptx/memory.cuh"

namespace ws::measure {

WS_DEVICE u64 load_bits(Type type, Address base, i64 index) {
  switch (bytes_of(type)) {
    case 1: return ptx::load_global<u8>(base + index);
    case 2: return ptx::load_global<u16>(base + 2 * index);
    case 4: return ptx::load_global<u32>(base + 4 * index);
    default: return ptx::load_global<u64>(base + 8 * index);
  }
}

WS_DEVICE void store_bits(Type type, Address base, i64 index, u64 bits) {
  switch (bytes_of(type)) {
    case 1: return ptx::store_global(base + index, u8(bits));
    case 2: return ptx::store_global(base + 2 * index, u16(bits));
    case 4: return ptx::store_global(base + 4 * index, u32(bits));
    default: return ptx::store_global(base + 8 * index, bits);
  }
}

WS_DEVICE i64 first_item() { return i64(ptx::block_index()) * kThreads + ptx::thread_index(); }
WS_DEVICE i64 all_threads() { return i64(ptx::block_count()) * kThreads; }

/// SplitMix64's finaliser.
WS_DEVICE u64 scramble(u64 x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

WS_DEVICE double value_at(const FillArguments& args, i64 i) {
  const Distribution& d = args.distribution;
  const u64 random = scramble(scramble(args.seed) + u64(i) * 0x9e3779b97f4a7c15);
  switch (d.values) {
    case Values::integers: return d.first + double((random >> 32) * u64(d.second - d.first + 1) >> 32);
    case Values::uniform: return d.first + double(d.second - d.first) * double(random >> 11) * 0x1p-53;
    case Values::sequential: return d.first + double(d.second) * double(i);
    case Values::identity: return i / args.pitch % args.pitch == i % args.pitch ? 1 : 0;
    default:
      const float radius = sqrtf(-2 * logf(float((random >> 40) + 1) * 0x1p-24F));
      return d.first + double(d.second * radius) * cosf(float(u32(random)) * 0x1p-32F * 6.2831853F);
  }
}

WS_DEVICE void run(const FillArguments& args) {
  const double grain = args.distribution.grain;
  for (i64 i = first_item(); i < args.count; i += all_threads()) {
    double v = value_at(args, i);
    if (grain != 0 && magnitude(v / grain) < 0x1p52) v = double(i64(v / grain + (v < 0 ? -0.5 : 0.5))) * grain;
    store_bits(args.type, args.to, i * args.stride, to_bits(args.type, v));
  }
}

WS_DEVICE void run(const CompareArguments& args) {
  Mismatches found;
  for (i64 i = first_item(); i < args.count; i += all_threads()) {
    const u64 got = load_bits(args.type, args.got, i), low = load_bits(args.type, args.low, i);
    if (got == low || expected::acceptable(args.type, got, low, load_bits(args.type, args.high, i))) continue;
    if (found.count++ == 0) found.first = i;
  }
  ptx::store_global(args.tallies + (1 + first_item()) * sizeof(Mismatches), Pack<i64, 2>{{found.count, found.first}});
  if (found.count > 0) ptx::store_global(args.tallies, u32(1));
}

}  // namespace ws::measure
