local gpu = require "lugra"
local help = require "spec.support.expression"
local support = require "spec.support"

local ctx = support.ctx

-- Nearly every spec is made of this one map, which saves compiling.
local function add(x, y, out)
  return gpu.map("x + y", { x = x, y = y }, { out = out })
end

local function array(...)
  return ctx:array("f32", { ... })
end

-- Records and launches once. Returns the number of nodes, and the function's results as tables.
local function run(body, options)
  local results = table.pack(ctx:graph(body, options))
  results[1]:launch()
  results[1] = results[1]:info().nodes
  for i = 2, results.n do
    results[i] = results[i]:totable()
  end
  results.n = nil
  return results
end

describe("fusion", function()
  local x

  before_each(function()
    x = array(1, 2, 3, 4)
  end)

  it("makes one kernel of a chain, with no temporaries, and keeps its parameters", function()
    local graph, y = ctx:graph(function(g)
      local y, a = g:param("x", x), g:param("a", 1)
      for _ = 1, 8 do
        y = add(y, a)
      end
      return y
    end)
    graph:launch { a = 0.5, x = array(10, 20, 30, 40) }
    assert.same({ 14, 24, 34, 44 }, y:totable())
    local info = graph:info()
    assert.same({ 1, 0, 1 }, { info.nodes, info.bytes, info.builds })
  end)

  it("joins branches, broadcast ones too, and temporaries that the user has closed", function()
    local result = run(function()
      local t <close> = add(x, 1)
      return add(add(t, 10), add(t, add(ctx:array("f32", { { 0 }, { 100 } }, { keep = true }), 1)))
    end)
    assert.same({ 1, { { 15, 17, 19, 21 }, { 115, 117, 119, 121 } } }, result)
  end)

  it("joins a map whose placeholder has been closed", function()
    local result = run(function(g)
      local a <close> = g:param("a", 1)
      return add(add(x, a), 1)
    end)
    assert.same({ 1, { 3, 4, 5, 6 } }, result)
  end)

  it("takes maps into a reduction that is split between blocks, or is not", function()
    for _, n in ipairs { 4, 1 << 20 } do
      local ones = ctx:empty("f32", n):fill(1)
      local graph, total = ctx:graph(function()
        return gpu.reduce("sum", add(add(ones, 1), 1))
      end)
      graph:launch()
      assert.same({ 1, 3 * n }, { graph:info().nodes, total:get(1) })
      assert.is_true(graph:info().bytes < n)
    end
  end)

  it("keeps a result that is returned, kept or read later", function()
    local kept = x:like()
    local result = run(function()
      local returned, read = add(x, 1), add(x, 2)
      add(x, 3, kept)
      return returned, add(returned, 1), add(read, 1), read:clone(), add(kept, 1)
    end)
    local plus = function(n)
      return { 1 + n, 2 + n, 3 + n, 4 + n }
    end
    assert.same({ 7, plus(1), plus(2), plus(3), plus(2), plus(4) }, result)
    assert.same(plus(3), kept:totable())
  end)

  it("moves no map past a write to what it reads", function()
    local result = run(function()
      local t = add(x, 1)
      x:fill(0)
      return add(t, 1)
    end)
    assert.same({ 3, { 3, 4, 5, 6 } }, result)
  end)

  it("keeps a temporary that is also read through a view", function()
    local square = x:reshape { 2, 2 }
    local result = run(function()
      local t = add(square, 1)
      return add(t, t:transpose())
    end)
    assert.same({ 2, { { 4, 7 }, { 7, 10 } } }, result)
  end)

  it("keeps a temporary that is partly overwritten before it is read", function()
    local result = run(function()
      local t = add(x, 1)
      add(x:slice(1, 2), 10, t:slice(1, 2))
      return add(t, 1)
    end)
    assert.same({ 3, { 12, 13, 5, 6 } }, result)
  end)

  it("joins updates of one slice across a write to another", function()
    local result = run(function()
      local front, back = x:slice(1, 2), x:slice(3, 4)
      add(front, 1, front)
      back:fill(0)
      add(front, 1, front)
      return x
    end)
    assert.same({ 2, { 3, 4, 0, 0 } }, result)
  end)

  it("reaches back 256 commands, and no further", function()
    for between, maps in pairs { [255] = 1, [256] = 2 } do
      local other = x:like()
      local result = run(function()
        local t = add(x, 1)
        for _ = 1, between do
          other:fill(0)
        end
        return add(t, 1)
      end)
      assert.same({ between + maps, { 3, 4, 5, 6 } }, result)
    end
  end)

  it("also fuses the maps that a later pass records", function()
    local y = x:like()
    local result = run(function(g)
      add(add(x, 1), 1, y)
      g:defer(function()
        add(add(y, 1), 1, y)
      end)
      return y
    end)
    assert.same({ 2, { 5, 6, 7, 8 } }, result)
  end)

  it("joins updates in place", function()
    local result = run(function()
      return add(add(x, 1, x), 1, x)
    end)
    assert.same({ 1, { 3, 4, 5, 6 } }, result)
  end)

  it("keeps apart a map whose input the last one partly overwrites", function()
    local result = run(function()
      add(add(x:slice(1, 3), 1), 1, x:slice(2, 4))
      return x
    end)
    assert.same({ 2, { 1, 3, 4, 5 } }, result)
  end)

  it("comes undone while a parameter overlaps the result", function()
    local room = array(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12)
    local other = room:slice(1, 8):clone()
    local graph = ctx:graph(function(g)
      add(add(g:param("x", other), 1), 1, room:slice(5, 12))
    end)
    graph:launch { x = room:slice(1, 8) }
    assert.same({ 1, 2, 3, 4, 3, 4, 5, 6, 7, 8, 9, 10 }, room:totable())
    assert.equal(2, graph:info().nodes)
    graph:launch { x = other }
    assert.equal(1, graph:info().nodes)
  end)

  it("works inside a loop, and keeps what one round leaves for the next", function()
    local rounds, y = ctx:array("i32", { 3 }), x:like()
    local result = run(function(g)
      local carried = x:clone()
      g:loop(rounds, function()
        add(add(add(carried, 1, carried), 1), 1, y)
        add(rounds, -1, rounds)
      end)
      return y
    end)
    assert.same({ 5, { 6, 7, 8, 9 } }, result)
  end)

  it("stays within a node, and within a body", function()
    local flag, y = ctx:array("i32", { 1 }), x:like()
    local result = run(function(g)
      local _, t = g:node(function()
        return add(add(x, 1), 1)
      end)
      local u = add(t, 1)
      g:when(flag, function()
        add(u, 1, y)
      end)
      return y
    end)
    assert.same({ 4, { 5, 6, 7, 8 } }, result)
  end)

  it("carries over into a parent graph", function()
    local child = ctx:graph(function(g)
      local y = g:param("y", x)
      add(add(y, 1), 1, y)
    end)
    local result = run(function()
      local y = x:clone()
      child:launch { y = y }
      child:launch { y = y }
      return y
    end)
    assert.same({ 3, { 5, 6, 7, 8 } }, result)
  end)

  it("cuts a long chain into kernels of bounded size", function()
    local result = run(function()
      local y = x
      for _ = 1, 3200 do
        y = add(y, 1)
      end
      return y
    end)
    assert.same({ 100, { 3201, 3202, 3203, 3204 } }, result)
  end)

  it("contracts nothing, and rounds and wraps at each step", function()
    local near, most = array(1 + 2 ^ -12), ctx:array("i32", { (1 << 31) - 1 })
    local result = run(function()
      return add(gpu.map("x * x", { x = near }), -1),
        gpu.map("x", { x = gpu.map("x", { x = near }, { dtype = "f16" }) }, { dtype = "f32" }),
        gpu.map("y > x", { x = most, y = gpu.map("x + 1", { x = most }) })
    end)
    assert.same({ 3, { 2 ^ -11 }, { 1 }, { 0 } }, result)
  end)
end)

