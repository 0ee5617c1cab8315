-- gpu.rmsnorm. kernels/rmsnorm.cu has the kernels.
local gpu = require "lugra"
local norm = require "lugra.internal.norm"
local plans = require "lugra.internal.plans"
local rows = require "lugra.internal.rows"

local key, null = rows.key, gpu.null
local OPTIONS, NONE = { "eps", "residual", "offset", "out" }, {}

local rmsnorm

--- For inputs whose rows are not dense, as a transposed view's are not.
---@param x lugra.Array
---@param weight lugra.Array?
---@param out lugra.Array
---@param residual lugra.Array?
---@param eps number|lugra.Param
---@param offset number|lugra.Param
local function from_copies(x, weight, out, residual, eps, offset)
  local copy <close> = x:clone()
  local weights <close> = weight and weight:clone()
  rmsnorm(copy, weights, { out = out, residual = residual, eps = eps, offset = offset })
end

--- For outputs whose rows are not dense.
---@param x lugra.Array
---@param weight lugra.Array?
---@param out lugra.Array
---@param residual lugra.Array?
---@param eps number|lugra.Param
---@param offset number|lugra.Param
local function through_copies(x, weight, out, residual, eps, offset)
  local result <close> = x:like()
  local sum <close> = residual and residual:clone()
  rmsnorm(x, weight, { out = result, residual = sum, eps = eps, offset = offset })
  if residual then residual:copy(assert(sum)) end
  out:copy(result)
end

---@param x lugra.Array
---@param weight lugra.Array?
---@param out lugra.Array
---@param residual lugra.Array?
---@return function
local function make_plan(x, weight, out, residual)
  rows.check("rmsnorm", x, { out = out, residual = residual })
  rows.check_weight("rmsnorm", x, weight)
  if #x == 0 then
    return function() end
  end
  local dense = rows.are_dense
  if not (dense(out) and dense(residual)) then return through_copies end
  if not (dense(x) and dense(weight)) then return from_copies end

  local launch = rows.prepare({
    name = "rmsnorm",
    arguments = ("%s, %s"):format(norm.weight_arguments(x, weight), residual ~= nil),
    appetite = {
      registers = (x.dtype == "f64" or weight and weight.dtype ~= x.dtype) and 40
        or residual and 28
        or 32,
      registers_per_pack = residual and 8 or 4,
      most_packs = 8,
      inputs = residual and 2 or 1,
      tiles = 32,
      spills = 4400,
    },
  }, { out, x, residual }, weight)
  local launcher, total, share = launch.launcher, launch.total, 1 / launch.width
  local turns, jump, rounds = launch.turns, launch.jump, launch.rounds
  return function(input, weights, output, sum, eps, offset)
    launcher(
      input,
      weights or null,
      output,
      sum or output,
      total,
      turns,
      jump,
      rounds,
      share,
      eps,
      offset
    )
  end
end

---@class lugra.RmsnormOptions
---@field eps (number|lugra.Param)? 1e-6 by default
---@field offset (number|lugra.Param)? added to the weight
---@field residual lugra.Array? first `residual += x`, and that sum is normalised
---@field out lugra.Array?

--- x / sqrt(mean(x²) + eps) * (offset + weight), over the last axis.
---@param x lugra.Array
---@param weight lugra.Array? of x's type or f32; ones by default
---@param options lugra.RmsnormOptions?
---@return lugra.Array
---@overload fun(x: lugra.Array, options: lugra.RmsnormOptions): lugra.Array
function rmsnorm(x, weight, options)
  if options == nil and type(weight) == "table" then
    weight, options = nil, weight --[[@as lugra.RmsnormOptions]]
  end
  ---@type number|lugra.Param, number|lugra.Param, lugra.Array?, lugra.Array?
  local eps, offset, out, residual = norm.EPS, 0, nil, nil
  if options ~= nil then
    eps, offset = norm.options("rmsnorm", options, OPTIONS)
    out, residual = options.out, options.residual
  end
  local node = plans.tree.rmsnorm[key(x, "rmsnorm: x", true)][key(weight, "rmsnorm: weight")]
  local known, ctx =
    plans.find(node[key(out, "rmsnorm: out")][key(residual, "rmsnorm: residual")], NONE, x)
  ---@cast ctx -nil
  out = out or x:like()
  local plan = known[ctx] or make_plan(x, weight, out, residual)
  known[ctx] = plan
  plan(x, weight, out, residual, eps, offset)
  return out
end

return rmsnorm
