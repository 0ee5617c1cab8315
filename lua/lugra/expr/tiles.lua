-- Chooses the tiles of a map whose arrays have no packs in common. kernels/ops/map_tiles.cuh has
-- the kernel, and explains the terms.
local walk = require "lugra.common.walk"

local ceil_div, VECTOR = walk.ceil_div, walk.VECTOR

local WARP, WORD, BANKS = 32, 4, 32
local SECTOR, LINE = 32, 128 -- the bytes that memory and the cache move at once
local MAX_SHARED = 48 << 10
local CACHE = 8 << 20 -- bytes that a kernel may stream through L2 and still find there
local MAX_UNROLL = 8
local MAX_LINE_CELLS = 128 -- for one thread
local SPLIT_SECTOR = 160 -- bytes that could move in the time lost to a sector that blocks share
local CANDIDATES = 3 -- sizes of tile that are compared

-- The estimate of a multiprocessor's time: for a warp to start, to start a line and to compute a
-- cell; and what memory moves for it meanwhile.
local STARTING_CYCLES, LINE_CYCLES, ARITHMETIC_CYCLES, BYTES_PER_CYCLE = 32, 8, 1, 12

local OFTEN = 8 -- an array whose elements are each read so often stays in the cache

--- An array, as the tiles see it.
---@class lugra.TiledArray: lugra.Broadcast
---@field steps integer[] its strides in bytes, along the axes of the walk
---@field order integer[] the axes that it is not broadcast along, by rising stride
---@field written boolean
---@field cached boolean whether it is an index, or small enough to stay in the cache
---@field staged boolean

--- A map whose tiles are being chosen.
---@class lugra.TiledMap
---@field axes lugra.Walk
---@field arrays lugra.TiledArray[]
---@field sizes lugra.Tuning
---@field stages boolean whether any array is staged
---@field misaligned boolean whether the result's rows may start inside a sector
---@field halo integer the cells by which tiles overlap if they cut those rows

--- The threads' places in a tile.
---@class lugra.Placement
---@field line integer the axis that each thread moves along
---@field threads integer[] on each axis
---@field strides integer[] of the threads' numbers

local tiles = {}

---@param list integer[]
---@return integer
local function product(list)
  local count = 1
  for _, extent in ipairs(list) do
    count = count * extent
  end
  return count
end

-- ---- Arrays ------------------------------------------------------------------------------------

--- Whether threads that follow the walk access an array in pieces of at least two sectors.
---@param axes lugra.Walk
---@param array lugra.TiledArray
---@return boolean
local function is_coalesced(axes, array)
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
local function describe(axes, layouts)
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
local function runs_of(array, box, staged)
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
local function should_stage(axes, array, sizes)
  local extents = {}
  for axis, each in ipairs(axes) do
    extents[axis] = each.extent
  end
  local span, step = runs_of(array, extents, true), array.steps[array.order[1]]
  if not (sizes.stages and step) or array.bytes == 0 then return false end
  if step >= SECTOR or array.written and span < SECTOR then return false end
  local least = array.written and sizes.least_direct_store or sizes.least_direct_load
  return not is_coalesced(axes, array) or step < least and not array.cached
end

---@param axes lugra.Walk
---@param layouts lugra.Broadcast[]
---@param sizes lugra.Tuning
---@return lugra.TiledMap
local function new_map(axes, layouts, sizes)
  local arrays, results, stages = describe(axes, layouts), 0, false
  local out, bits = arrays[1], LINE
  for axis = 2, #axes do
    bits = bits | out.steps[axis]
  end
  local misaligned = out.steps[1] == out.size and (out.alignment < VECTOR or bits % SECTOR ~= 0)
  for _, array in ipairs(arrays) do
    array.staged = should_stage(axes, array, sizes)
    stages, results = stages or array.staged, results + (array.written and 1 or 0)
  end
  if misaligned and stages and sizes.stage_skewed then
    out.staged =
      should_stage(axes, out, setmetatable({ least_direct_store = 16 }, { __index = sizes }))
  end
  -- A halo costs only staged arrays anything. Several results would each need their own borders.
  local alignment = math.max(sizes.store_alignment, not stages and bits & -bits or 0)
  local halo = misaligned and results == 1 and sizes.store_alignment > 0 and alignment // out.size
    or 0
  return {
    axes = axes,
    arrays = arrays,
    sizes = sizes,
    stages = stages,
    misaligned = misaligned,
    halo = halo,
  }
end

-- ---- Tiles. A box has a tile's extents without its halo. ---------------------------------------

