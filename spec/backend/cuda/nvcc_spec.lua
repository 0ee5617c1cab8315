local gpu = require "lugra"
local sandbox = require "spec.support.sandbox"
local simulated = require "spec.support.simulated"
local support = require "spec.support"

local ctx, fails = support.ctx, support.fails
local it = sandbox.with_nvrtc(it, pending, "sm_90")

local PROGRAM = [[
#include <cstdio>
__constant__ float gain;
namespace { __device__ int calls; }
static __global__ void count(int *x) { *x = ++calls; }
namespace { __global__ void hidden(const int *x) { *const_cast<int *>(x) = 7; } }
__global__ void both(int *x) { *x = 1; }
__global__ void both(float *x) { *x = 2; }
template <class T, int N> __global__ void scale(T *x) { *x *= gain * N; calls += 10; }
int main() {
  float *x;
  cudaMalloc(&x, 4);
  scale<float, 2><<<1, 1>>>(x);
  cudaThreadSynchronize();
  std::fputs("done", stdout);
}]]

local LAUNCHER = [[
extern __device__ int base;
__device__ int twice(int);
static __device__ int own = 1;
__global__ void child(int *x) { x[threadIdx.x] = twice(threadIdx.x) + base + own; }
template <int N> __global__ void add() { base += N; own += N; }
__global__ void parent(const int *x) { child<<<1, 4>>>(const_cast<int *>(x)); }]]

local LIBRARY = [[
__device__ int base = 100;
static __device__ int own = 2;
__device__ int twice(int x) { return own * x; }
__global__ void set(int x) { own = x; }]]

local function kernels_of(source, options)
  options = options or {}
  options.arch = "sm_90"
  return select(2, gpu.cubin(source, options))
end

-- Gives an `it` whose specs are pending where nvcc is missing.
local function with_nvcc()
  local compiled, reason = pcall(kernels_of, PROGRAM)
  if compiled or not reason:find "Install nvcc" then return it end
  return function(sentence)
    pending(sentence .. " (needs nvcc)")
  end
end

