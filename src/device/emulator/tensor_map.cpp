#include "device/emulator/tensor_map.hpp"

#include <algorithm>

#include "device/emulator/violation.hpp"
#include "support/error.hpp"

namespace ws::emulator {
namespace {

constexpr u32 kMagic = 0x70616d74;

/// What the emulator keeps in a map's 128 bytes.
struct alignas(TensorMap) Map {
  Address address;
  std::array<i64, 5> strides;
  std::array<u32, 5> last;  ///< extents less one, since 2^32 is allowed
  u32 magic;
  std::array<u16, 5> box;
  std::array<short, 3> lower, upper;
  std::array<u8, 3> step;
  u8 element, rank, swizzle;
  bool im2col, rounds_to_tf32;
};

void require(std::string_view what, i64 value, i64 least, i64 most, i64 multiple = 1) {
  if (value >= least && value <= most && value % multiple == 0) return;
  throw failure("the driver would refuse this tensor map: {} is {}, and must be {}{} to {}", what, value,
                multiple > 1 ? fmt::format("a multiple of {} from ", multiple) : "", least, most);
}

void check_im2col(const MapSpec& spec) {
  const i64 range = spec.rank == 3 ? 32768 : spec.rank == 4 ? 128 : 16;
  require("the channels of a box", spec.box[0], 1, 256);
  require("the pixels of a box", spec.box[1], 1, 1024);
  for (int i = 0; i < spec.rank - 2; ++i) {
    require("a lower corner", spec.lower[i], -range, range - 1);
    require("an upper corner", spec.upper[i], -range, range - 1);
    require("the distance between corners", spec.extents[1 + i] + spec.upper[i] - spec.lower[i], 1, INT64_MAX);
  }
}

Box::Row row_at(const Map& map, const std::array<i64, 5>& at) {
  Address address = map.address;
  for (int i = 1; i < map.rank; ++i) {
    if (at[i] < 0 || at[i] > map.last[i]) return {};
    address += at[i] * map.strides[i];
  }
  const i64 first = std::max(at[0], 0L), end = std::min(at[0] + map.box[0], map.last[0] + 1L);
  if (first >= end) return {};
  return {address + first * map.element, u32((first - at[0]) * map.element), u32((end - first) * map.element)};
}

void walk_tile(const Map& map, const std::array<i64, 5>& corner, Box& box) {
  std::array<i64, 5> at = corner;
  for (int axis = 0; axis < map.rank;) {
    box.rows.push_back(row_at(map, at));
    for (axis = 1; axis < map.rank; ++axis) {
      at[axis] += axis < 4 ? map.step[axis - 1] : 1;
      if (at[axis] < corner[axis] + map.box[axis]) break;
      at[axis] = corner[axis];
    }
  }
}

/// Windows start at each step between the corners, row after row and image after image.
void walk_pixels(const Map& map, std::array<i64, 5> start, const u16* tap, Box& box) {
  const int axes = map.rank - 2, largest_tap = axes == 1 ? 65535 : axes == 2 ? 255 : 31;
  const auto last_start = [&](int i) { return i64(map.last[1 + i]) + map.upper[i]; };
  for (int i = 0; i < axes; ++i) {
    if (tap[i] > largest_tap) throw Violation("an im2col offset of {}, over the limit of {}", tap[i], largest_tap);
    if (start[1 + i] < map.lower[i] || start[1 + i] > last_start(i))
      throw Violation("an im2col load from position {}, outside the corners {} and {}", start[1 + i], map.lower[i],
                      last_start(i));
  }
  for (int pixel = 0; pixel < map.box[1]; ++pixel) {
    std::array<i64, 5> at = start;
    for (int i = 0; i < axes; ++i) at[1 + i] += tap[i];
    box.rows.push_back(row_at(map, at));
    int i = 0;
    for (; i < axes && (start[1 + i] += map.step[i]) > last_start(i); ++i) start[1 + i] = map.lower[i];
    if (i == axes) ++start[1 + axes];
  }
}

}  // namespace

TensorMap encode_map(const MapSpec& spec, Address address) {
  require("the rank", spec.rank, spec.im2col ? 3 : 1, 5);
  require("the address", i64(address), 0, INT64_MAX, 16);
  if (spec.swizzle != 16 && spec.swizzle != 32) require("the swizzle", spec.swizzle, 64, 128, 64);
  // The driver also takes rows shorter than the swizzle, and pads them. No kernel wants that.
  require("the bytes in a box's row", i64(spec.box[0]) * spec.element_bytes, spec.swizzle,
          spec.swizzle == 16 ? 256 * spec.element_bytes : spec.swizzle, 16);
  if (spec.im2col) check_im2col(spec);
  Map map{.address = address,
          .strides = spec.strides,
          .magic = kMagic,
          .element = u8(spec.element_bytes),
          .rank = u8(spec.rank),
          .swizzle = u8(spec.swizzle),
          .im2col = spec.im2col,
          .rounds_to_tf32 = spec.rounds_to_tf32};
  for (int i = 0; i < spec.rank; ++i) {
    require("an extent", spec.extents[i], 1, 1L << 32);
    if (i > 0) require("a stride", spec.strides[i], 0, (1L << 40) - 1, 16);
    if (!spec.im2col) require("a side of the box", spec.box[i], 1, 256);
    map.last[i] = u32(spec.extents[i] - 1);
    map.box[i] = u16(spec.box[i]);
  }
  for (int i = 0; i < 3; ++i) {
    require("a step", spec.step[i], 1, 8);
    map.lower[i] = short(spec.lower[i]);
    map.upper[i] = short(spec.upper[i]);
    map.step[i] = u8(spec.step[i]);
  }
  return bit_cast<TensorMap>(map);
}

Box find_box(const BoxRequest& request) {
  const auto map = bit_cast<Map>(*request.map);
  if (map.magic != kMagic) throw Violation("a TMA copy through a tensor map that was never encoded");
  if (map.rank != request.rank || map.im2col != (request.tap != nullptr))
    throw Violation("a {}-D {} copy through a {}-D {} map", request.rank, request.tap != nullptr ? "im2col" : "tiled",
                    map.rank, map.im2col ? "im2col" : "tiled");
  if (request.shared % 128 != 0)
    throw Violation("a TMA box at offset {}, misaligned for 128 bytes", request.shared - kSharedBase);
  if (i64(request.at[0]) * map.element % 16 != 0)
    throw Violation("a TMA box from element {} of a row, misaligned for 16 bytes", request.at[0]);
  Box box{.shared = request.shared,
          .row_bytes = u32(map.box[0] * map.element),
          .swizzle = map.swizzle,
          .rounds_to_tf32 = map.rounds_to_tf32,
          .tensor = map.address};
  std::array<i64, 5> corner{};
  std::copy_n(request.at, map.rank, corner.begin());
  if (request.tap != nullptr) walk_pixels(map, corner, request.tap, box);
  else walk_tile(map, corner, box);
  return box;
}

}  // namespace ws::emulator
