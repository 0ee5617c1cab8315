/* Normalises source text, and scans it for #include directives without running a preprocessor. */
#ifndef LG_SOURCE_H
#define LG_SOURCE_H

#include "base/arena.h"

/* Makes a copy with no byte order mark, whose lines all end with "\n". `name` is for messages. */
lugra_status lg_clean_source(lg_arena *arena, const char *name, lg_bytes text, const char **clean);

/* Returns a #line directive, with its newline. */
const char *lg_line_directive(lg_arena *arena, int line, const char *name);

/* Returns the end of the name, number or literal at `start`, or else skips one character. */
const char *lg_skip_token(const char *start);

/* A scanner starts zeroed, with `at` on text from lg_clean_source(). It does not evaluate #if, so
 * it sees every branch. */
typedef struct lg_scanner {
  const char *at;
  bool with_defines;  /* set this to also find the "name" or <name> that a #define stands for */
  bool mid_line;      /* it has passed a token on this line, so a # starts no directive */
  bool computed;      /* it has passed an include that needs a preprocessor, as of a macro */
  bool uses_location; /* it has passed a word such as __LINE__ or assert */
  unsigned signs;     /* the lg_sign flags of the words that it has passed */
} lg_scanner;

/* Finds the next "name" or <name> of an #include or __has_include, with its delimiters. */
bool lg_next_include(lg_scanner *scanner, const char **start, const char **end);

#endif
