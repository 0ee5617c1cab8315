/* The list of classes, and what every class has: `close`, `context`, __gc and __tostring. */
#include "core/object.h"
#include "lua/objects/texture.h"

static const ll_class *const classes[] = {
    &ll_context, &ll_array,    &ll_module, &ll_kernel, &ll_launcher, &ll_stream,  &ll_event,
    &ll_graph,   &ll_recorder, &ll_node,   &ll_param,  &ll_world,    &ll_texture, &ll_tensor_map};

const ll_class *ll_class_of(lua_State *L, int index) {
  for (int i = 0; i < LG_COUNT(classes); i++)
    if (ll_test(L, index, classes[i])) return classes[i];
  return NULL;
}

/* ---- The handle of a context ---------------------------------------------------------------- */

void ll_intern_context(lua_State *L) {
  int fresh = lua_gettop(L);
  ll_get_scoped(L, fresh, LL_SCOPE_CONTEXT);
  if (ll_is_open(L, -1)) {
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
  if (ll_is_open(L, -1)) return 1;
  ll_handle *fresh = ll_push(L, &ll_context, 1);
  fresh->object = lugra_retain(lugra_context_of(ll_object(L, 1, owner->class)));
  ll_intern_context(L);
  return 1;
}

/* ---- Metatables ----------------------------------------------------------------------------- */

/* The class of the function that is running, which is its first upvalue. */
#define CLASS ((const ll_class *)lua_touserdata(L, lua_upvalueindex(1)))

static ll_handle *self(lua_State *L) {
  ll_handle *handle = ll_test(L, 1, CLASS);
  if (!handle) ll_wrong_handle(L, 1, CLASS);
  return handle;
}

/* Closes the handle at index 1, and ends the scope if that has the context's last reference. */
static inline void end_handle(lua_State *L, ll_handle *handle) {
  ll_close(handle);
  if (handle->class->extra) {
    lua_pushnil(L);
    lua_setiuservalue(L, 1, LL_EXTRA);
  }
  const ll_scope *scope = handle->scope;
  if (!scope->owns_context || ((const lg_object *)scope->context)->references > 1) return;
  lua_pushcfunction(L, ll_end_scope);
  lua_getiuservalue(L, 1, LL_SCOPE);
  lua_call(L, 1, 0);
}

static int handle_close(lua_State *L) {
  end_handle(L, self(L));
  return 0;
}

static int context_collect(lua_State *L) {
  ll_handle *handle = self(L);
  if (handle->object) lugra_context_trim(handle->object);
  end_handle(L, handle);
  return 0;
}

/* Closing a context raises any error from its remaining work. If another error is closing a <close>
 * variable, that one is kept, and this one is reported as unraised. */
static int context_close(lua_State *L) {
  if (!self(L)->object) return 0;
  bool unwinding = !lua_isnoneornil(L, 2);
  lua_getiuservalue(L, 1, LL_SCOPE);
  bool failed = ll_finish_scope(L, lua_gettop(L), !unwinding);
  context_collect(L);
  return failed ? lua_error(L) : 0;
}

static int handle_tostring(lua_State *L) {
  const ll_handle *handle = self(L);
  if (handle->object && handle->class->describe) return handle->class->describe(L);
  if (handle->object) {
    lugra_device_info device = *lugra_context_device(handle->scope->context);
    lua_pushfstring(L, "%s on %s: %p", handle->class->name, device.id, (const void *)handle);
  } else {
    lua_pushfstring(L, "%s (closed)", handle->class->name);
  }
  return 1;
}

/* Copies the fields of one of lugra's Lua modules into a table. */
static void merge_module(lua_State *L, const char *module, int table) {
  ll_require(L, module);
  for (lua_pushnil(L); lua_next(L, -2); lua_rawset(L, table)) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
  }
  lua_pop(L, 1);
}

