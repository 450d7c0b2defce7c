// Reads the layouts in which checkpoints keep quantised weights, and writes the one that the kernels take.
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "abi/numbers.hpp"
#include "abi/quantised.hpp"
#include "problem/operands.hpp"
#include "problem/types.hpp"
#include "support/error.hpp"
#include "warpsmith/quantised.hpp"

namespace warpsmith {
namespace {

using ws::bad_input;
using ws::i64;

/// A tensor on the host, by (term or group, column of the result). Several values may share each of its words.
class Table {
 public:
  enum class Packed { no, along_rows, along_columns };

  Table(const ConstTensor& tensor, const char* name, const Checkpoint& checkpoint, Packed packed)
      : name_(name),
        data_(static_cast<const char*>(tensor.data)),
        type_(ws::Type(tensor.type)),
        shape_(tensor.shape),
        strides_(tensor.strides.empty() ? ws::packed_strides(shape_) : tensor.strides),
        bits_(checkpoint.bits),
        row_shift_(packed == Packed::along_rows ? shift() : 0),
        column_shift_(packed == Packed::along_columns ? shift() : 0),
        is_interleaved_(checkpoint.format == WeightFormat::awq) {
    if (data_ == nullptr || shape_.size() != 2 || strides_.size() != 2 || std::min(shape_[0], shape_[1]) < 1 ||
        std::max(shape_[0], shape_[1]) > ws::kMaxSize / 8)
      throw bad_input("{} must be a matrix with elements; its shape is [{}]", name, fmt::join(shape_, ", "));
    if (packed == Packed::no ? !ws::is_half(type_) && type_ != ws::Type::f32 : type_ != ws::Type::s32)
      throw bad_input("{} must be {}; got {}", name, packed == Packed::no ? "f16, bf16 or f32" : "s32",
                      ws::name_of(type_));
    if (checkpoint.format != WeightFormat::compressed_tensors) return;
    std::swap(shape_[0], shape_[1]);
    std::swap(strides_[0], strides_[1]);
  }

  i64 rows() const { return shape_[0] << row_shift_; }
  i64 columns() const { return shape_[1] << column_shift_; }

  /// The last word of a row may have room to spare.
  void require(i64 groups, i64 n) const {
    if (rows() != groups || shape_[1] != ws::ceil_div(n, 1L << column_shift_))
      throw bad_input("{} has {} groups of {} columns, where {} of {} are needed. Check the format and bits.", name_,
                      rows(), columns(), groups, n);
  }

  ws::u32 code(i64 row, i64 column) const {
    i64 place = (row & ((1 << row_shift_) - 1)) + (column & ((1 << column_shift_) - 1));
    if (is_interleaved_) place = place / 2 + place % 2 * 4;
    ws::u32 word = 0;
    std::memcpy(&word, at(row >> row_shift_, column >> column_shift_), sizeof(word));
    return word >> place * bits_ & ((1U << bits_) - 1);
  }

  double value(i64 row, i64 column) const {
    ws::u64 bits = 0;
    std::memcpy(&bits, at(row, column), ws::bytes_of(type_));
    return ws::from_bits(type_, bits);
  }

 private:
  int shift() const { return bits_ == 4 ? 3 : 2; }
  const char* at(i64 row, i64 column) const {
    return data_ + (row * strides_[0] + column * strides_[1]) * ws::bytes_of(type_);
  }

