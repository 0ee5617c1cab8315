local sandbox = require "spec.support.sandbox"
local support = require "spec.support"

local SOURCE = [[
__device__ int put(float *y) { *y = 1; }
__global__ void k(float *y) { int idle; put(y); }]]

describe("a compiler's warnings", function()
  local box

  before_each(function()
    box = sandbox.new()
  end)

  after_each(function()
    box:close()
  end)

  it("are shown once if they point to a bug, at the script's line, also from the cache", function()
    local script = 'local ctx = require("lugra").open()\nfor _ = 1, 2 do ctx:kernel [[\n%s]] end'
    box:write("script.lua", script:format(SOURCE))
    for _ = 1, 2 do
      assert.matches(
        "^lugra: script.lua:3:[^\n]* warning[^\n]*return[^\n]*\n$",
        box:run "script.lua"
      )
    end
  end)

  it("are in the log, under the name that the source has now", function()
    local script = [[for name in ("first second"):gmatch "%%a+" do
      io.stdout:write(require("lugra").open():compile(%q, { name = name }):log(), "\n")
    end]]
    local output = box:run(box:write("script.lua", script:format(SOURCE)))
    assert.matches("compiled with [^\n]*\nfirst:1:", output)
    assert.matches("compiled with [^\n]*\nsecond:1:", output)
  end)

  it("do not bury an error", function()
    local message = support.fails(function()
      support.ctx:compile(SOURCE .. "\n__global__ void other() { typo; }")
    end, "typo")
    assert.is_nil(message:find " warning")
  end)
end)
