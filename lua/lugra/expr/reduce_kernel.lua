-- The kernel of a reduction and its geometry. kernels/ops/reduce.cuh explains the terms.
local formula = require "lugra.expr.formula"
local tuning = require "lugra.common.sizes"
local walk = require "lugra.common.walk"

---@class lugra.Reduction
---@field op string
---@field term lugra.Dtype the type that is folded
---@field shape integer[] of the input
---@field folds boolean[] for each axis, whether it is folded
---@field ordered boolean whether the result is a position
---@field option number the `base` of a position, or the `correction` of a variance
---@field outputs integer
---@field length integer the elements of one output

--- Which way the largest input is contiguous: along the elements of one output, or across the
--- outputs. "unaligned" is across the outputs too, in rows that start at any address.
---@alias lugra.Direction "along"|"across"|"unaligned"

--- How a kernel reads its arrays. A group of threads works on one item: the outputs of one load.
---@class lugra.Traversal
---@field kept lugra.Walk over the outputs
---@field folded lugra.Walk over the elements of one output
---@field index string
---@field outputs_per_load integer
---@field terms_per_load integer elements of one output; either this or the last is 1
---@field aligned integer the array that packs are aligned for, or 0
---@field edges boolean? whether a row may have elements outside its whole packs
---@field accesses lugra.Access[]
---@field bytes integer that one load of every large array fetches
---@field adjacent integer how many neighbouring items lie side by side in memory
---@field direction lugra.Direction

local ceil_div = walk.ceil_div

local WARP = 32
local LINE = 8 -- loads, in a line of the cache
local SHORT_COLUMN = 2048
local MAX_OUTPUTS_PER_LOAD = 8 -- each of these outputs holds registers
local MAX_UNROLL = 16
local MAX_SPLIT = 65535 -- a grid's height
local STATE_WORDS = { var = 6, std = 6, argmax = 4, argmin = 4 } -- at most; 4 for a complex sum

local reduction = {}

-- ---- Traversals --------------------------------------------------------------------------------

--- The output, broadcast to the input's shape.
---@param job lugra.Reduction
---@param out lugra.Array|lugra.Layout with or without the folded axes
---@return lugra.Broadcast
local function broadcast_output(job, out)
  local layout = walk.broadcast(out, out.shape)
  local own, strides, at = layout.strides, {}, 0
  for axis, folds in ipairs(job.folds) do
    if not folds or #own == #job.shape then at = at + 1 end
    strides[axis] = folds and 0 or own[at]
  end
  layout.strides, layout.bytes = strides, 0
  return layout
end

--- The walks over the outputs and over one output's elements.
---@param job lugra.Reduction
---@param arrays lugra.Broadcast[]
---@return lugra.Walk kept
---@return lugra.Walk folded
local function split_axes(job, arrays)
  local kept, folded = {}, {}
  for axis, extent in ipairs(job.shape) do
    local folds = job.folds[axis]
    kept[axis], folded[axis] = folds and 1 or extent, folds and extent or 1
  end
  return walk.new(kept, arrays), walk.new(folded, arrays)
end

--- Whether an array's packs are aligned wherever those of the array `aligned` are.
---@param axes lugra.Walk
---@param array integer
---@param aligned integer? none stands for offsets of 0
---@param alignment integer
---@return boolean
local function aligned_with(axes, array, aligned, alignment)
  for _, axis in ipairs(axes) do
    if (axis.strides[array] - (axis.strides[aligned] or 0)) % alignment ~= 0 then return false end
  end
  return true
end

--- How each array is read, with packs that lie along one walk.
---@param along lugra.Walk
---@param other lugra.Walk
---@param arrays lugra.Broadcast[]
---@param width integer
---@param aligned integer?
---@param ragged boolean? whether the last pack starts early, to end with the walk
---@return lugra.Access[]
local function accesses_of(along, other, arrays, width, aligned, ragged)
  local accesses = {}
  for i, array in ipairs(arrays) do
    local access = walk.access(along, i, array, width)
    local misaligned = access == "packed"
      and not aligned_with(other, i, aligned, walk.pack_alignment(array, width))
    accesses[i] = (misaligned or ragged) and walk.unaligned_access(along, i, width) or access
  end
  return accesses
end

