-- Times layer norm, log-softmax and pooling, and compares each with a copy of as many bytes.

local gpu = require "lugra"
local replay = require "lib.replay"
local report = require "lib.report"
local trial = require "lib.trial"

local SETS = 3

-- The type and the shape.
local ROWS = {
  { "bf16", { 262144, 384 } },
  { "bf16", { 32768, 4096 } },
  { "f32", { 16384, 4096 } },
  { "bf16", { 32768, 4099 } },
  { "bf16", { 8192, 16384 } },
}

-- The operation, the type, the shape and the options.
local POOLS = {
  { "max", "bf16", { 160, 64, 112, 112 }, { size = 3, stride = 2, padding = 1 } },
  { "max", "bf16", { 160, 112, 112, 64 }, { size = 3, stride = 2, padding = 1, layout = "nhwc" } },
  { "max", "f32", { 80, 64, 112, 112 }, { size = 3, stride = 2, padding = 1 } },
  { "max", "f32", { 320, 64, 55, 55 }, { size = 3, stride = 2 } },
  { "mean", "bf16", { 640, 64, 56, 56 }, { size = 2 } },
  { "mean", "bf16", { 640, 56, 56, 64 }, { size = 3, stride = 1, padding = 1, layout = "nhwc" } },
}

---@param name string
---@param x lugra.Array[] an input for each set
---@param reads integer how many arrays of that size the call reads
---@param target number?
---@param call fun(x: lugra.Array, set: integer): lugra.Array
local function compare(name, x, reads, target, call)
  local what = ("%s, %s %s"):format(name, x[1].dtype, table.concat(x[1].shape, " x "))
  trial.run(what, function()
    local traffic = (reads * #x[1] + #call(x[1], 1)) * gpu.sizeof(x[1].dtype)
    local sample = replay.sampler(SETS, function(set)
      return call(x[set], set)
    end)
    local times = replay.race({ lugra = sample }, traffic)
    report.speed { what, times.lugra, "a copy", times.copy, target = target }
  end)
end

---@param dtype string
---@param shape integer[]
local function rows(dtype, shape)
  local inputs, dy = replay.inputs(SETS, dtype, shape), replay.inputs(SETS, dtype, shape)
  local weight, bias = replay.random(dtype, { shape[2] }), replay.random(dtype, { shape[2] })
  compare("layernorm", inputs, 1, 0.95, function(x)
    return gpu.layernorm(x, weight, bias)
  end)
  compare("its gradients", inputs, 2, 0.85, function(x, set)
    return (gpu.layernorm_backward(dy[set], x, weight))
  end)
  compare("log-softmax", inputs, 1, 0.95, function(x)
    return gpu.softmax(x, { log = true })
  end)
end

return function()
  trial.on_gpu("layers", function()
    for _, case in ipairs(ROWS) do
      rows(table.unpack(case))
    end
    for _, case in ipairs(POOLS) do
      local op, dtype, shape, options = table.unpack(case)
      local name = ("%s pooling of %d"):format(op, options.size)
      compare(name, replay.inputs(SETS, dtype, shape), 1, 0.85, function(x)
        return gpu.pool2d(op, x, options)
      end)
    end
  end)
end
