local lfs = require "lfs"
local interpreter = require("spec.support").interpreter

local built = interpreter:match "(.*)/"

local function quote(word)
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

-- Runs a shell command with each %s filled by a quoted word. Returns its output and its success.
local function shell(command, ...)
  local words = { ... }
  for i, word in ipairs(words) do
    words[i] = quote(word)
  end
  local child = assert(io.popen("exec 2>&1; " .. command:format(table.unpack(words))))
  return child:read "a", child:close() == true
end

local function must(command, ...)
  local output, succeeded = shell(command, ...)
  assert(succeeded, output)
  return output
end

describe("the build", function()
  local folder

  before_each(function()
    folder = must("mktemp -d --suffix ' é'"):match "[^\n]*"
  end)
  after_each(function()
    must("rm -r %s", folder)
  end)

  local function write(name, text)
    local path = folder .. "/" .. name
    must("mkdir -p %s", path:match "(.*)/")
    local file <close> = assert(io.open(path, "wb"))
    file:write(text)
  end

  local function needed(file)
    return must("readelf -d %s | grep NEEDED", built .. "/" .. file)
  end

  local function skip_if_sanitized()
    if needed("lugra"):find "libasan" then pending "a sanitized library needs a sanitized host" end
  end

  it("has makefiles that know of every C source", function()
    local makefiles = must "cat tools/make/*.make"
    for source in must("find src spec examples -name '*.c'"):gmatch "[^\n]+" do
      assert(makefiles:find(": " .. source, 1, true), source .. " needs `make regenerate`")
    end
  end)

  it("links to neither Lua nor CUDA", function()
    for _, file in ipairs { "lugra", "liblugra.so", "lugra.so" } do
      for _, library in ipairs { "liblua", "libcu", "libnv" } do
        assert.is_nil(needed(file):find(library), file .. " needs " .. library)
      end
    end
  end)

  it("exports only lugra's names", function()
    for name in must("nm -D --defined-only %s", built .. "/liblugra.so"):gmatch "(%S+)\n" do
      assert.matches("^lugra_", (name:gsub("^luaopen_lugra$", "lugra_")))
    end
  end)

  it("makes a module that the stock Lua loads", function()
    skip_if_sanitized()
    local code = "print(require('lugra').open('cpu'):zeros('i32', 2):fill(7):get(2))"
    assert.equal("7\n", must("LUA_CPATH_5_4=%s lua5.4 -e %s", built .. "/?.so", code))
  end)

  it("makes libraries that serve a host with no Lua", function()
    skip_if_sanitized()
    write(
      "host.c",
      '#include "lugra.h"\nint main(void) { return !lugra_file("kernels/prelude.cuh"); }'
    )
    local host = folder .. "/host"
    for _, library in ipairs { "/liblugra.a", "/liblugra.so" } do
      must("cc -Isrc %s.c %s -lm -o %s", host, built .. library, host)
      must("LD_LIBRARY_PATH=%s %s", built, host)
    end
  end)

  describe("embeds", function()
    local root = lfs.currentdir()

    local function embed()
      must("cd %s && %s/tools/embed files.c lua absent", folder, root)
    end

    -- Each path that was embedded, and its text.
    local function listing()
      write(
        "list.c",
        [[
        #include <stdio.h>
        #include "files.c"
        int main(void) {
          for (const lg_file *f = lg_files; f->path; f++) printf("%s=%s;", f->path, f->text);
        }]]
      )
      return must("cd %s && cc -I%s list.c -o list && ./list", folder, root .. "/src")
    end

    it("files byte for byte, but not types or hidden files", function()
      local text = '"é"\\n??/\r\n' .. ("="):rep(100)
      write("lua/a b.lua", text)
      write("lua/deep/empty.lua", "")
      write("lua/types/lugra.lua", "types")
      write("lua/.a.lua.swp", "hidden")
      embed()
      assert.equal("lua/a b.lua=" .. text .. ";lua/deep/empty.lua=;", listing())
    end)

    it("anew only when something differs", function()
      write("lua/a.lua", "a")
      write("lua/b.lua", "b")
      embed()
      lfs.touch(folder .. "/files.c", 1000, 1000)
      embed()
      assert.equal(1000, lfs.attributes(folder .. "/files.c", "modification"))
      os.remove(folder .. "/lua/a.lua")
      embed()
      assert.equal("lua/b.lua=b;", listing())
    end)
  end)

  describe("turns CUDA on", function()
    local function flags(mode)
      return shell("CUDA_HOME=%s tools/find-cuda %s", folder, mode)
    end

    for layout, include in pairs { NVIDIA = "include", conda = "targets/x86_64-linux/include" } do
      it("where it finds the headers in " .. layout .. "'s layout, unless told not to", function()
        for _, header in ipairs { "cuda.h", "cudaTypedefs.h", "nvrtc.h" } do
          write(include .. "/" .. header, "")
        end
        local expected = [[-DLUGRA_CUDA '-DLUGRA_CUDA_HOME="%s"' -isystem '%s/%s']] .. "\n"
        assert.same({ expected:format(folder, folder, include), true }, { flags "auto" })
        assert.same({ "", true }, { flags "0" })
      end)
    end

    it("or, forced to, names the headers that are missing", function()
      write("include/cuda.h", "")
      assert.same({ "", true }, { flags "auto" })
      local output, succeeded = shell("MAKEFLAGS= make -n CUDA=1 CUDA_HOME=%s", folder)
      assert.is_false(succeeded)
      assert.matches("include lacks cudaTypedefs.h nvrtc.h", output, 1, true)
    end)
  end)
end)
