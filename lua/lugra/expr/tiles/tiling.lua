-- Chooses a map's tiling: its box, the places of its threads, and its layout of shared memory. It
-- compares the choices by an estimate of the cycles that a multiprocessor takes for each cell.
local boxes = require "lugra.expr.tiles.boxes"
local layouts = require "lugra.operation.layout"
local tiled = require "lugra.expr.tiles.arrays"
local walk = require "lugra.common.walk"

local ceil_div, VECTOR, LINE, WARP = walk.ceil_div, walk.VECTOR, walk.LINE, walk.WARP

local WORD, BANKS, MAX_SHARED = 4, 32, 56 << 10 -- of a block's shared memory, so that four fit
local CANDIDATES = 3 -- boxes that are compared

-- The cycles for a warp to start, to start a line and to compute a cell, and the bytes that memory
-- moves for a multiprocessor in one cycle.
local STARTING_CYCLES, LINE_CYCLES, ARITHMETIC_CYCLES, BYTES_PER_CYCLE = 32, 8, 1, 12

--- The threads' places in a tile.
---@class lugra.Placement
---@field line integer the axis that each thread moves along
---@field threads integer[] on each axis
---@field strides integer[] of the threads' numbers

--- Where an array lies in a tile.
---@class lugra.Footprint
---@field in_run table<integer, true> the axes that its runs extend along
---@field steps integer[] as the kernel's footprint has them
---@field alignment integer of every run
---@field bytes integer of shared memory
---@field offset integer? in shared memory
---@field cycles integer for a warp's access

--- A tile's extents without its halo, its threads and its arrays.
---@class lugra.Tiling
---@field box integer[]
---@field placement lugra.Placement
---@field footprints lugra.Footprint[]
---@field shared integer bytes
---@field cost number

