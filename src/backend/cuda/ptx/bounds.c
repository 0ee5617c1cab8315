/* Makes the formulas of compile/bounds.h from a kernel's symbolic execution.
 *
 * An index is often computed before it is tested, as in
 *
 *   int at = row * width + column;
 *   if (row < height && column < width) x[at] = 0;
 *
 * So each access gets its own copy of its offset's expression, in which every part is narrowed by
 * the comparisons that hold at that access. */
#ifdef LUGRA_CUDA
#include "backend/cuda/ptx/symbolic.h"

/* A pointer that needs more than this has no formula. A launch evaluates all the terms. */
enum { MOST_TERMS = 256, MOST_STEPS = 4096, MOST_DEPTH = 128 };
enum { UNKNOWN, UNKNOWN_32, FIRST_TERM }; /* every list starts with these two terms */

typedef struct builder {
  const lg_execution *run;
  bool *open; /* by expression: it is a loop's variable, whose term is being made */
  lg_term terms[MOST_TERMS];
  int count, steps, depth;
} builder;

static int add(builder *b, lg_term term) {
  for (int i = 0; i < b->count; i++)
    if (!memcmp(&b->terms[i], &term, sizeof term)) return i;
  if (b->count == MOST_TERMS) return UNKNOWN;
  b->terms[b->count] = term;
  return b->count++;
}

static bool is_unknown(int term) { return term < FIRST_TERM; }

static int term_for(builder *b, int expression, lg_facts facts);

/* Only a loop's own test bounds its variable. So the next value is found from an unknown one. */
static int loop_term(builder *b, int expression) {
  const lg_expression *loop = &b->run->expressions.at[expression];
  const lg_term *next = &b->run->expressions.at[loop->term.b].term;
  bool steps = next->kind == LG_TERM_ADD && next->a == expression;
  if (b->open[expression]) return next->bits == 32 ? UNKNOWN_32 : UNKNOWN;
  b->open[expression] = true;
  lg_term term = {.a = term_for(b, loop->term.a, loop->with_a),
                  .kind = LG_TERM_LOOP,
                  .bits = next->bits == 32 ? 32 : 64};
  term.b = loop->term.b ? term_for(b, loop->term.b, loop->with_b) : term.a;
  term.c = steps ? term_for(b, next->b, loop->with_b) : UNKNOWN;
  b->open[expression] = false;
  return is_unknown(term.a) || is_unknown(term.b) ? UNKNOWN : add(b, term);
}

/* `row * width + first + column` adds `column` last, though the test is of `first + column`. If a
 * comparison has such a sum, this regroups `sum` so that it has that one as an operand. */
static lg_term regrouped(const lg_execution *run, lg_term sum, lg_facts facts) {
  lg_term inner = run->expressions.at[sum.a].term;
  if (inner.kind != LG_TERM_ADD || inner.bits != sum.bits) return sum;
  for (int n = 0; n < run->comparison_count; n++) {
    int side = run->comparisons[n].a;
    lg_term tested = run->expressions.at[side].term;
    if (facts >> 2 * n & 3 && tested.kind == LG_TERM_ADD && tested.bits == sum.bits &&
        tested.a == inner.b && tested.b == sum.b)
      return (lg_term){.a = inner.a, side, .kind = LG_TERM_ADD, .bits = sum.bits};
  }
  return sum;
}

/* Returns the term for an expression, before any comparison of the expression itself. */
static int plain_term(builder *b, int index, lg_facts facts) {
  const lg_expression *expression = &b->run->expressions.at[index];
  lg_term term = expression->term;
  if (term.kind == LG_TERM_LOOP) return loop_term(b, index);
  if (term.kind < LG_TERM_NARROW) return add(b, term);
  if (term.kind == LG_TERM_ADD) term = regrouped(b->run, term, facts);
  bool unary = term.kind <= LG_TERM_ZERO_EXTEND;
  term.a = term_for(b, term.a, facts | expression->with_a);
  term.b = unary ? term.a : term_for(b, term.b, facts | expression->with_b);
  bool limits = term.kind >= LG_TERM_REMAINDER && term.kind <= LG_TERM_MAX;
  bool unknown =
      limits ? is_unknown(term.a) && is_unknown(term.b) : is_unknown(term.a) || is_unknown(term.b);
  if (unknown) return term.bits == 32 ? UNKNOWN_32 : UNKNOWN;
  for (int side = 0; term.kind == LG_TERM_ADD && side < 2; side++) {
    const lg_term *operand = &b->terms[side ? term.b : term.a];
    if (operand->kind == LG_TERM_CONSTANT && !operand->value) return side ? term.a : term.b;
  }
  return add(b, term);
}

/* Returns the comparison for a fact, with its operands swapped if `swap` is set. */
static lg_term comparison_of(const lg_execution *run, int fact, bool swap) {
  static const uint8_t opposites[] = {LG_TERM_AT_LEAST, LG_TERM_ABOVE, LG_TERM_UNEQUAL,
                                      LG_TERM_AT_MOST,  LG_TERM_BELOW, LG_TERM_EQUAL};
  static const uint8_t mirrors[] = {LG_TERM_ABOVE, LG_TERM_AT_LEAST, LG_TERM_EQUAL,
                                    LG_TERM_BELOW, LG_TERM_AT_MOST,  LG_TERM_UNEQUAL};
  lg_term test = run->comparisons[fact / 2];
  if (fact % 2) test.kind = opposites[test.kind - LG_TERM_BELOW];
  if (!swap) return test;
  return (lg_term){.a = test.b,
                   test.a,
                   .kind = mirrors[test.kind - LG_TERM_BELOW],
                   .bits = 64,
                   .is_unsigned = test.is_unsigned};
}

