// Transforms an input and a filter to f16 values at Winograd's points, and notes whether f16 can hold them.
// A thread takes 8 channels, and four neighbouring lanes take a run. It walks down a few groups, and keeps the two
// slices that each shares with the next.
#pragma once
#include "abi/winograd.hpp"
#include "element.cuh"
#include "epilogue/activations.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::winograd::transform {

template <const Config& C, bool IsFilter>
class Transform {
 public:
  WS_DEVICE explicit Transform(const Job& job) : job_(job) {}

  WS_DEVICE void run() const {
    // The last blocks have the least of the input, so they are the first to take the filter.
    const int block = IsFilter ? ptx::block_count() - 1 - ptx::block_index() : ptx::block_index();
    bool spoilt = false;
    WS_NO_UNROLL
    for (int first = block * kThreads; first < job_.count; first += ptx::block_count() * kThreads) {
      // Backwards: L2 holds the end of what the layer before wrote, and is left with what the products read first.
      spoilt = walk(job_.count - 1 - first - ptx::thread_index()) || spoilt;
    }
    if constexpr (!C.is_plain) leave_notes(spoilt);
  }

 private:
  static constexpr int kPoints = C.outputs + 2, kSlices = IsFilter ? 3 : kPoints, kWarps = kThreads / 32;
  static constexpr int kShared = IsFilter ? 0 : 2, kFresh = kSlices - kShared;
  static constexpr bool kNormalises = C.normalises && !IsFilter;
  using Vector = Pack<u32, 4>;

  /// Where a thread's walk has come to.
  struct Cursor {
    Address from, to, factors;
    int group, slice;
  };

  WS_DEVICE Cursor start_of(int index) const {
    const u32 part = u32(index) % 4;
    Cursor at{job_.from + part * 8 * job_.channel_stride, job_.to + part * sizeof(Vector)};
    int rest = index >> 2, coordinates[kCoordinates];
    WS_UNROLL
    for (int i = 0; i < kCoordinates; ++i) {
      coordinates[i] = (i + 1 < kCoordinates ? job_.extents[i].pop(rest) : rest) * (i == kGroup ? job_.walk : 1);
      at.from += u32(coordinates[i]) * job_.from_strides[i];
      at.to += u32(coordinates[i]) * job_.to_strides[i];
    }
    at.group = coordinates[kGroup];
    at.slice = job_.origin + at.group * C.outputs;
    at.from = ptx::as_one_value(at.from + at.slice * job_.slice_stride);  // or each load would work it out anew
    const u32 run = coordinates[kCoordinates - 1] * job_.extents[0].value + coordinates[0];
    at.factors = job_.factors + u64(4 * run + part) * sizeof(Factors);
    return at;
  }

  /// For whole warps; a negative index has nothing to do. Returns whether f16 spoils some run.
  WS_DEVICE bool walk(int index) const {
    Cursor at = start_of(larger(index, 0));
    const int groups = index < 0 ? 0 : smaller(job_.walk, job_.groups - at.group);
    Factors factors;
    Vector slices[kSlices];
    load_slices(slices, at, groups > 0);
    if constexpr (kNormalises) load_factors(factors, at.factors);
    normalise<0>(slices, at.slice - kSlices, factors);
    bool spoilt = false;
    WS_NO_UNROLL
    for (int done = 0;;) {
      Vector next[kFresh];
      if constexpr (!IsFilter) load_slices(next, at, done + 1 < groups);
      if constexpr (C.is_plain) {
        if (done < groups) store_slices(slices, at.to, at.group + done == 0);
      } else {
        spoilt = is_spoilt(done < groups ? store_points(slices, at.to) : 0) || spoilt;
      }
      if (IsFilter || ++done == job_.walk) return spoilt;
      at.to += job_.to_strides[kGroup];
      WS_UNROLL
      for (int i = 0; i < kSlices; ++i) slices[i] = i < kShared ? slices[kFresh + i] : next[larger(i - kShared, 0)];
      normalise<kShared>(slices, at.slice - kSlices, factors);
    }
  }

  WS_DEVICE bool is_inside(int slice) const { return u32(slice) < u32(job_.slices); }

  template <int Count>
  WS_DEVICE void load_slices(Vector (&slices)[Count], Cursor& at, bool is_wanted) const {
    WS_UNROLL
    for (Vector& slice : slices) {
      slice = {};
      if (is_wanted && is_inside(at.slice)) slice = load(at.from);
      at.from += job_.slice_stride;
      ++at.slice;
    }
  }

  WS_DEVICE static void load_factors(Factors& factors, Address from) {
    load_run<Type::f32>(factors.mean, from);
    load_run<Type::f32>(factors.scale, from + sizeof(Factors) / 3);
    load_run<Type::f32>(factors.bias, from + sizeof(Factors) / 3 * 2);
  }

  /// Rounds as a norm of its own would. Padding stays zero.
  template <int First>
  WS_DEVICE void normalise(Vector (&slices)[kSlices], int first_slice, const Factors& factors) const {
    WS_UNROLL
    for (int i = First; kNormalises && i < kSlices; ++i) {
      if (!is_inside(first_slice + i)) continue;
      float v[8];
      WS_UNROLL
      for (int j = 0; j < 8; ++j) {
        v[j] = (element_of<C.type, float, 8>(slices[i], j) - factors.mean[j]) * factors.scale[j] + factors.bias[j];
        if constexpr (C.activates) v[j] = activate<C.activation, C.type>(v[j], 0.0F, 0.0F);
      }
      WS_UNROLL
      for (int pair = 0; pair < 4; ++pair) slices[i].v[pair] = ptx::pack<C.type>(v[2 * pair], v[2 * pair + 1]);
    }
  }

