-- NVRTC's DWARF has no alignments, so the cuda back end finds them in a way of its own.
local sandbox = require "spec.support.sandbox"
local simulated = require "spec.support.simulated"

local it = sandbox.with_nvrtc(it, pending)

-- Launches each kernel on the simulated driver with an array that is aligned to 16 bytes, and lists
-- the alignment that each one demands: "16" where the launch is accepted.
local function demands(source, kernels, options)
  local script = [[
    local ctx = require("lugra").open "cuda"
    local module, x = ctx:compile(%q, %s), ctx:empty("f32", 64):slice(5, 20)
    for _, name in ipairs { "%s" } do
      local ok, why = pcall(module:kernel(name) { threads = 1 }, x)
      io.write(ok and "16" or why:match "aligned to (%%d+) bytes" or why, " ")
    end]]
  script = script:format(source, options or "{}", table.concat(kernels, '", "'))
  return simulated.run(simulated.card(9), script)
end

describe("on a GPU, alignas is checked", function()
  local types = "struct alignas(32) V { float x[8]; }; struct alignas(64) W { float x[16]; };\n"

  it("for overloads, and for the other kernels of their module", function()
    local source = [[
      __global__ void k(V *v) { v->x[0] = 1; }
      __global__ void k(W *w) {}
      __global__ void k(float *x) {}
      __global__ void other(V *v) { v->x[0] = 1; }]]
    local kernels = { "other", "(void (*)(V *))k", "(void (*)(W *))k", "(void (*)(float *))k" }
    assert.equal("32 32 64 16 ", demands(types .. source, kernels))
  end)

  it("beside a kernel whose pointer is a private field", function()
    local source = [[
      class Hidden { V *v; public: __device__ void set() { v->x[0] = 1; } };
      __global__ void hidden(Hidden h) { h.set(); }
      template <class T> __global__ void k(T *p) { p->x[0] = 1; }]]
    assert.equal("64 ", demands(types .. source, { "k<W>" }))
  end)

  it("for a type in a header, and not for a plain struct", function()
    local source = [[
      #include "v.h"
      struct Plain { float x[8]; };
      __global__ void k(V *v) { v->x[0] = 1; }
      __global__ void plain(Plain *p) { p->x[0] = 1; }]]
    local options = "{ headers = { ['v.h'] = 'struct __align__(32) V { float x[8]; };' } }"
    assert.equal("32 16 ", demands(source, { "k", "plain" }, options))
  end)
end)
