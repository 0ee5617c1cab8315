-- The CUDA C that runs on every device. Each result here is one that CUDA defines, so a GPU is the
-- judge of these specs, and they are the judge of the cpu device.
local gpu = require "lugra"
local support = require "spec.support"

local ctx = support.ctx

-- Compiles when the first spec needs it. Indexing the result gives a kernel.
local function kernels(source, options)
  local module
  return setmetatable({}, {
    __index = function(_, name)
      module = module or ctx:compile(source, options)
      return name == "module" and module or module:kernel(name)
    end,
  })
end

-- {f(0), ..., f(count - 1)}
local function list(count, f)
  local values = {}
  for i = 0, count - 1 do
    values[i + 1] = f(i)
  end
  return values
end

-- Launches with a new array of zeros as the first argument, and returns what it then holds.
local function run(launcher, dtype, shape, ...)
  local out = ctx:zeros(dtype, shape)
  launcher(out, ...)
  return out:totable()
end

-- The mask of the lanes for which `test` holds.
local function lanes(test)
  local mask = 0
  for lane = 0, 31 do
    if test(lane) then mask = mask | 1 << lane end
  end
  return mask
end

describe("threads and blocks", function()
  local k = kernels [[
    __device__ unsigned linear(uint3 at, dim3 n) { return (at.z * n.y + at.y) * n.x + at.x; }
    __device__ unsigned volume(dim3 size) { return size.x * size.y * size.z; }

    template <bool wait>
    __device__ void place(int *out) {
      if (wait) __syncthreads();
      int rank = linear(blockIdx, gridDim) * volume(blockDim) + linear(threadIdx, blockDim);
      int *mine = out + 6 * rank;
      mine[0] += blockIdx.x, mine[1] += blockIdx.y, mine[2] += blockIdx.z;
      mine[3] += threadIdx.x, mine[4] += threadIdx.y, mine[5] += threadIdx.z + 1;
    }
    __global__ void plain(int *out) { place<false>(out); }
    __global__ void waiting(int *out) { place<true>(out); }

    __global__ void chain(int *x, const int *y, int n) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n) x[i] = x[i] * 3 + y[i];
    }

    __global__ void far(unsigned *out) {
      if (blockIdx.x % 1000000 == 0 || blockIdx.x == gridDim.x - 1) atomicAdd(out, blockIdx.x);
    }

    __global__ void tiles(int *out) {
      __shared__ int tile[8][9];
      tile[threadIdx.y][threadIdx.x] = blockIdx.x * 100 + threadIdx.y * 10 + threadIdx.x;
      __syncthreads();
      out[blockIdx.x * 64 + threadIdx.y * 8 + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
    }

    __device__ double *scratch() {
      __shared__ double cells[40];
      return cells;
    }
    __global__ void borrower(double *out) {
      __shared__ float own[16];
      own[threadIdx.x] = scratch()[threadIdx.x] = *out;
      __syncthreads();
      out[1] = own[3] + scratch()[5];
    }

    extern __shared__ int everywhere[];
    template <class T>
    __global__ void reverse(T *out) {
      extern __shared__ __align__(16) unsigned char bytes[];
      __shared__ int fixed[64];
      int t = threadIdx.x;
      fixed[t] = 1000 * t;
      ((T *)bytes)[t] = t;
      __syncthreads();
      out[t] = ((T *)bytes)[63 - t] + fixed[63 - t];
      out[t] += ((void *)bytes != (void *)everywhere) + (size_t)bytes % 16;
    }

    __global__ void last_word(int *out, int words) {
      for (int i = threadIdx.x; i < words; i += blockDim.x) everywhere[i] = i;
      __syncthreads();
      if (threadIdx.x == 0) out[blockIdx.x] = everywhere[words - 1];
    }

    __global__ void tally(int *out) {
      int t = threadIdx.x, *mine = out + 5 * t;
      mine[0] = __syncthreads_count(t % 3 == 0);
      mine[1] = !!__syncthreads_and(t < 70), mine[2] = !!__syncthreads_and(t != 69);
      mine[3] = !!__syncthreads_or(t == 69), mine[4] = !!__syncthreads_or(t < 0);
    }

    __global__ void leavers(int *out) {
      __shared__ int cells[128];
      int t = threadIdx.x;
      if (t < 40 || t >= 100) return;
      cells[t] = t + blockIdx.x;
      __syncthreads();
      out[blockIdx.x * 60 + t - 40] = cells[139 - t];
    }

    __global__ void scan(int *out) {
      __shared__ int sums[1024];
      int t = threadIdx.x;
      sums[t] = t;
      for (int step = 1; step < blockDim.x; step *= 2) {
        __syncthreads();
        int before = t >= step ? sums[t - step] : 0;
        __syncthreads();
        sums[t] += before;
      }
      out[t] = sums[t];
    }

    __global__ void deep(int *out, int step) {
      int local[20000];
      for (int i = 0; i < 20000; i++) local[i * step % 20000] = i + threadIdx.x;
      __syncthreads();
      out[threadIdx.x] = local[step * 7];
    }

    __global__ void relay(int *out) {
      __shared__ int turn;
      if (threadIdx.x == 0) turn = 3;
      __syncthreads();
      if (threadIdx.x % 32) return;
      int warp = threadIdx.x / 32;
      if (warp == 0) while (atomicAdd(&turn, 0) != 0) {}
      if (warp == 1) while (atomicCAS(&turn, 1, 1) != 1) {}
      if (warp == 2) while (*(volatile int *)&turn != 2) __nanosleep(20);
      out[atomicAdd(out + 4, 1)] = warp;
      __threadfence();
      atomicSub(&turn, 1);
    }

    __global__ void doze(int *out) {
      if (threadIdx.x == 5 + blockIdx.x) __nanosleep(100);
      out[(blockIdx.x * 3 + threadIdx.y) * 20 + threadIdx.x] += 1;
    }

    __global__ void timer(long long *out) {
      long long start = clock64();
      while (clock64() - start < 10000) {}
      *out = clock64() - start;
    }
  ]]

  for _, name in ipairs { "plain", "waiting" } do
    it("runs each thread of a 3-D grid once: " .. name, function()
      local expected = list(24 * 105, function(i)
        local b, t = i // 105, i % 105
        return { b % 4, b // 4 % 3, b // 12, t % 7, t // 7 % 5, t // 35 + 1 }
      end)
      local launcher = k[name] { grid = { 4, 3, 2 }, block = { 7, 5, 3 } }
      assert.same(expected, run(launcher, "i32", { #expected, 6 }))
    end)
  end

  it("stops at a bound inside a block, and lets arguments be the same array", function()
    local x = ctx:array("i32", list(3000, math.abs))
    k.chain { grid = 12, block = 250 }(x, x, 2777)
    local expected = list(3000, function(i)
      return i < 2777 and 4 * i or i
    end)
    assert.same(expected, x:totable())
  end)

  it("runs grids of millions of blocks", function()
    assert.same({ 2 * (6000000 + 3000001) }, run(k.far { grid = 3000002, block = 2 }, "u32", 1))
  end)

  it("gives each block shared memory of its own", function()
    local expected = list(50 * 64, function(i)
      return i // 64 * 100 + i % 8 * 10 + i // 8 % 8
    end)
    assert.same(expected, run(k.tiles { grid = 50, block = { 8, 8 } }, "i32", #expected))
  end)

  it("counts the static shared memory that each kernel reaches", function()
    assert.equal(0, k.plain:attributes().shared)
    assert.equal(8 * 9 * 4, k.tiles:attributes().shared)
    assert.equal(40 * 8 + 16 * 4, k.borrower:attributes().shared)
  end)

  it("puts all extern __shared__ arrays at one aligned address, apart from static ones", function()
    local expected = list(64, function(t)
      return 1001 * (63 - t)
    end)
    assert.same(expected, run(k["reverse<double>"] { threads = 64, shared = 512 }, "f64", 64))
  end)

  it("has 64 KiB of dynamic shared memory", function()
    local launcher = k.last_word { grid = 3, block = 96, shared = 65536 }
    assert.same({ 16383, 16383, 16383 }, run(launcher, "i32", 3, 16384))
  end)

  it("counts votes at a barrier", function()
    for _, seen in ipairs(run(k.tally { threads = 70 }, "i32", { 70, 5 })) do
      assert.same({ 24, 1, 0, 1, 0 }, seen)
    end
  end)

  it("does not wait for threads that have returned, the first among them", function()
    local expected = list(9 * 60, function(i)
      return 99 - i % 60 + i // 60
    end)
    assert.same(expected, run(k.leavers { grid = 9, block = 128 }, "i32", #expected))
  end)

  it("keeps 1024 threads in step through barriers in a loop", function()
    local expected = list(1024, function(t)
      return t * (t + 1) // 2
    end)
    assert.same(expected, run(k.scan { grid = 1, block = 1024 }, "i32", 1024))
  end)

  it("keeps large local arrays across a barrier", function()
    local expected = list(64, function(t)
      return 7 + t
    end)
    assert.same(expected, run(k.deep { threads = 64 }, "i32", 64, 3))
  end)

  it("lets a thread spin until a later one of its block has acted", function()
    assert.same({ 3, 2, 1, 0, 4 }, run(k.relay { threads = 128 }, "i32", 5))
  end)

  it("runs each thread once when only some of them pause", function()
    local ones = ctx:zeros("i32", 30 * 60):fill(1):totable()
    assert.same(ones, run(k.doze { grid = 30, block = { 20, 3 } }, "i32", #ones))
  end)

  it("has a clock that advances", function()
    assert.is_true(run(k.timer { threads = 1 }, "i64", 1)[1] >= 10000)
  end)
end)

describe("warps", function()
  local k = kernels [[
    #define ALL 0xffffffff

    __global__ void shuffle(int *out, int by, int width) {
      int t = threadIdx.y * blockDim.x + threadIdx.x, *mine = out + 4 * t;
      mine[0] = __shfl_sync(ALL, t, t + by, width);
      mine[1] = __shfl_up_sync(ALL, t, by, width);
      mine[2] = __shfl_down_sync(ALL, t, by, width);
      mine[3] = __shfl_xor_sync(ALL, t, by, width);
    }

    __global__ void wide(double *out) {
      long long big = __shfl_xor_sync(ALL, (1ll << 40) * threadIdx.x, 1);
      short small = threadIdx.x;
      double fine = __shfl_xor_sync(ALL, threadIdx.x / 64.0, 2);
      out[threadIdx.x] = big + fine + __shfl_sync(ALL, small, 7);
    }

    __global__ void diverge(int *out) {
      int t = threadIdx.x, sum = t;
      if (t % 2) {
        for (int flip = 2; flip < 32; flip *= 2) sum += __shfl_xor_sync(0xaaaaaaaa, sum, flip);
      } else if (t >= 16) {
        sum = __shfl_sync(0x55550000, sum, 20);
      }
      out[t] = __shfl_xor_sync(ALL, sum, 1);
    }

    __global__ void ragged(unsigned *out) {
      unsigned mask = threadIdx.x < 32 ? ALL : 0x1fff, *mine = out + 2 * threadIdx.x;
      mine[0] = __ballot_sync(mask, true);
      mine[1] = __shfl_sync(mask, threadIdx.x, 12);
    }

    __global__ void vote(unsigned *out) {
      int t = threadIdx.x, same, mixed;
      unsigned *mine = out + 10 * t, half = t < 16 ? 0xffff : 0xffff0000;
      mine[0] = __ballot_sync(ALL, t % 3 * 2);
      mine[1] = __ballot_sync(half, t % 2);
      mine[2] = !!__any_sync(half, t == 20), mine[3] = !!__all_sync(half, t != 20);
      mine[4] = __match_any_sync(ALL, (long long)(t % 5) << 32);
      mine[5] = __match_all_sync(half, t / 16 * 1.5f, &same), mine[6] = !!same;
      mine[7] = __match_all_sync(ALL, t / 16, &mixed), mine[8] = !!mixed;
      mine[9] = !!__uni_sync(half, t > 20);
    }

    __global__ void fold(long long *out) {
    #if __CUDA_ARCH__ >= 800 || defined __LUGRA_CPU__
      int t = threadIdx.x;
      unsigned half = t < 16 ? 0xffff : 0xffff0000;
      long long *mine = out + 7 * t;
      mine[0] = __reduce_add_sync(half, t - 20);
      mine[1] = __reduce_min_sync(ALL, t - 20), mine[2] = __reduce_max_sync(ALL, t - 20);
      mine[3] = __reduce_max_sync(ALL, t - 20u), mine[4] = __reduce_and_sync(half, t + 0u);
      mine[5] = __reduce_or_sync(half, t + 0u), mine[6] = __reduce_xor_sync(half, 1u << t);
    #endif
    }

    __global__ void handover(int *out) {
      __shared__ int cells[64];
      int t = threadIdx.x;
      if (t < 32) return;
      cells[t] = t * t;
      __syncwarp();
      out[t - 32] = cells[95 - t];
    }

    __global__ void tickets(int *out, int *counters) {
      int t = blockIdx.x * blockDim.x + threadIdx.x, lane = t % 32, first;
      if (t % 3 == 0) return;
      unsigned active = __activemask();
      int leader = __ffs(active) - 1;
      if (lane == leader) first = atomicAdd(counters, __popc(active));
      atomicAdd(out + __shfl_sync(active, first, leader) + __popc(active & ((1u << lane) - 1)), 1);
    }

    __global__ void active(unsigned *out) {
      unsigned *mine = out + 2 * threadIdx.x;
      if (threadIdx.x % 4 == 1) mine[0] = __activemask();
      mine[1] = __activemask();
    }
  ]]

  it("shuffles within segments of any width, counting lanes across a block's rows", function()
    for _, case in ipairs { { 5, 32 }, { 31, 32 }, { 3, 8 }, { 9, 8 }, { 1, 2 }, { 0, 1 } } do
      local by, width = table.unpack(case)
      local expected = list(64, function(t)
        local first = t // width * width
        local last = first + width - 1
        return {
          first + (t + by) % width,
          t - by >= first and t - by or t,
          t + by <= last and t + by or t,
          t ~ by <= last and t ~ by or t,
        }
      end)
      local launcher = k.shuffle { grid = 1, block = { 4, 16 } }
      assert.same(expected, run(launcher, "i32", { 64, 4 }, by, width))
    end
  end)

  it("shuffles values of 16 and 64 bits", function()
    local expected = list(32, function(t)
      return (t ~ 1) * 2 ^ 40 + (t ~ 2) / 64 + 7
    end)
    assert.same(expected, run(k.wide { threads = 32 }, "f64", 32))
  end)

  it("lets groups of lanes go their own ways, and meet again", function()
    local expected = list(32, function(t)
      return t % 2 == 0 and 256 or t >= 16 and 20 or t - 1
    end)
    assert.same(expected, run(k.diverge { threads = 32 }, "i32", 32))
  end)

  it("has a last warp that is not full", function()
    local expected = list(45, function(t)
      return t < 32 and { 0xffffffff, 12 } or { 0x1fff, 44 }
    end)
    assert.same(expected, run(k.ragged { threads = 45 }, "u32", { 45, 2 }))
  end)

  it("votes and matches", function()
    local expected = list(32, function(t)
      local half, upper = t < 16 and 0xffff or 0xffff0000, t // 16
      local alike = lanes(function(lane)
        return lane % 5 == t % 5
      end)
      return { 0xb6db6db6, half & 0xaaaaaaaa, upper, 1 - upper, alike, half, 1, 0, 0, 1 - upper }
    end)
    assert.same(expected, run(k.vote { threads = 32 }, "u32", { 32, 10 }))
  end)

  it("reduces", function()
    local low = { -200, -20, 11, 0xffffffff, 0, 15, 0xffff }
    local high = { 56, -20, 11, 0xffffffff, 16, 31, 0xffff0000 }
    local seen = run(k.fold { threads = 32 }, "i64", { 32, 7 })
    if support.on_gpu and seen[1][1] == 0 then return pending "needs sm_80" end
    for t, values in ipairs(seen) do
      assert.same(t <= 16 and low or high, values)
    end
  end)

  it("orders shared memory with __syncwarp, when a later warp is the first to wait", function()
    local expected = list(32, function(i)
      return (63 - i) * (63 - i)
    end)
    assert.same(expected, run(k.handover { threads = 64 }, "i32", 32))
  end)

  it("names lanes with __activemask that can then work together", function()
    local counter, ones = ctx:zeros("i32", 1), ctx:zeros("i32", 640):fill(1):totable()
    assert.same(ones, run(k.tickets { grid = 10, block = 96 }, "i32", 640, counter))
    assert.equal(640, counter:get(1))
  end)

  it("brings lanes together again after a branch", function()
    if support.on_gpu then return pending "CUDA does not promise it" end
    local expected = list(32, function(t)
      return { t % 4 == 1 and 0x22222222 or 0, 0xffffffff }
    end)
    assert.same(expected, run(k.active { threads = 32 }, "u32", { 32, 2 }))
  end)
end)

describe("atomics", function()
  local k = kernels [[
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>
    typedef unsigned long long u64;

    __global__ void contend(int *i, unsigned *u, u64 *wide, float *f, double *d) {
      int t = blockIdx.x * blockDim.x + threadIdx.x;
      atomicAdd(i, 3), atomicSub(i + 1, 2), atomicMin(i + 2, 50 - t), atomicMax(i + 3, t - 50);
      atomicOr(i + 4, 1 << t % 20), atomicXor_system(i + 5, t + 1), atomicAnd(i + 6, ~(1 << t % 9));
      for (int old = 0, seen; (seen = atomicCAS(i + 7, old, old + 1)) != old;) old = seen;
      atomicInc(u, 999), atomicDec(u + 1, 999), atomicMax(u + 2, t - 1u);
      atomicAdd(u + 4, atomicExch(u + 3, t + 1));
      atomicAdd(wide, 1ull << 33), atomicMin((long long *)wide + 1, -((long long)t << 32));
      atomicAdd(f, 0.5f), atomicAdd_system(d, 0.25);
    }

    __global__ void halves(__half *h, __nv_bfloat16 *b) {
      atomicAdd(h + threadIdx.x % 2, __float2half(1));
      atomicAdd((__half2 *)h + 1, __floats2half2_rn(1, -2));
      atomicAdd(b + 1, __float2bfloat16(1));
    }

    __global__ void histogram(int *out) {
      __shared__ int bins[7];
      if (threadIdx.x < 7) bins[threadIdx.x] = 0;
      __syncthreads();
      atomicAdd_block(bins + threadIdx.x % 7, 1);
      __syncthreads();
      if (threadIdx.x < 7) atomicAdd(out + threadIdx.x, bins[threadIdx.x]);
    }

    __global__ void last_block(int *total, volatile int *parts, unsigned *done) {
      parts[blockIdx.x] = blockIdx.x;
      __threadfence();
      if (atomicInc(done, gridDim.x) != gridDim.x - 1) return;
      for (int b = 0; b < gridDim.x; b++) *total += parts[b];
    }
  ]]

  it("loses no update when all blocks contend", function()
    local n = 100 * 128
    local i = ctx:array("i32", { 0, 0, 0, 0, 0, 0, -1, 0 })
    local u, wide = ctx:zeros("u32", 5), ctx:zeros("u64", 2)
    local f, d = ctx:zeros("f32", 1), ctx:zeros("f64", 1)
    k.contend { grid = 100, block = 128 }(i, u, wide, f, d)
    assert.same({ 3 * n, -2 * n, 51 - n, n - 51, 0xfffff, n, -512, n }, i:totable())
    assert.same({ n % 1000, -n % 1000, 0xffffffff }, u:slice(1, 3):totable())
    assert.equal(n * (n + 1) // 2, u:get(4) + u:get(5))
    assert.same({ n << 33, -((n - 1) << 32) }, wide:view("i64"):totable())
    assert.same({ n / 2, n / 4 }, { f:get(1), d:get(1) })
  end)

  it("adds to 16-bit floats without touching their neighbours", function()
    local h, b = ctx:zeros("f16", 4), ctx:zeros("bf16", 3)
    k.halves { grid = 4, block = 50 }(h, b)
    assert.same({ 100, 100, 200, -400 }, h:totable())
    assert.same({ 0, 200, 0 }, b:totable())
  end)

  it("works on shared memory", function()
    local counts = run(k.histogram { grid = 40, block = 100 }, "i32", 7)
    assert.same({ 600, 600, 560, 560, 560, 560, 560 }, counts)
  end)

  it("shows the last block what the others wrote before their fences", function()
    local parts, done = ctx:zeros("i32", 5000), ctx:zeros("u32", 1)
    local total = run(k.last_block { grid = 5000, block = 1 }, "i32", 1, parts, done)
    assert.same({ 5000 * 4999 // 2 }, total)
  end)
end)

-- Evaluates each {C expression, expected value} in one kernel. In them `z` is a zero that the
-- compiler cannot see, so that the device does the work.
local function evaluates(ctype, dtype, cases, check)
  local lines = { "#include <cuda_bf16.h>", "#include <cuda_fp16.h>", "#include <math.h>" }
  lines[#lines + 1] = ("__global__ void evaluate(%s *out, int z) {"):format(ctype)
  for i, case in ipairs(cases) do
    lines[#lines + 1] = ("out[%d] = %s;"):format(i - 1, case[1])
  end
  local kernel = ctx:kernel(table.concat(lines, "\n") .. "}")
  for i, value in ipairs(run(kernel { threads = 1 }, dtype, #cases, 0)) do
    check(cases[i][2], value, cases[i][1])
  end
end

describe("built-in functions", function()
  it("work on bits and integers", function()
    evaluates("long long", "i64", {
      { "__popc(0xf0f01 + z) + 100 * __popcll(~0ull + z)", 6409 },
      { "__clz(z) + 100 * __clz(z + 256) + 10000 * __clzll(z + 1)", 632332 },
      { "__ffs(z) + 10 * __ffs(z + 8) + 100 * __ffsll(z + (1ll << 40))", 4140 },
      { "__brev(0x12345678 + z)", 0x1e6a2c48 },
      { "__brevll(z + 6)", 3 << 61 },
      { "__fns(0xb4 + z, 3, 2)", 5 },
      { "__byte_perm(0x33221100 + z, 0x77665544, 0x0572)", 0x00557722 },
      { "__funnelshift_l(0x89abcdef + z, 0x01234567, 40)", 0x23456789 },
      { "__funnelshift_lc(0x89abcdef + z, 0x01234567, 40)", 0x89abcdef },
      { "__funnelshift_r(0x89abcdef + z, 0x01234567, 40)", 0x6789abcd },
      { "__funnelshift_rc(0x89abcdef + z, 0x01234567, 40)", 0x01234567 },
      { "__umulhi(0xfffffff0 + z, 0x10000)", 0xffff },
      { "__mulhi(z - 5, 1 << 30)", -2 },
      { "__umul64hi(~0ull + z, 1000)", 999 },
      { "__mul24(0x1ffffff + z, 7)", -7 },
      { "__sad(z - 4, 9, 100)", 113 },
      { "__hadd(0x7fffffff + z, 0x7ffffffd)", 0x7ffffffe },
      { "__dp4a(0x01ff0203 + z, 0x04050607, 1000)", 1032 },
      { "min(z - 1, 5u) + max(z - 9, -3) + min(1ll << 40, z + 0ll)", 2 },
      { "__float_as_int(z - 1.0f)", -0x40800000 },
      { "__double2hiint(z + 1.0)", 0x3ff00000 },
      { "__float2int_rn(z + 2.5f) + 10 * __float2int_rn(z + 3.5f)", 42 },
      { "__float2int_rd(z - 2.1f) + 10 * __float2int_ru(z + 2.1f)", 27 },
      { "__float2int_rz(z + 1e20f)", 0x7fffffff },
      { "__float2int_rz(z - 1e20f)", -0x80000000 },
      { "__float2uint_rn(z - 7.0f) + __float2int_rn(z + NAN)", 0 },
      { "__double2ll_rd(z - 1e15 - 0.5)", -1000000000000001 },
      { "__half2int_rn(__float2half(z + 6.5f)) + 10 * (int)__float2half(z - 2.9f)", -14 },
      { "signbit(fminf(z, -0.0f)) && !signbit(fmaxf(-0.0f, z))", 1 },
      { "isnan(z + NAN) && isinf(z - INFINITY) && !isfinite(1.0 / z)", 1 },
      { "sizeof(sqrt(1.0f)) + 10 * sizeof(sqrt(1.0)) + 100 * sizeof(pow(2.0f, 2))", 484 },
      { "alignof(char2) + 10 * alignof(uchar4) + 100 * alignof(short4)", 842 },
      { "alignof(float3) + 100 * alignof(float4) + 10000 * alignof(double2)", 161604 },
      { "sizeof(int3) + 100 * alignof(int2) + 1000 * alignof(__half2)", 4812 },
      { "make_int4(1, 2, 3, z + 4).w + dim3(z + 5).x + dim3(5).z + warpSize", 42 },
    }, assert.equal)
  end)

  it("round as they are told", function()
    local ulp = 2 ^ -23
    evaluates("double", "f64", {
      { "__fadd_rn(__fmul_rn(z + 1 + 0x1p-12f, 1 + 0x1p-12f), -1)", 2 ^ -11 },
      { "__fmaf_rn(z + 1 + 0x1p-12f, 1 + 0x1p-12f, -1)", 2 ^ -11 + 2 ^ -24 },
      { "__fadd_ru(z + 1, 0x1p-100f)", 1 + ulp },
      { "__fadd_rz(z + 1, -0x1p-100f)", 1 - ulp / 2 },
      { "__fmul_rd(z - 1 - 0x1p-23f, 1 + 0x1p-23f)", -1 - 3 * ulp },
      { "__fdiv_ru(z + 1, 3) - __fdiv_rd(z + 1, 3)", ulp / 4 },
      { "__int2float_rz(z + 0x7fffffff)", 2 ^ 31 - 128 },
      { "__ull2float_ru(z + (1ull << 60) + 1)", 2 ^ 60 + 2 ^ 37 },
      { "__double2float_rd(z + 1e300)", 2 ^ 128 - 2 ^ 104 },
      { "rintf(z + 2.5f) + 10 * roundf(z + 2.5f) + 100 * truncf(z - 1.5f)", -68 },
      { "fmaxf(z + NAN, 3) + fmin(4.0, z + (double)NAN) + __saturatef(z + 7)", 8 },
      { "sinpif(z + 1e6f) + cospi(z + 0.5) + cospif(z + 3)", -1 },
      { "(float)__double2half(z + 1 + 0x1p-11 + 0x1p-40)", 1 + 2 ^ -10 },
      { "(float)__ll2bfloat16_rn(z + (1ll << 62) + (1ll << 54) + 1)", 2 ^ 62 + 2 ^ 55 },
      { "(float)(__half(z + 2048.0f) + __half(3.0f))", 2052 },
      { "(float)__hfma(__half(z + 1 + 0x1p-10f), __half(1 - 0x1p-10f), __half(-1.0f))", -2 ^ -20 },
      { "(float)(__nv_bfloat16(z + 1.0f) / __nv_bfloat16(3.0f))", 171 / 512 },
      { "(float)__hmax(__habs(-__half(z + 3.0f)), __half(NAN))", 3 },
      { "__high2float(__floats2half2_rn(1, z + 2) * __float2half2_rn(3))", 6 },
      { "__bfloat1622float2(__lowhigh2highlow(__floats2bfloat162_rn(z + 1, 2))).x", 2 },
      { "(__half(z + 1.0f) < __half(2.0f)) + 2 * __hisnan(hsqrt(__half(z - 1.0f)))", 3 },
      { "__hne(__half(z + NAN), __half(1.0f)) + 2 * __hneu(__half(z + NAN), __half(1.0f))", 2 },
      { "__low2float(__shfl_sync(1, __floats2half2_rn(z + 9, 1), 0))", 9 },
    }, assert.equal)
  end)

  it("are accurate in float", function()
    evaluates("float", "f32", {
      { "expf(z + 1.5f)", math.exp(1.5) },
      { "__expf(z - 0.5f) + __logf(z + 9.0f)", math.exp(-0.5) + math.log(9) },
      { "rsqrtf(z + 7) + __fdividef(z + 1, 3)", 7 ^ -0.5 + 1 / 3 },
      { "tanhf(z + 0.5f)", (math.exp(1) - 1) / (math.exp(1) + 1) },
      { "atan2f(z + 1, -2) * powf(z + 3, 1.25f)", math.atan(1, -2) * 3 ^ 1.25 },
      { "[=] { float s, c; sincospif(z + 100.75f, &s, &c); return s - 2 * c; }()", 3 * 0.5 ^ 0.5 },
      { "erfinvf(erff(z + 0.8f))", 0.8 },
      { "norm3df(z + 2, 3, 6) + rcbrtf(z + 8) + exp10f(z + 1)", 17.5 },
    }, function(expected, value, text)
      assert.near(expected, value, 2e-6 * expected, text)
    end)
  end)

  it("are accurate in double", function()
    evaluates("double", "f64", {
      {
        "log1p(z + 0.25) + sin(z + 1.0) + rsqrt(z + 3.0)",
        math.log(1.25) + math.sin(1) + 3 ^ -0.5,
      },
      { "sinpi(z + 1e9 + 0.125)", math.sin(math.pi / 8) },
      { "tgamma(z + 6.0) + fmod(z + 7.5, 2.0)", 121.5 },
      { "erfinv(erf(z + 1e-9))", 1e-9 },
      { "erfinv(erf(z + 0.45))", 0.45 },
      { "-erfinv(erf(z - 0.5))", 0.5 },
      { "erfcinv(erfc(z + 20.0))", 20 },
      { "erfcx(z + 11.0) / erfc(z + 11.0)", math.exp(121) },
      { "normcdfinv(normcdf(z + 1.25))", 1.25 },
    }, function(expected, value, text)
      assert.near(expected, value, 1e-14 * expected, text)
    end)
  end)
end)

describe("16-bit floats", function()
  local k = kernels [[
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>

    #define CONVERSIONS(name)                                                          \
      __global__ void widen_##name(float *out) {                                       \
        int bits = blockIdx.x * blockDim.x + threadIdx.x;                              \
        out[bits] = __##name##2float(__ushort_as_##name(bits));                        \
      }                                                                                \
      __global__ void narrow_##name(unsigned short *out, const float *x) {             \
        out += 4 * blockIdx.x, x += blockIdx.x;                                        \
        out[0] = __##name##_as_ushort(__float2##name(*x));                             \
        out[1] = __##name##_as_ushort(__float2##name##_rz(*x));                        \
        out[2] = __##name##_as_ushort(__float2##name##_ru(*x));                        \
        out[3] = __##name##_as_ushort(__float2##name##_rd(*x));                        \
      }
    CONVERSIONS(half)
    CONVERSIONS(bfloat16)
  ]]

  for name, fraction in pairs { half = 10, bfloat16 = 7 } do
    local bias, infinity = (1 << 14 - fraction) - 1, 0x7fff >> fraction << fraction

    -- Of positive bits. Infinity counts as the power of two that follows the largest number.
    local function value(bits)
      local exponent, places = bits >> fraction, bits % (1 << fraction)
      if exponent > 0 then places = places + (1 << fraction) end
      return places * 2 ^ (math.max(exponent, 1) - bias - fraction)
    end

    it("widens every " .. name, function()
      local wide = run(k["widen_" .. name] { grid = 256, block = 256 }, "f32", 65536)
      for bits = 0, 0x7fff do
        local expected = bits < infinity and value(bits) or math.huge
        local x, negated = wide[bits + 1], wide[bits + 0x8001]
        local right = x == expected and negated == -expected
        if bits > infinity then right = x ~= x and negated ~= negated end
        if not right then error(("0x%04x became %s and %s"):format(bits, x, negated)) end
      end
    end)

    it("rounds float to " .. name .. " in each direction, with ties to even", function()
      local inputs, expected = {}, {}
      local function around(low)
        for quarter = 0, 3 do
          local x = value(low) + (value(low + 1) - value(low)) * quarter / 4
          local high = quarter == 0 and low or low + 1
          local near = (quarter < 2 or quarter == 2 and low % 2 == 0) and low or high
          table.move({ x, -x }, 1, 2, #inputs + 1, inputs)
          table.insert(expected, { near, low, high, low })
          table.insert(expected, { near | 0x8000, low | 0x8000, low | 0x8000, high | 0x8000 })
        end
      end
      for low = 1, infinity - 1, 101 do
        around(low)
      end
      for power = 1 << fraction, infinity, 1 << fraction do
        around(power - 1)
      end
      local launcher = k["narrow_" .. name] { grid = #inputs, block = 1 }
      assert.same(expected, run(launcher, "u16", { #inputs, 4 }, ctx:array("f32", inputs)))
    end)
  end
end)

describe("the language", function()
  local source = [=[
    __device__ int counter = 5;
    __constant__ float weights[3] = {1, 2, 3};
    __managed__ int visits;
    static __device__ int hidden = 7;

    __global__ void globals(float *out) {
      static int calls;
      *out = counter++ + weights[2] * 100 + hidden * 1000 + ++calls * 10000;
      visits++;
    }

    namespace shapes {
      struct pair { int a; double b; };
      template <class T, int N>
      __global__ void __launch_bounds__(32 * N, 2) scale(T *__restrict__ out) {
        T sum = 0;
        #pragma unroll
        for (int i = 1; i <= N; i++) sum += (T)i / 2;
        *out = sum;
      }
      template <class T> __global__ void size(int *out) { *out = sizeof(T); }
      template __global__ void size<pair>(int *);
    }
    namespace { __global__ void anonymous(int *out) { *out = 1; } }
    static __global__ void internal(int *out) { *out = 2; }
    extern "C" __global__ void __launch_bounds__(96) unmangled(int *out) { *out = 3; }
    __global__ void max(int *out, const shapes::pair *__restrict__) { *out = max(4, 1); }
    template <class T> __global__ void tanh(T *out) { *out = tanh(T(100)); }

    #ifdef __clang__
    __device__ bool by_clang = true;
    #else
    __device__ bool by_clang = false;
    #endif

    [[noreturn]] __device__ __noinline__ void give_up() { for (;;) __trap(); }
    __device__ __forceinline__ int factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

    struct __align__(32) wide { char tag; int items[70]; };
    __global__ void by_value(int *out, char c, const __grid_constant__ wide w, float2 v, wide own) {
      if (c < 0) give_up();
      own.items[1] += threadIdx.x;
      out[threadIdx.x] = factorial(c) + w.items[69] + own.items[1] + v.y;
    }

    __global__ void pun(int *out, float *x) {
      *x = 1;
      *(int *)x += 1 << 23;
      float4 v = __ldg((const float4 *)x + 1);
      __stcs(out, (int)(*x + v.w));
      memcpy(out + 1, x, sizeof *x);
    }

    __device__ int rotate(int x) { return __shfl_xor_sync(3, x, 1); }
    __device__ int twice(int x) { return 2 * x; }
    __global__ void indirect(int *out, int which) {
      int (*steps[])(int) = {rotate, twice};
      out[threadIdx.x] = steps[which](threadIdx.x + 10);
    }
  ]=]
  local k = kernels(source)

  it("shares globals with the host, and gives each module its own", function()
    local first, second = kernels(source), kernels(source)
    assert.same({ 17305 }, run(first.globals { threads = 1 }, "f32", 1))
    first.module:global("weights"):set(3, 9)
    assert.same({ 27906 }, run(first.globals { threads = 1 }, "f32", 1))
    assert.same({ 7 }, first.module:global("counter"):totable())
    assert.same({ 2 }, first.module:global("visits"):totable())
    assert.same({ 17305 }, run(second.globals { threads = 1 }, "f32", 1))
  end)

  it("finds kernels of any linkage", function()
    for value, name in ipairs { "anonymous", "internal", "unmangled" } do
      assert.same({ value }, run(k[name] { threads = 1 }, "i32", 1))
    end
    assert.same({ 16 }, run(k["shapes::size<shapes::pair>"] { threads = 1 }, "i32", 1))
    support.fails(function()
      return k.give_up
    end, "give_up")
  end)

  it("lets a kernel share its name with a built-in function", function()
    assert.same({ 4 }, run(k.max { threads = 1 }, "i32", 1, gpu.null))
    assert.same({ 1 }, run(k["tanh<float>"] { threads = 1 }, "f32", 1))
  end)

  it("instantiates templates", function()
    assert.same({ 5 }, run(k["shapes::scale<float, 4>"] { threads = 1 }, "f32", 1))
    assert.same({ 2 }, run(k["shapes::scale<int, 3>"] { threads = 1 }, "i32", 1))
  end)

  it("honours __launch_bounds__", function()
    if k.module:global("by_clang"):get(1) then return pending "clang cannot report them" end
    assert.equal(96, k.unmangled:attributes().max_threads)
    assert.equal(128, k["shapes::scale<float, 4>"]:attributes().max_threads)
  end)

  it("gives each thread its own copy of a large, aligned argument", function()
    local wide = { tag = 1, items = list(70, math.abs) }
    local out = run(k.by_value { threads = 3 }, "i32", 3, 5, wide, { 0, 1000 }, wide)
    assert.same({ 1190, 1191, 1192 }, out)
  end)

  it("lets casts alias", function()
    local x = ctx:array("f32", { 0, 0, 0, 0, 0, 0, 0, 40 })
    assert.same({ 42, 0x40000000 }, run(k.pun { threads = 1 }, "i32", 2, x))
  end)

  it("reaches a warp operation through a function pointer", function()
    assert.same({ 11, 10 }, run(k.indirect { threads = 2 }, "i32", 2, 0))
    assert.same({ 20, 22 }, run(k.indirect { threads = 2 }, "i32", 2, 1))
  end)

  it("rounds a product before a sum under --fmad=false", function()
    local text = "__global__ void f(float *out, float x) { *out = x * x - 1; }"
    local kernel = ctx:kernel(text, { options = { "--fmad=false", "-lineinfo", "--std=c++17" } })
    assert.same({ 2 ^ -11 }, run(kernel { threads = 1 }, "f32", 1, 1 + 2 ^ -12))
  end)

  it("has printed by the time of the next wait", function()
    local script = [[
      local ctx = require("lugra").open()
      ctx:kernel [=[__global__ void say(int n) { printf("%d %.1f %s\n", n, 0.5f, "said"); }]=]
        { threads = 2 }(7)
      ctx:sync()
      os.execute "echo waited"]]
    local child = io.popen(("'%s' -e '%s' 2>/dev/null"):format(support.interpreter, script))
    assert.equal("7 0.5 said\n7 0.5 said\nwaited\n", child:read "a")
    child:close()
  end)
end)

describe("the cpu device", function()
  local function refuses(source, ...)
    local message = support.fails(function()
      local cpu <close> = gpu.open "cpu"
      cpu:compile(source, { name = "mine.cu" })
    end, ...)
    assert.not_matches("lugra%-%w%w%w%w%w%w/", message)
    assert.not_matches("unit.cpp", message)
    return message
  end

  local outside = "outside the cpu device's subset and needs a GPU"

  for what, source in pairs {
    ["inline PTX"] = [[__global__ void f(float *x) { asm("abs.f32 %0, %0;" : "+f"(*x)); }]],
    ["mma.h"] = "#include <mma.h>",
    ["cooperative_groups.h"] = "#include <cooperative_groups.h>",
    ["cub/"] = "#include <cub/cub.cuh>",
    ["cudaTextureObject_t"] = "__global__ void f(cudaTextureObject_t t) {}",
    ["__isShared"] = "__global__ void f(int *x) { *x = __isShared(x); }",
    ["elsewhere"] = "__device__ int elsewhere(); __global__ void f(int *x) { *x = elsewhere(); }",
  } do
    it("says that " .. what .. " needs a GPU", function()
      refuses("\n" .. source, what, outside, "mine.cu")
    end)
  end

  it("allows inline PTX in code that is not used", function()
    local cpu <close> = gpu.open "cpu"
    local out = cpu:zeros("i32", 1)
    cpu:kernel [[
      template <bool ptx> __device__ int lane() {
        int id;
        if constexpr (ptx) asm("mov.u32 %0, %%laneid;" : "=r"(id)); else id = 9;
        return id;
      }
      __global__ void f(int *out) { *out = lane<false>(); }]] { threads = 1 }(out)
    assert.equal(9, out:get(1))
  end)

  it("does not blame a plain mistake on the lack of a GPU", function()
    local message = refuses("\n\n__global__ void f(int *x) { *x = cube; }", "mine.cu:3", "cube")
    assert.not_matches("GPU", message)
  end)

  it("refuses more static shared memory than a GPU allows", function()
    refuses(
      "__global__ void f(char *x) { __shared__ char s[49153]; *x = s[*x]; }",
      "49153",
      "49152"
    )
  end)

  it("refuses more local memory than a GPU allows", function()
    refuses("__global__ void f(int *x) { int a[1 << 20]; *x = a[*x]; }", "mine.cu:1", "524288")
  end)

  it("refuses an unknown option by name", function()
    support.fails(function()
      gpu.open("cpu"):compile("__global__ void f() {}", { options = { "--fast-please" } })
    end, "--fast-please")
  end)

  it("shuffles a graph anew on each launch, within its edges and by its seed", function()
    local function orders(seed)
      local cpu <close> = gpu.open("cpu", { shuffle = seed })
      local append =
        cpu:kernel "__global__ void f(int *log, int digit) { *log = *log * 10 + digit; }"
      local log, seen, sequence = cpu:zeros("i32", 1), {}, {}
      local graph <close> = cpu:graph(function(g)
        local function node(digit, after)
          return g:node({ after = after }, function()
            append { threads = 1 }(log, digit)
          end)
        end
        node(2, { node(1) })
        node(3)
      end, { infer = false })
      for i = 1, 60 do
        log:fill(0)
        graph:launch()
        sequence[i] = log:get(1)
        seen[sequence[i]] = true
      end
      return sequence, seen
    end
    local sequence, seen = orders(7)
    assert.same({ [123] = true, [132] = true, [312] = true }, seen)
    assert.same(sequence, (orders(7)))
    assert.not_same(sequence, (orders(8)))
  end)

  describe("fails its waits for good after", function()
    local source = [[
      __global__ void asserts() { __syncthreads(); assert(threadIdx.x + blockIdx.x < 41); }
      __global__ void traps() { if (blockIdx.x == 2 && threadIdx.x == 7) __trap(); }
      __global__ void hangs() { if (threadIdx.x < 16) __syncwarp(); __syncthreads(); }
    ]]
    for name, parts in pairs {
      asserts = { "block (2, 0, 0)", "thread (39, 0, 0)", "blockIdx.x < 41", "mine.cu:1" },
      traps = { "block (2, 0, 0)", "thread (7, 0, 0)", "__trap()" },
      hangs = { "deadlock", "0xffffffff" },
    } do
      it("a kernel that " .. name, function()
        local cpu <close> = gpu.open "cpu"
        cpu:kernel(source, name, { name = "mine.cu" }) { grid = 3, block = 40 }()
        for _ = 1, 2 do
          support.fails(function()
            cpu:sync()
          end, name, table.unpack(parts))
        end
      end)
    end
  end)
end)
