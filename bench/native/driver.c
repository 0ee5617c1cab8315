/* Calls the CUDA driver from plain C, which gives the least time that any runtime could take. These
 * functions use one stream of their own, and device addresses that the script passes in. */
#include "native.h"

#ifdef LUGRA_CUDA
#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <string.h>

enum { BLOCK = 256, MAX_CHAINS = 64 };

/* ---- The driver ----------------------------------------------------------------------------- */

/* The driver's functions, each with the API version whose signature this file uses. */
#define SYMBOLS(X)                       \
  X(CtxPopCurrent, 4000)                 \
  X(CtxPushCurrent, 4000)                \
  X(DeviceGet, 2000)                     \
  X(DevicePrimaryCtxRetain, 7000)        \
  X(GraphAddNode, 12030)                 \
  X(GraphConditionalHandleCreate, 12030) \
  X(GraphCreate, 10000)                  \
  X(GraphDestroy, 10000)                 \
  X(GraphExecDestroy, 10000)             \
  X(GraphExecNodeSetParams, 12020)       \
  X(GraphInstantiateWithFlags, 11040)    \
  X(GraphLaunch, 10000)                  \
  X(LaunchKernel, 4000)                  \
  X(MemcpyAsync, 4000)                   \
  X(ModuleGetFunction, 2000)             \
  X(ModuleLoadData, 2000)                \
  X(StreamBeginCaptureToGraph, 12030)    \
  X(StreamEndCapture, 10000)             \
  X(StreamCreate, 2000)                  \
  X(StreamSynchronize, 2000)

static struct {
#define MEMBER(name, version) PFN_cu##name##_v##version name;
  SYMBOLS(MEMBER)
} cu;

static CUcontext context;
static CUstream stream;

static void check(lua_State *L, CUresult result, const char *function) {
  if (result) luaL_error(L, "%s failed with CUDA error %d", function, (int)result);
}

#define CU(name, ...) check(L, cu.name(__VA_ARGS__), "cu" #name)

static void *find(lua_State *L, const char *name, int version) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW), *function = NULL;
  PFN_cuGetProcAddress_v12000 get = library ? dlsym(library, "cuGetProcAddress_v2") : NULL;
  if (get) get(name, &function, version, CU_GET_PROC_ADDRESS_DEFAULT, NULL);
  if (!function) luaL_error(L, "found no CUDA driver with %s", name);
  return function;
}

/* Calls upvalue 1 with the context current, and pops the context afterwards. lugra must be
 * measured on a thread whose current context the benchmark has not changed. */
static int in_context(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_insert(L, 1);
  CU(CtxPushCurrent, context);
  int failed = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);
  CU(CtxPopCurrent, &(CUcontext){NULL});
  return failed ? lua_error(L) : lua_gettop(L);
}

/* ---- Streams -------------------------------------------------------------------------------- */

