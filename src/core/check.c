#include "core/check.h"

/* Deeper than any type or any table from Lua, so that only a list that holds itself gets there. */
enum { MAX_DEPTH = 4 * LUGRA_MAX_NESTING };

static const char *kind_text(lg_kind kind) {
  static const char *const texts[] = {
      "a context", "an array",    "a module", "a kernel", "a launcher", "a stream", "an event",
      "a graph",   "a parameter", "a world",  "a buffer", "a queue",    "a pointer"};
  unsigned index = (unsigned)kind - LG_A_CONTEXT;
  return index < (unsigned)LG_COUNT(texts) ? texts[index] : "no object of lugra's";
}

void lg_refuse(const void *pointer, lg_kind kind, const char *function, const char *name) {
  lg_set_error("%s: %s: expected %s, got %s", function, name, kind_text(kind),
               pointer ? kind_text(((const lg_object *)pointer)->kind) : "NULL");
}

static lugra_status check_member(const void *member, lg_kind kind, const char *name) {
  if (lg_is(member, kind)) return LUGRA_OK;
  lg_refuse(member, kind, "lugra_value", name);
  return LUGRA_INVALID;
}

static lugra_status check_value(const lugra_value *value, int depth) {
  switch (value->kind) {
  case LUGRA_NIL:
  case LUGRA_INTEGER:
  case LUGRA_NUMBER:
  case LUGRA_BOOLEAN:
  case LUGRA_NULL: return LUGRA_OK;
  case LUGRA_ARRAY: return check_member(value->as.array, LG_AN_ARRAY, "array");
  case LUGRA_PARAM: return check_member(value->as.param, LG_A_PARAM, "param");
  case LUGRA_OTHER: return check_member(value->as.text, LG_A_POINTER, "text");
  case LUGRA_LIST:
    if (value->count < 0) return lg_invalid("lugra_value: a list of %d items", value->count);
    if (depth == MAX_DEPTH) return lg_invalid("lugra_value: lists are nested too deeply");
    if (value->count) LG_TRY(check_member(value->as.items, LG_A_POINTER, "items"));
    for (int i = 0; i < value->count; i++) LG_TRY(check_value(&value->as.items[i], depth + 1));
    return LUGRA_OK;
  }
  return lg_invalid("lugra_value: unknown kind %d", value->kind);
}

lugra_status lg_check_values(const lugra_value *values, int count) {
  for (int i = 0; i < count; i++) LG_TRY(check_value(&values[i], 0));
  return LUGRA_OK;
}
