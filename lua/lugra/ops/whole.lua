-- gpu.whole: marks an argument of an expression as one that is indexed, and not broadcast.
local operands = require "lugra.common.operands"

--- The mark is a plain table, so that the signature of a call includes the array's layout.
---@param x lugra.Array
---@return lugra.Whole
return function(x)
  operands.array("whole", "x", x)
  return { whole = x }
end
