/* Convolutions, by cuDNN's graph API, with the engine that its heuristics prefer. */
#ifdef LUGRA_CUDA
#include "backend/cuda/libraries/library.h"

enum {
  CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED = 4004,
  CUDNN_DATA_FLOAT = 0,
  CUDNN_DATA_DOUBLE = 1,
  CUDNN_DATA_HALF = 2,
  CUDNN_DATA_BFLOAT16 = 9,
  CUDNN_CROSS_CORRELATION = 1,
  CUDNN_HEUR_MODE_INSTANT = 0,
  CUDNN_HEUR_MODE_FALLBACK = 2,
  CUDNN_NUMERICAL_NOTE_TENSOR_CORE = 0,
  CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS = 1,
  CUDNN_TYPE_HANDLE = 0,
  CUDNN_TYPE_DATA_TYPE = 1,
  CUDNN_TYPE_INT64 = 3,
  CUDNN_TYPE_FLOAT = 4,
  CUDNN_TYPE_DOUBLE = 5,
  CUDNN_TYPE_VOID_PTR = 6,
  CUDNN_TYPE_CONVOLUTION_MODE = 7,
  CUDNN_TYPE_HEUR_MODE = 8,
  CUDNN_TYPE_NUMERICAL_NOTE = 11,
  CUDNN_TYPE_BACKEND_DESCRIPTOR = 15,
  CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR = 1,
  CUDNN_BACKEND_ENGINE_DESCRIPTOR = 2,
  CUDNN_BACKEND_ENGINECFG_DESCRIPTOR = 3,
  CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR = 4,
  CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR = 5,
  CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR = 10,
  CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR = 11,
  CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR = 12,
  CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR = 15,
  CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR = 16,
  CUDNN_BACKEND_TENSOR_DESCRIPTOR = 17,
  CUDNN_ATTR_CONVOLUTION_COMP_TYPE = 100,
  CUDNN_ATTR_CONVOLUTION_CONV_MODE = 101,
  CUDNN_ATTR_CONVOLUTION_DILATIONS = 102,
  CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES = 103,
  CUDNN_ATTR_CONVOLUTION_POST_PADDINGS = 104,
  CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS = 105,
  CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS = 106,
  CUDNN_ATTR_ENGINEHEUR_MODE = 200,
  CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH = 201,
  CUDNN_ATTR_ENGINEHEUR_RESULTS = 202,
  CUDNN_ATTR_ENGINECFG_ENGINE = 300,
  CUDNN_ATTR_EXECUTION_PLAN_HANDLE = 400,
  CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG = 401,
  CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE = 402,
  /* Each of these is followed by beta, the convolution, the weight, x and y. */
  CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA = 700,
  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA = 706,
  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA = 712,
  CUDNN_ATTR_OPERATIONGRAPH_HANDLE = 800,
  CUDNN_ATTR_OPERATIONGRAPH_OPS = 801,
  CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT = 900,
  CUDNN_ATTR_TENSOR_DATA_TYPE = 901,
  CUDNN_ATTR_TENSOR_DIMENSIONS = 902,
  CUDNN_ATTR_TENSOR_STRIDES = 903,
  CUDNN_ATTR_TENSOR_UNIQUE_ID = 906,
  CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS = 1000,
  CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS = 1001,
  CUDNN_ATTR_VARIANT_PACK_WORKSPACE = 1003,
  CUDNN_ATTR_ENGINE_NUMERICAL_NOTE = 1303,
};

#define FUNCTIONS(X)                                                             \
  X(int, cudnnCreate, void **)                                                   \
  X(int, cudnnDestroy, void *)                                                   \
  X(int, cudnnSetStream, void *, void *)                                         \
  X(const char *, cudnnGetErrorString, int)                                      \
  X(int, cudnnBackendCreateDescriptor, int, void **)                             \
  X(int, cudnnBackendDestroyDescriptor, void *)                                  \
  X(int, cudnnBackendSetAttribute, void *, int, int, int64_t, const void *)      \
  X(int, cudnnBackendGetAttribute, void *, int, int, int64_t, int64_t *, void *) \
  X(int, cudnnBackendFinalize, void *)                                           \
  X(int, cudnnBackendExecute, void *, void *, void *)