  WS_DEVICE void store_slices(const Vector (&slices)[kSlices], Address to, bool is_first_group) const {
    WS_UNROLL
    for (int i = 0; i < kSlices; ++i)
      if (i >= kShared || is_first_group) ptx::store_global(to + i * job_.point_stride, slices[i]);
  }

  WS_DEVICE bool is_spoilt(float peak) const {
    for (int other = 1; other < kRun / 8; other *= 2) peak = ptx::max_nan(peak, from_lane(peak, lane_ ^ other));
    return !(peak == 0 || (peak >= kLeastPeak && peak <= float(job_.highest_peak)));
  }

  /// Returns the largest magnitude that it has stored, or NaN.
  WS_DEVICE float store_points(const Vector (&slices)[kSlices], Address to) const {
    Vector points[kPoints];
    float peak = 0;
    WS_UNROLL
    for (int pair = 0; pair < 4; ++pair) {
      float low[kPoints], high[kPoints];
      combine<0>(low, slices, pair);
      combine<1>(high, slices, pair);
      WS_UNROLL
      for (int p = 0; p < kPoints; ++p) {
        points[p].v[pair] = ptx::pack<Type::f16>(low[p], high[p]);
        peak = ptx::max_nan(peak, ptx::max_nan(fabsf(low[p]), fabsf(high[p])));
        carry_rounding(low, p, ptx::unpack<Type::f16, 0>(points[p].v[pair]));
        carry_rounding(high, p, ptx::unpack<Type::f16, 1>(points[p].v[pair]));
      }
    }
    WS_UNROLL
    for (const Vector& point : points) {
      ptx::store_global(to, point);
      to += job_.point_stride;
    }
    return peak;
  }

  WS_DEVICE Vector load(Address from) const {
    if constexpr (C.contiguous || !IsFilter) {
      return ptx::load_global<Vector>(from);
    } else {
      Pack<u16, 8> channels;
      WS_UNROLL
      for (int i = 0; i < 8; ++i) channels.v[i] = ptx::load_global<u16>(from + i * job_.channel_stride);
      return bit_cast<Vector>(channels);
    }
  }

  template <int Half>
  WS_DEVICE static void combine(float (&points)[kPoints], const Vector (&slices)[kSlices], int pair) {
    constexpr Matrices kMatrices(C.outputs);
    WS_UNROLL
    for (int p = 0; p < kPoints; ++p) {
      points[p] = -0.0F;  // unlike 0, adding it changes nothing, and is compiled away
      WS_UNROLL
      for (int i = 0; i < kSlices; ++i) {
        const auto weight = float(IsFilter ? kMatrices.filter[p][i] : kMatrices.input[p][i]);
        if (weight != 0) points[p] += weight * ptx::unpack<C.type, Half>(slices[i].v[pair]);
      }
    }
  }

  /// The products at 0 and infinity are with the first and the last tap alone. So they can make up for those taps'
  /// share of what rounding took from another point, in the two outputs where the error is largest. A bf16 result is
  /// too coarse to gain.
  WS_DEVICE static void carry_rounding(float (&points)[kPoints], int p, float rounded) {
    constexpr Matrices kMatrices(C.outputs);
    constexpr int kZero = C.outputs, kInfinity = C.outputs + 1;
    if (IsFilter || C.type != Type::f16 || p >= kZero) return;
    const float lost = points[p] - rounded;
    points[kZero] += float(kMatrices.filter[p][0] / kMatrices.filter[kZero][0]) * lost;
    points[kInfinity] += float(kMatrices.filter[p][2] * kMatrices.output[C.outputs - 1][p]) * lost;
  }

  /// The blocks write all of the notes between them, so none needs clearing.
  WS_DEVICE void leave_notes(bool spoilt) const {
    u32 any = u32(spoilt);
    for (int other = kRun / 8; other < 32; other *= 2) any |= ptx::shuffle(any, lane_ ^ other);
    const u32 verdicts = ptx::shared_base() + (IsFilter ? kSharedBytes / 2 : 0);
    if (lane_ == 0) ptx::store_shared(verdicts + ptx::thread_index() / 32 * 4, any);
    ptx::sync_block();
    for (int warp = 0; warp < kWarps; ++warp) any |= ptx::load_shared<u32>(verdicts + 4 * warp);
    const int blocks = ptx::block_count();
    for (int note = ptx::block_index() + ptx::thread_index() * blocks; note < kNotes; note += kThreads * blocks)
      ptx::store_global(job_.notes + note, u8(any));
  }

  const Job& job_;
  const int lane_ = ptx::thread_index() % 32;
};

/// One launch for both spares the filter's latency.
template <const Config& C>
class Kernel {
 public:
  using Args = Arguments;

  WS_DEVICE explicit Kernel(const Args& args) : args_(args) {}

  WS_DEVICE void run() const {
    follow_previous_kernel();
    if (!C.is_plain && args_.filter.count > 0) Transform<C, true>(args_.filter).run();
    if (args_.input.count > 0) Transform<C, false>(args_.input).run();
  }

 private:
  const Args& args_;
};

}  // namespace ws::winograd::transform
