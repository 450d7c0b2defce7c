// The configuration and arguments of the pass that copies an operand into a form that the copy engine can read.
#pragma once
#include "abi/basics.hpp"

namespace ws::packing {

struct Config {
  int element = 2;            ///< bytes
  int per_pixel = 8;          ///< elements of a 16-byte chunk that belong to one pixel
  bool along_pixels = false;  ///< the source's neighbours are pixels, not channels
  bool repeats = false;       ///< it upsamples
  bool whole = false;         ///< each chunk is one aligned chunk of the source
};

constexpr int kThreads = 256;

/// The copy is packed [n, d, h, w, c] in 16-byte chunks, with zeros wherever the source has nothing.
struct Arguments {
  Address from = 0, to = 0;
  i64 strides[5] = {};            ///< of the source, in bytes
  int count = 0;                  ///< chunks
  Divisor d, h, columns, chunks;  ///< a row has `columns` runs of `chunks` chunks; a run is one pixel, or one chunk
  int origin = 0, width = 0, channels = 0;  ///< the source's pixel for the copy's first, and its extents
  Divisor repeats[3];                       ///< of each pixel, along d, h and w
};

}  // namespace ws::packing
