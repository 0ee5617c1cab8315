local gpu = require "lugra"
local sandbox = require "spec.support.sandbox"
local support = require "spec.support"

local PRELUDE = [[
  #define T threadIdx.x
  #define APART __noinline__ __device__
  typedef unsigned long long u64;
  struct Header { mutable int hits; int n; };
  struct Pair { const float *in; long long n; float *out; };
  struct Lists { const float *in[8]; long long sizes[8]; float *out[8]; };
  struct Inputs { long long sizes[8]; const float *in[8]; };
  __device__ float counts[64];
  __constant__ float gains[64];
  APART float *at(const float *p, long long i) { return (float *)p + i; }
  APART void put(float *p, float value) { p[T] = value; }
  APART void move(Pair pair) { pair.out[pair.n] = pair.in[pair.n]; }
  APART void move_at(const Pair &pair) { pair.out[pair.n] = pair.in[pair.n]; }
  APART void views(lugra::view<float, 2> to, const lugra::view<const float, 2> &from) {
    to(T, 1) = from(1, T);
  }
  APART float walk(const float *p, int n) {
    return n < 2 ? *p : walk(p + 1, n - 1) * walk(p, n - 2);
  }
  APART void dig(const float *p, int n) {
    if (n) dig(p + 1, n - 1), dig(p, n / 2); else put((float *)p, 1);
  }
  APART void clear(float *p, float) { *p = 0; }
]]
local USUAL = "const float *x, float *y, const long long *at64, long long n"

-- Each case is a sentence, a kernel's body, what is found, and any parameters other than USUAL.
-- What is found is the written parameters, and then "follows" if the kernel follows addresses.
local ORDINARY = {
  { "loads its indices", "y[at64[T]] = x[at64[at64[T]] + n];", "y" },
  { "offsets bytes by a loaded number", "((char *)y)[at64[T]] = ((const char *)x)[n];", "y" },
  { "selects a pointer", "y[T] = (n ? x : y)[at64[0]];", "y" },
  {
    "selects a null pointer",
    "const float *p = n ? x : nullptr; __syncthreads(); if (p) *y = p[*at64];",
    "y",
  },
  {
    "swaps pointers in a loop",
    "for (; n--;) { a[T] = b[T + 1] + x[n]; float *t = a; a = b; b = t; __syncthreads(); }",
    "a b",
    "const float *x, float *a, float *b, int n",
  },
  {
    "reverses bytes",
    "const char *end = x + n; for (auto p = x + T; p < end; p += 32) y[end - p - 1] = *p;",
    "y",
    "const char *x, char *y, long long n",
  },
  { "indexes by a difference of pointers", "auto p = x; while (*p) p++; y[p - x] = 1;", "y" },
  {
    "aligns its pointers",
    "*(float *)((u64)y + 15 & ~15ull) = *(float *)((u64)x & ~15ull); y[(u64)x % 16] = 0;",
    "y",
  },
  {
    "uses shared memory",
    [=[__shared__ float s[64]; extern __shared__ long long d[]; s[T] = x[T]; d[T] = at64[T];
      __syncthreads(); float *p = n ? s : y; p[d[1]] = s[n]; atomicAdd(s + n, 1);]=],
    "y",
  },
  {
    "uses local arrays",
    [=[float a[40]; long long b[40]; for (int i = 0; i < n; i++) a[i] = x[i], b[i] = at64[i];
      y[b[T]] = a[b[n]];]=],
    "y",
  },
  { "keeps pointers in a local array", "const float *p[] = {x, y, x + n}; y[0] = p[T][n];", "y" },
  {
    "prints and asserts",
    [[printf("%p %s %f\n", x, "a", x[0]); assert(x[1] > 0); y[0] = 1;]],
    "y",
  },
  {
    "takes slow paths of the maths library",
    "y[T] = sinf(x[T]) + tan((double)x[1]) + pow((double)x[2], 1.7);",
    "y",
  },
  { "calls one function with two pointers", "put(at(y, n), *at(x, at64[0]));", "y" },
  { "passes structs to functions", "move({x, n, y}); move_at({x, *at64, y});", "y" },
  { "recurses", "y[0] = walk(x, n);", "y" },
  { "uses globals", "static int calls; counts[at64[T]] = gains[n] + x[calls++];", "y" },
  { "uses the heap", "float *p = (float *)malloc(n); p[T] = x[T]; y[0] = p[n]; free(p);", "y" },
  { "copies bytes", "memcpy(y, x, n); memset(y + n, 0, n);", "y" },
  {
    "takes views",
    "to[T] = from[T] + from.data[from.strides[T]]; views(to, from);",
    "to",
    "lugra::view<float, 2> to, lugra::view<const float, 2> from",
  },
  {
    "indexes the pointers in a struct",
    "a.out[T][a.sizes[T]] = a.in[T][0] + b.in[T][b.sizes[T]];",
    "a",
    "const __grid_constant__ Lists a, const __grid_constant__ Inputs b",
  },
}

