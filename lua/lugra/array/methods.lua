-- The methods of arrays that are calls of gpu.map and gpu.reduce. src/lua/objects/class.c adds them
-- to those that are written in C.
local gpu = require "lugra"
local operands = require "lugra.common.operands"
local promotion = require "lugra.expr.promotion"

local map = gpu.map

local methods = {}

--- The options of a call, with another result type.
---@param dtype lugra.Dtype
---@param options lugra.MapOptions?
---@return lugra.MapOptions
local function typed(dtype, options)
  if not options then return { dtype = dtype } end
  gpu.options(options, { "out" })
  return { dtype = dtype, out = options.out }
end

-- ---- For each element --------------------------------------------------------------------------

--- Defines a method from its expression of `x`, and of `y` if it takes another operand.
---@param name string
---@param text string
---@param dtype lugra.Dtype? of the result, where the promotion does not give it
---@param for_integers string? the expression for an array that is not floating-point
local function define(name, text, dtype, for_integers)
  local binary = text:find "%f[%w]y%f[%W]"
  methods[name] = function(x, y, options)
    operands.array(name, "self", x)
    if not binary then
      y, options = nil, y
    elseif y == nil then
      operands.fail(name, "expected an array or a number, got nil")
    end
    local chosen = for_integers and not promotion.is_floating(x.dtype) and for_integers or text
    return map(chosen, { x = x, y = y }, dtype and typed(dtype, options) or options)
  end
end

local FUNCTIONS = [[acos acosh asin asinh atan atanh cbrt cos cosh erf exp exp2 expm1 log log10
  log1p log2 rsqrt sin sinh sqrt tan tanh]]
for name in FUNCTIONS:gmatch "%S+" do
  define(name, name .. "(x)")
end
for name, call in pairs { ceil = "ceil", floor = "floor", round = "rint", trunc = "trunc" } do
  define(name, call .. "(x)", nil, "x")
end
for name in string.gmatch("isfinite isinf isnan", "%S+") do
  define(name, name .. "(x)", "bool")
end
for name, symbol in pairs { lt = "<", le = "<=", gt = ">", ge = ">=", eq = "==", ne = "!=" } do
  define(name, ("x %s y"):format(symbol), "bool")
end
define("sign", "x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x")
define("relu", "x < 0 ? 0 : x")
define("sigmoid", "1 / (1 + exp(-x))", nil, "1 / (1 + exp(-double(x)))")
define("atan2", "atan2(x, y)")
define("maximum", "x >= y || x != x ? x : y")
define("minimum", "x <= y || x != x ? x : y")

--- The magnitude of a complex number is real.
---@param x lugra.Array
---@param options lugra.MapOptions?
---@return lugra.Array
function methods.abs(x, options)
  operands.array("abs", "self", x)
  return map("abs(x)", { x = x }, x.dtype == "c64" and typed("f32", options) or options)
end

local RAISED = "(x >= low || x != x ? x : low)"
local CLAMPED = string.gsub("R <= high || R != R ? R : high", "R", RAISED)

---@param x lugra.Array
---@param low lugra.ArrayOrNumber?
---@param high lugra.ArrayOrNumber?
---@param options lugra.MapOptions?
---@return lugra.Array
function methods.clamp(x, low, high, options)
  if not low and not high then operands.fail("clamp", "expected a lower or an upper bound") end
  if not high then return methods.maximum(x, low, options) end
  if not low then return methods.minimum(x, high, options) end
  return map(CLAMPED, { x = x, low = low, high = high }, options)
end

---@param x lugra.Array
---@param dtype lugra.Dtype
---@param options lugra.MapOptions?
---@return lugra.Array
function methods.to(x, dtype, options)
  gpu.sizeof(dtype) -- refuses what is not a type
  local out = options and typed(dtype, options).out --[[@as lugra.Array]]
  if gpu.type(out) == "array" then operands.expect("to", "out", out, dtype, x.shape) end
  return map("x", { x = x }, { dtype = dtype, out = out })
end

-- ---- Reductions --------------------------------------------------------------------------------

for name in string.gmatch("sum mean max min argmax argmin prod var std any all", "%S+") do
  methods[name] = function(x, options)
    return gpu.reduce(name, x, options)
  end
end

return methods
