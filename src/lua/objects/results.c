/* The module "lugra.native.results", which lua/types/native/results.lua describes. */
#include "core/graph/results.h"

#include "lua/objects/objects.h"

static int results_param(lua_State *L) {
  const char *name = ll_string(L, 3, "name"), *param;
  LL_RETRY(
      L, lg_result_param(ll_object(L, 1, &ll_recorder), ll_object(L, 2, &ll_array), name, &param));
  lua_pushstring(L, param);
  return 1;
}

static int results_view(lua_State *L) {
  ll_check(L, 2, &ll_array);
  lugra_array **view = ll_push_empty(L, &ll_array, 2);
  ll_raise_if(L, lg_result_view(ll_object(L, 1, &ll_array), ll_object(L, 2, &ll_array), view));
  return 1;
}

int ll_open_results(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"param", results_param}, {"view", results_view}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
