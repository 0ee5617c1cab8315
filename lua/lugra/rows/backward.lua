-- Defines the backward pass of a norm. kernels/ops/norm_backward.cuh has the kernel's loop.
local gpu = require "lugra"
local norm = require "lugra.rows.norm"
local rows = require "lugra.rows.launch"

---@class lugra.BackwardPass
---@field name string of the operation, of its kernel, and of the kernel's file
---@field sums string[] the outputs that are sums over all rows, which exist if there is a weight
---@field scalars table<string, lugra.ScalarDeclaration|number>
---@field tail fun(width: integer): ... the kernel's arguments after its partial sums
---@field budget fun(x: lugra.Layout): lugra.RegisterBudget

--- The kernel steps from one row of `dx` to the next by a single stride.
---@param dx lugra.Layout
---@return boolean
local function has_even_rows(dx)
  local shape = dx.shape
  return (shape[#shape] == 1 or dx.strides[#shape] == 1) and rows.has_one_stride(dx)
end

---@param pass lugra.BackwardPass
---@param dy lugra.Layout
---@param x lugra.Layout
---@param weight lugra.Layout?
---@param dx lugra.Layout
---@param offset lugra.ScalarKind?
---@return lugra.Launcher|function
---@return any[] arguments
local function plan(pass, dy, x, weight, dx, offset)
  if #x == 0 then
    return function(...)
      for _, sum in ipairs { ... } do
        sum:fill(0)
      end
    end,
      pass.sums
  end
  local width = x.shape[#x.shape]
  local kernel = {
    name = pass.name,
    arguments = norm.weight_arguments(x, weight, offset),
    budget = pass.budget(x),
  }
  local arguments = { "dy", "x", "weight", "out", "dweight", pass.tail(width) }
  local launcher, list = rows.plan(kernel, { dx, dy, x }, weight, arguments)
  if not weight then return launcher, list end

  -- Each row group sums its own rows' share of dweight and dbias, and reductions add those up.
  local sum_type = x.dtype == "f64" and "f64" or "f32"
  local _, count, turns, jump, rounds, prefetch_distance = table.unpack(list)
  local shape = { math.min(jump, count), #pass.sums * width }
  table.insert(arguments, 6, pass.sums[2] or gpu.null)
  return function(gradient, input, weights, out, dweight, dbias, ...)
    local sums <close> = input.context:empty(sum_type, shape)
    launcher(
      gpu.null,
      count,
      turns,
      jump,
      rounds,
      prefetch_distance,
      gradient,
      input,
      weights,
      out,
      sums,
      ...
    )
    if #pass.sums == 1 then
      gpu.reduce("sum", sums, { dim = 1, out = dweight })
      return
    end
    for i, sum in ipairs { dweight, dbias } do
      local part <close> = sums:slice((i - 1) * width + 1, i * width, 2)
      gpu.reduce("sum", part, { dim = 1, out = sum })
    end
  end,
    arguments
end

---@param pass lugra.BackwardPass
---@return function operation
return function(pass)
  local outputs = { { "out", dense = has_even_rows } }
  for i, name in ipairs(pass.sums) do
    outputs[i + 1] = { name, dense = false }
  end
  return gpu.operation {
    name = pass.name,
    inputs = {
      { "dy", like = "x", dense = "rows", strided = true, in_place = true },
      { "x", floating = true, dense = "rows", strided = true },
      { "weight", optional = true, dense = true },
    },
    outputs = outputs,
    scalars = pass.scalars,
    overlap = "plan",
    result = function(_, x, weight, settings)
      norm.check_weight(pass.name, "weight", x, weight)
      local results = { x.dtype, x.shape }
      for i, name in ipairs(pass.sums) do
        if weight then
          results[2 * i + 1], results[2 * i + 2] = weight.dtype, weight.shape
        elseif settings[name] then
          gpu.error(("%s: %s: there is no weight"):format(pass.name, name))
        end
      end
      return table.unpack(results)
    end,
    plan = function(dy, x, weight, dx, ...)
      local kinds = select(#pass.sums + 2, ...)
      return plan(pass, dy, x, weight, dx, pass.scalars.offset and kinds.offset)
    end,
  }
end
