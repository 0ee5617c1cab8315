/* Describing, copying, freeing and validating a lugra_value. */
#include <inttypes.h>

#include "base/locale.h"
#include "core/memory/memory.h"

lg_text lg_extents_text(const int64_t *extents, int count) {
  lg_text text = {"{"};
  size_t length = 1;
  for (int i = 0; i < count; i++)
    length += snprintf(text.at + length, sizeof text.at - length, "%s%" PRId64, i ? ", " : "",
                       extents[i]);
  text.at[length] = '}';
  return text;
}

lg_text lg_array_text(const lugra_array *array) {
  lg_text text;
  snprintf(text.at, sizeof text.at, "%s %.200s", lugra_dtype_names()[array->layout.dtype],
           lg_extents_text(array->layout.shape, array->layout.rank).at);
  return text;
}

lg_text lg_value_text(const lugra_value *value) {
  LG_USE_C_LOCALE();
  lg_text text = {"nil"};
  char *at = text.at;
  const size_t size = sizeof text.at;
  switch (value->kind) {
  case LUGRA_NIL: break;
  case LUGRA_INTEGER: snprintf(at, size, "%" PRId64, value->as.integer); break;
  case LUGRA_NUMBER:
    /* Use 17 digits if 15 lose something, so that a nearly whole number does not look whole. */
    snprintf(at, size, "%.15g", value->as.number);
    if (strtod(at, NULL) != value->as.number) snprintf(at, size, "%.17g", value->as.number);
    break;
  case LUGRA_BOOLEAN: snprintf(at, size, "%s", value->as.integer ? "true" : "false"); break;
  case LUGRA_NULL: snprintf(at, size, "null"); break;
  case LUGRA_PARAM: snprintf(at, size, "the number parameter '%s'", value->as.param->name); break;
  case LUGRA_LIST: snprintf(at, size, "a table of %d", value->count); break;
  case LUGRA_OTHER: snprintf(at, size, "%s", value->as.text); break;
  case LUGRA_TEXTURE:
    snprintf(at, size, "a texture of %.220s", lg_array_text(value->as.array).at);
    break;
  case LUGRA_TENSOR_MAP: snprintf(at, size, "a tensor map"); break;
  case LUGRA_ARRAY: snprintf(at, size, "an array of %.220s", lg_array_text(value->as.array).at);
  }
  return text;
}

lugra_value lg_value_hold(const lugra_value *value) {
  lugra_value held = *value;
  held.name = NULL;
  if (lg_is_memory(&held)) lugra_retain(held.as.array);
  if (held.kind == LUGRA_PARAM) lugra_retain(held.as.param);
  return held;
}

lugra_status lg_value_copy(const lugra_value *value, lugra_value *copy, lg_substitute *substitute,
                           void *data) {
  *copy = (lugra_value){0};
  if (value->kind == LUGRA_LIST) {
    lugra_value *items = calloc((size_t)value->count + 1, sizeof *items);
    if (!items) return lg_no_memory();
    *copy = lugra_list(items, value->count);
    for (int i = 0; i < value->count; i++)
      LG_TRY(lg_value_copy(&value->as.items[i], &items[i], substitute, data));
  } else if (substitute) {
    LG_TRY(substitute(data, value, copy));
  } else {
    *copy = lg_value_hold(value);
  }
  if (value->name && !(copy->name = strdup(value->name))) return lg_no_memory();
  return LUGRA_OK;
}

void lg_value_free(lugra_value *value) {
  if (lg_is_memory(value)) lugra_release(value->as.array);
  if (value->kind == LUGRA_PARAM) lugra_release(value->as.param);
  if (value->kind == LUGRA_LIST) {
    lugra_value *items = (lugra_value *)value->as.items;
    for (int i = 0; i < value->count; i++) lg_value_free(&items[i]);
    free(items);
  }
  free((char *)value->name);
  *value = (lugra_value){0};
}

/* No type or Lua table may be this deep, so only a list that contains itself is. */
enum { MAX_DEPTH = 4 * LUGRA_MAX_NESTING };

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
  case LUGRA_TEXTURE: return check_member(value->as.texture, LG_A_TEXTURE, "texture");
  case LUGRA_TENSOR_MAP: return check_member(value->as.tensor_map, LG_A_TENSOR_MAP, "tensor_map");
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
