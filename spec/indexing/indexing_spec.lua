-- What the indexing operations promise besides their values, which numpy_spec.lua checks.
local gpu = require "lugra"
local sandbox = require "spec.support.sandbox"
local support = require "spec.support"

local ctx, fails = support.ctx, support.fails

local function floats(values)
  return ctx:array("f32", values)
end

local function integers(values)
  return ctx:array("i32", values)
end

local function sync()
  ctx:sync()
end

describe("an index that is out of range", function()
  it("gives 0 in take", function()
    local taken = gpu.take(floats { 5, 6 }, integers { 2, 0, 1 })
    fails(sync, "take: index 0 is out of range (1 to 2)")
    assert.same({ 6, 0, 5 }, taken:totable())
  end)

  it("is skipped by put, which leaves the memory around x alone", function()
    for _, repeats in ipairs { 1, 5000 } do
      local whole = ctx:zeros("f32", 4)
      local at = integers({ 2, 3, 1 }):reshape({ 1, 3 }):expand { repeats, 3 }
      gpu.put(whole:slice(2, 3), at, 1, { op = "add" })
      fails(sync, "put: index 3 is out of range (1 to 2)")
      assert.same({ 0, repeats, repeats, 0 }, whole:totable())
    end
  end)

  it("is not counted by bincount", function()
    local counts = gpu.bincount(integers { 0, -7, 1, 1 }, 2, { base = 0 })
    fails(sync, "bincount: index -7 is out of range (0 to 1)")
    assert.same({ 1, 2 }, counts:totable())
  end)
end)

describe("the indexing operations", function()
  it("refuse wrong arguments at once", function()
    local x, at, empty = floats { 1, 2, 3 }, integers { 1, 2 }, ctx:empty("f32", 0)
    local complex = ctx:zeros("c64", 2)
    for _, case in ipairs {
      { "take: indices: expected an array of integers, got f32 {3}", gpu.take, x, x },
      { "gpu.nonzero gives the indices", gpu.take, x, ctx:zeros("bool", 3) },
      { "take: every index is out of range", gpu.take, empty, at },
      { "take: dim 2 is out of range", gpu.take, x, at, { dim = 2 } },
      { "take: out: expected an array of f32 {2}", gpu.take, x, at, { out = x } },
      { "put: values: cannot broadcast {3} to {2}", gpu.put, x, at, x },
      { "put: values: expected an array, got nil", gpu.put, x, at },
      { "put: values: cannot store complex", gpu.put, x, at, complex },
      { "put: parameter 'values' (int): expected", gpu.put, at:clone(), at, 1.5 },
      { "put: values: 70000 is too large for f16", gpu.put, ctx:zeros("f16", 2), at, 70000 },
      { "put: complex numbers have no order", gpu.put, complex, at, 1, { op = "max" } },
      { "put: every index is out of range", gpu.put, empty, at, 1 },
      { "bincount: bins: expected a count, got -1", gpu.bincount, at, -1 },
      { "bincount: weights: expected an array of f32 {2}", gpu.bincount, at, 2, { weights = x } },
      { "nonzero: out holds 2 positions, but there are 3", gpu.nonzero, x, { out = at } },
      { "nonzero: count goes with out", gpu.nonzero, x, { count = integers { 0 } } },
      { "nonzero: count overlaps out", gpu.nonzero, x, { out = at, count = at:slice(1, 1) } },
      { "topk: k: expected a count from 0 to 3, got 4", gpu.topk, x, 4 },
      { "topk: k: expected a count, got nil", gpu.topk, x },
      { "topk: indices are i32 or i64, not u8", gpu.topk, x, 1, { dtype = "u8" } },
    } do
      fails(function()
        case[2](table.unpack(case, 3))
      end, case[1])
    end
    fails(function()
      ctx:graph(function()
        gpu.nonzero(x)
      end)
    end, "give the options out and count")
  end)

  it("read their inputs before they write an array that overlaps them", function()
    local x, at = floats { 1, 2, 3 }, integers { 3, 1, 2 }
    assert.same({ 3, 1, 2 }, gpu.take(x, at, { out = x }):totable())
    assert.same({ 1, 2, 3 }, gpu.put(x, at, x):totable())
    assert.same({ 3, 2 }, gpu.topk(x, 2, { out = x:slice(1, 2) }):totable())
  end)

  it("fill no more of nonzero's out than there are positions, or than it holds", function()
    local mask, out, count = floats { 0, 1, 1, 0, 1 }, integers { 9, 9, 9, 9 }, integers { 0 }
    gpu.nonzero(mask, { out = out:slice(1, 2), count = count })
    assert.same({ { 2, 3, 9, 9 }, 3 }, { out:totable(), count:get() })
    assert.same({ 2, 3, 5 }, gpu.nonzero(mask, { out = out }):totable())
    assert.equal(9, out:get(4))
  end)

  it("see new data at each launch of a graph", function()
    local x, positions, count = floats { 4, 0, 7 }, integers { 0, 0, 0 }, integers { 0 }
    local graph <close>, taken, marks, counts = ctx:graph(function(g)
      local _, best = gpu.topk(x, 2)
      gpu.nonzero(x, { out = positions, count = count })
      local marked = gpu.put(ctx:zeros("f32", 3), best, g:param("mark", 2.5), { op = "add" })
      return gpu.take(x, best), marked, gpu.bincount(best, 3)
    end)
    graph:launch()
    x:copy(floats { 1, 9, 8 })
    graph:launch { mark = 3.5 }
    assert.same({ 9, 8 }, taken:totable())
    assert.same({ 0, 3.5, 3.5 }, marks:totable())
    assert.same({ 0, 1, 1 }, counts:totable())
    assert.same({ { 1, 2, 3 }, 3 }, { positions:totable(), count:get() })
  end)
end)

