local gpu = require "lugra"
local help = require "spec.support.expression"
local sandbox = require "spec.support.sandbox"
local support = require "spec.support"

local ctx = support.ctx

-- The sources that some calls would compile on a GPU. Nothing is compiled or run.
local function sources()
  local require, found = help.as_on_gpu(), {}
  local formula = require "lugra.expr.formula"
  getmetatable(formula.new()).compile = function(_, _, source)
    table.insert(found, source)
  end
  require("lugra.expr.formula.kernel").launcher = function()
    return function() end
  end

  local map, reduce = require "lugra.ops.map", require "lugra.ops.reduce"
  local x, z = ctx:empty("f16", { 4096, 64 }), ctx:empty("c64", 8)
  local mixed = { x = x:transpose(), y = ctx:empty("i64", 4096), a = 1 }
  map("max(x, 0) * y + a", mixed, { dtype = "bf16" })
  map("abs(exp(z) / log(z))", { z = z }, { dtype = "u8" })
  map(
    "x",
    { x = x:slice(1, 63, 2) },
    { out = x:reshape(#x):slice(2, 4096 * 63 + 1):reshape { 4096, 63 } }
  )
  map("__float2half(x)", { x = x })
  map("x", { x = x:slice(2, 62, 2):transpose() })
  map("pow(x, 2.0) + sqrt(y) + fmin(y, 1) + isnan(y) + copysign(1, x)", mixed)
  map("pow(x, 2.0) + fma(x, 2.0, 1) + pow(x, 2)", { x = x })
  local u, i, mask = ctx:empty("u64", 8), ctx:empty("i8", 8), ctx:empty("bool", 8)
  local integers = { u = u, i = i, mask = mask, k = 1 }
  map("(u > i) + (int)min(u, k) / abs(k) % (-i << k >> 70) * max(u, -1) - mask + 1 / 0", integers)
  map(
    "(short)(i * 0.5) + int(1e20f) + static_cast<size_t>(__int2half_rn(i)) + fmax(i, 1.0f)",
    integers
  )
  map("__int2bfloat16_rn(i)", integers)
  map("i" .. (" + k"):rep(150), integers)
  local rows = { t = gpu.whole(x), row = ctx:empty("i64", { 8, 1 }) }
  map("t(row, lugra::index(1)) + t[lugra::index()] * t.shape[0]", rows, { shape = { 8, 64 } })
  map("u += 1; i = u / 2;", {}, { out = { u = u, i = i } })
  reduce("argmax", x)
  reduce("mean", x:slice(1, 64):slice(2, 64, 2), { dim = 1 })
  reduce("mean", x:slice(1, 64), { dim = 1 })
  return found
end

describe("the kernels of map and reduce", function()
  for _, arch in ipairs { "sm_75", "sm_90", "sm_100" } do
    local it = sandbox.with_nvrtc(it, pending, arch)
    it("compile for " .. arch .. ", and wait where they can", function()
      local waits = {}
      for _, source in ipairs(sources()) do
        local _, kernels = gpu.cubin(source, { arch = arch, options = { "--fmad=false" } })
        for name, kernel in pairs(kernels) do
          waits[name] = waits[name] ~= false and kernel.waits
          assert.is_false(kernel.follows_addresses, name)
        end
      end
      local can = arch ~= "sm_75"
      assert.same({ map = can, reduce_argmax = can, reduce_mean = can }, waits)
    end)
  end
end)
