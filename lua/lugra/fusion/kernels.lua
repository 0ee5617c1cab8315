-- Writes and compiles the kernel of a group or a bundle.
local formula = require "lugra.expr.formula"
local fused_rows = require "lugra.rows.fused"
local map_kernel = require "lugra.expr.map_kernel"
local reduction = require "lugra.expr.reduce_kernel"
local scratch = require "lugra.common.scratch"
local tags = require "lugra.native.tags"

local concat = table.concat

-- ---- Formulas ----------------------------------------------------------------------------------

--- A mapping as a shape and strides in elements. It has an extent of 1 where it repeats.
---@param map lugra.Mapping
---@param space integer[]
---@return integer[] shape
---@return integer[] strides
local function layout_of(map, space)
  local shape, strides = {}, {}
  for axis, stride in ipairs(map.strides) do
    shape[axis], strides[axis] = stride == 0 and 1 or space[axis], stride // map.slot.size
  end
  return shape, strides
end

--- The name that a slot's call has for it. The core's messages and drawings show it.
---@param slot lugra.Slot
---@return string
local function name_of(slot)
  local step = slot.call.step
  for i, name in ipairs(step and step.names or {}) do
    if slot.call.inputs[i] == slot then return name end
  end
  return slot.readers and "result" or "x"
end

--- Makes a stage's formula. Each operand's value is the argument that a launch passes for it.
---@param stage lugra.Stage
---@param views lugra.Scope
---@return lugra.Formula
---@return lugra.Array? out the first array that it stores, unless the stage feeds pivots
local function formula_of(stage, views)
  local whole, values = formula.new(), {}
  ---@param expanded boolean? whether it keeps the extents along which it repeats
  local function view(map, space, expanded)
    local shape, strides = layout_of(map, space)
    return views(tags.view(map.slot.value, map.offset, expanded and space or shape, strides))
  end
  ---@param term lugra.StageTerm
  ---@param dtype lugra.Dtype? of a number
  local function value_of(term, dtype)
    if values[term] then return values[term] end
    if term.whole then
      local array = term.view and view(term.view.map, term.view.shape, true) or term.whole.value
      values[term] = whole:whole(name_of(term.whole), nil, array --[[@as lugra.Array]])
    else
      local slot = term.number or term.load.slot
      local value = term.load and view(term.load, stage.space) or slot.value
      values[term] = whole:operand(name_of(slot), nil, value, dtype --[[@as lugra.Dtype]])
    end
    return values[term]
  end

  for _, term in ipairs(stage.given) do
    values[term] = whole:operand("given", nil, nil, term.given)
    values[term].given = true
  end
  for _, instance in ipairs(stage.instances) do
    local call, inputs, indices = instance.call, {}, {}
    for i, term in ipairs(instance.inputs) do
      inputs[i] = value_of(term, instance.step.types[i])
    end
    for i, slot in ipairs(call.indices) do
      local map = instance.placement[slot]
      local shape, strides = layout_of(map, stage.space)
      local start = map.offset > 0 and whole:operand("start", nil, map.offset, "i64") or nil
      indices[i] = { shape = shape, strides = strides, start = start }
    end
    for n, value in
      ipairs(whole:apply(instance.step --[[@as lugra.Step]], inputs, indices).results)
    do
      values[instance.results[n]] = value
    end
  end

  local out
  whole.values = {}
  for i, term in ipairs(stage.values) do
    whole.values[i] = value_of(term)
  end
  for _, store in ipairs(stage.stores) do
    if whole.values[1] then
      whole:store(value_of(store.term), name_of(store.map.slot), nil, view(store.map, stage.space))
    else
      whole.values[1], out = value_of(store.term), view(store.map, stage.space)
    end
  end
  return whole, out
end

--- Adds a launch's arguments for a formula's parameters.
---@param arguments any[]
---@param whole lugra.Formula?
local function add_operands(arguments, whole)
  for _, operand in ipairs(whole and whole.operands or {}) do
    if not operand.given then table.insert(arguments, operand.value) end
  end
end

-- ---- Groups ------------------------------------------------------------------------------------

