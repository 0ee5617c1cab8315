/* Decides whether a launch stays inside the arrays that it passes as plain pointers.
 *
 * A pointer to a part of an array can reach the rest of that array, as in a halo or with a leading
 * dimension. So such an argument counts as the whole array, unless the kernel's formulas (see
 * compile/bounds.h) show otherwise. This file evaluates them, by interval arithmetic. */
#include "core/kernel/kernel.h"

/* An interval is empty if `low` is above `high`, which means that no thread has such a value. */
typedef struct interval {
  int64_t low, high;
} interval;

typedef __int128 wide;

static const interval EMPTY = {INT64_MAX, INT64_MIN};

/* The values of a kernel's terms at its last evaluation, which the next launch usually repeats. */
struct lg_evaluation {
  lg_geometry geometry;
  bool valid;
  interval *reached; /* by parameter: the offsets of the first and last byte that it may use */
  lg_ints arguments; /* the terms that read an argument */
  interval values[];
};

/* ---- Interval arithmetic -------------------------------------------------------------------- */

static bool is_empty(interval a) { return a.low > a.high; }

static interval any(int bits) {
  return bits == 32 ? (interval){INT32_MIN, INT32_MAX} : (interval){INT64_MIN, INT64_MAX};
}

/* A result that may wrap round can be any number. */
static interval fitted(wide low, wide high, int bits) {
  interval all = any(bits);
  return low < all.low || high > all.high ? all : (interval){(int64_t)low, (int64_t)high};
}

static interval either(interval a, interval b) {
  if (is_empty(a) || is_empty(b)) return is_empty(a) ? b : a;
  return (interval){LG_MIN(a.low, b.low), LG_MAX(a.high, b.high)};
}

/* These operations are monotonic in each operand, so their extremes are at the corners. */
static interval at_corners(const lg_term *term, interval a, interval b) {
  wide low = 0, high = 0;
  for (int corner = 0; corner < 4; corner++) {
    int64_t x = corner & 1 ? a.high : a.low, y = corner & 2 ? b.high : b.low;
    wide value = term->kind == LG_TERM_MULTIPLY     ? (wide)x * y
                 : term->kind == LG_TERM_SHIFT_LEFT ? x * ((wide)1 << y)
                 : term->kind == LG_TERM_DIVIDE     ? x / y
                                                    : x >> y;
    low = corner && low < value ? low : value;
    high = corner && high > value ? high : value;
  }
  return fitted(low, high, term->bits);
}

static interval calculate(const lg_term *term, interval a, interval b) {
  int bits = term->bits;
  /* Read as unsigned, a negative number is above all others. */
  bool huge_a = term->is_unsigned && a.low < 0, huge_b = term->is_unsigned && b.low < 0;
  switch (term->kind) {
  case LG_TERM_NARROW: return fitted(a.low, a.high, 32);
  case LG_TERM_ZERO_EXTEND: return a.low < 0 ? (interval){0, UINT32_MAX} : a;
  case LG_TERM_ADD: return fitted((wide)a.low + b.low, (wide)a.high + b.high, bits);
  case LG_TERM_SUBTRACT: return fitted((wide)a.low - b.high, (wide)a.high - b.low, bits);
  case LG_TERM_MULTIPLY: return at_corners(term, a, b);
  case LG_TERM_DIVIDE: return huge_a || b.low < 1 ? any(bits) : at_corners(term, a, b);
  case LG_TERM_SHIFT_LEFT:
  case LG_TERM_SHIFT_RIGHT:
    return huge_a || b.low < 0 || b.high >= bits ? any(bits) : at_corners(term, a, b);
  case LG_TERM_REMAINDER:
    if (b.low < 1) return any(bits);
    if (a.low >= 0) return (interval){0, LG_MIN(a.high, b.high - 1)};
    return (interval){huge_a ? 0 : 1 - b.high, b.high - 1};
  case LG_TERM_AND:
    if (a.low < 0 && b.low < 0) return any(bits);
    return (interval){0, a.low < 0 ? b.high : b.low < 0 ? a.high : LG_MIN(a.high, b.high)};
  case LG_TERM_MIN:
    if (huge_a && huge_b) return any(bits);
    if (huge_a || huge_b) return (interval){0, huge_a ? b.high : a.high};
    return (interval){LG_MIN(a.low, b.low), LG_MIN(a.high, b.high)};
  default:
    return huge_a || huge_b ? any(bits) : (interval){LG_MAX(a.low, b.low), LG_MAX(a.high, b.high)};
  }
}

