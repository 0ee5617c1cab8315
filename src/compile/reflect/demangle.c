/* A recursive-descent parser for part of the mangling grammar in the Itanium C++ ABI, section 5.1.
 * Each read_ function consumes one rule and returns its C++ text. After a failure the input reads
 * as empty, so callers check `failed` only at the end. */
#include "compile/reflect/demangle.h"

#include "compile/text.h"

enum { MAX_SUBSTITUTIONS = 128, MAX_DEPTH = 64, MAX_TEXT = 4096 };

typedef struct parser {
  lg_arena *arena;
  const char *at;
  const char *seen[MAX_SUBSTITUTIONS]; /* what "S_", "S0_" and so on refer back to */
  int count, depth;
  bool failed;
} parser;

static const char *fail(parser *p) {
  p->failed = true;
  p->at = "";
  return "";
}

static bool take(parser *p, const char *text) {
  bool found = lg_starts_with(p->at, text);
  if (found) p->at += strlen(text);
  return found;
}

static const char *remember(parser *p, const char *text) {
  if (p->count == MAX_SUBSTITUTIONS || strlen(text) > MAX_TEXT) return fail(p);
  return p->seen[p->count++] = text;
}

static const char *join(parser *p, const char *first, const char *separator, const char *second) {
  const char *text =
      lg_format(p->arena, "%s%s%s", first, *first && *second ? separator : "", second);
  return strlen(text) > MAX_TEXT ? fail(p) : text;
}

static const char *read_digits(parser *p) {
  int length = (int)strspn(p->at, "0123456789");
  p->at += length;
  return length ? lg_format(p->arena, "%.*s", length, p->at - length) : fail(p);
}

/* Reads a length and a name, such as "5scale". An anonymous namespace reads as "". */
static const char *read_identifier(parser *p) {
  take(p, "L"); /* it marks a static name */
  size_t length = strtoul(read_digits(p), NULL, 10);
  const char *name = p->at;
  if (strnlen(name, length) < length) return fail(p);
  bool anonymous = take(p, "_GLOBAL__N") || take(p, "_INTERNAL_");
  p->at = name + length;
  return anonymous ? "" : lg_format(p->arena, "%.*s", (int)length, name);
}

