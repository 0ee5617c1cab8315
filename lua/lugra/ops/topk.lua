-- gpu.topk: the k greatest or least elements along an axis. kernels/ops/topk.cu has the kernels.
--
-- The work is a list of passes, each of which reads the values and indices that the one before has
-- written. Long rows are cut into segments, and the next pass selects among their results.
local ctypes = require "lugra.common.ctypes"
local gpu = require "lugra"
local indices = require "lugra.indexing.indices"
local operands = require "lugra.common.operands"
local tuning = require "lugra.common.sizes"

local divide_up, power_of_two = indices.divide_up, indices.power_of_two
local fail = operands.fail_as "topk"

local SOURCE = "#include <lugra/ops/topk.cu>"

local MOST_SLOTS = 8192 -- items in a block's shared memory
local RUN = 1024 -- elements that a block sorts, when runs are merged
local SHORTEST_SEGMENT, LONGEST_SEGMENT = 1 << 13, 1 << 22

---@class lugra.Selection
---@field context lugra.Context
---@field kernel string the first arguments of both kernels' templates
---@field size integer of an element
---@field slot integer bytes of shared memory for each slot
---@field most_slots integer
---@field rows integer
---@field base integer

---@class lugra.SelectionPass
---@field launcher lugra.Launcher
---@field results integer for each row
---@field [integer] any the arguments that follow the arrays

--- How many segments to cut each row into, so that the device is full but the next pass is short.
---@param job lugra.Selection
---@param length integer
---@param k integer
---@param resident integer blocks that run at once
---@return integer
local function count_segments(job, length, k, resident)
  local processors = job.context:attributes().multiprocessors
  local segments = math.min(
    resident // job.rows,
    length // math.max(SHORTEST_SEGMENT, 16 * k),
    math.max(4 * SHORTEST_SEGMENT // k, processors)
  )
  return math.max(segments > 4 and segments or 1, divide_up(length, LONGEST_SEGMENT))
end

--- Plans a launch of `select`.
---@param job lugra.Selection
---@param length integer of a row
---@param alignment integer of the first row
---@param k integer
---@param run integer? the length of a segment, if the pass is to sort whole segments
---@return lugra.SelectionPass
local function select_pass(job, length, alignment, k, run)
  local ctx, width = job.context, 16 // job.size
  if alignment < 16 or length % width ~= 0 or length < 8 * k * width then width = 1 end
  local kernel = operands.kernel(ctx, SOURCE, ("topk::select<%s, %d>"):format(job.kernel, width))
  local processors, serial = ctx:attributes().multiprocessors, not tuning.of(ctx).groups

  -- More groups give a closer threshold, but take longer to compare.
  local slots = run or math.min(power_of_two((k > 256 and 2 or 4) * k), power_of_two(length))
  local usual = math.min(math.max(slots // 2, 256), 1024)
  local resident = serial and 4 * processors
    or processors * kernel:occupancy { block = usual, shared = math.max(slots, usual) * job.slot }
  local segment = run
    or divide_up(length // width, count_segments(job, length, k, resident)) * width
  local segments, packs = divide_up(length, segment), segment // width

  local block = 1
  if not serial then
    local is_full = job.rows * segments >= 2 * processors
    block =
      power_of_two(math.max(packs // (is_full and 16 or 4), slots // (is_full and 4 or 2), 32))
    block = math.min(block, is_full and usual or math.max(usual, 512))
  end
  -- Short groups bound how often a block may have to read its best groups again.
  slots = math.max(slots, block, math.min(power_of_two(packs ^ 0.5), job.most_slots))
  local grid = { segments, math.min(job.rows, 0xffff) }
  local results = (segments - 1) * k + math.min(k, length - (segments - 1) * segment)
  return {
    launcher = kernel { grid = grid, block = block, shared = slots * job.slot },
    results = results,
    { job.rows, length, results, segments, segment, k, job.base, slots },
  }
end

---@param job lugra.Selection
---@param x lugra.Layout
---@param k integer
---@return lugra.SelectionPass[]
local function plan_passes(job, x, k)
  local length, passes = x.shape[#x.shape], {}
  if 2 * k <= job.most_slots then
    repeat
      table.insert(passes, select_pass(job, length, passes[1] and 16 or x.alignment, k))
      length = passes[#passes].results
    until length == k
    return passes
  end
  passes[1] = select_pass(job, length, 1, RUN, RUN)
  local merge = operands.kernel(job.context, SOURCE, ("topk::merge<%s>"):format(job.kernel))
  local run = RUN
  while run < length do
    local results = 2 * run < length and length or k
    local launcher = merge { threads = job.rows * divide_up(length, run) * math.min(run, k) }
    table.insert(
      passes,
      { launcher = launcher, results = results, job.rows, length, results, run, k }
    )
    run = 2 * run
  end
  return passes
end

---@param x lugra.Layout
---@param out lugra.Layout
---@param positions lugra.Layout
---@param settings table
---@return lugra.Launcher|function
---@return table? arguments
local function plan(x, out, positions, settings)
  local ctx, size, k = x.context, gpu.sizeof(x.dtype), settings.k
  local key = math.max(size, 4)
  local job = {
    context = ctx,
    kernel = ("topk::order<%s, %s, %s, %s>, %s"):format(
      ctypes[x.dtype],
      indices.UNSIGNED[size],
      indices.UNSIGNED[key],
      settings.smallest,
      ctypes[positions.dtype]
    ),
    size = size,
    slot = 2 * key + 2,
    rows = #out // k,
    base = settings.base,
  }
  job.most_slots = math.min(MOST_SLOTS, power_of_two(ctx:attributes().max_shared // job.slot) // 2)
  local passes = plan_passes(job, x, k)
  if #passes == 1 then
    return passes[1].launcher, { "x", gpu.null, "out", "indices", passes[1][1] }
  end
  return function(values, best, best_indices)
    local from = gpu.null
    for i, pass in ipairs(passes) do
      local to = i < #passes and ctx:empty(best.dtype, job.rows * pass.results) or best
      local at = i < #passes and ctx:empty(best_indices.dtype, #to) or best_indices
      pass.launcher(values, from, to, at, table.unpack(pass))
      if i > 1 then
        values:close()
        from:close()
      end
      values, from = to, at
    end
  end
end

local topk = gpu.operation {
  name = "topk",
  inputs = { { "x", dense = "rows" } },
  outputs = { "out", "indices" },
  settings = {
    k = "integer",
    dim = { "axis", last = true },
    smallest = "boolean",
    dtype = "dtype",
    base = indices.BASE,
  },
  result = function(x, settings)
    local shape, k = x.shape, settings.k
    local length = shape[settings.dim]
    if x.dtype == "c64" then fail "complex numbers have no order" end
    if k < 0 or k > length then fail("k: expected a count from 0 to %d, got %d", length, k) end
    shape[settings.dim] = k
    local wanted = settings.indices and settings.indices.dtype or settings.dtype
    return x.dtype, shape, indices.dtype("topk", wanted, length), shape
  end,
  plan = plan,
}

local OPTIONS = { "dim", "smallest", "dtype", "base", "out", "indices" }

--- The `k` greatest elements along an axis, sorted, and their indices. NaN is greatest.
---@param x lugra.Array
---@param k integer
---@param options lugra.TopkOptions?
---@return lugra.Array values
---@return lugra.Array indices
return function(x, k, options)
  gpu.options(options, OPTIONS)
  local all = { k = k == nil and fail "k: expected a count, got nil" or k }
  for _, name in ipairs(options and OPTIONS or {}) do
    all[name] = options[name]
  end
  return topk(x, all)
end
