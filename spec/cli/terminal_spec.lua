local gpu = require "lugra"
local lfs = require "lfs"
local sandbox = require "spec.support.sandbox"
local support = require "spec.support"

local UP, LEFT, DELETE, ENTER = "\27[A", "\27[D", "\27[3~", "\r"
local CTRL_A, CTRL_C, CTRL_D, CTRL_R, CTRL_W = "\1", "\3", "\4", "\18", "\23"

-- `spin()` starts a kernel that runs until `flag` is set, and `loop()` a graph that never ends.
local SETUP = [[
  ctx = require("lugra").open()
  local kernels = ctx:compile [=[
    __global__ void spin(unsigned long long flag, int *out) {
      while (!*(volatile int *)flag) {}
      *out = 42;
    }
    __global__ void keep(int *flag) { *flag = 1; }]=]
  flag, x = ctx:array("i32", { 0 }, { place = "pinned" }), ctx:zeros("i32", 1)
  local address = flag.address
  local spinner = kernels:kernel "spin" { threads = 1, reads = {} } -- so that `flag` can be set
  local keep = kernels:kernel "keep" { threads = 1 }
  ctx:sync()
  function spin() spinner(address, x) print "started" end
  function loop()
    local graph = ctx:graph(function(g) g:loop(x:fill(1), function() keep(x) end) end)
    print "started"
    graph:launch()
  end
]]

