local gpu = require "lugra"
local support = require "spec.support"

local ctx, fails = support.ctx, support.fails

local function array(...)
  return ctx:array("f32", { ... })
end

-- Returns the function under gpu.jit, and one that tells how often it has been recorded.
local function counted(fn)
  local count = 0
  local jitted = gpu.jit(function(...)
    count = count + 1
    return fn(...)
  end)
  return jitted, function()
    return count
  end
end

describe("gpu.jit", function()
  it("keeps state in a table whose keys are arrays", function()
    local add, recordings = counted(function(totals, x)
      totals[x] = totals[x] and totals[x] + x or x:clone()
      return { [x] = true }
    end)
    local totals, a, b = {}, array(1, 2), array(10, 20)
    for _, x in ipairs { a, b, a, a, a, b } do
      assert.is_true(add(totals, x)[x])
    end
    assert.same(
      { { 4, 8 }, { 20, 40 }, 4 },
      { totals[a]:totable(), totals[b]:totable(), recordings() }
    )
  end)

  it("records once for arrays and floats, and gives each call its own results", function()
    local scale, recordings = counted(function(x, a)
      return x * (1 - a / 2), a + 1
    end)
    local first, number = scale(array(1, 2), 4.0)
    local second, other = scale(array(3, 4), 6.0)
    assert.same(
      { { -1, -2 }, 5, { -6, -8 }, 7 },
      { first:totable(), number, second:totable(), other }
    )
    assert.same({ 2, 4 }, scale(first, 6.0):totable())
    assert.equal(1, recordings())
  end)

  it("records again for another layout, integer, string or boolean", function()
    local pick, recordings = counted(function(x, ...)
      return x:clone(), ...
    end)
    local x = array(1, 2)
    for _ = 1, 2 do
      for _, other in ipairs { 1, 2, "1", true, false, print } do
        assert.equal(other, select(2, pick(x, other)))
      end
      assert.same({ 2 }, pick(x:slice(2, 2)):totable())
      assert.equal(2, select("#", pick(x, nil)))
    end
    assert.equal(8, recordings())
  end)

  it("returns views, arguments and other arrays as the function did", function()
    local kept = array(9)
    local views = gpu.jit(function(x)
      local square = gpu.matmul(x, x)
      return {
        square,
        square:transpose(),
        row = x:select(2),
        x = x,
        kept = kept,
        none = x:slice(1, 0):clone(),
      }
    end)
    local x, y = array({ 1, 2 }, { 3, 4 }), array({ 0, 1 }, { 2, 0 })
    local first, second = views(x), views(y)
    assert.same({ { 7, 15 }, { 10, 22 } }, first[2]:totable())
    assert.same({ { 2, 0 }, { 0, 2 } }, second[1]:totable())
    assert.equal(second[1].address, second[2].address)
    assert.equal("partial", second.row:overlap(y))
    assert.is_true(rawequal(second.x, y) and rawequal(second.kept, kept))
    assert.same({ 0, 2 }, second.none.shape)
  end)

  it("updates its arguments in place, even where they overlap", function()
    local add = gpu.jit(function(x, y)
      x:copy(x + y)
    end)
    local x, y = array(1, 2, 3), array(10, 20)
    add(y, array(1, 1))
    add(y, y)
    add(x:slice(1, 2), x:slice(2, 3))
    add(x:slice(2, 3), x:slice(1, 2))
    assert.same({ { 22, 42 }, { 3, 8, 8 } }, { y:totable(), x:totable() })
  end)

  it("takes arrays and floats inside tables, and sets the fields that the function set", function()
    local step, recordings = counted(function(state)
      state.w, state.rate, state.inner.gone = state.w * state.rate, state.rate / 2, nil
      return state
    end)
    local state = setmetatable({ w = array(1, 2), rate = 4.0, inner = {} }, {})
    local initial = state.w
    for _ = 1, 3 do
      state.inner.gone = true
      assert.equal(state, step(state))
    end
    assert.same({ { 8, 16 }, 0.5, {} }, { state.w:totable(), state.rate, state.inner })
    assert.same({ { 1, 2 }, 1 }, { initial:totable(), recordings() })
  end)

  it("leaves the caller's tables as they were if the function fails", function()
    local x = array(1)
    local state = { x = x, rate = 0.5 }
    fails(function()
      gpu.jit(function(given)
        given.extra = true
        return given.rate < 1
      end)(state)
    end, "pass a decision as a boolean")
    assert.same({ x = x, rate = 0.5 }, state)
  end)

  it("joins the graph or gpu.jit function that calls it", function()
    local double = gpu.jit(function(x)
      return x + x
    end)
    local twice = gpu.jit(function(x)
      return double(double(x))
    end)
    assert.same({ { 4 }, { 6 } }, { twice(array(1)):totable(), double(array(3)):totable() })
  end)

  it("finds the context of a function that is given no array", function()
    local _ <close> = gpu.open "cpu"
    local x = array(0)
    local bump = gpu.jit(function(by)
      x:copy(x + by)
    end)
    bump(1.0)
    bump(2.0)
    assert.same({ 3 }, x:totable())
  end)

  it("keeps the memory of a bounded number of recordings", function()
    local own <close> = gpu.open()
    local copy = gpu.jit(function(x)
      return x:clone()
    end)
    local x = own:zeros("u8", 1 << 16)
    for count = 1, 200 do
      copy(x:slice(1, #x - count)):close()
    end
    collectgarbage()
    assert.is_true(own:memory().used < 70 * #x)
  end)
end)
