#include "model/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "plan/target.hpp"
#include "problem/operands.hpp"
#include "problem/text.hpp"
#include "support/error.hpp"

namespace ws {
namespace {

/// Draws layers as networks have them. Most share a few types and epilogues, since each further one means compiling
/// every kernel again. It uses the generator's raw output, because the standard distributions differ between libraries.
class Sampler {
 public:
  Sampler(u64 seed, u64 index) : random_(seed * 0x9e3779b97f4a7c15 + index) {}

  /// The kind of layer is drawn once, so that a kind whose sizes are often refused keeps its share.
  Problem draw() {
    const auto shape = weighted<void (Sampler::*)(Problem&)>({{18, &Sampler::linear},
                                                              {9, &Sampler::scientific},
                                                              {3, &Sampler::batched},
                                                              {34, &Sampler::dense},
                                                              {7, &Sampler::stem},
                                                              {3, &Sampler::patches},
                                                              {17, &Sampler::grouped},
                                                              {6, &Sampler::pool},
                                                              {3, &Sampler::norm}});
    for (;;) {
      Problem p{.op = Conv(), .dtype = Type::f16};
      (this->*shape)(p);
      finish(p);
      if (is_worth_timing(p)) return p;
    }
  }

 private:
  double unit() { return double(random_() >> 11) * 0x1p-53; }
  bool chance(double share) { return unit() < share; }

  template <class T>
  T among(std::initializer_list<T> values) {
    return values.begin()[random_() % values.size()];
  }

  /// The weights add up to 100.
  template <class T>
  T weighted(std::initializer_list<std::pair<int, T>> values) {
    const auto* chosen = values.begin();
    for (int left = int(random_() % 100); (left -= chosen->first) >= 0;) ++chosen;
    return chosen->second;
  }

  i64 spread(double least, double most) { return std::lround(least * std::pow(most / least, unit())); }
  i64 power_of_two(double least, double most) { return i64(std::bit_floor(u64(spread(least, 2 * most - 1)))); }

  /// Mostly round, as layers' widths are.
  i64 width(double least, double most) {
    if (chance(0.5)) return power_of_two(least, most);
    const i64 value = spread(least, most);
    return chance(0.1) ? value : round_up(value, std::max<i64>(i64(std::bit_floor(u64(value))) / among({2, 4, 8}), 8));
  }

  void linear(Problem& p) {
    Gemm& op = p.op.emplace<Gemm>();
    p.dtype = weighted<Type>({{76, Type::f16}, {20, Type::e4m3}, {4, Type::tf32}});
    op.m = chance(0.5) ? spread(1, 32768) : power_of_two(1, 16384);
    op.n = chance(0.12) ? spread(16, 512) : width(512, 32768), op.k = chance(0.15) ? width(64, 512) : width(512, 16384);
    if (chance(0.05)) op.m = spread(1, 128), op.n = width(32, 2048), op.k = round_up(spread(2e4, 1e6), 16L);
    const bool any_layout = p.dtype == Type::f16 && chance(0.4);
    op.a_transposed = any_layout && chance(0.3), op.b_transposed = !any_layout || chance(0.05);
    if (!any_layout)
      p.epilogue = parse_epilogue(weighted<const char*>({{55, ""}, {27, "bias+residual"}, {18, "bias+gelu"}}));
  }

  void scientific(Problem& p) {
    Gemm& op = p.op.emplace<Gemm>();
    p.dtype = chance(0.6) ? Type::f32 : Type::f64;
    op.m = width(16, 8192), op.n = chance(0.4) ? op.m : width(16, 8192), op.k = width(16, 8192);
    if (chance(0.2)) op.m = width(8, 384), op.n = chance(0.5) ? op.m : width(8, 384), op.k = width(8192, 262144);
    const auto layout = among<std::string_view>({"nn", "nt", "tn", "tn"});
    op.a_transposed = layout[0] == 't', op.b_transposed = layout[1] == 't';
  }

  /// Attention's products, and now and then very many tiny ones.
  void batched(Problem& p) {
    Gemm& op = p.op.emplace<Gemm>();
    op.batch = spread(4, 1024), op.b_transposed = chance(0.6);
    op.m = op.n = chance(0.5) ? spread(32, 4096) : width(32, 4096), op.k = width(32, 256);
    if (!op.b_transposed) std::swap(op.n, op.k);
    if (!chance(0.25)) return;
    p.dtype = among({Type::f16, Type::f32});
    op.batch = spread(512, 65536), op.m = spread(1, 24), op.n = spread(1, 24), op.k = spread(2, 128);
  }