LG_FUNCTIONS(dnn, FUNCTIONS);

static lugra_status check(int status, const char *function) {
  if (!status) return LUGRA_OK;
  bool full = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  return lg_fail(full ? LUGRA_OUT_OF_MEMORY : LUGRA_DEVICE_ERROR, "%s (in cudnn%s)",
                 dnn.cudnnGetErrorString(status), function);
}

#define DNN(name, ...) check(dnn.cudnn##name(__VA_ARGS__), #name)

/* ---- Descriptors ---------------------------------------------------------------------------- */

typedef struct attribute {
  int name, type;
  int64_t count;
  const void *values;
} attribute;

#define ATTRIBUTE(name, type, count, values) \
  { CUDNN_ATTR_##name, CUDNN_TYPE_##type, count, values }
/* Creates, fills and finalises a descriptor. The caller destroys it, even after a failure. */
#define MAKE(descriptor, kind, ...) make(descriptor, kind, (attribute[]){__VA_ARGS__, {0}})

static lugra_status make(void **descriptor, int kind, const attribute *attributes) {
  LG_TRY(DNN(BackendCreateDescriptor, kind, descriptor));
  for (const attribute *a = attributes; a->name; a++)
    LG_TRY(DNN(BackendSetAttribute, *descriptor, a->name, a->type, a->count, a->values));
  return DNN(BackendFinalize, *descriptor);
}

static void destroy(void **descriptors, int count) {
  for (; count--; descriptors[count] = NULL)
    if (descriptors[count]) dnn.cudnnBackendDestroyDescriptor(descriptors[count]);
}

/* ---- Plans ---------------------------------------------------------------------------------- */

enum { TENSORS = 3, MAX_ENGINES = 64, MAX_NOTES = 16, MIN_WORKSPACE_LIMIT = 256 << 20 };

/* The native plan is an array of cuDNN's descriptors, in this order, starting with the tensors.
 * Each may refer to those before it, so they are destroyed from the last to the first. */
enum { CONVOLUTION = TENSORS, OPERATION, GRAPH, HEURISTIC, CONFIGS };
enum { ENGINE = CONFIGS + MAX_ENGINES, EXECUTABLE, DESCRIPTORS };

static const int64_t IDS[TENSORS] = {'y', 'x', 'w'};

/* cuDNN has few engines for f64 with the channels last. */
static lg_call_rules rules(lugra_dtype dtype) {
  return (lg_call_rules){.channels_first = dtype == LUGRA_F64};
}

static lugra_status describe(void **parts, void *handle, const lg_convolution *c) {
  static const int types[LUGRA_DTYPES] = {[LUGRA_F16] = CUDNN_DATA_HALF,
                                          [LUGRA_BF16] = CUDNN_DATA_BFLOAT16,
                                          [LUGRA_F32] = CUDNN_DATA_FLOAT,
                                          [LUGRA_F64] = CUDNN_DATA_DOUBLE};
  static const struct {
    int kind, first;
  } operations[] = {{CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA},
                    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA},
                    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA}};
  for (int i = 0; i < TENSORS; i++) {
    int64_t strides[LG_COUNT(c->shapes[i])];
    lg_tensor_strides(c->rank, c->shapes[i], c->channels_last, strides);
    LG_TRY(MAKE(&parts[i], CUDNN_BACKEND_TENSOR_DESCRIPTOR,
                ATTRIBUTE(TENSOR_DATA_TYPE, DATA_TYPE, 1, &types[c->dtype]),
                ATTRIBUTE(TENSOR_DIMENSIONS, INT64, c->rank, c->shapes[i]),
                ATTRIBUTE(TENSOR_STRIDES, INT64, c->rank, strides),
                ATTRIBUTE(TENSOR_UNIQUE_ID, INT64, 1, &IDS[i]),
                ATTRIBUTE(TENSOR_BYTE_ALIGNMENT, INT64, 1, &(int64_t){LG_ENOUGH_ALIGNMENT})));
  }
  int64_t axes = c->rank - 2, stride[3], padding[3], dilation[3];
  for (int i = 0; i < axes; i++)
    stride[i] = c->stride[i], padding[i] = c->padding[i], dilation[i] = c->dilation[i];
  bool wide = c->dtype == LUGRA_F64;
  LG_TRY(
      MAKE(&parts[CONVOLUTION], CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
           ATTRIBUTE(CONVOLUTION_COMP_TYPE, DATA_TYPE, 1, &types[wide ? LUGRA_F64 : LUGRA_F32]),
           ATTRIBUTE(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1, &(int){CUDNN_CROSS_CORRELATION}),
           ATTRIBUTE(CONVOLUTION_SPATIAL_DIMS, INT64, 1, &axes),
           ATTRIBUTE(CONVOLUTION_PRE_PADDINGS, INT64, axes, padding),
           ATTRIBUTE(CONVOLUTION_POST_PADDINGS, INT64, axes, padding),
           ATTRIBUTE(CONVOLUTION_DILATIONS, INT64, axes, dilation),
           ATTRIBUTE(CONVOLUTION_FILTER_STRIDES, INT64, axes, stride)));
  int first = operations[c->output].first, other = CUDNN_TYPE_BACKEND_DESCRIPTOR;
  int real = wide ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
  LG_TRY(MAKE(&parts[OPERATION], operations[c->output].kind,
              {first, real, 1, wide ? (void *)&(double){1} : (void *)&(float){1}},
              {first + 1, real, 1, &(double){0}}, {first + 2, other, 1, &parts[CONVOLUTION]},
              {first + 3, other, 1, &parts[LUGRA_CONV_DWEIGHT]},
              {first + 4, other, 1, &parts[LUGRA_CONV_DX]},
              {first + 5, other, 1, &parts[LUGRA_CONV_Y]}));
  return MAKE(&parts[GRAPH], CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
              ATTRIBUTE(OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 1, &parts[OPERATION]),
              ATTRIBUTE(OPERATIONGRAPH_HANDLE, HANDLE, 1, &handle));
}

