-- Draws random maps over random views, and counts the bytes of the sectors that they must touch.

local gpu = require "lugra"

local views = {}

local SECTOR = 32

local DTYPES = { "u8", "i16", "f16", "bf16", "i32", "f32", "f32", "f32", "f64", "i64" }

---By their number of arguments.
local EXPRESSIONS = {
  { "a", "2 * a + 1", "a > 1 ? a : 0", "a * a" },
  { "a + b", "a * b + 1", "max(a, b)", "a > b ? a - b : b" },
  { "a * b + c", "(a + b) * c", "a > 0 ? b : c" },
}

---An array, and the view of it that a map takes. The axes are in the order of the view.
---@class View
---@field dtype string
---@field axes { extent: integer, first: integer, step: integer, room: integer }[]
---@field order integer[] the axes in the order of memory

---@class RandomMap
---@field text string
---@field shape integer[]
---@field arrays View[] the output first

---@param list any[]
---@return any
local function pick(list)
  return list[math.random(#list)]
end

---Draws a shape in which some axes are short, some are powers of two, and the others are anything.
---@param count integer about how many elements it should have
---@return integer[]
local function draw_shape(count)
  local shape, rank = {}, math.random(1, 5)
  for left = rank, 2, -1 do
    local extent = math.ceil(count ^ ((0.5 + math.random()) / left))
    local kind = math.random(5)
    extent = kind == 1 and math.random(2, 8)
      or kind <= 3 and 1 << math.floor(math.log(extent, 2))
      or extent
    table.insert(shape, math.random(#shape + 1), extent)
    count = count // extent + 1
  end
  table.insert(
    shape,
    math.random(#shape + 1),
    count > 64 and count + -count % pick { 1, 64 } or count
  )
  return shape
end

---@param shape integer[]
---@param dtype string
---@param broadcast boolean whether it may repeat along axes
---@return View
local function draw_view(shape, dtype, broadcast)
  local view = { dtype = dtype, axes = {}, order = {} }
  local sliced, permuted = math.random(3) == 1, math.random(3) == 1
  local stepped = math.random(6) == 1 and math.random(#shape)
  for axis, extent in ipairs(shape) do
    local margin = sliced and extent > 8 and math.random(0, 5) or 0
    local step = axis == stepped and math.random(2, 3) or 1
    extent = broadcast and math.random(2) == 1 and 1 or extent
    view.axes[axis] = {
      extent = extent,
      first = 1 + math.random(0, margin),
      step = step,
      room = extent * step + margin,
    }
    table.insert(view.order, permuted and math.random(axis) or axis, axis)
  end
  return view
end

---Draws a map, with `math.random`.
---@param bytes integer that its arrays hold together, roughly, if none is broadcast
---@return RandomMap
function views.draw(bytes)
  local inputs, dtypes, size = math.random(3), {}, 0
  local common = math.random(2) == 1 and pick(DTYPES)
  for i = 1, inputs + 1 do
    dtypes[i] = common or pick(DTYPES)
    size = size + gpu.sizeof(dtypes[i])
  end
  local map = { text = pick(EXPRESSIONS[inputs]), shape = draw_shape(bytes // size), arrays = {} }
  for i, dtype in ipairs(dtypes) do
    map.arrays[i] = draw_view(map.shape, dtype, i > 2 and math.random(3) == 1)
  end
  return map
end

---Makes the view, of an array that `new` makes.
---@param view View
---@param new fun(dtype: string, shape: integer[]): lugra.Array
---@return lugra.Array
function views.make(view, new)
  local shape, positions = {}, {}
  for position, axis in ipairs(view.order) do
    shape[position], positions[axis] = view.axes[axis].room, position
  end
  local x = new(view.dtype, shape):permute(positions)
  for dim, axis in ipairs(view.axes) do
    x = x:slice(axis.first, axis.first + (axis.extent - 1) * axis.step, dim, axis.step)
  end
  return x
end

---Counts the bytes of the sectors that hold a view's elements. Memory is written in whole sectors,
---so one that is written in part must be read as well, and counts twice.
---@param x lugra.Array
---@param written boolean
---@return integer
function views.traffic(x, written)
  local axes, size = {}, gpu.sizeof(x.dtype)
  for axis, extent in ipairs(x.shape) do
    if extent > 1 then table.insert(axes, { extent = extent, step = x.strides[axis] * size }) end
  end
  table.sort(axes, function(a, b)
    return a.step < b.step
  end)
  -- Merges elements into runs with gaps of at most `gap`, which start at multiples of `alignment`.
  local function runs_within(gap)
    local span, runs, bits = size, 1, x.alignment | SECTOR
    for _, axis in ipairs(axes) do
      if runs == 1 and axis.step <= span + gap then
        span = span + (axis.extent - 1) * axis.step
      else
        runs, bits = runs * axis.extent, bits | axis.step
      end
    end
    return runs, span, bits & -bits
  end
  local runs, span, alignment = runs_within(SECTOR - 1)
  local touched = runs * (span + -span % alignment + SECTOR - alignment)
  if not written then return touched end
  runs, span, alignment = runs_within(0)
  return 2 * touched - runs * math.max(span - span % alignment - SECTOR + alignment, 0)
end

---Describes a map in a line: its expression, its shape, and the strides of each array.
---@param map RandomMap
---@param arrays lugra.Array[]
---@return string
function views.describe(map, arrays)
  local parts = { ("%s over {%s}"):format(map.text, table.concat(map.shape, " ")) }
  for i, x in ipairs(arrays) do
    local strides = x:expand(map.shape).strides
    parts[i + 1] = ("%s {%s}"):format(x.dtype, table.concat(strides, " "))
  end
  return table.concat(parts, ", ")
end

return views
