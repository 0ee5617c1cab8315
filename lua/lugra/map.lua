-- gpu.map: a C expression for each element. kernels/map.cuh has the kernel.
local formula = require "lugra.internal.formula"
local gpu = require "lugra"
local plans = require "lugra.internal.plans"
local record = require "lugra.internal.fusion"
local step = require "lugra.internal.step"
local tuning = require "lugra.internal.tuning"
local walk = require "lugra.internal.walk"

local next, type = next, type

local MAX_UNROLL = 8
local LEAST_TILE = 8

--- The part of an axis that a tile spans, and the axis that goes from tile to tile.
---@param axis lugra.Axis
---@param side integer
---@return lugra.Axis
---@return lugra.Axis
local function cut(axis, side)
  local strides = {}
  for i, stride in ipairs(axis.strides) do
    strides[i] = stride * side
  end
  return { extent = side, strides = axis.strides }, {
    extent = axis.extent // side,
    strides = strides,
  }
end

--- Where an input runs across the output's rows, visits both in tiles. A block then uses all of
--- each cache line that it touches, and not one element.
---@param axes lugra.Walk
---@param most integer
local function tile(axes, most)
  for across = 2, #axes do
    for array, stride in ipairs(axes[across].strides) do
      local extents = axes[1].extent | axes[across].extent | most
      local side = extents & -extents
      if stride == 1 and axes[1].strides[array] > 1 and side >= LEAST_TILE then
        local down, downwards = cut(table.remove(axes, across), side)
        local along, onwards = cut(table.remove(axes, 1), side)
        table.move(axes, 1, #axes, 5)
        table.move({ along, down, onwards, downwards }, 1, 4, 1, axes)
        return
      end
    end
  end
end

--- A thread stores one vector at most: a warp's stores must cover whole sectors, while the cache
--- joins loads that do not.
---@param axes lugra.Walk
---@param arrays lugra.Placed[]
---@return integer
local function choose_width(axes, arrays)
  local width = walk.VECTOR // arrays[1].size
  for _, array in ipairs(arrays) do
    width = math.min(width, 2 * walk.VECTOR // array.size)
  end
  return walk.access(axes, 1, arrays[1], width) == "packed" and width or 1
end

---@param axes lugra.Walk
---@return boolean
local function is_dense(axes)
  for _, stride in ipairs(axes[1].strides) do
    if stride ~= 1 then return false end
  end
  return #axes == 1
end

---@param whole lugra.Formula
---@param out lugra.Array
---@return lugra.Launch
local function prepare(whole, out)
  local ctx, shape = out.context, out.shape
  local sizes, arrays = tuning.of(ctx), { walk.place(out, shape) }
  for i, operand in ipairs(whole.arrays) do
    arrays[i + 1] = walk.place(operand.value, shape)
  end
  local axes = walk.new(shape, arrays)
  if #out > 1 then
    walk.follow(axes, 1)
    axes = walk.merge(axes)
    tile(axes, sizes.map_tile)
  else -- any walk will do, so take the one that is likely to be compiled already
    axes = { { extent = #out, strides = {} } }
    for i = 1, #arrays do
      axes[1].strides[i] = 1
    end
  end

  local width, accesses, bytes = choose_width(axes, arrays), {}, 0
  for i, array in ipairs(arrays) do
    accesses[i] = walk.access(axes, i, array, width)
    if i > 1 and array.bytes >= #out * array.size then bytes = bytes + width * array.size end
  end
  local block = sizes.map_block
  local unroll = walk.unroll(sizes.map_bytes, bytes > 0 and bytes or walk.VECTOR, MAX_UNROLL)

  local dense, fields = is_dense(axes), formula.fields()
  local index = dense and "long long" or walk.index_type(axes)
  fields:add(index, #out)
  local route = dense and "lugra::dense_walk" or walk.describe(axes, #arrays, index, fields)
  ---@type lugra.Entry
  local entry = {
    name = "map",
    struct = ("lugra::mapping<%d, %d, %d, %s, %s>"):format(block, unroll, width, index, route),
    fields = fields,
    method = "run",
    out = out,
    grid = -(-#out // (block * unroll * width)),
    block = block,
  }
  local source = { "#include <lugra/map.cuh>", whole:source(width, accesses), whole:kernel(entry) }
  return formula.launch(whole:compile(ctx, table.concat(source, "\n")), entry, whole.operands)
end

---@class lugra.MapPlan: lugra.Plan
---@field model string? an argument of the result's type and shape

---@param ctx lugra.Context?
---@param text string
---@param args lugra.Arguments
---@param out lugra.Array?
---@param dtype lugra.Dtype?
---@return lugra.MapPlan
---@return lugra.Array out
local function make_plan(ctx, text, args, out, dtype)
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

local OPTIONS = { "dtype", "out" }

---@param text string a CUDA C expression
---@param args lugra.Arguments
---@param options? {dtype: lugra.Dtype?, out: lugra.Array?}
---@return lugra.Array
return function(text, args, options)
  if type(text) ~= "string" or type(args) ~= "table" then
    local message = "map: expected an expression and a table of arguments, got %s and %s"
    gpu.error(message:format(step.describe(text), step.describe(args)))
  end
  local out, dtype
  if options ~= nil then
    gpu.options(options, OPTIONS)
    out, dtype = options.out, options.dtype
  end

  local node = plans.tree.map[text]
  local known, ctx = plans.find(dtype == nil and node or node[dtype], args, out)
  local plan = known[ctx]
  ---@cast ctx -nil
  if not plan then
    plan, out = make_plan(ctx, text, args, out, dtype)
    known[ctx] = plan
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
