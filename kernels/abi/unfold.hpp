// The configuration and arguments of the pass that writes each window of an image out as a row of a matrix.
#pragma once
#include "abi/views.hpp"

namespace ws::unfold {

struct Config {
  int element = 2;             ///< bytes
  int vector = 1;              ///< neighbours in a row that come in one access
  bool channels_last = true;   ///< a row is (t, r, s, channel), or else (channel, t, r, s)
  bool checks_bounds = false;  ///< a window may leave the image
};

constexpr int kThreads = 256;

/// The rows in which a thread writes the same 16 bytes.
WS_INLINE constexpr int rows_at_once(const Config& c) { return c.vector * c.element >= 4 ? 4 : 2; }

struct Arguments {
  Address from = 0, to = 0;
  Side rows, terms;
  int origin[3] = {}, limit[3] = {};  ///< positions outside [0, limit) read as zero
  Divisor chunks;                     ///< of 16 bytes, in a row with its padding
  int count = 0;                      ///< threads
};

}  // namespace ws::unfold
