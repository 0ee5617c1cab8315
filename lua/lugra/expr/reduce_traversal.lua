-- Chooses how a reduction reads its arrays. kernels/ops/reduce.cuh explains the terms.
local gpu = require "lugra"
local tuning = require "lugra.common.sizes"
local walk = require "lugra.common.walk"

--- Which way the largest input is contiguous: along the elements of one output, or across the
--- outputs. "unaligned" is across the outputs too, in rows that start at any address.
---@alias lugra.Direction "along"|"across"|"unaligned"

--- How a kernel reads its arrays. A group of threads works on one item: the outputs of one load.
---@class lugra.Traversal
---@field arrays lugra.Broadcast[] the output, the formula's arrays, and then the late formula's
---@field largest integer the array that is read in memory order
---@field kept lugra.Walk over the outputs
---@field folded lugra.Walk over the elements of one output
---@field index string
---@field outputs_per_load integer
---@field terms_per_load integer elements of one output; either this or the last is 1
---@field aligned integer the array that packs are aligned for, or 0
---@field singly boolean? whether it gives up packs, because too many arrays are misaligned
---@field edges boolean? whether a row may have elements outside its whole packs
---@field whole_packs boolean? whether every pack starts at a multiple of its width
---@field accesses lugra.Access[]
---@field bytes integer that one load of every large array fetches
---@field adjacent integer how many neighbouring items lie side by side in memory
---@field direction lugra.Direction

local MAX_OUTPUTS_PER_LOAD = 8 -- each of these outputs holds registers

-- Columns of up to SHORT_COLUMN elements take narrower packs, until there are ENOUGH_PACKS across.
local SHORT_COLUMN, ENOUGH_PACKS = 2048, 512

-- ---- Arrays ------------------------------------------------------------------------------------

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

