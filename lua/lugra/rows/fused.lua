-- Lets a row operation fuse with the maps around it. kernels/ops/fused_rows.cuh has the kernel.
--
-- An operation describes a recorded launch to fusion as a list of calls: any maps that it does
-- first, the row call itself, and a map that turns the row call's unrounded values into the result.
local formula = require "lugra.expr.formula"
local gpu = require "lugra"
local layouts = require "lugra.operation.layout"
local promotion = require "lugra.expr.promotion"
local step = require "lugra.expr.step"
local tuning = require "lugra.common.sizes"
local walk = require "lugra.common.walk"

--- How an operation's own kernel divides its rows. A fused kernel does the same, for the same bits.
---@class lugra.RowLaunch
---@field name string of the kernel, and of its file
---@field plan string the C++ type of its rows::Plan
---@field group lugra.RowGroup
---@field rows lugra.Rows

---@class lugra.RowCall
---@field launch lugra.RowLaunch
---@field struct string the C++ type of the operation, as fused_rows.cuh describes it
---@field fields {[1]: string, [2]: any}[] the C type and the value of each of its members

-- The registers that a thread may fill with the loads of the early formula, and of the late one.
local EARLY_REGISTERS, LATE_REGISTERS = 16, 8
local RESIDENT_THREADS = 1024 -- on a multiprocessor, at least

local fused = {}

-- ---- Calls -------------------------------------------------------------------------------------

---@param slot lugra.Slot
---@return lugra.Slot another for the same operand
function fused.again(slot)
  local copy = {}
  for key, value in pairs(slot) do
    copy[key] = value
  end
  return copy
end

---@type table<lugra.RowLaunch, table<string, lugra.Step>>
local steps = setmetatable({}, { __mode = "k" })

--- A call that maps floating arrays and numbers.
---@param launch lugra.RowLaunch
---@param text string
---@param slots table<string, lugra.Slot>
---@param out lugra.Slot
---@return lugra.Call
function fused.map(launch, text, slots, out)
  steps[launch] = steps[launch] or {}
  if not steps[launch][text] then
    local args = {}
    for name, slot in pairs(slots) do
      args[name] = slot.buffer and layouts.of { dtype = slot.dtype, shape = slot.shape } or "float"
    end
    local request = { operation = "map", text = text, args = args, wanted = out.dtype }
    steps[launch][text] = step.plan(request, function(each)
      each.dtype = out.dtype
      return each
    end)
  end
  local own, inputs = steps[launch][text], {}
  for i, name in ipairs(own.names) do
    inputs[i] = slots[name]
  end
  return { kind = "map", shape = out.shape, step = own, inputs = inputs, outputs = { out } }
end

local internal_buffers = 0

--- The call that normalises the rows of `x`.
---@param row lugra.RowCall
---@param x lugra.Slot
---@param out lugra.Slot the operation's result
---@return lugra.Call
---@return lugra.Slot values for the map that follows it to read
function fused.call(row, x, out)
  internal_buffers = internal_buffers - 1
  local dtype = promotion.compute(out.dtype)
  local output = {
    buffer = internal_buffers,
    offset = 0,
    dtype = dtype,
    size = gpu.sizeof(dtype),
    shape = out.shape,
    strides = out.strides,
    count = out.count,
    internal = true,
  }
  local values = fused.again(output)
  values.source = output
  return { kind = "row", shape = out.shape, row = row, inputs = { x }, outputs = { output } },
    values
end

-- ---- Kernels -----------------------------------------------------------------------------------