/* Upvalue 2 maps a method's name to its function, and a property's name to its luaL_Reg. */
static int handle_index(lua_State *L) {
  lua_settop(L, 2);
  lua_pushvalue(L, 2);
  int type = lua_rawget(L, lua_upvalueindex(2));
  if (type == LUA_TLIGHTUSERDATA) {
    const luaL_Reg *property = lua_touserdata(L, 3);
    ll_check(L, 1, CLASS);
    return property->func(L);
  }
  if (type != LUA_TNIL || !CLASS->lua_methods) return 1;
  if (CLASS == &ll_array && lua_type(L, 2) != LUA_TSTRING)
    ll_error(L,
             "an array cannot be indexed with [] or ipairs: use x:get(i, ...) for an element, "
             "x:select(i) for a row, x:totable() for a Lua table, or gpu.take(x, indices)");
  merge_module(L, CLASS->lua_methods, lua_upvalueindex(2));
  lua_settop(L, 2);
  lua_rawget(L, lua_upvalueindex(2));
  return 1;
}

/* Stands for the metamethod that upvalue 2 names, until the first operator loads them all. */
static int load_operator(lua_State *L) {
  lua_settop(L, 2);
  lua_rawgetp(L, LUA_REGISTRYINDEX, CLASS);
  merge_module(L, CLASS->lua_operators, 3);
  lua_getfield(L, 3, lua_tostring(L, lua_upvalueindex(2)));
  lua_replace(L, 3);
  lua_insert(L, 1);
  lua_call(L, 2, 1);
  return 1;
}

static void set_operators(lua_State *L, const ll_class *class) {
  static const char *const names[] = {"__add", "__sub", "__mul",  "__div", "__idiv", "__mod",
                                      "__pow", "__unm", "__band", "__bor", "__bxor", "__bnot",
                                      "__shl", "__shr", "__lt",   "__le"};
  for (int i = 0; i < LG_COUNT(names); i++) {
    lua_pushlightuserdata(L, (void *)class);
    lua_pushstring(L, names[i]);
    lua_pushcclosure(L, load_operator, 2);
    lua_setfield(L, -2, names[i]);
  }
}

static void set_closure(lua_State *L, const ll_class *class, lua_CFunction function,
                        const char *name) {
  lua_pushlightuserdata(L, (void *)class);
  lua_pushcclosure(L, function, 1);
  lua_setfield(L, -2, name);
}

static void set_property(lua_State *L, const luaL_Reg *property) {
  lua_pushlightuserdata(L, (void *)property);
  lua_setfield(L, -2, property->name);
}

static void register_class(lua_State *L, const ll_class *class) {
  static const luaL_Reg context = {"context", ll_push_context};
  lua_CFunction close = class == &ll_context ? context_close : handle_close;
  lua_createtable(L, 0, 8);
  lua_pushfstring(L, "lugra.%s", class->name);
  lua_setfield(L, -2, "__name");
  set_closure(L, class, class == &ll_context ? context_collect : handle_close, "__gc");
  set_closure(L, class, close, "__close");
  set_closure(L, class, handle_tostring, "__tostring");
  if (class->metamethods) luaL_setfuncs(L, class->metamethods, 0);
  if (class->lua_operators) set_operators(L, class);

  lua_pushlightuserdata(L, (void *)class);
  lua_newtable(L);
  set_closure(L, class, close, "close");
  set_property(L, &context);
  if (class->methods) luaL_setfuncs(L, class->methods, 0);
  for (const luaL_Reg *property = class->properties; property && property->name; property++)
    set_property(L, property);
  lua_pushcclosure(L, handle_index, 2);
  lua_setfield(L, -2, "__index");
  lua_rawsetp(L, LUA_REGISTRYINDEX, class);
}

void ll_register_classes(lua_State *L) {
  for (int i = 0; i < LG_COUNT(classes); i++) register_class(L, classes[i]);
  ll_register_range(L);
}