---@param request lugra.ReduceRequest
---@return lugra.Broadcast[]
local function list_arrays(request)
  local job, out = request.jobs[1], request.out
  local arrays =
    { request.spreads and walk.broadcast(out, job.shape) or broadcast_output(job, out) }
  for _, each in ipairs { request.formula, request.late } do
    for _, operand in ipairs(each.arrays) do
      table.insert(arrays, walk.broadcast(operand.value, job.shape))
      arrays[#arrays].written = operand.stored ~= nil
    end
  end
  return arrays
end

--- Finds the largest of the formula's arrays, and the widest pack that suits them all. An index
--- that is the last subscript of a whole array stands for the elements that it gathers.
---@param request lugra.ReduceRequest
---@param arrays lugra.Broadcast[]
---@return integer largest
---@return integer width
---@return integer bytes for each element, in the large arrays that are read
local function weigh(request, arrays)
  local count = request.jobs[1].outputs * request.jobs[1].length
  local largest, most_bytes, bytes, width, widest = 1, -1, 0, 1, walk.VECTOR
  for i, operand in ipairs(request.formula.arrays) do
    local array, gathered = arrays[i + 1], operand.last_of
    local size = gathered and gpu.sizeof(gathered.dtype) or array.size
    local own = gathered and count * size - 1 or array.bytes
    if own > most_bytes then
      largest, most_bytes = i + 1, own
    end
    if own >= count * size - 1 and not array.written then bytes = bytes + size end
    if own > 0 then
      width, widest =
        math.max(width, walk.VECTOR // size), math.min(widest, 2 * walk.VECTOR // size)
    end
  end
  return largest, math.min(width, widest), math.max(bytes, arrays[largest].size)
end

-- ---- Packs -------------------------------------------------------------------------------------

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

--- Makes each load fetch one element for several adjacent outputs.
---@param self lugra.Traversal
---@param request lugra.ReduceRequest
---@param width integer
local function pack_across(self, request, width)
  local job, stores = request.jobs[1], false
  local spread_out = job.length <= SHORT_COLUMN and tuning.of(request.out.context).groups
  for _, array in ipairs(self.arrays) do
    stores = stores or array.written or false
  end
  width = math.min(width, MAX_OUTPUTS_PER_LOAD >> walk.log2(#request.jobs))
  -- The last pack of a ragged row repeats some elements, which must not be stored twice.
  while
    width > 1
    and (stores and job.outputs % width ~= 0 or spread_out and job.outputs < ENOUGH_PACKS * width)
  do
    width = width // 2
  end

  local kept, folded, arrays = self.kept, self.folded, self.arrays
  self.accesses = accesses_of(kept, folded, arrays, width, nil, job.outputs % width ~= 0)
  if self.accesses[self.largest] == "scattered" or job.outputs < width then
    width, self.accesses = 1, accesses_of(kept, folded, arrays, 1)
  end
  self.outputs_per_load, self.whole_packs = width, job.outputs % width == 0
  self.direction = self.accesses[self.largest] == "shifted" and "unaligned" or "across"
  self.adjacent = walk.ceil_div(kept[1].extent, width)
end

--- Makes each load fetch several adjacent elements of one output.
---@param self lugra.Traversal
---@param request lugra.ReduceRequest
---@param width integer
local function pack_along(self, request, width)
  local length, sizes, largest =
    request.jobs[1].length, tuning.of(request.out.context), self.largest
  local function accesses(aligned)
    return accesses_of(self.folded, self.kept, self.arrays, width, aligned)
  end
  -- A long row that starts off a boundary has its first few elements read singly. A short one is
  -- read in narrower packs instead.
  local short = length < sizes.few_packs * width
  while short and width > 1 and (accesses()[largest] ~= "packed" or length % width ~= 0) do
    width = width // 2
  end
  local aligned = #self.folded == 1 and width > 1 and accesses()[largest] ~= "packed" and largest
    or nil

  -- Several misaligned arrays, as in a stencil, are read faster one element at a time.
  local misaligned = 0
  for i, access in ipairs(accesses(aligned)) do
    local wide = self.arrays[i].size >= 4 and self.arrays[i].bytes > 0
    if wide and (access == "shifted" or access == "scattered") then misaligned = misaligned + 1 end
  end
  if sizes.groups and misaligned >= 2 then
    width, aligned, self.singly = 1, nil, true
  end

  self.terms_per_load, self.aligned, self.accesses =
    width, aligned and aligned - 1 or 0, accesses(aligned)
  self.edges = aligned ~= nil or length % width ~= 0
  self.whole_packs = not self.edges
end

--- Chooses to read the largest array in memory order.
---@param request lugra.ReduceRequest
---@return lugra.Traversal
return function(request)
  local job, arrays, kept, folded, ordered = request.jobs[1], list_arrays(request), {}, {}, false
  local largest, width, bytes = weigh(request, arrays)
  for axis, extent in ipairs(job.shape) do
    kept[axis], folded[axis] = job.folds[axis] and 1 or extent, job.folds[axis] and extent or 1
  end
  for _, each in ipairs(request.jobs) do
    ordered = ordered or each.ordered
  end
  local outputs, elements = walk.new(kept, arrays), walk.new(folded, arrays)
  walk.sort_by_stride(outputs, largest)
  if not ordered then walk.sort_by_stride(elements, largest) end

  local self = {
    arrays = arrays,
    largest = largest,
    kept = walk.merge(outputs),
    folded = walk.merge(elements),
    index = walk.index_type(walk.new(job.shape, arrays)),
    direction = "along",
    outputs_per_load = 1,
    terms_per_load = 1,
    aligned = 0,
    adjacent = 1,
  }
  local across = walk.stride(self.kept[1], largest) < walk.stride(self.folded[1], largest)
  if across and not request.spreads then
    pack_across(self, request, width)
  else
    pack_along(self, request, width)
  end
  self.bytes = bytes * self.outputs_per_load * self.terms_per_load
  return self
end
