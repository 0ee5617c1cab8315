-- Random loops of small commands, and what they must compute.
local loops = {}

-- mix and count have two blocks, each with a word of its own.
loops.source = [[
  extern "C" __global__ void mix(unsigned *to, const unsigned *__restrict__ from, unsigned salt) {
    if (!threadIdx.x) to[blockIdx.x] = to[blockIdx.x] * 31 + __ldg(from + 1 - blockIdx.x) + salt;
  }
  extern "C" __global__ void count(int *left) { left[blockIdx.x] -= 1; }
  extern "C" __global__ void judge(bool *more, int *left) {
    lugra::wait();
    *more = --*left > 0;
  }]]

local PAIRS, SALT = 4, 7

local function make_body()
  local body = {}
  for i = 1, math.random(0, 5) do
    local to = math.random(PAIRS)
    local kind = ({ "mix", "mix", "mix", "salted", "copy", "fill" })[math.random(6)]
    if kind == "salted" and i > 2 then kind = "mix" end -- many parameters would prevent unrolling
    body[i] = { kind = kind, to = to, from = (to + math.random(0, PAIRS - 2)) % PAIRS + 1 }
  end
  table.insert(body, math.random(#body + 1), { kind = "end" })
  return body
end

local function expected(body, rounds, salt)
  local pairs = {}
  for i = 1, PAIRS do
    pairs[i] = { i, 10 * i }
  end
  for _ = 1, rounds do
    for _, command in ipairs(body) do
      local to, from, kind = pairs[command.to], pairs[command.from], command.kind
      for word = 1, to and 2 or 0 do
        local mixed = to[word] * 31 + from[3 - word] + (kind == "salted" and salt or SALT)
        to[word] = kind == "fill" and SALT or kind == "copy" and from[word] or mixed & 0xffffffff
      end
    end
  end
  return pairs
end

-- Records the loop of a seed, and checks its result for several numbers of rounds. `memory` has
-- write(array, values), read(array) and launch(graph, params). Returns the graph.
function loops.check(ctx, module, seed, memory)
  math.randomseed(seed)
  local mix = module:kernel "mix" { grid = 2, block = 64 }
  local count, judge =
    module:kernel "count" { grid = 2, block = 1 }, module:kernel "judge" { threads = 1 }
  local body, arrays = make_body(), {}
  for i = 1, PAIRS do
    arrays[i] = ctx:empty("u32", 2)
  end
  local left, flags, at = ctx:empty("i32", 2), ctx:empty("bool", 4), math.random(0, 4)
  local more = at > 0 and flags:slice(at, at)
  local graph = ctx:graph(function(g)
    local salt = g:param("salt", 0)
    g:loop(more or left:slice(1, 1), function()
      for _, command in ipairs(body) do
        local to, from, kind = arrays[command.to], arrays[command.from], command.kind
        if kind == "end" and more then judge(more, left) end
        if kind == "end" and not more then count(left) end
        if kind == "copy" then to:copy(from) end
        if kind == "fill" then to:fill(SALT) end
        if kind == "mix" or kind == "salted" then mix(to, from, kind == "mix" and SALT or salt) end
      end
    end)
  end)
  for salt, rounds in ipairs { math.random(20, 70), 0, 1, 2, 3, math.random(4, 19) } do
    for i, pair in ipairs(expected(body, 0)) do
      memory.write(arrays[i], pair)
    end
    memory.write(left, { rounds, rounds })
    local bools = { true, true, true, true }
    bools[at] = rounds > 0
    memory.write(flags, table.move(bools, 1, 4, 1, {}))
    memory.launch(graph, { salt = salt })
    local what = ("seed %d, %d rounds: "):format(seed, rounds)
    local counts = memory.read(left)
    assert(counts[1] == 0 and (more or counts[2] == 0), what .. "the number of rounds differs")
    for i, pair in ipairs(expected(body, rounds, salt)) do
      local found = memory.read(arrays[i])
      assert(found[1] == pair[1] and found[2] == pair[2], what .. "the results differ")
    end
  end
  assert(graph:info().builds == 1, "a new number made a new plan")
  return graph
end

return loops
