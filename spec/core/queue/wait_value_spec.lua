local Rig = require "spec.support.streams"
local support = require "spec.support"

local fails = support.fails
local rig = Rig.new()
local ctx = rig.ctx

-- Whether the stream's work is still unfinished after other work that takes a while.
local function is_held(stream)
  local event, deadline = stream:record(), os.clock() + 0.02
  while os.clock() < deadline and not event:done() do
  end
  return not event:done()
end

teardown(function()
  ctx:close()
end)

describe("a wait for a value", function()
  -- A GPU may wait for all its work when it frees code or pinned memory, or allocates the latter.
  before_each(function()
    support.unless_sanitized "runs one command at a time"
    collectgarbage()
    ctx:array("i32", { 0 }):get()
    ctx:sync()
    collectgarbage "stop"
  end)
  after_each(function()
    collectgarbage "restart"
  end)

  it("holds its stream until a later command writes at least the value", function()
    for _, case in ipairs { { "i32", "device" }, { "u32", "pinned" }, { "i64", "managed" } } do
      local flag, out = ctx:zeros(case[1], 1, { place = case[2] }), ctx:zeros("i32", 1)
      rig.a:wait_value(flag, 5)
      rig.a:run(out.fill, out, 1)
      flag:set(4)
      assert.is_true(is_held(rig.a))
      flag:set(6)
      assert.equal(1, out:get())
    end
  end)

  it("is released by a kernel, although kernels are queued behind it", function()
    local flag, one, out = ctx:zeros("u32", 1), ctx:array("u32", { 1 }), ctx:zeros("u32", 1)
    rig.mix(out, out, 1, 0) -- loads the kernel
    rig.a:wait_value(flag, 1)
    rig.a:run(rig.mix, out, one, 1, 0)
    assert.is_true(is_held(rig.a))
    rig.b:run(rig.mix, flag, one, 1, 0)
    assert.equal(1, out:get())
  end)

  it("can ask for the value itself, and comes after earlier writes", function()
    local flag = ctx:array("u32", { 3 })
    ctx:sync()
    rig:slowly(flag, ctx:zeros("u32", 1)) -- makes it 9
    rig.b:wait_value(flag, 3, { equal = true })
    assert.equal(9, flag:get())
    assert.is_true(is_held(rig.b))
    flag:set(3)
    rig.b:sync()
  end)

  it("keeps its flag's memory from being reused", function()
    local flag = ctx:zeros("i32", 1)
    rig:slowly(ctx:zeros("u32", 1), ctx:zeros("u32", 1))
    flag:fill(1)
    rig.a:wait_value(flag, 1)
    local address = flag.address
    flag:close()
    local next = ctx:empty("i32", 1)
    assert.is_true(next.address ~= address or rig.a:record():done())
    ctx:sync()
  end)

  it("is a node of a graph, whose value may be a parameter", function()
    local flag, out = ctx:zeros("i32", 1), ctx:zeros("i32", 1)
    local graph = ctx:graph(function(g)
      local round = g:param("round", 1)
      rig.b:wait_value(flag, round)
      out:fill(round)
    end)
    for round = 1, 2 do
      rig.a:run(graph.launch, graph, { round = round })
      assert.is_true(is_held(rig.a))
      flag:set(round)
      assert.equal(round, out:get())
    end
  end)

  it("refuses a wrong flag or value", function()
    local function wait(flag, value)
      return function()
        rig.a:wait_value(flag, value)
      end
    end
    fails(wait(ctx:zeros("f32", 1), 1), "one integer of 32 or 64 bits", "f32")
    fails(wait(ctx:zeros("i32", 2), 1), "one integer", "{2}")
    fails(wait(ctx:zeros("u32", 1), -1), "wait_value", "-1")
    fails(wait(ctx:zeros("u32", 1)), "got nil")
    fails(function()
      ctx:graph(function()
        rig.a:wait_value(ctx:zeros("i32", 1), 1)
      end)
    end, "temporary")
  end)
end)
