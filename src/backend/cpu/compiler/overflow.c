/* Decides whether g++ must build a source with -fwrapv, so that signed integers wrap around.
 *
 * With that flag g++ cannot tell that neighbouring threads touch neighbouring elements of
 * a[y * width + x], and the loop over threads is up to five times slower. But most kernels do
 * signed arithmetic only to find elements, where an overflow would be a wild pointer on a GPU too.
 * So this file follows each result of signed arithmetic through g++'s listing of the reflection
 * pass. That pass has -ftrapv, with which g++ simplifies no such arithmetic. Its lines look like
 *
 *   gimple_assign <plus_expr, _6, n_23(D), -1, NULL>
 *
 * The flag is left out only if every result goes into an address, is stored as it is, or is one
 * side of a bounds test that is_bounds_test() knows. */
#include "backend/cpu/compiler/compiler.h"

/* How a value comes from signed arithmetic. */
typedef enum origin {
  UNRELATED,
  COUNTER, /* it starts at a small constant, and a loop adds 1 to it */
  LIMIT,   /* it is a kernel's parameter less a small constant, as in `i < n - 1` */
  COMPUTED
} origin;

enum { SMALL = 4096, MAX_VALUES = 1 << 14, NAME = 64 };

typedef struct function {
  const char *text, *body;           /* its declarations lie between these */
  unsigned char origins[MAX_VALUES]; /* indexed by the number that ends a value's name */
  bool is_kernel, makes_calls, changed;
  bool stores_result; /* any integer that it loads may then be such a result too */
} function;

/* Returns the last origin, in the enum's order, of the values in the rest of a line. It skips those
 * in brackets, which index an array. */
static origin origin_in(const function *function, const char *at) {
  origin most = UNRELATED;
  for (int depth = 0; *at && *at != '\n'; at++) {
    depth += (*at == '[') - (*at == ']');
    if (depth || *at != '_' || !lg_is_digit(at[1])) continue;
    unsigned long number = strtoul(at + 1, NULL, 10);
    if (number < MAX_VALUES) most = LG_MAX(most, (origin)function->origins[number]);
  }
  return most;
}

/* Whether a value is declared, and only with these types. A temporary is declared as _6, and the
 * variable of i_7 as i. */
static bool has_type(const function *function, const char *value, const char *const *types) {
  size_t length = (size_t)(strrchr(value, '_') - value);
  if (!length) length = strlen(value);
  bool found = false;
  for (const char *at = function->text;
       (at = memmem(at, (size_t)(function->body - at), value, length)); at++) {
    if (at[-1] != ' ' || at[length] != ';') continue;
    const char *type = at;
    while (type[-1] != '\n') type--;
    type += strspn(type, " ");
    if (lg_starts_with(type, "const ")) type += strlen("const ");
    if (!(found = lg_starts_with_any(type, types))) break;
  }
  return found;
}

/* The value of an operand that is a small constant, or SMALL. */
static long small_constant(const char *operand) {
  char *end;
  long value = strtol(operand, &end, 10);
  return end > operand && value > -SMALL && value < SMALL ? value : SMALL;
}

/* Whether a comparison is `low < high` or its opposite, where only `low` may be a counter and only
 * `high` a limit. Against a constant, g++ writes `k < 9` as `k <= 8`. */
static bool is_bounds_test(const function *function, const char *line) {
  char code[3], a[NAME], b[NAME];
  if (sscanf(line, "gimple_cond <%2s_expr, %63[^,], %63[^,]", code, a, b) != 3 ||
      !lg_starts_with_any(code, LG_ONE_OF("lt", "le", "gt", "ge")))
    return false;
  if (!strchr(b, '_')) return *code == 'l' && *b > '0' && origin_in(function, a) == COUNTER;
  bool swapped = lg_starts_with_any(code, LG_ONE_OF("gt", "le"));
  origin low = origin_in(function, swapped ? b : a), high = origin_in(function, swapped ? a : b);
  return low <= COUNTER && (high == UNRELATED || high == LIMIT);
}

/* Whether a phi node, which joins the values of two paths, is the counter of a loop. */
static bool is_counter(const function *function, const char *value, const char *operands) {
  char first[NAME], next[NAME], end, text[3 * NAME];
  if (sscanf(operands, ", %63[^(](%*[0-9]), %63[^(](%*[0-9])%c", first, next, &end) != 3)
    return false;
  int length = snprintf(text, sizeof text, "<integer_cst, %s,", first);
  const char *start = strstr(function->body, text);
  snprintf(text, sizeof text, "<plus_expr, %s, %s, 1,", next, value);
  return end == '>' && start && small_constant(start + length) < SMALL &&
         strstr(function->body, text);
}

