#include <algorithm>
#include <cmath>
#include <optional>

#include "abi/quantised.hpp"
#include "measure/reference.hpp"
#include "measure/statistics.hpp"

namespace ws {
namespace {

using Point = std::array<i64, 3>;

template <class Visit>
void for_each_point(const Point& extents, const Visit& visit) {
  for (i64 d = 0; d < extents[0]; ++d)
    for (i64 h = 0; h < extents[1]; ++h)
      for (i64 w = 0; w < extents[2]; ++w) visit(Point{d, h, w});
}

/// Values over an operand's five axes, packed.
template <class T>
struct Array {
  Five extents{};
  std::vector<T> values;

  Array() = default;
  explicit Array(const Operand& operand) : extents(operand.extents) {
    values.resize(extents[0] * extents[1] * extents[2] * extents[3] * extents[4]);
  }

  T* row(i64 outer, const Point& at) {
    return values.data() + (((outer * extents[1] + at[0]) * extents[2] + at[1]) * extents[3] + at[2]) * extents[4];
  }
};

/// Calls `visit(index, offset)`: an element's place in an Array, and in the operand's memory.
template <class Visit>
void for_each_element(const Operand& operand, const Visit& visit) {
  const Operand walk{.shape = {operand.extents.begin(), operand.extents.end()},
                     .strides = {operand.steps.begin(), operand.steps.end()}};
  size_t index = 0;
  for_each_offset(walk, [&](i64 offset) { visit(index++, offset * bytes_of(operand.type)); });
}

Array<double> download(Queue& queue, const OperandSet& set, const Operand& operand) {
  const std::string bytes = queue.download(set.addresses()[operand.slot], operand.span_bytes());
  Array<double> array(operand);
  for_each_element(operand, [&](size_t index, i64 offset) {
    u64 bits = 0;
    std::memcpy(&bits, &bytes[offset], bytes_of(operand.type));
    array.values[index] = from_bits(operand.type, bits);
  });
  return array;
}

/// Which box an element lies in, when boxes of one size tile an array.
size_t box_of(size_t index, const Five& extents, const Five& box) {
  size_t number = 0, boxes = 1;
  for (int axis = 4; axis >= 0; --axis) {
    number += index % extents[axis] / box[axis] * boxes;
    boxes *= extents[axis] / box[axis];
    index /= extents[axis];
  }
  return number;
}

struct Sum {
  double value = 0, magnitudes = 0, cells = 0;

  void add(double term) { value += term, magnitudes += std::abs(term); }
};

class Reference {
 public:
  Reference(Queue& queue, const Problem& problem, const OperandSet& inputs)
      : p_(problem), sums_(outputs_of(problem)[0]) {
    for (const Operand& operand : inputs.operands())
      if (!operand.is_output) inputs_[operand.slot] = download(queue, inputs, operand);
    if (p_.gemm() && p_.gemm()->is_grouped()) bounds_ = group_bounds(queue, *p_.gemm(), inputs);
    if (!problem.norm()) return;
    norm_rules_ = norm_rules_for(problem);
    statistics_ = Statistician(nullptr, queue, problem, inputs).of_sets();
  }

  /// The elements of the result that are written: rows past the last group are not.
  size_t written() const { return cuts_rows() ? bounds_.back() * p_.gemm()->n : sums_.values.size(); }

  /// The result and each copy, with their bounds.
  std::vector<std::vector<expected::Bounded>> evaluate(const expected::Rules& rules) {
    if (p_.gemm()) gemm(*p_.gemm());
    else if (p_.window()) windows(*p_.window());
    std::vector<std::vector<expected::Bounded>> results(1 + rules.chain.outputs());
    for (size_t i = 0; i < written(); ++i) {
      const expected::Bounded v = p_.norm() ? normalised(i) : summed(rules, sums_.values[i]);
      rules.finish(
          v, [&](int tensor) { return fused_value(rules.chain, tensor, i); }, [&] { return inputs_[kC].values[i]; },
          [&](int output, expected::Bounded result) { results[output].push_back(result); });
    }
    return results;
  }

 private:
  bool cuts_rows() const { return p_.gemm() && p_.gemm()->group_axis == GroupAxis::m; }

  double fused_value(const Chain& chain, int tensor, size_t index) const {
    if (cuts_rows() && chain.tensors[tensor].per == Per::column) {
      const i64 n = p_.gemm()->n, group = std::ranges::upper_bound(bounds_, i64(index) / n) - bounds_.begin() - 1;
      index = group * n + index % n;
    }
    return inputs_[kFirstFused + tensor].values[index];
  }