--- Returns the extents of a tile with its halo, if it can have one.
---@param map lugra.TiledMap
---@param box integer[]
---@return integer[]
local function with_halo(map, box)
  local fits = map.halo > 0 and box[1] % map.halo == 0 and box[1] + map.halo < map.axes[1].extent
  return fits and { box[1] + map.halo, table.unpack(box, 2) } or box
end

--- Estimates what a tile moves for each cell. A run wastes about a sector at each end.
---@param map lugra.TiledMap
---@param box integer[]
---@return number traffic
---@return integer shared the bytes of the staged arrays
local function estimate(map, box)
  local traffic, shared, window = 0, 0, with_halo(map, box)
  for i, array in ipairs(map.arrays) do
    local short = box[1] * array.size < map.sizes.long_run
    local span, runs = runs_of(array, array.staged and i > 1 and short and window or box)
    local waste = 2 * SECTOR * math.max(1, span / map.sizes.long_run)
    if i == 1 and map.misaligned then
      waste = waste + SPLIT_SECTOR * (window == box and 1 or box[1] / map.axes[1].extent)
    end
    if array.staged or not array.cached then
      traffic = traffic + runs * (span + waste * (array.written and 1.25 or 1))
    end
    if array.staged then
      span, runs = runs_of(array, window, true)
      shared = shared + runs * (span + SECTOR)
    end
  end
  return traffic / product(box), shared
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
  local rows = product(box) // box[1]
  return rows <= block or rows // math.max(table.unpack(box, 2)) * math.min(box[1], WARP) <= block
end

