-- gpu.map: a C expression for each element.
local formula = require "lugra.expr.formula"
local fusible = require "lugra.operation.fusible"
local gpu = require "lugra"
local layouts = require "lugra.operation.layout"
local map_kernel = require "lugra.expr.map_kernel"
local operands = require "lugra.common.operands"
local step = require "lugra.expr.step"

--- Makes the formula of a call.
---@param each lugra.Step
---@param args lugra.Arguments
---@param settings table
---@return lugra.Formula
---@return lugra.Layout out where the kernel stores the formula's value
---@return string name of `out`, among the call's values
local function formula_of(each, args, settings)
  local out, whole, inputs = settings.out, formula.new(), {}
  for i, name in ipairs(each.names) do
    local value, key = args[name] or out[name], (args[name] and "args." or "out.") .. name
    inputs[i] = each.whole[i] and whole:whole(name, key, value.whole)
      or whole:operand(name, key, value, each.types[i])
  end
  local applied = whole:apply(each, inputs)
  if not each.results then
    if out then operands.expect("map", "out", out, each.dtype, each.shape) end
    local new = { context = settings.context, dtype = each.dtype, shape = each.shape }
    return whole, out or layouts.of(new), "out"
  end
  for n, result in ipairs(each.results) do
    local name, key = result.name, "out." .. result.name
    operands.expect("map", key, out[name], result.dtype, each.shape)
    if n > 1 then whole:store(applied.results[n], name, key, out[name]) end
  end
  local first = each.results[1].name
  return whole, out[first], "out." .. first
end

return gpu.operation {
  name = "map",
  inputs = { { "text", kind = "string" }, { "args", kind = "table" } },
  outputs = { { "out", several = true } },
  settings = { dtype = "dtype", shape = "any" },
  overlap = "plan",
  usage = function(text, args)
    if type(text) == "string" and type(args) == "table" then return end
    local message = "expected an expression and a table of arguments, got %s and %s"
    operands.fail("map", message, operands.type_name(text), operands.type_name(args))
  end,
  -- The compiler has the last word on the result's type, so the kernel is compiled here.
  result = function(text, args, settings)
    local out = settings.out
    local request =
      { operation = "map", text = text, args = args, shape = settings.shape, out = out }
    request.wanted = layouts.is_array(out) and out.dtype or settings.dtype
    settings.fusion = step.plan(request, function(each)
      each.dtype = not each.results and request.wanted or each.dtype
      local whole, target, name = formula_of(each, args, settings)
      local launch = map_kernel.prepare(whole, target)
      settings.arguments = launch:arguments ""
      settings.arguments[1] = name
      return { step = each, launch = launch }
    end)
    local each = settings.fusion.step
    return each.dtype, each.shape
  end,
  plan = function(_, _, _, settings)
    local plan = settings.fusion
    return plan.launch.launcher,
      settings.arguments,
      { record = fusible(plan.launch.launcher, plan) }
  end,
}
