-- Measures the built-in operations: host time, bandwidth, fusion, and the time of a first call.

local device = require "lib.device"
local gpu = require "lugra"
local measure = require "lib.measure"
local peers = require "lib.peers"
local process = require "lib.process"
local replay = require "lib.replay"
local report = require "lib.report"
local scratch = require "lib.scratch"
local trial = require "lib.trial"

---Small enough that the GPU keeps up with the host.
local SMALL = { 8, 4096 }

local ROWS, WIDTH = 16384, 4096 -- of f32, so 256 MiB
local BYTES = ROWS * WIDTH * 4

---peers/chain.py has the same steps.
local CHAIN =
  { "t * 1.5f", "t + 0.25f", "t * t", "t - 2", "fabsf(t)", "t + 1", "sqrtf(t)", "t * 0.5f" }

local function host_times()
  local x, y = replay.random("f32", SMALL), replay.random("f32", SMALL)
  local rows, width = table.unpack(SMALL)
  local weight = replay.random("f32", { width })
  local function norms(count)
    for _ = 1, count do
      gpu.rmsnorm(x, weight)
    end
  end
  local function maps(count)
    for _ = 1, count do
      gpu.map("y + a * x", { a = 1e-3, x = x, y = y }, { out = y })
    end
  end
  local times = measure.race({
    rmsnorm = measure.host(norms, device.sync),
    map = measure.host(maps, device.sync),
    rms_norm = peers.sampler("torch", "norm_call", rows, width, measure.BATCH),
    add = peers.sampler("torch", "add_call", rows, width, measure.BATCH),
  }, 1.5)
  local what = "host time of "
  report.speed {
    what .. "gpu.rmsnorm",
    times.rmsnorm,
    "eager PyTorch rms_norm",
    times.rms_norm,
    target = 2.5,
  }
  report.speed { what .. "gpu.map", times.map, "eager PyTorch add_", times.add, target = 1.8 }
end

---@class Operation
---@field name string
---@field arrays integer how many arrays of the input's size it reads and writes
---@field width integer? of a row, unless it is WIDTH
---@field run fun(x: lugra.Array, y: lugra.Array): lugra.Array

