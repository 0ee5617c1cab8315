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
---@field whole_packs boolean? whether every pack starts at a multiple of its width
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
local COLLECTED_WORDS = 32 -- of partial states, that a thread has in flight at most
local MAX_SPLIT = 65535 -- a grid's height
local STATE_WORDS = { var = 6, std = 6, argmax = 4, argmin = 4 } -- at most; the others take 2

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

--- What a kernel does. Only fusion gives it several jobs, a late formula, or a formula that stores.
---@class lugra.ReduceRequest
---@field jobs lugra.Reduction[] over the same axes
---@field formula lugra.Formula gives a value for each job
---@field late lugra.Formula? is given the jobs' results, and its value goes to `out`
---@field out lugra.Array|lugra.Layout

--- Chooses to read the largest array in memory order.
---@param request lugra.ReduceRequest
---@param arrays lugra.Broadcast[]
---@param sizes lugra.Tuning
---@return lugra.Traversal
local function choose_traversal(request, arrays, sizes)
  local job, last, ordered, stores = request.jobs[1], #request.formula.arrays + 1, false, false
  local largest, width, most, bytes = last, 1, walk.VECTOR, 0
  for _, each in ipairs(request.jobs) do
    ordered = ordered or each.ordered
  end
  for _, array in ipairs(arrays) do
    stores = stores or array.written or false
  end
  for i = last, 2, -1 do
    local array = arrays[i]
    if array.bytes >= arrays[largest].bytes then largest = i end
    local large = array.bytes >= job.outputs * job.length * array.size
    if large and not array.written then bytes = bytes + array.size end
    width = math.max(width, walk.VECTOR // array.size)
    most = math.min(most, 2 * walk.VECTOR // array.size)
  end
  width = math.min(width, most)

  local kept, folded = split_axes(job, arrays)
  local index = walk.index_type(walk.new(job.shape, arrays))
  walk.sort_by_stride(kept, largest)
  if not ordered then walk.sort_by_stride(folded, largest) end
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
    width = math.min(width, MAX_OUTPUTS_PER_LOAD >> walk.log2(#request.jobs))
    -- The last pack of a ragged row repeats some elements, which must not be stored twice.
    while stores and job.outputs % width ~= 0 do
      width = width // 2
    end
    local accesses = accesses_of(kept, folded, arrays, width, nil, job.outputs % width ~= 0)
    local packs = accesses[largest] ~= "scattered" and job.outputs >= width
    traversal.outputs_per_load = packs and width or 1
    traversal.accesses = packs and accesses or accesses_of(kept, folded, arrays, 1)
    traversal.direction = traversal.accesses[largest] == "shifted" and "unaligned" or "across"
    traversal.whole_packs = job.outputs % traversal.outputs_per_load == 0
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
    traversal.whole_packs = not traversal.edges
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
    if loads >= LINE then lanes = math.max(lanes, sizes.least_lanes) end
    return math.max(ceil_div(loads, lanes), 1), lanes
  end
  -- With few elements for each output, most of the unrolled loads would be wasted.
  if loads < unroll then unroll = 2 end
  return unroll, loads // unroll
end

--- Chooses how many blocks share each output. That is more than 1 if there are too few outputs to
--- fill the device.
---@param ctx lugra.Context
---@param direction lugra.Direction
---@param blocks integer
---@param rounds integer of loads, for each thread
---@return integer
local function choose_split(ctx, direction, blocks, rounds)
  local sizes, multiprocessors = tuning.of(ctx), ctx:attributes().multiprocessors
  if blocks == 0 or blocks >= sizes.too_few_blocks * multiprocessors then return 1 end
  if rounds <= sizes.rounds_alone then return 1 end
  local wanted = math.max(sizes.split_blocks[direction] * multiprocessors // blocks, 1)
  local split = math.min(wanted, MAX_SPLIT, rounds // sizes.least_rounds)
  return ceil_div(rounds, ceil_div(rounds, split))
end

---@param jobs lugra.Reduction[]
---@param index string
---@return string ctype
---@return integer words at most, in which a block publishes one state
local function fold_of(jobs, index)
  local all, words = nil, 0
  for _, job in ipairs(jobs) do
    local position = job.ordered and ", " .. index or ""
    local fold = ("lugra::fold::%s<%s%s>"):format(job.op, formula.ctype(job.term), position)
    all = all and ("lugra::fold::both<%s, %s>"):format(all, fold) or fold
    -- A complex sum is aligned to 4 words, so with others it may take as much again.
    words = words + (STATE_WORDS[job.op] or job.term == "c64" and 10 or 2)
  end
  return all, --[[@as string]]
    words
end

---@param request lugra.ReduceRequest
---@return lugra.Broadcast[] the output, the formula's arrays, and then the late formula's
local function list_arrays(request)
  local job, late = request.jobs[1], request.late
  local arrays = { broadcast_output(job, request.out) }
  for _, each in ipairs { request.formula, late } do
    for _, operand in ipairs(each.arrays) do
      table.insert(arrays, walk.broadcast(operand.value, job.shape))
      arrays[#arrays].written = operand.stored ~= nil
    end
  end
  return arrays
end

--- Writes the kernel that folds a formula's values.
---@param request lugra.ReduceRequest
---@return lugra.Entry
---@return string source
function reduction.kernel(request)
  local jobs, whole, late, out = request.jobs, request.formula, request.late, request.out
  local job, ctx, arrays = jobs[1], out.context, list_arrays(request)
  local sizes, fields = tuning.of(ctx), formula.fields()
  local traversal = choose_traversal(request, arrays, sizes)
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
  local split = choose_split(ctx, traversal.direction, blocks, rounds)

  fields:add(index, job.outputs, job.length)
  for i = #jobs, 1, -1 do
    fields:add("double", jobs[i].option)
  end
  local fold, words = fold_of(jobs, index)
  local most_collected = math.max(COLLECTED_WORDS // (words * traversal.outputs_per_load), 1)
  local settings = {
    fold,
    #jobs,
    group,
    unroll,
    traversal.outputs_per_load,
    traversal.terms_per_load,
    math.min(1 << walk.log2(ceil_div(split, group_size)), sizes.groups and most_collected or 1),
    traversal.aligned,
    tostring(traversal.edges or false),
    #whole.arrays,
    index,
    walk.describe(traversal.kept, #arrays, index, fields),
    walk.describe(traversal.folded, #whole.arrays + 1, index, fields),
  }
  ---@type lugra.Entry
  local entry = {
    name = "reduce_" .. job.op,
    struct = ("lugra::reduction<%s>"):format(table.concat(settings, ", ")),
    fields = fields,
    method = ("%s<lugra::%s>"):format(late and "run_fused" or "run", traversal.accesses[1]),
    late = late,
    out = out,
    grid = { blocks, split },
    block = sizes.reduce_block,
    scratch = split > 1 and items * (1 + split * words * traversal.outputs_per_load) or nil,
  }
  local width = traversal.outputs_per_load * traversal.terms_per_load
  local accesses = traversal.accesses
  local late_accesses = { accesses[1], table.unpack(accesses, #whole.arrays + 2) }
  local source = {
    "#include <lugra/ops/reduce.cuh>",
    whole:source(width, accesses, traversal.whole_packs),
    late and late:late_source(traversal.outputs_per_load, late_accesses) or "",
    whole:kernel(entry),
  }
  return entry, table.concat(source, "\n")
end

return reduction
