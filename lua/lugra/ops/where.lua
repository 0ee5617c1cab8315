-- gpu.where: chooses each element from one of two operands.
local gpu = require "lugra"
local operands = require "lugra.common.operands"
local promotion = require "lugra.expr.promotion"

--- Takes `a` where the mask is true or not 0, and `b` elsewhere. All three broadcast.
---@param mask lugra.Array
---@param a lugra.ArrayOrNumber
---@param b lugra.ArrayOrNumber
---@param options lugra.MapOptions?
---@return lugra.Array
return function(mask, a, b, options)
  operands.array("where", "mask", mask)
  if a == nil or b == nil then return operands.fail("where", "expected a mask and two operands") end
  -- A mask of another type would take part in the promotion.
  if mask.dtype ~= "bool" then mask = mask:ne(0) end
  local array, number = a, b
  if math.type(a) then
    array, number = b, a
  end
  if gpu.type(array) == "array" and math.type(number) == "integer" then
    local dtype = promotion.result_type(options, array.dtype)
    promotion.check_fits("where", dtype, number --[[@as integer]])
  end
  return gpu.map("mask ? a : b", { mask = mask, a = a, b = b }, options)
end
