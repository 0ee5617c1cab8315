-- Up to 300 rounds of conjugate gradients on the five-point Laplacian, with a test for the end.
local gpu = require "lugra"

---@type Job
return function(ctx, side)
  local b = gpu.random(ctx:empty("f64", { side, side }))
  return function()
    local x, r, p, rr, left = b * 0, b:clone(), b:clone(), (b * b):sum(), ctx:array("i32", { 300 })
    local more = left:gt(0)
    ctx.recording:loop(more, function()
      local u, v = gpu.pad(p, { 1, 0 }), gpu.pad(p, { 0, 1 })
      local ap = 4 * p - u:slice(1, -3) - u:slice(3, -1) - v:slice(1, -3, 2) - v:slice(3, -1, 2)
      local alpha = rr / (p * ap):sum()
      x:copy(x + alpha * p)
      local new = (r:copy(r - alpha * ap) * r):sum()
      p:copy(r + new / rr * p)
      more:copy(rr:copy(new):gt(1e-20) & left:copy(left - 1):gt(0))
    end)
  end,
    300
end
