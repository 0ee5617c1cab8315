-- Chooses the tiles of a map whose arrays have no packs in common. kernels/ops/map_tiles.cuh has
-- the kernel, and explains the terms.
local walk = require "lugra.common.walk"

local ceil_div, VECTOR = walk.ceil_div, walk.VECTOR

local WARP, WORD, BANKS = 32, 4, 32
local SECTOR, LINE = 32, 128 -- the bytes that memory and the cache move at once
local MAX_SHARED = 48 << 10
local MAX_LINE_CELLS = 128 -- for one thread
local CANDIDATES = 3 -- sizes of tile that are compared

-- The estimate of a multiprocessor's time: for a warp to start, and to compute a cell; and what
-- memory moves for it meanwhile.
local STARTING_CYCLES, ARITHMETIC_CYCLES, BYTES_PER_CYCLE = 40, 1, 12

local OFTEN = 8 -- an array whose elements are each read so often stays in the cache

--- An array, as the tiles see it.
---@class lugra.TiledArray: lugra.Broadcast
---@field steps integer[] its strides in bytes, along the axes of the walk
---@field order integer[] the axes that it is not broadcast along, by rising stride
---@field written boolean
---@field cached boolean whether it is an index, or small enough to stay in the cache
---@field staged boolean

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
    array.cached = layout.bytes * OFTEN <= walk.count(axes) * layout.size and layout.bytes < 1 << 20
    arrays[i] = array
  end
  return arrays
end

--- Finds an array's runs in a tile.
---@param array lugra.TiledArray
---@param box integer[]
---@param staged boolean? whether they are copied as vectors. Each vector must then hold an element,
--- a result's runs have no gaps, and a run ends where
--- the threads across it would share a few banks of shared memory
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

-- ---- Tiles -------------------------------------------------------------------------------------

--- Estimates what a tile moves for each cell. A run wastes about a sector at each end.
---@param arrays lugra.TiledArray[]
---@param box integer[]
---@param sizes lugra.Tuning
---@return number traffic
---@return integer shared the bytes of the staged arrays
local function estimate(arrays, box, sizes)
  local traffic, shared = 0, 0
  for _, array in ipairs(arrays) do
    local span, runs = runs_of(array, box)
    local waste = 2 * SECTOR * math.max(1, span / sizes.long_run) * (array.written and 1.25 or 1)
    if array.staged or not array.cached then traffic = traffic + runs * (span + waste) end
    if array.staged then
      span, runs = runs_of(array, box, true)
      shared = shared + runs * (span + SECTOR)
    end
  end
  return traffic / product(box), shared
end

