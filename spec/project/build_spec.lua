local lfs = require "lfs"
local mocks = require "spec.support.toolkit"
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

  local function install_driver(version, capability)
    write("driver.c", mocks.driver_source(version, capability))
    must("cd %s && cc -shared -fPIC driver.c -o libcuda.so.1", folder)
  end

  local function install_headers(root, version)
    write(root .. "/include/cuda.h", ("#define CUDA_VERSION %d\n"):format(version))
    write(root .. "/include/cudaTypedefs.h", "")
    write(root .. "/include/nvrtc.h", "")
  end

  local function needed(file)
    return must("readelf -d %s | grep NEEDED", built .. "/" .. file)
  end

  local function skip_if_sanitized()
    if needed("lugra"):find "lib[at]san" then
      pending "a sanitized library needs a sanitized host"
    end
  end

  it("has makefiles that know of every C source of the library", function()
    local makefiles = must "cat tools/make/*.make"
    for source in must("find src -name '*.c'"):gmatch "[^\n]+" do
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
    for _, file in ipairs { "liblugra.so", "lugra.so", "liblugra.a" } do
      local which = file:find "%.so$" and "--dynamic" or "--extern-only"
      local names = must("nm %s --defined-only %s", which, built .. "/" .. file)
      assert.matches(" T luaopen_lugra\n", names)
      for name in names:gmatch "%x+ %a (%S+)\n" do
        assert(name:find "^lugra_" or name == "luaopen_lugra", file .. " exports " .. name)
      end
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

  describe("installs", function()
    local function install(action, destdir, prefix, libdir)
      local command = "OUT=%s DESTDIR=%s PREFIX=%s LIBDIR=%s WHEELS=none tools/install %s"
      return must(command, built, destdir, prefix, libdir or "lib", action)
    end

    it("under DESTDIR, for use at PREFIX", function()
      install("add", folder, "/opt/it's here", "lib64")
      local root = folder .. "/opt/it's here"
      must("cd %s && ls bin/lugra include/lugra.h include/lugra_lua.h lib64/lua/5.4/lugra.so", root)
      local soname = must("readelf -d %s/lib64/liblugra.so", root):match "soname: %[(.-)%]"
      must("test -f %s/lib64/%s", root, soname)
      local flags = must("PKG_CONFIG_PATH=%s/lib64/pkgconfig pkg-config --cflags lugra", root)
      assert.equal("-I/opt/it's here/include\n", must("eval echo %s", flags))
    end)

    it("libraries that a host finds with pkg-config alone", function()
      skip_if_sanitized()
      install("add", "", folder .. "/prefix")
      write("host.c", "#include <lugra.h>\nint main(void) { return !lugra_error(); }")
      for library, shared in pairs { lugra = true, ["lugra-static"] = false } do
        local ask = "PKG_CONFIG_PATH=%s/prefix/lib/pkgconfig pkg-config --cflags --libs %s"
        must("cd %s && eval cc host.c %s && ./a.out", folder, must(ask, folder, library))
        assert.equal(shared, must("readelf -d %s/a.out", folder):find "%[liblugra" ~= nil)
      end
    end)

    it("twice over, and then removes its own files and no others", function()
      write("lib/libother.so", "")
      write("share/lugra/examples/mine.lua", "")
      for _, action in ipairs { "add", "add", "remove", "remove" } do
        install(action, "", folder)
      end
      assert.equal(
        "./lib/libother.so\n./share/lugra\n./share/lugra/examples/mine.lua\n",
        must("cd %s && find . ! -type d -o -name '*lugra*' | sort", folder)
      )
    end)
  end)

  describe("fetches NVIDIA's wheels", function()
    -- A pip that lists what it is asked for, and installs the least that passes for a toolkit.
    local PIP = [[#!/bin/sh
      [ "$3" = install ] || exit 0
      while [ "$1" != --target ]; do shift; done
      mkdir -p "$2/nvrtc.dist-info" "$2/nvidia/a/include" "$2/nvidia/a/lib" && cd "$2/nvidia/a"
      touch include/cudaTypedefs.h include/nvrtc.h lib/libnvrtc.so.12 lib/libnvrtc-builtins.so.12.4
      echo '#define CUDA_VERSION 12040' >include/cuda.h
      echo "pip: $3"]]

    local function fetch(driver, mode, capability)
      write("python3", PIP)
      must("chmod +x %s/python3", folder)
      install_driver(driver, capability)
      local environment = 'F=%s; export PATH="$F:$PATH" LD_LIBRARY_PATH="$F" WHEELS="$F/cuda"; '
      return shell(environment .. 'CUDA_HOME="$F" tools/fetch-cuda %s', folder, mode or "auto")
    end

    for driver, wheel in pairs {
      [12070] = "nvidia-cuda-nvrtc-cu12<12.8",
      [13000] = "nvidia-cuda-nvrtc>=13,<14,<13.1",
    } do
      it("once, and no newer than a driver for " .. driver, function()
        local output, succeeded = fetch(driver)
        assert(succeeded, output)
        assert.matches("pip: " .. wheel, output, 1, true)
        local flags = must("CUDA_HOME=%s WHEELS=%s/cuda tools/find-cuda 1", folder, folder)
        assert.matches(folder .. "/cuda/include", flags, 1, true)
        assert.same({ "", true }, { fetch(driver) })
      end)
    end

    it("of CUDA 12 for a GPU that CUDA 13 has dropped", function()
      assert.matches("pip: nvidia-cuda-nvrtc-cu12<", fetch(13000, "auto", 70), 1, true)
    end)

    it("again where those that it has are too old for the GPU", function()
      install_headers("cuda", 12040)
      assert.same({ "", true }, { fetch(12080, "auto", 90) })
      assert.matches("pip: nvidia-cuda-nvrtc-cu12<12.9", fetch(12080, "auto", 120), 1, true)
    end)

    it("only with a driver that lugra can use, and not with CUDA=0", function()
      assert.same({ "", true }, { fetch(0) })
      assert.same({ "", true }, { fetch(13000, "0") })
      local output, succeeded = fetch(12020)
      assert.is_false(succeeded)
      assert.matches("supports CUDA 12.2, and lugra needs 12.4", output, 1, true)
    end)
  end)

  describe("embeds", function()
    local root = lfs.currentdir()

    local function embed()
      must("cd %s && %s/tools/embed files.c lg_files lua absent", folder, root)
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

    it("files byte for byte, but not hidden files or those of other folders", function()
      local text = '"é"\\n??/\r\n' .. ("="):rep(100)
      write("lua/a b.lua", text)
      write("lua/deep/empty.lua", "")
      write("types/lugra.lua", "types")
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
      return shell("WHEELS= CUDA_HOME=%s tools/find-cuda %s", folder, mode)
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

    for _, case in ipairs {
      { "first", "suit", 13000, 90, 12040 },
      { "second", "are too old for lugra", 13000, 90, 12010 },
      { "second", "are too old for the GPU", 13000, 120, 12040 },
      { "second", "are a major version ahead of the driver", 12080, 90, 13000 },
    } do
      local expected, quality, driver, capability, version = table.unpack(case)
      it(
        ("with the %s toolkit where the first one's headers %s"):format(expected, quality),
        function()
          install_driver(driver, capability)
          install_headers("first", version)
          install_headers("second", 12080)
          local environment =
            'F=%s; LD_LIBRARY_PATH="$F" CUDA_HOME="$F/first" CONDA_PREFIX="$F/second"'
          local output = must(environment .. " WHEELS= tools/find-cuda 1", folder)
          assert.equal(expected, output:match "(%a+)/include'\n$")
        end
      )
    end

    it("or says which version it needs, where the only headers are too old", function()
      install_headers("old", 12010)
      local command = 'F=%s; CUDA_HOME="$F" WHEELS="$F/old" tools/find-cuda auto'
      local output, succeeded = shell(command, folder)
      assert.is_true(succeeded)
      assert.is_nil(output:find "LUGRA_CUDA")
      assert.matches("of CUDA 12.4 or later.*old/include is of CUDA 12.1", output)
    end)

    it("or, forced to, names the headers that are missing", function()
      write("include/cuda.h", "")
      assert.same({ "", true }, { flags "auto" })
      local output, succeeded = shell("MAKEFLAGS= make -n CUDA=1 WHEELS=none CUDA_HOME=%s", folder)
      assert.is_false(succeeded)
      assert.matches("include lacks cudaTypedefs.h nvrtc.h", output, 1, true)
    end)
  end)
end)
