// The reference for large problems: each operation's definition, in f64, with plain division and no shared memory.
// It shares no indexing with the kernels that it judges.
#pragma once
#include "element.cuh"
#include "measure/data.cuh"

namespace ws::measure {

template <Type Input>
class Reference {
 public:
  WS_DEVICE explicit Reference(const ReferenceArguments& args) : args_(args) {}

  /// The result is `planes` matrices: a GEMM's batches, or a convolution's groups.
  WS_DEVICE void run() {
    const i64* shape = args_.shape;
    const i64 planes = args_.task == Task::gemm ? shape[0] : args_.groups;
    columns_ = args_.task == Task::wgrad ? shape[4] : shape[4] / args_.groups;
    rows_ = shape[0] * shape[1] * shape[2] * shape[3] / (splits_rows() ? planes : 1);
    if (args_.task == Task::wgrad) return filter_gradients(planes);
    if (args_.notes_windows) return note_windows();
    // A warp's squares are 4 down and 8 across, so that its loads touch few cache lines.
    const i64 across = ceil_div<i64>(columns_, kSquare), down = ceil_div<i64>(rows_, 4L * kSquare);
    for (i64 i = first_item(); i < planes * down * across * 4; i += all_threads()) {
      const i64 band = i / 4 / across;
      square(band / down, (band % down * 4 + i % 4) * kSquare, i / 4 % across * kSquare);
    }
  }

 private:
  struct Line {
    i64 at[4];
  };
  struct Square {
    double sum[kSquare][kSquare] = {}, magnitudes[kSquare][kSquare] = {};
  };

  WS_DEVICE bool splits_rows() const { return args_.task == Task::gemm || args_.task == Task::wgrad; }

  WS_DEVICE static double read(const Tensor& tensor, i64 index) {
    return widen<Input, double>(ptx::load_global<Bits<Input>>(tensor.address + index * bytes_of(Input)));
  }
  WS_DEVICE static i64 index_of(const Tensor& tensor, const Line& line, i64 column) {
    const i64* s = tensor.strides;
    return line.at[0] * s[0] + line.at[1] * s[1] + line.at[2] * s[2] + line.at[3] * s[3] + column * s[4];
  }

  /// The first four coordinates of a row. Rows past the end repeat the last, and are not stored.
  WS_DEVICE Line line_of(i64 plane, i64 row) const {
    row = smaller(row, rows_ - 1) + (splits_rows() ? plane * rows_ : 0);
    Line line{};
    WS_UNROLL
    for (int i = 3; i >= 0; --i) {
      line.at[i] = row % args_.shape[i];
      row /= args_.shape[i];
    }
    return line;
  }

  /// The input position that an output reads through a tap, or -1 in the padding.
  WS_DEVICE i64 input_of(int axis, i64 output, i64 tap) const {
    const Window& w = args_.axes[axis];
    const i64 position = output * w.stride + (args_.flip ? w.taps - 1 - tap : tap) * w.dilation - w.before;
    return position < 0 || position >= i64(w.size) * w.upsample ? -1 : int(position) / w.upsample;
  }
  /// The output that reads an input position through a tap, or -1 if none does.
  WS_DEVICE i64 output_of(int axis, i64 input, i64 tap) const {
    const Window& w = args_.axes[axis];
    const i64 start = input + w.before - (args_.flip ? w.taps - 1 - tap : tap) * w.dilation;
    return start < 0 || start % w.stride != 0 || start / w.stride >= w.outputs ? -1 : start / w.stride;
  }

  /// Adds `length` products to each sum. A row or column whose start is negative is all zeros.
  WS_DEVICE static void add(Square& square, const Tensor& a, const i64 (&rows)[kSquare], i64 a_step, const Tensor& b,
                            const i64 (&columns)[kSquare], i64 b_step, i64 length) {
    for (i64 k = 0; k < length; ++k) {
      double left[kSquare], right[kSquare];
      WS_UNROLL
      for (int i = 0; i < kSquare; ++i) {
        left[i] = rows[i] < 0 ? 0 : read(a, rows[i] + k * a_step);
        right[i] = read(b, columns[i] + k * b_step);
      }
      WS_UNROLL
      for (int i = 0; i < kSquare * kSquare; ++i) {
        square.sum[i / kSquare][i % kSquare] += left[i / kSquare] * right[i % kSquare];
        square.magnitudes[i / kSquare][i % kSquare] += fabs(left[i / kSquare]) * fabs(right[i % kSquare]);
      }
    }
  }

  WS_DEVICE void gemm(Square& square, const Line (&lines)[kSquare], const i64 (&columns)[kSquare]) const {
    const Tensor &a = args_.first, &b = args_.second;
    i64 a_at[kSquare], b_at[kSquare];
    WS_UNROLL
    for (int i = 0; i < kSquare; ++i) {
      a_at[i] = index_of(a, lines[i], 0);
      b_at[i] = index_of(b, {{lines[0].at[0], 0, 0, 0}}, columns[i]);
    }
    add(square, a, a_at, a.strides[4], b, b_at, b.strides[3], args_.depth);
  }

