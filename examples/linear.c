/* A linear layer with bias and relu, through the C API.
   It runs on the emulator, whose memory is the host's. On a GPU, pass null options and device pointers. */
#include <stdio.h>
#include <stdlib.h>
#include <warpsmith/warpsmith.h>

static void check(warpsmith_status status) {
  if (status == WARPSMITH_OK) return;
  fprintf(stderr, "%s\n", warpsmith_last_error());
  exit(1);
}

int main(void) {
  const float x[] = {1, 2, 3, 4, 5, 6}, weights[] = {1, 0, -1, 1, 1, 1}, bias[] = {1, -10};
  float y[4], again[4];
  warpsmith_options* options = NULL;
  check(warpsmith_options_create(&options));
  check(warpsmith_options_set_device(options, WARPSMITH_EMULATOR));

  /* One call. The strides say that the weights are stored transposed. */
  const warpsmith_tensor a = {x, WARPSMITH_F32, 2, (int64_t[]){2, 3}, NULL};
  const warpsmith_tensor b = {weights, WARPSMITH_F32, 2, (int64_t[]){3, 2}, (int64_t[]){1, 3}};
  const warpsmith_tensor d = {y, WARPSMITH_F32, 2, (int64_t[]){2, 2}, NULL};
  const warpsmith_named_tensor tensors[] = {{"bias", {bias, WARPSMITH_F32, 1, (int64_t[]){2}, NULL}}};
  const warpsmith_epilogue epilogue = {.alpha = 1, .steps = "bias+relu", .tensors = tensors, .count = 1};
  check(warpsmith_gemm(&a, &b, &d, &epilogue, NULL, options));
  printf("y = [[%g, %g], [%g, %g]]\n", y[0], y[1], y[2], y[3]);

  /* A plan, which is to need no workspace. */
  warpsmith_plan* plan = NULL;
  check(warpsmith_options_set_max_workspace(options, 0));
  check(warpsmith_plan_create("gemm f32 m=2 n=2 k=3 layout=nt epilogue=bias+relu align=4", options, &plan));
  const warpsmith_argument arguments[] = {{"a", x}, {"b", weights}, {"bias", bias}, {"d", again}};
  check(warpsmith_plan_run(plan, arguments, 4, NULL, NULL, 0));
  printf("%s gives %s\n", warpsmith_plan_kernel(plan), again[3] == y[3] ? "the same" : "something else");

  warpsmith_plan_destroy(plan);
  warpsmith_options_destroy(options);
  return 0;
}
