-- A walk is the loop nest of a kernel: the axes in the order that it visits them, with each array's
-- stride along each. A pack is the run of elements that a thread loads or stores at once.
-- kernels/common/formula.cuh has the device's side of both.
local gpu = require "lugra"

--- The layout of an array after it is broadcast to a kernel's shape.
---@class lugra.Broadcast
---@field strides integer[] 0 along the axes that it repeats on
---@field size integer of an element
---@field bytes integer of all its own elements
---@field alignment integer
---@field written boolean? whether a map stores a result in it

---@class lugra.Axis
---@field extent integer
---@field strides integer[] of each array; the output's is first

---@alias lugra.Walk lugra.Axis[] the fastest axis first
---@alias lugra.Access "packed"|"shifted"|"repeated"|"single"|"scattered"|"tiled"

local walk = {}

--- The bytes of the widest load or store.
walk.VECTOR = 16

--- The bytes that memory and the cache each move at once, and the threads of a warp.
walk.SECTOR, walk.LINE, walk.WARP = 32, 128, 32

--- The bytes that a kernel may stream through L2 and still find there.
walk.CACHE = 8 << 20

-- Rows must be this long for unaligned vector loads to pay. In shorter ones, most warps would meet
-- the end of a row and have to load a pack element by element as well.
local LONG_ROW = 512

