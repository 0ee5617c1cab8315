-- The k points that are nearest to each of a few queries.
local gpu = require "lugra"

---@type Job
return function(ctx, count, width, queries, k)
  local x = gpu.random(ctx:empty("f32", { count, width }), { dist = "normal" })
  return function()
    local options = { alpha = -2, bias = (x * x):sum { dim = 2 } }
    return gpu.topk(gpu.matmul(x:slice(1, queries), x:transpose(), options), k, { smallest = true })
  end
end
