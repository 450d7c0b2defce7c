// Moments in memory, as kernels write and read them. Strides are in bytes.
#pragma once
#include "abi/basics.hpp"

namespace ws {

/// What is measured of a channel. Each value is the count of its numbers.
enum class Measure : u8 {
  sums = 1,     ///< the sum
  moments = 2,  ///< the mean and the variance
  joint = 4,    ///< those of x; then the mean of a second tensor, dy, and the covariance of the two
};

namespace norm {

/// The numbers of parts of images, for each channel.
struct MomentsView {
  Address address = 0;
  i64 image = 0, part = 0, channel = 0, number = 0;
  int parts = 1;
  double last_weight = 1;  ///< the last part's pixels, over those of each of the others
  Address weights = 0;     ///< or, for parts of any sizes, a number for each
};

/// For a persistent kernel, whose warps carry their moments through the tiles of an image. A warp's tiles are `period`
/// apart and have the same channels, so an image has a part for each place within the period.
struct Carrying {
  MomentsView view;
  Divisor tiles;  ///< of an image
  Divisor period;

  struct End {
    bool is_reached;
    int image, place;
  };
  /// Whether a tile is the last of its image for the warps that take it.
  WS_INLINE constexpr End end_at(int tile) const {
    int place = tiles.pop(tile);
    const bool is_last = place >= tiles.value - period.value;
    return {is_last, tile, period.pop(place)};
  }
};

}  // namespace norm
}  // namespace ws
