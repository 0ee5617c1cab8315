-- The floats of a gpu.jit function. Each is a parameter of its graph. Arithmetic on one declares
-- another parameter, which the host computes before each launch.
local floats = {}

--- A parameter that is computed from two operands. Each is a number, or a parameter's name.
---@class lugra.DerivedFloat
---@field name string
---@field compute fun(a: number, b: number): number
---@field a number|string
---@field b number|string

---@type table<lugra.Param, { name: string, g: lugra.Recorder, derived: lugra.DerivedFloat[] }>
local declared = setmetatable({}, { __mode = "k" })

---@param g lugra.Recorder
---@param name string
---@param initial number
---@param derived lugra.DerivedFloat[] the list of the recording, which arithmetic adds to
---@return lugra.Param
function floats.declare(g, name, initial, derived)
  local param = g:param(name, initial) --[[@as lugra.Param]]
  declared[param] = { name = name, g = g, derived = derived }
  return param
end

--- Returns the parameter's name, if the value is a float of a gpu.jit function.
---@param value any
---@return string?
function floats.name_of(value)
  return declared[value] and declared[value].name
end

--- Declares the result of arithmetic on `param`, which is `a` or `b`.
---@param param lugra.Param
---@param compute fun(a: number, b: number): number
---@param a any
---@param b any
---@return lugra.Param
function floats.derive(param, compute, a, b)
  local g, derived = declared[param].g, declared[param].derived
  local name, left, right = "float " .. #derived + 1, floats.name_of(a), floats.name_of(b)
  local initial = compute(left and a.value or a, right and b.value or b)
  local result = floats.declare(g, name, initial, derived)
  table.insert(derived, { name = name, compute = compute, a = left or a, b = right or b })
  return result
end

--- Adds the derived floats to a launch's parameters.
---@param derived lugra.DerivedFloat[]
---@param params table<string|number, any>
function floats.compute(derived, params)
  for _, each in ipairs(derived) do
    params[each.name] = each.compute(params[each.a] or each.a, params[each.b] or each.b)
  end
end

return floats
