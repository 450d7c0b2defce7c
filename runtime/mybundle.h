/* Kernels that `warpsmith export` compiled ahead of time. They need only NVIDIA's driver. All is thread-safe. */
#pragma once
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  MYBUNDLE_OK = 0,
  MYBUNDLE_ERROR = 1,     /* no driver, say */
  MYBUNDLE_BAD_INPUT = 2, /* nothing was written */
  MYBUNDLE_NO_KERNEL = 4  /* no bundled kernel can run this problem on this GPU */
} mybundle_status;

/* Why this thread's last call failed. */
const char* mybundle_last_error(void);

typedef struct {
  const char* name;
  const char* problem; /* as "conv f16 n=32 c=64 h=56 w=56 k=64 r=3 s=3 pad=1" */
} mybundle_layer;

/* The problems that were exported, in order. Null past the last. */
const mybundle_layer* mybundle_layer_at(size_t index);

typedef struct mybundle_plan mybundle_plan;

/* For the GPU of this thread's context, or else the first. A problem that was not exported gets the best bundled
   kernel that can take it. Pass (size_t)-1 for no cap on the workspace. */
mybundle_status mybundle_plan_create(const char* problem, size_t max_workspace, mybundle_plan** plan);
void mybundle_plan_destroy(mybundle_plan* plan);

const char* mybundle_plan_kernel(const mybundle_plan* plan);
size_t mybundle_plan_workspace_bytes(const mybundle_plan* plan);

typedef struct {
  const char* name;
  size_t bytes;
  int is_output;
} mybundle_operand;

/* What a run must be given. Null past the last. */
const mybundle_operand* mybundle_plan_operand_at(const mybundle_plan* plan, size_t index);

typedef struct {
  const char* name;
  const void* data; /* on the device */
} mybundle_argument;

/* Launches on a CUstream or cudaStream_t. It neither allocates nor waits, so a graph can capture it. */
mybundle_status mybundle_plan_run(const mybundle_plan* plan, const mybundle_argument* arguments, size_t count,
                                  void* stream, void* workspace, size_t workspace_bytes);

#ifdef __cplusplus
}
#endif
