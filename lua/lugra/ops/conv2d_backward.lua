-- gpu.conv2d_backward, on cuDNN or the core's fallback kernel.
local Convolution = require "lugra.ops.conv2d.convolution"
local gpu = require "lugra"
local library = require "lugra.native.library"
local operands = require "lugra.common.operands"

local NAME = "conv2d_backward"

--- Sums a gradient over all but its channels.
---@param dy lugra.Array {N, K, P, Q}
---@param dbias lugra.Array
---@param channels_last boolean
---@param scope lugra.Scope
local function sum_channels(dy, dbias, channels_last, scope)
  local n, k, p, q = table.unpack(dy.shape)
  if channels_last then dy = scope(scope(dy:transpose(3, 4)):transpose(2, 4)) end
  if not dy.contiguous then dy = scope(dy:clone()) end
  local terms = scope(dy:reshape(channels_last and { n * p * q, k } or { n, k, p * q }))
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
    library.conv2d("dx", dy, whole, weight, job.settings)
    if part ~= dx then dx:copy(part) end
  end
  if dweight then library.conv2d("dweight", dy, x, job:view(dweight, scope), job.settings) end
  if dbias then sum_channels(dy, dbias, job.channels_last, scope) end
end

return gpu.operation {
  name = NAME,
  inputs = { "dy", "x", "weight", { "bias", optional = true, named = true } },
  outputs = {
    { "out", optional = true },
    { "dweight", optional = true },
    { "dbias", optional = true },
  },
  settings = Convolution.SETTINGS,
  overlap = "refuse",
  result = function(dy, x, weight, bias, settings)
    local job, dtype = Convolution.new(NAME, x, weight, bias, settings), x.dtype
    operands.expect(NAME, "dy", dy, dtype, job.shape)
    settings.job = job
    local bias_type = (bias or settings.dbias) and dtype or nil
    return dtype, x.shape, dtype, weight.shape, bias_type, { job.channels }
  end,
  plan = function(_, _, _, _, _, _, _, settings)
    return differentiate, { settings.job, "dy", "x", "weight", "out", "dweight", "dbias" }
  end,
}
