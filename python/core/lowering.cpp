#include "lowering.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <optional>

#include "api/public/tensors.hpp"
#include "problem/steps.hpp"
#include "problem/types.hpp"
#include "support/error.hpp"

namespace warpsmith::python {
namespace {

using ws::i64;
using ws::Per;

Array& array_of(Arrays& arrays, std::string_view role) {
  const auto found = std::ranges::find(arrays, role, &Array::role);
  if (found == arrays.end()) throw ws::bad_input("the {} array is missing", role);
  return *found;
}

bool is_scale_or_offsets(const Array& array) {
  return array.role == "a_scale" || array.role == "b_scale" || array.role == "offsets";
}

/// What it has a value for. Empty for the inputs that are multiplied, and for what describes them.
std::optional<Per> extent_of(const Array& array) {
  if (array.role == "first" || array.role == "second" || is_scale_or_offsets(array)) return std::nullopt;
  if (array.role == "result") return Per::element;
  const std::span<const ws::StepInfo> steps = ws::all_steps();
  const auto found = std::ranges::find(steps, array.role, &ws::StepInfo::name);
  if (found == steps.end()) throw ws::bad_input("no step reads an operand {}", ws::quote(array.role));
  return found->per;
}

void insert_axis(Array& array, size_t axis) {
  array.shape.insert(array.shape.begin() + i64(axis), 1);
  array.strides.insert(array.strides.begin() + i64(axis), 0);
}

void broadcast(Array& array, const List& shape) {
  const List given = array.shape;
  while (array.shape.size() < shape.size()) insert_axis(array, 0);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (array.shape[axis] != 1) continue;
    array.shape[axis] = shape[axis];
    array.strides[axis] = 0;
  }
  if (array.shape != shape)
    throw ws::bad_input("{} has shape [{}], which does not broadcast to [{}]", array.role, fmt::join(given, ", "),
                        fmt::join(shape, ", "));
}

Views views_of(const Arrays& arrays) {
  Views views;
  for (const Array& array : arrays) {
    const View view{array.role, reinterpret_cast<void*>(array.alignment), DType(array.type), array.shape,
                    array.strides};
    if (array.role == "first") views.main[ws::kFirst] = view;
    else if (array.role == "second") views.main[ws::kSecond] = view;
    else if (array.role == "result") views.main[ws::kOut] = view;
    else views.fused.push_back(view);
  }
  return views;
}

/// Whether the array moves from one matrix of a batch to the next.
bool follows_batch(const Array& array) {
  const std::optional<Per> extent = extent_of(array);
  return extent ? extent == Per::element || extent == Per::row : !is_scale_or_offsets(array);
}

/// Gives every array that follows the batch the axes [the result's batch axes, rows, columns].
void make_matrices(Arrays& arrays, bool linear) {
  Array& a = array_of(arrays, "first");
  Array& b = array_of(arrays, "second");
  const List shape = array_of(arrays, "result").shape;
  const bool has_rows = a.shape.size() > 1;
  const bool has_columns = b.shape.size() > 1;
  for (Array& array : arrays) {
    const std::optional<Per> extent = extent_of(array);
    if (extent != Per::element && extent != Per::row) continue;
    const bool lacks_columns = extent == Per::row || !has_columns;
    broadcast(array, {shape.begin(), shape.end() - int(lacks_columns && has_columns)});
    if (lacks_columns) insert_axis(array, array.shape.size());
    if (!has_rows) insert_axis(array, array.shape.size() - 1);
  }
  if (linear) {
    std::ranges::reverse(b.shape);
    std::ranges::reverse(b.strides);
  }
  if (!has_rows) insert_axis(a, 0);
  if (!has_columns) insert_axis(b, 1);
  for (Array* input : {&a, &b}) {
    List batched = array_of(arrays, "result").shape;
    std::copy(input->shape.end() - 2, input->shape.end(), batched.end() - 2);
    broadcast(*input, batched);
  }
}

/// An axis of the result, with every array's stride along it.
struct SharedAxis {
  i64 size = 1;
  List strides;
};

SharedAxis shared_axis(Arrays& arrays, size_t axis) {
  SharedAxis shared{array_of(arrays, "result").shape[axis], {}};
  for (const Array& array : arrays) shared.strides.push_back(follows_batch(array) ? array.strides[axis] : 0);
  return shared;
}

/// Joins `outer` to `inner` if one stride can walk both in every array.
bool join(const SharedAxis& outer, SharedAxis& inner) {
  if (inner.size == 1) {
    inner = outer;
    return true;
  }
  for (size_t i = 0; i < inner.strides.size(); ++i)
    if (outer.size != 1 && outer.strides[i] != inner.size * inner.strides[i]) return false;
  inner.size *= outer.size;
  return true;
}

/// How a product's batch axes are walked.
struct Batching {
  SharedAxis rows, batch;         ///< within a launch
  std::vector<SharedAxis> loops;  ///< from launch to launch
};

Batching plan_batching(Arrays& arrays) {
  const size_t batch_axes = array_of(arrays, "result").shape.size() - 2;
  const auto second = size_t(&array_of(arrays, "second") - arrays.data());
  Batching plan{shared_axis(arrays, batch_axes), {1, List(arrays.size())}, {}};
  plan.rows.strides[second] = 0;
  std::vector<SharedAxis>& loops = plan.loops;
  for (size_t axis = 0; axis < batch_axes; ++axis) {
    SharedAxis next = shared_axis(arrays, axis);
    if (next.size == 1) continue;
    if (!loops.empty() && join(loops.back(), next)) loops.pop_back();
    loops.push_back(next);
  }
  // Where the second input is shared, a batch axis may only be more rows.
  if (!loops.empty() && loops.back().strides[second] == 0 && join(loops.back(), plan.rows)) loops.pop_back();

  // The longest of the rest is the problem's batch, though not one along which a vector changes.
  std::ranges::stable_sort(loops, {}, &SharedAxis::size);
  for (size_t at = loops.size(); at-- > 0;) {
    bool shares_vectors = true;
    for (size_t i = 0; i < arrays.size(); ++i)
      if (extent_of(arrays[i]) == Per::row && loops[at].strides[i] != 0) shares_vectors = false;
    if (!shares_vectors) continue;
    plan.batch = loops[at];
    loops.erase(loops.begin() + i64(at));
    break;
  }
  return plan;
}

std::vector<Pointers> offsets_of(const Arrays& arrays, const std::vector<SharedAxis>& loops) {
  std::vector<Pointers> offsets{Pointers(arrays.size())};
  for (const SharedAxis& loop : loops) {
    std::vector<Pointers> more;
    for (const Pointers& start : offsets) {
      for (i64 index = 0; index < loop.size; ++index) {
        Pointers& next = more.emplace_back(start);
        for (size_t i = 0; i < arrays.size(); ++i) next[i] += index * loop.strides[i] * ws::bytes_of(arrays[i].type);
      }
    }
    offsets = std::move(more);
  }
  return offsets;
}

void make_images(Arrays& arrays, size_t spatial_axes) {
  const List shape = array_of(arrays, "result").shape;
  for (Array& array : arrays) {
    const bool full = extent_of(array) == Per::element;
    if (full) broadcast(array, shape);
    if ((full || array.role == "first") && array.shape.size() == spatial_axes + 1) insert_axis(array, 0);
  }
}

/// Leaves the arrays as one launch sees them, and returns each launch's offsets.
std::vector<Pointers> make_one_batch(Arrays& arrays, bool linear) {
  make_matrices(arrays, linear);
  const auto [rows, batch, loops] = plan_batching(arrays);
  for (size_t i = 0; i < arrays.size(); ++i) {
    Array& array = arrays[i];
    if (!follows_batch(array)) continue;
    for (const SharedAxis& loop : loops)
      array.alignment = std::gcd(array.alignment, loop.strides[i] * ws::bytes_of(array.type));
    if (extent_of(array) == Per::row) {
      array.shape = {rows.size};
      array.strides = {rows.strides[i]};
      continue;
    }
    const bool keeps_rows = array.role == "second";
    array.shape = {batch.size, keeps_rows ? array.shape.rbegin()[1] : rows.size, array.shape.back()};
    array.strides = {batch.strides[i], keeps_rows ? array.strides.rbegin()[1] : rows.strides[i], array.strides.back()};
  }
  return offsets_of(arrays, loops);
}

}  // namespace

