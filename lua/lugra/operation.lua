-- gpu.operation: makes an operation from its declaration, as docs/operations.md describes.
--
-- This code runs only for a call whose signature is new. It checks the arguments, asks the
-- operation for its results and its plan, and binds the plan to the call as a recipe.
-- src/lua/operation/operation.c runs that recipe, for this call and for later ones.
local arguments = require "lugra.operation.arguments"
local bind = require "lugra.operation.recipe"
local copies = require "lugra.operation.copies"
local declare = require "lugra.operation.declaration"
local gpu = require "lugra"
local layouts = require "lugra.operation.layout"
local operands = require "lugra.common.operands"

local fail = operands.fail

-- An operation that meets ever new shapes empties its cache in a context after this many recipes.
local MAX_RECIPES = 1 << 12

---@class lugra.OperationPlan: lugra.PlanExtras
---@field target lugra.Launcher|function
---@field arguments table names and constants, with their count in `n`
---@field as_given boolean? whether the target takes nil, not the default, for an absent scalar

--- The values of parameters, in their order.
---@param parameters lugra.Parameter[]
---@param by_name table<string, any>
---@return any[]
local function values_of(parameters, by_name)
  local values = {}
  for i, parameter in ipairs(parameters) do
    values[i] = by_name[parameter.name]
  end
  return values
end

-- ---- Keys --------------------------------------------------------------------------------------

--- Text that differs for any two values that a plan can tell apart.
---@param value any
---@return string
local function key_of(value)
  if layouts.is_array(value) then return value.layout end
  if type(value) ~= "table" then return ("%q"):format(value) end
  local items = {}
  for key, item in pairs(value) do
    table.insert(items, key .. "=" .. key_of(item))
  end
  table.sort(items)
  return "{" .. table.concat(items, ",") .. "}"
end

--- Makes the tables of settings and of scalars' kinds that `result` and `plan` get, and notes what
--- they read. A plan that has not asked which outputs and scalars were given serves calls with any,
--- so it may not ask later, when it runs.
---@param call lugra.OperationCall
---@return table settings
---@return table kinds
---@return table<string|true, true> read the settings' names, and `true` if it has asked
local function watched_tables(call)
  local op, read, given = call.op, {}, {}
  for _, output in ipairs(op.outputs) do
    given[output.name] = call.seen[output.name]
  end
  local function ask_what_is_given(name)
    if call.planned and not read[true] then
      fail(
        op.name,
        "read whether '%s' was given in plan, not in the function that it returns",
        name
      )
    end
    read[true] = true
  end
  local function setting(_, name)
    if name == "context" then return call.context end
    local role = (op.parameters[name] or {}).role
    if role == "scalar" then
      fail(
        op.name,
        "a plan cannot depend on the scalar '%s': pass it on, or make it a setting",
        name
      )
    elseif role ~= "setting" and role ~= "output" then
      fail(op.name, "there is no setting '%s'", name)
    end
    if role == "output" then ask_what_is_given(name) end
    read[name] = true
    local value = (role == "output" and given or call.settings)[name]
    return role == "setting" and type(value) == "table" and { table.unpack(value) } or value
  end
  local function kind(_, name)
    ask_what_is_given(name)
    return call.kinds[name]
  end
  return setmetatable({}, { __index = setting }), setmetatable({}, { __index = kind }), read
end

-- ---- Results and plans -------------------------------------------------------------------------

--- A shape as a list of integers. An operation may give a count, or whole floats such as `n / 2`.
---@param given any
---@return any
local function shape_of(given)
  if math.type(given) then given = { given } end
  if type(given) ~= "table" then return given end
  local shape = {}
  for axis, extent in ipairs(given) do
    shape[axis] = math.type(extent) and math.tointeger(extent) or extent
  end
  return shape
end

