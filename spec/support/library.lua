-- What the specs of the libraries' calls share.
local assert = require "luassert"
local expressions = require "spec.support.expression"
local support = require "spec.support"

local ctx = support.ctx
local help = { flat = expressions.flat, same = expressions.same, count = expressions.count }
help.spread = expressions.spread

function help.pick(list)
  return list[math.random(#list)]
end

-- GELU, with erf from a series whose terms are all positive.
local function gelu_erf(x)
  if math.abs(x) > 9 then return math.max(x, 0) end
  local term, sum = x, x
  for n = 1, 200 do
    term = term * x * x / (2 * n + 1)
    sum = sum + term
  end
  return x * (0.5 + sum * math.exp(-x * x / 2) / math.sqrt(2 * math.pi))
end

help.ACTIVATIONS = {
  relu = function(x)
    return math.max(x, 0)
  end,
  gelu = function(x)
    return x / (1 + math.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x ^ 3)))
  end,
  gelu_erf = gelu_erf,
  silu = function(x)
    return x / (1 + math.exp(-x))
  end,
}

-- Whole numbers from -most to most, whose sums and products the tests can know exactly.
function help.whole(dtype, shape, most)
  local values = {}
  for i = 1, help.count(shape) do
    local value = math.random(-most, most)
    values[i] = dtype == "c64" and { value, math.random(-most, most) }
      or dtype == "bool" and value > 0
      or dtype ~= "bool" and (dtype:find "^u" and math.abs(value) or value)
  end
  if #values == 0 then return ctx:empty(dtype, shape) end
  return ctx:array(dtype, values, { shape = { #values } }):reshape(shape)
end

-- The same elements in memory of a random kind: dense, shifted, padded, with two axes exchanged, or
-- spaced out. The second result is all that memory, whose other bytes are 1.
function help.scattered(x)
  local shape, kind = x.shape, math.random(6)
  if #shape == 0 or #x == 0 then return x, x end
  local a, b = math.random(#shape), math.random(#shape)
  if kind == 3 then
    shape[a] = shape[a] + 3
  elseif kind == 4 or kind == 5 then
    shape[a], shape[b] = shape[b], shape[a]
  elseif kind == 6 then
    table.insert(shape, 2)
  end
  local shift, count = kind == 2 and 1 or 0, help.count(shape)
  local memory = ctx:empty(x.dtype, count + shift)
  memory:view("u8"):fill(1)
  local view = memory:slice(1 + shift, -1):reshape(shape)
  view = kind == 3 and view:slice(2, -3, a)
    or (kind == 4 or kind == 5) and view:transpose(a, b)
    or kind == 6 and view:select(2, -1)
    or view
  return view:copy(x), memory
end

-- Asserts that nothing but the view has been written in the memory that `scattered` gave.
function help.untouched(view, memory, what)
  if view == memory then return end
  local ones = ctx:empty(view.dtype, #view)
  ones:view("u8"):fill(1)
  view:copy(ones:reshape(view.shape))
  assert.is_nil(memory:bytes():find "[^\1]", what)
end

-- Asserts that each element is within `tolerance` of the largest one expected.
function help.near(expected, actual, tolerance, what)
  assert.equal(#expected, #actual, what)
  local largest = 0
  for _, value in ipairs(expected) do
    largest = math.max(largest, math.abs(value))
  end
  for i, value in ipairs(expected) do
    local close = math.abs(value - actual[i]) <= tolerance * largest
    if not close then assert.equal(value, actual[i], ("%s, element %d"):format(what, i)) end
  end
end

-- Calls `visit` with the positions, from 1, of each line along one axis of a dense shape.
function help.lines(shape, dim, visit)
  local length, inner = shape[dim], help.count { table.unpack(shape, dim + 1) }
  for line = 0, length > 0 and help.count(shape) // length - 1 or -1 do
    local positions = {}
    for i = 1, length do
      positions[i] = (line // inner * length + i - 1) * inner + line % inner + 1
    end
    visit(positions)
  end
end

function help.text(...)
  local parts = {}
  for i, x in ipairs { ... } do
    local shape, strides = table.concat(x.shape, ", "), table.concat(x.strides, ", ")
    parts[i] = ("%s {%s} by {%s}"):format(x.dtype, shape, strides)
  end
  return table.concat(parts, "; ")
end

return help