--- How the kernel accesses a pack of an array. Packs are aligned as in a contiguous result.
---@param array lugra.Broadcast
---@param shape integer[]
---@param pack integer
---@return lugra.Access
local function access_of(array, shape, pack)
  local along, alignment = array.strides[#shape], walk.pack_alignment(array, pack)
  if along ~= 1 then return along == 0 and "repeated" or "scattered" end
  local aligned, dense = array.alignment >= alignment * array.size, 1
  for axis = #shape, 1, -1 do
    aligned = aligned and (shape[axis] == 1 or (array.strides[axis] - dense) % alignment == 0)
    dense = dense * shape[axis]
  end
  return aligned and "packed" or pack > 2 and "shifted" or "scattered"
end

--- Adds a formula's arrays to a list, and returns their accesses and the registers of one pack.
---@param whole lugra.Formula
---@param shape integer[]
---@param pack integer
---@param arrays lugra.Broadcast[]
---@return lugra.Access[] of the output, and then of each array
---@return integer registers
---@return integer bytes for each element, in the arrays that are read and not broadcast
local function add_arrays(whole, shape, pack, arrays)
  local accesses, registers, bytes = { access_of(arrays[1], shape, pack) }, 0, 0
  for i, operand in ipairs(whole.arrays) do
    local array = walk.broadcast(operand.value, shape)
    local access = access_of(array, shape, pack)
    arrays[#arrays + 1], accesses[i + 1] = array, access
    if not (operand.stored or operand.index) then
      local loaded = access == "repeated" and 1 or pack
      registers = registers
        + walk.ceil_div(loaded * array.size, 4)
        + (access == "shifted" and 5 or 0)
      if array.bytes * arrays[1].size >= arrays[1].bytes * array.size then
        bytes = bytes + array.size
      end
    end
  end
  return accesses, registers, bytes
end

--- Writes the kernel.
---@param row lugra.RowCall
---@param early lugra.Formula
---@param late lugra.Formula
---@param out lugra.Array where the late formula's value goes
---@return lugra.Entry
---@return string source
function fused.kernel(row, early, late, out)
  local launch, shape, fields = row.launch, out.shape, formula.fields()
  local group, rows, arrays = launch.group, launch.rows, { walk.broadcast(out, shape) }
  local early_accesses, early_registers, early_bytes = add_arrays(early, shape, rows.pack, arrays)
  local late_accesses, late_registers, late_bytes = add_arrays(late, shape, rows.pack, arrays)
  local function batch(budget, registers)
    local most = math.max(budget // math.max(registers, 1), 1)
    return walk.ceil_div(group.packs, walk.ceil_div(group.packs, most))
  end

  local index, along =
    walk.index_type(walk.new(shape, arrays)), { extent = rows.width, strides = {} }
  for i, array in ipairs(arrays) do
    along.strides[i] = array.strides[#shape]
  end
  local down = walk.merge(walk.new({ table.unpack(shape, 1, #shape - 1) }, arrays))
  local bytes = (early_bytes + late_bytes) * rows.width
  local ahead = bytes > 0 and (tuning.of(out.context).prefetch_distance + bytes // 2) // bytes or 0
  fields:add("long long", rows.count)
  fields:add("int", rows.width, group.rounds, ahead)
  local settings = {
    launch.plan,
    row.struct,
    batch(EARLY_REGISTERS, early_registers),
    batch(LATE_REGISTERS, late_registers),
    #early.arrays,
    index,
    walk.describe(down, #arrays, index, fields),
    walk.describe({ along }, #arrays, index, fields),
  }
  for _, field in ipairs(row.fields) do
    fields:add(field[1], field[2])
  end
  ---@type lugra.Entry
  local entry = {
    name = launch.name .. "_fused",
    struct = ("rows::fused<%s>"):format(table.concat(settings, ", ")),
    fields = fields,
    method = ("run<lugra::%s, %s>"):format(late_accesses[1], late_bytes > 0),
    late = late,
    out = out,
    grid = walk.ceil_div(rows.count, group.rows) * group.blocks,
    block = group.threads * group.rows,
    block_shape = { group.threads, group.rows },
    resident = math.max(RESIDENT_THREADS // (group.threads * group.rows), 1),
    cluster = group.kind == "Cluster" and group.blocks or nil,
  }
  local source = {
    "#include <lugra/ops/fused_rows.cuh>",
    early:source(rows.pack, early_accesses, rows.alignment == "Aligned"),
    late:late_source(rows.pack, late_accesses),
    ("#include <lugra/ops/%s.cu>"):format(launch.name),
    early:kernel(entry),
  }
  return entry, table.concat(source, "\n")
end

return fused
