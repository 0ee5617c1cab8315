-- Layer norm and its gradients, against the same formulas from gpu.map and gpu.reduce in f64.
local gpu = require "lugra"
local rows = require "spec.support.rows"
local support = require "spec.support"

local ctx, fails = support.ctx, support.fails

local function draw(x, mean)
  return gpu.random(x, { dist = "normal", mean = mean or 0, seed = math.random(1 << 30) })
end

local function row_mean(x)
  return gpu.reduce("mean", x, { dim = -1, keepdim = true })
end

-- Taking the first column away first is exact enough to make this a reference for f64 too.
local function standardise(x, eps)
  local wide = x:to "f64"
  wide = wide - wide:slice(1, 1, 2)
  wide = wide - row_mean(wide)
  local scale = gpu.map("1 / sqrt(v + eps)", { v = row_mean(wide * wide), eps = eps or 1e-5 })
  return wide * scale, scale
end

-- Each element is within one rounding of its own, and a few of the largest in the type of the sums.
local function assert_close(expected, x, what)
  local errors = gpu.map("fabs(x - exact) - part * fabs(exact)", {
    x = x:to "f64",
    exact = expected,
    part = rows.ROUNDING[x.dtype],
  })
  local unit = rows.ROUNDING[x.dtype == "f64" and "f64" or "f32"]
  local worst = errors:max():get()
    / (unit * math.max(expected:max():get(), -expected:min():get(), 1))
  assert.is_true(worst <= 16, ("%s is off by %g roundings"):format(what, worst))
end

