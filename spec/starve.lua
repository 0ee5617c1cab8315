-- Run by starve.c: makes each allocation of each step fail in turn, and looks at what is left.
-- luacheck: read globals starve census
local gpu = require "lugra"

local source = [[
  #include "step.h"
  __device__ int total;
  struct Row { int at[40]; };
  __global__ void add(int *x, Row row) { total = *x += row.at[39] * STEP * ONE; }
]]
local options = { defines = { ONE = 1 }, headers = { ["step.h"] = "#define STEP 2" } }

local ctx <close> = gpu.open()
local add = ctx:kernel(source, options)
local x, stream = ctx:zeros("i32", { 2, 2 }), ctx:stream()
local row = { at = { ("\1"):rep(40):byte(1, -1) } }

local steps = {}

function steps.contexts()
  assert(#gpu.devices() > 0 and ctx:memory().used > 0 and tostring(ctx))
  gpu.open(ctx.device, { without = { "managed" } })
end

function steps.arrays()
  local y = ctx:array("i32", { { 1, 2 }, { 3, 4 } }, { place = "pinned" })
  x:copy(y:transpose():clone()):slice(1, 1):select(1):reshape({ 2, 1 }):view("u32"):copy { 5, 6 }
  assert(x:set(2, 2, 7):totable()[2][2] == 7 and x.shape[1] == x.strides[1])
  assert(#ctx:zeros("c64", 200):fill({ 1, 2 }):bytes() == 1600)
end

function steps.text()
  assert(tostring(x:fill(3)):find "{3, 3}" and tostring(add) and tostring(stream))
end

function steps.errors()
  local _, message = pcall(x.copy, x, { 1, 2, 3 })
  assert(message:find "expected data of shape", message)
end

function steps.kernels()
  local module = ctx:compile(source, options)
  module:kernel "add" { threads = 1, reads = { x } }(x:fill(1), row)
  assert(module:global("total"):get() == 3 and add:attributes().max_threads > 0)
end

function steps.streams()
  local start = stream:record()
  ctx:stream():run(add { threads = 1 }, x, row)
  stream:wait(ctx:current_stream():record())
  assert(start:elapsed(stream:record()) >= 0)
end

function steps.callbacks()
  local seen = {}
  for i = 1, 3 do
    (i == 1 and ctx:stream() or stream):callback(function()
      seen[#seen + 1] = x:totable()
    end)
  end
  ctx:sync()
  assert(#seen == 3)
end

function steps.graphs()
  local flag = ctx:array("i32", { 1 })
  local graph, outputs = ctx:graph(function(g)
    local y = g:param("x", x):clone()
    local first = g:node({ name = "first" }, function()
      y:fill(g:param("value", 1))
    end)
    g:node({ after = { first } }, function()
      g:when(flag, function()
        add { threads = 1 }(y, row)
      end)
    end)
    return { y }
  end)
  graph:launch { value = 5, x = x:clone() }
  assert(outputs[1]:get(1, 1) == 7 and graph:info().nodes > 0 and graph:dot())
end

function steps.host_nodes()
  local child = ctx:graph(function(g)
    g:host({ writes = { x } }, function()
      x:copy { x:totable()[2], { 8, 8 } }
    end)
  end)
  stream:run(function()
    ctx
      :graph(function()
        child:launch()
        child:launch()
      end)
      :launch()
  end)
  assert(x:get(1, 1) == 8)
end

-- Lua has words of its own for a stack that cannot grow.
local function is_shortage(message)
  return message:find "not enough memory" or message:find "stack overflow"
end

local function settle()
  ctx:sync()
  collectgarbage()
  collectgarbage()
  ctx:sync()
  local objects, idle = census(ctx)
  assert(idle, "a call was left unfinished")
  return objects
end

-- Lua skips a finaliser that it has no memory to call, so none may run while a step is starved.
collectgarbage "stop"
-- Its string buffers never recover from a failure in their first use.
assert(("x"):rep(1 << 16))

local failures, objects = 0, settle()
for name, step in pairs(steps) do
  -- Lua tries each request twice. So memory is short for one request, or from that one on.
  for _, refused in ipairs { 2, math.maxinteger } do
    for granted = 0, math.maxinteger do
      local ran_short, message = starve(granted, refused, step)
      local where = ("%s, after %d allocations: "):format(name, granted)
      if message then assert(ran_short and is_shortage(message), where .. message) end
      assert(settle() == objects, where .. "an object leaked")
      if not ran_short then break end
      failures = failures + 1
    end
  end
end
print(("survived %d failures"):format(failures))
