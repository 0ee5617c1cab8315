-- Finds the extents that are worth trying for a map's tiles. A box has a tile's extent on each axis
-- of the walk, without its halo.
local layouts = require "lugra.operation.layout"
local tiled = require "lugra.expr.tiles.arrays"
local walk = require "lugra.common.walk"

local ceil_div, SECTOR, WARP = walk.ceil_div, walk.SECTOR, walk.WARP

local MAX_LINE_CELLS = 128 -- for one thread

-- The bytes that could move in the time lost to a sector that two blocks write, and in the time to
-- compute an entry of a table.
local SPLIT_SECTOR, ENTRY_BYTES = 160, 8

local boxes = {}

--- A tile gains nothing from runs of more bytes.
boxes.LONG_RUN = 1024

--- Returns the extents of a tile with its halo, if it can have one.
---@param map lugra.TiledMap
---@param box integer[]
---@return integer[]
function boxes.with_halo(map, box)
  local fits = map.halo > 0 and box[1] % map.halo == 0 and box[1] + map.halo < map.axes[1].extent
  return fits and { box[1] + map.halo, table.unpack(box, 2) } or box
end

--- Estimates what a tile moves for each cell. A run wastes about a sector at each end.
---@param map lugra.TiledMap
---@param box integer[]
---@return number traffic
---@return integer shared the bytes of the staged arrays
function boxes.estimate(map, box)
  local window = boxes.with_halo(map, box)
  local entries = tiled.table_of(map.arrays, map.tabled, window)
  local traffic, shared = entries * ENTRY_BYTES, entries * map.arrays[1].size
  for i, array in ipairs(map.arrays) do
    local short = box[1] * array.size < boxes.LONG_RUN
    local span, runs = tiled.runs_of(array, array.staged and i > 1 and short and window or box)
    local waste = 2 * SECTOR * math.max(1, span / boxes.LONG_RUN)
    if i == 1 and map.misaligned then
      waste = waste + SPLIT_SECTOR * (window == box and 1 or box[1] / map.axes[1].extent)
    end
    if array.staged or not array.cached then
      traffic = traffic + runs * (span + waste * (array.written and 1.25 or 1))
    end
    if array.staged then
      span, runs = tiled.runs_of(array, window, true)
      shared = shared + runs * (span + SECTOR)
    end
  end
  return traffic / layouts.count(box), shared
end

--- Shrinks a tile so that the last one along each axis is not nearly empty.
---@param map lugra.TiledMap
---@param box integer[]
---@return integer[]
local function balance(map, box)
  local even = {}
  for axis, each in ipairs(map.axes) do
    local unit =
      math.max(1 << walk.log2(box[axis]) >> 2, axis == 1 and math.min(map.halo, box[1]) or 1, 1)
    local count = ceil_div(each.extent, box[axis])
    even[axis] = count > 1 and math.min(ceil_div(each.extent, count * unit) * unit, box[axis])
      or each.extent
  end
  return even
end

--- Whether threads can cover a tile. They span all its axes but their line and the rows.
---@param box integer[]
---@param block integer
---@return boolean
local function is_coverable(box, block)
  local rows = layouts.count(box) // box[1]
  return rows <= block or rows // math.max(table.unpack(box, 2)) * math.min(box[1], WARP) <= block
end

--- Grows a tile along the axis that saves the most traffic: by doubling, and at last by a half.
--- This returns the sizes that it went through, the largest first.
---@param map lugra.TiledMap
---@param columns integer the extent along the result's rows to start from
---@return integer[][]
function boxes.grow(map, columns)
  local axes, sizes, grown, box, bytes = map.axes, map.sizes, {}, {}, 0
  for axis = 1, #axes do
    box[axis] = axis == 1 and columns or 1
  end
  local large = 0
  for _, array in ipairs(map.arrays) do
    large = large + (array.cached and 0 or 1)
    bytes = math.max(bytes, array.cached and 0 or array.size)
  end
  local block = sizes.tile_block
  local staged_bytes = sizes.staged_tile_bytes * (large > 2 and 2 or 1)
  local most_bytes = map.tabled and sizes.tabled_tile_bytes
    or map.stages and staged_bytes
    or sizes.tile_bytes
  local share = math.max(walk.count(axes) // sizes.least_tiles, 4 * block)
  local most_cells = math.min(block * MAX_LINE_CELLS, most_bytes // bytes, share)
  local function grow(halves)
    local best, extent, least = nil, nil, math.huge
    for axis, each in ipairs(axes) do
      local old = box[axis]
      box[axis] = math.min(old * halves // 2, each.extent)
      local traffic, shared = boxes.estimate(map, box)
      local fits = layouts.count(box) <= most_cells and shared <= sizes.tile_shared
      -- If it saves as much, a tile takes more rows, which a stencil reuses.
      local better = traffic < least * (axis == 2 and 1.0001 or 0.9999)
      if box[axis] > old and fits and better and is_coverable(box, block) then
        best, extent, least = axis, box[axis], traffic
      end
      box[axis] = old
    end
    if best then box[best] = extent end
    return best
  end
  repeat
    table.insert(grown, 1, balance(map, box))
  until not grow(4)
  if map.stages and grow(3) then table.insert(grown, 1, balance(map, box)) end
  return grown
end

return boxes
