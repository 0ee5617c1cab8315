-- Compares the indexing operations with NumPy, on seeded random shapes, views and types. Each case
-- compiles a kernel, so the cpu device runs few. INDEXING_CASES and INDEXING_SEED change that.
local expression = require "spec.support.expression"
local gpu = require "lugra"
local numpy = require "spec.support.numpy"
local support = require "spec.support"

local ctx = support.ctx
local CASES = tonumber(os.getenv "INDEXING_CASES") or support.on_gpu and 24 or 2
local SEED = tonumber(os.getenv "INDEXING_SEED") or 1

local INTEGERS = { "i32", "i64", "u8", "i16", "u32", "u64", "i8", "u16" }
local ORDERED = { "f32", "f32", "f16", "f64", "bool", table.unpack(INTEGERS) }
local ALL = { "c64", table.unpack(ORDERED) }

local function pick(list)
  return list[math.random(#list)]
end

-- A view of this shape, which may be transposed, or sliced from a larger array. `draw` gives its
-- elements.
local function random_view(dtype, shape, draw)
  local whole, kind, axis =
    { table.unpack(shape) }, math.random(4), math.random(math.max(#shape, 1))
  if #shape == 0 then kind = 0 end
  if kind == 1 then whole[axis] = whole[axis] + 1 end
  if kind == 2 then
    whole[axis], whole[#whole] = whole[#whole], whole[axis]
  end
  local values = {}
  for i = 1, expression.count(whole) do
    values[i] = draw()
  end
  local x = ctx:array(dtype, values):reshape(whole)
  return kind == 1 and x:slice(2, whole[axis], axis) or kind == 2 and x:transpose(axis, #shape) or x
end

-- Elements are whole numbers, so that sums are exact in any order, and there are many ties.
local function random_array(dtype, shape, most)
  local floating, low = dtype:find "^f", dtype:find "^[ub]" and 0 or -most
  local special = floating and math.random(2) == 1 and { 0 / 0, -0.0, math.huge, -math.huge }
  return random_view(dtype, shape, function()
    if special and math.random(200) == 1 then return pick(special) end
    local value = math.random(low, dtype == "bool" and 1 or most)
    return dtype == "c64" and { value, math.random(3) } or value
  end)
end

local function random_shape(rank, extents)
  local shape = {}
  for axis = 1, rank do
    shape[axis] = pick(extents)
  end
  return shape
end

-- Random or sorted indices. With `distinct`, no two are equal.
local function random_indices(shape, extent, base, distinct)
  local dtype, sorted, calls = pick(INTEGERS), math.random(2) == 1, 0
  if extent >= 1 << 8 * math.min(gpu.sizeof(dtype), 4) - 1 then dtype = "i32" end
  local count = 2 * expression.count(shape) + 1
  if distinct then
    local order = {}
    for i = 1, extent do
      table.insert(order, math.random(i), i - 1 + base)
    end
    return ctx:array(dtype, table.move(order, 1, count // 2, 1, {})):reshape(shape)
  end
  return random_view(dtype, shape, function()
    calls = calls + 1
    return base + (sorted and calls * extent // count % extent or math.random(0, extent - 1))
  end)
end

local function with_axis(shape, dim, inner)
  local result = table.move(shape, 1, dim - 1, 1, {})
  table.move(inner, 1, #inner, dim, result)
  return table.move(shape, dim + 1, #shape, dim + #inner, result)
end

local CHECKS = {}

function CHECKS.take(take, add)
  local x = random_array(pick(ALL), random_shape(math.random(3), { 1, 3, 8, 20 }), 99)
  local dim, base = math.random(#x.shape), math.random(0, 1)
  local at = random_indices(random_shape(math.random(0, 2), { 0, 1, 5, 9 }), x.shape[dim], base)
  local text = ("np.take(x, i.astype(int) - %d, %d)"):format(base, dim - 1)
  add(text, { x = x, i = at }, take(x, at, { dim = dim, base = base }))
end

local UFUNCS = { add = "np.add", min = "np.minimum", max = "np.maximum" }

function CHECKS.put(put, add)
  local op = pick { "set", "add", "add", "min", "max" }
  local dtype = pick((op == "min" or op == "max") and ORDERED or ALL)
  local shape, base = random_shape(math.random(3), { 1, 3, 4, 8 }), math.random(0, 1)
  local dim, index_shape = math.random(#shape), pick { { 0 }, { 7 }, { 3, 4 }, { 600 }, { 5000 } }
  if #shape == 3 and index_shape[1] > 600 then index_shape = { 600 } end
  shape[dim] = op == "set" and expression.count(index_shape) + 3 or pick { 1, 16, 16, 100, 700 }
  local x, at =
    random_array(dtype, shape, 9), random_indices(index_shape, shape[dim], base, op == "set")
  local value_shape = with_axis(shape, dim, index_shape)
  if math.random(3) == 1 then value_shape[math.random(#value_shape)] = 1 end
  local most = dtype == "f16" and op == "add" and 1 or 9
  local values = math.random(5) == 1 and #at < 2000 and 1 or random_array(dtype, value_shape, most)
  local where = ("(slice(None),) * %d + (i.astype(int) - %d,)"):format(dim - 1, base)
  local text = op == "set" and ("x.__setitem__(%s, v) or x"):format(where)
    or ("%s.at(x, %s, np.broadcast_to(np.array(v, x.dtype), (%s,))) or x"):format(
      UFUNCS[op],
      where,
      table.concat(with_axis(shape, dim, index_shape), ", ")
    )
  add(
    text,
    { x = x:clone(), i = at, v = values },
    put(x, at, values, { dim = dim, base = base, op = op })
  )
end

function CHECKS.bincount(bincount, add)
  local bins, base = pick { 1, 16, 100, 3000, 70000 }, math.random(0, 1)
  local x = random_indices(pick { { 0 }, { 33 }, { 50, 41 }, { 20000 } }, bins, base)
  local weights = math.random(2) == 1 and random_array(pick(ORDERED), x.shape, 9) or nil
  local counts = bincount(x, bins, { base = base, weights = weights })
  local text = "np.bincount(x.ravel().astype(int) - %d, %s, %d).astype('%s%d')"
  local kind, size = counts.dtype:sub(1, 1), gpu.sizeof(counts.dtype)
  text = text:format(base, weights and "w.ravel()" or "None", bins, kind, size)
  add(text, { x = x, w = weights }, counts)
end

function CHECKS.nonzero(nonzero, add)
  local dtype = pick { "bool", "bool", "bool", table.unpack(ALL) }
  local rarity, base = pick { 1, 2, 40 }, math.random(0, 1)
  local mask = random_view(dtype, pick { {}, { 0 }, { 17 }, { 33, 31 }, { 70001 } }, function()
    local value = math.random(rarity) == 1 and 1 or 0
    return dtype:find "^f" and pick { -1.0 * value, value, value == 1 and 0 / 0 or 0 } or value
  end)
  add(
    ("np.flatnonzero(x).astype('i4') + %d"):format(base),
    { x = mask },
    nonzero(mask, { base = base })
  )
end

function CHECKS.topk(topk, add)
  local dtype, length = pick(ORDERED), pick { 1, 7, 40, 64, 333, 4096, 9001, 65536 }
  local shape = random_shape(math.random(length > 5000 and 2 or 3), { 1, 2, 3 })
  local dim, smallest = math.random(#shape), math.random(2) == 1
  shape[dim] = length
  local k = math.min(pick { 0, 1, 2, 10, 10, 70, 600, 5000, 1e9 }, length)
  local x = random_array(dtype, shape, gpu.sizeof(dtype) > 1 and pick { 2, 30000 } or 100)
  local values, at = topk(x, k, { dim = dim, smallest = smallest, base = 0 })
  -- A stable sort of the reversed axis, reversed again, has the greatest and the first ahead.
  local order = smallest and "np.argsort(x, %d, 'stable')"
    or "(x.shape[%d] - 1 - np.flip(np.argsort(np.flip(x, %d), %d, 'stable'), %d))"
  local best = ("%s.take(np.arange(%d), %%d)"):format(order, k):gsub("%%d", dim - 1)
  add(best .. ".astype('i4')", { x = x }, at)
  add(("np.take_along_axis(x, %s, %d)"):format(best, dim - 1), { x = x }, values)
end

local function agrees(name, operation)
  math.randomseed(SEED)
  numpy(function(add)
    for _ = 1, CASES do
      CHECKS[name](operation, add)
    end
  end)
end

describe("NumPy agrees with", function()
  for name in pairs(CHECKS) do
    it(name, function()
      agrees(name, gpu[name])
    end)

    if not support.on_gpu and name ~= "take" then
      it(name .. " in a GPU's geometry", function()
        agrees(name, expression.as_on_gpu()("lugra.ops." .. name))
      end)
    end
  end
end)
