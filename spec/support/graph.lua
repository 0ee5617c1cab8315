-- What the specs of graphs share: one module of small kernels, and ways to look at a graph.
local gpu = require "lugra"
local support = require "spec.support"

local graphs = {}

graphs.source = [[
  __device__ int thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

  // Takes time in proportion to `rounds`, and gives 0, which no compiler can foresee.
  __device__ int dawdle(int rounds) {
    unsigned state = 1;
    for (int i = 0; i < rounds; i++) state = state * state + 2;
    return state == 7;
  }

  __global__ void add(int *y, int amount) { y[thread()] += amount; }
  __global__ void sum(int *z, const int *x, const int *y) {
    z[thread()] = x[thread()] + y[thread()];
  }
  __global__ void shift(int *y, const int *x, int amount) { y[thread()] = x[thread()] + amount; }
  __global__ void store(float *y, float a, long long *z, long long b) { *y = a, *z = b; }
  __global__ void collatz(int *n, int *steps, int *more) {
    *n = *n % 2 ? 3 * *n + 1 : *n / 2;
    *more = *n != 1;
    ++*steps;
  }
  __global__ void count(bool *more, int *left) { *more = --*left > 0; }
  __global__ void slow(int *y, const int *x, int rounds) {
    y[thread()] += x[thread() + dawdle(rounds)];
  }
  __global__ void poke(long long address) { *(int *)address += 1; }
  __global__ void where(long long *address, const int *x) { *address = (long long)x; }
  __global__ void chase(int *const *pointers) { *pointers[0] += 1; }

  __global__ void waiting(int *y, const int *x) {
    lugra::wait();
    y[thread()] += x[thread()];
  }
  __global__ void weighted(int *y, lugra::early<int> weight) {
    int w = weight[thread()];
    lugra::wait();
    y[thread()] += w;
  }
  __global__ void hasty(int *y, const int *x) {
    int value = x[thread()];
    lugra::wait();
    y[thread()] += value;
  }
  __global__ void quitting(int *y, int n) {
    if (thread() >= n) return;
    lugra::wait();
    y[thread()] += 1;
  }
  __global__ void cached(int *y, const int *x) {
    lugra::wait();
    y[thread()] += __ldg(x + thread());
  }
]]

-- Rounds of `slow` that take some milliseconds.
graphs.a_while = support.on_gpu and 500000 or 3000000

-- A context that runs graphs in a random legal order where it can, and its kernels as launchers of
-- one thread. `k.module` is their module. On cpu they are exact, or else the order would be fixed.
function graphs.open(options)
  options = options or {}
  options.shuffle = 1
  local ctx = gpu.open(support.ctx.device, options)
  local k = { module = ctx:compile(graphs.source) }
  return ctx,
    setmetatable(k, {
      __index = function(_, name)
        k[name] =
          k.module:kernel(name) { threads = 1, exact = not support.on_gpu and name ~= "chase" }
        return k[name]
      end,
    })
end

-- busted loads this module anew for each file. Left open, those contexts would pile up, and
-- gpu.tune searches only so many for the one in use.
graphs.ctx, graphs.k = graphs.open()
require("busted").teardown(function()
  graphs.ctx:close()
end)

-- One new array of one i32 for each number.
function graphs.cells(ctx, first, ...)
  if first then return ctx:array("i32", { first }), graphs.cells(ctx, ...) end
end

function graphs.values(...)
  local values = {}
  for i, cell in ipairs { ... } do
    values[i] = cell:get(1)
  end
  return values
end

-- The edges as text such as "1>2 1>3", with commands numbered from 1 as they were recorded.
-- With `label`, only those whose label holds it.
function graphs.edges(graph, label)
  local edges = {}
  for from, to, rest in graph:dot():gmatch "n(%d+) %-> n(%d+)([^\n]*)" do
    if rest:find(label or "", 1, true) then edges[#edges + 1] = { from + 1, to + 1 } end
  end
  table.sort(edges, function(a, b)
    return a[2] < b[2] or a[2] == b[2] and a[1] < b[1]
  end)
  for i, edge in ipairs(edges) do
    edges[i] = table.concat(edge, ">")
  end
  return table.concat(edges, " ")
end

function graphs.collect()
  collectgarbage()
  collectgarbage()
end

-- The bytes that a context's live objects hold.
function graphs.used(ctx)
  graphs.collect()
  return ctx:memory().used
end

return graphs
