-- Helpers for operations: error messages about operands, and a scope for temporary arrays.
local gpu = require "lugra"

local operands = {}

--- Raises an error that names the operation, at its caller's line.
---@param operation string
---@param message string a format
---@param ... any
---@return any never
function operands.fail(operation, message, ...)
  return gpu.error(operation .. ": " .. message:format(...))
end

local fail = operands.fail

--- Gives `fail` for one operation.
---@param operation string
---@return fun(message: string, ...: any): any
function operands.fail_as(operation)
  return function(message, ...)
    return fail(operation, message, ...)
  end
end

--- The kind of one of lugra's objects, or else the Lua type.
---@param value any
---@return string
function operands.kind(value)
  return gpu.type(value) or type(value)
end

--- The same, but an object is named in full, as in "a lugra.array".
---@param value any
---@return string
function operands.type_name(value)
  return gpu.type(value) and "a lugra." .. gpu.type(value) or type(value)
end

---@param shape integer[]
---@return string
function operands.shape_text(shape)
  return "{" .. table.concat(shape, ", ") .. "}"
end

---@param x { dtype: lugra.Dtype, shape: integer[] }|lugra.Array
---@return string
function operands.describe(x)
  return x.dtype .. " " .. operands.shape_text(x.shape)
end

---@param operation string
---@param name string
---@param value any
function operands.array(operation, name, value)
  local kind = operands.kind(value)
  if kind ~= "array" then fail(operation, "%s: expected an array, got %s", name, kind) end
end

--- A value as an error message shows it: a string in quotes, a number as it is, or else its kind.
---@param value any
---@return string
function operands.quote(value)
  if type(value) == "string" then return ("'%s'"):format(value) end
  return math.type(value) and tostring(value) or operands.kind(value)
end

---@param choices any[]
---@return string text such as "'a', 'b' or 'c'"
function operands.choices_text(choices)
  local items = {}
  for i, choice in ipairs(choices) do
    items[i] = operands.quote(choice)
  end
  local last = table.remove(items)
  return #items > 0 and table.concat(items, ", ") .. " or " .. last or tostring(last)
end

--- Whether two arrays have the same type and shape.
---@param a { dtype: lugra.Dtype, shape: integer[] }
---@param b lugra.Layout
---@return boolean
function operands.are_alike(a, b)
  return operands.describe(a) == operands.describe(b)
end

--- Refuses an array that does not have this type and shape.
---@param operation string
---@param name string
---@param x lugra.Layout|lugra.Array
---@param dtype lugra.Dtype
---@param shape integer[]
function operands.expect(operation, name, x, dtype, shape)
  local wanted = operands.describe { dtype = dtype, shape = shape }
  if operands.describe(x) ~= wanted then
    fail(operation, "%s: expected an array of %s, got %s", name, wanted, operands.describe(x))
  end
end

--- The axis, counted from 1, that `dim` names.
---@param operation string
---@param dim any
---@param rank integer
---@param name string? of the option, which is "dim" by default
---@return integer
function operands.axis(operation, dim, rank, name)
  local whole = math.type(dim) and math.tointeger(dim)
  name = name or "dim"
  if not whole then
    fail(operation, "%s: expected an integer, got %s", name, math.type(dim) and dim or type(dim))
  elseif whole == 0 or whole > rank or whole < -rank then
    fail(operation, "%s %d is out of range for an array of rank %d", name, whole, rank)
  end
  return whole < 0 and rank + 1 + whole or whole --[[@as integer]]
end

---@type table<lugra.Context, table<string, lugra.Kernel>>
local kernels = setmetatable({}, { __mode = "k" })

-- lugra's own kernels do nothing that C++ leaves undefined, which makes them faster on `cpu`.
local WELL_DEFINED = { options = { "--well-defined" } }

--- Calls ctx:kernel, but only once for each context, source and kernel's name.
---@param ctx lugra.Context
---@param source string
---@param which string|table the name of a kernel in a source that is all lugra's, or options that
--- never vary for this source
---@param options table? after a name: in place of the usual options, and never varying either
---@return lugra.Kernel
function operands.kernel(ctx, source, which, options)
  local known, key = kernels[ctx] or {}, type(which) == "string" and source .. which or source
  kernels[ctx] = known
  known[key] = known[key]
    or type(which) == "string" and ctx:kernel(source, which, options or WELL_DEFINED)
    or ctx:kernel(source, which)
  return known[key]
end

---@alias lugra.Scope fun(array: lugra.Array): lugra.Array

local Scope = {
  __call = function(self, array)
    self[#self + 1] = array
    return array
  end,
  __close = function(self)
    for i = 1, #self do
      self[i]:close()
    end
  end,
}

--- Gives a scope to keep in a `<close>` variable. Each array that it is called with is closed along
--- with it, so that temporary arrays and views are freed at once and not by the collector.
---@return any scope to call with an array, which it returns
function operands.scope()
  return setmetatable({}, Scope)
end

return operands
