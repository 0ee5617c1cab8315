-- Copies a matrix through tensor maps, with the kernel of tma_copy.cu, and prints the bandwidth.
local gpu = require "lugra"
local ctx <close> = gpu.open()
if not ctx:supports "tensor_maps" then
  return print(("tensor maps need a GPU of sm_90 or later, and this is %s"):format(ctx.device))
end

local ROWS, COLUMNS = 8000, 9000 -- not whole numbers of boxes
local BOX = { 16, 256 }
local box_bytes = BOX[1] * BOX[2] * 4

local folder = debug.getinfo(1, "S").source:match "^@(.*/)" or ""
local copy = ctx:module(folder .. "tma_copy.cu"):kernel() {
  grid = { math.ceil(COLUMNS / BOX[2]), math.ceil(ROWS / BOX[1]) },
  block = 1,
  shared = box_bytes,
}

local x, y = ctx:empty("f32", { ROWS, COLUMNS }), ctx:zeros("f32", { ROWS, COLUMNS })
gpu.random(x, { seed = 1 })
local from, to = x:tensor_map { box = BOX }, y:tensor_map { box = BOX }

-- lugra knows that the kernel reads x and writes y, so the sum waits for it on any stream.
ctx:stream():run(copy, to, from, BOX[1], BOX[2], box_bytes)
assert(gpu.reduce("sum", gpu.map("int(x != y)", { x = x, y = y })):get() == 0, "the copy is wrong")

local stream, repeats = ctx:current_stream(), 20
local start = stream:record()
for _ = 1, repeats do
  copy(to, from, BOX[1], BOX[2], box_bytes)
end
local seconds = start:elapsed(stream:record()) / repeats
print(("the copy is exact, and moves %.0f GB/s"):format(2 * 4 * #x / seconds / 1e9))
