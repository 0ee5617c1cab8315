-- Compares the operations that call NVIDIA's libraries with eager PyTorch's. It also compares a
-- small matrix product's host time with that of cuBLASLt called from C.

local device = require "lib.device"
local gpu = require "lugra"
local measure = require "lib.measure"
local peers = require "lib.peers"
local replay = require "lib.replay"
local report = require "lib.report"
local trial = require "lib.trial"

local ctx = device.ctx

local SETS = 2

---@param x lugra.Array
---@param weight lugra.Array
---@param layout? string
---@return table
local function conv_options(x, weight, layout)
  return { padding = weight.shape[3] // 2, layout = layout, tf32 = x.dtype == "f32" }
end

---peers/with_libraries.py has PyTorch's version of each call, under the same name.
---@type table<string, fun(...: lugra.Array): lugra.Array?, lugra.Array?>
local CALLS = {
  matmul = function(a, b)
    return gpu.matmul(a, b)
  end,
  transposed = function(a, b)
    return gpu.matmul(a, b:transpose())
  end,
  linear_gelu = function(a, b, bias)
    return gpu.matmul(a, b:transpose(), { bias = bias, activation = "gelu" })
  end,
  fft = gpu.fft,
  ifft2 = function(x)
    return gpu.fft(x, { dim = { -2, -1 }, inverse = true })
  end,
  rfft = function(x)
    return gpu.fft(x, { real = true })
  end,
  irfft = function(x)
    return gpu.fft(x, { real = true, inverse = true })
  end,
  conv = function(x, weight)
    return gpu.conv2d(x, weight, conv_options(x, weight))
  end,
  conv_nhwc = function(x, weight)
    return gpu.conv2d(x, weight, conv_options(x, weight, "nhwc"))
  end,
  conv3d = function(x, weight)
    return gpu.conv3d(x, weight, conv_options(x, weight))
  end,
  conv_ndhwc = function(x, weight)
    return gpu.conv3d(x, weight, conv_options(x, weight, "ndhwc"))
  end,
  gradients_nhwc = function(dy, x, weight)
    return gpu.conv2d_backward(dy, x, weight, conv_options(x, weight, "nhwc"))
  end,
  sort = function(x)
    return gpu.sort(x, { dtype = "i64", base = 0 }) -- the indices that PyTorch gives
  end,
  scan = gpu.scan,
  scan_columns = function(x)
    return gpu.scan(x, { dim = 1 })
  end,
}

---Each case gives the call, the element type, and the shapes of the operands.
local CASES = {
  "matmul bf16 8192x8192 8192x8192",
  "matmul f32 4096x4096 4096x4096",
  "matmul f64 4096x4096 4096x4096",
  "matmul f16 4097x4099 4099x4101",
  "matmul bf16 32x1024x4096 4096x1024",
  "transposed bf16 256x1024x128 256x1024x128",
  "transposed bf16 16x8192 28672x8192",
  "transposed i8 8192x8192 8192x8192",
  "linear_gelu bf16 8192x4096 11008x4096 11008",
  "fft c64 8192x4096",
  "fft c64 2048x10007",
  "fft f32 8192x4096",
  "ifft2 c64 8x2048x2048",
  "rfft f32 8192x8192",
  "irfft c64 8192x4097",
  "conv f32 64x128x56x56 128x128x3x3",
  "conv bf16 64x64x112x112 64x64x5x5",
  "conv_nhwc bf16 128x56x56x256 256x3x3x256",
  "gradients_nhwc bf16 64x56x56x256 64x56x56x256 256x3x3x256",
  "conv3d f32 8x64x16x56x56 64x64x3x3x3",
  "conv_ndhwc bf16 8x16x56x56x128 128x3x3x3x128",
  "sort f32 33554432",
  "sort bf16 33554432",
  "sort f32 64x128256",
  "sort f32 1024x20000",
  "sort f32 16384x1000",
  "sort f32 262144x100",
  "scan f32 67108864",
  "scan bf16 67108864",
  "scan f32 8192x8191",
  "scan_columns f32 4096x16384",
}

---@param case string
local function compare(case)
  local name, dtype, shapes = case:match "^(%S+) (%S+) (.*)$"
  local sets = {}
  for set = 1, SETS do
    sets[set] = {}
    for text in shapes:gmatch "%S+" do
      local shape = {}
      for extent in text:gmatch "%d+" do
        table.insert(shape, tonumber(extent))
      end
      local settings = dtype == "i8" and { low = -128 } or { dist = "normal" }
      table.insert(sets[set], gpu.random(ctx:empty(dtype, shape), settings))
    end
  end
  local times = measure.race({
    lugra = replay.sampler(SETS, function(set)
      return CALLS[name](table.unpack(sets[set]))
    end),
    default_sort = name == "sort" and replay.sampler(SETS, function(set)
      return gpu.sort(sets[set][1])
    end) or nil,
    torch = peers.sampler("libraries", "call", SETS, case),
  }, 0.1)
  local what = case:gsub("x", "×")
  if times.default_sort then -- PyTorch cannot give i32 indices, so this row has no peer
    report.speed { what, times.default_sort }
    what = "  with i64 indices"
  end
  local peer = dtype == "i8" and "eager PyTorch _int_mm" or "eager PyTorch"
  report.speed { what, times.lugra, peer, times.torch, target = 0.97 }
end

local function host_time()
  local a, b = device.ones("f32", { 64, 64 }), device.ones("f32", { 64, 64 })
  local options, workspace = { out = gpu.matmul(a, b) }, ctx:empty("u8", 32 << 20)
  local matmul, driver = gpu.matmul, device.driver()
  local addresses = { a.address, b.address, options.out.address, workspace.address }
  local function into_out(count)
    for _ = 1, count do
      matmul(a, b, options)
    end
  end
  local function into_new(count)
    for _ = 1, count do
      matmul(a, b)
    end
  end
  local function from_c(count)
    addresses[5] = count
    driver.multiply(table.unpack(addresses))
  end
  local times = measure.race({
    into_out = measure.host(into_out, device.sync),
    into_new = measure.host(into_new, device.sync),
    library = measure.host(from_c, driver.sync),
    torch_into_out = peers.sampler("libraries", "small_product_into", measure.BATCH),
    torch_into_new = peers.sampler("libraries", "small_product", measure.BATCH),
  }, 1)
  local what = "host time of a 64 × 64 matmul"
  report.cost { what, times.into_out, "cuBLASLt in C", times.library, target = 1.15 }
  report.speed { "", times.into_out, "eager PyTorch with out=", times.torch_into_out }
  report.speed { "  into a new array", times.into_new, "eager PyTorch", times.torch_into_new }
end

return function()
  trial.on_gpu("host times", host_time)
  for _, case in ipairs(device.ordinal and CASES or {}) do
    trial.run(case, compare, case)
  end
end