--- Grows a tile along the axis that saves the most traffic: by doubling, and at last by a half.
--- This returns the sizes that it went through, the largest first.
---@param map lugra.TiledMap
---@return integer[][]
local function grow_boxes(map)
  local axes, sizes, boxes, box, bytes = map.axes, map.sizes, {}, {}, 0
  for axis = 1, #axes do
    box[axis] = 1
  end
  for _, array in ipairs(map.arrays) do
    bytes = math.max(bytes, array.cached and 0 or array.size)
  end
  local block = sizes.tile_block
  local most_cells = math.min(
    block * MAX_LINE_CELLS,
    (map.stages and sizes.staged_tile_bytes or sizes.tile_bytes) // bytes,
    math.max(walk.count(axes) // sizes.least_tiles, 4 * block)
  )
  local function grow(halves)
    local best, extent, least = nil, nil, math.huge
    for axis, each in ipairs(axes) do
      local old = box[axis]
      box[axis] = math.min(old * halves // 2, each.extent)
      local traffic, shared = estimate(map, box)
      local fits = product(box) <= most_cells and shared <= sizes.tile_shared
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
    table.insert(boxes, 1, balance(map, box))
  until not grow(4)
  if map.stages and grow(3) then table.insert(boxes, 1, balance(map, box)) end
  return boxes
end

-- ---- Threads -----------------------------------------------------------------------------------

--- Spreads a block's threads over a tile, if they are enough.
---@param box integer[]
---@param block integer
---@param line integer
---@param columns integer the threads along a row, unless that is the line
---@param line_first boolean whether neighbouring threads differ on the line, and not along a row
---@return lugra.Placement?
local function place(box, block, line, columns, line_first)
  local threads, strides = { columns, table.unpack(box, 2) }, {}
  threads[line] = 1
  local across = product(threads)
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
  local alignment = with_halo(map, box) ~= box and map.halo * out.size or 1
  for line = 2, #box do
    local ways = { { box[1], false }, { box[1], true }, box[1] > WARP and { WARP, false } or nil }
    for _, way in ipairs(box[line] > 1 and ways or {}) do
      local placement = place(box, block, line, table.unpack(way))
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
  local span, _, in_run = runs_of(array, box, true)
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
---@return { cycles: integer, bytes: integer, alignment: integer, in_run: table, steps: integer[] }
local function footprint_of(map, array, advance, placement)
  local box = with_halo(map, advance)
  local _, _, in_run = runs_of(array, box, array.staged)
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

--- Chooses among the largest tiles, and the placements of threads in them, by an estimate of the
--- cycles for each cell.
---@param map lugra.TiledMap
---@return { box: integer[], placement: lugra.Placement, footprints: table[], shared: integer }
local function choose(map)
  local best, least = nil, math.huge
  for rank, box in ipairs(grow_boxes(map)) do
    if best and rank > CANDIDATES then break end
    local traffic = estimate(map, box)
    for _, placement in ipairs(placements(map, box)) do
      local footprints, shared, cycles = {}, 0, ARITHMETIC_CYCLES
      for i, array in ipairs(map.arrays) do
        local footprint = footprint_of(map, array, box, placement)
        footprints[i], footprint.offset = footprint, shared
        shared, cycles = shared + footprint.bytes, cycles + footprint.cycles
      end
      local line, threads = placement.line, placement.threads
      local lines = ceil_div(product(threads), WARP)
        * (line > 1 and ceil_div(box[1], threads[1]) or 1)
      cycles = (cycles * ceil_div(box[line], threads[line]) + LINE_CYCLES) * lines
        + STARTING_CYCLES * map.sizes.tile_block / WARP
      local cost = cycles / product(box) + traffic / BYTES_PER_CYCLE
      if cost < least and shared < MAX_SHARED - VECTOR then
        best, least =
          { box = box, placement = placement, footprints = footprints, shared = shared }, cost
      end
    end
  end
  return assert(best)
end

-- ---- Kernels -----------------------------------------------------------------------------------

--- Whether a warp that follows the walk would use little of the sectors that it reads of some
--- array, or blocks that are far apart would each read the same large array.
---@param axes lugra.Walk
---@param layouts lugra.Broadcast[]
---@return boolean
function tiles.save_traffic(axes, layouts)
  for _, array in ipairs(describe(axes, layouts)) do
    if array.bytes > 0 and not is_coalesced(axes, array) then return true end
    local between = array.size -- the bytes that are read before an element is read again
    for axis, step in ipairs(array.bytes > 0 and array.steps or {}) do
      if step == 0 and between > CACHE then return true end
      between = between * (step > 0 and axes[axis].extent or 1)
    end
  end
  return false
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
--- the same time. They may share sectors and pages, or the elements of a broadcast array.
---@param map lugra.TiledMap
---@param box integer[]
---@return integer[]
local function grid_order(map, box)
  local order, distances = {}, {}
  for axis, extent in ipairs(box) do
    order[axis], distances[axis] = axis, math.huge
    for _, array in ipairs(map.arrays) do
      local distance = array.steps[axis] * extent * (array.written and 1 or map.sizes.favour_out)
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

--- How many cells a thread loads at once: if possible, a number that divides its line.
---@param map lugra.TiledMap
---@param length integer of a line
---@return integer
local function choose_unroll(map, length)
  local registers = 0
  for _, array in ipairs(map.arrays) do
    registers = registers + (array.cached and 0 or ceil_div(array.size, WORD))
  end
  local most = math.max(math.min(map.sizes.tile_registers // registers, MAX_UNROLL, length), 1)
  for unroll = most, ceil_div(most, 2), -1 do
    if length % unroll == 0 then return unroll end
  end
  return most
end

---@param axes lugra.Walk
---@param layouts lugra.Broadcast[] the output's first
---@param sizes lugra.Tuning
---@param fields lugra.Fields
---@return lugra.MapGeometry
function tiles.geometry(axes, layouts, sizes, fields)
  local map = new_map(axes, layouts, sizes)
  local chosen = choose(map)
  local box, placement = chosen.box, chosen.placement
  local order, index, grid, positions = grid_order(map, box), walk.index_type(axes), 1, {}
  for i, axis in ipairs(order) do
    local count = ceil_div(axes[axis].extent, box[axis])
    fields:add(index, axes[axis].extent, walk.reciprocal(count, index))
    fields:add(index, table.unpack(axes[axis].strides))
    grid, positions[axis] = grid * count, i - 1
  end

  local types, accesses, fetched = {}, {}, 0
  for i, footprint in ipairs(chosen.footprints) do
    local array, mask = map.arrays[i], 0
    for axis in pairs(footprint.in_run) do
      mask = mask | 1 << positions[axis]
    end
    local span, runs = runs_of(array, box)
    local fetches = not (array.written or array.cached) and span >= SECTOR
    local path = array.staged and "staged" or fetches and "prefetched" or "direct"
    local settings =
      { path, footprint.offset, footprint.alignment, mask, per_axis(footprint.steps, order) }
    accesses[i], types[i] =
      "tiled", ("lugra::footprint<lugra::path::%s>"):format(table.concat(settings, ", "))
    fetched = math.max(fetched, fetches and span * runs or 0)
  end

  -- What all running blocks prefetch must fit in the cache, so large tiles do without.
  local prefetches = fetched > 0 and fetched <= sizes.most_prefetched
  local unroll = choose_unroll(map, box[placement.line] // placement.threads[placement.line])
  local window = with_halo(map, box)
  local settings = {
    sizes.tile_block,
    unroll,
    positions[placement.line],
    positions[1],
    window[1] - box[1],
    chosen.shared,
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
  }
end

return tiles
