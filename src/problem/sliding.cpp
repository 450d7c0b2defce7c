#include "problem/sliding.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "problem/keys.hpp"

namespace ws {
namespace {

constexpr std::array<std::string_view, 3> kImageKeys{"d", "h", "w"}, kWindowKeys{"t", "r", "s"};

/// Calls `set(axis, text)` with the key's value for each axis.
template <class Set>
void read_per_axis(SlidingWindow& op, const KeyReader& keys, std::string_view key, const Set& set) {
  const std::string* text = keys.find(key);
  if (text == nullptr) return;
  const auto parts = split(*text, 'x');
  if (parts.size() != 1 && int(parts.size()) != op.rank)
    throw bad_input("{}={} has {} values for {} axes. Give one value, or one for each axis.", key, quote(*text),
                    parts.size(), op.rank);
  for (int i = 0; i < op.rank; ++i) set(op.axes[3 - op.rank + i], parts[parts.size() == 1 ? 0 : i]);
}

template <class Get>
void write_per_axis(const SlidingWindow& op, KeyWriter& keys, std::string_view key, std::string_view fallback,
                    const Get& get) {
  std::vector<std::string> values;
  for (int i = 3 - op.rank; i < 3; ++i) values.push_back(fmt::to_string(get(op.axes[i])));
  if (std::ranges::count(values, values[0]) == op.rank) values.resize(1);
  keys.add_unless(values.size() == 1 && values[0] == fallback, key, fmt::to_string(fmt::join(values, "x")));
}

}  // namespace

i64 SlidingWindow::outputs(int axis) const {
  const WindowAxis& a = axes[axis];
  const i64 count = (a.padded() - a.reach() + (ceil ? a.stride - 1 : 0)) / a.stride + 1;
  // PyTorch's rule: with ceil, the last window must still start before the end of the image.
  return ceil && count > 1 && (count - 1) * a.stride >= a.size + a.before ? count - 1 : count;
}

double SlidingWindow::covered_share() const {
  double share = 1;
  for (int i = 0; i < 3; ++i)
    share *= std::min(1.0, double(outputs(i) * axes[i].window) / double(std::max(axes[i].size, 1L)));
  return share;
}

double SlidingWindow::pairs() const {
  double count = double(n) * double(c);
  for (int axis = 0; axis < 3; ++axis) count *= double(outputs(axis)) * double(axes[axis].window);
  return count;
}

TensorForm SlidingWindow::image(std::string_view name, const Five& extents) const {
  return image_form(name, extents, rank, channels_last);
}

TensorForm SlidingWindow::input() const { return image("x", {n, axes[0].size, axes[1].size, axes[2].size, c}); }

TensorForm SlidingWindow::output(i64 channels) const {
  return image("y", {n, outputs(0), outputs(1), outputs(2), channels});
}

void SlidingWindow::check_axes(bool may_upsample) const {
  check_size("n", n);
  check_size("c", c);
  for (int i = 0; i < 3; ++i) {
    const WindowAxis& a = axes[i];
    const std::string_view image = kImageKeys[i], window = kWindowKeys[i];
    check_size(image, a.size);
    check_size(window, a.window, 1);
    check_size("stride", a.stride, 1);
    check_size("dilation", a.dilation, 1);
    check_size("upsample", a.upsample, 1);
    check_size("pad", a.before);
    check_size("pad", a.after, -kMaxSize);
    if (a.upsample != 1 && !may_upsample)
      throw bad_input("upsample={} is only for kind=fprop convolutions. Remove it.", a.upsample);
    if (a.size * a.upsample + a.before + std::max(a.after, 0L) > kMaxSize)
      throw bad_input("{}={} with upsample={} and pad={}:{} is longer than the limit of {}. Make one smaller.", image,
                      a.size, a.upsample, a.before, a.after, kMaxSize);
    if (a.reach() > a.padded() + (ceil ? a.stride - 1 : 0))
      throw bad_input(
          "the window ({}={} at dilation={}) spans {}, but the padded image ({}={} with pad={}:{}) only {}. "
          "Use a smaller window or more padding.",
          window, a.window, a.dilation, a.reach(), image, a.size, a.before, a.after, a.padded());
  }
}

void SlidingWindow::read_axes(const KeyReader& keys) {
  n = keys.size("n");
  c = keys.size("c");
  rank = keys.has("d") || keys.has("t") ? 3 : keys.has("h") || keys.has("r") ? 2 : 1;
  for (int i = 3 - rank; i < 3; ++i)
    axes[i] = {.size = keys.size(kImageKeys[i]), .window = keys.size(kWindowKeys[i], 1)};
  const auto positive = [&](std::string_view key, i64 WindowAxis::*field) {
    read_per_axis(*this, keys, key, [&](WindowAxis& axis, std::string_view text) {
      axis.*field = parse_integer(key, text, 1, kMaxSize);
    });
  };
  positive("stride", &WindowAxis::stride);
  positive("dilation", &WindowAxis::dilation);
  positive("upsample", &WindowAxis::upsample);
  read_per_axis(*this, keys, "pad", [](WindowAxis& axis, std::string_view text) {
    const size_t colon = text.find(':');
    axis.after = axis.before = parse_integer("pad", text.substr(0, colon), 0, kMaxSize);
    if (colon != std::string_view::npos) axis.after = parse_integer("pad", text.substr(colon + 1), -kMaxSize, kMaxSize);
  });
  channels_last = keys.word("layout", {"nhwc", "nchw"}) == 0;
}

void SlidingWindow::write_image(KeyWriter& keys) const {
  keys.add("n", n);
  keys.add("c", c);
  for (int i = 3 - rank; i < 3; ++i) keys.add(kImageKeys[i], axes[i].size);
}

void SlidingWindow::write_window(KeyWriter& keys) const {
  for (int i = 3 - rank; i < 3; ++i) keys.add(kWindowKeys[i], axes[i].window);
  write_per_axis(*this, keys, "stride", "1", [](const WindowAxis& a) { return a.stride; });
  write_per_axis(*this, keys, "pad", "0", [](const WindowAxis& a) {
    return a.before == a.after ? fmt::to_string(a.before) : fmt::format("{}:{}", a.before, a.after);
  });
  write_per_axis(*this, keys, "dilation", "1", [](const WindowAxis& a) { return a.dilation; });
  write_per_axis(*this, keys, "upsample", "1", [](const WindowAxis& a) { return a.upsample; });
}

i64 Conv::terms() const {
  return kind == Kind::wgrad ? output_pixels() : taps() * (kind == Kind::fprop ? c : k) / groups;
}

MainForms Conv::forms() const {
  const TensorForm x = input(), y = output(k);
  const TensorForm w = image("w", {k, axes[0].window, axes[1].window, axes[2].window, c / groups});
  if (kind == Kind::dgrad) return {y, w, x};
  if (kind == Kind::wgrad) return {x, y, w};
  return {x, w, y};
}

void Conv::check() const {
  check_size("k", k);
  check_size("groups", groups, 1);
  check_axes(kind == Kind::fprop);
  const auto& [d, h, w] = axes;
  if (c % groups != 0 || k % groups != 0) throw bad_input("groups={} must divide both c={} and k={}", groups, c, k);
  check_count("a filter, t x r x s x channels,",
              {d.window, h.window, w.window, (kind == Kind::dgrad ? k : c) / groups});
  check_count("the count of output pixels, n x d x h x w,", {n, outputs(0), outputs(1), outputs(2)});
  if (kind == Kind::dgrad) check_count("the count of pixels, n x d x h x w,", {n, d.size, h.size, w.size});
}

void Conv::read(const KeyReader& keys) {
  read_axes(keys);
  k = keys.size("k");
  if (keys.has("groups")) groups = keys.size("groups", 1);
  kind = Kind(keys.word("kind", {"fprop", "dgrad", "wgrad"}));
  flip = keys.word("mode", {"cross", "flip"}) == 1;
}

void Conv::write(KeyWriter& keys) const {
  write_image(keys);
  keys.add("k", k);
  write_window(keys);
  keys.add_unless(groups == 1, "groups", groups);
  keys.add_unless(kind == Kind::fprop, "kind", kKindNames[size_t(kind)]);
  keys.add_unless(!flip, "mode", "flip");
  keys.add_unless(channels_last, "layout", "nchw");
}

MainForms Pool::forms() const {
  const TensorForm x = input(), y = output(c);
  if (!is_gradient) return {x, {}, y};
  return {image("dy", y.extents), maximum ? x : TensorForm(), image("dx", x.extents)};
}

void Pool::check() const {
  check_axes(false);
  check_count("the window, t x r x s,", {axes[0].window, axes[1].window, axes[2].window});
  if (is_gradient) check_count("the count of pixels, n x d x h x w,", {n, axes[0].size, axes[1].size, axes[2].size});
}

void Pool::read(const KeyReader& keys) {
  read_axes(keys);
  ceil = keys.word("ceil", {"0", "1"}) == 1;
  zero_border = keys.word("border", {"skip", "zero"}, maximum ? 0 : 1) == 1;
  is_gradient = keys.word("kind", {"fprop", "dgrad"}) == 1;
}

void Pool::write(KeyWriter& keys) const {
  write_image(keys);
  write_window(keys);
  keys.add_unless(!ceil, "ceil", 1);
  keys.add_unless(zero_border != maximum, "border", zero_border ? "zero" : "skip");
  keys.add_unless(!is_gradient, "kind", "dgrad");
  keys.add_unless(channels_last, "layout", "nchw");
}

}  // namespace ws
