-- Checks the table that is given to gpu.operation, and fills in what it leaves out.
-- lua/types/operation.lua describes that table.
local gpu = require "lugra"
local operands = require "lugra.common.operands"

--- An input, output, scalar or setting, with the fields of its declaration.
---@class lugra.Parameter: lugra.InputDeclaration, lugra.ScalarDeclaration, lugra.SettingDeclaration
---@field name string
---@field role "input"|"output"|"scalar"|"setting"
---@field kind string
---@field written boolean? true also for an output
---@field several boolean? of an output
---@field position integer? among a call's arguments, unless it is an option

---@class lugra.Definition
---@field name string
---@field inputs lugra.Parameter[]
---@field outputs lugra.Parameter[]
---@field scalars lugra.Parameter[]
---@field settings lugra.Parameter[]
---@field operands lugra.Parameter[] the inputs, the outputs and then the scalars
---@field names table the names of those, with their count in `n`
---@field parameters table<string, lugra.Parameter> by name
---@field options string[] the names of those that have no position
---@field positions integer how many arguments come before the options
---@field axis lugra.Parameter? the setting that names the axis of the rows
---@field overlap "copy"|"refuse"|"plan"
---@field result function?
---@field plan function
---@field usage function?
---@field call function the operation itself
---@field guarding boolean? whether `copies.guarding` is calling it

local MAX_OUTPUTS, MAX_OPTIONS = 8, 32

-- The fields of each table in a declaration, with their Lua types.
local FIELDS = {
  operation = "name:string inputs:table outputs:table settings:table scalars:table "
    .. "result:function plan:function overlap:string usage:function",
  input = "kind:string optional:boolean named:boolean floating:boolean like:string "
    .. "dense:boolean,string,function strided:boolean convert:boolean "
    .. "in_place:boolean written:boolean",
  output = "optional:boolean several:boolean dense:boolean,string,function strided:boolean",
  scalar = "default:number,boolean optional:boolean check:function",
  setting = "default:number,boolean,string,table choices:table last:boolean",
}

local KINDS = {
  input = { "array", "number", "string", "table" },
  output = { "array" },
  scalar = { "number", "integer", "boolean", "any" },
  setting = { "axis", "boolean", "integer", "number", "string", "dtype", "any" },
}

---@param where string
---@param value any
---@param choices any[]
local function check_choice(where, value, choices)
  for _, choice in ipairs(choices) do
    if value == choice then return end
  end
  operands.fail(where, "expected %s, got %s", operands.choices_text(choices), operands.quote(value))
end

--- Refuses a field that is unknown or has the wrong type.
---@param where string
---@param declared table
---@param role string
local function check_fields(where, declared, role)
  local names, named = {}, {}
  for name, types in FIELDS[role]:gmatch "(%S+):(%S+)" do
    table.insert(names, name)
    if declared[name] ~= nil and not types:find(type(declared[name])) then
      local expected = types:gsub(",", " or ")
      operands.fail(where, "%s: expected a %s, got %s", name, expected, type(declared[name]))
    end
  end
  for key, value in pairs(declared) do
    if key ~= 1 or role == "operation" then named[key] = value end
  end
  local ok, message = pcall(gpu.options, named, names)
  if ok then return end
  operands.fail(
    where,
    "%s",
    (tostring(message):match "[^:]*$":gsub("^ ", ""):gsub("option", "field"))
  )
end