  /// Images whose side, in two dimensions, is from `least` to `most`.
  void image(Problem& p, double least, double most, i64 window, i64 stride) {
    SlidingWindow& op = *p.window();
    op.rank = weighted<int>({{5, 1}, {83, 2}, {12, 3}});
    op.n = chance(0.8) ? power_of_two(1, op.rank == 3 ? 16 : 128) : spread(1, 96);
    const i64 side = spread(least, op.rank == 3 ? most / 2 : most);
    const WindowAxis axis{.size = op.rank == 1  ? side * side / 4 + window
                                  : chance(0.6) ? round_up(side, among<i64>({7, 8}))
                                                : side,
                          .window = window,
                          .stride = stride,
                          .dilation = window == 3 && chance(0.04) ? among<i64>({2, 4}) : 1};
    for (int i = 3 - op.rank; i < 3; ++i) {
      WindowAxis& a = op.axes[i] = axis;
      if (i == 0 && chance(0.7)) a.size = spread(2, 32), a.window = std::min(window, 3L), a.stride = 1;
      if (i == 1 && chance(0.2)) a.size = std::max(side / spread(1.5, 8), 4L);
      a.before = a.after = (a.reach() - 1) / 2;
    }
  }

  /// What a convolution is used for: inference in some form, or training.
  void use(Problem& p) {
    Conv& op = *p.conv();
    const int purpose = weighted<int>({{50, 0}, {12, 1}, {12, 2}, {13, 3}, {13, 4}});
    if (purpose == 0)
      p.epilogue = parse_epilogue(
          weighted<const char*>({{30, ""}, {38, "bias+relu"}, {27, "bias+residual+relu"}, {5, "bias+silu"}}));
    if (purpose == 1 || purpose == 2) p.epilogue = parse_epilogue(chance(0.7) ? "bias+relu" : "bias+residual+relu");
    if (purpose == 1) p.dtype = Type::s8;
    op.channels_last = purpose != 2 && (purpose < 3 || !chance(0.2));
    op.kind = purpose == 3 ? Kind::dgrad : purpose == 4 ? Kind::wgrad : Kind::fprop;
    if (purpose != 0 || op.axes[2].stride > 1 || op.axes[2].window != 3 || !chance(0.05)) return;
    for (int i = std::max(3 - op.rank, 1); i < 3; ++i) op.axes[i].upsample = 2;
    p.fast_math = chance(0.5);
  }

  void dense(Problem& p) {
    Conv& op = *p.conv();
    const i64 window = weighted<i64>({{40, 1}, {52, 3}, {2, 2}, {5, 5}, {1, 7}});
    image(p, 5, 512, window, chance(0.2) ? 2 : 1);
    // Channels grow as images shrink.
    const double usual = std::clamp(8000 / double(op.rank == 1 ? 24 : op.axes[2].size), 64.0, 768.0);
    op.c = width(usual / 4, usual * 3), op.k = chance(window == 1 ? 0.1 : 0.5) ? op.c : width(usual / 4, usual * 3);
    if (chance(0.06)) op.k = chance(0.6) ? spread(1, 24) : spread(25, 1024);  // a head
    use(p);
    if (chance(0.08)) transpose(p);
  }

  /// A decoder's layer, whose window is once or twice its stride.
  void transpose(Problem& p) {
    Conv& op = *p.conv();
    const i64 stride = op.rank == 1   ? among<i64>({2, 4, 8})
                       : op.rank == 2 ? among<i64>({2, 2, 2, 4, 8})
                                      : 2,
              overlap = among<i64>({0, stride / 2});
    p.dtype = Type::f16, op.kind = Kind::dgrad, op.channels_last = true, p.fast_math = false;
    if (chance(0.2)) op.c = spread(1, 24);
    p.epilogue = parse_epilogue("bias+relu");
    for (int i = 3 - op.rank; i < 3; ++i) {
      WindowAxis& a =
          op.axes[i] = {.size = round_up(op.axes[i].size, stride), .window = stride + 2 * overlap, .stride = stride};
      a.before = a.after = overlap;
    }
  }

  void stem(Problem& p) {
    Conv& op = *p.conv();
    const i64 window = weighted<i64>({{45, 3}, {15, 5}, {33, 7}, {7, 11}});
    image(p, 28, 640, window, !chance(window == 3 ? 0.4 : 0.85) ? 1 : window > 5 && chance(0.3) ? 4 : 2);
    op.c = among<i64>({1, 3, 3, 3, 4});
    op.k = chance(0.1) ? width(96, 1024) : width(16, 96);
    use(p);
  }

