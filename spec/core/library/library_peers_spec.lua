-- Each library's calls on larger arrays, with every element checked by PyTorch in float64.
local gpu = require "lugra"
local sandbox = require "spec.support.sandbox"
local support = require "spec.support"

local ctx = support.ctx

-- Its first element is never aligned.
local function normal(dtype, ...)
  local count = 1
  for _, extent in ipairs { ... } do
    count = count * extent
  end
  local shifted = ctx:empty(dtype, count + 1):slice(2, -1):reshape { ... }
  return gpu.random(shifted, { dist = dtype ~= "i8" and "normal" or nil, seed = count })
end

-- For each call, cases of: PyTorch's expression, the tolerance, the operands, and lugra's result.
local CASES = {}

function CASES.matmul(add)
  for dtype, tolerance in pairs { f16 = 1e-3, bf16 = 6e-3, f32 = 3e-6, f64 = 1e-14, i8 = 0 } do
    local a, b = normal(dtype, 3, 131, 257), normal(dtype, 193, 257)
    add("a @ b.T", tolerance, { a = a, b = b }, gpu.matmul(a, b:transpose()))
  end
  local a, b = normal("bf16", 256, 512):clone(), normal("bf16", 512, 384):clone()
  local operands =
    { a = a, b = b, bias = normal("bf16", 384):clone(), c = normal("bf16", 256, 384) }
  local options = { alpha = 0.125, beta = 2, bias = operands.bias, activation = "gelu" }
  options.out = operands.c:clone()
  add(
    "F.gelu(a @ b / 8 + 2 * c + bias, approximate='tanh')",
    6e-3,
    operands,
    gpu.matmul(a, b, options)
  )
end

-- On an H100 these go to lugra's kernels for few rows and for many.
function CASES.layers(add)
  local ACTIVATIONS = { gelu_erf = "F.gelu", silu = "F.silu", relu = "F.relu" }
  for _, rows in ipairs(support.on_gpu and { 19, 300, 4100, 12100 } or { 19 }) do
    for activation, name in pairs(ACTIVATIONS) do
      local x, w = normal("f16", rows, 392):clone(), normal("f16", 776, 392):clone()
      local bias, c = normal("f16", 776):clone(), normal("f16", rows, 776):clone()
      local options = { alpha = 1 / 16, bias = bias, residual = c, activation = activation }
      local operands = { x = x, w = w, bias = bias, c = c }
      add(
        name .. "(x @ w.T / 16 + c + bias)",
        1e-3,
        operands,
        gpu.matmul(x, w:transpose(), options)
      )
    end
  end
  local q, k = normal("f16", 7, 136, 12, 32):clone(), normal("f16", 7, 264, 12, 32):clone()
  local scores = gpu.matmul(q:transpose(2, 3), k:transpose(2, 3):transpose())
  add("q.transpose(1, 2) @ k.permute(0, 2, 3, 1)", 1e-3, { q = q, k = k }, scores)
  for _, types in ipairs { { "f8e4m3", "f8e4m3" }, { "f8e5m2", "f8e4m3" } } do
    local a, b = normal("f32", 300, 520):to(types[1]), normal("f32", 264, 520):to(types[2])
    for _, shapes in ipairs { { { 1 }, { 1 } }, { { 300, 1 }, { 264 } } } do
      local s, t = normal("f32", table.unpack(shapes[1])), normal("f32", table.unpack(shapes[2]))
      local result = gpu.matmul(a, b:transpose(), { scale_a = s, scale_b = t })
      add("a @ b.T * s * t", 6e-3, { a = a, b = b, s = s, t = t }, result)
    end
  end
end

function CASES.fft(add)
  local z, x = normal("c64", 5, 61, 1009), normal("f32", 3, 50, 1000)
  add("fft.fft(x)", 2e-6, { x = z }, gpu.fft(z))
  add("fft.ifft2(x)", 2e-6, { x = z }, gpu.fft(z, { dim = { -2, -1 }, inverse = true }))
  add("fft.irfft(x)", 2e-6, { x = z }, gpu.fft(z, { real = true, inverse = true }))
  add(
    "fft.irfft2(x, (64, 512))",
    2e-6,
    { x = z },
    gpu.fft(z, { n = { 64, 512 }, real = true, inverse = true })
  )
  add("fft.fft2(x, norm='ortho')", 2e-6, { x = x }, gpu.fft(x, { dim = { 2, 3 }, norm = "ortho" }))
  add("fft.rfft(x, 77, 1)", 2e-6, { x = x }, gpu.fft(x, { dim = 2, n = 77, real = true }))
end

