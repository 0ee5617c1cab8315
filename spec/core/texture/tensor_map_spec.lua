local gpu = require "lugra"
local support = require "spec.support"

local fails, needs = support.fails, support.needs
local ctx = support.ctx

describe("a tensor map", function()
  it("is refused with the rule that it breaks", function()
    local x = ctx:empty("f32", { 64, 64 })
    for _, case in ipairs {
      { x, nil, "give the shape of one copy" },
      { x, { box = 8 }, "for each axis of {64, 64}" },
      { x, { box = { 8, 8, 8 } }, "for each axis" },
      { x, { box = { 257, 8 } }, "from 1 to 256" },
      { x, { box = { 8, 3 } }, "a multiple of 16 bytes, got 12" },
      { x, { box = { 8, 64 }, swizzle = 128 }, "256 bytes, more than the swizzle" },
      { x, { box = { 8, 8 }, swizzle = 48 }, "0, 32, 64 or 128" },
      { x:transpose(), { box = { 8, 8 } }, "not contiguous" },
      { x:slice(2, -1, 2), { box = { 8, 8 } }, "aligned to 16 bytes" },
      { ctx:empty("f32", { 8, 9 }), { box = { 8, 8 } }, "got one of 36" },
      { ctx:empty("f32", { 1, 1, 1, 1, 1, 4 }), { box = 4 }, "1 to 5 axes" },
    } do
      fails(function()
        case[1]:tensor_map(case[2])
      end, case[3])
    end
    if ctx:supports "tensor_maps" then return end
    fails(function()
      x:tensor_map { box = { 8, 8 } }
    end, "needs a GPU of sm_90")
  end)

  local BOX = { 8, 32 }
  local function copier()
    local kernel = ctx:module("examples/tma_copy.cu"):kernel()
    local launcher = kernel { grid = { 4, 13 }, block = 1, shared = 1024 }
    return function(to, from, swizzle)
      local options = { box = BOX, swizzle = swizzle }
      launcher(to:tensor_map(options), from:tensor_map(options), BOX[1], BOX[2], 1024)
    end,
      launcher
  end

  local function matrix(value)
    return ctx:empty("f32", { 100, 100 }):fill(value)
  end

  it(
    "copies views, in order with other streams",
    needs("tensor_maps", function()
      local copy = copier()
      local x, y = gpu.random(matrix(0), { seed = 1 }), matrix(0)
      local expected = x:slice(5, -1, 2):totable()
      for _, swizzle in ipairs { 0, 128 } do
        ctx:stream():run(copy, y:fill(0):slice(1, 96, 2), x:slice(5, -1, 2), swizzle)
        assert.same(expected, y:slice(1, 96, 2):totable())
        assert.equal(0, y:get(1, 97))
      end
    end)
  )

  it(
    "follows a graph's temporaries and parameters",
    needs("tensor_maps", function()
      local copy, out, ones = copier(), matrix(0), matrix(1)
      local child = ctx:graph(function(g)
        local between = out:like()
        copy(between, g:param("x", ones))
        copy(out, between)
      end)
      child:launch()
      assert.equal(1, out:get(100, 100))
      child:launch { x = matrix(2) }
      assert.same({ 2, 1 }, { out:get(100, 100), child:info().builds })
      ctx
        :graph(function()
          child:launch { x = out:like():fill(3) }
        end)
        :launch()
      assert.equal(3, out:get(100, 100))
    end)
  )

  it(
    "is stored for a kernel that takes a pointer to it",
    needs("tensor_maps", function()
      local file <close> = assert(io.open "examples/tma_copy.cu")
      local source = file:read("a"):gsub("__grid_constant__ CUtensorMap ", "CUtensorMap *")
      local copy =
        ctx:kernel((source:gsub('"l"%(&', '"l"('))) { grid = { 4, 13 }, block = 1, shared = 1024 }
      local x, y = matrix(4), matrix(0)
      local graph = ctx:graph(function()
        copy(y:tensor_map { box = BOX }, x:tensor_map { box = BOX }, 8, 32, 1024)
        local moving = y:like():tensor_map { box = BOX }
        fails(function()
          copy(moving, moving, 8, 32, 1024)
        end, "only be passed by value")
      end)
      collectgarbage()
      graph:launch()
      assert.equal(4, y:get(100, 100))
    end)
  )

  it(
    "is all that a CUtensorMap takes",
    needs("tensor_maps", function()
      local _, launcher = copier()
      for _, wrong in ipairs { 1, matrix(0), gpu.null, { opaque = {} } } do
        fails(function()
          launcher(wrong, wrong, 8, 32, 1024)
        end, "'to'", "expected a tensor map")
      end
    end)
  )
end)
