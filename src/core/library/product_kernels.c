/* Chooses and launches lugra's own kernel for a matrix product. That serves every product for which
 * the back end has no plan, and those shapes for which it is faster than a library. */
#include "../../../kernels/ops/product.h"
#include "core/kernel/kernel.h"
#include "core/library/product.h"

static_assert((int)LG_JOB_AXES == (int)LG_BATCH_AXES, "a job holds all of a product's batch axes");

typedef struct own_kernel {
  const char *source;
  char name[sizeof((lg_builtin *)0)->name];
  long long blocks;
  unsigned threads, shared;
  unsigned rows_of_blocks; /* if the grid has two axes */
  bool reads_b_early;
  int columns, band; /* of the tiles of warpgroup_product, and 0 for other kernels */
} own_kernel;

static const char *const types[LUGRA_DTYPES] = {
    [LUGRA_I8] = "signed char", [LUGRA_I32] = "unsigned", [LUGRA_F16] = "f16",
    [LUGRA_BF16] = "bf16",      [LUGRA_F32] = "float",    [LUGRA_F64] = "double",
    [LUGRA_F8E4M3] = "f8e4m3",  [LUGRA_F8E5M2] = "f8e5m2"};

static long long count_batches(const lg_product *p) {
  return p->batches[0] * p->batches[1] * p->batches[2];
}

static long long count_tiles(const lg_product *p, int rows, int columns) {
  return count_batches(p) * lg_divide_up(p->m, rows) * lg_divide_up(p->n, columns);
}

/* Whether each row of the result is a whole number of aligned vectors. */
static bool has_vector_rows(const lg_product *p) {
  return p->out.alignment == LG_ENOUGH_ALIGNMENT &&
         (size_t)p->n * lugra_dtype_size(p->out_dtype) % LG_ENOUGH_ALIGNMENT == 0;
}

/* ---- product.cu ----------------------------------------------------------------------------- */

static own_kernel general_kernel(const lugra_context *context, const lg_product *p) {
  bool serial = context->info.serial_threads;
  own_kernel kernel = {"#include <lugra/ops/product.cu>", .threads = serial ? 1 : LG_PRODUCT_BLOCK};
  kernel.blocks = serial ? count_tiles(p, LG_PRODUCT_TILE, LG_PRODUCT_TILE)
                         : lg_divide_up(count_tiles(p, 1, 1), LG_PRODUCT_BLOCK);
  snprintf(kernel.name, sizeof kernel.name, "product<%s, %s, %s, %s>", types[p->a_dtype],
           types[p->b_dtype], types[p->out_dtype], types[lg_sum_type(p->out_dtype)]);
  return kernel;
}

/* Whether a product is the second pass of another, over a dense result. Only that has no `a`. */
static bool is_dense_epilogue(const lg_product *p) {
  return !p->a.alignment && has_vector_rows(p) && p->out.row == p->n &&
         (count_batches(p) == 1 || p->out.batch[0] == p->m * p->n);
}

static own_kernel dense_epilogue_kernel(const lg_product *p) {
  own_kernel kernel = {"#include <lugra/ops/product.cu>", .threads = LG_PRODUCT_BLOCK};
  kernel.blocks =
      lg_divide_up(count_tiles(p, 1, 1) * (long long)lugra_dtype_size(p->out_dtype),
                   (long long)LG_PRODUCT_BLOCK * LG_EPILOGUE_VECTORS * LG_EPILOGUE_BYTES);
  snprintf(kernel.name, sizeof kernel.name, "dense_epilogue<%s, %s, %d, %s>", types[p->out_dtype],
           types[lg_sum_type(p->out_dtype)], p->activation, p->bias_alignment ? "true" : "false");
  return kernel;
}

/* ---- narrow_product.cu and thin_product.cu -------------------------------------------------- */

/* narrow_product.cu explains points and centres. It has an instance for each of these counts. */
static int padded_centres(const lg_product *p) {
  int64_t count = LG_MIN(p->m, p->n);
  return count <= 16 ? 16 : count <= 32 ? 32 : 64;
}

static long long narrow_bytes(const lg_product *p) {
  long long points = 2LL * LG_NARROW_TILE * (LG_NARROW_DEPTH + 4);
  return (long long)sizeof(float) * (points + lg_divide_up(p->k, 4) * 4 * padded_centres(p));
}

