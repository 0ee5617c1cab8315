/* The classes of kernels and of launchers. A launcher is a kernel with its launch size. */
#include "lua/objects/objects.h"

/* ---- Launchers ------------------------------------------------------------------------------ */

__attribute__((hot)) static int launcher_call(lua_State *L) {
  lugra_value plain[LL_PLAIN_VALUES];
  int count = lua_gettop(L) - 1;
  const lugra_value *arguments = ll_operands(L, 2, count, plain);
  const ll_handle *self = ll_check(L, 1, &ll_launcher);
  ll_raise_if(L, lugra_launch(ll_queue(L, self->scope), self->object, arguments, count));
  return 0;
}

static int launcher_describe(lua_State *L) {
  char text[256];
  lugra_launcher_text(ll_object(L, 1, &ll_launcher), text, sizeof text);
  lua_pushfstring(L, "launcher %s", text);
  return 1;
}

static const luaL_Reg launcher_metamethods[] = {{"__call", launcher_call}, {NULL, NULL}};

const ll_class ll_launcher = {"launcher", .metamethods = launcher_metamethods,
                              .describe = launcher_describe};

/* ---- Kernels -------------------------------------------------------------------------------- */

static const lugra_kernel_info *info_of(lua_State *L) {
  return lugra_kernel_describe(ll_object(L, 1, &ll_kernel));
}

static bool flag(lua_State *L, const char *name, const lugra_value *value) {
  if (value->kind != LUGRA_BOOLEAN) ll_error(L, "%s: expected a boolean", name);
  return value->as.integer;
}

static int kernel_call(lua_State *L) {
  static const char *const names[] = {"threads",     "grid",  "block",  "cluster",
                                      "shared",      "reads", "writes", "carveout",
                                      "cooperative", "apart", "exact",  NULL};
  const char *name = info_of(L)->name;
  if (!lua_istable(L, 2) || lua_gettop(L) > 2)
    ll_error(L, "%s: give a launch its size first, as in kernel{threads = n}(...)", name);
  lugra_launcher **launcher = ll_push_empty(L, &ll_launcher, 1);
  lugra_value plain[LL_PLAIN_VALUES];
  const lugra_value *settings = ll_values(L, 2, 1, plain);

  lugra_launch_desc desc = {0};
  lugra_value *values[] = {&desc.threads, &desc.grid,  &desc.block,  &desc.cluster,
                           &desc.shared,  &desc.reads, &desc.writes, &desc.carveout};
  bool *flags[] = {&desc.cooperative, &desc.apart, &desc.exact};
  for (const lugra_value *item = settings->as.items; item < settings->as.items + settings->count;
       item++) {
    int which = item->name ? ll_find(item->name, names) : -1;
    if (which < 0)
      ll_options(L, 2, names); /* raises the error for an unknown key */
    else if (which < LG_COUNT(values))
      *values[which] = *item;
    else
      *flags[which - LG_COUNT(values)] = flag(L, names[which], item);
  }
  ll_raise_if(L, lugra_launcher_create(ll_object(L, 1, &ll_kernel), &desc, launcher));
  lua_settop(L, 3);
  return 1;
}

static int kernel_name(lua_State *L) {
  lua_pushstring(L, info_of(L)->name);
  return 1;
}

static int kernel_signature(lua_State *L) {
  lua_pushstring(L, info_of(L)->signature);
  return 1;
}

static int kernel_attributes(lua_State *L) {
  lugra_kernel_info info = *info_of(L);
  lua_createtable(L, 0, 5);
  ll_set_integer(L, "registers", info.registers);
  ll_set_integer(L, "local_memory", info.local);
  ll_set_integer(L, "shared", info.shared);
  ll_set_integer(L, "max_threads", info.max_threads);
  lua_pushboolean(L, info.waits);
  lua_setfield(L, -2, "waits");
  return 1;
}

/* Returns what `count` gives for the block size and shared memory in the options. */
static int count_blocks(lua_State *L, lugra_status (*count)(lugra_kernel *, int, int, int *)) {
  ll_check(L, 1, &ll_kernel);
  ll_options(L, 2, (const char *[]){"block", "shared", NULL});
  int block = (int)ll_integer_option(L, 2, "block", 1, INT32_MAX, 0), blocks;
  int shared = (int)ll_integer_option(L, 2, "shared", 0, INT32_MAX, 0);
  ll_raise_if(L, count(ll_object(L, 1, &ll_kernel), block, shared, &blocks));
  lua_pushinteger(L, blocks);
  return 1;
}

static int kernel_occupancy(lua_State *L) { return count_blocks(L, lugra_kernel_occupancy); }

static int kernel_max_cluster(lua_State *L) { return count_blocks(L, lugra_kernel_max_cluster); }

static int kernel_describe(lua_State *L) {
  const lugra_kernel_info *info = info_of(L);
  lua_pushfstring(L, "kernel %s(%s)", info->name, info->signature);
  return 1;
}

static const luaL_Reg methods[] = {{"attributes", kernel_attributes},
                                   {"occupancy", kernel_occupancy},
                                   {"max_cluster", kernel_max_cluster},
                                   {NULL, NULL}};
static const luaL_Reg properties[] = {
    {"name", kernel_name}, {"signature", kernel_signature}, {NULL, NULL}};
static const luaL_Reg metamethods[] = {{"__call", kernel_call}, {NULL, NULL}};

const ll_class ll_kernel = {"kernel", methods, properties, metamethods,
                            .describe = kernel_describe};
