-- Times chains and loops of dependent kernels, which lugra starts early and unrolls.

local device = require "lib.device"
local gpu = require "lugra"
local measure = require "lib.measure"
local process = require "lib.process"
local report = require "lib.report"
local scratch = require "lib.scratch"
local trial = require "lib.trial"

local ctx = device.ctx

local SOURCE, BLOCK, LARGEST_SMALL, ROUNDS, SECONDS = device.source "jacobi", 256, 256, 200, 0.03

---A context whose graphs have only ordinary edges between users' kernels, and unroll no loop.
---@type lugra.Context
local ordinary

---The peers' kernels, for native/driver.c.
---@type table<string, lightuserdata>
local functions = {}

---Two grids of n × n cells, a counter, and the kernels that work on them.
---@class Jacobi
---@field a lugra.Array
---@field b lugra.Array
---@field left lugra.Array
---@field two_sweeps fun(n: any?) `n` replaces the kernel's last argument
---@field count lugra.Launcher

---@param on lugra.Context
---@param n integer
---@param waits? boolean
---@return Jacobi
local function jacobi(on, n, waits)
  local module = on:compile(SOURCE, { defines = { WAITS = waits } })
  local sweep = module:kernel "sweep" { threads = n * n, block = BLOCK }
  local a, b = on:zeros("f32", { n, n }), on:zeros("f32", { n, n })
  return {
    a = a,
    b = b,
    left = on:zeros("i32", 1),
    count = module:kernel "count" { threads = 1 },
    two_sweeps = function(side)
      sweep(b, a, side or n)
      sweep(a, b, side or n)
    end,
  }
end

---@param sample Sampler
---@param count integer
---@return Sampler
local function each_of(sample, count)
  return function()
    return sample() / count
  end
end

---Records a graph, and measures the time for each of `count` steps of its launches.
---@param on lugra.Context
---@param record fun(g: lugra.Recorder): ...
---@param count integer
---@param launches? integer in each reading
---@param params? fun(): table gives the parameters of each launch
---@return Sampler
local function replaying(on, record, count, launches, params)
  local graph = on:graph(record)
  local sample = measure.wall(function()
    for _ = 1, launches or 1 do
      graph:launch(params and params())
    end
  end, function()
    on:sync()
  end)
  return each_of(sample, count * (launches or 1))
end

---@param c_graph userdata
---@param count integer
---@return Sampler
local function replaying_in_c(c_graph, count)
  local driver = device.driver()
  local sample = measure.wall(function()
    driver.replay(c_graph)
  end, driver.sync)
  return each_of(sample, count)
end

-- ---- Chains ----------------------------------------------------------------------------------

---@param n integer
local function chain(n)
  local sweeps = n <= 1024 and 1000 or 100
  local function sampler(grids)
    return replaying(ctx, function()
      for _ = 1, sweeps // 2 do
        grids.two_sweeps()
      end
    end, sweeps)
  end
  local grids = jacobi(ctx, n)
  local captured <close> =
    device.driver().capture_sweeps(functions.sweep, grids.a.address, grids.b.address, n, sweeps)
  local times = measure.race({
    unchanged = sampler(grids),
    waits = sampler(jacobi(ctx, n, true)),
    capture = replaying_in_c(captured, sweeps),
  }, SECONDS)
  local what, peer = ("a sweep of %d² cells in a chain"):format(n), "a capture"
  if n <= LARGEST_SMALL then
    report.speed { what, times.unchanged, peer, times.capture, target = 1.2 }
  else
    report.cost { what, times.unchanged, peer, times.capture, target = 1.02 }
  end
  report.cost { "  with lugra::wait()", times.waits, peer, times.capture, target = 1.02 }
end

