// Turns a quantised operand into the values that it stands for, for the reference kernel to multiply.
#pragma once
#include "abi/quantised.hpp"
#include "measure/data.cuh"

namespace ws::measure {

WS_DEVICE double element_at(Type type, const Tensor& tensor, i64 batch, i64 outer, i64 k, i64 further = 0) {
  const i64 index = batch * tensor.strides[0] + outer * tensor.strides[1] + k * tensor.strides[2] + further;
  return from_bits(type, load_bits(type, tensor.address, index));
}

WS_DEVICE void run(const ExpandArguments& args) {
  for (i64 i = first_item(); i < args.batch * args.outer * args.k; i += all_threads()) {
    const i64 k = i % args.k, outer = i / args.k % args.outer, batch = i / args.k / args.outer;
    const bool is_nibble = args.type == Type::u4;
    double v = element_at(args.type, args.from, batch, outer, is_nibble ? nibble_of(k) / 2 : k);
    if (is_nibble) v = int(v) >> nibble_of(k) % 2 * 4 & 15;
    if (args.k_block > 0) {
      const auto scale = [&](i64 further) {
        return element_at(args.scale_type, args.scales, batch, outer / args.outer_block, k / args.k_block, further);
      };
      const auto rounded = [&](double x) { return from_bits(args.scale_type, to_bits(args.scale_type, x)); };
      v = is_half(args.scale_type) ? rounded(rounded(v - scale(1)) * scale(0)) : v * scale(0);
    }
    ptx::store_global(args.to + 4 * i, float(v));
  }
}

}  // namespace ws::measure