describe("on a terminal,", function()
  local box
  before_each(function()
    box = sandbox.new()
    box:write("setup.lua", SETUP)
  end)
  after_each(function()
    box:close()
  end)

  -- Takes the steps of spec/programs/terminal.c, and checks how the interpreter ends.
  local function drive(ending, steps, arguments, env)
    local words = { "env", "-u", "LUGRA_HISTORY", "TERM=xterm", "LC_ALL=C", "EDITRC=/dev/null" }
    for _, list in ipairs {
      { "LUGRA_DEVICE=" .. support.ctx.device, "LUGRA_CACHE=" .. (gpu.cache_folder() or "") },
      { env or "LUGRA_HISTORY=" .. box:path "history" },
      { (support.interpreter:gsub("[^/]*$", "spec-terminal")) },
      steps,
      { "--", support.interpreter },
      arguments or {},
    } do
      for _, word in ipairs(list) do
        words[#words + 1] = sandbox.quote(word)
      end
    end
    local command = ("cd %s && %s"):format(sandbox.quote(box.folder), table.concat(words, " "))
    local child <close> = assert(io.popen(command))
    local shown = child:read "a"
    assert.equal(ending, shown:match "%[([^[]*)%]$", shown)
    return shown
  end

  -- Types each entry at the prompt and waits for the text after it, then leaves.
  local function converse(turns, env, arguments)
    local steps = { "?lugra " }
    for i = 1, #turns, 2 do
      local turn = { "?> ", "@", ">" .. turns[i], "?" .. turns[i + 1] }
      table.move(turn, 1, #turn, #steps + 1, steps)
    end
    table.move({ "?> ", "@", ">" .. CTRL_D }, 1, 3, #steps + 1, steps)
    return drive("exit 0", steps, arguments, env)
  end

  describe("the prompt", function()
    it("edits a line", function()
      converse {
        "100 + 3" .. LEFT .. "2" .. ENTER,
        "123\r\n",
        "96 * 7 junk" .. CTRL_W .. CTRL_A .. DELETE .. ENTER,
        "42\r\n",
      }
    end)

    it("takes tabs and UTF-8, and leaves Lua's locale alone", function()
      converse { "#'é\t' * 111, os.setlocale()" .. ENTER, "333\tC\r\n" }
    end)

    it("completes a name, or lists the candidates", function()
      converse {
        "gpu.siz\t 'f64' * 111" .. ENTER,
        "888\r\n",
        "x = gpu.open('cpu'):zeros('u8', 77) return #x * 3" .. ENTER,
        "231\r\n",
        "x:arg\t\tax()" .. CTRL_A .. "--" .. ENTER,
        "argmax  argmin",
      }
    end)

    it("recalls and searches lines, also those of earlier runs", function()
      converse { "6 * 7" .. ENTER, "42\r\n", "5 * 5" .. ENTER, "25\r\n", UP .. ENTER, "25\r\n" }
      converse { UP .. UP .. ENTER, "42\r\n", CTRL_R .. "5 *" .. ENTER, "25\r\n" }
    end)

    it("keeps its history in HOME, privately, even if it is killed", function()
      local home = "HOME=" .. box.folder
      local line = "n = (n or 41) + 1 print(n) os.exit(n)"
      drive("exit 42", { "?> ", "@", ">" .. line .. ENTER }, {}, home)
      assert.equal("rw-------", lfs.attributes(box:path ".lugra_history", "permissions"))
      drive("exit 42", { "?> ", "@", ">" .. UP .. ENTER }, {}, home)
    end)

    it("keeps the lines that another prompt has saved meanwhile", function()
      converse { "6 * 7" .. ENTER, "42\r\n" }
      os.rename(box:path "history", box:path "other")
      converse { "os.rename('other', 'history')" .. ENTER, "true", "5 * 5" .. ENTER, "25\r\n" }
      converse { UP .. UP .. ENTER, "42\r\n" }
    end)

    it("has history for one run where the file is unwanted or unwritable", function()
      for _, env in ipairs { "LUGRA_HISTORY=", "LUGRA_HISTORY=setup.lua/history" } do
        converse({ "6 * 7" .. ENTER, "42\r\n", UP .. ENTER, "42\r\n" }, env)
      end
    end)

    it("drops the line, or the unfinished entry, on Ctrl-C", function()
      -- stylua: ignore
      drive("exit 1", {
        "?> ", "@", ">n = 2", "?n = 2", "@", ">" .. CTRL_C,
        "?> ", "@", ">n = 3 + (" .. ENTER, "?>> ", "@", ">" .. CTRL_C,
        "?> ", "@", ">os.exit(n or 1)" .. ENTER,
      })
    end)

    it("goes on after Ctrl-C in a loop, any number of times", function()
      local loop = "print(6 * 7) while true do end" .. ENTER
      -- stylua: ignore
      drive("exit 0", {
        "?> ", "@", ">" .. loop, "?42", ">" .. CTRL_C, "?interrupted!",
        "?> ", "@", ">" .. loop, "?42", ">" .. CTRL_C, "?interrupted!",
        "?> ", "@", "~", "~", "~", ">" .. CTRL_D,
      })
    end)
  end)

  describe("Ctrl-C", function()
    local function interrupt(code, message)
      box:write("s.lua", (code:find "coroutine" and "\n" or "dofile 'setup.lua'\n") .. code)
      return drive("signal 2", { "?started", "~", ">" .. CTRL_C, "?" .. message }, { "s.lua" })
    end

    for wait, code in pairs {
      sync = "spin() ctx:sync()",
      totable = "spin() x:totable()",
      resume = "coroutine.resume(coroutine.create(load 'print [[started]] repeat until false'))",
    } do
      it(
        "ends a script that is stuck in " .. wait .. ", says where, and keeps its output",
        function()
          local shown = interrupt("log = io.open('log', 'w'):write 'kept' " .. code, "cancelled")
          assert.matches("in '" .. wait .. "'%s+s%.lua:2: in main chunk", shown)
          assert.equal(#"kept", lfs.attributes(box:path "log", "size"))
        end
      )
    end

    it("ends an endless loop on the device", function()
      interrupt("loop() ctx:sync()", "lugra: interrupted")
    end)

    it("ends the wait for a kernel that has outlived its script", function()
      interrupt("spin()", "lugra: interrupted")
    end)

    it("is needed only once where Lua and a kernel both run", function()
      local shown = interrupt("spin() while true do end", "not waiting any longer")
      assert.matches("interrupted!%s+stack traceback:", shown)
    end)

    it("leaves a script that catches it all the time that it wants", function()
      local code = "pcall(function() print 'started' repeat until false end) os.execute 'sleep 0.7'"
      drive("exit 0", { "?started", ">" .. CTRL_C }, { "-e", code })
    end)

    it("ends each kind of wait at the prompt, which goes on", function()
      local steps = { "?> ", "@", ">spin()" .. ENTER, "?started" }
      local function add(more)
        table.move(more, 1, #more, #steps + 1, steps)
      end
      for _, wait in ipairs { "ctx:sync()", "print(x)", "ctx:current_stream():record():sync()" } do
        add { "?> ", "@", ">print(6 * 7) " .. wait .. ENTER, "?42", "~", ">" .. CTRL_C }
        add { "?interrupted! The work goes on" }
      end
      add { "?> ", "@", ">" .. CTRL_D, "?\n", ">" .. CTRL_C, "?not waiting any longer" }
      -- A GPU may hold up a first read-back, to allocate for it, until its kernels have ended.
      drive("signal 2", steps, { "-e", "dofile 'setup.lua' x:get(1)", "-i" })
    end)

    it("asks for a second before it ends a prompt that is stuck in anything else", function()
      local line = "coroutine.wrap(load 'print(6 * 7) repeat until false')()" .. ENTER
      drive("signal 2", { "?> ", "@", ">" .. line, "?42", ">" .. CTRL_C, "?again", ">" .. CTRL_C })
    end)
  end)
end)
