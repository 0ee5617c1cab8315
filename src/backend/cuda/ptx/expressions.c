/* The symbolic value of each instruction: see symbolic.h.
 *
 * An expression's value is its register's bits read as a signed number, so sign extension changes
 * nothing. An instruction with no rule here gives an unknown number, and any pointer among its
 * operands escapes. */
#ifdef LUGRA_CUDA
#include "backend/cuda/ptx/symbolic.h"

static const lg_facts IMPOSSIBLE = ~(lg_facts)0;

static const lg_term *term_of(const lg_execution *run, lg_symbol symbol) {
  return &run->expressions.at[symbol.expression].term;
}

int lg_expression_for(lg_execution *run, lg_term term) {
  const lg_expression *all = run->expressions.at;
  uint64_t key = lg_hash(&term, sizeof term);
  /* Two such terms may look alike and yet differ in value. */
  bool unique =
      term.kind == LG_TERM_UNKNOWN || term.kind == LG_TERM_EITHER || term.kind == LG_TERM_LOOP;
  for (int i = -1; !unique && (i = lg_table_find(&run->by_term, key, i)) >= 0;)
    if (!memcmp(&all[i].term, &term, sizeof term)) return i;
  bool varies = unique || term.kind == LG_TERM_THREAD_INDEX || term.kind == LG_TERM_BLOCK_INDEX ||
                (term.a && all[term.a].varies) || (term.b && all[term.b].varies);
  int index = run->expressions.count;
  if (!run->status)
    run->status = LG_PUSH(run->expressions, (lg_expression){term, .varies = varies});
  if (!run->status) run->status = lg_table_add(&run->by_term, unique ? (uint64_t)index : key);
  return run->status ? 0 : index;
}

lg_symbol lg_unknown(lg_execution *run, unsigned axes) {
  return (lg_symbol){lg_expression_for(run, (lg_term){.bits = 64}), .axes = axes};
}

lg_symbol lg_constant(lg_execution *run, int64_t value) {
  return (lg_symbol){lg_expression_for(run, (lg_term){value, .kind = LG_TERM_CONSTANT, .bits = 64}),
                     .if_true = value ? 0 : IMPOSSIBLE, .if_false = value ? IMPOSSIBLE : 0};
}

lg_symbol lg_either(lg_execution *run, lg_symbol a, lg_facts with_a, lg_symbol b, lg_facts with_b) {
  if (!a.expression || !b.expression) return a.expression ? a : b;
  if (a.pointer != b.pointer) run->escaped |= a.pointer | b.pointer;
  lg_symbol both = {a.expression,
                    a.pointer & b.pointer,
                    a.axes | b.axes,
                    a.bits == b.bits ? a.bits : 0,
                    (with_a | a.if_true) & (with_b | b.if_true),
                    (with_a | a.if_false) & (with_b | b.if_false)};
  if (a.expression == b.expression) return both;
  both.expression = lg_expression_for(
      run, (lg_term){.a = a.expression, b.expression, .kind = LG_TERM_EITHER, .bits = 64});
  run->expressions.at[both.expression].with_a = with_a;
  run->expressions.at[both.expression].with_b = with_b;
  return both;
}

lg_symbol lg_named_value(lg_execution *run, lg_token name, bool negative, int bits) {
  static const char *const registers[] = {"%ntid.", "%nctaid.", "%tid.", "%ctaid."};
  for (int i = 0; i < LG_COUNT(registers); i++) {
    int axis = name.at[name.size - 1] - 'x', kind = LG_TERM_BLOCK_SIZE + i;
    if (!lg_token_starts(name, registers[i]) || axis < 0 || axis > 2 || bits != 32) continue;
    run->reads_block_size |= kind == LG_TERM_BLOCK_SIZE;
    return (lg_symbol){lg_expression_for(run, (lg_term){axis, .kind = kind, .bits = 32}),
                       .axes = kind == LG_TERM_BLOCK_INDEX ? 1u << axis : 0};
  }
  char *end;
  uint64_t size = strtoull(name.at, &end, 0);
  if (end != name.at + name.size) return lg_unknown(run, 0);
  int64_t value = (int64_t)(negative ? -size : size);
  return lg_constant(run, bits == 32 ? (int32_t)value : bits == 16 ? (int16_t)value : value);
}

int lg_integer_bits(lg_token opcode) {
  if (opcode.size < 4) return 0;
  const char *type = opcode.at + opcode.size - 4;
  return *type == '.' && strchr("bsu", type[1]) ? (int)strtol(type + 2, NULL, 10) : 0;
}

/* Whether the opcode is `name` and a type, with no modifier such as .sat or .cc between them. */
static bool is_plain(lg_token opcode, const char *name) {
  return lg_token_is((lg_token){opcode.at, opcode.size - 4}, name);
}

static bool is_unsigned(lg_token opcode) { return opcode.at[opcode.size - 3] != 's'; }

