// Copies operands with any strides into aligned rows, or back. A thread takes 16 bytes of one pixel or of several.
#pragma once
#include "abi/packing.hpp"
#include "passes/chunks.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::packing {

template <Form C>
class Mover {
 public:
  WS_DEVICE explicit Mover(const Move& args) : args_(args) {}

  WS_DEVICE void run(int block) const {
    const int index = block * kThreads + ptx::thread_index();
    int row = index, chunk = args_.together.pop(row);
    const int column = args_.columns.pop(row);
    chunk += args_.apart.pop(row) * args_.together.value;
    const i64 pixel_bytes = 16L * args_.together.value * args_.apart.value;
    const Address to = args_.to + (i64(row) * args_.columns.value + column) * C.pixels * pixel_bytes + 16L * chunk;
    const int h = args_.h.pop(row), d = args_.d.pop(row);
    const int first_pixel = column * (kElements / C.per_pixel * C.pixels) + args_.origin,
              first_channel = chunk * kElements;
    const i64* strides = args_.strides;
    const Address from = args_.from + row * strides[0] + source(0, d) * strides[1] + source(1, h) * strides[2] +
                         first_channel * strides[4];
    const auto run_at = [&](int run) {
      const int pixel = first_pixel + run * C.vector / C.per_pixel, channel = run * C.vector % C.per_pixel;
      return Place{from + source(2, pixel) * strides[3] + channel * strides[4],
                   u32(pixel) < u32(args_.width) && first_channel + channel < args_.channels};
    };
    if constexpr (C.pixels > 1 && !C.unpacks) {
      // Neighbouring threads read the same lines, so each asks for those of another channel.
      const Place ahead = run_at(u32(column) % kRuns);
      if (block < kEarlyBlocks && index < args_.count && ahead.exists) ptx::prefetch_to_l2(ahead.address);
    }
    follow_previous_kernel();
    if (index >= args_.count) return;
    if constexpr (C.unpacks) unpack(run_at, to, pixel_bytes);
    else pack(run_at, to, pixel_bytes);
  }

 private:
  static constexpr int kElements = 16 / C.element, kRuns = kElements / C.vector;
  static constexpr int kRunBytes = C.vector * C.pixels * C.element;
  static constexpr int kEarlyBlocks = 1024;  ///< about as many as can start before the previous kernel ends

  struct Place {
    Address address;
    bool exists;
  };

  template <class RunAt>
  WS_DEVICE static void pack(const RunAt& run_at, Address copy, i64 pixel_bytes) {
    Bytes<kRunBytes> runs[kRuns];  // loaded together, so that their latencies overlap
    WS_UNROLL
    for (int i = 0; i < kRuns; ++i)
      runs[i] = ptx::load_global_if<Bytes<kRunBytes>>(run_at(i).exists, run_at(i).address);
    WS_UNROLL
    for (int i = 0; i < C.pixels; ++i) ptx::store_global(copy + i * pixel_bytes, join_pieces<16>(runs, i));
  }

  template <class RunAt>
  WS_DEVICE static void unpack(const RunAt& run_at, Address copy, i64 pixel_bytes) {
    Bytes<16> chunks[C.pixels];
    WS_UNROLL
    for (int i = 0; i < C.pixels; ++i) chunks[i] = ptx::load_global<Bytes<16>>(copy + i * pixel_bytes);
    WS_UNROLL
    for (int i = 0; i < kRuns; ++i)
      ptx::store_global_if(run_at(i).exists, run_at(i).address, join_pieces<kRunBytes>(chunks, i));
  }

  WS_DEVICE int source(int axis, int position) const {
    return C.repeats ? args_.repeats[axis].quotient(position) : position;
  }

  const Move& args_;
};

template <Config C>
class Kernel {
 public:
  using Args = Arguments;

  WS_DEVICE explicit Kernel(const Args& args) : args_(args) {}

  WS_DEVICE void run() const {
    const int block = ptx::block_index();
    if constexpr (C.second.element != 0)
      if (block >= args_.first_blocks) return Mover<C.second>(args_.moves[1]).run(block - args_.first_blocks);
    Mover<C.first>(args_.moves[0]).run(block);
  }

 private:
  const Args& args_;
};

}  // namespace ws::packing
