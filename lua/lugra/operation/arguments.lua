-- Checks the arguments of a call against its operation's declaration, and reduces them to what a
-- plan may depend on: the layouts of arrays, the kinds of scalars and the values of settings.
local gpu = require "lugra"
local layouts = require "lugra.operation.layout"
local operands = require "lugra.common.operands"

local fail, quote = operands.fail, operands.quote

---@class lugra.OperationCall
---@field op lugra.Definition
---@field context lugra.Context
---@field seen table<string, any> what a plan sees of each input and output, by name
---@field settings table<string, any>
---@field kinds table<string, lugra.ScalarKind> of the scalars that the call gives
---@field paths table<string, string> where the call has each value, as in "1" or "3.out"
---@field arrays string[] the names of the arrays that the call gives
---@field scalars string[] the names of all its scalars
---@field first lugra.Layout? the first input array
---@field planned boolean? whether the operation's `plan` has returned

local FLOATING = { f16 = true, bf16 = true, f32 = true, f64 = true }

local arguments = {}

---@param value any
---@return lugra.ScalarKind? kind of a number, a boolean or a placeholder for one
local function scalar_kind(value)
  if gpu.type(value) == "param" then value = value.value end
  if type(value) == "boolean" then return "boolean" end
  return math.type(value) --[[@as lugra.ScalarKind?]]
end

-- ---- Settings and scalars ----------------------------------------------------------------------

--- A copy of a number, string or boolean, or of a list of those. It is nil for any other value.
---@param value any
---@return any
local function plain_copy(value)
  if type(value) ~= "table" then
    if math.type(value) or type(value) == "string" or type(value) == "boolean" then return value end
    return nil
  end
  local copy = {}
  for key, item in pairs(value) do
    if math.type(key) ~= "integer" or key < 1 or key > #value or type(item) == "table" then
      return nil
    end
    copy[key] = plain_copy(item)
    if copy[key] == nil then return nil end
  end
  return copy
end

--- Checks a setting, and returns its value in the form that a plan sees.
---@param name string of the operation
---@param setting lugra.Parameter
---@param value any
---@param rank integer? of the first input array; without it, an axis is only an integer
---@return any
function arguments.setting(name, setting, value, rank)
  local kind, plain = setting.kind, nil
  if value == nil then value = setting.default end
  if kind == "axis" and rank and (value ~= nil or rank > 0) then
    return operands.axis(name, value == nil and -1 or value, rank, setting.name)
  elseif value == nil then
    if kind == "boolean" then return false end
    return nil
  elseif setting.choices then
    for _, choice in ipairs(setting.choices) do
      if value == choice then return choice end
    end
    local choices = operands.choices_text(setting.choices)
    fail(name, "%s: expected %s, got %s", setting.name, choices, quote(value))
  elseif kind == "integer" or kind == "axis" then
    kind, plain = "integer", math.type(value) and math.tointeger(value)
  elseif kind == "dtype" then
    plain = gpu.sizeof(value) and value
  elseif kind == "any" or kind == type(value) then
    plain = plain_copy(value)
  end
  if plain ~= nil then return plain end
  local expected = kind == "any" and "a number, a string, a boolean or a list of those"
    or (kind == "integer" and "an " or "a ") .. kind
  local got = kind == "integer" and math.type(value) and value or operands.kind(value)
  return fail(name, "%s: expected %s, got %s", setting.name, expected, got)
end

--- Checks the type of a scalar.
---@param name string of the operation
---@param scalar lugra.Parameter
---@param value any
---@return lugra.ScalarKind?
function arguments.scalar(name, scalar, value)
  if value == nil and (scalar.optional or scalar.default ~= nil) then return nil end
  local kind, wanted = scalar_kind(value), scalar.kind
  if kind and (wanted == "any" or wanted == kind or wanted == "number" and kind ~= "boolean") then
    return kind
  end
  local expected = wanted == "integer" and "an integer" or wanted == "boolean" and "a boolean"
  local got = kind == "float" and kind or operands.kind(value)
  return fail(name, "%s: expected %s, got %s", scalar.name, expected or "a number", got)
end

-- ---- Arrays ------------------------------------------------------------------------------------

---@param call lugra.OperationCall
---@param name string
---@param array any
---@return lugra.Layout
local function read_array(call, name, array)
  operands.array(call.op.name, name, array)
  local layout = layouts.of(array)
  call.context = call.context or layout.context
  if layout.context ~= call.context then
    fail(call.op.name, "%s: the array belongs to another context", name)
  end
  table.insert(call.arrays, name)
  return layout
end