/* Builds an execution plan with one engine. It fails if the engine would round the inputs, or needs
 * a workspace that is out of proportion to the tensors. */
static lugra_status try_engine(void **parts, void *handle, void *config, lg_library_plan *plan) {
  const lg_convolution *c = &plan->descriptor.convolution;
  int notes[MAX_NOTES];
  int64_t count, workspace, bytes = 0;
  destroy(&parts[ENGINE], 2);
  LG_TRY(DNN(BackendCreateDescriptor, CUDNN_BACKEND_ENGINE_DESCRIPTOR, &parts[ENGINE]));
  LG_TRY(DNN(BackendGetAttribute, config, CUDNN_ATTR_ENGINECFG_ENGINE,
             CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &parts[ENGINE]));
  LG_TRY(DNN(BackendGetAttribute, parts[ENGINE], CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
             CUDNN_TYPE_NUMERICAL_NOTE, MAX_NOTES, &count, notes));
  for (int i = 0; i < LG_MIN(count, MAX_NOTES); i++)
    if (notes[i] == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
        (notes[i] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && c->dtype == LUGRA_F32 && !c->tf32))
      return lg_invalid("it would round the inputs");
  LG_TRY(MAKE(&parts[EXECUTABLE], CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
              ATTRIBUTE(EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, 1, &config),
              ATTRIBUTE(EXECUTION_PLAN_HANDLE, HANDLE, 1, &handle)));
  LG_TRY(DNN(BackendGetAttribute, parts[EXECUTABLE], CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
             CUDNN_TYPE_INT64, 1, &count, &workspace));
  for (int i = 0; i < TENSORS; i++) {
    int64_t size = (int64_t)lugra_dtype_size(c->dtype);
    for (int axis = 0; axis < c->rank; axis++) size *= c->shapes[i][axis];
    bytes += size;
  }
  if (workspace > LG_MAX(8 * bytes, MIN_WORKSPACE_LIMIT))
    return lg_invalid("it wants too much memory");
  plan->workspace = (size_t)workspace;
  return LUGRA_OK;
}

