#include "compile/reflect/spelling.h"

#include "compile/reflect/demangle.h"
#include "compile/text.h"

static const char *join(lg_arena *arena, const char *scope, const char *name) {
  return lg_format(arena, "%s%s%s", scope, *scope && *name ? "::" : "", name);
}

/* ---- Names ---------------------------------------------------------------------------------- */

const char *lg_spell_symbol(lg_arena *arena, const char *symbol) {
  const char *name = lg_demangle(arena, symbol);
  return name ? name : lg_format(arena, "%s", symbol);
}

/* Removes the differences between compilers: "Box<ns::A,long int>" becomes "Box<ns::A, long>" or,
 * without its scopes, "Box<A, long>". */
static const char *normalise(lg_arena *arena, const char *name, bool scopes) {
  static const char *const rewrites[][2] = {{"long long unsigned int", "unsigned long long"},
                                            {"long unsigned int", "unsigned long"},
                                            {"short unsigned int", "unsigned short"},
                                            {"long int", "long"},
                                            {"short int", "short"},
                                            {"**128-BIT SIGNED INTEGER**", "__int128"},
                                            {"**128-BIT UNSIGNED INTEGER**", "unsigned __int128"},
                                            {"__int128 unsigned", "unsigned __int128"},
                                            {"(anonymous namespace)::", ""},
                                            {", ", ", "},
                                            {",", ", "},
                                            {" >", ">"}};
  char *text = lg_arena_alloc(arena, 2 * strlen(name) + 1), *end = text;
  if (!text) return "";
  while (*name) {
    int i = 0;
    while (i < LG_COUNT(rewrites) && !lg_starts_with(name, rewrites[i][0])) i++;
    if (i < LG_COUNT(rewrites)) {
      end = stpcpy(end, rewrites[i][1]);
      name += strlen(rewrites[i][0]);
    } else if (!scopes && lg_starts_with(name, "::") && end > text && lg_is_name_char(end[-1])) {
      while (end > text && lg_is_name_char(end[-1])) end--;
      name += 2;
    } else {
      *end++ = *name++;
    }
  }
  *end = '\0';
  return text;
}

const char *lg_spell_name(lg_arena *arena, const lg_die *die) {
  if (lg_starts_with(die->name, "_Z")) return lg_spell_symbol(arena, die->name);
  const char *name = die->linkage ? lg_demangle(arena, die->linkage) : NULL;
  if (name) return name;
  name = normalise(arena, die->name ? die->name : "", true);
  const lg_die *scope = die->scope;
  if (scope && scope->tag == DW_TAG_compile_unit && lg_starts_with(die->linkage, "_ZN")) {
    const char *path, *rest; /* NVRTC gives the namespaces only in the symbol */
    lg_demangle_start(arena, die->linkage, &path, &rest);
    return join(arena, path, name);
  }
  for (int depth = 0; scope && scope->tag != DW_TAG_compile_unit; scope = scope->scope) {
    if (++depth > LG_DWARF_MAX_DEPTH) break;
    if (scope->name) name = join(arena, normalise(arena, scope->name, true), name);
  }
  return name;
}

/* ---- Types ---------------------------------------------------------------------------------- */

const lg_die *lg_next_field(const lg_die *die) {
  while (die && (die->declaration || (die->tag != DW_TAG_member && die->tag != DW_TAG_inheritance)))
    die = die->sibling;
  return die;
}

static bool has_fields(const lg_die *type, const char *const *names) {
  const lg_die *field = lg_next_field(type->child);
  for (; field && *names; field = lg_next_field(field->sibling), names++)
    if (!field->name || strcmp(field->name, *names) != 0) return false;
  return !field && !*names;
}

bool lg_is_named(const lg_die *type, const char *name) {
  const char *at = type->name;
  if (!at) return false;
  size_t length = strcspn(at, "<");
  if (lg_starts_with(at, "_ZN5lugra")) { /* NVRTC 12.4 mangles a type that is in a namespace */
    char *end;
    length = strtoul(at + strlen("_ZN5lugra"), &end, 10);
    at = end;
  }
  return length == strlen(name) && lg_starts_with(at, name);
}

