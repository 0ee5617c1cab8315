-- Times whole processes, from their start to their exit, and the loading of a whole CUDA file.

local device = require "lib.device"
local measure = require "lib.measure"
local paths = require "lib.paths"
local process = require "lib.process"
local report = require "lib.report"
local trial = require "lib.trial"

local function start()
  local commands = {
    lugra = process.probe "first_result",
    c = { paths.built "context", device.ordinal },
  }
  local contenders = {}
  for name, command in pairs(commands) do
    contenders[name] = function()
      return measure.once(function()
        process.run(command)
      end)
    end
  end
  -- The race's first round, which does not count, fills the cache.
  local times = measure.race(contenders, 7)
  local peer = "C, only making a context"
  report.cost { "start to first result, cache warm", times.lugra, peer, times.c, target = 1.15 }

  local ours, theirs = process.peak_memory(commands.lugra), process.peak_memory(commands.c)
  report.limit { "its peak memory", ours, peer, theirs, target = 180 << 20, unit = report.size }
end

local function whole_file()
  local function load()
    return measure.once(function()
      local module <close> = device.ctx:module(paths.source "kernels/program.cu")
      local _ <close> = module:kernel "sum<int>"
    end)
  end
  local times = measure.race({ lugra = load }, 1)
  report.limit { "load a file with host code, cache warm", times.lugra, target = 5e-3 }
end

return function()
  trial.on_gpu("start to first result", start)
  trial.run("load a file with host code", whole_file)
end
