-- A formula is one expression over arrays and numbers, or several that fusion has chained. This
-- module writes and compiles the CUDA C that evaluates it, and makes the kernel's launcher.
local errors = require "lugra.common.errors"
local expression = require "lugra.expr.expression"
local layouts = require "lugra.operation.layout"
local tuning = require "lugra.common.sizes"
local typing = require "lugra.expr.typing"
local walk = require "lugra.common.walk"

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

-- ---- Source ------------------------------------------------------------------------------------

--- The C type in which an array's elements are loaded. C++ takes a bool's byte to be 0 or 1, but an
--- array may hold any, so the byte is loaded and then tested.
---@param dtype lugra.Dtype
---@return string
local function loaded_type(dtype)
  return formula.ctype(dtype == "bool" and "u8" or dtype)
end

--- The C type of a formula's member for a whole array.
---@param array lugra.Array|lugra.Layout
---@return string
local function gather_type(array)
  local index = walk.index_type(walk.new(array.shape, { walk.broadcast(array, array.shape) }))
  local settings = { loaded_type(array.dtype), #array.shape, index, array.contiguous, #array == 0 }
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
    local result, inferred =
      formula.ctype(step.dtype), step.floating and formula.ctype(step.floating)
    local confirm = step.unconfirmed and ("lugra::confirm<%s>"):format(inferred or "void") or ""
    return EXPRESSION:format(result, number, concat(parameters, ", "), result, confirm, lines)
  end
  local variables, stores = {}, {}
  for n, result in ipairs(step.results) do
    local ctype, variable, initial =
      formula.ctype(result.dtype), expression.PREFIX .. result.name, "{}"
    for i, name in ipairs(step.names) do
      if name == result.name then
        parameters[i] = ("%s lugra_old%d"):format(formula.ctype(step.types[i]), n)
        initial = ("lugra::convert<%s>(lugra_old%d)"):format(formula.ctype(result.type), n)
      end
    end
    table.insert(parameters, ("%s &lugra_result%d"):format(ctype, n))
    variables[n] = ("%s %s = %s;"):format(formula.ctype(result.type), variable, initial)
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
    local ctype, name = formula.ctype(step.types[n]), step.names[n]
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
      call = call .. ("%s %s; "):format(formula.ctype(step.results[n].dtype), name)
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
---@param width integer elements in a pack
---@param accesses lugra.Access[] of the output, and then of each array
---@param aligned boolean? whether every pack starts at a multiple of `width` along its axis
---@return string
function Formula:source(width, accesses, aligned)
  local members, extras, loads, stores, visits, uniform = {}, {}, {}, {}, {}, {}
  local parts, lines, names, values, types, vectors, largest = {}, {}, {}, {}, {}, {}, 0
  for i, operand in ipairs(self.operands) do
    names[operand], values[operand] = "v" .. i, "v" .. i
    types[operand] = operand.whole and gather_type(operand.value) or formula.ctype(operand.dtype)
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
        loaded_type(operand.dtype),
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
        ("mutable lugra::cached<%s> %s_;"):format(formula.ctype(applied.step.dtype), name)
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
function formula.renamed(source, name)
  return (source:gsub("%f[%w_]lugra_formula", name):gsub("%f[%w_]lugra_step", name .. "_step"))
end

-- ---- Kernels -----------------------------------------------------------------------------------

-- The core names a kernel's parameters in its errors, so they keep the user's names if C++ allows.
local RESERVED = {}
for word in
  ([[alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t
  class compl const const_cast constexpr continue decltype default delete do double dynamic_cast
  else enum explicit export extern false float for friend goto if inline int long mutable namespace
  new noexcept noreturn not not_eq nullptr operator or or_eq private protected public register
  reinterpret_cast return short signed sizeof static static_assert static_cast struct switch
  template this thread_local throw true try typedef typeid typename typeof union unsigned using
  virtual void volatile wchar_t while xor xor_eq linux unix out]]):gmatch "%S+"
do
  RESERVED[word] = true
end

---@param name string
---@param taken table<string, boolean>
---@return string
local function parameter_name(name, taken)
  local macro = name:find "^_" or name:find "^[A-Z][A-Z%d_][A-Z%d_]" or name:find "^cuda"
  if RESERVED[name] or macro or name:find "^lugra_" then name = "arg_" .. name end
  while taken[name] do
    name = name .. "_"
  end
  taken[name] = true
  return name
end

--- Declares an array as a parameter.
---@param array lugra.Array|lugra.Layout
---@param ctype string of its elements
---@param name string
---@return string declaration
---@return string pointer
function formula.declare(array, ctype, name)
  if array.contiguous then return ("%s *%s"):format(ctype, name), name end
  return ("lugra::view<%s, %d> %s"):format(ctype, #array.shape, name), name .. ".data"
end

--- A kernel that fills a struct of sizes and calls one of its methods, with the output and a value.
---@class lugra.Entry
---@field name string
---@field struct string
---@field fields lugra.Fields
---@field method string
---@field out lugra.Array|lugra.Layout
---@field grid integer|integer[]
---@field block integer
---@field block_shape integer[]? if the block has more than one axis
---@field cluster integer|integer[]|nil
---@field fit fun(kernel: lugra.Kernel)? adjusts the grid and the cluster to the compiled kernel
---@field shared integer? bytes of dynamic shared memory
---@field resident integer? blocks that must fit in a multiprocessor's registers
---@field late lugra.Formula? a second formula, which the method takes as a lugra_late
---@field overlaps boolean? whether the caller has checked how the arrays overlap
---@field scratch integer? the words of scratch memory that the method takes last

-- Without a count of blocks, ptxas aims at 32 registers, and saves them by holding loads back.
local KERNEL = [[
__global__ void __launch_bounds__(%d, %d) %s(%s) {
  %s{%s}.%s(%s, %s);
}]]

---@param entry lugra.Entry
---@param parameters string[] those between the output and the fields
---@param value string
---@return string
function formula.kernel(entry, parameters, value)
  local declaration, out = formula.declare(entry.out, formula.ctype(entry.out.dtype), "out")
  local all, names = { declaration, table.unpack(parameters) }, {}
  for i, field in ipairs(entry.fields.types) do
    names[i] = "lugra_" .. i
    table.insert(all, field .. " " .. names[i])
  end
  if entry.scratch then
    table.insert(all, "long long *lugra_scratch")
    value = value .. ", lugra_scratch"
  end
  local signature, fields = table.concat(all, ", "), table.concat(names, ", ")
  return KERNEL:format(
    entry.block,
    entry.resident or 1,
    entry.name,
    signature,
    entry.struct,
    fields,
    entry.method,
    out,
    value
  )
end

--- Declares the operands as a kernel's parameters.
---@param declarations string[] to which this adds them
---@param taken table<string, boolean> the names in use
---@return string initializer of the formula's struct
function Formula:declare(declarations, taken)
  local parameters, values = {}, {}
  for i, operand in ipairs(self.operands) do
    local ctype, name = formula.ctype(operand.dtype), parameter_name(operand.name, taken)
    if operand.given then
      values[i] = "{}"
    elseif operand.whole then
      local rank, parts = #operand.value.shape, {}
      for axis = 0, 2 * rank - 1 do
        parts[axis + 1] = ("%s.%s[%d]"):format(
          name,
          axis < rank and "shape" or "strides",
          axis % rank
        )
      end
      parameters[i] = ("lugra::whole<const %s, %d> %s"):format(ctype, rank, name)
      values[i] = ("{{(const %s *)%s.data, %s}}"):format(
        loaded_type(operand.dtype),
        name,
        table.concat(parts, ", ")
      )
    elseif operand.stored then
      local declaration, pointer = formula.declare(operand.value, ctype, name)
      parameters[i], values[i] = declaration, ("{%s}"):format(pointer)
    elseif layouts.is_array(operand.value) then
      local declaration, pointer = formula.declare(operand.value, "const " .. ctype, name)
      parameters[i], values[i] =
        declaration, ("{(const %s *)%s}"):format(loaded_type(operand.dtype), pointer)
    else
      parameters[i], values[i] = ctype .. " " .. name, name
    end
    declarations[#declarations + 1] = parameters[i]
  end
  return ("{%s}"):format(table.concat(values, ", "))
end

--- The kernel that hands this formula to an entry.
---@param entry lugra.Entry
---@return string
function Formula:kernel(entry)
  local parameters, taken = {}, {}
  local value = "lugra_formula" .. self:declare(parameters, taken)
  if entry.late then
    value = ("%s, lugra_late{%s}"):format(value, entry.late:declare(parameters, taken))
  end
  return formula.kernel(entry, parameters, value)
end

local LATE = [[
struct lugra_late : lugra_late_formula {
  template <class Given>
  __device__ void give(Given given) { %s }
};]]

--- Defines the struct lugra_late, for a formula whose first operands are given. The kernel hands
--- their values to give(), as nested pairs if there are several.
---@param width integer
---@param accesses lugra.Access[]
---@return string
function Formula:late_source(width, accesses)
  local assignments, path = {}, "given"
  for i = #self.operands, 1, -1 do
    if self.operands[i].given then
      local ctype, value =
        formula.ctype(self.operands[i].dtype), i > 1 and path .. ".second" or path
      table.insert(assignments, ("v%d = lugra::convert<%s>(%s);"):format(i, ctype, value))
      path = path .. ".first"
    end
  end
  local source = formula.renamed(self:source(width, accesses), "lugra_late_formula")
  return source .. "\n" .. LATE:format(table.concat(assignments, " "))
end

local WEAK_VALUES = { __mode = "v" }

-- The compiled modules by context and source. Each stays for as long as a plan uses it.
local modules = setmetatable({}, { __mode = "k" })

--- Compiles without contraction to FMA, so that a step gives the same bits when it is fused.
---@param ctx lugra.Context
---@param source string
---@return lugra.Module
function Formula:compile(ctx, source)
  modules[ctx] = modules[ctx] or setmetatable({}, WEAK_VALUES)
  local module = modules[ctx][source]
  if module then return module end
  local ok, made =
    errors.pcall(ctx.compile, ctx, source, { name = "formula", options = { "--fmad=false" } })
  if not ok and not self.steps[1] then error(made, 0) end
  if not ok then expression.blame(self.steps[#self.steps].step.expression, made) end
  modules[ctx][source] = made
  return made
end

--- A launcher of a formula's kernel. Call it with the output and a table of the operands by key.
---@class lugra.Launch
---@field launcher lugra.Launcher takes the output, the operands and then the fields
---@field keys any[] of the operands
---@field fields integer[]
---@field module lugra.Module? which stays in `modules` for as long as this holds it
---@overload fun(out: lugra.Array, args: table)
local Launch = {}
Launch.__index = Launch

---@param out lugra.Array
---@param args table
function Launch:__call(out, args)
  local keys, fields, values = self.keys, self.fields, {}
  for i = 1, #keys do
    values[i] = args[keys[i]]
  end
  self.launcher(out, table.unpack(table.move(fields, 1, #fields, #keys + 1, values)))
end

--- The launcher's arguments, as an operation's plan lists them.
---@param prefix string what comes before a key in the name of an operand
---@return any[]
function Launch:arguments(prefix)
  local list = { "out" }
  for i, key in ipairs(self.keys) do
    list[i + 1] = prefix .. key
  end
  return table.move(self.fields, 1, #self.fields, #list + 1, list)
end

---@param module lugra.Module
---@param entry lugra.Entry
---@return lugra.Launcher
function formula.launcher(module, entry)
  local kernel = module:kernel(entry.name)
  if entry.fit then entry.fit(kernel) end
  return kernel {
    grid = entry.grid,
    block = entry.block_shape or entry.block,
    cluster = entry.cluster,
    shared = entry.shared,
    apart = not entry.overlaps,
  }
end

---@param module lugra.Module
---@param entry lugra.Entry
---@param operands {key: any}[]
---@return lugra.Launch
function formula.launch(module, entry, operands)
  local launcher, keys = formula.launcher(module, entry), {}
  for i, operand in ipairs(operands) do
    keys[i] = operand.key
  end
  local launch = { launcher = launcher, keys = keys, fields = entry.fields.values, module = module }
  return setmetatable(launch, Launch --[[@as table]])
end

return formula
