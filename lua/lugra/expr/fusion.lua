-- The fusion pass, which runs when a recording ends. It finds each group of maps that feed another
-- map or a reduction, and whose results nothing else needs. It offers one kernel to replace each.
--
-- The pass reads the core's graph. operation/fusible.lua has tagged each map and reduction there
-- with its plan, and the core tells which command last wrote each operand. A result is fused only
-- into commands that read the very same array, and not a view of it. Arrays that merely overlap
-- keep their commands apart, because a parameter may change what overlaps.
local formula = require "lugra.expr.formula"
local gpu = require "lugra"
local tags = require "lugra.native.tags"

-- These bound a kernel's size and registers, and the work of finding each group.
local MAX_STEPS, MAX_ARRAYS, MAX_NUMBERS = 32, 12, 64
local MAX_DISTANCE = 256 -- in commands, from a group's first to its last

--- What fusion needs of a plan. Its launcher takes the result, and then the step's arguments.
---@class lugra.Plan
---@field step lugra.Step
---@field launch lugra.Launch
---@field prepare fun(formula: lugra.Formula, out: lugra.Array): lugra.Launch for a fused formula
---@field elementwise boolean? true for a map

--- A recorded map or reduction.
---@class lugra.Call
---@field command integer its number in the graph
---@field plan lugra.Plan
---@field out lugra.Array
---@field inputs any[] one for each of the step's names
---@field producers lugra.Call[] the maps whose results are among its inputs
---@field grouped boolean? whether it is in a group already

--- The calls that become one kernel. The first item is the *root*, the call that was recorded last
--- and whose result is stored. The others follow in reverse order of recording.
---@alias lugra.Group lugra.Call[]

--- Connects each tagged command to the maps that produce its inputs.
---@param commands lugra.SurveyedCommand[]
---@return lugra.Call[]
local function calls_of(commands)
  local calls, maps = {}, {}
  for _, command in ipairs(commands) do
    local plan, inputs, producers = command.tag, {}, {}
    if plan then
      for i = 1, #plan.step.names do
        local operand = command.operands[i + 1]
        local map = maps[operand.writer]
        inputs[i] = operand.value
        if map and map.out == operand.value then table.insert(producers, map) end
      end
      local out = command.operands[1].value
      local call =
        { command = command.number, plan = plan, out = out, inputs = inputs, producers = producers }
      table.insert(calls, call)
      -- A map with no inputs is a constant. It is not fused, because the compiler would then
      -- compute the later steps itself, and may not round as the device does.
      if plan.elementwise and #inputs > 0 then maps[command.number] = call end
    end
  end
  return calls
end

--- Returns the numbers of a group's commands, in rising order.
---@param group lugra.Group
---@return integer[]
local function commands_of(group)
  local commands = {}
  for i, call in ipairs(group) do
    commands[#group + 1 - i] = call.command
  end
  return commands
end

--- Returns a group as one formula. An array that an earlier member wrote is not loaded: the formula
--- uses that member's value.
---@param group lugra.Group
---@return lugra.Formula
---@return any[] args
local function formula_of(group)
  local fused, args, values = formula.new(), {}, {}
  for member = #group, 1, -1 do
    local call, inputs = group[member], {}
    local step = call.plan.step
    for i, value in ipairs(call.inputs) do
      inputs[i] = values[value]
      if not inputs[i] then
        table.insert(args, value)
        inputs[i] = fused:operand(step.names[i], #args, value, step.types[i])
        if gpu.type(value) == "array" then values[value] = inputs[i] end
      end
    end
    values[call.out] = fused:apply(step, inputs)
  end
  return fused, args
end

--- Returns the root and those maps that lead to it and can run at its position. The latest map is
--- tried first, so that it is known which commands between a map and the root are in the group.
---@param g lugra.Recorder
---@param root lugra.Call
---@param excluded table<lugra.Call, boolean>
---@return lugra.Group
local function grow_group(g, root, excluded)
  local group, candidates, newest = { root }, {}, root
  while #group < MAX_STEPS do
    for _, map in ipairs(newest.producers) do
      local may_vanish = map.out == root.out or g:users(map.out)
      if may_vanish and not (excluded[map] or map.grouped) then candidates[map] = true end
    end
    local call
    for other in pairs(candidates) do
      if not call or other.command > call.command then call = other end
    end
    if not call or root.command - call.command > MAX_DISTANCE then break end
    candidates[call] = nil
    table.insert(group, call)
    if g:joinable(commands_of(group)) then
      newest = call
    else
      excluded[table.remove(group)] = true
    end
  end
  return group
end

--- Counts, for each array, the calls of the group that use it.
---@param group lugra.Group
---@return table<lugra.Array, integer>
local function count_users(group)
  local users = {}
  for _, call in ipairs(group) do
    local seen = {}
    for _, value in ipairs { call.out, table.unpack(call.inputs) } do
      if gpu.type(value) == "array" and not seen[value] then
        users[value], seen[value] = (users[value] or 0) + 1, true
      end
    end
  end
  return users
end

--- Returns the latest member that must remain a kernel of its own, if there is one.
---@param g lugra.Recorder
---@param group lugra.Group
---@return lugra.Call?
local function find_unfusable(g, group)
  local root, users, fused = group[1], count_users(group), formula_of(group)
  local loaded = {}
  for _, operand in ipairs(fused.arrays) do
    loaded[operand.value] = true
  end

  for member = 2, #group do
    local call = group[member]
    -- A member's result is never stored. So the root must overwrite it, or only the group may use
    -- it. If the group also loads that array, a loop may carry it from one iteration to the next.
    local overwritten = call.out == root.out and root.plan.elementwise
    local private = g:users(call.out) == users[call.out] and not loaded[call.out]
    if not (overwritten or private) then return call end
    for array in pairs(users) do
      if array ~= call.out and array:overlap(call.out) then return call end
    end
    -- The fused kernel reads the member's inputs while it writes the root's result.
    for _, value in ipairs(call.inputs) do
      local overlap = loaded[value] and value:overlap(root.out)
      if overlap and not (overlap == "same" and root.plan.elementwise) then return call end
    end
  end

  local numbers = #fused.operands - #fused.arrays
  if #fused.arrays > MAX_ARRAYS or numbers > MAX_NUMBERS then return group[#group] end
end

---@param g lugra.Recorder
---@param root lugra.Call
---@return lugra.Group
local function group_of(g, root)
  local excluded = {}
  while true do
    local group = grow_group(g, root, excluded)
    local call = #group > 1 and find_unfusable(g, group)
    if not call then return group end
    excluded[call] = true
  end
end

---@param g lugra.Recorder
return function(g)
  local commands, _, handles = tags.take(g, MAX_DISTANCE)
  local calls = calls_of(commands)
  for i = #calls, 1, -1 do
    local root = calls[i]
    local group = root.grouped and {} or group_of(g, root)
    if #group > 1 then
      local fused, args = formula_of(group)
      local launch = root.plan.prepare(fused, root.out)
      g:offer(commands_of(group), function()
        launch(root.out, args)
      end)
    end
    for _, call in ipairs(group) do
      call.grouped = true
    end
  end
  for _, handle in pairs(handles) do
    handle:close()
  end
end
