/* What gpu.tune needs from C: a folder for its choices, and a way to undo the timed work. */
#include "lua/objects/objects.h"

int ll_cache_folder(lua_State *L) {
  char path[PATH_MAX];
  lua_pushstring(L, lugra_cache_folder(path, sizeof path) ? NULL : path);
  return 1;
}

int ll_graph_snapshot(lua_State *L) {
  ll_outside_recording(L, &ll_graph, "take a snapshot");
  ll_options(L, 2, (const char *[]){"cautious", NULL});
  bool cautious = ll_flag_option(L, 2, "cautious", false);
  lugra_graph **undo = ll_push_empty(L, &ll_graph, 1);
  LL_RETRY(L, (cautious ? lugra_graph_cautious_snapshot : lugra_graph_snapshot)(
                  ll_object(L, 1, &ll_graph), undo));
  return 1;
}
