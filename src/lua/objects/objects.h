/* The classes that scripts see: contexts, arrays, kernels, streams, graphs and the rest. Each is a
 * kind of handle (see binding.h), and its methods call lugra.h. */
#ifndef LL_OBJECTS_H
#define LL_OBJECTS_H

#include "lua/binding.h"

/* ---- class.c -------------------------------------------------------------------------------- */

extern const ll_class ll_context, ll_array, ll_module, ll_kernel, ll_launcher, ll_stream, ll_event,
    ll_graph, ll_recorder, ll_node, ll_param, ll_world;

/* Puts the metatable of each class in the registry, under the class's address. */
void ll_register_classes(lua_State *L);
/* Returns the class of the handle at `index`, or NULL for any other value. */
const ll_class *ll_class_of(lua_State *L, int index);
/* A context has one open handle in a state, so that `x.context == ctx`. This makes the new handle
 * on top of the stack that one or, if there is one already, replaces the new handle with it. */
void ll_intern_context(lua_State *L);
/* Pushes the context of the handle at index 1. */
int ll_push_context(lua_State *L);

/* ---- operands.c ----------------------------------------------------------------------------- */

enum { LL_PLAIN_VALUES = 32 };

/* Converts `count` stack slots to values, which borrow from those slots. If the values do not fit
 * in `plain`, it pushes a userdata for them, before it resolves any handle. A malformed table
 * becomes a LUGRA_OTHER, so that the core's error can say which argument it was. */
const lugra_value *ll_operands(lua_State *L, int first, int count,
                               lugra_value plain[LL_PLAIN_VALUES]);
/* Like ll_operands(), but raises an error for a malformed table. */
const lugra_value *ll_values(lua_State *L, int first, int count,
                             lugra_value plain[LL_PLAIN_VALUES]);
/* Converts one value that is not a table. */
lugra_value ll_value(lua_State *L, int index);
/* Returns the item of `list` that has this name, or a LUGRA_NIL. */
lugra_value ll_field(const lugra_value *list, const char *name);

/* ---- array.c -------------------------------------------------------------------------------- */

static inline size_t ll_bytes_of(const lugra_array *array) {
  const lugra_layout *layout = lugra_array_layout(array);
  return (size_t)layout->count * lugra_dtype_size(layout->dtype);
}

/* Returns the queue for work on the array at `index`. */
static inline lugra_queue *ll_queue_of(lua_State *L, int index) {
  return ll_queue(L, ll_check(L, index, &ll_array)->scope);
}

/* Pushes a new array on the context of the handle at `index`, which must be of this class. */
void ll_create_array(lua_State *L, int index, const ll_class *class, const lugra_array_desc *desc);
/* Returns the queue that initialises a new array. For one made with `keep`, that is a stream even
 * while a graph is recording. */
lugra_queue *ll_initial_queue(lua_State *L, const ll_scope *scope, const lugra_array_desc *desc);
/* Reads the options `place` and `keep` into `desc`. `names` lists all the options allowed. */
void ll_array_options(lua_State *L, int index, const char *const *names, lugra_array_desc *desc);
/* Converts the argument at `index`, which counts from 1 or from the end, to count from 0. */
int64_t ll_position(lua_State *L, int index, int64_t extent, const char *what);

/* ---- host_node.c ---------------------------------------------------------------------------- */

/* A graph has a table of the Lua functions of its host nodes. `functions` is its stack index. */

/* Adds `function` to the table, and fills in all of `desc` but its reads and writes. */
void ll_prepare_host_node(lua_State *L, int function, int functions, lugra_host_desc *desc);
lugra_status ll_record_host_node(lugra_graph *graph, const lugra_host_desc *desc);
void ll_copy_host_functions(lua_State *L, int from, int to);
/* Keeps the functions of the graph at this index alive for as long as C code can launch it. */
void ll_export_host_functions(lua_State *L, int graph);
/* Drops the exported functions whose graphs no longer exist. */
void ll_sweep_host_functions(lua_State *L);
/* Launches a graph, and raises the error of a host node. The value at `functions` may be nil. */
lugra_status ll_launch_graph(lua_State *L, ll_scope *scope, int functions, lugra_queue *queue,
                             lugra_graph *graph, lugra_value params);

/* ---- annotate.c ----------------------------------------------------------------------------- */

void ll_register_range(lua_State *L);
/* Names the stream or graph at `object`, if the table at `options` has a `name`. */
void ll_name_option(lua_State *L, int options, int object);
/* The properties that streams and graphs share. */
extern const luaL_Reg ll_queue_properties[];

/* ---- Lua functions that are listed in another file ------------------------------------------ */

/* The module's: gpu.devices and so on. */
int ll_devices(lua_State *L);
int ll_open(lua_State *L);
int ll_open_world(lua_State *L);
int ll_cubin(lua_State *L);
int ll_cache_folder(lua_State *L);
int ll_mark(lua_State *L);
int ll_range(lua_State *L);
/* Returns the graph of the recorder at index 1, which must be the one that is recording now. */
lugra_graph *ll_recorded_graph(lua_State *L);
/* Opens the module "lugra.native.tags". */
int ll_open_tags(lua_State *L);
/* Opens the module "lugra.native.results". */
int ll_open_results(lua_State *L);

/* Methods: ll_context_empty is ctx:empty, and so on. */
int ll_context_empty(lua_State *L);
int ll_context_zeros(lua_State *L);
int ll_context_array(lua_State *L);
int ll_context_compile(lua_State *L);
int ll_context_module(lua_State *L);
int ll_context_kernel(lua_State *L);
int ll_context_stream(lua_State *L);
int ll_context_current_stream(lua_State *L);
int ll_context_graph(lua_State *L);
int ll_context_adopt_stream(lua_State *L);
int ll_context_from_dlpack(lua_State *L);
int ll_context_shareable(lua_State *L);
int ll_context_open_ipc(lua_State *L);
int ll_array_copy(lua_State *L);
/* Copies between the arrays at two absolute indices with gpu.map, and returns true, if they are
 * large strided views that it copies faster than the core. It may run finalisers. */
bool ll_copy_as_map(lua_State *L, int to, int from);
int ll_array_totable(lua_State *L);
int ll_array_bytes(lua_State *L);
int ll_array_get(lua_State *L);
int ll_array_set(lua_State *L);
int ll_array_to_dlpack(lua_State *L);
int ll_array_ipc_handle(lua_State *L);
int ll_stream_share(lua_State *L);
int ll_graph_snapshot(lua_State *L);

#endif
