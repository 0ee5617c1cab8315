-- The public calls one by one, small and large: beside CuPy, or NumPy on `cpu`; beside the same
-- call from C; and beside themselves on an eighth of the input.

local cases = require "lib.calls"
local device = require "lib.device"
local measure = require "lib.measure"
local native = require "lib.native"
local peers = require "lib.peers"
local report = require "lib.report"
local trial = require "lib.trial"

local PEER = device.ordinal and "CuPy" or "NumPy"

---A reading takes about this many seconds, or one call. peers/with_calls.py has the same.
local READING = 1e-3

---Caches alone make a larger input this much dearer for each item.
local SLACK = 3

---The time for one call and its work, in a batch that the second of two calls has sized.
---@param batch fun(count: integer)
---@return Sampler
local function sampler(batch)
  local count = 1
  local function sample()
    return measure.once(function()
      batch(count)
      device.sync()
    end) / count
  end
  sample()
  count = math.min(math.ceil(READING / sample()), measure.BATCH)
  return sample
end

---@param case Case
---@param n integer
---@return Sampler
local function from_lua(case, n)
  local call = case[2](n)
  return sampler(function(count)
    for _ = 1, count do
      call()
    end
  end)
end

---@param what string
---@param case Case
---@param n integer
local function compare(what, case, n)
  local grows = n == case.sizes[#case.sizes] and case.grows
  local peer = case.peer or device.ordinal and case.cupy
  local times = measure.race({
    lua = from_lua(case, n),
    eighth = grows and from_lua(case, n // 8) or nil,
    c = case.c and sampler(native.call(device.ctx, case.c, n)),
    peer = peer and peers.sampler("calls", "sampler", peer, n),
  }, 0.015)
  if peer or not grows then
    report.speed { what, times.lua, peer and PEER, times.peer, target = peer and 1 }
  end
  if case.c then report.speed { "  from C", times.c, "Lua", times.lua } end
  if grows then
    local label, bound = peer and "  its growth" or what, SLACK * 8 ^ grows
    report.cost { label, times.lua, "an eighth", times.eighth, target = bound }
  end
end

return function()
  for _, case in ipairs(cases) do
    for _, n in ipairs(case.sizes) do
      local what = case[1]:format(n)
      trial.run(what, compare, what, case, n)
    end
  end
end
