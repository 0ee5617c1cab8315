-- Statements with several results, whole arrays, and lugra::index.
local gpu = require "lugra"
local help = require "spec.support.expression"
local support = require "spec.support"

local ctx, sample, flat = support.ctx, help.sample, help.flat

local function fails(message, call, ...)
  local args = table.pack(...)
  support.fails(function()
    call(table.unpack(args, 1, args.n))
  end, message)
end

local maps = { gpu.map, help.as_on_gpu() "lugra.ops.map" }

describe("a map of statements", function()
  it("updates several arrays as separate maps would, and returns their table", function()
    local g = sample("f32", { 40, 33 }, 2)
    for _, map in ipairs(maps) do
      for _, w in ipairs { sample("f32", { 40, 33 }), sample("f32", { 33, 40 }):transpose() } do
        local m = sample("bf16", { 40, 33 }, 3)
        local new_m = gpu.map("b * m + g", { b = 0.9, m = m, g = g }, { dtype = "bf16" })
        local new_w = gpu.map("w - m / 3", { w = w, m = new_m })
        local out = { m = m, w = w }
        assert.equal(out, map("m = b * m + g; w -= m / 3;", { b = 0.9, g = g }, { out = out }))
        help.same(flat(new_m), flat(m))
        help.same(flat(new_w), flat(w))
      end
    end
  end)

  it("has variables, conditions and loops, and converts what it assigns", function()
    local x = ctx:array("f32", { -1.5, 2, 300 })
    local low, sum = ctx:array("u8", { 7, 7, 7 }), ctx:array("i32", { 1, 1, 1 })
    local text = [[
      low = x;
      int k = big;
      for (int j = 0; j < 3; j++) sum += low;
      if (x < 0) return;
      sum = k == big - 1 ? 0 : sum / (low - 2)]]
    gpu.map(text, { x = x, big = (1 << 24) + 1 }, { out = { low = low, sum = sum } })
    assert.same({ { 0, 2, 255 }, { 1, 0, 3 } }, { low:totable(), sum:totable() })
  end)

  it("takes a result's first value from an argument of the same name", function()
    local a, b = ctx:array("i32", { 1, 2 }), ctx:zeros("i32", 2)
    gpu.map("a *= 5", { a = a }, { out = { a = b } })
    assert.same({ { 1, 2 }, { 5, 10 } }, { a:totable(), b:totable() })
  end)

  it("runs in a graph, between other maps", function()
    local a, b = ctx:array("f32", { 1, 2 }), ctx:zeros("f32", 2)
    local graph, sum = ctx:graph(function()
      gpu.map("a += d; b = a * 2", { d = gpu.map("a + 1", { a = a }) }, { out = { a = a, b = b } })
      return gpu.map("a + b", { a = a, b = b })
    end)
    graph:launch()
    assert.same({ 9, 15 }, sum:totable())
  end)

  it("refuses results that overlap, differ in shape or are not assigned", function()
    local a, b = ctx:zeros("f32", 2), ctx:zeros("f32", 2)
    for message, call in pairs {
      ["overlaps"] = { "a = 1; b = 2", {}, { a = a, b = a } },
      ["out.b: expected an array of f32"] = { "a = 1; b = 2", {}, { a = a, b = b:slice(1, 1) } },
      ["out.b: the statements never assign"] = { "a = 1", {}, { a = a, b = b } },
      ["'b' is not in out"] = { "a = 1; b = 2", { b = b }, { a = a } },
      ["takes statements"] = { "a = 1;", { a = a }, a },
      ["out.a: expected an array"] = { "a = 1", { b = b }, { a = 1 } },
    } do
      fails(message, gpu.map, call[1], call[2], { out = call[3] })
    end
  end)
end)