-- The type, the rows, their width, their mean, and whether the views are misaligned and padded.
local CASES = {
  { "f32", 37, 77, 1e6, true },
  { "bf16", 3, 4096, 100 },
  { "f64", 70, 1031, 1e12 },
  { "f32", 3072 * ctx:attributes().multiprocessors // 3 + 1, 13, 1e5 }, -- enough rows for tiles
}
if support.on_gpu then
  for _, case in ipairs {
    { "f16", 9000, 384, 1000 },
    { "bf16", 300001, 17, 10 },
    { "f16", 700, 4099, 1000, true },
    { "f32", 150, 50257, 1e4 },
    { "f32", 3, 1000003, 1e3 },
  } do
    table.insert(CASES, case)
  end
end

describe("layer norm", function()
  before_each(function()
    math.randomseed(18)
  end)

  for _, case in ipairs(CASES) do
    local dtype, count, width, mean, skewed = table.unpack(case)
    local function view(shift, around)
      local x, whole = rows.view(dtype, count, width, skewed and shift, skewed and width + shift)
      return draw(x, around), whole
    end
    local name = ("%d x %d %s around %g"):format(count, width, dtype, mean)

    it("is right for " .. name, function()
      local x, residual, out, whole = view(1, mean), view(2), view(3)
      local weight, bias = draw(ctx:empty(dtype, width)), draw(ctx:empty(dtype, width))
      local sum = skewed and x + residual or x
      gpu.layernorm(x, weight, bias, { out = out, residual = skewed and residual })
      assert_close(standardise(sum) * weight:to "f64" + bias:to "f64", out, "y")
      if skewed then assert.is_true(sum:bytes() == residual:clone():bytes()) end
      rows.assert_padding(out, whole)
    end)

    it("has the right gradients for " .. name, function()
      local x, dy, weight = view(1, mean), view(2), draw(ctx:empty(dtype, width))
      local dx, dweight, dbias = gpu.layernorm_backward(dy, x, weight)
      local n, scale = standardise(x)
      dy = dy:to "f64"
      local g = dy * weight:to "f64"
      assert_close((g - row_mean(g) - n * row_mean(g * n)) * scale, dx, "dx")
      assert_close(gpu.reduce("sum", dy * n, { dim = 1 }), dweight, "dweight")
      assert_close(gpu.reduce("sum", dy, { dim = 1 }), dbias, "dbias")
    end)
  end

  it("gives known values, with a bias alone, and with no weight for the gradient", function()
    local x = ctx:array("f32", { { 1, 3, 1, 3 } })
    local bias = ctx:array("f32", { 10, 20, 30, 40 })
    assert.same({ { 9, 21, 29, 41 } }, gpu.layernorm(x, nil, bias, { eps = 0 }):totable())
    local dx, none = gpu.layernorm_backward(ctx:array("f32", { { 2, 0, 0, 0 } }), x, { eps = 0 })
    assert.same({ { 1, 0, -1, 0 } }, dx:totable())
    assert.is_nil(none)
  end)

  it("gives zeros for a constant row, and NaN for one with a NaN or an overflow", function()
    local x = ctx:empty("f32", { 4, 77 }):fill(1.2345e12)
    x:set(2, 5, 0 / 0):set(3, 5, 1e30):select(4):fill(0)
    local y = gpu.layernorm(x, { eps = 0, out = x }):totable()
    for i = 1, 77 do
      assert.same(
        { 0, true, true, 0 },
        { y[1][i], y[2][i] ~= y[2][i], y[3][i] ~= y[3][i], y[4][i] }
      )
    end
  end)

  it("fuses with the maps around it, and keeps its bits", function()
    for _, case in ipairs {
      { "bf16", 9, 64 },
      { "f32", 3, 1031 },
      support.on_gpu and { "f16", 30000, 384 } or nil,
    } do
      local x = draw(ctx:empty(case[1], { case[2], case[3] }), 5)
      local weight, bias = draw(ctx:empty("f32", case[3])), draw(ctx:empty("f32", case[3]))
      local theirs = draw(x:like())
      local ours = theirs:clone()
      local function body(residual)
        return gpu.layernorm(x * 2, weight, bias, { residual = residual }) * x
      end
      local graph <close>, y = ctx:graph(function()
        return body(ours)
      end)
      graph:launch()
      assert.equal(1, graph:info().nodes)
      assert.is_true(body(theirs):bytes() == y:bytes() and theirs:bytes() == ours:bytes())
    end
  end)

  it("fuses without a weight or a bias", function()
    local x, row = ctx:array("f32", { { 1, 3, 1, 3 } }), ctx:array("f32", { 1, 2, 3, 4 })
    for _, case in ipairs {
      { expected = { 1, -1, 1, -1 } },
      { weight = row, expected = { 1, -2, 3, -4 } },
      { bias = row, expected = { 0, -3, -2, -5 } },
    } do
      local graph <close>, y = ctx:graph(function()
        return -gpu.layernorm(x, case.weight, case.bias, { eps = 0 })
      end)
      graph:launch()
      assert.same({ 1, { case.expected } }, { graph:info().nodes, y:totable() })
    end
  end)

  it("has gradients of zero for no rows", function()
    local x, weight = ctx:empty("f32", { 0, 2 }), ctx:array("f32", { 1, 2 })
    assert.same({ 0, 2 }, gpu.layernorm(x, weight).shape)
    local _, dweight, dbias = gpu.layernorm_backward(x, x, weight, { dbias = weight:clone() })
    assert.same({ { 0, 0 }, { 0, 0 } }, { dweight:totable(), dbias:totable() })
  end)

  it("refuses what does not fit", function()
    local x, row = ctx:zeros("f16", { 2, 8 }), ctx:zeros("f16", 8)
    for message, call in pairs {
      ["bias: expected an array of f16 or f32 {8}"] = { gpu.layernorm, x, row, x },
      ["bias: expected an array of f16 {8}, got f32"] = { gpu.layernorm, x, row, row:to "f32" },
      ["eps: expected a finite"] = { gpu.layernorm, x, { eps = -1 } },
      ["dbias: there is no weight"] = { gpu.layernorm_backward, x, x, { dbias = row } },
    } do
      fails(function()
        call[1](table.unpack(call, 2))
      end, message)
    end
  end)
end)