describe("topk", function()
  it("raises its threshold when more elements pass than it can keep, as in sorted data", function()
    local count, k = 1 << 16, 250
    local values = gpu.topk(ctx:arange(1, count, { dtype = "f32" }), k)
    assert.same(ctx:arange(count, count - k + 1, { step = -1 }):totable(), values:totable())
  end)
end)

local function put(op, route, sum, width, merging, dtype)
  local plan =
    "scatter::plan<lugra::PUT, lugra::update::%s, scatter::%s, %s, unsigned, %d, 4, 1, scatter::%s>"
  local kernel = "put<%s, %s, 2, int, lugra::view<const %s, 2>, 1>"
  return kernel:format(plan:format(op, route, sum, width, merging), dtype, dtype)
end

local ORDER = "topk::order<lugra::bf16, unsigned short, unsigned, true>"
local KERNELS = {
  ["put.cu"] = {
    put("add", "atomic", "float", 8, "in_threads", "lugra::bf16"),
    put("max", "shared_table", "double", 1, "in_warps", "double"),
  },
  ["nonzero.cu"] = { "mark<unsigned char, 32>", "list<int, int, 32>" },
  ["topk.cu"] = {
    ("topk::select<%s, int, 8>"):format(ORDER),
    ("topk::rank<%s, int>"):format(ORDER),
  },
  ["topk_radix.cu"] = {
    ("topk::refine<%s>"):format(ORDER),
    ("topk::collect<%s>"):format(ORDER),
    "topk::sort_runs<unsigned>",
    "topk::merge<unsigned, unsigned short, int>",
  },
}

for _, arch in ipairs { "sm_75", "sm_90" } do
  sandbox.with_nvrtc(it, pending, arch)("the indexing kernels compile for " .. arch, function()
    for file, names in pairs(KERNELS) do
      local source = ("#include <lugra/ops/%s>"):format(file)
      local _, kernels = gpu.cubin(source, { arch = arch, kernels = names })
      for _, name in ipairs(names) do
        assert.equal(arch ~= "sm_75", kernels[name].waits, name)
        assert.is_false(kernels[name].follows_addresses, name)
      end
    end
  end)
end
