-- Files with host code on the cpu device. Each source costs several runs of the C++ compiler.
local gpu = require "lugra"
local sandbox = require "spec.support.sandbox"
local support = require "spec.support"

local PROGRAM = [=[
#include <algorithm>
#include <array>
#include <complex>
#include <cstdio>
#include <functional>
#include <tuple>
#include <cub/cub.cuh>
#include <cublas_v2.h>
#include <mma.h>
using namespace nvcuda;

int nowhere(int);
struct Loud { Loud() { nowhere(1); abort(); } } loud;
int on_host = nowhere(2);
cublasHandle_t library;
__device__ int unused = 7;
__constant__ float gain = 2;

float unmarked(float x) { return x + 1; }

template <class T, int N> __global__ void scale(T *x) { x[threadIdx.x] *= N * gain; }

__global__ void standard(float *out) {
  std::array<int, 3> items = {3, 9, 4};
  auto [first, second] = std::make_tuple(1, std::abs(std::complex<float>(3, 4)));
  out[0] = *std::max_element(items.begin(), items.end());
  out[1] = std::plus<float>()(first, second);
  out[2] = unmarked(__expf(0));
}

__global__ void ptx(int *x) { asm("mov.u32 %0, 1;" : "=r"(*x)); }
__device__ int total(int x) { return cub::WarpReduce<int>().Sum(x); }
__global__ void reduces(int *x) { *x = total(*x); }
__global__ void parent(float *x) { standard<<<1, 1>>>(x); }
__global__ void reads_host(int *x) { *x = on_host; }
struct Set { int n; __device__ Set(int from) : n(from) {} };
struct Empty { int n; __device__ Empty() {} };
__device__ Set constructed(5);
__device__ Empty blank[2];
__global__ void reads_constructed(int *x) { *x = constructed.n; }
__global__ void reads_blank(int *x) { *x = blank[1].n; }
__device__ int asserts(int x) { if (x) return 1; assert(false); }
[[noreturn]] __device__ void give_up() { __trap(); }
__device__ int unsupported() { give_up(); }
__device__ int sign(int x) { if (x) return 1; }

template <class T> struct Launcher {
  void operator()(T *x, cudaStream_t stream) const {
    cudaDeviceProp device;
    cudaGetDeviceProperties(&device, 0);
    int blocks = device.multiProcessorCount;
    if (device.major > 7) scale<T, 3><<<blocks, 32, 0, stream>>>(x);
    else scale<T, 4> << <dim3(1, 1), 32 >> >(x);
  }
};

int main() try {
  char large[1 << 20] = "<<<";
  double *x;
  cudaMalloc(&x, sizeof large);
  cub::DeviceReduce::Sum(x);
  Launcher<double>()(x, 0);
  return nowhere(large[0]);
} catch (...) { return 1; }
]=]

