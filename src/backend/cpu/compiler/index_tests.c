/* Finds the kernels that use their block's index in an address, and never test it: see lg_untested.
 *
 * It follows the block's index through g++'s listing of the reflection pass, which overflow.c
 * describes. The listing has each function before its callers. A value that is passed to a
 * function, or kept in a struct, counts as tested. */
#include "backend/cpu/compiler/compiler.h"

/* A value's marks are a bit for each axis whose block index it comes from, and this bit. */
enum { AXES = 7, IS_ADDRESS = 8 };
enum { MAX_VALUES = 1 << 12, HEADING = 512 };

/* What a function does with the block's index, as sets of axes. */
typedef struct effects {
  char heading[HEADING]; /* "ns::name<int> (symbol, ..." */
  unsigned indexed, tested, returned;
  bool reads_block_size;
} effects;

typedef struct scan {
  LG_LIST(effects) earlier; /* only the functions that use blockIdx or blockDim */
  effects own;
  unsigned char marks[MAX_VALUES]; /* by the number that ends a value's name */
  bool changed;
} scan;

/* Returns the marks of the value whose name ends in `_number` at `at`, or NULL. */
static unsigned char *marks_at(scan *s, const char *at) {
  char *end;
  if (*at != '_' || !lg_is_digit(at[1])) return NULL;
  unsigned long number = strtoul(at + 1, &end, 10);
  if (lg_is_name_char(*end) || *end == '.') return NULL;
  if (number >= MAX_VALUES) s->own.tested = AXES;
  return number < MAX_VALUES ? &s->marks[number] : NULL;
}

/* Returns the marks of the values in the rest of a line, but for those that have one of `except`.
 */
static unsigned marks_in(scan *s, const char *at, unsigned except) {
  unsigned all = 0;
  for (; *at && *at != '\n'; at++) {
    const unsigned char *marks = marks_at(s, at);
    if (marks && !(*marks & except)) all |= *marks;
    if (*at == 'b' && lg_starts_with(at, "blockIdx"))
      all |= at[8] == '.' && at[9] >= 'x' && at[9] <= 'z' ? 1u << (at[9] - 'x') : AXES;
  }
  return all;
}

/* Gives marks to the result that starts at `name`. It may be a value, memory or a local struct. */
static void assign(scan *s, const char *name, unsigned marks) {
  size_t length = strcspn(name, ",>\n");
  const char *mark = memrchr(name, '_', length);
  if (strcspn(name, "*-[") < length) return;
  unsigned char *own =
      mark && mark + 1 + strspn(mark + 1, "0123456789") == name + length ? marks_at(s, mark) : NULL;
  if (!own) {
    s->own.tested |= marks & AXES;
    return;
  }
  s->changed |= marks & ~*own;
  *own |= marks;
}

/* A call reads "NAME, result, arguments". NAME has no scope, so all namesakes count. */
static void follow_call(scan *s, const char *name) {
  size_t length = strcspn(name, ",\n");
  if (name[length] != ',') return;
  const char *result = name + length + 2, *arguments = result + strcspn(result, ",\n");
  unsigned returned = 0;
  s->own.tested |= marks_in(s, arguments, IS_ADDRESS);
  for (int i = 0; i < s->earlier.count; i++) {
    const effects *callee = &s->earlier.at[i];
    if (!memmem(callee->heading, strlen(callee->heading), name, length)) continue;
    s->own.indexed |= callee->indexed;
    s->own.tested |= callee->tested;
    s->own.reads_block_size |= callee->reads_block_size;
    returned |= callee->returned;
  }
  assign(s, result, returned);
}

static void follow_line(scan *s, const char *line) {
  line += strspn(line, " #");
  const char *first = lg_starts_with(line, "gimple_") ? strchr(line, '<') : NULL;
  if (!first++) return;
  const char *second = first + strcspn(first, ",\n");
  if (lg_starts_with(line, "gimple_call")) {
    follow_call(s, first);
  } else if (lg_starts_with(line, "gimple_return")) {
    s->own.returned |= marks_in(s, first, 0);
  } else if (lg_starts_with(line, "gimple_phi")) {
    assign(s, first, marks_in(s, second, 0));
  } else if (!lg_starts_with(line, "gimple_assign") || *second != ',' ||
             lg_starts_with_any(first, LG_ONE_OF("lt_", "le_", "gt_", "ge_", "eq_", "ne_", "min_",
                                                 "max_", "trunc_mod_", "bit_and_"))) {
    s->own.tested |= marks_in(s, first, 0) & AXES;
  } else if (!lg_starts_with(first, "mem_ref")) {
    const char *result = second + 2, *operands = result + strcspn(result, ",\n");
    unsigned marks = marks_in(s, operands, lg_starts_with(first, "component_ref") ? IS_ADDRESS : 0);
    bool indexes = marks && lg_starts_with(first, "pointer_plus_expr");
    if (indexes) s->own.indexed |= marks & AXES;
    assign(s, result, indexes ? marks | IS_ADDRESS : marks);
  }
}

static void follow_function(scan *s, const char *text, const char *end) {
  s->own = (effects){.reads_block_size = memmem(text, (size_t)(end - text), "blockDim", 8)};
  snprintf(s->own.heading, HEADING, "%.*s", (int)strcspn(text, "\n"), text);
  memset(s->marks, 0, sizeof s->marks);
  do {
    s->changed = false;
    for (const char *line = text; (line = memchr(line, '\n', (size_t)(end - line)));)
      follow_line(s, ++line);
  } while (s->changed);
}

lugra_status lg_find_untested(const char *listing, const lg_reflection *reflection,
                              lg_program *program) {
  static const char heading[] = "\n;; Function ";
  scan s = {.changed = false};
  lugra_status status = LUGRA_OK;
  for (const char *text = strstr(listing, heading), *next; text && !status; text = next) {
    text += strlen(heading);
    next = strstr(text, heading);
    follow_function(&s, text, next ? next : strchr(text, '\0'));
    if (s.own.indexed | s.own.tested | s.own.returned | s.own.reads_block_size)
      status = LG_PUSH(s.earlier, s.own);
    for (int k = 0; s.own.indexed & ~s.own.tested && k < program->kernels.count; k++) {
      lg_signature *kernel = &program->kernels.at[k];
      if (!strstr(s.own.heading, lg_format(reflection->arena, " (%s, ", kernel->symbol))) continue;
      int first = 0; /* a kernel that the job names twice has two signatures */
      while (strcmp(program->kernels.at[first].symbol, kernel->symbol) != 0) first++;
      const lg_reflected_kernel *code = &reflection->kernels[first];
      kernel->untested =
          (lg_untested){s.own.indexed & ~s.own.tested,
                        code->shared || code->needs_fibers || !s.own.reads_block_size};
    }
  }
  free(s.earlier.at);
  return status;
}
