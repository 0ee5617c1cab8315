-- gpu.map: a C expression for each element.
local formula = require "lugra.internal.formula"
local gpu = require "lugra"
local plans = require "lugra.internal.plans"
local prepare = require "lugra.internal.mapping"
local record = require "lugra.internal.fusion"
local step = require "lugra.internal.step"

local key_of, plans_of, type = gpu.key, plans.of, type

local OPTIONS = { "dtype", "out" }

---@alias lugra.MapOptions { dtype: lugra.Dtype?, out: lugra.Array? }

---@class lugra.MapPlan: lugra.Plan
---@field model string? an argument of the result's type and shape

---@param ctx lugra.Context?
---@param text string
---@param args lugra.Arguments
---@param options lugra.MapOptions?
---@return lugra.MapPlan
---@return lugra.Array out
local function make_plan(ctx, text, args, options)
  if type(text) ~= "string" or type(args) ~= "table" then
    local message = "map: expected an expression and a table of arguments, got %s and %s"
    gpu.error(message:format(step.describe(text), step.describe(args)))
  end
  gpu.options(options, OPTIONS)
  local out, dtype = options and options.out, options and options.dtype
  local plan = { step = step.new("map", text, args), prepare = prepare, elementwise = true }
  local shape = plan.step.shape
  plan.step.dtype = step.wanted_type("map", out, dtype) or plan.step.dtype
  if not ctx then gpu.error "map: expected an array among the arguments, or as out" end
  ---@cast ctx -nil
  out = out or ctx:empty(plan.step.dtype, shape)

  local wanted, both = step.shape_text(out.shape), step.broadcast(shape, out.shape)
  if not both or step.shape_text(both) ~= wanted then
    gpu.error(("map: out: expected the shape %s, got %s"):format(step.shape_text(shape), wanted))
  end
  for name, value in next, args do
    if gpu.type(value) == "array" and value.layout == out.layout then plan.model = name end
  end
  plan.launch = prepare(formula.of(plan.step, args), out)
  return plan, out
end

---@param text string a CUDA C expression
---@param args lugra.Arguments
---@param options? lugra.MapOptions
---@return lugra.Array
return function(text, args, options)
  local key, ctx = key_of("map", text, options, args)
  local plan = plans_of[ctx][key]
  local out = plan and options and options.out
  if not plan then
    plan, out = make_plan(ctx, text, args, options)
    plans.keep(ctx, key, plan)
  elseif not out then
    local model = args[plan.model] --[[@as lugra.Array?]]
    out = model and model:like() or ctx:empty(plan.step.dtype, plan.step.shape)
  end

  local g = ctx.recording
  if g then
    record(g, plan, out, args)
  else
    plan.launch(out, args)
  end
  return out
end
