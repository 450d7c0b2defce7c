#include "api/public/tensors.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "problem/operands.hpp"
#include "problem/text.hpp"
#include "problem/types.hpp"
#include "support/error.hpp"

namespace warpsmith {
namespace {

using ws::bad_input;
using ws::i64;
using List = std::vector<i64>;

/// A view's axes, which can be put in the order that the problem stores them in.
struct Axes {
  List shape, strides;

  explicit Axes(const View& view)
      : shape(view.shape.begin(), view.shape.end()), strides(view.strides.begin(), view.strides.end()) {
    if (strides.empty()) strides = ws::packed_strides(shape);
    if (strides.size() != shape.size())
      throw bad_input("a tensor of shape [{}] has {} strides. Give one for each axis, or none.", fmt::join(shape, ", "),
                      strides.size());
  }

  void move(size_t from, size_t to) {
    for (List* list : {&shape, &strides}) {
      const i64 value = (*list)[from];
      list->erase(list->begin() + i64(from));
      list->insert(list->begin() + i64(to), value);
    }
  }
  bool is_contiguous(size_t axis) const { return shape[axis] > 1 && strides[axis] == 1; }
};

ws::Problem start(const ws::AnyOp& op, const Views& views, const Epilogue& epilogue) {
  return {.op = op,
          .dtype = ws::Type(views[ws::kFirst]->type),
          .out = ws::storage_of(ws::Type(views[ws::kOut]->type)),
          .alpha = epilogue.alpha,
          .beta = epilogue.beta,
          .epilogue = ws::parse_epilogue(ws::lower(epilogue.steps)),
          .align = alignment_of(views)};
}

/// Checks each view against its operand, and takes its strides. `store(axes, operand)` reorders a view's axes.
template <class Store>
ws::Problem finish(ws::Problem problem, const Views& views, const Store& store) {
  for (const ws::EpilogueStep& step : problem.epilogue) {
    const auto view = std::ranges::find(views.fused, step.info->name, &View::name);
    const bool is_vector = step.info->per == ws::Per::column || step.info->per == ws::Per::row;
    if (is_vector && view != views.fused.end() && view->type == DType::f32) problem.f32_vectors = true;
  }
  ws::validate(problem);
  const std::vector<ws::Operand> operands = ws::needed_operands(problem);
  for (const View& view : views.fused) {
    if (std::ranges::count(views.fused, view.name, &View::name) > 1) throw bad_input("{} is given twice", view.name);
    if (std::ranges::none_of(operands, [&](const auto& each) { return each.slot >= ws::kC && each.name == view.name; }))
      throw bad_input("the epilogue has a {0} tensor that no step uses. Add {0} to its steps.",
                      view.name.starts_with("copy") ? "copy" : view.name);
  }
  for (const ws::Operand& operand : operands) {
    const View* view = views.find(operand);
    if (view == nullptr) throw bad_input("the epilogue needs {}, which was not given", operand.name);
    if (ws::storage_of(ws::Type(view->type)) != operand.type)
      throw bad_input("{} is {}, and must be {}", operand.name, ws::name_of(ws::Type(view->type)),
                      ws::name_of(operand.type));
    Axes axes(*view);
    if (axes.shape.size() > 1 && operand.shape.size() > 1 && operand.slot != ws::kMoments) store(axes, operand);
    if (axes.shape != operand.shape)
      throw bad_input(
          "{} has shape [{}], which does not fit the other tensors: as stored it is [{}], where {} needs [{}]",
          operand.name, fmt::join(view->shape, ", "), fmt::join(axes.shape, ", "), ws::to_text(problem),
          fmt::join(operand.shape, ", "));
    problem.strides[operand.name] = axes.strides;
  }
  ws::validate(problem);
  return problem;
}

void set_per_axis(ws::SlidingWindow& problem, const char* name, const List& values, i64 ws::WindowAxis::*field) {
  if (values.size() > 1 && int(values.size()) != problem.rank)
    throw bad_input("{} has {} values for {} axes. Give one value, or one for each axis.", name, values.size(),
                    problem.rank);
  for (int i = 0; i < problem.rank && !values.empty(); ++i)
    problem.axes[3 - problem.rank + i].*field = values[values.size() > 1 ? i : 0];
}

/// Reads the image's sizes and the geometry that convolution and pooling share.
template <class Geometry>
void set_image(ws::SlidingWindow& problem, const Views& views, ws::Slot x, const Geometry& geometry) {
  const size_t rank = views[x]->shape.size();
  for (const ws::Slot slot : {ws::kFirst, ws::kSecond, ws::kOut}) {
    if (views[slot] && (views[slot]->shape.size() != rank || rank < 3 || rank > 5))
      throw bad_input("the tensors must all have 3, 4 or 5 axes; one has shape [{}] and x has [{}]",
                      fmt::join(views[slot]->shape, ", "), fmt::join(views[x]->shape, ", "));
  }
  Axes image(*views[x]);
  if (geometry.layout == Layout::nchw) image.move(1, rank - 1);
  problem.rank = int(rank) - 2;
  problem.n = image.shape.front(), problem.c = image.shape.back();
  // The problem is named by the order in memory, so that it finds what was tuned under that name.
  problem.channels_last = image.is_contiguous(rank - 1) || (problem.c <= 1 && geometry.layout == Layout::nhwc);
  set_per_axis(problem, "x", {image.shape.begin() + 1, image.shape.end() - 1}, &ws::WindowAxis::size);
  set_per_axis(problem, "stride", geometry.stride, &ws::WindowAxis::stride);
  set_per_axis(problem, "dilation", geometry.dilation, &ws::WindowAxis::dilation);
  set_per_axis(problem, "pad", geometry.pad, &ws::WindowAxis::before);
  set_per_axis(problem, "pad_after", geometry.pad_after.empty() ? geometry.pad : geometry.pad_after,
               &ws::WindowAxis::after);
}

ws::Problem finish_image(const ws::Problem& problem, const Views& views, Layout layout) {
  const bool channels_last = problem.norm() ? problem.norm()->channels_last : problem.window()->channels_last;
  return finish(problem, views, [&](Axes& axes, const ws::Operand& /*operand*/) {
    const size_t last = axes.shape.size() - 1;
    axes.move(layout == Layout::nhwc ? last : 1, channels_last ? last : 1);
  });
}

}  // namespace

const View* Views::find(const ws::Operand& operand) const {
  if (operand.slot < ws::kC) return main[operand.slot] ? &*main[operand.slot] : nullptr;
  const auto found = std::ranges::find(fused, operand.name, &View::name);
  return found == fused.end() ? nullptr : &*found;
}

int alignment_of(const Views& views) {
  ws::Address bits = 16;
  for (const std::optional<View>& view : views.main)
    if (view) bits |= reinterpret_cast<ws::Address>(view->data);
  // One value is read as one, so its place need not slow the rest.
  for (const View& view : views.fused)
    if (!view.shape.empty()) bits |= reinterpret_cast<ws::Address>(view.data);
  return int(bits & -bits);
}

namespace {

/// `gemm` comes without its sizes and layout.
ws::Problem describe_matrices(ws::Gemm gemm, const Views& views, const Epilogue& epilogue) {
  const Axes a(*views[ws::kFirst]), b(*views[ws::kSecond]), d(*views[ws::kOut]);
  for (const Axes* axes : {&a, &b, &d})
    if (axes->shape.size() != 2 && axes->shape.size() != 3)
      throw bad_input("gemm takes tensors of 2 or 3 axes; one has shape [{}]", fmt::join(axes->shape, ", "));
  const auto transposed = [](const Axes& x) {
    return x.is_contiguous(x.shape.size() - 2) && !x.is_contiguous(x.shape.size() - 1);
  };
  gemm.m = a.shape[a.shape.size() - 2];
  gemm.n = b.shape.back();
  gemm.k = a.shape.back();
  gemm.batch = d.shape.size() == 3 && !gemm.is_grouped() ? d.shape[0] : 1;
  gemm.a_transposed = transposed(a);
  gemm.b_transposed = transposed(b) || gemm.b_type == ws::Type::u4;
  return finish(start(gemm, views, epilogue), views, [&](Axes& axes, const ws::Operand& operand) {
    if (axes.shape.size() == operand.shape.size() + 1 && axes.shape[0] == 1)
      axes.shape.erase(axes.shape.begin()), axes.strides.erase(axes.strides.begin());
    if (axes.shape.size() + 1 == operand.shape.size() && !operand.is_output)
      axes.shape.insert(axes.shape.begin(), operand.shape[0]), axes.strides.insert(axes.strides.begin(), 0);
    if ((operand.slot == ws::kFirst && gemm.a_transposed) || (operand.slot == ws::kSecond && gemm.b_transposed))
      axes.move(axes.shape.size() - 2, axes.shape.size() - 1);
  });
}

}  // namespace

ws::Problem describe_gemm(const Views& views, const Epilogue& epilogue) {
  return describe_matrices({}, views, epilogue);
}

ws::Problem describe_product(const Views& views, ws::ScaleBlock a_block, ws::ScaleBlock b_block,
                             const Epilogue& epilogue) {
  ws::Gemm gemm{.a_block = a_block, .b_block = b_block};
  if (ws::storage_of(ws::Type(views[ws::kFirst]->type)) != ws::Type(views[ws::kSecond]->type))
    gemm.b_type = ws::Type(views[ws::kSecond]->type);
  if (const auto offsets = std::ranges::find(views.fused, "offsets", &View::name); offsets != views.fused.end()) {
    if (offsets->shape.size() != 1)
      throw bad_input("offsets must have one axis; its shape is [{}]", fmt::join(offsets->shape, ", "));
    gemm.groups = offsets->shape[0];
    gemm.group_axis = views[ws::kOut]->shape.size() == 3 ? ws::GroupAxis::k : ws::GroupAxis::m;
  }
  return describe_matrices(gemm, views, epilogue);
}

ws::Problem describe_conv(const Views& views, const Convolution& convolution, const Epilogue& epilogue) {
  ws::Conv conv;
  conv.kind = ws::Kind(convolution.kind);
  conv.groups = convolution.groups;
  conv.flip = convolution.flip;
  set_image(conv, views, conv.kind == ws::Kind::dgrad ? ws::kOut : ws::kFirst, convolution);
  set_per_axis(conv, "upsample", convolution.upsample, &ws::WindowAxis::upsample);
  const std::span<const i64> w = views[conv.kind == ws::Kind::wgrad ? ws::kOut : ws::kSecond]->shape;
  const std::span<const i64> window = w.subspan(convolution.layout == Layout::nhwc ? 1 : 2, conv.rank);
  conv.k = w[0];
  set_per_axis(conv, "w", {window.begin(), window.end()}, &ws::WindowAxis::window);
  ws::Problem problem = start(conv, views, epilogue);
  problem.fast_math = convolution.fast_math;
  return finish_image(problem, views, convolution.layout);
}

ws::Problem describe_pool(const Views& views, const Pooling& pooling, bool is_gradient) {
  if (pooling.window.empty()) throw bad_input("pooling needs a window, such as {{2}} or {{3, 3}}");
  ws::Pool pool(pooling.kind == PoolKind::max);
  pool.ceil = pooling.ceil;
  if (pooling.border != Border::usual) pool.zero_border = pooling.border == Border::zero;
  pool.is_gradient = is_gradient;
  set_image(pool, views, is_gradient ? ws::kOut : ws::kFirst, pooling);
  set_per_axis(pool, "window", pooling.window, &ws::WindowAxis::window);
  return finish_image(start(pool, views, {.alpha = pooling.alpha}), views, pooling.layout);
}

ws::Problem describe_norm(const Views& views, const Normalisation& normalisation, const Epilogue& epilogue) {
  Axes image(*views[ws::kFirst]);
  const size_t rank = image.shape.size();
  if (rank < 2 || rank > 5) throw bad_input("a norm takes 2 to 5 axes; x has shape [{}]", fmt::join(image.shape, ", "));
  if (normalisation.layout == Layout::nchw) image.move(1, rank - 1);
  ws::Norm norm(ws::Norm::Kind(normalisation.kind));
  norm.n = image.shape.front();
  norm.c = image.shape.back();
  norm.rank = int(rank) - 2;
  std::copy(image.shape.begin() + 1, image.shape.end() - 1, norm.sizes.end() - norm.rank);
  norm.channels_last = rank == 2 || norm.c <= 1 || image.is_contiguous(rank - 1);
  norm.groups = normalisation.groups;
  norm.eps = normalisation.eps;
  if (normalisation.given_moments) norm.moments = ws::Norm::Moments::given;
  if (normalisation.written_moments) norm.moments = ws::Norm::Moments::out;
  const auto weight = std::ranges::find(views.fused, "weight", &View::name);
  norm.is_gradient = views[ws::kSecond].has_value();
  norm.is_affine = norm.is_gradient && weight != views.fused.end();
  ws::Problem problem = start(norm, views, epilogue);
  problem.f32_vectors = norm.is_affine && weight->type == DType::f32;
  return finish_image(problem, views, normalisation.layout);
}

}  // namespace warpsmith
