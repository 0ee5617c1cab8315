#include "compile/source.h"

#include "compile/compile.h"
#include "compile/text.h"

lugra_status lg_check_source(const char *name, lg_bytes text) {
  const char *start = text.data, *nul = memchr(start, '\0', text.size);
  if (text.size >= 2 && (!memcmp(start, "\xff\xfe", 2) || !memcmp(start, "\xfe\xff", 2)))
    return lg_fail(LUGRA_COMPILE_ERROR, "%s is UTF-16 text: save it as UTF-8", name);
  if (!nul) return LUGRA_OK;
  return lg_fail(LUGRA_COMPILE_ERROR,
                 "%s has a NUL byte at offset %td: it is binary or UTF-16, and must be UTF-8 text",
                 name, nul - start);
}

lugra_status lg_clean_source(lg_arena *arena, const char *name, lg_bytes text, const char **clean) {
  LG_TRY(lg_check_source(name, text));
  const char *from = text.data, *end = from + text.size;
  while (end - from >= 3 && !memcmp(from, "\xef\xbb\xbf", 3)) from += 3;
  char *start = lg_arena_alloc(arena, text.size + 2), *to = start;
  if (!start) return LUGRA_OUT_OF_MEMORY;
  while (from < end) {
    const char *stop = memchr(from, '\r', (size_t)(end - from));
    to = mempcpy(to, from, (size_t)((stop ? stop : end) - from));
    from = stop ? stop + 1 : end;
    if (stop && (from == end || *from != '\n')) *to++ = '\n';
  }
  if (to > start && to[-1] != '\n') *to = '\n';
  *clean = start;
  return LUGRA_OK;
}

const char *lg_line_directive(lg_arena *arena, int line, const char *name) {
  char *escaped = lg_arena_alloc(arena, 2 * strlen(name) + 1), *to = escaped;
  if (!escaped) return "";
  for (; *name; name++) {
    if (*name == '"' || *name == '\\') *to++ = '\\';
    *to++ = (char)((unsigned char)*name < ' ' ? ' ' : *name);
  }
  return lg_format(arena, "#line %d \"%s\"\n", line, escaped);
}

/* ---- Scanning ------------------------------------------------------------------------------- */

/* Skips spaces, comments and spliced lines, but not the end of a line. */
static const char *skip_blanks(const char *at) {
  for (;;) {
    if (*at == ' ' || *at == '\t' || *at == '\f' || *at == '\v') {
      at++;
    } else if (at[0] == '\\' && at[1] == '\n') {
      at += 2;
    } else if (at[0] == '/' && at[1] == '*') {
      const char *end = strstr(at + 2, "*/");
      at = end ? end + 2 : at + strlen(at);
    } else if (at[0] == '/' && at[1] == '/') {
      while (*at && (*at != '\n' || at[-1] == '\\')) at++;
    } else {
      return at;
    }
  }
}

/* Skips a name or a number, in which ' separates digits. */
static const char *skip_word(const char *at) {
  bool number = lg_is_digit(*at);
  while (lg_is_name_char(*at) || (number && *at == '\'')) at++;
  return at;
}

/* Skips a string or character literal. An unclosed one, as in an #error, ends with its line. */
static const char *skip_literal(const char *at) {
  char quote = *at++;
  while (*at && *at != '\n' && *at != quote) at += at[0] == '\\' && at[1] ? 2 : 1;
  return at + (*at == quote);
}

static const char *skip_raw_string(const char *at) {
  enum { MAX_DELIMITER = 16 };
  size_t length = strcspn(at + 1, "( \n");
  if (length > MAX_DELIMITER || at[1 + length] != '(') return at;
  char ending[MAX_DELIMITER + 3];
  snprintf(ending, sizeof ending, ")%.*s\"", (int)length, at + 1);
  const char *end = strstr(at, ending);
  return end ? end + strlen(ending) : at + strlen(at);
}

static bool is_word(const char *start, const char *end, const char *word) {
  return *start == *word && (size_t)(end - start) == strlen(word) &&
         !memcmp(start, word, (size_t)(end - start));
}

static bool names_location(const char *start, const char *end) {
  static const char *const words[] = {"assert",         "__LINE__",       "__FILE__",
                                      "__FILE_NAME__",  "__builtin_LINE", "__builtin_FILE",
                                      "source_location"};
  for (int i = 0; i < LG_COUNT(words); i++)
    if (is_word(start, end, words[i])) return true;
  return false;
}

/* Whether the word, which is called or defined as a function, belongs to host code. */
static bool is_host_function(const char *start, const char *end) {
  if (is_word(start, end, "main")) return true;
  return lg_starts_with(start, "cuda") && start[4] >= 'A' && start[4] <= 'Z' &&
         !lg_starts_with_any(start, LG_ONE_OF("cudaGridDependency", "cudaTriggerProgrammatic",
                                              "cudaGraphSetConditional"));
}

static unsigned sign_of(const char *start, const char *end) {
  if (*start == '_' &&
      lg_starts_with_any(start, LG_ONE_OF("__CUDA_ARCH_FEAT_", "__CUDA_ARCH_SPEC")))
    return LG_ARCH_FEATURES;
  bool may_be = (*start == 'm' || *start == 'c') && *skip_blanks(end) == '(';
  return may_be && is_host_function(start, end) ? LG_HOST_CODE : 0;
}

const char *lg_skip_token(const char *start) {
  const char *at = *start == '"' || *start == '\'' ? skip_literal(start) : skip_word(start);
  if (at == start) return at + 1;
  bool is_raw = lg_is_name_char(*start) && !lg_is_digit(*start) && at[-1] == 'R' && *at == '"';
  return is_raw ? skip_raw_string(at) : at;
}

/* Skips one token, or the start of a directive. Returns true if a header's name should follow. */
static bool step(lg_scanner *s) {
  const char *start = s->at;
  bool first = !s->mid_line;
  s->mid_line = *start != '\n';
  if (first && (*start == '#' || (start[0] == '%' && start[1] == ':'))) {
    start = skip_blanks(start + (*start == '#' ? 1 : 2));
    s->at = skip_word(start);
    s->computed |= is_word(start, s->at, "include_next") || is_word(start, s->at, "embed");
    if (s->with_defines && is_word(start, s->at, "define")) {
      s->at = skip_word(skip_blanks(s->at));
      return true;
    }
    return is_word(start, s->at, "include") || is_word(start, s->at, "import");
  }
  s->at = lg_skip_token(start);
  if (start[0] == '<' && start[1] == '<' && start[2] == '<') s->signs |= LG_HOST_CODE;
  if (!lg_is_name_char(*start) || lg_is_digit(*start)) return false;
  s->uses_location |= names_location(start, s->at);
  s->signs |= sign_of(start, s->at);
  if (!is_word(start, s->at, "__has_include") || *skip_blanks(s->at) != '(') return false;
  s->at = skip_blanks(s->at) + 1;
  return true;
}

bool lg_next_include(lg_scanner *scanner, const char **start, const char **end) {
  while (*(scanner->at = skip_blanks(scanner->at))) {
    if (!step(scanner)) continue;
    const char *open = skip_blanks(scanner->at), *close = open;
    if (*open == '"' || *open == '<') close += 1 + strcspn(open + 1, *open == '<' ? ">\n" : "\"\n");
    if (close == open || !*close || *close == '\n' || close[-1] == '\\') {
      scanner->computed = true;
      continue;
    }
    *start = open;
    *end = scanner->at = close + 1;
    return true;
  }
  return false;
}