  /// A transformer's embedding, whose windows tile the image. Its dgrad is the layer that turns tokens back to pixels.
  void patches(Problem& p) {
    Conv& op = *p.conv();
    const i64 window = among<i64>({2, 4, 4, 8, 14, 16, 16, 32});
    image(p, 64, 640, window, window);
    op.c = window > 2 ? among<i64>({1, 3, 3, 3, 4}) : among<i64>({4, 16});
    op.k = width(96, 1536);
    for (int i = 3 - op.rank; i < 3; ++i) {
      const i64 step = i == 0 ? 2 : window;
      op.axes[i] = {.size = round_up(op.axes[i].size, step), .window = step, .stride = step};
    }
    use(p);
    if (chance(0.3)) op.channels_last = false;
  }

  void grouped(Problem& p) {
    Conv& op = *p.conv();
    const i64 group = weighted<i64>({{62, 1}, {7, 4}, {7, 8}, {7, 16}, {5, 24}, {5, 32}, {4, 56}, {3, 64}});
    const i64 window = group > 1 ? 3 : weighted<i64>({{58, 3}, {8, 5}, {26, 7}, {3, 4}, {3, 13}, {2, 31}});
    image(p, 5, 256, window, window <= 5 && chance(0.35) ? 2 : 1);
    const double usual = std::clamp(6000 / double(op.rank == 1 ? 4 : op.axes[2].size), 64.0, 1024.0);
    op.c = group == 1 && chance(0.06) ? spread(usual / 4, usual * 2) : round_up(width(usual / 3, usual * 3), 2 * group);
    op.k = op.c;
    op.groups = op.c / group;
    if (chance(0.6)) use(p);
    else p.epilogue = parse_epilogue("bias+relu");
    if (chance(0.05)) op.k *= 2;
  }

  /// Often global, as in a classifier's head or in squeeze-excite.
  void pool(Problem& p) {
    Pool& op = p.op.emplace<Pool>(chance(0.4));
    const i64 window = among<i64>({2, 3, 3, 5, 9, 13});
    image(p, 5, 224, window, window == 2 || (window == 3 && chance(0.7)) ? 2 : 1);
    op.c = width(16, 2048);
    op.channels_last = !chance(0.25);
    op.is_gradient = chance(0.2);
    if (chance(0.5)) return;
    for (WindowAxis& axis : op.axes) axis = {.size = axis.size, .window = axis.size};
  }

  void norm(Problem& p) {
    Norm& op = p.op.emplace<Norm>(among({Norm::Kind::group, Norm::Kind::batch, Norm::Kind::layer, Norm::Kind::rms}));
    op.c = round_up(width(32, 4096), 32L);
    op.groups = op.kind == Norm::Kind::group ? 32 : 1;
    op.n = op.is_per_pixel() ? spread(1, 32768) : power_of_two(1, 128);
    p.epilogue = parse_epilogue(op.is_per_pixel() ? "scale+bias" : "scale+bias+relu");
    if (op.is_per_pixel()) return;
    op.rank = 2;
    op.sizes[1] = op.sizes[2] = spread(7, 512);
    op.channels_last = !chance(0.25);
  }

  /// A few of every kind get a rare type, result or alignment.
  void finish(Problem& p) {
    if (chance(0.04))
      p.dtype = among({Type::bf16, Type::bf16, Type::f32, Type::tf32, Type::tf32x3, Type::f64, Type::s8, Type::u8,
                       Type::e4m3, Type::e5m2});
    p.out = chance(0.015) && p.dtype != Type::f64 ? Type::f32 : is_integer(p.dtype) ? p.dtype : p.default_out();
    if (chance(0.01)) p.align = bytes_of(p.dtype);
  }

  /// Tiny problems all take a launch's time, and huge ones are slow to measure, so both are thinned out.
  bool is_worth_timing(Problem& p) {
    constexpr double kShortUs = 1, kLongUs = 40, kLongestUs = 1500;
    try {
      validate(p);
    } catch (const InputError&) {
      return false;
    }
    static const Target yardstick = parse_target("h100");
    const double us = yardstick.roofline_us(p) + p.flops() / (p.conv() && p.conv()->groups > 1 ? 5e7 : 1e12);
    return p.flops() > 0 && us < kLongestUs && bytes_moved(p) < 1.2e9 &&
           chance(std::min(std::sqrt(us / kShortUs), std::pow(kLongUs / us, 0.6)));
  }

  std::mt19937_64 random_;
};

}  // namespace

Problem sample_problem(u64 seed, u64 index) { return Sampler(seed, index).draw(); }

}  // namespace ws
