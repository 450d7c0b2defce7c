// Normalisation: each element less a mean, over a deviation.
#pragma once
#include "problem/operation.hpp"

namespace ws {

struct Norm {
  /// The first two take their statistics over pixels, and the rest over one pixel's channels.
  enum class Kind : u8 { group, batch, layer, rms, l2 };
  /// What it does with the tensor `moments`.
  enum class Moments : u8 { none, given, out };

  static constexpr std::string_view kKeys = "n c d h w groups eps kind affine moments layout beta epilogue vectors";
  static constexpr std::string_view kExample = "n=1 c=64 h=56 w=56";
  static constexpr double kUsualEps = 1e-5;

  Kind kind;
  i64 n = 0, c = 0, groups = 1;
  int rank = 0;
  std::array<i64, 3> sizes{1, 1, 1};  ///< d, h, w; only the last `rank` are given
  bool channels_last = true;
  bool is_gradient = false;
  bool is_affine = false;  ///< a gradient's: the norm had a weight and a bias, whose gradients it gives too
  Moments moments = Moments::none;
  double eps = kUsualEps;

  explicit Norm(Kind kind) : kind(kind) {}

  bool is_per_pixel() const { return kind >= Kind::layer; }
  i64 pixels() const { return sizes[0] * sizes[1] * sizes[2]; }
  /// The extents of the elements that share their statistics.
  Five shared_extents() const;

  std::string_view name() const;
  i64 terms() const;
  double flops() const { return 4 * double(n) * double(c) * double(pixels()); }
  MainForms forms() const;
  void check() const;
  void read(const KeyReader& keys);
  /// All but eps, which is a run-time argument.
  void write(KeyWriter& keys) const;
};

}  // namespace ws