---Each takes an input, an array like it and a row.
---@type { [1]: string, [2]: fun(x: lugra.Array, out: lugra.Array, row: lugra.Array) }[]
local OPERATIONS = {
  {
    "map",
    function(x, out)
      gpu.map("0.5f * x", { x = x }, { out = out })
    end,
  },
  {
    "map without input",
    function(_, out)
      gpu.map("1.0f", {}, { out = out })
    end,
  },
  {
    "strided map",
    function(x, out)
      gpu.map("0.5f * x", { x = x:transpose() }, { out = out })
    end,
  },
  {
    "map from u8",
    function(x, out)
      gpu.map(
        "x",
        { x = x:view("u8"):reshape({ -1 }):slice(1, #out) },
        { out = out:reshape { -1 } }
      )
    end,
  },
  {
    "map with tanh",
    function(x, out, row)
      gpu.map("tanh(x) * y + expf(w)", { x = x, y = out, w = row }, { out = out })
    end,
  },
  {
    "reduce to a number",
    function(x, out)
      gpu.reduce("sum", x, { out = out:select(1):slice(1, 1) })
    end,
  },
  {
    "reduce",
    function(x, out)
      gpu.reduce("sum", x, { dim = 2, out = out:select(1):slice(1, x.shape[1]) })
    end,
  },
  {
    "softmax",
    function(x, out)
      gpu.softmax(x, { out = out })
    end,
  },
  {
    "rmsnorm",
    function(x, out, row)
      gpu.rmsnorm(x, row, { out = out })
    end,
  },
  {
    "random",
    function(_, out)
      gpu.random(out, { seed = 1 })
    end,
  },
  {
    "transposed copy",
    function(x, out)
      out:copy(x:transpose())
    end,
  },
}

---Reports the size at which an operation gains least from programmatic edges.
---@param name string
---@param call fun(x: lugra.Array, out: lugra.Array, row: lugra.Array)
local function operation(name, call)
  local worst
  for _, n in ipairs { 64, 256, 384, 512, 768, 1024, 1536, 2048, 4096 } do
    local function sampler(on)
      local arrays, row =
        { on:zeros("f32", { n, n }), on:zeros("f32", { n, n }) }, on:zeros("f32", n)
      local calls = n <= 1024 and 200 or 50
      return replaying(on, function(g)
        for i = 1, calls do
          -- A node of its own keeps each call from being fused with the next.
          g:node(function()
            call(arrays[i % 2 + 1], arrays[2 - i % 2], row)
          end)
        end
      end, calls)
    end
    local times = measure.race({ early = sampler(ctx), ordinary = sampler(ordinary) }, SECONDS / 3)
    times.n, times.ratio = n, times.early / times.ordinary
    if not worst or times.ratio > worst.ratio then worst = times end
  end
  local what = ("a chain of %s at its worst size, %d²"):format(name, worst.n)
  report.cost { what, worst.early, "ordinary edges", worst.ordinary, target = 1.02 }
end

-- ---- Loops -----------------------------------------------------------------------------------

---Records a loop of so many rounds.
---@param g lugra.Recorder
---@param grids Jacobi
---@param left lugra.Array
---@param rounds integer
---@param body fun()
local function times(g, grids, left, rounds, body)
  g:loop(left:fill(rounds), function()
    body()
    grids.count(left)
  end)
end

---@param n integer
local function long_loop(n)
  local grids = jacobi(ctx, n)
  local wired <close> = device.driver().loop_of_sweeps(
    functions.sweep,
    grids.a.address,
    grids.b.address,
    n,
    ROUNDS,
    functions.count_and_decide,
    grids.left.address
  )
  local found = measure.race({
    lugra = replaying(ctx, function(g)
      times(g, grids, grids.left, ROUNDS, grids.two_sweeps)
    end, ROUNDS),
    wired = replaying_in_c(wired, ROUNDS),
  }, SECONDS)
  local what = ("a round of two sweeps of %d², of %d"):format(n, ROUNDS)
  report.speed { what, found.lugra, "a hand-wired WHILE node", found.wired, target = 2 }
end

---Compares a whole launch with that of the same graph in the `ordinary` context.
---@param what string
---@param n integer
---@param record fun(g: lugra.Recorder, grids: Jacobi, on: lugra.Context)
---@param launches integer
---@param params? fun(): table
local function against_rolled(what, n, record, launches, params)
  local function sampler(on)
    local grids = jacobi(on, n)
    return replaying(on, function(g)
      record(g, grids, on)
    end, 1, launches, params)
  end
  local found = measure.race({ lugra = sampler(ctx), rolled = sampler(ordinary) }, SECONDS)
  report.cost { what, found.lugra, "without unrolling", found.rolled, target = 1.05 }
end

---@param n integer
---@param rounds integer
local function plain_loop(n, rounds)
  against_rolled(("a loop of %d over %d²"):format(rounds, n), n, function(g, grids)
    times(g, grids, grids.left, rounds, grids.two_sweeps)
  end, 1 + 100 // (rounds + 1))
end

---@param rounds integer of the inner loop
local function nested_loop(rounds)
  against_rolled(
    ("20 loops of %d in a loop, over 128²"):format(rounds),
    128,
    function(g, grids, on)
      times(g, grids, grids.left, 20, function()
        times(g, grids, on:empty("i32", 1), rounds, grids.two_sweeps)
      end)
    end,
    1
  )
end

---@param rounds integer
local function mixed_loop(rounds)
  local what = ("a loop of %d with a reduction, a map and a copy"):format(rounds)
  against_rolled(what, 128, function(g, grids)
    times(g, grids, grids.left, rounds, function()
      grids.two_sweeps()
      local largest = gpu.reduce("max", grids.a)
      gpu.map("a / (1 + largest)", { a = grids.a, largest = largest }, { out = grids.b })
      grids.a:copy(grids.b)
    end)
  end, 1 + 100 // (rounds + 1))
end

---@param rounds integer
local function changing_loop(rounds)
  local side = 128
  against_rolled(
    ("a loop of %d whose parameter changes"):format(rounds),
    side,
    function(g, grids)
      times(g, grids, grids.left, rounds, function()
        grids.two_sweeps(g:param("n", side))
      end)
    end,
    1 + 100 // (rounds + 1),
    function()
      side = side == 128 and 127 or 128
      return { n = side }
    end
  )
end

---@param rounds integer
local function parallel_loop(rounds)
  local what = ("a loop of %d with four long branches"):format(rounds)
  against_rolled(what, 128, function(g, grids, on)
    local churn = on:kernel(SOURCE, "churn") { grid = 32, block = BLOCK }
    local rows = {}
    for i = 1, 4 do
      rows[i] = on:zeros("f32", 32 * BLOCK)
    end
    times(g, grids, grids.left, rounds, function()
      for i = 1, 8 do
        churn(rows[i % 4 + 1], 2000)
      end
    end)
  end, 1)
end

local function first_loop()
  local folder <close> = scratch()
  local cold = { "LUGRA_CACHE=" .. folder.path, "CUDA_CACHE_DISABLE=1" }
  local seconds = process.numbers(process.probe "first_loop", cold)
  report.limit { "the first loop of sweeps, cache cold", seconds, target = 0.3 }
end

return function()
  if not (device.ordinal and ctx:supports "programmatic" and ctx:supports "conditionals") then
    return report.skipped("chains and loops", "because they need a GPU of sm_90 or later")
  end
  local closing <close> = gpu.open(ctx.device, { without = { "programmatic" } })
  ordinary = closing
  local cubin = gpu.cubin(SOURCE, { arch = device.attributes.arch })
  for _, name in ipairs { "sweep", "count_and_decide" } do
    functions[name] = device.driver().load(cubin, name)
  end
  for _, n in ipairs { 32, 64, 128, 256, 384, 512, 768, 1024, 2048, 4096 } do
    trial.run("a chain", chain, n)
  end
  for _, each in ipairs(OPERATIONS) do
    trial.run(each[1], operation, table.unpack(each))
  end
  for _, n in ipairs { 32, 64, 128, 256 } do
    trial.run("a long loop", long_loop, n)
  end
  for _, n in ipairs { 512, 1024, 2048 } do
    trial.run("a large loop", plain_loop, n, ROUNDS)
  end
  for _, n in ipairs { 32, 256, 512 } do
    for rounds = 1, 5 do
      trial.run("a short loop", plain_loop, n, rounds)
    end
  end
  for _, loop in ipairs { nested_loop, mixed_loop, changing_loop, parallel_loop } do
    for _, rounds in ipairs { 1, 2, 3, 5, 20, ROUNDS } do
      trial.run("a loop", loop, rounds)
    end
  end
  trial.run("the first loop", first_loop)
end
