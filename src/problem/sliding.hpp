// The operations that slide a window over images: convolution and pooling.
#pragma once
#include "problem/operation.hpp"

namespace ws {

struct WindowAxis {
  i64 size = 1, window = 1, stride = 1, dilation = 1, upsample = 1, before = 0, after = 0;

  i64 padded() const { return size * upsample + before + after; }
  i64 reach() const { return (window - 1) * dilation + 1; }
};

struct SlidingWindow {
  i64 n = 0, c = 0;  ///< images, and their channels
  int rank = 0;
  std::array<WindowAxis, 3> axes;  ///< d, h, w; only the last `rank` are given
  bool channels_last = true;
  bool ceil = false;  ///< only pooling rounds its output size up

  i64 outputs(int axis) const;
  i64 taps() const { return axes[0].window * axes[1].window * axes[2].window; }
  i64 output_pixels() const { return n * outputs(0) * outputs(1) * outputs(2); }
  /// The share of the input's pixels that some window covers, at most.
  double covered_share() const;

 protected:
  /// Each pair of an output pixel, a tap and a channel.
  double pairs() const;
  TensorForm image(std::string_view name, const Five& extents) const;
  TensorForm input() const;
  TensorForm output(i64 channels) const;
  void check_axes(bool may_upsample) const;
  void read_axes(const KeyReader& keys);
  void write_image(KeyWriter& keys) const;
  void write_window(KeyWriter& keys) const;
};

enum class Kind : u8 { fprop, dgrad, wgrad };
constexpr std::array<std::string_view, 3> kKindNames{"fprop", "dgrad", "wgrad"};

/// Always described by the forward sizes.
struct Conv : SlidingWindow {
  static constexpr std::string_view kKeys =
      "n c d h w k t r s stride pad dilation upsample groups kind mode invariant layout beta epilogue vectors "
      "norm norm_groups eps prologue";
  static constexpr std::string_view kExample = "n=1 c=64 h=56 w=56 k=64 r=3 s=3";

  i64 k = 0, groups = 1;  ///< filters
  Kind kind = Kind::fprop;
  bool flip = false;

  static std::string_view name() { return "conv"; }
  i64 terms() const;
  double flops() const { return 2 * pairs() * double(k) / double(groups); }
  MainForms forms() const;
  void check() const;
  void read(const KeyReader& keys);
  void write(KeyWriter& keys) const;
};

struct Pool : SlidingWindow {
  static constexpr std::string_view kKeys =
      "n c d h w t r s stride pad dilation ceil border kind layout beta epilogue vectors";
  static constexpr std::string_view kExample = "n=1 c=64 h=56 w=56 r=2 s=2";

  bool maximum, zero_border;
  bool is_gradient = false;  ///< kind=dgrad, described by the forward sizes

  explicit Pool(bool maximum) : maximum(maximum), zero_border(!maximum) {}

  std::string_view name() const { return maximum ? "maxpool" : "avgpool"; }
  i64 terms() const { return taps(); }
  double flops() const { return pairs(); }
  MainForms forms() const;
  void check() const;
  void read(const KeyReader& keys);
  void write(KeyWriter& keys) const;
};

}  // namespace ws
