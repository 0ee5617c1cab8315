-- Checks of the kernels that a GPU has for particular shapes of product. Each takes a context and
-- gpu.matmul, or what stands for that, and compares its results with those in f64. The cpu device
-- takes only the cases that are marked `quick`, since each kernel takes a while to compile.
local gpu = require "lugra"

-- Small whole numbers, so that every sum is exact. Each row is followed by `gap` unused elements.
local function random_matrix(ctx, rows, columns, gap, dtype)
  local whole = gpu.random(ctx:empty("i32", { rows, columns + gap }), { low = -2, high = 2 })
  return whole:to(dtype or "f32"):slice(1, columns, 2)
end

local function compare(matmul, a, b, plain)
  local ctx, m, n = a.context, a.shape[1], b.shape[2]
  local dtype = a.dtype == "i8" and "i32" or a.dtype
  local out, bias = random_matrix(ctx, m, n, 0, dtype), random_matrix(ctx, 1, n, 0, dtype):select(1)
  local options = { alpha = -2, beta = plain and 0 or 3, activation = not plain and "relu" or nil }
  options.out, options.bias = out:to "f64", math.random(3) > 1 and bias:to "f64" or nil
  local expected = gpu.matmul(a:to "f64", b:to "f64", options):to(dtype)
  options.out, options.bias = out, options.bias and bias
  if not plain and math.random(2) == 1 then
    options.out, options.residual = out:like(), out
  end
  local what = ("%s %d x %d x %d, strides %d and %d"):format(
    a.dtype,
    m,
    a.shape[2],
    n,
    a.strides[1],
    b.strides[1]
  )
  assert(matmul(a, b, options):eq(expected):all():get(), what)
end

-- Tries the layouts of both factors. A case has m, k and n.
local function compare_layouts(ctx, matmul, cases)
  math.randomseed(1)
  for number, case in ipairs(cases) do
    local m, k, n = table.unpack(case)
    local function matrix(rows, columns, transposed)
      return transposed and random_matrix(ctx, columns, rows, case.gap or 0, case.dtype):transpose()
        or random_matrix(ctx, rows, columns, case.gap or 0, case.dtype)
    end
    for layout = 0, 3 do
      if ctx.device ~= "cpu" or case.quick == layout then
        compare(
          matmul,
          matrix(m, k, layout & 1 > 0),
          matrix(k, n, layout & 2 > 0),
          (number + layout) % 2 == 0
        )
      end
    end
  end
end

local checks = {}

checks["has one long side"] = function(ctx, matmul)
  math.randomseed(1)
  -- The short side of the result, the inner extent, and the gap between the rows of the points.
  for _, case in ipairs {
    { 1, 1, 0 },
    { 3, 3, 0 },
    { 10, 7, 2, quick = true },
    { 16, 32, 0 },
    { 13, 100, 4 },
    { 16, 256, 0 },
    { 20, 4, 0 },
    { 32, 68, 0 },
    { 40, 32, 4 },
    { 64, 64, 0 },
  } do
    local short, k, gap = table.unpack(case)
    if ctx.device ~= "cpu" or case.quick then
      local points =
        random_matrix(ctx, (short <= 16 and 70001 or 530004) + 4 * math.random(30), k, gap)
      compare(matmul, points, random_matrix(ctx, k, short, 1), math.random(3) > 1)
      compare(matmul, random_matrix(ctx, short, k, 1), points:transpose(), math.random(3) > 1)
    end
  end
end

checks["has a tiny extent"] = function(ctx, matmul)
  compare_layouts(ctx, matmul, {
    { 101, 3, 70, gap = 1, quick = 1 },
    { 1, 8, 32 },
    { 77, 515, 3, quick = 2 },
    { 2, 1100, 130, gap = 1 },
    { 1, 64, 1 },
  })
end

checks["is small enough for tiles"] = function(ctx, matmul)
  compare_layouts(ctx, matmul, {
    { 24, 136, 40, dtype = "f16", quick = 2 },
    { 40, 72, 24, dtype = "bf16", quick = 1 },
    { 19, 37, 21, dtype = "f16", gap = 3 },
    { 32, 1544, 384, dtype = "f16" },
    { 200, 392, 1000, dtype = "f16" },
    { 36, 132, 44, quick = 0 },
    { 35, 67, 41, quick = 3 },
    { 1000, 260, 500 },
    { 33, 50, 35, dtype = "i8" },
  })
end

checks["has few rows"] = function(ctx, matmul)
  compare_layouts(ctx, matmul, {
    { 11, 648, 21, dtype = "f16", gap = 8, quick = 2 },
    { 1, 8, 1, dtype = "bf16" },
    { 32, 384, 1536, dtype = "f16" },
    { 61, 2056, 200, dtype = "f16" },
  })
end

checks["fills every multiprocessor"] = function(ctx, matmul)
  if ctx.device == "cpu" then return end
  compare_layouts(ctx, matmul, {
    { 8200, 136, 376, dtype = "f16" },
    { 4900, 328, 1160, dtype = "f16" },
    { 2900, 72, 2056, dtype = "f16", gap = 8 },
    { 2104, 8, 1000, dtype = "bf16" },
  })
  local function heads(batch)
    return random_matrix(ctx, batch * 200, 5 * 40, 0, "f16")
      :reshape({ batch, 200, 5, 40 })
      :transpose(2, 3)
  end
  for _, k in ipairs { heads(9), heads(1) } do
    local q = heads(9)
    local expected = gpu.matmul(q:to "f64", k:to("f64"):transpose()):to "f16"
    assert(matmul(q, k:transpose()):eq(expected):all():get(), "heads")
  end
end

return checks
