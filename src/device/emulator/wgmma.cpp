#include "device/emulator/wgmma.hpp"

#include "device/emulator/warp_matrices.hpp"

namespace ws::emulator {
namespace {

constexpr u32 kRegisterPoison = 0xffc0dead;
constexpr int kDeepest = 32, kWidest = 256;

/// 32 bytes of k for each row of A or column of B, with k outermost.
using Operand = std::array<std::array<float, kWidest>, kDeepest>;

class Descriptor {
 public:
  explicit Descriptor(u64 bits)
      : start_(field(bits, 0)), leading_(field(bits, 16)), stride_(field(bits, 32)), row_(256 >> (bits >> 62)) {
    if (bits >> 62 == 0 || (bits & 0x3fffc000c000c000) != 0)
      throw Violation("the wgmma descriptor {:#018x} has no swizzle, a base offset or stray bits", bits);
  }

  /// The chunk that starts at row (or column) `i` and at `k`.
  u32 chunk(bool along_outer, u32 i, u32 k, u32 element) const {
    const u32 offset = along_outer ? 2 * i / row_ * leading_ + 2 * i % row_ + k / 8 * stride_ + k % 8 * row_
                                   : i / 8 * stride_ + i % 8 * row_ + element * k;
    return swizzled(start_ + offset, row_);
  }

 private:
  static u32 field(u64 bits, int first) { return u32(bits >> first & 0x3fff) << 4; }

  u32 start_, leading_, stride_, row_;
};

class OperandReader {
 public:
  OperandReader(SharedMemory& memory, Type type, std::vector<u32>& chunks)
      : memory_(memory), type_(type), chunks_(chunks) {}

  void read(Operand& to, const Descriptor& descriptor, bool along_outer, int first, int count) {
    const int element = bytes_of(type_), run = int(kChunk) / element;
    const float* halves = half_values(type_);
    for (int i = 0; i < count; i += along_outer ? run : 1) {
      for (int k = 0; k < 32 / element; k += along_outer ? 1 : run) {
        const u8* chunk =
            memory_.begin_read(chunks_.emplace_back(descriptor.chunk(along_outer, first + i, k, element)), "wgmma");
        for (int e = 0; e < run; ++e)
          (along_outer ? to[k][i + e] : to[k + e][i]) =
              element == 2 ? halves[chunk[2 * e] | chunk[2 * e + 1] << 8] : float(operand_at(type_, chunk, e));
      }
    }
  }

 private:
  SharedMemory& memory_;
  Type type_;
  std::vector<u32>& chunks_;
};

void read_fragments(Operand& to, const Scheduler::Lanes<const WgmmaRequest>& lanes) {
  for (int lane = 0; lane < 32; ++lane)
    for (int i = 0; i < 8; ++i)
      to[i / 4 * 8 + lane % 4 * 2 + i % 2][lane / 4 + i / 2 % 2 * 8] =
          float(operand_at(lanes[lane]->type, lanes[lane]->a_registers, i));
}

}  // namespace

template <class Visit>
void WarpgroupMultiplier::Accumulators::for_each(const Visit& visit) {
  for (int lane = 0; lane < 32; ++lane)
    for (int i = 0; i < n / 2; ++i)
      visit(registers[lane][i], values[(lane / 4 + i / 2 % 2 * 8) * n + i / 4 * 8 + lane % 4 * 2 + i % 2]);
}

WarpgroupMultiplier::Accumulators& WarpgroupMultiplier::take_accumulators(
    const Scheduler::Lanes<const WgmmaRequest>& lanes) {
  Accumulators& acc = acc_[lanes[0]->d];
  if (acc.operations++ > 0) {
    if (acc.n != lanes[0]->n)
      throw Violation("a wgmma of width {} into registers in flight at width {}", lanes[0]->n, acc.n);
    return acc;
  }
  if (!fenced_) throw Violation("a wgmma with no wgmma.fence since its registers were last in ordinary use");
  acc.n = lanes[0]->n;
  acc.values.resize(16UL * acc.n);
  for (int lane = 0; lane < 32; ++lane) acc.registers[lane] = lanes[lane]->d;
  acc.for_each([](u32& held, u32& sum) { sum = std::exchange(held, kRegisterPoison); });
  return acc;
}

void WarpgroupMultiplier::issue(const Scheduler::Lanes<const WgmmaRequest>& lanes, int warp_in_group,
                                SharedMemory& memory) {
  const WgmmaRequest& request = *lanes[0];
  for (const WgmmaRequest* lane : lanes)
    if (lane->a != request.a || lane->b != request.b || lane->add != request.add)
      throw Violation("the lanes of a warp gave one wgmma different descriptors");

  static thread_local Operand a, b;  // too large for a fiber's stack
  Operation operation{request.d};
  if (request.a_registers != nullptr) read_fragments(a, lanes);
  else
    OperandReader(memory, request.type, operation.chunks)
        .read(a, Descriptor(request.a), request.a_along_m, 16 * warp_in_group, 16);
  OperandReader(memory, request.b_type, operation.chunks)
      .read(b, Descriptor(request.b), request.b_along_n, 0, request.n);
  operations_.add(std::move(operation));

  Accumulators& acc = take_accumulators(lanes);
  if (!request.add) std::fill(acc.values.begin(), acc.values.end(), 0);
  for (int row = 0; row < 16; ++row) {
    for (int first = 0; first < request.n; first += 16) {
      std::array<float, 16> run{};
      for (int k = 0; k < 32 / bytes_of(request.type); ++k)
        for (int j = 0; j < 16; ++j) run[j] += a[k][row] * b[k][first + j];
      // One instruction's integer products stay under 2^24, so f32 has summed them exactly.
      u32* to = &acc.values[row * request.n + first];
      for (int j = 0; j < 16; ++j)
        to[j] = is_integer(request.type) ? to[j] + int(run[j]) : bit_cast<u32>(bit_cast<float>(to[j]) + run[j]);
    }
  }
}

void WarpgroupMultiplier::wait(int pending, SharedMemory& memory) {
  operations_.wait(pending, [&](const Operation& operation) {
    for (const u32 chunk : operation.chunks) memory.end_read(chunk);
    Accumulators& acc = acc_.at(operation.key);
    if (--acc.operations > 0) return;
    fenced_ = false;
    acc.for_each([](u32& held, u32& sum) { held = sum; });
  });
}

}  // namespace ws::emulator
