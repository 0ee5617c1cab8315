/* Submits one batch of matrix products: to the back end's library if that can do it, and otherwise
 * to lugra's own kernel. */
#include "../../../kernels/ops/product.h"

#include "core/kernel/kernel.h"
#include "core/library/product.h"

static lugra_dtype sum_type(lugra_dtype out) {
  return out == LUGRA_I32 || out == LUGRA_F64 ? out : LUGRA_F32;
}

lugra_status lg_product_scalars(const lugra_queue *queue, const lugra_value *scalars,
                                lugra_dtype out, uint64_t elements[2]) {
  for (int i = 0; i < 2; i++) {
    const lugra_value *value = &scalars[i];
    elements[i] = 0;
    if (lg_resolve_param(queue, &value) || lugra_encode(sum_type(out), value, &elements[i]))
      return lg_invalid("%s: %s", i ? "beta" : "alpha", lugra_error());
  }
  return LUGRA_OK;
}

static lg_factor factor(void *data, const lg_matrices *matrices) {
  return (lg_factor){data, matrices->batch, matrices->row, matrices->column};
}

static long long divide_up(long long count, long long each) { return (count + each - 1) / each; }

/* ---- lugra's own kernels --------------------------------------------------------------------- */

typedef struct own_kernel {
  const char *source;
  char name[sizeof((lg_builtin *)0)->name];
  long long blocks;
  unsigned threads, shared;
} own_kernel;

/* Whether a product only updates a dense result, in aligned vectors that each lie in one row. */
static bool is_dense_epilogue(const lg_product *p) {
  return !p->k && p->out.alignment >= LG_EPILOGUE_BYTES && p->out.column == 1 &&
         p->out.row == p->n && (p->batches == 1 || p->out.batch == p->m * p->n) &&
         (size_t)p->n * lugra_dtype_size(p->out_dtype) % LG_EPILOGUE_BYTES == 0;
}

static own_kernel general_kernel(const lugra_context *context, const lg_product *p) {
  static const char *const types[LUGRA_DTYPES] = {
      [LUGRA_I8] = "signed char", [LUGRA_I32] = "unsigned", [LUGRA_F16] = "f16",
      [LUGRA_BF16] = "bf16",      [LUGRA_F32] = "float",    [LUGRA_F64] = "double"};
  bool tiled = context->info.serial_threads;
  own_kernel kernel = {"#include <lugra/ops/product.cu>", .threads = tiled ? 1 : LG_PRODUCT_BLOCK};
  bool dense = !tiled && is_dense_epilogue(p);
  long long each = dense ? LG_EPILOGUE_BYTES / (long long)lugra_dtype_size(p->out_dtype) : 1;
  kernel.blocks =
      tiled ? p->batches * divide_up(p->m, LG_PRODUCT_TILE) * divide_up(p->n, LG_PRODUCT_TILE)
            : divide_up(p->batches * p->m * p->n, each * LG_PRODUCT_BLOCK);
  const char *out = types[p->out_dtype], *sum = types[sum_type(p->out_dtype)];
  if (dense)
    snprintf(kernel.name, sizeof kernel.name, "dense_epilogue<%s, %s, %d>", out, sum,
             (int)p->activation);
  else
    snprintf(kernel.name, sizeof kernel.name, "product<%s, %s, %s>", types[p->dtype], out, sum);
  return kernel;
}

/* narrow_product.cu explains points and centres. It has an instance for each of these counts. */
static int padded_centres(const lg_product *p) {
  int64_t count = LG_MIN(p->m, p->n);
  return count <= 16 ? 16 : count <= 32 ? 32 : 64;
}

static bool is_narrow(const lugra_context *context, const lg_product *p) {
  enum { MOST_CENTRES = 64, MOST_ELEMENTS = 4096, TINY = 8 };
  bool tall = p->m > p->n;
  const lg_matrices *points = tall ? &p->a : &p->b;
  if (context->info.serial_threads || p->dtype != LUGRA_F32 || p->tf32 || p->batches != 1 ||
      p->activation > LUGRA_RELU || (tall ? points->column : points->row) != 1)
    return false;
  bool loads_vectors = points->alignment == LG_ENOUGH_ALIGNMENT && p->k % 4 == 0;
  bool stores_vectors = p->out.alignment == LG_ENOUGH_ALIGNMENT && p->n % 4 == 0;
  /* Every block first loads all the centres, so more of them need more points to pay. */
  int64_t least_points = 128LL * padded_centres(p) * padded_centres(p);
  return LG_MAX(p->m, p->n) >= least_points && LG_MIN(p->m, p->n) <= MOST_CENTRES && p->k > 0 &&
         p->k * padded_centres(p) <= MOST_ELEMENTS && (loads_vectors || p->k <= TINY) &&
         (stores_vectors || padded_centres(p) == 16);
}

