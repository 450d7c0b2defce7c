/* warpsmith's C API. It has the C++ API's three levels, whose headers say more of each field. All is thread-safe. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum {
  WARPSMITH_OK = 0,
  WARPSMITH_ERROR = 1,       /* no driver, no NVRTC, no memory, ... */
  WARPSMITH_BAD_INPUT = 2,   /* nothing was written */
  WARPSMITH_DEVICE_FAULT = 3 /* on a GPU, CUDA is unusable in this process from then on */
} warpsmith_status;

/* Why this thread's last call failed. */
const char* warpsmith_last_error(void);
const char* warpsmith_version(void);

/* Options. Wherever they are taken, null means the defaults. */

enum { WARPSMITH_CURRENT_GPU = -1, WARPSMITH_EMULATOR = -2 };

typedef struct warpsmith_options warpsmith_options;

warpsmith_status warpsmith_options_create(warpsmith_options** options);
void warpsmith_options_destroy(warpsmith_options* options);
warpsmith_status warpsmith_options_set_device(warpsmith_options* options, int device);
warpsmith_status warpsmith_options_set_target(warpsmith_options* options, const char* target);
warpsmith_status warpsmith_options_set_kernel(warpsmith_options* options, const char* kernel);
warpsmith_status warpsmith_options_set_max_workspace(warpsmith_options* options, size_t bytes);
warpsmith_status warpsmith_options_set_spare_multiprocessors(warpsmith_options* options, int count);
warpsmith_status warpsmith_options_set_batch_invariant(warpsmith_options* options, int invariant);

/* One call. `stream` is a CUstream or cudaStream_t. */

typedef enum {
  WARPSMITH_F16,
  WARPSMITH_BF16,
  WARPSMITH_F32,
  WARPSMITH_TF32,
  WARPSMITH_TF32X3,
  WARPSMITH_F64,
  WARPSMITH_S8,
  WARPSMITH_U8,
  WARPSMITH_E4M3,
  WARPSMITH_E5M2,
  WARPSMITH_S32,
  WARPSMITH_U4
} warpsmith_dtype;

typedef struct {
  const void* data;       /* outputs are written through it */
  int32_t type;           /* a warpsmith_dtype */
  int32_t rank;           /* up to 5 */
  const int64_t* shape;   /* may be null at rank 0 */
  const int64_t* strides; /* in elements; null if packed */
} warpsmith_tensor;

typedef struct {
  const char* name; /* c, a step such as bias or moments, or copy for each further output in turn */
  warpsmith_tensor tensor;
} warpsmith_named_tensor;

/* v = alpha * sum + beta * c, and then the steps. A null epilogue leaves the sum as it is. */
typedef struct {
  double alpha, beta;
  const char* steps; /* as "bias+relu"; may be null */
  const warpsmith_named_tensor* tensors;
  size_t count;
} warpsmith_epilogue;

enum { WARPSMITH_NHWC, WARPSMITH_NCHW };
enum { WARPSMITH_FPROP, WARPSMITH_DGRAD, WARPSMITH_WGRAD };
enum { WARPSMITH_MAX, WARPSMITH_AVERAGE };
enum { WARPSMITH_BORDER_USUAL, WARPSMITH_BORDER_SKIP, WARPSMITH_BORDER_ZERO };
enum { WARPSMITH_GROUP_NORM, WARPSMITH_BATCH_NORM, WARPSMITH_LAYER_NORM, WARPSMITH_RMS_NORM, WARPSMITH_L2_NORM };

/* In both of these, zero is every field's default. Each list has a value for each spatial axis, or is null. */
typedef struct {
  const int64_t *stride, *pad, *pad_after, *dilation, *upsample;
  int64_t groups;
  int32_t kind, layout, flip, fast_math;
} warpsmith_convolution;

typedef struct {
  const int64_t *window, *stride, *pad, *pad_after, *dilation;
  int32_t kind, layout, ceil, border;
} warpsmith_pooling;

typedef struct {
  int32_t kind, layout;
  int64_t groups;                                          /* 0 is 1 */
  double eps;                                              /* 0 is 0 */
  const warpsmith_tensor *given_moments, *written_moments; /* of x, [n, c, 2]; at most one, and else null */
} warpsmith_normalisation;

warpsmith_status warpsmith_gemm(const warpsmith_tensor* a, const warpsmith_tensor* b, const warpsmith_tensor* d,
                                const warpsmith_epilogue* epilogue, void* stream, const warpsmith_options* options);

/* The tensors are x, w and y for fprop; y, w and x for dgrad; x, y and w for wgrad. */
warpsmith_status warpsmith_conv(const warpsmith_tensor* first, const warpsmith_tensor* second,
                                const warpsmith_tensor* result, const warpsmith_convolution* convolution,
                                const warpsmith_epilogue* epilogue, void* stream, const warpsmith_options* options);

warpsmith_status warpsmith_pool(const warpsmith_tensor* x, const warpsmith_tensor* y, const warpsmith_pooling* pooling,
                                double alpha, void* stream, const warpsmith_options* options);

warpsmith_status warpsmith_norm(const warpsmith_tensor* x, const warpsmith_tensor* y,
                                const warpsmith_normalisation* normalisation, const warpsmith_epilogue* epilogue,
                                void* stream, const warpsmith_options* options);
