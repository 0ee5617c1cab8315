-- Times take, put, bincount, nonzero, topk and concat beside the fastest of PyTorch's ways to do
-- the same. peers/with_indexing.py has a twin of each function in CALLS.

local device = require "lib.device"
local gpu = require "lugra"
local measure = require "lib.measure"
local peers = require "lib.peers"
local replay = require "lib.replay"
local report = require "lib.report"
local trial = require "lib.trial"

local ctx = device.ctx

local K, M = 1 << 10, 1 << 20
local MOST_SETS = 20

---Each case is the name of a call, and its arguments.
local CASES = {
  { "take", "f32", K, 1, 4 * K, "random" },
  { "take", "f32", K, 1, 16 * M, "random" },
  { "take", "f32", 16 * M, 1, 16 * M, "random" },
  { "take", "f32", 16 * M, 1, 16 * M, "sorted" },
  { "take", "f32", 16, 32, M, "random" },
  { "take", "f32", M, 3, 4 * M, "random" },
  { "take", "bf16", 32 * K, 4 * K, 8 * K, "random" },
  { "put", "set", "f32", 16 * K, 1, 4 * K, "random" },
  { "put", "set", "f32", 16 * M, 1, 4 * M, "random" },
  { "put", "set", "f32", 16 * M, 1, 16 * M, "sorted" },
  { "put", "set", "bf16", 32 * K, K, 16 * K, "random" },
  { "put", "add", "f32", 100, 1, 4 * K, "random" },
  { "put", "add", "f32", 16, 1, 4 * M, "random" },
  { "put", "add", "f32", 4 * K, 1, 16 * M, "random" },
  { "put", "add", "f32", M, 1, 16 * M, "random" },
  { "put", "add", "f32", M, 1, 16 * M, "sorted" },
  { "put", "add", "f32", 16, 32, M, "random" },
  { "put", "add", "f32", 256, 32, M, "random" },
  { "put", "add", "f32", 64 * K, 64, M, "random" },
  { "put", "add", "f32", 64 * K, 64, M, "sorted" },
  { "put", "add", "bf16", 32 * K, K, 16 * K, "random" },
  { "put", "max", "f32", K, 1, 4 * M, "random" },
  { "put", "max", "f32", M, 1, 4 * M, "random" },
  { "bincount", "i32", 100, 4 * K, "random" },
  { "bincount", "i32", 16, 16 * M, "random" },
  { "bincount", "u8", 256, 64 * M, "random" },
  { "bincount", "i32", 16 * K, 16 * M, "random" },
  { "bincount", "i32", 16 * K, 16 * M, "sorted" },
  { "bincount", "i32", M, 16 * M, "random" },
  { "bincount", "i32", M, 16 * M, "sorted" },
  { "nonzero", 4 * K, 50 },
  { "nonzero", M, 50 },
  { "nonzero", 64 * M, 1 },
  { "nonzero", 64 * M, 50 },
  { "topk", "f32", 1, K, 10, "random" },
  { "topk", "f32", 1, 128256, 50, "random" },
  { "topk", "bf16", 64, 50257, 50, "random" },
  { "topk", "f32", 1, 16 * M, 100, "random" },
  { "topk", "f32", 1, 16 * M, 100, "sorted" },
  { "topk", "f32", 64, M, 10, "random" },
  { "topk", "f32", 4 * K, 4 * K, 32, "random" },
  { "topk", "f32", M, 8, 2, "random" },
  { "topk", "f32", 256 * K, 64, 8, "random" },
  { "topk", "f32", 32, 128 * K, 256, "random" },
  { "topk", "f32", K, 8 * K, K, "random" },
  { "topk", "f32", 16, M, K, "random" },
  { "topk", "f32", 1, M, 4 * K, "random" },
  { "topk", "f32", 1, 4 * M, 64 * K, "random" },
  { "concat", "f32", 2, 64, 64, 1 },
  { "concat", "f32", 32, 64, 64, 2 },
  { "concat", "f32", 2, 4 * K, 4 * K, 1 },
  { "concat", "bf16", 3, 16 * K, K, 2 },
  { "concat", "f32", 4, 4 * M, 3, 2 },
}

---@param count integer
---@return string
local function brief(count)
  local unit = count % M == 0 and M or count % K == 0 and K or 1
  return count // unit .. (unit == M and "M" or unit == K and "K" or "")
end

---Indices from 0 to `bins - 1`. Sorted ones are evenly spread.
---@param dtype string
---@param bins integer
---@param count integer
---@param order "random"|"sorted"
---@return lugra.Array
local function draw_indices(dtype, bins, count, order)
  local out = ctx:empty(dtype, count)
  if order == "random" then return gpu.random(out, { high = bins - 1 }) end
  return gpu.map("lugra::index() * bins / count", { bins = bins, count = count }, { out = out })
