-- Binds a plan to one call. A plan names its arguments, and the recipe says which of the call's
-- values those are. src/lua/operation runs the recipe for every call with the same signature.
local copies = require "lugra.operation.copies"
local gpu = require "lugra"
local layouts = require "lugra.operation.layout"
local operands = require "lugra.common.operands"

--- A launcher or function, and its arguments. Each of those takes two items: the index of one of
--- the call's values and nil, or false and a constant. Item 0 counts the arguments.
---@alias lugra.RecipeStep any[]

--- Its lists hold indices of the call's values, which the new results follow.
---@class lugra.Recipe
---@field context lugra.Context
---@field owner table keeps the recipe alive
---@field new lugra.Layout[] the results to allocate
---@field results (integer|false)[] what the call returns
---@field scalars integer[] the numbers that may differ between calls
---@field checked integer[] those of them that `check` takes
---@field apart integer[] pairs of arrays that must not overlap
---@field apart_or_same integer[] pairs that may also be the same
---@field check lugra.RecipeStep? refuses wrong scalars
---@field run lugra.RecipeStep
---@field record lugra.RecipeStep in place of `run`, while a graph is recording
---@field separate lugra.RecipeStep? in place of both, if a pair overlaps
---@field guard lugra.RecipeStep? in place of `record`, if a graph's parameters may come to overlap

---@param call lugra.OperationCall
---@param indices table<string, integer> of the call's values, by name
---@param target function|lugra.Launcher
---@param list table names and constants, with their count in `n`
---@param as_given boolean? leaves a scalar nil where the call does
---@return lugra.RecipeStep
local function bind(call, indices, target, list, as_given)
  local step = { [0] = list.n, false, target } ---@type lugra.RecipeStep
  for i = 1, list.n do
    local item, index = list[i], nil
    if type(item) == "string" then
      local parameter = call.op.parameters[item]
      if not (parameter or indices[item]) then
        operands.fail(call.op.name, "the plan passes '%s', which the operation does not have", item)
      elseif parameter and parameter.role == "setting" then
        item = call.settings[item]
      elseif indices[item] and (as_given or call.seen[item] ~= false) then
        index, item = indices[item], nil
      elseif parameter.default ~= nil and not as_given then
        item = parameter.default
      else
        item = parameter.kind == "array" and type(target) ~= "function" and gpu.null or nil
      end
    end
    step[2 * i + 1], step[2 * i + 2] = index or false, item
  end
  return step
end

--- The step that checks scalars: first by the functions in their declarations, then by the plan's.
---@param call lugra.OperationCall
---@param plan lugra.OperationPlan
---@return function? check
---@return table list its arguments
local function checker(call, plan)
  local checks, list = {}, { n = 0 }
  for _, scalar in ipairs(call.op.scalars) do
    if scalar.check and call.kinds[scalar.name] then
      table.insert(checks, scalar.check)
      table.insert(list, scalar.name)
    end
  end
  local checked, own = plan.checked or {}, plan.check
  list.n = #table.move(checked, 1, #checked, #checks + 1, list)
  if #checks == 0 and not own then return nil, list end
  local count = list.n
  return function(...)
    local values = { ... }
    for i = 1, count do
      if type(values[i]) == "userdata" then values[i] = values[i].value end
      if checks[i] then checks[i](values[i]) end
    end
    if own then own(table.unpack(values, #checks + 1, count)) end
  end,
    list
end

--- Lists each pair of an array that is written and another array. A new result overlaps nothing.
---@param call lugra.OperationCall
---@param indices table<string, integer>
---@param recipe lugra.Recipe
local function list_pairs(call, indices, recipe)
  local op = call.op
  for _, name in ipairs(call.arrays) do
    local own = op.parameters[name] or {}
    for _, other in ipairs(own.written and call.arrays or {}) do
      local in_place = own == op.outputs[1] and (op.parameters[other] or {}).in_place
      local list = in_place and recipe.apart_or_same or recipe.apart
      if other ~= name then table.move({ indices[name], indices[other] }, 1, 2, #list + 1, list) end
    end
  end
end

---@param call lugra.OperationCall
---@param plan lugra.OperationPlan
---@param indices table<string, integer>
---@param recipe lugra.Recipe
local function add_overlap_steps(call, plan, indices, recipe)
  local op, target = call.op, plan.record or plan.target
  local separate = copies.separating(op, call.settings)
  list_pairs(call, indices, recipe)
  recipe.separate = bind(call, indices, separate, op.names, true)

  -- A plan that calls the operation again is guarded in that call. A guard costs a function a copy
  -- on each launch, which an operation that refuses overlap has not asked for.
  if plan.as_given or #call.arrays + #recipe.new < 2 then return end
  if op.overlap == "refuse" and type(target) == "function" then return end
  local guard = copies.guarding(op, call.context, separate, target)
  local step, count = bind(call, indices, guard, op.names, true), op.names.n
  step[0] = count + recipe.record[0]
  recipe.guard = table.move(recipe.record, 3, 2 * recipe.record[0] + 2, 2 * count + 3, step)
end

--- Refuses overlap between the arrays that a call gives for an output with `several`.
---@param call lugra.OperationCall
---@param name string of the output
---@param indices table<string, integer>
---@param recipe lugra.Recipe
local function keep_apart(call, name, indices, recipe)
  for key in pairs(call.seen[name]) do
    for other in pairs(call.seen[name]) do
      local pair = { indices[name .. "." .. key], indices[name .. "." .. other] }
      if key < other then table.move(pair, 1, 2, #recipe.apart + 1, recipe.apart) end
    end
  end
  recipe.separate = bind(call, indices, function()
    operands.fail(call.op.name, "%s: one of the arrays overlaps another", name)
  end, { n = 0 })
end

---@param call lugra.OperationCall
---@param plan lugra.OperationPlan
---@param by_path table<string, integer> the index of each of the call's values
---@param count integer of those values
---@return lugra.Recipe
return function(call, plan, by_path, count)
  local op, indices = call.op, {}
  local recipe =
    { new = {}, results = {}, scalars = {}, checked = {}, apart = {}, apart_or_same = {} }
  for name, path in pairs(call.paths) do
    indices[name] = by_path[path] or operands.fail(op.name, "%s changed during the call", name)
  end
  for i, output in ipairs(op.outputs) do
    local layout = call.seen[output.name]
    if layout and not indices[output.name] then
      indices[output.name] = count + #recipe.new
      table.insert(recipe.new, layout)
    end
    recipe.results[i] = layout and indices[output.name] or false
    if layout and not layouts.is_array(layout) then
      keep_apart(call, output.name, indices, recipe)
    end
  end
  for _, input in ipairs(#op.outputs == 0 and op.inputs or {}) do
    if input.written then table.insert(recipe.results, indices[input.name] or false) end
  end
  for _, name in ipairs(call.scalars) do
    recipe.scalars[#recipe.scalars + 1] = indices[name]
  end

  recipe.run = bind(call, indices, plan.target, plan.arguments, plan.as_given)
  recipe.record = plan.record and bind(call, indices, plan.record, plan.arguments) or recipe.run
  local check, checked = checker(call, plan)
  recipe.check = check and bind(call, indices, check, checked)
  for _, name in ipairs(checked) do
    local kind = call.kinds[name]
    if kind and kind ~= "boolean" then table.insert(recipe.checked, indices[name]) end
  end
  if op.overlap ~= "plan" then add_overlap_steps(call, plan, indices, recipe) end
  return recipe
end
