#include "device/emulator/warp_matrices.hpp"

#include "abi/numbers.hpp"

namespace ws::emulator {
namespace {

using Row = std::array<u16, 8>;

/// A register holds a run of k, four lanes make 16 bytes of a row, and the next register pair is 16 bytes deeper.
/// An f64 takes two registers, and four lanes make its whole row.
template <class Acc>
void multiply_as(const Scheduler::Lanes<MmaOperands>& lanes, Type type, Type b_type) {
  const int depth = 32 / bytes_of(type), run = std::max(4 / bytes_of(type), 1);
  std::array<std::array<Acc, 32>, 16> a;
  std::array<std::array<Acc, 32>, 8> b;
  for (int k = 0; k < depth; ++k) {
    const int deeper = k / (4 * run), lane = k / run % 4;
    for (int row = 0; row < 16; ++row)
      a[row][k] = Acc(operand_at(type, lanes[row % 8 * 4 + lane]->a, (2 * deeper + row / 8) * run + k % run));
    for (int column = 0; column < 8; ++column)
      b[column][k] = Acc(operand_at(b_type, lanes[column * 4 + lane]->b, deeper * run + k % run));
  }
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const int row = lane / 4 + i / 2 * 8, column = lane % 4 * 2 + i % 2;
      Acc sum = 0;
      for (int k = 0; k < depth; ++k) sum += a[row][k] * b[column][k];
      Acc& d = static_cast<Acc*>(lanes[lane]->d)[i];
      if constexpr (std::is_integral_v<Acc>) d = Acc(u32(d) + u32(sum));
      else d += sum;
    }
  }
}

}  // namespace

void ldmatrix(const Scheduler::Lanes<MatrixRows>& lanes, const SharedMemory& memory, bool transposed) {
  for (int matrix = 0; matrix < 4; ++matrix) {
    std::array<Row, 8> rows;
    for (int i = 0; i < 8; ++i)
      std::memcpy(&rows[i], memory.read(lanes[8 * matrix + i]->row, sizeof(Row)), sizeof(Row));
    for (int lane = 0; lane < 32; ++lane) {
      const auto at = [&](int column) { return u32(transposed ? rows[column][lane / 4] : rows[lane / 4][column]); };
      lanes[lane]->registers[matrix] = at(lane % 4 * 2) | at(lane % 4 * 2 + 1) << 16;
    }
  }
}

void stmatrix(const Scheduler::Lanes<MatrixRows>& lanes, SharedMemory& memory, int first_thread, bool transposed) {
  for (int owner = 0; owner < 32; ++owner) {
    Row row{};
    for (int i = 0; i < 8; ++i) {
      const int line = transposed ? i : owner % 8, column = transposed ? owner % 8 : i;
      row[i] = u16(lanes[line * 4 + column / 2]->registers[owner / 8] >> column % 2 * 16);
    }
    memory.write(lanes[owner]->row, row.data(), sizeof(row), first_thread + owner);
  }
}

void multiply(const Scheduler::Lanes<MmaOperands>& lanes, Type type, Type b_type) {
  if (is_integer(type)) multiply_as<int>(lanes, type, b_type);
  else if (type == Type::f64) multiply_as<double>(lanes, type, b_type);
  else multiply_as<float>(lanes, type, b_type);
}

double operand_at(Type type, const void* elements, int index) {
  u64 bits = 0;
  std::memcpy(&bits, static_cast<const u8*>(elements) + size_t(index) * bytes_of(type), bytes_of(type));
  if (is_half(type)) return half_values(type)[bits];
  return from_bits(type, type == Type::tf32 ? bits & 0xffffe000 : bits);
}

const float* half_values(Type type) {
  constexpr u32 kCodes = 1 << 16;
  static const std::vector<float> values = [] {
    std::vector<float> all(2UL * kCodes);
    for (u32 i = 0; i < all.size(); ++i) all[i] = float(from_bits(i < kCodes ? Type::f16 : Type::bf16, i % kCodes));
    return all;
  }();
  return &values[type == Type::f16 ? 0 : kCodes];
}

}  // namespace ws::emulator
