-- Solves A x = b by conjugate gradients in one launch: the device decides when it has converged.
-- A is the five-point Laplacian on a square grid. With --dot, this prints its graph instead.
local gpu = require "lugra"
local ctx <close> = gpu.open()

local SIDE = 48

---@param u lugra.Array
---@return lugra.Array
local function laplacian(u)
  local padded = gpu.pad(u, 1)
  local rows, columns = padded:slice(2, -2), padded:slice(2, -2, 2)
  local vertical = columns:slice(1, -3) + columns:slice(3, -1)
  return 4 * u - vertical - rows:slice(1, -3, 2) - rows:slice(3, -1, 2)
end

local b = ctx:empty("f64", { SIDE, SIDE }):fill(1)

-- The loop is written in sequence. lugra fuses its operations into a few kernels.
local solver, x, rounds = ctx:graph(function(g)
  local tolerance = g:param("tolerance", 1e-3)
  local x, rounds = ctx:zeros("f64", b.shape), ctx:zeros("i32", 1)
  local r, p, rr = b:clone(), b:clone(), (b * b):sum()
  local more = rr:sqrt():gt(tolerance)
  g:loop(more, function()
    local ap = laplacian(p)
    local alpha = rr / (p * ap):sum()
    x:copy(x + alpha * p)
    r:copy(r - alpha * ap)
    local new_rr = (r * r):sum()
    p:copy(r + new_rr / rr * p)
    rr:copy(new_rr)
    rounds:copy(rounds + 1)
    more:copy(rr:sqrt():gt(tolerance) & rounds:lt(#b))
  end)
  return x, rounds
end)

if ... == "--dot" then return io.write(solver:dot()) end

for _, tolerance in ipairs { 1e-3, 1e-9 } do
  solver:launch { tolerance = tolerance }
  local worst = (laplacian(x) - b):abs():max():get()
  assert(worst <= tolerance, "the solution is wrong")
  print(("tolerance %g: %d rounds, largest error %.1e"):format(tolerance, rounds:get(), worst))
end
