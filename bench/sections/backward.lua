-- RMSNorm's gradients.

local gpu = require "lugra"
local norms = require "lib.norms"
local peers = require "lib.peers"
local replay = require "lib.replay"
local report = require "lib.report"
local trial = require "lib.trial"

---@type Shape[]
local SHAPES = {
  { rows = 32768, width = 4096, dtype = "bf16" },
  { rows = 32768, width = 4096, dtype = "f32" },
  { rows = 1048576, width = 128, dtype = "bf16" },
  { rows = 32768, width = 5120, dtype = "bf16" },
  { rows = 32768, width = 4099, dtype = "bf16" },
  { rows = 8192, width = 16384, dtype = "bf16" },
}

---@param shape Shape
---@param request (string | integer)[]
local function backward(shape, request)
  local dy, x = norms.inputs(shape), norms.inputs(shape)
  local weight = replay.random(shape.dtype, { shape.width })
  local traffic = 3 * norms.bytes(shape) -- dy and x in, dx out
  local times = replay.race({
    lugra = replay.sampler(#x, function(set)
      return gpu.rmsnorm_backward(dy[set], x[set], weight)
    end),
    compiled = peers.sampler("torch", table.unpack(request)),
  }, traffic)
  local what, unit = norms.name(shape), report.rate(traffic)
  report.speed { what, times.lugra, "copy", times.copy, target = 0.85, unit = unit }
  report.speed { "", times.lugra, "torch.compile", times.compiled, target = 1 }
end

local function all_shapes()
  local requests = {}
  for i, shape in ipairs(SHAPES) do
    requests[i] = norms.request("compiled_backward", shape)
  end
  peers.compile("torch", requests)
  for i, shape in ipairs(SHAPES) do
    trial.run(norms.name(shape), backward, shape, requests[i])
  end
end

return function()
  trial.on_gpu("RMSNorm's gradients", all_shapes)
end
