/* Where a call's work goes, where its errors point, and when garbage is collected for its sake. */
#include "lua/binding.h"

/* Device memory may grow by this much between collections, or by this many times Lua's own heap,
 * which is what a collection costs. The scope's allowance caps both. */
enum { LEAST_GROWTH = 256 << 20, GROWTH_PER_HEAP = 64 };
enum { COLLECTIONS_TO_FILL = 16, ARRAYS_PER_COLLECTION = 8 };

/* ---- Errors --------------------------------------------------------------------------------- */

bool ll_user_frame(lua_State *L, lua_Debug *frame) {
  for (int level = 1; lua_getstack(L, level, frame); level++) {
    lua_getinfo(L, "Sl", frame);
    if (frame->currentline > 0 && strncmp(frame->source, "=lugra.", 7) != 0) return true;
  }
  return false;
}

void ll_error(lua_State *L, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = lua_pushvfstring(L, format, arguments);
  va_end(arguments);
  lua_Debug frame;
  if (ll_user_frame(L, &frame))
    lua_pushfstring(L, "%s:%d: %s", frame.short_src, frame.currentline, message);
  lua_error(L);
  __builtin_unreachable();
}

void ll_recover(lua_State *L, lugra_status status, int tries) {
  /* A finaliser may let go of an array, which only a second collection frees. */
  if (status != LUGRA_OUT_OF_MEMORY || tries == 2) ll_raise_if(L, status);
  lua_gc(L, LUA_GCCOLLECT);
}

void ll_rethrow(lua_State *L, const char *what) {
  if (lua_type(L, -1) == LUA_TSTRING &&
      !strcmp(lua_tostring(L, -1), "attempt to yield across a C-call boundary"))
    ll_error(L, "attempt to yield out of %s", what);
  lua_error(L);
  __builtin_unreachable();
}

/* ---- Where work goes ------------------------------------------------------------------------ */

/* The collector refuses all requests while it runs a finaliser. */
bool ll_in_finaliser(lua_State *L) { return lua_gc(L, LUA_GCISRUNNING) < 0; }

lugra_graph *ll_recording(lua_State *L, const ll_scope *scope) {
  if (!scope->recording || ll_in_finaliser(L) != scope->recording_in_finaliser) return NULL;
  return scope->recording;
}

lugra_queue *ll_queue_slowly(lua_State *L, const ll_scope *scope) {
  lugra_graph *graph = ll_recording(L, scope);
  if (!graph) return lugra_stream_queue(scope->stream);
  lua_Debug frame;
  if (ll_user_frame(L, &frame))
    ll_raise_if(L, lugra_graph_locate(graph, frame.short_src, frame.currentline));
  return lugra_graph_queue(graph);
}

void ll_not_recording(lua_State *L, const ll_scope *scope, const char *what) {
  if (ll_recording(L, scope))
    ll_error(L, "cannot %s while a graph is recording, as none of its work has run", what);
}

/* ---- The collector -------------------------------------------------------------------------- */

static void set_allowance(ll_scope *scope) {
  size_t capacity = lugra_context_device(scope->context)->memory;
  lugra_memory memory;
  if (lugra_context_memory(scope->context, &memory)) memory.total = capacity;
  scope->allowance = memory.total / COLLECTIONS_TO_FILL + 1;
  /* Garbage under a limit harms no one else, so a large array need not cost a collection each. */
  scope->least_made = memory.total < capacity ? ARRAYS_PER_COLLECTION : 0;
}

/* Growth, not nearness to the limit, sets the pace, so a full device is no slower than an empty
 * one. */
void ll_pace(lua_State *L, ll_scope *scope) {
  lugra_context *context = scope->context;
  if (!scope->allowance) set_allowance(scope);
  size_t used = lugra_context_used(context);
  if (used < scope->settled) scope->settled = used;
  if (++scope->made < scope->least_made) return;
  size_t growth = used - scope->settled;
  if (growth < scope->allowance) {
    if (growth < LEAST_GROWTH) return;
    if (growth / GROWTH_PER_HEAP / 1024 < (size_t)lua_gc(L, LUA_GCCOUNT)) return;
  }
  if (lua_gc(L, LUA_GCISRUNNING) != 1) return;
  /* Neither request can jump. In generational mode a step is a quick collection of the young. */
  lugra_retain(context);
  scope->made = 0;
  lua_gc(L, LUA_GCSTEP, 0);
  if (lugra_context_used(context) > scope->settled + growth / 2) {
    lua_gc(L, LUA_GCCOLLECT);
    scope->settled = lugra_context_used(context);
  }
  lugra_release(context);
}
