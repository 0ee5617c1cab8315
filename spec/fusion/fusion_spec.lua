local gpu = require "lugra"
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

  it("also stores a result that is returned or kept, in the same pass", function()
    local kept = x:like()
    local result = run(function()
      local returned, read = add(x, 1), add(x, 2)
      add(x, 3, kept)
      return returned, add(returned, 1), add(read, 1), read:clone(), add(kept, 1)
    end)
    local plus = function(n)
      return { 1 + n, 2 + n, 3 + n, 4 + n }
    end
    assert.same({ 1, plus(1), plus(2), plus(3), plus(2), plus(4) }, result)
    assert.same(plus(3), kept:totable())
  end)

  it("moves no map past a write to what it reads", function()
    local result = run(function()
      local t = add(x, 1)
      x:fill(0)
      return add(t, x)
    end)
    assert.same({ 3, { 2, 3, 4, 5 } }, result)
  end)

  it("moves a map up instead, where that is allowed", function()
    local result = run(function()
      local t = add(x, 1)
      x:fill(0)
      return add(t, 1)
    end)
    assert.same({ 2, { 3, 4, 5, 6 } }, result)
  end)

  it("computes a temporary through each view that reads it", function()
    local square = x:reshape { 2, 2 }
    local result = run(function()
      local t = add(square, 1)
      return add(t, t:transpose())
    end)
    assert.same({ 1, { { 4, 7 }, { 7, 10 } } }, result)
  end)

  it("follows indices and gathers through views", function()
    local result = run(function()
      local padded = gpu.pad(x, 1)
      return add(padded:slice(1, -3), padded:slice(3, -1))
    end)
    assert.same({ 1, { 2, 4, 6, 3 } }, result)
  end)

  it("gathers from the inputs of a map, in place of its result", function()
    local square, rows = x:reshape { 2, 2 }, ctx:array("i32", { 2, 2, 1 })
    local row = ctx:array("f16", { 10, 20 })
    local result = run(function()
      return add(gpu.take(add(add(square, row), 1), rows), 1)
    end)
    assert.same({ 1, { { 15, 26 }, { 15, 26 }, { 13, 24 } } }, result)
  end)

  it("sums gathered rows without storing them", function()
    local rows = ctx:array("i32", { { 1, 2, 2 }, { 2, 2, 2 } })
    local weights = ctx:array("f32", { { 1, 2, 3, 4 }, { 10, 20, 30, 40 } })
    local result = run(function()
      return gpu.take(weights, rows):sum { dim = 2 }
    end)
    assert.same({ 1, { { 21, 42, 63, 84 }, { 30, 60, 90, 120 } } }, result)
  end)

  it("stores a costly value once, where a large broadcast or stencil would repeat it", function()
    local row, square = ctx:zeros("f32", 4096), ctx:empty("f32", { 4096, 4096 })
    local function costly(y)
      return gpu.map("expf(sinf(y)) / cosf(y)", { y = y })
    end
    local broadcast <close> = ctx:graph(function()
      add(square, costly(row), square)
    end)
    local stencil <close> = ctx:graph(function()
      local t = costly(square:reshape(#square))
      return add(t:slice(1, -5), t:slice(5, -1))
    end)
    assert.same({ 2, 2 }, { broadcast:info().nodes, stencil:info().nodes })
  end)

  it("keeps a stencil apart from the copy that puts it back", function()
    local result = run(function()
      x:slice(2, 4):copy(add(x:slice(1, 3), x:slice(2, 4)))
      return x
    end)
    assert.same({ 2, { 1, 3, 5, 7 } }, result)
  end)

  it("stores a map, reduces it twice, and works on the results, in one kernel", function()
    local y, best = ctx:zeros("f32", 1 << 20), array(0)
    local graph, mean = ctx:graph(function()
      y:copy(add(y, 2))
      local mean = y:sum() / #y
      best:copy(add(y:max(), best))
      return mean
    end)
    graph:launch()
    graph:launch()
    assert.same({ 1, 4, 6, 4 }, { graph:info().nodes, mean:get(), best:get(), y:get(-1) })
  end)

  it("makes three kernels of a round of conjugate gradients", function()
    local y, r, p, rr = array(0, 0, 0, 0), x:clone(), x:clone(), array(30)
    local graph = ctx:graph(function()
      local ap = 2 * p
      local alpha = rr / (p * ap):sum()
      y:copy(y + alpha * p)
      local new = (r:copy(r - alpha * ap) * r):sum()
      p:copy(r + new / rr * p)
      rr:copy(new)
    end)
    graph:launch()
    assert.same({ 3, 0, { 0.5, 1, 1.5, 2 } }, { graph:info().nodes, rr:get(), y:totable() })
  end)

  it("puts small independent maps in one launch", function()
    local arrays = { x, array(5), ctx:zeros("f32", 5000), ctx:array("i32", { 7, 8 }) }
    local graph = ctx:graph(function(g)
      local a = g:param("a", 1)
      for _, each in ipairs(arrays) do
        add(add(each, a), 1, each)
      end
    end)
    graph:launch { a = 2 }
    assert.same({ 1, 15000 }, { graph:info().nodes, arrays[3]:sum():get() })
    assert.same({ { 4, 5, 6, 7 }, { 8 } }, { x:totable(), arrays[2]:totable() })
    assert.same({ 10, 11 }, arrays[4]:totable())
  end)

  it("leaves independent maps apart where a pipeline would lose its overlap", function()
    local graph = ctx:graph(function()
      for _ = 1, 3 do
        local host = ctx:zeros("f32", 4, { place = "pinned", keep = true })
        host:copy(add(host:clone { place = "device" }, 1))
      end
    end)
    assert.same({ 9, 3 }, { graph:info().nodes, graph:info().depth })
  end)

  it("copies the bytes of a bool array as they are", function()
    local bytes = ctx:array("u8", { 0, 7 })
    local graph, copy = ctx:graph(function()
      local copy = bytes:view("bool"):clone()
      return copy, add(copy, array(1, 1))
    end)
    graph:launch()
    assert.equal("\0\7", copy:bytes())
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
    assert.same({ 1, { 5, 6, 7, 8 } }, result)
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
    assert.same({ 3, { 6, 7, 8, 9 } }, result)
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
    assert.same({ 50, { 3201, 3202, 3203, 3204 } }, result)
  end)

  it("contracts nothing, and rounds and wraps at each step", function()
    local near, most = array(1 + 2 ^ -12), ctx:array("i32", { (1 << 31) - 1 })
    local result = run(function()
      return add(gpu.map("x * x", { x = near }), -1),
        gpu.map("x", { x = gpu.map("x", { x = near }, { dtype = "f16" }) }, { dtype = "f32" }),
        gpu.map("y > x", { x = most, y = gpu.map("x + 1", { x = most }) })
    end)
    assert.same({ 1, { 2 ^ -11 }, { 1 }, { 0 } }, result)
  end)
end)
