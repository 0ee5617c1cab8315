/* Moving arrays to and from files. */
#include "lua/binding.h"

int ll_open_io(lua_State *L) {
  lua_newtable(L);
  return 1;
}

int ll_context_load(lua_State *L) {
  ll_check(L, 1, &ll_context);
  ll_require(L, "lugra.internal.load");
  lua_insert(L, 1);
  lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
  return lua_gettop(L);
}
