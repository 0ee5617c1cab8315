-- gpu.sort, on CUB or the core's fallback kernel.
local gpu = require "lugra"
local library = require "lugra.native.library"
local operands = require "lugra.common.operands"

--- CUB sorts by bits, but any byte other than 0 is true, so bool keys are first made 0 or 1.
---@param out lugra.Array
---@param indices lugra.Array
---@param keys lugra.Array
---@param ... any
local function sort_booleans(out, indices, keys, ...)
  local clean <close> = gpu.map("x", { x = keys })
  library.sort(out, indices, clean, ...)
end

return gpu.operation {
  name = "sort",
  inputs = { "x", { "by", optional = true, named = true } },
  outputs = { "out", "indices" },
  settings = {
    dim = { "axis", last = true },
    descending = "boolean",
    stable = "boolean",
    dtype = "string",
    base = { choices = { 0, 1 }, default = 1 },
  },
  overlap = "plan",
  result = function(x, by, settings)
    if by then operands.expect("sort", "by", by, by.dtype, x.shape) end
    local dtype = settings.dtype or "i32"
    if settings.indices then dtype = settings.indices.dtype == "i64" and "i64" or "i32" end
    if dtype ~= "i32" and dtype ~= "i64" then
      operands.fail("sort", "indices are i32 or i64, not %s", dtype)
    end
    return x.dtype, x.shape, dtype, x.shape
  end,
  plan = function(x, by)
    local sort = (by or x).dtype == "bool" and sort_booleans or library.sort
    return sort, { "out", "indices", by and "by" or "x", by and "x", "descending", "base" }
  end,
}
