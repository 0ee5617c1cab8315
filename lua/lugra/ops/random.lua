-- gpu.random: fills an array from a Philox stream.
local distribution_of = require "lugra.ops.random.distributions"
local gpu = require "lugra"
local operands = require "lugra.common.operands"
local random_kernel = require "lugra.ops.random.random_kernel"

local KEEP = { keep = true }

-- Without contraction to FMA, both devices round alike.
local COMPILE_OPTIONS = { name = "random", options = { "--fmad=false", "--well-defined" } }

--- math.random would disturb the script's own series, and would repeat after math.randomseed.
---@return integer
local function entropy()
  local file <close> = assert(io.open("/dev/urandom", "rb"))
  file:setvbuf "no"
  return (string.unpack("i8", file:read(8)))
end

-- The last seed of the calls that gave none. It is by context, as a forked process opens its own.
---@type table<lugra.Context, integer>
local last_seeds = setmetatable({}, { __mode = "k" })

---@param ctx lugra.Context
---@return integer
local function next_seed(ctx)
  local seed = (last_seeds[ctx] or entropy()) + 1
  last_seeds[ctx] = seed
  return seed
end

---@param value number|boolean
---@return number
local function number_of(value)
  if type(value) == "number" then return value end
  return value and 1 or 0
end

local SCALAR = { "any", optional = true }

return gpu.operation {
  name = "random",
  inputs = { { "out", written = true } },
  outputs = {},
  settings = { dist = { choices = { "uniform", "normal", "integers" } } },
  scalars = { seed = SCALAR, low = SCALAR, high = SCALAR, mean = SCALAR, std = SCALAR },
  usage = function(out)
    if gpu.type(out) == "array" then return end
    operands.fail("random", "expected an array to fill, got %s", operands.type_name(out))
  end,
  plan = function(out, settings, kinds)
    local ctx, distribution = out.context, distribution_of(out.dtype, settings.dist, kinds)
    local source, entry = random_kernel(out, distribution)
    local kernel = operands.kernel(ctx, source, COMPILE_OPTIONS)
    local launcher, numbers = kernel { grid = entry.grid, block = entry.block }, {}
    for i, name in ipairs(distribution.names) do
      numbers[i] = kinds[name] and name or distribution.defaults[i]
    end

    local function unseeded(array, launches, _, ...)
      launcher(array, launches, next_seed(ctx), ...)
    end
    local function record(array, _, seed, ...)
      -- Each recorded call counts its own launches, so that it needs no edge to another call.
      local launches <close> = ctx.recording and ctx:zeros("u64", entry.grid, KEEP)
      launcher(array, launches or gpu.null, seed == nil and next_seed(ctx) or seed, ...)
    end
    local function check(first, second)
      distribution.check(number_of(first), number_of(second))
    end
    local arguments =
      { "out", gpu.null, "seed", numbers[1], numbers[2], table.unpack(entry.fields.values) }
    local extras = { record = record, check = check, checked = numbers }
    return kinds.seed and launcher or unseeded, arguments, extras
  end,
}