static bool is_narrow(const lugra_context *context, const lg_product *p) {
  enum { MOST_CENTRES = 64, MOST_ELEMENTS = 4096, TINY = 8 };
  bool tall = p->m > p->n;
  const lg_matrices *points = tall ? &p->a : &p->b;
  if (context->info.serial_threads || p->a_dtype != LUGRA_F32 || p->tf32 || count_batches(p) != 1 ||
      p->activation > LUGRA_RELU || (tall ? points->column : points->row) != 1)
    return false;
  bool loads_vectors = points->alignment == LG_ENOUGH_ALIGNMENT && p->k % 4 == 0;
  bool stores_vectors = p->out.alignment == LG_ENOUGH_ALIGNMENT && p->n % 4 == 0;
  /* Every block first loads all the centres, so more of them need more points to pay. */
  int64_t least_points = 128LL * padded_centres(p) * padded_centres(p);
  return LG_MAX(p->m, p->n) >= least_points && LG_MIN(p->m, p->n) <= MOST_CENTRES && p->k > 0 &&
         p->k * padded_centres(p) <= MOST_ELEMENTS && (loads_vectors || p->k <= TINY) &&
         (stores_vectors || padded_centres(p) == 16) && narrow_bytes(p) <= context->info.max_shared;
}

static own_kernel narrow_kernel(const lugra_context *context, const lg_product *p) {
  own_kernel kernel = {"#include <lugra/ops/narrow_product.cu>", .threads = LG_NARROW_BLOCK};
  kernel.blocks = LG_MIN(lg_divide_up(LG_MAX(p->m, p->n), LG_NARROW_TILE),
                         (long long)context->info.multiprocessors * LG_NARROW_RESIDENT);
  kernel.shared = (unsigned)narrow_bytes(p);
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
  return !context->info.serial_threads && p->a_dtype == LUGRA_F32 && count_batches(p) == 1 &&
         (is_shallow(p) || (is_thin(p) && context->info.max_threads >= LG_THIN_BLOCK));
}

static own_kernel thin_kernel(const lg_product *p) {
  own_kernel kernel = {"#include <lugra/ops/thin_product.cu>", .threads = LG_THIN_BLOCK};
  if (is_shallow(p)) {
    kernel.threads = LG_SHALLOW_BLOCK;
    kernel.blocks = lg_divide_up(lg_divide_up(p->m, LG_SHALLOW_ROWS) * p->n, LG_SHALLOW_BLOCK);
    snprintf(kernel.name, sizeof kernel.name, "shallow_product<%d>", (int)p->k);
    return kernel;
  }
  bool tall = p->m > p->n, along_k = (tall ? p->a.column : p->b.row) == 1;
  kernel.blocks = lg_divide_up(LG_MAX(p->m, p->n), LG_THIN_POINTS);
  snprintf(kernel.name, sizeof kernel.name, "thin_product<%d, %s, %s>", (int)LG_MIN(p->m, p->n),
           tall ? "true" : "false", along_k ? "true" : "false");
  return kernel;
}

/* ---- tiled_product.cu ----------------------------------------------------------------------- */

/* The last template arguments of tiled_product. */
typedef struct tiling {
  int rows, columns, depth, warp_rows, warp_columns, splits, stages;
} tiling;

static bool has_tensor_cores(const lugra_context *context, const lg_product *p) {
  return lugra_dtype_size(p->a_dtype) == 2 && lg_has(context, LUGRA_PTX) &&
         strtol(context->info.arch + strlen("sm_"), NULL, 10) >= 80;
}

static bool has_aligned_factors(const lg_product *p) {
  return p->a.alignment == LG_ENOUGH_ALIGNMENT && p->b.alignment == LG_ENOUGH_ALIGNMENT;
}

/* Other cards of the same architecture, such as the H20, have slow arithmetic on double. */
static bool multiplies_in_double(const lugra_context *context, const lg_product *p) {
  const char *card = context->info.name;
  return p->a_dtype == LUGRA_F32 && has_aligned_factors(p) && lg_has(context, LUGRA_PTX) &&
         (strstr(card, "H100") || strstr(card, "H200"));
}

static long long tile_bytes(const lg_product *p, int side, int depth, bool along_k) {
  long long size = (long long)lugra_dtype_size(p->a_dtype);
  return along_k ? side * (depth * size + LG_LINE_PADDING)
                 : depth * (side * size + LG_LINE_PADDING);
}

