// The configurations that the groups and groups_tma families offer.
#include <set>

#include "families/groups/groups.hpp"
#include "lowering/broadcasts.hpp"
#include "lowering/views.hpp"
#include "lowering/windows.hpp"
#include "plan/strategies.hpp"

namespace ws {
namespace groups {
namespace {

ImplicitGemm lower(const Problem& problem, bool tma) {
  ImplicitGemm gemm = with_groups_as_columns(lower_to_gemm(problem));
  if (tma) gemm = with_broadcasts_as_vectors(std::move(gemm), false);
  return gemm;
}

/// The fields that the product dictates.
Config config_for(const ImplicitGemm& gemm, bool tma) {
  Config c = window_config(gemm);
  c.tma = tma;
  c.result = form_of_result(gemm, tma ? 1 : 8);
  for (const EpilogueTensor& tensor : gemm.tensors)
    if (tensor.per == Per::image && tensor.rows.extents[0] == 1) c.images_as_rows = true;
  const GemmOperand& b = gemm.b;
  Alignment alignment(b.depth.strides[3] == 2 ? gemm.align : 2);
  for (const i64 bytes : {b.offset, b.batch_stride, b.outer.strides[3], 2L * c.group}) alignment.add(bytes);
  alignment.add(b.depth, 3);
  c.filter_vector = std::min(alignment.elements(2), 8);
  c.packed_filters = gemm.align >= 16 && b.offset == 0 && (gemm.k == 1 || b.depth.single_stride() == 2) &&
                     (c.group == 1 || b.outer.strides[3] == 2 * gemm.k) &&
                     (gemm.groups == 1 || b.batch_stride == 2 * gemm.k * c.group);
  return c;
}

/// The usual shapes, or what the pin makes of them.
std::vector<Config> configs_for(const ImplicitGemm& gemm, const Pin& pin, bool tma) {
  std::vector<Config> configs;
  std::set<std::array<int, 4>> seen;
  Config c = config_for(gemm, tma);
  for (const int channels :
       pin.choices("tile", tma ? std::vector{32, 64, 48, 16} : std::vector{32, 64, 48, 96, 16, 8}, 1)) {
    for (const int warps : pin.choices("warps", channels > 16 ? std::vector{1, 2} : std::vector{2, 4})) {
      for (const int width : pin.choices("patch", tma ? std::vector{16, 8} : std::vector{16, 8, 32}, 1)) {
        for (const int rows : {2, 4, 7, 8, 14, 16}) {
          const int height = std::max(pin.get("tile", 16 * rows * warps) / width, 1);
          c.patch_h = pin.get("patch", height), c.patch_w = width, c.tile_n = channels, c.warps_m = warps;
          if (seen.insert({c.patch_h, width, channels, warps}).second) configs.push_back(c);
        }
      }
    }
  }
  return configs;
}

std::vector<Option> options_for(const Config& c, const Pin& pin) {
  if (!c.tma) return {{c}};
  std::vector<Option> options;
  for (const int resident : pin.choices("resident", {1, 2, 3, 4, 6, 8}))
    for (const int stages : pin.choices("stages", {2, 4})) options.push_back({c, stages, resident});
  return options;
}

std::vector<Family<Option>::Field> fields(bool tma) {
  using V = KnobValue;
  std::vector<Family<Option>::Field> all{{"tile",
                                          [](const Option& o) {
                                            return V{i64(o.config.patch_h) * o.config.patch_w, o.config.tile_n, 16};
                                          }},
                                         {"patch",
                                          [](const Option& o) {
                                            return V{o.config.patch_h, o.config.patch_w};
                                          }},
                                         {"warps",
                                          [](const Option& o) {
                                            return V{o.config.warps_m, o.config.tile_n / 8, 1};
                                          }},
                                         {"split", [](const Option& /*o*/) { return V(); }}};
  if (!tma) return all;
  all.push_back({"stages", [](const Option& o) { return V{o.stages}; }});
  all.push_back({"resident", [](const Option& o) { return V{o.resident}; }});
  all.push_back({"moments", [](const Option& o) { return V::only_if(o.config.moments, {1}); }});
  return all;
}

void emit(const Request& request, const Option& option, RecipeBuilder& builder) {
  const ImplicitGemm gemm = with_images_as_rows(lower(request.problem, option.config.tma));
  emit_passes(gemm, option, request, builder);
}

template <bool Tma>
Found<Option> search(const Request& request) {
  if (Refusal refusal = refuse_problem(request, Tma)) return {.refusals = {*refusal}};
  const ImplicitGemm whole = lower(request.problem, Tma), gemm = with_images_as_rows(whole);
  if (Refusal refusal = refuse_gemm(gemm, Tma)) return {.refusals = {*refusal}};
  std::vector<Option> options;
  Refusal first_refusal;
  for (Config& c : configs_for(gemm, request.pin, Tma)) {
    c.moments = request.problem.ends_in_moments();
    c.measure = request.problem.measure();
    std::set<std::array<i64, 2>> seen;
    for (Option& option : options_for(c, request.pin)) {
      const Refusal refusal = refuse(gemm, option, request);
      if (!first_refusal) first_refusal = refusal;
      if (refusal) continue;
      const Tiling tiling(gemm, option, request.target);
      // Few patches make several options the same launch.
      if (!seen.insert({tiling.turns, tiling.stages}).second) continue;
      option.estimate = {estimate_us(gemm, c, tiling, request.target), extents_of(whole)};
      if (c.moments) option.estimate.us += norm::join_us(request.target, parts_of(gemm, option, request));
      options.push_back(option);
    }
  }
  if (options.empty()) return {.refusals = {first_refusal.value()}};
  keep_cheapest(options, Tma ? 24 : 36, 1.6);
  return {std::move(options)};
}

}  // namespace

ImplicitGemm with_images_as_rows(ImplicitGemm gemm) {
  for (const ConvAxis& s : std::span(gemm.axes).first(2))
    if (s.size != 1 || s.outputs > 1 || s.taps > 1 || s.origin != 0) return gemm;
  const auto move_images = [](Coordinates& pixels) {
    std::swap(pixels.extents[0], pixels.extents[2]);
    std::swap(pixels.strides[0], pixels.strides[2]);
  };
  const i64 images = gemm.pixels().extents[0];
  gemm.axes[1] = {.size = images, .outputs = images, .pixel_stride = gemm.image_stride};
  if (gemm.pixels_are_rows) {
    move_images(gemm.a.outer);
    for (EpilogueTensor& tensor : gemm.tensors) move_images(tensor.rows);
  } else {
    move_images(gemm.a.depth);
    move_images(gemm.b.depth);
  }
  return gemm;
}

Config window_config(const ImplicitGemm& gemm) {
  Config c{.input = gemm.input, .group = int(gemm.taps().extents[3])};
  for (int axis = 0; axis < 3; ++axis) {
    const ConvAxis& s = gemm.axes[axis];
    c.window[axis] = int(s.taps);
    c.stride[axis] = axis == 0 ? 1 : int(s.stride);
    c.dilation[axis] = int(s.dilation);
  }
  return c;
}

}  // namespace groups

const KernelFamily& groups_family() {
  static const auto& family =
      *new Family<groups::Option>("groups", groups::fields(false), groups::search<false>, groups::emit,
                                  [](const Problem& p) { return p.kind() != Kind::wgrad; });
  return family;
}

const KernelFamily& groups_tma_family() {
  static const auto& family =
      *new Family<groups::Option>("groups_tma", groups::fields(true), groups::search<true>, groups::emit);
  return family;
}

}  // namespace ws