/* Narrows the term of an expression by a comparison, if that has the expression on its left. A
 * constant may be added to it there, as in `i + 3 < n`. `others` are the remaining facts. */
static int narrow(builder *b, int expression, int term, lg_term test, lg_facts others) {
  const lg_expression *all = b->run->expressions.at;
  lg_term sum = all[test.a].term;
  bool shifted =
      sum.kind == LG_TERM_ADD && sum.a == expression && all[sum.b].term.kind == LG_TERM_CONSTANT;
  if ((test.a != expression && !shifted) || (is_unknown(term) && test.kind == LG_TERM_UNEQUAL))
    return term;
  if (is_unknown(test.b = term_for(b, test.b, others))) return term;
  test.a = term;
  if (!shifted) return add(b, test);
  sum.a = term;
  sum.b = add(b, all[sum.b].term);
  test.a = add(b, sum);
  sum.a = add(b, test);
  sum.kind = LG_TERM_SUBTRACT;
  return add(b, (lg_term){.a = term, add(b, sum), .kind = LG_TERM_EQUAL, .bits = 64});
}

static int term_for(builder *b, int expression, lg_facts facts) {
  if (!expression || ++b->steps > MOST_STEPS || b->depth > MOST_DEPTH) return UNKNOWN;
  b->depth++;
  int term = plain_term(b, expression, facts);
  /* `i != n - 1` helps only after `i < n`, and an unsigned `i > 0` only after an upper bound. So
   * the comparisons are applied in the order of their kinds. */
  bool varies = b->run->expressions.at[expression].varies;
  for (int kind = LG_TERM_BELOW; varies && kind <= LG_TERM_UNEQUAL; kind++) {
    for (int fact = 0; fact < 2 * b->run->comparison_count; fact++) {
      for (int swap = 0; swap < 2 && facts >> fact & 1; swap++) {
        lg_term test = comparison_of(b->run, fact, swap);
        if (test.kind == kind)
          term = narrow(b, expression, term, test, facts & ~((lg_facts)1 << fact));
      }
    }
  }
  b->depth--;
  return term;
}

/* Adds the accesses through one pointer. Returns false if one of them has no formula. */
static bool add_accesses(builder *b, int parameter) {
  for (int i = 0; i < b->run->offsets.count; i++) {
    const lg_offset *offset = &b->run->offsets.at[i];
    if (offset->parameter != parameter) continue;
    b->steps = 0;
    lg_term access = {offset->bytes, term_for(b, offset->expression, offset->facts),
                      .kind = LG_TERM_ACCESS, .bits = 64, .parameter = parameter};
    if (is_unknown(access.a) || is_unknown(add(b, access))) return false;
  }
  return true;
}

static lugra_status set_bounds(const lg_execution *run, lg_signature *kernel, lg_arena *arena) {
  builder b = {run,
               calloc((size_t)run->expressions.count, sizeof(bool)),
               {{.bits = 64}, {.bits = 32}},
               .count = FIRST_TERM};
  if (!b.open) return lg_no_memory();
  for (int i = 0; i < LG_MIN(kernel->count, LG_BOUNDED_PARAMETERS); i++) {
    if (kernel->params[i].type->form != LG_POINTER || run->escaped >> i & 1) continue;
    int before = b.count;
    if (add_accesses(&b, i))
      kernel->bounds.pointers |= (uint64_t)1 << i;
    else
      b.count = before;
  }
  free(b.open);
  kernel->bounds.count = b.count;
  kernel->bounds.terms = (const lg_term *)lg_arena_copy(arena, b.terms, b.count * sizeof(lg_term));
  kernel->untested = (lg_untested){run->indexed_axes & ~run->tested_axes,
                                   run->cooperates || !run->reads_block_size};
  return lg_arena_status(arena);
}

static lugra_status examine_all(const lg_ptx *debug, lg_program *program, lg_names *names,
                                lg_callee *functions) {
  for (int i = 0, name; i < debug->functions.count; i++) {
    LG_TRY(lg_names_add(names, debug->functions.at[i].name, &name));
    if (debug->functions.at[i].body) functions[name].body = debug->functions.at[i].body;
  }
  for (int i = 0; i < program->kernels.count; i++) {
    lg_execution run = {names, functions, .steps = 0};
    lugra_status status = lg_execute(&run, &program->kernels.at[i]);
    if (!status) status = set_bounds(&run, &program->kernels.at[i], &program->arena);
    lg_execution_free(&run);
    LG_TRY(status);
  }
  return LUGRA_OK;
}

lugra_status lg_ptx_find_bounds(const lg_ptx *debug, lg_program *program) {
  lg_names names = {0};
  lg_callee *functions = calloc((size_t)debug->functions.count + 1, sizeof *functions);
  if (!functions) return lg_no_memory();
  lugra_status status = examine_all(debug, program, &names, functions);
  for (int i = 0; i < debug->functions.count; i++) lg_code_free(&functions[i].code);
  free(functions);
  lg_names_free(&names);
  return status;
}
#endif
