local graphs = require "spec.support.graph"
local support = require "spec.support"

local ctx, k, cells, fails = graphs.ctx, graphs.k, graphs.cells, support.fails
local stream = ctx:current_stream()

describe("an event in a graph", function()
  it("is recorded anew by each launch, between the nodes around it", function()
    local x, y = cells(ctx, 1, 0)
    local graph, before, after = ctx:graph(function(g)
      local first = stream:record()
      k.slow(y, x, g:param("rounds", graphs.a_while))
      return first, stream:record()
    end)
    assert.equal(3, graph:info().nodes)
    assert.equal(3, graph:info().depth)
    assert.matches("record an event", graph:dot())
    assert.is_true(after:done())
    fails(function()
      before:elapsed(after)
    end, "no launch")

    graph:launch()
    local long = before:elapsed(after)
    assert.is_true(long > 1e-4)
    graph:launch { rounds = 10 * graphs.a_while }
    after:sync()
    assert.is_true(before:elapsed(after) > 1e-3)
    assert.equal(2, y:get())
  end)

  it("orders work that lugra cannot see, between graphs on two streams", function()
    local x, y, seen = cells(ctx, 1, 0, 0)
    local hidden = ctx:zeros("i32", 1, { place = "pinned" })
    local poke = k.module:kernel "poke" { threads = 1, writes = { y } }
    local address = hidden.address
    local producer, poked = ctx:graph(function()
      k.slow(y, x, graphs.a_while)
      poke(address)
      return stream:record()
    end)
    local on_host = {}
    local consumer = ctx:graph(function(g)
      stream:wait(poked)
      seen:copy(hidden)
      g:host({ reads = { hidden } }, function()
        on_host[#on_host + 1] = hidden:get()
      end)
    end)
    local a, b = ctx:stream(), ctx:stream()
    consumer:launch() -- an event that is not yet recorded holds nothing up
    for round = 1, 2 do
      a:run(producer.launch, producer)
      b:run(consumer.launch, consumer)
      assert.equal(round, seen:get())
    end
    assert.same({ 0, 1, 2 }, on_host)
  end)

  it("works in a loop and in a child, and outlives its handle", function()
    local left, more = cells(ctx, 3), ctx:array("bool", { true })
    local child, event = ctx:graph(function()
      stream:wait(stream:record())
      return stream:record()
    end)
    collectgarbage()
    local start = stream:record()
    ctx
      :graph(function(g)
        g:loop(more, function()
          k.count(more, left)
          child:launch()
        end)
      end)
      :launch()
    assert.is_true(start:elapsed(event) > 0)
    assert.equal(0, left:get())
  end)

  it("keeps expressions on its two sides from being fused", function()
    local x = ctx:zeros("f32", 8)
    local graph = ctx:graph(function()
      local y = x + 1
      stream:record()
      return y * 2
    end)
    assert.equal(3, graph:info().nodes)
  end)
end)

describe("a prefetch in a graph", function()
  it("is a node, also of a temporary or a parameter", function()
    local x = ctx:array("i32", { 1 }, { place = "managed" })
    local graph = ctx:graph(function(g)
      local given = g:param("x", x):prefetch()
      local between = given:clone({ place = "managed" }):prefetch()
      k.shift(given, between, 1)
      given:prefetch "host"
    end)
    assert.equal(3, select(2, graph:dot():gsub('"prefetch\\n', "")))
    graph:launch()
    local ordinary = cells(ctx, 5)
    graph:launch { x = ordinary }
    assert.same({ 2, 6 }, graphs.values(x, ordinary))
  end)
end)
