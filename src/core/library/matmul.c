/* lugra_matmul(): checks the shapes, and reduces any views to as few evenly strided batches of
 * matrices as it can. Each batch is one call. */
#include "core/library/product.h"

/* Batch axes whose strides cannot be merged need a call for each index. If that would be more than
 * FEW_CALLS, each with fewer than LARGE_CALL multiplications, it is faster to copy the operands. */
enum { FEW_CALLS = 16, LARGE_CALL = 1 << 30 };
enum { MATRICES = 3 };

/* ---- Shapes --------------------------------------------------------------------------------- */

/* The extent of the axis that is `back` places before the last, or 1 if there is no such axis. */
static int64_t extent(const lugra_layout *layout, int back) {
  return back < layout->rank ? layout->shape[layout->rank - 1 - back] : 1;
}

static int64_t stride(const lugra_layout *layout, int back) {
  return extent(layout, back) == 1 ? 0 : layout->strides[layout->rank - 1 - back];
}

/* Writes the result's type and shape. It returns NULL, or the reason that there is no result. */
static const char *result_shape(const lugra_layout *a, const lugra_layout *b,
                                lugra_array_desc *result) {
  if (a->dtype != b->dtype) return "their types differ";
  if (a->dtype != LUGRA_I8 && (a->dtype < LUGRA_F16 || a->dtype > LUGRA_F64))
    return "the type must be f16, bf16, f32, f64 or i8";
  if (!a->rank || !b->rank) return "each needs an axis";
  if (extent(a, 0) != extent(b, b->rank > 1)) return "their inner extents differ";
  result->dtype = a->dtype == LUGRA_I8 ? LUGRA_I32 : a->dtype;
  result->rank = 0;
  for (int back = LG_MAX(a->rank, b->rank); --back >= 2;) {
    int64_t ours = extent(a, back), theirs = extent(b, back);
    if (ours != theirs && ours != 1 && theirs != 1) return "their batches do not broadcast";
    result->shape[result->rank++] = ours == 1 ? theirs : ours;
  }
  if (a->rank > 1) result->shape[result->rank++] = extent(a, 1);
  if (b->rank > 1) result->shape[result->rank++] = extent(b, 0);
  return NULL;
}

static lugra_status check(const lg_request *request, const lugra_matmul_desc *desc,
                          lugra_array_desc *result) {
  const lugra_array *a = request->arrays[LG_A], *b = request->arrays[LG_B];
  const char *reason = result_shape(&a->layout, &b->layout, result);
  if (reason)
    return lg_invalid("cannot multiply %s by %s: %s", lg_array_text(a).at, lg_array_text(b).at,
                      reason);
  bool halves = result->dtype == LUGRA_F16 || result->dtype == LUGRA_BF16;
  if (halves && desc->out && desc->out->layout.dtype == LUGRA_F32) result->dtype = LUGRA_F32;
  if (desc->out) LG_TRY(lg_expect("out", desc->out, result->dtype, result->rank, result->shape));
  int64_t columns = b->layout.rank > 1 ? extent(&b->layout, 0) : 1;
  if (desc->bias) LG_TRY(lg_expect("bias", desc->bias, result->dtype, 1, &columns));
  if ((unsigned)desc->activation > LUGRA_SILU)
    return lg_invalid("unknown activation %d", desc->activation);
  if (desc->activation > LUGRA_RELU && result->dtype == LUGRA_I32)
    return lg_invalid("integers have no GELU or SiLU");
  if (request->accumulates && !desc->out) return lg_invalid("beta scales out, which is not given");
  uint64_t scalars[2];
  if (!desc->alpha.kind && !desc->beta.kind) return LUGRA_OK;
  return lg_product_scalars(request->queue, request->scalars, result->dtype, scalars);
}

/* Gives an operand a new axis of extent 1, which will be `back` from its last. */
static lugra_status add_axis(lg_request *request, int i, int back) {
  lugra_layout layout = request->arrays[i]->layout;
  int axis = layout.rank++;
  for (; back--; axis--) {
    layout.shape[axis] = layout.shape[axis - 1];
    layout.strides[axis] = layout.strides[axis - 1];
  }
  layout.shape[axis] = layout.strides[axis] = 1;
  return lg_request_view(request, request->arrays[i], 0, &layout, &request->arrays[i]);
}

