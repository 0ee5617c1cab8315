-- The shortest script that gets a result from a kernel of its own.

local gpu = require "lugra"
local ctx = gpu.open()

local answer = ctx:kernel "__global__ void answer(int *y) { *y = 42; }"
local y = ctx:empty("i32", 1)
answer { threads = 1 }(y)
assert(y:get(1) == 42)
