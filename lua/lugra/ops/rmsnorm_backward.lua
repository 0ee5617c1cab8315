-- gpu.rmsnorm_backward. kernels/ops/rmsnorm_backward.cu has the kernel.
local backward = require "lugra.rows.backward"
local gpu = require "lugra"
local norm = require "lugra.rows.norm"

local NAME = "rmsnorm_backward"

return backward {
  name = NAME,
  sums = { "dweight" },
  scalars = { eps = norm.eps(NAME, 1e-6), offset = 0 },
  tail = function(width)
    return 1 / width, "eps", "offset"
  end,
  budget = function(x)
    return {
      registers = 48,
      registers_if_ragged = 4,
      registers_per_pack = gpu.sizeof(x.dtype) == 2 and 20 or 16,
      most_packs = 4,
      inputs = 2,
      loops = true,
    }
  end,
}
