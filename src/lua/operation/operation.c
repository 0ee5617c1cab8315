/* Runs the calls of an operation that gpu.operation has defined.
 *
 * The signature of a call is the list of its values, in which an array counts by its layout and a
 * number by its type. For a new signature, lua/lugra/operation.lua checks the call and returns a
 * recipe: the arrays to allocate, and the launcher or function to call with which of the values.
 * This file caches the recipe, so that the next call with that signature runs no Lua of lugra's. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "lua/operation/operation.h"

/* The upvalues of an operation. RECIPES is weak, since a context's plan cache owns its recipes. */
#define PREPARE lua_upvalueindex(1)       /* the Lua function that makes a recipe */
#define FLATTEN lua_upvalueindex(2)       /* the one that returns arguments without metatables */
#define MAX_ARGUMENTS lua_upvalueindex(3) /* later ones are ignored, as by any Lua function */
#define RECIPES lua_upvalueindex(4)       /* by hash */

enum { MAX_VALUES = 200, MAX_RESULTS = 8, MAX_DEPTH = 2 };
enum { FEW_VALUES = 16 };       /* for which every call makes room on the Lua stack */
enum { LONGEST_INTERNED = 40 }; /* Lua keeps one copy of a string of at most these bytes */
enum { MATCHED_ALIGNMENT = 16 };

/* ---- Signatures ----------------------------------------------------------------------------- */

/* One value of a signature: an argument, or a field of the table before it. */
typedef struct item {
  uint64_t key;  /* 0 for an argument; else a field's key, with its depth in the low two bits */
  uint64_t type; /* one of those below, a string's address or hash, or an array's layout hash */
} item;

enum { AN_OTHER, A_NIL, A_FALSE, A_TRUE, A_TABLE, AN_INTEGER, A_FLOAT, A_PARAM /* + its kind */ };

typedef struct value {
  union {
    ll_handle *array;
    int64_t bits;
    double number;
  };
  int slot; /* on the Lua stack, where a field lies just above its key */
} value;

/* The values of a call, which its newly allocated results follow. */
typedef struct call {
  int count, top;
  bool has_metatable; /* some table has one, so its raw fields may not be all that it holds */
  uint64_t hash;
  item items[MAX_VALUES];
  value values[MAX_VALUES + MAX_RESULTS];
} call;

static bool is_array(const item *it) { return it->type >> 63; }

static bool is_number(const item *it) { return it->type == AN_INTEGER || it->type == A_FLOAT; }

/* Hashes an open array's context and layout. The top bit is set, as it is in no address. */
static uint64_t hash_layout(const lugra_array *array) {
  const lugra_layout *layout = lugra_array_layout(array);
  size_t alignment = lugra_array_alignment(array), size = layout->rank * sizeof *layout->shape;
  uint64_t head[] = {(uintptr_t)lugra_context_of(array), layout->dtype,
                     alignment < MATCHED_ALIGNMENT ? alignment : MATCHED_ALIGNMENT};
  uint64_t hash = XXH3_64bits_withSeed(layout->shape, size, XXH3_64bits(head, sizeof head));
  return XXH3_64bits_withSeed(layout->strides, size, hash) | (uint64_t)1 << 63;
}

static inline uint64_t layout_hash(ll_handle *array) {
  if (!array->layout_hash) array->layout_hash = hash_layout(array->object);
  return array->layout_hash;
}

/* A recipe holds its strings, so no other string can come to have the same address. */
static uint64_t string_type(lua_State *L, int slot) {
  size_t length;
  const char *text = lua_tolstring(L, slot, &length);
  if (length <= LONGEST_INTERNED) return (uintptr_t)text;
  return XXH3_64bits(text, length) >> 2 | (uint64_t)1 << 62;
}

