// Regroups bytes in registers, for the passes that copy.
#pragma once
#include "element.cuh"

namespace ws {

/// What one access of `Count` bytes brings.
template <int Count>
using Bytes = Pack<Either<Count == 1, u8, Either<Count == 2, u16, u32>>, ceil_div(Count, 4)>;

/// `Size` bytes, of an equal piece from each of the `runs`. Where a run is longer, it is the piece of this `index`.
template <int Size, class Run, int Count>
WS_DEVICE Bytes<Size> join_pieces(const Run (&runs)[Count], int index = 0) {
  constexpr int kPiece = Size / Count, kStep = smaller(kPiece, 4);
  constexpr u32 kMask = ~0U >> (32 - 8 * kStep);
  Bytes<Size> words{};
  WS_UNROLL
  for (int byte = 0; byte < Size; byte += kStep) {
    const int at = index * kPiece + byte % kPiece;
    words.v[byte / 4] |= (u32(runs[byte / kPiece].v[at / 4]) >> at % 4 * 8 & kMask) << byte % 4 * 8;
  }
  return words;
}

}  // namespace ws
