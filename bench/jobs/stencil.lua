-- One sweep of a five-point stencil over the inside of a grid.
local gpu = require "lugra"

---@type Job
return function(ctx, side)
  local grid = gpu.random(ctx:empty("f32", { side, side }))
  local inner = grid:like():slice(2, -2):slice(2, -2, 2)
  local rows, columns = grid:slice(2, -2), grid:slice(2, -2, 2)
  return function()
    local vertical = columns:slice(1, -3) + columns:slice(3, -1)
    inner:copy(0.25 * (vertical + rows:slice(1, -3, 2) + rows:slice(3, -1, 2)))
  end
end
