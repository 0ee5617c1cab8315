/* A unit is a whole file after preprocessing, from which the cpu device removes the host code.
 *
 * Host code never runs, so the bodies of host functions are replaced with stubs before the compiler
 * sees them. The exceptions are the functions that decide which instances of a kernel template
 * exist. If the compiler refuses a part of those, or a part of a device function that needs a GPU,
 * that part is removed too, and the compiler runs again. A stub is a call of lg_stub<N>(). A kernel
 * that reaches one is refused, with stubs.at[N] as the reason, so no removal changes a result.
 *
 *   tokens.c        splits the user's text into tokens, and writes it out again
 *   declarations.c  finds the declarations and the statements among the tokens
 *   linking.c       joins several files, and keeps their private names apart
 *   host_code.c     decides what to remove */
#ifndef LG_CPU_UNIT_H
#define LG_CPU_UNIT_H

#include "base/arena.h"
#include "base/table.h"
#include "compile/compile.h"
#include "compile/text.h"

/* A name, a literal, or one character of punctuation. System headers have no tokens. */
typedef struct lg_unit_token {
  const char *text, *file;
  const char *replacement; /* what is written in its place; "" removes it, and NULL keeps it */
  int length, line;
  int column; /* in the text that lg_unit_write() last returned */
  int pair;   /* of an opening bracket, the index of the closing one; or else its own index */
  int name;   /* its index in the unit's `names`, where 0 stands for all that is not a name */
} lg_unit_token;

/* What is known of all the tokens that have one spelling. */
typedef struct lg_name {
  bool on_device;     /* device code mentions it */
  bool instantiates;  /* it names a kernel template, or a template that launches one */
  bool never_returns; /* it names a function that is declared noreturn */
  const char *error;  /* why a declaration that mentions it was removed, or NULL */
} lg_name;

/* A declaration in a namespace or a class. Its fields are indices of tokens, or -1 for none. */
typedef struct lg_declaration {
  int first, last;
  int body;           /* the opening brace of a function's body */
  int name, owner;    /* of a function, and of its class */
  int declared;       /* the name that it adds to a namespace; -1 for a member of a class */
  bool is_private;    /* no other file can refer to it */
  bool is_repeatable; /* other files may have the same definition, as of a type */
  bool is_template, is_kernel, is_device;
  bool keeps_body; /* its callers depend on its body, or do not spell its name */
  bool on_device;  /* device code may call it */
  bool launches;   /* it is host code that may instantiate a kernel template */
} lg_declaration;

/* The caller sets `arena` and `has_toolkit` in a zeroed unit, and calls lg_unit_free() later. */
typedef struct lg_unit {
  lg_arena *arena;
  bool has_toolkit;
  const char *text;
  LG_LIST(lg_unit_token) tokens;
  LG_LIST(lg_name) names;
  lg_table name_table;
  LG_LIST(lg_declaration) declarations; /* a class comes after its members */
  LG_LIST(const char *) stubs;          /* the error for a kernel that reaches each */
  const char *lost_kernel;              /* the error for the first kernel that was removed */
  const char *notes;                    /* lines for the module's log, each after a newline */
} lg_unit;

/* ---- tokens.c ---- */

/* Reads the preprocessor's output, which must outlive the unit, and which it may change. */
lugra_status lg_unit_read(lg_unit *unit, char *text);
/* Returns the text with its replacements, every line in its place; or NULL if memory runs out. */
const char *lg_unit_write(lg_unit *unit);
void lg_unit_free(lg_unit *unit);
/* Puts `text` in the place of the tokens from `first` to `last`. */
void lg_replace_tokens(lg_unit *unit, int first, int last, const char *text);
/* Whether there is a token at `index`, and it is one of the `words`, which spaces separate. */
bool lg_unit_has(const lg_unit *unit, int index, const char *words);
/* Returns the token at the "file:line:column" that starts a compiler's message, or -1. */
int lg_unit_locate(const lg_unit *unit, const char *message);
/* Returns the entry for a name, or NULL if the user's text does not have it. */
lg_name *lg_name_find(const lg_unit *unit, const char *text, size_t length);

/* ---- declarations.c ---- */

lugra_status lg_find_declarations(lg_unit *unit);
/* Returns the innermost declaration that holds a token, or NULL. */
lg_declaration *lg_declaration_of(const lg_unit *unit, int token);
/* Finds the innermost statement of a function's `body` that holds a token. For a token in the
 * parentheses of an `if` or a loop, it gives those parentheses. */
void lg_find_statement(const lg_unit *unit, int body, int token, int *first, int *last);

/* ---- linking.c ---- */

/* Fails if joining the job's files would change what one of their headers means. */
lugra_status lg_check_joinable(lg_arena *arena, const lg_job *job);
/* Returns the job's source followed by those that it links, for the preprocessor. */
const char *lg_join_sources(lg_arena *arena, const lg_job *job);
/* Keeps the private names of the joined files apart, or fails where it cannot. */
lugra_status lg_separate_files(lg_unit *unit);

/* ---- host_code.c ---- */

/* Removes the launches' <<<...>>>, inline PTX, and the host code that no kernel depends on. */
lugra_status lg_remove_host_code(lg_unit *unit);
/* Removes what the errors in the compiler's `log` are about, where it may. Sets `changed` if it
 * removed anything. */
lugra_status lg_remove_errors(lg_unit *unit, const char *log, bool *changed);
/* Whether a line that starts with "file:line:column" is about code that a kernel may run. */
bool lg_is_about_device_code(const lg_unit *unit, const char *message);
/* Whether such a line is about a function that calls one which never returns. */
bool lg_calls_noreturn(const lg_unit *unit, const char *message);
/* Removes the rest of the host code, once the instances that it launches are known. */
lugra_status lg_remove_launches(lg_unit *unit);

#endif
