// Copies an operand with any strides into aligned rows. A thread writes 16 bytes.
#pragma once
#include "abi/packing.hpp"
#include "element.cuh"

namespace ws::packing {

template <Config C>
class Kernel {
 public:
  using Args = Arguments;

  WS_DEVICE explicit Kernel(const Args& args) : args_(args) {}

  WS_DEVICE void run() const {
    const int index = ptx::block_index() * kThreads + ptx::thread_index();
    // Neighbouring threads read neighbours. Their writes may then be apart, which L2 merges.
    int row = index, chunk = C.along_pixels ? 0 : args_.chunks.pop(row);
    const int column = args_.columns.pop(row);
    if (C.along_pixels) chunk = args_.chunks.pop(row);
    const Address to = args_.to + 16 * ((i64(row) * args_.columns.value + column) * args_.chunks.value + chunk);
    const int h = args_.h.pop(row), d = args_.d.pop(row);
    const int first_pixel = column * (kElements / C.per_pixel) + args_.origin, first_channel = chunk * kElements;
    const i64* strides = args_.strides;
    const Address from = args_.from + row * strides[0] + source(0, d) * strides[1] + source(1, h) * strides[2] +
                         first_channel * strides[4];
    ptx::wait_for_previous_kernel();
    ptx::let_next_kernel_start();
    if (index >= args_.count) return;

    Pack<u32, 4> words{};
    if (C.whole && u32(first_pixel) < u32(args_.width) && first_channel < args_.channels)
      words = ptx::load_global<Pack<u32, 4>>(from + source(2, first_pixel) * strides[3]);
    WS_UNROLL
    for (int i = 0; i < (C.whole ? 0 : kElements); ++i) {
      const int pixel = i / C.per_pixel, channel = i % C.per_pixel;
      if (u32(first_pixel + pixel) >= u32(args_.width) || first_channel + channel >= args_.channels) continue;
      const u32 bits =
          ptx::load_global<Element>(from + source(2, first_pixel + pixel) * strides[3] + channel * strides[4]);
      words.v[i * C.element / 4] |= bits << i * C.element % 4 * 8;
    }
    ptx::store_global(to, words);
  }

 private:
  static constexpr int kElements = 16 / C.element;
  using Element = Either<C.element == 1, u8, Either<C.element == 2, u16, u32>>;

  WS_DEVICE int source(int axis, int position) const {
    return C.repeats ? args_.repeats[axis].quotient(position) : position;
  }

  const Args& args_;
};

}  // namespace ws::packing