__attribute__((always_inline)) static inline uint64_t type_of(lua_State *L, int slot, value *v) {
  int type = lua_type(L, slot);
  *v = (value){.slot = slot};
  if (type == LUA_TUSERDATA) {
    v->array = ll_test(L, slot, &ll_array);
    if (v->array && v->array->object) return layout_hash(v->array);
    lugra_value other = ll_value(L, slot);
    return other.kind == LUGRA_PARAM ? A_PARAM + lugra_param_value(other.as.param).kind : AN_OTHER;
  }
  if (type == LUA_TTABLE) return A_TABLE;
  if (type == LUA_TSTRING) return string_type(L, slot);
  if (type == LUA_TNUMBER && lua_isinteger(L, slot)) {
    v->bits = lua_tointeger(L, slot);
    return AN_INTEGER;
  }
  if (type == LUA_TNUMBER) {
    v->number = lua_tonumber(L, slot);
    return A_FLOAT;
  }
  if (type == LUA_TBOOLEAN) return lua_toboolean(L, slot) ? A_TRUE : A_FALSE;
  return type == LUA_TNIL ? A_NIL : AN_OTHER;
}

__attribute__((cold)) static void make_room(lua_State *L, int count) {
  if (count == MAX_VALUES) ll_error(L, "an operation takes at most %d values", MAX_VALUES);
  luaL_checkstack(L, 2 * MAX_VALUES + LUA_MINSTACK, NULL);
}

__attribute__((always_inline)) static inline uint64_t add_value(lua_State *L, call *c, int slot,
                                                                uint64_t key) {
  int count = c->count++;
  if (count >= FEW_VALUES) make_room(L, count);
  uint64_t type = type_of(L, slot, &c->values[count]);
  c->items[count] = (item){key, type};
  c->hash = c->hash * 9 + type + key;
  return type;
}

/* Adds the fields of a table, and leaves each on the stack above its key. */
static void add_fields(lua_State *L, call *c, int table, int depth) {
  if (lua_getmetatable(L, table)) {
    c->has_metatable = true;
    lua_pop(L, 1);
  }
  for (lua_pushnil(L); lua_next(L, table);) {
    int slot = c->top += 2;
    uint64_t key = (uintptr_t)lua_topointer(L, slot - 1);
    if (!key) key = (uint64_t)lua_tointeger(L, slot - 1) << 3 | 4;
    if (add_value(L, c, slot, key | (uint64_t)depth) == A_TABLE && depth < MAX_DEPTH)
      add_fields(L, c, slot, depth + 1);
    lua_pushvalue(L, slot - 1);
  }
}

/* This allocates no Lua object, so no finaliser can close an array meanwhile. */
__attribute__((always_inline)) static inline void read_call(lua_State *L, call *c, int arguments) {
  c->count = 0;
  c->has_metatable = false;
  c->top = arguments;
  c->hash = 0;
  if (!lua_checkstack(L, 2 * FEW_VALUES + LUA_MINSTACK)) make_room(L, 0);
  for (int slot = 1; slot <= arguments; slot++)
    if (add_value(L, c, slot, 0) == A_TABLE) add_fields(L, c, slot, 1);
}

/* Replaces options that have a metatable with a plain table, and reads the call again. */
__attribute__((cold, noinline)) static void read_flattened(lua_State *L, call *c, int arguments) {
  ll_refuse_module(L, 1);
  lua_settop(L, arguments);
  lua_pushvalue(L, FLATTEN);
  lua_insert(L, 1);
  lua_call(L, arguments, arguments);
  read_call(L, c, arguments);
  if (c->has_metatable) ll_error(L, "expected a table with no metatable");
}

/* ---- Recipes -------------------------------------------------------------------------------- */

/* The user values of a recipe. The first five are steps, which lugra.RecipeStep in
 * operation/recipe.lua describes. The last holds the context and the strings of the signature. */
enum { RUN = 1, RECORD, CHECK, SEPARATE, GUARD, HELD };

/* Values of a call, by their indices in it. */
typedef struct list {
  int count;
  uint8_t at[MAX_VALUES];
} list;

