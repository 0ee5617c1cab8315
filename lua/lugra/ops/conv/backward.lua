-- Defines gpu.conv2d_backward or gpu.conv3d_backward, on cuDNN or the core's fallback kernel.
local Convolution = require "lugra.ops.conv.convolution"
local gpu = require "lugra"
local library = require "lugra.native.library"
local operands = require "lugra.common.operands"

--- Sums a gradient over all but its channels.
---@param dy lugra.Array a batch with its channels second
---@param dbias lugra.Array
---@param channels_last boolean
---@param scope lugra.Scope
local function sum_channels(dy, dbias, channels_last, scope)
  local n, k = table.unpack(dy.shape)
  local pixels = #dy // math.max(n * k, 1)
  if channels_last then dy = scope(dy:permute(Convolution.CHANNELS_LAST[#dy.shape - 2])) end
  if not dy.contiguous then dy = scope(dy:clone()) end
  local terms = scope(dy:reshape(channels_last and { n * pixels, k } or { n, k, pixels }))
  if not channels_last then
    terms =
      scope(gpu.reduce("sum", terms, { dim = 3, dtype = dy.dtype == "f64" and "f64" or "f32" }))
  end
  gpu.reduce("sum", terms, { dim = 1, out = dbias })
end

---@param job lugra.Convolution
---@param dy lugra.Array
---@param x lugra.Array
---@param weight lugra.Array
---@param dx lugra.Array?
---@param dweight lugra.Array?
---@param dbias lugra.Array?
local function differentiate(job, dy, x, weight, dx, dweight, dbias)
  local scope <close> = operands.scope()
  x, weight = job:operands(x, weight, scope)
  dy = job:view(dy, scope)
  if dx then
    dx = job:view(dx, scope)
    local whole, part = job:padded(dx, scope)
    library.conv("dx", dy, whole, weight, job.settings)
    if part ~= dx then dx:copy(part) end
  end
  if dweight then library.conv("dweight", dy, x, job:view(dweight, scope), job.settings) end
  if dbias then sum_channels(dy, dbias, job.channels_last, scope) end
end

---@param axes integer the count of spatial axes
---@return function
return function(axes)
  local name = ("conv%dd_backward"):format(axes)
  return gpu.operation {
    name = name,
    inputs = { "dy", "x", "weight", { "bias", optional = true, named = true } },
    outputs = {
      { "out", optional = true },
      { "dweight", optional = true },
      { "dbias", optional = true },
    },
    settings = Convolution.declare_settings(axes),
    overlap = "refuse",
    result = function(dy, x, weight, bias, settings)
      local job, dtype = Convolution.new(name, axes, x, weight, bias, settings), x.dtype
      operands.expect(name, "dy", dy, dtype, job.shape)
      settings.job = job
      local bias_type = (bias or settings.dbias) and dtype or nil
      return dtype, x.shape, dtype, weight.shape, bias_type, { job.channels }
    end,
    plan = function(_, _, _, _, _, _, _, settings)
      return differentiate, { settings.job, "dy", "x", "weight", "out", "dweight", "dbias" }
    end,
  }
end