  /// fprop and dgrad: a sum over taps and over the group's channels of the image.
  WS_DEVICE void filter(Square& square, i64 group, const Line (&lines)[kSquare], const i64 (&columns)[kSquare]) const {
    const Tensor &image = args_.first, &w = args_.second;
    const bool forward = args_.task == Task::fprop;
    const i64 r = args_.axes[1].taps, s = args_.axes[2].taps, first_channel = group * args_.depth;
    for (i64 flat = 0; flat < args_.axes[0].taps * r * s; ++flat) {
      const i64 tap[3] = {flat / (r * s), flat / s % r, flat % s};
      i64 image_at[kSquare], w_at[kSquare];
      WS_UNROLL
      for (int i = 0; i < kSquare; ++i) {
        Line pixel = lines[i];
        bool exists = true;
        WS_UNROLL
        for (int axis = 0; axis < 3; ++axis) {
          i64& at = pixel.at[1 + axis];
          at = forward ? input_of(axis, at, tap[axis]) : output_of(axis, at, tap[axis]);
          exists = exists && at >= 0;
        }
        image_at[i] = exists ? index_of(image, pixel, first_channel) : -1;
        const i64 k = forward ? group * columns_ + columns[i] : first_channel;
        w_at[i] = index_of(w, {{k, tap[0], tap[1], tap[2]}}, forward ? 0 : columns[i]);
      }
      add(square, image, image_at, image.strides[4], w, w_at, w.strides[forward ? 4 : 0], args_.depth);
    }
  }

  /// wgrad: one element, as a sum over the output pixels and images.
  WS_DEVICE expected::Bounded filter_gradient(i64 group, const Line& line, i64 column) const {
    const Tensor &x = args_.first, &y = args_.second;
    const i64 p = args_.axes[1].outputs, q = args_.axes[2].outputs;
    double sum = 0, magnitudes = 0;
    for (i64 flat = 0; flat < args_.axes[0].outputs * p * q; ++flat) {
      const Line out{{0, flat / (p * q), flat / q % p, flat % q}};
      const Line in{{0, input_of(0, out.at[1], line.at[1]), input_of(1, out.at[2], line.at[2]),
                     input_of(2, out.at[3], line.at[3])}};
      if (in.at[1] < 0 || in.at[2] < 0 || in.at[3] < 0) continue;
      const i64 x_at = index_of(x, in, group * columns_ + column), y_at = index_of(y, out, line.at[0]);
      for (i64 image = 0; image < args_.images; ++image) {
        const double term = read(x, x_at + image * x.strides[0]) * read(y, y_at + image * y.strides[0]);
        sum += term;
        magnitudes += fabs(term);
      }
    }
    return args_.rules.sum(sum, magnitudes);
  }

  /// A filter has few elements and long sums, so a thread takes only one.
  WS_DEVICE void filter_gradients(i64 planes) const {
    for (i64 i = first_item(); i < planes * rows_ * columns_; i += all_threads()) {
      const i64 plane = i / columns_ / rows_;
      const Line line = line_of(plane, i / columns_ % rows_);
      store(filter_gradient(plane, line, i % columns_), line, i % columns_);
    }
  }

  struct Cells {
    double sum = 0, magnitudes = 0, largest = -infinity(), count = 0;
    i64 argmax = -1;
  };

  /// Those of a pooling window that count. Without an x, they are all zero.
  WS_DEVICE Cells cells_of(const Tensor& x, const Line& line, i64 channel) const {
    const i64 r = args_.axes[1].taps, s = args_.axes[2].taps;
    Cells cells;
    for (i64 flat = 0; flat < args_.axes[0].taps * r * s; ++flat) {
      const i64 tap[3] = {flat / (r * s), flat / s % r, flat % s};
      Line pixel = line;
      bool inside = true, beyond = false;
      for (int axis = 0; axis < 3; ++axis) {
        const Window& w = args_.axes[axis];
        const i64 at = pixel.at[1 + axis] = line.at[1 + axis] * w.stride + tap[axis] * w.dilation - w.before;
        inside = inside && at >= 0 && at < w.size;
        beyond = beyond || at >= i64(w.size) + w.after;
      }
      if (beyond || !(inside || args_.zero_border)) continue;
      const double v = inside && x.address != 0 ? read(x, index_of(x, pixel, channel)) : 0;
      cells.sum += v;
      cells.magnitudes += fabs(v);
      cells.count += 1;
      if (cells.argmax < 0 || v > cells.largest || is_nan(v)) {
        cells.largest = v;
        cells.argmax = flat;
      }
    }
    return cells;
  }

  WS_DEVICE expected::Bounded pooled(const Line& line, i64 channel) const {
    if (args_.pools_back) return pooling_gradient(line, channel);
    const Cells cells = cells_of(args_.first, line, channel);
    if (args_.task == Task::maxpool) return {cells.largest, 0};
    return args_.rules.mean(cells.sum, cells.magnitudes, cells.count);
  }

  WS_DEVICE Address note_of(const Line& window, i64 channel) const {
    return args_.windows.address + index_of(args_.windows, window, channel) * sizeof(i64);
  }

