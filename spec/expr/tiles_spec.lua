-- Maps over views that have no packs in common, which are computed in tiles.
local gpu = require "lugra"
local help = require "spec.support.expression"
local support = require "spec.support"

local ctx, sample, flat = support.ctx, help.sample, help.flat

local tiled = help.as_on_gpu {
  least_tiled = 1,
  least_tiled_in_order = 1,
  least_tabled = 1,
  least_tiles = 4,
} "lugra.ops.map"

-- Compares 3 * x + y with Lua's, in a view of `room`, and checks that nothing around it changes.
local function check(map, x, y, room, view)
  local expected, out = room:fill(1):clone(), view(room)
  local values, ys = help.spread(x, out.shape), help.spread(y, out.shape)
  for i, value in ipairs(values) do
    values[i] = 3 * value + ys[i]
  end
  view(expected):copy(
    gpu.map("v", { v = ctx:array("i64", values) }, { dtype = out.dtype }):reshape(out.shape)
  )
  map("3 * x + y", { x = x, y = y }, { out = out })
  help.same(flat(expected), flat(room))
end

local function all(room)
  return room
end

local function inside(room)
  return room:slice(4, -3, -1)
end

describe("a map in tiles", function()
  it("transposes bytes between rows of every alignment", function()
    local x = sample("i8", { 150, 2, 141 }):slice(2, -1, 3):permute { 2, 3, 1 }
    check(tiled, x, sample("i16", { 140, 1 }, 2), ctx:empty("i8", { 2, 140, 155 }), inside)
  end)

  it("turns interleaved channels into planes, and back", function()
    local y = sample("f32", { 3, 1 }, 2)
    check(tiled, sample("i8", { 3001, 3 }):transpose(), y, ctx:empty("f16", { 3, 3001 }), all)
    check(
      tiled,
      sample("f16", { 3, 3001 }):transpose(),
      y:reshape(3),
      ctx:empty("i16", { 3001, 3 }),
      all
    )
  end)

  it("looks a costly function of bytes up in a table for each channel", function()
    local text, mean = "(x / 255.0 - mean) / 3", sample("f32", { 3, 1 }, 2)
    local args = { x = sample("i8", { 2, 3001, 3 }):transpose(), mean = mean }
    help.same(flat(gpu.map(text, args)), flat(tiled(text, args)))
  end)

  it("takes shifted and stepped views of wide elements", function()
    local x, y = sample("f32", { 40, 303 }):slice(2, -3, 2), sample("f64", { 300, 120 }, 2)
    check(tiled, x, y:slice(1, -1, 2, 3):transpose(), ctx:empty("f32", { 40, 305 }), inside)
    check(tiled, x, x, ctx:empty("i16", { 40, 600 }), function(room)
      return room:slice(2, -1, 2, 2)
    end)
  end)

  it("takes many short axes", function()
    local x = sample("i16", { 5, 7, 3, 6, 9 }):permute { 4, 1, 5, 3, 2 }
    check(tiled, x, sample("i32", { 5, 1, 3, 1 }, 2), ctx:empty("f16", x.shape), all)
  end)

  it("is what the device itself does with a large transposed view", function()
    local x = sample("f32", { 259, 270 }):transpose()
    check(gpu.map, x, sample("i16", { 259 }, 2), ctx:empty("f32", x.shape), all)
  end)

  it("stores several results in place, and evaluates no cell outside the arrays", function()
    local a, b = sample("i16", { 70, 45 }), ctx:zeros("i16", { 45, 70 }):transpose()
    local expected = flat(a)
    local text = "b = t(lugra::index(0), lugra::index(1)) + a; a = -a"
    tiled(text, { t = gpu.whole(a:clone()) }, { out = { a = a, b = b } })
    help.same(expected, flat(-a))
    help.same(expected, flat(b // 2))
  end)
end)
