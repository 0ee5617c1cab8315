local gpu = require "lugra"
local support = require "spec.support"

local ctx = support.ctx

-- Runs `body` on a stream and as a graph, each with its own copy of random arrays of these shapes.
-- It compares the results and those arrays bit for bit, and returns the graph's nodes.
local function compare(dtype, shapes, body)
  local theirs, ours = {}, {}
  for i, shape in ipairs(shapes) do
    theirs[i] = gpu.random(ctx:empty(dtype, shape), { dist = "normal", seed = i })
    ours[i] = theirs[i]:clone()
  end
  local graph, result = ctx:graph(function()
    return body(table.unpack(ours))
  end)
  graph:launch()
  assert.is_true(body(table.unpack(theirs)):bytes() == result:bytes(), "the result")
  for i, array in ipairs(theirs) do
    assert.is_true(array:bytes() == ours[i]:bytes(), "array " .. i)
  end
  return graph:info().nodes
end

-- A warp for each row, a block with edge elements, and on `cpu` a thread with many rounds.
local CASES = { { "bf16", 9, 64 }, { "f32", 3, 1031 }, { "f32", 70, 1031 } }
if support.on_gpu then
  for _, dtype in ipairs { "f16", "f32", "f64" } do
    for _, shape in ipairs { { 5000, 128 }, { 700, 4099 }, { 600, 16384 }, { 4, 65536 } } do
      table.insert(CASES, { dtype, table.unpack(shape) })
    end
  end
end

describe("a row operation between maps", function()
  for _, case in ipairs(CASES) do
    local dtype, shape, width = case[1], { case[2], case[3] }, case[3]
    it(("is one kernel with the same bits, for %s {%d, %d}"):format(table.unpack(case)), function()
      local nodes = compare(dtype, { shape, shape, width }, function(x, r, g)
        return gpu.rmsnorm(r:copy(x + r), g, { offset = 1 }) * r
      end)
      assert.equal(1, nodes)
    end)
  end

  it("takes RMSNorm's own residual along", function()
    local nodes = compare("bf16", { { 9, 64 }, { 9, 64 } }, function(x, r)
      return gpu.rmsnorm(x, { residual = r }) * r
    end)
    assert.equal(1, nodes)
  end)

  for _, shape in
    ipairs(support.on_gpu and { { 9, 3 }, { 900, 1000 }, { 8, 50001 } } or { { 9, 3 } })
  do
    it(("may be a softmax of {%d, %d}"):format(table.unpack(shape)), function()
      local nodes = compare("f32", { shape, { shape[1], 1 } }, function(x, scale)
        return gpu.softmax(x * scale):to "f16"
      end)
      assert.equal(1, nodes)
    end)
  end

  for _, shape in
    ipairs(support.on_gpu and { { 300, 4099 }, { 50, 24 }, { 5000, 1024 } } or { { 70, 1031 } })
  do
    it(("may be made of reductions, for {%d, %d}"):format(table.unpack(shape)), function()
      local nodes = compare("f32", { shape, shape[2] }, function(x, gain)
        local rows = { dim = -1, keepdim = true }
        local low = x:min(rows)
        return x:copy((x - low) / (x:max(rows) - low) * gain)
      end)
      assert.equal(1, nodes)
    end)
  end

  it("leaves out a map that reads its result through another view", function()
    local nodes = compare("f32", { { 8, 8 } }, function(x)
      return gpu.softmax(x):transpose() + x
    end)
    assert.equal(2, nodes)
  end)
end)