/* Returns the values of `a` that can pass the comparison. */
static interval passing(const lg_term *term, interval a, interval b) {
  bool upper = term->kind == LG_TERM_BELOW || term->kind == LG_TERM_AT_MOST;
  bool lower = term->kind == LG_TERM_ABOVE || term->kind == LG_TERM_AT_LEAST;
  wide low = a.low, high = a.high;
  if (term->is_unsigned && (upper || lower) && (b.low < 0 || (lower && a.low < 0))) return a;
  if (term->is_unsigned && upper) low = LG_MAX(low, 0);
  if (upper || term->kind == LG_TERM_EQUAL)
    high = LG_MIN(high, (wide)b.high - (term->kind == LG_TERM_BELOW));
  if (lower || term->kind == LG_TERM_EQUAL)
    low = LG_MAX(low, (wide)b.low + (term->kind == LG_TERM_ABOVE));
  if (term->kind == LG_TERM_UNEQUAL && b.low == b.high) {
    low += low == b.low;
    high -= high == b.low;
  }
  return low > high ? EMPTY : (interval){(int64_t)low, (int64_t)high};
}

/* A variable that only steps one way never passes its first value, unless it can wrap round. */
static interval in_loop(interval first, interval later, interval step, int bits) {
  interval all = either(first, later), limits = any(bits);
  if (is_empty(first) || is_empty(step)) return all;
  if (step.low >= 0 && (wide)all.high + step.high <= limits.high) all.low = first.low;
  if (step.high <= 0 && (wide)all.low + step.low >= limits.low) all.high = first.high;
  return all;
}

/* ---- Evaluating ----------------------------------------------------------------------------- */

static int64_t argument_of(const lugra_kernel *kernel, const lg_term *term) {
  const char *at =
      kernel->object.context->arguments + kernel->slots[term->parameter].offset + term->value;
  int64_t value;
  int32_t narrow;
  if (term->bits == 32) return *(int32_t *)memcpy(&narrow, at, sizeof narrow);
  return *(int64_t *)memcpy(&value, at, sizeof value);
}

static interval exactly(int64_t value) { return (interval){value, value}; }

/* An access is aligned to its size. So if the pointer is too, the offset is a multiple of that. */
static interval bytes_at(const lg_type *pointer, interval offset, int64_t size) {
  if (is_empty(offset)) return offset;
  bool aligned = pointer->item->form == LG_SCALAR && pointer->item->size >= (size_t)size;
  return fitted(offset.low, (wide)(aligned ? offset.high & -size : offset.high) + size - 1, 64);
}

static interval value_of(const lugra_kernel *kernel, const lg_term *term) {
  const lg_evaluation *known = kernel->evaluation;
  const lg_geometry *sizes = &known->geometry;
  interval a = known->values[term->a], b = known->values[term->b];
  switch (term->kind) {
  case LG_TERM_UNKNOWN: return any(term->bits);
  case LG_TERM_CONSTANT: return exactly(term->value);
  case LG_TERM_ARGUMENT: return exactly(argument_of(kernel, term));
  case LG_TERM_BLOCK_SIZE: return exactly(sizes->block[term->value]);
  case LG_TERM_GRID_SIZE: return exactly(sizes->grid[term->value]);
  case LG_TERM_THREAD_INDEX: return (interval){0, (int64_t)sizes->block[term->value] - 1};
  case LG_TERM_BLOCK_INDEX: return (interval){0, (int64_t)sizes->grid[term->value] - 1};
  case LG_TERM_EITHER: return either(a, b);
  case LG_TERM_LOOP: return in_loop(a, b, known->values[term->c], term->bits);
  case LG_TERM_ACCESS:
    return bytes_at(kernel->signature.params[term->parameter].type, a, term->value);
  default:
    if (is_empty(a) || is_empty(b)) return EMPTY;
    return term->kind < LG_TERM_EITHER ? calculate(term, a, b) : passing(term, a, b);
  }
}

static bool is_current(const lugra_kernel *kernel, const lg_geometry *geometry) {
  const lg_evaluation *known = kernel->evaluation;
  for (int i = 0; i < known->arguments.count; i++) {
    int term = known->arguments.at[i];
    if (known->values[term].low != argument_of(kernel, &kernel->signature.bounds.terms[term]))
      return false;
  }
  return known->valid && !memcmp(known->geometry.grid, geometry->grid, sizeof geometry->grid) &&
         !memcmp(known->geometry.block, geometry->block, sizeof geometry->block);
}

