/* The module: its functions in C, and those in lua/, which load when they are first named. */
#include "lua/embed/embed.h"
#include "lua/io/io.h"
#include "lua/operation/operation.h"

enum { MAX_OPTIONS = 32 };

/* ---- Modules in Lua ------------------------------------------------------------------------- */

/* The modules that are written in C. lua/types/native describes them. */
static const luaL_Reg natives[] = {{"lugra.native.io", ll_open_io},
                                   {"lugra.native.library", ll_open_library},
                                   {"lugra.native.results", ll_open_results},
                                   {"lugra.native.tags", ll_open_tags},
                                   {NULL, NULL}};

static int load_operation(lua_State *L) {
  const char *name = lua_type(L, 2) == LUA_TSTRING ? lua_tostring(L, 2) : ".";
  if (!ll_operation(L, name)) return 0;
  lua_pushvalue(L, -1);
  lua_setfield(L, 1, name);
  return 1;
}

/* ---- For those who write operations --------------------------------------------------------- */

static int gpu_type(lua_State *L) {
  const ll_class *class = ll_class_of(L, 1);
  lua_pushstring(L, class ? class->name : NULL);
  return 1;
}

static int gpu_error(lua_State *L) { ll_error(L, "%s", luaL_checkstring(L, 1)); }

static int gpu_options(lua_State *L) {
  const char *names[MAX_OPTIONS + 1] = {NULL};
  luaL_checktype(L, 2, LUA_TTABLE);
  int count = 0;
  for (; lua_rawgeti(L, 2, count + 1) != LUA_TNIL; lua_pop(L, 1)) {
    luaL_argcheck(L, count < MAX_OPTIONS, 2, "too many names");
    names[count++] = ll_string(L, -1, "names");
  }
  luaL_argcheck(L, count, 2, "no names");
  ll_options(L, 1, names);
  return 0;
}

static int gpu_sizeof(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)lugra_dtype_size(ll_choice(L, 1, "type", lugra_dtype_names())));
  return 1;
}

/* ---- Opening -------------------------------------------------------------------------------- */

static const luaL_Reg functions[] = {{"devices", ll_devices},
                                     {"open", ll_open},
                                     {"world", ll_open_world},
                                     {"cubin", ll_cubin},
                                     {"matmul", ll_matmul},
                                     {"mark", ll_mark},
                                     {"range", ll_range},
                                     {"type", gpu_type},
                                     {"error", gpu_error},
                                     {"options", gpu_options},
                                     {"sizeof", gpu_sizeof},
                                     {"operation", ll_define_operation},
                                     {"contexts", ll_contexts},
                                     {"cache_folder", ll_cache_folder},
                                     {NULL, NULL}};

int luaopen_lugra(lua_State *L) {
  if (!ll_expect_lua(L)) return 0;
  if (ll_push_main_module(L)) return 1;
  ll_register_classes(L);

  luaL_newlib(L, functions);
  ll_set_string(L, "version", LUGRA_VERSION);
  lua_pushlightuserdata(L, NULL);
  lua_setfield(L, -2, "null");
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, load_operation);
  lua_setfield(L, -2, "__index");
  lua_setmetatable(L, -2);

  ll_set_main_module(L, natives);
  return 1;
}
