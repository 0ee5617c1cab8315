-- Translates an expression to C++ that keeps the rules of docs/expressions.md, and infers its type.
--
-- The parser follows C's grammar of expressions, and skips any token that it does not understand.
-- So lambdas work, and it is the compiler that reports mistakes. The translation only adds text
-- around tokens and never moves one, so that a compiler's error can be traced back to its token.
--
-- This file has the grammar, and translation/rules.lua the rules.
local expression = require "lugra.expr.expression"
local promotion = require "lugra.expr.promotion"
local typing = require "lugra.expr.typing"

local is_floating = typing.is_floating

---@class lugra.Parser
local Parser = require "lugra.expr.translation.rules"

local PRECEDENCE, INTEGER_VERSIONS = Parser.PRECEDENCE, Parser.INTEGER_VERSIONS
local ASSIGNMENT = PRECEDENCE["="]

local PREFIXES = { ["+"] = true, ["-"] = true, ["~"] = true, ["!"] = true, ["not"] = true }
for _, operator in ipairs { "compl", "*", "&", "++", "--" } do
  PREFIXES[operator] = true
end
local CLOSERS = { ["("] = ")", ["["] = "]", ["{"] = "}" }
local UNEVALUATED = { sizeof = true, decltype = true, noexcept = true }

-- ---- Grammar -----------------------------------------------------------------------------------

---@param token string
---@return boolean
function Parser:accept(token)
  if self.tokens[self.at] ~= token then return false end
  self.at = self.at + 1
  return true
end

--- Returns the type that a token names, unless an argument has that name.
---@param at integer
---@return lugra.ValueType
function Parser:type_at(at)
  local token = self.tokens[at] or ""
  return (not self.symbols[token] or self.tokens[at + 1] == "(") and typing.named(token) or nil
end

--- Returns the type between two brackets, if the tokens there name a type and nothing else.
---@param open integer
---@param close integer
---@return lugra.ValueType
function Parser:type_between(open, close)
  local named
  for at = open + 1, close - 1 do
    local token = self.tokens[at]
    if token ~= "const" and token ~= "std" and token ~= "::" then
      if not self:type_at(at) then return nil end
      named = typing.common(named, self:type_at(at)) or self:type_at(at)
    end
  end
  return named
end

