/* The body of one PTX function, as a flat list of instructions for the analyses to walk.
 *
 * For example, "@%p1 st.global.f32 [%rd4+8], %f2;" is a predicated instruction with the opcode
 * "st.global.f32" and three words: "%rd4" and "8", both in operand 0 and in an address, and "%f2"
 * in operand 1. The punctuation is dropped. */
#ifndef LG_PTX_CODE_H
#define LG_PTX_CODE_H

#include "backend/cuda/ptx/ptx.h"
#include "base/table.h"

/* A symbol table. It gives each distinct token a number, counting from 0, so that an analysis can
 * keep its facts in arrays. A zeroed table is empty. */
typedef struct lg_names {
  LG_LIST(lg_token) tokens;
  lg_table by_text;
} lg_names;

lugra_status lg_names_add(lg_names *names, lg_token token, int *number);
int lg_names_find(const lg_names *names, lg_token token); /* -1 if it is absent */
void lg_names_free(lg_names *names);

/* One word of an instruction's operands: a register, a label, a symbol or a literal. */
typedef struct lg_word {
  int name;      /* its number in lg_code.names */
  int operand;   /* the index of its operand; the words of a vector {a, b} share one */
  bool address;  /* it is in square brackets */
  bool bare;     /* it directly follows a comma, so it has no minus sign */
  bool negative; /* it directly follows a minus sign */
} lg_word;

/* An instruction or a label. Nested { } scopes are flattened, so their equal names are merged. */
typedef struct lg_instruction {
  lg_token opcode;  /* empty for a label, whose one word is its name; "?" if it cannot be read */
  bool predicated;  /* it runs only where its predicate holds */
  int first, count; /* the range of its words in lg_code.words */
  int predicate;    /* the number of that predicate's name */
  bool negated;     /* the predicate holds where its register is false */
} lg_instruction;

typedef struct lg_code {
  lg_names names;
  LG_LIST(lg_instruction) instructions;
  LG_LIST(lg_word) words;
} lg_code;

/* Fills a zeroed `code`, which the caller frees even after a failure. */
lugra_status lg_code_read(const char *body, lg_code *code);
void lg_code_free(lg_code *code);

enum { LG_RESULT = -1, LG_NO_PARAMETER = -2 };

/* Returns N for the name FUNCTION_param_N, and LG_RESULT for the name of a function's result. */
int lg_parameter_number(lg_token name);

/* Whether the opcode's first part, such as "ld", is among the space-separated `list`. */
bool lg_opcode_in(lg_token opcode, const char *list);
/* Whether any of the opcode's later parts, such as "global", is in the `list`. */
bool lg_opcode_has(lg_token opcode, const char *list);

/* waits.c. Whether a kernel waits for its predecessor before it does anything but load. If so, it
 * sets `unwaited[i]` for each instruction that may load before the wait. */
lugra_status lg_waits_first(const lg_code *code, bool *unwaited, bool *waits);
/* Whether an instruction may read stale data even after the wait. */
bool lg_is_non_coherent(lg_token opcode);

#endif
