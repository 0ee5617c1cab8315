-- Choosing a library's algorithm by timing, with a simulated driver and a simulated cuDNN.
local lfs = require "lfs"
local sandbox = require "spec.support.sandbox"
local simulated = require "spec.support.simulated"

local SCRIPT = [[
  local gpu = require "lugra"
  local ctx <close> = gpu.open "cuda"
  local x, weight = ctx:empty("f32", { 1, 4, 4, 2 }), ctx:empty("f32", { 2, 1, 1, 2 })
  local options = { out = x:like(), layout = "nhwc", tf32 = os.getenv "TF32" ~= nil }
  if os.getenv "BIAS" then options.bias = ctx:empty("f32", 2) end
  local graph = ctx:graph(function() gpu.conv2d(x, weight, options) end)
  print(("out at %x, %d nodes"):format(options.out.address, graph:info().nodes))
  gpu.conv2d(x, weight, options)
]]

describe("a library's algorithm", function()
  local it = sandbox.with_nvrtc(it, pending, "sm_90")
  local box, caches = nil, 0
  setup(function()
    box = sandbox.new()
    local source = lfs.currentdir() .. "/spec/backend/cuda/simulated/cudnn.c"
    box:shell("cc -shared -fPIC -o cudnn.so " .. sandbox.quote(source))
  end)
  teardown(function()
    box:close()
  end)
  before_each(function()
    caches = caches + 1
  end)

  -- Gives the engine that wrote the user's array, whether any were timed, and the graph's nodes.
  local function run(times, env)
    env = env or {}
    env.TIMES, env.LUGRA_CUDNN = times, box:path "cudnn.so"
    env.LUGRA_CUBLAS, env.LUGRA_CACHE = "/absent.so", box:path("cache" .. caches)
    local output = simulated.run(simulated.card(9), SCRIPT, env)
    local out, nodes = output:match "out at (%x+), (%d+) nodes"
    assert(out, output)
    local used, timed = {}, false
    for engine, address in output:gmatch "engine (%d) at (%x+)" do
      if address == out then table.insert(used, tonumber(engine)) end
      timed = timed or address ~= out
    end
    assert.same({ used[1], used[1] }, used, "the graph's call and the stream's")
    return used[1], timed, tonumber(nodes)
  end

  it("is the fastest that is deterministic and precise enough, and is then remembered", function()
    assert.same({ 1, true, 1 }, { run "9712" })
    assert.same({ 1, false, 1 }, { run "1999" })
    assert.same({ 3, true, 1 }, { run("9712", { TF32 = "1" }) })
    assert.same({ 0, true, 1 }, { run("1999", { NEWER = "1" }) })
  end)

  it("is the first, if only a slow clock made that seem slower", function()
    assert.same({ 0, true, 1 }, { run("3499", { COLD = "1" }) })
  end)

  it("is that of the process that finished timing first", function()
    local other = "MEANWHILE= TIMES=1999 %s script.lua >/dev/null"
    local env = { MEANWHILE = other:format(sandbox.quote(require("spec.support").interpreter)) }
    assert.same({ 0, true, 1 }, { run("9199", env) })
  end)

  it("is the library's first where no choice can be kept, or timing is off", function()
    assert.same({ 0, false, 1 }, { run("9199", { LUGRA_CACHE_LIMIT = "0" }) })
    assert.same({ 0, false, 1 }, { run("9199", { LUGRA_TUNE = "0" }) })
  end)

  it("applies the bias itself only if that is faster than a map", function()
    assert.same({ 4, true, 1 }, { run("97996", { BIAS = "1" }) })
    assert.same({ 1, true, 2 }, { run("97998", { BIAS = "1", NEWER = "1" }) })
  end)
end)
