local graphs = require "spec.support.graph"

local ctx, k, cells = graphs.ctx, graphs.k, graphs.cells

local function holds(text, ...)
  for _, part in ipairs { ... } do
    assert.matches(part, text, nil, true)
  end
end

describe("a graph's dot()", function()
  it("labels nodes with their kernel, geometry and line", function()
    local x, line = ctx:zeros("i32", 96), nil
    local text = ctx
      :graph(function()
        line = debug.getinfo(1, "l").currentline
        k.module:kernel "add" { grid = 3, block = 32 }(x, 1)
        x:fill(0)
      end)
      :dot()
    holds(text, "digraph", "add\\n<<<3, 32>>>", "fill\\ni32 {96}")
    holds(text, "dot_spec.lua:" .. line + 1, "dot_spec.lua:" .. line + 2)
  end)

  it("labels edges with their cause", function()
    local a, b, c = cells(ctx, 0, 0, 0)
    local graph = ctx:graph(function(g)
      k.add(a, 1)
      k.shift(b, a, 1)
      a:fill(0)
      local last = g:node({}, function()
        k.add(a, 1)
      end)
      g:node({ after = { last } }, function()
        k.add(c, 1)
      end)
    end)
    assert.equal("1>2", graphs.edges(graph, "read after write: x"))
    assert.equal("2>3", graphs.edges(graph, "write after read: target"))
    assert.equal("3>4", graphs.edges(graph, "write after write: y"))
    assert.equal("4>5", graphs.edges(graph, '" after'))
  end)

  it("boxes the bodies of loops and branches", function()
    local flag = cells(ctx, 0)
    local function body()
      flag:fill(0)
    end
    local text = ctx
      :graph(function(g)
        g:loop(flag, function()
          g:when(flag, body, body)
        end)
        g:switch(flag, { body, body })
      end)
      :dot()
    holds(text, '"each round"', '"then"', '"otherwise"', '"case 1"', '"case 2"')
    assert.equal(text, text:match "^digraph lugra %b{}\n$")
  end)

  it("keeps names as text", function()
    local x = cells(ctx, 0)
    local text = ctx
      :graph(function(g)
        g:node({ name = '"]; a -> b\n\\N &lt; é' }, function()
          load("local add, x = ... add(x, 1)", '=say "hi"\\')(k.add, x)
        end)
      end)
      :dot()
    holds(text, [[label="\"]; a -> b \\N &amp;lt; é\n]], [[say \"hi\"\\:1"]])
  end)
end)

describe("a graph's tostring", function()
  it("gives its size", function()
    local x = cells(ctx, 0)
    local graph = ctx:graph(function()
      x:fill(1):fill(2):fill(3)
    end)
    assert.equal("graph of 3 nodes and 2 edges", tostring(graph))
  end)
end)
