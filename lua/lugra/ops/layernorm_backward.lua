-- gpu.layernorm_backward. kernels/ops/layernorm_backward.cu has the kernel.
local backward = require "lugra.rows.backward"
local gpu = require "lugra"
local norm = require "lugra.rows.norm"

local NAME = "layernorm_backward"

return backward {
  name = NAME,
  sums = { "dweight", "dbias" },
  scalars = { eps = norm.eps(NAME, 1e-5) },
  tail = function(width)
    return 1 / width, "eps"
  end,
  budget = function(x)
    return {
      registers = 48,
      registers_if_ragged = 4,
      registers_per_pack = gpu.sizeof(x.dtype) == 2 and 28 or 20,
      most_packs = gpu.sizeof(x.dtype) == 2 and 3 or 4,
      inputs = 2,
      loops = true,
    }
  end,
}
