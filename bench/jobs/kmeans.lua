-- A round of k-means: each point joins its nearest centre, which moves to the mean of its points.
local gpu = require "lugra"

---@type Job
return function(ctx, count, width, clusters)
  local x = gpu.random(ctx:empty("f32", { count, width }), { dist = "normal" })
  local centres = x:slice(1, clusters):clone()
  return function()
    local norms = (centres * centres):sum { dim = 2 }
    local labels =
      gpu.matmul(x, centres:transpose(), { alpha = -2, bias = norms }):argmin { dim = 2 }
    local sums = gpu.put(ctx:zeros("f32", { clusters, width }), labels, x, { op = "add" })
    return sums / gpu.bincount(labels, clusters, { dtype = "f32" }):reshape { clusters, 1 }
  end
end
