local gpu = require "lugra"
local rows = require "spec.support.rows"
local support = require "spec.support"

local ctx, fails = support.ctx, support.fails

local function reference(x, log)
  local values, width = rows.flat(x), x.shape[#x.shape]
  for start = 0, #values - 1, width do
    local largest = -math.huge
    for i = start + 1, start + width do
      largest = math.max(largest, values[i])
    end
    local sum = rows.sum(start + 1, start + width, function(i)
      return math.exp(values[i] - largest)
    end)
    for i = start + 1, start + width do
      values[i] = log and values[i] - largest - math.log(sum) or math.exp(values[i] - largest) / sum
    end
  end
  return values
end

local function check(x, options)
  local expected = reference(x)
  rows.assert_close(expected, gpu.softmax(x, options))
end

describe("softmax", function()
  before_each(function()
    math.randomseed(13)
  end)

  it("matches a float64 reference in each type", function()
    for _, dtype in ipairs { "f16", "bf16", "f32", "f64" } do
      check(rows.random(dtype, { 5, 1000 }))
    end
  end)

  for _, shape in ipairs {
    { 3, 1 },
    { 300, 77 },
    { 1000, 128 },
    { 3, 4099 },
    { 1, 50257 },
    { 2, 262144 },
  } do
    it(("takes %d rows of %d"):format(shape[1], shape[2]), function()
      check(rows.random("bf16", shape, 3))
    end)
  end

  for _, width in ipairs { 77, 1025, 50257, 131072, 300001 } do
    it(("gives the same rows of %d when they fill the device"):format(width), function()
      local few = rows.random("bf16", { 3, width }, 3)
      rows.assert_repeats(reference(few), gpu.softmax(rows.repeated(few)))
    end)
  end

  it("takes large values, and masks of minus infinity", function()
    for _, width in ipairs { 77, 1000 } do
      local x = ctx:empty("f32", { 3, width }):fill(-math.huge)
      x:set(1, 5, 1e30):set(1, -1, 1e30):set(2, 1, -1e30)
      local out = gpu.softmax(x)
      rows.assert_close(reference(x:slice(1, 2)), out:slice(1, 2))
      assert.is_true(out:get(3, 1) ~= out:get(3, 1))
    end
  end)

  it("spreads a NaN over its own row alone", function()
    for _, width in ipairs { 77, 1000 } do
      local x = rows.random("f32", { 3, width }):set(2, -1, 0 / 0)
      local out = gpu.softmax(x)
      rows.assert_close(reference(x:select(3)), out:select(3))
      assert.is_true(out:get(2, 1) ~= out:get(2, 1))
    end
  end)

  it("works in place, and leaves the padding alone", function()
    local x, whole = rows.view("f16", 4, 769, 1, 770)
    check(rows.randomise(x), { out = x })
    rows.assert_padding(x, whole)
  end)

  it("goes along any axis, and converts first on request", function()
    local x = rows.random("f16", { 6, 5, 4 })
    local out = gpu.softmax(x, { dim = 1, dtype = "f32" })
    assert.equal("f32", out.dtype)
    rows.assert_close(reference(x:transpose(1, 3)), out:transpose(1, 3))
    check(x, { dim = -1 })
  end)

  it("goes down columns that are short, long, odd or masked, with a GPU's blocks too", function()
    local on_gpu = require("spec.support.expression").as_on_gpu() "lugra.ops.softmax"
    for _, case in ipairs {
      { "f32", { 2, 21, 12 } },
      { "bf16", { 3, 70, 5 } },
      { "f32", { 1, 2100, 8 } },
    } do
      local x = rows.random(table.unpack(case))
      x:slice(1, 17, 2):select(2, 3):fill(-math.huge)
      local expected = reference(x:transpose(2, 3))
      for _, softmax in ipairs { gpu.softmax, on_gpu } do
        local copy = x:clone()
        rows.assert_close(expected, softmax(copy, { dim = 2, out = copy }):transpose(2, 3))
      end
    end
    local x = ctx:array("f32", { { 0, 0 / 0, -math.huge }, { 0, 1, -math.huge } })
    local first = gpu.softmax(x, { dim = 1 }):totable()[1]
    assert.same({ 0.5, true, true }, { first[1], first[2] ~= first[2], first[3] ~= first[3] })
    check(rows.random("f32", { 9, 7 }):transpose())
  end)

  it("gives logarithms along any axis, also of results that would underflow", function()
    local on_gpu = require("spec.support.expression").as_on_gpu() "lugra.ops.softmax"
    for _, case in ipairs {
      { "bf16", { 5, 1031 }, 2, gpu.softmax },
      { "f32", { 21, 12 }, 1, gpu.softmax },
      { "f32", { 2100, 8 }, 1, on_gpu },
    } do
      local dtype, shape, dim, softmax = table.unpack(case)
      local x = rows.random(dtype, shape, 200)
      local y = softmax(x, { dim = dim, log = true })
      rows.assert_close(reference(x:transpose(dim, 2), true), y:transpose(dim, 2), 100)
    end
    local x = ctx:array("f32", { 5, -math.huge })
    local graph <close>, y = ctx:graph(function()
      return -gpu.softmax(x * 2, { log = true })
    end)
    graph:launch()
    assert.same({ 1, { 0, math.huge } }, { graph:info().nodes, y:totable() })
  end)

  it("does nothing with an empty array", function()
    assert.same({ 0, 8 }, gpu.softmax(ctx:empty("f32", { 0, 8 })).shape)
  end)

  it("refuses what does not fit", function()
    local x = ctx:zeros("f32", { 4, 8 })
    for message, options in pairs {
      ["dim 3"] = { dim = 3 },
      ["f32 {8}"] = { out = x:select(1) },
      i32 = { dtype = "i32" },
    } do
      fails(function()
        gpu.softmax(x, options)
      end, message)
    end
  end)
end)
