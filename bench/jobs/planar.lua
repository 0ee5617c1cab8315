-- Turns pictures of interleaved bytes into normalised planes of f16.
local gpu = require "lugra"

---@type Job
return function(ctx, count, side)
  local pictures = gpu.random(ctx:empty("u8", { count, side, side, 3 }))
  local mean = ctx:array("f32", { 123.7, 116.3, 103.5 })
  local scale = 1 / ctx:array("f32", { 58.4, 57.1, 57.4 })
  return function()
    return ((pictures - mean) * scale):permute({ 1, 4, 2, 3 }):to "f16"
  end
end
