/* Reads a Lua function's options, numbers, strings and shapes, and pushes simple results. */
#include "lua/binding.h"

/* ---- Options -------------------------------------------------------------------------------- */

int ll_find(const char *name, const char *const *names) {
  for (int i = 0; names[i]; i++)
    if (!strcmp(names[i], name)) return i;
  return -1;
}

void ll_refuse_module(lua_State *L, int index) {
  int top = lua_gettop(L);
  if (ll_push_main_module(L) && lua_rawequal(L, index, -1))
    ll_error(L, "call the module's functions with a dot, as in gpu.open(), not with a colon");
  lua_settop(L, top);
}

/* Raises an error that suggests the name that was meant or, if none is close, lists them all. */
static _Noreturn void refuse_name(lua_State *L, const char *what, const char *name,
                                  const char *const *names) {
  lg_text suggestion = lg_suggestion(name, lugra_nearest(name, names));
  if (*suggestion.at) ll_error(L, "unknown %s '%s'%s", what, name, suggestion.at);
  lua_pushfstring(L, "'%s'", names[0]);
  for (int i = 1; names[i]; i++) {
    lua_pushfstring(L, "%s'%s'", names[i + 1] ? ", " : " or ", names[i]);
    lua_concat(L, 2);
  }
  ll_error(L, "unknown %s '%s' (expected %s)", what, name, lua_tostring(L, -1));
}

bool ll_options(lua_State *L, int index, const char *const *names) {
  if (lua_isnoneornil(L, index)) return false;
  if (!lua_istable(L, index))
    ll_error(L, "expected a table of options, got %s", luaL_typename(L, index));
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    if (lua_type(L, -2) != LUA_TSTRING)
      ll_error(L, "options go by name, such as '%s', not by %s", names[0], luaL_typename(L, -2));
    const char *key = lua_tostring(L, -2);
    if (ll_find(key, names) < 0) refuse_name(L, "option", key, names);
  }
  return true;
}

bool ll_option(lua_State *L, int index, const char *name, int type) {
  int found = LUA_TNIL;
  if (lua_istable(L, index))
    found = lua_getfield(L, index, name);
  else
    lua_pushnil(L);
  if (found != LUA_TNIL && found != type)
    ll_error(L, "%s: expected a %s, got %s", name, lua_typename(L, type), lua_typename(L, found));
  return found != LUA_TNIL;
}

bool ll_flag_option(lua_State *L, int index, const char *name, bool otherwise) {
  bool flag = ll_option(L, index, name, LUA_TBOOLEAN) ? lua_toboolean(L, -1) : otherwise;
  lua_pop(L, 1);
  return flag;
}

lua_Integer ll_integer_option(lua_State *L, int index, const char *name, lua_Integer least,
                              lua_Integer most, lua_Integer otherwise) {
  lua_Integer value = otherwise;
  if (ll_option(L, index, name, LUA_TNUMBER)) {
    value = ll_integer(L, -1, name);
    if (value < least || value > most)
      ll_error(L, "%s: expected an integer from %I to %I, got %I", name, least, most, value);
  }
  lua_pop(L, 1);
  return value;
}

/* ---- Plain arguments ------------------------------------------------------------------------ */

lua_Integer ll_integer(lua_State *L, int index, const char *what) {
  int whole = 0;
  lua_Integer value = lua_type(L, index) == LUA_TNUMBER ? lua_tointegerx(L, index, &whole) : 0;
  if (whole) return value;
  if (lua_type(L, index) == LUA_TNUMBER)
    ll_error(L, "%s: expected an integer, got %f", what, lua_tonumber(L, index));
  ll_error(L, "%s: expected an integer, got %s", what, luaL_typename(L, index));
}

const char *ll_string(lua_State *L, int index, const char *what) {
  if (lua_type(L, index) != LUA_TSTRING)
    ll_error(L, "%s: expected a string, got %s", what, luaL_typename(L, index));
  size_t length;
  const char *text = lua_tolstring(L, index, &length);
  if (strlen(text) != length)
    ll_error(L, "%s: expected text with no NUL bytes, such as UTF-8", what);
  return text;
}

int ll_choice(lua_State *L, int index, const char *what, const char *const *names) {
  const char *name = ll_string(L, index, what);
  int found = ll_find(name, names);
  if (found < 0) refuse_name(L, what, name, names);
  return found;
}

int ll_shape(lua_State *L, int index, int64_t shape[LUGRA_MAX_RANK]) {
  if (!lua_istable(L, index)) {
    shape[0] = ll_integer(L, index, "shape");
    return 1;
  }
  index = lua_absindex(L, index);
  int rank = 0;
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1))
    if (++rank > LUGRA_MAX_RANK) ll_error(L, "an array has at most %d axes", LUGRA_MAX_RANK);
  for (int axis = 0; axis < rank; axis++) {
    lua_rawgeti(L, index, axis + 1);
    shape[axis] = ll_integer(L, -1, "shape");
    lua_pop(L, 1);
  }
  return rank;
}

/* ---- Results -------------------------------------------------------------------------------- */

void ll_push_value(lua_State *L, lugra_value value) {
  if (value.kind == LUGRA_NUMBER)
    lua_pushnumber(L, value.as.number);
  else if (value.kind == LUGRA_BOOLEAN)
    lua_pushboolean(L, (int)value.as.integer);
  else
    lua_pushinteger(L, value.as.integer);
}

void ll_push_extents(lua_State *L, const int64_t *extents, int count) {
  lua_createtable(L, count, 0);
  for (int i = 0; i < count; i++) {
    lua_pushinteger(L, extents[i]);
    lua_rawseti(L, -2, i + 1);
  }
}

void ll_set_integer(lua_State *L, const char *name, lua_Integer value) {
  lua_pushinteger(L, value);
  lua_setfield(L, -2, name);
}

void ll_set_string(lua_State *L, const char *name, const char *value) {
  lua_pushstring(L, value);
  lua_setfield(L, -2, name);
}