---Returns a flat view of all but one of an array's elements, starting at the first or the second.
---@param x lugra.Array
---@param first 1|2
---@return lugra.Array
local function flat_from(x, first)
  return x:reshape(#x):slice(first, first - 3)
end

local function column_sums(x)
  return gpu.reduce("sum", x, { dim = 1 })
end

local function add_row(x, y)
  return gpu.map("x + bias", { x = x, bias = y:select(1) })
end

local function add_transposed(x, y)
  local transposed = x:transpose()
  return gpu.map("x + y", { x = transposed, y = y:reshape(transposed.shape) })
end

---@type Operation[]
local OPERATIONS = {
  {
    name = "map, a * x + y",
    arrays = 3,
    run = function(x, y)
      return gpu.map("a * x + y", { a = 2, x = x, y = y })
    end,
  },
  {
    name = "map, a misaligned input",
    arrays = 2,
    run = function(x)
      return gpu.map("2 * x", { x = flat_from(x, 2) })
    end,
  },
  {
    name = "map, a misaligned out",
    arrays = 2,
    run = function(x, y)
      return gpu.map("2 * x", { x = flat_from(x, 1) }, { out = flat_from(y, 2) })
    end,
  },
  { name = "map, x + bias", arrays = 2, run = add_row },
  { name = "map, x + bias, 4099 wide", arrays = 2, width = 4099, run = add_row },
  { name = "map, transposed x + y", arrays = 3, run = add_transposed },
  { name = "map, transposed x + y, 4099 wide", arrays = 3, width = 4099, run = add_transposed },
  {
    name = "reduce, the sum of all",
    arrays = 1,
    run = function(x)
      return gpu.reduce("sum", x)
    end,
  },
  {
    name = "reduce, the sum of each row",
    arrays = 1,
    run = function(x)
      return gpu.reduce("sum", x, { dim = 2 })
    end,
  },
  { name = "reduce, the sum of each column", arrays = 1, run = column_sums },
  { name = "reduce, the sums of 256 columns", arrays = 1, width = 256, run = column_sums },
  { name = "reduce, the sums of 4099 columns", arrays = 1, width = 4099, run = column_sums },
  {
    name = "softmax",
    arrays = 2,
    run = function(x)
      return gpu.softmax(x)
    end,
  },
  {
    name = "reduce, the sums of rows of 32",
    arrays = 1,
    width = 32,
    run = function(x)
      return x:sum { dim = 2 }
    end,
  },
  {
    name = "fused, rmsnorm(x + r) * g",
    arrays = 3,
    run = function(x, y)
      return gpu.rmsnorm(x + y) * y:select(1)
    end,
  },
  {
    name = "fused, x + y kept and summed",
    arrays = 3,
    run = function(x, y)
      local sum = x + y
      return sum, sum:sum()
    end,
  },
}

---@param dtype string
---@param width integer
---@return lugra.Array[] arrays of as many rows as fit in BYTES, one for each set
local function large_inputs(dtype, width)
  return replay.inputs(replay.sets(BYTES), dtype, { BYTES // gpu.sizeof(dtype) // width, width })
end

---@param what string
---@param operation Operation
---@param dtype string
local function bandwidth(what, operation, dtype)
  local width = operation.width or WIDTH
  local x, y = large_inputs(dtype, width), large_inputs(dtype, width)
  local traffic = operation.arrays * #x[1] * gpu.sizeof(dtype)
  local ours = replay.sampler(#x, function(set)
    return operation.run(x[set], y[set])
  end)
  local times = replay.race({ lugra = ours }, traffic)
  report.speed { what, times.lugra, "copy", times.copy, target = 0.95, unit = report.rate(traffic) }
end

local function bandwidths()
  for _, operation in ipairs(OPERATIONS) do
    for _, dtype in ipairs { "f32", "bf16" } do
      local what = ("%s, 256 MiB %s"):format(operation.name, dtype)
      trial.run(what, bandwidth, what, operation, dtype)
    end
  end
end

local function chained_maps()
  local x, count = large_inputs("f32", WIDTH), ROWS * WIDTH
  local contenders = {
    lugra = replay.sampler(#x, function(set)
      local t = x[set]
      for _, expression in ipairs(CHAIN) do
        t = gpu.map(expression, { t = t })
      end
      return t
    end),
    unfused = peers.sampler("cupy", "chained", count, #x),
    fused = peers.sampler("cupy", "fused", count, #x),
  }
  for _, compile in ipairs(peers.COMPILE_MODES) do
    contenders[compile.name] = peers.sampler("torch", "compiled_chain", compile.mode, count, #x)
  end
  local times = measure.race(contenders, 0.5)
  local what = "eight chained maps over 256 MiB"
  report.speed { what, times.lugra, "cupy.fuse", times.fused, target = 1 }
  for _, compile in ipairs(peers.COMPILE_MODES) do
    report.speed { "", times.lugra, compile.name, times[compile.name], target = 1 }
  end
  report.speed { "", times.lugra, "CuPy without fusion", times.unfused, target = 5 }
end

---@param operation string
local function first_call(operation)
  local folder <close> = scratch()
  -- NVRTC has a cache of its own, which it shares with the driver.
  local cold = { "LUGRA_CACHE=" .. folder.path, "CUDA_CACHE_DISABLE=1" }
  local seconds = process.numbers(process.probe("first_call", operation), cold)
  report.limit { ("the first gpu.%s, cache cold"):format(operation), seconds, target = 0.3 }
end

return function()
  trial.on_gpu("host times", host_times)
  trial.on_gpu("bandwidths", bandwidths)
  trial.on_gpu("chained maps", chained_maps)
  for _, operation in ipairs { "rmsnorm", "map", "reduce", "softmax", "random" } do
    trial.on_gpu("the first gpu." .. operation, first_call, operation)
  end
end
