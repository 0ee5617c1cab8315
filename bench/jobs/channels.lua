-- A softmax over the channels of NCHW.
local gpu = require "lugra"

---@type Job
return function(ctx, count, depth, side)
  local x = gpu.random(ctx:empty("f32", { count, depth, side, side }), { dist = "normal" })
  return function()
    return gpu.softmax(x, { dim = 2 })
  end
end
