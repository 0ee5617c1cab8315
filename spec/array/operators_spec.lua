local gpu = require "lugra"
local support = require "spec.support"

local ctx, fails = support.ctx, support.fails

-- Asserts that each expression gives on arrays what it gives on each pair of Lua's own numbers.
local function same_as_lua(dtype, lefts, rights, expressions)
  local a, b = ctx:array(dtype, lefts):reshape { -1, 1 }, ctx:array(dtype, rights)
  for _, text in ipairs(expressions) do
    local compute, expected = load("local a, b = ... return " .. text), {}
    for i, left in ipairs(lefts) do
      expected[i] = {}
      for j, right in ipairs(rights) do
        expected[i][j] = compute(left, right)
      end
    end
    assert.same(expected, compute(a, b):totable(), text)
  end
end

describe("operators", function()
  it("mean what Lua's do for integers", function()
    local lefts = { 7, -7, 0, math.mininteger, math.maxinteger, (1 << 53) + 1 }
    same_as_lua(
      "i64",
      lefts,
      { 2, -2, -1, 63, 64, -70 },
      { "a // b", "a % b", "a / b", "a << b", "a >> b" }
    )
  end)

  it("mean what Lua's do for floats", function()
    same_as_lua("f64", { 1, -5.5, 6 }, { 0.1, -2, 1 / 0 }, { "a // b", "a % b" })
  end)

  it("take a number or a placeholder on either side", function()
    local i = ctx:array("i32", { 1, 4 })
    assert.same({ { 9, 6 }, { 1, 16 } }, { (10 - i):totable(), (i ^ 2):totable() })
    assert.same({ "f64", "f64", "i32" }, { (i ^ 2).dtype, (i / 2).dtype, (10 - i).dtype })
    local graph, y = ctx:graph(function(g)
      return g:param("n", 10) - i
    end)
    graph:launch { n = 20 }
    assert.same({ 19, 16 }, y:totable())
  end)

  it("square exactly when the exponent is a placeholder", function()
    local x = gpu.random(ctx:empty("f32", 100000), { seed = 1 })
    local raise = gpu.jit(function(base, exponent)
      return base ^ exponent
    end)
    assert.is_true((x * x):bytes() == raise(x, 2.0):bytes())
    assert.is_true((x ^ 1.5):bytes() == raise(x, 1.5):bytes())
  end)

  it("compare in the promoted type", function()
    local i, x = ctx:array("i32", { (1 << 24) + 1, 3 }), ctx:array("f32", { 1 << 24, 3 })
    assert.same({ false, true }, i:eq(x):totable())
    for _, dtype in ipairs { "f16", "bf16" } do
      assert.same({ true, false }, ctx:array(dtype, { 0.1, 0.11 }):eq(0.1):totable())
    end
  end)

  it("refuse a bound or a choice that would wrap around", function()
    local u = ctx:array("u8", { 0, 200 })
    assert.same({ 0, 200 }, u:clamp(-5, 300):totable())
    assert.same({ 300, 300 }, u:maximum(300, { dtype = "i32" }):totable())
    for text, message in pairs {
      ["u:maximum(300)"] = "maximum: 300 does not fit in u8",
      ["u:maximum(300, { out = u })"] = "maximum: 300 does not fit in u8",
      ["gpu.where(u:view 'bool', -1, u, { out = u })"] = "where: -1 does not fit in u8",
      ["u:clamp(-9, -1)"] = "clamp: -1 does not fit in u8",
      ["gpu.where(u:view 'bool', -1, u)"] = "where: -1 does not fit in u8",
    } do
      fails(function()
        load("local gpu, u = ... " .. text)(gpu, u)
      end, message)
    end
  end)

  it("fuse in a graph", function()
    local x = ctx:array("f32", { 1, 2 })
    local graph, y = ctx:graph(function()
      return ((x + 1) * x):clamp(0, 5)
    end)
    graph:launch()
    assert.same({ { 2, 5 }, 1 }, { y:totable(), graph:info().nodes })
  end)

  it("name the remedy for a mistake", function()
    local x = ctx:zeros("f32", 2)
    for text, remedy in pairs {
      ["return x < 1"] = "x:lt(y)",
      ["return 1 >= x"] = "x:lt(y)",
      ["return x[1]"] = "x:get(",
      ["x[1] = 5"] = "x:set(",
      ["for _ in ipairs(x) do end"] = "x:totable()",
      ["return x & 1"] = "integer or bool",
      ["return ~x"] = "integers or bool",
      ["return x / {}"] = "/ to an array and a table",
      ["return x + nil"] = "+ to an array and a nil",
      ["return x * '2'"] = "got string",
      ["return x:lt()"] = "lt: expected an array or a number",
      ["return x:clamp()"] = "a lower or an upper bound",
      ["return x:to 'f33'"] = "f33",
    } do
      fails(function()
        load("local x = ... " .. text)(x)
      end, remedy)
    end
  end)
end)

