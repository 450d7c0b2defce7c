// Faults planted in the real kernels, which the emulator or the checker must catch under every schedule.
#include "support.hpp"

namespace ws::test {
namespace {

using ::testing::AnyOf;
using ::testing::ContainsRegex;
using ::testing::Each;
using ::testing::IsEmpty;

constexpr const char* kGemm = "gemm f16 m=200 n=136 k=520 layout=nt epilogue=bias";
constexpr const char* kConv = "conv f16 n=2 c=32 h=9 w=9 k=64 r=3 s=3";
constexpr const char* kHopperKernel =
    "hopper:tile=64x128x64,warps=4x1x1,teams=1,cluster=1x1,stages=3,staging=1,resident=1,split=1";
constexpr const char* kMmaKernel = "mma:tile=64x64x32,warps=2x2x1,stages=3,split=1";

/// What each of several seeds reports, on a GPU of two multiprocessors. The unchanged kernel must pass.
std::vector<std::string> reports(const std::string& marker, const std::string& code,
                                 const std::string& pin = kHopperKernel, const char* problem = kGemm) {
  Request request = request_for(emulator(), problem, pin);
  request.target.multiprocessors = 2;
  const Candidate sound = propose(request).candidates.front();
  EXPECT_THAT(failures(emulator(), request.problem, {&sound, 1}), IsEmpty());
  const Candidate faulty = planted(sound, emulator(), marker, code);
  std::vector<std::string> lines;
  for (const u64 seed : {0, 1, 2, 3}) {
    const std::vector<std::string> found =
        failures(*make_emulator(request.target, seed), request.problem, {&faulty, 1});
    lines.push_back(found.empty() ? "not caught" : found[0]);
  }
  return lines;
}

auto diagnosis(const std::string& cause) {
  return ContainsRegex("kernel [a-z0-9_]+, block [0-9]+, thread [0-9]+: .*" + cause);
}

TEST(Faults, ADroppedWaitForAFullStage) {
  EXPECT_THAT(reports("full-wait", ""),
              Each(AnyOf(diagnosis("wgmma .* a copy is still writing"),
                         diagnosis("TMA write .* a wgmma is still reading"), diagnosis("one arrival too many"))));
}

TEST(Faults, ADroppedWaitForAnEmptyStage) {
  EXPECT_THAT(reports("empty-wait", ""), Each(diagnosis("one arrival too many")));
}

TEST(Faults, ADroppedWaitForWgmmaBeforeReleasingAStage) {
  EXPECT_THAT(reports("wgmma-wait-in-loop", ""), Each(diagnosis("TMA write .* a wgmma is still reading")));
}

TEST(Faults, ADroppedWaitForWgmmaBeforeTheEpilogue) {
  EXPECT_THAT(reports("wgmma-wait-at-end", ""),
              Each(AnyOf(diagnosis("a wgmma is still reading"), diagnosis("exited with a wgmma in flight"))));
}

TEST(Faults, AWrongSwizzle) {
  EXPECT_THAT(reports("swizzle", "constexpr u32 kSwizzle = 2;"), Each(HasSubstr("elements are wrong")));
}

TEST(Faults, TooManyBytesExpected) {
  EXPECT_THAT(
      reports("expected-bytes", "const u32 barrier = pipeline_.acquire(bytes + 16);"),
      Each(ContainsRegex(
          "deadlock:\n  block [0-9]+, threads 0 to 127: waiting at the mbarrier at offset [0-9]+, whose phase 0 "
          "lacks 0 arrivals and 16 bytes")));
}

TEST(Faults, TooFewBytesExpected) {
  EXPECT_THAT(reports("expected-bytes", "const u32 barrier = pipeline_.acquire(bytes - 8192);"),
              Each(AnyOf(diagnosis("bytes more than it expected"), diagnosis("a copy is still writing"))));
}

TEST(Faults, AMissingEdgePredicateOnALoad) {
  EXPECT_THAT(reports("vector-edge", "const bool inside = true;"), Each(diagnosis("2-byte read outside any buffer")));
  EXPECT_THAT(reports("matrix-edge", "const bool outer_inside = true;", kMmaKernel),
              Each(diagnosis("16-byte read outside any buffer")));
  EXPECT_THAT(reports("image-edge", "bool valid = inner.inside;", kMmaKernel, kConv),
              Each(diagnosis("16-byte read outside any buffer")));
}

TEST(Faults, AMissingEdgePredicateOnAStore) {
  EXPECT_THAT(reports("row-edge", "", kMmaKernel), Each(diagnosis("write outside any writable buffer")));
}

TEST(Faults, AMissingProxyFence) {
  EXPECT_THAT(reports("proxy-fence", ""), Each(diagnosis("TMA store .* without a fence.proxy.async")));
}

TEST(Faults, AMissingWgmmaFence) { EXPECT_THAT(reports("wgmma-fence", ""), Each(diagnosis("no wgmma.fence"))); }

TEST(Faults, StagingReusedUnderAStore) {
  EXPECT_THAT(reports("staging-wait", ""), Each(diagnosis("a TMA store is still reading")));
}

TEST(Faults, ABlockThatLeavesItsClusterEarly) {
  EXPECT_THAT(reports("outlive-cluster", "", "hopper:tile=64x128x64,teams=1,cluster=2x1,stages=3,split=1"),
              ::testing::Contains(diagnosis("which has exited")));
}

TEST(Faults, AGlobalAccessBeforeThePreviousKernelEnds) {
  EXPECT_THAT(reports("producer-wait", ""), Each(diagnosis("access before griddepcontrol.wait")));
}

TEST(Faults, TheNextKernelLaunchedBeforeThePreviousOneEnds) {
  EXPECT_THAT(reports("set-up", "ptx::launch_dependents(); set_up();"),
              Each(diagnosis("launch_dependents before griddepcontrol.wait")));
}

TEST(Faults, ADroppedWaitForCpAsync) {
  EXPECT_THAT(reports("cp-async-wait", "", kMmaKernel), Each(diagnosis("a copy is still writing")));
}

TEST(Faults, AMisalignedVector) {
  EXPECT_THAT(reports("gather-address", "address = outer.offset + inner.offset + 2;", kMmaKernel, kConv),
              Each(diagnosis("misaligned 16-byte read of global memory")));
}

TEST(Faults, AnAccessOutsideSharedMemory) {
  EXPECT_THAT(reports("strip-address", "const u32 row_start = shared_ + 16384 * row;", kMmaKernel),
              Each(diagnosis("write outside shared memory")));
}

TEST(Faults, SharedMemoryStartsPoisoned) {
  EXPECT_THAT(reports("own-strip", "continue;", kMmaKernel, "gemm f16 m=64 n=64 k=0 out=f32"),
              Each(ContainsRegex("is (unwritten|-?nan) and should be 0")));
}

TEST(Faults, TheCheckerSeesAnOutputLeftUnwrittenAndAGapWritten) {
  EXPECT_THAT(reports("row-edge", "if (first_row + row >= 199) continue;", kMmaKernel),
              Each(HasSubstr("136 of d's 27200 elements are wrong; the first, at [199, 0], is unwritten")));
  EXPECT_THAT(reports("column-edge", "if (first_column + column >= (first_row + row == 0 ? 48 : 40)) continue;",
                      kMmaKernel, "gemm f16 m=64 n=40 k=64 strides_d=48x1"),
              Each(HasSubstr("in the gap after [0, 39]")));
}

TEST(Faults, TheCheckerSeesSumsKeptInTooFewBits) {
  EXPECT_THAT(reports("alpha", "return bit_cast<float>(bit_cast<u32>(acc) & ~0x3ffU);", kMmaKernel,
                      "gemm f16 m=64 n=64 k=64 out=f32"),
              Each(HasSubstr("on random data")));
}

TEST(EmulatedDriver, EnforcesTheLimitsOnTensorMapsAndLaunches) {
  const MapSpec good{2, 3, {64, 64, 1}, {0, 128, 16}, {64, 64, 1}, 128};
  const auto refused = [](const MapSpec& spec, Address address, const char* why) {
    EXPECT_THAT([&] { emulator().encode(spec, address); }, ThrowsMessage<Error>(HasSubstr(why)));
  };
  EXPECT_NO_THROW(emulator().encode(good, 1024));
  refused(good, 1032, "the address is 1032");
  refused({2, 3, {64, 64, 1}, {0, 136, 16}, {64, 64, 1}, 128}, 1024, "a stride is 136");
  refused({2, 3, {64, 64, 1}, {0, 128, 16}, {64, 257, 1}, 128}, 1024, "a side of the box is 257");
  refused({2, 3, {64, 64, 1}, {0, 128, 16}, {64, 64, 1}, 64}, 1024, "the bytes in a box's row is 128");
  refused({2, 4, {64, 9, 9, 1}, {0, 128, 1152, 16}, {64, 64}, 128, true, {-129, 0}, {}, {1, 1}}, 1024,
          "a lower corner is -129");

  const Kernel nothing{"nothing"};
  for (const Grid& grid : {Grid{0, 32}, Grid{1, 1056}, Grid{3, 32, 2}, Grid{16, 32, 16}, Grid{1, 32, 1, 228 << 10}})
    EXPECT_THAT(
        [&] {
          emulator().launch({nothing, grid, nullptr, {}});
        },
        ThrowsMessage<Error>(HasSubstr("cannot launch")));
}

}  // namespace
}  // namespace ws::test