end

---Each returns the row's label, the bytes of one set of inputs, and a function that makes a set and
---returns the call on it.
---@type table<string, fun(...): string, integer, fun(): function>
local CALLS = {}

function CALLS.take(dtype, rows, width, count, order)
  local what = ("%s %s of %s × %s %s"):format(
    brief(count),
    order,
    brief(rows),
    brief(width),
    dtype
  )
  return what,
    count * width * gpu.sizeof(dtype),
    function()
      local x, at = replay.random(dtype, { rows, width }), draw_indices("i32", rows, count, order)
      return function()
        return gpu.take(x, at, { base = 0 })
      end
    end
end

function CALLS.put(op, dtype, rows, width, count, order)
  local what = ("%s, %s %s to %s × %s %s"):format(
    op,
    brief(count),
    order,
    brief(rows),
    brief(width),
    dtype
  )
  return what,
    count * width * gpu.sizeof(dtype),
    function()
      local x, values = ctx:zeros(dtype, { rows, width }), replay.random(dtype, { count, width })
      local at = draw_indices("i32", rows, count, order)
      return function()
        if op == "max" then x:fill(0) end -- or later calls would find nothing to change
        gpu.put(x, at, values, { base = 0, op = op })
      end
    end
end

function CALLS.bincount(dtype, bins, count, order)
  local what = ("%s %s %s, %s bins"):format(brief(count), order, dtype, brief(bins))
  return what,
    count * gpu.sizeof(dtype),
    function()
      local x = draw_indices(dtype, bins, count, order)
      return function()
        return gpu.bincount(x, bins, { base = 0, dtype = "i32" }) -- as PyTorch's counts are
      end
    end
end

function CALLS.nonzero(count, percent)
  return ("%s, %d%% true"):format(brief(count), percent),
    count,
    function()
      local mask = draw_indices("u8", 100, count, "random"):lt(percent)
      local options =
        { out = ctx:empty("i32", count * (percent + 1) // 100), count = ctx:empty("i32", 1) }
      return function()
        gpu.nonzero(mask, options)
      end
    end
end

function CALLS.topk(dtype, rows, width, k, order)
  local what = ("%s of %s × %s %s %s"):format(brief(k), brief(rows), brief(width), order, dtype)
  return what,
    rows * width * gpu.sizeof(dtype),
    function()
      local x = gpu.random(ctx:empty(dtype, { rows, width }), { dist = "normal" })
      if order == "sorted" then gpu.map("lugra::index(1)", {}, { out = x }) end
      return function()
        return gpu.topk(x, k)
      end
    end
end

function CALLS.concat(dtype, parts, rows, width, dim)
  local what = ("%d of %s × %s %s, dim %d"):format(parts, brief(rows), brief(width), dtype, dim)
  return what,
    parts * rows * width * gpu.sizeof(dtype),
    function()
      local list = replay.inputs(parts, dtype, { rows, width })
      return function()
        return gpu.concat(list, { dim = dim })
      end
    end
end

---@param case any[]
---@return number seconds
---@return number? peer_seconds
local function compare(case)
  local what, bytes, make = CALLS[case[1]](table.unpack(case, 2))
  local sets, calls = math.min(MOST_SETS, replay.sets(bytes)), {}
  for set = 1, sets do
    calls[set] = make()
  end
  local times = measure.race({
    lugra = replay.sampler(sets, function(set)
      return calls[set]()
    end),
    torch = peers.sampler("indexing", "fastest", sets, table.unpack(case)),
  }, 0.01)
  report.speed { case[1] .. " " .. what, times.lugra, "PyTorch", times.torch, target = 1 }
  return times.lugra, times.torch
end

---@param count integer
local function waiting_nonzero(count)
  local mask = draw_indices("u8", 100, count, "random"):lt(50)
  local times = measure.race({
    lugra = measure.wall(function()
      gpu.nonzero(mask):close()
    end, device.sync),
    torch = peers.sampler("indexing", "waiting_nonzero", count),
  }, 0.02)
  local what = ("nonzero %s, waiting for its size"):format(brief(count))
  report.speed { what, times.lugra, "PyTorch", times.torch, target = 1 }
end

return function()
  if not device.ordinal then return report.skipped("indexing", "because it needs a GPU") end
  local ours, theirs, count = 0, 0, 0
  for _, case in ipairs(CASES) do
    trial.run(table.concat(case, " "), function()
      local time, peer = compare(case)
      if peer then
        ours, theirs, count = ours + math.log(time), theirs + math.log(peer), count + 1
      end
    end)
  end
  if count > 0 then
    report.speed {
      "geometric mean",
      math.exp(ours / count),
      "PyTorch",
      math.exp(theirs / count),
      target = 2,
    }
  end
  trial.run("waiting nonzero", waiting_nonzero, M)
end
