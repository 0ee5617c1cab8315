-- Operators, methods and joins on random shapes, views and types, with NumPy as the judge.
-- LUGRA_PROGRAMS sets how many times each is tried, and LUGRA_SEED the seed.
local gpu = require "lugra"
local numpy = require "spec.support.numpy"
local support = require "spec.support"

local ctx = support.ctx
local ROUNDS, SEED =
  tonumber(os.getenv "LUGRA_PROGRAMS") or 1, tonumber(os.getenv "LUGRA_SEED") or 1

local INTEGERS = { "i8", "u8", "i16", "u16", "i32", "u32", "i64" }
local FLOATS = { "f16", "f32", "f64" }
local REALS = { "i8", "u8", "i16", "i32", "u32", "i64", "f16", "f32", "f32", "f64" }

local function pick(list)
  return list[math.random(#list)]
end

local function random_shape(least_rank)
  local shape = {}
  for axis = 1, math.random(least_rank, 4) do
    shape[axis] = math.random(20) == 1 and 0 or pick { 1, 2, 3, 4, 5, 8, 17 }
  end
  return shape
end

-- A view with its axes in a random order in memory, some of them stepped or expanded. Its few
-- distinct values make ties, zeros and, for floats, NaN and infinities.
local function random_array(dtype, shape)
  local order, stored, steps, count = {}, {}, {}, 1
  for axis = 1, #shape do
    table.insert(order, math.random(2) == 1 and axis or math.random(axis), axis)
  end
  local axes = {}
  for at, axis in ipairs(order) do
    steps[axis], axes[axis] = pick { 1, 1, 1, 1, 2, 0 }, at
    stored[at] = steps[axis] == 0 and 1 or shape[axis] * steps[axis]
    count = count * stored[at]
  end
  local values = {}
  for i = 1, count do
    values[i] = math.random(dtype:find "^u" and 0 or -9, 9)
    if dtype:find "^f" then
      values[i] = math.random(9) == 1 and pick { 0 / 0, 1 / 0 } or values[i] / 2
    end
  end
  local x = ctx:array(dtype, values):reshape(stored):permute(axes)
  for axis, step in ipairs(steps) do
    if step > 1 and shape[axis] > 0 then x = x:slice(1, -1, axis, step) end
  end
  return x:expand(shape)
end

-- A shape that broadcasts to the given one.
local function narrowed(shape)
  local other = {}
  for axis = math.random(3) == 1 and math.random(#shape + 1) or 1, #shape do
    table.insert(other, math.random(4) == 1 and 1 or shape[axis])
  end
  return other
end

local function tolerance_of(result)
  return ({ f16 = 2e-3, f32 = 1e-6, f64 = 1e-14 })[result.dtype]
end

-- Each case gives Lua's expression, NumPy's, the types of `a` and `b`, and whether it may round.
local ELEMENTWISE = {
  { "a + b", "a + b", REALS },
  { "a - b", "a - b", REALS },
  { "a * b", "a * b", REALS },
  { "a / b", "a / b", REALS, rounds = true },
  { "a // b", "a // b", INTEGERS },
  { "a % b", "a % b", REALS },
  { "a ^ b", "a ** b", FLOATS, rounds = true },
  { "a & b", "a & b", INTEGERS },
  { "(a | b) ~ ~a", "(a | b) ^ ~a", INTEGERS },
  { "a:lt(b)", "a < b", REALS },
  { "a:ge(b) ~ a:eq(b)", "(a >= b) ^ (a == b)", REALS },
  { "a:maximum(-b)", "np.maximum(a, -b)", REALS },
  { "a:clamp(b, 3)", "np.minimum(np.maximum(a, b), 3)", REALS },
  { "gpu.where(a, a, b)", "np.where(a, a, b)", REALS },
  { "a:abs():sqrt()", "np.sqrt(np.abs(a))", FLOATS, rounds = true },
  { "a:round() * b:sign()", "np.rint(a) * np.sign(b)", FLOATS },
}

describe("NumPy", function()
  before_each(function()
    math.randomseed(SEED)
  end)

  it("agrees with operators and methods", function()
    numpy(function(add)
      for i = 0, ROUNDS * #ELEMENTWISE - 1 do
        local case, shape = ELEMENTWISE[i % #ELEMENTWISE + 1], random_shape(1)
        local a = random_array(pick(case[3]), shape)
        local b = random_array(pick(case[3]), narrowed(shape))
        if #b.shape == 0 then b = b:reshape(1) end -- NumPy 1 types a rank-0 array by its value
        local result = load("local gpu, a, b = ... return " .. case[1])(gpu, a, b)
        add(case[2], { a = a, b = b }, result, case.rounds and tolerance_of(result))
      end
    end)
  end)

  it("agrees with concat and stack", function()
    numpy(function(add)
      for _ = 1, 3 * ROUNDS do
        local shape, dtype, list, named = random_shape(1), pick(REALS), {}, {}
        local dim, stacks = math.random(#shape), math.random(3) == 1
        for i = 1, pick { 1, 2, 3, 35 } do
          shape[dim] = stacks and shape[dim] or math.random(0, 5)
          list[i] = random_array(i == 2 and pick(REALS) or dtype, shape)
          list[i] = i > 3 and list[i]:clone() or list[i]
          named["x" .. i] = list[i]
        end
        local text = "np.%s([globals()['x%%d' %% i] for i in range(1, %d)], %d)"
        text = text:format(stacks and "stack" or "concatenate", #list + 1, dim - 1)
        add(text, named, (stacks and gpu.stack or gpu.concat)(list, { dim = dim }))
      end
    end)
  end)

  it("agrees with pad, in each mode and past the array's own extent", function()
    numpy(function(add)
      for i = 0, 4 * ROUNDS - 1 do
        local mode = ({ "constant", "edge", "reflect", "wrap" })[i % 4 + 1]
        local shape, widths, pairs = random_shape(1), {}, {}
        for axis, extent in ipairs(shape) do
          local most = (extent > 0 or mode == "constant") and pick { 0, 1, 6 } or 0
          widths[axis] = { math.random(0, most), math.random(0, most) }
          pairs[axis] = ("(%d, %d)"):format(table.unpack(widths[axis]))
        end
        local x, value = random_array(pick(REALS), shape), mode == "constant" and 7 or nil
        local extra = value and ", constant_values=7" or ""
        local text = ("np.pad(x, [%s], '%s'%s)"):format(table.concat(pairs, ", "), mode, extra)
        add(text, { x = x }, gpu.pad(x, widths, { mode = mode, value = value }))
      end
    end)
  end)
end)
