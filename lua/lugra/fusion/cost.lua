-- Estimates the time of a kernel, so that fusion takes only what makes a graph faster. Fusing saves
-- launches and traffic. It loses where it computes a value many times, under a broadcast or a
-- stencil, and where it reads or writes an array against its order in memory.
--
-- Times are in the bytes that memory would move meanwhile.
local accesses = require "lugra.fusion.accesses"
local layouts = require "lugra.operation.layout"

-- The time of a launch, and how many instructions take the time of one byte.
local GPU = { launch = 5 << 20, instructions = 4 }
local CPU = { launch = 1 << 16, instructions = 1 }

-- How much longer an array takes against its order: where a map reads it in tiles, and elsewhere.
local TILED, UNCOALESCED = 1.25, 4

-- With this many overlapping reads, each takes as long as if it came from memory.
local TAPS = 12

-- The bytes that a read at random fetches, and those of an array that stays in the cache.
local SECTOR, CACHE = 32, 32 << 20

-- A value that is the same for all elements is computed about once for this many.
local PACK = 4

-- Roughly the instructions of a token. Any other operator takes 1, and any other function CALL.
local CALL, GATHER = 25, 12
local TOKENS = { ["/"] = 10, ["%"] = 15, ["for"] = 1000, ["while"] = 1000, ["goto"] = 1000 }
for name in
  ([[abs fabs fabsf min max fmin fminf fmax fmaxf fma fmaf floor floorf ceil ceilf trunc truncf rint
  rintf isnan isinf isfinite copysign copysignf real imag conj index value_or counted if
  return float double int bool]]):gmatch "%S+"
do
  TOKENS[name] = 1
end

---@type table<lugra.Step, integer>
local known = setmetatable({}, { __mode = "k" })

--- Roughly the instructions that a step takes for one element.
---@param step lugra.Step
---@return integer
local function instructions_of(step)
  if known[step] then return known[step] end
  local tokens, whole, total = step.expression.tokens, {}, 1
  for i in pairs(step.whole) do
    whole[step.names[i]] = true
  end
  for i, token in ipairs(tokens) do
    local calls = tokens[i + 1] == "(" and token:find "^[%a_]"
    local operator = token:find "^[-+*<>=!&|^~?]"
    total = total + (whole[token] and GATHER or TOKENS[token] or calls and CALL or operator or 0)
  end
  known[step] = total
  return total
end

--- The instructions of a stage. A load costs about one for each byte, even from the cache.
---@param stage lugra.Stage
---@param spreads boolean? whether its given values are the same along a row
---@return number
local function work_of(stage, spreads)
  local total, varies = 0, {}
  for _, term in pairs(stage.terms) do
    varies[term] = term.load and term.load.slot.count > 1
    total = total + (varies[term] and term.load.slot.size or 0)
  end
  for _, instance in ipairs(stage.instances) do
    local varying = #instance.call.indices > 0
    for _, term in ipairs(instance.inputs) do
      varying = varying or term.given and not spreads or varies[term.instance or term]
    end
    varies[instance] = varying
    total = total + instructions_of(instance.step --[[@as lugra.Step]]) / (varying and 1 or PACK)
  end
  return total * layouts.count(stage.space)
end

--- The bytes that a mapping covers, and the axis along which they are closest.
---@param map lugra.Mapping
---@param space integer[]
---@return integer
---@return integer?
local function extent_of(map, space)
  local bytes, fastest = assert(map.slot.size), nil
  for axis, stride in ipairs(map.strides) do
    if stride > 0 then
      bytes = bytes * space[axis]
      if not fastest or stride < map.strides[fastest] then fastest = axis end
    end
  end
  return bytes, fastest
end

--- The axis along which neighbouring threads go.
---@param design lugra.Design
---@return integer?
local function direction_of(design)
  local stage, pivot, most, direction = design.early, design.pivots[1], 0, nil
  if not pivot then return (select(2, extent_of(stage.stores[1].map, stage.space))) end
  if pivot.row or design.spreads then return #stage.space end
  for _, read in ipairs(design.reads) do
    if read.map and read.stage == stage then
      local bytes, fastest = extent_of(read.map, stage.space)
      if bytes > most then
        most, direction = bytes, fastest
      end
    end
  end
  return direction
end

--- The bytes that a kernel moves. Reads that overlap, as a stencil's do, meet in the cache. But
--- each takes registers, so they get dearer the more of them there are.
---@param design lugra.Design
---@return number
local function traffic_of(design)
  local direction, total, seen = direction_of(design), 0, {}
  local keys, taps, tap_bytes = {}, 0, 0
  local function add(map, stage, penalty)
    local bytes, fastest = extent_of(map, stage.space)
    local against = fastest ~= direction and (map.strides[direction] or 0) > 0
    total = total + bytes * (against and penalty or 1)
  end
  for _, read in ipairs(design.reads) do
    local slot, map, again = read.slot, read.map, false
    for _, other in ipairs(seen) do
      again = again or accesses.overlap(slot, other) ~= nil
    end
    if again and map and not keys[map.key] then
      taps, tap_bytes = taps + 1, tap_bytes + extent_of(map, read.stage.space)
    end
    keys[map and map.key or slot] = true
    if not again then
      table.insert(seen, slot)
      if map then
        add(map, read.stage, design.late and UNCOALESCED or TILED)
      else
        -- A step that does not use its own position is taken to read at random.
        local each, all = read.by.indices[1] and slot.size or SECTOR, slot.size * slot.count
        total = total
          + math.min(each * layouts.count(read.stage.space), all < CACHE and all or math.huge)
      end
    end
  end
  for _, stage in ipairs { design.early, design.late } do
    for _, store in ipairs(stage.stores) do
      add(store.map, stage, UNCOALESCED)
    end
  end
  return total + tap_bytes * taps / TAPS
end

--- Returns the time of a kernel, and that time in launches. Arithmetic and traffic partly overlap.
---@param design lugra.Design
---@param on_cpu boolean
---@return number
---@return number
return function(design, on_cpu)
  local device = on_cpu and CPU or GPU
  local work = (work_of(design.early) + (design.late and work_of(design.late, design.spreads) or 0))
  local time = device.launch + math.sqrt(traffic_of(design) ^ 2 + (work / device.instructions) ^ 2)
  return time, time / device.launch
end
