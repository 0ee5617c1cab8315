-- A transformer's RMSNorm and MLP block, with the MLP's hidden units shared out among the ranks.
--   build/lugra examples/tensor_parallel.lua
--   mpirun -n 8 build/lugra examples/tensor_parallel.lua
local gpu = require "lugra"
local world <close> = gpu.world()
local ctx = world.context

local TOKENS, WIDTH, HIDDEN = 16, 256, 840
assert(HIDDEN % world.size == 0, "the hidden units must divide among the ranks")

---One seed gives the same numbers on every rank.
---@param seed integer
---@param std number
---@param ... integer the shape
---@return lugra.Array
local function normal(seed, std, ...)
  return gpu.random(ctx:empty("f32", { ... }), { dist = "normal", std = std, seed = seed })
end

local x, scale = normal(1, 1, TOKENS, WIDTH), normal(2, 1, WIDTH)
local whole = {}
for i, name in ipairs { "gate", "up", "down" } do
  whole[name] = normal(2 + i, WIDTH ^ -0.5, HIDDEN, WIDTH)
end

---What some of the hidden units add to `x`.
---@param first integer
---@param last integer
---@return lugra.Array
local function mlp(first, last)
  local normed = gpu.rmsnorm(x, scale)
  local gate = gpu.matmul(normed, whole.gate:slice(first, last):transpose())
  local up = gpu.matmul(normed, whole.up:slice(first, last):transpose())
  return gpu.matmul(gate * gate:sigmoid() * up, whole.down:slice(first, last))
end

local share = HIDDEN // world.size
local block, y = ctx:graph(function()
  local part = mlp(world.rank * share + 1, (world.rank + 1) * share)
  return x + world:all_reduce(part)
end)
block:launch()

-- Each rank checks the result against its own run of the whole block.
local miss = (x + mlp(1, HIDDEN) - y):abs():max()
local worst = world:all_reduce(miss, { op = "max" }):get(1)
assert(worst < 1e-4, "the ranks' result differs from that of one")
if world.rank == 0 then
  print(
    ("a world of %d: y[1][1] = %.3f, within %.0e of one rank's"):format(
      world.size,
      y:get(1, 1),
      worst
    )
  )
end
