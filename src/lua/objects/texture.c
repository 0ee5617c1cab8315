/* The classes of textures and of tensor maps. */
#include "lua/objects/texture.h"

/* ---- Textures ------------------------------------------------------------------------------- */

static lugra_texture *self(lua_State *L) { return ll_object(L, 1, &ll_texture); }

/* Reads the option `address`: one mode for all axes, or a list of those for x, y and z. */
static void read_address(lua_State *L, int options, lugra_address_mode address[3]) {
  static const char *const modes[] = {"clamp", "border", "wrap", "mirror", NULL};
  int type = lua_getfield(L, options, "address"), given = lua_gettop(L);
  int count = type == LUA_TTABLE ? (int)LG_MIN(lua_rawlen(L, given), 4) : 3;
  if (count < 1 || count > 3) ll_error(L, "address: expected a mode or a list of one to three");
  for (int i = 0; type != LUA_TNIL && i < count; i++) {
    if (type == LUA_TTABLE) lua_rawgeti(L, given, i + 1);
    address[i] = ll_choice(L, -1, "address mode", modes);
  }
  lua_settop(L, given - 1);
}

static void read_options(lua_State *L, int options, lugra_texture_desc *desc) {
  static const char *const names[] = {"filter",  "address", "normalized", "channels", "as_float",
                                      "layered", "cubemap", "storage",    NULL};
  if (!ll_options(L, options, names)) return;
  if (ll_option(L, options, "filter", LUA_TSTRING))
    desc->filter = ll_choice(L, -1, "filter", (const char *[]){"nearest", "linear", NULL});
  lua_pop(L, 1);
  read_address(L, options, desc->address);
  desc->normalized = ll_flag_option(L, options, "normalized", false);
  desc->as_float = ll_flag_option(L, options, "as_float", false);
  desc->layered = ll_flag_option(L, options, "layered", false);
  desc->cubemap = ll_flag_option(L, options, "cubemap", false);
  if (ll_option(L, options, "storage", LUA_TSTRING))
    desc->storage = ll_choice(L, -1, "storage", (const char *[]){"auto", "array", "linear", NULL});
  lua_pop(L, 1);
  desc->channels = (int)ll_integer_option(L, options, "channels", 1, 4, 0);
}

static void copy_in(lua_State *L, int texture, int array) {
  LL_RETRY(L, lugra_copy_to_texture(ll_queue_of(L, array), ll_object(L, texture, &ll_texture),
                                    ll_object(L, array, &ll_array)));
}

int ll_context_texture(lua_State *L) {
  enum { CONTEXT = 1, ARRAY, OPTIONS, TEXTURE };
  ll_scope *scope = ll_check(L, CONTEXT, &ll_context)->scope;
  lua_settop(L, OPTIONS);
  const lugra_layout *layout = lugra_array_layout(ll_object(L, ARRAY, &ll_array));
  lugra_texture_desc desc = {.dtype = layout->dtype, .rank = layout->rank};
  memcpy(desc.shape, layout->shape, sizeof desc.shape);
  if (ll_check(L, ARRAY, &ll_array)->scope != scope)
    ll_error(L, "texture: the array belongs to another context");
  read_options(L, OPTIONS, &desc);
  ll_pace(L, scope);
  lugra_texture **texture = ll_push_empty(L, &ll_texture, CONTEXT);
  LL_RETRY(L,
           lugra_texture_create(ll_check(L, CONTEXT, &ll_context)->scope->stream, &desc, texture));
  copy_in(L, TEXTURE, ARRAY);
  return 1;
}

static int texture_copy(lua_State *L) {
  copy_in(L, 1, 2);
  lua_settop(L, 1);
  return 1;
}

static int texture_dtype(lua_State *L) {
  lua_pushstring(L, lugra_dtype_names()[lugra_texture_layout(self(L))->dtype]);
  return 1;
}

static int texture_shape(lua_State *L) {
  lugra_layout layout = *lugra_texture_layout(self(L));
  ll_push_extents(L, layout.shape, layout.rank);
  return 1;
}

static int push_handle(lua_State *L, bool surface) {
  uint64_t handles[2];
  ll_raise_if(L, lugra_texture_handles(self(L), &handles[0], &handles[1]));
  lua_pushinteger(L, (lua_Integer)handles[surface]);
  return handles[surface] != 0;
}

static int texture_handle(lua_State *L) { return push_handle(L, false); }
static int texture_surface_handle(lua_State *L) { return push_handle(L, true); }

static const luaL_Reg methods[] = {{"copy", texture_copy}, {NULL, NULL}};
static const luaL_Reg properties[] = {{"dtype", texture_dtype},
                                      {"shape", texture_shape},
                                      {"handle", texture_handle},
                                      {"surface_handle", texture_surface_handle},
                                      {NULL, NULL}};

const ll_class ll_texture = {"texture", methods, .properties = properties};

/* ---- Tensor maps ---------------------------------------------------------------------------- */

int ll_array_tensor_map(lua_State *L) {
  ll_check(L, 1, &ll_array);
  lua_settop(L, 2);
  if (!ll_options(L, 2, (const char *[]){"box", "swizzle", NULL}) ||
      lua_getfield(L, 2, "box") == LUA_TNIL)
    ll_error(L, "tensor_map: give the shape of one copy, as in x:tensor_map{box = {32, 32}}");
  lugra_tensor_map_desc desc = {.swizzle = (int)ll_integer_option(L, 2, "swizzle", 0, 128, 0)};
  ll_shape(L, 3, desc.box);
  lugra_tensor_map **map = ll_push_empty(L, &ll_tensor_map, 1);
  ll_raise_if(L, lugra_tensor_map_create(ll_object(L, 1, &ll_array), &desc, map));
  return 1;
}

const ll_class ll_tensor_map = {.name = "tensor_map"};
