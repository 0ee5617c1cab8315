/* Converts Lua values, and tables of them, to the core's lugra_value. */
#include "lua/objects/texture.h"

enum { MAX_VALUES = 1 << 20 };

static lugra_value other(const char *text) {
  return (lugra_value){.kind = LUGRA_OTHER, .as.text = text};
}

static inline lugra_value convert_number(lua_State *L, int index) {
  return lua_isinteger(L, index) ? lugra_integer(lua_tointeger(L, index))
                                 : lugra_number(lua_tonumber(L, index));
}

static inline lugra_value of_handle(const ll_handle *handle, lugra_kind kind, const char *closed) {
  return handle->object ? (lugra_value){.kind = kind, .as.array = handle->object} : other(closed);
}

/* Returns the userdata at `index` if it has a handle's size. Its class then says if it is one. */
static inline const ll_handle *as_handle(lua_State *L, int index) {
  return lua_rawlen(L, index) == sizeof(ll_handle) ? lua_touserdata(L, index) : NULL;
}

static lugra_value convert_handle(lua_State *L, int index) {
  const ll_handle *handle = as_handle(L, index);
  const ll_class *class = handle ? handle->class : NULL;
  if (class == &ll_array) return of_handle(handle, LUGRA_ARRAY, "a closed array");
  if (class == &ll_texture) return of_handle(handle, LUGRA_TEXTURE, "a closed texture");
  if (class == &ll_param) return of_handle(handle, LUGRA_PARAM, "a closed parameter");
  if (class == &ll_tensor_map) return of_handle(handle, LUGRA_TENSOR_MAP, "a closed tensor map");
  return other("a userdata that is not an array");
}

static lugra_value convert(lua_State *L, int index, int type) {
  switch (type) {
  case LUA_TNUMBER: return convert_number(L, index);
  case LUA_TUSERDATA: return convert_handle(L, index);
  case LUA_TBOOLEAN:
    return (lugra_value){.kind = LUGRA_BOOLEAN, .as.integer = lua_toboolean(L, index)};
  case LUA_TLIGHTUSERDATA:
    return lua_touserdata(L, index) ? other("a light userdata") : (lugra_value){.kind = LUGRA_NULL};
  case LUA_TSTRING: return other("a string");
  case LUA_TTABLE: return other("a table");
  case LUA_TFUNCTION: return other("a function");
  case LUA_TTHREAD: return other("a coroutine");
  default: return (lugra_value){.kind = LUGRA_NIL};
  }
}

lugra_value ll_value(lua_State *L, int index) { return convert(L, index, lua_type(L, index)); }

/* Storage for a tree of values. While `values` is NULL, the conversion only counts them. */
typedef struct storage {
  lugra_value *values;
  int used, size;
} storage;

/* Returns NULL, or why a table cannot be converted. The caller must then reset the stack. */
static const char *convert_tree(lua_State *L, int index, storage *s, int slot, int depth) {
  if (!lua_istable(L, index)) {
    if (s->values) s->values[slot] = ll_value(L, index);
    return NULL;
  }
  if (depth == LUGRA_MAX_NESTING) return "tables that nest too deeply";
  int count = 0, positions = 0;
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1), count++)
    positions += lua_type(L, -2) != LUA_TSTRING;
  int first = s->used, named = first + positions;
  if (count > s->size - s->used) return "a table with too many items";
  s->used += count;
  if (s->values) s->values[slot] = lugra_list(s->values + first, count);

  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    bool has_name = lua_type(L, -2) == LUA_TSTRING;
    lua_Integer position = lua_isinteger(L, -2) ? lua_tointeger(L, -2) : 0;
    if (!has_name && (position < 1 || position > positions))
      return "a table with gaps or stray keys";
    int item = has_name ? named++ : first + (int)position - 1;
    const char *reason = convert_tree(L, lua_gettop(L), s, item, depth + 1);
    if (reason) return reason;
    if (has_name && s->values) s->values[item].name = lua_tostring(L, -2);
  }
  return NULL;
}

static void convert_each(lua_State *L, int first, int count, storage *s) {
  int top = lua_gettop(L);
  for (int i = 0; i < count; i++) {
    const char *reason = convert_tree(L, first + i, s, i, 0);
    if (!reason) continue;
    lua_settop(L, top);
    if (s->values) s->values[i] = other(reason);
  }
}

/* The fast path for a small, flat table with string keys, such as a launch's size. */
static bool convert_flat(lua_State *L, int index, lugra_value *plain) {
  int count = 0;
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    int type = lua_type(L, -1);
    if (type == LUA_TTABLE || lua_type(L, -2) != LUA_TSTRING || ++count == LL_PLAIN_VALUES) {
      lua_pop(L, 2);
      return false;
    }
    plain[count] = convert(L, -1, type);
    plain[count].name = lua_tostring(L, -2);
  }
  plain[0] = lugra_list(plain + 1, count);
  return true;
}

static const lugra_value *convert_trees(lua_State *L, int first, int count, lugra_value *plain) {
  if (count == 1 && convert_flat(L, first, plain)) return plain;
  luaL_checkstack(L, 2 * LUGRA_MAX_NESTING + LUA_MINSTACK, NULL);
  storage s = {NULL, count, MAX_VALUES};
  convert_each(L, first, count, &s);
  int size = s.used;
  s = (storage){size > LL_PLAIN_VALUES ? lua_newuserdatauv(L, size * sizeof *plain, 0) : plain,
                count, size};
  convert_each(L, first, count, &s);
  return s.values;
}

__attribute__((hot, noinline)) const lugra_value *ll_operands(lua_State *L, int first, int count,
                                                              lugra_value plain[LL_PLAIN_VALUES]) {
  if (count > LL_PLAIN_VALUES) return convert_trees(L, first, count, plain);
  for (int i = 0; i < count; i++) {
    int type = lua_type(L, first + i);
    const ll_handle *handle = type == LUA_TUSERDATA ? as_handle(L, first + i) : NULL;
    if (type == LUA_TTABLE) return convert_trees(L, first, count, plain);
    if (type == LUA_TNUMBER)
      plain[i] = convert_number(L, first + i);
    else if (handle && handle->class == &ll_array && handle->object)
      plain[i] = lugra_operand(handle->object);
    else if (handle && handle->class == &ll_texture && handle->object)
      plain[i] = lugra_texture_operand(handle->object);
    else
      plain[i] = convert(L, first + i, type);
  }
  return plain;
}

const lugra_value *ll_values(lua_State *L, int first, int count,
                             lugra_value plain[LL_PLAIN_VALUES]) {
  const lugra_value *values = ll_operands(L, first, count, plain);
  for (int i = 0; i < count; i++)
    if (values[i].kind == LUGRA_OTHER && lua_istable(L, first + i))
      ll_error(L, "expected a list or a table of names, got %s", values[i].as.text);
  return values;
}

lugra_value ll_field(const lugra_value *list, const char *name) {
  lugra_value found = {.kind = LUGRA_NIL};
  for (int i = 0; list->kind == LUGRA_LIST && i < list->count; i++)
    if (list->as.items[i].name && !strcmp(list->as.items[i].name, name)) found = list->as.items[i];
  found.name = NULL;
  return found;
}