typedef struct recipe {
  const ll_handle *context;
  int anchor;     /* an array of that context */
  list settings;  /* the numbers that must equal those of the first call */
  list checked;   /* the numbers that go to the CHECK step whenever they change */
  bool unchecked; /* the CHECK step has yet to accept the numbers in `bits` */
  bool has_params, has_guard;
  list apart, apart_or_same; /* pairs of arrays, whose overlap calls for the SEPARATE step */
  list results;              /* NO_VALUE stands for nil */
  int new_count;
  struct {
    lugra_array_desc desc;
    uint64_t layout_hash;
  } new[MAX_RESULTS];
  /* Where the RUN step is one launch of plain values, it is kept here, ready but for the arrays
   * and numbers. Those lists hold pairs: an index in the call, and one among the arguments. */
  const ll_handle *launcher;
  int argument_count;
  lugra_value arguments[LL_PLAIN_VALUES];
  list arrays, numbers;
  int count;
  int64_t *bits; /* of each number in the first call, or as it was last checked */
  item items[];
} recipe;

enum { NO_VALUE = UINT8_MAX };

static inline bool same_numbers(const recipe *r, const list *numbers, const call *c) {
  for (const uint8_t *i = numbers->at, *end = i + numbers->count; i < end; i++)
    if (c->values[*i].bits != r->bits[*i]) return false;
  return true;
}

static inline bool matches(const recipe *r, const call *c) {
  return r->count == c->count && !memcmp(r->items, c->items, c->count * sizeof *c->items) &&
         same_numbers(r, &r->settings, c) && r->context->object &&
         (!r->launcher || r->launcher->object);
}

/* The hash for a call whose first hash belongs to the recipe `taken`. Such calls mostly differ from
 * it in a setting, and only a recipe knows which of the numbers are settings. */
static uint64_t second_hash(const recipe *taken, const call *c) {
  uint64_t hash = XXH3_64bits(c->items, c->count * sizeof *c->items);
  for (const uint8_t *i = taken->settings.at, *end = i + taken->settings.count; i < end; i++)
    if (*i < c->count && is_number(&c->items[*i]))
      hash = XXH3_64bits_withSeed(&c->values[*i].bits, sizeof(int64_t), hash);
  return hash;
}

/* Pushes a table of each value's index in the call, by its path: "1" for the first argument,
 * "3.out" for a field of the third, and "3.out.m" for a field of that. The table also holds the
 * strings, under integer keys. */
static void push_paths(lua_State *L, const call *c) {
  lua_newtable(L);
  const char *outer = NULL; /* the key of the last field at depth 1 */
  for (int i = 0, position = 0; i < c->count; i++) {
    int slot = c->values[i].slot, depth = (int)(c->items[i].key & 3);
    for (int at = depth ? slot - 1 : slot; at <= slot; at++) {
      if (lua_type(L, at) != LUA_TSTRING) continue;
      lua_pushvalue(L, at);
      lua_rawseti(L, -2, at);
    }
    const char *key =
        depth && lua_type(L, slot - 1) == LUA_TSTRING ? lua_tostring(L, slot - 1) : NULL;
    if (depth == 1) outer = key;
    if (depth == 0)
      lua_pushfstring(L, "%d", ++position);
    else if (depth == 1 && key)
      lua_pushfstring(L, "%d.%s", position, key);
    else if (key && outer)
      lua_pushfstring(L, "%d.%s.%s", position, outer, key);
    else
      continue;
    lua_pushinteger(L, i);
    lua_rawset(L, -3);
  }
}

/* Reads the field `name` of a table. An item that is false becomes NO_VALUE. */
static void read_list(lua_State *L, int table, const char *name, list *into) {
  lua_getfield(L, table, name);
  if (lua_rawlen(L, -1) > MAX_VALUES) ll_error(L, "an operation has too many arrays");
  for (; lua_rawgeti(L, -1, into->count + 1) != LUA_TNIL; lua_pop(L, 1))
    into->at[into->count++] = lua_toboolean(L, -1) ? (uint8_t)lua_tointeger(L, -1) : NO_VALUE;
  lua_pop(L, 2);
}