static lugra_status make_matrices(lg_request *request) {
  if (request->arrays[LG_B]->layout.rank == 1) {
    LG_TRY(add_axis(request, LG_B, 0));
    LG_TRY(add_axis(request, LG_OUT, 0));
  }
  if (request->arrays[LG_A]->layout.rank > 1) return LUGRA_OK;
  LG_TRY(add_axis(request, LG_A, 1));
  return add_axis(request, LG_OUT, 1);
}

/* ---- Layouts that the library cannot take --------------------------------------------------- */

static bool has_dense_axis(const lugra_layout *layout, bool must_be_last) {
  for (int back = 0; back < 2; back++)
    if (extent(layout, back) > 1 && !stride(layout, back)) return false;
  return stride(layout, 0) <= 1 || (!must_be_last && stride(layout, 1) <= 1);
}

static lugra_status make_strided(lg_request *request) {
  const lugra_array *bias = request->arrays[LG_BIAS];
  if (bias && !bias->layout.contiguous) LG_TRY(lg_request_replace(request, LG_BIAS, NULL));
  for (int i = LG_B; i >= LG_OUT; i--)
    if (!has_dense_axis(&request->arrays[i]->layout, i == LG_OUT && bias) ||
        lg_request_overlaps(request, i))
      LG_TRY(lg_request_replace(request, i, NULL));
  return LUGRA_OK;
}

/* Makes an operand's rows dense, or its columns if `by_columns`, and pads it with zeros to meet
 * lg_call_rules.multiple. It does nothing if the operand meets the rule already. */
static lugra_status pad(lg_request *request, int i, bool by_columns, size_t multiple) {
  lugra_layout part = request->arrays[i]->layout, whole = part;
  int last = part.rank - 1, dense = last - by_columns;
  size_t steps = (size_t)part.shape[dense] | (by_columns ? (size_t)part.shape[last] : 0);
  for (int axis = 0; axis <= last; axis++)
    steps |= axis == dense ? (size_t)part.strides[axis] - 1 : (size_t)stride(&part, last - axis);
  if (steps % multiple == 0 && part.strides[dense] == 1 &&
      lg_enough_alignment(request->arrays[i]) == LG_ENOUGH_ALIGNMENT)
    return LUGRA_OK;

  for (int axis = dense; axis <= last; axis++)
    whole.shape[axis] = (int64_t)lg_round_up((size_t)part.shape[axis], multiple);
  whole = lg_transposed(&whole, dense, last);
  lugra_array *padded, *view;
  LG_TRY(lg_request_array(request, whole.dtype, whole.rank, whole.shape, &padded));
  if (padded->layout.count > part.count)
    LG_TRY(lugra_fill(request->queue, padded, &(lugra_value){.kind = LUGRA_INTEGER}));
  whole = lg_transposed(&padded->layout, dense, last);
  memcpy(part.strides, whole.strides, sizeof part.strides);
  LG_TRY(lg_request_view(request, padded, 0, &part, &view));
  LG_TRY(lg_request_replace(request, i, view));
  return lg_request_view(request, padded, 0, &whole, &request->arrays[i]);
}

static lugra_status pad_all(lg_request *request, size_t multiple) {
  LG_TRY(pad(request, LG_A, false, multiple));
  LG_TRY(pad(request, LG_B, true, multiple));
  LG_TRY(pad(request, LG_OUT, false, multiple));
  return request->arrays[LG_BIAS] ? pad(request, LG_BIAS, false, multiple) : LUGRA_OK;
}