static long long shared_bytes(const lg_product *p, const tiling *t) {
  long long stage = tile_bytes(p, t->rows, t->depth, p->a.column == 1) +
                    tile_bytes(p, t->columns, t->depth, p->b.row == 1);
  long long sums = (long long)t->splits * t->rows * (t->columns + LG_SUMS_PADDING);
  return LG_MAX(LG_MIN(t->stages, lg_divide_up(p->k, t->depth)) * stage,
                sums * (long long)lugra_dtype_size(lg_sum_type(p->out_dtype)));
}

/* Each list goes from large tiles to small ones. Its last tiling fits on any device, and is the
 * only one that can copy unaligned factors. */
static const tiling tensor_tilings[] = {{128, 128, 32, 64, 32, 1, 3},
                                        {64, 64, 64, 32, 32, 2, 4},
                                        {32, 32, 128, 16, 16, 2, 4},
                                        {16, 16, 128, 16, 16, 4, 4}};
static const tiling plain_tilings[] = {{64, 64, 32, 32, 64, 4, 3},
                                       {64, 32, 64, 32, 32, 8, 3},
                                       {32, 32, 64, 32, 32, 8, 3},
                                       {32, 32, 16, 16, 32, 2, 2}};

/* Chooses the largest tile that the result fills, and that leaves few multiprocessors idle. */
static const tiling *choose_tiling(const lugra_context *context, const lg_product *p) {
  bool tensor = has_tensor_cores(context, p);
  const tiling *t = tensor ? tensor_tilings : plain_tilings;
  const tiling *last = t + (tensor ? LG_COUNT(tensor_tilings) : LG_COUNT(plain_tilings)) - 1;
  if (!has_aligned_factors(p) || (!tensor && p->a_dtype != LUGRA_F32)) return last;
  for (; t < last; t++) {
    bool idles = t[1].rows * t[1].columns < t->rows * t->columns &&
                 count_tiles(p, t->rows, t->columns) < context->info.multiprocessors * 2 / 3;
    bool filled = t->rows < 2 * p->m && t->columns < 2 * p->n && t->depth < 2 * p->k;
    if (filled && !idles && shared_bytes(p, t) <= context->info.max_shared) break;
  }
  return t;
}

static own_kernel tiled_kernel(const lugra_context *context, const lg_product *p) {
  const tiling *t = choose_tiling(context, p);
  int warps = t->rows / t->warp_rows * t->columns / t->warp_columns * t->splits;
  own_kernel kernel = {"#include <lugra/ops/tiled_product.cu>",
                       .blocks = count_tiles(p, t->rows, t->columns), 32 * (unsigned)warps,
                       (unsigned)shared_bytes(p, t)};
  bool aligned_result = has_vector_rows(p) && p->bias_alignment % LG_ENOUGH_ALIGNMENT == 0;
  bool tensor = has_tensor_cores(context, p) || multiplies_in_double(context, p);
  int flags = (p->a.column == 1 ? LG_A_ALONG_K : 0) | (p->b.row == 1 ? LG_B_ALONG_K : 0) |
              (has_aligned_factors(p) ? LG_ALIGNED_FACTORS : 0) |
              (aligned_result ? LG_ALIGNED_RESULT : 0) | (tensor ? LG_TENSOR_CORES : 0);
  snprintf(kernel.name, sizeof kernel.name,
           "tiled_product<%s, %s, %s, %s, %d, %d, %d, %d, %d, %d, %d, %d, %d>", types[p->a_dtype],
           types[p->b_dtype], types[p->out_dtype], types[lg_sum_type(p->out_dtype)], p->activation,
           flags, t->rows, t->columns, t->depth, t->warp_rows, t->warp_columns, t->splits,
           t->stages);
  return kernel;
}

/* A matrix with fewer results than this would leave most of a tile empty. */
static bool suits_tiles(const lg_product *p) {
  enum { LEAST_RESULTS = 64, LONG_SUM = 256, LONGEST_SUM = 1 << 30 };
  return p->k > 0 && p->k <= LONGEST_SUM && (p->m * p->n >= LEAST_RESULTS || p->k >= LONG_SUM);
}

/* ---- direct_product.cu ---------------------------------------------------------------------- */

/* Each block reads all of its rows and columns, so only few blocks or few rows make that pay. */
static bool suits_direct(const lugra_context *context, const lg_product *p) {
  enum { LONGEST_SUM = 4096, FEW_ROWS = 8, MOST_WEIGHTS = 1 << 24 };
  if (!has_tensor_cores(context, p) || !has_aligned_factors(p) || count_batches(p) != 1 ||
      p->a.column != 1 || p->b.row != 1 || !p->k || p->k % 8 || p->k > LONGEST_SUM)
    return false;
  if (p->m <= FEW_ROWS) return p->n <= MOST_WEIGHTS / p->k;
  int halves = p->m <= 2 * FEW_ROWS ? 4 : p->k <= 1024 ? 3 : 2;
  return count_tiles(p, 32, LG_DIRECT_COLUMNS) <= context->info.multiprocessors * halves / 2;
}

