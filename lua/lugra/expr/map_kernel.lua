-- The kernel of a map and its geometry. kernels/ops/map.cuh explains the terms.
local formula = require "lugra.expr.formula"
local tuning = require "lugra.common.sizes"
local walk = require "lugra.common.walk"

--- How a kernel divides the output among its threads.
---@class lugra.MapGeometry
---@field struct string
---@field width integer
---@field accesses lugra.Access[]
---@field aligned boolean? whether every pack starts at a multiple of the width
---@field grid integer
---@field block integer
---@field resident integer?

local ceil_div = walk.ceil_div

local MAX_UNROLL = 8
local WORD = 4 -- the bytes of a register, and of a bank of shared memory

-- A transposed input is read in tiles only from this size. Below it, the cache keeps the parts of
-- each line that a block has not used yet.
local LEAST_COLUMNS, LEAST_ELEMENTS = 17, 1024

-- A block that works on a tile idles at its barriers, so several should run at once. There is room
-- for that if the inputs of one element take at most FEW_REGISTERS.
local RESIDENT_TILES, FEW_REGISTERS = 4, 2

-- ---- In packs ----------------------------------------------------------------------------------

--- Chooses the elements in a pack. A thread stores at most one vector, since a warp's stores must
--- cover whole sectors. It may load two, since the cache merges loads that do not.
---@param axes lugra.Walk
---@param arrays lugra.Broadcast[]
---@return integer width
---@return boolean peel whether the elements before the first aligned pack are done singly
local function choose_width(axes, arrays)
  local width = walk.VECTOR // arrays[1].size
  for _, array in ipairs(arrays) do
    width = math.min(width, 2 * walk.VECTOR // array.size)
  end
  if walk.access(axes, 1, arrays[1], width) == "packed" then return width, false end
  local peel = walk.is_linear(axes, 1, 1)
  return peel and width or 1, peel
end

---@param axes lugra.Walk
---@param arrays lugra.Broadcast[]
---@param sizes lugra.Tuning
---@param fields lugra.Fields
---@return lugra.MapGeometry
local function in_packs(axes, arrays, sizes, fields)
  local width, peel = choose_width(axes, arrays)
  local count, accesses, bytes, dense = walk.count(axes), {}, 0, true
  for i, array in ipairs(arrays) do
    accesses[i] = peel and walk.unaligned_access(axes, i, width)
      or walk.access(axes, i, array, width)
    dense = dense and walk.is_linear(axes, i, 1)
    if i > 1 and array.bytes >= count * array.size then bytes = bytes + width * array.size end
  end
  local block = sizes.map_block
  local unroll = walk.unroll(sizes.map_bytes, bytes > 0 and bytes or walk.VECTOR, MAX_UNROLL)

  local index = dense and "long long" or walk.index_type(axes)
  fields:add(index, count)
  local walk_type = dense and "lugra::dense_walk" or walk.describe(axes, #arrays, index, fields)
  local prefetch_distance = bytes > 0 and sizes.prefetch_distance // (block * unroll * bytes) or 0
  local settings = { block, unroll, width, tostring(peel), prefetch_distance, index, walk_type }
  return {
    struct = ("mapping<%s>"):format(table.concat(settings, ", ")),
    width = width,
    accesses = accesses,
    aligned = not peel,
    grid = ceil_div(count, block * unroll * width),
    block = block,
  }
end

-- ---- In tiles ----------------------------------------------------------------------------------

--- Whether an array is contiguous down the output's columns, and not along its rows.
---@param along lugra.Axis
---@param down lugra.Axis
---@param array integer
---@return boolean
local function is_transposed(along, down, array)
  return down.strides[array] == 1 and along.strides[array] > 1
end

--- The second axis of the tiles, if an input is transposed and large enough to need them.
---@param axes lugra.Walk
---@param arrays lugra.Broadcast[]
---@return integer?
local function crossing_axis(axes, arrays)
  local along = axes[1]
  for axis = 2, #axes do
    local large = along.extent >= LEAST_COLUMNS
      and along.extent * axes[axis].extent >= LEAST_ELEMENTS
    for array = 2, large and #along.strides or 0 do
      if arrays[array].bytes > 0 and is_transposed(along, axes[axis], array) then return axis end
    end
  end
end

---@param axes lugra.Walk
---@param crossing integer
---@param arrays lugra.Broadcast[]
---@param sizes lugra.Tuning
---@param fields lugra.Fields
---@return lugra.MapGeometry
local function in_tiles(axes, crossing, arrays, sizes, fields)
  local index = walk.index_type(axes)
  local down, along = table.remove(axes, crossing), table.remove(axes, 1)
  local accesses, size, registers, bytes, narrow = {}, WORD, 0, 0, true
  for i, array in ipairs(arrays) do
    accesses[i] = is_transposed(along, down, i) and "transposed" or "scattered"
    if accesses[i] == "transposed" then size = math.max(size, array.size) end
    narrow = narrow and array.size < WORD
    if i > 1 then
      registers, bytes = registers + ceil_div(array.size, WORD), bytes + array.size
    end
  end

  -- A tile is square, unless a short axis leaves more of it to the other.
  local block, side = narrow and sizes.narrow_tile_block or sizes.tile_block, sizes.tile_side
  local columns, rows = 1 << walk.log2(along.extent), 1 << walk.log2(down.extent)
  rows = math.min(rows, side * side // math.min(columns, side))
  columns = math.min(columns, side * side // rows)

  fields:add(index, along.extent, down.extent)
  local line = walk.describe({ along }, #arrays, index, fields)
  walk.describe({ down }, #arrays, index, fields)
  local batch = walk.describe(axes, #arrays, index, fields)
  -- With narrow elements too few bytes are in flight, unless they are prefetched into L2.
  local prefetch_distance = narrow and sizes.prefetch_distance // (rows * columns * bytes) or 0
  local settings = { block, rows, columns, size, prefetch_distance, index, line, batch }
  return {
    struct = ("tiling<%s>"):format(table.concat(settings, ", ")),
    width = rows * columns // block,
    accesses = accesses,
    grid = ceil_div(along.extent, columns) * ceil_div(down.extent, rows) * walk.count(axes),
    block = block,
    resident = registers <= FEW_REGISTERS and RESIDENT_TILES or nil,
  }
end

-- ---- Kernels -----------------------------------------------------------------------------------

--- The walk that visits the output in memory order.
---@param out lugra.Array|lugra.Layout
---@param arrays lugra.Broadcast[]
---@return lugra.Walk
local function choose_walk(out, arrays)
  if #out > 1 then
    local axes = walk.new(out.shape, arrays)
    walk.sort_by_stride(axes, 1)
    return walk.merge(axes)
  end
  -- Any walk will do, so take the one that is likely to be compiled already.
  local strides = {}
  for i = 1, #arrays do
    strides[i] = 1
  end
  return { { extent = #out, strides = strides } }
end

---@param whole lugra.Formula
---@param out lugra.Array|lugra.Layout
---@return lugra.Launch
return function(whole, out)
  local ctx, shape = out.context, out.shape
  local sizes, arrays = tuning.of(ctx), { walk.broadcast(out, shape) }
  for i, operand in ipairs(whole.arrays) do
    arrays[i + 1] = walk.broadcast(operand.value, shape)
  end
  local axes, fields = choose_walk(out, arrays), formula.fields()
  local crossing = crossing_axis(axes, arrays)
  local geometry = crossing and in_tiles(axes, crossing, arrays, sizes, fields)
    or in_packs(axes, arrays, sizes, fields)
  ---@type lugra.Entry
  local entry = {
    name = "map",
    struct = "lugra::" .. geometry.struct,
    fields = fields,
    method = "run",
    out = out,
    grid = geometry.grid,
    block = geometry.block,
    resident = geometry.resident,
  }
  for i, operand in ipairs(crossing and whole.arrays or {}) do
    if operand.stored then geometry.accesses[i + 1] = "transposed" end
  end
  local source = {
    "#include <lugra/ops/map.cuh>",
    whole:source(geometry.width, geometry.accesses, geometry.aligned),
    whole:kernel(entry),
  }
  return formula.launch(whole:compile(ctx, table.concat(source, "\n")), entry, whole.operands)
end