--- Parses the expressions up to a closing bracket, or to the end.
---@param closer string?
---@param subscript boolean? whether they are subscripts, or integer parts of one
---@return lugra.Term[]
function Parser:list(closer, subscript)
  local terms, outer = {}, self.subscript
  self.subscript = subscript
  while self.tokens[self.at] and self.tokens[self.at] ~= closer do
    local from = self.at
    terms[#terms + 1] = self:binary(ASSIGNMENT)
    if self.at == from then self.at = from + 1 end
  end
  self.at, self.subscript = self.at + 1, outer
  return terms
end

--- Skips a template's arguments, and returns the type that they name.
---@return lugra.ValueType
function Parser:template_arguments()
  local open, depth = self.at, 0
  repeat
    local token = self.tokens[self.at]
    depth = depth + (token == "<" and 1 or -#(token:match "^>+$" or ""))
    self.at = self.at + 1
  until depth <= 0 or not self.tokens[self.at]
  return self:type_between(open, self.at - 1)
end

--- Parses a call of lugra::index, and replaces it with a parameter of the expression's function.
---@return lugra.Term
function Parser:index()
  local first, close = self.at, self.at + 4
  while self.tokens[close] and self.tokens[close] ~= ")" do
    close = close + 1
  end
  local text, use = table.concat(self.tokens, "", first + 3, math.min(close, #self.tokens)), {}
  if text ~= "()" then
    local axis = tonumber(text:match "^%((%-?%d+)%)$")
    if not axis then
      expression.refuse(
        self.expression,
        first,
        "the axis of lugra::index must be a literal integer"
      )
    elseif axis >= self.rank or axis < -self.rank then
      local message = "there is no axis %s in a shape of rank %d (here axes count from 0)"
      expression.refuse(self.expression, first + 4, message, axis, self.rank)
    end
    use.axis = axis % self.rank + 1
  end
  table.insert(self.indices, use)
  for at = first, close do
    self.code[at] = at == first and "lugra_index" .. #self.indices or ""
  end
  self.at = close + 1
  return { type = "integer", array = "i64", index = use }
end

--- Parses the subscripts or the member after the name of a whole array.
---@param at integer the name's token
---@param symbol lugra.Symbol
---@return lugra.Term
function Parser:indexed(at, symbol)
  local name, bracket = self.tokens[at], self.tokens[at + 1]
  local member = bracket == "." and self.tokens[at + 2]
  if member then
    bracket, self.at = self.tokens[at + 3], at + 3
  end
  if bracket ~= "[" and bracket ~= "(" then
    local message = "'%s' is a whole array: index it, as in %s[i] or %s(i, j)"
    expression.refuse(self.expression, at, message, name, name, name)
  end
  self.at = self.at + 1
  local subscripts = self:list(CLOSERS[bracket], true)
  if member then return { type = "integer", array = "i64" } end
  if #subscripts ~= (bracket == "(" and symbol.rank or 1) then
    local message = "'%s' has rank %d: give an index for each axis in (), or one position in []"
    expression.refuse(self.expression, at, message, name, symbol.rank)
  end
  for _, term in ipairs(subscripts) do
    if is_floating(term.type) then
      expression.refuse(
        self.expression,
        term.first,
        "an index must be an integer, so cast this one"
      )
    end
  end
  local last = subscripts[#subscripts].index
  if last and bracket == "(" then last.last_of = name end
  local integer = promotion.is_integer(symbol.dtype)
  return {
    type = integer and "integer" or symbol.dtype,
    array = integer and symbol.dtype or nil,
    element = at,
  }
end

--- Parses an argument, a constant, a call or a cast in the form of a call.
---@return lugra.Term
function Parser:name()
  local at = self.at
  local name, symbol = self.tokens[at], self.symbols[self.tokens[at]]
  if name == "lugra" and self.tokens[at + 1] == "::" and self.tokens[at + 2] == "index" then
    return self:index()
  end
  self.at = at + 1
  if symbol and self.code[at] == symbol.code then
    if symbol.rank then return self:indexed(at, symbol) end
    local integer = promotion.is_integer(symbol.dtype)
    if symbol.inexact then self.exact[at] = false end
    local term = {
      type = integer and "integer" or symbol.dtype,
      array = integer and symbol.array and symbol.dtype or nil,
      inexact = symbol.inexact and { at } or nil,
    }
    if self.subscript then self:make_exact(term) end
    return term
  end
  if self.locals and self.locals[name] then return { type = "integer", array = "cast" } end

  local to = self:type_at(at)
  local before_type = self:type_at(self.at + 1) and self.tokens[self.at + 2] ~= "("
  if self.tokens[self.at] == "<" and (name:find "_cast$" or before_type) then
    local named = self:template_arguments()
    to = name == "static_cast" and named or nil
  end
  if self:accept "::" then return self:primary() or {} end
  if not self:accept "(" then return { type = typing.of_constant(name) } end
  local outer = self.unevaluated
  self.unevaluated = outer or UNEVALUATED[name]
  local integral = INTEGER_VERSIONS[name] or name == "counted"
  local arguments = self:list(")", integral and self.subscript)
  self.unevaluated = outer
  if to then return #arguments == 1 and self:cast(to, arguments[1]) or { type = to } end
  return self:call(at, arguments)
end

--- Parses a cast, or an expression in parentheses.
---@return lugra.Term
function Parser:parenthesis()
  local open = self.at
  self.at = open + 1
  local terms = self:list(")", self.subscript)
  local to, following = self:type_between(open, self.at - 1), self.tokens[self.at] or ""
  local starts_operand = following:find "^[A-Za-z0-9_'~!]" and not PRECEDENCE[following]
  if to or starts_operand or following:find "^%.%d" then
    local outer = self.subscript
    self.subscript = false
    local operand = self:unary()
    self.subscript = outer
    return operand and self:cast(to, operand) or {}
  end
  local term = terms[#terms] or {}
  term.index = nil
  return term
end

---@return lugra.Term?
function Parser:primary()
  local token = self.tokens[self.at] or ""
  if token == "(" then return self:parenthesis() end
  if self:accept "::" then return self:primary() end
  if CLOSERS[token] then return {} end -- a lambda, whose brackets are read as suffixes
  if token:find "^%.?%d" or token:find "^'" then
    self.at = self.at + 1
    return { type = typing.of_literal(token) }
  end
  local starts_statement = (token == "return" or token == "else") and not self.symbols[token]
  if token:find "^[A-Za-z_]" and not starts_statement then return self:name() end
end

--- Parses a primary expression with its calls, subscripts and members.
---@return lugra.Term?
function Parser:postfix()
  local term = self:primary()
  while term do
    local token = self.tokens[self.at]
    if CLOSERS[token] then
      self.at = self.at + 1
      self:list(CLOSERS[token])
    elseif (token == "." or token == "->") and self.tokens[self.at + 1] then
      self.at = self.at + 2
    elseif not (self:accept "++" or self:accept "--") then
      break
    end
    term = { first = term.first, last = self.at - 1 }
  end
  return term
end

---@return lugra.Term?
function Parser:unary()
  local first, earlier = self.at, self.calls
  local term
  local operator = not self.symbols[self.tokens[first]] and self.tokens[first]
  local measures = operator == "sizeof" and self.tokens[first + 1] ~= "("
  if PREFIXES[operator] or measures then
    self.at = first + 1
    term = self:unary()
    if not term then return nil end
    term.index = nil
    if operator == "~" or operator == "compl" then
      self:make_exact(term)
    elseif operator == "-" and term.type == "integer" then
      self:wrap(term, "lugra::guard")
    elseif operator == "!" or operator == "not" then
      term = { type = "bool" }
    elseif operator ~= "+" and operator ~= "-" then
      term = { type = measures and "integer" or nil }
    end
  else
    term = self:postfix()
    if not term then return nil end
  end
  term.first, term.last = first, self.at - 1
  if operator == "-" or operator == "(" then self:outline(term, earlier) end -- negations and casts
  return term
end

--- Parses the branches of a conditional expression, after its question mark.
---@return lugra.Term
function Parser:branches()
  local a = self:binary(ASSIGNMENT)
  local b = self:accept ":" and self:binary(ASSIGNMENT)
  if not (a and b) then return {} end
  self:resolve_signs(a, b)
  return self:unify { a, b }
end

--- Parses an expression whose operators bind at least as tightly as `least`.
---@param least integer
---@return lugra.Term?
function Parser:binary(least)
  local first, earlier = self.at, self.calls
  local term = self:unary()
  while term and (PRECEDENCE[self.tokens[self.at]] or 0) >= least do
    local at, operator = self.at, self.tokens[self.at]
    self.at = at + 1
    if operator == "?" then
      term = self:branches()
    elseif PRECEDENCE[operator] == ASSIGNMENT then
      local right = self:binary(ASSIGNMENT)
      if right then self:assign(at, term, right) end
      term = { first = first, last = self.at - 1 }
    else
      local right = self:binary(PRECEDENCE[operator] + 1)
      term = right and self:combine(operator, term, right) or {}
    end
    term.first, term.last = first, self.at - 1
    -- What looks like an assignment may be a declaration in a lambda's body.
    if operator == "?" or PRECEDENCE[operator] > ASSIGNMENT then self:outline(term, earlier) end
  end
  return term
end

-- ---- Translation -------------------------------------------------------------------------------

---@class lugra.Translation
---@field code string[] one line of C++ for each token
---@field type lugra.ValueType of the expression's value
---@field exact table<string, boolean> the Lua integers that must be passed as `long long`, by name
---@field indices lugra.IndexUse[]

---@param parsed lugra.Expression
---@param symbols table<string, lugra.Symbol>
---@param rank integer of the shape that the expression is evaluated over
---@param result lugra.Dtype? the type that the value is converted to; none for statements
---@return lugra.Translation
return function(parsed, symbols, rank, result)
  local tokens, code = parsed.tokens, {}
  for i, token in ipairs(tokens) do
    local before, after = tokens[i - 1], tokens[i + 1]
    -- In max(x, max) only the second is the argument, and in z.re neither is `re`.
    local call = after == "(" and not (symbols[token] or {}).rank
    local other = call or after == "::" or before == "." or before == "::"
    code[i] = symbols[token] and not other and symbols[token].code or token
  end
  local parser = { tokens = tokens, symbols = symbols, at = 1, code = code, exact = {}, calls = 0 }
  parser.expression, parser.rank, parser.indices = parsed, rank, {}
  parser.locals = not result and {} or nil
  local terms = setmetatable(parser, Parser):list()
  local value, exact = terms[#terms] or {}, {}
  if result and promotion.is_integer(result) and not value.computed then
    parser:make_exact(value)
  end

  for at, is_exact in pairs(parser.exact) do
    exact[tokens[at]] = exact[tokens[at]] or is_exact
  end
  -- An integer that is exact anywhere is passed as `long long`, so its other uses need a cast.
  for at, is_exact in pairs(parser.exact) do
    local symbol = symbols[tokens[at]]
    if exact[tokens[at]] and not is_exact then
      local cast = symbol.dtype == "f64" and "static_cast<double>(%0)" or "static_cast<float>(%0)"
      code[at] = code[at]:gsub(symbol.code, cast)
    end
  end
  return { code = code, type = value.type, exact = exact, indices = parser.indices }
end
