/* Matrix products by cuBLASLt. Its matrices are column-major and lugra's are row-major, so it is
 * asked for the transposed product, out' = b' * a'. */
#ifdef LUGRA_CUDA
#include "backend/cuda/libraries/library.h"

enum {
  CUBLAS_STATUS_ALLOC_FAILED = 3,
  CUBLAS_STATUS_INVALID_VALUE = 7,
  CUBLAS_STATUS_NOT_SUPPORTED = 15,
  CUBLAS_COMPUTE_32F = 68,
  CUBLAS_COMPUTE_64F = 70,
  CUBLAS_COMPUTE_32I = 72,
  CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
  CUDA_R_32F = 0,
  CUDA_R_64F = 1,
  CUDA_R_16F = 2,
  CUDA_R_8I = 3,
  CUDA_R_32I = 10,
  CUDA_R_16BF = 14,
  CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT = 5,
  CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 6,
  CUBLASLT_MATMUL_DESC_TRANSA = 3,
  CUBLASLT_MATMUL_DESC_TRANSB = 4,
  CUBLASLT_MATMUL_DESC_EPILOGUE = 7,
  CUBLASLT_MATMUL_DESC_BIAS_POINTER = 8,
  CUBLASLT_EPILOGUE_DEFAULT = 1,
  CUBLASLT_EPILOGUE_RELU = 2,
  CUBLASLT_EPILOGUE_BIAS = 4,
  CUBLASLT_EPILOGUE_GELU = 32,
  CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1,
  CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 3,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5, /* then B, C and D */
  CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2,
};

typedef struct heuristic { /* cublasLtMatmulHeuristicResult_t */
  uint64_t algorithm[8];
  size_t workspace;
  int unused[6];
} heuristic;

#define FUNCTIONS(X)                                                                               \
  X(int, cublasLtCreate, void **)                                                                  \
  X(int, cublasLtDestroy, void *)                                                                  \
  X(const char *, cublasLtGetStatusString, int)                                                    \
  X(int, cublasLtMatrixLayoutCreate, void **, int, uint64_t, uint64_t, int64_t)                    \
  X(int, cublasLtMatrixLayoutSetAttribute, void *, int, const void *, size_t)                      \
  X(int, cublasLtMatrixLayoutDestroy, void *)                                                      \
  X(int, cublasLtMatmulDescCreate, void **, int, int)                                              \
  X(int, cublasLtMatmulDescSetAttribute, void *, int, const void *, size_t)                        \
  X(int, cublasLtMatmulDescDestroy, void *)                                                        \
  X(int, cublasLtMatmulPreferenceCreate, void **)                                                  \
  X(int, cublasLtMatmulPreferenceSetAttribute, void *, int, const void *, size_t)                  \
  X(int, cublasLtMatmulPreferenceDestroy, void *)                                                  \
  X(int, cublasLtMatmulAlgoGetHeuristic, void *, void *, void *, void *, void *, void *, void *,   \
    int, void *, int *)                                                                            \
  X(int, cublasLtMatmul, void *, void *, const void *, const void *, void *, const void *, void *, \
    const void *, const void *, void *, void *, void *, const void *, void *, size_t, void *)
LG_FUNCTIONS(lt, FUNCTIONS);

static lugra_status check(int status, const char *function) {
  if (!status) return LUGRA_OK;
  return lg_fail(status == CUBLAS_STATUS_ALLOC_FAILED ? LUGRA_OUT_OF_MEMORY : LUGRA_DEVICE_ERROR,
                 "%s (in cublasLt%s)", lt.cublasLtGetStatusString(status), function);
}

#define LT(name, ...) check(lt.cublasLt##name(__VA_ARGS__), #name)
#define SET(kind, object, attribute, type, value) \
  LT(kind##SetAttribute, object, attribute, &(type){(type)(value)}, sizeof(type))

enum { MAX_WORKSPACE = 32 << 20 }; /* as NVIDIA advises for Hopper */

static const int types[LUGRA_DTYPES] = {
    [LUGRA_I8] = CUDA_R_8I,     [LUGRA_I32] = CUDA_R_32I, [LUGRA_F16] = CUDA_R_16F,
    [LUGRA_BF16] = CUDA_R_16BF, [LUGRA_F32] = CUDA_R_32F, [LUGRA_F64] = CUDA_R_64F};

typedef struct lt_plan {
  void *operation, *preference, *out, *a, *b;
  heuristic heuristic;
} lt_plan;

/* The integer kernels take only whole multiples of 16, along the rows of `a` and the columns of
 * `b`. They have no bias or activation, and the f64 kernels have no GELU. No kernel has the
 * exact GELU or SiLU. */
static lg_call_rules rules(lugra_dtype dtype) {
  return (lg_call_rules){.multiple = dtype == LUGRA_I8 ? 16 : 0,
                         .separate_epilogue = dtype == LUGRA_I8 || dtype == LUGRA_F64,
                         .separate_activations = 1 << LUGRA_GELU_ERF | 1 << LUGRA_SILU};
}

static void plan_destroy(void *native) {
  lt_plan *p = native;
  if (p->operation) lt.cublasLtMatmulDescDestroy(p->operation);
  if (p->preference) lt.cublasLtMatmulPreferenceDestroy(p->preference);
  void *layouts[] = {p->out, p->a, p->b};
  for (int i = 0; i < LG_COUNT(layouts); i++)
    if (layouts[i]) lt.cublasLtMatrixLayoutDestroy(layouts[i]);
  free(p);
}

static lugra_status create_layout(void **layout, int64_t dtype, int64_t batches, int64_t rows,
                                  int64_t columns, const lg_matrices *m) {
  LG_TRY(m->column == 1 ? LT(MatrixLayoutCreate, layout, types[dtype], columns, rows, m->row)
                        : LT(MatrixLayoutCreate, layout, types[dtype], rows, columns, m->column));
  LG_TRY(SET(MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, batches));
  return SET(MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t, m->batch);
}

static lugra_status set_bias(const lt_plan *p, uintptr_t address) {
  return SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t, address);
}