Lowered lower_matmul(Arrays arrays, const Epilogue& epilogue, bool linear) {
  const std::vector<Pointers> offsets = make_one_batch(arrays, linear);
  return {Internals::wrap(describe_gemm(views_of(arrays), epilogue)), offsets};
}

Lowered lower_product(Arrays arrays, const Epilogue& epilogue, bool linear, ws::ScaleBlock a_block,
                      ws::ScaleBlock b_block) {
  const List shape = array_of(arrays, "result").shape;
  const bool is_grouped = std::ranges::count(arrays, "offsets", &Array::role) > 0;
  const List groups = is_grouped ? array_of(arrays, "offsets").shape : List();
  for (Array& array : arrays) {
    const std::optional<Per> extent = extent_of(array);
    List columns = groups;
    columns.push_back(shape.back());
    if (extent == Per::column) broadcast(array, columns);
    if (is_grouped && extent == Per::row) broadcast(array, {shape.begin(), shape.end() - 1});
    if (is_grouped && extent == Per::element) broadcast(array, shape);
    if (array.role != "b_scale" || array.type != ws::Type::f32 || array.shape.size() < 2) continue;
    std::swap(array.shape.back(), array.shape.rbegin()[1]);
    std::swap(array.strides.back(), array.strides.rbegin()[1]);
  }
  const std::vector<Pointers> offsets = is_grouped ? offsets_of(arrays, {}) : make_one_batch(arrays, linear);
  return {Internals::wrap(describe_product(views_of(arrays), a_block, b_block, epilogue)), offsets};
}

Problem lower_conv(Arrays arrays, const Epilogue& epilogue, const Convolution& convolution) {
  make_images(arrays, convolution.stride.size());
  return Internals::wrap(describe_conv(views_of(arrays), convolution, epilogue));
}

Problem lower_pool(Arrays arrays, const Pooling& pooling, bool is_gradient) {
  make_images(arrays, pooling.window.size());
  return Internals::wrap(describe_pool(views_of(arrays), pooling, is_gradient));
}

Problem lower_norm(Arrays arrays, const Epilogue& epilogue, const Normalisation& normalisation) {
  make_images(arrays, 0);
  for (Array& array : arrays)
    if (array.role == "second" && array.shape.size() == 1) insert_axis(array, 0);
  return Internals::wrap(describe_norm(views_of(arrays), normalisation, epilogue));
}

}  // namespace warpsmith::python
