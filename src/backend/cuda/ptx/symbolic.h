/* Symbolic execution of a kernel: it runs the code once, with expressions in place of numbers.
 *
 * The result lists each access through a pointer parameter, with an expression for its offset and
 * the comparisons that are known to hold there. bounds.c turns those into formulas.
 *
 * The input is the PTX of the pass with -G. That keeps the source's own loops and tests, whereas
 * the optimiser unrolls loops and replaces their indices by pointers and trip counts. */
#ifndef LG_PTX_SYMBOLIC_H
#define LG_PTX_SYMBOLIC_H

#include "backend/cuda/ptx/code.h"

/* A set of facts. Bit 2n says that comparison n holds, and bit 2n + 1 that it does not. */
typedef unsigned __int128 lg_facts;
enum { LG_COMPARISONS = 64 };

/* An expression for an integer. Equal indices in the list of expressions mean equal values. The
 * operands of `term` are such indices too. Index 0 is no expression. */
typedef struct lg_expression {
  lg_term term;
  lg_facts with_a, with_b; /* of EITHER and LOOP: what holds where the value is a, or b */
  bool varies;             /* it may differ between threads, or between the rounds of a loop */
} lg_expression;

typedef struct lg_offset {
  int parameter, expression, bytes;
  lg_facts facts;
} lg_offset;

/* A function of the module, which is read at its first call. */
typedef struct lg_callee {
  const char *body;
  lg_code code;
} lg_callee;

typedef struct lg_execution {
  /* The caller sets these. */
  const lg_names *names;
  lg_callee *functions; /* by name */

  LG_LIST(lg_expression) expressions;
  lg_table by_term;
  lg_term comparisons[LG_COMPARISONS];
  int comparison_count;
  LG_LIST(lg_offset) offsets;
  /* A bit for each pointer parameter that is used in some other way, such as being stored. */
  uint64_t escaped;
  /* A bit for each axis whose block index goes into an address, may go into a test, or is stored
   * in memory that may be a local variable. */
  unsigned indexed_axes, tested_axes, stored_axes;
  bool cooperates;       /* it has a barrier, a warp's operation or shared memory */
  bool reads_block_size; /* it uses blockDim */
  int steps;
  lugra_status status;
} lg_execution;

/* Runs a kernel. The caller frees `run` even after a failure. */
lugra_status lg_execute(lg_execution *run, const lg_signature *kernel);
void lg_execution_free(lg_execution *run);

/* ---- expressions.c: what each instruction computes ------------------------------------------ */

/* This bit in a set of axes stands for all of `stored_axes`, since a value that is loaded may come
 * from a store that the walk has not reached yet. */
enum { LG_LOADED_AXES = 8 };

/* What a register holds. */
typedef struct lg_symbol {
  int expression;             /* of a pointer, its offset in bytes; 0 if the register is unset */
  uint64_t pointer;           /* the bit of the parameter that it points into, or 0 */
  unsigned axes;              /* a bit for each axis whose block index it comes from */
  int bits;                   /* in a call's argument or result: the width of the integer, or 0 */
  lg_facts if_true, if_false; /* what holds if it is not 0, and if it is 0 */
} lg_symbol;

/* These set `run->status` if memory runs out. */
int lg_expression_for(lg_execution *run, lg_term term);
lg_symbol lg_unknown(lg_execution *run, unsigned axes);
lg_symbol lg_constant(lg_execution *run, int64_t value);
/* The value that is `a` on a path where `with_a` holds, and `b` on one where `with_b` does. */
lg_symbol lg_either(lg_execution *run, lg_symbol a, lg_facts with_a, lg_symbol b, lg_facts with_b);
/* The value of a literal or a special register, in an instruction on integers of this width. */
lg_symbol lg_named_value(lg_execution *run, lg_token name, bool negative, int bits);
/* The result of an instruction that does not touch memory. */
lg_symbol lg_compute(lg_execution *run, lg_token opcode, const lg_symbol *in, int count);
/* The width of the integer type that ends an opcode if that is 16, 32 or 64, and otherwise 0. */
int lg_integer_bits(lg_token opcode);

#endif
