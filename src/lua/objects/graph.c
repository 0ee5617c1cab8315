/* The class of graphs: recording one from a function, launching it and describing it. A graph's
 * LL_EXTRA is its table of host functions (see host_node.c), or nil if it was not recorded here. */
#include "lua/objects/objects.h"

/* ---- Recording ------------------------------------------------------------------------------ */

/* The stack slots of ctx:graph. The body's results come after them. */
enum { CONTEXT = 1, BODY, OPTIONS, GRAPH, RECORDER };

/* Marks each array that the body returned, also inside tables, as an output of the graph. The graph
 * is at index 1, and the results start at index 3. */
static void mark_outputs(lua_State *L) {
  int top = lua_gettop(L), pending = top + 1, seen = top + 2, value = top + 3;
  lua_Integer count = 0;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_newtable(L);
  lua_newtable(L);
  for (int i = 3; i <= top; i++) {
    lua_pushvalue(L, i);
    lua_rawseti(L, pending, ++count);
  }
  for (; count; lua_settop(L, seen)) {
    lua_rawgeti(L, pending, count--);
    const ll_handle *array = ll_test(L, value, &ll_array);
    if (array)
      LL_RETRY(L, array->object ? lugra_graph_output(ll_object(L, 1, &ll_graph), array->object)
                                : LUGRA_OK);
    if (!lua_istable(L, value) || lua_rawgetp(L, seen, lua_topointer(L, value)) != LUA_TNIL)
      continue;
    lua_pushvalue(L, value);
    lua_rawsetp(L, seen, lua_topointer(L, value));
    for (lua_pushnil(L); lua_next(L, value);) {
      lua_rawseti(L, pending, ++count);
      lua_pushvalue(L, -1);
      lua_rawseti(L, pending, ++count);
    }
  }
  lua_settop(L, top);
}

/* Runs in protected mode. It takes the graph, recorder and body, and returns the body's results. */
static int record(lua_State *L) {
  lua_pushvalue(L, 2);
  lua_call(L, 1, LUA_MULTRET);
  int top = lua_gettop(L);
  mark_outputs(L);
  ll_extra_table(L, 2, "deferred");
  for (int i = 1; lua_rawgeti(L, top + 1, i) != LUA_TNIL; i++) {
    lua_pushvalue(L, 2);
    lua_call(L, 1, 0);
  }
  lua_settop(L, top);

  /* If the temporaries do not fit, collect garbage before making parallel branches share memory. */
  lugra_graph *graph = ll_object(L, 1, &ll_graph);
  if (lugra_graph_finish(graph, false)) {
    lua_gc(L, LUA_GCCOLLECT);
    LL_RETRY(L, lugra_graph_finish(graph, true));
  }
  return top - 2;
}

int ll_context_graph(lua_State *L) {
  ll_scope *scope = ll_check(L, CONTEXT, &ll_context)->scope;
  luaL_checktype(L, BODY, LUA_TFUNCTION);
  lua_settop(L, OPTIONS);
  ll_options(L, OPTIONS, (const char *[]){"infer", "name", NULL});
  lugra_graph_desc desc = {.explicit_edges = !ll_flag_option(L, OPTIONS, "infer", true)};
  ll_pace(L, ll_check(L, CONTEXT, &ll_context)->scope);
  ll_pace_objects(L);
  ll_handle *graph = ll_push(L, &ll_graph, CONTEXT), *recorder = ll_push(L, &ll_recorder, CONTEXT);
  ll_extra_table(L, RECORDER, "host_functions");
  lua_setiuservalue(L, GRAPH, LL_EXTRA);
  ll_raise_if(L, lugra_graph_create(ll_object(L, CONTEXT, &ll_context), &desc,
                                    (lugra_graph **)&graph->object));
  ll_name_option(L, OPTIONS, GRAPH);
  recorder->object = lugra_retain(graph->object);

  ll_get_scoped(L, CONTEXT, LL_SCOPE_RECORDER);
  lua_pushvalue(L, RECORDER);
  ll_set_scoped(L, CONTEXT, LL_SCOPE_RECORDER);
  ll_outer_recording outer = ll_begin_recording(L, scope, graph->object);
  lua_pushcfunction(L, record);
  lua_pushvalue(L, GRAPH);
  lua_pushvalue(L, RECORDER);
  lua_pushvalue(L, BODY);
  int status = ll_pcall(L, 3, LUA_MULTRET);
  ll_end_recording(scope, outer);
  ll_close(recorder);

  /* The results may have filled the stack, and dropping the recorder makes room. */
  lua_remove(L, RECORDER);
  lua_rotate(L, RECORDER, -1);
  ll_set_scoped(L, CONTEXT, LL_SCOPE_RECORDER);
  if (status == LUA_OK) return lua_gettop(L) - OPTIONS;
  ll_close(graph);
  ll_rethrow(L, "ctx:graph");
}