static own_kernel direct_kernel(const lugra_context *context, const lg_product *p) {
  int pieces = (int)lg_divide_up(p->k, LG_DIRECT_PIECE), rows = p->m > 8 && pieces > 32 ? 16 : 8;
  while (rows < LG_MIN(p->m, 32) &&
         count_tiles(p, rows, LG_DIRECT_COLUMNS) > context->info.multiprocessors)
    rows *= 2;
  if (rows == 32 && count_tiles(p, rows, LG_DIRECT_COLUMNS) > context->info.multiprocessors)
    rows = 16;
  int warps = rows > 8 ? rows / 2 : pieces <= 16 ? 4 : pieces <= 64 ? 8 : 16;
  int loads = (int)LG_MIN(lg_divide_up(pieces, warps), warps <= 8 ? 6 : rows == 8 ? 4 : 3);
  own_kernel kernel = {"#include <lugra/ops/direct_product.cu>",
                       .blocks = lg_divide_up(p->n, LG_DIRECT_COLUMNS), 32 * (unsigned)warps,
                       .rows_of_blocks = (unsigned)lg_divide_up(p->m, rows), .reads_b_early = true};
  snprintf(kernel.name, sizeof kernel.name, "direct_product<%s, %s, %d, %d, %d, %d>",
           types[p->a_dtype], types[p->out_dtype], p->activation, rows, warps, loads);
  return kernel;
}

/* ---- warpgroup_product.cu ------------------------------------------------------------------- */

enum { NARROW = 128, WIDE = 192 }; /* the columns of a tile */

static bool suits_warpgroups(const lugra_context *context, const lg_product *p) {
  long long tiles = count_tiles(p, LG_WARPGROUP_ROWS, NARROW);
  return has_tensor_cores(context, p) && !strcmp(context->info.arch, "sm_90") &&
         lg_has(context, LUGRA_TENSOR_MAPS) && p->out_dtype == p->a_dtype &&
         has_aligned_factors(p) && has_vector_rows(p) && p->bias_alignment % 4 == 0 && p->k > 0 &&
         LG_MIN(p->m, p->n) > 64 && tiles >= context->info.multiprocessors / 2 &&
         LG_MAX(LG_MAX(p->m, p->n), LG_MAX(p->k, tiles)) <= 1 << 30;
}

/* Whether wider tiles, one for each block, save a second round of tiles. */
static bool fits_one_wide_round(const lg_product *p, int blocks) {
  return count_tiles(p, LG_WARPGROUP_ROWS, WIDE) <= blocks &&
         count_tiles(p, LG_WARPGROUP_ROWS, NARROW) > blocks;
}

/* Whether the product is one matrix, of only a few tiles for each multiprocessor. */
static bool has_few_rounds(const lugra_context *context, const lg_product *p) {
  enum { FEW_ROUNDS = 3 };
  return count_batches(p) == 1 && count_tiles(p, LG_WARPGROUP_ROWS, NARROW) <=
                                      (long long)FEW_ROUNDS * context->info.multiprocessors;
}

