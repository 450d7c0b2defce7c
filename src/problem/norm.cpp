#include "problem/norm.hpp"

#include "problem/keys.hpp"

namespace ws {
namespace {

constexpr std::array<std::string_view, 5> kNormNames{"groupnorm", "batchnorm", "layernorm", "rmsnorm", "l2norm"};
constexpr std::array<std::string_view, 3> kNormAxes{"d", "h", "w"};

}  // namespace

std::string_view Norm::name() const { return kNormNames[size_t(kind)]; }

Five Norm::shared_extents() const {
  if (is_per_pixel()) return {1, 1, 1, 1, c};
  return {kind == Kind::batch ? n : 1, sizes[0], sizes[1], sizes[2], kind == Kind::batch ? 1 : c / groups};
}

i64 Norm::terms() const {
  const Five extents = shared_extents();
  return extents[0] * extents[1] * extents[2] * extents[3] * extents[4];
}

MainForms Norm::forms() const {
  const Five extents{n, sizes[0], sizes[1], sizes[2], c};
  const auto image = [&](std::string_view name) { return image_form(name, extents, rank, channels_last); };
  return is_gradient ? MainForms{image("dy"), image("x"), image("dx")} : MainForms{image("x"), {}, image("y")};
}

void Norm::check() const {
  check_size("n", n);
  check_size("c", c);
  check_size("groups", groups, 1);
  for (int i = 0; i < 3; ++i) check_size(kNormAxes[i], sizes[i]);
  check_count("the count of pixels, n x d x h x w,", {n, sizes[0], sizes[1], sizes[2]});
  if (kind != Kind::group && groups != 1) throw bad_input("{} has no groups. Remove them, or use groupnorm.", name());
  if (c % groups != 0) throw bad_input("groups={} must divide c={}", groups, c);
  if (!(eps >= 0)) throw bad_input("eps={} must be 0 or more", eps);
  if (is_per_pixel() && moments != Moments::none)
    throw bad_input("{} takes its statistics from each pixel, so it has no key moments. Remove it.", name());
  if (is_affine && !is_gradient)
    throw bad_input("affine=1 is for kind=dgrad. Forwards, the weight and the bias are epilogue=scale+bias.");
  if (is_gradient && moments == Moments::out) throw bad_input("kind=dgrad writes no moments. Remove moments=out.");
  if (is_affine && c > 0 && n * pixels() == 0)
    throw bad_input("affine=1 needs at least one pixel. With none, the weight's and the bias's gradients are 0.");
}

void Norm::read(const KeyReader& keys) {
  n = keys.size("n");
  c = keys.size("c");
  rank = keys.has("d") ? 3 : keys.has("h") ? 2 : int(keys.has("w"));
  for (int i = 3 - rank; i < 3; ++i) sizes[i] = keys.size(kNormAxes[i]);
  if (keys.has("groups")) groups = keys.size("groups", 1);
  eps = keys.real("eps", kUsualEps);
  is_gradient = keys.word("kind", {"fprop", "dgrad"}) == 1;
  is_affine = keys.word("affine", {"0", "1"}) == 1;
  moments = Moments(keys.word("moments", {"none", "given", "out"}));
  channels_last = keys.word("layout", {"nhwc", "nchw"}) == 0 || rank == 0;
}

void Norm::write(KeyWriter& keys) const {
  keys.add("n", n);
  keys.add("c", c);
  for (int i = 3 - rank; i < 3; ++i) keys.add(kNormAxes[i], sizes[i]);
  keys.add_unless(groups == 1, "groups", groups);
  keys.add_unless(!is_gradient, "kind", "dgrad");
  keys.add_unless(!is_affine, "affine", 1);
  keys.add_unless(moments == Moments::none, "moments", moments == Moments::given ? "given" : "out");
  keys.add_unless(channels_last || rank == 0, "layout", "nchw");
}

}  // namespace ws