describe("a random program of maps", function()
  -- Each seed compiles a kernel or two, so ask for more only after a change to fusion.
  local SEEDS = tonumber(os.getenv "LUGRA_FUSION_SEEDS") or 10

  -- Returns every array that can be seen afterwards.
  local function program(seed, given)
    local function draw(n)
      seed = seed * 6364136223846793005 + 1442695040888963407
      return (seed >> 33) % n + 1
    end
    local pool = { table.unpack(given) }
    local function pick()
      return pool[draw(3) > 1 and #pool - draw(2) + 1 or draw(#pool)]
    end
    for _ = 1, 8 do
      local choice, x, y = draw(10), pick(), pick()
      if choice == 1 then
        x:select(draw(4)):fill(draw(9) / 7)
      elseif choice == 2 then
        table.insert(pool, x:reshape { 4, 8 })
      else
        local options = { out = choice <= 4 and pick() or nil }
        table.insert(pool, gpu.map("x * y * a + x", { x = x, y = y, a = 1 / draw(9) }, options))
      end
    end
    return { given[1], given[2], pick(), pool[#pool] }
  end

  local function inputs()
    local function one(seed)
      return gpu.map("x / 61", { x = help.sample("f32", { 4, 8 }, seed) })
    end
    return { one(1), one(2) }
  end

  it("gives the same bits in a graph as on a stream", function()
    local saved = 0
    for seed = 1, SEEDS do
      local expected, given, commands = program(seed, inputs()), inputs(), nil
      local graph, actual = ctx:graph(function(g)
        local results = program(seed, given)
        commands = g:count()
        return results
      end)
      graph:launch()
      for i, right in ipairs(expected) do
        assert.equal(right:bytes(), actual[i]:bytes(), ("seed %d, array %d"):format(seed, i))
      end
      saved = saved + commands - graph:info().nodes
    end
    assert.is_true(saved >= SEEDS / 2, "too little was fused to tell: " .. saved)
  end)
end)
