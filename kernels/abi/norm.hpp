// The configurations and arguments of the normalisation kernels. All strides here are in bytes.
#pragma once
#include "abi/moments.hpp"
#include "abi/views.hpp"

namespace ws::norm {

constexpr int kThreads = 256;

/// The kernels see a tensor as images (a View's batch), pixels (its rows) and channels (its columns). A run is the
/// elements that move in one access: neighbouring channels, or along pixels, a row of neighbouring pixels.
struct Form {
  Type input = Type::f16, real = Type::f32;
  Chain chain;
  int axes = 1;  ///< the last coordinates of a row, which are all that it has
  bool along_pixels = false;
  int run = 1;
  /// A bit for each of the chain's tensors: those that are the same for all of an image's pixels, and along a run.
  u32 held = 0, uniform = 0;
  /// A row is a whole group, plane after plane, and a uniform tensor has an element for each plane.
  bool groups_as_rows = false;

  WS_INLINE constexpr int channels_in_run() const { return along_pixels ? 1 : run; }
  WS_INLINE constexpr int pixels_in_run() const { return along_pixels ? run : 1; }
};

/// Whether a gradient is of a norm with a weight and a bias, and their type.
struct AffineForm {
  bool exists = false;
  Type type = Type::f32;
};

struct Affine {
  struct Vector {
    Address address = 0;
    i64 stride = 0;
  };
  Vector weight, weight_gradient, bias_gradient;
  double pixels = 0;  ///< of all images
};

namespace images {

/// The most channels that a block's threads take at once.
constexpr int kMostChannels = 512;

struct Config {
  Form form;
  bool measures = false;  ///< takes the statistics from x, and not from given moments
  bool writes = false;    ///< its moments
  bool applies = false;
  bool loops = false;                  ///< its band is wider than its threads
  int unroll = 4;                      ///< runs that a thread loads together as it applies
  Measure measure = Measure::moments;  ///< with joint ones, what it applies is the gradient
  bool normalises_pixels = false;      ///< it measures x less each pixel's own mean, times its factor
  AffineForm affine;
};

/// Shared memory holds the numbers of a Measure: for groups, for channels, and for each channel of each thread.
struct Layout {
  static constexpr int kPitch = kThreads + 2;
  int numbers, channels, threads, bytes;

  WS_INLINE constexpr explicit Layout(const Config& c)
      : numbers(int(c.measure) * bytes_of(c.form.real)),
        channels(c.applies ? (kMostChannels + 2) * numbers : 0),
        threads(channels + (c.applies && c.measures ? kMostChannels * numbers : 0)),
        bytes(threads + (c.measures ? c.form.channels_in_run() * kPitch * numbers : 0)) {}
};

/// A block takes a band of channels in a slice of an image's rows.
template <class Real>
struct Arguments {
  View x, dy;
  Result<Real> result;
  MomentsView moments;
  Affine affine;
  MomentsView shares;            ///< for several images, each one's share of the affine gradients
  Address pixel_statistics = 0;  ///< a mean and a factor for each
  Divisor bands, slices;
  Divisor interleaved;   ///< slices whose blocks take their rows in turn, and so move through memory together
  Divisor across, down;  ///< threads over channels, and over rows
  Divisor group;         ///< its channels
  int images = 1, band = 0, slice = 0;
  Real eps = 0;
};

}  // namespace images

namespace groups {

struct Config {
  Form form;
  int threads = 32;
  int across = 1;  ///< runs in a pixel's share of a group
  int kept = 1;    ///< runs that a thread keeps in registers, a multiple of `split`
  int split = 1;   ///< blocks that share a group

  WS_INLINE constexpr int down() const { return threads / across; }
  WS_INLINE constexpr int shared_bytes() const { return 2 * threads / 32 * bytes_of(form.real); }
};

template <class Real>
struct Arguments {
  View x, dy;
  Result<Real> result;
  Divisor groups;
  Real share = 0;  ///< of one element, in a group's mean
  Real eps = 0;
};

}  // namespace groups

namespace join {

struct Config {
  Type real = Type::f32;
  bool reads_weights = false, writes_weights = false;
  Measure measure = Measure::moments;
  AffineForm affine;  ///< if it exists, its gradients are written instead
};

/// Parts that a lane loads together. A warp then takes two from each of Hopper's multiprocessors at once.
constexpr int kAtOnce = 9;

struct Arguments {
  MomentsView from, to;
  Affine affine;
  Divisor bands, slices;
  int band = 0, slice = 0, channels = 0;
};

}  // namespace join

namespace pixels {

enum class Rule : u8 { layer, rms, l2 };

struct Config {
  Form form;
  Rule rule = Rule::layer;
  int across = 1;  ///< threads that share a row
  int kept = 0;    ///< runs that a thread keeps in registers; with 0 it reads them again
  bool is_gradient = false;
  AffineForm affine;
  bool sums_affine = false;  ///< a block takes many rows, and adds up its share of the affine gradients

  WS_INLINE constexpr int down() const { return kThreads / across; }
  /// Along pixels, neighbouring threads take neighbouring rows.
  WS_INLINE constexpr int sharer_distance() const { return form.along_pixels ? down() : 1; }
  WS_INLINE constexpr bool spans_warps() const { return across > 1 && across * sharer_distance() > 32; }
  WS_INLINE constexpr int shared_bytes() const {
    const int for_rows = spans_warps() ? (is_gradient ? 4 : 2) * form.pixels_in_run() : 0;
    return larger(for_rows, sums_affine ? form.run : 0) * kThreads * bytes_of(form.real);
  }
};

template <class Real>
struct Arguments {
  View x, dy;
  Result<Real> result;
  Affine affine;
  Address statistics = 0;  ///< where a gradient leaves each pixel's mean and factor, for the affine gradients
  MomentsView sums;        ///< or each block's sums for the weight's gradient, and as a second image, the bias's
  Divisor plane;           ///< its pixels, with groups as rows
  Real eps = 0;
};

}  // namespace pixels
}  // namespace ws::norm
