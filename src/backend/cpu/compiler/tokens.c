/* Splits the preprocessor's output into tokens, and writes it out again with replacements. */
#include "backend/cpu/compiler/unit.h"
#include "compile/source.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

typedef struct reader {
  lg_unit *unit;
  const char *file;
  int line;
  bool in_system_header;
  lg_ints open; /* the brackets that are not closed yet */
} reader;

static bool is_one_of(const char *text, size_t length, const char *words) {
  for (size_t size; *words; words += size + (words[size] == ' ')) {
    size = strcspn(words, " ");
    if (size == length && !memcmp(words, text, length)) return true;
  }
  return false;
}

bool lg_unit_has(const lg_unit *unit, int index, const char *words) {
  if (index < 0 || index >= unit->tokens.count) return false;
  return is_one_of(unit->tokens.at[index].text, (size_t)unit->tokens.at[index].length, words);
}

void lg_replace_tokens(lg_unit *unit, int first, int last, const char *text) {
  for (int i = first; i <= last; i++) unit->tokens.at[i].replacement = i == first ? text : "";
}

lg_name *lg_name_find(const lg_unit *unit, const char *text, size_t length) {
  int row = lg_table_find(&unit->name_table, XXH3_64bits(text, length), -1);
  return row < 0 ? NULL : &unit->names.at[row];
}

static lugra_status add_name(lg_unit *unit, const char *text, size_t length, int *index) {
  const lg_name *known = lg_name_find(unit, text, length);
  *index = known ? (int)(known - unit->names.at) : unit->names.count;
  if (known) return LUGRA_OK;
  LG_TRY(LG_PUSH(unit->names, (lg_name){0}));
  return lg_table_add(&unit->name_table, XXH3_64bits(text, length));
}

static lugra_status add_token(reader *r, const char *text, int length) {
  lg_unit *unit = r->unit;
  int index = unit->tokens.count;
  lg_unit_token token = {text, r->file, .length = length, .line = r->line, .pair = index};
  if (lg_is_name_char(*text) && !lg_is_digit(*text))
    LG_TRY(add_name(unit, text, (size_t)length, &token.name));
  if (strchr("([{", *text)) LG_TRY(LG_PUSH(r->open, index));
  if (strchr(")]}", *text) && r->open.count)
    unit->tokens.at[r->open.at[--r->open.count]].pair = index;
  return LG_PUSH(unit->tokens, token);
}

/* Reads a #line, or a line marker such as # 12 "name" 1 3. The flag 3 marks a system header. */
static void read_marker(reader *r, const char *text, const char *end) {
  if (lg_starts_with(text, "#line")) text += strlen("line");
  char *at;
  long line = strtol(text + 1, &at, 10);
  if (at == text + 1 || !lg_starts_with(at, " \"")) return;
  const char *flags = lg_skip_token(at + 1);
  if (flags > end) return;
  r->line = (int)line - 1;
  r->in_system_header = memchr(flags, '3', (size_t)(end - flags));
  char *to = r->in_system_header ? NULL : lg_arena_alloc(r->unit->arena, (size_t)(flags - at));
  if (!to) return;
  r->file = to;
  for (at += 2; at < flags - 1; at++) {
    bool is_octal = *at == '\\' && lg_is_digit(*++at) && at + 2 < flags;
    *to++ = is_octal ? (char)((at[0] & 7) << 6 | (at[1] & 7) << 3 | (at[2] & 7)) : *at;
    if (is_octal) at += 2;
  }
}

/* Takes the underscores off two attributes. include/lg_cuda.h makes `noreturn` harmless, as it
 * marks kernels, and it defines __noinline__ for use outside an attribute's parentheses. */
static void respell_attribute(char *text, int length, char previous) {
  if (!is_one_of(text, (size_t)length, "__noreturn__ __noinline__") || !strchr("([,:", previous))
    return;
  text[0] = text[1] = text[length - 2] = text[length - 1] = ' ';
}

