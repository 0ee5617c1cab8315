/* The contexts that a Lua state knows: one scope for each, and in it one handle that stands for it.
 *
 * Scopes are weak keys, so one lasts as long as its handles, even those that a finaliser revives.
 * It holds no reference to its context. Once its handles are all closed, the context may end and
 * another get the same address; that one then inherits the scope, which is idle. */
#include "lua/binding.h"

static const char scopes_key;

static bool is_open(lua_State *L, int index) {
  const ll_handle *handle = lua_touserdata(L, index);
  return handle && handle->object;
}

/* Pushes the scope that has this context's address, if there is one. */
static ll_scope *find_scope(lua_State *L, const lugra_context *context) {
  ll_registry_table(L, &scopes_key, "k");
  for (lua_pushnil(L); lua_next(L, -2);) {
    lua_pop(L, 1);
    ll_scope *scope = lua_touserdata(L, -1);
    if (scope->context != context) continue;
    lua_remove(L, -2);
    return scope;
  }
  lua_pop(L, 1);
  return NULL;
}

ll_scope *ll_new_scope(lua_State *L) {
  ll_scope *scope = lua_newuserdatauv(L, sizeof *scope, LL_SCOPE_VALUES);
  *scope = (ll_scope){0};
  ll_registry_table(L, &scopes_key, "k");
  lua_pushvalue(L, -2);
  lua_pushboolean(L, true);
  lua_rawset(L, -3);
  lua_pop(L, 1);
  return scope;
}

void ll_bind_scope(lua_State *L, ll_scope *scope, lugra_context *context) {
  ll_scope *stale = find_scope(L, context);
  if (stale) {
    stale->context = NULL;
    lua_pop(L, 1);
  }
  scope->context = context;
  scope->stream = lugra_context_stream(context);
}

ll_scope *ll_push_scope(lua_State *L, lugra_context *context) {
  ll_scope *scope = find_scope(L, context);
  if (!scope) scope = ll_new_scope(L);
  scope->context = context;
  if (!scope->runs && !scope->chosen) scope->stream = lugra_context_stream(context);
  lua_getiuservalue(L, -1, LL_SCOPE_CONTEXT);
  if (!is_open(L, -1)) scope->allowance = 0; /* it may have been another context's */
  lua_pop(L, 1);
  return scope;
}

void ll_settle_context(lua_State *L) {
  int fresh = lua_gettop(L);
  ll_get_scoped(L, fresh, LL_SCOPE_CONTEXT);
  if (is_open(L, -1)) {
    ll_close(lua_touserdata(L, fresh));
    lua_replace(L, fresh);
  } else {
    lua_copy(L, fresh, -1);
    ll_set_scoped(L, fresh, LL_SCOPE_CONTEXT);
  }
}

int ll_push_context(lua_State *L) {
  const ll_handle *owner = lua_touserdata(L, 1);
  ll_get_scoped(L, 1, LL_SCOPE_CONTEXT);
  if (is_open(L, -1)) return 1;
  ll_handle *fresh = ll_push(L, &ll_context, 1);
  fresh->object = lugra_retain(lugra_context_of(ll_object(L, 1, owner->class)));
  ll_settle_context(L);
  return 1;
}

int ll_contexts(lua_State *L) {
  lua_settop(L, 0);
  lua_newtable(L);
  ll_registry_table(L, &scopes_key, "k");
  lua_Integer count = 0;
  for (lua_pushnil(L); lua_next(L, 2); lua_settop(L, 3)) {
    lua_getiuservalue(L, 3, LL_SCOPE_CONTEXT);
    if (is_open(L, -1)) lua_rawseti(L, 1, ++count);
  }
  lua_settop(L, 1);
  return 1;
}