static own_kernel narrow_kernel(const lugra_context *context, const lg_product *p) {
  own_kernel kernel = {"#include <lugra/ops/narrow_product.cu>", .threads = LG_NARROW_BLOCK};
  kernel.blocks = LG_MIN(divide_up(LG_MAX(p->m, p->n), LG_NARROW_TILE),
                         (long long)context->info.multiprocessors * LG_NARROW_RESIDENT);
  long long points = 2LL * LG_NARROW_TILE * (LG_NARROW_DEPTH + 4);
  kernel.shared = (unsigned)(sizeof(float) * (points + divide_up(p->k, 4) * 4 * padded_centres(p)));
  snprintf(kernel.name, sizeof kernel.name, "narrow_product<%d, %s>", padded_centres(p),
           p->m > p->n ? "true" : "false");
  return kernel;
}

/* The kernels of thin_product.cu are for products that take a few microseconds. */
enum { MOST_THIN_ELEMENTS = 1 << 21 };

static bool is_shallow(const lg_product *p) {
  return p->k >= 1 && p->k <= 8 && p->n >= 32 && p->m >= 1 && p->m <= MOST_THIN_ELEMENTS / p->n;
}

static bool is_thin(const lg_product *p) {
  return LG_MIN(p->m, p->n) >= 1 && LG_MIN(p->m, p->n) <= 4 && p->k >= 64 && p->k <= 2048 &&
         LG_MAX(p->m, p->n) <= MOST_THIN_ELEMENTS / p->k;
}

static bool is_small_and_thin(const lugra_context *context, const lg_product *p) {
  return !context->info.serial_threads && p->dtype == LUGRA_F32 && p->batches == 1 &&
         (is_shallow(p) || is_thin(p));
}

static own_kernel thin_kernel(const lg_product *p) {
  own_kernel kernel = {"#include <lugra/ops/thin_product.cu>", .threads = LG_THIN_BLOCK};
  if (is_shallow(p)) {
    kernel.threads = LG_SHALLOW_BLOCK;
    kernel.blocks = divide_up(divide_up(p->m, LG_SHALLOW_ROWS) * p->n, LG_SHALLOW_BLOCK);
    snprintf(kernel.name, sizeof kernel.name, "shallow_product<%d>", (int)p->k);
    return kernel;
  }
  bool tall = p->m > p->n, along_k = (tall ? p->a.column : p->b.row) == 1;
  kernel.blocks = divide_up(LG_MAX(p->m, p->n), LG_THIN_POINTS);
  snprintf(kernel.name, sizeof kernel.name, "thin_product<%d, %s, %s>", (int)LG_MIN(p->m, p->n),
           tall ? "true" : "false", along_k ? "true" : "false");
  return kernel;
}

bool lg_prefers_own_product(const lugra_context *context, const lg_product *p) {
  return is_narrow(context, p) || is_small_and_thin(context, p);
}

static lugra_status lower_to_own_kernel(lugra_context *context, lg_command *command) {
  const lg_library_op op = command->op.library_call;
  const lg_product *p = &op.plan->descriptor.product;
  lg_product_job job = {factor(op.arrays[LG_OUT], &p->out),
                        factor(op.arrays[LG_A], &p->a),
                        factor(op.arrays[LG_B], &p->b),
                        op.arrays[LG_BIAS],
                        p->batches,
                        p->m,
                        p->n,
                        p->k,
                        p->activation,
                        {op.scalars[0], op.scalars[1]}};
  own_kernel kernel = is_narrow(context, p)           ? narrow_kernel(context, p)
                      : is_small_and_thin(context, p) ? thin_kernel(p)
                                                      : general_kernel(context, p);
  if (kernel.blocks > INT32_MAX) return lg_invalid("the result is too large");
  command->op.kind = LG_LAUNCH;
  command->op.launch = (lg_launch_op){.geometry = {.grid = {(unsigned)kernel.blocks, 1, 1},
                                                   .block = {kernel.threads, 1, 1},
                                                   .shared = kernel.shared},
                                      .arguments = memcpy(context->arguments, &job, sizeof job),
                                      .size = sizeof job};
  command->waits = true;
  return lg_builtin_function(context, kernel.source, kernel.name, &command->op.launch.function);
}