  const char *name_, *data_;
  ws::Type type_;
  std::vector<i64> shape_, strides_;
  int bits_, row_shift_, column_shift_;
  bool is_interleaved_;
};

/// The terms, group by group.
std::vector<int> order_of(const Checkpoint& checkpoint, i64 k, i64 group_size) {
  std::vector<int> order(k);
  std::iota(order.begin(), order.end(), 0);
  if (!checkpoint.group_index) return order;
  const ConstTensor& index = *checkpoint.group_index;
  if (index.data == nullptr || index.type != DType::s32 || index.shape != std::vector{k})
    throw bad_input("g_idx must be s32 of shape [{}]; got {} of shape [{}]", k, ws::name_of(ws::Type(index.type)),
                    fmt::join(index.shape, ", "));
  const auto group_of = [&](int term) {
    return static_cast<const int*>(index.data)[term * (index.strides.empty() ? 1 : index.strides[0])];
  };
  std::ranges::stable_sort(order, {}, group_of);
  for (i64 i = 0; i < k; ++i)
    if (group_of(order[i]) != i / group_size)
      throw bad_input("g_idx must give each group {} terms, but in its order term {} is in group {}", group_size, i,
                      group_of(order[i]));
  return order;
}

std::vector<std::uint16_t> scales_and_zeros(const Checkpoint& checkpoint, const Table& scales, ws::Type type) {
  std::optional<Table> zeros;
  if (checkpoint.zeros)
    zeros.emplace(*checkpoint.zeros, "zeros", checkpoint, Table::Packed::along_columns)
        .require(scales.rows(), scales.columns());
  std::vector<std::uint16_t> pairs;
  for (i64 group = 0; group < scales.rows(); ++group) {
    for (i64 column = 0; column < scales.columns(); ++column) {
      const double scale = scales.value(group, column);
      const ws::u32 zero = zeros ? zeros->code(group, column) + int(checkpoint.format == WeightFormat::gptq)
                                 : 1U << (checkpoint.bits - 1);
      pairs.push_back(ws::to_bits(type, scale));
      if (!(ws::magnitude(ws::from_bits(type, pairs.back())) < ws::infinity()))
        throw bad_input("the scale {} of group {} and column {} is not finite in {}", scale, group, column,
                        ws::name_of(type));
      pairs.push_back(ws::to_bits(type, zero));
    }
  }
  return pairs;
}

/// In squares, so that both the reads and the writes stay in the cache.
std::vector<std::uint8_t> repacked(const Table& weights, const std::vector<int>& order, int bits) {
  constexpr i64 kSide = 128;
  const i64 n = weights.columns(), k = weights.rows(), pitch = k * bits / 8;
  std::vector<std::uint8_t> bytes(n * pitch);
  for (i64 left = 0; left < n; left += kSide) {
    for (i64 term = 0; term < k; ++term) {
      const i64 bit = (bits == 4 ? ws::nibble_of(term) : term) * bits;
      for (i64 column = left; column < std::min(left + kSide, n); ++column)
        bytes[column * pitch + bit / 8] |= weights.code(order[term], column) << bit % 8;
    }
  }
  return bytes;
}

}  // namespace

PackedWeights pack_weights(const Checkpoint& checkpoint, DType activations) {
  const bool is_awq = checkpoint.format == WeightFormat::awq;
  if (!ws::is_half(ws::Type(activations)))
    throw bad_input("the activations must be f16 or bf16; got {}", ws::name_of(ws::Type(activations)));
  if (checkpoint.bits != 4 && (checkpoint.bits != 8 || is_awq))
    throw bad_input("bits is 4, or 8 in any format but AWQ's; got {}", checkpoint.bits);
  const Table weights(checkpoint.weights, "weights", checkpoint,
                      is_awq ? Table::Packed::along_columns : Table::Packed::along_rows);
  const Table scales(checkpoint.scales, "scales", checkpoint, Table::Packed::no);

  PackedWeights packed{.n = weights.columns(), .k = weights.rows(), .group_size = checkpoint.group_size};
  if (packed.group_size == 0 && packed.k % scales.rows() == 0) packed.group_size = packed.k / scales.rows();
  if (packed.group_size < 1)
    throw bad_input("{} groups do not divide k = {} evenly. Give a positive group_size, or check the format and bits.",
                    scales.rows(), packed.k);
  scales.require(ws::ceil_div(packed.k, packed.group_size), packed.n);
  const ws::Gemm gemm{.n = packed.n,
                      .k = packed.k,
                      .b_transposed = true,
                      .b_type = checkpoint.bits == 4 ? ws::Type::u4 : ws::Type::u8,
                      .b_block = {1, packed.group_size}};
  gemm.check();
  gemm.check_types(ws::Type(activations));

  std::vector<int> order = order_of(checkpoint, packed.k, packed.group_size);
  packed.scales = scales_and_zeros(checkpoint, scales, ws::Type(activations));
  packed.weights = repacked(weights, order, checkpoint.bits);
  if (!std::ranges::is_sorted(order)) packed.order = std::move(order);
  return packed;
}

}  // namespace warpsmith
