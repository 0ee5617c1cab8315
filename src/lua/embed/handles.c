/* Passes objects between a C host and its Lua state, and sets where the state's work goes. */
#include "core/object.h"
#include "lua/embed/embed.h"
#include "lua/objects/texture.h"

static int open_module(lua_State *L) {
  luaL_requiref(L, "lugra", luaopen_lugra, false);
  lua_pushglobaltable(L);
  lua_pushliteral(L, "require");
  if (lua_rawget(L, -2) != LUA_TNIL) return 0;
  lua_pushliteral(L, "lugra");
  lua_pushvalue(L, 2);
  lua_rawset(L, 3);
  return 0;
}

lugra_status lugra_lua_open(lua_State *L) { return ll_protect(L, open_module, NULL, 0, 0); }

/* ---- From C --------------------------------------------------------------------------------- */

static void push_object(lua_State *L, const ll_class *class, void *object) {
  int scope = lua_gettop(L) + 1;
  luaopen_lugra(L);
  lua_settop(L, scope - 1);
  ll_push_scope(L, lugra_context_of(object));
  ll_push(L, class, scope)->object = lugra_retain(object);
  lua_remove(L, scope);
}

static int push_task(lua_State *L) {
  const ll_handle *given = lua_touserdata(L, 1);
  push_object(L, given->class, given->object);
  if (given->class == &ll_context) ll_intern_context(L);
  return 1;
}

static lugra_status push(lua_State *L, const ll_class *class, void *object) {
  return ll_protect(L, push_task, &(ll_handle){class, object, NULL, 0}, 0, 1);
}

lugra_status lugra_lua_push_context(lua_State *L, lugra_context *context) {
  LG_CHECK(context);
  return push(L, &ll_context, context);
}

lugra_status lugra_lua_push_stream(lua_State *L, lugra_stream *stream) {
  LG_CHECK(stream);
  return push(L, &ll_stream, stream);
}

lugra_status lugra_lua_push_array(lua_State *L, lugra_array *array) {
  LG_CHECK(array);
  return push(L, &ll_array, array);
}

lugra_status lugra_lua_push_texture(lua_State *L, lugra_texture *texture) {
  LG_CHECK(texture);
  return push(L, &ll_texture, texture);
}

lugra_status lugra_lua_push_graph(lua_State *L, lugra_graph *graph) {
  LG_CHECK(graph);
  return push(L, &ll_graph, graph);
}

lugra_status lugra_lua_push_world(lua_State *L, lugra_world *world) {
  LG_CHECK(world);
  return push(L, &ll_world, world);
}

/* ---- To C ----------------------------------------------------------------------------------- */

static int export_task(lua_State *L) {
  ll_export_host_functions(L, 2);
  return 0;
}

static lugra_status get(lua_State *L, int index, const ll_class *class, void *out) {
  if (!L || !out) return lg_invalid("the Lua state or the pointer for the %s is NULL", class->name);
  LG_TRY(ll_check_lua(L));
  int top = lua_gettop(L);
  if (!index || index > top || (index < -top && index > LUA_REGISTRYINDEX))
    return lg_invalid("expected a lugra.%s at %d, in a stack of %d", class->name, index, top);
  const ll_handle *handle = ll_test(L, index, class);
  if (!handle) {
    const ll_class *other = ll_class_of(L, index);
    return lg_invalid("expected a lugra.%s, got %s%s", class->name, other ? "lugra." : "",
                      other ? other->name : luaL_typename(L, index));
  }
  if (class == &ll_graph) {
    if (!lua_checkstack(L, 1)) return lg_no_memory();
    lua_pushvalue(L, index);
    LG_TRY(ll_protect(L, export_task, NULL, 1, 0));
  }
  if (!handle->object) return lg_invalid("attempt to use a closed %s", class->name);
  handle->scope->shared = true;
  lugra_retain(handle->object);
  memcpy(out, &handle->object, sizeof handle->object);
  return LUGRA_OK;
}

lugra_status lugra_lua_get_context(lua_State *L, int index, lugra_context **context) {
  return get(L, index, &ll_context, context);
}

lugra_status lugra_lua_get_stream(lua_State *L, int index, lugra_stream **stream) {
  return get(L, index, &ll_stream, stream);
}

lugra_status lugra_lua_get_array(lua_State *L, int index, lugra_array **array) {
  return get(L, index, &ll_array, array);
}

lugra_status lugra_lua_get_texture(lua_State *L, int index, lugra_texture **texture) {
  return get(L, index, &ll_texture, texture);
}

lugra_status lugra_lua_get_world(lua_State *L, int index, lugra_world **world) {
  return get(L, index, &ll_world, world);
}

lugra_status lugra_lua_get_graph(lua_State *L, int index, lugra_graph **graph) {
  return get(L, index, &ll_graph, graph);
}

/* ---- Where work goes ------------------------------------------------------------------------ */

typedef struct stream_request {
  lugra_stream *stream;
  bool refused;
} stream_request;

/* The registry holds the stream's handle at the scope's address, and so keeps the scope alive. */
static int set_stream_task(lua_State *L) {
  stream_request *request = lua_touserdata(L, 1);
  ll_scope *scope = ll_push_scope(L, lugra_context_of(request->stream));
  if ((request->refused = scope->run_depth)) return 0;
  if (request->stream == lugra_context_stream(scope->context))
    lua_pushnil(L);
  else
    push_object(L, &ll_stream, request->stream);
  ll_handle *handle = lua_touserdata(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, scope);
  if (scope->host_stream) ll_close(scope->host_stream);
  scope->host_stream = handle;
  scope->stream = request->stream;
  return 0;
}

lugra_status lugra_lua_set_stream(lua_State *L, lugra_stream *stream) {
  stream_request request = {stream, false};
  LG_CHECK(stream);
  LG_TRY(ll_protect(L, set_stream_task, &request, 0, 0));
  return request.refused ? lg_invalid("cannot set the stream inside stream:run") : LUGRA_OK;
}

typedef struct launch {
  lugra_stream *stream;
  lugra_graph *graph;
  const lugra_value *params;
  int count;
  lugra_status status;
} launch;

static int launch_task(lua_State *L) {
  launch *l = lua_touserdata(L, 1);
  ll_scope *scope = ll_push_scope(L, lugra_context_of(l->graph));
  lugra_queue *queue = l->stream ? lugra_stream_queue(l->stream) : ll_queue(L, scope);
  lua_pushnil(L);
  l->status = ll_launch_graph(L, scope, 3, queue, l->graph, lugra_list(l->params, l->count));
  return 0;
}

lugra_status lugra_lua_launch(lua_State *L, lugra_stream *stream, lugra_graph *graph,
                              const lugra_value *params, int count) {
  LG_CHECK(graph);
  if (stream) LG_CHECK(stream);
  launch l = {stream, graph, params, count, LUGRA_OK};
  LG_TRY(ll_protect(L, launch_task, &l, 0, 0));
  return l.status;
}
