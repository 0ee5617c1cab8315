-- Writes the kernel around the struct of a formula, compiles it, and makes its launcher.
local errors = require "lugra.common.errors"
local expression = require "lugra.expr.expression"
local layouts = require "lugra.operation.layout"
local typing = require "lugra.expr.typing"
local writer = require "lugra.expr.formula.source"

local kernels = {}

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
function kernels.declare(array, ctype, name)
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
function kernels.kernel(entry, parameters, value)
  local declaration, out = kernels.declare(entry.out, typing.ctype(entry.out.dtype), "out")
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
---@param self lugra.Formula
---@param declarations string[] to which this adds them
---@param taken table<string, boolean> the names in use
---@return string initializer of the formula's struct
function kernels.declare_operands(self, declarations, taken)
  local parameters, values = {}, {}
  for i, operand in ipairs(self.operands) do
    local ctype, name = typing.ctype(operand.dtype), parameter_name(operand.name, taken)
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
        writer.loaded_type(operand.dtype),
        name,
        table.concat(parts, ", ")
      )
    elseif operand.stored then
      local declaration, pointer = kernels.declare(operand.value, ctype, name)
      parameters[i], values[i] = declaration, ("{%s}"):format(pointer)
    elseif layouts.is_array(operand.value) then
      local declaration, pointer = kernels.declare(operand.value, "const " .. ctype, name)
      parameters[i], values[i] =
        declaration, ("{(const %s *)%s}"):format(writer.loaded_type(operand.dtype), pointer)
    else
      parameters[i], values[i] = ctype .. " " .. name, name
    end
    declarations[#declarations + 1] = parameters[i]
  end
  return ("{%s}"):format(table.concat(values, ", "))
end

--- The kernel that hands this formula to an entry.
---@param self lugra.Formula
---@param entry lugra.Entry
---@return string
function kernels.of_formula(self, entry)
  local parameters, taken = {}, {}
  local value = "lugra_formula" .. self:declare(parameters, taken)
  if entry.late then
    value = ("%s, lugra_late{%s}"):format(value, entry.late:declare(parameters, taken))
  end
  return kernels.kernel(entry, parameters, value)
end

local WEAK_VALUES = { __mode = "v" }

-- The compiled modules by context and source. Each stays for as long as a plan uses it.
local modules = setmetatable({}, { __mode = "k" })

--- Compiles without contraction to FMA, so that a step gives the same bits when it is fused.
---@param self lugra.Formula
---@param ctx lugra.Context
---@param source string
---@return lugra.Module
function kernels.compile(self, ctx, source)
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
function kernels.launcher(module, entry)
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
function kernels.launch(module, entry, operands)
  local launcher, keys = kernels.launcher(module, entry), {}
  for i, operand in ipairs(operands) do
    keys[i] = operand.key
  end
  local launch = { launcher = launcher, keys = keys, fields = entry.fields.values, module = module }
  return setmetatable(launch, Launch --[[@as table]])
end

return kernels