/* Gives both outcomes of `a` against `b` their facts. Offsets of one pointer compare as signed. */
static lg_symbol compare(lg_execution *run, lg_token opcode, lg_symbol a, lg_symbol b) {
  static const char *const names[] = {"setp.lt", "setp.le", "setp.eq",
                                      "setp.gt", "setp.ge", "setp.ne"};
  int which = 0;
  while (which < LG_COUNT(names) && !is_plain(opcode, names[which])) which++;
  lg_symbol result = lg_unknown(run, 0);
  if (which == LG_COUNT(names) || a.pointer != b.pointer) return result;
  lg_term test = {.a = a.expression,
                  b.expression,
                  .kind = LG_TERM_BELOW + which,
                  .bits = 64,
                  .is_unsigned = is_unsigned(opcode) && !a.pointer};
  bool equal = test.kind == LG_TERM_EQUAL;
  if ((equal || test.kind == LG_TERM_UNEQUAL) && term_of(run, b)->kind == LG_TERM_CONSTANT) {
    bool zero = !term_of(run, b)->value; /* `a` may be a bool that holds earlier comparisons */
    *(equal ? &result.if_true : &result.if_false) = zero ? a.if_false : a.if_true;
    *(equal ? &result.if_false : &result.if_true) = zero ? a.if_true : 0;
  }
  int n = 0;
  while (n < run->comparison_count && memcmp(&run->comparisons[n], &test, sizeof test) != 0) n++;
  if (n == LG_COMPARISONS || lg_integer_bits(opcode) < 32) return result;
  run->comparison_count += n == run->comparison_count;
  run->comparisons[n] = test;
  result.if_true |= (lg_facts)1 << 2 * n;
  result.if_false |= (lg_facts)2 << 2 * n;
  return result;
}

/* "cvt.u64.u32" converts from its last type to its first. */
static lg_symbol convert(lg_execution *run, lg_token opcode, lg_symbol a) {
  lg_token target = {opcode.at, opcode.size - 4};
  int from = lg_integer_bits(opcode), to = is_plain(target, "cvt") ? lg_integer_bits(target) : 0;
  lg_symbol result = lg_unknown(run, a.axes);
  run->escaped |= a.pointer;
  if (!to || a.pointer) return result;
  result.if_true = a.if_true;
  result.if_false = to >= from ? a.if_false : 0;
  if (to < 32 || from < 32) return result;
  lg_term term = {.a = a.expression, .kind = LG_TERM_NARROW, .bits = 32};
  if (to > from && is_unsigned(opcode))
    term = (lg_term){.a = a.expression, .kind = LG_TERM_ZERO_EXTEND, .bits = 64};
  bool same = to >= from && term.kind == LG_TERM_NARROW;
  result.expression = same ? a.expression : lg_expression_for(run, term);
  return result;
}

/* Returns false for an instruction that is not integer arithmetic on two operands. */
static bool calculate(lg_execution *run, lg_token opcode, lg_symbol a, lg_symbol b,
                      lg_symbol *result) {
  static const char *const names[] = {"add", "sub", "mul.lo", "shl", "shr",
                                      "div", "rem", "and",    "min", "max"};
  int which = 0, bits = lg_integer_bits(opcode);
  while (which < LG_COUNT(names) && !is_plain(opcode, names[which])) which++;
  int kind = LG_TERM_ADD + which;
  if (which == LG_COUNT(names) || bits < 32) return false;
  /* As in C, only a pointer and a number may be added, and only one array's pointers subtracted. */
  bool allowed = kind == LG_TERM_ADD        ? !(a.pointer && b.pointer)
                 : kind == LG_TERM_SUBTRACT ? !b.pointer || a.pointer == b.pointer
                                            : !(a.pointer | b.pointer);
  if (!allowed) return false;
  lg_term term = {.a = a.expression,
                  b.expression,
                  .kind = kind,
                  .bits = bits,
                  .is_unsigned = kind >= LG_TERM_SHIFT_RIGHT && is_unsigned(opcode)};
  *result =
      (lg_symbol){lg_expression_for(run, term), a.pointer ^ b.pointer, .axes = a.axes | b.axes};
  return true;
}

lg_symbol lg_compute(lg_execution *run, lg_token opcode, const lg_symbol *in, int count) {
  unsigned axes = 0;
  for (int i = 0; i < count; i++) axes |= in[i].axes;
  if (lg_opcode_in(opcode, "setp set min max rem and")) run->tested_axes |= axes;
  lg_symbol result;
  bool integer = lg_integer_bits(opcode), logic = lg_opcode_has(opcode, "pred");
  if (count == 1 && (integer || logic) && lg_opcode_in(opcode, "mov")) return in[0];
  if (count == 1 && lg_opcode_in(opcode, "cvta") && lg_opcode_has(opcode, "global")) return in[0];
  if (count == 1 && integer && lg_opcode_in(opcode, "cvt")) return convert(run, opcode, in[0]);
  if (count == 2 && integer && lg_opcode_in(opcode, "setp"))
    return compare(run, opcode, in[0], in[1]);
  if (count == 2 && calculate(run, opcode, in[0], in[1], &result)) return result;
  if (count == 1 && lg_integer_bits(opcode) >= 32 && is_plain(opcode, "neg")) {
    lg_token subtract = {lg_integer_bits(opcode) == 32 ? "sub.s32" : "sub.s64", 7};
    return lg_compute(run, subtract, (lg_symbol[]){lg_constant(run, 0), in[0]}, 2);
  }
  if (count == 3 && integer && lg_opcode_in(opcode, "selp"))
    return lg_either(run, in[0], in[2].if_true, in[1], in[2].if_false);

  for (int i = 0; i < count; i++) run->escaped |= in[i].pointer;
  result = lg_unknown(run, axes);
  if (count == 1 && logic && lg_opcode_in(opcode, "not")) {
    result.if_true = in[0].if_false;
    result.if_false = in[0].if_true;
  } else if (count == 2 && lg_opcode_in(opcode, "and")) {
    result.if_true = in[0].if_true | in[1].if_true;
    result.if_false = logic ? in[0].if_false & in[1].if_false : 0;
  } else if (count == 2 && lg_opcode_in(opcode, "or")) {
    result.if_true = in[0].if_true & in[1].if_true;
    result.if_false = in[0].if_false | in[1].if_false;
  }
  return result;
}
#endif