static lugra_status lower_product(lugra_queue *queue, const lg_call *call, lg_command *command) {
  lg_library_op *op = &command->op.library_call;
  LG_TRY(lg_lower_library_call(queue, call, command));
  LG_TRY(lg_product_scalars(queue, &call->operands.as.items[op->count + LG_ALPHA],
                            op->plan->descriptor.product.out_dtype, op->scalars));
  return op->plan->native ? LUGRA_OK
                          : lower_to_own_kernel(lugra_context_of(call->subject), command);
}

const lg_library_call lg_product_call = {
    {"matmul", .lower = lower_product},
    LG_PRODUCT,
    LG_OPERANDS({"out", LG_OUTPUT}, {"a", LG_INPUT}, {"b", LG_INPUT}, {"bias", LG_INPUT})};

/* ---- Descriptors ---------------------------------------------------------------------------- */

static void transpose(lg_matrices *matrices) {
  *matrices = (lg_matrices){matrices->batch, matrices->column, matrices->row, matrices->alignment};
}

/* An axis of extent 1 may have any stride, so this gives it the one that BLAS requires. */
static void set_free_strides(lg_matrices *matrices, int64_t rows, int64_t columns, bool by_rows) {
  if (columns <= 1) matrices->column = matrices->row == 1 && !by_rows ? LG_MAX(rows, 1) : 1;
  if (rows <= 1) matrices->row = matrices->column == 1 ? LG_MAX(columns, 1) : 1;
}

static void align(lg_matrices *matrices, const lugra_array *array) {
  if (!array) return;
  size_t steps =
      (size_t)(matrices->batch | (matrices->column == 1 ? matrices->row : matrices->column));
  matrices->alignment = (int64_t)lg_alignment(steps * lugra_dtype_size(array->layout.dtype),
                                              (size_t)lg_enough_alignment(array));
}

static lugra_status submit(const lg_request *request, const lg_product *product) {
  lg_descriptor descriptor = {.kind = LG_PRODUCT};
  lg_product *p = &descriptor.product;
  *p = *product;
  align(&p->out, request->arrays[LG_OUT]);
  align(&p->a, request->arrays[LG_A]);
  align(&p->b, request->arrays[LG_B]);
  p->bias_alignment = request->arrays[LG_BIAS] ? lg_enough_alignment(request->arrays[LG_BIAS]) : 0;
  return lg_request_submit(request, &descriptor);
}

/* Submits the plain product, and then one with k = 0 that only applies the activation. The
 * second also adds the bias, if `late_bias`. */
static lugra_status submit_with_separate_epilogue(lg_request *request, lg_product p,
                                                  bool late_bias) {
  lugra_array **arrays = request->arrays, *bias = arrays[LG_BIAS];
  lg_product epilogue = {
      p.dtype, p.out_dtype, p.batches, p.m, p.n, .out = p.out, .activation = p.activation};
  p.activation = LUGRA_NO_ACTIVATION;
  arrays[LG_BIAS] = late_bias ? NULL : bias;
  LG_TRY(submit(request, &p));
  arrays[LG_A] = arrays[LG_B] = NULL;
  arrays[LG_BIAS] = late_bias ? bias : NULL;
  request->scalars[0] = request->scalars[1] = lugra_integer(1);
  return lg_forbid_retry(submit(request, &epilogue));
}

lugra_status lg_submit_product(const lg_request *request, lg_product p, lg_call_rules rules) {
  lugra_array *const *given = request->arrays;
  lugra_array *arrays[] = {given[LG_OUT], given[LG_A], given[LG_B], given[LG_BIAS]};
  lg_request own = *request;
  own.arrays = arrays;
  bool padded = rules.multiple, biased = given[LG_BIAS];
  set_free_strides(&p.out, p.m, p.n, biased || padded);
  set_free_strides(&p.a, p.m, p.k, padded);
  set_free_strides(&p.b, p.k, p.n, false);
  /* The rows of `out` must be dense. If its columns are, compute out' = b' * a' instead. */
  if (p.out.column != 1) {
    lg_product old = p;
    p.m = old.n, p.n = old.m, p.a = old.b, p.b = old.a;
    transpose(&p.out), transpose(&p.a), transpose(&p.b);
    arrays[LG_A] = given[LG_B];
    arrays[LG_B] = given[LG_A];
  }
  bool separate = rules.separate_epilogue ? biased || p.activation
                                          : rules.separate_activations >> p.activation & 1;
  return separate ? submit_with_separate_epilogue(&own, p, rules.separate_epilogue)
                  : submit(&own, &p);
}
