-- Lua's operators on the placeholder of a graph's number parameter.
--
-- With an array, they are the array's. Between numbers they work only in gpu.jit, which computes
-- the result on the host before each launch, and passes it as one more parameter.
local floats = require "lugra.ops.jit.floats"
local gpu = require "lugra"
local operators = require "lugra.array.operators"

local placeholders = {}

local ARITHMETIC = {
  __add = "a + b",
  __sub = "a - b",
  __mul = "a * b",
  __div = "a / b",
  __idiv = "a // b",
  __mod = "a % b",
  __pow = "a ^ b",
  __unm = "-a",
}

local IN_GRAPH = "attempt to do arithmetic on the %s, which gets its value only at a launch: "
  .. "do it in a kernel, or pass the result as another parameter"
local IN_JIT = "a float that is passed to a gpu.jit function may change in each call, so it takes "
  .. "part only in arithmetic with numbers and arrays: pass a decision as a boolean"

for name, with_array in pairs(operators) do
  local compute = ARITHMETIC[name] and load("local a, b = ... return " .. ARITHMETIC[name])
  placeholders[name] = function(a, b)
    if gpu.type(a) == "array" or gpu.type(b) == "array" then return with_array(a, b) end
    local param, other = a, b
    if gpu.type(a) ~= "param" then
      param, other = b, a
    end
    if not floats.name_of(param) then return gpu.error(IN_GRAPH:format(param)) end
    local is_number = type(other) == "number" or floats.name_of(other)
    return compute and is_number and floats.derive(param, compute, a, b) or gpu.error(IN_JIT)
  end
end

return placeholders
