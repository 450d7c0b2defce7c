// For tests that run chosen problems on pinned kernels. A failing line pastes into `warpsmith check`.
#pragma once
#include "support.hpp"

namespace ws::test {

class Pinned : public OnEither {
 protected:
  static bool has_family(const std::string& pin) {
    if (pin.starts_with("hopper") || pin.starts_with("groups_tma")) return device().target().sm == 90;
    return device().target().sm >= 80 || !pin.starts_with("groups");
  }

  /// Checks the first `count` candidates against the reference.
  static void expect_right(const std::string& text, const std::string& pin = "", size_t count = 1) {
    if (!has_family(pin)) return;
    const Request request = request_for(device(), text, pin);
    std::vector<Candidate> candidates = propose(request).candidates;
    candidates.resize(std::min(count, candidates.size()));
    EXPECT_THAT(failures(device(), request.problem, candidates), ::testing::IsEmpty());
  }

  /// Runs it on ones, but for a NaN or an infinity at each of the first input's `places`. Those must reach the same
  /// outputs as in plain arithmetic.
  static void expect_no_spread(const std::string& text, const std::string& pin, const std::vector<size_t>& places) {
    if (!has_family(pin)) return;
    const std::vector<Operand> operands = all_operands(parse_problem(text));
    Values first(operands[kFirst].elements(), 1);
    for (size_t i = 0; i < places.size(); ++i) first.at(places[i]) = i % 2 == 0 ? infinity() : not_a_number();
    const auto result = [&](const std::string& kernel) {
      return run_on(device(), request_for(device(), text, kernel),
                    {{operands[kFirst].name, first}, {operands[kSecond].name, Values(operands[kSecond].elements(), 1)}})
          .at(operands[kOut].name);
    };
    const Values expected = result("simt");
    EXPECT_THAT(expected, ::testing::Contains(::testing::Lt(infinity()))) << "nothing is left to spoil";
    EXPECT_THAT(result(pin), ::testing::Pointwise(::testing::NanSensitiveDoubleEq(), expected)) << text << " " << pin;
  }
};

}  // namespace ws::test