static own_kernel warpgroup_kernel(const lugra_context *context, const lg_product *p, int sharers) {
  enum { LINE = 2 * LG_BOX_SIDE, LEAST_STAGES = 4, BAND = 16 };
  int blocks = LG_MAX(context->info.multiprocessors / sharers, 1);
  int columns = fits_one_wide_round(p, blocks) ? WIDE : NARROW, teams = columns == WIDE ? 1 : 2;
  int room = (context->info.max_shared - LG_BARRIER_BYTES) / LINE; /* in lines */
  int boxes = teams * columns * LG_WARPGROUP_ROWS / LG_BOX_SIDE;
  int steps = (int)lg_divide_up(p->k, LG_BOX_SIDE), kept = 0;
  /* Blocks that keep `b` read `a` at different times, so a large one would leave the L2 cache. */
  if (teams == 2 && has_few_rounds(context, p) && steps >= LEAST_STAGES &&
      steps <= (room - boxes - LEAST_STAGES * LG_WARPGROUP_ROWS) / columns)
    kept = steps;
  int stage = LG_WARPGROUP_ROWS + (kept ? 0 : columns), fixed = boxes + kept * columns;
  int stages = kept ? LEAST_STAGES : (room - fixed) / stage;
  own_kernel kernel = {
      "#ifdef __CUDA_ARCH_FEAT_SM90_ALL\n#include <lugra/ops/warpgroup_product.cu>\n#endif",
      .blocks = LG_MIN(count_tiles(p, LG_WARPGROUP_ROWS, columns), blocks),
      LG_WARPGROUP_BLOCK,
      (unsigned)((stages * stage + fixed) * LINE + LG_BARRIER_BYTES),
      .columns = columns,
      .band = (int)LG_MIN(lg_divide_up(p->m, LG_WARPGROUP_ROWS), kept ? INT32_MAX : BAND)};
  snprintf(kernel.name, sizeof kernel.name, "warpgroup_product<%s, %d, %d, %d, %d, %d, %d, %d, %d>",
           types[p->a_dtype], p->activation, p->accumulates, p->a.column == 1, p->b.row == 1,
           columns, teams, stages, kept);
  return kernel;
}

/* Encodes the map of matrices of `side` by `depth` elements, with these strides. A box has `lines`
 * lines if the depth is dense. */
static lugra_status map_matrices(lugra_context *context, const lg_product *p, const lg_factor *m,
                                 bool transposed, int64_t side, int64_t depth, int lines,
                                 lg_tensor_map *map) {
  enum { SIDE = LG_BATCH_AXES, RANK = SIDE + 2 };
  int64_t across = transposed ? m->column : m->row, along = transposed ? m->row : m->column;
  lugra_layout layout = {p->a_dtype, RANK,
                         .shape = {[SIDE] = along == 1 ? side : depth, along == 1 ? depth : side},
                         .strides = {[SIDE] = along == 1 ? across : along, 1}};
  for (int i = 0; i < LG_BATCH_AXES; i++) {
    layout.shape[SIDE - 1 - i] = m->batch[i] ? p->batches[i] : 1;
    layout.strides[SIDE - 1 - i] = m->batch[i];
  }
  lugra_tensor_map_desc desc = {{1, 1, 1, along == 1 ? lines : LG_BOX_SIDE, LG_BOX_SIDE}, 128};
  /* A graph's temporary has no address yet. */
  return m->data ? LG_DEVICE(context, tensor_map, m->data, &layout, &desc, map) : LUGRA_OK;
}

/* Writes the kernel's argument, which has the tensor maps beside the job. */
static lugra_status map_product(lugra_context *context, const lg_product *p,
                                const own_kernel *kernel, const lg_product_job *job,
                                lg_launch_op *launch) {
  lg_mapped_product mapped = {.job = *job,
                              (unsigned)count_tiles(p, LG_WARPGROUP_ROWS, kernel->columns),
                              (unsigned)kernel->band};
  lg_factor addend = job->out;
  addend.data = (void *)job->addend;
  LG_TRY(map_matrices(context, p, &job->a, false, p->m, p->k, LG_WARPGROUP_ROWS, &mapped.a));
  LG_TRY(map_matrices(context, p, &job->b, true, p->n, p->k, kernel->columns, &mapped.b));
  LG_TRY(map_matrices(context, p, &job->out, false, p->m, p->n, LG_RESULT_BOX_ROWS, &mapped.out));
  LG_TRY(map_matrices(context, p, &addend, false, p->m, p->n, LG_RESULT_BOX_ROWS, &mapped.addend));
  lg_set_builtin_argument(context, launch, &mapped, sizeof mapped);
  return LUGRA_OK;
}

/* ---- Choosing ------------------------------------------------------------------------------- */

static double work_of(const lg_product *p) {
  return (double)p->batches[0] * (double)p->m * (double)p->n * (double)p->k;
}

/* A library's kernels for 16-bit floats have a long latency, which is most of a small product's
 * time. Those for f32 have tiles so large that a middling product leaves multiprocessors idle. */
static bool is_faster_in_tiles(const lugra_context *context, const lg_product *p) {
  if (context->info.serial_threads || !has_aligned_factors(p) || !suits_tiles(p) || p->k > 1024)
    return false;
  if (has_tensor_cores(context, p)) return work_of(p) <= 1 << 25;
  const tiling *t = choose_tiling(context, p);
  bool one_round = count_tiles(p, t->rows, t->columns) <= context->info.multiprocessors;
  return p->a_dtype == LUGRA_F32 && !p->tf32 && p->k >= 256 && LG_MIN(p->m, p->n) >= 64 &&
         one_round && count_tiles(p, 64, 64) >= context->info.multiprocessors / 3;
}

