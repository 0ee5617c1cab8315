local gpu = require "lugra"
local help = require "spec.support.expression"
local support = require "spec.support"

local ctx = support.ctx

local BIG = (1 << 24) + 1 -- the first integer that a float does not hold
local INT_MIN = -(1 << 31)

local function array(dtype, ...)
  return ctx:array(dtype, { ... })
end

local function typed(result)
  return { result.dtype, result:get(1) }
end

-- Checks a list of expressions and their integer values, with one compile.
local function holds(args, cases, dtype)
  local branches, numbers = {}, {}
  for n, case in ipairs(cases) do
    branches[n], numbers[n] = ("(int)case == %d ? (long long)(%s) :\n"):format(n, case[1]), n
  end
  args.case = ctx:array("u8", numbers)
  local actual = gpu.map(table.concat(branches) .. "0", args, { dtype = dtype or "i64" }):totable()
  for n, case in ipairs(cases) do
    assert.equal(case[2], actual[n], case[1])
  end
end

describe("a floating value over integer arrays", function()
  local u = array("u8", 128)

  it("gives a result of its own type", function()
    assert.same({ "f32", 0.5 }, typed(gpu.map("u / 256.0f", { u = u })))
    assert.same({ "f64", math.sqrt(128) }, typed(gpu.map("sqrt(u)", { u = u })))
    assert.same({ "f32", 128.5 }, typed(gpu.map("fmax(u, 1.0f) + 0.5f", { u = u })))
    assert.same({ "f16", 128 }, typed(gpu.map("__int2half_rn(u)", { u = u })))
    assert.same({ "c64", { 128, 1 } }, typed(gpu.map("c64(u, 1)", { u = u })))
    assert.same({ "u8", 64 }, typed(gpu.map("(int)(u * 0.5)", { u = u })))
  end)

  it("takes one compile, and the compiler's word where the type was inferred wrongly", function()
    local require, compiles = help.as_on_gpu(), 0
    local methods = getmetatable(require("lugra.expr.formula").new())
    local compile, map = methods.compile, require "lugra.ops.map"
    function methods.compile(...)
      compiles = compiles + 1
      return compile(...)
    end
    local usual = "u > 1 ? __expf(0) + (float)M_PI * 0 + fabsf(u) : -INFINITY"
    assert.same({ { "f32", 129 }, 1 }, { typed(map(usual, { u = u })), compiles })
    local lambda = "[&] { int zero = u - 128; return u / zero + 0.25f; }()"
    assert.same({ { "f32", 0.25 }, 3 }, { typed(map(lambda, { u = u })), compiles })
    assert.same({ "f32", 0.25 }, typed(gpu.reduce("max", lambda, { u = u })))
  end)

  it("is folded unrounded", function()
    local args = { i = array("i32", 1, 2, 3, 4) }
    assert.same({ "i32", 3 }, typed(gpu.reduce("argmin", "fabs(i - 2.7)", args)))
    assert.same(
      { "i64", 3 },
      typed(gpu.reduce("argmax", "-fabs(i - 2.7)", args, { dtype = "i64" }))
    )
    assert.same({ "f32", 2.5 }, typed(gpu.reduce("sum", "i / 4.0f", args)))
    assert.same({ "i32", 2 }, typed(gpu.reduce("sum", "i / 4.0f", args, { dtype = "i32" })))
    assert.same({ "f32", 0.625 }, typed(gpu.reduce("mean", "i / 4.0f", args)))
    assert.same({ "f64", 0.25 }, typed(gpu.reduce("min", "i / 4.0", args)))
    assert.equal(2, gpu.reduce("argmax", "x + 1e10", { x = array("f32", 1, 2) }):get())
  end)

  it("is the same in a graph, with placeholders and fusion", function()
    local function chain(i, k)
      local scaled = gpu.map("i / 255.0f", { i = i })
      return gpu.map("i == k ? x / k : x", { i = i, k = k, x = scaled }, { dtype = "f32" })
    end
    local i, zeros = array("i32", BIG - 1, BIG), array("i32", 0, 0)
    local graph, fused = ctx:graph(function(g)
      return chain(g:param("i", zeros), g:param("k", 1))
    end)
    graph:launch { i = i, k = BIG }
    assert.same({ 1, chain(i, BIG):bytes() }, { graph:info().nodes, fused:bytes() })
    assert.is_true(fused:get(1) > 1 and fused:get(2) < 1)
  end)
end)