static void read_new_results(lua_State *L, int table, recipe *r) {
  lua_getfield(L, table, "new");
  for (; lua_rawgeti(L, -1, r->new_count + 1) != LUA_TNIL; lua_pop(L, 3)) {
    lugra_array_desc *desc = &r->new[r->new_count++].desc;
    lua_getfield(L, -1, "dtype");
    desc->dtype = ll_choice(L, -1, "type", lugra_dtype_names());
    lua_getfield(L, -2, "shape");
    desc->rank = ll_shape(L, -1, desc->shape);
  }
  lua_pop(L, 2);
}

/* Pushes the item of a step at `position`, where 0 is what the step calls. Returns its index in the
 * call, or -1 for a constant. */
static inline int push_item(lua_State *L, int step, int position, const call *c) {
  int type = lua_rawgeti(L, step, 2 * position + 1);
  int index = type == LUA_TNUMBER ? (int)lua_tointeger(L, -1) : -1;
  lua_pop(L, 1);
  if (index < 0)
    lua_rawgeti(L, step, 2 * position + 2);
  else
    lua_pushvalue(L, c->values[index].slot);
  return index;
}

static int argument_count(lua_State *L, int step) {
  lua_rawgeti(L, step, 0);
  int count = (int)lua_tointeger(L, -1);
  lua_pop(L, 1);
  return count;
}

/* Prepares the RUN step for lugra_launch(), if it is a launch of plain values. */
static void read_launch(lua_State *L, int step, call *c, recipe *r) {
  r->argument_count = argument_count(L, step);
  if (r->has_params || r->argument_count > LL_PLAIN_VALUES) return;
  for (int i = 0; i < r->new_count; i++) c->values[c->count + i].slot = step; /* not made yet */
  for (int i = 0; i < r->argument_count; i++) {
    int index = push_item(L, step, i + 1, c);
    lugra_kind kind = (r->arguments[i] = ll_value(L, -1)).kind;
    lua_pop(L, 1);
    bool array = index >= c->count || (index >= 0 && is_array(&c->items[index]));
    bool number = kind == LUGRA_INTEGER || kind == LUGRA_NUMBER;
    if (!array && !number && kind != LUGRA_BOOLEAN && kind != LUGRA_NULL) return;
    if (array) r->arguments[i] = lugra_operand(NULL);
    if (index < 0 || !(array || number)) continue;
    list *pairs = array ? &r->arrays : &r->numbers;
    pairs->at[pairs->count++] = (uint8_t)index;
    pairs->at[pairs->count++] = (uint8_t)i;
  }
  push_item(L, step, 0, c);
  r->launcher = ll_test(L, -1, &ll_launcher);
  lua_pop(L, 1);
}

/* Sorts the call's numbers: those that the table does not list as scalars are settings. */
static void read_numbers(lua_State *L, int table, const call *c, recipe *r) {
  list scalars = {0};
  read_list(L, table, "scalars", &scalars);
  for (int i = 0; i < c->count; i++) {
    const item *it = &c->items[i];
    r->bits[i] = c->values[i].bits;
    if (is_number(it) && !memchr(scalars.at, i, scalars.count))
      r->settings.at[r->settings.count++] = (uint8_t)i;
    if (is_array(it)) r->anchor = i;
    r->has_params |= it->type >= A_PARAM && it->type <= A_PARAM + LUGRA_OTHER;
  }
}

