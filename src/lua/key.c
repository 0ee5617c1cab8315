/* gpu.key: one number for all that an operation's choice of kernel can depend on. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "lua/binding.h"

enum { MATCHED_ALIGNMENT = 16, FIRST_ARRAY = 1 };

static uint64_t mix(uint64_t key, const void *data, size_t size) {
  return XXH3_64bits_withSeed(data, size, key);
}

static uint64_t mix_string(lua_State *L, int index, uint64_t key) {
  size_t length;
  const char *text = lua_tolstring(L, index, &length);
  return mix(key + LUA_TSTRING, text, length);
}

static uint64_t mix_array(const lugra_array *array, uint64_t key) {
  const lugra_layout *layout = lugra_array_layout(array);
  size_t alignment = lugra_array_alignment(array), size = layout->rank * sizeof(int64_t);
  if (alignment > MATCHED_ALIGNMENT) alignment = MATCHED_ALIGNMENT;
  int64_t words[2 + 2 * LUGRA_MAX_RANK];
  words[0] = (intptr_t)lugra_context_of(array);
  words[1] = (int64_t)alignment << 8 | layout->dtype;
  for (int axis = 0; axis < layout->rank; axis++) {
    words[2 + 2 * axis] = layout->shape[axis];
    words[3 + 2 * axis] = layout->strides[axis];
  }
  return mix(key, words, 2 * (sizeof *words + size));
}

/* A number counts by its value if `exact`, and otherwise only as an integer or a float. */
static uint64_t mix_value(lua_State *L, int index, int type, bool exact, uint64_t key,
                          bool *found) {
  if (type == LUA_TSTRING) return mix_string(L, index, key);
  lugra_value value = ll_value(L, index);
  if (value.kind == LUGRA_ARRAY) {
    if (!*found) lua_copy(L, index, FIRST_ARRAY);
    *found = true;
    return mix_array(value.as.array, key);
  }
  if (value.kind == LUGRA_PARAM) value = lugra_param_value(value.as.param);
  bool counts = value.kind == LUGRA_BOOLEAN || (exact && type == LUA_TNUMBER);
  int64_t words[] = {type << 8 | value.kind, counts ? value.as.integer : 0};
  return mix(key, words, sizeof words);
}

/* A sum, as the order of a table's keys is not its own. */
static uint64_t mix_table(lua_State *L, int index, uint64_t key, bool *found) {
  if (lua_getmetatable(L, index)) ll_error(L, "expected a table with no metatable");
  uint64_t sum = 0;
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    uint64_t name = lua_type(L, -2) == LUA_TSTRING ? mix_string(L, -2, 0) : 0;
    sum += mix_value(L, -1, lua_type(L, -1), false, name, found);
  }
  return mix(key + LUA_TTABLE, &sum, sizeof sum);
}

int ll_key(lua_State *L) {
  int count = lua_gettop(L);
  uint64_t key = 0;
  bool found = false;
  /* The first argument is read before any array takes its slot. */
  if (lua_istable(L, FIRST_ARRAY)) ll_error(L, "key: expected a name first, got a table");
  for (int i = 1; i <= count; i++) {
    int type = lua_type(L, i);
    key = type == LUA_TTABLE ? mix_table(L, i, key, &found)
                             : mix_value(L, i, type, true, key, &found);
  }
  lua_pushinteger(L, (lua_Integer)key);
  if (!found) return 1;
  ll_push_context(L);
  lua_copy(L, -1, count + 2);
  lua_settop(L, count + 2);
  return 2;
}
