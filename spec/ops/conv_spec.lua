local gpu = require "lugra"
local help = require "spec.support.library"
local support = require "spec.support"

local ctx, fails, pick = support.ctx, support.fails, help.pick

-- cuDNN may take a way through Winograd's or Fourier's transform, which is not exact.
local TOLERANCES = { f16 = 4e-3, bf16 = 2e-2, f32 = 2e-5, f64 = 1e-12 }

local function zeros(count)
  local list = {}
  for i = 1, count do
    list[i] = 0
  end
  return list
end

-- The elements of y, dx, dweight and dbias, term by term. `before` pads the image's start.
local function reference(arrays, settings, before)
  local x, weight, dy = help.flat(arrays.x), help.flat(arrays.weight), help.flat(arrays.dy)
  local image, window, result = arrays.x.shape, arrays.weight.shape, arrays.dy.shape
  local filters, each = window[1], window[2]
  local pixels, taps = help.count { table.unpack(result, 3) }, #weight // filters // each
  local bias, stride, dilation = help.flat(arrays.bias), settings.stride, settings.dilation
  -- The position in one channel of x that a pixel's tap reads, or nil if that is padding.
  local function source(pixel, tap)
    local position, step = 0, 1
    for axis = #image, 3, -1 do
      local index = pixel % result[axis] * stride[axis - 2]
        + tap % window[axis] * dilation[axis - 2]
        - before[axis - 2]
      if index < 0 or index >= image[axis] then return nil end
      position, step = position + index * step, step * image[axis]
      pixel, tap = pixel // result[axis], tap // window[axis]
    end
    return position
  end
  local y, dx, dweight, dbias = {}, zeros(#x), zeros(#weight), zeros(filters)
  for at = 0, #dy - 1 do
    local k, n = at // pixels % filters, at // (pixels * filters)
    local sum, first = bias[k + 1], n * image[2] + k // (filters // settings.groups) * each
    for tap = 0, taps - 1 do
      local position = source(at % pixels, tap)
      for channel = 0, position and each - 1 or -1 do
        local i = (first + channel) * (#x // image[1] // image[2]) + position + 1
        local j = (k * each + channel) * taps + tap + 1
        sum = sum + x[i] * weight[j]
        dx[i], dweight[j] = dx[i] + dy[at + 1] * weight[j], dweight[j] + dy[at + 1] * x[i]
      end
    end
    y[at + 1], dbias[k + 1] = sum, dbias[k + 1] + dy[at + 1]
  end
  return { y, dx, dweight, dbias }
end

local function random_problem(dtype, axes)
  local groups, same = pick { 1, 1, 2, 3 }, math.random(4) == 1
  local x = { pick { 1, 2, 3 }, groups * pick { 1, 3, 8 }, pick { 5, 6, 9 }, pick { 5, 8 } }
  local weight = { groups * pick { 1, 2, 8 }, x[2] // groups, math.random(3), math.random(3) }
  if axes == 3 then
    x[5], weight[5] = pick { 5, 6 }, math.random(3)
  end
  local settings = { groups = groups, stride = {}, dilation = {}, padding = same and "same" or {} }
  local y, before = { x[1], weight[1] }, {}
  for i = 1, axes do
    settings.stride[i], settings.dilation[i] = same and 1 or math.random(2), pick { 1, 1, 2 }
    local reach = settings.dilation[i] * (weight[2 + i] - 1)
    before[i] = same and reach // 2 or math.random(0, 2)
    y[2 + i] = same and x[2 + i] or (x[2 + i] + 2 * before[i] - reach - 1) // settings.stride[i] + 1
    if not same then settings.padding[i] = before[i] end
  end
  local arrays = { x = help.whole(dtype, x, 2), weight = help.whole(dtype, weight, 2) }
  arrays.dy, arrays.bias = help.whole(dtype, y, 2), help.whole(dtype, { weight[1] }, 2)
  return arrays, settings, reference(arrays, settings, before)
end

local function check_random_convolution(dtype, axes, run)
  local arrays, options, expected = random_problem(dtype, axes)
  local last = math.random(2) == 1
  local name, to_last, to_second = "conv2d", { 1, 3, 4, 2 }, { 1, 4, 2, 3 }
  if axes == 3 then
    name, to_last, to_second = "conv3d", { 1, 3, 4, 5, 2 }, { 1, 5, 2, 3, 4 }
  end
  local function given(array)
    return (help.scattered(last and array:permute(to_last):clone() or array))
  end
  local x, weight, dy = given(arrays.x), given(arrays.weight), given(arrays.dy)
  options.layout, options.bias = last and (axes == 2 and "nhwc" or "ndhwc") or nil, arrays.bias
  local results = run(function()
    return { gpu[name](x, weight, options), gpu[name .. "_backward"](dy, x, weight, options) }
  end)
  local what = ("%s, stride %s, dilation %s, padding %s"):format(
    help.text(x, weight, dy),
    table.concat(options.stride, " "),
    table.concat(options.dilation, " "),
    options.padding == "same" and "same" or table.concat(options.padding, " ")
  )
  for i, like in ipairs { dy, x, weight, arrays.bias } do
    local result = results[i]
    assert.same(like.shape, result.shape, what)
    if last and i < 4 then result = result:permute(to_second) end
    help.near(expected[i], help.flat(result), TOLERANCES[dtype], ("%s, result %d"):format(what, i))
  end
end

describe("gpu.conv2d", function()
  it("slides a window that it does not flip over one image", function()
    local image = ctx:array("f32", { { { 1, 2, 3 }, { 4, 5, 6 } } })
    local weight = ctx:array("f32", { { { { 1, 10 } } } })
    local result = gpu.conv2d(image, weight)
    assert.same({ 1, 2, 2 }, result.shape)
    help.near({ 21, 32, 54, 65 }, help.flat(result), TOLERANCES.f32, "the result")
  end)

  for seed, dtype in ipairs { "f16", "bf16", "f32", "f64" } do
    it(
      ("and its gradients agree with plain sums on random views and options, for %s"):format(dtype),
      function()
        math.randomseed(seed)
        for _ = 1, 6 do
          check_random_convolution(dtype, 2, function(call)
            return call()
          end)
        end
        check_random_convolution(dtype, 2, function(call)
          local graph <close>, results = ctx:graph(call)
          graph:launch()
          return results
        end)
      end
    )
  end

  for name, activation in pairs(help.ACTIVATIONS) do
    it(("applies %s after any bias"):format(name), function()
      math.randomseed(1)
      local x, weight = help.whole("f64", { 2, 3, 4, 5 }, 1), help.whole("f64", { 4, 3, 2, 2 }, 1)
      local bias = name ~= "gelu_erf" and help.whole("f64", { 4 }, 2) or nil
      local expected = help.flat(gpu.conv2d(x, weight, { bias = bias }))
      for i, value in ipairs(expected) do
        expected[i] = activation(value)
      end
      local y = gpu.conv2d(x, weight, { bias = bias, activation = name })
      help.near(expected, help.flat(y), TOLERANCES.f64, name)
    end)
  end

  -- A GPU applies some of these epilogues in the convolution's kernel, and others in a map.
  it("adds a bias and a residual before the activation, in any layout", function()
    math.randomseed(2)
    local cases = { { "f32", "relu" }, { "f32", "relu", "nhwc" }, { "f32", "silu", "nhwc" } }
    for _, case in ipairs { { "f32" }, { "bf16", "relu", "nhwc" }, table.unpack(cases) } do
      local dtype, activation, layout = table.unpack(case)
      local x, weight = help.whole(dtype, { 2, 8, 8, 8 }, 1), help.whole(dtype, { 8, 8, 3, 8 }, 1)
      local options = { layout = layout, bias = help.scattered(help.whole(dtype, { 8 }, 2)) }
      local plain = gpu.conv2d(x, weight, options)
      local residual, expected = help.whole(dtype, plain.shape, 2), help.flat(plain)
      for i, value in ipairs(help.flat(residual)) do
        expected[i] = expected[i] + value
        if activation then expected[i] = help.ACTIVATIONS[activation](expected[i]) end
      end
      options.activation, options.residual = activation, help.scattered(residual)
      help.near(expected, help.flat(gpu.conv2d(x, weight, options)), TOLERANCES[dtype], "a view")
      options.residual, options.out = residual, residual
      help.near(expected, help.flat(gpu.conv2d(x, weight, options)), TOLERANCES[dtype], "in place")
    end
  end)

  it("keeps a NaN through its ReLU", function()
    for _, dtype in ipairs { "f32", "bf16" } do
      local x, weight = ctx:zeros(dtype, { 1, 8, 8, 32 }), ctx:zeros(dtype, { 32, 3, 3, 32 })
      local bias = ctx:empty(dtype, 32):fill(0 / 0)
      local y = gpu.conv2d(x, weight, { bias = bias, activation = "relu", layout = "nhwc" })
      assert.are_not.equal(y:get(1, 1, 1, 1), y:get(1, 1, 1, 1))
    end
  end)

  it("keeps all of f32's precision unless TF32 is asked for", function()
    local x = ctx:empty("f32", { 8, 32, 32, 64 }):fill(1 + 2 ^ -14)
    local weight = ctx:empty("f32", { 64, 1, 1, 64 }):fill(1 / 64)
    assert.near(1 + 2 ^ -14, gpu.conv2d(x, weight, { layout = "nhwc" }):get(1, 1, 1, 1), 2 ^ -17)
    assert.near(1, gpu.conv2d(x, weight, { layout = "nhwc", tf32 = true }):get(1, 1, 1, 1), 2 ^ -13)
  end)

  it("takes no images, and leaves out the gradients that are not wanted", function()
    local x, weight = ctx:empty("f32", { 0, 2, 4, 4 }), ctx:empty("f32", { 3, 2, 1, 1 }):fill(1)
    local y = gpu.conv2d(x, weight)
    assert.same({ 0, 3, 4, 4 }, y.shape)
    local dx, dweight, dbias = gpu.conv2d_backward(y, x, weight, { out = false })
    assert.same({ nil, { 0, 0, 0, 0, 0, 0 }, nil }, { dx, help.flat(dweight), dbias })
  end)

  it("reads x before it writes an out that overlaps it", function()
    local x = ctx:array("f64", { { { { 1, 2, 3, 4 } } } })
    gpu.conv2d(x, ctx:empty("f64", { 1, 1, 1, 3 }):fill(1), { padding = "same", out = x })
    help.near({ 3, 6, 9, 7 }, help.flat(x), TOLERANCES.f64, "x")
  end)

  it("prints both shapes in a shape error, and refuses wrong options", function()
    local x, weight = ctx:zeros("f32", { 1, 4, 5, 5 }), ctx:zeros("f32", { 6, 4, 3, 3 })
    for _, case in ipairs {
      { weight:slice(1, 3, 2), nil, "f32 {1, 4, 5, 5}", "f32 {6, 3, 3, 3}", "channels" },
      { weight:slice(1, 1, 2), { groups = 4 }, "in 4 groups" },
      { weight, { dilation = 3 }, "larger than the padded image" },
      { weight:view "i32", nil, "f16, bf16, f32 or f64" },
      { weight:select(1), nil, "f32 {1, 4, 5, 5} and f32 {4, 3, 3}" },
      { weight, { stride = 0 }, "stride: expected an integer from 1" },
      { weight, { padding = { 1, 2, 3 } }, "one number or two" },
      { weight, { padding = "same", stride = 2 }, "needs a stride of 1" },
      { weight, { layout = "hwcn" }, "layout: expected" },
      { weight, { bias = x }, "bias: expected an array of f32 {6}" },
      { weight, { residual = x }, "residual: expected an array of f32 {1, 6, 3, 3}" },
      { weight, { out = x }, "out: expected an array of f32 {1, 6, 3, 3}" },
    } do
      fails(function()
        gpu.conv2d(x, case[1], case[2])
      end, "conv_spec.lua:", "conv2d: ", table.unpack(case, 3, 5 - (case[4] and 0 or 2)))
    end
    fails(function()
      gpu.conv2d_backward(x, x, weight)
    end, "dy: expected an array of f32 {1, 6, 3, 3}, got f32 {1, 4, 5, 5}")
    fails(function()
      gpu.conv2d_backward(ctx:zeros("f32", { 1, 6, 3, 3 }), x, weight, { out = x })
    end, "out overlaps x")
  end)
end)

describe("lugra's own kernels for f32", function()
  local own = require("spec.support.expression").as_on_gpu() "lugra.ops.conv2d"

  -- Compares a call with the library's in f64, both with its epilogue as options and as maps that
  -- a graph folds into it. Returns the graph's description.
  local function check(image, window, options)
    math.randomseed(3)
    local x, weight = help.whole("f32", image, 2), help.whole("f32", window, 2)
    local plain = gpu.conv2d(x:to "f64", weight:to "f64", options)
    local bias, residual = help.whole("f32", { window[1] }, 2), help.whole("f32", plain.shape, 2)
    local planes = bias:reshape { window[1], 1, 1 }
    local expected = help.flat((plain + planes + residual):relu())
    local folded <close>, y = ctx:graph(function()
      return (own(x, weight, options) + planes + residual):relu()
    end)
    options.bias, options.residual, options.activation = bias, residual, "relu"
    local explicit <close>, z = ctx:graph(function()
      return own(x, weight, options)
    end)
    folded:launch()
    explicit:launch()
    help.near(expected, help.flat(y), TOLERANCES.f32, "the folded result")
    help.near(expected, help.flat(z), TOLERANCES.f32, "the result")
    assert.equal(explicit:info().nodes, folded:info().nodes)
    return explicit:dot()
  end

  it("take partial tiles, and filters that are not whole vectors", function()
    local options = { stride = { 2, 1 }, padding = { 1, 3 }, dilation = { 1, 2 } }
    assert.matches("conv2d<", check({ 2, 3, 9, 8 }, { 50, 3, 3, 5 }, options))
  end)

  it("split the long sums of a small image among blocks", function()
    assert.matches("add_splits<", check({ 1, 124, 6, 7 }, { 48, 124, 3, 4 }, { padding = 1 }))
  end)

  it("take Winograd's way with many channels, for rows of any width", function()
    local batch = 8 + ctx:attributes().multiprocessors // 2 -- enough to fill the device
    for _, width in ipairs { 13, 16 } do
      local dot = check({ batch, 61, 11, width }, { 62, 61, 3, 3 }, { padding = { 2, 1 } })
      assert.matches("winograd_result<", dot)
    end
  end)

  it("fold an epilogue that lacks a bias or a residual", function()
    local x, weight = help.whole("f32", { 1, 48, 3, 3 }, 2), help.whole("f32", { 48, 48, 1, 1 }, 2)
    local graph <close>, y = ctx:graph(function()
      return own(x, weight, { stride = 2 }):relu()
    end)
    graph:launch()
    assert.equal(1, graph:info().nodes)
    assert.same(own(x, weight, { stride = 2, activation = "relu" }):totable(), y:totable())
  end)

  it("refuse a graph's parameter that turns an input into the result", function()
    local x, weight = ctx:zeros("f32", { 1, 48, 1, 1 }), ctx:zeros("f32", { 48, 48, 1, 1 })
    local graph <close>, y = ctx:graph(function(g)
      local options = { stride = 2, residual = g:param("residual", x), activation = "silu" }
      return own(g:param("x", x), weight, options)
    end)
    for _, name in ipairs { "x", "residual" } do
      assert.error_matches(function()
        graph:launch { [name] = y }
      end, ("overlaps '%s'"):format(name))
    end
  end)
end)

describe("unfolding few channels", function()
  -- Only a device with cuDNN unfolds by itself, so this copy of the operations is made to.
  local load_copy = require("spec.support.expression").as_on_gpu()
  load_copy("lugra.ops.conv.unfold").pays = function()
    return true
  end

  local function check(name, dtype, x, weight, options)
    local expected = gpu[name](x:to "f64", weight:to "f64", options)
    local residual = help.whole(dtype, expected.shape, 2)
    for _, convolve in ipairs { gpu[name], load_copy("lugra.ops." .. name) } do
      help.near(
        help.flat(expected),
        help.flat(convolve(x, weight, options)),
        TOLERANCES[dtype],
        name
      )
      local graph <close>, y = ctx:graph(function()
        return (convolve(x, weight, options) + residual):relu()
      end)
      graph:launch()
      help.near(
        help.flat((expected + residual):relu()),
        help.flat(y),
        TOLERANCES[dtype],
        "in a graph"
      )
    end
  end

  it("gives the plain convolution's result, for any options, layout and view", function()
    math.randomseed(4)
    for _, case in ipairs {
      { "bf16", { 2, 11, 13, 3 }, { 8, 7, 7, 3 }, { stride = 2, padding = 3, layout = "nhwc" } },
      { "f16", { 2, 9, 14 }, { 5, 2, 3, 4 }, { padding = "same" } },
      { "f32", { 1, 5, 6, 17 }, { 3, 5, 2, 7 }, { stride = { 1, 3 }, dilation = 2, tf32 = true } },
      { "f16", { 1, 4, 5, 9, 3 }, { 4, 2, 3, 5, 3 }, { padding = { 0, 1, 6 }, layout = "ndhwc" } },
    } do
      local dtype, image, window, options = table.unpack(case)
      local x, weight = help.scattered(help.whole(dtype, image, 1)), help.whole(dtype, window, 1)
      check(#window == 5 and "conv3d" or "conv2d", dtype, x, weight, options)
    end
  end)

  it("keeps a NaN out of the windows that do not cover it", function()
    local x, weight = ctx:zeros("f16", { 3, 1, 12 }), ctx:zeros("f16", { 1, 3, 1, 4 })
    x:select(6, 3):fill(0 / 0)
    local y = load_copy "lugra.ops.conv2d"(x, weight):reshape(9)
    assert.same({ 3, 4, 5, 6 }, gpu.nonzero(y:ne(y)):reshape(-1):totable())
  end)

  it("is chosen for a first layer where there is cuDNN, but not for groups", function()
    local x = ctx:zeros("bf16", { 1, 3, 32, 32 })
    local function unfolds(window, groups)
      local weight = ctx:zeros("bf16", window)
      local graph <close> = ctx:graph(function()
        return gpu.conv2d(x, weight, { groups = groups })
      end)
      return graph:dot():find "map" ~= nil
    end
    assert.equal(ctx:supports "cudnn" or false, unfolds { 8, 3, 7, 7 })
    assert.is_false(unfolds({ 3, 1, 7, 7 }, 3))
  end)
end)

describe("gpu.conv3d", function()
  it("slides a window over one volume", function()
    local volume = ctx:array("f32", { { { { 1, 2 } }, { { 3, 4 } }, { { 5, 6 } } } })
    local result = gpu.conv3d(volume, ctx:array("f32", { 1, 10 }):reshape { 1, 1, 2, 1, 1 })
    assert.same({ 1, 2, 1, 2 }, result.shape)
    help.near({ 31, 42, 53, 64 }, help.flat(result), TOLERANCES.f32, "the result")
  end)

  -- On cpu, every type runs the code that gpu.conv2d's specs have covered.
  for seed, dtype in ipairs(support.on_gpu and { "f32", "f16", "bf16", "f64" } or { "f32" }) do
    it(("and its gradients agree with plain sums, for %s"):format(dtype), function()
      math.randomseed(seed)
      for round = 1, 6 do
        check_random_convolution(dtype, 3, function(call)
          if round > 1 then return call() end
          local graph <close>, results = ctx:graph(call)
          graph:launch()
          return results
        end)
      end
    end)
  end

  it("refuses the arrays and options of two dimensions", function()
    local x = ctx:zeros("f32", { 1, 1, 2, 2, 2 })
    for _, case in ipairs {
      { x:select(1), nil, "x with 4 or 5 axes and a weight with 5" },
      { x, { stride = { 1, 1 } }, "one number or three, got 2" },
      { x, { layout = "nhwc" }, "'ncdhw' or 'ndhwc'" },
      { x, { dilation = { 1, 1, 2 } }, "larger than the padded image" },
    } do
      fails(function()
        gpu.conv3d(x, case[1], case[2])
      end, "conv3d: ", case[3])
    end
  end)
end)