/* ---- Launching ------------------------------------------------------------------------------ */

/* The stack slots of graph:launch. */
enum { PARAMS = 2, FUNCTIONS };

/* A graph launched in a recording becomes a child, so its parent needs its host functions. */
static void share_host_functions(lua_State *L) {
  ll_get_scoped(L, 1, LL_SCOPE_RECORDER);
  ll_extra_table(L, FUNCTIONS + 1, "host_functions");
  ll_copy_host_functions(L, FUNCTIONS, FUNCTIONS + 2);
  lua_settop(L, FUNCTIONS);
}

static lugra_status launch(lua_State *L) {
  lugra_value plain[LL_PLAIN_VALUES];
  const lugra_value *params = ll_values(L, PARAMS, 1, plain);
  const ll_handle *self = ll_check(L, 1, &ll_graph);
  return ll_launch_graph(L, self->scope, FUNCTIONS, ll_queue(L, self->scope), self->object,
                         *params);
}

static int graph_launch(lua_State *L) {
  const ll_scope *scope = ll_check(L, 1, &ll_graph)->scope;
  lua_settop(L, PARAMS);
  if (!lua_isnil(L, PARAMS) && !lua_istable(L, PARAMS))
    ll_error(L, "expected a table of parameters, got %s", luaL_typename(L, PARAMS));
  lua_getiuservalue(L, 1, LL_EXTRA);
  if (ll_recording(L, scope)) share_host_functions(L);
  LL_RETRY(L, launch(L));
  return 0;
}

/* ---- Describing ----------------------------------------------------------------------------- */

static lugra_graph_info info_of(lua_State *L) {
  lugra_graph_info info;
  LL_RETRY(L, lugra_graph_describe(ll_object(L, 1, &ll_graph), &info));
  return info;
}

static int graph_info(lua_State *L) {
  lugra_graph_info info = info_of(L);
  lua_createtable(L, 0, 6);
  ll_set_integer(L, "nodes", info.nodes);
  ll_set_integer(L, "edges", info.edges);
  ll_set_integer(L, "depth", info.depth);
  ll_set_integer(L, "bytes", (lua_Integer)info.bytes);
  ll_set_integer(L, "programmatic", info.programmatic);
  ll_set_integer(L, "builds", info.builds);
  return 1;
}

static void push_param(lua_State *L, int index) {
  lua_createtable(L, 0, 4);
  lugra_value value = lugra_graph_param_at(ll_object(L, 1, &ll_graph), index);
  /* A finaliser may close the graph, so nothing that it owns is used after an allocation. */
  bool is_texture = value.kind == LUGRA_TEXTURE, is_array = is_texture || value.kind == LUGRA_ARRAY;
  lugra_layout layout = is_texture ? *lugra_texture_layout(value.as.texture)
                        : is_array ? *lugra_array_layout(value.as.array)
                                   : (lugra_layout){0};
  ll_set_string(L, "name", value.name);
  ll_set_string(L, "kind",
                is_texture                             ? "texture"
                : is_array || value.kind == LUGRA_NULL ? "array"
                                                       : "number");
  if (is_array) {
    ll_set_string(L, "dtype", lugra_dtype_names()[layout.dtype]);
    ll_push_extents(L, layout.shape, layout.rank);
  } else if (value.kind == LUGRA_NULL) {
    return;
  } else {
    ll_push_value(L, value);
  }
  lua_setfield(L, -2, is_array ? "shape" : "value");
}

static int graph_params(lua_State *L) {
  ll_check(L, 1, &ll_graph);
  lua_newtable(L);
  for (int i = 0; lugra_graph_param_at(ll_object(L, 1, &ll_graph), i).name; i++) {
    push_param(L, i);
    lua_rawseti(L, -2, i + 1);
  }
  return 1;
}

static int graph_dot(lua_State *L) {
  const char *text;
  LL_RETRY(L, lugra_graph_dot(ll_object(L, 1, &ll_graph), &text));
  lua_pushstring(L, text);
  return 1;
}

static int graph_describe(lua_State *L) {
  lugra_graph_info info = info_of(L);
  lua_pushfstring(L, "graph of %d node%s and %d edge%s", info.nodes, info.nodes == 1 ? "" : "s",
                  info.edges, info.edges == 1 ? "" : "s");
  return 1;
}

static const luaL_Reg methods[] = {{"launch", graph_launch},        {"info", graph_info},
                                   {"params", graph_params},        {"dot", graph_dot},
                                   {"snapshot", ll_graph_snapshot}, {NULL, NULL}};

const ll_class ll_graph = {"graph", methods, ll_queue_properties, .describe = graph_describe,
                           .extra = true};
