/* Analyses the PTX that NVRTC emits, to learn facts about a kernel that its signature does not
 * show. PTX is NVIDIA's assembly language. Each file here uses only those before it in this list:
 *
 *   ptx.c      splits the text into tokens, and lists a module's functions, variables and DWARF
 *   code.c     parses one function's body into instructions
 *   waits.c    has the rules for a kernel that may overlap the kernel before it
 *   variant.c  rewrites a kernel so that it waits for the kernel before it
 *   globals.c  finds the globals that each kernel uses
 *   flow.c     solves rules about how addresses flow through registers and local memory
 *   stores.c   makes those rules, to find the accesses that a kernel's signature does not show
 *   expressions.c and symbolic.c run a kernel with expressions in place of numbers
 *   bounds.c   turns those into formulas for how far a kernel reaches from each of its pointers
 *
 * Every analysis is conservative: an instruction that it does not know gives the answer that is
 * slower but safe. Nothing here copies the text, so the caller keeps it alive. */
#ifndef LG_PTX_H
#define LG_PTX_H

#include "compile/reflect/reflect.h"

/* A token is a word such as "ld.global.L1::no_allocate.f32" or "%rd7", a quoted string, or any
 * other single character. The token at the end of the text has size 0. */
typedef struct lg_token {
  const char *at;
  int size;
} lg_token;

/* Returns the next token and advances `*at` past it. Spaces and comments are skipped. */
lg_token lg_ptx_next(const char **at);
bool lg_token_is_word(lg_token token);

static inline bool lg_token_is_number(lg_token token) {
  return *token.at >= '0' && *token.at <= '9';
}

static inline bool lg_token_starts(lg_token token, const char *text) {
  return (size_t)token.size >= strlen(text) && !memcmp(token.at, text, strlen(text));
}

static inline bool lg_token_is(lg_token token, const char *text) {
  return (size_t)token.size == strlen(text) && lg_token_starts(token, text);
}

typedef struct lg_ptx_function {
  lg_token name;
  bool is_kernel;   /* it is declared with .entry, and not .func */
  const char *body; /* just past its opening brace; NULL for a declaration */
} lg_ptx_function;

/* A variable in global or constant memory. */
typedef struct lg_ptx_variable {
  lg_token name;
  size_t size, alignment;
  bool constant;
  const char *value; /* just past its "="; NULL if it starts as zeros */
} lg_ptx_variable;

/* The top-level declarations of a PTX module. */
typedef struct lg_ptx {
  const char *text;
  LG_LIST(lg_ptx_function) functions;
  LG_LIST(lg_ptx_variable) variables;
  const char *debug_info, *debug_abbrev; /* just past their opening braces, or NULL */
} lg_ptx;

/* Fills a zeroed `ptx`, which the caller frees even after a failure. */
lugra_status lg_ptx_read(const char *text, lg_ptx *ptx);
void lg_ptx_free(lg_ptx *ptx);

/* Returns how many parameters a kernel has, or -1 if the text has no such kernel. */
int lg_ptx_count_params(const char *text, const char *kernel);

/* Turns the text of the DWARF sections into bytes. They are empty if the module was compiled
 * without -G. Labels are not resolved, so every address reads as 0. */
lugra_status lg_ptx_dwarf(const lg_ptx *ptx, lg_arena *arena, lg_dwarf *dwarf);

/* Adds functions' static variables to the program's globals, and sets each kernel's `globals`. */
lugra_status lg_ptx_find_globals(const lg_ptx *ptx, lg_program *program);
/* Returns the module's text with the kernel `symbol` rewritten as a variant, or "" if it can have
 * none. */
const char *lg_ptx_variant(const lg_ptx *ptx, const char *symbol, lg_variant_kind kind,
                           lg_arena *arena);
/* Clears `readonly` in each kernel's pointers to const that it stores through, and sets its
 * `waits`, `analysed`, `follows_addresses` and `writes_addresses`. It also finds how each texture
 * is read. For a `checked` program it finds only that and `waits`, since the checker holds a kernel
 * to its signature. */
lugra_status lg_ptx_find_stores(const lg_ptx *ptx, lg_program *program, bool checked);
/* Sets each kernel's `bounds` and `untested`, from the PTX of a pass with -G. */
lugra_status lg_ptx_find_bounds(const lg_ptx *debug, lg_program *program);

#endif
