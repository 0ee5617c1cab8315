-- gpu.take: the elements at given indices along an axis. It is a map, so in a graph it fuses.
local gpu = require "lugra"
local indices = require "lugra.indexing.indices"

--- The expression for one element of the result.
---@param rank integer of `x`
---@param index_rank integer
---@param dim integer
---@param base integer
---@return string
local function expression(rank, index_rank, dim, base)
  local subscripts = {}
  for axis = 1, rank do
    subscripts[axis] = ("lugra::index(%d)"):format(axis < dim and axis - 1 or axis + index_rank - 2)
  end
  subscripts[dim] = ("lugra::counted(lugra::TAKE, i, %d)"):format(base)
  return ("x(%s)"):format(table.concat(subscripts, ", "))
end

return gpu.operation {
  name = "take",
  inputs = { "x", "indices" },
  settings = { dim = { "axis", default = 1 }, base = indices.BASE },
  overlap = "plan",
  result = function(x, at, settings)
    indices.check("take", "indices", at, x.shape[settings.dim])
    return x.dtype, indices.taken_shape(x, at, settings.dim)
  end,
  plan = function(x, at, _, settings)
    local rank, dim, shape = #x.shape, settings.dim, at.shape
    local text = expression(rank, #shape, dim, settings.base)
    for _ = dim + 1, rank do
      table.insert(shape, 1) -- so that the indices broadcast along the later axes
    end
    return function(source, given, out)
      local column <close> = dim < rank and given:reshape(shape) or nil
      local apart <close> = (out:overlap(source) or out:overlap(given)) and out:like() or nil
      gpu.map(text, { x = gpu.whole(source), i = column or given }, { out = apart or out })
      if apart then out:copy(apart) end
    end, { "x", "indices", "out" }
  end,
}
