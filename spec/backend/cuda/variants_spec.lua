-- What a GPU's driver gets for chains and loops of kernels that have not been edited to wait.
local sandbox = require "spec.support.sandbox"
local simulated = require "spec.support.simulated"

local START = [==[
  local model = require "spec.backend.cuda.simulated.model"
  local ctx <close> = require("lugra").open "cuda"
  local x, y = ctx:zeros("f32", 64), ctx:zeros("f32", 64)

  -- Gives the driver's nodes for a chain of two launches.
  local function chain(kernel, blocks)
    local launch = kernel { grid = blocks or 1, block = 64 }
    return table.unpack(model.nodes(ctx:graph(function()
      launch(x, y, 64)
      launch(y, x, 64)
    end)))
  end

  -- Gives a kernel's node in a chain's first place, in its second, and in an unrolled loop.
  local function forms(kernel)
    local plain, waiting = chain(kernel)
    local flag = x:view("i32"):slice(1, 1)
    local guarded = model.nodes(ctx:graph(function(g)
      g:loop(flag, function()
        kernel { threads = 64 }(x, y, 64)
      end)
    end))[2]
    assert(waiting.after[1] == "programmatic" and guarded.params == 4)
    return plain, waiting, guarded
  end

  local function compile(body, options, prefix)
    local kernel = "__global__ void k(float *__restrict__ y, const float *__restrict__ x, int n)"
    local source = ("%s\n%s {\n%s\n}"):format(prefix or "", kernel, body)
    return ctx:kernel(source, "k", { options = options })
  end

  local function disassemble(node)
    local pipe <close> = io.popen(("nvdisasm -c -g '%s'"):format(node.cubin))
    return pipe:read "a"
  end
]==]

local function passes(major, script, nvcc)
  local output = simulated.run(
    simulated.card(major),
    START .. script .. " print 'passed'",
    { GRAPH_FILE = "graph", LUGRA_NVCC = nvcc }
  )
  assert.equal("passed\n", output)
end

describe("a chain of unchanged kernels", function()
  local it = sandbox.with_nvrtc(it, pending)

  it("gets programmatic edges to variants that wait, unless its grids are huge", function()
    passes(
      9,
      [==[
      local kernel = compile "y[threadIdx.x] = x[threadIdx.x];"
      local edges = { [1] = "programmatic", [4096] = "programmatic", [99999] = "ordinary" }
      for blocks, edge in pairs(edges) do
        local first, second = chain(kernel, blocks)
        assert(second.after[1] == edge and (second.cubin == first.cubin) == (edge == "ordinary"))
      end]==]
    )
  end)

  it("gets them also for sm_90a", function()
    passes(
      9,
      [==[
      local kernel = compile 'asm volatile("wgmma.fence.sync.aligned;"); *y = *x;'
      assert(select(2, chain(kernel)).after[1] == "programmatic")]==]
    )
  end)

  it("is ordered by a const global whose mutable member it writes", function()
    passes(
      9,
      [==[
      local prefix = "struct S { int size; mutable int hits; }; __device__ const S table[2]{{1}};"
      for body, edges in pairs { ["*y = table[n].hits++;"] = 1, ["*y = table[n].size;"] = 0 } do
        local launch = compile(body, nil, prefix) { threads = 1 }
        local graph = ctx:graph(function()
          launch(x, require("lugra").null, 0)
          launch(y, require("lugra").null, 0)
        end)
        assert(graph:info().edges == edges, body)
      end]==]
    )
  end)

  local with_nvcc = os.execute "command -v nvcc >/dev/null" and it or pending
  with_nvcc("keeps ordinary edges if an nvcc of another release compiled it", function()
    local box <close> = setmetatable(sandbox.new(), { __index = sandbox, __close = sandbox.close })
    box:write(
      "nvcc",
      [[#!/bin/sh
      nvcc "$@" || exit
      case "$*" in *-ptx*) sed -i 's/tools, release [0-9.]*,/tools, release 11.0,/' output; esac]]
    )
    box:shell "chmod +x nvcc"
    passes(
      9,
      [==[
      local kernel = compile("*y = *x;", nil, "#include <iostream>\nint main() { std::cout << 1; }")
      assert(select(2, chain(kernel)).after[1] == "ordinary")]==],
      box.folder .. "/nvcc"
    )
  end)

  it("keeps ordinary edges where a variant could differ from its kernel", function()
    passes(
      9,
      [==[
      for why, kernel in pairs {
        constants = compile("*y = table[n];", nil, "__constant__ float table[80];"),
        textures = compile "*y = tex1Dfetch<float>(n, n);",
        ["function pointers"] = compile "*y = (*(float (*const *)(int))x)(n);",
        ["large variables"] = compile("*y = table[n];", nil, "__device__ float table[1 << 20];"),
        debugging = compile("*y = *x;", { "-G" }),
      } do
        assert(select(2, chain(kernel)).after[1] == "ordinary", why)
      end]==]
    )
  end)
end)

describe("the machine code of a variant", function()
  if not os.execute "command -v nvdisasm >/dev/null" then return pending "needs nvdisasm" end

  local script = [==[
    -- Lists the source lines, and how often each floating-point instruction occurs.
    local function summary(code)
      local found, lines = {}, {}
      for opcode in code:gmatch "%*/%s+[@!%w]*%s+([FDM][FMAU][MULDF][%w.]*)" do
        found[opcode] = (found[opcode] or 0) + 1
      end
      for line in code:gmatch "line %d+" do
        found[line] = 1
      end
      for name, count in pairs(found) do
        lines[#lines + 1] = name .. " " .. count
      end
      table.sort(lines)
      return table.concat(lines, "\n")
    end

    local plain, waiting, guarded = forms(compile([=[
      float a = x[0] * __ldg(x + threadIdx.x) + x[2];
      for (int i = 0; i < n; i++) a += x[i] * a;
      *y = sinf(__shfl_xor_sync(~0u, a, 1)) / x[3] - (double)a * x[4];]=], { OPTION, "-lineinfo" }))
    local expected = summary(disassemble(plain))
    assert(expected:find "FMUL.*line 5", expected)
    for _, variant in ipairs { waiting, guarded } do
      local code = disassemble(variant)
      local before, after = code:match "^(.-)ACQBULK(.*)"
      assert(not before:find "LDG" and not before:find "BRA", before)
      assert(after:find "EXIT" < after:find "LDG[%w.]*CONSTANT", after)
      assert(summary(code) == expected, summary(code))
    end]==]

  local majors = { ["--fmad=true"] = 9, ["--fmad=false"] = 9, ["--use_fast_math"] = 10 }
  for option, major in pairs(majors) do
    local arch = ("sm_%d0"):format(major)
    local sentence = "loads after it waits, and has its kernel's arithmetic and lines: %s %s"
    sandbox.with_nvrtc(it, pending, arch)(sentence:format(arch, option), function()
      passes(major, ("local OPTION = %q %s"):format(option, script))
    end)
  end
end)

describe("an unrolled loop", function()
  sandbox.with_nvrtc(it, pending)(
    "runs exactly its rounds, in any order that its edges allow",
    function()
      passes(
        9,
        [==[
      local loops = require "spec.core.graph.loops"
      local module = ctx:compile(loops.source)
      for seed = 1, 40 do
        assert(loops.check(ctx, module, seed, model):dot():find "unrolled")
      end]==]
      )
    end
  )
end)
