local lfs = require "lfs"
local sandbox = require "spec.support.sandbox"

-- Any shell that met this, inside quotes of either kind or none, would make the file "ran".
local ODD = "-a b;touch ran;$(touch ran)`touch ran`';touch ran;'|&*é"

describe("a name that a shell would obey", function()
  local box

  before_each(function()
    box = sandbox.new()
  end)

  after_each(function()
    local ran = lfs.attributes(box:path "ran")
    box:close()
    assert.is_nil(ran)
  end)

  local function run(code, env)
    local head = ("local gpu = require 'lugra' local ctx, ODD = gpu.open(), %q\n"):format(ODD)
    return box:run(box:write(ODD .. ".lua", head .. code), env)
  end

  local function folder(name, mode)
    box:shell(("mkdir -m %s %s"):format(mode, sandbox.quote(box:path(name))))
    return box:path(name)
  end

  it("is only a name for a script, source, header, folder, define or file", function()
    box:write(ODD .. "/found.h", "#define FOUND 1")
    box:write(
      ODD .. ".cu",
      ('#include <found.h>\n#include "%s.h"\n'):format(ODD)
        .. "__global__ void k(int *out) { *out = FOUND + GIVEN + sizeof TEXT; }"
    )
    local code = [[
      local module = ctx:module(ODD .. ".cu", {
        include = { ODD },
        headers = { [ODD .. ".h"] = "#define GIVEN 2" },
        defines = { TEXT = '"' .. ODD .. '"' },
      })
      local out = ctx:zeros("i32", 1)
      module:kernel "k" { threads = 1 }(out)
      gpu.save(ODD .. ".npy", out)
      io.write(ctx:load(ODD .. ".npy"):get(1))
    ]]
    local env = { LUGRA_CACHE = ODD .. "/cache", TMPDIR = folder(ODD .. "/tmp", "700") }
    assert.equal(tostring(4 + #ODD), run(code, env))
    assert.is_not_nil(lfs.attributes(box:path(ODD .. "/cache")))
  end)

  it("is refused as an option, a kernel or a device", function()
    local code = [[
      local source = "template <int N> __global__ void k() {}"
      print((pcall(ctx.kernel, ctx, source, "k<1>", { options = { ODD } })))
      print((pcall(ctx.kernel, ctx, source, "k<" .. ODD .. ">")))
      print((pcall(gpu.open, ODD)))
    ]]
    assert.equal("false\nfalse\nfalse\n", run(code))
  end)

  describe("on cpu", function()
    local compile = "print(select(2, pcall(ctx.compile, ctx, '__global__ void k() {}')))"

    -- A compiler that fails, and leaves the folder that it was to work in.
    local function spy(env)
      env.LUGRA_DEVICE = "cpu"
      env.LUGRA_CXX = box:write(ODD .. "/c++", '#!/bin/sh\npwd -P >"$0.seen"; exit 1')
      box:shell("chmod +x " .. sandbox.quote(env.LUGRA_CXX))
      run(compile, env)
      local file <close> = assert(io.open(env.LUGRA_CXX .. ".seen"))
      return file:read("l"):match "^(.*)/"
    end

    it("is the compiler's path, and never its command line", function()
      local private = folder("tmp", "700")
      assert.equal(private, spy { TMPDIR = private })
      local env = { LUGRA_DEVICE = "cpu", LUGRA_CXX = "c++; touch ran" }
      assert.matches("which is not a program", run(compile, env))
    end)

    it("is no folder to compile in if others could swap its files", function()
      local open, sticky = folder(ODD .. "open", "777"), folder(ODD .. "sticky", "1777")
      assert.not_equal(open, spy { TMPDIR = open })
      assert.equal(sticky, spy { TMPDIR = sticky })
    end)
  end)
end)
