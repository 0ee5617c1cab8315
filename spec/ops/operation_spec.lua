local gpu = require "lugra"
local support = require "spec.support"

local ctx, fails = support.ctx, support.fails

local SOURCE = [[
  __global__ void affine(float *y, const float *x, float a, float b, bool negate) {
    y[threadIdx.x] = (negate ? -1 : 1) * (a * x[threadIdx.x] + b);
  }
  __global__ void reverse(float *y, const float *x, int n) {
    for (int i = 0; i < n; i++) y[i] = x[n - 1 - i];
  }
  __global__ void running(const float *x, float *out, int width) {
    float sum = 0;
    for (int i = 0; i < width; i++) out[blockIdx.x * width + i] = sum += x[blockIdx.x * width + i];
  }
  __global__ void top(const float *x, float *best, int *index, int width) {
    const float *row = x + blockIdx.x * width;
    int at = 0;
    for (int i = 1; i < width; i++) if (row[i] > row[at]) at = i;
    best[blockIdx.x] = row[at], index[blockIdx.x] = at + 1;
  }]]
local module = ctx:compile(SOURCE)

local function array(...)
  return ctx:array("f32", { ... })
end

local function like(x)
  return x.dtype, x.shape
end

-- An operation of one input, with these fields in place of the usual ones.
local function define(fields)
  local declared = { name = "test", inputs = { "x" }, result = like, plan = print }
  for name, value in pairs(fields) do
    declared[name] = value or nil
  end
  return gpu.operation(declared)
end

-- How many Lua functions run in a call.
local function lua_calls(operation, ...)
  local count, sethook, getinfo = 0, debug.sethook, debug.getinfo
  sethook(function()
    count = count + (getinfo(2, "S").what == "Lua" and 1 or 0)
  end, "c")
  operation(...)
  sethook()
  return count
end

