-- Prints the seconds from an open context to the first result of the operation that is named.

package.path = arg[0]:match "^(.*)probes/" .. "?.lua;" .. package.path

local device = require "lib.device"
local gpu = require "lugra"
local measure = require "lib.measure"

local operation = ...

print(measure.once(function()
  local x, weight = device.ones("f32", { 8, 4096 }), device.ones("f32", 4096)
  local arguments = {
    rmsnorm = { x, weight },
    map = { "2 * x", { x = x } },
    reduce = { "sum", x },
    softmax = { x },
    random = { x },
  }
  gpu[operation](table.unpack(arguments[operation]))
  device.sync()
end))
