local gpu = require "lugra"
local help = require "spec.support.expression"
local support = require "spec.support"

local ctx, fails, sample = support.ctx, support.fails, help.sample

local function best(list, sign)
  local at = 1
  for i, value in ipairs(list) do
    if sign * value > sign * list[at] then at = i end
  end
  return at
end

local references = {
  sum = function(list)
    local total = 0
    for _, value in ipairs(list) do
      total = total + value
    end
    return total
  end,
  min = function(list)
    return list[best(list, -1)]
  end,
  argmax = function(list)
    return best(list, 1)
  end,
}

-- Folds row-major values along an axis, or all of them.
local function fold(op, values, shape, dim)
  local length = dim and shape[dim] or #values
  local inner = dim and help.count { table.unpack(shape, dim + 1) } or 1
  local results = {}
  for i = 0, #values // length - 1 do
    local list = {}
    for k = 1, length do
      list[k] = values[(i // inner * length + k - 1) * inner + i % inner + 1]
    end
    results[i + 1] = references[op](list)
  end
  return results
end

local function routes(reduce)
  local function check(op, x, dim, out)
    local result = reduce(op, x, { dim = dim, out = out })
    local what = ("%s of %s along %s"):format(op, table.concat(x.shape, " x "), dim)
    help.same(fold(op, help.flat(x), x.shape, dim), help.flat(result), what)
  end

  it("folds whole arrays, in one block and in many", function()
    for _, n in ipairs { 3, 100, 4099, 70001 } do
      check("sum", sample("f32", { n }))
    end
    check("argmax", sample("f32", { 70001 }))
  end)

  it("folds rows that are many and short, few and long, or odd", function()
    for _, shape in ipairs { { 300, 3 }, { 70, 64 }, { 33, 101 }, { 5, 1027 }, { 2, 40003 } } do
      check("sum", sample("f32", shape), 2)
    end
    check("argmax", sample("f16", { 9, 1027 }), 2)
    check("min", sample("i8", { 9, 1027 }), 2)
  end)

  it("folds first and middle axes", function()
    check("sum", sample("f32", { 40, 260 }), 1)
    check("sum", sample("f32", { 2000, 3 }), 1)
    check("argmax", sample("f16", { 3, 1100, 24 }), 2)
  end)

  it("folds columns whose rows end inside a pack", function()
    check("sum", sample("f16", { 40, 259 }), 1)
    check("argmax", sample("f16", { 3000, 13 }), 1)
    check("sum", sample("f32", { 3, 9, 515 }), 2)
    check("sum", sample("f32", { 9, 70 }):slice(2, 65, 2), 1)
  end)

  it("folds a list of axes, in any order", function()
    local x = sample("f32", { 6, 5, 1100 })
    local moved = x:transpose(1, 2):clone():reshape { 5, 6600 }
    for _, op in ipairs { "sum", "argmax" } do
      local result = reduce(op, x, { dim = { -1, 1 }, keepdim = true })
      assert.same({ 1, 5, 1 }, result.shape)
      help.same(fold(op, help.flat(moved), moved.shape, 2), help.flat(result), op)
    end
  end)

  it("finds a variance far from zero", function()
    local x = sample("f32", { 3, 40000 })
    local far, values = gpu.map("x + 1e7f", { x = x }), x:totable()
    for row, variance in ipairs(reduce("var", far, { dim = 2, correction = 1 }):totable()) do
      local mean, squares = references.sum(values[row]) / 40000, 0
      for _, value in ipairs(values[row]) do
        squares = squares + (value - mean) ^ 2
      end
      assert.near(1, variance / (squares / 39999), 3e-7)
    end
  end)

  it("stores each column once, though out is an argument", function()
    local x, v = sample("f32", { 6, 1025 }), sample("f32", { 1, 1025 }, 2)
    local expected = help.flat(reduce("sum", "x * v", { x = x, v = v }, { dim = 1 }))
    reduce("sum", "x * v", { x = x, v = v }, { dim = 1, keepdim = true, out = v })
    help.same(expected, help.flat(v))
  end)

  it("reads and writes views", function()
    check("argmax", sample("f32", { 23, 50 }):transpose())
    check("sum", sample("f32", { 1000 }):slice(2, -1))
    local turned = sample("f32", { 600, 5, 32 }):transpose(2, 3)
    check("sum", turned, 1, ctx:empty("f32", { 32, 5, 2 }):select(2, 3))
  end)

  it("reaches elements that are over 2^31 apart", function()
    local room <close> = ctx:empty("i8", { 5, 600000000 })
    check("argmax", room:slice(1, 7, 2):copy(sample("i8", { 5, 7 })))
  end)

  it("folds an expression, with broadcasting", function()
    for dim, shapes in ipairs { { { 50, 68 }, { 50, 1 } }, { { 50, 67 }, { 67 } } } do
      local a, v = sample("f32", shapes[1]), sample("f32", shapes[2])
      local products, vs = help.flat(a), help.spread(v, a.shape)
      for i, value in ipairs(products) do
        products[i] = 2 * value * vs[i]
      end
      local result = reduce("sum", "k * a * v", { k = 2, a = a, v = v }, { dim = dim })
      help.same(fold("sum", products, a.shape, dim), result:totable())
    end
  end)
end

describe("gpu.reduce", function()
  routes(gpu.reduce)

  local x = ctx:array("f32", { { 1, 5, 5 }, { 7, 0, 0 } })

  it("has each operation, and takes the first of a tie", function()
    local expected = { sum = 18, mean = 3, max = 7, min = 0, argmax = 4, argmin = 5 }
    for op, value in pairs(expected) do
      assert.same({ value }, gpu.reduce(op, x):totable(), op)
    end
  end)

  it("has products, deviations and truths", function()
    local y = ctx:array("i8", { { 100, 100, -3 }, { 0, 2, 4 } })
    local expected = {
      prod = { "i64", { -30000, 0 } },
      std = { "f64", { math.sqrt(21218 / 9), math.sqrt(8 / 3) } },
      any = { "bool", { true, true } },
      all = { "bool", { true, false } },
    }
    for op, case in pairs(expected) do
      local result = gpu.reduce(op, y, { dim = 2 })
      assert.equal(case[1], result.dtype, op)
      for i, value in ipairs(case[2]) do
        assert[op == "std" and "near" or "equal"](value, result:get(i), op == "std" and 1e-13 or op)
      end
    end
  end)

  it("follows NumPy where a variance or a truth has too little to go on", function()
    local y = ctx:array("f32", { { math.huge }, { 0 / 0 }, { 3 } })
    local function texts(op, array, correction)
      local list = gpu.reduce(op, array, { dim = 2, correction = correction }):totable()
      for i, value in ipairs(list) do
        list[i] = value ~= value and "nan" or tostring(value)
      end
      return table.concat(list, " ")
    end
    assert.equal("nan nan 0.0", texts("var", y))
    assert.equal("nan nan nan", texts("var", y, 1))
    assert.equal("true true true", texts("all", y))
    for op, text in pairs { var = "nan", prod = "1.0", any = "false", all = "true" } do
      assert.equal(text, texts(op, ctx:empty("f32", { 1, 0 })))
    end
  end)

  it("is one command, and needs no edge to another reduction", function()
    local y = ctx:empty("f32", 1 << 20):fill(1)
    local z = y:clone()
    local graph, first, second = ctx:graph(function()
      return gpu.reduce("sum", y), gpu.reduce("sum", z)
    end)
    graph:launch()
    graph:launch()
    local info = graph:info()
    assert.same({ 2, 0, 1 << 20, 1 << 20 }, { info.nodes, info.edges, first:get(), second:get() })
  end)

  it("refuses options that come after an array's", function()
    fails(function()
      gpu.reduce("sum", x, {}, { dim = 1 })
    end, "no fourth")
  end)

  it("shapes its result by dim and keepdim", function()
    assert.same({ 1 }, gpu.reduce("sum", x).shape)
    assert.same({ 1, 1 }, gpu.reduce("sum", x, { keepdim = true }).shape)
    assert.same({ { 11 }, { 7 } }, gpu.reduce("sum", x, { dim = -1, keepdim = true }):totable())
    assert.same({}, gpu.reduce("sum", x:select(1), { dim = 1 }).shape)
    assert.same({ 5 }, gpu.reduce("sum", x:select(1):select(2):clone()):totable())
  end)

  it("gives indices from 1 as i32, or as asked", function()
    local plain = gpu.reduce("argmax", x, { dim = 2 })
    local asked = gpu.reduce("argmax", x, { dim = 2, base = 0, dtype = "i64" })
    assert.same({ "i32", { 2, 1 } }, { plain.dtype, plain:totable() })
    assert.same({ "i64", { 1, 0 } }, { asked.dtype, asked:totable() })
  end)

  it("lets the first NaN win, and finds an extreme among infinities", function()
    local inf = math.huge
    local y = ctx:array("f32", { { inf, 0 / 0, 0 / 0 }, { -inf, -inf, -inf } })
    assert.same({ 2, 1 }, gpu.reduce("argmax", y, { dim = 2 }):totable())
    for _, op in ipairs { "sum", "max", "min" } do
      local result = gpu.reduce(op, y, { dim = 2 }):totable()
      assert.same({ true, -inf }, { result[1] ~= result[1], result[2] }, op)
    end
  end)

  it("widens sums and means", function()
    local cases = {
      { "sum", "f16", { 60000, 60000 }, "f32", 120000 },
      { "sum", "i32", { 2e9, 2e9 }, "i64", 4e9 },
      { "sum", "bool", { true, true }, "i64", 2 },
      { "mean", "u8", { 255, 254 }, "f64", 254.5 },
      { "mean", "c64", { { 1, 2 }, { 3, 6 } }, "c64", { 2, 4 } },
    }
    for _, case in ipairs(cases) do
      local result = gpu.reduce(case[1], ctx:array(case[2], case[3]))
      assert.same({ case[4], case[5] }, { result.dtype, result:get(1) })
    end
    assert.equal(90000, gpu.reduce("sum", "x * x", { x = ctx:array("f16", { 300 }) }):get(1))
    assert.equal(
      2 ^ 30 + 1,
      gpu.reduce("sum", ctx:array("f32", { 2 ^ 30, 1, 0, 0 }), { dtype = "f64" }):get(1)
    )
  end)

  it("sums millions of floats accurately, with the same bits on every run", function()
    local n = 1 << 22
    local y = ctx:empty("f32", n):fill(0.1)
    assert.near(1, gpu.reduce("sum", y):get(1) / (n * y:get(1)), 3e-7)
    y:slice(1, 5000):copy(gpu.map("expf(x / 4) * x", { x = sample("f32", { 5000 }) }))
    local first = gpu.reduce("sum", y):bytes()
    for _ = 1, 5 do
      assert.equal(first, gpu.reduce("sum", y):bytes())
    end
  end)

  it("takes empty arrays wherever there is an answer", function()
    local none = ctx:empty("f32", { 2, 0 })
    assert.same({ 0, 0 }, gpu.reduce("sum", none, { dim = 2 }):totable())
    local mean = gpu.reduce("mean", none):get(1)
    assert.is_true(mean ~= mean)
    assert.same({ 0 }, gpu.reduce("max", none, { dim = 1 }).shape)
    fails(function()
      gpu.reduce("max", none, { dim = 2 })
    end, "there is no max of no elements")
  end)

  it("refuses an out that other outputs are still reading", function()
    local a, v = ctx:zeros("f32", { 4, 4 }):fill(1), ctx:zeros("f32", 4):fill(2)
    local args = { a = a, v = v }
    assert.same({ 8, 8, 8, 8 }, gpu.reduce("sum", "a * v", args, { dim = 2 }):totable())
    fails(function()
      gpu.reduce("sum", "a * v", args, { dim = 2, out = v })
    end, "'out' partly overlaps 'v'")
  end)

  local row, column = ctx:empty("i8", { 1, 1 << 16 }), ctx:empty("i8", { 1 << 16, 1 })
  local mistakes = {
    { "unknown operation 'median'", "median", x },
    { "dim names axis 2 twice", "sum", x, { dim = { 2, -1 } } },
    { "correction: only 'var' and 'std' take one", "mean", x, { correction = 1 } },
    { "expected an array, or an expression and a table of arguments", "sum", { 1, 2 } },
    { "dim 3 is out of range for an array of rank 2", "sum", x, { dim = 3 } },
    { "dim 0 is out of range", "sum", x, { dim = 0 } },
    { "dim: expected an integer, got 1.5", "sum", x, { dim = 1.5 } },
    { "keepdim: expected a boolean", "sum", x, { keepdim = 1 } },
    { "did you mean 'keepdim'", "sum", x, { keepdims = true } },
    { "base: expected 0 or 1", "argmax", x, { base = 2 } },
    { "base: 'max' gives no indices", "max", x, { base = 0 } },
    { "indices are i32 or i64, not f32", "argmax", x, { dtype = "f32" } },
    { "too many for i32 indices", "argmax", "x + y", { x = row, y = column } },
    { "out: expected an array of f32 {1}, got f32 {2, 3}", "sum", x, { out = x } },
    { "the value is complex", "max", ctx:zeros("c64", 2) },
    { "expression:1:5: ", "sum", "x + y", { x = x } },
  }
  for _, case in ipairs(mistakes) do
    it("says " .. case[1], function()
      fails(function()
        gpu.reduce(table.unpack(case, 2))
      end, "reduce_spec.lua:", case[1])
    end)
  end
end)

if not support.on_gpu then
  describe("gpu.reduce, with a GPU's groups of threads,", function()
    routes(help.as_on_gpu() "lugra.ops.reduce")
  end)
end
