/* Formulas for the byte offsets that a kernel adds to its pointer parameters.
 *
 * A compiler's back end derives the formulas from a kernel's code, and the cache keeps them with
 * its signature. At a launch, core/kernel/bounds.c puts in the launch's sizes and arguments, to
 * learn whether the kernel stays inside the arrays that it is given.
 *
 * The formulas are one list of terms. Each term stands for an interval of signed integers, and its
 * operands are earlier terms. For `if (i < n) x[i] = 0`, the offset of the float is
 * (below(block_index * block_size + thread_index, n)) * 4. */
#ifndef LG_COMPILE_BOUNDS_H
#define LG_COMPILE_BOUNDS_H

#include <stdbool.h>
#include <stdint.h>

typedef enum lg_term_kind {
  /* These have no operands. */
  LG_TERM_UNKNOWN,    /* any number */
  LG_TERM_CONSTANT,   /* `value` */
  LG_TERM_ARGUMENT,   /* the number at the byte `value` of the kernel's parameter `parameter` */
  LG_TERM_BLOCK_SIZE, /* this and the next three are along the axis `value` */
  LG_TERM_GRID_SIZE,
  LG_TERM_THREAD_INDEX,
  LG_TERM_BLOCK_INDEX,
  /* These are arithmetic on `a` and `b`, which wraps round at `bits`. */
  LG_TERM_NARROW,      /* the low 32 bits of a */
  LG_TERM_ZERO_EXTEND, /* the 32 bits of a, read as unsigned */
  LG_TERM_ADD,
  LG_TERM_SUBTRACT,
  LG_TERM_MULTIPLY,
  LG_TERM_SHIFT_LEFT,
  LG_TERM_SHIFT_RIGHT,
  LG_TERM_DIVIDE,
  LG_TERM_REMAINDER,
  LG_TERM_AND,
  LG_TERM_MIN,
  LG_TERM_MAX,
  /* These come from control flow. */
  LG_TERM_EITHER, /* a or b */
  LG_TERM_LOOP,   /* a variable that starts as a and later is b, by steps of c if that is known */
  /* These are the values of `a` that pass a comparison with `b`. */
  LG_TERM_BELOW,
  LG_TERM_AT_MOST,
  LG_TERM_EQUAL,
  LG_TERM_ABOVE,
  LG_TERM_AT_LEAST,
  LG_TERM_UNEQUAL,
  LG_TERM_ACCESS /* the kernel uses `value` bytes at the offset `a` from the pointer `parameter` */
} lg_term_kind;

/* It has no padding, so that it can be compared and cached as bytes. */
typedef struct lg_term {
  int64_t value;
  int32_t a, b, c;
  uint8_t kind, bits;
  uint8_t is_unsigned; /* the operation reads its operands as unsigned */
  uint8_t parameter;
} lg_term;

enum { LG_BOUNDED_PARAMETERS = 64 }; /* later parameters have no formulas */

typedef struct lg_bounds {
  uint64_t pointers; /* a bit for each parameter whose accesses are all among the terms */
  const lg_term *terms;
  int count;
} lg_bounds;

/* Says that a kernel has no bounds test, so that every thread that is launched uses memory. */
typedef struct lg_untested {
  unsigned axes; /* a bit for each axis whose block index goes into an address, and into no test */
  /* It may rely on the size of its blocks: its threads work together, or it never reads blockDim.
   */
  bool assumes_block_size;
} lg_untested;

#endif
