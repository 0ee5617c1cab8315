local gpu = require "lugra"
local help = require "spec.support.library"
local support = require "spec.support"

local ctx, fails, pick = support.ctx, support.fails, help.pick

local TYPES =
  { "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "bool", "f16", "bf16", "f32", "f64" }
local ODDITIES = { 0 / 0, -(0 / 0), 1 / 0, -1 / 0, -0.0, 0.0 }

local function less(a, b)
  if type(a) == "boolean" then return b and not a end
  return a < b or a == a and b ~= b
end

-- Keys with many ties, and with every kind of float.
local function random_keys(dtype, shape)
  local keys = help.whole(dtype, shape, 100)
  for _ = 1, dtype:find "f" and math.min(#keys, 20) or 0 do
    keys:reshape(#keys):set(math.random(#keys), pick(ODDITIES))
  end
  return keys
end

-- Checks the indices, and each bit of the values.
local function check_sort(x, options, values, indices)
  local keys, size, bytes = help.flat(options.by or x), gpu.sizeof(x.dtype), x:bytes()
  local expected, pieces = {}, {}
  help.lines(x.shape, options.dim or #x.shape, function(positions)
    local order = {}
    for i in ipairs(positions) do
      order[i] = i
    end
    table.sort(order, function(i, j)
      local a, b = keys[positions[i]], keys[positions[j]]
      if options.descending then
        a, b = b, a
      end
      return less(a, b) or not less(b, a) and i < j
    end)
    for i, position in ipairs(positions) do
      expected[position] = order[i] - 1 + (options.base or 1)
      pieces[position] = bytes:sub((positions[order[i]] - 1) * size + 1, positions[order[i]] * size)
    end
  end)
  local what = help.text(x, options.by or x) .. (options.descending and ", descending" or "")
  help.same(expected, help.flat(indices), what)
  assert.is_true(table.concat(pieces) == values:bytes(), what)
end

describe("gpu.sort", function()
  it("gives values, and indices from 1", function()
    local values, indices = gpu.sort(ctx:array("f32", { 30, 10, 20, 10 }))
    assert.same({ { 10, 10, 20, 30 }, { 2, 4, 3, 1 } }, { values:totable(), indices:totable() })
    assert.equal("i32", indices.dtype)
  end)

  for seed, dtype in ipairs(TYPES) do
    it(("is stable on rows of %s that are short and long"):format(dtype), function()
      math.randomseed(seed)
      local lengths = { 1, 32, 33, 128, 129, 512, 513, 1025, 2049, 4096 }
      for _, shape in ipairs {
        { 37, 9 },
        { 3, pick(lengths) },
        { 2, pick(lengths) },
        { 9001 },
        { 3, 4097 },
      } do
        local x, options = random_keys(dtype, shape), { descending = math.random(2) == 1 }
        check_sort(x, options, gpu.sort(x, options))
      end
    end)
  end

  it("takes each length of row up to a block's, in both sizes of key", function()
    math.randomseed(20)
    for _, dtype in ipairs { "f32", "i64" } do
      for _, length in ipairs { 32, 33, 128, 129, 512, 513, 1024, 1025, 2048, 2049, 4096 } do
        local x = random_keys(dtype, { 2, length })
        check_sort(x, {}, gpu.sort(x))
      end
    end
  end)

  it("orders the whole range of integers", function()
    local extremes = { math.maxinteger, -1, math.mininteger, 0, 1 << 40 }
    assert.same({ 3, 2, 4, 5, 1 }, select(2, gpu.sort(ctx:array("i64", extremes))):totable())
    assert.same(
      { 4, 5, 1, 3, 2 },
      select(2, gpu.sort(ctx:array("i64", extremes):view "u64")):totable()
    )
  end)

  it("takes any views, axis, keys and outputs, in graphs too", function()
    math.randomseed(21)
    for round = 1, 40 do
      local shape = round % 10 == 0 and { 5000, 1 }
        or { pick { 0, 1, 3 }, pick { 1, 7 }, pick { 2, 40 } }
      local options =
        { dim = round % 10 == 0 and 1 or math.random(#shape), base = math.random(0, 1) }
      options.by = round % 4 < 2 and help.scattered(random_keys(pick(TYPES), shape)) or nil
      local x = help.scattered(random_keys(options.by and pick { "u8", "c64" } or "f32", shape))
      local memory
      options.indices, memory = help.scattered(ctx:zeros(pick { "i32", "i64" }, shape))
      options.out = help.scattered(x:like())
      local function call()
        gpu.sort(x, options)
      end
      if round % 3 == 0 then
        ctx:graph(call):launch()
      else
        call()
      end
      check_sort(x, options, options.out, options.indices)
      help.untouched(options.indices, memory)
    end
  end)

  it("works in place", function()
    math.randomseed(22)
    local x = random_keys("f32", { 4, 300 })
    check_sort(x:clone(), {}, gpu.sort(x, { out = x }))
  end)

  it("refuses what it cannot sort", function()
    local x, ints = ctx:zeros("f32", { 2, 4 }), ctx:zeros("i32", { 2, 4 })
    for _, case in ipairs {
      { {}, nil, "x: expected an array" },
      { x:view "c64", nil, "expected real keys" },
      { x, { dim = 0 }, "dim 0 is out of range" },
      { x, { by = x:select(1) }, "by: expected an array of f32 {2, 4}, got f32 {4}" },
      { x, { dtype = "u8" }, "indices are i32 or i64" },
      { x, { base = 2 }, "base: expected 0 or 1" },
      { x, { out = ints }, "out: expected an array of f32 {2, 4}, got i32 {2, 4}" },
      { ints, { out = ints, indices = ints }, "out overlaps indices" },
    } do
      fails(function()
        gpu.sort(case[1], case[2])
      end, "sort_spec.lua:", "sort: ", case[3])
    end
  end)
end)