describe("an operation", function()
  local affine, plans, launcher

  before_each(function()
    plans = 0
    affine = define {
      name = "affine",
      inputs = { { "x", floating = true, dense = true, in_place = true } },
      settings = { b = { "number", default = 0 }, negate = "boolean", note = "any" },
      scalars = { a = 1 },
      plan = function(x, _, settings)
        local own = x.context == ctx and module or x.context:compile(SOURCE)
        plans, launcher = plans + 1, own:kernel "affine" { threads = #x }
        return launcher, { "out", "x", "a", settings.b, "negate" }
      end,
    }
  end)

  it("plans once for other arrays and scalars, with or without out", function()
    local first, out = affine(array(1, 2), { a = 2.0 }), array(0, 0)
    local second, third = affine(array(3, 4), { a = 0.5 }), affine(array(5, 6))
    assert.same({ out }, { affine(array(1, 2), { a = 3, out = out }) })
    assert.same({ 2, 4 }, first:totable())
    assert.same({ 1.5, 2 }, second:totable())
    assert.same({ 5, 6 }, third:totable())
    assert.same({ 3, 6 }, out:totable())
    assert.equal(1, plans)
  end)

  it("repeats a launch without running Lua", function()
    local x, long = array(1, 2), ("long "):rep(20)
    assert.is_true(lua_calls(affine, x, { a = 2.0, note = { 1, 2 } }) > 0)
    assert.equal(0, lua_calls(affine, array(3, 4), { a = 3.0, note = { 1, 2 } }))
    affine(x, { note = long })
    assert.equal(0, lua_calls(affine, x, { note = ("long "):rep(20) }))
  end)

  it("has a plan for each value of a setting, however many", function()
    for round = 1, 2 do
      for b = 1, 40 do
        assert.equal(2 + b, affine(array(1), { a = 2, b = b }):get(1))
        assert.equal(0, lua_calls(affine, array(1), { a = 2, b = b }), round)
      end
    end
    assert.equal(40, plans)
  end)

  it("has a plan for each layout, context and setting", function()
    local other <close> = gpu.open()
    local x, long = array(1, 2), array(1, 2, 3)
    local calls = {
      { x, {} },
      { long, {} },
      { x:reshape { 1, 2 }, {} },
      { long:slice(2, 3), {} },
      { other:array("f32", { 1, 2 }), {} },
      { x, { negate = true } },
      { x, { note = 1 } },
      { x, { note = 1.0 } },
      { x, { note = "1" } },
      { x, { note = { 1, 2 } } },
      { x, { note = { 2, 1 } } },
      { x, { note = ("a"):rep(50) } },
      { x, { note = ("b"):rep(50) } },
    }
    for round = 1, 2 do
      for i, call in ipairs(calls) do
        local first = affine(table.unpack(call)):reshape(-1):get(1)
        assert.equal(call[1]:reshape(-1):get(1) * (call[2].negate and -1 or 1), first)
        assert.equal(round == 1 and i or #calls, plans)
      end
    end
  end)

  it("tells a string from one that comes to have its address", function()
    for i = 1, 8 do
      affine(array(1), { note = "text " .. i })
      collectgarbage()
    end
    assert.equal(8, plans)
  end)

  it("is recorded with placeholders, and runs on the current stream", function()
    local x = array(1)
    affine(x, { a = 2, out = x })
    local graph <close> = ctx:graph(function(g)
      affine(affine(x, { a = g:param("a", 3.0) }), { out = x })
    end)
    assert.equal(2, x:get(1))
    graph:launch()
    graph:launch { a = 0.5 }
    local stream <close> = ctx:stream()
    stream:run(affine, x, { a = 5, out = x })
    assert.same({ 1, 15 }, { plans, x:get(1) })
  end)

  it("does nothing for an empty result", function()
    assert.same({ 0, 3 }, affine(ctx:empty("f32", { 0, 3 })).shape)
    assert.equal(0, plans)
  end)

  it("goes through dense copies", function()
    local x, out = array({ 1, 2 }, { 3, 4 }), ctx:zeros("f32", { 2, 3 })
    affine(x:transpose(), { a = 2, out = out:slice(2, 3, 2) })
    assert.same({ { 0, 2, 6 }, { 0, 4, 8 } }, out:totable())
    assert.same({ { 1, 2 }, { 3, 4 } }, x:totable())
  end)

  it("reads inherited options anew on each call, and ignores arguments after them", function()
    local defaults = { a = 2.0, b = 1, unrelated = true }
    local x, options = array(1, 2), setmetatable({ negate = true }, { __index = defaults })
    assert.same({ -3, -5 }, affine(x, options):totable())
    defaults.a, defaults.b = 3.0, 0
    assert.same({ -3, -6 }, affine(x, options, "extra", print):totable())
    assert.same({ 1, 2 }, affine(x, nil, { a = 2.0 }):totable())
    local row = x:reshape { 1, 2 }
    local scaled = setmetatable({}, { __index = { alpha = 2 } })
    assert.same({ { 10 } }, gpu.matmul(row, row:transpose(), scaled):totable())
  end)

  it("takes a result's shape in whole floats", function()
    local half = define {
      result = function(x)
        return x.dtype, { #x / 2 }
      end,
      plan = function()
        return function(_, out)
          out:fill(7)
        end
      end,
    }
    assert.same({ 7 }, half(array(1, 2), { out = array(0) }):totable())
  end)

  it("does not let a shared plan ask later which scalars its first call gave", function()
    local late = define {
      scalars = { a = 1 },
      plan = function(_, _, _, kinds)
        return function()
          return kinds.a
        end
      end,
    }
    fails(function()
      late(array(1), { a = 1 })
    end, "read whether 'a' was given in plan")
  end)

  it("refuses wrong arguments, also where it has a plan", function()
    local other <close> = gpu.open()
    local x, closed = array(1, 2), array(1, 2)
    affine(x, { a = 1.0, out = closed })
    closed:close()
    for message, call in pairs {
      ["closed array"] = { x, { a = 1.0, out = closed } },
      ["affine: out: the array belongs to another"] = { x, { out = other:zeros("f32", 2) } },
      ["affine: out: expected an array of f32 {2}, got f32 {1}"] = { x, { out = array(1) } },
      ["affine: out: expected an array, got boolean"] = { x, { out = false } },
      ["x: expected an array of f16, bf16, f32 or f64, got i32 {2}"] = { x:view "i32" },
      ["x: expected an array, got nil"] = {},
      ["did you mean 'negate'"] = { x, { negat = true } },
      ["negate: expected a boolean, got number"] = { x, { negate = 1 } },
      ["a: expected a number, got string"] = { x, { a = "1" } },
      ["parameter 'a'"] = { x, { a = 1e300 } },
      ["note: expected a number, a string"] = { x, { note = print } },
      ["no metatable"] = { setmetatable({}, {}) },
    } do
      fails(function()
        affine(table.unpack(call))
      end, "operation_spec.lua:", message)
    end
  end)

  it("plans again when its launcher has been closed", function()
    affine(array(1))
    launcher:close()
    assert.same({ 1, 2 }, { affine(array(1)):get(1), plans })
  end)

  it("refuses an array that a finaliser closes while the result is being made", function()
    local options = { a = 1 }
    for _ = 1, 20 do
      local x = array(1)
      setmetatable({}, {
        __gc = function()
          x:close()
        end,
      })
      fails(function()
        for _ = 1, 1e6 do
          affine(x, options)
        end
      end, "closed array")
    end
  end)

  it("keeps its plans, but no array or context", function()
    local alive = setmetatable({}, { __mode = "k" })
    local function use()
      local own, x = gpu.open(), array(1)
      alive[own], alive[x], alive[affine(own:zeros("f32", 1))], alive[affine(x)] = 1, 1, 1, 1
    end
    use()
    for _ = 1, 3 do
      collectgarbage()
    end
    assert.is_nil(next(alive))
    assert.equal(0, lua_calls(affine, array(1)))
  end)

  it("keeps only so many plans", function()
    local alive, x = setmetatable({}, { __mode = "k" }), array(1)
    local operation = define {
      settings = { k = "integer" },
      plan = function()
        local function run() end
        alive[run] = true
        return run, {}
      end,
    }
    for k = 1, 4100 do
      operation(x, { k = k, out = x })
    end
    collectgarbage()
    local count = 0
    for _ in pairs(alive) do
      count = count + 1
    end
    assert.equal(4, count)
  end)
end)

describe("an out that overlaps an input", function()
  local function reverse(overlap)
    return define {
      overlap = overlap,
      plan = function(x)
        return module:kernel "reverse" { threads = 1 }, { "out", "x", #x }
      end,
    }
  end

  it("acts as if the input were read first, also after calls with no overlap", function()
    local operation, x = reverse(), array(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12)
    operation(x:slice(1, 8), { out = ctx:empty("f32", 8) })
    operation(x:slice(1, 8), { out = x:slice(5, 12) })
    assert.same({ 1, 2, 3, 4, 8, 7, 6, 5, 4, 3, 2, 1 }, x:totable())
    x = x:slice(1, 4)
    assert.same({ 4, 3, 2, 1 }, operation(x, { out = x }):totable())
  end)

  for name, as_function in pairs { launcher = false, ["function"] = true } do
    it("is right for a " .. name .. " when a graph's parameter brings it about", function()
      local flip = define {
        plan = function(x)
          local launcher = module:kernel "reverse" { threads = 1, exact = true }
          local function wrapper(...)
            launcher(...)
          end
          return as_function and wrapper or launcher, { "out", "x", #x }
        end,
      }
      local first = array(1, 2, 3, 4)
      local graph, y = ctx:graph(function(g)
        local x <close> = g:param("x", first)
        local result
        g:node({}, function()
          result = flip(x)
        end)
        return result
      end)
      graph:launch()
      assert.same({ 4, 3, 2, 1 }, y:totable())
      assert.equal(as_function and 2 or 1, graph:info().nodes)
      graph:launch { x = y }
      assert.same({ 1, 2, 3, 4 }, y:totable())
      graph:launch { x = array(5, 6, 7, 8) }
      assert.same({ 8, 7, 6, 5 }, y:totable())
      assert.equal(as_function and 2 or 1, graph:info().nodes)
    end)
  end

  it("is refused on request for an array in a table", function()
    local strict = define {
      inputs = { "x", { "more", kind = "table" } },
      overlap = "refuse",
      plan = function()
        return function() end
      end,
    }
    local y = array(1)
    fails(function()
      strict(array(1), { y = y }, { out = y })
    end, "out overlaps more")
  end)

  it("is refused on request", function()
    local x = array(1, 2)
    fails(function()
      reverse "refuse"(x, { out = x })
    end, "test: out overlaps x")
  end)
end)

describe("an operation on rows", function()
  local x = array({ 1, 5, 3 }, { 4, 2, 6 })

  local running = define {
    inputs = { { "x", floating = true, dense = "rows" } },
    settings = { dim = "axis", log = "boolean" },
    scalars = {},
    plan = function(input)
      local width = input.shape[#input.shape]
      return module:kernel "running" { grid = #input // width, block = 1 }, { "x", "out", width }
    end,
  }

  it("works along any axis with a plan for the last", function()
    assert.same({ { 1, 6, 9 }, { 4, 6, 12 } }, running(x):totable())
    assert.same({ { 1, 5, 3 }, { 5, 7, 9 } }, running(x, { dim = 1 }):totable())
    assert.same({ { 1, 5 }, { 5, 7 }, { 3, 9 } }, running(x:transpose(), { dim = -1 }):totable())
    fails(function()
      running(x, { dim = 3 })
    end, "dim 3 is out of range")
  end)

  it("gives rows with gaps to a kernel that takes pointers as a dense copy", function()
    assert.same({ { 5, 8 }, { 2, 8 } }, running(x:slice(2, 3, 2)):totable())
  end)

  it("leaves the axis to a plan that reads it", function()
    local axis = define {
      inputs = { { "x", dense = "rows" } },
      settings = { dim = "axis" },
      plan = function(_, _, settings)
        return x.fill, { "out", settings.dim }
      end,
    }
    assert.same({ 1, 2 }, { axis(x, { dim = 1 }):get(1, 1), axis(x):get(1, 1) })
  end)

  it("may have several results, which lack the axis", function()
    local top = define {
      inputs = { { "x", dense = "rows" } },
      outputs = { "out", "index" },
      settings = { dim = { "axis", last = true } },
      result = function(input, settings)
        local shape = input.shape
        table.remove(shape, settings.dim)
        return input.dtype, shape, "i32", shape
      end,
      plan = function(input, out)
        local launcher = module:kernel "top" { grid = #out, block = 1 }
        return launcher, { input, out, "index", #input // #out }
      end,
    }
    local best, index = top(x)
    assert.same({ { 5, 6 }, { 2, 3 } }, { best:totable(), index:totable() })
    local cube = array({ { 1, 9, 3 }, { 9, 9, 6 } }, { { 7, 2, 8 }, { 4, 5, 7 } })
    best, index = top(cube, { dim = 1 })
    assert.same({ { 7, 9, 8 }, { 9, 9, 7 } }, best:totable())
    assert.same({ { 2, 1, 2 }, { 1, 1, 2 } }, index:totable())
    fails(function()
      top(cube, { out = best, index = best:view "i32", dim = 1 })
    end, "out overlaps index")
  end)
end)

describe("a plan", function()
  local x = array(1, 2)

  it("may be a function of the inputs, the outputs and the scalars", function()
    local checked = {}
    local add = define {
      inputs = { "x", { "y", optional = true } },
      scalars = {
        a = {
          default = 2,
          check = function(a)
            table.insert(checked, assert(a > 0, "a must be positive") and a)
          end,
        },
      },
      plan = function()
        return function(input, y, out, scalars)
          gpu.map("a * x + y", { a = scalars.a, x = input, y = y or 0 }, { out = out })
        end
      end,
    }
    assert.same({ 3, 6 }, add(x, x):totable())
    for _, a in ipairs { 3, 3, 4 } do
      assert.same({ a, 2 * a }, add(x, { a = a }):totable())
    end
    for _ = 1, 2 do
      fails(function()
        add(x, { a = -1 })
      end, "a must be positive")
    end
    assert.same({ 3, 4 }, checked)
  end)

  it("may pass a struct or an array of its own", function()
    local kernel = ctx:kernel [[
      struct line { float a, b; };
      __global__ void along(float *y, const float *x, line l) { *y = l.a * *y + l.b + *x; }]]
    local along = define {
      inputs = { { "y", written = true } },
      outputs = {},
      plan = function()
        return kernel { threads = 1 }, { "y", array(1), { a = 2, b = 0 } }
      end,
    }
    local y = array(1)
    for _, expected in ipairs { 3, 7, 15 } do
      assert.equal(expected, along(y):get(1))
    end
  end)

  it("is made again for other kinds of scalars, once it has asked for them", function()
    local kind = define {
      scalars = { a = { optional = true } },
      plan = function(_, _, _, kinds)
        return x.fill, { "out", #(kinds.a or "") }
      end,
    }
    assert.equal(0, kind(x):get(1))
    assert.equal(#"integer", kind(x, { a = 1 }):get(1))
    assert.equal(#"float", kind(x, { a = 1.0 }):get(1))
  end)

  local launcher = module:kernel "reverse" { threads = 1, exact = true }
  for message, plan in pairs {
    ["cannot depend on the scalar 'a'"] = function(_, _, settings)
      return launcher, { "out", "x", settings.a }
    end,
    ["there is no setting 'b'"] = function(_, _, settings)
      return launcher, { "out", "x", settings.b }
    end,
    ["layout, which has no 'address'"] = function(input)
      return launcher, { "out", input.address, 2 }
    end,
    ["layout, which has no 'copy'"] = function(input, out)
      return function()
        out:copy(input)
      end
    end,
    ["passes 'y', which the operation does not have"] = function()
      return launcher, { "out", "y", 2 }
    end,
    ["must return a launcher and its arguments"] = function()
      return module:kernel "reverse", { "out", "x", 2 }
    end,
  } do
    it("is told that it " .. message, function()
      fails(function()
        define { scalars = { a = 2 }, plan = plan }(x)
      end, message)
    end)
  end
end)

describe("a wrong declaration", function()
  for message, fields in pairs {
    ["expected a table with a name"] = { name = false },
    ["unknown field 'setings' (did you mean 'settings'?)"] = { setings = {} },
    ["plan: expected a function, got nil"] = { plan = false },
    ["result: expected a function"] = { result = false },
    ["inputs: expected a list"] = { inputs = { x = {} } },
    ["input 'x': unknown field 'flaoting'"] = { inputs = { { "x", flaoting = true } } },
    ["dense: expected 'rows', got 'row'"] = { inputs = { { "x", dense = "row" } } },
    ["like: there is no input array 'y'"] = { inputs = { { "x", like = "y" } } },
    ["setting 'dim': expected 'axis', "] = { settings = { dim = "axes" } },
    ["k: expected an integer, got 1.5"] = { settings = { k = { "integer", default = 1.5 } } },
    ["the name is taken by one of the inputs"] = { scalars = { x = 1 } },
    ["overlap: expected 'copy', "] = { overlap = "yes" },
    ["expected an output"] = { outputs = {} },
  } do
    it("says " .. message, function()
      fails(function()
        define(fields)
      end, "operation_spec.lua:", message)
    end)
  end
end)

describe("a wrong out", function()
  it("has one wording", function()
    local x, out = ctx:zeros("f32", { 2, 2 }), ctx:zeros("f32", 3)
    for name, call in pairs {
      map = { "x", { x = x }, { out = out } },
      reduce = { "sum", x:reshape { 2, 2, 1 }, { dim = 3, out = out } },
      softmax = { x, { out = out } },
      layernorm = { x, { out = out } },
      layernorm_backward = { x, x, { out = out } },
      rmsnorm = { x, { out = out } },
      rmsnorm_backward = { x, x, { out = out } },
      matmul = { x, x, { out = out } },
      sort = { x, { out = out } },
      scan = { x, { out = out } },
    } do
      fails(function()
        gpu[name](table.unpack(call))
      end, name .. ": out: expected an array of f32 {2, 2}, got f32 {3}")
    end
  end)
end)
