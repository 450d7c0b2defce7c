// The folders that `export` writes.
#include "bundle/bundle.hpp"
#include "command.hpp"

namespace ws::test {
namespace {

class Export : public OnStandIn {
 protected:
  using Contents = std::map<std::string, std::string>;
  static constexpr const char* kSmall = "export 'gemm f32 m=8 n=8 k=8' --target h100 ";
  static constexpr const char* kOther = "export 'gemm f64 m=8 n=8 k=8' --target a100 ";

  void add(const std::string& name, std::string_view text = "mine") const {
    fs::create_directories(file(name.c_str()).parent_path());
    write_file(file(name.c_str()), text);
  }
  /// Each file's length and hash.
  Contents contents(const char* folder) const {
    Contents all;
    for (const auto& entry : fs::recursive_directory_iterator(file(folder)))
      if (!entry.is_directory()) all[entry.path().lexically_relative(file(folder))] = summary(read_file(entry));
    return all;
  }
  static std::string summary(const std::string& bytes) {
    return fmt::format("{} {}", bytes.size(), std::hash<std::string>()(bytes));
  }
};

TEST_F(Export, ARowThatRunsByWinogradsMethodServesOtherSizes) {
  const auto layer = [](int height) {
    return fmt::format("conv bf16 n=1 c=256 h={} w=768 k=256 r=3 s=3 pad=1 math=fast", height);
  };
  ASSERT_THAT(run(fmt::format("export '{}' --target h100 -o out --json", layer(768))).out, HasSubstr("winograd=4"));
  const Bundle bundle([&](const std::string& name) { return read_file(file("out") / name); });
  const Target target = parse_target("h100");
  const auto is_cached = [&](const KernelSource& source) { return bundle.cubin(target, source) != nullptr; };
  for (const int height : {1, 24, 387})
    EXPECT_TRUE(best_held({parse_problem(layer(height)), target}, bundle.kernels(target), is_cached)) << height;
}

TEST_F(Export, RefusesAFolderThatIsNoBundle) {
  for (const char* name : {"manifest.tsv", "CMakeLists.txt", "runtime/main.cpp"}) add(fmt::format("app/{}", name));
  const Contents before = contents("app");
  const Outcome outcome = run(std::string(kSmall) + "-o app");
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("neither an empty folder nor a bundle"));
  EXPECT_EQ(contents("app"), before);
}

TEST_F(Export, NamesWhatKeepsItFromWriting) {
  EXPECT_THAT(run(std::string(kSmall) + "-o out --name 'a);b'").err, HasSubstr("cannot start the bundle's C names"));
  EXPECT_FALSE(fs::exists(file("out")));
  add("plain");
  EXPECT_THAT(run(std::string(kSmall) + "-o plain/out").err, HasSubstr("plain is not a folder"));
  EXPECT_THAT(run(std::string(kSmall) + "-o /proc/out").err, HasSubstr("cannot write the bundle"));
}

TEST_F(Export, ReplacesItsOwnFilesAndKeepsAllOthers) {
  ASSERT_EQ(run(std::string(kOther) + "-o fresh --name my_model").status, 0);
  Contents expected = contents("fresh");
  // From outside the folder, where it is swapped, and from inside, where it cannot be.
  for (const char* again : {"{} \"$W\" {} -o my-model/", "cd my-model && {} \"$W\" {} -o . && ls manifest.tsv"}) {
    ASSERT_EQ(run(std::string(kSmall) + "-o my-model --name earlier").status, 0);
    for (const char* name : {"notes", "cubins/mine.cubin", "runtime/mine.cpp", "build/deep/file"}) {
      add(fmt::format("my-model/{}", name));
      expected[name] = summary("mine");
    }
    fs::permissions(file("my-model"), fs::perms::owner_all);
    const Outcome outcome = shell(fmt::format(fmt::runtime(again), stand_in(), kOther));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(contents("my-model"), expected);
    EXPECT_EQ(fs::status(file("my-model")).permissions(), fs::perms::owner_all);
    EXPECT_EQ(shell("find . -name '.warpsmith*'").out, "");
  }
  EXPECT_THAT(read_file(file("my-model/my_model.h")), HasSubstr("MY_MODEL_NO_KERNEL"));
}

TEST_F(Export, RefusesToReplaceAFileThatItDidNotWrite) {
  ASSERT_EQ(run(std::string(kSmall) + "-o out").status, 0);
  add("out/util.h");
  const Contents before = contents("out");
  EXPECT_THAT(run(std::string(kOther) + "-o out --name util").err, HasSubstr("util.h is in the bundle's way"));
  EXPECT_EQ(contents("out"), before);
}

TEST_F(Export, LeavesTheOldBundleWholeIfItFailsOrIsKilled) {
  ASSERT_EQ(run(std::string(kSmall) + "-o out").status, 0);
  const Contents before = contents("out");
  // No file may pass 20 KB. That is a signal that kills, or else an error.
  for (const char* on_signal : {"", "trap '' XFSZ;"}) {
    EXPECT_NE(
        shell(fmt::format("({} ulimit -c 0; ulimit -f 40; {} \"$W\" {} -o out)", on_signal, stand_in(), kOther)).status,
        0);
    EXPECT_EQ(contents("out"), before);
  }
}

TEST_F(Export, ReplacesABundleOfTheFirstRelease) {
  const fs::path archive = fs::path(WS_SOURCE_FOLDER) / "tests/data/0.1.0/bundle.tar.gz";
  if (!fs::exists(archive)) GTEST_SKIP() << "the bundle is only in the source tree";
  ASSERT_EQ(shell(fmt::format("tar -xzf '{}'", archive.string())).status, 0);
  for (const char* name : {"bundle.h", "dispatch.cpp", "runtime/core/text.cpp", "runtime/core/mine.cpp"})
    add(fmt::format("bundle/{}", name));
  ASSERT_EQ(run(std::string(kSmall) + "-o bundle").status, 0);
  ASSERT_EQ(run(std::string(kSmall) + "-o fresh --name bundle").status, 0);
  Contents expected = contents("fresh");
  expected["runtime/core/mine.cpp"] = summary("mine");
  EXPECT_EQ(contents("bundle"), expected);
}

}  // namespace
}  // namespace ws::test
