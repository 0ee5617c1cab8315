-- Collects independent groups of maps into *bundles*. A bundle is one launch, in which each group
-- has its own blocks.
--
-- A launch starts once all its parts may start, and ends when all have ended. So a bundle could
-- make work wait that would have overlapped. Groups are bundled only where that cannot happen:
-- - Small groups that the same commands wait for, or that wait for the same commands.
-- - A tiny group, with a neighbour that already waits for all that it waits for, and that already
--   holds up all that it holds up.
local groups = require "lugra.fusion.groups"
local layouts = require "lugra.operation.layout"

-- A group is small or tiny if it takes at most the time of this many empty launches.
local SMALL, TINY = 6, 1.1
local MAX_PARTS = 32
local FEW_ELEMENTS = 1 << 16
local NEIGHBOURS = 8 -- on each side of a tiny group

--- Returns the set of the groups and fixed commands that a group conflicts with, on one side.
---@param group lugra.Group
---@param side "before"|"after"
---@return table<integer, boolean> by position
local function conflicts(group, side)
  local positions = {}
  for _, command in ipairs(group.commands) do
    for _, other in ipairs(command[side]) do
      if other.group ~= group then
        positions[other.group and other.group.position or other.number] = true
      end
    end
  end
  return positions
end

--- Whether a stage would be faster in tiles, which a bundle cannot use.
---@param design lugra.Design
---@return boolean
local function needs_tiles(design)
  local space, gaps = design.early.space, false
  for _, list in ipairs { design.reads, design.early.stores } do
    for _, each in ipairs(list) do
      gaps = gaps or each.map ~= nil and (each.map.strides[#space] or 0) > each.map.slot.size
    end
  end
  return gaps and layouts.count(space) > FEW_ELEMENTS
end

--- Whether a group is a bundle or has only maps, and none of its parts takes longer than `limit`.
---@param group lugra.Group
---@param limit number in launches
---@return boolean
local function is_maps(group, limit)
  for _, part in ipairs(group.parts or { group }) do
    local design = groups.design(part)
    if not design or design.late or design.copies_bytes or part.launches > limit then
      return false
    end
    if needs_tiles(design) then return false end
  end
  return true
end

--- Makes one bundle of two groups, if they can move to one position.
---@param a lugra.Group
---@param b lugra.Group
---@return lugra.Group?
local function join(a, b)
  local first, second = a.parts or { a }, b.parts or { b }
  local bundle = #first + #second <= MAX_PARTS and groups.unite { a, b }
  if not bundle then return nil end
  bundle.parts = table.move(second, 1, #second, #first + 1, { table.unpack(first) })
  groups.adopt(bundle)
  return bundle
end

--- Bundles the small groups that have the same conflicts on one side. Such groups cannot depend on
--- each other.
---@param list lugra.Group[]
---@param side "before"|"after"
local function join_alike(list, side)
  local keys, open = {}, {}
  for i, group in ipairs(list) do
    local positions = {}
    for position in pairs(conflicts(group, side)) do
      table.insert(positions, position)
    end
    table.sort(positions)
    keys[i] = group.commands[1].region .. ":" .. table.concat(positions, " ")
  end
  for i, group in ipairs(list) do
    local key = keys[i]
    if is_maps(group, SMALL) then open[key] = open[key] and join(open[key], group) or group end
  end
end

--- Whether `host` has every conflict that `group` has, and the two have none with each other.
---@param host lugra.Group
---@param group lugra.Group
---@return boolean
local function covers(host, group)
  for _, side in ipairs { "before", "after" } do
    local own = conflicts(host, side)
    for position in pairs(conflicts(group, side)) do
      if not own[position] then return false end
    end
  end
  return true
end

--- Puts a tiny group into a neighbour's launch: as a part of a bundle, or into the late stage of a
--- reduction that has as many results.
---@param list lugra.Group[]
---@param at integer the tiny group's place in the list
local function join_neighbour(list, at)
  local tiny = list[at]
  for step = 2, 2 * NEIGHBOURS + 1 do
    local near = list[at + step // 2 * (step % 2 == 0 and -1 or 1)]
    local host = near and near.commands[1].group
    if host and covers(host, tiny) then
      if is_maps(host, math.huge) and join(host, tiny) then return end
      if not (host.parts or tiny.parts) and groups.merge { host, tiny } then return end
    end
  end
end

---@param commands lugra.Command[]
return function(commands)
  join_alike(groups.of(commands), "after")
  join_alike(groups.of(commands), "before")
  local list = groups.of(commands)
  for at, group in ipairs(list) do
    if group.commands[1].group == group and is_maps(group, TINY) then join_neighbour(list, at) end
  end
end
