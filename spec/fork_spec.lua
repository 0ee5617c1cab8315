local sandbox = require "spec.sandbox"

describe("a child that is forked after the cpu device was used", function()
  it("gets an error that names fork from old contexts, and can open a new one", function()
    local box = sandbox.new()
    finally(function()
      box:close()
    end)
    -- A Lua function that returns in the child and, once that has ended, in the parent.
    box:write(
      "fork.c",
      [[#include <sys/wait.h>
        #include <unistd.h>
        void lua_pushboolean(void *L, int value);
        int split(void *L) {
          int status = 0, child = fork();
          if (child) waitpid(child, &status, 0);
          else alarm(60); /* should it hang */
          if (status) _exit(1);
          return lua_pushboolean(L, !child), 1;
        }]]
    )
    box:shell "cc -shared -fPIC -o fork.so fork.c"
    box:write(
      "fork.lua",
      [[local gpu = require "lugra"
        local x = gpu.open("cpu"):zeros("i32", 1 << 24)
        x.context:sync()
        if package.loadlib("./fork.so", "split")() then
          print(pcall(function() return x:fill(1):get(1) end))
          print("child", gpu.open("cpu"):zeros("i32", 1):fill(2):get(1))
        else
          print("parent", x:fill(3):get(1))
        end]]
    )
    -- The child cannot free what the parent's threads were to free.
    local output = box:run("fork.lua", { ASAN_OPTIONS = "detect_leaks=0" })
    assert.matches("^false\t[^\n]*before a fork[^\n]*\nchild\t2\nparent\t3\n$", output)
  end)
end)