--- Reads a table of named arrays and scalars. Its item `x` goes by the name "args.x" in a plan's
--- list of arguments, if the input is called "args". A plan sees `gpu.whole(x)` as
--- `{ whole = layout }`, and its name stands for the array.
---@param call lugra.OperationCall
---@param name string
---@param items table
---@return lugra.Arguments
local function read_table(call, name, items)
  local seen = {}
  for key, value in next, items do
    if type(key) ~= "string" or not key:find "^[%a_][%w_]*$" then
      fail(call.op.name, "arguments go by names, as in {x = x}, not by '%s'", key)
    end
    local full = name .. "." .. key
    call.paths[full] = call.paths[name] .. "." .. key
    if type(value) == "table" and next(value) == "whole" and not next(value, "whole") then
      call.paths[full] = call.paths[full] .. ".whole"
      seen[key] = { whole = read_array(call, full, value.whole) }
    else
      seen[key] = gpu.type(value) == "array" and read_array(call, full, value) or scalar_kind(value)
    end
    if not seen[key] then
      local message = "argument '%s': expected an array or a number, got %s"
      fail(call.op.name, message, key, operands.kind(value))
    end
    if type(seen[key]) == "string" then table.insert(call.scalars, full) end
  end
  return seen
end

---@param call lugra.OperationCall
---@param input lugra.Parameter
---@param value any
---@return any seen
local function read_input(call, input, value)
  local name, kind = input.name, input.kind
  if value == nil and input.optional then return nil end
  if kind == "array" then
    local layout = read_array(call, name, value)
    call.first = call.first or layout
    if not input.convert then arguments.check_array(call.op.name, input, layout) end
    return layout
  elseif kind == "number" then
    table.insert(call.scalars, name)
    return arguments.scalar(call.op.name, input, value)
  elseif type(value) ~= kind then
    fail(call.op.name, "%s: expected a %s, got %s", name, kind, operands.kind(value))
  end
  return kind == "table" and read_table(call, name, value) or value
end

--- Checks an input against its own constraints.
---@param name string of the operation
---@param input lugra.Parameter
---@param x { dtype: lugra.Dtype, shape: integer[] }
function arguments.check_array(name, input, x)
  local expected = input.floating and not FLOATING[x.dtype] and "of f16, bf16, f32 or f64"
    or input.dense == "rows" and #x.shape == 0 and "with an axis"
  if not expected then return end
  fail(name, "%s: expected an array %s, got %s", input.name, expected, operands.describe(x))
end

-- ---- Calls -------------------------------------------------------------------------------------

--- Finds the options, which may stand in place of optional inputs that a call leaves out.
---@param op lugra.Definition
---@param given table the arguments, with their count in `n`
---@return integer position
local function options_position(op, given)
  local last = given.n
  while last > 0 and given[last] == nil do
    last = last - 1
  end
  for _, input in ipairs(op.inputs) do
    local replaced = input.position == last and input.optional and input.kind ~= "table"
    if replaced and type(given[last]) == "table" then return last end
  end
  return op.positions + 1
end

--- Returns a call's arguments with a plain copy of its options, which may inherit through __index.
---@param op lugra.Definition
---@param ... any
---@return any ...
function arguments.flatten(op, ...)
  local given = table.pack(...)
  local position = options_position(op, given)
  local options, copy = given[position], {}
  if type(options) ~= "table" then return ... end
  for key, value in next, options do
    copy[key] = value
  end
  for _, name in ipairs(op.options) do
    local value = options[name]
    local is_list = type(value) == "table" and getmetatable(value) and #value > 0
    copy[name] = is_list and { table.unpack(value) } or value
  end
  given[position] = copy
  return table.unpack(given, 1, given.n)
end

---@param op lugra.Definition
---@param ... any the arguments of the call
---@return lugra.OperationCall
function arguments.read(op, ...)
  if op.usage then op.usage(...) end
  local given = table.pack(...)
  local position = options_position(op, given)
  local options, values = given[position], {}
  given[position] = nil
  if #op.options > 0 then
    gpu.options(options, op.options)
  elseif options ~= nil and (type(options) ~= "table" or next(options) ~= nil) then
    fail(op.name, "there are no options")
  end
  local call =
    { op = op, seen = {}, settings = {}, kinds = {}, paths = {}, arrays = {}, scalars = {} }
  for name, parameter in pairs(op.parameters) do
    values[name] = (parameter.position and given or options or {})[parameter.position or name]
    local path = tostring(parameter.position or position .. "." .. name)
    if values[name] ~= nil then call.paths[name] = path end
  end

  for _, input in ipairs(op.inputs) do
    call.seen[input.name] = read_input(call, input, values[input.name])
  end
  for _, input in ipairs(op.inputs) do
    local x, model = call.seen[input.name], call.seen[input.like]
    if x and model then operands.expect(op.name, input.name, x, model.dtype, model.shape) end
  end
  for _, output in ipairs(op.outputs) do
    local value = values[output.name]
    local absent = value == nil or value == false and output.optional
    local read = output.several and type(value) == "table" and read_table or read_array
    call.seen[output.name] = not absent and read(call, output.name, value) or value
  end
  if not call.context then fail(op.name, "expected an array among the arguments, or as out") end
  for _, setting in ipairs(op.settings) do
    local rank = call.first and #call.first.shape
    call.settings[setting.name] = arguments.setting(op.name, setting, values[setting.name], rank)
  end
  for _, scalar in ipairs(op.scalars) do
    call.kinds[scalar.name] = arguments.scalar(op.name, scalar, values[scalar.name])
    table.insert(call.scalars, scalar.name)
  end
  return call
end

return arguments
