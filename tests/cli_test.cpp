// The command, as a shell runs it, and the supervisor behind it.
#include <csignal>

#include "command.hpp"
#include "supervisor.hpp"
#include "support/npy.hpp"
#include "tune/database.hpp"

namespace ws::test {
namespace {

using ::testing::IsEmpty;

class Arrays : public Command {
 protected:
  static Operand array_of(const std::vector<i64>& shape, Type type) {
    return {.type = type, .shape = shape, .strides = packed_strides(shape)};
  }
  void save(const char* name, const std::vector<i64>& shape, const Values& values) const {
    write_file(file(name), to_npy(encode_all(Type::f64, values), array_of(shape, Type::f64)));
  }
  Values load(const char* name, const std::vector<i64>& shape) const {
    return decode_all(Type::f64, from_npy(read_file(file(name)), array_of(shape, Type::f64)));
  }
};

TEST_F(Arrays, RowsThatNoGroupHasComeOutAsZeros) {
  save("a.npy", {3, 1}, {1, 2, 3});
  save("b.npy", {2, 1, 1}, {10, 100});
  save("ends.npy", {2}, {1, 2});
  const Outcome outcome =
      run("run 'gemm f16 m=3 n=1 k=1 groups=2' a=a.npy b=b.npy offsets=ends.npy -o d.npy --device emulator");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(load("d.npy", {3, 1}), ElementsAre(10, 200, 0));
}

TEST_F(Arrays, GoInAndComeOut) {
  save("a.npy", {2, 3}, {1, 2, 3, 4, 5, 6});
  save("b.npy", {1, 3}, {1, 10, 100});
  const Outcome outcome =
      run("run 'gemm f16 m=2 n=1 k=3 layout=nt epilogue=copy:2' a=a.npy b=b.npy copy1=twice.npy -o d.npy --device "
          "emulator --json");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(load("d.npy", {2, 1}), ElementsAre(321, 654));
  EXPECT_THAT(load("twice.npy", {2, 1}), ElementsAre(642, 1308));
  EXPECT_EQ(outcome.objects()[0]["device"], "emulator of NVIDIA H100 80GB HBM3");
}

TEST_F(Arrays, BadInputExitsWith2AndWritesNothing) {
  save("a.npy", {2, 3}, Values(6));
  write_file(file("bad.csv"), "name,op,dtype,m,n,k\nfine,gemm,f16,8,8,8\nbroken,gemm,f16,8,,8\n");
  const std::vector<std::pair<const char*, const char*>> cases{
      {"", "Subcommands"},
      {"bench 'gemm f16 m=8 n=8 k=8' --efort full", "--efort"},
      {"tune 'gemm f16 m=8 n=8 k=8' --effort most", "unknown --effort 'most'"},
      {"tune 'gemm f16 m=8 n=8 k=8 batsh=2'", "Did you mean batch?"},
      {"tune gemm f16 m=8 n=8 k=8", "put the problem in quotes"},
      {"bench bad.csv", "bad.csv: line 3: n is missing"},
      {"bench absent.csv", "cannot read absent.csv"},
      {"check 'gemm f16 m=8 n=8 k=8' --only conv", "matches no row"},
      {"check 'gemm f16 m=8 n=8 k=8' --target h100", "Add --device emulator"},
      {"bench 'gemm f16 m=8 n=8 k=8' --device emulator", "results, not speed"},
      {"explain 'gemm f16 m=8 n=8 k=8' --target h1000", "Did you mean h100?"},
      {"emit 'conv f16 n=1 c=1 w=2 k=1 s=3' -o out", "Use a smaller window or more padding"},
      {"emit 'gemm f16 m=9223372036854775807 n=8 k=8' -o out", "m=9223372036854775807 is out of range"},
      {"run 'gemm f16 m=2 n=2 k=3' a=a.npy b=a.npy -o out --device emulator",
       "a.npy: it has shape (2, 3), but this problem stores b as (3, 2)"},
      {"run 'gemm f16 m=2 n=2 k=3' a=a.npy -o out --device emulator", "b is missing"}};
  for (const auto& [arguments, message] : cases) {
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.status, 2) << arguments;
    EXPECT_THAT(outcome.err, HasSubstr(message));
    EXPECT_THAT(outcome.out, IsEmpty());
  }
  for (const char* name : {"out", "tuning.db", "kernels"}) EXPECT_FALSE(fs::exists(file(name))) << name;
}

TEST_F(Command, ChecksAWorkloadAndGoesOnAfterARowFails) {
  write_file(file("layers.csv"),
             "name,op,dtype,m,n,k\nhuge,gemm,f16,500000,500000,8\nsmall,gemm,f16,70,40,24\nskipped,gemm,f16,8,8,8\n");
  const Outcome outcome = run("check layers.csv --only '[hs][um]*' --device emulator --json");
  EXPECT_EQ(outcome.status, 1);
  const std::vector<Json> rows = outcome.objects();
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(rows[0]["status"], "error");
  EXPECT_THAT(outcome.err, HasSubstr("huge: cannot allocate"));
  EXPECT_EQ(rows[1]["status"], "ok");
  EXPECT_EQ(rows[1]["problem"], "gemm f16 m=70 n=40 k=24");
  EXPECT_FALSE(rows[1].contains("us"));
  EXPECT_FALSE(fs::exists(file("tuning.db")));
}

TEST_F(Command, ShrinksAProblemButKeepsItsKernel) {
  const std::string problem = "'conv f16 n=32 c=64 h=56 w=56 k=64 r=3 s=3 pad=1' --target h100 --json";
  const Json checked = run("check --device emulator --shrink " + problem).objects()[0];
  EXPECT_EQ(checked["status"], "ok");
  EXPECT_EQ(checked["problem"], "conv f16 n=1 c=64 h=8 w=8 k=64 r=3 s=3 pad=1");
  EXPECT_EQ(checked["kernel"], run("explain " + problem).objects()[0]["kernel"]);
}

TEST_F(Command, ExplainsAndEmits) {
  const std::string problem = "'conv f16 n=8 c=64 h=28 w=28 k=64 r=3 s=3 stride=2' --target h100";
  EXPECT_THAT(run("explain " + problem).out,
              AllOf(HasSubstr("hopper:load=im2col"), HasSubstr("the built-in model"),
                    HasSubstr("load=halo: taps are shifts of one patch, which needs stride=1")));
  const Json explained = run("explain --json " + problem).objects()[0], launch = explained["launches"][0];
  EXPECT_EQ(explained["bound"], "memory");
  EXPECT_THAT(explained["tile_fill"].get<double>(), AllOf(::testing::Gt(0.8), ::testing::Le(1)));
  EXPECT_GT(launch["registers"], 24);
  EXPECT_EQ(launch["occupancy"], launch["resident_blocks"].get<int>() * launch["threads"].get<int>() / 2048.0);
  EXPECT_THAT(run("emit " + problem).out,
              AllOf(HasSubstr(".load = Load::im2col"), ::testing::Not(HasSubstr("#include"))));
  EXPECT_THAT(run("emit --as ptx " + problem).out, HasSubstr("wgmma.mma_async"));
  ASSERT_EQ(run("emit --as cubin -o kernel " + problem).status, 0);
  EXPECT_EQ(read_file(file("kernel")).substr(1, 3), "ELF");
}

TEST_F(Command, EmitsSourceThatNvccCompiles) {
  if (std::system("command -v nvcc > /dev/null") != 0) GTEST_SKIP() << "no nvcc";
  for (const char* family : {"hopper", "mma"}) {
    ASSERT_EQ(
        run(fmt::format("emit 'gemm bf16 m=512 n=512 k=512 epilogue=bias+gelu' --target h100 --kernel {} -o kernel.cu",
                        family))
            .status,
        0);
    const std::string nvcc =
        fmt::format("nvcc -std=c++20 -gencode=arch=compute_90a,code=sm_90a -cubin -Werror=all-warnings '{}' -o '{}'",
                    file("kernel.cu").string(), file("kernel.cubin").string());
    EXPECT_EQ(std::system(nvcc.c_str()), 0) << family;
  }
}

TEST_F(Command, BenchForAnAbsentGpuCompilesOnceAndTimesNothing) {
  const std::string arguments = "bench 'gemm f16 m=512 n=512 k=512' --target h100 --json";
  const Outcome first = run(arguments), second = run(arguments);
  EXPECT_EQ(first.status, 0);
  EXPECT_THAT(first.err, AllOf(HasSubstr("compiled 1 kernel"), HasSubstr("nothing was timed")));
  EXPECT_FALSE(first.objects()[0].contains("us"));
  EXPECT_THAT(second.err, ::testing::Not(HasSubstr("compiled 1")));
}

TEST_F(Command, SizesMayBeRanges) {
  write_file(file("sizes.csv"), "name,op,dtype,m,n,k\nfc,gemm,f32,8:20:8,8,1:2\n");
  const std::vector<Json> rows = run("warm sizes.csv --target h100 --json --only m=16").objects();
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(rows[1]["name"], "fc@m=16,k=2");
  EXPECT_EQ(rows[1]["workload"], "sizes");
  EXPECT_EQ(run("export sizes.csv --target h100 --json --only m=16 -o bundle").objects()[1]["workload"], "sizes");
  EXPECT_EQ(rows[1]["problem"], "gemm f32 m=16 n=8 k=2");
  EXPECT_THAT(run("warm 'gemm f32 m=1:1000 n=1:1000 k=8'").err,
              HasSubstr("make 1000000 problems, over the limit of 100000"));
  EXPECT_THAT(run("warm 'gemm f32 m=9:8 n=8 k=8'").err, HasSubstr("runs backwards"));
}

TEST_F(Command, ListsTheDatabase) {
  EXPECT_THAT(run("db list").err, HasSubstr("has no records"));
  Database().store({.device = "A GPU", .problem = "gemm f16 m=1 n=1 k=1", .kernel = "simt", .us = 2.5});
  EXPECT_THAT(run("db list").out, ::testing::ContainsRegex("A GPU +gemm f16 m=1 n=1 k=1 +2.50 +quick +simt"));
  EXPECT_EQ(run("db list --json").objects()[0]["us"], 2.5);
}

TEST_F(Command, TunesOnceAndBenches) {
  if (find_gpu() == nullptr) GTEST_SKIP() << "no GPU";
  const std::string problem = " 'gemm f16 m=512 n=512 k=512' --json";
  EXPECT_GT(run("tune" + problem).objects()[0]["candidates"].size(), 1);
  const Outcome again = run("bench" + problem);
  EXPECT_FALSE(again.objects()[0].contains("candidates"));
  EXPECT_GT(again.objects()[0]["us"], 0);
  EXPECT_THAT(again.err, ::testing::Not(HasSubstr("compiled")));
}

/// Each row tries kernels that are named for what they do.
TEST(Supervisor, NamesAKernelThatHangsFaultsOrCrashesAndGoesOn) {
  cli::Supervised work{.names = {"first", "dies outside a kernel", "last"}};
  work.start = [](Observer& observer) {
    return [&observer](size_t row) {
      observer.progress("trying the peers", 0, 1);
      if (row == 1) raise(SIGKILL);
      Json result;
      for (const std::string kernel : {"hangs", "faults", "crashes", "works"}) {
        result[kernel] = observer.known_fault(kernel).value_or("ran");
        if (result[kernel] != "ran") continue;
        observer.running(kernel);
        if (kernel == "hangs" && row == 0) pause();
        if (kernel == "faults") throw DeviceFault("an illegal address");
        if (kernel == "crashes") raise(SIGTERM);
        observer.running("");
      }
      return result;
    };
  };
  work.kernel_seconds = [](size_t /*row*/) { return 1; };
  std::vector<Json> results;
  work.finished = [&](size_t /*row*/, const Json& result) { results.push_back(result); };
  cli::supervise(work);
  ASSERT_EQ(results.size(), 3);
  EXPECT_EQ(results[0], Json({{"hangs", "it hung: no answer in 1 s"},
                              {"faults", "an illegal address"},
                              {"crashes", "the worker process died: Terminated"},
                              {"works", "ran"}}));
  EXPECT_EQ(results[1]["status"], "error");
  EXPECT_EQ(results[1]["message"], "while trying the peers, the worker process died: Killed");
  EXPECT_EQ(results[2]["hangs"], "ran");
}

using Cliffs = Command;

TEST_F(Cliffs, RanksTheLayersThatItDrawsAndWritesThemAsAWorkload) {
  const std::vector<Json> listed = run("cliffs --target h100 --count 300 --seed 5 --json -o drawn.csv").objects();
  const std::vector<Row> rows = read_workload(file("drawn.csv"));
  ASSERT_EQ(listed.size(), 300);
  ASSERT_EQ(rows.size(), listed.size());
  for (size_t i = 0; i < rows.size(); ++i) EXPECT_EQ(listed[i]["problem"], to_text(rows[i].problem));
  EXPECT_TRUE(
      std::ranges::is_sorted(listed, std::greater(), [](const Json& row) { return row["ratio"].get<double>(); }));
  EXPECT_LT(listed[0]["ratio"], 30) << listed[0]["problem"];
  EXPECT_LT(listed[15]["ratio"], 6) << "over 5% of the layers are that far from the roofline";
}

}  // namespace
}  // namespace ws::test
