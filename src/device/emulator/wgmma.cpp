#include "device/emulator/wgmma.hpp"

#include "device/emulator/warp_matrices.hpp"

namespace ws::emulator {
namespace {

constexpr u32 kRegisterPoison = 0xffc0dead;
constexpr int kDepth = 16, kWidest = 256;

/// 16 values of k for each row of A or column of B, with k outermost.
using Operand = std::array<std::array<float, kWidest>, kDepth>;

class Descriptor {
 public:
  explicit Descriptor(u64 bits)
      : start_(field(bits, 0)), leading_(field(bits, 16)), stride_(field(bits, 32)), row_(256 >> (bits >> 62)) {
    if (bits >> 62 == 0 || (bits & 0x3fffc000c000c000) != 0)
      throw Violation("the wgmma descriptor {:#018x} has no swizzle, a base offset or stray bits", bits);
  }

  /// The chunk that starts at row (or column) `i` and at `k`.
  u32 chunk(bool along_outer, u32 i, u32 k) const {
    const u32 offset = along_outer ? 2 * i / row_ * leading_ + 2 * i % row_ + k / 8 * stride_ + k % 8 * row_
                                   : i / 8 * stride_ + i % 8 * row_ + 2 * k;
    return swizzled(start_ + offset, row_);
  }

 private:
  static u32 field(u64 bits, int first) { return u32(bits >> first & 0x3fff) << 4; }

  u32 start_, leading_, stride_, row_;
};

class OperandReader {
 public:
  OperandReader(SharedMemory& memory, Type type, std::vector<u32>& chunks)
      : memory_(memory), values_(half_values(type)), chunks_(chunks) {}

  void read(Operand& to, const Descriptor& descriptor, bool along_outer, int first, int count) {
    for (int i = 0; i < count; i += along_outer ? 8 : 1) {
      for (int k = 0; k < kDepth; k += along_outer ? 1 : 8) {
        std::array<u16, 8> codes{};
        std::memcpy(codes.data(),
                    memory_.begin_read(chunks_.emplace_back(descriptor.chunk(along_outer, first + i, k)), "wgmma"),
                    kChunk);
        for (int e = 0; e < 8; ++e) (along_outer ? to[k][i + e] : to[k + e][i]) = values_[codes[e]];
      }
    }
  }

 private:
  SharedMemory& memory_;
  const float* values_;
  std::vector<u32>& chunks_;
};

}  // namespace

template <class Visit>
void WarpgroupMultiplier::Sums::for_each(const Visit& visit) {
  for (int lane = 0; lane < 32; ++lane)
    for (int i = 0; i < n / 2; ++i)
      visit(registers[lane][i], values[(lane / 4 + i / 2 % 2 * 8) * n + i / 4 * 8 + lane % 4 * 2 + i % 2]);
}

WarpgroupMultiplier::Sums& WarpgroupMultiplier::take_sums(const Scheduler::Lanes<const WgmmaRequest>& lanes) {
  Sums& sums = sums_[lanes[0]->d];
  if (sums.operations++ > 0) {
    if (sums.n != lanes[0]->n)
      throw Violation("a wgmma of width {} into registers in flight at width {}", lanes[0]->n, sums.n);
    return sums;
  }
  if (!fenced_) throw Violation("a wgmma with no wgmma.fence since its registers were last in ordinary use");
  sums.n = lanes[0]->n;
  sums.values.resize(16UL * sums.n);
  for (int lane = 0; lane < 32; ++lane) sums.registers[lane] = lanes[lane]->d;
  sums.for_each([](float& held, float& sum) { sum = std::exchange(held, bit_cast<float>(kRegisterPoison)); });
  return sums;
}

void WarpgroupMultiplier::issue(const Scheduler::Lanes<const WgmmaRequest>& lanes, int warp_in_group,
                                SharedMemory& memory) {
  const WgmmaRequest& request = *lanes[0];
  for (const WgmmaRequest* lane : lanes)
    if (lane->a != request.a || lane->b != request.b || lane->add != request.add)
      throw Violation("the lanes of a warp gave one wgmma different descriptors");

  static thread_local Operand a, b;  // too large for a fiber's stack
  Operation operation{request.d};
  OperandReader reader(memory, request.type, operation.chunks);
  reader.read(a, Descriptor(request.a), request.a_along_m, 16 * warp_in_group, 16);
  reader.read(b, Descriptor(request.b), request.b_along_n, 0, request.n);
  operations_.add(std::move(operation));

  Sums& sums = take_sums(lanes);
  if (!request.add) std::fill(sums.values.begin(), sums.values.end(), 0.0F);
  for (int row = 0; row < 16; ++row) {
    for (int first = 0; first < request.n; first += 16) {
      std::array<float, 16> run{};
      for (int k = 0; k < kDepth; ++k)
        for (int j = 0; j < 16; ++j) run[j] += a[k][row] * b[k][first + j];
      for (int j = 0; j < 16; ++j) sums.values[row * request.n + first + j] += run[j];
    }
  }
}

void WarpgroupMultiplier::wait(int pending, SharedMemory& memory) {
  operations_.wait(pending, [&](const Operation& operation) {
    for (const u32 chunk : operation.chunks) memory.end_read(chunk);
    Sums& sums = sums_.at(operation.key);
    if (--sums.operations > 0) return;
    fenced_ = false;
    sums.for_each([](float& held, float& sum) {
      if (bit_cast<u32>(held) != kRegisterPoison)
        throw Violation("a register was written while a wgmma had it in flight");
      held = sum;
    });
  });
}

}  // namespace ws::emulator
