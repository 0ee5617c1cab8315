-- The built-in kernels compile for old and new GPUs alike, with no GPU at hand.
local gpu = require "lugra"
local sandbox = require "spec.sandbox"

local copies = {}
for _, size in ipairs { 1, 2, 4, 8, 16 } do
  copies[#copies + 1] = ("copy<%d>"):format(size)
  copies[#copies + 1] = ("turn<%d>"):format(size)
end

-- For each file of kernels/, every kernel that lugra may ask it for.
local files = { ["copy.cu"] = copies, ["decide.cu"] = { "decide" } }

for _, arch in ipairs { "sm_75", "sm_90", "sm_100" } do
  describe(("for %s, NVRTC compiles"):format(arch), function()
    local it = sandbox.with_nvrtc(it, pending, arch)

    for file, names in pairs(files) do
      it("every kernel of " .. file, function()
        local source = ("#include <lugra/%s>"):format(file)
        local cubin, kernels = gpu.cubin(source, { arch = arch, kernels = names })
        assert.equal("\127ELF", cubin:sub(1, 4))
        for _, name in ipairs(names) do
          -- From sm_90 on, each may start before the work ahead of it has ended.
          assert.equal(arch ~= "sm_75", kernels[name].waits, name)
        end
      end)
    end
  end)
end