local HIDDEN = {
  { "casts const away", "((float *)x)[T] = 1;", "x y" },
  { "updates const atomically", "atomicAdd((float *)x + at64[T], 1);", "x y" },
  { "writes a mutable member", "h->hits = g->n;", "h", "const Header *g, const Header *h" },
  { "selects const to write", "(n ? (float *)x : y)[T] = 1;", "x y" },
  {
    "skips the instruction that would replace a const pointer",
    [[asm volatile("{ .reg .b64 to; .reg .pred p; setp.ne.s64 p, %2, 0; mov.b64 to, %0; @p bra on;"
      "mov.b64 to, %1; on: st.f32 [to], 0f00000000; }" :: "l"(x), "l"(y), "l"(n));]],
    "x y",
  },
  {
    "comes back to a store with a const pointer",
    [[asm volatile("{ .reg .b64 to; .reg .pred p; mov.b64 to, %1; again: st.f32 [to], 0f00000000;"
      "setp.ne.s64 p, to, %0; mov.b64 to, %0; @p bra again; }" :: "l"(x), "l"(y));]],
    "x y",
  },
  { "writes const in PTX", [[asm volatile("st.global.f32 [%0], 0f00000000;" :: "l"(x));]], "x y" },
  { "writes const in a function", "put(at(x, n), 1);", "x y" },
  { "writes const in a recursion", "dig(x, n);", "x y" },
  { "passes const in a struct", "move_at({y, n, (float *)x});", "x y" },
  { "writes const from a local array", "float *p[] = {y, (float *)x, y + n}; *p[T] = 1;", "x y" },
  {
    "writes a view of const",
    "(float &)b[T] = a[T];",
    "b",
    "lugra::view<const float, 1> a, lugra::view<const float, 1> b",
  },
  { "writes a const field", "*(float *)b.in[3] = *a.in[3];", "b", "Inputs a, Inputs b" },
  { "writes an unnamed neighbour", "*(int *)b = 1;", "1 b", "float *, const int *b" },
  { "follows void *", "((float *const *)t)[0][T] = 1;", "follows", "const void *t" },
  { "reads through a loaded word", "y[0] = ((float *)at64[0])[n];", "y follows" },
  { "writes through an integer", "((float *)n)[T] = 1;", "y follows" },
  { "adds two integers", "*(float *)(n + at64[0]) = 1;", "y follows" },
  { "selects an integer", "(T ? y : (float *)n)[*at64] = 1;", "y follows" },
  {
    "joins two halves",
    "*(float *)((u64)high << 32 | low) = 1;",
    "follows",
    "unsigned high, unsigned low",
  },
  { "has an address in its source", "*(float *)0x7f0000001000 = 1;", "y follows" },
  { "passes an integer to a function", "put(at((float *)n, 0), 1);", "y follows" },
  {
    "passes const through shared memory",
    "__shared__ float *p; if (!T) p = (float *)x; __syncthreads(); p[T] = 1;",
    "y follows",
  },
  {
    "calls through a pointer",
    "(n ? put : T ? clear : (decltype(&put))*at64)((float *)x, 1);",
    "x y follows",
  },
}