--- Adds one parameter. `declared` is its table, whose first item is the name of an input or output,
--- and the kind of a scalar or setting.
---@param op lugra.Definition
---@param role "input"|"output"|"scalar"|"setting"
---@param name any
---@param declared any
local function add(op, role, name, declared)
  local where = ("operation '%s': %s %s"):format(op.name, role, operands.quote(name))
  if type(name) ~= "string" or not name:find "^[%a_][%w_]*$" or name == "context" then
    operands.fail(where, "expected a name of letters, digits and underscores, other than context")
  elseif op.parameters[name] then
    operands.fail(where, "the name is taken by one of the %ss", op.parameters[name].role)
  elseif type(declared) ~= "table" then
    operands.fail(where, "expected a kind or a table, got %s", operands.kind(declared))
  end
  check_fields(where, declared, role)
  local parameter = { name = name, role = role, written = role == "output" }
  for key, value in pairs(declared) do
    parameter[key] = value
  end
  if role == "input" or role == "output" then
    parameter.kind = declared.kind or "array"
  else
    local usual = role == "setting" and "any" or type(declared.default) == "boolean" and "boolean"
    parameter.kind = declared[1] or usual or "number"
  end
  check_choice(where, parameter.kind, KINDS[role])
  if type(declared.dense) == "string" then
    check_choice(where .. ": dense", declared.dense, { "rows" })
  end
  if declared.strided and declared.dense ~= "rows" then
    operands.fail(where, 'strided needs dense = "rows"')
  end
  if declared.named and parameter.kind == "table" then
    operands.fail(where, "a table cannot be given among the options")
  end
  if declared.last and parameter.kind ~= "axis" then operands.fail(where, "last needs an axis") end

  if role == "input" and not declared.named then
    op.positions = op.positions + 1
    parameter.position = op.positions
  else
    table.insert(op.options, name)
  end
  op.parameters[name] = parameter
  table.insert(op[role .. "s"], parameter)
  if role == "setting" then return end
  table.insert(op.operands, parameter)
  op.names[#op.operands], op.names.n = name, #op.operands
end

--- Adds inputs or outputs, each of which is a name or a table that starts with one.
---@param op lugra.Definition
---@param role "input"|"output"
---@param list table
local function add_list(op, role, list)
  for key in pairs(list) do
    if math.type(key) ~= "integer" or key < 1 or key > #list then
      local message = '%ss: expected a list, as in { "x", { "y", dense = true } }, got the key %s'
      operands.fail(("operation '%s'"):format(op.name), message, role, operands.quote(key))
    end
  end
  for _, item in ipairs(list) do
    local declared = type(item) == "table" and item or { item }
    add(op, role, declared[1], declared)
  end
end

--- Adds scalars or settings, in the order of their names. A scalar may also be a name in a list, or
--- have just its default.
---@param op lugra.Definition
---@param role "scalar"|"setting"
---@param map table
local function add_map(op, role, map)
  local entries = {}
  for name, item in pairs(map) do
    if role == "scalar" and math.type(name) then
      name, item = item, {}
    elseif role == "scalar" and (math.type(item) or type(item) == "boolean") then
      item = { default = item }
    end
    table.insert(entries, { name = name, declared = type(item) == "string" and { item } or item })
  end
  table.sort(entries, function(a, b)
    return tostring(a.name) < tostring(b.name)
  end)
  for _, entry in ipairs(entries) do
    add(op, role, entry.name, entry.declared)
  end
end

--- Checks what concerns several parameters, and gives the outputs the density of the inputs.
---@param op lugra.Definition
---@param where string
local function relate(op, where)
  local first, written = {}, false
  for _, input in ipairs(op.inputs) do
    if input.dense and not first.dense then first = input end
    if input.written then written = true end
    local model = op.parameters[input.like]
    if input.like and not (model and model.role == "input" and model.kind == "array") then
      operands.fail(where, "input '%s': like: there is no input array '%s'", input.name, input.like)
    end
  end
  for _, output in ipairs(op.outputs) do
    if output.several and op.overlap ~= "plan" then
      operands.fail(where, "output '%s': several needs overlap = \"plan\"", output.name)
    end
    if output.dense == nil then
      output.dense, output.strided = first.dense, first.strided
    end
  end
  for _, setting in ipairs(op.settings) do
    local names_rows = setting.kind == "axis" and first.dense == "rows" and not op.axis
    if setting.last or names_rows then op.axis = setting end
  end
  if #op.outputs > 0 and not op.result then
    operands.fail(where, "result: expected a function that gives the result's type and shape")
  elseif #op.outputs == 0 and not written then
    operands.fail(where, "expected an output, or an input with written = true")
  elseif #op.outputs > MAX_OUTPUTS or #op.options > MAX_OPTIONS then
    operands.fail(where, "expected at most %d outputs and %d options", MAX_OUTPUTS, MAX_OPTIONS)
  end
end

---@param declared lugra.Declaration
---@return lugra.Definition
return function(declared)
  if type(declared) ~= "table" or type(declared.name) ~= "string" then
    operands.fail("operation", 'expected a table with a name, as in { name = "scale", ... }')
  end
  local where = ("operation '%s'"):format(declared.name)
  check_fields(where, declared, "operation")
  check_choice(where .. ": overlap", declared.overlap or "copy", { "copy", "refuse", "plan" })
  if not declared.inputs then operands.fail(where, "inputs: expected a list, got nil") end
  if not declared.plan then operands.fail(where, "plan: expected a function, got nil") end
  local op = {
    name = declared.name,
    inputs = {},
    outputs = {},
    scalars = {},
    settings = {},
    operands = {},
    names = { n = 0 },
    parameters = {},
    options = {},
    positions = 0,
    overlap = declared.overlap or "copy",
    result = declared.result,
    plan = declared.plan,
    usage = declared.usage,
  }
  add_list(op, "input", declared.inputs)
  add_list(op, "output", declared.outputs or { "out" })
  add_map(op, "scalar", declared.scalars or {})
  add_map(op, "setting", declared.settings or {})
  relate(op, where)
  return op
end