static lugra_status choose(void **parts, void *handle, int mode, lg_library_plan *plan) {
  destroy(&parts[HEURISTIC], DESCRIPTORS - HEURISTIC);
  LG_TRY(MAKE(&parts[HEURISTIC], CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
              ATTRIBUTE(ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, &parts[GRAPH]),
              ATTRIBUTE(ENGINEHEUR_MODE, HEUR_MODE, 1, &mode)));
  for (int i = 0; i < MAX_ENGINES; i++)
    LG_TRY(DNN(BackendCreateDescriptor, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &parts[CONFIGS + i]));
  int64_t count;
  LG_TRY(DNN(BackendGetAttribute, parts[HEURISTIC], CUDNN_ATTR_ENGINEHEUR_RESULTS,
             CUDNN_TYPE_BACKEND_DESCRIPTOR, MAX_ENGINES, &count, &parts[CONFIGS]));
  for (int i = 0; i < LG_MIN(count, MAX_ENGINES); i++)
    if (!try_engine(parts, handle, parts[CONFIGS + i], plan)) return LUGRA_OK;
  return lg_fail(LUGRA_UNAVAILABLE, "cuDNN has no engine for this convolution%s%s",
                 count ? "; of the last, " : "", count ? lugra_error() : "");
}

static lugra_status plan_create(void *handle, lg_library_plan *plan) {
  void **parts = plan->native = calloc(DESCRIPTORS, sizeof *parts);
  if (!parts) return lg_no_memory();
  LG_TRY(DNN(SetStream, handle, NULL)); /* the handle's last stream may have been destroyed */
  LG_TRY(describe(parts, handle, &plan->descriptor.convolution));
  if (!choose(parts, handle, CUDNN_HEUR_MODE_INSTANT, plan)) return LUGRA_OK;
  return choose(parts, handle, CUDNN_HEUR_MODE_FALLBACK, plan);
}

static void plan_destroy(void *parts) {
  destroy(parts, DESCRIPTORS);
  free(parts);
}

/* ---- Running -------------------------------------------------------------------------------- */

static lugra_status run(void *handle, const lg_library_op *op, CUstream stream) {
  void **parts = op->plan->native, *pack = NULL;
  LG_TRY(DNN(SetStream, handle, stream));
  lugra_status status = MAKE(&pack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
                             ATTRIBUTE(VARIANT_PACK_DATA_POINTERS, VOID_PTR, TENSORS, op->arrays),
                             ATTRIBUTE(VARIANT_PACK_UNIQUE_IDS, INT64, TENSORS, IDS),
                             ATTRIBUTE(VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &op->workspace));
  if (!status) status = DNN(BackendExecute, handle, parts[EXECUTABLE], pack);
  destroy(&pack, 1);
  return status;
}

static lugra_status open_handle(void **handle) {
  /* Some engines open cuBLASLt by its file name alone, which works in any folder only if it is
   * loaded already. */
  const char *path;
  lg_cuda_library_load(LG_PRODUCT, &path);
  return DNN(Create, handle);
}

static void close_handle(void *handle) { dnn.cudnnDestroy(handle); }

lg_library lg_cudnn = {"cuDNN",
                       {"libcudnn.so.9"},
                       "Install cuDNN 9, or the wheel nvidia-cudnn-cu13 or -cu12",
                       symbols,
                       &dnn,
                       .open = open_handle,
                       .close = close_handle,
                       .rules = rules,
                       .plan_create = plan_create,
                       .plan_destroy = plan_destroy,
                       .run = run};
#endif