/* Broadcasts each operand to the result's batch axes and makes it dense, so that one call does. */
static lugra_status expand(lg_request *request) {
  const lugra_layout out = request->arrays[LG_OUT]->layout;
  for (int i = 0; i < MATRICES; i++) {
    const lugra_layout *old = &request->arrays[i]->layout;
    lugra_layout layout = {.dtype = old->dtype, .rank = out.rank};
    for (int back = 0; back < out.rank; back++) {
      layout.shape[out.rank - 1 - back] = extent(back < 2 ? old : &out, back);
      layout.strides[out.rank - 1 - back] = stride(old, back);
    }
    LG_TRY(lg_request_view(request, request->arrays[i], 0, &layout, &request->arrays[i]));
    if (!request->arrays[i]->layout.contiguous) LG_TRY(lg_request_replace(request, i, NULL));
  }
  return LUGRA_OK;
}

/* ---- Batches -------------------------------------------------------------------------------- */

typedef struct axis {
  int64_t extent, strides[MATRICES];
} axis;

typedef struct batches {
  axis rows, axes[LUGRA_MAX_RANK]; /* one call covers axes[0], which is the longest */
  int count;
  int64_t calls;
} batches;

/* Merges `outer` into `inner`, if in every operand a single stride steps through both. */
static bool merge(axis *inner, const axis *outer) {
  for (int i = 0; i < MATRICES; i++)
    if (outer->strides[i] != inner->strides[i] * inner->extent) return false;
  inner->extent *= outer->extent;
  return true;
}

/* If `b` is the same along a batch axis, tries to treat that axis as more rows of `a`. */
static bool take_as_rows(const lg_request *request, batches *all, const axis *next) {
  if (all->count || next->strides[LG_B]) return false;
  if (all->rows.extent > 1) return merge(&all->rows, next);
  if (stride(&request->arrays[LG_A]->layout, 0) > 1 ||
      stride(&request->arrays[LG_OUT]->layout, 0) > 1)
    return false;
  all->rows = *next;
  return true;
}

static void find_batches(const lg_request *request, batches *all) {
  const lugra_layout *out = &request->arrays[LG_OUT]->layout;
  all->rows =
      (axis){extent(out, 1), {stride(out, 1), stride(&request->arrays[LG_A]->layout, 1), 0}};
  all->axes[0] = (axis){.extent = 1};
  all->count = 0;
  for (int back = 2; back < out->rank; back++) {
    axis next = {.extent = extent(out, back)};
    for (int i = 0; i < MATRICES; i++) next.strides[i] = stride(&request->arrays[i]->layout, back);
    if (next.extent > 1 && !take_as_rows(request, all, &next) &&
        !(all->count && merge(&all->axes[all->count - 1], &next)))
      all->axes[all->count++] = next;
  }
  all->calls = 1;
  for (int i = 1; i < all->count; i++) {
    axis shorter = all->axes[all->axes[i].extent > all->axes[0].extent ? 0 : i];
    if (all->axes[i].extent > all->axes[0].extent) all->axes[0] = all->axes[i];
    all->axes[i] = shorter;
    all->calls *= shorter.extent;
  }
}

static lg_product describe(const lg_request *request, const batches *all,
                           const lugra_matmul_desc *desc) {
  const lugra_layout *out = &request->arrays[LG_OUT]->layout, *a = &request->arrays[LG_A]->layout;
  const lugra_layout *b = &request->arrays[LG_B]->layout;
  const int64_t *batch = all->axes[0].strides, *row = all->rows.strides;
  return (lg_product){a->dtype,
                      out->dtype,
                      all->axes[0].extent,
                      all->rows.extent,
                      extent(out, 0),
                      extent(a, 0),
                      {batch[LG_OUT], row[LG_OUT], stride(out, 0), 0},
                      {batch[LG_A], row[LG_A], stride(a, 0), 0},
                      {batch[LG_B], stride(b, 1), stride(b, 0), 0},
                      .activation = desc->activation,
                      .tf32 = desc->tf32 && a->dtype == LUGRA_F32};
}

/* Submits one of several calls. It passes views of just the matrices that this call uses, so that a
 * graph can tell which calls are independent. */
