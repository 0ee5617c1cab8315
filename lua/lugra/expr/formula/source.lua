-- Writes the C++ struct that loads the operands of a formula, and evaluates its steps.
local expression = require "lugra.expr.expression"
local tuning = require "lugra.common.sizes"
local typing = require "lugra.expr.typing"
local walk = require "lugra.common.walk"

local writer = {}

--- The C type in which an array's elements are loaded. C++ takes a bool's byte to be 0 or 1, but an
--- array may hold any, so the byte is loaded and then tested.
---@param dtype lugra.Dtype
---@return string
function writer.loaded_type(dtype)
  return typing.ctype(dtype == "bool" and "u8" or dtype)
end

--- The C type of a formula's member for a whole array.
---@param array lugra.Array|lugra.Layout
---@return string
local function gather_type(array)
  local index = walk.index_type(walk.new(array.shape, { walk.broadcast(array, array.shape) }))
  local settings =
    { writer.loaded_type(array.dtype), #array.shape, index, array.contiguous, #array == 0 }
  return ("lugra::gather<%s, %d, %s, %s, %s>"):format(table.unpack(settings))
end

--- Whether the pack of a whole array that an index selects is always an aligned vector in range.
---@param index lugra.Index
---@param array lugra.Array|lugra.Layout the array whose last subscript it is
---@param width integer
---@return boolean
local function selects_vectors(index, array, width)
  local shape, layout = array.shape, walk.broadcast(array, array.shape)
  local alignment, extent = walk.pack_alignment(layout, width), index.shape[index.axis]
  local fits = extent and extent % width == 0 and extent <= shape[#shape] and #array > 0
  for axis, stride in ipairs(layout.strides) do
    fits = fits and (axis == #shape and stride == 1 or axis < #shape and stride % alignment == 0)
  end
  return fits and layout.alignment >= alignment * layout.size
end

local EXPRESSION = [[
__device__ inline %s lugra_step%d(%s) {
  return lugra::convert<%s>(%s((%s)));
}
]]

local STATEMENTS = [[
__device__ inline void lugra_step%d(%s) {
  %s
  [&] {%s;}();
  %s
}
]]

--- Defines the function lugra_step<number>. That of statements takes its results by reference.
---@param step lugra.Step
---@param number integer
---@param parameters string[] the declarations of its inputs
---@return string
local function step_function(step, number, parameters)
  local concat, lines = table.concat, expression.lines(step.code)
  if not step.results then
    local result, inferred = typing.ctype(step.dtype), step.floating and typing.ctype(step.floating)
    local confirm = step.unconfirmed and ("lugra::confirm<%s>"):format(inferred or "void") or ""
    return EXPRESSION:format(result, number, concat(parameters, ", "), result, confirm, lines)
  end
  local variables, stores = {}, {}
  for n, result in ipairs(step.results) do
    local ctype, variable, initial =
      typing.ctype(result.dtype), expression.PREFIX .. result.name, "{}"
    for i, name in ipairs(step.names) do
      if name == result.name then
        parameters[i] = ("%s lugra_old%d"):format(typing.ctype(step.types[i]), n)
        initial = ("lugra::convert<%s>(lugra_old%d)"):format(typing.ctype(result.type), n)
      end
    end
    table.insert(parameters, ("%s &lugra_result%d"):format(ctype, n))
    variables[n] = ("%s %s = %s;"):format(typing.ctype(result.type), variable, initial)
    stores[n] = ("lugra_result%d = lugra::convert<%s>(%s);"):format(n, ctype, variable)
  end
  return STATEMENTS:format(
    number,
    concat(parameters, ", "),
    concat(variables, " "),
    lines,
    concat(stores, " ")
  )
end

--- Writes a step's function, and the line that calls it.
---@param applied lugra.Applied
---@param number integer
---@param values table<lugra.Value, string> the code for each value, to which this adds the step's
---@param vectors table<lugra.Operand, integer> the width of each index whose packs are aligned
---@return string definition
---@return string call
local function write_step(applied, number, values, vectors)
  local step, parameters, inputs, by_name = applied.step, {}, {}, {}
  for n, input in ipairs(applied.inputs) do
    local ctype, name = typing.ctype(step.types[n]), step.names[n]
    inputs[n], by_name[name] = values[input], input
    if input.whole then
      local settings =
        { ctype, step.operation:upper(), #input.value.shape, gather_type(input.value) }
      ctype = ("lugra::indexed<%s, lugra::%s, %d, %s>"):format(table.unpack(settings))
      inputs[n] = ("{%s}"):format(inputs[n])
    end
    parameters[n] = ("const %s %s%s"):format(ctype, expression.PREFIX, name)
  end
  for n, operand in ipairs(applied.indices) do
    local width, array = vectors[operand], by_name[step.indices[n].last_of]
    local lanes = width and array and selects_vectors(step.indices[n], array.value, width)
    local ctype = lanes and ("lugra::lane<%d>"):format(width) or "long long"
    table.insert(parameters, ("const %s lugra_index%d"):format(ctype, n))
    table.insert(inputs, (lanes and "{%s - k, k}" or "%s"):format(values[operand]))
  end
  local call = step.results and "" or ("auto t%d_1 = "):format(number)
  for n, value in ipairs(applied.results) do
    local name = ("t%d_%d"):format(number, n)
    values[value] = name
    if step.results then
      call = call .. ("%s %s; "):format(typing.ctype(step.results[n].dtype), name)
      table.insert(inputs, name)
    end
  end
  return expression.includes(step.expression) .. step_function(step, number, parameters),
    ("%slugra_step%d(%s);"):format(call, number, table.concat(inputs, ", "))
end

--- Whether a step has one result, and all that it reads is the same for every element of a pack.
---@param applied lugra.Applied
---@param uniform table<lugra.Value, boolean> the values that are
---@return boolean
local function is_uniform(applied, uniform)
  for _, list in ipairs { applied.inputs, applied.indices } do
    for _, value in ipairs(list) do
      if not uniform[value] then return false end
    end
  end
  return not applied.step.results
end

local STRUCT = [[
#line 1 "formula"
struct lugra_formula {
  %s
  template <int N, class At>
  __device__ void load(At at) { %s }
  template <int N, class At>
  __device__ void store(At at) const { %s }
  template <class Visit>
  __device__ void each_large(Visit visit) const { %s }
  __device__ auto operator[](int k) const {
    %s
    return %s;
  }
};]]

--- Defines the struct lugra_formula.
---@param self lugra.Formula
---@param width integer elements in a pack
---@param accesses lugra.Access[] of the output, and then of each array
---@param aligned boolean? whether every pack starts at a multiple of `width` along its axis
---@return string
function writer.struct(self, width, accesses, aligned)
  local members, extras, loads, stores, visits, uniform = {}, {}, {}, {}, {}, {}
  local parts, lines, names, values, types, vectors, largest = {}, {}, {}, {}, {}, {}, 0
  for i, operand in ipairs(self.operands) do
    names[operand], values[operand] = "v" .. i, "v" .. i
    types[operand] = operand.whole and gather_type(operand.value) or typing.ctype(operand.dtype)
    uniform[operand] = not (operand.given and not self.given_once or operand.whole)
    if operand.whole then parts[1] = "#include <lugra/common/whole.cuh>\n" end
  end
  for _, operand in ipairs(self.arrays) do
    if not operand.stored then largest = math.max(largest, #operand.value) end
  end
  for number, operand in ipairs(self.arrays) do
    local name, access = names[operand] or ("i" .. number), accesses[number + 1]
    local settings = ("%d, lugra::%%s, %d"):format(width, number)
    uniform[operand] = access == "repeated"
    values[operand] = (operand.dtype == "bool" and "%s[k] != 0" or "%s[k]"):format(name)
    table.insert(
      operand.stored and stores or loads,
      ("%s.%s<N>(at);"):format(name, operand.stored and "store" or "load")
    )
    if operand.index then
      table.insert(extras, ("lugra::index_input<%s> %s;"):format(settings:format(access), name))
      vectors[operand] = aligned and access == "packed" and not operand.start and width or nil
      if operand.start then
        values[operand] = ("(%s + %s)"):format(values[operand], names[operand.start])
      end
    elseif operand.stored then
      types[operand] = ("lugra::output<%s, %s>"):format(types[operand], settings:format(access))
    else
      if access == "shifted" and not tuning.of(operand.value.context).shifts then
        access = "scattered"
      elseif access == "repeated" and #operand.value == 1 then
        access = "single"
      end
      types[operand] = ("lugra::input<%s, %s>"):format(
        writer.loaded_type(operand.dtype),
        settings:format(access)
      )
      if #operand.value == largest then
        table.insert(visits, ("visit(%s.data, %d, lugra::%s);"):format(name, number, access))
      end
    end
  end

  local results = {} -- the code for each step's results, as they are before settling
  for number, applied in ipairs(self.steps) do
    parts[#parts + 1], lines[number] = write_step(applied, number, values, vectors)
    -- A step that is the same for a whole pack is computed once. The compiler would do that only
    -- for code with no branches, which rules out powf and even a division.
    if width > 1 and #self.steps > 1 and is_uniform(applied, uniform) then
      local name = values[applied]
      table.insert(
        extras,
        ("mutable lugra::cached<%s> %s_;"):format(typing.ctype(applied.step.dtype), name)
      )
      table.insert(loads, name .. "_.known = false;")
      lines[number] = ("auto %s = %s_([&] { return %s });"):format(
        name,
        name,
        lines[number]:match "= (.*)"
      )
      uniform[applied] = true
    end
    for _, value in ipairs(applied.results) do
      results[value], values[value] = values[value], ("lugra::settle(%s)"):format(values[value])
    end
  end
  for i, operand in ipairs(self.operands) do
    members[i] = ("%s v%d;"):format(types[operand], i)
    local stored = results[operand.stored] or values[operand.stored]
    if stored then table.insert(lines, ("v%d.values.at[k] = %s;"):format(i, stored)) end
  end

  local value
  for _, each in ipairs(self.values or { self.value }) do
    local code = results[each] or values[each]
    value = value and ("lugra::pair_of(%s, %s)"):format(value, code) or code
  end

  local concat = table.concat
  return concat(parts)
    .. STRUCT:format(
      concat(members, "\n  ") .. concat(extras, "\n  "),
      concat(loads, " "),
      concat(stores, " "),
      concat(visits, " "),
      concat(lines, "\n    "),
      value
    )
end

--- Gives the struct and the functions of a formula's source another name, so that a kernel can have
--- several formulas.
---@param source string
---@param name string in place of lugra_formula
---@return string
function writer.renamed(source, name)
  return (source:gsub("%f[%w_]lugra_formula", name):gsub("%f[%w_]lugra_step", name .. "_step"))
end

local LATE = [[
struct lugra_late : lugra_late_formula {
  template <class Given>
  __device__ void give(Given given) { %s }
};]]

--- Defines the struct lugra_late, for a formula whose first operands are given. The kernel hands
--- their values to give(), as nested pairs if there are several.
---@param self lugra.Formula
---@param width integer
---@param accesses lugra.Access[]
---@return string
function writer.late_struct(self, width, accesses)
  local assignments, path = {}, "given"
  for i = #self.operands, 1, -1 do
    if self.operands[i].given then
      local ctype, value = typing.ctype(self.operands[i].dtype), i > 1 and path .. ".second" or path
      table.insert(assignments, ("v%d = lugra::convert<%s>(%s);"):format(i, ctype, value))
      path = path .. ".first"
    end
  end
  local source = writer.renamed(writer.struct(self, width, accesses), "lugra_late_formula")
  return source .. "\n" .. LATE:format(table.concat(assignments, " "))
end

return writer
