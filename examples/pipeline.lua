-- A pipeline of host and device stages in one graph. Lua makes a batch, the device works on it, and
-- Lua reads the results. While the device has one batch, the host reads the previous one and makes
-- the next.
local gpu = require "lugra"
local ctx <close> = gpu.open()

local BATCHES, SIZE = 8, 12500

-- Replaces each number by the steps that the Collatz sequence takes from it to 1.
local collatz = ctx:kernel [=[
  __global__ void collatz(int *numbers, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, steps = 0;
    if (i >= count) return;
    for (long long n = numbers[i]; n != 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
    numbers[i] = steps;
  }]=] { threads = SIZE }

local longest = { steps = 0 }

---@param batch integer
---@param staged lugra.Array
local function make(batch, staged)
  local numbers = {}
  for i = 1, SIZE do
    numbers[i] = (batch - 1) * SIZE + i
  end
  staged:copy(numbers)
end

---@param batch integer
---@param staged lugra.Array
local function take(batch, staged)
  for i, steps in ipairs(staged:totable()) do
    if steps > longest.steps then longest = { start = (batch - 1) * SIZE + i, steps = steps } end
  end
end

local pipeline = ctx:graph(function(g)
  local staged = {}
  -- Lua nodes run in the order written, so each batch is read only after the next has been sent.
  for batch = 1, BATCHES + 1 do
    if batch <= BATCHES then
      staged[batch] = ctx:empty("i32", SIZE, { place = "pinned" })
      g:host({ writes = { staged[batch] } }, function()
        make(batch, staged[batch])
      end)
      local numbers = ctx:empty("i32", SIZE):copy(staged[batch])
      collatz(numbers, SIZE)
      staged[batch]:copy(numbers)
    end
    if batch > 1 then
      g:host({ reads = { staged[batch - 1] } }, function()
        take(batch - 1, staged[batch - 1])
      end)
    end
  end
end)

pipeline:launch()
print(
  ("up to %d, %d takes the most steps: %d"):format(BATCHES * SIZE, longest.start, longest.steps)
)
assert(longest.start == 77031 and longest.steps == 350, "the result is wrong")