--- Spreads a block's threads over a tile, if they are enough.
---@param box integer[]
---@param block integer
---@param line integer
---@param columns integer the threads along a row, unless that is the line
---@param line_first boolean? whether neighbouring threads differ on the line, and not along a row
---@return lugra.Placement?
local function place(box, block, line, columns, line_first)
  local threads, strides = { columns, table.unpack(box, 2) }, {}
  threads[line] = 1
  local across = layouts.count(threads)
  if across > block then return nil end
  threads[line] = math.min(box[line], 1 << walk.log2(block // across + 1) - 1)
  local stride = line_first and threads[line] or 1
  for axis, count in ipairs(threads) do
    strides[axis] = line_first and axis == line and 1 or stride
    if not (line_first and axis == line) then stride = stride * count end
  end
  return { line = line, threads = threads, strides = strides }
end

--- Lists the ways to spread a block's threads over a tile. With a halo, all the cells of a thread's
--- line must be in rows of the same alignment.
---@param map lugra.TiledMap
---@param box integer[]
---@return lugra.Placement[]
local function placements(map, box)
  local block, out = map.sizes.tile_block, map.arrays[1]
  local list = { place(box, block, 1, box[1], false) }
  local alignment = boxes.with_halo(map, box) ~= box and map.halo * out.size or 1
  for line = 2, #box do
    local ways = { { columns = box[1] }, { columns = box[1], line_first = true } }
    if box[1] > WARP then table.insert(ways, { columns = WARP }) end
    for _, way in ipairs(box[line] > 1 and ways or {}) do
      local placement = place(box, block, line, way.columns, way.line_first)
      if placement and placement.threads[line] * out.steps[line] % alignment == 0 then
        table.insert(list, placement)
      end
    end
  end
  return list
end

--- Counts the cycles that the first warp takes to access an array: one for each line of the cache,
--- or for each word in the busiest bank of shared memory.
---@param placement lugra.Placement
---@param steps integer[] the array's strides in bytes
---@param shared boolean
---@return integer
local function cycles_of(placement, steps, shared)
  local seen, banks, cycles = {}, {}, 0
  for lane = 0, WARP - 1 do
    local address = 0
    for axis, step in ipairs(steps) do
      address = address + lane // placement.strides[axis] % placement.threads[axis] * step
    end
    local unit = address // (shared and WORD or LINE)
    if not seen[unit] then
      local bank = shared and unit % BANKS or 0
      seen[unit], banks[bank] = true, (banks[bank] or 0) + 1
      cycles = math.max(cycles, banks[bank])
    end
  end
  return cycles
end

--- Lays out a staged array in shared memory. Runs are far enough apart that no vector holds parts
--- of two.
---@param array lugra.TiledArray
---@param box integer[]
---@param alignment integer of every run
---@param padding integer bytes between runs, beyond those
---@return integer[] steps
---@return integer bytes
local function lay_out(array, box, alignment, padding)
  local span, _, in_run = tiled.runs_of(array, box, true)
  local steps, bytes = { table.unpack(array.steps) }, span + VECTOR - alignment
  for _, axis in ipairs(array.order) do
    if box[axis] > 1 and not in_run[axis] then
      steps[axis] = bytes + (steps[axis] - bytes) % VECTOR + padding
      bytes, padding = bytes + (box[axis] - 1) * steps[axis], 0
    end
  end
  return steps, ceil_div(bytes, VECTOR) * VECTOR
end

--- Describes where an array lies in a tile, for one placement of the threads.
---@param map lugra.TiledMap
---@param array lugra.TiledArray
---@param advance integer[] the tile's box
---@param placement lugra.Placement
---@return lugra.Footprint
local function footprint_of(map, array, advance, placement)
  local box = boxes.with_halo(map, advance)
  local _, _, in_run = tiled.runs_of(array, box, array.staged)
  local best, bits = { in_run = in_run, bytes = 0 }, array.alignment | VECTOR
  for axis, step in ipairs(array.steps) do
    local repeats = advance[axis] < map.axes[axis].extent and advance[axis] or 0
    bits = bits | step * (in_run[axis] and repeats or 1)
  end
  best.alignment = bits & -bits
  for padding = 0, array.staged and 2 * VECTOR or -1, VECTOR do
    local steps, bytes = lay_out(array, box, best.alignment, padding)
    local cycles = cycles_of(placement, steps, true)
    if cycles < (best.cycles or math.huge) then
      best.cycles, best.steps, best.bytes = cycles, steps, bytes
    end
  end
  if not array.staged then
    local weight = array.bytes == 0 and 0 or array.written and 3 or array.cached and 1 or 2
    best.cycles, best.steps = weight * cycles_of(placement, array.steps, false), {}
  end
  -- The kernel is compiled for these numbers, so it gets only those that it needs.
  for axis, step in ipairs(array.steps) do
    local known = in_run[axis] and step or best.steps[axis] or math.min(step, 1)
    best.steps[axis] = box[axis] > 1 and known or 0
  end
  return best
end

--- Chooses among the largest tiles, and the placements of threads in them.
---@param map lugra.TiledMap
---@param columns integer the least extent along the result's rows
---@return lugra.Tiling?
local function choose(map, columns)
  local best
  for rank, box in ipairs(boxes.grow(map, columns)) do
    if best and rank > CANDIDATES then break end
    local traffic = boxes.estimate(map, box)
    local entries, varies = tiled.table_of(map.arrays, map.tabled, boxes.with_halo(map, box))
    for _, placement in ipairs(placements(map, box)) do
      local footprints, shared, cycles = {}, 0, ARITHMETIC_CYCLES
      for i, array in ipairs(map.arrays) do
        local footprint = footprint_of(map, array, box, placement)
        footprints[i], footprint.offset = footprint, shared
        shared, cycles = shared + footprint.bytes, cycles + footprint.cycles
      end
      local line, threads = placement.line, placement.threads
      local lines = ceil_div(layouts.count(threads), WARP)
        * (line > 1 and ceil_div(box[1], threads[1]) or 1)
      cycles = (cycles * ceil_div(box[line], threads[line]) + LINE_CYCLES) * lines
        + STARTING_CYCLES * map.sizes.tile_block / WARP
      local cost = cycles / layouts.count(box) + traffic / BYTES_PER_CYCLE
      local fits = shared + entries * map.arrays[1].size <= MAX_SHARED
      if fits and not varies[line] and (not best or cost < best.cost) then
        best = {
          box = box,
          placement = placement,
          footprints = footprints,
          shared = shared,
          cost = cost,
        }
      end
    end
  end
  return best
end

---@param map lugra.TiledMap
---@return lugra.Tiling
return function(map)
  local best, row = assert(choose(map, 1)), map.axes[1].extent
  -- Whole rows would save every split sector, which growing by steps does not foresee.
  local whole_rows = map.misaligned and row <= map.sizes.tile_block and choose(map, row)
  return whole_rows and whole_rows.cost < best.cost and whole_rows or best
end
