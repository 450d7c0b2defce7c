// Writes each window of an image out as a row of a matrix. A thread finds where its terms lie in a window once, for
// several neighbouring windows.
#pragma once
#include "abi/unfold.hpp"
#include "passes/chunks.cuh"
#include "scheduler/dependent_launch.cuh"

namespace ws::unfold {

template <Config C>
class Kernel {
 public:
  using Args = Arguments;

  WS_DEVICE explicit Kernel(const Args& args) : args_(args) {}

  WS_DEVICE void run() const {
    const int index = ptx::block_index() * kThreads + ptx::thread_index();
    int first_row = index;
    const int chunk = args_.chunks.pop(first_row);
    first_row *= kRows;
    Place terms[kPieces];
    WS_UNROLL
    for (int i = 0; i < kPieces; ++i)
      terms[i] = place_of<(C.channels_last ? 0 : 1)>(args_.terms, (chunk * kPieces + i) * C.vector);
    follow_previous_kernel();
    if (index >= args_.count) return;

    Run runs[kRows][kPieces];  // loaded together, so that their latencies overlap
    WS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Place window = place_of<1>(args_.rows, first_row + row);
      WS_UNROLL
      for (int i = 0; i < kPieces; ++i)
        runs[row][i] =
            ptx::load_global_if<Run>(is_inside(window, terms[i]), args_.from + window.offset + terms[i].offset);
    }
    WS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Address to = args_.to + 16 * (i64(first_row + row) * args_.chunks.value + chunk);
      ptx::store_global_if(first_row + row < args_.rows.index.size, to, join_pieces<16>(runs[row]));
    }
  }

 private:
  static constexpr int kRows = rows_at_once(C), kPieces = 16 / (C.vector * C.element);
  using Run = Bytes<C.vector * C.element>;

  /// Of a window in the image, or of a term in a window.
  struct Place {
    i64 offset;
    u32 position[3];
    bool exists;
  };

  /// `First` is the coordinate that moves along d.
  template <int First>
  WS_DEVICE static Place place_of(const Side& side, int index) {
    int coords[4];
    side.index.decompose<false>(index, coords);
    Place place{dot(coords, side.strides), {}, index < side.index.size};
    WS_UNROLL
    for (int axis = 0; axis < 3; ++axis) place.position[axis] = u32(coords[First + axis]) * side.steps[axis];
    return place;
  }

  WS_DEVICE bool is_inside(const Place& window, const Place& term) const {
    bool inside = window.exists && term.exists;
    WS_UNROLL
    for (int axis = 0; C.checks_bounds && axis < 3; ++axis)
      inside = inside && window.position[axis] + term.position[axis] + args_.origin[axis] < u32(args_.limit[axis]);
    return inside;
  }

  const Args& args_;
};

}  // namespace ws::unfold
