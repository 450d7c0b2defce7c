// The configuration and arguments of the pass that copies one operand, or both, into a form that TMA can
// read.
#pragma once
#include "abi/basics.hpp"

namespace ws::packing {

struct Form {
  int element = 0;       ///< bytes, or 0 for no copy
  int per_pixel = 8;     ///< elements of a 16-byte chunk that belong to one pixel
  int vector = 1;        ///< of those, the neighbours that come in one access
  bool repeats = false;  ///< it upsamples
  int pixels = 1;        ///< where the source's neighbours are pixels, those that come in one access
  bool unpacks = false;  ///< it runs backwards, from the packed copy to the tensor
};

struct Config {
  Form first, second;
};

constexpr int kThreads = 256;

/// The copy is packed [n, d, h, w, c] in 16-byte chunks, with zeros wherever the source has nothing.
struct Move {
  Address from = 0, to = 0;
  i64 strides[5] = {};                      ///< of the source, in bytes
  int count = 0;                            ///< threads, which each write a column
  Divisor d, h, columns;                    ///< a column is the pixels of one access, or one chunk
  Divisor together, apart;                  ///< their product is a column's chunks; so many go to neighbouring threads
  int origin = 0, width = 0, channels = 0;  ///< the source's pixel for the copy's first, and its extents
  Divisor repeats[3];                       ///< of each pixel, along d, h and w
};

struct Arguments {
  Move moves[2];
  int first_blocks = 0;  ///< that make the first copy
};

}  // namespace ws::packing
