-- What RMSNorm and its backward pass share.
local ctypes = require "lugra.internal.ctypes"
local gpu = require "lugra"

local norm = { EPS = 1e-6 }

---@param value any
---@return number?
local function number_in(value)
  if gpu.type(value) == "param" then value = value.value end
  return type(value) == "number" and value or nil
end

--- Checks the options, and gives those that both passes have.
---@param operation string
---@param options table
---@param names string[]
---@return number|lugra.Param eps
---@return number|lugra.Param offset
function norm.options(operation, options, names)
  gpu.options(options, names)
  local eps, offset = options.eps, options.offset
  local least = eps == nil and 0 or number_in(eps)
  if not (least and least >= 0 and least < math.huge) then
    local got = least or type(eps)
    gpu.error(
      ("%s: eps: expected a finite number that is not negative, got %s"):format(operation, got)
    )
  elseif offset ~= nil and not number_in(offset) then
    gpu.error(("%s: offset: expected a number, got %s"):format(operation, type(offset)))
  end
  return eps or norm.EPS, offset or 0
end

--- The kernels' template arguments for a weight.
---@param x lugra.Array
---@param weight lugra.Array?
---@return string
function norm.weight_arguments(x, weight)
  return (", %s, %s"):format(ctypes[(weight or x).dtype], weight ~= nil)
end

return norm