  /// Searching a window again for each of its cells would take the square of its size.
  WS_DEVICE void note_windows() const {
    for (i64 i = first_item(); i < rows_ * columns_; i += all_threads()) {
      const Line window = line_of(0, i / columns_);
      const Cells cells = cells_of(args_.second, window, i % columns_);
      ptx::store_global(note_of(window, i % columns_), args_.task == Task::maxpool ? cells.argmax : i64(cells.count));
    }
  }

  WS_DEVICE expected::Bounded pooling_gradient(const Line& line, i64 channel) const {
    const i64 r = args_.axes[1].taps, s = args_.axes[2].taps;
    const bool maximum = args_.task == Task::maxpool;
    double sum = 0, magnitudes = 0;
    // The last tap's window is the first, and in that order f64 rounds as in the host's reference.
    for (i64 flat = args_.axes[0].taps * r * s - 1; flat >= 0; --flat) {
      const i64 tap[3] = {flat / (r * s), flat / s % r, flat % s};
      Line window = line;
      bool exists = true;
      for (int axis = 0; axis < 3; ++axis) {
        window.at[1 + axis] = output_of(axis, line.at[1 + axis], tap[axis]);
        const bool is_cropped = line.at[1 + axis] >= i64(args_.axes[axis].size) + args_.axes[axis].after;
        exists = exists && window.at[1 + axis] >= 0 && !is_cropped;
      }
      if (!exists) continue;
      const i64 note = ptx::load_global<i64>(note_of(window, channel));
      if (maximum && note != flat) continue;
      const double term = read(args_.first, index_of(args_.first, window, channel)) / double(maximum ? 1 : note);
      sum += term;
      magnitudes += fabs(term);
    }
    return maximum ? args_.rules.sum(sum, magnitudes) : args_.rules.shares(sum, magnitudes);
  }

  WS_DEVICE expected::Bounded normalised(const Line& line, i64 channel) const {
    i64 set = 0;
    for (int axis = 0; axis < 5; ++axis)
      set = set * (args_.shape[axis] / args_.box[axis]) + (axis < 4 ? line.at[axis] : channel) / args_.box[axis];
    const auto statistics = [&](int i) {
      return ptx::load_global<expected::Statistics>(args_.statistics + (3 * set + i) * sizeof(expected::Statistics));
    };
    const double first = read(args_.first, index_of(args_.first, line, channel));
    if (!args_.is_gradient) return args_.norm.normalised(first, statistics(0));
    const Tensor& w = args_.weight;
    const double weight =
        w.address == 0 ? 1
                       : from_bits(args_.weight_type, load_bits(args_.weight_type, w.address, channel * w.strides[4]));
    return args_.norm.gradient(read(args_.second, index_of(args_.second, line, channel)), first * weight,
                               {statistics(0), statistics(1), statistics(2)});
  }

  WS_DEVICE void store(expected::Bounded sum, const Line& line, i64 column) const {
    const expected::Rules& rules = args_.rules;
    const auto value = [&](Type type, const Tensor& tensor) {
      return from_bits(type, load_bits(type, tensor.address, index_of(tensor, line, column)));
    };
    rules.finish(
        sum, [&](int tensor) { return value(rules.chain.tensors[tensor].type, args_.fused[tensor]); },
        [&] { return value(rules.chain.out, args_.c); },
        [&](int output, expected::Bounded v) {
          const i64 at = index_of(args_.low[output], line, column);
          store_bits(rules.chain.out, args_.low[output].address, at, rules.edge(v, -1));
          store_bits(rules.chain.out, args_.high[output].address, at, rules.edge(v, 1));
        });
  }

  WS_DEVICE void square(i64 plane, i64 row, i64 column) const {
    Line lines[kSquare];
    i64 columns[kSquare];
    WS_UNROLL
    for (int i = 0; i < kSquare; ++i) {
      lines[i] = line_of(plane, row + i);
      columns[i] = smaller(column + i, columns_ - 1);
    }
    Square sums;
    if (args_.task == Task::gemm) gemm(sums, lines, columns);
    if (args_.task == Task::fprop || args_.task == Task::dgrad) filter(sums, plane, lines, columns);
    const Square indexable = sums;  // indexed at run time below, so it cannot stay in registers as `sums` does
    WS_NO_UNROLL
    for (int at = 0; at < kSquare * kSquare; ++at) {
      const int i = at / kSquare, j = at % kSquare;
      if (row + i >= rows_ || column + j >= columns_) continue;
      const Line line = line_of(plane, row + i);
      expected::Bounded sum = args_.rules.sum(indexable.sum[i][j], indexable.magnitudes[i][j]);
      if (args_.task == Task::maxpool || args_.task == Task::avgpool) sum = pooled(line, column + j);
      if (args_.task == Task::norm) sum = normalised(line, column + j);
      store(sum, line, column + j + (splits_rows() ? 0 : plane * columns_));
    }
  }

  const ReferenceArguments& args_;
  i64 rows_ = 0, columns_ = 0;
};

}  // namespace ws::measure
