/* Finds where declarations and statements begin and end. It knows no types, and goes by brackets
 * and keywords. A declaration that it does not recognise as a function is left to the compiler. */
#include "backend/cpu/compiler/unit.h"

/* These words take parentheses that are not a function's parameters. */
#define NOT_FUNCTIONS                                                                      \
  "__attribute__ __launch_bounds__ __maxnreg__ __cluster_dims__ __align__ alignas sizeof " \
  "decltype __typeof__ noexcept requires"

enum { MAX_NESTING = 256 };

/* What has been read of a declaration, outside all brackets. */
typedef struct head {
  lg_declaration found;
  int angles;     /* how many template argument lists are open */
  int last_name;  /* the last name outside those lists */
  int class_name; /* of the class that it defines */
  int called;     /* the last name that parentheses followed, even inside those lists */
  bool is_class, defines_class, is_namespace, has_initialiser, has_member_initialisers;
} head;

static int pair_of(const lg_unit *unit, int token) {
  return token < unit->tokens.count ? unit->tokens.at[token].pair : token;
}

static bool is_name(const lg_unit *unit, int token) {
  return token >= 0 && unit->tokens.at[token].name;
}

static bool is_single_colon(const lg_unit *unit, int at) {
  return lg_unit_has(unit, at, ":") && !lg_unit_has(unit, at - 1, ":") &&
         !lg_unit_has(unit, at + 1, ":");
}

static void read_parentheses(const lg_unit *unit, head *h, int at) {
  if (lg_unit_has(unit, at - 1, NOT_FUNCTIONS)) return;
  if (is_name(unit, at - 1)) h->called = at - 1;
  if (h->angles || h->found.name >= 0) return;
  h->found.name = h->last_name;
}

static void read_word(const lg_unit *unit, head *h, int at) {
  lg_declaration *found = &h->found;
  found->is_template |= lg_unit_has(unit, at, "template");
  found->is_kernel |= lg_unit_has(unit, at, "__global__");
  found->is_device |= lg_unit_has(unit, at, "__global__ __device__ __constant__ __managed__");
  found->keeps_body |= lg_unit_has(unit, at, "constexpr consteval auto operator");
  if (h->angles || lg_unit_has(unit, at, NOT_FUNCTIONS)) return;
  if (h->is_class && h->class_name < 0) h->class_name = at;
  h->is_class |= lg_unit_has(unit, at, "struct class union") && !lg_unit_has(unit, at - 1, "enum");
  h->is_namespace |= lg_unit_has(unit, at, "namespace") && !lg_unit_has(unit, at - 1, "using");
  if (found->name < 0 && lg_unit_has(unit, at - 1, ":")) found->owner = h->last_name;
  h->last_name = at;
}

/* Reads a token of the head, and returns the last token that it has dealt with. */
static int read_head(const lg_unit *unit, head *h, int at) {
  if (h->has_initialiser) return pair_of(unit, at);
  if (is_name(unit, at)) read_word(unit, h, at);
  if (lg_unit_has(unit, at, "operator") && !h->angles) {
    h->found.name = at;
    while (at + 1 < unit->tokens.count && !lg_unit_has(unit, at + 1, "( ;")) at++;
    return at;
  }
  switch (*unit->tokens.at[at].text) {
  case '(': read_parentheses(unit, h, at); break;
  case '<': h->angles += is_name(unit, at - 1); break;
  case '>': h->angles -= h->angles && !lg_unit_has(unit, at - 1, "-"); break;
  case '=': h->has_initialiser = !h->angles; break;
  case ':': h->has_member_initialisers |= h->found.name >= 0 && is_single_colon(unit, at); break;
  default: break;
  }
  return pair_of(unit, at);
}

/* Whether a brace opens the body of a function. */
static bool opens_body(const lg_unit *unit, head *h, int brace) {
  if (h->has_initialiser || h->defines_class) return false;
  if (h->has_member_initialisers) return lg_unit_has(unit, brace - 1, ") } .");
  if (!h->angles) return h->found.name >= 0;
  /* A less-than sign among template arguments was taken for the start of another list. */
  if (h->called < 0 || !lg_unit_has(unit, brace - 1, ") const noexcept")) return false;
  if (h->found.name < 0) h->found.name = h->called;
  return true;
}

static bool head_has(const lg_unit *unit, const lg_declaration *found, const char *words) {
  for (int at = found->first; at < found->declared; at++)
    if (lg_unit_has(unit, at, words)) return true;
  return false;
}

