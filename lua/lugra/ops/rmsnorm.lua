-- gpu.rmsnorm. kernels/ops/rmsnorm.cu has the kernels.
local ctypes = require "lugra.common.ctypes"
local fused = require "lugra.rows.fused"
local gpu = require "lugra"
local norm = require "lugra.rows.norm"
local rows = require "lugra.rows.launch"

--- Returns the `calls` of a lugra.RowKernel.
---@param has_residual boolean
---@param has_offset boolean
---@return function
local function describe(has_residual, has_offset)
  return function(launch, x, weight, out, residual, inverse_width, eps, offset)
    local calls = {}
    if has_residual then
      calls[1], x = norm.add_residual(launch, x, residual)
    end
    local row = {
      launch = launch,
      struct = ("RmsNorm<%s>"):format(ctypes[x.dtype]),
      fields = { { "double", inverse_width.value }, { "double", eps.value } },
    }
    local call, y = fused.call(row, x, out)
    local gain = weight.buffer and "weight" or "1"
    local text = has_offset and ("y * (offset + %s)"):format(gain) or "y * " .. gain
    local slots =
      { y = y, weight = weight.buffer and weight, offset = has_offset and offset or nil }
    table.insert(calls, call)
    table.insert(calls, fused.map(launch, text, slots, out))
    return calls
  end
end

return gpu.operation {
  name = "rmsnorm",
  inputs = {
    { "x", floating = true, dense = "rows", strided = true },
    { "weight", optional = true, dense = true },
    norm.residual(),
  },
  scalars = { eps = norm.eps("rmsnorm", 1e-6), offset = 0 },
  overlap = "plan",
  result = function(x, weight)
    norm.check_weight("rmsnorm", "weight", x, weight)
    return x.dtype, x.shape
  end,
  plan = function(x, weight, residual, out, _, kinds)
    local mixed = weight and weight.dtype ~= x.dtype
    local kernel = {
      name = "rmsnorm",
      arguments = ("%s, %s"):format(
        norm.weight_arguments(x, weight, kinds.offset),
        residual ~= nil
      ),
      calls = describe(residual ~= nil, kinds.offset ~= nil),
      budget = {
        registers = 22 + (x.dtype == "f64" and 6 or 0) + (mixed and 16 or 0),
        registers_if_ragged = 6,
        registers_per_pack = residual and 9 or 5,
        most_packs = 8,
        inputs = residual and 2 or 1,
        tiles = (residual or gpu.sizeof(x.dtype) > 2) and 48 or 30,
      },
    }
    local weights, sum = weight and "weight" or gpu.null, residual and "residual" or "x"
    local arguments = { "x", weights, "out", sum, 1 / x.shape[#x.shape], "eps", "offset" }
    return rows.plan(kernel, { out, x, residual }, weight, arguments)
  end,
}
