-- A layout is what a plan sees in place of an array. It has only the properties that are part of
-- the plan's key, so a plan can neither keep an array nor depend on its address or contents.
local gpu = require "lugra"

local MAX_ALIGNMENT = 16

local layouts = {}

--- The number of elements in a shape.
---@param shape integer[]
---@return integer
function layouts.count(shape)
  local count = 1
  for _, extent in ipairs(shape) do
    count = count * extent
  end
  return count
end

--- The layout with these properties. Without strides, it is that of a new array.
---@param x { context: lugra.Context, dtype: lugra.Dtype, shape: integer[], [string]: any }
---@return lugra.Layout
function layouts.of(x)
  local shape, dense, count = x.shape, {}, 1
  for axis = #shape, 1, -1 do
    dense[axis], count = count, count * shape[axis]
  end
  local fields = {
    context = x.context,
    dtype = x.dtype,
    shape = { table.unpack(shape) },
    strides = x.strides or dense,
    contiguous = x.contiguous ~= false,
    alignment = math.min(x.alignment or MAX_ALIGNMENT, MAX_ALIGNMENT),
  }
  local extents, strides = table.concat(shape, " "), table.concat(fields.strides, " ")
  fields.layout = ("%s {%s} {%s} %d"):format(x.dtype, extents, strides, fields.alignment)
  return setmetatable({}, {
    __metatable = "lugra.layout",
    __name = "lugra.layout",
    __len = function()
      return count
    end,
    __index = function(_, name)
      local value = fields[name]
      if value == nil then
        local message = "a plan sees only an array's layout, which has no '%s': to work with the "
          .. "array, return a function that takes it as an argument"
        gpu.error(message:format(name))
      end
      return type(value) == "table" and { table.unpack(value) } or value
    end,
  })
end

--- Whether a value is an array or a layout.
---@param value any
---@return boolean
function layouts.is_array(value)
  return gpu.type(value) == "array" or getmetatable(value) == "lugra.layout"
end

return layouts
