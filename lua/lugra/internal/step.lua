-- One expression over named arguments: the shape that they broadcast to, and the types involved.
local expression = require "lugra.internal.expression"
local gpu = require "lugra"
local operands = require "lugra.internal.operands"
local promotion = require "lugra.internal.promotion"

---@alias lugra.Arguments table<string, lugra.Array|lugra.Param|number|boolean>

---@class lugra.Step
---@field expression lugra.Expression
---@field names string[] in order
---@field types lugra.Dtype[] what the expression sees each argument as
---@field shape integer[]
---@field dtype lugra.Dtype what its value is converted to; at first, the arguments' promotion

local MAX_ARGUMENTS = 128

local fail = operands.fail

local step = {}

--- The shape that both broadcast to, if there is one.
---@param a integer[]
---@param b integer[]
---@return integer[]?
function step.broadcast(a, b)
  local shape, rank = {}, math.max(#a, #b)
  for axis = 1, rank do
    local m, n = a[axis - rank + #a] or 1, b[axis - rank + #b] or 1
    if m ~= n and m ~= 1 and n ~= 1 then return nil end
    shape[axis] = m == 1 and n or m
  end
  return shape
end

--- "integer", "float" or "boolean" for those values and their placeholders; else the Lua type.
---@param value any
---@return string
function step.kind(value)
  if gpu.type(value) == "param" then value = value.value end
  return math.type(value) or type(value)
end

---@param value any
---@return string
function step.describe(value)
  return gpu.type(value) and "a lugra." .. gpu.type(value) or type(value)
end

local SCALARS = { integer = "i64", float = "f64", boolean = "bool" }

---@param operation string
---@param args table
---@return string[]
local function sorted_names(operation, args)
  local names = {}
  for name, value in next, args do
    if type(name) ~= "string" or not name:find "^[%a_][%w_]*$" then
      fail(operation, "arguments go by names, as in {x = x}, not by '%s'", name)
    end
    if gpu.type(value) ~= "array" and not SCALARS[step.kind(value)] then
      local message = "argument '%s': expected an array or a number, got %s"
      fail(operation, message, name, step.describe(value))
    end
    table.insert(names, name)
  end
  table.sort(names)
  return names
end

---@param operation string
---@param names string[]
---@param args table
---@return integer[]
local function common_shape(operation, names, args)
  local shape, seen = {}, {}
  for _, name in ipairs(names) do
    if gpu.type(args[name]) == "array" then
      table.insert(seen, ("'%s' %s"):format(name, operands.shape_text(args[name].shape)))
      local wider = step.broadcast(shape, args[name].shape)
      if not wider then fail(operation, "cannot broadcast %s", table.concat(seen, " with ")) end
      shape = wider --[[@as integer[] ]]
    end
  end
  return shape
end

--- C's own conversions would add an i32 to a u32 as unsigned, and to an f32 as a float. So integer
--- arrays come promoted together, and floating ones promoted with all the real arrays.
---@param names string[]
---@param args table
---@return lugra.Dtype[] types
---@return lugra.Dtype promoted
local function choose_types(names, args)
  local all, integers, reals, floats = "bool", "bool", "bool", nil
  for _, name in ipairs(names) do
    local dtype = gpu.type(args[name]) == "array" and args[name].dtype or "bool"
    local part = dtype == "c64" and "f32" or promotion.compute(dtype)
    all, reals = promotion.both(all, dtype), promotion.both(reals, part)
    if promotion.is_integer(dtype) then integers = promotion.both(integers, dtype) end
    if promotion.is_floating(dtype) then floats = promotion.both(floats or part, part) end
  end

  local types = {}
  for i, name in ipairs(names) do
    local scalar = SCALARS[step.kind(args[name])]
    local dtype = scalar or args[name].dtype
    if dtype == "bool" or dtype == "c64" then
      types[i] = dtype
    elseif not scalar then
      types[i] = promotion.is_integer(dtype) and integers or reals
    else
      types[i] = floats or scalar
      -- A number widens the result only if it is of a higher kind than every array.
      if all == "bool" or (scalar == "f64" and promotion.is_integer(all)) then all = scalar end
    end
  end
  return types, all
end

---@param operation string for messages
---@param text string
---@param args lugra.Arguments
---@return lugra.Step
function step.new(operation, text, args)
  local names = sorted_names(operation, args)
  if #names > MAX_ARGUMENTS then
    fail(operation, "expected at most %d arguments, got %d", MAX_ARGUMENTS, #names)
  end
  local types, dtype = choose_types(names, args)
  return {
    expression = expression.parse(text),
    names = names,
    types = types,
    shape = common_shape(operation, names, args),
    dtype = dtype,
  }
end

return step