/* Has Lua check the call and make its recipe, which is cached under `hash` and left on top. */
__attribute__((cold, noinline)) static recipe *make_recipe(lua_State *L, call *c, int arguments,
                                                           uint64_t hash) {
  luaL_checkstack(L, arguments + LUA_MINSTACK, NULL);
  push_paths(L, c);
  int paths = lua_gettop(L), table = paths + 1, self = paths + 2;
  lua_pushvalue(L, PREPARE);
  lua_pushvalue(L, paths);
  lua_pushinteger(L, c->count);
  for (int slot = 1; slot <= arguments; slot++) lua_pushvalue(L, slot);
  lua_call(L, arguments + 2, 1);

  recipe *r = lua_newuserdatauv(L, sizeof *r + c->count * (sizeof(item) + sizeof(int64_t)), HELD);
  *r = (recipe){.count = c->count, .bits = (int64_t *)(r->items + c->count)};
  memcpy(r->items, c->items, c->count * sizeof *c->items);
  read_numbers(L, table, c, r);
  read_list(L, table, "checked", &r->checked);
  read_list(L, table, "apart", &r->apart);
  read_list(L, table, "apart_or_same", &r->apart_or_same);
  read_list(L, table, "results", &r->results);
  read_new_results(L, table, r);
  static const char *const steps[] = {"run", "record", "check", "separate", "guard"};
  for (int step = RUN; step <= GUARD; step++) {
    bool present = lua_getfield(L, table, steps[step - RUN]) != LUA_TNIL;
    if (step == RUN) read_launch(L, lua_gettop(L), c, r);
    if (step == CHECK) r->unchecked = present;
    if (step == GUARD) r->has_guard = present;
    lua_setiuservalue(L, self, step);
  }
  lua_getfield(L, table, "context");
  r->context = ll_check(L, -1, &ll_context);
  lua_setfield(L, paths, "context");
  lua_pushvalue(L, paths);
  lua_setiuservalue(L, self, HELD);

  lua_getfield(L, table, "owner");
  lua_pushvalue(L, self);
  lua_rawseti(L, -2, (lua_Integer)hash);
  lua_pushvalue(L, self);
  lua_rawseti(L, RECIPES, (lua_Integer)hash);
  lua_settop(L, self);
  return r;
}

/* Leaves the call's recipe on top. */
static inline recipe *find_recipe(lua_State *L, call *c, int arguments) {
  uint64_t hash = c->hash;
  lua_rawgeti(L, RECIPES, (lua_Integer)hash);
  recipe *r = lua_touserdata(L, -1);
  if (r && matches(r, c)) return r;
  if (r) {
    lua_rawgeti(L, RECIPES, (lua_Integer)(hash = second_hash(r, c)));
    r = lua_touserdata(L, -1);
    if (r && matches(r, c)) return r;
  }
  return make_recipe(L, c, arguments, hash);
}

/* ---- Running -------------------------------------------------------------------------------- */

/* Calls a step of the recipe at `self`. */
static void call_step(lua_State *L, int self, int which, const call *c) {
  lua_getiuservalue(L, self, which);
  int step = lua_gettop(L), count = argument_count(L, step);
  luaL_checkstack(L, count + LUA_MINSTACK, NULL);
  for (int i = 0; i <= count; i++) push_item(L, step, i, c);
  lua_call(L, count, 0);
}

static void check_numbers(lua_State *L, int self, recipe *r, const call *c) {
  call_step(L, self, CHECK, c);
  if (r->has_params) return; /* a placeholder has no bits to compare, so it is checked each time */
  for (const uint8_t *i = r->checked.at, *end = i + r->checked.count; i < end; i++)
    r->bits[*i] = c->values[*i].bits;
  r->unchecked = false;
}

/* A finaliser may have closed an array since the call was read. */
static inline lugra_array *array_at(lua_State *L, const call *c, int index) {
  lugra_array *array = c->values[index].array->object;
  if (!array) ll_error(L, "attempt to use a closed array");
  return array;
}

static bool any_overlap(lua_State *L, const list *pairs, bool allow_same, const call *c) {
  for (const uint8_t *p = pairs->at, *end = p + pairs->count; p < end; p += 2) {
    lugra_overlap overlap = lugra_array_overlap(array_at(L, c, p[0]), array_at(L, c, p[1]));
    if (overlap == LUGRA_PARTIAL || (overlap != LUGRA_DISJOINT && !allow_same)) return true;
  }
  return false;
}

