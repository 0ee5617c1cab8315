-- Finds the plan of an earlier call with the same settings and layouts.
--
-- Plans hang in a tree with a level for each thing that they depend on. Finding one takes a few
-- table look-ups, and makes no string or other garbage.
local gpu = require "lugra"
local step = require "lugra.internal.step"

local math_type, next = math.type, next

-- A program that meets ever new shapes starts over at this size.
local MAX_BRANCHES = 1 << 14

local LEAF, NONE = {}, {}
local WEAK_KEYS = { __mode = "k" }
local KEYS = { string = true, boolean = true, number = true }

local plans = {}

local growing, branches = {}, 0

function growing.__index(node, key)
  if key == nil then return node[NONE] end
  local branch = setmetatable({}, key == LEAF and WEAK_KEYS or growing)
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

-- An array's layout never changes, and finding it here saves three calls into C.
local layouts = setmetatable({}, WEAK_KEYS)

---@param value any
---@return string? layout if it is an array
local function learn(value)
  if gpu.type(value) ~= "array" then return nil end
  local layout = value.layout
  layouts[value] = layout
  return layout
end

---@param node table
---@param args table
---@param out any
---@return table<lugra.Context, table> plans by context, with none the first time
---@return lugra.Context? context that of `out`, which kernels are made for, or else of any array
function plans.find(node, args, out)
  local layout = out ~= nil and (layouts[out] or learn(out))
  local array = layout and out or nil
  node = node[layout or out ~= nil]
  for name, value in next, args do
    layout = layouts[value]
    local kind = not layout and math_type(value)
    layout = layout or not kind and learn(value)
    array = array or layout and value
    node = node[name][layout or kind or step.kind(value)]
  end
  return node[LEAF], array and array.context or nil
end

return plans
