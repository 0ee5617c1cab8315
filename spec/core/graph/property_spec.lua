-- LUGRA_PROGRAMS says how many programs to try, and LUGRA_SEED the seed of the first. The
-- first seed also generates the kernels that hide their accesses.
local gpu = require "lugra"
local hiding = require "spec.core.graph.hiding"
local programs = require "spec.core.graph.programs"
local sandbox = require "spec.support.sandbox"
local support = require "spec.support"

local COUNT = tonumber(os.getenv "LUGRA_PROGRAMS" or 300)
local FIRST = tonumber(os.getenv "LUGRA_SEED" or 1)

describe("a random program", function()
  local source, kernels = hiding.generate(FIRST, 24)
  local roomy = programs.bench({ shuffle = FIRST }, source, kernels)
  local tight = programs.bench({ shuffle = FIRST, memory_limit = 4 << 20 }, source, kernels)
  local old =
    programs.bench({ shuffle = FIRST, without = { "conditionals", "switches" } }, source, kernels)

  local function one_at_a_time(command, ...)
    command(...)
    roomy.ctx:sync()
  end

  local function on_any_stream(command, ...)
    roomy.streams[math.random(#roomy.streams)]:run(command, ...)
  end

  -- Records with less memory than the graph would like, if it can do with less.
  local function squeezed(ctx, body)
    local graph, output = ctx:graph(body)
    local wanted = graph:info().bytes
    if wanted < 48 << 10 then return graph, output end
    local memory = ctx:memory()
    local _ <close> = ctx:empty("u8", memory.total - memory.used - wanted + (8 << 10))
    local fits, smaller, its_output = pcall(ctx.graph, ctx, body)
    if not fits then
      assert.matches("out of memory", smaller)
      return graph, output
    end
    graph:close()
    return smaller, its_output
  end

  local with_joins = 0
  local function counting_joins(ctx, body)
    local graph, output = ctx:graph(body)
    if graph:dot():find 'label="join"' then with_joins = with_joins + 1 end
    return graph, output
  end

  it("gives the same bits command by command, on random streams and as a graph", function()
    for seed = FIRST, FIRST + COUNT - 1 do
      local program, expected = programs.make(seed, kernels), nil
      local function check(how, run, ...)
        local ran, bits = xpcall(run, debug.traceback, ...)
        expected = expected or bits
        if ran and bits == expected then return end
        local what = ran and "the results differ" or bits
        error(("LUGRA_SEED=%d, program %d, %s: %s"):format(FIRST, seed, how, what))
      end
      check("command by command", programs.run_directly, roomy, program, one_at_a_time)
      check("on random streams", programs.run_directly, roomy, program, on_any_stream)
      if seed % 8 == 0 then
        check("as a graph short of memory", programs.run_as_graph, tight, program, squeezed)
      elseif seed % 8 == 1 then
        check("as a graph without conditionals", programs.run_as_graph, old, program)
      else
        check("as a graph", programs.run_as_graph, roomy, program, counting_joins)
      end
    end
    assert.is_true(with_joins >= COUNT // 50, "too few programs had a join")
  end)

  sandbox.with_nvrtc(it, pending, "sm_90")("hides no store from the analysis of PTX", function()
    local _, found = gpu.cubin(source, { arch = "sm_90" })
    for _, kernel in ipairs(kernels) do
      local facts = found[kernel.name]
      local direct = not kernel.out or kernel.out == "box"
      assert.is_true(facts.follows_addresses or direct and facts.writes[1] == "out", kernel.name)
    end
  end)

  it(
    "has kernels that can start early",
    support.needs("programmatic", function()
      assert.is_true(roomy.kernels.waiting:attributes().waits)
      assert.is_true(roomy.kernels.weighted:attributes().waits)
    end)
  )
end)
