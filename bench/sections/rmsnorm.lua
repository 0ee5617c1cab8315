-- RMSNorm on the shapes of real models, and on some that the peers find awkward.

local measure = require "lib.measure"
local norms = require "lib.norms"
local report = require "lib.report"
local trial = require "lib.trial"

---@class Case: Shape
---@field lead? number how many times as fast as the best peer lugra is to be, if more than once

---@type Case[]
local CASES = {
  { rows = 1, width = 4096, dtype = "bf16" },
  { rows = 32, width = 4096, dtype = "bf16" },
  { rows = 2048, width = 4096, dtype = "bf16" },
  { rows = 32768, width = 4096, dtype = "bf16" },
  { rows = 32768, width = 4096, dtype = "f32" },
  { rows = 1048576, width = 128, dtype = "bf16" },
  { rows = 131072, width = 576, dtype = "bf16" },
  { rows = 32768, width = 5120, dtype = "bf16" },
  { rows = 32768, width = 4099, dtype = "bf16", lead = 2 },
  { rows = 8192, width = 16384, dtype = "bf16" },
  { rows = 2048, width = 131072, dtype = "bf16" },
  { rows = 4, width = 262144, dtype = "f32", lead = 1.5 },
}

---@param case Case
---@param results table<string, number>[] gets the case's times
local function beside_peers(case, results)
  local times = norms.race(case, true)
  results[#results + 1] = times
  norms.report_bandwidth(case, times)
  local best, seconds = measure.fastest(times, norms.PEERS)
  report.speed { "", times.lugra, best or "the best peer", seconds, target = case.lead or 1 }
  for _, peer in ipairs(norms.PEERS) do
    if times[peer] and peer ~= best then report.speed { "", times.lugra, peer, times[peer] } end
  end
end

---@param case Case
local function with_residual(case)
  local shape = { rows = case.rows, width = case.width, dtype = case.dtype, residual = true }
  norms.report_bandwidth(shape, norms.race(shape))
end

---@param results table<string, number>[]
---@param contender string
---@return number? nil unless it ran every case
local function geometric_mean(results, contender)
  local sum = 0
  for i = 1, #CASES do
    local seconds = results[i] and results[i][contender]
    if not seconds then return nil end
    sum = sum + math.log(seconds)
  end
  return math.exp(sum / #CASES)
end

local function all_cases()
  norms.compile_peers(CASES)
  local results = {}
  for _, case in ipairs(CASES) do
    trial.run(norms.name(case), beside_peers, case, results)
    if norms.bytes(case) >= norms.LARGE then trial.run("with a residual", with_residual, case) end
  end
  local ours, theirs = geometric_mean(results, "lugra"), geometric_mean(results, "PyTorch")
  if ours then report.speed { "the geometric mean", ours, "PyTorch", theirs, target = 2 } end
end

return function()
  trial.on_gpu("RMSNorm", all_cases)
end