describe("an expression", function()
  it("can name CUDA's bfloat16 type without its underscores", function()
    local x = ctx:array("f32", { 257 })
    assert.equal(256, gpu.map("float(nv_bfloat16(x))", { x = x }):get())
  end)
end)

describe("an expanded view", function()
  local row = ctx:array("f32", { 1, 2, 3 })
  local rows, columns = row:expand { 3, 3 }, row:reshape({ 3, 1 }):expand { 3, 3 }

  it("cannot be written, by any command", function()
    local poke = ctx:kernel "__global__ void poke(lugra::view<float, 2> x) { x(0, 0) = 9; }"
    for _, text in ipairs {
      "x:fill(0)",
      "x:copy(x:clone())",
      "x:copy { 1, 2, 3, 4, 5, 6, 7, 8, 9 }",
      "x:clone():sqrt { out = x }",
      "gpu.matmul(x:clone(), x:clone(), { out = x })",
      "poke { threads = 1 }(x)",
    } do
      fails(function()
        load("local gpu, poke, x = ... " .. text)(gpu, poke, rows)
      end, "an expanded view")
    end
    assert.same({ 1, 2, 3 }, row:totable())
  end)

  it("is read as its copy is", function()
    for _, x in ipairs { rows, columns } do
      assert.same(x:clone():totable(), x:totable())
      assert.same(gpu.matmul(x:clone(), x:clone()):totable(), gpu.matmul(x, x):totable())
      assert.same(gpu.softmax(x:clone()):totable(), gpu.softmax(x):totable())
      assert.same(x:clone():sum({ dim = 1 }):totable(), x:sum({ dim = 1 }):totable())
    end
  end)

  it("is refused for a shape that the array does not broadcast to", function()
    fails(function()
      row:expand { 3, 2 }
    end, "cannot expand {3} to {3, 2}")
  end)
end)

describe("ctx:arange", function()
  it("counts as Lua's for does", function()
    for _, range in ipairs {
      { 1, 5, 1 },
      { 5, 1, -2 },
      { 1, 0, 1 },
      { 1, 3.5, 1 },
      { math.maxinteger - 2, math.maxinteger, 2 },
      { 0, 1, 0.25 },
      { 1, 2, 0.1 },
    } do
      local values = {}
      for value = range[1], range[2], range[3] do
        table.insert(values, value)
      end
      local x = ctx:arange(range[1], range[2], { step = range[3] })
      assert.equal(#values, #x)
      assert.equal(math.type(range[3]) == "float" and "f64" or "i64", x.dtype)
      for i, value in ipairs(values) do
        assert.is_true(math.abs(x:get(i) - value) < 1e-14)
      end
    end
  end)

  it("refuses a range that its type cannot hold, or that has no end", function()
    for text, cause in pairs {
      ["250, 256, { dtype = 'u8' }"] = "256 does not fit in u8",
      ["1, 2, { step = 0 }"] = "the step is zero",
      ["1, math.huge"] = "a finite number",
      ["1, math.maxinteger"] = "too many elements",
      ["1e20, 1e20"] = "too small to advance",
    } do
      fails(function()
        load("local ctx = ... ctx:arange(" .. text .. ")")(ctx)
      end, cause)
    end
  end)
end)

describe("ctx:linspace", function()
  it("gives both ends exactly", function()
    local x = ctx:linspace(0.1, 0.7, 50)
    assert.same({ 0.1, 0.7 }, { x:get(1), x:get(-1) })
    assert.same({ 3, 2, 1 }, ctx:linspace(3, 1, 3, { dtype = "f32" }):totable())
    assert.same({ { 3 }, {} }, { ctx:linspace(3, 1, 1):totable(), ctx:linspace(3, 1, 0):totable() })
  end)
end)

describe("gpu.allclose", function()
  local x = ctx:array("f64", { { 1, 1 / 0 }, { 100, 0 } })

  it("allows atol + rtol * |b|, and names the worst element beyond that", function()
    assert.is_true(gpu.allclose(x, { { 1, 1 / 0 }, { 100.0001, 1e-9 } }))
    assert.is_true(gpu.allclose(x, { { 1.5, 1 / 0 }, { 110, 0 } }, { rtol = 0.1, atol = 0.4 }))
    local close, message = gpu.allclose(x, { { 1.5, 1 / 0 }, { 103, 0 } })
    assert.is_false(close)
    assert.equal(
      "2 of 4 elements differ; the worst is at {2, 1}, where a is 100.0 and b is 103.0",
      message
    )
  end)

  it("finds nothing close to a NaN or an infinity but its equal", function()
    local nan = ctx:array("f64", { { 1, 0 / 0 }, { 100, 0 } })
    assert.is_false(gpu.allclose(nan, nan))
    assert.is_true(gpu.allclose(nan, nan, { equal_nan = true }))
    assert.is_false(gpu.allclose(x:clone():set(1, 2, 5), x))
  end)

  it("is false for shapes that do not broadcast", function()
    assert.same({ false, "the shapes differ: {2, 2} and {3}" }, { gpu.allclose(x, { 1, 2, 3 }) })
  end)
end)
