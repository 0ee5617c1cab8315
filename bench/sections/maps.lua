-- Times random expressions over random views, ranks and types. Each is compared with a copy of as
-- many bytes as the sectors that its views must touch.

local gpu = require "lugra"
local replay = require "lib.replay"
local report = require "lib.report"
local trial = require "lib.trial"
local views = require "lib.views"

local MAPS, BYTES, SETS = 40, 384 << 20, 2

---@param number integer
---@param map RandomMap
local function compare(number, map)
  local sets, traffic = {}, 0
  for set = 1, SETS do
    sets[set] = {}
    for i, view in ipairs(map.arrays) do
      sets[set][i] = views.make(view, replay.random)
    end
  end
  for i, x in ipairs(sets[1]) do
    traffic = traffic + views.traffic(x, i == 1)
  end
  local sample = replay.sampler(SETS, function(set)
    local out, a, b, c = table.unpack(sets[set])
    gpu.map(map.text, { a = a, b = b, c = c }, { out = out })
  end)
  local times = replay.race({ lugra = sample }, traffic)
  local what = ("map %d, %s of sectors"):format(number, report.size(traffic))
  report.speed { what, times.lugra, "a copy", times.copy, target = 0.8 }
  report.note(views.describe(map, sets[1]))
end

---@param options Options
return function(options)
  trial.on_gpu("random maps", function()
    math.randomseed(options.seed)
    for number = 1, MAPS do
      trial.run("map " .. number, compare, number, views.draw(BYTES))
    end
  end)
end