/* A library's main loop is faster. So this kernel must save a pass over the result, or the product
 * must be so short that starting early and sharing the device with its twins count for more. */
static bool is_faster_in_warpgroups(const lugra_context *context, const lg_product *p) {
  enum { SHORT_SUM = 512, LONG_SUM = 1536 };
  int blocks = context->info.multiprocessors;
  if (!suits_warpgroups(context, p) || p->k > LONG_SUM) return false;
  return p->activation >= LUGRA_GELU_ERF || (p->accumulates && fits_one_wide_round(p, blocks)) ||
         (p->k <= SHORT_SUM && has_few_rounds(context, p) &&
          count_tiles(p, LG_WARPGROUP_ROWS, NARROW) > blocks);
}

bool lg_prefers_own_product(const lugra_context *context, const lg_product *p) {
  return !p->k || p->batches[1] > 1 || is_narrow(context, p) || is_small_and_thin(context, p) ||
         suits_direct(context, p) || is_faster_in_tiles(context, p) ||
         is_faster_in_warpgroups(context, p);
}

bool lg_prefers_several_calls(const lg_request *request, const lg_product *p) {
  const lugra_context *context = request->queue->object.context;
  const lg_descriptor aligned = lg_product_descriptor(request, p);
  return !(p->out.column == 1 && suits_warpgroups(context, &aligned.product)) &&
         work_of(p) >= (has_tensor_cores(context, p) ? 1 << 30 : 1 << 26);
}

static own_kernel choose_kernel(const lugra_context *context, const lg_product *p, int sharers) {
  if (context->info.serial_threads) return general_kernel(context, p);
  if (is_dense_epilogue(p)) return dense_epilogue_kernel(p);
  if (is_narrow(context, p)) return narrow_kernel(context, p);
  if (is_small_and_thin(context, p)) return thin_kernel(p);
  if (suits_direct(context, p)) return direct_kernel(context, p);
  if (suits_warpgroups(context, p)) return warpgroup_kernel(context, p, sharers);
  return suits_tiles(p) ? tiled_kernel(context, p) : general_kernel(context, p);
}

static lg_factor factor(void *data, const lg_matrices *m) {
  return (lg_factor){data, {m->batch[0], m->batch[1], m->batch[2]}, m->row, m->column};
}

lugra_status lg_lower_to_product_kernel(lugra_context *context, int sharers, lg_command *command) {
  const lg_library_op op = command->op.library_call;
  const lg_product *p = &op.plan->descriptor.product;
  void *const *arrays = op.arrays;
  lg_product_job job = {factor(arrays[LG_OUT], &p->out),
                        factor(arrays[LG_A], &p->a),
                        factor(arrays[LG_B], &p->b),
                        arrays[LG_BIAS],
                        arrays[arrays[LG_RESIDUAL] ? LG_RESIDUAL : LG_OUT],
                        p->m,
                        p->n,
                        p->k,
                        p->activation,
                        {op.scalars[0], op.scalars[1]},
                        {p->batches[0], p->batches[1], p->batches[2]},
                        {arrays[LG_SCALE_A], p->scale_a == LG_MANY_SCALES},
                        {arrays[LG_SCALE_B], p->scale_b == LG_MANY_SCALES}};
  own_kernel kernel = choose_kernel(context, p, sharers);
  if (kernel.blocks > INT32_MAX) return lg_invalid("the result is too large");
  lg_launch_op *launch = &command->op.launch;
  command->op.kind = LG_LAUNCH;
  *launch = (lg_launch_op){
      .geometry = {.grid = {(unsigned)kernel.blocks, LG_MAX(kernel.rows_of_blocks, 1), 1},
                   .block = {kernel.threads, 1, 1},
                   .shared = kernel.shared},
      .arguments = memcpy(context->arguments, &job, sizeof job),
      .size = sizeof job};
  for (int i = 0; kernel.reads_b_early && i < context->accesses.count; i++) {
    lg_access *access = &context->accesses.at[i];
    access->early = access->name == lg_product_call.operands[LG_B].name;
  }
  command->waits = true;
  LG_TRY(lg_builtin_function(context, kernel.source, kernel.name, &launch->function));
  return kernel.columns ? map_product(context, p, &kernel, &job, launch) : LUGRA_OK;
}
