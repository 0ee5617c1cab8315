-- Lua's operators on arrays. Each is one call of gpu.map, and gives for each element what Lua gives
-- for two numbers, in the type that NumPy's promotion gives.
local gpu = require "lugra"
local operands = require "lugra.common.operands"
local promotion = require "lugra.expr.promotion"

local map = gpu.map

local NUMBER_TYPES = { integer = "bool", float = "f64" } -- a Lua integer widens no array's type

--- The type that an operand brings to the promotion.
---@param symbol string
---@param value any
---@return lugra.Dtype
local function type_of(symbol, value)
  local kind = gpu.type(value)
  if kind == "array" then return value.dtype end
  if kind == "param" then value = value.value end
  local message = "attempt to apply %s to an array and a %s"
  return NUMBER_TYPES[math.type(value)]
    or type(value) == "boolean" and "bool"
    or gpu.error(message:format(symbol, operands.kind(value)))
end

--- Whether the operands' common type is floating-point, for each pair of types met so far.
---@type table<lugra.Dtype, table<lugra.Dtype, boolean>>
local floating = setmetatable({}, {
  __index = function(rows, a)
    rows[a] = setmetatable({}, {
      __index = function(row, b)
        row[b] = promotion.is_floating(promotion.both(a, b))
        return row[b]
      end,
    })
    return rows[a]
  end,
})

--- Makes an operator from its expressions for integers and for floating-point values.
---@param symbol string
---@param for_integers string
---@param for_floats string? absent if the operator takes only integers
---@return fun(a: lugra.ArrayOrNumber, b: lugra.ArrayOrNumber): lugra.Array
local function binary(symbol, for_integers, for_floats)
  return function(a, b)
    local text = for_integers
    if floating[type_of(symbol, a)][type_of(symbol, b)] then
      text = for_floats
        or gpu.error(symbol .. " needs operands whose common type is an integer or bool")
    end
    return map(text, { a = a, b = b })
  end
end

--- Makes an operator that has one expression for all types, and so need not look at them.
---@param symbol string
---@return fun(a: lugra.ArrayOrNumber, b: lugra.ArrayOrNumber): lugra.Array
local function plain(symbol)
  local text = ("a %s b"):format(symbol)
  return function(a, b)
    if not (a and b) then type_of(symbol, a and b) end -- gpu.map would not see a nil
    return map(text, { a = a, b = b })
  end
end

--- A remainder that has the sign of `b`, from C's, which has the sign of `a`.
---@param remainder string
---@return string
local function floored(remainder)
  return (string.gsub("R != 0 && (R < 0) != (b < 0) ? R + b : R", "R", { R = remainder }))
end

local power = binary("^", "pow(double(a), double(b))", "pow(a, b)")
local square = binary("^", "double(a) * a", "a * a")
local FLOAT_SQUARE_OR_POWER = "b == 2 ? a * a : pow(a, b)"
local INTEGER_SQUARE_OR_POWER = "b == 2 ? double(a) * a : pow(double(a), double(b))"

local operators = {
  __add = plain "+",
  __sub = plain "-",
  __mul = plain "*",
  __div = binary("/", "double(a) / b", "a / b"),
  __idiv = binary("//", "a / b - (a % b != 0 && (a < 0) != (b < 0))", "floor(a / b)"),
  __mod = binary("%", floored "a % b", floored "fmod(a, b)"),
  __band = binary("&", "a & b"),
  __bor = binary("|", "a | b"),
  __bxor = binary("~", "a ^ b"),
  -- Lua shifts 64 bits, fills them with zeros, and goes the other way for a negative count.
  __shl = binary("<<", "b < 0 ? uint64_t(a) >> -int64_t(b) : uint64_t(a) << b"),
  __shr = binary(">>", "b < 0 ? uint64_t(a) << -int64_t(b) : uint64_t(a) >> b"),
}

--- As in Lua, a square is a product, which is exact and much faster than `pow`. A placeholder
--- gets its value only at a launch, so the kernel chooses for it.
---@param a lugra.ArrayOrNumber
---@param b lugra.ArrayOrNumber
---@return lugra.Array
function operators.__pow(a, b)
  if gpu.type(b) ~= "param" then return b == 2 and square(a, 2) or power(a, b) end
  local is_float = promotion.is_floating(type_of("^", a))
  return map(is_float and FLOAT_SQUARE_OR_POWER or INTEGER_SQUARE_OR_POWER, { a = a, b = b })
end

---@param a lugra.Array
---@return lugra.Array
function operators.__unm(a)
  operands.array("-", "operand", a)
  if a.dtype == "bool" then gpu.error "attempt to negate a bool array: use ~x for 'not'" end
  return map("-a", { a = a })
end

---@param a lugra.Array
---@return lugra.Array
function operators.__bnot(a)
  operands.array("~", "operand", a)
  if promotion.is_floating(a.dtype) then gpu.error "~ needs an array of integers or bool" end
  return map(a.dtype == "bool" and "!a" or "~a", { a = a })
end

--- Lua turns the result of `<` into a boolean, so it cannot be an array.
function operators.__lt()
  gpu.error "arrays cannot be compared with < or >: use x:lt(y), x:le(y), x:gt(y) or x:ge(y)"
end

operators.__le = operators.__lt

return operators