---@param design lugra.Design
---@param views lugra.Scope
---@return lugra.Entry
---@return string source
---@return any[] arguments
local function write_group(design, views)
  local early, out = formula_of(design.early, views)
  local pivot = design.pivots[1]
  local late, entry, source
  if pivot then
    late, out = formula_of(design.late --[[@as lugra.Stage]], views)
  end
  ---@cast out -?
  if not pivot then
    entry, source = map_kernel.write(early, out)
    source = source .. "\n" .. early:kernel(entry)
  elseif pivot.row then
    entry, source = fused_rows.kernel(pivot.row, early, late, out)
  else
    local jobs = {}
    for i, each in ipairs(design.pivots) do
      jobs[i] = each.job
    end
    entry, source = reduction.kernel {
      jobs = jobs,
      formula = early,
      late = late,
      out = out,
      spreads = design.spreads,
    }
  end
  local arguments = { out }
  add_operands(arguments, early)
  add_operands(arguments, late)
  table.move(entry.fields.values, 1, #entry.fields.values, #arguments + 1, arguments)
  return entry, source, arguments
end

-- ---- Bundles -----------------------------------------------------------------------------------

--- The parts of a bundle that have the same code. They share one copy of it, and a block picks its
--- own part's arguments.
---@class lugra.BundleKind
---@field source string
---@field parts {entry: lugra.Entry, formula: lugra.Formula}[]

local BUNDLE = [[
%s
__global__ void __launch_bounds__(%d, 1) maps(%s) {
  unsigned lugra_block = blockIdx.x;
  %s
}]]

local KIND = [[
if (%s) {
    unsigned lugra_first = %s;
    return (%s).run(%s, %s, lugra_block - lugra_first, (%s) - lugra_first);
  }]]

---@param parts lugra.Group[]
---@param views lugra.Scope
---@return lugra.BundleKind[]
local function kinds_of(parts, views)
  local kinds, by_code = {}, {}
  for _, part in ipairs(parts) do
    local whole, out = formula_of(part.design.early, views)
    local entry, source = map_kernel.write(whole, out --[[@as lugra.Array]], true)
    local code = concat { entry.struct, entry.out.dtype, source }
    if not by_code[code] then
      by_code[code] = { source = source, parts = {} }
      table.insert(kinds, by_code[code])
    end
    table.insert(by_code[code].parts, { entry = entry, formula = whole })
  end
  return kinds
end

---@param parts lugra.Group[]
---@param views lugra.Scope
---@return lugra.Entry
---@return string source
---@return any[] arguments
local function write_bundle(parts, views)
  local kinds, sources, branches = kinds_of(parts, views), {}, {}
  local parameters, arguments, taken, blocks, last = {}, {}, {}, 0, "0u"
  local function parameter(ctype, value)
    local name = "lugra_" .. #parameters + 1
    parameters[#parameters + 1], arguments[#arguments + 1] = ctype .. " " .. name, value
    return name
  end

  for k, kind in ipairs(kinds) do
    local name, choices = "lugra_kind" .. k, { {}, {}, {}, {}, {} }
    for p, part in ipairs(kind.parts) do
      local entry, fields, first = part.entry, {}, last
      local declaration, out =
        formula.declare(entry.out, formula.ctype(entry.out.dtype), ("lugra_out%d_%d"):format(k, p))
      parameters[#parameters + 1], arguments[#arguments + 1] = declaration, entry.out
      local initializer = name .. part.formula:declare(parameters, taken)
      add_operands(arguments, part.formula)
      for i, ctype in ipairs(entry.fields.types) do
        fields[i] = parameter(ctype, entry.fields.values[i])
      end
      blocks = blocks + entry.grid
      last = parameter("unsigned", blocks)
      local sizes = ("%s{%s}"):format(entry.struct, concat(fields, ", "))
      for i, code in ipairs { first, sizes, out, initializer, last } do
        choices[i][p] = p < #kind.parts and ("lugra_block < %s ? %s :"):format(last, code) or code
      end
    end
    local chosen = {}
    for i, choice in ipairs(choices) do
      chosen[i] = concat(choice, " ")
    end
    sources[k], branches[k] =
      formula.renamed(kind.source, name),
      KIND:format(k < #kinds and "lugra_block < " .. last or "true", table.unpack(chosen))
  end
  local block = kinds[1].parts[1].entry.block
  local source =
    BUNDLE:format(concat(sources, "\n"), block, concat(parameters, ", "), concat(branches, "\n  "))
  return { name = "maps", grid = blocks, block = block }, --[[@as lugra.Entry]]
    source,
    arguments
end

--- Compiles the kernel of a group or a bundle, and returns a function that launches it.
---@param group lugra.Group
---@param views lugra.Scope for the arrays that the launch takes
---@return function
return function(group, views)
  local entry, source, arguments
  if group.parts then
    entry, source, arguments = write_bundle(group.parts, views)
  else
    entry, source, arguments = write_group(group.design --[[@as lugra.Design]], views)
  end
  entry.overlaps = true
  local launcher = formula.launcher(formula.new():compile(arguments[1].context, source), entry)
  local launch = entry.scratch and scratch.appending(launcher, entry.scratch) or launcher
  return function()
    launch(table.unpack(arguments))
  end
end
