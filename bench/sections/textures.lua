-- Measures a launch that takes a texture, and a copy through tensor maps.

local device = require "lib.device"
local gpu = require "lugra"
local measure = require "lib.measure"
local paths = require "lib.paths"
local replay = require "lib.replay"
local report = require "lib.report"
local trial = require "lib.trial"

local ctx = device.ctx

---Few enough elements that the GPU keeps up with the host.
local N = 32768

---The shape of one TMA copy, as in examples/tma_copy.lua.
local BOX = { 16, 256 }

local function launch()
  local source, driver = device.source "texture", device.driver()
  local launcher = ctx:kernel(source) { threads = N }
  local cu_function = driver.load((gpu.cubin(source, { arch = device.attributes.arch })))
  local x, y = ctx:texture(device.ones("f32", N), { storage = "linear" }), device.ones("f32", N)

  local times = measure.race({
    lua = measure.host(function(count)
      for _ = 1, count do
        launcher(1e-3, x, y, N)
      end
    end, device.sync),
    driver = measure.host(function(count)
      driver.launch(cu_function, x.handle, y.address, N, count)
    end, driver.sync),
  }, 3)
  local what = "a launch from Lua, with a texture"
  report.excess { what, times.lua, "cuLaunchKernel", times.driver, target = 0.3e-6 }
end

---@param rows integer
---@param columns integer
local function tma_copy(rows, columns)
  local what = ("a TMA copy, %d × %d f32"):format(rows, columns)
  if not ctx:supports "tensor_maps" then return report.skipped(what, "because it needs sm_90") end
  local bytes, box_bytes = rows * columns * 4, BOX[1] * BOX[2] * 4
  local copy = ctx:module(paths.source "../examples/tma_copy.cu"):kernel() {
    grid = { math.ceil(columns / BOX[2]), math.ceil(rows / BOX[1]) },
    block = 1,
    shared = box_bytes,
  }
  local sets = replay.sets(bytes)
  local from = replay.inputs(sets, "f32", { rows, columns })
  local to = replay.inputs(sets, "f32", { rows, columns })
  local times = replay.race({
    tma = replay.sampler(sets, function(set)
      local box = { box = BOX }
      copy(to[set]:tensor_map(box), from[set]:tensor_map(box), BOX[1], BOX[2], box_bytes)
    end),
  }, 2 * bytes)
  report.speed { what, times.tma, "copy", times.copy, unit = report.rate(2 * bytes), target = 0.95 }
end

return function()
  trial.on_gpu("a launch with a texture", launch)
  trial.on_gpu("a TMA copy", tma_copy, 8192, 8192)
  trial.on_gpu("a TMA copy", tma_copy, 8000, 9000)
end
