-- ctx:arange and ctx:linspace: the methods of contexts that make evenly spaced values.
local gpu = require "lugra"
local operands = require "lugra.common.operands"
local promotion = require "lugra.expr.promotion"

---@class lugra.RangeOptions
---@field step? number 1 by default; for `arange` only
---@field dtype? lugra.Dtype `i64` for a range of integers, and otherwise `f64`
---@field out? lugra.Array

local ranges = {}

-- Up to this many steps, a range of floats is counted by running Lua's own loop.
local MAX_COUNTED = 1 << 20

---@param operation string
---@param name string
---@param value any
local function check_finite(operation, name, value)
  if type(value) ~= "number" or value - value ~= 0 then
    operands.fail(operation, "%s: expected a finite number, got %s", name, operands.quote(value))
  end
end

--- How many times `for _ = first, last, step` runs.
---@param first number
---@param last number
---@param step number
---@return integer
local function count_of(first, last, step)
  local steps = (last + 0.0 - first) / step
  if steps >= 2 ^ 53 then operands.fail("arange", "the range has too many elements") end
  if steps >= MAX_COUNTED or steps > 0 and math.type(first + last + step) == "integer" then
    return math.floor((last - first) // step) + 1
  end
  local count = 0
  for _ = first, last, step do
    count = count + 1
    if count > 2 * MAX_COUNTED then operands.fail("arange", "the step is too small to advance") end
  end
  return count
end

--- Evaluates an expression of lugra::index() in the type `exact`, and converts it to the result.
---@param operation string
---@param ctx lugra.Context
---@param count integer
---@param exact lugra.Dtype
---@param options lugra.RangeOptions
---@param text string
---@param args table
---@return lugra.Array
local function generate(operation, ctx, count, exact, options, text, args)
  local out = options.out or ctx:empty(options.dtype or exact, count)
  operands.array(operation, "out", out)
  operands.expect(operation, "out", out, options.dtype or out.dtype, { count })
  if exact == "i64" or out.dtype == exact then return gpu.map(text, args, { out = out }) end
  local values <close> = gpu.map(text, args, { out = ctx:empty(exact, count) })
  return values:to(out.dtype, { out = out })
end

---@param ctx lugra.Context
---@param first number
---@param last number
---@param options lugra.RangeOptions?
---@return lugra.Array
function ranges.arange(ctx, first, last, options)
  gpu.options(options, { "step", "dtype", "out" })
  options = options or {}
  local step = options.step or 1
  check_finite("arange", "first", first)
  check_finite("arange", "last", last)
  check_finite("arange", "step", step)
  if step == 0 then operands.fail("arange", "the step is zero") end
  local count = count_of(first, last, step)
  if count > 0 then
    local dtype = promotion.result_type(options)
    promotion.check_fits("arange", dtype, first)
    promotion.check_fits("arange", dtype, first + (count - 1) * step)
  end
  local exact = math.type(first + step) == "integer" and "i64" or "f64"
  local args = { first = first, step = step }
  return generate("arange", ctx, count, exact, options, "first + lugra::index() * step", args)
end

local LINSPACE = [[lugra::index() == 0 ? first : lugra::index() == steps ? last
  : first + lugra::index() * ((last - first) / steps)]]

---@param ctx lugra.Context
---@param first number|lugra.Param
---@param last number|lugra.Param
---@param count integer
---@param options lugra.RangeOptions?
---@return lugra.Array
function ranges.linspace(ctx, first, last, count, options)
  gpu.options(options, { "dtype", "out" })
  local args = { first = first, last = last }
  for _, name in ipairs { "first", "last" } do
    if gpu.type(args[name]) ~= "param" then check_finite("linspace", name, args[name]) end
  end
  local whole = math.type(count) and math.tointeger(count) or -1
  if whole < 0 then
    operands.fail(
      "linspace",
      "count: expected an integer of at least 0, got %s",
      operands.quote(count)
    )
  end
  args.steps = whole - 1.0
  return generate("linspace", ctx, whole, "f64", options or {}, LINSPACE, args)
end

return ranges
