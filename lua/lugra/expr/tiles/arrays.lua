-- How the arrays of a map lie in a tile, and which of them go through shared memory.
-- kernels/ops/map_tiles.cuh explains the terms.
local walk = require "lugra.common.walk"

local VECTOR, SECTOR, WARP, CACHE = walk.VECTOR, walk.SECTOR, walk.WARP, walk.CACHE

local OFTEN = 8 -- an array whose elements are each read so often stays in the cache
local NARROW = 4 -- bytes; a warp that steps by fewer moves too little with each instruction

--- An array, as the tiles see it.
---@class lugra.TiledArray: lugra.Broadcast
---@field steps integer[] its strides in bytes, along the axes of the walk
---@field order integer[] the axes that it is not broadcast along, by rising stride
---@field written boolean
---@field cached boolean whether it is an index, or small enough to stay in the cache
---@field staged boolean

local tiled = {}

--- Whether threads that follow the walk access an array in pieces of at least two sectors.
---@param axes lugra.Walk
---@param array lugra.TiledArray
---@return boolean
function tiled.is_coalesced(axes, array)
  local rank, cells = 0, 1
  for axis, step in ipairs(array.steps) do
    if step > 0 then
      rank = rank + 1
      if step > array.steps[array.order[rank]] then return false end
      if step * axes[axis].extent >= 2 * SECTOR then return true end
    end
    cells = cells * axes[axis].extent
    if cells >= WARP and rank == 0 and array.cached then return true end
  end
  return true
end

---@param axes lugra.Walk
---@param layouts lugra.Broadcast[]
---@return lugra.TiledArray[]
function tiled.describe(axes, layouts)
  local arrays = {}
  for i, layout in ipairs(layouts) do
    local array = setmetatable({ steps = {}, order = {} }, { __index = layout })
    for axis, each in ipairs(axes) do
      array.steps[axis] = each.strides[i] * layout.size
      if each.strides[i] > 0 then table.insert(array.order, axis) end
    end
    table.sort(array.order, function(a, b)
      return array.steps[a] < array.steps[b] or array.steps[a] == array.steps[b] and a < b
    end)
    array.cached = layout.bytes * OFTEN <= walk.count(axes) * layout.size
      and layout.bytes < CACHE // 2
    arrays[i] = array
  end
  return arrays
end

--- Finds an array's runs in a tile.
---@param array lugra.TiledArray
---@param box integer[]
---@param staged boolean? whether they are copied as vectors. Each vector must then hold an element,
--- a result's runs have no gaps, and a run ends where threads would share a few banks
---@return integer span the bytes of a run
---@return integer runs how many there are
---@return table<integer, true> axes those that a run extends along
function tiled.runs_of(array, box, staged)
  local span, runs, axes, gap =
    array.size, 1, {}, not staged and SECTOR - 1 or array.written and 0 or VECTOR - 1
  for _, axis in ipairs(array.order) do
    local step = array.steps[axis]
    local joins = runs == 1 and step <= span + gap and not (staged and step % SECTOR == 0)
    if joins and box[axis] > 1 then
      span, axes[axis] = span + (box[axis] - 1) * step, true
    else
      runs = runs * box[axis]
    end
  end
  return span, runs, axes
end

--- Decides whether an array goes through shared memory. That pays if a warp would otherwise access
--- it in scattered places, or in narrow elements.
---@param axes lugra.Walk
---@param array lugra.TiledArray
---@param sizes lugra.Tuning
---@return boolean
function tiled.should_stage(axes, array, sizes)
  local extents = {}
  for axis, each in ipairs(axes) do
    extents[axis] = each.extent
  end
  local span, step = tiled.runs_of(array, extents, true), array.steps[array.order[1]]
  if not (sizes.stages and step) or array.bytes == 0 then return false end
  if step >= SECTOR or array.written and span < SECTOR then return false end
  return not tiled.is_coalesced(axes, array) or step < NARROW and not array.cached
end

--- Counts the entries of a tile's table, and finds the axes that they vary along.
---@param arrays lugra.TiledArray[]
---@param tabled integer?
---@param box integer[]
---@return integer
---@return table<integer, boolean>
function tiled.table_of(arrays, tabled, box)
  local entries, varies = tabled and 256 or 0, {}
  for axis, extent in ipairs(box) do
    for i = 2, tabled and #arrays or 0 do
      varies[axis] = varies[axis] or i ~= tabled and extent > 1 and arrays[i].steps[axis] > 0
    end
    entries = entries * (varies[axis] and extent or 1)
  end
  return entries, varies
end

return tiled