static lugra_status submit_part(lg_request *request, const batches *all, const lg_product *p,
                                int64_t call) {
  const lg_matrices *matrices[] = {&p->out, &p->a, &p->b};
  const int64_t rows[] = {p->m, p->m, p->k}, columns[] = {p->n, p->k, p->n};
  lugra_array *views[] = {[LG_BIAS] = request->arrays[LG_BIAS]};
  for (int i = 0; i < MATRICES; i++) {
    const lg_matrices *m = matrices[i];
    lugra_layout layout = {request->arrays[i]->layout.dtype, 3,
                           .shape = {m->batch ? p->batches : 1, rows[i], columns[i]},
                           .strides = {m->batch, m->row, m->column}};
    int64_t offset = 0;
    for (int64_t a = 1, rest = call; a < all->count; rest /= all->axes[a++].extent)
      offset += rest % all->axes[a].extent * all->axes[a].strides[i];
    LG_TRY(lg_request_view(request, request->arrays[i],
                           (size_t)offset * lugra_dtype_size(layout.dtype), &layout, &views[i]));
  }
  lg_request part = *request;
  part.arrays = views;
  return lg_submit_product(&part, *p, lg_request_rules(request, p->dtype));
}

static lugra_status multiply(lg_request *request, const lugra_matmul_desc *desc) {
  if (!request->arrays[LG_OUT]->span) return LUGRA_OK;
  LG_TRY(make_matrices(request));
  LG_TRY(make_strided(request));
  batches all;
  find_batches(request, &all);
  lg_product p = describe(request, &all, desc);
  if (all.calls > FEW_CALLS &&
      (double)p.batches * (double)p.m * (double)p.n * (double)p.k < LARGE_CALL)
    LG_TRY(expand(request));
  lg_call_rules rules = lg_request_rules(request, p.dtype);
  if (rules.multiple && p.k) LG_TRY(pad_all(request, (size_t)rules.multiple));
  if (request->held.count) {
    find_batches(request, &all);
    p = describe(request, &all, desc);
  }
  if (all.calls == 1) return lg_submit_product(request, p, rules);
  LG_TRY(submit_part(request, &all, &p, 0));
  for (int64_t call = 1; call < all.calls; call++)
    LG_TRY(lg_forbid_retry(submit_part(request, &all, &p, call)));
  return LUGRA_OK;
}

static lugra_status run(lg_request *request, const lugra_matmul_desc *desc, lugra_array **out) {
  lugra_array_desc result;
  result.place = LUGRA_PLACE_DEVICE;
  result.keep = false;
  LG_TRY(check(request, desc, &result));
  LG_TRY(lg_request_start(request));
  if (!desc->out) LG_TRY(lugra_array_create(request->queue, &result, out));
  if (!desc->out) request->arrays[LG_OUT] = *out;
  return multiply(request, desc);
}

lugra_status lugra_matmul(lugra_queue *queue, lugra_array *a, lugra_array *b,
                          const lugra_matmul_desc *desc, lugra_array **result) {
  LG_CHECK(queue, a, b);
  static const lugra_matmul_desc defaults;
  if (!desc) desc = &defaults;
  if (desc->bias) LG_CHECK_1(desc->bias);
  if (desc->out) LG_CHECK_1(desc->out);
  if (!desc->out) LG_CHECK_1(result);
  const lugra_value *alpha = &desc->alpha, *beta = &desc->beta;
  if (alpha->kind) LG_TRY(lg_check_values(alpha, 1));
  if (beta->kind) LG_TRY(lg_check_values(beta, 1));
  bool zero = beta->kind == LUGRA_NUMBER
                  ? beta->as.number == 0
                  : !beta->kind || (beta->kind == LUGRA_INTEGER && !beta->as.integer);
  lg_request request = {&lg_product_call,
                        queue,
                        (lugra_array *[]){desc->out, a, b, desc->bias},
                        {alpha->kind ? *alpha : lugra_integer(1), zero ? lugra_integer(0) : *beta},
                        .accumulates = !zero};
  lugra_array *out = lugra_retain(desc->out);
  lugra_status status = lg_request_end(&request, run(&request, desc, &out));
  if (result) return lg_hand_out(status, out, result);
  lugra_release(out);
  return status;
}
