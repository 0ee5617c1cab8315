/* What gpu.tune needs: to find the context that a function works on, to undo that work, and a place
 * for its choices. */
#include <limits.h>

#include "lua/binding.h"

static const char contexts_key;

/* Pushes the table whose weak keys are the contexts that this state has opened. */
static void push_contexts(lua_State *L) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &contexts_key) == LUA_TTABLE) return;
  lua_pop(L, 1);
  lua_newtable(L);
  lua_newtable(L);
  ll_set_string(L, "__mode", "k");
  lua_setmetatable(L, -2);
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &contexts_key);
}

void ll_note_context(lua_State *L, int index) {
  index = lua_absindex(L, index);
  push_contexts(L);
  lua_pushvalue(L, index);
  lua_pushboolean(L, true);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

int ll_contexts(lua_State *L) {
  lua_settop(L, 0);
  lua_newtable(L);
  push_contexts(L);
  lua_Integer count = 0;
  for (lua_pushnil(L); lua_next(L, 2); lua_settop(L, 3)) {
    lua_pushvalue(L, 3);
    if (ll_test(L, 3, &ll_context)->object) lua_rawseti(L, 1, ++count);
  }
  lua_settop(L, 1);
  return 1;
}

int ll_cache_folder(lua_State *L) {
  char path[PATH_MAX];
  lua_pushstring(L, lugra_cache_folder(path, sizeof path) ? NULL : path);
  return 1;
}

int ll_graph_snapshot(lua_State *L) {
  ll_not_recording(L, ll_check(L, 1, &ll_graph)->scope, "take a snapshot");
  lugra_graph **undo = (lugra_graph **)&ll_push(L, &ll_graph, 1)->object;
  lua_newtable(L); /* it has no host nodes */
  lua_setiuservalue(L, -2, LL_EXTRA);
  LL_RETRY(L, lugra_graph_snapshot(ll_object(L, 1, &ll_graph), undo));
  return 1;
}
