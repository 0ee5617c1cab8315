-- Defines gpu.conv2d or gpu.conv3d, on cuDNN or the core's fallback kernel.
local Convolution = require "lugra.ops.conv.convolution"
local gpu = require "lugra"
local library = require "lugra.native.library"
local operands = require "lugra.common.operands"

---@param job lugra.Convolution
---@param x lugra.Array
---@param weight lugra.Array
---@param bias lugra.Array?
---@param out lugra.Array
local function convolve(job, x, weight, bias, out)
  local scope <close> = operands.scope()
  x, weight = job:operands(x, weight, scope)
  if bias and bias:overlap(out) then bias = scope(bias:clone()) end
  library.conv("y", job:view(out, scope), x, weight, job.settings)
  if not bias then return end
  if not job.channels_last then
    bias = scope(bias:reshape { #bias, 1, 1, job.axes == 3 and 1 or nil })
  end
  gpu.map("y + bias", { y = out, bias = bias }, { out = out })
end

---@param axes integer the count of spatial axes
---@return function
return function(axes)
  local name = ("conv%dd"):format(axes)
  return gpu.operation {
    name = name,
    inputs = { "x", "weight", { "bias", optional = true, named = true } },
    settings = Convolution.declare_settings(axes),
    overlap = "plan",
    result = function(x, weight, bias, settings)
      settings.job = Convolution.new(name, axes, x, weight, bias, settings)
      return x.dtype, settings.job.shape
    end,
    plan = function(_, _, _, _, settings)
      return convolve, { settings.job, "x", "weight", "bias", "out" }
    end,
  }
end