describe("lugra::index", function()
  it("gives the index on an axis, or the position, whatever the order in memory", function()
    local expected = {}
    for i = 0, 6 * 8 - 1 do
      expected[i + 1] = 1000 * i + 10 * (i // 8) + i % 8
    end
    local text = "1000 * lugra::index() + 10 * lugra::index(0) + lugra::index(-1)"
    for _, out in ipairs { ctx:empty("i32", { 6, 8 }), ctx:empty("i32", { 8, 6 }):transpose() } do
      help.same(expected, flat(gpu.map(text, {}, { out = out })))
    end
  end)

  it("counts over the option shape, also in a reduction", function()
    local x = ctx:array("f32", { 1, 10 })
    assert.same(
      { { 0, 0 }, { 1, 10 } },
      gpu.map("x * lugra::index(0)", { x = x }, { shape = { 2, 2 } }):totable()
    )
    local sums = gpu.reduce("sum", "x * lugra::index(0)", { x = x }, { shape = { 5, 2 }, dim = 1 })
    assert.same({ 10, 100 }, sums:totable())
    fails("cannot broadcast {2} to {2, 3}", gpu.map, "x", { x = x }, { shape = { 2, 3 } })
    fails("expected whole numbers", gpu.map, "x", { x = x }, { shape = { -1, 2 } })
    fails("there is no axis 1", gpu.map, "lugra::index(1)", { x = x })
    fails("must be a literal", gpu.map, "lugra::index(k)", { x = x, k = 0 })
  end)
end)

describe("gpu.whole", function()
  it("is indexed by position or by axes, in any view, and keeps its type", function()
    local t, i = ctx:array("f32", { { 1, 2, 3 }, { 4, 5, 6 } }), ctx:array("i32", { 5, 0, 1 })
    local picked = gpu.map("t[i]", { t = gpu.whole(t), i = i })
    assert.same({ "f32", { 6, 1, 2 } }, { picked.dtype, picked:totable() })
    assert.same({ 6, 1, 4 }, gpu.map("t[i]", { t = gpu.whole(t:transpose()), i = i }):totable())
    local text = "t(n / 2, t.shape[1] - 1 - lugra::index())"
    assert.same({ 6, 5, 4 }, gpu.map(text, { t = gpu.whole(t), n = 3 }, { shape = 3 }):totable())
    assert.equal(9, gpu.reduce("sum", "t[i]", { t = gpu.whole(t), i = i }):get())
  end)

  it("gives whole rows, whether they are aligned or not", function()
    local rows = ctx:array("i64", { { 2 }, { 0 } })
    for _, t in ipairs { sample("f16", { 3, 16 }), sample("f16", { 3, 17 }):slice(2, -1, 2) } do
      local args = { t = gpu.whole(t), row = rows }
      local taken = gpu.map("t(row, lugra::index(1))", args, { shape = { 2, 16 } })
      assert.same({ t:totable()[3], t:totable()[1] }, taken:totable())
    end
  end)

  it("raises an index out of range at the next wait, and goes on working", function()
    local t = gpu.whole(ctx:array("f32", { 1, 2 }))
    for _, wrong in ipairs { 2, -1 } do
      local y = gpu.map("t[i]", { t = t, i = ctx:array("i32", { 1, wrong }) })
      fails(("map: index %d is out of range (0 to 1)"):format(wrong), ctx.sync, ctx)
      assert.same({ 2, 0 }, y:totable())
    end
    gpu.reduce("sum", "t[i]", { t = gpu.whole(ctx:empty("f32", 0)), i = ctx:zeros("i32", 1) })
    fails("reduce: index 0 is out of range", ctx.sync, ctx)
    local guarded = gpu.map("i < 2 ? t[i] : -1", { t = t, i = ctx:array("u8", { 1, 9 }) })
    assert.same({ 2, -1 }, guarded:totable())
    local text = "lugra::value_or(t[i], 5)"
    assert.same({ 2, 5 }, gpu.map(text, { t = t, i = ctx:array("u8", { 1, 9 }) }):totable())
  end)

  it("refuses an out that is the whole array, and subscripts that do not fit it", function()
    local x = ctx:zeros("f32", 4)
    local args = { t = gpu.whole(x), x = x }
    fails("'out' overlaps 't'", gpu.map, "t[3 - lugra::index()]", args, { out = x })
    fails("index it, as in t[i]", gpu.map, "t + 1", args)
    fails("expected an element and a value", gpu.map, "lugra::value_or(x, 0)", args)
    fails("has rank 1", gpu.map, "t(0, 0)", args)
    fails("an index must be an integer", gpu.map, "t[x]", args)
    fails("expected an array", gpu.whole, 1)
  end)
end)
