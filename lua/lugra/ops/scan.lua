-- gpu.scan, on CUB or the core's fallback kernel.
local gpu = require "lugra"
local library = require "lugra.native.library"

local KEPT_TYPES = { f16 = true, bf16 = true, f32 = true, f64 = true, c64 = true, u64 = true }

return gpu.operation {
  name = "scan",
  inputs = { { "x", convert = true } },
  settings = { dim = "axis", exclusive = "boolean", dtype = "dtype" },
  overlap = "plan",
  result = function(x, settings)
    local wanted = settings.out and settings.out.dtype or settings.dtype
    return wanted or KEPT_TYPES[x.dtype] and x.dtype or "i64", x.shape
  end,
  plan = function()
    return library.scan, { "out", "x", "dim", "exclusive" }
  end,
}