  expected::Bounded summed(const expected::Rules& rules, const Sum& sum) const {
    if (!p_.pool()) return rules.sum(sum.value, sum.magnitudes);
    if (p_.pool()->is_gradient)
      return p_.pool()->maximum ? rules.sum(sum.value, sum.magnitudes) : rules.shares(sum.value, sum.magnitudes);
    if (p_.pool()->maximum) return {sum.cells > 0 ? sum.value : -infinity()};
    return rules.mean(sum.value, sum.magnitudes, sum.cells);
  }

  expected::Bounded normalised(size_t index) const {
    const Norm& op = *p_.norm();
    const Array<double>& first = inputs_[kFirst];
    const expected::SetStatistics& set = statistics_[box_of(index, first.extents, op.shared_extents())];
    if (!op.is_gradient) return norm_rules_.normalised(first.values[index], set.x);
    const double weight = op.is_affine ? inputs_[kNormWeight].values[index % op.c] : 1;
    return norm_rules_.gradient(inputs_[kSecond].values[index], weight * first.values[index], set);
  }

  static void unpack_nibbles(Array<double>& b) {
    Array<double> bytes = b;
    b.extents[3] *= 2;
    b.values.resize(2 * b.values.size());
    for_each_point({b.extents[0], b.extents[3], b.extents[4]}, [&](const Point& at) {
      const auto [batch, k, j] = at;
      b.row(batch, {0, 0, k})[j] = int(bytes.row(batch, {0, 0, nibble_of(k) / 2})[j]) >> nibble_of(k) % 2 * 4 & 15;
    });
  }

  /// Beside 16-bit activations a weight has a zero point too, and is rounded to their type.
  void apply_scales(Array<double>& values, Array<double>& scales, const ScaleBlock& block, bool is_a) const {
    const auto rounded = [&](double v) { return from_bits(p_.dtype, to_bits(p_.dtype, v)); };
    for_each_point({values.extents[0], values.extents[3], values.extents[4]}, [&](const Point& at) {
      const i64 outer = at[is_a ? 1 : 2], k = at[is_a ? 2 : 1];
      const double* scale = scales.row(at[0], {0, k / block.k, outer / block.outer});
      double& v = values.row(at[0], {0, 0, at[1]})[at[2]];
      v = is_half(p_.dtype) ? rounded(rounded(v - scale[1]) * scale[0]) : v * scale[0];
    });
  }

  void gemm(const Gemm& op) {
    if (op.b_type == Type::u4) unpack_nibbles(inputs_[kSecond]);
    if (op.a_block) apply_scales(inputs_[kFirst], inputs_[kScaleA], op.a_block, true);
    if (op.b_block) apply_scales(inputs_[kSecond], inputs_[kScaleB], op.b_block, false);
    for (i64 batch = 0; batch < (op.is_grouped() ? op.groups : op.batch); ++batch) {
      const auto range = [&](GroupAxis axis, i64 size) {
        return op.group_axis == axis ? std::pair{bounds_[batch], bounds_[batch + 1]} : std::pair{0L, size};
      };
      const auto row = [&](auto& array, i64 index) {
        return array.row(array.extents[0] > 1 ? batch : 0, {0, 0, index});
      };
      for (auto [i, rows_end] = range(GroupAxis::m, op.m); i < rows_end; ++i) {
        Sum* d = row(sums_, i);
        for (auto [k, terms_end] = range(GroupAxis::k, op.k); k < terms_end; ++k) {
          const double a = row(inputs_[kFirst], i)[k], *b = row(inputs_[kSecond], k);
          for (i64 j = 0; j < op.n; ++j) d[j].add(a * b[j]);
        }
      }
    }
  }

  /// Meets every pair of an output pixel and a tap, with the input pixel that joins them.
  void windows(const SlidingWindow& op) {
    const bool flip = p_.conv() && p_.conv()->flip, zero_border = p_.pool() && p_.pool()->zero_border;
    const Point outputs{op.outputs(0), op.outputs(1), op.outputs(2)};
    const Point window{op.axes[0].window, op.axes[1].window, op.axes[2].window};
    for (i64 image = 0; image < op.n; ++image) {
      for_each_point(outputs, [&](const Point& out) {
        std::vector<std::optional<Point>> cells;
        for_each_point(window, [&](const Point& tap) {
          Point in{};
          bool inside = true, past_padding = false;
          for (int i = 0; i < 3; ++i) {
            const WindowAxis& a = op.axes[i];
            const i64 at = out[i] * a.stride - a.before + (flip ? a.window - 1 - tap[i] : tap[i]) * a.dilation;
            inside = inside && at >= 0 && at < a.size * a.upsample;
            past_padding = past_padding || at >= a.padded() - a.before;
            in[i] = at / a.upsample;
          }
          if (past_padding || !(inside || zero_border)) return;
          if (p_.conv()) convolve(*p_.conv(), image, in, out, tap);
          else if (p_.pool()->is_gradient) cells.push_back(inside ? std::optional(in) : std::nullopt);
          else pool(*p_.pool(), sums_.row(image, out), inside ? inputs_[kFirst].row(image, in) : nullptr);
        });
        if (!cells.empty()) hand_back(*p_.pool(), image, out, cells);
      });
    }
  }