function CASES.conv2d(add)
  for dtype, tolerance in pairs { bf16 = 1e-2, f32 = 2e-5 } do
    local x, w, dy =
      normal(dtype, 3, 32, 29, 31), normal(dtype, 48, 16, 3, 3), normal(dtype, 3, 48, 15, 16)
    local options = { stride = 2, padding = 2, dilation = 2, groups = 2, bias = normal(dtype, 48) }
    local operands = { x = x, w = w, dy = dy, bias = options.bias }
    local dx, dweight, dbias = gpu.conv2d_backward(dy, x, w, options)
    add("F.conv2d(x, w, bias, 2, 2, 2, 2)", tolerance, operands, gpu.conv2d(x, w, options))
    add("grad.conv2d_input(x.shape, w, dy, 2, 2, 2, 2)", tolerance, operands, dx)
    add("grad.conv2d_weight(x, w.shape, dy, 2, 2, 2, 2)", tolerance, operands, dweight)
    add("dy.sum((0, 2, 3))", tolerance, operands, dbias)

    x, w, dy =
      normal(dtype, 8, 28, 28, 64), normal(dtype, 64, 3, 3, 64), normal(dtype, 8, 28, 28, 64)
    operands = { x = x, w = w, residual = dy, bias = normal(dtype, 64) }
    options = { padding = 1, layout = "nhwc", activation = "relu" }
    options.bias, options.residual = operands.bias, dy
    local plain = "F.conv2d(x.movedim(3, 1), w.movedim(3, 1), bias, 1, 1).movedim(1, 3)"
    add(("(%s + residual).relu()"):format(plain), tolerance, operands, gpu.conv2d(x, w, options))
  end
  local x, w = normal("f32", 2, 3, 9, 9), normal("f32", 4, 3, 2, 4)
  add(
    "F.conv2d(x, w, padding='same')",
    2e-5,
    { x = x, w = w },
    gpu.conv2d(x, w, { padding = "same" })
  )
end

function CASES.conv3d(add)
  for dtype, tolerance in pairs { bf16 = 1e-2, f32 = 2e-5 } do
    local x, w, dy =
      normal(dtype, 2, 16, 9, 14, 11), normal(dtype, 24, 8, 3, 2, 3), normal(dtype, 2, 24, 9, 7, 11)
    local options =
      { stride = { 1, 2, 1 }, padding = { 1, 0, 2 }, dilation = { 1, 1, 2 }, groups = 2 }
    local operands, rest = { x = x, w = w, dy = dy }, ", (1, 2, 1), (1, 0, 2), (1, 1, 2), 2)"
    local dx, dweight = gpu.conv3d_backward(dy, x, w, options)
    add("F.conv3d(x, w, None" .. rest, tolerance, operands, gpu.conv3d(x, w, options))
    add("grad.conv3d_input(x.shape, w, dy" .. rest, tolerance, operands, dx)
    add("grad.conv3d_weight(x, w.shape, dy" .. rest, tolerance, operands, dweight)
  end
end

function CASES.sort(add)
  local inputs = { normal("f32", 1000003), normal("bf16", 9, 50257), normal("f64", 300, 1001) }
  for _, x in ipairs(inputs) do
    local values, indices = gpu.sort(x, { descending = true, base = 0 })
    add("x.sort(descending=True, stable=True).values", 0, { x = x }, values)
    add("x.sort(descending=True, stable=True).indices", 0, { x = x }, indices)
  end
end

function CASES.attention(add)
  local ATTEND = "F.scaled_dot_product_attention(q, k, v, enable_gqa=True, attn_mask=%s)"
  for dtype, tolerance in pairs { f16 = 2e-3, bf16 = 1.5e-2, f32 = 5e-6, f64 = 1e-13 } do
    for _, queries in ipairs { 3, 1100 } do -- on a GPU, the larger goes to cuDNN
      local q, k = normal(dtype, 2, 8, queries, 128), normal(dtype, 2, 2, 1203, 128)
      local v, kept = k * 0.5 + 1, normal("f32", 2, 1, queries, 1203):gt(0)
      kept:select(2, 3):fill(false)
      add(
        ATTEND:format(("q.new_ones(%d, 1203).tril(%d) > 0"):format(queries, 1203 - queries)),
        tolerance,
        { q = q, k = k, v = v },
        gpu.attention(q, k, v, { causal = true })
      )
      add(
        ATTEND:format "kept > 0",
        tolerance,
        { q = q, k = k, v = v, kept = kept },
        gpu.attention(q, k, v, { mask = kept })
      )
    end
  end
end

function CASES.scan(add)
  local x, bytes = normal("f32", 1001, 1003), normal("i8", 1000003)
  add("x.cumsum(1)", 1e-5, { x = x }, gpu.scan(x))
  add("x.cumsum(0) - x", 1e-5, { x = x }, gpu.scan(x, { dim = 1, exclusive = true }))
  add("x.cumsum(0)", 0, { x = bytes }, gpu.scan(bytes))
end

describe("PyTorch", function()
  it("agrees with each library's calls", function()
    local box = sandbox.new()
    finally(function()
      box:close()
    end)
    local count = 0
    local function add(expression, tolerance, operands, result)
      count, operands.result = count + 1, result
      local metadata = { expression = expression, tolerance = tostring(tolerance) }
      gpu.save(box:path(count .. ".safetensors"), operands, { metadata = metadata })
    end
    local probe =
      "import importlib.util as u; exit(not all(map(u.find_spec, ['torch', 'safetensors'])))"
    if not os.execute(('python3 -c "%s" 2>/dev/null'):format(probe)) then
      return pending "needs python3 with PyTorch and safetensors"
    end
    for _, cases in pairs(CASES) do
      cases(add)
    end
    local judge <close> = assert(
      io.popen("python3 spec/core/library/library_peers.py 2>&1 " .. sandbox.quote(box.folder))
    )
    assert.equal(("%d agree\n"):format(count), judge:read "a")
  end)
end)
