-- Prints the seconds from an open context to the result of a loop of two kernels of the user's.

package.path = arg[0]:match "^(.*)probes/" .. "?.lua;" .. package.path

local device = require "lib.device"
local measure = require "lib.measure"

local ctx, N = device.ctx, 128

print(measure.once(function()
  local module = ctx:compile(device.source "jacobi")
  local sweep, count =
    module:kernel "sweep" { threads = N * N }, module:kernel "count" { threads = 1 }
  local a, b, left = ctx:zeros("f32", N * N), ctx:zeros("f32", N * N), ctx:array("i32", { 200 })
  local graph = ctx:graph(function(g)
    g:loop(left, function()
      sweep(b, a, N)
      sweep(a, b, N)
      count(left)
    end)
  end)
  graph:launch()
  device.sync()
end))
