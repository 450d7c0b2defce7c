// A linear layer with bias and relu, at each of the API's three levels.
// It runs on the emulator, whose memory is the host's. On a GPU, drop `options` and pass device pointers.
#include <cstdio>
#include <vector>
#include <warpsmith/warpsmith.hpp>

int main() try {
  namespace ws = warpsmith;
  const ws::Options options{.device = ws::kEmulator};
  const std::vector<float> x{1, 2, 3, 4, 5, 6};         // 2 x 3
  const std::vector<float> weights{1, 0, -1, 1, 1, 1};  // 2 x 3: a row for each output
  const std::vector<float> bias{1, -10};
  std::vector<float> y(4), again(4);

  // 1. One call. The strides say that the weights are stored transposed.
  ws::gemm({x.data(), ws::DType::f32, {2, 3}}, {weights.data(), ws::DType::f32, {3, 2}, {1, 3}},
           {y.data(), ws::DType::f32, {2, 2}},
           {.steps = "bias+relu", .bias = ws::ConstTensor{bias.data(), ws::DType::f32, {2}}}, nullptr, options);
  std::printf("y = [[%g, %g], [%g, %g]]\n", y[0], y[1], y[2], y[3]);

  // 2. A plan: choose and compile once, then run as often as needed.
  const ws::Problem problem("gemm f32 m=2 n=2 k=3 layout=nt epilogue=bias+relu");
  const ws::Plan plan(problem, options);
  std::vector<char> workspace(plan.workspace_bytes());
  plan.run({{"a", x.data()}, {"b", weights.data()}, {"bias", bias.data()}, {"d", again.data()}}, nullptr,
           {workspace.data(), workspace.size()});
  std::printf("%s gives %s\n", plan.kernel().c_str(), again == y ? "the same" : "something else");

  // 3. Tuning and profiling are explicit, and need a GPU.
  try {
    const ws::TuneResult best = ws::tune(problem);
    std::printf("tuned: %s, %.2f us\n", best.kernel.c_str(), ws::profile(ws::Plan(problem)).us);
  } catch (const ws::Error& error) {
    std::printf("not tuned: %s\n", error.what());
  }
  return again == y ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