--- Asks for the results' types and shapes. It checks the outputs that were given against those, and
--- adds the layouts of the others to `call.seen`.
---@param call lugra.OperationCall
---@param settings table
local function find_results(call, settings)
  local op, seen = call.op, call.seen
  local values = values_of(op.inputs, seen)
  values[#op.inputs + 1] = settings
  local results = op.result and { op.result(table.unpack(values, 1, #op.inputs + 1)) } or {}
  for i, output in ipairs(op.outputs) do
    local name, dtype, shape = output.name, results[2 * i - 1], results[2 * i]
    shape = shape_of(shape)
    local several = seen[name] and not layouts.is_array(seen[name]) -- `result` has checked those
    if several or dtype == nil and (i > 1 or output.optional) then
      if seen[name] and not several then fail(op.name, "%s: this call has no such result", name) end
    elseif type(dtype) ~= "string" or type(shape) ~= "table" then
      local message = "result must return a type and a shape for '%s', not %s and %s"
      fail(op.name, message, name, operands.kind(dtype), operands.kind(shape))
    elseif seen[name] then
      operands.expect(op.name, name, seen[name], dtype, shape)
    elseif seen[name] == nil then
      gpu.sizeof(dtype) -- refuses what is not a type
      seen[name] = layouts.of { context = call.context, dtype = dtype, shape = shape }
    end
  end
  for _, input in ipairs(op.inputs) do
    local x = input.convert and seen[input.name]
    if x then arguments.check_array(op.name, input, { dtype = results[1], shape = x.shape }) end
  end
end

--- A plan's function that has no list of arguments takes the inputs, the outputs, and a table of
--- the scalars.
---@param op lugra.Definition
---@param target function
---@return function
local function with_scalars(op, target)
  local arrays, count = #op.inputs + #op.outputs, #op.operands
  return function(...)
    local values, scalars = { ... }, {}
    for i = arrays + 1, count do
      scalars[op.operands[i].name] = values[i]
    end
    values[arrays + 1] = scalars
    target(table.unpack(values, 1, arrays + 1))
  end
end

--- Calls the operation's `plan`, and checks what that returns.
---@param call lugra.OperationCall
---@param settings table
---@param kinds table
---@return lugra.OperationPlan
local function ask_for_plan(call, settings, kinds)
  local op, values, count = call.op, {}, #call.op.inputs + #call.op.outputs
  for i = 1, count do
    values[i] = call.seen[op.operands[i].name] or nil
  end
  values[count + 1], values[count + 2] = settings, kinds
  local target, list, extras = op.plan(table.unpack(values, 1, count + 2))
  if type(target) == "function" and list == nil then
    target, list = with_scalars(op, target), table.move(op.names, 1, op.names.n, 1, {})
  elseif type(target) ~= "function" and gpu.type(target) ~= "launcher" or type(list) ~= "table" then
    local message = "plan must return a launcher and its arguments, as in "
      .. 'kernel { threads = n }, { "x", "out", n }, or a function; got %s and %s'
    fail(op.name, message, operands.kind(target), operands.kind(list))
  end
  gpu.options(extras, { "record", "check", "checked" })
  extras = extras or {}

  local named, last = {}, 0
  for position, item in pairs(list) do
    if math.type(position) ~= "integer" then fail(op.name, "plan must list its arguments") end
    if gpu.type(item) == "param" then fail(op.name, "a plan cannot keep a graph's placeholder") end
    for name, layout in pairs(layouts.is_array(item) and call.seen or {}) do
      if item == layout then item = name end
    end
    named[position], last = item, math.max(last, position)
  end
  named.n = last
  local record, check, checked = extras.record, extras.check, extras.checked
  return { target = target, arguments = named, record = record, check = check, checked = checked }
end

--- Chooses between doing nothing, going through views or copies, and the operation's own plan.
---@param call lugra.OperationCall
---@param settings table
---@param kinds table
---@param read table<string|true, true>
---@return lugra.OperationPlan
local function make_plan(call, settings, kinds, read)
  local op, empty = call.op, true
  local values, rank = values_of(op.operands, call.seen), #(call.first and call.first.shape or {})
  for i, operand in ipairs(op.operands) do
    local x = operand.written and values[i]
    if x and (#x > 0 or not layouts.is_array(x)) then empty = false end
  end
  if empty then return { target = function() end, arguments = { n = 0 }, as_given = true } end

  local moves = op.axis and rank > 0 and (call.settings[op.axis.name] or rank) ~= rank
  if not (moves and op.axis.last) then
    local temporaries = copies.needed(op, values)
    if next(temporaries) then
      local target = copies.through(op, call.settings, temporaries)
      return { target = target, arguments = op.names, as_given = true }
    end
    -- A plan for rows that ignores its axis can be right only for the last one.
    if moves then read[op.axis.name] = nil end
    local plan = ask_for_plan(call, settings, kinds)
    if not moves or read[op.axis.name] then return plan end
  end
  local target = copies.along_axis(op, call.settings, values, rank)
  return { target = target, arguments = op.names, as_given = true }
end

---@param cache table<string, lugra.OperationPlan>
---@param call lugra.OperationCall
---@return lugra.OperationPlan
local function find_plan(cache, call)
  local settings, kinds, read = watched_tables(call)
  local given = key_of { call.kinds, call.seen }
  find_results(call, settings)
  local key = key_of { call.settings, call.seen }
  local plan = cache[key .. given] or not read[true] and cache[key]
  if plan and tostring(plan.target) ~= "launcher (closed)" then return plan end
  plan, call.planned = make_plan(call, settings, kinds, read), true
  cache[read[true] and key .. given or key] = plan
  return plan
end

---@param declared lugra.Declaration
---@param new_operation function from src/lua/operation/operation.c
---@return function
return function(declared, new_operation)
  local op = declare(declared)
  local where = ("operation '%s'"):format(op.name)
  for _, setting in ipairs(op.settings) do
    arguments.setting(where, setting, setting.default)
  end
  for _, scalar in ipairs(op.scalars) do
    if scalar.default ~= nil then arguments.scalar(where, scalar, scalar.default) end
  end

  -- The keys are weak, so the plans of a context do not keep it alive.
  local caches = setmetatable({}, { __mode = "k" })
  local function prepare(by_path, count, ...)
    local call = arguments.read(op, ...)
    local cache = caches[call.context]
    if not cache or cache.count == MAX_RECIPES then
      cache = { count = 0, plans = {}, recipes = {} }
    end
    caches[call.context], cache.count = cache, cache.count + 1
    local recipe = bind(call, find_plan(cache.plans, call), by_path, count)
    recipe.context, recipe.owner = call.context, cache.recipes
    return recipe
  end
  local function flatten(...)
    return arguments.flatten(op, ...)
  end
  op.call = new_operation(prepare, flatten, op.positions + 1)
  return op.call
end
