-- Follows a call's elements through views.
--
-- A kernel visits the elements of one shape, its *space*. A mapping says which element of an array
-- goes with each of those. If a kernel wants a call's result through some mapping, this module
-- finds the mappings of the call's inputs. So a slice of `a + b` becomes a slice of `a` plus one of
-- `b`.
local layouts = require "lugra.operation.layout"
local walk = require "lugra.common.walk"

---@class lugra.Mapping
---@field slot lugra.Slot the array
---@field offset integer of the first element in its buffer, in bytes
---@field strides integer[] in bytes, for each axis of the space; 0 where the extent is 1
---@field key string equal for two mappings that give the same elements everywhere

--- A mapping for each slot of a call.
---@alias lugra.Mappings table<lugra.Slot, lugra.Mapping>

local concat = table.concat

local accesses = {}

---@param a integer[]
---@param b integer[]
---@return boolean
local function is_same(a, b)
  for i = 1, math.max(#a, #b) do
    if a[i] ~= b[i] then return false end
  end
  return true
end

--- Whether two slots share bytes.
---@param a lugra.Slot
---@param b lugra.Slot
---@return "same"|"partial"|nil
function accesses.overlap(a, b)
  if a.buffer ~= b.buffer then return nil end
  return a.value == b.value and "same"
    or (a.value --[[@as lugra.Array]]):overlap(b.value --[[@as lugra.Array]])
end

---@param slot lugra.Slot
---@param offset integer
---@param strides integer[]
---@return lugra.Mapping
local function mapping(slot, offset, strides)
  local key = ("%s %s %d %s"):format(slot.buffer, slot.dtype, offset, concat(strides, " "))
  return { slot = slot, offset = offset, strides = strides, key = key }
end

--- The mapping that gives the first element of another everywhere.
---@param map lugra.Mapping
---@param space integer[]
---@return lugra.Mapping
function accesses.first(map, space)
  local strides = {}
  for axis = 1, #space do
    strides[axis] = 0
  end
  return mapping(map.slot, map.offset, strides)
end

--- How a call accesses one of its slots, which is broadcast to the call's shape. The space of a
--- whole array is its own shape.
---@param slot lugra.Slot
---@return lugra.Mapping
function accesses.own(slot)
  if slot.own then return slot.own end
  local shape, strides = assert(slot.shape), {}
  local rank = slot.whole and #shape or #slot.call.shape
  for axis = 1, rank do
    local at = axis - rank + #shape
    strides[axis] = (shape[at] or 1) == 1 and 0 or slot.strides[at] * slot.size
  end
  slot.own = mapping(slot, slot.offset, strides)
  return slot.own
end

--- Maps a space to the elements of a result that has as many, in row-major order. That needs the
--- same extents, or a contiguous result.
---@param slot lugra.Slot
---@param space integer[]
---@return lugra.Mapping?
function accesses.in_order(slot, space)
  if slot.count ~= layouts.count(space) then return nil end
  if not slot.call.job and is_same(slot.call.shape, space) then return accesses.own(slot) end
  local shape, strides = assert(slot.shape), {}
  local at, left, stride = #shape + 1, 1, 0 -- `left` elements remain, `stride` apart
  for axis = #space, 1, -1 do
    while left % space[axis] ~= 0 do
      at = at - 1
      local next_stride = slot.strides[at] * slot.size
      if left > 1 and shape[at] > 1 and next_stride ~= left * stride then return nil end
      stride, left = left == 1 and next_stride or stride, left * shape[at]
    end
    strides[axis] = space[axis] > 1 and stride or 0
    left, stride = left // space[axis], stride * space[axis]
  end
  return mapping(slot, slot.offset, strides)
end

--- Whether a mapping gives each element of its array exactly once.
---@param map lugra.Mapping
---@param space integer[]
---@return boolean
function accesses.is_one_to_one(map, space)
  for axis, stride in ipairs(map.strides) do
    if stride == 0 and space[axis] > 1 then return false end
  end
  return layouts.count(space) == map.slot.count
end

--- The axes of a call, in the memory order of one output. They are merged where all slots allow it,
--- so that a reshaped result can be followed. The output's strides come first, then each slot's.
---@param output lugra.Slot
---@return lugra.Walk
local function axes_of(output)
  if not output.axes then
    local maps = { accesses.own(output) }
    for i, slot in ipairs(output.call.slots) do
      maps[i + 1] = accesses.own(slot)
    end
    local axes = walk.new(output.call.shape, maps)
    walk.sort_by_stride(axes, 1)
    output.axes = walk.merge(axes)
  end
  return output.axes
end

--- Splits a distance in the output into steps along its axes. It adds those steps, `times` over, to
--- `reached`. It returns the same distance in each slot, unless it leaves the output.
---@param axes lugra.Walk
---@param slots integer
---@param bytes integer
---@param times integer
---@param reached integer[] the largest index on each axis so far
---@return integer[]?
local function follow(axes, slots, bytes, times, reached)
  local distances = {}
  for slot = 1, slots do
    distances[slot] = 0
  end
  for i = #axes, 1, -1 do
    local strides = axes[i].strides
    local steps = bytes // strides[1]
    bytes, reached[i] = bytes % strides[1], (reached[i] or 0) + steps * times
    if steps < 0 or reached[i] >= axes[i].extent then return nil end
    for slot = 1, slots do
      distances[slot] = distances[slot] + steps * strides[slot + 1]
    end
  end
  return bytes == 0 and distances or nil
end

--- Finds the mappings with which a call computes the wanted elements of an output. There are none
--- if some of those elements are not the output's, or if an input would need more than strides.
---@param output lugra.Slot
---@param wanted lugra.Mapping
---@param space integer[]
---@return lugra.Mappings?
function accesses.place(output, wanted, space)
  local slots, placement = output.call.slots, {}
  if wanted.key == accesses.own(output).key and is_same(space, output.call.shape) then
    for _, slot in ipairs(slots) do
      placement[slot] = accesses.own(slot)
    end
    return placement
  end
  if wanted.slot.dtype ~= output.dtype then return nil end

  local axes, reached, along = axes_of(output), {}, {}
  local start = follow(axes, #slots, wanted.offset - output.offset, 1, reached)
  if not start then return nil end
  for axis, extent in ipairs(space) do
    along[axis] = follow(axes, #slots, wanted.strides[axis], extent - 1, reached)
    if not along[axis] then return nil end
  end
  for i, slot in ipairs(slots) do
    local strides = {}
    for axis = 1, #space do
      strides[axis] = along[axis][i]
    end
    placement[slot] = mapping(slot, slot.offset + start[i], strides)
  end
  return placement
end

return accesses
