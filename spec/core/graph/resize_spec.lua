local gpu = require "lugra"
local graphs = require "spec.support.graph"
local support = require "spec.support"

local ctx, fails = graphs.ctx, support.fails

local module = ctx:compile [[
  struct Terms { const int *bias; };
  __global__ void add(int *y, Terms terms, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += terms.bias ? terms.bias[i] : 1;
  }
  __global__ void viewed(lugra::view<int, 1> y) {}]]
local add = module:kernel "add"

local function ints(...)
  return ctx:array("i32", { ... })
end

local function adding()
  local first_y, first_bias = ints(0), ints(0)
  return ctx:graph(function(g)
    local y, bias, n = g:param("y", first_y), g:param("bias", first_bias), g:param("n", 1)
    add { threads = n, reads = bias }(y, { bias }, n)
  end)
end

describe("an array parameter that kernels take as a pointer", function()
  it("may change its length and shape, or be null, with no new build", function()
    local graph, y = adding(), ctx:zeros("i32", { 2, 2 })
    graph:launch { y = y, bias = ints(1, 2, 3, 4), n = 4 }
    graph:launch { bias = gpu.null, n = 3 }
    assert.same({ name = "bias", kind = "array" }, graph:params()[2])
    graph:launch { bias = ctx:empty("i32", 0), n = 2 }
    graph:launch { bias = ints(10), n = 1 }
    assert.same({ { 13, 4 }, { 4, 4 } }, y:totable())
    assert.equal(1, graph:info().builds)
    fails(function()
      graph:launch { y = ctx:zeros("f32", 4) }
    end, "expected an array of i32")
    fails(function()
      graph:launch { y = y:transpose() }
    end, "strides")
  end)

  it("is ordered and saved by its new length", function()
    local graph, y, source = adding(), ctx:zeros("i32", 8), ints(5)
    graph:launch { y = y, bias = gpu.null, n = 8 }
    local undo = graph:snapshot()
    local late = graphs.k.module:kernel "slow" { threads = 1, exact = true }
    ctx:stream():run(late, y:slice(8, 8), source, graphs.a_while)
    graph:launch()
    assert.equal(7, y:get(8))
    undo:launch()
    assert.equal(1, y:get(8))
  end)

  it("gets the edges that its new length needs", function()
    local y, exact = ctx:zeros("i32", 8), add { threads = 8, exact = true }
    local graph = ctx:graph(function(g)
      exact(g:param("y", y:slice(1, 4)), { gpu.null }, g:param("n", 4))
      exact(y:slice(5, 8), { gpu.null }, 4)
    end)
    assert.equal("", graphs.edges(graph))
    graph:launch { y = y, n = 8 }
    assert.equal("1>2", graphs.edges(graph))
    assert.same({ 1, 1, 1, 1, 2, 2, 2, 2 }, y:totable())
  end)

  it("may do so through a parent, and may start empty", function()
    local child, y, none = adding(), ints(0, 0), ctx:empty("i32", 0)
    local parent = ctx:graph(function(g)
      child:launch { y = g:param("y", none), bias = gpu.null, n = g:param("n", 0) }
    end)
    parent:launch { y = y, n = 2 }
    assert.same({ 1, 1 }, y:totable())
  end)

  it("keeps its shape if the recording depends on that", function()
    local y, one = ints(0, 0), add { threads = 1 }
    local function counted(x)
      one(x, { gpu.null }, #x)
    end
    local child = ctx:graph(function(g)
      counted(g:param("y", y))
    end)
    for _, case in ipairs {
      { counted, "has read its shape" },
      {
        function(x)
          child:launch { y = x }
        end,
        "has read its shape",
      },
      {
        function(x)
          gpu.map("x + 1", { x = x }, { out = x })
        end,
        "Its shape is fixed",
      },
      { module:kernel "viewed" { threads = 1 }, "has read its shape" },
      {
        function(x)
          x:fill(1)
        end,
        "not only kernels",
      },
      {
        function(x)
          one(x:reshape { 1, 2 }, { gpu.null }, 1)
        end,
        "a view of it",
      },
      {
        function(x)
          return x
        end,
        "returns it",
      },
    } do
      local graph = ctx:graph(function(g)
        return case[1](g:param("y", y))
      end)
      fails(function()
        graph:launch { y = ints(1) }
      end, "i32 {2}", "i32 {1}", case[2])
      fails(function()
        graph:launch { y = gpu.null }
      end, "got null", case[2])
    end
  end)
end)