local function found_in(kernel)
  local words = { table.unpack(kernel.writes) }
  words[#words + 1] = kernel.follows_addresses and "follows" or nil
  return table.concat(words, " ")
end

for _, arch in ipairs { "sm_75", "sm_90", "sm_100" } do
  describe(("for %s, the code shows the accesses of a kernel that"):format(arch), function()
    local it = sandbox.with_nvrtc(it, pending, arch)

    for _, cases in ipairs { ORDINARY, HIDDEN } do
      local kernels
      local function compile()
        local parts = { "#include <assert.h>", PRELUDE }
        for i, case in ipairs(cases) do
          parts[#parts + 1] = ("__global__ void k%d(%s) { %s }"):format(
            i,
            case[4] or USUAL,
            case[2]
          )
        end
        return select(2, gpu.cubin(table.concat(parts, "\n"), { arch = arch }))
      end

      for i, case in ipairs(cases) do
        it(case[1], function()
          kernels = kernels or compile()
          assert.equal(case[3], found_in(kernels["k" .. i]))
        end)
      end
    end
  end)
end

describe("the toolkit's headers hide no access in", function()
  local it = sandbox.with_nvrtc(it, pending, "sm_90")

  local function found(headers, body)
    local source = ("%s\n__global__ void k(const int *x, int *y) { %s }"):format(headers, body)
    return found_in(select(2, gpu.cubin(source, { arch = "sm_90" })).k)
  end

  it("a grid's barrier and an asynchronous copy", function()
    local headers = "#include <cooperative_groups.h>\n#include <cooperative_groups/memcpy_async.h>"
    local body = [[namespace cg = cooperative_groups; __shared__ int s[256];
      cg::memcpy_async(cg::this_thread_block(), s, x, sizeof s); cg::wait(cg::this_thread_block());
      cg::this_grid().sync(); *y = *cg::this_cluster().map_shared_rank(s + *x, 1);]]
    assert.equal("y", found(headers, body))
  end)

  it("CUB's block algorithms", function()
    local headers = "#include <cub/block/block_radix_sort.cuh>\n#include <cub/block/block_load.cuh>"
    local body =
      [=[int keys[4]; cub::BlockLoad<int, 128, 4, cub::BLOCK_LOAD_TRANSPOSE>().Load(x, keys);
      cub::BlockRadixSort<int, 128, 4>().Sort(keys); y[keys[0]] = keys[3];]=]
    assert.equal("y", found(headers, body))
  end)
end)

describe("gpu.cubin", function()
  sandbox.with_nvrtc(it, pending, "sm_90")("lists the pointers whose reach it can tell", function()
    local source = [=[__global__ void k(float *to, const float *from, const int *index, int n) {
      for (int i = threadIdx.x; i < n; i += blockDim.x) to[i] = from[index[i]];
    }]=]
    assert.same({ "to", "index" }, select(2, gpu.cubin(source, { arch = "sm_90" })).k.bounded)
  end)

  sandbox.with_nvrtc(it, pending, "sm_90")("trusts no test that only a debug build has", function()
    local source = [[__global__ void k(float *x, int n) {
      #ifdef __CUDACC_DEBUG__
      if (threadIdx.x < n)
      #endif
      x[threadIdx.x] = 1;
    }]]
    assert.same({}, select(2, gpu.cubin(source, { arch = "sm_90" })).k.bounded)
  end)
end)

describe("on a GPU, a graph", function()
  local it = support.on_gpu and it or pending

  it("has an edge for each access that only a kernel's code shows", function()
    dofile "spec/backend/cuda/simulated/edges.lua"
  end)

  it("counts a part of an array as all of it, unless the kernel stays inside", function()
    dofile "spec/backend/cuda/simulated/bounds.lua"
  end)
end)
