-- A formula is one expression over arrays and numbers, or several that fusion has chained. This
-- module builds formulas, and those in the folder `formula` turn them into kernels.
local kernels = require "lugra.expr.formula.kernel"
local layouts = require "lugra.operation.layout"
local typing = require "lugra.expr.typing"
local walk = require "lugra.common.walk"
local writer = require "lugra.expr.formula.source"

---@class lugra.Operand
---@field name string as the user knows it
---@field key any where a launch finds it among its arguments
---@field value any
---@field dtype lugra.Dtype
---@field whole boolean? whether it is an array that a step indexes
---@field index boolean? whether it is no argument, but stands for lugra::index
---@field last_of lugra.Operand? of an index: the whole array whose last subscript it is
---@field start lugra.Operand? of an index: a number that is added to it
---@field given boolean? whether it is no argument, but a number that the kernel assigns
---@field stored lugra.Value? what the kernel stores in it, if it is one more result

--- A step with its inputs. It also stands for the step's value, or for its first result.
---@class lugra.Applied
---@field step lugra.Step
---@field inputs lugra.Value[] one for each of the step's names
---@field indices lugra.Operand[] one for each of the step's
---@field results lugra.Value[] stand for the results of statements

---@alias lugra.Value lugra.Operand|lugra.Applied|table

---@class lugra.Formula
---@field operands lugra.Operand[] the kernel's arguments
---@field arrays lugra.Operand[] what the kernel walks over: indices, and arrays that are not whole
---@field steps lugra.Applied[]
---@field value lugra.Value what is stored in `out`, or reduced. By default it is the last step's
---@field given_once boolean? whether its given operands are the same for a whole pack
---@field values lugra.Value[]? in place of `value`, for several reductions at once
local Formula = {}
Formula.__index = Formula

--- The numbers that fill a kernel's struct of sizes. Each is a parameter of its own, as a launch
--- reads a number several times faster than a field of a table.
---@class lugra.Fields
---@field types string[]
---@field values integer[]
local Fields = {}
Fields.__index = Fields

---@param ctype string
---@param ... integer
function Fields:add(ctype, ...)
  for _, value in ipairs { ... } do
    table.insert(self.types, ctype)
    table.insert(self.values, value)
  end
end

local formula = {}

---@return lugra.Fields
function formula.fields()
  return setmetatable({ types = {}, values = {} }, Fields)
end

formula.ctype = typing.ctype

---@return lugra.Formula
function formula.new()
  return setmetatable({ operands = {}, arrays = {}, steps = {} }, Formula)
end

---@param name string
---@param key any
---@param value any
---@param dtype lugra.Dtype for a number; an array has its own
---@return lugra.Operand
function Formula:operand(name, key, value, dtype)
  local operand = { name = name, key = key, value = value, dtype = dtype }
  table.insert(self.operands, operand)
  if layouts.is_array(value) then
    operand.dtype = value.dtype
    table.insert(self.arrays, operand)
  end
  return operand
end

--- Adds an array that a step indexes.
---@param name string
---@param key any
---@param array lugra.Array|lugra.Layout
---@return lugra.Operand
function Formula:whole(name, key, array)
  table.insert(
    self.operands,
    { name = name, key = key, value = array, dtype = array.dtype, whole = true }
  )
  return self.operands[#self.operands]
end

--- Adds an array in which the kernel stores a value of the array's type, beside the formula's own.
---@param value lugra.Value
---@param name string
---@param key any
---@param array lugra.Array|lugra.Layout
function Formula:store(value, name, key, array)
  self:operand(name, key, array, array.dtype).stored = value
end

---@param step lugra.Step
---@param inputs lugra.Value[]
---@param indices {shape: integer[], strides: integer[], start: lugra.Operand?}[]? in place of the
--- step's own, if the formula computes a view of its result
---@return lugra.Applied
function Formula:apply(step, inputs, indices)
  local applied = { step = step, inputs = inputs, indices = {}, results = {} }
  local by_axis = {}
  for n, index in ipairs(step.indices) do
    local axis, layout = index.axis or 0, indices and indices[n] or index
    -- The value has the fields of a layout that a walk reads, and no elements.
    local value = {
      shape = layout.shape,
      strides = layout.strides,
      dtype = indices and "i8" or "i32",
      alignment = walk.VECTOR,
    }
    if not by_axis[axis] then
      by_axis[axis] =
        { name = "index", value = value, dtype = "i64", index = true, start = layout.start }
      table.insert(self.arrays, by_axis[axis])
    end
    applied.indices[n] = by_axis[axis]
    for i, name in ipairs(step.names) do
      if name == index.last_of then by_axis[axis].last_of = inputs[i] end
    end
  end
  for n = 1, step.results and #step.results or 1 do
    applied.results[n] = n == 1 and applied or {}
  end
  table.insert(self.steps, applied)
  self.value = applied
  return applied
end

--- The formula of one call.
---@param step lugra.Step
---@param args lugra.Arguments
---@return lugra.Formula
function formula.of(step, args)
  local self, inputs = formula.new(), {}
  for i, name in ipairs(step.names) do
    inputs[i] = step.whole[i] and self:whole(name, name, args[name].whole)
      or self:operand(name, name, args[name], step.types[i])
  end
  self:apply(step, inputs)
  return self
end

Formula.source, Formula.late_source = writer.struct, writer.late_struct
Formula.declare, Formula.kernel = kernels.declare_operands, kernels.of_formula
Formula.compile = kernels.compile
formula.renamed, formula.declare, formula.kernel = writer.renamed, kernels.declare, kernels.kernel
formula.launcher, formula.launch = kernels.launcher, kernels.launch

return formula
