/* Lines of Lua for the checker and the profiler: where work comes from, and where a kernel is. */
#include <stdio.h>

#include "lua/binding.h"

/* ---- Where work comes from ------------------------------------------------------------------ */

enum { MAX_COROUTINES = 256 }; /* Lua nests fewer */

static lua_State *pop_if_running(lua_State *L) {
  lua_State *thread = lua_tothread(L, -1);
  lua_Debug frame;
  lua_pop(L, 1);
  return thread && thread != L && lua_status(thread) == LUA_OK && lua_getstack(thread, 0, &frame)
             ? thread
             : NULL;
}

/* The coroutine that a thread waits for, or NULL. coroutine.resume has it as its first argument,
 * and a function from coroutine.wrap as its upvalue. Asking thus costs a launch nothing. */
static lua_State *resumed_by(lua_State *L) {
  lua_Debug frame;
  if (!lua_getstack(L, 0, &frame) || !lua_checkstack(L, 2)) return NULL;
  lua_getinfo(L, "f", &frame);
  bool native = lua_iscfunction(L, -1);
  lua_State *thread = native && lua_getupvalue(L, -1, 1) ? pop_if_running(L) : NULL;
  lua_pop(L, 1);
  return native && !thread && lua_getlocal(L, &frame, 1) ? pop_if_running(L) : thread;
}

/* A coroutine that only lugra's own code runs in takes the line of the one that resumed it. */
void lugra_lua_where(void *data, char *text, size_t size) {
  lua_State *L = data;
  if (!text || !size) return;
  *text = '\0';
  for (int depth = 0; L && depth < MAX_COROUTINES; depth++, L = resumed_by(L)) {
    lua_Debug frame;
    if (ll_user_frame(L, &frame)) snprintf(text, size, "%s:%d", frame.short_src, frame.currentline);
  }
}

/* ---- Where a kernel is ---------------------------------------------------------------------- */

static bool has_name(lua_State *L) {
  int options = lua_istable(L, 4) ? 4 : 3;
  if (!lua_istable(L, options)) return false;
  bool named = lua_getfield(L, options, "name") != LUA_TNIL;
  lua_pop(L, 1);
  return named;
}

/* Puts a #line before the source at 2, if that is written in a script. */
static void place_source(lua_State *L) {
  static const char mark[] = "\xef\xbb\xbf";
  if (!lugra_checking() || lua_type(L, 2) != LUA_TSTRING || has_name(L) ||
      !strncmp(lua_tostring(L, 2), mark, strlen(mark)))
    return;
  int top = lua_gettop(L);
  ll_require(L, "lugra.internal.locate");
  lua_pushvalue(L, 2);
  if (lua_pcall(L, 1, 2, 0) == LUA_OK && lua_isstring(L, -2)) {
    int line = (int)lua_tointeger(L, -1);
    const char *file = luaL_gsub(L, lua_tostring(L, -2), "\\", "\\\\");
    lua_pushfstring(L, "#line %d \"%s\"\n", line, luaL_gsub(L, file, "\"", "\\\""));
    lua_pushvalue(L, 2);
    lua_concat(L, 2);
    lua_replace(L, 2);
  }
  lua_settop(L, top);
}

int ll_placed_compile(lua_State *L) {
  place_source(L);
  return ll_context_compile(L);
}

int ll_placed_kernel(lua_State *L) {
  place_source(L);
  return ll_context_kernel(L);
}
