#include "model/sampler.hpp"

#include <cmath>
#include <random>

#include "core/error.hpp"
#include "core/operands.hpp"
#include "core/problem_text.hpp"

namespace ws {
namespace {

constexpr double kLeastFlops = 1e5, kMostFlops = 1e12, kMostBytes = 1e9;

/// It uses the generator's raw output, since the standard distributions differ between libraries.
class Sampler {
 public:
  Sampler(u64 seed, u64 index) : random_(seed * 0x9e3779b97f4a7c15 + index) {}

  Problem draw() {
    Problem p{.op = among({Op::gemm, Op::gemm, Op::gemm, Op::conv, Op::conv, Op::conv, Op::conv, Op::conv,
                           chance(0.5) ? Op::maxpool : Op::avgpool})};
    p.dtype = chance(0.7) ? among({Type::f16, Type::f16, Type::bf16})
                          : among({Type::f32, Type::tf32, Type::tf32, Type::tf32x3, Type::f64, Type::s8, Type::s8,
                                   Type::u8, Type::e4m3, Type::e5m2});
    p.out = chance(0.1) && p.dtype != Type::f64  ? Type::f32
            : is_integer(p.dtype) && chance(0.7) ? p.dtype
                                                 : default_out(p.op, p.dtype);
    if (chance(0.03)) p.align = bytes_of(p.dtype);
    if (p.op == Op::gemm) gemm(p);
    else windows(p);
    if (!p.is_pool() && p.kind == Kind::fprop)
      p.epilogue = parse_epilogue(among(
          {"", "", "", "bias", "bias+relu", "bias+residual+relu", "bias+residual", "bias+gelu", "scale+bias+silu"}));
    return p;
  }

 private:
  double unit() { return double(random_() >> 11) * 0x1p-53; }
  bool chance(double share) { return unit() < share; }

  template <class T>
  T among(std::initializer_list<T> values) {
    return values.begin()[random_() % values.size()];
  }

  i64 spread(double least, double most) { return std::lround(least * std::pow(most / least, unit())); }

  /// Mostly round, as layers' widths are.
  i64 width(double least, double most) {
    const i64 value = spread(least, most);
    return chance(0.08)  ? value
           : chance(0.5) ? i64(std::bit_floor(u64(value)))
                         : round_up(value, value > 256 ? 64L : 8L);
  }

  void gemm(Problem& p) {
    p.m = chance(0.5) ? spread(1, 65536) : width(8, 32768), p.n = width(16, 65536), p.k = width(32, 32768);
    p.batch = chance(0.15) ? spread(2, 512) : 1;
    p.a_transposed = chance(0.15), p.b_transposed = chance(0.6);
  }

  void windows(Problem& p) {
    p.rank = among({2, 2, 2, 2, 2, 2, 1, 3});
    p.n = chance(0.7) ? i64(std::bit_floor(u64(spread(1, 256)))) : spread(1, 128);
    p.c = chance(0.08) ? among<i64>({1, 3, 3, 4}) : width(16, 2048);
    p.channels_last = chance(0.93);
    const i64 size = p.rank == 1 ? spread(64, 32768) : spread(6, p.rank == 2 ? 640 : 96);
    const Axis axis{.size = size,
                    .window = among<i64>({1, 1, 3, 3, 3, 3, 2, 4, 5, 7}),
                    .stride = among<i64>({1, 1, 1, 2}),
                    .dilation = chance(0.05) ? among<i64>({2, 4}) : 1};
    for (int i = 3 - p.rank; i < 3; ++i) {
      Axis& a = p.axes[i] = axis;
      if (i < 2 && chance(0.3)) a.size = i == 0 ? spread(4, 32) : std::max(size * 9 / 16, 1L);
      a.before = a.after = (a.reach() - 1) / 2;
    }
    p.zero_border = p.op == Op::avgpool;
    if (p.is_pool()) return;
    p.k = chance(0.4) ? p.c : chance(0.05) ? among<i64>({1, 3, 4}) : width(16, 2048);
    if (chance(0.1)) p.groups = p.k = p.c;
    else if (chance(0.05)) p.groups = among<i64>({2, 4, 32});
    if (bytes_of(p.dtype) > 1)
      p.kind = among({Kind::fprop, Kind::fprop, Kind::fprop, Kind::fprop, Kind::dgrad, Kind::wgrad});
    if (p.kind != Kind::fprop || !chance(0.04)) return;
    for (int i = 3 - p.rank; i < 3; ++i) p.axes[i].upsample = 2;
    p.fast_math = chance(0.5);
  }

  std::mt19937_64 random_;
};

}  // namespace

Problem sample_problem(u64 seed, u64 index) {
  for (Sampler sampler(seed, index);;) {
    Problem problem = sampler.draw();
    try {
      validate(problem);
    } catch (const InputError&) {
      continue;
    }
    const double slowness = is_half(problem.dtype) || bytes_of(problem.dtype) == 1 ? 1 : 8;
    if (problem.flops() >= kLeastFlops && slowness * problem.flops() <= kMostFlops &&
        bytes_moved(problem) <= kMostBytes)
      return problem;
  }
}

}  // namespace ws
