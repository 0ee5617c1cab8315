-- Plans a map whose arrays have no packs in common. kernels/ops/map_tiles.cuh has the kernel, and
-- explains the terms.
local boxes = require "lugra.expr.tiles.boxes"
local choose_tiling = require "lugra.expr.tiles.tiling"
local tiled = require "lugra.expr.tiles.arrays"
local walk = require "lugra.common.walk"

local ceil_div, VECTOR, SECTOR, CACHE = walk.ceil_div, walk.VECTOR, walk.SECTOR, walk.CACHE

local MAX_THREADS, ALL_SHARED = 2048, 228 << 10 -- of a multiprocessor
local MAX_UNROLL, REGISTERS = 8, 24 -- the registers hold a thread's elements

--- A map whose tiles are being chosen.
---@class lugra.TiledMap
---@field axes lugra.Walk
---@field arrays lugra.TiledArray[]
---@field sizes lugra.Tuning
---@field stages boolean whether any array is staged
---@field misaligned boolean whether the result's rows may start inside a sector
---@field tabled integer? the array of bytes that cells are looked up by, if there is a table
---@field halo integer the cells by which tiles overlap if they cut those rows

local tiles = {}

--- Whether a warp that follows the walk would use little of the sectors that it reads of some
--- array, or blocks that are far apart would each read the same large array.
---@param axes lugra.Walk
---@param layouts lugra.Broadcast[]
---@return boolean
function tiles.save_traffic(axes, layouts)
  for _, array in ipairs(tiled.describe(axes, layouts)) do
    if array.bytes > 0 and not tiled.is_coalesced(axes, array) then return true end
    local between = array.size -- the bytes that are read before an element is read again
    for axis, step in ipairs(array.bytes > 0 and array.steps or {}) do
      if step == 0 and between > CACHE then return true end
      between = between * (step > 0 and axes[axis].extent or 1)
    end
  end
  return false
end

