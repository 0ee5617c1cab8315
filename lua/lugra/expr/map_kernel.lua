-- The kernel of a map and its geometry. kernels/ops/map.cuh explains the terms.
local formula = require "lugra.expr.formula"
local tiles = require "lugra.expr.tiles"
local tuning = require "lugra.common.sizes"
local typing = require "lugra.expr.typing"
local walk = require "lugra.common.walk"

--- How a kernel divides the output among its threads.
---@class lugra.MapGeometry
---@field header string in kernels/ops
---@field struct string
---@field width integer
---@field accesses lugra.Access[]
---@field aligned boolean? whether every pack starts at a multiple of the width
---@field grid integer
---@field block integer
---@field shared integer? bytes
---@field resident integer?

local ceil_div = walk.ceil_div

local MAX_UNROLL = 8
local FEW_SCATTERED = 1 << 12 -- elements of a transposed map, up to which a thread takes only one

local map_kernel = {}

-- ---- In packs ----------------------------------------------------------------------------------

--- Whether some array has no vectors for packs of this width.
---@param axes lugra.Walk
---@param arrays lugra.Broadcast[]
---@param width integer
---@return boolean
local function is_scattered(axes, arrays, width)
  for i, array in ipairs(arrays) do
    if walk.access(axes, i, array, width) == "scattered" then return true end
  end
  return false
end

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
  -- Rows that are aligned only for half as wide a pack are still faster in those than singly.
  if
    width >= 8
    and is_scattered(axes, arrays, width)
    and not is_scattered(axes, arrays, width // 2)
  then
    width = width // 2
  end
  if walk.access(axes, 1, arrays[1], width) == "packed" then return width, false end
  local peel = walk.is_linear(axes, 1, 1)
  return peel and width or 1, peel
end

---@param axes lugra.Walk
---@param arrays lugra.Broadcast[]
---@param sizes lugra.Tuning
---@param fields lugra.Fields
---@param prefetches boolean
---@return lugra.MapGeometry
local function in_packs(axes, arrays, sizes, fields, prefetches)
  local count, accesses, bytes, dense = walk.count(axes), {}, 0, true
  -- A small transposed map is bound by the time that one multiprocessor takes over scattered loads,
  -- so it is spread over many.
  local spread = sizes.stages and count < sizes.least_tiled and tiles.save_traffic(axes, arrays)
  local width, peel = choose_width(axes, arrays)
  if spread then
    width, peel = 1, false
  end
  for i, array in ipairs(arrays) do
    accesses[i] = peel and walk.unaligned_access(axes, i, width)
      or walk.access(axes, i, array, width)
    local single = accesses[i] == "repeated" and array.bytes == array.size
    dense = dense and (single or walk.is_linear(axes, i, 1))
    if i > 1 and array.bytes >= count * array.size then bytes = bytes + width * array.size end
  end
  local block = sizes.map_block
  local unroll = walk.unroll(sizes.map_bytes, bytes > 0 and bytes or walk.VECTOR, MAX_UNROLL)
  -- A small map is bound by latency, so it takes as many threads as it can.
  if count <= sizes.few_map_packs * width then unroll = 1 end
  if spread then unroll = count > FEW_SCATTERED and 2 or 1 end

  local index = dense and "long long" or walk.index_type(axes)
  fields:add(index, count)
  local walk_type = dense and "lugra::dense_walk" or walk.describe(axes, #arrays, index, fields)
  local prefetch_distance = prefetches
      and bytes > 0
      and sizes.prefetch_distance // (block * unroll * bytes)
    or 0
  local settings = { block, unroll, width, tostring(peel), prefetch_distance, index, walk_type }
  return {
    header = "map",
    struct = ("mapping<%s>"):format(table.concat(settings, ", ")),
    width = width,
    accesses = accesses,
    aligned = not peel,
    grid = ceil_div(count, block * unroll * width),
    block = block,
  }
end

--- Whether a large map is faster in tiles than in these packs.
---@param axes lugra.Walk
---@param arrays lugra.Broadcast[]
---@param packs lugra.MapGeometry
---@param sizes lugra.Tuning
---@return boolean
local function needs_tiles(axes, arrays, packs, sizes)
  if walk.count(axes) < sizes.least_tiled then return false end
  local large = walk.count(axes) >= sizes.least_tiled_in_order
  for i, access in ipairs(large and packs.accesses or {}) do
    local aligned_singly = walk.is_linear(axes, i, 1) and arrays[i].size >= 8
    if access == "scattered" and not aligned_singly and not walk.is_linear(axes, i, 0) then
      return true
    end
  end
  return tiles.save_traffic(axes, arrays)
end

--- Whether a formula is worth a table: it costs at least two divisions of floats, and may be
--- evaluated for any byte, as it has no loop and indexes nothing.
---@param whole lugra.Formula
---@return boolean
local function is_costly(whole)
  local divisions = 0
  for _, applied in ipairs(whole.steps) do
    local step = applied.step
    if step.results or next(step.whole) or step.expression.text:find "{" then return false end
    for at, token in ipairs(step.expression.tokens) do
      local calls = step.expression.tokens[at + 1] == "("
        and typing.is_floating(typing.of_call(token))
      local divides = (token == "/" or token == "%") and (step.floating == "f64" and 2 or 1)
      divisions = divisions + (calls and 2 or divides or 0)
    end
  end
  return divisions >= 2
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

--- Plans a formula's kernel, and writes all its source but the kernel's function.
---@param whole lugra.Formula
---@param out lugra.Array|lugra.Layout
---@param packs_only boolean? for a map that shares a kernel, and so a size of block, with others
---@return lugra.Entry
---@return string source
function map_kernel.write(whole, out, packs_only)
  local ctx, shape = out.context, out.shape
  local sizes, arrays = tuning.of(ctx), { walk.broadcast(out, shape) }
  for i, operand in ipairs(whole.arrays) do
    arrays[i + 1] = walk.broadcast(operand.value, shape)
    arrays[i + 1].written = operand.stored ~= nil
  end
  arrays[1].written = true
  local axes, fields = choose_walk(out, arrays), formula.fields()
  -- Prefetches would push a large whole array out of L2.
  local prefetches = true
  for _, operand in ipairs(whole.operands) do
    if
      operand.whole and 2 * walk.broadcast(operand.value, {}).bytes > ctx:attributes().l2_cache
    then
      prefetches = false
    end
  end
  local geometry = in_packs(axes, arrays, sizes, fields, prefetches)
  local tabled = #out >= sizes.least_tabled
      and is_costly(whole)
      and tiles.tabled_array(axes, arrays)
    or nil
  if not packs_only and (tabled or needs_tiles(axes, arrays, geometry, sizes)) then
    fields = formula.fields()
    geometry = tiles.geometry(axes, arrays, sizes, fields, tabled)
  end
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
    shared = geometry.shared,
  }
  local header = ("#include <lugra/ops/%s.cuh>\n"):format(geometry.header)
  return entry, header .. whole:source(geometry.width, geometry.accesses, geometry.aligned)
end

---@param whole lugra.Formula
---@param out lugra.Array|lugra.Layout
---@return lugra.Launch
function map_kernel.prepare(whole, out)
  local entry, source = map_kernel.write(whole, out)
  local module = whole:compile(out.context, source .. "\n" .. whole:kernel(entry))
  return formula.launch(module, entry, whole.operands)
end

return map_kernel