static bool is_limit(const function *function, const char *line) {
  char amount[NAME];
  return function->is_kernel &&
         sscanf(line, "gimple_assign <plus_expr, %*[^,], %*[^(,](D), %63[^,]", amount) == 1 &&
         small_constant(amount) < 0;
}

/* Whether a line stores a result through a pointer, in a function where every load that g++ could
 * connect with that store is in sight. That is so in a kernel that calls nothing. */
static bool is_harmless_store(const function *function, const char *line) {
  return lg_starts_with(line, "gimple_assign <ssa_name, *") && function->is_kernel &&
         !function->makes_calls;
}

/* Whether a line loads a value from memory that a kernel can write. */
static bool is_load(const char *line) {
  char source[NAME];
  return sscanf(line, "gimple_assign <%*[a-z_], %*[^,], %63[^,]", source) == 1 &&
         lg_starts_with_any(strchr(line, '<') + 1,
                            LG_ONE_OF("mem_ref,", "component_ref,", "array_ref,", "bit_field_ref,",
                                      "var_decl,")) &&
         !lg_starts_with_any(source, LG_ONE_OF("threadIdx.", "blockIdx.", "blockDim.", "gridDim."));
}

/* Notes the origin of the value that a line defines. Returns false if the line needs -fwrapv. */
static bool follow_line(function *function, const char *line) {
  line += strspn(line, " #");
  if (!lg_starts_with(line, "gimple_")) return true;
  const char *code = lg_starts_with(line, "gimple_assign <") ? strchr(line, '<') + 1 : "";
  if (lg_starts_with(code, "pointer_plus_expr,")) return true;
  bool joins = lg_starts_with(line, "gimple_phi <");
  bool converts = lg_starts_with_any(code, LG_ONE_OF("nop_expr,", "convert_expr,"));
  bool computes = lg_starts_with_any(
      code, LG_ONE_OF("plus_expr,", "minus_expr,", "mult_expr,", "negate_expr,", "abs_expr,"));
  if (origin_in(function, line) && is_harmless_store(function, line)) {
    function->changed |= !function->stores_result;
    return function->stores_result = true;
  }
  bool reloads = function->stores_result && is_load(line);
  if (!joins && !converts && !computes && !reloads)
    return !origin_in(function, line) || is_bounds_test(function, line);

  const char *name = joins ? strchr(line, '<') + 1 : strchr(code, ',') + 2;
  const char *operands = name + strcspn(name, ",\n");
  char value[NAME];
  int length = snprintf(value, NAME, "%.*s", (int)(operands - name), name);
  const char *mark = length < NAME ? strrchr(value, '_') : NULL;
  unsigned long number = mark ? strtoul(mark + 1, NULL, 10) : MAX_VALUES;
  if (number >= MAX_VALUES) return false;

  origin result = origin_in(function, operands) ? COMPUTED : UNRELATED;
  /* A result that overflowed may be a good index once it is narrower or unsigned. */
  if (converts && result && !has_type(function, value, LG_ONE_OF("long ", "sizetype ", "size_t ")))
    return false;
  if (reloads && !has_type(function, value, LG_ONE_OF("float ", "double "))) result = COMPUTED;
  if (joins && is_counter(function, value, operands)) result = COUNTER;
  if (computes && !has_type(function, value,
                            LG_ONE_OF("float ", "double ", "unsigned ", "long unsigned ",
                                      "long long unsigned ", "size_t ", "sizetype ")))
    result = is_limit(function, line) ? LIMIT : COMPUTED;
  function->changed |= result > function->origins[number];
  function->origins[number] = LG_MAX(result, function->origins[number]);
  return true;
}

static bool function_needs_wrapping(const char *text) {
  function function = {.text = text, .body = strstr(text, "<bb "), .changed = true};
  if (!function.body) return true;
  function.is_kernel = strstr(text, "noreturn))\n");
  function.makes_calls = strstr(function.body, "gimple_call <");
  while (function.changed) {
    function.changed = false;
    for (const char *line = function.body; (line = strchr(line, '\n'));)
      if (!follow_line(&function, ++line)) return true;
  }
  return false;
}

bool lg_needs_wrapping(char *listing) {
  static const char heading[] = "\n;; Function ";
  char *text = strstr(listing, heading);
  if (!text || !strstr(text, "gimple_assign <")) return true;
  for (char *next; text; text = next) {
    if ((next = strstr(text + 1, heading))) *next = '\0';
    *text = '\n';
    if (function_needs_wrapping(text)) return true;
  }
  return false;
}
