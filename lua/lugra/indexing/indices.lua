-- What the operations that take or give indices share.
local operands = require "lugra.common.operands"
local promotion = require "lugra.expr.promotion"
local walk = require "lugra.common.walk"

local indices = {}

--- The declaration of the setting `base`, which is the index of the first element.
indices.BASE = { choices = { 0, 1 }, default = 1 }

--- The unsigned C type of each size.
indices.UNSIGNED =
  { "unsigned char", "unsigned short", [4] = "unsigned", [8] = "unsigned long long" }

--- Refuses indices that are not integers, and any index into an empty axis. The second cannot be
--- left to a kernel, because an operation that has nothing to write launches none.
---@param operation string
---@param name string of the argument
---@param given lugra.Layout
---@param extent integer of the axis
function indices.check(operation, name, given, extent)
  if not promotion.is_integer(given.dtype) then
    local hint = given.dtype == "bool" and "; gpu.nonzero gives the indices of a mask" or ""
    local message = "%s: expected an array of integers, got %s%s"
    operands.fail(operation, message, name, operands.describe(given), hint)
  elseif extent == 0 and #given > 0 then
    operands.fail(operation, "every index is out of range, as the axis is empty")
  end
end

--- The shape of `x`, with the shape of the indices in place of the axis `dim`.
---@param x lugra.Layout
---@param given lugra.Layout
---@param dim integer
---@return integer[]
function indices.taken_shape(x, given, dim)
  local own, shape = x.shape, given.shape
  local taken = table.move(own, 1, dim - 1, 1, {})
  table.move(shape, 1, #shape, dim, taken)
  return table.move(own, dim + 1, #own, dim + #shape, taken)
end

--- The type in which an operation stores indices.
---@param operation string
---@param wanted lugra.Dtype?
---@param extent integer the number of elements that they count
---@return lugra.Dtype
function indices.dtype(operation, wanted, extent)
  local dtype = wanted or "i32"
  if dtype ~= "i32" and dtype ~= "i64" then
    operands.fail(operation, "indices are i32 or i64, not %s", dtype)
  elseif dtype == "i32" and extent >= 1 << 31 then
    operands.fail(operation, '%d elements are too many for i32 indices: give dtype = "i64"', extent)
  end
  return dtype
end

--- The least power of two that is at least `n`.
---@param n number
---@return integer
function indices.power_of_two(n)
  return 1 << walk.log2(math.ceil(n))
end

return indices
