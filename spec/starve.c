/* A Lua host whose allocator fails on request. It runs the script named, which drives it. */
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/core.h"
#include "lua/binding.h"

/* The next `granted` requests succeed, and then `refused` fail. */
typedef struct ration {
  lua_Integer granted, refused;
} ration;

static void *allocate(void *data, void *block, size_t old_size, size_t size) {
  ration *left = data;
  if (!size) {
    free(block);
    return NULL;
  }
  bool grows = !block || size > old_size;
  if (grows && left->refused && left->granted-- <= 0) {
    left->refused--;
    return NULL;
  }
  return realloc(block, size);
}

/* Calls the function on top of the stack on this ration. Returns whether it ran short. */
static bool call_on(lua_State *L, ration allowed, int *status) {
  void *data;
  lua_getallocf(L, &data);
  ration *left = data;
  *left = allowed;
  *status = lua_pcall(L, 0, 0, 0);
  bool ran_short = left->refused < allowed.refused;
  *left = (ration){0};
  return ran_short;
}

/* starve(granted, refused, fn) returns whether `fn` ran short, and its error if it raised one. */
static int starve(lua_State *L) {
  ration allowed = {luaL_checkinteger(L, 1), luaL_checkinteger(L, 2)};
  int status;
  lua_settop(L, 3);
  lua_pushboolean(L, call_on(L, allowed, &status));
  lua_insert(L, 3);
  return status == LUA_OK ? 1 : 2;
}

/* census(ctx) returns how many objects hold the context, and whether no call is left unfinished. */
static int census(lua_State *L) {
  const ll_handle *handle = ll_check(L, 1, &ll_context);
  const ll_scope *scope = handle->scope;
  lugra_context *context = handle->object;
  lua_pushinteger(L, (lua_Integer)context->object.references);
  lua_pushboolean(L, !scope->recording && !scope->quiet && !scope->callbacks && !context->hosting &&
                         scope->stream == lugra_context_stream(context));
  return 2;
}

static int open_lugra(lua_State *L) {
  luaL_requiref(L, "lugra", luaopen_lugra, false);
  return 1;
}

/* Starves the opening of the module until it succeeds, so that the script gets what that leaves. */
static bool run(lua_State *L, const char *script) {
  luaL_openlibs(L);
  lua_register(L, "starve", starve);
  lua_register(L, "census", census);
  int status = LUA_ERRMEM;
  for (lua_Integer granted = 0; status == LUA_ERRMEM; granted++) {
    lua_settop(L, 0);
    lua_pushcfunction(L, open_lugra);
    call_on(L, (ration){granted, LUA_MAXINTEGER}, &status);
  }
  return status == LUA_OK && !luaL_dofile(L, script);
}

int main(int count, char **arguments) {
  ration left = {0};
  lua_State *L = count == 2 ? lua_newstate(allocate, &left) : NULL;
  if (!L) return EXIT_FAILURE;
  bool passed = run(L, arguments[1]);
  if (!passed) fprintf(stderr, "%s\n", lua_tostring(L, -1));
  lua_close(L);
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
