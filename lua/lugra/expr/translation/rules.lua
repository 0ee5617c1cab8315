-- The parser's state, and the rules of types that it applies to each operator, cast and call.
--
-- Unless an operand is known to be floating-point, `a / b` becomes `a / lugra::guard(b)`. That
-- selects the operator in kernels/common/integers.cuh, which is defined for all values.
--
-- If any array is floating-point, a Lua integer is passed as a float by default. The translation
-- makes it *exact*, a `long long`, where it is combined with an integer array, or where only an
-- integer will do.
local expression = require "lugra.expr.expression"
local promotion = require "lugra.expr.promotion"
local typing = require "lugra.expr.typing"

local is_floating, is_integer = typing.is_floating, typing.is_integer

--- An argument, as the expression sees it.
---@class lugra.Symbol
---@field code string its name in C++
---@field dtype lugra.Dtype
---@field array boolean?
---@field inexact boolean? whether it is a Lua integer that counts as a float until made exact
---@field rank integer? of a whole array
---@field stored lugra.Dtype? the type of the array that statements store it in

--- A use of lugra::index. The expression calls the n-th of those `lugra_index<n>`.
---@class lugra.IndexUse
---@field axis integer? counted from 1; none stands for the position in row-major order
---@field last_of string? the whole array whose last subscript is just this index

--- A subexpression.
---@class lugra.Term
---@field first integer its first token
---@field last integer
---@field type lugra.ValueType
---@field array string? the dtype of the integer arrays that it comes from, or "cast" after a cast
---@field inexact integer[]? the tokens of the Lua integers that would make it an integer if exact
---@field computed boolean? whether it is the result of arithmetic on Lua integers
---@field element integer? the token of a whole array's name, if it is an element of that array
---@field index lugra.IndexUse? if it is nothing but a call of lugra::index

---@class lugra.Parser
---@field expression lugra.Expression
---@field tokens string[]
---@field rank integer of the shape that the expression is evaluated over
---@field indices lugra.IndexUse[]
---@field locals table<string, boolean>? in statements, the variables that are declared as integers
---@field subscript boolean? whether the parser is directly in a subscript, where integers are exact
---@field symbols table<string, lugra.Symbol>
---@field at integer the next token
---@field code string[] what each token becomes
---@field exact table<integer, boolean> for each token that is a Lua integer, whether it is exact
---@field calls integer how many calls the translation has added, not counting those it has outlined
---@field unevaluated boolean? whether the parser is in the operand of `sizeof` or the like
local Parser = {}
Parser.__index = Parser

local PRECEDENCE = {}
for level, operators in ipairs {
  "= += -= *= /= %= &= |= ^= <<= >>= ?",
  "|| or",
  "&& and",
  "| bitor",
  "^ xor",
  "& bitand",
  "== != not_eq",
  "< > <= >=",
  "<< >>",
  "+ -",
  "* / %",
} do
  for operator in operators:gmatch "%S+" do
    PRECEDENCE[operator] = level
  end
end
local LOGICAL, BITWISE, COMPARISON, SHIFT = 3, 6, 8, 9

-- These functions have versions that are defined for all integers.
local INTEGER_VERSIONS =
  { min = "lugra::minimum", max = "lugra::maximum", abs = "lugra::magnitude" }

-- NVRTC's time to inline the calls in one function grows faster than the square of their number.
local MAX_CALLS = 64

--- Makes a term the argument of a call.
---@param term lugra.Term
---@param name string a C++ function
function Parser:wrap(term, name)
  self.code[term.first] = name .. "(" .. self.code[term.first]
  self.code[term.last] = self.code[term.last] .. ")"
  self.calls = self.calls + 1
end

--- Moves a term into a lambda that is called at once, if the term has too many calls. The compiler
--- then inlines those in a function of their own. C++17 allows no lambda in an unevaluated operand.
---@param term lugra.Term
---@param earlier integer the count of calls before the term
function Parser:outline(term, earlier)
  if self.calls - earlier < MAX_CALLS or self.unevaluated then return end
  self.code[term.first] = "[&] { return " .. self.code[term.first]
  self.code[term.last] = self.code[term.last] .. "; }()"
  self.calls = earlier + 1
end

--- Makes the Lua integers in a term exact, if that makes the term an integer.
---@param term lugra.Term
function Parser:make_exact(term)
  if not term.inexact then return end
  for _, token in ipairs(term.inexact) do
    self.exact[token] = true
  end
  term.type, term.inexact = "integer", nil
end

