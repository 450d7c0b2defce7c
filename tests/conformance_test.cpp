// Each primitive must give the same bits on the emulator as on a Hopper GPU: one that is here, or else a recorded one.
#include <boost/crc.hpp>
#include <fstream>
#include <numeric>
#include <random>

#include "abi/numbers.hpp"
#include "kernels/probe.hpp"
#include "problem/types.hpp"
#include "support.hpp"

namespace ws::test {
namespace {

constexpr size_t kBufferBytes = 2UL * probe::kSharedBytes;

std::string small_integers(Type type) {
  std::mt19937 random(1);
  Values values(kBufferBytes / bytes_of(type));
  for (double& value : values) value = int(random() % 9) - (type == Type::u8 ? 0 : 4);
  return encode_all(type, values);
}

/// Every 16-bit element differs from the others, so that none can be mistaken for another.
std::string counting() {
  std::vector<u16> values(kBufferBytes / 2);
  std::iota(values.begin(), values.end(), 1);
  return {reinterpret_cast<const char*>(values.data()), kBufferBytes};
}

struct Probe {
  std::string call;
  std::string input = counting();
  probe::Arguments arguments;
  std::optional<MapSpec> map;
  bool stores = false;  ///< the map describes the output
  int cluster = 1;

  std::string run(Device& device) const {
    std::string text = test_file("probes.cuh");
    const std::string include = "#include \"probe.hpp\"";
    text.replace(text.find(include), include.size(), test_file("probe.hpp"));
    text += fmt::format("namespace ws::probe {{ WS_KERNEL(one_probe, Arguments, kThreads, 1) {{ {}(arguments); }} }}\n",
                        call);

    const std::unique_ptr<Queue> queue = device.make_queue();
    const Buffer in(device, kBufferBytes), out(device, kBufferBytes);
    queue->upload(in.address(), input);
    queue->set(out.address(), 0x5a, kBufferBytes);
    probe::Arguments bound = arguments;
    bound.in = in.address(), bound.out = out.address();
    if (map) bound.map = device.encode(*map, stores ? bound.out : bound.in);
    const std::array regions{in.region(), out.region()};
    device.launch({*device.kernel({"one_probe", text}),
                   {cluster, 128, cluster, probe::kSharedBytes + 16},
                   &bound,
                   regions,
                   queue->stream()});
    return queue->download(out.address(), kBufferBytes);
  }
};

class Conformance : public ::testing::Test {
 protected:
  void compare(const Probe& probe) {
    ++probes_;
    const bool has_hopper = find_gpu() != nullptr && find_gpu()->target().sm == 90;
    if (const std::optional<std::string> path = environment("WARPSMITH_RECORD_PROBES")) {
      ASSERT_TRUE(has_hopper) << "only a Hopper GPU can record the probes";
      ASSERT_TRUE(std::ofstream(*path, std::ios::app) << record_of(probe, probe.run(*find_gpu())) << std::flush);
      return;
    }
    const std::string emulated = probe.run(emulator());
    ASSERT_NE(emulated, std::string(kBufferBytes, 0x5a)) << probe.call << " wrote nothing";
    if (has_hopper) expect_same(probe, probe.run(*find_gpu()), emulated);
    const std::string record = record_of(probe, emulated);
    EXPECT_TRUE(test_file("conformance.tsv").find(record) != std::string::npos)
        << "no GPU has recorded " << record << "If the probe is new, docs/emulator.md says how to record it.";
  }

 private:
  /// A line of conformance.tsv: the test, the probe's place in it, its call, and the CRC-32 of all that it wrote.
  std::string record_of(const Probe& probe, const std::string& output) const {
    boost::crc_32_type crc;
    crc.process_bytes(output.data(), output.size());
    return fmt::format("{}\t{}\t{}\t{:08x}\n", ::testing::UnitTest::GetInstance()->current_test_info()->name(), probes_,
                       probe.call, crc.checksum());
  }

