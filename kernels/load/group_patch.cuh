// A block's threads copy a patch of an image, with its border, to shared memory.
#pragma once
#include "abi/groups.hpp"
#include "load/patch.cuh"
#include "ptx/memory.cuh"

namespace ws::groups {

/// Where a row of the patch has its pixel `x`.
template <Config C>
WS_DEVICE u32 column_at(u32 x) {
  constexpr Layout kLayout{C};
  return (x % kLayout.phases * kLayout.phase_w + x / kLayout.phases) * kLayout.pixel_pitch;
}

/// Starts the copies of the plane that is `distance` from the window's first. The tile's channels start at
/// `first_channel` of the image's `channels`. A thread keeps to one column, so that each copy costs little more than an
/// addition.
template <Config C>
WS_DEVICE void load_plane(u32 to, const OutputPatch& patch, int distance, int first_channel, int channels) {
  constexpr Layout kLayout{C};
  constexpr u32 kChunks = kLayout.chunks, kThreads = kLayout.threads, kHeight = kLayout.span_h;
  constexpr u32 kAcross = kLayout.span_w * kChunks, kDown = larger<u32>(kThreads / kAcross, 1);
  constexpr u32 kRowPitch = kLayout.row_pitch;
  WS_NO_UNROLL
  for (u32 i = ptx::thread_index(); i < kAcross * kDown; i += kThreads) {
    const u32 chunk = i % kChunks, x = i % kAcross / kChunks, top = kDown > 1 ? i / kAcross : 0;
    const int channel = first_channel + 8 * int(chunk);
    const auto column =
        patch.along(0, distance, patch.along(2, x, {patch.image().address + 2L * channel, channel < channels}));
    const u32 first = to + top * kRowPitch + column_at<C>(x) + 16 * chunk;
    WS_UNROLL
    for (u32 y = 0; y < kHeight; y += kDown) {
      const auto input = patch.along(1, top + y, column);
      if (y + kDown <= kHeight || top + y < kHeight)
        ptx::cp_async<16>(first + y * kRowPitch, input.address, input.inside);
    }
  }
}

}  // namespace ws::groups