--- Returns a term with the common type of an operation's operands. Lua integers among them become
--- exact if another operand comes from an integer array, and none is floating-point.
---@param terms lugra.Term[]
---@return lugra.Term
function Parser:unify(terms)
  local array, floating, inexact = nil, false, {}
  for _, term in ipairs(terms) do
    array = array or term.array
    floating = floating or is_floating(term.type) and not term.inexact
  end
  local common = { type = "bool" }
  for _, term in ipairs(terms) do
    if array and not floating then self:make_exact(term) end
    table.move(term.inexact or {}, 1, #(term.inexact or {}), #inexact + 1, inexact)
    floating = floating or not (array or term.type)
    common.type, common.computed =
      typing.common(common.type, term.type), common.computed or term.computed
  end
  common.array = not is_floating(common.type) and array or nil
  common.inexact = not floating and #inexact > 0 and inexact or nil
  return common
end

--- Whether one term comes from a u64 array, and the other from a signed array.
---@param a lugra.Term
---@param b lugra.Term
---@return boolean?
local function differ_in_sign(a, b)
  return a.array == "u64" and b.array == "i64" or a.array == "i64" and b.array == "u64"
end

--- No integer holds both a u64 and a signed value, so such a pair computes in double, as in NumPy.
---@param a lugra.Term
---@param b lugra.Term
function Parser:resolve_signs(a, b)
  if not differ_in_sign(a, b) then return end
  self:wrap(b, "static_cast<double>")
  b.type, b.array = "f64", nil
end

--- Translates a binary operator, and returns the term of its result.
---@param operator string
---@param a lugra.Term
---@param b lugra.Term
---@return lugra.Term
function Parser:combine(operator, a, b)
  local level = PRECEDENCE[operator]
  if level <= LOGICAL then return { type = "bool" } end
  local compares = level > BITWISE and level <= COMPARISON
  local arithmetic = level > SHIFT and operator ~= "%"
  if arithmetic then
    self:resolve_signs(a, b)
  elseif not compares then -- the operator takes only integers
    self:make_exact(a)
    self:make_exact(b)
  end
  if operator == "/" then -- a sum or product of Lua integers stays a float in a division
    a.inexact, b.inexact = not a.computed and a.inexact or nil, not b.computed and b.inexact or nil
  end

  local term = self:unify { a, b }
  local may_overflow = arithmetic and operator ~= "/"
  if level > BITWISE and (is_integer(term.type) or not (term.type or may_overflow)) then
    self:wrap(b, "lugra::guard")
  end
  if compares then return { type = "bool" } end
  term.computed, term.inexact = term.inexact ~= nil, operator ~= "/" and term.inexact or nil
  return term
end

--- Translates an assignment. A value that is assigned to a result is converted as a store would
--- convert it, so that later statements read what the array will hold.
---@param at integer the operator's token
---@param a lugra.Term
---@param b lugra.Term
function Parser:assign(at, a, b)
  if not self.locals or a.first ~= a.last then return end
  local name, operator = self.tokens[a.first], self.tokens[at]:sub(1, -2)
  local symbol = self.symbols[name]
  if not symbol then
    local declared = self:type_at(a.first - 1)
    local deduced = self.tokens[a.first - 1] == "auto"
    if declared or deduced then self.locals[name] = (declared or b.type) == "integer" end
    if self.locals[name] then self:make_exact(b) end
    return
  elseif not symbol.stored then
    expression.refuse(
      self.expression,
      a.first,
      "'%s' is not in out, so it cannot be assigned",
      name
    )
  end
  self:wrap(b, "")
  if operator ~= "" then
    self:combine(operator, a, b)
  elseif promotion.is_integer(symbol.stored) and not b.computed then
    self:make_exact(b)
  end
  local old = operator ~= "" and symbol.code .. " " .. operator or ""
  self.code[at] = ("= lugra::convert<%s>(%s"):format(typing.ctype(symbol.stored), old)
  self.code[b.last] = self.code[b.last] .. ")"
end

---@param to lugra.ValueType
---@param operand lugra.Term
---@return lugra.Term
function Parser:cast(to, operand)
  if to ~= "integer" then return { type = to } end
  self:make_exact(operand)
  if not is_integer(operand.type) then self:wrap(operand, "lugra::truncate") end
  return { type = to, array = operand.array and "cast" }
end

---@param at integer the token that names the function
---@param arguments lugra.Term[]
---@return lugra.Term
function Parser:call(at, arguments)
  local name, common = self.tokens[at], self:unify(arguments)
  if name == "value_or" then
    local element = #arguments == 2 and arguments[1].element
    if element ~= at + 2 then
      expression.refuse(
        self.expression,
        at,
        "expected an element and a value, as in lugra::value_or(t[i], 0)"
      )
    end
    self.code[at + 2] = self.code[at + 2] .. ".optional()"
    return common
  end
  local term = { type = typing.of_call(name, common.type) }
  if INTEGER_VERSIONS[name] then
    if not is_floating(common.type) then
      self.code[at], self.calls = INTEGER_VERSIONS[name], self.calls + 1
    end
    local mixed = #arguments == 2 and differ_in_sign(arguments[1], arguments[2])
    common.type, common.array =
      term.type, mixed and (name == "max" and "u64" or "i64") or common.array
    return common
  end
  term.array = not term.type and common.array and "cast" or nil
  return term
end

Parser.PRECEDENCE, Parser.INTEGER_VERSIONS = PRECEDENCE, INTEGER_VERSIONS

return Parser
