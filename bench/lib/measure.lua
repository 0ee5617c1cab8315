-- Clocks on the host, and the race that makes their readings comparable. peers/clocks.py has the
-- same clocks for Python.

local now = require("lib.native").now

---Takes one reading, in seconds. A peer that has failed gives none.
---@alias Sampler fun(): number?

local measure = {}

local LEAST_ROUNDS, MOST_ROUNDS = 3, 201

---Calls in a batch: half of what the driver queues before it makes the host wait.
measure.BATCH = 500

---@param call fun()
---@return number seconds
function measure.once(call)
  local start = now()
  call()
  return now() - start
end

---The host's time for one call. A few go first, untimed, to wake the core and the GPU after
---another process has had its turn.
---@param batch fun(count: integer) makes that many calls
---@param wait fun() waits for the work that they issued
---@param count? integer
---@return Sampler
function measure.host(batch, wait, count)
  count = count or measure.BATCH
  return function()
    batch(count // 10 + 1)
    wait()
    local start = now()
    batch(count)
    local seconds = now() - start
    wait()
    return seconds / count
  end
end

---The time from issuing work to its end, the second time round.
---@param issue fun()
---@param wait fun()
---@return Sampler
function measure.wall(issue, wait)
  local function run()
    issue()
    wait()
  end
  return function()
    run()
    return measure.once(run)
  end
end

---@param readings number[]
---@return number?
local function median(readings)
  table.sort(readings)
  return readings[#readings // 2 + 1]
end

---Samples the contenders in turn, so that drift falls on all alike, after a round to warm up.
---@param contenders table<any, Sampler>
---@param seconds number about how long to go on
---@return table<any, number> medians
function measure.race(contenders, seconds)
  local readings = {}
  for name, sample in pairs(contenders) do
    sample()
    readings[name] = {}
  end
  local deadline = now() + seconds
  for round = 1, MOST_ROUNDS do
    if round > LEAST_ROUNDS and now() > deadline then break end
    for name, sample in pairs(contenders) do
      readings[name][#readings[name] + 1] = sample()
    end
  end
  local medians = {}
  for name, list in pairs(readings) do
    medians[name] = median(list)
  end
  return medians
end

---@param times table<any, number>
---@param names any[] the contenders to choose from, of which some may have no time
---@return any? name
---@return number? seconds
function measure.fastest(times, names)
  local best
  for _, name in ipairs(names) do
    if times[name] and (not best or times[name] < times[best]) then best = name end
  end
  return best, times[best]
end

return measure