/* Reads what follows the "S" of "St", "S_" or "S1A_". */
static const char *read_substitution(parser *p) {
  if (take(p, "t")) return "std";
  size_t digits = strspn(p->at, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ");
  size_t index = digits ? LG_MIN(strtoul(p->at, NULL, 36), MAX_SUBSTITUTIONS) + 1 : 0;
  p->at += digits;
  return take(p, "_") && index < (size_t)p->count ? p->seen[index] : fail(p);
}

static const char *read_type(parser *p);

/* Reads what follows the "L" of "Li4E". */
static const char *read_literal(parser *p) {
  bool is_bool = *p->at == 'b', is_integer = *p->at && strchr("ahstijlmxy", *p->at);
  const char *type = read_type(p), *sign = take(p, "n") ? "-" : "", *digits = read_digits(p);
  if (!take(p, "E")) return fail(p);
  if (is_bool) return *digits == '0' ? "false" : "true";
  if (is_integer) return lg_format(p->arena, "%s%s", sign, digits);
  return lg_format(p->arena, "(%s)%s%s", type, sign, digits);
}

/* Reads template arguments, or a pack of them, and the "E" that follows. */
static const char *read_arguments(parser *p) {
  const char *list = "";
  if (++p->depth > MAX_DEPTH) return fail(p);
  while (!p->failed && !take(p, "E")) {
    const char *next = take(p, "J")   ? read_arguments(p)
                       : take(p, "L") ? read_literal(p)
                                      : read_type(p);
    list = join(p, list, ", ", next);
  }
  p->depth--;
  return list;
}

/* Reads a name such as "1k", "1kIfE" or "N2ns1kIfEE". A later substitution can refer to each prefix
 * of a name, and to the whole name of a type. */
static const char *read_name(parser *p, bool is_type) {
  bool nested = take(p, "N"), more = true;
  const char *name = "";
  if (nested) take(p, "K"); /* a const member function */
  while (more && !p->failed) {
    bool in_std = lg_starts_with(p->at, "St"), substituted = take(p, "S");
    bool templated = !substituted && take(p, "I");
    if (substituted)
      name = read_substitution(p);
    else if (templated)
      name = lg_format(p->arena, "%s<%s>", name, read_arguments(p));
    else
      name = join(p, name, "::", read_identifier(p));
    more = nested ? !take(p, "E") : in_std || (!templated && *p->at == 'I');
    if (!substituted && (more || is_type)) remember(p, name);
  }
  return name;
}

static bool is_pointer(const char *type) { return *type && strchr(type, '\0')[-1] == '*'; }

/* Reads a pointer, reference, array or qualified type, or returns NULL for any other input. */
static const char *read_derived(parser *p) {
  const char *sign = take(p, "P") ? "*" : take(p, "R") ? "&" : take(p, "O") ? "&&" : NULL;
  if (sign) {
    const char *item = read_type(p);
    return strchr(item, '[') ? fail(p) : join(p, item, is_pointer(item) ? "" : " ", sign);
  }
  if (take(p, "A")) {
    const char *count = read_digits(p), *item = take(p, "_") ? read_type(p) : fail(p);
    int length = (int)strcspn(item, "[");
    return lg_format(p->arena, "%.*s[%s]%s", length, item, count, item + length);
  }
  const char *words = take(p, "VK")  ? "const volatile"
                      : take(p, "V") ? "volatile"
                      : take(p, "K") ? "const"
                                     : NULL;
  if (!words) return NULL;
  const char *type = read_type(p);
  return is_pointer(type) ? join(p, type, "", words) : join(p, words, " ", type);
}

static const char *read_type(parser *p) {
  static const char *const builtins[][2] = {{"v", "void"},
                                            {"b", "bool"},
                                            {"c", "char"},
                                            {"a", "signed char"},
                                            {"h", "unsigned char"},
                                            {"s", "short"},
                                            {"t", "unsigned short"},
                                            {"i", "int"},
                                            {"j", "unsigned int"},
                                            {"l", "long"},
                                            {"m", "unsigned long"},
                                            {"x", "long long"},
                                            {"y", "unsigned long long"},
                                            {"n", "__int128"},
                                            {"o", "unsigned __int128"},
                                            {"f", "float"},
                                            {"d", "double"},
                                            {"e", "long double"},
                                            {"w", "wchar_t"},
                                            {"Ds", "char16_t"},
                                            {"Di", "char32_t"}};
  for (int i = 0; i < LG_COUNT(builtins); i++)
    if (take(p, builtins[i][0])) return builtins[i][1];
  if (++p->depth > MAX_DEPTH) return fail(p);
  const char *derived = read_derived(p),
             *type = derived ? remember(p, derived) : read_name(p, true);
  p->depth--;
  return type;
}

/* Reads the name of a function's static variable. The function's parameters come first and are not
 * parsed, so this looks for an "E" that is followed by a name and then the end of the symbol. */
static const char *read_local(parser *p, const char *function) {
  for (const char *at = p->at; (at = strchr(at, 'E')); at++) {
    p->at = at + 1;
    p->failed = false;
    const char *name = read_identifier(p);
    if (!p->failed && !*p->at) return join(p, function, "::", name);
  }
  return fail(p);
}

/* In code that is to be linked, nvcc starts a static name with "__nv_static_", a length, "_", that
 * many characters which identify the file, and "_". */
static const char *skip_file_prefix(const char *symbol) {
  static const char prefix[] = "__nv_static_";
  if (!lg_starts_with(symbol, prefix)) return symbol;
  char *end;
  size_t length = strtoul(symbol + strlen(prefix), &end, 10);
  return length < strlen(end) && end[length + 1] == '_' ? end + length + 2 : symbol;
}

const char *lg_demangle(lg_arena *arena, const char *symbol) {
  parser p = {.arena = arena, .at = skip_file_prefix(symbol)};
  if (!take(&p, "_Z")) return NULL;
  bool local = take(&p, "Z");
  const char *name = read_name(&p, false);
  if (local) name = read_local(&p, name);
  return p.failed ? NULL : name;
}

const char *lg_demangle_start(lg_arena *arena, const char *symbol, const char **scope,
                              const char **rest) {
  parser p = {.arena = arena, .at = symbol + strlen("_Z")};
  bool nested = take(&p, "N");
  const char *name = *scope = "";
  for (bool more = true; more && lg_is_digit(p.at[*p.at == 'L']); more = nested) {
    *scope = join(&p, *scope, "::", name);
    name = read_identifier(&p);
  }
  *rest = p.at;
  return name;
}