--- Finds the only large input, if it has bytes and the others vary so little that a table pays.
---@param axes lugra.Walk
---@param layouts lugra.Broadcast[]
---@return integer?
function tiles.tabled_array(axes, layouts)
  local arrays, found = tiled.describe(axes, layouts), nil
  for i = 2, #arrays do
    local array = arrays[i]
    if array.written or not array.cached and (found or array.size > 1) then return nil end
    if not array.cached then found = i end
  end
  if not found or (arrays[found].steps[arrays[found].order[1]] or SECTOR) >= VECTOR then
    return nil
  end
  -- A tile spans the axes that are short in memory, in the result or in the bytes.
  local box = {}
  for axis, each in ipairs(axes) do
    local near = math.min(arrays[1].steps[axis] // arrays[1].size, arrays[found].steps[axis]) < 1024
    box[axis] = near and each.extent or 1
  end
  return tiled.table_of(arrays, found, box) <= 4 * 256 and found or nil
end

---@param axes lugra.Walk
---@param layouts lugra.Broadcast[]
---@param sizes lugra.Tuning
---@param tabled integer?
---@return lugra.TiledMap
local function new_map(axes, layouts, sizes, tabled)
  local arrays, results, stages = tiled.describe(axes, layouts), 0, false
  local out, bits = arrays[1], walk.LINE
  for axis = 2, #axes do
    bits = bits | out.steps[axis]
  end
  local misaligned = out.steps[1] == out.size and (out.alignment < VECTOR or bits % SECTOR ~= 0)
  for i, array in ipairs(arrays) do
    array.staged = tiled.should_stage(axes, array, sizes)
    if tabled then array.staged = i == tabled end -- a table keeps shared memory busy enough
    stages, results = stages or array.staged, results + (array.written and 1 or 0)
  end
  -- Warps that store short misaligned rows directly would share many sectors.
  local row = axes[1].extent * out.size
  local dense = out.bytes == out.steps[#axes] * axes[#axes].extent
  if
    misaligned
    and sizes.stages
    and row >= SECTOR
    and row < 2 * boxes.LONG_RUN
    and (stages or not dense)
  then
    out.staged, stages = true, true
  end
  -- A halo costs only staged arrays anything. Several results would each need their own borders.
  local alignment = math.max(SECTOR, not stages and bits & -bits or 0)
  -- Transposed bytes would lose more to bank conflicts than they gain.
  local turns_bytes = out.size == 1 and tiles.save_traffic(axes, layouts)
  local halo = misaligned
      and results == 1
      and sizes.stages
      and not turns_bytes
      and alignment // out.size
    or 0
  return {
    axes = axes,
    arrays = arrays,
    sizes = sizes,
    stages = stages,
    misaligned = misaligned,
    halo = halo,
    tabled = tabled,
  }
end

---@param list integer[]
---@param order integer[]
---@return string
local function per_axis(list, order)
  local items = {}
  for i, axis in ipairs(order) do
    items[i] = list[axis]
  end
  return ("lugra::per_axis<%s>"):format(table.concat(items, ", "))
end

--- Orders the axes for the grid, so that tiles that are near each other in some array run at about
--- the same time. They may share sectors and pages, or the elements of a broadcast array. An axis
--- of few tiles delays the others least, and the result counts for more than the inputs.
---@param map lugra.TiledMap
---@param box integer[]
---@return integer[]
local function grid_order(map, box)
  local order, distances = {}, {}
  for axis, extent in ipairs(box) do
    local short = map.axes[axis].extent <= 8 * extent
    order[axis], distances[axis] = axis, math.huge
    for _, array in ipairs(map.arrays) do
      local distance = array.steps[axis] * extent * (short and 1 or array.written and 4 or 16)
      if array.bytes > CACHE or distance > 0 and not array.cached then
        distances[axis] = math.min(distances[axis], distance)
      end
    end
  end
  table.sort(order, function(a, b)
    return distances[a] < distances[b] or distances[a] == distances[b] and a < b
  end)
  return order
end

--- Whether an array is a result in which many sectors are written only in part. Long stepped
--- rows do not count, as there one warp writes each sector, which needs no prefetch.
---@param map lugra.TiledMap
---@param array lugra.TiledArray
---@param box integer[]
---@return boolean
local function has_many_gaps(map, array, box)
  local step = array.steps[1]
  if box[1] * step >= 2 * walk.LINE and map.axes[1].extent * step >= 2 * boxes.LONG_RUN then
    return false
  end
  local solid = array.size
  for _, axis in ipairs(array.order) do
    if array.steps[axis] ~= solid then break end
    solid = solid * map.axes[axis].extent
  end
  return array.written and solid < 2 * walk.LINE and solid % SECTOR ~= 0
end

--- How many cells a thread loads at once: if possible, a number that divides its line.
---@param map lugra.TiledMap
---@param length integer of a line
---@return integer
local function choose_unroll(map, length)
  local registers = 0
  for _, array in ipairs(map.arrays) do
    registers = registers + (array.cached and 0 or ceil_div(array.size, 4))
  end
  local most = math.max(math.min(REGISTERS // registers, MAX_UNROLL, length), 1)
  for unroll = most, ceil_div(most, 2), -1 do
    if length % unroll == 0 then return unroll end
  end
  return most
end

---@param axes lugra.Walk
---@param layouts lugra.Broadcast[] the output's first
---@param sizes lugra.Tuning
---@param fields lugra.Fields
---@param tabled integer? from `tiles.tabled_array`
---@return lugra.MapGeometry
function tiles.geometry(axes, layouts, sizes, fields, tabled)
  local map = new_map(axes, layouts, sizes, tabled)
  local chosen = choose_tiling(map)
  local box, placement = chosen.box, chosen.placement
  local order, index, grid, positions = grid_order(map, box), walk.index_type(axes), 1, {}
  for i, axis in ipairs(order) do
    local count = ceil_div(axes[axis].extent, box[axis])
    fields:add(index, axes[axis].extent, walk.reciprocal(count, index))
    fields:add(index, table.unpack(axes[axis].strides))
    grid, positions[axis] = grid * count, i - 1
  end

  local types, accesses, fetched, ragged = {}, {}, 0, false
  for i, footprint in ipairs(chosen.footprints) do
    local array, mask = map.arrays[i], 0
    for axis in pairs(footprint.in_run) do
      mask = mask | 1 << positions[axis]
    end
    local span, runs = tiled.runs_of(array, box)
    local fetches = not (array.written or array.cached) and span >= SECTOR
    local path = array.staged and "staged"
      or (fetches or has_many_gaps(map, array, box)) and "prefetched"
      or "direct"
    local settings =
      { path, footprint.offset, footprint.alignment, mask, per_axis(footprint.steps, order) }
    accesses[i], types[i] =
      "tiled", ("lugra::footprint<lugra::path::%s>"):format(table.concat(settings, ", "))
    local bytes = fetches and span * runs or 0
    ragged = ragged or fetches and span < boxes.LONG_RUN and footprint.alignment < VECTOR
    fetched = array.staged and fetched + bytes or math.max(fetched, bytes)
  end

  local resident = math.min(MAX_THREADS // sizes.tile_block, ALL_SHARED // (chosen.shared + 1024))
  -- What all running blocks prefetch must fit in the cache, so large tiles do without. So do short
  -- misaligned runs, as a prefetch takes whole lines.
  local prefetches = fetched > 0 and not ragged and fetched * resident <= sizes.most_prefetched
  local unroll = choose_unroll(map, box[placement.line] // placement.threads[placement.line])
  local window = boxes.with_halo(map, box)
  local settings = {
    sizes.tile_block,
    unroll,
    positions[placement.line],
    positions[1],
    window[1] - box[1],
    (tabled or 1) - 1,
    prefetches and sizes.prefetch_distance >> walk.log2(fetched) or 0,
    index,
    per_axis(window, order),
    per_axis(placement.threads, order),
    per_axis(placement.strides, order),
    table.concat(types, ", "),
  }
  return {
    header = "map_tiles",
    struct = ("tiling<%s>"):format(table.concat(settings, ", ")),
    width = 1 << walk.log2(unroll),
    accesses = accesses,
    grid = grid,
    block = sizes.tile_block,
    resident = sizes.resident_tiles,
    shared = chosen.shared,
  }
end

return tiles
