-- Each seed compiles about ten kernels, so ask for more only after a change to fusion. LUGRA_SEED
-- is the first, LUGRA_FUSION_SEEDS their number, and LUGRA_FUSION_SCALE multiplies the arrays'
-- extents.
local gpu = require "lugra"
local program = require "spec.fusion.programs"
local support = require "spec.support"

local ctx = support.ctx

local FIRST = tonumber(os.getenv "LUGRA_SEED") or 1
local SEEDS = tonumber(os.getenv "LUGRA_FUSION_SEEDS") or support.on_gpu and 8 or 2
local SCALE = tonumber(os.getenv "LUGRA_FUSION_SCALE") or 1
local ROWS, COLUMNS, LENGTH = 4 * SCALE, 8 * SCALE, 10

-- Room for two matrices, and where the second begins: apart from the first, on it, or across it.
local function new_room()
  return gpu.random(ctx:empty("f32", { 2 * ROWS, COLUMNS }), { seed = 1, low = -1 })
end
local STARTS = { ROWS, 0, ROWS // 2 }

local function matrices(room, start)
  return room:slice(1, ROWS), room:slice(start + 1, start + ROWS)
end

-- NaN's sign depends on the order in which a compiler gives an instruction its operands.
local function bits(x)
  return (
    x:bytes():gsub("....", function(word)
      local value = string.unpack("f", word)
      return value ~= value and "NaN " or nil
    end)
  )
end

describe("a random program", function()
  it("gives the same bits in a graph as on a stream, whatever its parameters overlap", function()
    local saved = 0
    for seed = FIRST, FIRST + SEEDS - 1 do
      local room, commands, refused = new_room(), nil, nil
      local graph, results = ctx:graph(function(g)
        local a, b = matrices(room, ROWS)
        local shown = {}
        local made
        made, refused = program(seed, LENGTH, g:param("a", a), g:param("b", b))
        for i, array in ipairs(made) do
          shown[i] = array:clone()
        end
        commands = g:count()
        return shown
      end)
      saved = saved + commands - graph:info().nodes

      for _, start in ipairs(STARTS) do
        local theirs, ours = new_room(), new_room()
        local expected, refused_now = program(seed, LENGTH, matrices(theirs, start))
        local a, b = matrices(ours, start)
        if refused_now == refused then
          graph:launch { a = a, b = b }
          expected[3], results[3] = theirs, ours
          for i, right in ipairs(expected) do
            local what = ("seed %d, start %d, array %d"):format(seed, start, i)
            assert.is_true(bits(right) == bits(results[i]), what)
          end
        end
      end
    end
    assert.is_true(saved >= 3 * SEEDS, "too little was fused to tell: " .. saved)
  end)
end)