  static void pool(const Pool& op, Sum* y, const double* x) {
    for (i64 c = 0; c < op.c; ++c) {
      const double v = x == nullptr ? 0 : x[c];
      if (!op.maximum) y[c].add(v);
      else if (y[c].cells == 0 || v > y[c].value || std::isnan(v)) y[c].value = v;
      ++y[c].cells;
    }
  }

  /// Gives one window's gradient to its cells. Those in the padding have no pixel.
  void hand_back(const Pool& op, i64 image, const Point& out, const std::vector<std::optional<Point>>& cells) {
    for (i64 c = 0; c < op.c; ++c) {
      const auto give = [&](const std::optional<Point>& cell, double divisor) {
        if (cell) sums_.row(image, *cell)[c].add(inputs_[kFirst].row(image, out)[c] / divisor);
      };
      const auto x = [&](const std::optional<Point>& cell) { return cell ? inputs_[kSecond].row(image, *cell)[c] : 0; };
      std::optional<Point> largest = cells[0];
      for (const std::optional<Point>& cell : cells) {
        if (!op.maximum) give(cell, double(cells.size()));
        else if (x(cell) > x(largest) || std::isnan(x(cell))) largest = cell;
      }
      if (op.maximum) give(largest, 1);
    }
  }

  /// The three kinds sum the same products of x, w and y, each into another of them.
  void convolve(const Conv& op, i64 image, const Point& in, const Point& out, const Point& tap) {
    Array<double>&first = inputs_[kFirst], &second = inputs_[kSecond];
    const i64 channels = op.c / op.groups;
    for (i64 k = 0; k < op.k; ++k) {
      const i64 c0 = k / (op.k / op.groups) * channels;
      if (op.kind == Kind::fprop) {
        Sum y = sums_.row(image, out)[k];
        const double *x = first.row(image, in) + c0, *w = second.row(k, tap);
        for (i64 c = 0; c < channels; ++c) y.add(x[c] * w[c]);
        sums_.row(image, out)[k] = y;
      } else {
        const bool dgrad = op.kind == Kind::dgrad;
        const double y = (dgrad ? first : second).row(image, out)[k];
        const double* other = dgrad ? second.row(k, tap) : first.row(image, in) + c0;
        Sum* result = dgrad ? sums_.row(image, in) + c0 : sums_.row(k, tap);
        for (i64 c = 0; c < channels; ++c) result[c].add(y * other[c]);
      }
    }
  }

  const Problem& p_;
  std::array<Array<double>, kSlots> inputs_;
  Array<Sum> sums_;
  std::vector<i64> bounds_;  ///< of a grouped GEMM
  std::vector<expected::SetStatistics> statistics_;
  expected::NormRules norm_rules_;
};

}  // namespace

Edges cpu_reference(Device& device, Queue& queue, const Problem& problem, const expected::Rules& rules,
                    const OperandSet& inputs) {
  const auto results = Reference(queue, problem, inputs).evaluate(rules);
  Edges edges(device, queue, problem);
  for (size_t i = 0; i < results.size(); ++i)
    upload_edges(queue, edges, edges.low.operands()[i], [&](size_t index, int side) {
      return index < results[i].size() ? rules.edge(results[i][index], side) : ~0UL;  // which is poison
    });
  return edges;
}

void upload_edges(Queue& queue, const Edges& edges, const Operand& operand,
                  const std::function<u64(size_t, int)>& edge) {
  for (const int side : {-1, 1}) {
    std::string bytes(operand.span_bytes(), char(expected::kPoison));
    for_each_element(operand, [&](size_t index, i64 offset) {
      const u64 bits = edge(index, side);
      std::memcpy(&bytes[offset], &bits, bytes_of(operand.type));
    });
    queue.upload((side < 0 ? edges.low : edges.high).addresses()[operand.slot], bytes);
  }
}

}  // namespace ws
