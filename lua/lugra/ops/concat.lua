-- gpu.concat: joins arrays along one of their axes.
local gpu = require "lugra"
local operands = require "lugra.common.operands"
local promotion = require "lugra.expr.promotion"

local fail = operands.fail_as "concat"

local SOURCE = "#include <lugra/ops/concat.cu>"
local BLOCK, BYTES_PER_THREAD, MAX_UNITS = 256, 32, 8
local SMALL = 1 << 17 -- units; fewer are done soonest with a thread for each

-- One launch joins at most these pieces.
local NAMES = {}
for i = 1, 32 do
  NAMES[i] = "x" .. i
end

--- Checks that the pieces fit together, and returns the result's type and shape, and the axis.
---@param pieces (lugra.Array|lugra.Layout)[]
---@param dim any
---@return lugra.Dtype dtype
---@return integer[] shape
---@return integer axis
local function result_of(pieces, dim)
  local dtype, shape = pieces[1].dtype, pieces[1].shape
  local axis, total = operands.axis("concat", dim or 1, #shape), 0
  for _, piece in ipairs(pieces) do
    local extents = piece.shape
    shape[axis] = extents[axis] or 0
    if operands.shape_text(extents) ~= operands.shape_text(shape) then
      local first, other = operands.shape_text(pieces[1].shape), operands.shape_text(extents)
      fail("the shapes %s and %s may differ only in dim %d", first, other, axis)
    end
    dtype, total = promotion.both(dtype, piece.dtype), total + extents[axis]
  end
  shape[axis] = total
  return dtype, shape, axis
end

---@param named table<string, lugra.Layout>
---@return lugra.Layout[]
local function listed(named)
  local pieces = {}
  for i, name in ipairs(NAMES) do
    pieces[i] = named[name]
  end
  return pieces
end

--- Plans one launch for contiguous pieces of the result's type.
---@param pieces lugra.Layout[]
---@param out lugra.Layout
---@param axis integer
---@return lugra.Launcher
---@return any[] arguments
local function plan_launch(pieces, out, axis)
  local element, rows = gpu.sizeof(out.dtype), 1
  for i = 1, axis - 1 do
    rows = rows * out.shape[i]
  end
  local bits, starts, arguments = out.alignment, { 0 }, { "out" }
  for i, piece in ipairs(pieces) do
    starts[i + 1], arguments[i + 3] = starts[i] + #piece // rows * element, "pieces." .. NAMES[i]
    bits = bits | starts[i + 1] | (#piece > 0 and piece.alignment or 0)
  end
  local size = bits & -bits
  for i, start in ipairs(starts) do
    starts[i] = start // size
  end
  local count, units = #out * element // size, math.min(BYTES_PER_THREAD // size, MAX_UNITS)
  if count < SMALL then units = 1 end
  arguments[2], arguments[3] = count, { starts = starts }
  local index = count < 1 << 31 and "unsigned" or "unsigned long long"
  local name = ("concat<%d, %d, %s%s>"):format(size, units, index, (", void"):rep(#pieces))
  local kernel = operands.kernel(out.context, SOURCE, name)
  return kernel { grid = (count - 1) // (BLOCK * units) + 1, block = BLOCK }, arguments
end

local join
join = gpu.operation {
  name = "concat",
  inputs = { { "pieces", kind = "table" } },
  outputs = { { "out", dense = true } },
  settings = { dim = "integer" },
  result = function(named, settings)
    local dtype, shape = result_of(listed(named), settings.dim)
    return dtype, shape
  end,
  plan = function(named, out, settings)
    local pieces, dim, converted = listed(named), settings.dim, {}
    for name, piece in pairs(named) do
      converted[name] = not piece.contiguous or piece.dtype ~= out.dtype or nil
    end
    if not next(converted) then
      return plan_launch(pieces, out, select(3, result_of(pieces, dim)))
    end
    return function(given, to)
      local scope <close>, dense = operands.scope(), {}
      for name, piece in pairs(given) do
        dense[name] = converted[name] and scope(piece:to(to.dtype)) or piece
      end
      join(dense, { dim = dim, out = to })
    end
  end,
}

---@param list lugra.Array[]
---@param first integer
---@return table<string, lugra.Array>
local function named_from(list, first)
  local named = {}
  for i = first, math.min(#list, first + #NAMES - 1) do
    if gpu.type(list[i]) ~= "array" then operands.array("concat", "item " .. i, list[i]) end
    named[NAMES[i - first + 1]] = list[i]
  end
  return named
end

--- Joins more pieces than one launch takes, a group at a time.
---@param list lugra.Array[]
---@param options table
---@return lugra.Array
local function join_groups(list, options)
  gpu.options(options, { "dim", "out" })
  local groups = {}
  for first = 1, #list, #NAMES do
    table.insert(groups, named_from(list, first))
  end
  local dtype, shape, axis = result_of(list, options.dim)
  local result, done = list[1].context:empty(dtype, shape), 0
  for _, group in ipairs(groups) do
    local extent = select(2, result_of(listed(group), axis))[axis]
    local part <close> = result:slice(done + 1, done + extent, axis)
    if group.x1.dtype ~= dtype then group.x1 = group.x1:to(dtype) end
    join(group, { dim = axis, out = part })
    done = done + extent
  end
  -- A later group may read what an earlier one would overwrite in `out`.
  return options.out and result:to(dtype, { out = options.out }) or result
end

--- Joins arrays along `dim`, which is 1 by default. Their types are promoted together.
---@param list lugra.Array[] whose shapes differ only in that axis
---@param options? { dim?: integer, out?: lugra.Array }
---@return lugra.Array
return function(list, options)
  if type(list) ~= "table" or #list == 0 then
    fail(
      "expected a list of arrays, got %s",
      type(list) == "table" and "an empty one" or operands.kind(list)
    )
  end
  if #list > #NAMES then return join_groups(list, options or {}) end
  return join(named_from(list, 1), options)
end
