-- Checks which launches are shown to stay inside a part of an array. It looks at no
-- results, so it runs with the simulated driver as well as on a GPU.
local gpu = require "lugra"
local ctx <close> = gpu.open "cuda"

local PRELUDE = [[
  #include <cuda_fp16.h>
  #define T (int)threadIdx.x
  #define I (int)(blockIdx.x * blockDim.x + threadIdx.x)
  #define J (int)(blockIdx.y * blockDim.y + threadIdx.y)
  #define STRIDE gridDim.x * blockDim.x
  __device__ int thread() { return blockIdx.x * blockDim.x + threadIdx.x; }
  __device__ void put(float *p, int i, int n) { if (i >= n) return; p[i] = sinf(i); }
  __device__ float deep(float *p, int n) { return n ? deep(p + 1, n - 1) + 1 : *p; }
  __device__ float *kept;
  struct Box { float *p; };
]]

-- Each case is the body of k(float *x, int n, int w), where x is a part of 1,200 elements. Then
-- come a launch that must be shown to stay inside, or false, and any launches that must count as
-- leaving. A launch is {n, w}, with 1,200 threads unless it has other sizes.
local CASES = {
  { "if (I < n) x[I] = 1;", { 1200 }, { 1201 } },
  { "int i = thread(); if (i >= n) return; x[i] += 1;", { 1200 }, { 1201 } },
  { "size_t i = blockIdx.x * (size_t)blockDim.x + T; if (n > i) x[i] = 1;", { 1200 }, { -1 } },
  { "unsigned i = I; if (i <= n) x[i] = 1;", { 1199 }, { 1200 }, { -1 } },
  { "put(x, I, n);", { 1200 }, { 1201 } },
  { "if (I < n) atomicAdd(x + I, __ldg(x + n - 1 - I));", { 1200 }, { 1201 } },
  {
    "if (I < n) ((__half *)x)[I] = __float2half(w);",
    { 2400, threads = 3000 },
    { 2401, threads = 3000 },
  },
  { "if (I < n) ((float4 *)x)[I] = make_float4(1, 2, 3, 4);", { 300 }, { 301 } },
  { "if (4 * I + 3 < n) for (int k = 0; k < 4; k++) x[4 * I + k] = 1;", { 1200 }, { 1204 } },
  { "x[I] = 1;", { threads = 1200 }, { threads = 1201 }, { grid = 5, block = 256 } },
  {
    "x[blockIdx.x * w + T] = 1;",
    { 0, 100, grid = 12, block = 100 },
    { 0, 101, grid = 12, block = 100 },
  },
  { "x[min(I, n - 1)] = x[max(min(I, n) - 1, 0)];", { 1200 }, { 1201 }, { 0 } },
  { "x[I % n] = 1;", { 1200 }, { 1201 }, { 0 } },
  { "x[I < n ? I : 0] = 1;", { 1200 }, { 1201 } },
  { "if (I < n) x[I / w * w + I % w] = 1;", { 1200, 40 }, { 1240, 40 } },
  {
    "for (int i = I; i < n; i += STRIDE) x[i] = 1;",
    { 1200, threads = 64 },
    { 1201, threads = 64 },
  },
  { "for (size_t i = T; i < n; i += blockDim.x) x[i] = 1;", { 1200 }, { 1201 } },
  { "for (int i = n - 1; i >= w; i--) x[i] = 1;", { 1200, 0 }, { 1201, 0 }, { 1200, -1 } },
  { "for (int i = 0; i < n; i += w) x[i] = 1;", { 1200, 7 }, { 1200, -1 }, { 1200, 0x7fffffff } },
  { "int i = 0; do x[i] = 1; while (++i < n);", { 1200 }, { 1201 } },
  { "for (float *p = x + I; p < x + n; p += STRIDE) *p = 1;", { 1200 }, { 1201 } },
  {
    [[for (int r = 0; r < n; r++)
        for (int c = T; c < w; c += 32) { if (c == r) continue; x[r * w + c] = 1; }]],
    { 30, 40 },
    { 31, 40 },
    { 30, 41 },
  },
  {
    "int at = J * w + I; if (J < n && I < w) x[at] = 1;",
    { 30, 40, threads = { 40, 30 } },
    { 31, 40, threads = { 40, 31 } },
  },
  {
    [[bool inside = I > 0 && J > 0 && I < w - 1 && J < n - 1; int at = J * w + I;
      if (inside) x[at] = x[at - 1] + x[at + 1] + x[at - w] + x[at + w];]],
    { 30, 40, threads = { 40, 30 } },
    { 31, 40, threads = { 40, 31 } },
  },
  { "if (I >= n || I == 0 || I == n - 1) return; x[I] = x[I - 1] + x[I + 1];", { 1200 }, { 1201 } },
  {
    [[for (int r = 0; r < n; r++)
        for (int t = 0; t < w; t += 16) if (t + T < w) x[r * w + t + T] = 1;]],
    { 30, 40, threads = 16 },
    { 30, 41, threads = 16 },
  },
  { "int j = x[0]; if (j >= 0 && j < n) x[j] = 1;", { 1200 }, { 1201 } },
  { "if (I < n) x[I + w] = 1;", { 1000, 200 }, { 1000, 201 }, { 1000, -1 } },
  { "if (I < n) x[I * w] = 1;", { 600, 2 }, { 601, 2 }, { 2, 0x40000000 } },
  { "if (I < n) x[I] = x[I - 1];", { 0 }, { 1200 } },
  { "if (I < n || w) x[I] = 1;", false, { 1200, 1 } },
  { "if (I < n) x[0] = 1; x[I] = 1;", false, { 1200 } },
  { "int i = I; if (i < n) { i += w; x[i] = 1; }", { 1200, 0 }, { 1200, 1 } },
  { "int i = 0; for (; i < n; i++) {} x[i] = 1;", { 1199 }, { 1200 } },
  { "int last = 0; for (int i = 0; i < n; i++) x[last] = 1, last += w;", false, { 1200, 2 } },
  { "int i = 0; if (w) goto in; for (; i < n; i++) { in: x[i + w] = 1; }", false, { 0, 1200 } },
  { "long long i = (long long)w << 32; if ((int)i < n) x[i] = 1;", { 1, 0 }, { 1, 1 } },
  { "int j = x[0]; if (j < n) x[j] = 1;", false, { 1200 } },
  { "x[0] = deep(x, n);", false, { 1200 } },
  { "Box box{x}; [&] { box.p[n] = 1; }();", false, { 1200 } },
  { "*(float *)((unsigned long long)x & ~255ull) = 1;", false, {} },
  { [[asm volatile("st.f32 [%0+4800], 0f00000000;" :: "l"(x));]], false, {} },
  {
    [[asm volatile("{ .reg .pred p; setp.lt.s32 p, %1, %2; @!p st.f32 [%0], 0f00000000; }"
      :: "l"(x + I), "r"(I), "r"(n));]],
    false,
    { 1200 },
  },
}

