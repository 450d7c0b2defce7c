// Running the command as a shell would.
#pragma once
#include "support.hpp"
#include "terminal.hpp"

namespace ws::test {

using cli::Json;

class Command : public ::testing::Test {
 protected:
  struct Outcome {
    int status;
    std::string out, err;

    std::vector<Json> objects() const {
      std::vector<Json> all;
      for (const std::string_view line : split(out, '\n'))
        if (!line.empty()) all.push_back(Json::parse(line));
      return all;
    }
  };

  /// In the scratch folder, with the command as $W.
  Outcome shell(const std::string& script) const {
    const int status =
        std::system(fmt::format("cd '{}' && W='{}' && {{ {}\n}} > stdout 2> stderr", home_.path().string(),
                                (executable_folder() / "warpsmith").string(), script)
                        .c_str());
    return {WEXITSTATUS(status), read_file(file("stdout")), read_file(file("stderr"))};
  }
  virtual Outcome run(const std::string& arguments, const std::string& variables = "") const {
    return shell(fmt::format("{} \"$W\" {}", variables, arguments));
  }
  fs::path file(const char* name) const { return home_.path() / name; }

 private:
  ScratchHome home_;
};

/// The command on the stand-in driver, whose times are made up.
class OnStandIn : public Command {
 protected:
  void SetUp() override {
    if (!fs::exists(executable_folder() / "stand-in")) GTEST_SKIP() << "the stand-in driver is not here";
  }
  static std::string stand_in() {
    return fmt::format("STAND_IN_RUNS=direct LD_LIBRARY_PATH='{0}/cuda:{0}/nvrtc'",
                       (executable_folder() / "stand-in").string());
  }
  Outcome run(const std::string& arguments, const std::string& variables = "") const override {
    return run_plainly(arguments, stand_in() + " " + variables);
  }
  /// Without the stand-in.
  Outcome run_plainly(const std::string& arguments, const std::string& variables = "") const {
    return Command::run(arguments, variables);
  }
};

}  // namespace ws::test