  static void expect_same(const Probe& probe, const std::string& real, const std::string& emulated) {
    const size_t at = size_t(std::mismatch(real.begin(), real.end(), emulated.begin()).first - real.begin()) / 4 * 4;
    const auto word = [&](const std::string& bytes) {
      return ::testing::PrintToString(std::vector<u8>(&bytes[at], &bytes[at] + 4));
    };
    EXPECT_EQ(at, kBufferBytes) << probe.call << ": the GPU has " << word(real) << " and the emulator "
                                << word(emulated);
  }

  int probes_ = 0;
};

TEST_F(Conformance, ShufflesAndBarriers) {
  compare({"warp_exchanges"});
  compare({"named_barriers"});
  compare({.call = "remote_barriers", .cluster = 2});
}

TEST_F(Conformance, MatrixLoadsAndStores) {
  compare({"matrices<false>"});
  compare({"matrices<true>"});
}

TEST_F(Conformance, SmallAsynchronousCopies) {
  for (const int bytes : {4, 8, 16}) compare({fmt::format("small_copies<{}>", bytes)});
}

TEST_F(Conformance, WarpMultiplies) {
  for (const char* name : {"f16", "bf16", "tf32", "f64", "s8", "u8", "e4m3", "e5m2"}) {
    const Type type = parse_problem(fmt::format("gemm {} m=1 n=1 k=1", name)).dtype;
    const char* sum = is_integer(type) ? "int" : type == Type::f64 ? "double" : "float";
    compare({fmt::format("warp_multiply<Type::{}, {}>", name, sum), small_integers(type)});
  }
}

u64 descriptor(u64 start, u64 leading, u64 stride, int row_bytes) {
  return start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 |
         u64(row_bytes == 128  ? 1
             : row_bytes == 64 ? 2
                               : 3)
             << 62;
}

TEST_F(Conformance, WarpgroupMultiplies) {
  for (const u64 row : {32, 64, 128}) {
    const auto multiply = [&](const char* parameters, Type type, u64 a, u64 b) {
      SCOPED_TRACE(fmt::format("rows of {} bytes", row));
      compare({fmt::format("group_multiply<{}>", parameters), small_integers(type), {.a = a, .b = b}});
    };
    const int swizzle = int(row);
    const u64 k_major = descriptor(16384, 16, 8 * row, swizzle), panels = descriptor(16384, 32 * row, 8 * row, swizzle);
    multiply("Type::f16, 256, false, false", Type::f16, descriptor(row - 32, 16, 8 * row, swizzle), k_major);
    for (const Type type : {Type::tf32, Type::s8, Type::u8, Type::e4m3, Type::e5m2})
      multiply(fmt::format("Type::{}, 32, false, false", name_of(type)).c_str(), type,
               descriptor(0, 16, 8 * row, swizzle), k_major);
    // As the halo loader does: from any pixel, with rows that are no multiple of the swizzle's period.
    multiply("Type::bf16, 48, false, false", Type::bf16, descriptor(13 * row, 16, 10 * row, swizzle), k_major);
    multiply("Type::f16, 128, false, true", Type::f16, descriptor(0, 16, 8 * row, swizzle), panels);
    multiply("Type::bf16, 16, true, false", Type::bf16, descriptor(16 * row, 32 * row, 8 * row, swizzle), k_major);
  }
}

/// Rows of 75 elements, at a pitch of 80.
MapSpec tiled_map(int rank, int element, int swizzle) {
  const i64 pitch = 80L * element;
  if (rank == 3) return {element, 3, {75, 21, 3}, {0, pitch, 24 * pitch}, {swizzle / element, 16, 1}, swizzle};
  return {element, 5, {75, 9, 7, 2, 2}, {0, pitch, 9 * pitch, 64 * pitch, 128 * pitch}, {swizzle / element, 8, 3, 1, 1},
          swizzle};
}

TEST_F(Conformance, BoxLoads) {
  for (const int swizzle : {32, 64, 128}) {
    for (const int element : {1, 2, 4}) {
      SCOPED_TRACE(fmt::format("swizzle {}, element {}", swizzle, element));
      const MapSpec three = tiled_map(3, element, swizzle), five = tiled_map(5, element, swizzle);
      compare(
          {.call = "box_load<3, false, false>", .arguments = {.at = {64, 10, 1}, .bytes = 16 * swizzle}, .map = three});
      compare({.call = "box_load<3, false, true>",
               .arguments = {.at = {-16, -3, 2}, .bytes = 16 * swizzle},
               .map = three,
               .cluster = 2});
      compare({.call = "box_load<5, false, false>",
               .arguments = {.at = {64, 4, -1, 1, 1}, .bytes = 24 * swizzle},
               .map = five});
    }
  }
}

TEST_F(Conformance, BoxLoadsRoundToTf32) {
  MapSpec map = tiled_map(3, 4, 128);
  map.rounds_to_tf32 = true;
  Values values(kBufferBytes / 4);
  for (size_t i = 0; i < values.size(); ++i) values[i] = (i % 2 == 0 ? 1 : -1) * double(8192 + (i >> 1));
  compare({"box_load<3, false, false>", encode_all(Type::f32, values), {.bytes = 16 * 128}, map});
}

TEST_F(Conformance, Im2colLoads) {
  for (const int swizzle : {32, 128}) {
    MapSpec map{2,        4,       {75, 9, 7, 3}, {0, 160, 1440, 10240}, {swizzle / 2, 64}, swizzle, true,
                {-1, -2}, {-1, 0}, {1, 2, 1}};
    const probe::Arguments flat{.at = {64, 3, 0, 1}, .tap = {2, 1}, .bytes = 64 * swizzle};
    compare({.call = "box_load<4, true, false>", .arguments = flat, .map = map});
    compare({.call = "box_load<4, true, true>", .arguments = flat, .map = map, .cluster = 2});
    map = {2,           5,           {75, 5, 4, 3, 2}, {0, 160, 800, 3200, 9600}, {swizzle / 2, 64}, swizzle, true,
           {-1, 0, -1}, {1, -2, -1}, {3, 1, 1}};
    const probe::Arguments volume{.at = {0, 2, 1, -1, 0}, .tap = {1, 2, 1}, .bytes = 64 * swizzle};
    compare({.call = "box_load<5, true, false>", .arguments = volume, .map = map});
    compare({.call = "box_load<5, true, true>", .arguments = volume, .map = map, .cluster = 2});
  }
}

TEST_F(Conformance, BoxStores) {
  for (const int swizzle : {32, 64, 128}) {
    for (const int element : {1, 2, 4}) {
      SCOPED_TRACE(fmt::format("swizzle {}, element {}", swizzle, element));
      compare({.call = "box_store<3>",
               .arguments = {.at = {64, 10, 1}},
               .map = tiled_map(3, element, swizzle),
               .stores = true});
      compare({.call = "box_store<5>",
               .arguments = {.at = {64, 4, 5, 1, 1}},
               .map = tiled_map(5, element, swizzle),
               .stores = true});
    }
  }
}

TEST_F(Conformance, Conversions) {
  const double inf = infinity(), nan = not_a_number();
  Values values{0.0, -0.0, -0.0,  0.0,   inf,    -inf,  -inf,    1,       nan,    1,
                1,   nan,  65520, 65519, 3.4e38, 1e-40, 0x1p-25, 0x3p-25, 0x1p31, -3e9};
  std::mt19937 random(1);
  // Halves, to meet ties, and then values of every size.
  while (values.size() < 1024) values.push_back((int(random() % 10000) - 5000) / (values.size() % 3 == 0 ? 1.0 : 2.0));
  while (values.size() < kBufferBytes / 4) {
    const int exponent = int(random() % 80) - 70;  // apart, as compilers evaluate arguments in different orders
    values.push_back(std::ldexp(int(random()), exponent));
  }
  compare({"conversions", encode_all(Type::f32, values)});
}

}  // namespace
}  // namespace ws::test
