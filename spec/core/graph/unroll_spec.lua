local graphs = require "spec.support.graph"
local loops = require "spec.core.graph.loops"
local support = require "spec.support"

local ctx, k, cells = graphs.ctx, graphs.k, graphs.cells

local function is_unrolled(graph)
  return graph:dot():find 'label="unrolled"' ~= nil
end

-- Only a GPU that has both features unrolls loops. The results are the same everywhere.
local unrolls = ctx:supports "programmatic" and ctx:supports "conditionals"

local function times(g, rounds, body)
  local left = ctx:empty("i32", 1):fill(rounds)
  g:loop(left, function()
    body()
    k.add(left, -1)
  end)
end

describe("a loop of small commands", function()
  it("runs exactly its rounds, whatever its body and its flag", function()
    local module = ctx:compile(loops.source)
    local memory = {
      write = function(array, values)
        array:copy(values)
      end,
      read = function(array)
        return array:totable()
      end,
      launch = function(graph, params)
        graph:launch(params)
      end,
    }
    for seed = 1, support.on_gpu and 300 or 20 do
      local graph <close> = loops.check(ctx, module, seed, memory)
      assert.equal(unrolls, is_unrolled(graph))
    end
  end)

  it("tests its flag between rounds, and not where the body clears it for a while", function()
    local more, left, x = cells(ctx, 1, 37, 0)
    local graph = ctx:graph(function(g)
      g:loop(more, function()
        k.sum(x, x, more)
        k.sum(x, x, more:fill(0))
        k.add(x, 1)
        k.add(left, -1)
        k.shift(more, left, 0)
      end)
    end)
    graph:launch()
    assert.equal(unrolls, is_unrolled(graph))
    assert.equal(1 + 36 * 37 // 2 + 37, x:get(1))
  end)

  it("starts afresh in each round of the loops around it, however deep", function()
    local x = cells(ctx, 0)
    local graph = ctx:graph(function(g)
      local function nest(depth)
        times(g, ({ 21, 3 })[depth] or 1, function()
          return depth == 1 and k.add(x, 1) or depth > 1 and nest(depth - 1)
        end)
      end
      nest(32)
    end)
    graph:launch()
    assert.equal(unrolls, is_unrolled(graph))
    assert.equal(63, x:get(1))
  end)

  it("is not unrolled if a grid is large, or once a parameter makes it so", function()
    local x = ctx:zeros("i32", 1 << 23)
    local add = k.module:kernel "add"
    local large = ctx:graph(function(g)
      times(g, 2, function()
        add { threads = #x, block = 64 }(x, 1)
      end)
    end)
    local growing = ctx:graph(function(g)
      times(g, 3, function()
        add { grid = g:param("blocks", 1), block = 64 }(x, 10)
      end)
    end)
    large:launch()
    growing:launch()
    assert.equal(unrolls, is_unrolled(growing))
    growing:launch { blocks = #x // 64 }
    assert.same({ false, false }, { is_unrolled(large), is_unrolled(growing) })
    assert.same({ 62, 32 }, { x:get(1), x:get(#x) })
  end)
end)

describe("a kernel in an unrolled loop", function()
  local source = [=[
    __device__ int total = 5;
    __device__ int *where = &total;
    template <int Step> __global__ void tally(int *calls) {
      static int own;
      *where += Step;
      *calls = ++own;
    }
    __global__ void churn(float *__restrict__ to, const float *__restrict__ from, int n) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      float a = from[i], b = from[(i + 4099) % n];
      to[i] = a * b + sinf(3 * a) / (1.5f + b * b) - a * 0.3f;
    }]=]

  it("shares its module's variables, also as a late template", function()
    local module, calls = ctx:compile(source, { kernels = { "tally<1>" } }), cells(ctx, 0)
    local first, late = module:kernel "tally<1>" { threads = 1 }, module:kernel "tally<100>"
    first(calls)
    local graph = ctx:graph(function(g)
      times(g, 9, function()
        late { threads = 1 }(calls)
        first(calls)
      end)
    end)
    graph:launch()
    assert.equal(unrolls, is_unrolled(graph))
    assert.same({ 6 + 909, 10 }, { module:global("total"):get(1), calls:get(1) })
  end)

  it("sees new values in constant memory", function()
    local module = ctx:compile "__constant__ int step; __global__ void add(int *x) { *x += step; }"
    local x = cells(ctx, 0)
    local graph = ctx:graph(function(g)
      times(g, 5, function()
        module:kernel "add" { threads = 1 }(x)
      end)
    end)
    for _, step in ipairs { 1, 10 } do
      module:global("step"):fill(step)
      graph:launch()
    end
    assert.equal(55, x:get(1))
  end)

  local options = {
    {},
    support.on_gpu and { "--fmad=false" },
    support.on_gpu and { "--use_fast_math", "-lineinfo" },
  }
  for _, each in ipairs(options) do
    if not each then break end
    it(
      "gives the bits that it does on a stream, with {" .. table.concat(each, " ") .. "}",
      function()
        local n, rounds = 1 << 14, support.on_gpu and 501 or 5
        local churn = ctx:kernel(source, "churn", { options = each, kernels = { "tally<1>" } }) {
          threads = n,
          block = 64,
        }
        local start = {}
        for i = 1, n do
          start[i] = i / n
        end
        local a, b = ctx:array("f32", start), ctx:empty("f32", n)
        local function round()
          churn(b, a, n)
          churn(a, b, n)
        end
        for _ = 1, 2 * rounds do
          round()
        end
        local expected = a:totable()
        local graph = ctx:graph(function(g)
          times(g, rounds, round)
          for _ = 1, rounds do
            round()
          end
        end)
        a:copy(start)
        graph:launch()
        assert.equal(unrolls, is_unrolled(graph))
        assert.same(expected, a:totable())
      end
    )
  end
end)
