-- Defines gpu.conv2d or gpu.conv3d, on lugra's own kernels, cuDNN or the core's fallback kernel.
local Convolution = require "lugra.ops.conv.convolution"
local activations = require "lugra.common.activations"
local foldable = require "lugra.fusion.foldable"
local gpu = require "lugra"
local library = require "lugra.native.library"
local operands = require "lugra.common.operands"
local plan_own_kernels = require "lugra.ops.conv.own_kernels"
local unfold = require "lugra.ops.conv.unfold"

--- Adds the bias and the residual to a convolution's result, and applies the activation.
---@param job lugra.Convolution
---@param activation string?
---@param y lugra.Array
---@param bias lugra.Array?
---@param residual lugra.Array?
---@param scope lugra.Scope
local function finish(job, activation, y, bias, residual, scope)
  local g = y.context.recording
  if g and residual and not (g:users(y) and g:users(residual)) then
    -- A graph's parameters can turn the residual into `y`, which has been overwritten by now. A map
    -- refuses that only if their shapes differ.
    y = scope(y:reshape { 1, table.unpack(y.shape) })
  end
  local args, sum = { y = y }, "y"
  if bias then
    local planes = { #bias, 1, 1, job.axes == 3 and 1 or nil }
    args.bias, sum = job.channels_last and bias or scope(bias:reshape(planes)), sum .. " + bias"
  end
  if residual then
    args.residual, sum = residual, sum .. " + residual"
  end
  local text = (activations[activation] or "x"):gsub(
    "%f[%w]x%f[%W]",
    sum == "y" and sum or "(" .. sum .. ")"
  )
  gpu.map(text, args, { out = y })
end

--- Issues the last command of a convolution, and returns whether that applied the epilogue. The
--- two arrays are that command's inputs.
---@alias lugra.ConvCommand fun(with: lugra.Epilogue, x: lugra.Array, weight: lugra.Array): boolean

---@param settings lugra.ConvSettings
---@return lugra.ConvCommand
local function library_command(settings)
  return function(with, x, weight)
    local relu = with.activation == "relu"
    return library.conv("y", with.out, x, weight, settings, with.bias, with.residual, relu)
  end
end

--- Tells fusion of a recorded convolution, which can take a bias, a residual and a ReLU.
---@param g lugra.Recorder
---@param before integer the count of commands before its last
---@param command lugra.ConvCommand
---@param activation string? that it has applied
local function note(g, before, command, activation)
  ---@param with lugra.Epilogue
  local function redo(with, _, x, weight)
    return (with.activation == "relu" or not with.activation) and command(with, x, weight)
  end
  foldable(g, before, { channels = 2, activation = activation, redo = redo })
end

---@param job lugra.Convolution
---@param own lugra.OwnConvolution?
---@param activation string?
---@param x lugra.Array
---@param weight lugra.Array
---@param bias lugra.Array?
---@param residual lugra.Array?
---@param out lugra.Array
local function convolve(job, own, activation, x, weight, bias, residual, out)
  local scope <close> = operands.scope()
  x, weight = job:operands(x, weight, scope)
  if bias and bias:overlap(out) then bias = scope(bias:clone()) end
  if residual and residual:overlap(out) then residual = scope(residual:clone()) end
  local with, settings = { out = job:view(out, scope) }, job.settings
  if unfold.pays(job, x, weight, with.out) then
    x, weight, settings = unfold.apply(job, x, weight, with.out, scope)
  end
  local command = library_command(settings)
  if own and not (x:overlap(out) or weight:overlap(out)) then
    command, x = own(x, weight, scope)
  end
  -- For any other activation a map must run anyway, so that map does everything.
  local folds = not activation or activation == "relu"
  if folds then
    with.bias, with.activation = bias, activation
    with.residual = residual and job:view(residual, scope)
  end
  local g = x.context.recording
  local before = g and g:count() or 0
  local applied = command(with, x, weight) and folds
  if not applied and (bias or residual or activation) then
    finish(job, activation, out, bias, residual, scope)
  elseif g then
    note(g, before, command, activation)
  end
end

---@param axes integer the count of spatial axes
---@return function
return function(axes)
  local name = ("conv%dd"):format(axes)
  local declared = Convolution.declare_settings(axes)
  declared.activation = { choices = { "relu", "gelu", "gelu_erf", "silu" } }
  return gpu.operation {
    name = name,
    inputs = {
      "x",
      "weight",
      { "bias", optional = true, named = true },
      { "residual", optional = true, named = true },
    },
    settings = declared,
    overlap = "plan",
    result = function(x, weight, bias, residual, settings)
      local job = Convolution.new(name, axes, x, weight, bias, settings)
      if residual then operands.expect(name, "residual", residual, x.dtype, job.shape) end
      settings.job = job
      return x.dtype, job.shape
    end,
    plan = function(x, weight, bias, residual, out, settings)
      local job, activation = settings.job, settings.activation
      local own = plan_own_kernels(job, x, weight, bias, residual, out)
      return function(...)
        convolve(job, own, activation, ...)
      end, { "x", "weight", "bias", "residual", "out" }
    end,
  }
end
