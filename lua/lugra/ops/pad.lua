-- gpu.pad: surrounds an array with a border. It is one map, so that a graph can fuse it.
local gpu = require "lugra"
local operands = require "lugra.common.operands"

local fail = operands.fail_as "pad"

-- For each mode, the index that stands in for the index I of an axis with the extent N. A remainder
-- is slow, so only the border takes one.
local INSIDE = "I >= 0 && I < N"
local MODES = {
  constant = "I",
  edge = "min(max(I, 0), N - 1)",
  wrap = INSIDE .. " ? I : (I % N + N) % N",
  reflect = INSIDE .. " ? I : N - 1 - abs(abs(I) % (2 * N - 2) - (N - 1))",
}

---@param given any
---@return integer
local function width_of(given)
  local width = math.type(given) and math.tointeger(given) or -1
  if width < 0 then fail("a width is an integer of at least 0, not %s", operands.quote(given)) end
  return width
end

---@class lugra.PadOptions
---@field mode? "constant"|"edge"|"reflect"|"wrap" as in NumPy; "constant" by default
---@field value? number|boolean|lugra.Param of a constant border; 0 by default
---@field out? lugra.Array

--- Adds elements before and after each axis.
---@param x lugra.Array
---@param widths integer|(integer|integer[])[] one for all sides, or for each axis one or a pair
---@param options? lugra.PadOptions
---@return lugra.Array
return function(x, widths, options)
  operands.array("pad", "x", x)
  gpu.options(options, { "mode", "value", "out" })
  options = options or {}
  local mode, shape = options.mode or "constant", x.shape
  if not MODES[mode] then
    fail("mode: expected 'constant', 'edge', 'reflect' or 'wrap', got %s", operands.quote(mode))
  elseif options.value ~= nil and mode ~= "constant" then
    fail("value: the mode '%s' takes none", mode)
  elseif type(widths) == "table" and #widths ~= #shape then
    fail("expected widths for each of the %d axes, got %d", #shape, #widths)
  end

  local args = { x = gpu.whole(x) } ---@type lugra.ExpressionArguments
  local indices, pads = {}, false
  for axis, extent in ipairs(shape) do
    local pair = type(widths) == "table" and widths[axis] or widths
    if type(pair) ~= "table" then pair = { pair, pair } end
    local before, after = width_of(pair[1]), width_of(pair[2])
    indices[axis], shape[axis] = ("lugra::index(%d)"):format(axis - 1), before + extent + after
    if before + after > 0 then
      if extent == 0 and mode ~= "constant" then fail("dim %d has no element to repeat", axis) end
      local words = { I = ("(%s - before%d)"):format(indices[axis], axis) }
      words.N, args["before" .. axis] = ("x.shape[%d]"):format(axis - 1), before
      -- 32-bit subscripts take fewer instructions and registers. "reflect" computes 2 * N in them.
      if shape[axis] < 1 << 30 then
        words.I, words.N = "(int)" .. words.I, "(int)" .. words.N
      end
      indices[axis], pads = MODES[mode]:gsub("[IN]", words), true
    end
  end
  if not pads then return x:to(x.dtype, { out = options.out }) end
  local text = ("x(%s)"):format(table.concat(indices, ", "))
  if mode == "constant" then
    text, args.value = ("lugra::value_or(%s, value)"):format(text), options.value or 0
  end
  if gpu.type(options.out) == "array" then
    operands.expect("pad", "out", options.out, x.dtype, shape)
  end
  return gpu.map(text, args, { shape = shape, dtype = x.dtype, out = options.out })
end