static lugra_status describe(lt_plan *p, const lg_product *q) {
  int compute = q->dtype == LUGRA_I8    ? CUBLAS_COMPUTE_32I
                : q->dtype == LUGRA_F64 ? CUBLAS_COMPUTE_64F
                : q->tf32               ? CUBLAS_COMPUTE_32F_FAST_TF32
                                        : CUBLAS_COMPUTE_32F;
  bool halves = q->out_dtype == LUGRA_F16 || q->out_dtype == LUGRA_BF16;
  LG_TRY(LT(MatmulDescCreate, &p->operation, compute, types[halves ? LUGRA_F32 : q->out_dtype]));
  LG_TRY(SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t, q->b.column != 1));
  LG_TRY(SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t, q->a.column != 1));
  int epilogue = (int[]){0, CUBLASLT_EPILOGUE_RELU, CUBLASLT_EPILOGUE_GELU}[q->activation] |
                 (q->bias_alignment ? CUBLASLT_EPILOGUE_BIAS : 0);
  LG_TRY(SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t,
             epilogue ? epilogue : CUBLASLT_EPILOGUE_DEFAULT));
  /* The heuristic reads only the alignment of the bias's address, so any such number will do. */
  if (q->bias_alignment) LG_TRY(set_bias(p, (uintptr_t)q->bias_alignment));
  LG_TRY(create_layout(&p->out, q->out_dtype, q->batches, q->m, q->n, &q->out));
  LG_TRY(create_layout(&p->a, q->dtype, q->batches, q->m, q->k, &q->a));
  LG_TRY(create_layout(&p->b, q->dtype, q->batches, q->k, q->n, &q->b));

  LG_TRY(LT(MatmulPreferenceCreate, &p->preference));
  int64_t alignments[] = {q->b.alignment, q->a.alignment, q->out.alignment, q->out.alignment};
  for (int i = 0; i < LG_COUNT(alignments); i++)
    LG_TRY(SET(MatmulPreference, p->preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i,
               uint32_t, alignments[i]));
  if (halves) /* forbid algorithms that round partial sums to 16 bits */
    LG_TRY(SET(MatmulPreference, p->preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
               uint32_t, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
  return SET(MatmulPreference, p->preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t,
             MAX_WORKSPACE);
}

static lugra_status plan_create(void *handle, lg_library_plan *plan) {
  const lg_product *q = &plan->descriptor.product;
  if (!q->k || q->batches > INT32_MAX) return LUGRA_OK;
  lt_plan *p = calloc(1, sizeof *p);
  if (!p) return lg_no_memory();
  int found = 0;
  lugra_status status = describe(p, q);
  if (!status) {
    int result = lt.cublasLtMatmulAlgoGetHeuristic(handle, p->operation, p->b, p->a, p->out, p->out,
                                                   p->preference, 1, &p->heuristic, &found);
    if (result != CUBLAS_STATUS_NOT_SUPPORTED && result != CUBLAS_STATUS_INVALID_VALUE)
      status = check(result, "MatmulAlgoGetHeuristic");
  }
  if (status || !found) {
    plan_destroy(p);
    return status;
  }
  plan->native = p;
  plan->workspace = p->heuristic.workspace;
  return LUGRA_OK;
}

static lugra_status run(void *handle, const lg_library_op *op, CUstream stream) {
  const lt_plan *p = op->plan->native;
  void *const *arrays = op->arrays;
  if (arrays[LG_BIAS]) LG_TRY(set_bias(p, (uintptr_t)arrays[LG_BIAS]));
  return LT(Matmul, handle, p->operation, &op->scalars[0], arrays[LG_B], p->b, arrays[LG_A], p->a,
            &op->scalars[1], arrays[LG_OUT], p->out, arrays[LG_OUT], p->out, p->heuristic.algorithm,
            op->workspace, op->plan->workspace, stream);
}

static lugra_status open_handle(void **handle) { return LT(Create, handle); }
static void close_handle(void *handle) { lt.cublasLtDestroy(handle); }

lg_library lg_cublas = {"cuBLAS",
                        {"libcublasLt.so.13", "libcublasLt.so.12"},
                        "Install the CUDA toolkit or the wheel nvidia-cublas" LG_FOR_CUDA_12,
                        symbols,
                        &lt,
                        .open = open_handle,
                        .close = close_handle,
                        .rules = rules,
                        .plan_create = plan_create,
                        .plan_destroy = plan_destroy,
                        .run = run};
#endif
