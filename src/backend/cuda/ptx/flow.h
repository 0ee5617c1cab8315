/* How addresses flow through one kernel and the functions that it calls. stores.c turns the PTX
 * into a list of rules, and flow.c solves them.
 *
 * A node stands for a register or for 8 bytes of a frame. A frame is memory that only its own
 * thread writes: a parameter, a function's result, or a function's local memory. The solver
 * ignores the order of the rules, so a node holds the merge of all the values that it is ever
 * given. */
#ifndef LG_PTX_FLOW_H
#define LG_PTX_FLOW_H

#include "base/base.h"
#include "base/table.h"

/* A value's possible sources are a set of these bits. Each bit from LG_FIRST_CONST_BIT up stands
 * for one of the kernel's pointers to const. */
enum {
  LG_FROM_ZERO = 1,    /* a null pointer, or the number 0 */
  LG_FROM_NUMBER = 2,  /* a number or a loaded value, which as an address may point anywhere */
  LG_FROM_FRAME = 4,   /* an address in a frame */
  LG_FROM_TRACKED = 8, /* a pointer that is not const, or a variable's or the heap's address */
  LG_FROM_DRIVER = 16, /* the address of the driver's memory for a grid's barrier */
  LG_FROM_FIXED = 32,  /* the address of memory that never changes, such as the tables of sinf() */
  LG_FIRST_CONST_BIT = 6
};

/* How much is known of an address in a frame. */
typedef enum lg_precision {
  LG_EXACT,
  LG_INDEXED, /* a variable has been added to the offset */
  LG_ANY_OFFSET,
  LG_ANY_FRAME
} lg_precision;

typedef struct lg_node {
  uint64_t from;
  int frame, offset; /* these three apply if `from` has LG_FROM_FRAME */
  lg_precision precision;
} lg_node;

typedef struct lg_rule {
  enum {
    LG_RULE_COPY,     /* to = a + offset */
    LG_RULE_ADD,      /* to = a + b */
    LG_RULE_SUBTRACT, /* to = a - b */
    LG_RULE_LOAD,     /* to = what a frame holds at a + offset */
    LG_RULE_STORE,    /* a frame holds b at a + offset */
    LG_RULE_PASS,     /* the frame a holds all that the frame b does */
    LG_RULE_READ,     /* memory is read through a */
    LG_RULE_FETCH,    /* the texture a is read by tex1Dfetch() */
    LG_RULE_UNWAITED, /* memory may be read through a before earlier kernels have ended */
    LG_RULE_WRITE,    /* memory is written through a */
    LG_RULE_ESCAPE    /* the frame a is an argument of unknown code */
  } kind;
  int to, a, b, offset;
} lg_rule;

typedef struct lg_flow {
  LG_LIST(lg_node) nodes;
  LG_LIST(lg_rule) rules;
  lg_table cell_keys;     /* finds a part of a frame in `cells` */
  LG_LIST(lg_node) cells; /* what the frames hold */
  /* The result: the sources of the addresses that are used in each of these ways. */
  uint64_t read, fetched, unwaited, written;
  bool changed, zero_is_number;
} lg_flow;

/* Notes that a kernel's parameter holds `from` at `offset`. Inside a C array, `in_first_item` is
 * the offset of the same field in the array's first item. Elsewhere it is -1. */
lugra_status lg_flow_set_parameter(lg_flow *flow, int frame, int offset, int in_first_item,
                                   uint64_t from);
/* Applies the rules until nothing changes, and so sets the result. */
lugra_status lg_flow_solve(lg_flow *flow);
void lg_flow_free(lg_flow *flow);

#endif
