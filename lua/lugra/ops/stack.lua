-- gpu.stack: joins arrays along a new axis.
local gpu = require "lugra"
local operands = require "lugra.common.operands"

--- Joins arrays of one shape along a new axis `dim` of the result, which is 1 by default.
---@param list lugra.Array[]
---@param options? { dim?: integer, out?: lugra.Array }
---@return lugra.Array
return function(list, options)
  gpu.options(options, { "dim", "out" })
  if type(list) ~= "table" or #list == 0 then
    operands.fail("stack", "expected a list of arrays")
  end
  local scope <close>, views, axis = operands.scope(), {}, nil
  for i = 1, #list do
    operands.array("stack", "item " .. i, list[i])
    local shape, first = list[i].shape, operands.shape_text(list[1].shape)
    if operands.shape_text(shape) ~= first then
      operands.fail("stack", "the shapes %s and %s differ", first, operands.shape_text(shape))
    end
    axis = operands.axis("stack", options and options.dim or 1, #shape + 1)
    table.insert(shape, axis, 1)
    views[i] = scope(list[i]:reshape(shape))
  end
  return gpu.concat(views, { dim = axis, out = options and options.out })
end