static lugra_status read_tokens(reader *r, char *at) {
  for (char previous = ';', *end; *at; at = end) {
    end = at + (lg_skip_token(at) - at);
    if (*at == '#') {
      end = strchrnul(at, '\n');
      read_marker(r, at, end);
      /* The preprocessor has not expanded a macro in its count. */
      if (lg_starts_with(at, "#pragma unroll")) memset(at, ' ', (size_t)(end - at));
    } else if (*at != ' ' && *at != '\t' && *at != '\n') {
      if (!r->in_system_header) LG_TRY(add_token(r, at, (int)(end - at)));
      if (*at == '_') respell_attribute(at, (int)(end - at), previous);
      previous = end[-1];
    }
    for (; at < end; at++) r->line += *at == '\n';
  }
  return lg_arena_status(r->unit->arena);
}

lugra_status lg_unit_read(lg_unit *unit, char *text) {
  reader r = {unit, .file = "", .line = 1};
  int none;
  unit->text = text;
  unit->notes = "";
  LG_TRY(add_name(unit, "", 0, &none));
  lugra_status status = read_tokens(&r, text);
  if (!status && r.open.count) {
    const lg_unit_token *open = &unit->tokens.at[r.open.at[r.open.count - 1]];
    status =
        lg_fail(LUGRA_COMPILE_ERROR, "%s:%d: error: a bracket is not closed, at or after this '%c'",
                open->file, open->line, *open->text);
  }
  free(r.open.at);
  return status;
}

typedef struct writer {
  FILE *out;
  int column;
} writer;

static void put(writer *w, const char *text, size_t length) {
  const char *newline = memrchr(text, '\n', length);
  w->column = newline ? (int)(text + length - newline) : w->column + (int)length;
  fwrite(text, 1, length, w->out);
}

/* Writes only the line breaks and the line markers of some text that is removed. */
static void put_lines(writer *w, const char *at, const char *end) {
  while ((at = memchr(at, '\n', (size_t)(end - at)))) {
    bool is_marker = lg_starts_with(at, "\n# ") && lg_is_digit(at[3]);
    put(w, at, is_marker ? 1 + strcspn(at + 1, "\n") : 1);
    at++;
  }
}

const char *lg_unit_write(lg_unit *unit) {
  char *text = NULL;
  size_t size;
  writer w = {open_memstream(&text, &size), 1};
  if (!w.out) return NULL;
  const char *at = unit->text;
  for (int i = 0; i < unit->tokens.count; i++) {
    lg_unit_token *token = &unit->tokens.at[i];
    if (i && token[-1].replacement && token->replacement && !*token->replacement)
      put_lines(&w, at, token->text);
    else
      put(&w, at, (size_t)(token->text - at));
    token->column = w.column;
    at = token->text + token->length;
    if (!token->replacement) put(&w, token->text, (size_t)token->length);
    if (token->replacement) put(&w, token->replacement, strlen(token->replacement));
    if (token->replacement) put_lines(&w, token->text, at);
  }
  put(&w, at, strlen(at));
  bool failed = ferror(w.out);
  if (!fclose(w.out) && !failed && text) return lg_arena_adopt(unit->arena, text);
  free(text);
  return NULL;
}

int lg_unit_locate(const lg_unit *unit, const char *message) {
  const char *colon = message;
  while ((colon = strchr(colon, ':')) && !lg_is_digit(colon[1])) colon++;
  if (!colon) return -1;
  char *end;
  size_t length = (size_t)(colon - message);
  long line = strtol(colon + 1, &end, 10), column = *end ? strtol(end + 1, NULL, 10) : 0;
  int found = -1;
  for (int i = 0; i < unit->tokens.count; i++) {
    const lg_unit_token *token = &unit->tokens.at[i];
    if (token->line != line || (token->replacement && !*token->replacement) ||
        strncmp(token->file, message, length) != 0 || token->file[length])
      continue;
    /* A line's number comes twice if its header is included twice. */
    if (token->column == column) return i;
    if (found < 0 || token->column < column) found = i;
  }
  return found;
}

void lg_unit_free(lg_unit *unit) {
  free(unit->tokens.at);
  free(unit->names.at);
  free(unit->declarations.at);
  free(unit->stubs.at);
  lg_table_free(&unit->name_table);
}