static void evaluate(const lugra_kernel *kernel, const lg_geometry *geometry) {
  lg_evaluation *known = kernel->evaluation;
  const lg_bounds *bounds = &kernel->signature.bounds;
  known->geometry = *geometry;
  known->valid = true;
  for (int i = 0; i < kernel->signature.count; i++) known->reached[i] = EMPTY;
  for (int i = 0; i < bounds->count; i++) {
    const lg_term *term = &bounds->terms[i];
    known->values[i] = value_of(kernel, term);
    if (term->kind == LG_TERM_ACCESS)
      known->reached[term->parameter] = either(known->reached[term->parameter], known->values[i]);
  }
}

/* Whether a term reads only what exists. A cache entry or the user's inline PTX may be wrong. */
static bool is_valid(const lg_signature *signature, const lg_term *term, unsigned index) {
  bool sized = term->kind >= LG_TERM_BLOCK_SIZE && term->kind <= LG_TERM_BLOCK_INDEX;
  if ((unsigned)term->a > index || (unsigned)term->b > index || (unsigned)term->c > index ||
      term->parameter >= signature->count || (term->bits != 32 && term->bits != 64) ||
      (sized && (uint64_t)term->value > 2))
    return false;
  const lg_type *type = signature->params[term->parameter].type;
  int64_t room = (int64_t)type->size - term->bits / 8;
  if (term->kind == LG_TERM_ACCESS) return type->item && term->value > 0;
  return term->kind != LG_TERM_ARGUMENT || (term->value >= 0 && term->value <= room);
}

lugra_status lg_evaluation_create(lugra_kernel *kernel) {
  lg_bounds *bounds = &kernel->signature.bounds;
  size_t count = (size_t)bounds->count + (size_t)kernel->signature.count;
  lg_evaluation *made = kernel->evaluation = calloc(1, sizeof *made + count * sizeof(interval));
  if (!made) return lg_no_memory();
  made->reached = made->values + bounds->count;
  for (int i = 0; bounds->pointers && i < bounds->count; i++) {
    if (!is_valid(&kernel->signature, &bounds->terms[i], (unsigned)i)) bounds->pointers = 0;
    if (bounds->terms[i].kind == LG_TERM_ARGUMENT) LG_TRY(LG_PUSH(made->arguments, i));
  }
  return LUGRA_OK;
}

void lg_evaluation_free(lg_evaluation *evaluation) {
  if (evaluation) free(evaluation->arguments.at);
  free(evaluation);
}

/* ---- Widening ------------------------------------------------------------------------------- */

/* Whether a value of this type holds a pointer that is not a view's. */
static bool has_plain_pointers(const lg_type *type) {
  if (type->form == LG_ITEMS) return has_plain_pointers(type->item);
  for (int i = 0; type->form == LG_STRUCT && type->members && i < type->count; i++)
    if (has_plain_pointers(type->members[i].type)) return true;
  return type->form == LG_POINTER;
}

lugra_status lg_widen_accesses(const lugra_kernel *kernel, const lg_geometry *geometry,
                               const lugra_value *arguments) {
  const lg_signature *signature = &kernel->signature;
  lugra_context *context = kernel->object.context;
  int given = context->accesses.count;
  uint64_t bounded = signature->bounds.pointers;
  if (bounded && !is_current(kernel, geometry)) evaluate(kernel, geometry);
  for (int i = 0; i < signature->count; i++, bounded >>= 1) {
    if (arguments[i].kind != LUGRA_ARRAY && arguments[i].kind != LUGRA_LIST) continue;
    interval reached = kernel->evaluation->reached[i];
    if (bounded & 1 && arguments[i].kind == LUGRA_ARRAY && reached.low >= 0 &&
        reached.high < (int64_t)arguments[i].as.array->span)
      continue;
    if (!has_plain_pointers(signature->params[i].type)) continue;
    for (int a = 0; a < given; a++) {
      lg_access access = context->accesses.at[a];
      if (access.name != signature->params[i].name || !lg_is_part(&access)) continue;
      context->accesses.at[a].widened = true;
      lg_buffer *whole = access.buffer->whole ? access.buffer->whole : access.buffer;
      LG_TRY(lg_add_access(context, (lg_access){whole, 0, whole->size, access.name, access.write,
                                                access.early, .caution = LG_MAY_LEAVE_PART}));
    }
  }
  return LUGRA_OK;
}