local source = { PRELUDE }
for i, case in ipairs(CASES) do
  source[#source + 1] = ("__global__ void k%d(float *x, int n, int w) { %s }"):format(i, case[1])
end
source[#source + 1] = [[
  __global__ void boxed(Box box) { *box.p = 1; }
  __global__ void viewed(lugra::view<float, 1> x, const int *at) { x[*at] = 1; }
  __global__ void scatter(float *x, const int *at) { x[*at] = 1; }
  __global__ void follow(long long address) { *(float *)address = 1; }]]
local module = ctx:compile(table.concat(source, "\n"))
local rows, at = ctx:empty("f32", { 3, 1200 }), ctx:empty("i32", 1)

-- Records `launch` on the middle row, and then a fill of the last.
local function record(launch)
  return ctx:graph(function(g)
    launch(rows:select(2), g)
    rows:select(3):fill(0)
  end)
end

local wrong = {}
local function expect(edges, what, launch)
  local graph <close> = record(launch)
  if graph:info().edges ~= edges then
    wrong[#wrong + 1] = ("%s: not %d edges"):format(what, edges)
  end
end

for i, case in ipairs(CASES) do
  for which = case[2] and 2 or 3, #case do
    local l = case[which]
    local sizes =
      { threads = l.threads or not l.grid and 1200 or nil, grid = l.grid, block = l.block }
    expect(which == 2 and 0 or 1, ("launch %d of %s"):format(which - 1, case[1]), function(x)
      module:kernel("k" .. i)(sizes)(x, l[1] or 0, l[2] or 0)
    end)
  end
end
expect(1, "a pointer in a struct", function(x)
  module:kernel "boxed" { threads = 1 } { x }
end)
expect(0, "a view", function(x)
  module:kernel "viewed" { threads = 1 }(x, at)
end)
expect(0, "an exact launcher", function(x)
  module:kernel "scatter" { threads = 1, exact = true }(x, at)
end)
assert(#wrong == 0, table.concat(wrong, "\n"))

-- Only an edge that caution causes says so.
local scatter = module:kernel "scatter" { threads = 1 }
local dot = record(function(x)
  scatter(x, at)
  x:fill(1)
end):dot()
assert(dot:find 'n0 %-> n1 %[label=" write after write', dot)
assert(dot:find "n0 %-> n2 [^\n]*caution: the earlier kernel's pointer x[^\n]*exact = true", dot)
dot = record(function()
  module:kernel "follow" { threads = 1 }(0)
end):dot()
assert(dot:find "caution: the earlier kernel follows addresses[^\n]*reads and writes", dot)

-- A parameter can take a kernel outside its part, and can make an argument a part of another array.
local sized = record(function(x, g)
  module:kernel "k1" { threads = 1280 }(x, g:param("n", 1200), 0)
end)
for _, n in ipairs { 1201, 5, 1280 } do
  sized:launch { n = n }
  assert(sized:info().edges == (n > 1200 and 1 or 0), "n = " .. n)
end
local other = ctx:zeros("f32", { 2, 1200 })
at:fill(0)
local moved = record(function(_, g)
  scatter(g:param("x", other:select(1)), at)
end)
for _, step in ipairs {
  { other:select(2), 0, 1 },
  { rows:select(1), 1, 2 },
  { other:select(1):clone(), 0, 3 },
} do
  moved:launch { x = step[1] }
  assert(moved:info().edges == step[2] and moved:info().builds == step[3])
end