describe("a file with host code", function()
  local it_with_nvcc = with_nvcc()
  local box

  before_each(function()
    box = sandbox.new()
  end)

  after_each(function()
    box:close()
  end)

  it_with_nvcc("gives every kernel, with its signature and its accesses", function()
    box:write("cstdio", "\127ELF\0") -- a program that was built beside the source
    local path = box:write("program.cu", PROGRAM)
    local kernels, signatures = kernels_of(path, { include = { box.folder } }), {}
    for name, kernel in pairs(kernels) do
      signatures[name] = kernel.signature
    end
    assert.same({
      count = "int *x",
      hidden = "const int *x",
      ["(void (*)(int *))both"] = "int *x",
      ["(void (*)(float *))both"] = "float *x",
      ["scale<float, 2>"] = "float *x",
    }, signatures)
    assert.same({ "x" }, kernels.hidden.writes)
  end)

  it_with_nvcc("instantiates the templates that are asked for, or says why not", function()
    local kernels = kernels_of(PROGRAM, { kernels = { "scale<double,3>" } })
    assert.equal("double *x", kernels["scale<double,3>"].signature)
    fails(function()
      kernels_of(PROGRAM, { kernels = { "scale<double,3>", "scales<int>" } })
    end, "has no kernel 'scales<int>'", "undefined")
  end)

  it_with_nvcc("reports an error in a kernel once, at its line", function()
    local message = fails(function()
      kernels_of(PROGRAM:gsub("= 7", "= seven"), { name = "my program.cu" })
    end, 'my program.cu:5: error: identifier "seven" is undefined')
    assert.equal(1, select(2, message:gsub("error", "")))
    assert.is_nil(message:find "warning")
  end)

  it_with_nvcc("keeps paths and defines from the shell, and notices a changed header", function()
    local folder = 'a "$(touch ran)" `touch ran`'
    box:write(folder .. "/size.h", "#define SIZE 3")
    local source = [[
      #define NAME <size.h>
      #include NAME
      __global__ void k(char (*x)[SIZE * sizeof TEXT]) {}
      int main() { k<<<1, 1>>>(0); }]]
    local script = [[local _, kernels = require("lugra").cubin(%q, {
        arch = "sm_90", include = { %q }, defines = { TEXT = '"$(touch ran)"' } })
      local maps = io.open("/proc/self/maps"):read "a"
      io.write(kernels.k.signature, maps:match "libnvrtc" or "")]]
    box:write("script.lua", script:format(source, folder))
    local env = { TMPDIR = box:path(folder) }
    assert.equal("char (*x)[39]libnvrtc", box:run("script.lua", env))
    assert.equal("char (*x)[39]", box:run("script.lua", env))
    box:write(folder .. "/size.h", "#define SIZE 4")
    assert.equal("char (*x)[52]libnvrtc", box:run("script.lua", env))
    fails(function()
      kernels_of(PROGRAM, { options = { "-Xptxas=-v;true" } })
    end, "would give to a shell")
  end)

  it("says what to install if there is no nvcc, and only for host code", function()
    box:write(
      "script.lua",
      ([[for _, source in ipairs { %q, "#include <stdio.h>\n__global__ void k() { typo; }" } do
        print(select(2, pcall(require("lugra").cubin, source, { arch = "sm_90", name = "p.cu" })))
      end]]):format(PROGRAM)
    )
    local first, second = box:run("script.lua", { LUGRA_NVCC = "none" }):match "(.-\n.-)\n(.*)"
    assert.matches("p.cu has host code.*Install nvcc", first)
    assert.matches('^[^\n]*p.cu:2: error: identifier "typo"', second)
  end)

  it_with_nvcc("is a module that names its compiler, its kernels and its PTX", function()
    local script = ([[local ctx <close> = require("lugra").open "cuda"
      for _, source in ipairs { %q, "__global__ void k() { int idle; }" } do
        local module = ctx:compile(source)
        for _, name in ipairs(module:kernels()) do module:kernel(name) end
        local target = module:ptx():match ".target %%S+"
        print(module:log():match "%%a+ %%a+ %%a+", #module:kernels(), target)
        io.write(module:log():match 'source:1: warning.-"idle"' or "")
      end]]):format(PROGRAM)
    local output = simulated.run(simulated.card(9), script)
    assert.matches("compiled with nvcc\t5\t.target sm_90\ncompiled with NVRTC\t1\t.*idle", output)
  end)

  it_with_nvcc(
    "runs, and shares its globals with a late template",
    support.needs("ptx", function()
      local module = ctx:module(box:write("program.cu", PROGRAM))
      local x, y, n = ctx:array("f32", { 3 }), ctx:array("f64", { 5 }), ctx:zeros("i32", 1)
      module:global("gain"):fill(10)
      module:kernel "scale" { threads = 1 }(x)
      module:kernel "scale<double, 3>" { threads = 1 }(y)
      module:kernel "count" { threads = 1 }(n)
      assert.same({ 60, 150, 21 }, { x:get(1), y:get(1), n:get(1) })
      module:kernel "(void (*)(float *))both" { threads = 1 }(x)
      assert.equal(2, x:get(1))
      local twice = ctx:graph(function()
        for _ = 1, 2 do
          module:kernel "scale" { threads = 1 }(x)
        end
      end)
      twice:launch()
      assert.equal(800, x:get(1))
    end)
  )

  it_with_nvcc(
    "is linked with other files, and a kernel that launches counts as writing",
    function()
      local kernels = kernels_of(LAUNCHER, { link = { box:write("library.cu", LIBRARY) } })
      assert.equal("int x", kernels.set.signature)
      assert.is_true(kernels.parent.follows_addresses)
      assert.is_false(kernels.child.follows_addresses)
      fails(function()
        kernels_of(LAUNCHER)
      end, "twice", "the option `link`")
    end
  )

  it_with_nvcc(
    "orders other streams after a kernel that a kernel launches",
    support.needs("ptx", function()
      local files = { box:write("launcher.cu", LAUNCHER), box:write("library.cu", LIBRARY) }
      local module, x = ctx:module(files), ctx:zeros("i32", 4)
      ctx:stream():run(function()
        module:kernel "set" { threads = 1 }(3)
        module:kernel "parent" { threads = 1 }(x)
      end)
      assert.same({ 101, 104, 107, 110 }, x:totable())
      ctx
        :graph(function()
          module:kernel "set" { threads = 1 }(5)
          module:kernel "parent" { threads = 1 }(x)
        end)
        :launch()
      assert.same({ 101, 106, 111, 116 }, x:totable())
      module:kernel "add<10>" { threads = 1 }() -- to `base`, and to its own file's `own`
      module:kernel "parent" { threads = 1 }(x)
      assert.same({ 121, 126, 131, 136 }, x:totable())

      -- CUDA allows no such kernel in a conditional node.
      local rounds = ctx:array("i32", { 3 })
      local loop <close> = ctx:graph(function(g)
        g:loop(rounds, function()
          module:kernel "add<10>" { threads = 1 }()
          module:kernel "parent" { threads = 1 }(x)
          rounds:copy(rounds - 1)
        end)
      end)
      loop:launch()
      assert.same({ 181, 186, 191, 196 }, x:totable())
    end)
  )
end)

describe("a source for sm_90", function()
  it("is compiled for sm_90a if it has that target's instructions, or tests for it", function()
    assert.is_table(
      kernels_of('__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }').k
    )
    local source = "#ifdef __CUDA_ARCH_FEAT_SM90_ALL\n__global__ void k() {}\n#endif"
    assert.is_table(kernels_of(source).k)
    local box = sandbox.new() -- lugra leaves this header to the compiler, and must still look at it
    box:write("feature.h", source)
    source = '#define NAME <stddef.h>\n#include NAME\n#include "feature.h"'
    local kernels = kernels_of(source, { include = { box.folder } })
    box:close()
    assert.is_table(kernels.k)
  end)
end)
