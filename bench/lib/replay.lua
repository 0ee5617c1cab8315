-- Measures GPU time by replaying a graph. The graph makes one call on each of several sets of
-- random arrays, which together are too large for the L2 cache.

local device = require "lib.device"
local gpu = require "lugra"
local measure = require "lib.measure"

local ctx = device.ctx

local replay = {}

local LEAST_SETS, MOST_SETS, CACHES_TO_COVER = 3, 200, 8

---For each type, the random bits and the fixed bits of 64 bits of numbers from ±0.5 to ±2.
local PATTERNS = {
  f16 = { 0x87ff87ff87ff87ff, 0x3800380038003800 },
  bf16 = { 0x80ff80ff80ff80ff, 0x3f003f003f003f00 },
  f32 = { 0x80ffffff80ffffff, 0x3f0000003f000000 },
  f64 = { 0x801fffffffffffff, 0x3fe0000000000000 },
}
local ANY_BITS = { -1, 0 } -- for integers

---Which of the copy kernel's variants is the fastest depends on the GPU and the size.
local VECTORS_PER_THREAD = { 1, 2, 4 }

local module, kernels, seed = nil, {}, 0

---@param name string
---@return lugra.Kernel
local function kernel(name)
  module = module or ctx:compile(device.source "memory")
  kernels[name] = kernels[name] or module:kernel(name)
  return kernels[name]
end

---@param dtype string
---@param shape integer[]
---@return lugra.Array
function replay.random(dtype, shape)
  local count = 1
  for _, extent in ipairs(shape) do
    count = count * extent
  end
  local words = ctx:empty("i64", (count * gpu.sizeof(dtype) + 7) // 8)
  seed = seed + 1
  kernel "random_bits" { threads = #words }(
    words,
    #words,
    seed,
    table.unpack(PATTERNS[dtype] or ANY_BITS)
  )
  return words:view(dtype):slice(1, count):reshape(shape)
end

---Returns how many sets of arrays a graph needs, so that no call finds its input in the L2 cache.
---@param bytes integer of an input
---@return integer
function replay.sets(bytes)
  local covering = CACHES_TO_COVER * device.attributes.l2_cache // bytes + 1
  return math.max(LEAST_SETS, math.min(MOST_SETS, covering))
end

---Returns a random array for each set.
---@param sets integer
---@param dtype string
---@param shape integer[]
---@return lugra.Array[]
function replay.inputs(sets, dtype, shape)
  local arrays = {}
  for i = 1, sets do
    arrays[i] = replay.random(dtype, shape)
  end
  return arrays
end

---Measures the GPU's time for one call.
---@param sets integer
---@param call fun(set: integer): lugra.Array ...
---@return Sampler
function replay.sampler(sets, call)
  -- The calls are chained, as those of a peer's captured graph are. Otherwise they would overlap.
  local graph = ctx:graph(function(g)
    local outputs, last = {}, nil
    for set = 1, sets do
      last = g:node({ after = last }, function()
        outputs[set] = { call(set) }
      end)
    end
    return outputs
  end)
  local stream = ctx:current_stream()
  return function()
    graph:launch() -- keeps the GPU busy while the host issues the launch that is timed
    local start <close> = stream:record()
    graph:launch()
    local stop <close> = stream:record()
    return start:elapsed(stop) / sets
  end
end

---Returns a sampler for each way to copy. Each reads and writes `traffic` bytes in all.
---@param traffic integer
---@return table<string, Sampler>
local function copies(traffic)
  local vectors = (traffic + 31) // 32
  local sets = replay.sets(vectors * 16)
  local from = replay.inputs(sets, "f32", { vectors * 4 })
  local to = replay.inputs(sets, "f32", { vectors * 4 })
  local ways = {}
  ways.memcpy = replay.sampler(sets, function(set)
    to[set]:copy(from[set])
  end)
  for _, each in ipairs(VECTORS_PER_THREAD) do
    local name = ("copy<%d>"):format(each)
    local copy = kernel(name) { threads = (vectors + each - 1) // each, block = 256 }
    ways[name] = replay.sampler(sets, function(set)
      copy(from[set], to[set], vectors)
    end)
  end
  return ways
end

---Times the contenders, and copies that move as many bytes. The fastest copy is named `copy`.
---@param contenders table<string, Sampler>
---@param traffic integer the bytes that a contender must read and write
---@return table<string, number> medians
function replay.race(contenders, traffic)
  local ways = {}
  for name, sample in pairs(copies(traffic)) do
    contenders[name] = sample
    ways[#ways + 1] = name
  end
  local times = measure.race(contenders, 0.1)
  times.copy = select(2, measure.fastest(times, ways))
  return times
end

return replay