--- Chooses to read the largest array in memory order.
---@param job lugra.Reduction
---@param arrays lugra.Broadcast[]
---@param sizes lugra.Tuning
---@return lugra.Traversal
local function choose_traversal(job, arrays, sizes)
  local largest, width, most, bytes = #arrays, 1, walk.VECTOR, 0
  for i = #arrays, 2, -1 do
    local array = arrays[i]
    if array.bytes >= arrays[largest].bytes then largest = i end
    if array.bytes >= job.outputs * job.length * array.size then bytes = bytes + array.size end
    width = math.max(width, walk.VECTOR // array.size)
    most = math.min(most, 2 * walk.VECTOR // array.size)
  end
  width = math.min(width, most)

  local kept, folded = split_axes(job, arrays)
  local index = walk.index_type(walk.new(job.shape, arrays))
  walk.sort_by_stride(kept, largest)
  if not job.ordered then walk.sort_by_stride(folded, largest) end
  kept, folded = walk.merge(kept), walk.merge(folded)
  local traversal = {
    kept = kept,
    folded = folded,
    index = index,
    outputs_per_load = 1,
    terms_per_load = 1,
    aligned = 0,
    adjacent = 1,
  }

  if walk.stride(kept[1], largest) < walk.stride(folded[1], largest) then
    width = math.min(width, MAX_OUTPUTS_PER_LOAD)
    local accesses = accesses_of(kept, folded, arrays, width, nil, job.outputs % width ~= 0)
    local packs = accesses[largest] ~= "scattered" and job.outputs >= width
    traversal.outputs_per_load = packs and width or 1
    traversal.accesses = packs and accesses or accesses_of(kept, folded, arrays, 1)
    traversal.direction = traversal.accesses[largest] == "shifted" and "unaligned" or "across"
    traversal.adjacent = ceil_div(kept[1].extent, traversal.outputs_per_load)
  else
    -- A long row that starts off a boundary has its first few elements read singly. A short one is
    -- read in narrower packs instead.
    local short = job.length < sizes.few_packs * width
    while short and width > 1 do
      local access = accesses_of(folded, kept, arrays, width)[largest]
      if access == "packed" and job.length % width == 0 then break end
      width = width // 2
    end
    local even = accesses_of(folded, kept, arrays, width)[largest] == "packed" or width == 1
    local aligned = #folded == 1 and not even and largest or nil
    traversal.edges = aligned ~= nil or job.length % width ~= 0
    traversal.direction, traversal.terms_per_load, traversal.aligned =
      "along", width, aligned and aligned - 1 or 0
    traversal.accesses = accesses_of(folded, kept, arrays, width, aligned)
  end
  traversal.bytes = math.max(bytes, arrays[largest].size)
    * traversal.outputs_per_load
    * traversal.terms_per_load
  return traversal
end

-- ---- Geometry ----------------------------------------------------------------------------------

--- How many blocks fill the device.
---@param ctx lugra.Context
---@param direction lugra.Direction
---@return integer
local function enough_blocks(ctx, direction)
  return tuning.of(ctx).enough_blocks[direction] * ctx:attributes().multiprocessors
end

--- Chooses how many threads share an item: enough to coalesce a warp's loads, and then to fill the
--- device. It adds that choice to `fields`.
---@param ctx lugra.Context
---@param enough integer blocks
---@param items integer
---@param adjacent integer
---@param most integer threads that an item has work for
---@param fields lugra.Fields
---@return string ctype
---@return integer group_size
---@return integer blocks
local function form_groups(ctx, enough, items, adjacent, most, fields)
  local sizes = tuning.of(ctx)
  local block = sizes.reduce_block
  adjacent = 1 << walk.log2(math.min(adjacent, WARP, block))
  most = sizes.groups and math.min(most, block // adjacent) or 1
  local group_size = 1
  while
    2 * group_size <= most and (adjacent * group_size < WARP or items * group_size < enough * block)
  do
    group_size = 2 * group_size
  end
  fields:add("unsigned", walk.log2(adjacent), walk.log2(group_size))
  return ("lugra::group<%d, %s>"):format(block, sizes.groups),
    group_size,
    ceil_div(items * group_size, block)
end

--- Chooses how many loads a thread has in flight.
---@param traversal lugra.Traversal
---@param loads integer for each item
---@param sizes lugra.Tuning
---@return integer unroll
---@return integer most threads that an item has work for
local function choose_unroll(traversal, loads, sizes)
  local along = traversal.direction == "along"
  -- A thread with few outputs has registers for more loads.
  local spare = not along and traversal.outputs_per_load < MAX_OUTPUTS_PER_LOAD and sizes.groups
  local unroll = walk.unroll(sizes.reduce_bytes * (spare and 2 or 1), traversal.bytes, MAX_UNROLL)
  -- A few lanes take a short row in one round.
  local least = math.min(unroll, sizes.short_row_loads)
  if along and sizes.groups and loads < 2 * WARP * least then
    local lanes = 1 << walk.log2(loads // (2 * least) + 1)
    return math.max(ceil_div(loads, lanes), 1), lanes
  end
  -- With few elements for each output, most of the unrolled loads would be wasted.
  if loads < unroll then unroll = 2 end
  return unroll, loads // unroll
end

--- Chooses how many blocks share each output. That is more than 1 if there are too few outputs to
--- fill the device.
---@param ctx lugra.Context
---@param enough integer
---@param blocks integer
---@param rounds integer of loads, for each thread
---@return integer
local function choose_split(ctx, enough, blocks, rounds)
  local sizes, multiprocessors = tuning.of(ctx), ctx:attributes().multiprocessors
  if blocks == 0 or blocks >= sizes.too_few_blocks * multiprocessors then return 1 end
  if rounds <= sizes.rounds_alone then return 1 end
  local split = math.min(enough // blocks, MAX_SPLIT, rounds // sizes.least_rounds)
  return ceil_div(rounds, ceil_div(rounds, split))
end

---@param job lugra.Reduction
---@param index string
---@return string
local function fold_of(job, index)
  local position = job.ordered and ", " .. index or ""
  return ("lugra::fold::%s<%s%s>"):format(job.op, formula.ctype(job.term), position)
end

--- Writes the kernel that folds a formula's value.
---@param job lugra.Reduction
---@param whole lugra.Formula
---@param out lugra.Array|lugra.Layout
---@return lugra.Entry
---@return string source
function reduction.kernel(job, whole, out)
  local ctx, arrays = out.context, { broadcast_output(job, out) }
  for i, operand in ipairs(whole.arrays) do
    arrays[i + 1] = walk.broadcast(operand.value, job.shape)
  end
  local sizes, fields = tuning.of(ctx), formula.fields()
  local traversal = choose_traversal(job, arrays, sizes)
  local loads, index = ceil_div(job.length, traversal.terms_per_load), traversal.index
  local unroll, most = choose_unroll(traversal, loads, sizes)
  local enough, items =
    enough_blocks(ctx, traversal.direction), ceil_div(job.outputs, traversal.outputs_per_load)
  -- Where there are few outputs, a block takes fewer and goes further along them. In rows that
  -- start anywhere, it shares too many lines with its neighbours for that to pay on long columns.
  local adjacent = traversal.adjacent
  if traversal.direction == "across" or loads < SHORT_COLUMN then
    adjacent = math.min(adjacent, math.max(items // ctx:attributes().multiprocessors, LINE))
  end
  local group, group_size, blocks = form_groups(ctx, enough, items, adjacent, most, fields)
  local rounds = ceil_div(loads, group_size * unroll)
  local split = choose_split(ctx, enough, blocks, rounds)
  local short_rows = traversal.direction == "along" and rounds == 1
  local ahead = short_rows and sizes.prefetch_distance // (loads * traversal.bytes) or 0

  fields:add(index, job.outputs, job.length, ahead)
  fields:add("double", job.option)
  local settings = {
    fold_of(job, index),
    group,
    unroll,
    traversal.outputs_per_load,
    traversal.terms_per_load,
    traversal.aligned,
    tostring(traversal.edges or false),
    index,
    walk.describe(traversal.kept, #arrays, index, fields),
    walk.describe(traversal.folded, #arrays, index, fields),
  }
  local words = (STATE_WORDS[job.op] or job.term == "c64" and 4 or 2) * traversal.outputs_per_load
  ---@type lugra.Entry
  local entry = {
    name = "reduce_" .. job.op,
    struct = ("lugra::reduction<%s>"):format(table.concat(settings, ", ")),
    fields = fields,
    method = ("run<lugra::%s>"):format(traversal.accesses[1]),
    out = out,
    grid = { blocks, split },
    block = sizes.reduce_block,
    scratch = split > 1 and items * (1 + split * words) or nil,
  }
  local width = traversal.outputs_per_load * traversal.terms_per_load
  local source = {
    "#include <lugra/ops/reduce.cuh>",
    whole:source(width, traversal.accesses),
    whole:kernel(entry),
  }
  return entry, table.concat(source, "\n")
end

return reduction
