-- A training step of a residual MLP with RMSNorm and dropout, with Adam. The backward pass is
-- written out, since lugra has no automatic differentiation.
local gpu = require "lugra"
local mm, FIRST, UNDROP = gpu.matmul, { dim = 1 }, 1 / 0.9

---@type Job
return function(ctx, width, batch)
  local points, labels = gpu.random(ctx:empty("f32", { 4096, 2 })), ctx:arange(0, 4095) % 3
  local classes, t, w, m, v = ctx:arange(0, 2), ctx:zeros("f32", 1), {}, {}, {}
  for i, shape in ipairs { { 2, width }, width, width, { width, width }, width, { width, 3 }, 3 } do
    w[i] = gpu.random(ctx:empty("f32", shape), { dist = "normal", std = width ^ -0.5 })
    m[i], v[i] = w[i] * 0, w[i] * 0
  end
  return function()
    local pick = gpu.random(ctx:empty("i32", batch), { low = 1, high = 4096 })
    local x, y = gpu.take(points, pick), gpu.take(labels, pick):reshape { batch, 1 }
    local h = mm(x, w[1], { bias = w[2], activation = "relu" })
    local n = gpu.rmsnorm(h, w[3])
    local a = mm(n, w[4], { bias = w[5], activation = "relu" })
    local kept = gpu.random(a:like()):gt(0.1) & a:gt(0)
    local z = h + gpu.where(kept, a * UNDROP, 0)
    local dy = (gpu.softmax(mm(z, w[6], { bias = w[7] })) - classes:eq(y)) / batch
    local dz = mm(dy, w[6]:transpose())
    local da = gpu.where(kept, dz * UNDROP, 0)
    local dn, gain = gpu.rmsnorm_backward(mm(da, w[4]:transpose()), h, w[3])
    local dh = gpu.where(h:gt(0), dz + dn, 0)
    local rate, unbias = 1e-3 / (1 - 0.9 ^ t:copy(t + 1)), 1 / (1 - 0.999 ^ t)
    for i, d in ipairs {
      mm(x:transpose(), dh),
      dh:sum(FIRST),
      gain,
      mm(n:transpose(), da),
      da:sum(FIRST),
      mm(z:transpose(), dy),
      dy:sum(FIRST),
    } do
      m[i]:copy(0.9 * m[i] + 0.1 * d)
      v[i]:copy(0.999 * v[i] + 0.001 * d * d)
      w[i]:copy(w[i] - rate * m[i] / ((v[i] * unbias):sqrt() + 1e-8))
    end
  end
end
