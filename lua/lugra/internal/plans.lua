-- Finds the plan of an earlier call with the same settings and layouts.
--
-- Plans hang in a tree with a level for each thing that they depend on. Finding one takes a few
-- table look-ups, and makes no string or other garbage.
local gpu = require "lugra"
local step = require "lugra.internal.step"

local gpu_type, math_type, next = gpu.type, math.type, next

-- A program that meets ever new shapes starts over at this size.
local MAX_BRANCHES = 1 << 14

local LEAF, NONE = {}, {}
local BY_CONTEXT = { __mode = "k" }
local KEYS = { string = true, boolean = true, number = true }

local plans = {}

local growing, branches = {}, 0

function growing.__index(node, key)
  if key == nil then return node[NONE] end
  local branch = setmetatable({}, key == LEAF and BY_CONTEXT or growing)
  -- Any other key is a mistake, which making the plan reports.
  local plain = KEYS[type(key)] and key == key
  if plain or key == LEAF or key == NONE then node[key] = branch end
  branches = branches + 1
  if branches > MAX_BRANCHES then
    plans.tree, branches = setmetatable({}, growing), 0
  end
  return branch
end

--- Index it with an operation's name and then each of its settings, to get a node for plans.find.
--- A setting may be nil.
plans.tree = setmetatable({}, growing)

---@param node table
---@param args table
---@param out any
---@return table<lugra.Context, table> plans by context, with none the first time
---@return lugra.Context? context that of an array, if there is one
function plans.find(node, args, out)
  local array
  if out == nil then
    node = node[false]
  elseif gpu_type(out) == "array" then
    node, array = node[out.layout], out
  else
    node = node[true]
  end
  for name, value in next, args do
    local key = math_type(value)
    if key then
      node = node[name][key]
    elseif gpu_type(value) == "array" then
      node, array = node[name][value.layout], value
    else
      node = node[name][step.kind(value)]
    end
  end
  return node[LEAF], array and array.context
end

return plans