/* Whether a launch of the recording graph could make the call's arrays overlap. That takes an array
 * parameter, and an array in the call that is not one of the graph's temporaries. */
static bool may_overlap_later(lua_State *L, const recipe *r, const call *c) {
  const lugra_graph *graph = ll_recording(L, r->context->scope);
  bool has_array_param = false;
  for (int i = 0; graph && lugra_graph_param_at(graph, i).name; i++)
    has_array_param |= lugra_graph_param_at(graph, i).kind == LUGRA_ARRAY;
  for (int i = 0; has_array_param && i < c->count; i++)
    if (is_array(&c->items[i]) && lugra_graph_users(graph, array_at(L, c, i)) < 0) return true;
  return false;
}

static inline void allocate_results(lua_State *L, recipe *r, call *c) {
  for (int i = 0; i < r->new_count; i++) {
    ll_create_array(L, c->values[r->anchor].slot, &ll_array, &r->new[i].desc);
    ll_handle *made = lua_touserdata(L, -1);
    made->layout_hash = r->new[i].layout_hash;
    r->new[i].layout_hash = layout_hash(made);
    c->values[c->count + i] = (value){.array = made, .slot = lua_gettop(L)};
  }
}

static inline void launch(lua_State *L, recipe *r, const call *c) {
  for (const uint8_t *p = r->arrays.at, *end = p + r->arrays.count; p < end; p += 2)
    r->arguments[p[1]].as.array = array_at(L, c, p[0]);
  for (const uint8_t *p = r->numbers.at, *end = p + r->numbers.count; p < end; p += 2)
    r->arguments[p[1]].as.integer = c->values[p[0]].bits;
  const ll_handle *launcher = r->launcher;
  ll_raise_if(L, lugra_launch(ll_queue(L, launcher->scope), launcher->object, r->arguments,
                              r->argument_count));
}

__attribute__((hot)) static int call_operation(lua_State *L) {
  call c;
  int arguments = lua_gettop(L);
  if (arguments > lua_tointeger(L, MAX_ARGUMENTS))
    lua_settop(L, arguments = (int)lua_tointeger(L, MAX_ARGUMENTS));
  read_call(L, &c, arguments);
  if (c.has_metatable) read_flattened(L, &c, arguments);
  recipe *r = find_recipe(L, &c, arguments);
  int self = lua_gettop(L);
  if (r->unchecked || !same_numbers(r, &r->checked, &c)) check_numbers(L, self, r, &c);
  allocate_results(L, r, &c);

  if ((r->apart.count || r->apart_or_same.count) &&
      (any_overlap(L, &r->apart, false, &c) || any_overlap(L, &r->apart_or_same, true, &c)))
    call_step(L, self, SEPARATE, &c);
  else if (r->context->scope->recording)
    call_step(L, self, r->has_guard && may_overlap_later(L, r, &c) ? GUARD : RECORD, &c);
  else if (r->launcher && r->launcher->object)
    launch(L, r, &c);
  else
    call_step(L, self, RUN, &c);

  for (const uint8_t *i = r->results.at, *end = i + r->results.count; i < end; i++)
    *i == NO_VALUE ? lua_pushnil(L) : lua_pushvalue(L, c.values[*i].slot);
  return r->results.count;
}

/* Makes an operation from the first three of its upvalues. */
static int new_operation(lua_State *L) {
  lua_settop(L, 3);
  lua_newtable(L);
  lua_createtable(L, 0, 1);
  ll_set_string(L, "__mode", "v");
  lua_setmetatable(L, -2);
  lua_pushcclosure(L, call_operation, 4);
  return 1;
}

int ll_define_operation(lua_State *L) {
  lua_settop(L, 1);
  ll_require(L, "lugra.operation");
  lua_pushvalue(L, 1);
  lua_pushcfunction(L, new_operation);
  lua_call(L, 2, 1);
  return 1;
}