/* weight, dweight and dbias are all given, or all null. */
warpsmith_status warpsmith_norm_gradient(const warpsmith_tensor* dy, const warpsmith_tensor* x,
                                         const warpsmith_tensor* dx, const warpsmith_normalisation* normalisation,
                                         const warpsmith_tensor* weight, const warpsmith_tensor* dweight,
                                         const warpsmith_tensor* dbias, const warpsmith_epilogue* epilogue,
                                         void* stream, const warpsmith_options* options);

/* Quantised and grouped products. Scales are null for an operand that has none for blocks. */

typedef struct {
  warpsmith_tensor tensor;
  int64_t outer, k; /* the sides of a block */
} warpsmith_block_scales;

warpsmith_status warpsmith_quantised_gemm(const warpsmith_tensor* a, const warpsmith_tensor* b,
                                          const warpsmith_tensor* d, const warpsmith_block_scales* a_scales,
                                          const warpsmith_block_scales* b_scales, const warpsmith_epilogue* epilogue,
                                          void* stream, const warpsmith_options* options);

warpsmith_status warpsmith_grouped_gemm(const warpsmith_tensor* a, const warpsmith_tensor* b,
                                        const warpsmith_tensor* offsets, const warpsmith_tensor* d,
                                        const warpsmith_block_scales* a_scales, const warpsmith_block_scales* b_scales,
                                        const warpsmith_epilogue* epilogue, void* stream,
                                        const warpsmith_options* options);

enum { WARPSMITH_GPTQ, WARPSMITH_GPTQ_V2, WARPSMITH_AWQ, WARPSMITH_COMPRESSED_TENSORS };

typedef struct {
  int32_t format, bits;
  int64_t group_size;                                             /* 0 divides k evenly among the scales */
  const warpsmith_tensor *weights, *scales, *zeros, *group_index; /* on the host; the last two may be null */
} warpsmith_checkpoint;

/* Writes to the host: as many bytes as the checkpoint's weights have, 4 bytes for each of its scales, and k indices.
   `order` may be null if `group_index` is. `activations` is WARPSMITH_F16 or WARPSMITH_BF16. */
warpsmith_status warpsmith_pack_weights(const warpsmith_checkpoint* checkpoint, int activations, void* weights,
                                        void* scales, int32_t* order);

/* Plans. What a plan's getters return lives as long as the plan. */

typedef struct warpsmith_plan warpsmith_plan;

warpsmith_status warpsmith_plan_create(const char* problem, const warpsmith_options* options, warpsmith_plan** plan);
void warpsmith_plan_destroy(warpsmith_plan* plan);
const char* warpsmith_plan_kernel(const warpsmith_plan* plan);
size_t warpsmith_plan_workspace_bytes(const warpsmith_plan* plan);

typedef struct {
  const char* name;
  size_t bytes;
  int32_t is_output, type, rank;
  const int64_t *shape, *strides;
} warpsmith_operand;

/* What a run must be given. Null past the last. */
const warpsmith_operand* warpsmith_plan_operand_at(const warpsmith_plan* plan, size_t index);

typedef struct {
  const char* name;
  const void* data;
} warpsmith_argument;

warpsmith_status warpsmith_plan_run(const warpsmith_plan* plan, const warpsmith_argument* arguments, size_t count,
                                    void* stream, void* workspace, size_t workspace_bytes);

/* For constant weights: what a kernel makes of the filter on every run can be made once, in the caller's memory. */

typedef struct {
  const void* data;
  uint64_t key; /* names its form, and not the weights */
} warpsmith_prepared;

/* 0 for a kernel that has nothing to prepare. */
size_t warpsmith_plan_prepared_bytes(const warpsmith_plan* plan);
warpsmith_status warpsmith_plan_prepare(const warpsmith_plan* plan, const void* w, void* memory, size_t bytes,
                                        void* stream, warpsmith_prepared* prepared);
/* `prepared` must be of the w that is given. It is ignored if it was made for a kernel that needs another form. */
warpsmith_status warpsmith_plan_run_prepared(const warpsmith_plan* plan, const warpsmith_argument* arguments,
                                             size_t count, void* stream, void* workspace, size_t workspace_bytes,
                                             warpsmith_prepared prepared);

/* Tuning and profiling, which need a GPU. */

enum { WARPSMITH_EFFORT_FIRST, WARPSMITH_EFFORT_QUICK, WARPSMITH_EFFORT_FULL };

/* Stores the winner for later plans. `us`, if not null, gets its time. */
warpsmith_status warpsmith_tune(const char* problem, int effort, const warpsmith_options* options, double* us);

/* With no arguments, it runs on random data of its own. */
warpsmith_status warpsmith_profile(const warpsmith_plan* plan, int warmup, int iterations,
                                   const warpsmith_argument* arguments, size_t count, double* us);

/* Serving. `what` is a workload file's path, or a problem's text. */

warpsmith_status warpsmith_preload(const char* what, const warpsmith_options* options);
warpsmith_status warpsmith_load_bundle(const char* folder);
warpsmith_status warpsmith_allow_compiling(int allowed);
size_t warpsmith_misses(void);
warpsmith_status warpsmith_limit_memory(size_t initial, size_t cap, const warpsmith_options* options);
warpsmith_status warpsmith_memory_use(const warpsmith_options* options, size_t* bytes, size_t* peak);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