static int create_stream(lua_State *L) {
  CU(StreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return 0;
}

/* sync() */
static int synchronise(lua_State *L) {
  CU(StreamSynchronize, stream);
  return 0;
}

/* copy(to, from, bytes) */
static int copy(lua_State *L) {
  CU(MemcpyAsync, native_address(L, 1), native_address(L, 2), luaL_checkinteger(L, 3), stream);
  return 0;
}

static int multiply(lua_State *L) { return native_multiply(L, stream); }

/* ---- Kernels -------------------------------------------------------------------------------- */

/* load(cubin, [name]): returns a kernel, saxpy by default. The module is never unloaded. */
static int load(lua_State *L) {
  CUmodule module;
  CUfunction function;
  CU(ModuleLoadData, &module, luaL_checkstring(L, 1));
  CU(ModuleGetFunction, &function, module, luaL_optstring(L, 2, "saxpy"));
  lua_pushlightuserdata(L, function);
  return 1;
}

typedef struct saxpy {
  CUfunction function;
  float a;
  CUdeviceptr x, y;
  int n;
  unsigned blocks;
} saxpy;

/* Reads the first four arguments: kernel, x, y, n. */
static saxpy read_saxpy(lua_State *L) {
  luaL_checktype(L, 1, LUA_TLIGHTUSERDATA);
  int n = (int)luaL_checkinteger(L, 4);
  return (saxpy){.function = lua_touserdata(L, 1),
                 .a = SAXPY_FACTOR,
                 .x = native_address(L, 2),
                 .y = native_address(L, 3),
                 .n = n,
                 .blocks = (n + BLOCK - 1) / BLOCK};
}

/* launch(kernel, x, y, n, count) */
static int launch(lua_State *L) {
  saxpy s = read_saxpy(L);
  void *arguments[] = {&s.a, &s.x, &s.y, &s.n};
  for (lua_Integer left = luaL_checkinteger(L, 5); left > 0; left--)
    CU(LaunchKernel, s.function, s.blocks, 1, 1, BLOCK, 1, 1, 0, stream, arguments, NULL);
  return 0;
}

/* ---- Graphs --------------------------------------------------------------------------------- */

#define GRAPH "driver.graph"

typedef struct graph {
  CUgraph source;
  CUgraphExec executable;
  CUgraphNode middle; /* the node that update_and_replay() changes */
  saxpy launch;       /* that node's arguments */
} graph;

static graph *push_graph(lua_State *L) {
  graph *g = lua_newuserdatauv(L, sizeof *g, 0);
  *g = (graph){0};
  luaL_setmetatable(L, GRAPH);
  CU(GraphCreate, &g->source, 0);
  return g;
}

/* The result points into `s` and `arguments`. */
static CUgraphNodeParams node_for(saxpy *s, void *arguments[4]) {
  memcpy(arguments, (void *[]){&s->a, &s->x, &s->y, &s->n}, 4 * sizeof *arguments);
  CUgraphNodeParams params;
  memset(&params, 0, sizeof params);
  params.type = CU_GRAPH_NODE_TYPE_KERNEL;
  params.kernel = (CUDA_KERNEL_NODE_PARAMS_v3){
      s->function, s->blocks, 1, 1, BLOCK, 1, 1, .kernelParams = arguments};
  return params;
}

/* Adds a node after `*last`, unless that is NULL, and makes it the last. */
static void append_node(lua_State *L, CUgraph into, saxpy s, const CUgraphEdgeData *edge,
                        CUgraphNode *last) {
  void *arguments[4];
  CUgraphNodeParams params = node_for(&s, arguments);
  CUgraphNode before = *last;
  CU(GraphAddNode, last, into, before ? &before : NULL, before ? edge : NULL, before != NULL,
     &params);
}

/* graph(kernel, x, y, n, nodes, chains, [programmatic]): each chain has its own row of `y`. */
static int build_graph(lua_State *L) {
  static const CUgraphEdgeData programmatic = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                               .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  saxpy s = read_saxpy(L);
  lua_Integer nodes = luaL_checkinteger(L, 5), chains = luaL_checkinteger(L, 6);
  luaL_argcheck(L, chains >= 1 && chains <= MAX_CHAINS, 6, "out of range");
  const CUgraphEdgeData *edge = lua_toboolean(L, 7) ? &programmatic : NULL;
  graph *g = push_graph(L);
  CUgraphNode last[MAX_CHAINS] = {NULL};
  for (lua_Integer i = 0; i < nodes; i++) {
    saxpy row = s;
    row.y += i % chains * s.n * sizeof(float);
    append_node(L, g->source, row, edge, &last[i % chains]);
    if (i > nodes / 2) continue;
    g->middle = last[i % chains];
    g->launch = row;
  }
  CU(GraphInstantiateWithFlags, &g->executable, g->source, 0);
  return 1;
}

/* replay(graph, [count]) */
static int replay(lua_State *L) {
  const graph *g = luaL_checkudata(L, 1, GRAPH);
  for (lua_Integer left = luaL_optinteger(L, 2, 1); left > 0; left--)
    CU(GraphLaunch, g->executable, stream);
  return 0;
}

/* update_and_replay(graph): changes one argument of one node, and launches. */
static int update_and_replay(lua_State *L) {
  graph *g = luaL_checkudata(L, 1, GRAPH);
  void *arguments[4];
  g->launch.a = -g->launch.a;
  CUgraphNodeParams params = node_for(&g->launch, arguments);
  CU(GraphExecNodeSetParams, g->executable, g->middle, &params);
  CU(GraphLaunch, g->executable, stream);
  return 0;
}

static int close_graph(lua_State *L) {
  graph *g = luaL_checkudata(L, 1, GRAPH);
  if (g->executable) CU(GraphExecDestroy, g->executable);
  if (g->source) CU(GraphDestroy, g->source);
  *g = (graph){0};
  return 0;
}

/* ---- Jacobi sweeps --------------------------------------------------------------------------- */

/* Starts a capture with sweeps to and fro. It reads the first four arguments: kernel, a, b, n. */
static void start_sweeps(lua_State *L, CUgraph into, lua_Integer sweeps) {
  CUdeviceptr grids[] = {native_address(L, 2), native_address(L, 3)};
  int n = (int)luaL_checkinteger(L, 4);
  CU(StreamBeginCaptureToGraph, stream, into, NULL, NULL, 0, CU_STREAM_CAPTURE_MODE_RELAXED);
  for (lua_Integer i = 0; i < sweeps; i++)
    CU(LaunchKernel, lua_touserdata(L, 1), (n * n + BLOCK - 1) / BLOCK, 1, 1, BLOCK, 1, 1, 0,
       stream, (void *[]){&grids[1 - i % 2], &grids[i % 2], &n}, NULL);
}

/* capture_sweeps(kernel, a, b, n, sweeps) */
static int capture_sweeps(lua_State *L) {
  graph *g = push_graph(L);
  start_sweeps(L, g->source, luaL_checkinteger(L, 5));
  CU(StreamEndCapture, stream, &g->source);
  CU(GraphInstantiateWithFlags, &g->executable, g->source, 0);
  return 1;
}

/* loop_of_sweeps(kernel, a, b, n, rounds, count_and_decide, left): a fill of `left`, and then a
 * WHILE node whose body is two sweeps and the decision. */
static int loop_of_sweeps(lua_State *L) {
  CUdeviceptr left = native_address(L, 7);
  CUgraphNodeParams fill = {.type = CU_GRAPH_NODE_TYPE_MEMSET},
                    loop = {.type = CU_GRAPH_NODE_TYPE_CONDITIONAL};
  fill.memset =
      (CUDA_MEMSET_NODE_PARAMS_v2){left, 0, (unsigned)luaL_checkinteger(L, 5), 4, 1, 1, context};
  loop.conditional =
      (CUDA_CONDITIONAL_NODE_PARAMS){.type = CU_GRAPH_COND_TYPE_WHILE, .size = 1, .ctx = context};
  graph *g = push_graph(L);
  CUgraphNode filled, looped;
  CU(GraphConditionalHandleCreate, &loop.conditional.handle, g->source, context, 1,
     CU_GRAPH_COND_ASSIGN_DEFAULT);
  CU(GraphAddNode, &filled, g->source, NULL, NULL, 0, &fill);
  CU(GraphAddNode, &looped, g->source, &filled, NULL, 1, &loop);
  start_sweeps(L, loop.conditional.phGraph_out[0], 2);
  CU(LaunchKernel, lua_touserdata(L, 6), 1, 1, 1, 1, 1, 1, 0, stream,
     (void *[]){&left, &loop.conditional.handle}, NULL);
  CU(StreamEndCapture, stream, &(CUgraph){NULL});
  CU(GraphInstantiateWithFlags, &g->executable, g->source, 0);
  return 1;
}

/* ---- Opening -------------------------------------------------------------------------------- */

static void push_in_context(lua_State *L, lua_CFunction function) {
  lua_pushcfunction(L, function);
  lua_pushcclosure(L, in_context, 1);
}

/* driver(ordinal): returns the functions above, for a GPU that lugra has opened. Call it once. */
int native_driver(lua_State *L) {
  static const luaL_Reg functions[] = {{"sync", synchronise},
                                       {"copy", copy},
                                       {"load", load},
                                       {"launch", launch},
                                       {"graph", build_graph},
                                       {"replay", replay},
                                       {"capture_sweeps", capture_sweeps},
                                       {"loop_of_sweeps", loop_of_sweeps},
                                       {"update_and_replay", update_and_replay},
                                       {"multiply", multiply},
                                       {NULL, NULL}};
#define FIND(name, version) cu.name = find(L, "cu" #name, version);
  SYMBOLS(FIND)
  CUdevice device;
  CU(DeviceGet, &device, (int)luaL_checkinteger(L, 1));
  CU(DevicePrimaryCtxRetain, &context, device);
  push_in_context(L, create_stream);
  lua_call(L, 0, 0);

  luaL_newmetatable(L, GRAPH);
  push_in_context(L, close_graph);
  lua_setfield(L, -2, "__close");
  lua_newtable(L);
  for (const luaL_Reg *function = functions; function->name; function++) {
    push_in_context(L, function->func);
    lua_setfield(L, -2, function->name);
  }
  return 1;
}
#else
int native_driver(lua_State *L) { return luaL_error(L, "built without CUDA support"); }
#endif
