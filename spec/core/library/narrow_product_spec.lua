-- Products with one long side, for which a GPU uses a kernel of lugra's.
local gpu = require "lugra"
local sandbox = require "spec.support.sandbox"
local support = require "spec.support"

local ctx = support.ctx

-- Small whole numbers, so that every sum is exact. Each row is followed by `gap` unused elements.
local function random_matrix(rows, columns, gap)
  local whole = gpu.random(ctx:empty("i32", { rows, columns + gap }), { low = -9, high = 9 })
  return whole:to("f32"):slice(1, columns, 2)
end

-- The short side of the result, the inner extent, and the gap between the rows of the points.
local CASES = {
  { 1, 1, 0 },
  { 3, 3, 0 },
  { 10, 7, 2 },
  { 16, 32, 0 },
  { 13, 100, 4 },
  { 16, 256, 0 },
  { 20, 4, 0 },
  { 32, 68, 0 },
  { 40, 32, 4 },
  { 64, 64, 0 },
}

local function compare(a, b, what)
  local out, plain = random_matrix(a.shape[1], b.shape[2], 0), math.random(3) > 1
  local bias = math.random(3) > 1 and random_matrix(1, b.shape[2], 0):select(1) or nil
  local options = { alpha = -2, beta = plain and 0 or 3, activation = not plain and "relu" or nil }
  options.out, options.bias = out:to "f64", bias and bias:to "f64"
  local expected = gpu.matmul(a:to "f64", b:to "f64", options)
  options.out, options.bias = out, bias
  assert.is_true(gpu.matmul(a, b, options):eq(expected):all():get(), what)
end

local function check(case, tall)
  local short, k, gap = table.unpack(case)
  local long = (short <= 16 and 70001 or 530004) + 4 * math.random(30)
  local points = random_matrix(long, k, gap)
  local centres = tall and random_matrix(k, short, 1) or random_matrix(short, k, 1)
  compare(
    tall and points or centres,
    tall and centres or points:transpose(),
    table.concat(case, " ")
  )
end

describe("a product with one long side", function()
  it(
    "equals the same product in f64",
    support.needs("cublas", function()
      math.randomseed(1)
      for _, case in ipairs(CASES) do
        check(case, true)
        check(case, false)
      end
    end)
  )

  sandbox.with_nvrtc(it, pending, "sm_90")("may start before the work ahead has ended", function()
    local name, source = "narrow_product<16, true>", "#include <lugra/ops/narrow_product.cu>"
    local _, kernels = gpu.cubin(source, { arch = "sm_90", kernels = { name } })
    assert.is_true(kernels[name].waits)
  end)
end)

describe("a small product with a tiny extent", function()
  it(
    "equals the same product in f64, however its matrices lie",
    support.needs("cublas", function()
      math.randomseed(1)
      local function matrix(rows, columns, transposed)
        return transposed and random_matrix(columns, rows, 1):transpose()
          or random_matrix(rows, columns, 0)
      end
      for _, case in ipairs {
        { 101, 3, 70 },
        { 1, 8, 32 },
        { 77, 515, 3 },
        { 2, 1100, 130 },
        { 1, 64, 1 },
      } do
        for layout = 0, 3 do
          local m, k, n = table.unpack(case)
          compare(
            matrix(m, k, layout & 1 > 0),
            matrix(k, n, layout & 2 > 0),
            table.concat(case, " ")
          )
        end
      end
    end)
  )
end)
