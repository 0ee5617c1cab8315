-- Prints the seconds that saxpy takes as a kernel and as a plain C loop, and that a kernel bound by
-- arithmetic takes. The environment chooses the `cpu` device and its threads.

package.path = arg[0]:match "^(.*)probes/" .. "?.lua;" .. package.path

local device = require "lib.device"
local measure = require "lib.measure"
local native = require "lib.native"

local N, CHURNED, ROUNDS = 1 << 24, 1 << 18, 256

local saxpy = device.saxpy() { threads = N }
local churn = device.ctx:kernel(device.source "churn") { threads = CHURNED }
local x, y = device.ones("f32", N), device.ones("f32", N)
device.sync()

local times = measure.race({
  kernel = measure.wall(function()
    saxpy(1e-3, x, y, N)
  end, device.sync),
  loop = measure.wall(function()
    native.saxpy(x.address, y.address, N)
  end, device.sync),
  churn = measure.wall(function()
    churn(y, CHURNED, ROUNDS)
  end, device.sync),
}, 1)
print(times.kernel, times.loop, times.churn)
