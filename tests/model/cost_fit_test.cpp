#include "model/cost_fit.hpp"

#include "support.hpp"

namespace ws::test {
namespace {

TEST(CostFit, FindsTheConstantsThatMadeTheTimesAndLeavesTheRest) {
  const Target target = parse_target("h100");
  const Costs& usual = costs_for(target);
  Costs actual = usual;
  actual.values[Costs::Name("dots.launch_us").index] *= 2;
  actual.values[Costs::Name("dots.latency_clocks").index] /= 2;

  std::vector<Measurement> measurements;
  for (const int k : {8, 64, 512}) {
    const TrialCosts trial(actual);
    Measurement& m =
        measurements.emplace_back(Measurement{target, parse_problem(fmt::format("gemm f32 m=4 n=4 k={}", k))});
    for (const char* kernel : {"direct:alignment=1,sharers=1", "direct:alignment=1,sharers=16"})
      m.us[kernel] = resolve({m.problem, target}, kernel).value().estimate.us;
  }

  const CostFit fit = fit_costs(measurements);
  EXPECT_EQ(fit.timings, 6);
  EXPECT_GT(fit.error_before, 0.1);
  EXPECT_LT(fit.error_after, 0.01);
  EXPECT_NEAR(fit.costs["dots.launch_us"], actual["dots.launch_us"], 0.1);
  EXPECT_EQ(fit.costs["hopper.launch_us"], usual["hopper.launch_us"]);
  EXPECT_EQ(costs_for(target)["dots.launch_us"], actual["dots.launch_us"] / 2);
}

}  // namespace
}  // namespace ws::test