--- Shrinks a tile so that the last one along each axis is not nearly empty.
---@param axes lugra.Walk
---@param box integer[]
---@return integer[]
local function balance(axes, box)
  local even = {}
  for axis, each in ipairs(axes) do
    local quarter, count = math.max(box[axis] // 4, 1), ceil_div(each.extent, box[axis])
    even[axis] = count > 1 and ceil_div(each.extent, count * quarter) * quarter or each.extent
  end
  return even
end

--- Grows a tile by doubling it along the axis that saves the most traffic. Threads cover all of its
--- axes but one. This returns the sizes that it went through, the largest first.
---@param axes lugra.Walk
---@param arrays lugra.TiledArray[]
---@param sizes lugra.Tuning
---@return integer[][]
local function grow_boxes(axes, arrays, sizes)
  local boxes, box, bytes, block = {}, {}, 0, sizes.tile_block
  for axis = 1, #axes do
    box[axis] = 1
  end
  for _, array in ipairs(arrays) do
    bytes = math.max(bytes, array.cached and 0 or array.size)
  end
  local most_cells = math.min(block * MAX_LINE_CELLS, sizes.tile_bytes // bytes)
  most_cells = math.min(most_cells, math.max(walk.count(axes) // sizes.least_tiles, 4 * block))
  while true do
    table.insert(boxes, 1, balance(axes, box))
    local best, least = nil, math.huge
    for axis, each in ipairs(axes) do
      local old = box[axis]
      box[axis] = math.min(2 * old, each.extent)
      local traffic, shared = estimate(arrays, box, sizes)
      local cells = product(box)
      local fits = cells <= most_cells and shared <= sizes.tile_shared
      -- Of axes that save the same, the later ones come first: a stencil reuses its rows then.
      local tied = traffic < least * 1.0001 and axis == 2
      if box[axis] > old and fits and cells // math.max(table.unpack(box)) <= block then
        if tied or traffic < least * 0.9999 then
          best, least = axis, traffic
        end
      end
      box[axis] = old
    end
    if not best then return boxes end
    box[best] = math.min(2 * box[best], axes[best].extent)
  end
end

-- ---- Threads -----------------------------------------------------------------------------------

--- Lists ways to spread a block's threads over a tile.
---@param box integer[]
---@param block integer
---@return lugra.Placement[]
local function placements(box, block)
  local list, cells = {}, product(box)
  for line, length in ipairs(box) do
    local across = cells // length
    for _, line_first in ipairs(across <= block and { false, true } or {}) do
      local threads, strides = { table.unpack(box) }, {}
      threads[line] = math.min(length, 1 << walk.log2(block // across + 1) - 1)
      local stride = line_first and threads[line] or 1
      for axis, count in ipairs(threads) do
        strides[axis] = line_first and axis == line and 1 or stride
        if not (line_first and axis == line) then stride = stride * count end
      end
      table.insert(list, { line = line, threads = threads, strides = strides })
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
---@param axes lugra.Walk
---@param array lugra.TiledArray
---@param box integer[]
---@param placement lugra.Placement
---@return { cycles: integer, bytes: integer, alignment: integer, mask: integer, steps: integer[] }
local function footprint_of(axes, array, box, placement)
  local _, _, in_run = runs_of(array, box, array.staged)
  local best, bits = { mask = 0, bytes = 0 }, array.alignment | VECTOR
  for axis, step in ipairs(array.steps) do
    local repeats = box[axis] < axes[axis].extent and box[axis] or 0
    bits = bits | step * (in_run[axis] and repeats or 1)
    best.mask = best.mask | (in_run[axis] and 1 << axis - 1 or 0)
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
---@param axes lugra.Walk
---@param arrays lugra.TiledArray[]
---@param sizes lugra.Tuning
---@return { box: integer[], placement: lugra.Placement, footprints: table[], shared: integer }
local function choose(axes, arrays, sizes)
  local best, least, block = nil, math.huge, sizes.tile_block
  for rank, box in ipairs(grow_boxes(axes, arrays, sizes)) do
    if best and rank > CANDIDATES then break end
    local traffic = estimate(arrays, box, sizes)
    for _, placement in ipairs(placements(box, block)) do
      local footprints, shared, cycles = {}, 0, ARITHMETIC_CYCLES
      for i, array in ipairs(arrays) do
        local footprint = footprint_of(axes, array, box, placement)
        footprints[i], footprint.offset = footprint, shared
        shared, cycles = shared + footprint.bytes, cycles + footprint.cycles
      end
      local length = ceil_div(box[placement.line], placement.threads[placement.line])
      local warps = ceil_div(product(placement.threads), WARP)
      cycles = cycles * length * warps + STARTING_CYCLES * block / WARP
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
      if step == 0 and between > 8 << 20 then return true end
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

--- Orders the axes for the grid. Tiles that share sectors, or the elements of a broadcast array,
--- should run at about the same time.
---@param arrays lugra.TiledArray[]
---@param box integer[]
---@return integer[]
local function grid_order(arrays, box)
  local groups = { {}, {}, {} }
  for axis, extent in ipairs(box) do
    local group = extent > 1 and 2 or 3
    for _, array in ipairs(arrays) do
      if array.steps[axis] == 0 and array.bytes > 8 << 20 then group = 1 end
    end
    table.insert(groups[group], axis)
  end
  table.move(groups[2], 1, #groups[2], #groups[1] + 1, groups[1])
  return table.move(groups[3], 1, #groups[3], #groups[1] + 1, groups[1])
end

---@param axes lugra.Walk
---@param layouts lugra.Broadcast[] the output's first
---@param sizes lugra.Tuning
---@param fields lugra.Fields
---@return lugra.MapGeometry
function tiles.geometry(axes, layouts, sizes, fields)
  local arrays, block, registers = describe(axes, layouts), sizes.tile_block, 0
  for _, array in ipairs(arrays) do
    array.staged = should_stage(axes, array, sizes)
    registers = registers + (array.cached and 0 or ceil_div(array.size, WORD))
  end
  local chosen = choose(axes, arrays, sizes)
  local box, placement, footprints, shared =
    chosen.box, chosen.placement, chosen.footprints, chosen.shared

  local order, index, grid, line = grid_order(arrays, box), walk.index_type(axes), 1, nil
  for i, axis in ipairs(order) do
    local count = ceil_div(axes[axis].extent, box[axis])
    fields:add(index, axes[axis].extent, walk.reciprocal(count, index))
    fields:add(index, table.unpack(axes[axis].strides))
    grid, line = grid * count, axis == placement.line and i - 1 or line
  end

  local types, accesses, fetched = {}, {}, 0
  for i, footprint in ipairs(footprints) do
    local array, mask = arrays[i], 0
    for position, axis in ipairs(order) do
      mask = mask | (footprint.mask >> axis - 1 & 1) << position - 1
    end
    local span, runs = runs_of(array, box)
    local fetches = not (array.written or array.cached) and span >= SECTOR
    local path = array.staged and "staged" or fetches and "prefetched" or "direct"
    fetched = fetched + (fetches and span * runs or 0)
    accesses[i], types[i] =
      "tiled",
      ("lugra::footprint<lugra::path::%s, %d, %d, %d, %s>"):format(
        path,
        footprint.offset,
        footprint.alignment,
        mask,
        per_axis(footprint.steps, order)
      )
  end

  local length = box[placement.line] // placement.threads[placement.line]
  local most = math.max(math.min(sizes.tile_registers // registers, 8, length), 1)
  local unroll = most
  for candidate = ceil_div(most, 2), most do
    if length % candidate == 0 then unroll = candidate end
  end
  local ahead = shared > 0 and sizes.staged_prefetch or sizes.prefetch_distance
  local settings = {
    block,
    unroll,
    line,
    shared,
    fetched > 0 and ceil_div(ahead, 1 << walk.log2(fetched)) or 0,
    index,
    per_axis(box, order),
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
    block = block,
    resident = sizes.resident_tiles,
  }
end

return tiles