bool lg_is_view(const lg_die *type) {
  return (lg_is_named(type, "view") || lg_is_named(type, "whole")) &&
         has_fields(type, (const char *[]){"data", "shape", "strides", NULL});
}

bool lg_is_early(const lg_die *type) {
  return lg_is_named(type, "early") && has_fields(type, (const char *[]){"data", NULL});
}

static const char *spell(lg_arena *arena, const lg_die *type, const char *name, int depth);

/* Spells lugra::view or lugra::early from its fields, as each compiler names them differently. */
static const char *prelude_name(lg_arena *arena, const lg_die *type, int depth) {
  const lg_die *data = lg_next_field(type->child), *shape = lg_next_field(data->sibling);
  const char *item = spell(arena, data->type ? data->type->type : NULL, "", depth + 1);
  if (!shape)
    return lg_format(arena, "lugra::early<%s>", item + (lg_starts_with(item, "const ") ? 6 : 0));
  const lg_die *axis = shape->type ? shape->type->child : NULL;
  return lg_format(arena, "lugra::%s<%s, %d>", lg_is_named(type, "whole") ? "whole" : "view", item,
                   axis ? (int)axis->value : 0);
}

static const char *type_name(lg_arena *arena, const lg_die *type, int depth) {
  if (!type) return "void";
  if (depth < LG_DWARF_MAX_DEPTH && (lg_is_view(type) || lg_is_early(type)))
    return prelude_name(arena, type, depth);
  const char *name = type->name;
  if (lg_starts_with(name, "_Z")) {
    const char *scope, *at;
    name = lg_demangle_start(arena, name, &scope, &at);
    if (*at == 'I') return lg_format(arena, "%s<...>", name);
    if (strlen(at) > 1) name = NULL; /* what follows is the number of an unnamed type */
  }
  if (!name) return "(unnamed)";
  return type->size == 16 && !strcmp(name, "double") ? "long double"
                                                     : normalise(arena, name, false);
}

/* C declarations read from the name outwards, so `inner` grows at both ends. */
static const char *spell(lg_arena *arena, const lg_die *type, const char *name, int depth) {
  const char *inner = name, *qualifiers = "";
  bool is_const = false, is_volatile = false;
  for (; type && depth < LG_DWARF_MAX_DEPTH; type = type->type, depth++) {
    unsigned tag = type->tag;
    if (tag == DW_TAG_const_type || tag == DW_TAG_volatile_type) {
      *(tag == DW_TAG_const_type ? &is_const : &is_volatile) = true;
      qualifiers = !is_volatile ? "const " : is_const ? "const volatile " : "volatile ";
    } else if (tag == DW_TAG_pointer_type || tag == DW_TAG_reference_type) {
      int length = (int)strlen(qualifiers) - (*qualifiers && !*inner);
      char sign = tag == DW_TAG_pointer_type ? '*' : '&';
      inner = lg_format(arena, "%c%.*s%s", sign, length, qualifiers, inner);
      qualifiers = "";
      is_const = is_volatile = false;
    } else if (tag == DW_TAG_array_type || tag == DW_TAG_subroutine_type) {
      if (*inner == '*' || *inner == '&') inner = lg_format(arena, "(%s)", inner);
      if (tag == DW_TAG_subroutine_type) inner = lg_format(arena, "%s(...)", inner);
      for (const lg_die *axis = type->child; axis; axis = axis->sibling)
        if (axis->tag == DW_TAG_subrange_type)
          inner = lg_format(arena, "%s[%llu]", inner, (unsigned long long)axis->value);
    } else if (tag != DW_TAG_restrict_type) {
      break;
    }
  }
  const char *gap = *inner && *inner != '[' ? " " : "";
  return lg_format(arena, "%s%s%s%s", qualifiers, type_name(arena, type, depth), gap, inner);
}

const char *lg_spell_type(lg_arena *arena, const lg_die *type, const char *name) {
  return spell(arena, type, name, 0);
}
