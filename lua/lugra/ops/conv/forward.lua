-- Defines gpu.conv2d or gpu.conv3d, on cuDNN or the core's fallback kernel.
local Convolution = require "lugra.ops.conv.convolution"
local gpu = require "lugra"
local library = require "lugra.native.library"
local operands = require "lugra.common.operands"

-- Each activation as an expression of X. The constants are arguments, so that they have X's type.
local ACTIVATIONS = {
  relu = "X < 0 ? 0 : X",
  gelu = "X / 2 * (1 + tanh(root * (X + cubic * X * X * X)))",
  gelu_erf = "X / 2 * (1 + erf(X * root_half))",
  silu = "X / (1 + exp(-X))",
}
local CONSTANTS = {
  gelu = { root = math.sqrt(2 / math.pi), cubic = 0.044715 },
  gelu_erf = { root_half = math.sqrt(0.5) },
}

---@param job lugra.Convolution
---@param text string? the map that adds the bias and applies the activation
---@param constants table<string, number>
---@param x lugra.Array
---@param weight lugra.Array
---@param bias lugra.Array?
---@param out lugra.Array
local function convolve(job, text, constants, x, weight, bias, out)
  local scope <close> = operands.scope()
  x, weight = job:operands(x, weight, scope)
  if bias and bias:overlap(out) then bias = scope(bias:clone()) end
  library.conv("y", job:view(out, scope), x, weight, job.settings)
  if not text then return end
  if bias and not job.channels_last then
    bias = scope(bias:reshape { #bias, 1, 1, job.axes == 3 and 1 or nil })
  end
  ---@type lugra.ExpressionArguments
  local args = { y = out }
  if bias then args.bias = bias end
  for name, value in pairs(constants) do
    args[name] = value
  end
  gpu.map(text, args, { out = out })
end

---@param axes integer the count of spatial axes
---@return function
return function(axes)
  local name = ("conv%dd"):format(axes)
  local declared = Convolution.declare_settings(axes)
  declared.activation = { choices = { "relu", "gelu", "gelu_erf", "silu" } }
  return gpu.operation {
    name = name,
    inputs = { "x", "weight", { "bias", optional = true, named = true } },
    settings = declared,
    overlap = "plan",
    result = function(x, weight, bias, settings)
      settings.job = Convolution.new(name, axes, x, weight, bias, settings)
      return x.dtype, settings.job.shape
    end,
    plan = function(_, _, bias, _, settings)
      local job, activation = settings.job, settings.activation
      local text = activation and ACTIVATIONS[activation]:gsub("X", bias and "(y + bias)" or "y")
        or bias and "y + bias"
      return function(...)
        convolve(job, text, CONSTANTS[activation] or {}, ...)
      end, { "x", "weight", "bias", "out" }
    end,
  }
end