/* Fills in what linking.c needs of a declaration in a namespace. */
static void find_linkage(const lg_unit *unit, head *h) {
  lg_declaration *found = &h->found;
  bool is_function = found->name >= 0, is_alias = lg_unit_has(unit, found->first, "typedef using");
  bool is_class = !is_function && !is_alias && h->defines_class && !found->is_template;
  if (!is_function && h->is_class && !h->defines_class)
    return; /* it may be a forward declaration */
  int name = is_function ? found->name : is_class ? h->class_name : h->last_name;
  if (name < 0 || lg_unit_has(unit, name - 1, ": namespace") || lg_unit_has(unit, name, "operator"))
    return;
  found->declared = name;
  bool is_constant = !is_function && !found->is_template &&
                     head_has(unit, found, "const constexpr") && !head_has(unit, found, "extern *");
  found->is_private |= head_has(unit, found, "static");
  found->is_repeatable = !found->is_private &&
                         (is_class || is_alias ||
                          head_has(unit, found, "template inline __forceinline__ constexpr enum"));
  found->is_private |= is_class || is_constant || (is_alias && !is_function);
}

/* Lists the declarations from `at` to before `end`. They inherit from `outer` their class, and
 * whether they are templates or private. Its `body` is the brace of a class, or -1. */
static lugra_status read_scope(lg_unit *unit, int at, int end, lg_declaration outer, int depth) {
  for (; at < end && depth < MAX_NESTING; at++) {
    while (lg_unit_has(unit, at, "public protected private")) at += 2;
    head h = {{at, .body = -1, .name = -1, .owner = outer.owner, .declared = -1,
               .is_private = outer.is_private, .is_template = outer.is_template},
              .last_name = -1,
              .class_name = -1,
              .called = -1};
    for (; at < end && !lg_unit_has(unit, at, ";"); at++) {
      if (!lg_unit_has(unit, at, "{")) {
        at = read_head(unit, &h, at);
        continue;
      }
      int brace = at;
      at = pair_of(unit, brace);
      h.is_namespace |= lg_unit_has(unit, brace - 2, "extern") && !is_name(unit, brace - 1);
      if (!h.is_namespace && opens_body(unit, &h, brace)) {
        h.found.body = brace;
        break;
      }
      if (!h.is_namespace && (!h.is_class || h.has_initialiser || h.defines_class)) continue;
      lg_declaration scope = {
          .body = h.is_namespace ? -1 : brace,
          .owner = h.class_name,
          .is_private = outer.is_private || lg_unit_has(unit, brace - 1, "namespace"),
          .is_template = h.found.is_template};
      LG_TRY(read_scope(unit, brace + 1, at, scope, depth + 1));
      if (h.is_namespace) break;
      h.defines_class = true;
    }
    h.found.last = LG_MIN(at, end - 1);
    if (h.is_namespace || h.found.first >= end) continue;
    if (outer.body < 0) find_linkage(unit, &h);
    LG_TRY(LG_PUSH(unit->declarations, h.found));
  }
  return LUGRA_OK;
}

lugra_status lg_find_declarations(lg_unit *unit) {
  return read_scope(unit, 0, unit->tokens.count, (lg_declaration){.body = -1, .owner = -1}, 0);
}

lg_declaration *lg_declaration_of(const lg_unit *unit, int token) {
  for (int i = 0; i < unit->declarations.count; i++) {
    lg_declaration *declaration = &unit->declarations.at[i];
    if (declaration->first <= token && token <= declaration->last) return declaration;
  }
  return NULL;
}

/* Returns the last token of the piece of a block that starts at `first`. A piece is a simple
 * statement, a label, a keyword that introduces a statement, or the parentheses after one. */
static int end_of_piece(const lg_unit *unit, int first, int end) {
  static const char keywords[] = "if for while switch catch";
  int before = first - 1 - lg_unit_has(unit, first - 1, "constexpr");
  if (lg_unit_has(unit, first, "(") && lg_unit_has(unit, before, keywords))
    return pair_of(unit, first);
  if (lg_unit_has(unit, first, keywords) || lg_unit_has(unit, first, "else do try { }"))
    return first + (lg_unit_has(unit, first, "if") && lg_unit_has(unit, first + 1, "constexpr"));
  bool is_label = lg_unit_has(unit, first, "case") || is_single_colon(unit, first + 1);
  int at = first;
  while (at < end - 1 && !(is_label ? is_single_colon(unit, at) : lg_unit_has(unit, at, ";")))
    at = pair_of(unit, at) + 1;
  return LG_MIN(at, end - 1);
}

void lg_find_statement(const lg_unit *unit, int body, int token, int *first, int *last) {
  int end = pair_of(unit, body);
  for (*first = body + 1; (*last = end_of_piece(unit, *first, end)) < token && *last < end - 1;)
    *first = *last + 1;
  /* The statements of a lambda lie within that of its use. */
  for (int at = *first; at < token; at++)
    if (lg_unit_has(unit, at, "{") && lg_unit_has(unit, at - 1, ") ]") &&
        pair_of(unit, at) > token) {
      lg_find_statement(unit, at, token, first, last);
      return;
    }
}