describe("a whole file on the cpu device", function()
  local box, cpu, module

  lazy_setup(function()
    box, cpu = sandbox.new(), gpu.open "cpu"
    module = cpu:module(box:write("program.cu", PROGRAM))
  end)

  lazy_teardown(function()
    cpu:close()
    box:close()
  end)

  local function line_of(text)
    local _, count = PROGRAM:sub(1, (PROGRAM:find(text, 1, true))):gsub("\n", "")
    return ("program.cu:%d:"):format(count + 1)
  end

  it("has the template instances that its host code launches", function()
    local names = table.concat(module:kernels(), " ")
    assert.matches("scale<double, 3>", names)
    assert.matches("scale<double, 4>", names)
    local x, scale = cpu:array("f64", { 1, 2 }), module:kernel "scale<double, 3>"
    scale { threads = 2 }(x)
    assert.same({ 6, 12 }, x:totable())
    support.fails(function()
      scale { threads = 2 }(cpu:zeros("f32", 2))
    end, "f32")
  end)

  it("gives kernels the standard library, and functions with no __device__", function()
    local out = cpu:zeros("f32", 3)
    module:kernel "standard" { threads = 1 }(out)
    assert.same({ 9, 6, 2 }, out:totable())
  end)

  it("has the device's variables, and not the host's", function()
    assert.same({ 7 }, module:global("unused"):totable())
    support.fails(function()
      module:global "loud"
    end, "no global")
  end)

  for name, parts in pairs {
    ptx = { "asm(", "inline PTX" },
    reduces = { "cub::WarpReduce", "'cub'" },
    parent = { "standard<<<", "a launch from a kernel" },
  } do
    it("refuses only the kernel that has " .. parts[2] .. ", in one line", function()
      local message = support.fails(function()
        module:kernel(name)
      end, line_of(parts[1]), parts[2], "needs a GPU")
      assert.not_matches("\n", message)
      assert.matches("kernel " .. name .. " cannot run", module:log())
    end)
  end

  it("refuses a kernel that reads a variable which host code sets", function()
    support.fails(function()
      module:kernel "reads_host"
    end, "on_host")
  end)

  it("refuses a kernel whose variable has a constructor, unless that is empty", function()
    support.fails(function()
      module:kernel "reads_constructed"
    end, "'constructed'", "not a constant")
    assert.truthy(module:kernel "reads_blank")
  end)

  it("takes no trap for a missing return, in a source without host code too", function()
    local log = cpu
      :compile(
        [=[
      [[noreturn]] __device__ void give_up() { __trap(); } // it's the end
      __device__ int traps(int x) { if (x) return 1; __trap(); }
      __device__ int gives_up(int x) { if (x) return 1; give_up(); }
      __device__ int asserts(int x) { if (x) return 1; assert(0); }
      __device__ int forgets(int x) { assert(x < 9); if (x) return 1; }]=],
        { name = "plain.cu" }
      )
      :log()
    assert.matches("^[^\n]*\nplain.cu:5:[^\n]*return%-type%]$", log)
  end)

  it("refuses to share a header's static variable between linked files", function()
    box:write(
      "counter.h",
      "#pragma once\nstatic __device__ int count;\n"
        .. "static __device__ int next() { return ++count; }"
    )
    local source = '#include "counter.h"\n__global__ void %s(int *x) { *x = next(); }'
    support.fails(function()
      cpu:module { box:write("a.cu", source:format "a"), box:write("b.cu", source:format "b") }
    end, "counter.h:2:", "'count'", "needs a GPU")
  end)

  it("refuses to share a header for which linked files define a macro differently", function()
    box:write("tile.h", "#ifndef TILE_H\n#define TILE_H\nconstexpr int tile = TILE;\n#endif")
    local source = '#define TILE %d\n#include "tile.h"'
    support.fails(function()
      cpu:module { box:write("a.cu", source:format(1)), box:write("b.cu", source:format(16)) }
    end, "'TILE'", "needs a GPU")
  end)

  it("logs the warnings about device code alone", function()
    local warnings = {}
    for place in module:log():gmatch "(program.cu:%d+:)%d+: warning" do
      warnings[#warnings + 1] = place
    end
    assert.same({ line_of "int sign(" }, warnings)
  end)

  it("needs no toolkit", function()
    box:write(
      "list.lua",
      [[print(table.concat(require("lugra").open("cpu"):module("program.cu"):kernels(), " "))]]
    )
    local printed = box:run("list.lua", { CUDA_HOME = "/nowhere" })
    assert.matches("standard", printed)
    assert.matches("scale<double, 3>", printed)
    assert.matches("scale<double, 4>", printed)
  end)

  it("reports a mistake in a kernel at its line", function()
    local source = "int main() {}\n\n__global__ void f(int *x) { *x = cube; }"
    local message = support.fails(function()
      cpu:compile(source, { name = "mine.cu" })
    end, "mine.cu:3:", "cube")
    assert.not_matches("GPU", message)
  end)

  it("reports a bracket that is not closed", function()
    support.fails(function()
      cpu:compile(
        "__global__ void f() {}\nint main() { if (1) { f<<<1, 1>>>(); }",
        { name = "mine.cu" }
      )
    end, "mine.cu:2:", "not closed")
  end)

  it("runs no constructor in a file with no other sign of host code", function()
    cpu:compile [[#include <stdio.h>
      struct Trap { Trap() { __builtin_trap(); } } trap;
      __global__ void f() {}]]
  end)

  it("links other files, and keeps their macros and private names apart", function()
    local common = [[
      #ifndef STEP
      #define STEP %d
      #endif
      struct pair { int a, b; };
      static __device__ int step(%s x) { return x + STEP; }
      int main() {}
    ]]
    local other = box:write("other.cu", common:format(20, "int") .. [[
      __device__ int base = 100;
      __device__ int sum(pair p) { return __syncthreads_count(1) + step(1.5f) + p.b; }]])
    local linked = cpu:compile(common:format(3, "float") .. [[
      extern __device__ int base;
      __device__ int sum(pair);
      __global__ void f(int *out) { out[threadIdx.x] = base + step(0) + sum({0, 5000}); }]], {
      link = { other },
    })
    local out = cpu:zeros("i32", 2)
    linked:kernel "f" { block = 2, grid = 1 }(out)
    assert.same({ 5126, 5126 }, out:totable())
  end)
end)