describe("a Lua integer", function()
  it("is exact where it meets an integer array, and floating beside another number", function()
    holds(
      { i = array("i32", BIG - 1), x = array("f32", 1), k = BIG, one = 1, two = 2, far = 1 << 40 },
      {
        { "i == k", 0 },
        { "i == k - one", 1 },
        { "k - (i + 0)", 1 },
        { "max(i, k)", BIG },
        { "x > 0 ? k : i", BIG },
        { "i % k + (i >> two)", (BIG - 1) * 5 // 4 },
        { "(i + 1) / two * 2", BIG - 1 },
        { "one / two * 8", 4 },
        { "one / 2 * 8", 4 },
        { "far * far / far", 1 << 40 },
        { "sizeof(k) + sizeof(k * x)", 8 },
      }
    )
    holds({ one = 1, two = 2 }, { { "one / two * 8", 0 } })
  end)
end)

describe("signed and unsigned values", function()
  it("compare by value", function()
    local u = array("u64", 2 ^ 63)
    holds({ u = u, i = array("i64", math.maxinteger), minus = array("i8", -1), k = -1 }, {
      { "u > k", 1 },
      { "u > -1", 1 },
      { "u > i", 1 },
      { "u - 1 == i", 1 },
      { "minus >= u", 0 },
      { "min(u, minus)", -1 },
      { "max(k, u) == u", 1 },
      { "minus - u < 0", 1 },
    })
    holds({ u = array("u32", 0xffffffff), k = -1 }, {
      { "u == -1", 0 },
      { "u != k", 1 },
      { "min(u, -2)", -2 },
      { "max(-2, u - 5)", 0xfffffffa },
    })
  end)
end)

describe("numbers and floating arrays", function()
  local i, x = array("i32", 1), array("f32", 1)

  it("are double where an array or the result is f64", function()
    local text, args = "10 * sizeof(x) + sizeof(a)", { i = i, x = x, a = 0.1 }
    assert.same({ "f32", 44 }, typed(gpu.map(text, args, { out = x:like() })))
    assert.same({ "f64", 88 }, typed(gpu.map(text, args)))
    assert.equal(0.1, gpu.map("x * a", { x = x, a = 0.1 }, { dtype = "f64" }):get())
    assert.equal(0.1, gpu.reduce("sum", "x * a", { x = x, a = 0.1 }, { dtype = "f64" }):get())
    assert.equal(4, gpu.map("sizeof(a)", { i = i, a = 0.1 }, { dtype = "f32" }):get())
  end)

  it("keep their digits where no array nor the result is floating", function()
    assert.equal(BIG, gpu.map("i * a", { i = i, a = BIG + 0.0 }, { dtype = "i32" }):get())
  end)
end)

describe("a long chain of integer operators", function()
  local args = { i = array("i32", INT_MIN), j = array("i32", 3) }
  local chain = "i" .. (" - j"):rep(200)

  it("wraps like a short one, also in a lambda's declaration and under sizeof", function()
    local expected = INT_MIN - 600 + (1 << 32)
    local text = "[=] { int v = %s; return v; }() + sizeof(%s)"
    assert.same({ "i32", expected + 4 }, typed(gpu.map(text:format(chain, chain), args)))
    assert.same({ "i32", 7 }, typed(gpu.map(("j < 0 ? i : "):rep(100) .. "7", args)))
  end)

  it("has its mistakes reported at their position", function()
    local ok, message = pcall(gpu.map, chain .. " - gain" .. (" - j"):rep(100), args)
    assert.is_false(ok)
    assert.matches("expression:1:" .. #chain + 4 .. ":", message, 1, true)
  end)

  it("is cut into functions of few calls, which keeps compiling linear", function()
    local require = help.as_on_gpu()
    local parsed = require("lugra.expr.expression").parse("i" .. (" + i"):rep(2040))
    local symbols = { i = { code = "i", dtype = "i32", array = true } }
    local code = table.concat(require "lugra.expr.translation"(parsed, symbols, 1, "i32").code)
    for body in code:gmatch "[^{}]+" do
      assert.is_true(select(2, body:gsub("guard", "")) <= 64)
    end
  end)
end)

describe("what C leaves undefined", function()
  it("has one value", function()
    holds(
      { least = array("i32", INT_MIN), zero = array("i32", 0), x = array("f32", 1e20), k = 0 },
      {
        { "least / zero", 0 },
        { "least % k", 0 },
        { "1 / 0 + 1u % 0", 0 },
        { "least / (zero - 1)", INT_MIN },
        { "least % (zero - 1)", 0 },
        { "INT64_MIN / (k + zero - 1)", math.mininteger },
        { "least - 1 < least", 0 },
        { "-least < 0 && abs(least) < 0", 1 },
        { "1 << (zero + 32)", 0 },
        { "5 >> (zero - 1)", 0 },
        { "least >> 40", -1 },
        { "(int)x", ~INT_MIN },
        { "short(-x)", -32768 },
        { "static_cast<unsigned char>(x)", 255 },
        { "(long long)(x * NAN)", 0 },
        { "(int)__float2half(x)", ~INT_MIN },
      }
    )
  end)
end)

describe("a bool array", function()
  local bytes = "\0\2\255\0\1"
  local mask = ctx:array("bool", bytes)

  it("is true wherever its byte is not 0", function()
    assert.same({ false, true, true, false, true }, mask:totable())
    assert.equal(tostring(array("bool", false, true, true, false, true)), tostring(mask))
    assert.equal(3, gpu.reduce("sum", mask):get())
    assert.equal(2, gpu.reduce("argmax", mask):get())
    assert.equal("\1", gpu.reduce("max", mask):bytes())
    local long = ctx:array("bool", bytes:rep(200))
    local shifted = { a = long:slice(2, -1), b = long:slice(1, -2) }
    assert.equal(("\0\1\0\0\0"):rep(200):sub(1, -2), gpu.map("a == b", shifted):bytes())
  end)

  it("is sorted and scanned as true and false", function()
    local sorted, indices = gpu.sort(mask)
    assert.same({ false, false, true, true, true }, sorted:totable())
    assert.same({ 1, 4, 2, 3, 5 }, indices:totable())
    assert.same({ 0, 1, 2, 2, 3 }, gpu.scan(mask):totable())
  end)
end)