---@param array lugra.Array|lugra.Layout
---@param shape integer[]
---@return lugra.Broadcast
function walk.broadcast(array, shape)
  local own, own_strides, strides = array.shape, array.strides, {}
  for axis = 1, #shape do
    local at = axis - #shape + #own
    strides[axis] = (own[at] or 1) == 1 and 0 or own_strides[at]
  end
  local size = gpu.sizeof(array.dtype)
  return { strides = strides, size = size, bytes = #array * size, alignment = array.alignment }
end

--- The axes of `shape` that are longer than 1, the last first.
---@param shape integer[]
---@param arrays lugra.Broadcast[]
---@return lugra.Walk
function walk.new(shape, arrays)
  local axes = {}
  for axis = #shape, 1, -1 do
    local strides = {}
    for i, array in ipairs(arrays) do
      strides[i] = array.strides[axis]
    end
    if shape[axis] ~= 1 then table.insert(axes, { extent = shape[axis], strides = strides }) end
  end
  return axes
end

---@param axes lugra.Walk
---@return integer
function walk.count(axes)
  local count = 1
  for _, axis in ipairs(axes) do
    count = count * axis.extent
  end
  return count
end

--- An array's stride along an axis, for sorting axes by. A stride of 0 counts as infinite.
---@param axis lugra.Axis?
---@param array integer
---@return number
function walk.stride(axis, array)
  local stride = axis and axis.strides[array] or 0
  return stride > 0 and stride or math.huge
end

--- Sorts the axes by one array's strides, so that it is read in memory order. The sort is stable.
---@param axes lugra.Walk
---@param array integer
function walk.sort_by_stride(axes, array)
  for i = 2, #axes do
    for j = i, 2, -1 do
      if walk.stride(axes[j - 1], array) <= walk.stride(axes[j], array) then break end
      axes[j - 1], axes[j] = axes[j], axes[j - 1]
    end
  end
end

--- Merges neighbouring axes that are contiguous in every array, as each axis costs a division.
---@param axes lugra.Walk
---@return lugra.Walk
function walk.merge(axes)
  local merged = {}
  for _, axis in ipairs(axes) do
    local last = merged[#merged]
    local even = last ~= nil
    for i, stride in ipairs(axis.strides) do
      even = even and stride == last.strides[i] * last.extent
    end
    if even then
      last.extent = last.extent * axis.extent
    else
      table.insert(merged, { extent = axis.extent, strides = axis.strides })
    end
  end
  return merged
end

---@param layout lugra.Broadcast
---@param width integer
---@return integer elements that the offset of a pack must be a multiple of
function walk.pack_alignment(layout, width)
  return math.min(width, walk.VECTOR // layout.size)
end

--- Whether an array's offset grows by `step` from each position of the walk to the next.
---@param axes lugra.Walk
---@param array integer
---@param step integer
---@return boolean
function walk.is_linear(axes, array, step)
  for _, axis in ipairs(axes) do
    if axis.strides[array] ~= step then return false end
    step = step * axis.extent
  end
  return true
end

--- How to access a pack of `width` positions in an array, if it may start at any position.
---@param axes lugra.Walk
---@param array integer
---@param width integer
---@return lugra.Access
function walk.unaligned_access(axes, array, width)
  if width > 1 and walk.is_linear(axes, array, 0) then return "repeated" end
  if width <= 2 or axes[1].strides[array] ~= 1 then return "scattered" end
  return (axes[1].extent >= LONG_ROW or walk.is_linear(axes, array, 1)) and "shifted" or "scattered"
end

--- How to access a pack that starts at a multiple of `width`. A pack may cross the end of an axis
--- along which this array is contiguous, so rows of odd width cost such an array nothing.
---@param axes lugra.Walk
---@param array integer
---@param layout lugra.Broadcast
---@param width integer
---@return lugra.Access
function walk.access(axes, array, layout, width)
  local step, run = axes[1] and axes[1].strides[array] or 0, 1
  local alignment = walk.pack_alignment(layout, width)
  local fits = width > 1
    and (step == 0 or step == 1 and layout.alignment >= alignment * layout.size)
  for _, axis in ipairs(axes) do
    local stride = axis.strides[array]
    local jumps = stride ~= step * run
    if jumps and (run % width ~= 0 or stride * step % alignment ~= 0) then fits = false end
    run = run * axis.extent
  end
  if not fits then return walk.unaligned_access(axes, array, width) end
  return step == 0 and "repeated" or "packed"
end

--- The type for positions and offsets: 32 bits where they fit, which is much faster.
---@param axes lugra.Walk
---@return "unsigned"|"long long"
function walk.index_type(axes)
  local largest = walk.count(axes)
  for array = 1, axes[1] and #axes[1].strides or 0 do
    local last = 0
    for _, axis in ipairs(axes) do
      last = last + math.max(axis.extent - 1, 1) * axis.strides[array]
    end
    largest = math.max(largest, last)
  end
  return largest < 1 << 31 and "unsigned" or "long long"
end

--- `count` divided by `step`, rounded up.
---@param count integer
---@param step integer
---@return integer
function walk.ceil_div(count, step)
  return -(-count // step)
end

--- The least n for which 2^n is at least `count`.
---@param count integer
---@return integer
function walk.log2(count)
  local n = 0
  while 1 << n < count do
    n = n + 1
  end
  return n
end

--- How many loads of `bytes` each keep about `wanted` bytes in flight: a power of two, at least 2.
---@param wanted integer
---@param bytes integer
---@param most integer
---@return integer
function walk.unroll(wanted, bytes, most)
  return math.max(2, math.min(1 << walk.log2(wanted // math.max(bytes, 1)), most))
end

--- Granlund and Montgomery's multiplier and shift, for lugra::divide.
---@param divisor integer
---@param index string the type to divide in
---@return integer magic
---@return integer shift
function walk.reciprocal(divisor, index)
  local shift = walk.log2(divisor)
  local quotient, rest = 0, (1 << shift) - divisor
  for _ = 1, index == "unsigned" and 32 or 64 do
    quotient, rest = 2 * quotient + 2 * rest // divisor, 2 * rest % divisor
  end
  return quotient + 1, shift
end

--- Adds the fields of a lugra::strided_walk to `fields`, and returns its C type.
---@param axes lugra.Walk
---@param arrays integer
---@param index string
---@param fields lugra.Fields
---@return string
function walk.describe(axes, arrays, index, fields)
  local rank = math.max(#axes, 1)
  for i = 1, rank do
    if i < rank then
      local extent = math.max(axes[i].extent, 1)
      fields:add(index, extent, walk.reciprocal(extent, index))
    end
    for array = 1, arrays do
      fields:add(index, axes[i] and axes[i].strides[array] or 0)
    end
  end
  return ("lugra::strided_walk<%s, %d, %d>"):format(index, rank, arrays)
end

return walk
