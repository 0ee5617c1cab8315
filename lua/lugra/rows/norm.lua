-- What RMSNorm, layer norm and their backward passes share.
local ctypes = require "lugra.common.ctypes"
local fused = require "lugra.rows.fused"
local operands = require "lugra.common.operands"

local norm = {}

--- The declaration of the scalar `eps`.
---@param operation string
---@param default number
---@return lugra.ScalarDeclaration
function norm.eps(operation, default)
  local function check(eps)
    if eps >= 0 and eps < math.huge then return end
    operands.fail(operation, "eps: expected a finite number that is not negative, got %s", eps)
  end
  return { default = default, check = check }
end

--- The declaration of the input `residual`.
---@return table
function norm.residual()
  return {
    "residual",
    optional = true,
    named = true,
    like = "x",
    dense = "rows",
    strided = true,
    written = true,
  }
end

--- Describes `residual += x` to fusion.
---@param launch lugra.RowLaunch
---@param x lugra.Slot
---@param residual lugra.Slot
---@return lugra.Call
---@return lugra.Slot sum for the next call to read
function norm.add_residual(launch, x, residual)
  local stored = fused.again(residual)
  local call = fused.map(launch, "x + residual", { x = x, residual = residual }, stored)
  local sum = fused.again(stored)
  sum.source = stored
  return call, sum
end

--- Refuses a weight or a bias that is not one row, of the type of `x` or of f32.
---@param operation string
---@param name string
---@param x lugra.Layout
---@param weight lugra.Layout?
function norm.check_weight(operation, name, x, weight)
  if weight == nil then return end
  local width, found = x.shape[#x.shape], operands.describe(weight)
  if found == ("f32 {%d}"):format(width) or found == ("%s {%d}"):format(x.dtype, width) then
    return
  end
  local types = x.dtype == "f32" and "f32" or x.dtype .. " or f32"
  operands.fail(operation, "%s: expected an array of %s {%d}, got %s", name, types, width, found)
end

--- The kernels' template arguments for a weight.
---@param x lugra.Layout
---@param weight lugra.Layout?
---@param offset lugra.ScalarKind? nil if the call gives none
---@return string
function norm.weight_arguments(x, weight, offset)
  local gain = not weight and "Ones" or offset == nil and "Weight" or "Offset"
  return (", %s, rows::%s"):format(ctypes[(weight or x).dtype], gain)
end

return norm
