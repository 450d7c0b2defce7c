// The configuration and arguments of depthwise convolution's kernels.
#pragma once
#include "abi/views.hpp"
#include "abi/windows.hpp"

namespace ws::depthwise {

struct Config {
  Type input = Type::f16;
  int pixels = 1, vector = 1;                ///< neighbouring outputs along w, and channels, that a thread takes
  int window = 1, stride = 1, dilation = 1;  ///< along w
  int rows = 0;                              ///< of a small window, which is compiled in; else 0
  bool in_parts = false;  ///< a row is too wide for registers, so each `window` taps of it count as a row of their own
  int repeat = 1;         ///< neighbours in a vector of results that read the same channel of the image
  int upsample[3] = {1, 1, 1};  ///< along d, h and w
  bool spreads = false;         ///< `upsample` puts gaps between the pixels, as in a strided gradient
  int phase = 0;                ///< then, how far a run's first input lies past a stored pixel
  ResultForm result;
};

constexpr int kThreads = 128, kWgradThreads = 256;

/// The window's rows that a thread holds at a time, and the inputs in each.
WS_INLINE constexpr int rows_at_once(const Config& c) { return larger(c.rows, 1); }
WS_INLINE constexpr i64 inputs_of(const Config& c) { return span_of<i64>(c.pixels, c.window, c.stride, c.dilation); }
/// Of the stored inputs along w. The gaps between them are known when compiling, and cost nothing.
WS_INLINE constexpr int spacing_of(const Config& c) { return c.spreads ? c.upsample[2] : 1; }
WS_INLINE constexpr bool is_stored(const Config& c, int input) { return (c.phase + input) % spacing_of(c) == 0; }

/// A piece is a run of pixels.
struct RunWindows : Windows {
  Divisor parts;    ///< of a row of the window
  Divisor filters;  ///< for each of the image's channels
};

/// A block keeps the filters of `lanes` vectors of channels, and takes as many runs of pixels at a time as its
/// threads allow.
template <class Real>
struct Arguments {
  RunWindows windows;
  Divisor lanes, blocks_across;
  int runs_per_block = 0, runs = 0, runs_at_once = 0;
  Result<Real> result;
};

/// A block sums one slice of the runs for `lanes` vectors of channels. A crew of its threads covers those and the
/// window's rows, and the crews take runs in turn.
template <class Real>
struct WgradArguments {
  RunWindows windows;     ///< `w` is y, whose channels are a group's stride apart
  i64 y_strides[4] = {};  ///< n, d, h, w
  Divisor lanes, crew, blocks_across;
  int crews = 0, runs = 0, runs_per_slice = 0;
  bool flipped = false;
  Result<Real> result;
};

}  // namespace ws::depthwise
